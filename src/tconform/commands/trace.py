"""`tconform trace`: what attention receives, side by side across builds."""

import re
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

from tconform.commands.session import Session, session
from tconform.errors import Unusable
from tconform.harness import specs
from tconform.harness.process import Subject
from tconform.protocol import Received, Trace
from tconform.render import terminal


def run(options: Namespace) -> int:
    with session(options) as current:
        family = (options.family or ["llama"])[0]
        parsed = specs.parse(
            options.specs or specs.DEFAULT_MATRIX, current.index, every_patch=options.every_patch
        )
        subjects = current.subjects(current.builds(parsed))
        files = [_file_for(subject, family, options) for subject in subjects]

        def trace(subject: Subject, file: str | None) -> Received:
            return arguments_of(current, subject, family, options.attention, file)

        with ThreadPoolExecutor(current.survey.pool.size) as threads:
            traces = list(threads.map(trace, subjects, files))
    terminal.show_traces({s.build.name: t for s, t in zip(subjects, traces, strict=True)})
    for file in filter(None, files):
        terminal.say(f"Saved {file}")
    return 0


def arguments_of(
    current: Session, subject: Subject, family: str, attention: str, file: str | None = None
) -> Received:
    with current.survey.pool.worker(subject) as worker:
        return worker.trace(Trace(family, attention, file))


def _file_for(subject: Subject, family: str, options: Namespace) -> str | None:
    if not options.save:
        return None
    name = re.sub(
        r"[^\w.]+", "-", f"{family}-{subject.build.name}-{subject.device}-{subject.dtype}"
    )
    if (file := options.save.absolute() / f"{name}.pt").exists():
        raise Unusable(f"{file} exists already, and will not be replaced")
    file.parent.mkdir(parents=True, exist_ok=True)
    return str(file)
