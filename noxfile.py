"""Thin sessions over the `tconform` command. They share one environment, and so one torch."""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import nox
from nox.command import CommandFailed

ROOT = Path(__file__).parent
ENVIRONMENT = ROOT / ".nox" / "shared"
PYTHON = str(ENVIRONMENT / "bin" / "python")
TORCH = "torch==2.16.0"
MINORS = [f"4.{minor}" for minor in range(31, 58)] + [f"5.{minor}" for minor in range(28)]
WHERE_IS_TORCH = (
    "import importlib.util as u, pathlib, sys; spec = u.find_spec('torch');"
    f"spec and sys.version_info[:2] == {sys.version_info[:2]}"
    " and print(pathlib.Path(spec.origin).parents[1])"
)

nox.options.default_venv_backend = "none"
nox.options.sessions = ["tests", "lint"]


def prepare(session: nox.Session) -> None:
    """Make the shared environment, unless it is up to date."""
    settings = (ROOT / "pyproject.toml").read_bytes()
    python = Path(sys.executable).resolve()
    wanted = hashlib.sha256(settings + f"{ROOT} {python}".encode()).hexdigest()
    stamp = ENVIRONMENT / "made-from"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    venv.create(ENVIRONMENT, clear=True, symlinks=True, with_pip=True)
    install = (PYTHON, "-m", "pip", "install", "--quiet")
    session.run(*install, "--editable", str(ROOT), silent=True)
    if own_torch := folder_with_torch():
        (site_packages,) = ENVIRONMENT.glob("lib/*/site-packages")
        (site_packages / "users-torch.pth").write_text(own_torch)
    else:  # pip, so that the user's settings choose between the CPU and the CUDA build
        session.run(*install, TORCH, silent=True)
    stamp.write_text(wanted)


def folder_with_torch() -> str:
    for python in filter(None, [sys.executable, shutil.which("python3")]):
        answer = subprocess.run(
            [python, "-P", "-c", WHERE_IS_TORCH], capture_output=True, text=True
        )
        if answer.stdout:
            return answer.stdout
    return ""


def install_group(session: nox.Session, group: str) -> None:
    prepare(session)
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    session.run(PYTHON, "-m", "pip", "install", "--quiet", *groups[group], silent=True)


def tconform(session: nox.Session, *command: str) -> None:
    run_module(session, "tconform", *command)


def tool(session: nox.Session, name: str) -> None:
    """Run one of the contributors' tools, which are not installed with tconform."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    run_module(session, "tools", name, PYTHONPATH=path)


def run_tests(session: nox.Session, marks: str) -> None:
    install_group(session, "tests")
    in_parallel = ("--numprocesses=2", "--dist=worksteal")
    session.run(PYTHON, "-m", "pytest", *in_parallel, "-m", marks, *session.posargs)


def run_module(session: nox.Session, *command: str, **variables: str) -> None:
    """Run the command where nox was called, and keep its exit code: `session.run` makes 2 a 1."""
    try:
        prepare(session)
    except CommandFailed:
        sys.exit(2)  # not 1, which would say that the gate blocks
    arguments = [PYTHON, "-P", "-m", *command, *session.posargs]
    with subprocess.Popen(
        arguments, cwd=session.invoked_from, env=os.environ | variables
    ) as process:
        if code := process.wait():
            sys.exit(code)


@nox.session
def matrix(session: nox.Session) -> None:
    """Check releases and show what changed: nox -s matrix -- 4.42 4.43"""
    tconform(session, "matrix")


@nox.session
def gate(session: nox.Session) -> None:
    """Fail if a candidate breaks what its baseline gets right: nox -s gate -- ../transformers"""
    tconform(session, "gate")


@nox.session
def bisect(session: nox.Session) -> None:
    """Find what made a change: nox -s bisect -- --good 4.42 --bad 4.44 -k sink"""
    tconform(session, "bisect")


@nox.session
def show(session: nox.Session) -> None:
    """Print one finding of the last run in full: nox -s show -- 1"""
    tconform(session, "show")


@nox.session
def advise(session: nox.Session) -> None:
    """Say what an upgrade fixes and breaks, from the history: nox -s advise -- 4.44 4.57"""
    tconform(session, "advise")


@nox.session
def repro(session: nox.Session) -> None:
    """Write a standalone script for a failing check: nox -s repro -- latest -k assisted"""
    tconform(session, "repro")


@nox.session
def wheelhouse(session: nox.Session) -> None:
    """Gather the wheels for a machine that has no index: nox -s wheelhouse -- wheels"""
    tconform(session, "wheelhouse")


@nox.session
def history(session: nox.Session) -> None:
    """Run the witnesses of the known issues on every release, into reports/history.json."""
    tool(session, "history")


@nox.session
def live_faults(session: nox.Session) -> None:
    """Remake docs/live-faults/ from the history."""
    install_group(session, "lint")
    tool(session, "live_faults")
    session.run(str(ENVIRONMENT / "bin" / "ruff"), "format", "docs")


@nox.session
def bench(session: nox.Session) -> None:
    """Time the commands, and compare with the targets: nox -s bench -- --repo ../transformers"""
    tool(session, "bench")


@nox.session
def faults(session: nox.Session) -> None:
    """Test the suites against planted faults and harmless refactors."""
    tool(session, "faults")


@nox.session
def witnesses(session: nox.Session) -> None:
    """Run the scripts that show planted faults to be faults."""
    tool(session, "witnesses")


@nox.session
def episodes(session: nox.Session) -> None:
    """Test the suites against real faults of past releases."""
    tool(session, "episodes")


@nox.session
def acceptance(session: nox.Session) -> None:
    """Pack a first run for a GPU that has no index: nox -s acceptance -- acceptance.tar.xz"""
    tool(session, "acceptance")


@nox.session
def reach(session: nox.Session) -> None:
    """Show which branches of transformers the suites never take."""
    install_group(session, "reach")
    tool(session, "reach")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests of tconform itself. For the quick ones alone: nox -s tests -- tests/unit"""
    run_tests(session, "not slow")


@nox.session
def slow_tests(session: nox.Session) -> None:
    """Run the other tests of tconform, which sweep many releases or faults."""
    run_tests(session, "slow")


@nox.session
def browser(session: nox.Session) -> None:
    """Test index.html in the Chromium on PATH."""
    install_group(session, "browser")
    session.run(PYTHON, "-m", "pytest", "tests/browser", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check formatting, lint, types and the import rules."""
    install_group(session, "lint")
    for tool in (["ruff", "format", "--check"], ["ruff", "check"], ["mypy"], ["lint-imports"]):
        session.run(str(ENVIRONMENT / "bin" / tool[0]), *tool[1:])


@nox.session
@nox.parametrize("release", MINORS, ids=MINORS)
def conformance(session: nox.Session, release: str) -> None:
    """Run the suites under plain pytest on this release."""
    tconform(session, "conformance", release)
