"""Run a reproducer in this process, and say how it ends."""

import ast
import re
import zlib
from contextlib import suppress
from typing import Any

import torch

from tconform.running.protocol import Attempted
from tconform.support.errors import presentable
from tconform.testing.script import literal


def attempt(script: str) -> Attempted:
    names: dict[str, Any] = {"__name__": "__main__"}
    failure = ""
    torch.set_default_dtype(torch.float32)
    torch.seed()  # as in a new process, where a script that sets no seed gets any
    with torch.enable_grad():
        try:
            exec(compile(script, "reproducer.py", "exec"), names)
        except SystemExit as leaving:
            failure = f"SystemExit: {leaving.code}" if leaving.code else ""
        except BaseException as raised:  # noqa: BLE001 - a panic in Rust code is no Exception
            failure = re.sub(r"/\S+|0x\w+", "", f"{type(raised).__name__}: {raised}")
    torch.use_deterministic_algorithms(False)
    return Attempted(presentable(failure)[:1000], _actual(script, names), _weights(names))


def _actual(script: str, names: dict[str, Any]) -> str:
    match ast.parse(script).body[-1]:
        case ast.Expr(ast.Call(args=[first, _])) | ast.Assert(ast.Compare(first)):
            with suppress(Exception):  # the script did not get that far
                value = eval(ast.unparse(first), names)
                return literal(value.cpu() if torch.is_tensor(value) else value)
    return ""


def _weights(names: dict[str, Any]) -> str:
    models = (value for value in names.values() if isinstance(value, torch.nn.Module))
    weights = (w for model in models for _, w in sorted(model.named_parameters()) if not w.is_meta)
    sums = [(list(weight.shape), float(weight.detach().cpu().double().sum())) for weight in weights]
    return str(zlib.crc32(repr(sums).encode()))
