"""Read the witnesses of fixtures/witnesses/, and make standalone code of each."""

import ast
from dataclasses import dataclass
from functools import cache
from typing import Any

from tconform.models.families import model_type
from tconform.support.paths import FIXTURES

FOLDER = FIXTURES / "witnesses"
_SIZES = {
    "vocab_size": 64,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 63,
}
_ROTARY = {"intermediate_size": 16, "num_key_value_heads": 2}
_OWN_SIZES: dict[str, dict[str, Any]] = {
    "opt": {"ffn_dim": 16, "dropout": 0.0},
    "mixtral": _ROTARY | {"num_local_experts": 3},
    **{family: _ROTARY | {"head_dim": 8} for family in ("qwen3", "gemma2", "gemma3")},
}


@dataclass(frozen=True)
class Definition:
    module: str
    source: str
    mentions: frozenset[str]


def reference_config(family: str) -> dict[str, Any]:
    """Return the config that witnesses get for a family with a reference. No window fills in it."""
    return {"model_type": model_type(family)} | _SIZES | _OWN_SIZES.get(family, _ROTARY)


@cache
def definitions() -> dict[str, Definition]:
    """Map each name that the witnesses' files define or import to its source, helpers first."""
    found: dict[str, Definition] = {}
    for file in sorted(FOLDER.glob("*.py"), key=lambda file: (file.stem != "helpers", file.stem)):
        text = file.read_text(encoding="utf-8")
        lines = text.splitlines()
        for node in ast.parse(text).body:
            source = "\n".join(lines[node.lineno - 1 : node.end_lineno])
            mentions = frozenset(n.id for n in ast.walk(node) if isinstance(n, ast.Name))
            if name := _name_of(node):
                new = Definition(file.stem, source, mentions)
                if found.setdefault(name, new).source != source:
                    raise ValueError(f"{name} has two meanings in {FOLDER}")
    return found


def code_of(witness: str) -> str:
    """Return a witness with all that it uses, and nothing else."""
    known, used, waiting = definitions(), set(), [witness]
    while waiting:
        used.add(name := waiting.pop())
        waiting += (known[name].mentions & known.keys()) - used
    sources = [definition.source for name, definition in known.items() if name in used]
    imports = sorted(source for source in sources if source.startswith(("import ", "from ")))
    return "\n".join(imports) + "".join(f"\n\n\n{s}" for s in sources if s not in imports) + "\n"


def _name_of(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
        case ast.Import(names=[one]) | ast.ImportFrom(names=[one], level=0):
            return one.name.partition(".")[0]
    return None
