"""Record what attention receives, on each of several builds."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tconform.builds import specs
from tconform.models.families import FAMILIES
from tconform.running.process import Subject
from tconform.running.protocol import Received, Trace
from tconform.support.errors import Unusable
from tconform.workflows.session import Session


def trace(
    session: Session,
    texts: Sequence[str],
    attention: str,
    save_to: Path | None,
    *,
    every_patch: bool,
) -> tuple[dict[str, Received], list[str]]:
    """Return what each build's attention received, and the files that its tensors are in."""
    if (family := (*session.options.families, "llama")[0]) not in FAMILIES:
        raise Unusable(f"trace knows only the attention of {', '.join(FAMILIES)}")
    session.select()
    parsed = specs.parse(texts or specs.DEFAULT_MATRIX, session.index, every_patch=every_patch)
    subjects = session.subjects(session.builds(parsed))
    files = [_file_for(subject, family, save_to) if save_to else None for subject in subjects]

    def received(subject: Subject, file: str | None) -> Received:
        return arguments_of(session, subject, family, attention, file)

    with ThreadPoolExecutor(session.runner.pool.size) as threads:
        traces = threads.map(received, subjects, files)
        by_name = {s.build.name: t for s, t in zip(subjects, traces, strict=True)}
    return by_name, list(filter(None, files))


def arguments_of(
    session: Session, subject: Subject, family: str, attention: str, file: str | None = None
) -> Received:
    with session.runner.pool.worker(subject) as worker:
        return worker.trace(Trace(family, attention, file))


def _file_for(subject: Subject, family: str, folder: Path) -> str:
    name = re.sub(
        r"[^\w.]+", "-", f"{family}-{subject.build.name}-{subject.device}-{subject.dtype}"
    )
    if (file := folder.absolute() / f"{name}.pt").exists():
        raise Unusable(f"{file} exists already, and will not be replaced")
    file.parent.mkdir(parents=True, exist_ok=True)
    return str(file)
