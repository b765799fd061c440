"""Turn a case's script into a program that needs only torch and transformers."""

import ast
import inspect
import re
import sys
from textwrap import dedent
from types import ModuleType
from typing import Any

import torch

from tconform.support.profiles import SIMULATED
from tconform.testing.script import Script, literal

PREAMBLE = "torch.set_grad_enabled(False)"
# Inputs are moved one by one. With a default device, a tensor could not be left on the CPU.
DEVICE_LINES = {
    "cpu": "",
    "cuda": '\ndevice = "cuda"',
    SIMULATED: """
device = "cuda"
if not torch.cuda.is_available():
    from tconform.worker.simulator import simulated_device

    device = simulated_device()""",
}


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.copy_location(ast.Assign([node.target], node.value), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)


def source(script: Script, comparison: str, device: str) -> str:
    body = script.up_to(comparison)
    imports, helpers = {"import torch"}, dict[str, str]()

    def include(name: str, used: Any) -> None:
        if isinstance(used, ModuleType):
            module = used.__name__.replace("safetensors", "safetensors.torch")
            imports.add(f"import {module}" + f" as {name}" * (name != used.__name__))
        elif name in helpers or getattr(used, "__module__", None) == "builtins":
            return
        elif not callable(used):
            helpers[name] = f"{name} = {literal(used)}"
        elif getattr(torch, name, None) is used:
            imports.add(f"from torch import {name}")
        elif not used.__module__.startswith("tconform"):
            imports.add(f"from {used.__module__.lstrip('_')} import {used.__name__}")
        else:
            tree = _WithoutAnnotations().visit(ast.parse(dedent(inspect.getsource(used))))
            helpers[name] = ast.unparse(tree)
            known = vars(sys.modules[used.__module__])
            for node in ast.walk(tree):
                if isinstance(node, ast.Name) and node.id in known:
                    include(node.id, known[node.id])

    for helper in script.helpers:
        if f"{helper.__name__}(" in body:
            include(helper.__name__, helper)
    if re.search(r"\btransformers\.", body):
        imports.add("import transformers")
    standard = {line for line in imports if line.split()[1] in sys.stdlib_module_names}
    groups = (
        "\n".join(sorted(group, key=lambda line: (line[0] == "f", line)))
        for group in (standard, imports - standard)
    )
    preamble = PREAMBLE + DEVICE_LINES[device]
    sections = [
        "\n\n".join(filter(None, groups)),
        *reversed(helpers.values()),
        f"{preamble}\n{body}",
    ]
    return "\n\n\n".join(sections) + "\n"
