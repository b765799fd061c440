"""Write a script out with nothing that it does not use, and with its lines filled."""

import ast
import re
import sys

from tconform.support.syntax import parse

WIDTH = 100
_PIECE = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^,'"])*,? *""")
_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")


def without_unused(script: str) -> str:
    """Drop the helpers, constants and imports that nothing refers to any more."""
    statements = parse(script).body
    kept = [statement for statement in statements if not _defined_by(statement)]
    waiting = {name: s for s in reversed(statements) if (name := _defined_by(s))}
    for statement in kept:
        names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
        kept += [waiting.pop(name) for name in names if name in waiting]
    return ast.unparse(ast.Module([s for s in statements if s in kept], []))


def _defined_by(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Import([alias]) | ast.ImportFrom(names=[alias]):
            return alias.asname or alias.name.partition(".")[0]
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.Assign([ast.Name(name)]) if name.isupper():
            return name
    return None


def laid_out(script: str) -> str:
    statements = parse(without_unused(script)).body
    imports = sorted(
        ast.unparse(s) for s in statements if isinstance(s, ast.Import | ast.ImportFrom)
    )
    imports.sort(key=lambda line: line.startswith("from"))
    standard = [line for line in imports if re.split(r"[ .]", line)[1] in sys.stdlib_module_names]
    helpers = [s for s in statements if isinstance(s, ast.FunctionDef | ast.ClassDef)]
    rest = [s for s in statements if s not in helpers and ast.unparse(s) not in imports]
    groups = ("\n".join(group) for group in (standard, [i for i in imports if i not in standard]))
    constants = [s for s in rest if _defined_by(s)]
    sections = [
        "\n\n".join(filter(None, [*groups, "\n".join(map(ast.unparse, constants))])),
        *map(ast.unparse, helpers),
        "\n".join(ast.unparse(s) for s in rest if s not in constants),
    ]
    text = ("\n\n\n" if helpers else "\n\n").join(sections)
    return "\n".join(map(_filled, text.split("\n"))) + "\n"


def _filled(line: str) -> str:
    """Break a long line after commas that stand within brackets."""
    if len(line) <= WIDTH or '"""' in line:
        return line
    margin, lines, depth = " " * (len(line) - len(line.lstrip()) + 4), [""], 0
    for piece in _PIECE.findall(line):
        if depth and len(lines[-1] + piece.rstrip()) > WIDTH:
            lines[-1:] = [lines[-1].rstrip(), margin]
        lines[-1] += piece
        bare = _STRING.sub("", piece)
        depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
    return "\n".join(lines)
