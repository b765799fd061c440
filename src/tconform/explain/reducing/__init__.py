"""Make a case's script as short as it can be, while it fails on one build and passes on the other.

The script calls helpers that bridge all releases. Each change is kept only if a run bears it out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tconform.explain.reducing import edits, plain_forms
from tconform.explain.reducing.layout import laid_out, without_unused
from tconform.results.outcomes import Outcome
from tconform.running.client import Worker
from tconform.running.protocol import Attempted, Listed

MOST_ATTEMPTS = 120


def reproducer(
    scripts: Sequence[str], check: Listed, bad: Worker, good: Worker | None, failure: Outcome
) -> str:
    """Return the first script that does its job in fresh processes, shortened if it can be."""
    for script in filter(None, scripts):
        if failure.is_hang:  # each run would take the whole time limit
            return script
        reduction = _Reduction(check, bad, good, script)
        if reduction.is_sound(script) and reduction.failure.startswith(_raised(failure)):
            short = laid_out(reduction.reduced())
            return short if reduction.is_sound(short) else script
    return ""


def _raised(failure: Outcome) -> str:
    """Say how the script's own failure must begin. What a build lacks may raise anything."""
    if failure.status == "crash":
        return "the process" if failure.is_death else failure.named
    # A result of the wrong kind, such as None, raises before it can be asserted on.
    return "AssertionError" if failure.tolerance and failure.status == "wrong" else ""


@dataclass
class _Reduction:
    check: Listed
    bad: Worker
    good: Worker | None
    script: str
    failure: str = ""
    attempts: int = field(default=0, init=False)

    def is_sound(self, script: str) -> bool:
        for worker in filter(None, (self.bad, self.good)):
            worker.renew()
        self.failure = self.bad.attempt(script, self.check).failure
        return bool(self.failure) and not self._on_good(script).failure

    def reduced(self) -> str:
        self._keep_any(edits.without_dead_statements)
        if not self.failure.startswith("AssertionError"):
            self._keep_any(edits.without_statements)
        self._with_plain_weights()
        self._keep_any(plain_forms.of_calls)
        self._keep_other_failure(edits.against_plain_decoding(self.script))
        self._keep_any(edits.with_fewer_names)
        # A faulty build may ignore what a right one needs, and only a good build would show that.
        if self.good or not self.failure.startswith("AssertionError"):
            self._keep_any(edits.without_statements)
            self._keep_any(edits.without_options)
            self._keep_any(plain_forms.of_calls)  # which a `try` or an option may have hindered
            self._keep_any(edits.without_unread_results)
            self._keep_any(edits.with_one_branch)
            self._keep_any(edits.within_helpers)
        return self.script

    def _on_good(self, script: str) -> Attempted:
        return self.good.attempt(script, self.check) if self.good else Attempted("")

    def _keep_any(self, edit: Callable[[str], Iterator[edits.Version]]) -> None:
        """Keep each version that fails to the letter as the script does."""
        refused: set[str] = set()
        while self.attempts < MOST_ATTEMPTS and not self.failure.startswith("the process"):
            name, make = next((v for v in edit(self.script) if v[0] not in refused), ("", None))
            if not make:
                return
            before = self.script
            if not self._keep(make()) or self.script == before:
                refused.add(name)

    def _keep_other_failure(self, script: str | None) -> bool:
        """Keep a version whose assertion fails with other numbers."""
        if not script or not self.failure.startswith("AssertionError"):
            return False
        failure = self.bad.attempt(script, self.check).failure
        if holds := failure.startswith("AssertionError") and not self._on_good(script).failure:
            self.script, self.failure = without_unused(script), failure
        return holds

    def _with_plain_weights(self) -> None:
        """Other weights give other numbers, so any that the script states are taken anew."""
        for script in plain_forms.of_models(self.script):
            if not self.failure.startswith("AssertionError"):
                is_kept = self._keep(script)
            elif not edits.states_its_expectation(script):
                is_kept = self._keep_other_failure(script)
            else:
                is_kept = self._keep_other_failure(self._expecting_the_good(script))
            if is_kept:
                return
        self._keep(plain_forms.with_the_same_weights(self.script))

    def _expecting_the_good(self, script: str) -> str | None:
        if not self.good:
            return None
        on_bad, on_good = self.bad.attempt(script, self.check), self._on_good(script)
        is_comparable = on_good.actual and on_good.weights == on_bad.weights
        return edits.expecting(script, on_good.actual) if is_comparable else None

    def _keep(self, script: str) -> bool:
        self.attempts += 1
        is_alike = self.bad.attempt(script, self.check).failure == self.failure
        if holds := is_alike and not self._on_good(script).failure:
            self.script = without_unused(script)
        return holds
