"""Run every release, and write down which has which fault."""

import platform
from argparse import Namespace
from importlib.metadata import version

import msgspec

from tconform.builds import specs
from tconform.cli.options import session_for
from tconform.render import folder
from tconform.render.terminal import say
from tconform.results.published import History
from tconform.running.collect import subject_result
from tconform.support.errors import Unusable
from tconform.support.files import write_whole
from tools import timelines
from tools.condense import Chronicle

RELEASES_A_WORKER = 4  # in one round, after which their results leave memory
MOST_LISTED = 20


def run(options: Namespace) -> int:
    files = [options.out / name for name in ("history.json", "history.md")]
    for file in files:
        folder.check_ours(file)
    chronicle = Chronicle()
    with session_for(options) as current:
        current.select()
        runner, index = current.runner, current.index
        if current.options.arguments or options.dtype or options.device:
            raise Unusable("the history is of stock releases, in float32 on the CPU")
        current.settings = [("cpu", "float32")]
        releases = (
            specs.parse(options.releases, index, every_patch=True)
            if options.releases
            else [specs.Release(known) for known in index.known if not known.is_prerelease]
        )
        size = RELEASES_A_WORKER * runner.pool.size
        for start in range(0, len(releases), size):
            subjects = current.subjects(current.builds(releases[start : start + size]))
            runner.complete(subjects)
            if runner.problems:
                raise Unusable(next(iter(runner.problems.values())))
            for subject in subjects:
                chronicle.add(subject_result(runner, subject))
            runner.results.clear()

    names = [release.name for release in releases]
    history = History(
        seed=options.seed,
        profile=options.profile,
        python=platform.python_version(),
        torch=version("torch"),
        families=sorted({check.family for check in runner.checks}),
        releases=names,
        yanked=[str(known) for known, yanked in index.known.items() if yanked],
        unexplained=chronicle.unexplained,
        issues=chronicle.issues(),
        lacks=chronicle.lacks(),
        checks=chronicle.checks,
    )
    options.out.mkdir(parents=True, exist_ok=True)
    write_whole(files[0], msgspec.json.format(msgspec.json.encode(history), indent=1) + b"\n")
    write_whole(files[1], timelines.page(history).encode())
    for line in history.unexplained[:MOST_LISTED]:
        say(line)
    say(
        f"{len(names)} releases, {len(history.issues)} known issues, "
        f"{len(history.unexplained)} unexplained. Written to {files[0]}"
    )
    return int(bool(history.unexplained))
