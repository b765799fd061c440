"""Write a script for each fault of the newest release, and see that it fails there."""

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from textwrap import fill

from packaging.version import Version

from tconform.builds import specs
from tconform.builds.overlays import accelerate_folder
from tconform.models.families import FAMILIES, USUAL
from tconform.render import folder
from tconform.render.common import listed
from tconform.render.terminal import say
from tconform.results import published
from tconform.results.schema import SIGNATURE
from tconform.running.process import Subject
from tconform.support.errors import Unusable
from tconform.support.files import write_whole
from tconform.workflows.advice import Advisor, Fault
from tconform.workflows.options import RunOptions
from tconform.workflows.relevance import User
from tconform.workflows.session import open_session
from tools import witness_code
from tools.observations import Order, Question, ending_of, observe


def run(options: Namespace) -> int:
    history = published.load()
    newest = history.releases[-1]
    advisor = Advisor(history, list(dict.fromkeys([*USUAL, *FAMILIES, *history.families])), User())
    faults = advisor.faults(newest)
    options.out.mkdir(parents=True, exist_ok=True)
    for file in [*options.out.glob("*.py"), options.out / "README.md"]:
        folder.check_ours(file)
    with open_session(RunOptions(wheelhouse=options.wheelhouse), lambda *_: None, say) as session:
        (build,) = session.builds([specs.Release(Version(newest))])
        plain = Subject(build)
        training = Subject(build, accelerate=accelerate_folder(session.index).path)
        questions = [Question("config", "", fault.families[0]) for fault in faults]
        configs = observe(plain, Order(questions))
        files = {options.out / f"{fault.topic.name}.py": fault for fault in faults}
        for gone in set(options.out.glob("*.py")) - files.keys():
            gone.unlink()
        for (file, fault), config in zip(files.items(), configs, strict=True):
            write_whole(file, script(fault, config.value, advisor).encode())

        def check(file: Path) -> None:
            issue = files[file].issue
            code, why = ending_of(training if issue.trains else plain, file.absolute())
            if code != 1 or not (issue.raises or why.startswith("AssertionError")):
                raise Unusable(f"{file} does not show its fault on {newest}: {why}")

        with ThreadPoolExecutor(session.runner.pool.size) as threads:
            list(threads.map(check, files))
    write_whole(options.out / "README.md", "\n".join(_page(faults, advisor)).encode() + b"\n")
    say(f"{len(faults)} scripts, listed in {options.out / 'README.md'}")
    return 0


def script(fault: Fault, config: str, advisor: Advisor) -> str:
    issue, newest = fault.issue, advisor.history.releases[-1]
    seen = f"Seen in transformers {newest}, with torch {advisor.history.torch}."
    paragraphs = [f"{SIGNATURE}.", f"{issue.title}.", f"Trigger: {issue.trigger}.", seen]
    header = "\n".join(
        fill(p, 100, initial_indent="# ", subsequent_indent="# ") for p in paragraphs
    )
    name = fault.topic.name
    return f"{header}\n{witness_code.code_of(name)}\n\n{name}({config})\n"


def _page(faults: list[Fault], advisor: Advisor) -> Iterator[str]:
    newest = advisor.history.releases[-1]
    yield f"<!-- {SIGNATURE} -->"
    yield f"# Faults alive in transformers {newest}\n"
    yield "The most harmful come first. Each script exits 1 while its fault is there. It needs"
    yield "only torch and transformers, and accelerate if it uses Trainer."
    for tier, members in groupby(faults, key=lambda fault: advisor.user.tier_of(fault.issue)):
        yield f"\n## {tier}\n"
        for fault in members:
            issue = fault.issue
            report = f" ([report]({issue.link}))" if issue.link else ""
            about = f"{issue.nature}; {listed(fault.families, 4)}"
            yield f"- [{issue.title}]({fault.topic.name}.py){report}: {about}"
