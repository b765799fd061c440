"""Run the witnesses on every release, and write down which has which fault."""

import zlib
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

import msgspec
from packaging.version import Version

from tconform.builds import specs
from tconform.builds.overlays import accelerate_folder
from tconform.models.families import FAMILIES, USUAL, expanded
from tconform.render import folder
from tconform.render.terminal import say
from tconform.results import ledger, published
from tconform.results.published import ABSENT, THE_FAMILY
from tconform.running.process import Subject
from tconform.support.cache import cache_folder
from tconform.support.errors import Unusable
from tconform.support.expression import Expression
from tconform.support.files import digest, write_whole
from tconform.workflows.options import RunOptions
from tconform.workflows.session import Session, open_session
from tools import history_page
from tools.chronicle import Chronicle, witness_digest
from tools.observations import Observation, Order, Question, observe

FIRST_WIDE = Version("4.57")  # from here, each minor's last patch is run with every architecture


def run(options: Namespace) -> int:
    file, page = (options.out / name for name in ("history.json", "history.md"))
    for one in (file, page):
        folder.check_ours(one)
    options.out.mkdir(parents=True, exist_ok=True)
    chronicle = Chronicle.of(published.load(file)) if file.exists() else Chronicle()
    settings = RunOptions(jobs=options.jobs, wheelhouse=options.wheelhouse)
    with open_session(settings, lambda *_: None, say) as session:
        known = [version for version in session.index.known if not version.is_prerelease]
        named = options.releases
        chosen = specs.parse(named, session.index, every_patch=True) if named else []
        if not all(isinstance(spec, specs.Release) for spec in chosen):
            raise Unusable("the history is of releases alone")
        releases = sorted(Version(spec.name) for spec in chosen) or known
        historian = Historian(session, chronicle, file, options)
        for release in releases:
            historian.enlist(release)
        with ThreadPoolExecutor(lanes := session.runner.pool.size) as threads:
            list(threads.map(lambda lane: historian.fill(releases, lane), range(lanes)))
        history = historian.save()
    write_whole(page, history_page.page(history).encode())
    say(f"{len(history.releases)} releases and {len(history.issues)} issues are in {file}")
    return 0


@dataclass
class Historian:
    session: Session
    chronicle: Chronicle
    file: Path
    options: Namespace
    lock: Lock = field(default_factory=Lock)

    def enlist(self, release: Version) -> None:
        """Note a release's architectures, if it is due to be run with all of them."""
        newest = {version.release[:2]: version for version in self.session.index.releases}
        is_wide = release >= FIRST_WIDE and release in newest.values()
        if is_wide and str(release) not in self.chronicle.wide:
            (model_types,) = self.session.drafter([specs.Release(release)]).families
            for family in expanded(list(model_types), ()):
                question = Question("lacks", THE_FAMILY, family)
                self.chronicle.add(str(release), question, Observation(ABSENT))
            self.chronicle.wide.add(str(release))

    def fill(self, releases: list[Version], lane: int) -> None:
        """A family keeps to one lane, so that older releases come to its checkpoint first."""
        with self.lock:
            plan = {release: self._questions(str(release), lane) for release in releases}
            asked = {q for questions in plan.values() for q in questions if q.part == "logits"}
            for question in (q for q in asked if not (self._checkpoints / q.family).exists()):
                if first := self.chronicle.first_with_logits(question.family):
                    plan.setdefault(Version(first), []).append(question)
        for release in sorted(plan):
            # transformers takes other paths once it finds accelerate, so only Trainer gets that.
            self._ask(release, [q for q in plan[release] if not _trains(q)], None)
            if training := list(filter(_trains, plan[release])):
                self._ask(release, training, accelerate_folder(self.session.index).path)

    def save(self) -> published.History:
        known = self.session.index.known
        history = self.chronicle.history([str(version) for version in known if known[version]])
        text = msgspec.json.format(msgspec.json.encode(history), indent=1)
        write_whole(self.file, text + b"\n")
        return history

    def _questions(self, release: str, lane: int) -> list[Question]:
        lanes, options = self.session.runner.pool.size, self.options
        families = sorted({*USUAL, *self.chronicle.families_of(release)})
        named = expanded(options.family or ["all"], families)
        return [
            question
            for family in families
            if family in named and _lane_of(family) % lanes == lane
            for question in self.chronicle.unanswered(release, family)
            if not options.k or Expression(options.k).within(f"{question.part}/{question.name}")
        ]

    def _ask(self, release: Version, questions: list[Question], accelerate: Path | None) -> None:
        if not questions:
            return
        (build,) = self.session.builds([specs.Release(release)])
        order = Order(questions, str(self._checkpoints))
        answers = observe(Subject(build, accelerate=accelerate), order)
        with self.lock:
            for question, answer in zip(questions, answers, strict=True):
                self.chronicle.add(str(release), question, answer)
                if self.options.why and answer.note:
                    say(f"{release} {question.family} {question.name} {answer.mark} {answer.note}")
            self.save()
            say(f"{release}: {len(questions)} answers")

    @property
    def _checkpoints(self) -> Path:
        key = digest([witness_digest("logits", ""), self.file.absolute().as_posix()])
        return cache_folder(f"blueprints/checkpoints-{key[:12]}")


def _lane_of(family: str) -> int:
    order = [*USUAL, *FAMILIES]
    return order.index(family) if family in order else zlib.crc32(family.encode())


def _trains(question: Question) -> bool:
    return question.part == "issues" and ledger.issues()[question.name].trains
