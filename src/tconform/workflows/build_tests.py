"""Ask one build a yes-or-no question: by replaying a case, or by running a user's script."""

import signal
from dataclasses import dataclass
from pathlib import Path

from tconform.results.diff import side_of
from tconform.results.schema import Difference
from tconform.running.pool import Pool
from tconform.running.process import Process, Subject
from tconform.workflows.search import Judged

CANNOT_TEST = 125


@dataclass(frozen=True)
class CaseTest:
    """Follows one failure. A build that fails in another way cannot be judged."""

    pool: Pool
    found: Difference
    case: str

    def __call__(self, subject: Subject) -> Judged:
        with self.pool.worker(subject) as worker:
            (result,) = worker.run(self.found.check, [self.case])
        outcome = result.outcome_of(self.found.comparison)
        match side_of(self.found, result):
            case "now":
                return Judged("bad", outcome.detail)
            case "was":
                return Judged("good")
        return Judged("skip", f"{outcome.status}: {outcome.detail}")


@dataclass(frozen=True)
class ScriptTest:
    """Reads exit codes as `git bisect run` does, except that a death by signal is bad."""

    script: Path
    time_limit: int
    preloaded: bool = False  # quicker, but a user's script may mean to be the first to import torch

    def __call__(self, subject: Subject) -> Judged:
        launch = subject.launch(self.time_limit)
        process = Process(launch, str(self.script), preloaded=self.preloaded)
        try:
            code = process.wait(launch.start_limit)
            raised = process.exception()
        finally:
            process.close()
        if code is None:
            return Judged("bad", f"hung past the time limit of {launch.start_limit} s")
        if code == CANNOT_TEST:
            return Judged("skip", process.last_line or f"exit code {code}")
        if code < 0:
            return Judged("bad", f"killed by {signal.Signals(-code).name}")
        why = raised or process.last_line or f"exit code {code}"
        return Judged("bad", why) if code else Judged("good")
