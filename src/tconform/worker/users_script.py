"""Run a user's script or tests, and tell the harness what they raised."""

import re
import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tconform.running.protocol import Launch
from tconform.worker.launch import CANNOT_RUN, import_or_give_up, run_script

_TESTS = re.compile(
    rb"^(def test_|async def test_|class Test|class \w+\(.*TestCase\))", re.MULTILINE
)
_CALLS_ITS_OWN = re.compile(rb"^(if __name__|test_\w*\()", re.MULTILINE)
Tell = Callable[[bytes], None]


def run(launch: Launch, script: str, tell: Tell) -> None:
    if _is_for_pytest(Path(script)):
        _run_tests(launch, script, _Listener(tell))
    try:
        run_script(launch, script)
    except Exception as raised:
        tell(_summary(raised))
        raise


def _is_for_pytest(path: Path) -> bool:
    """Run as a script, a file of tests would do nothing, and pass."""
    if path.is_dir():
        return True
    text, is_named_so = path.read_bytes(), re.fullmatch(r"test_.*|.*_test", path.stem)
    is_a_program = _CALLS_ITS_OWN.search(text) and not (is_named_so or b"pytest.main" in text)
    return bool(_TESTS.search(text)) and not is_a_program


@dataclass(eq=False)
class _Listener:
    tell: Tell
    passes: int = 0
    has_told: bool = False

    def pytest_exception_interact(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and not self.has_told:
            raised, self.has_told = call.excinfo.value, True
            is_wrapped = isinstance(raised, pytest.Collector.CollectError) and raised.__cause__
            self.tell(_summary(is_wrapped or raised))

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except Exception as failure:  # which wraps what a conftest.py raised
            self.has_told = True
            self.tell(_summary(failure.__cause__ or failure))
            raise

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.passes += report.when == "call" and report.passed


def _run_tests(launch: Launch, place: str, listener: _Listener) -> None:
    import_or_give_up(launch)
    sys.path.insert(0, str(Path.cwd()))  # as `python -m pytest` does
    # The first is for builds that run side by side. The second comes and goes with the build.
    options = ["-pno:cacheprovider", "-pno:huggingface_hub", "--exitfirst", "--quiet"]
    code = pytest.main([place, *options], [listener])
    if not (listener.passes or listener.has_told):
        print(f"pytest ran no test, and ended with {pytest.ExitCode(code).name}")
        sys.exit(CANNOT_RUN)
    sys.exit(int(code))


def _summary(raised: BaseException) -> bytes:
    # A path in the message holds the name of the build, and would set each apart from the next.
    text = re.sub(r" \(/[^)]*\)", "", " ".join(str(raised).split()))
    summary = f"{type(raised).__name__}: {text}".removesuffix(": ")
    return summary[:300].encode(errors="backslashreplace")
