"""`tconform conformance`: plain pytest on the suites, beside one release."""

import importlib.util
import os
import subprocess
from argparse import Namespace

from tconform.commands.session import index_of
from tconform.harness import nurseries, process, specs
from tconform.harness.builds import prepare
from tconform.harness.host import require_torch
from tconform.paths import SUITES


def run(options: Namespace) -> int:
    pytest_main = importlib.util.find_spec("pytest.__main__")
    assert pytest_main
    # Neither the user's pytest settings nor plug-ins that an overlay brings have a say.
    settings = [
        "-c",
        os.devnull,
        "--rootdir",
        str(SUITES),
        "--noconftest",
    ]
    plugins = [
        "-p",
        "tconform.pytest_plugin",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:warnings",
    ]
    return run_beside(
        options, str(pytest_main.origin), str(SUITES), *settings, *plugins, *options.pytest_args
    )


def run_beside(options: Namespace, script: str, *arguments: str) -> int:
    """Run a script in this terminal, with the build that the options name as its transformers."""
    require_torch()
    index = index_of(options)
    launch = process.Subject(prepare(specs.parse_one(options.spec, index), index)).launch(0)
    command = nurseries.command("tconform.subject.launch", launch, script, *arguments)
    environment = nurseries.environment(launch.own_folders, runs_users_code=True)
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return subprocess.run(command, env=environment).returncode
