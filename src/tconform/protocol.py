"""What the harness and a worker say to each other."""

from msgspec import Struct

from tconform.outcomes import CaseResult, Outcome


class Message(Struct, frozen=True, tag=True):
    pass


class Launch(Message, frozen=True):
    """How to start beside a subject."""

    package: str  # the folder that `import transformers` must find
    own_folders: list[str]  # in tconform's cache: the package's, then those of its dependencies
    substituted: bool
    device: str = "cpu"
    dtype: str = "float32"
    families: tuple[str, ...] = ()  # to import before anything runs
    plugin: str | None = None
    shares_host: bool = False  # the user's own packages may be imported too
    time_limit: int = 0  # seconds for one case
    baseline: str | None = None  # the package against which changed code is watched

    def limit_for(self, *, compiles: bool) -> int:
        return self.time_limit * (15 if compiles else 1)

    @property
    def start_limit(self) -> int:
        return 6 * self.time_limit


class Stock(Message, frozen=True):
    """What the processes that are forked from one nursery have in common."""

    dependencies: tuple[str, ...]
    shares_host: bool
    preloads: bool
    runs_users_code: bool


class Order(Message, frozen=True):
    """What a newly forked process is to be: a worker, or else this script."""

    launch: Launch
    scratch: str
    script: str | None = None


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
    excused: str = ""  # the script takes an exception that says this for a refusal


class Trace(Message, frozen=True):
    family: str
    attention: str
    save_to: str | None = None


class Renew(Message, frozen=True):
    """Go on in a process that has run no case. Answered by Ended."""


class Ready(Message, frozen=True):
    torch: str
    hardware: str
    compiling: list[str]  # the checks that get more time


class Ran(Message, frozen=True):
    result: CaseResult
    # The files in which changed code ran, less those of the request's earlier cases.
    reached: list[str] = []


class Departure(Struct, frozen=True):
    """A token at which an activation leaves the reference, although what came before did not."""

    call: int
    row: int
    position: int
    tensor: str


class Contrast(Struct, frozen=True):
    """The numbers of one comparison: its worst row on both sides, and its error along an axis."""

    expected: list[str]
    actual: list[str]
    axis: str
    errors: list[tuple[int, float]]
    tolerance: float


class Observed(Message, frozen=True):
    result: CaseResult
    script: str = ""
    lines_run: list[tuple[Function, list[int]]] = []
    departures: list[Departure] = []
    contrast: Contrast | None = None


class Received(Message, frozen=True):
    arguments: dict[str, str]  # what attention is given, by phase and name
    ending: Outcome


class Ended(Message, frozen=True):
    exit_code: int  # negative for a signal


Request = Run | Observe | Trace | Renew
Reply = Ready | Ran | Observed | Received | Ended
