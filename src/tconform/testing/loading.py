"""Import a suite's file, and find its checks."""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

from tconform.support.errors import Unusable
from tconform.support.files import digest
from tconform.support.paths import SUITES, suite_files
from tconform.support.syntax import parse
from tconform.testing import assertions
from tconform.testing.checks import SUITE_MODULE, Check, checks_of


@cache
def checks_in(file: Path) -> dict[str, Check]:
    with blamed_on(file):
        tests = {
            name: test for name, test in vars(_imported(file)).items() if name.startswith("test_")
        }
        found = [c for test in tests.values() if callable(test) for c in checks_of(file.stem, test)]
        checks = {str(check.id): check for check in found}
        if not checks:
            raise Unusable("it has no invariant; write one as a function named test_...")
        if len(checks) < len(found):
            twice = next(check for check in found if checks[str(check.id)] is not check)
            raise Unusable(f"two checks are named {twice.id}; give @each distinct values")
    return checks


def built_in_checks() -> dict[str, Check]:
    return {name: c for file in suite_files([SUITES]) for name, c in checks_in(file).items()}


@contextmanager
def blamed_on(file: Path) -> Iterator[None]:
    """Turn whatever goes wrong in a suite's own code into one line that says where."""
    try:
        yield
    except Unusable as problem:
        raise Unusable(f"{file}: {problem}") from None
    except (Exception, SystemExit) as problem:  # noqa: BLE001 - it ends the run
        frames = traceback.extract_tb(problem.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        hint = "; if the build brings it, import it within the test" * isinstance(
            problem, ImportError
        )
        raise Unusable(
            f"{file}{''.join(lines[-1:])}: {type(problem).__name__}: {problem}{hint}"
        ) from None


def _imported(file: Path) -> ModuleType:
    tree = parse(file.read_bytes())
    _refuse_habits_that_cannot_work(tree)
    tree = ast.fix_missing_locations(assertions.Rewriter().visit(tree))
    module = ModuleType(f"{SUITE_MODULE}{digest(str(file))}")
    vars(module).update({"__file__": str(file), assertions.HELPERS: assertions})
    sys.modules[module.__name__] = module
    if file.parent != SUITES:
        sys.path.append(str(file.parent))  # for helpers beside it
    exec(compile(tree, str(file), "exec", dont_inherit=True), vars(module))
    return module


def _refuse_habits_that_cannot_work(tree: ast.Module) -> None:
    for statement in tree.body:
        imported = [alias.name for alias in getattr(statement, "names", [])]
        names = [statement.module or ""] if isinstance(statement, ast.ImportFrom) else imported
        if any(name.partition(".")[0] == "transformers" for name in names):
            raise Unusable(
                f"line {statement.lineno} imports transformers, of which each build has its own; "
                "write subject.transformers within the test"
            )
        if isinstance(statement, ast.ClassDef) and statement.name.startswith("Test"):
            raise Unusable(f"write the tests of {statement.name} as plain functions")
    tests = (s for s in tree.body if isinstance(s, ast.FunctionDef) and s.name.startswith("test_"))
    for node in (node for test in tests for node in ast.walk(test)):
        match node:
            case ast.Attribute(ast.Name("pytest"), "approx") | ast.Attribute(
                ast.Attribute(attr="testing")
            ):
                raise Unusable(
                    f"line {node.lineno} uses {ast.unparse(node)}; write "
                    'assert_conforms("a name", actual, expected), which derives its tolerance'
                )
            case ast.Attribute(ast.Name("pytest"), "raises"):
                raise Unusable(
                    f"line {node.lineno} uses pytest.raises; write `with may_refuse(ValueError, "
                    'saying="..."):`, and end that block with `assert False, "it must refuse"`'
                )
