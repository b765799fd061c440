"""Run pytest, or another script, in this terminal with one build as its transformers."""

import importlib.util
import os
import subprocess
from collections.abc import Sequence

from tconform.builds import specs
from tconform.builds.build import prepare
from tconform.builds.index import Index
from tconform.running import fork_servers
from tconform.running.host import require_torch
from tconform.running.process import Subject
from tconform.support import cache_limit
from tconform.support.paths import SUITES


def conformance(text: str, index: Index, pytest_arguments: Sequence[str]) -> int:
    pytest_main = importlib.util.find_spec("pytest.__main__")
    assert pytest_main
    # Neither the user's pytest settings nor plug-ins that an overlay brings have a say.
    settings = ("-c", os.devnull, "--rootdir", str(SUITES), "--noconftest")
    plugins = ("-ptconform.worker.pytest_plugin", "-pno:cacheprovider", "-pno:warnings")
    arguments = (str(SUITES), *settings, *plugins, *pytest_arguments)
    return run_beside(text, index, str(pytest_main.origin), *arguments)


@cache_limit.in_use()
def run_beside(text: str, index: Index, script: str, *arguments: str) -> int:
    require_torch()
    launch = Subject(prepare(specs.parse_one(text, index), index)).launch(0)
    command = fork_servers.command("tconform.worker.launch", launch, script, *arguments)
    environment = fork_servers.environment(launch.own_folders, runs_users_code=True)
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return subprocess.run(command, env=environment).returncode
