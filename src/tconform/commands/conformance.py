"""`tconform conformance`: plain pytest on the suites, beside one release."""

import importlib.util
import os
import subprocess
from argparse import Namespace

from tconform.commands.session import index_of
from tconform.harness import process, specs
from tconform.harness.builds import prepare
from tconform.harness.host import require_torch
from tconform.paths import SUITES


def run(options: Namespace) -> int:
    require_torch()
    index = index_of(options)
    launch = process.Subject(prepare(specs.parse_one(options.spec, index), index)).launch(0)
    pytest_main = importlib.util.find_spec("pytest.__main__")
    assert pytest_main
    # Neither the user's pytest settings nor plug-ins that an overlay brings have a say.
    isolated = [
        "-c",
        os.devnull,
        "--rootdir",
        str(SUITES),
        "--noconftest",
        "--disable-plugin-autoload",
    ]
    plugins = [
        "-p",
        "tconform.checking.pytest_plugin",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:warnings",
    ]
    arguments = [str(pytest_main.origin), str(SUITES), *isolated, *plugins, *options.pytest_args]
    command = process.command("tconform.subject.launch", launch, *arguments)
    return subprocess.run(command, env=process.environment(launch)).returncode
