"""Does the user's own checkpoint say the same on each build? If not, find out why by experiment."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from msgspec.structs import replace

from tconform.builds.specs import Spec
from tconform.results.accept import Entry
from tconform.results.behaviour import (
    OF_GENERATE,
    SEEDED,
    Behaviour,
    Settings,
    Shift,
    first_layer_that_differs,
    shifts,
)
from tconform.results.blocking import Judge
from tconform.results.check_id import NO_FAMILY, CheckId, as_part
from tconform.results.harm import ranked
from tconform.results.outcomes import CaseResult, Outcome, Recorded
from tconform.results.schema import Cause, Change, CheckResult, Difference, Results
from tconform.running.collect import subject_result
from tconform.running.process import Subject
from tconform.running.protocol import Examine
from tconform.support.errors import Unusable
from tconform.support.files import digest
from tconform.workflows.bisection import BuildTest
from tconform.workflows.checkpoint import Checkpoint
from tconform.workflows.search import Judged
from tconform.workflows.session import NoTinyModel, Session

MOST_EXPERIMENTS = 8
# For each place that takes a setting: what a user calls it, and how one is written there.
PLACES = {
    "model": ("from_pretrained", "AutoModelForCausalLM.from_pretrained(path, {})"),
    "config": ("The config", "AutoModelForCausalLM.from_pretrained(path, {})"),
    "generate": ("generate", "model.generate(..., {})"),
    "tokenizer": ("The tokenizer", "AutoTokenizer.from_pretrained(path, {})"),
    "chat": ("apply_chat_template", "tokenizer.apply_chat_template(..., {})"),
}
GENERIC_TOKENIZER = ("tokenizer", "class", "'PreTrainedTokenizerFast'")
Setting = tuple[str, str, str]  # place, keyword and value


@dataclass(frozen=True)
class Finding:
    title: str
    shifts: list[Shift]
    request: Examine  # that shows it
    expected: Behaviour
    remedy: str | None = None


@dataclass
class Upgrade:
    session: Session
    checkpoint: Checkpoint
    subjects: list[Subject]
    judge: Judge
    is_causal: bool = True
    topics: dict[str, None] = field(default_factory=dict)  # all that were compared
    findings: list[tuple[Subject, Subject, Finding]] = field(default_factory=list)
    _known: dict[tuple[Subject, str], Behaviour] = field(default_factory=dict)

    @classmethod
    def of(cls, session: Session, specs: Sequence[Spec], judge: Judge) -> "Upgrade | None":
        if not session.checkpoint:
            return None
        subjects = [Subject(build, session.settings[-1][0]) for build in session.builds(specs)]
        upgrade = cls(session, session.checkpoint, subjects, judge)
        for old, new in pairwise(subjects if len(subjects) > 1 else subjects * 2):
            upgrade.findings += [(old, new, found) for found in upgrade._compare(old, new)]
        return upgrade

    def selects_a_tiny_model(self, specs: Sequence[Spec]) -> bool:
        if self.is_causal and not self.checkpoint.why_no_tiny_model:
            try:
                self.session.select(specs)
            except NoTinyModel as problem:  # the checkpoint's own findings stand all the same
                self.checkpoint = dataclasses.replace(
                    self.checkpoint, why_no_tiny_model=str(problem)
                )
                return False
            return True
        return False

    def needs(self, entry: Entry) -> bool:
        """Tell whether the entry accepts any of the findings."""
        return any(
            entry.covers(_difference(s, found)) for *_, found in self.findings for s in found.shifts
        )

    def _compare(self, old: Subject, new: Subject) -> Iterator[Finding]:
        checkpoint, trusts = self.checkpoint, self.session.options.trusts_remote_code
        layers = checkpoint.layers and checkpoint.layers[0]
        request = Examine(
            str(checkpoint.folder), checkpoint.prompts, layers=layers, trusts_remote_code=trusts
        )
        texts, later_texts = self._on_both(old, new, request)
        self.is_causal = texts.is_causal
        yield from self._explained(new, request, texts, later_texts, {})
        if later_texts.problem:
            return
        old_values, new_values = texts.defaults["config"], later_texts.defaults["config"]
        changed = {k: v for k, v in old_values.items() if new_values.get(k, "None") != v}
        if self.is_causal:  # on the old build's tokens, so that each change has one cause
            request = replace(request, rows=texts.rows)
            yield from self._explained(new, request, *self._on_both(old, new, request), changed)
        elif changed:
            sides = (
                str({key: values.get(key) for key in changed})
                for values in (old_values, new_values)
            )
            yield Finding(
                "The config holds other values", [Shift("config", None, *sides)], request, texts
            )

    def _on_both(self, old: Subject, new: Subject, request: Examine) -> tuple[Behaviour, Behaviour]:
        with ThreadPoolExecutor(min(2, self.session.runner.pool.size)) as threads:
            before, after = threads.map(partial(self._behaviour, request=request), (old, new))
        if before.problem:
            raise Unusable(
                f"{self.checkpoint.name} does not run on {old.build.name}, which {before.problem}"
            )
        if (missing := before.exact.get("missing weights", ["[]"])) != ["[]"]:
            raise Unusable(
                f"{self.checkpoint.name} lacks weights on {old.build.name}: {missing[0]:.300}"
            )
        self.topics |= dict.fromkeys([*before.exact, *before.measured, *before.continuations])
        return before, after

    def _behaviour(self, subject: Subject, request: Examine) -> Behaviour:
        if (key := (subject, digest(request))) not in self._known:
            self.session.runner.progress(f"{self.checkpoint.name} on {subject.build.name}", 0, 1)
            self._known[key] = self._examine(subject, request)
        return self._known[key]

    def _examine(self, subject: Subject, request: Examine) -> Behaviour:
        with self.session.runner.pool.worker(subject) as worker:
            return worker.examine(request)

    def _explained(
        self,
        new: Subject,
        request: Examine,
        before: Behaviour,
        after: Behaviour,
        config: dict[str, str],
    ) -> Iterator[Finding]:
        """Give the new build the old defaults one at a time, and keep each that cures a topic."""
        left = shifts(before, after)
        for setting in _suspects(request, before, after, config)[:MOST_EXPERIMENTS]:
            if not left:
                break
            trial = replace(request, stated=_with(request.stated, setting))
            tried = self._behaviour(new, trial)
            remaining = shifts(before, tried)
            cured = [s for s in left if s.topic not in {other.topic for other in remaining}]
            if cured and not tried.problem:
                title, remedy = _words_for(setting, after)
                yield Finding(title, cured, request, before, remedy)
                request, after, left = trial, tried, remaining
        if seeded := [shift for shift in left if shift.topic == SEEDED and len(left) == 1]:
            yield Finding("same seed, other tokens", seeded, request, before)
        elif left:
            layer = first_layer_that_differs(before, after)
            title = (
                f"The model computes other values, from {layer} on"
                if layer
                else f"A change in {left[0].topic}"
            )
            yield Finding("It no longer runs" if after.problem else title, left, request, before)

    def added_to(self, results: Results) -> Results:
        """Put the checkpoint's checks beside the tiny models', and its findings before theirs."""
        causes = [self._cause(*found) for found in self.findings]
        results.causes = ranked([*reversed(causes), *results.causes])
        results.changes[:0] = [
            Change(
                check=check,
                kind=c.kind,
                comparisons=1,
                blocking=c.blocking,
                before=c.before,
                after=c.after,
                device=c.device,
                dtype=c.dtype,
            )
            for c in causes
            for check in c.checks
        ]
        results.subjects = results.subjects or [
            subject_result(self.session.runner, s) for s in self.subjects
        ]
        topics = self.topics | {s.topic: None for *_, found in self.findings for s in found.shifts}
        for subject in results.subjects:
            if subject.device == self.subjects[0].device:
                subject.checks += map(_check, topics)
        assert results.scope
        results.scope.model = self._account()
        return results

    def _cause(self, old: Subject, new: Subject, found: Finding) -> Cause:
        differences = [_difference(shift, found) for shift in found.shifts]
        rulings = [self.judge.rule(d) for d in differences]
        blocking = [
            shift for shift, ruling in zip(found.shifts, rulings, strict=True) if ruling.blocking
        ]
        shift = (blocking or found.shifts)[0]
        example = _difference(shift, found)
        prompt = self.checkpoint.prompts[shift.prompt] if shift.prompt is not None else None
        about = f" for {json.dumps(prompt, ensure_ascii=False):.60}" if prompt else ""
        width = max(len(old.build.name), len(new.build.name))
        others = [other.topic for other in found.shifts if other is not shift]
        return Cause(
            title=found.title,
            kind=example.kind,
            checks=[d.check for d in differences],
            example=example,
            failures=[found.title],
            shown=[
                f"{shift.topic.capitalize()}{about}{f', {shift.where}' * bool(shift.where)}:",
                f"  {old.build.name:{width}}  {shift.before}",
                f"  {new.build.name:{width}}  {shift.after}",
                *[f"It also changes: {', '.join(others)}."] * bool(others),
            ],
            remedy=found.remedy,
            before=old.build.name,
            after=new.build.name,
            device=new.device,
            dtype=self.session.settings[0][1],
            **self.judge.rule(example)._asdict(),
        )

    def _account(self) -> str:
        checkpoint = self.checkpoint
        if not self.is_causal:
            compared = "so only its tokenizer and config were compared"
            return f"{checkpoint.name} is no causal language model, {compared}."
        count = len(checkpoint.prompts)
        account = f"Ran {checkpoint.name} on {count} prompt{'s' * (count != 1)}"
        if checkpoint.layers:
            account += (
                ", with only its first {} of {} layers, since no more fit into memory".format(
                    *checkpoint.layers
                )
            )
        if checkpoint.why_no_tiny_model:
            account += f"; no tiny model was checked, since {checkpoint.why_no_tiny_model}"
        return f"{account}."

    def build_tests(self) -> dict[str, BuildTest]:
        """For each blocking finding, a test of whether any build has it."""
        return {
            found.title: partial(self._test, found)
            for old, new, found in self.findings
            if self._cause(old, new, found).blocking
        }

    def _test(self, found: Finding, subject: Subject) -> Judged:
        topics = {shift.topic for shift in found.shifts} - {SEEDED}
        cheap = topics - {
            *found.expected.continuations,
            *OF_GENERATE,
        }
        behaviour = self._behaviour(
            subject, replace(found.request, generates=not cheap or "running" in topics)
        )
        if behaviour.problem and "running" not in topics:
            return Judged("skip", behaviour.problem)
        shown = (s for s in shifts(found.expected, behaviour) if s.topic in (cheap or topics))
        return next((Judged("bad", f"{s.topic}: {s.after}") for s in shown), Judged("good"))


def _suspects(
    request: Examine, before: Behaviour, after: Behaviour, config: dict[str, str]
) -> list[Setting]:
    """List the old build's defaults that the new one does not have."""
    old = before.defaults | {"config": config}
    settings = [
        (place, key, value)
        for place in PLACES
        for key, value in old.get(place, {}).items()
        if after.defaults.get(place, {}).get(key) != value
    ]
    return settings + [GENERIC_TOKENIZER] * (request.rows is None)


def _with(stated: Settings, setting: Setting) -> Settings:
    place, key, value = setting
    return stated | {place: stated.get(place, {}) | {key: value}}


def _words_for(setting: Setting, after: Behaviour) -> tuple[str, str]:
    """Return a title for the change of this setting, and the line that undoes it."""
    if setting == GENERIC_TOKENIZER:
        return (
            "The tokenizer's class no longer follows its file",
            "PreTrainedTokenizerFast.from_pretrained(path)",
        )
    place, key, value = setting
    name, line = PLACES[place]
    now = after.defaults.get(place, {}).get(key)
    title = (
        f"{name} now has {key}={now}, where it had {value}"
        if now
        else f"{name} no longer has {key}={value}"
    )
    return title, line.format(f"{key}={value}")


def _check_id(topic: str) -> str:
    return str(CheckId("model", as_part(topic), NO_FAMILY))


def _check(topic: str) -> CheckResult:
    case = CaseResult([Outcome(topic, "pass")])
    return CheckResult(
        id=_check_id(topic), family=NO_FAMILY, status="pass", cases={0: case}, digests={}
    )


def _difference(shift: Shift, found: Finding) -> Difference:
    was, now = (
        Outcome(shift.topic, "pass", recorded=Recorded(v)) for v in (shift.before, shift.after)
    )
    now = replace(now, named=found.title, detail=f"is {shift.after}, and was {shift.before}")
    return Difference(
        _check_id(shift.topic),
        0,
        shift.topic,
        "drifted" if shift.topic == SEEDED else "differs",
        was,
        now,
    )
