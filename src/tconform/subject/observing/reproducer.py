"""Turn a case's script into a program that needs only torch and transformers."""

import ast
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tconform.checking.script import Script

PREAMBLE = "torch.set_grad_enabled(False)"


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)


def source(script: Script, comparison: str, device: str) -> str:
    body = script.up_to(comparison)
    imports, helpers = {"import torch"}, dict[str, str]()

    def include(helper: Callable[..., Any]) -> None:
        if helper.__name__ in helpers or helper.__module__ == "builtins":
            return
        if not helper.__module__.startswith("tconform"):
            imports.add(f"from {helper.__module__} import {helper.__name__}")
            return
        tree = _WithoutAnnotations().visit(ast.parse(inspect.getsource(helper)))
        helpers[helper.__name__] = ast.unparse(tree)
        for node in ast.walk(tree):
            used = (
                inspect.unwrap(helper).__globals__.get(node.id)
                if isinstance(node, ast.Name)
                else None
            )
            if isinstance(used, ModuleType):
                imports.add("import " + used.__name__.replace("safetensors", "safetensors.torch"))
            elif used is not None:
                include(used)

    for helper in script.helpers:
        if f"{helper.__name__}(" in body:
            include(helper)
    standard = {line for line in imports if line.split()[1] in sys.stdlib_module_names}
    groups = (
        "\n".join(sorted(group, key=lambda line: (line[0] == "f", line)))
        for group in (standard, imports - standard)
    )
    preamble = PREAMBLE + f'\ntorch.set_default_device("{device}")' * (device != "cpu")
    sections = [
        "\n\n".join(filter(None, groups)),
        *reversed(helpers.values()),
        f"{preamble}\n{body}",
    ]
    return "\n\n\n".join(sections) + "\n"
