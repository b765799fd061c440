"""What the harness and a worker say to each other."""

from msgspec import Struct

from tconform.outcomes import CaseResult


class Message(Struct, frozen=True, tag=True):
    pass


class Launch(Message, frozen=True):
    """How to start beside a subject. It travels on the command line."""

    package: str  # the folder that `import transformers` must find
    own_folders: list[str]  # in tconform's cache, so their bytecode may be shared
    substituted: bool
    device: str = "cpu"
    dtype: str = "float32"
    time_limit: int = 0  # seconds for one case

    @property
    def start_limit(self) -> int:
        return 6 * self.time_limit


class Function(Struct, frozen=True, order=True):
    file: str  # within the package
    name: str  # qualified


class Run(Message, frozen=True):
    """Answered by one Ran for each case."""

    check: str
    cases: list[str]
    # Run with these functions replaced by the given source.
    transplants: list[tuple[Function, str]] = []


class Observe(Message, frozen=True):
    check: str
    case: str
    comparison: str


class Renew(Message, frozen=True):
    """Go on in a process that has run no case. Answered by Ended."""


class Ready(Message, frozen=True):
    torch: str
    hardware: str


class Ran(Message, frozen=True):
    result: CaseResult


class Departure(Struct, frozen=True):
    """A token at which an activation leaves the reference, although what came before did not."""

    call: int
    row: int
    position: int
    tensor: str


class Observed(Message, frozen=True):
    result: CaseResult
    script: str
    lines_run: list[tuple[Function, list[int]]]
    departures: list[Departure]


class Ended(Message, frozen=True):
    exit_code: int  # negative for a signal


Request = Run | Observe | Renew
Reply = Ready | Ran | Observed | Ended
