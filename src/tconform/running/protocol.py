"""What the harness and a worker say to each other."""

from msgspec import Struct

from tconform.models.blueprint import Blueprint
from tconform.models.description import OwnConfig
from tconform.results.behaviour import Behaviour, Prompt, Settings
from tconform.results.outcomes import CaseResult, Outcome
from tconform.results.schema import Contrast, Function
from tconform.support.profiles import Need, case_count


class Listed(Struct, frozen=True, kw_only=True):
    """All that is known of a check without importing its suite."""

    id: str
    family: str
    file: str
    key: str | None  # of all that its cases and results depend on; None for a user's own suite
    promise: str
    weight: float
    draws: bool  # or else it has one case only
    examples: int
    needs: Need | None
    config: OwnConfig | None = None
    blueprint: Blueprint | None = None
    template: str | None = None  # the id that it has in its suite, if that stands for any family

    def numbers(self, profile: str) -> range:
        """List its cases in this profile."""
        return range(-self.examples, case_count(profile, self.weight) if self.draws else 1)


class Message(Struct, frozen=True, tag=True):
    pass


class Launch(Message, frozen=True):
    """How to start beside a subject."""

    package: str  # the folder that `import transformers` must find
    own_folders: list[str]  # in tconform's cache: the package's, then those of its dependencies
    substitutions: list[str]  # what stands in for dependencies that cannot be installed
    device: str = "cpu"
    dtype: str = "float32"
    families: tuple[str, ...] = ()  # to import before anything runs
    plugin: str | None = None
    shares_host: bool = False  # the user's own packages may be imported too
    accelerate: str | None = None  # a folder that holds it, for the checks of Trainer
    time_limit: int = 0  # seconds for one case
    baseline: str | None = None  # the package against which changed code is watched
    notes_footprints: bool = False

    def limit_for(self, check: Listed) -> int:
        return self.time_limit * (15 if check.needs in {"compiler", "processes"} else 1)

    @property
    def checkpoint_limit(self) -> int:
        return 180 * self.time_limit

    @property
    def start_limit(self) -> int:
        return 6 * self.time_limit


class Preload(Message, frozen=True):
    """What the processes that are forked from one fork server have in common."""

    dependencies: tuple[str, ...]
    shares_host: bool
    preloads: bool
    runs_users_code: bool


class Order(Message, frozen=True):
    """What a newly forked process is to be: a worker, or else this script."""

    launch: Launch
    scratch: str
    script: str | None = None


class Run(Message, frozen=True):
    """Answered by one Ran for each case."""

    check: Listed
    cases: list[str]  # each as its choices
    # Run with these functions replaced by the given source.
    transplants: list[tuple[Function, str]] = []


class Observe(Message, frozen=True):
    check: Listed
    case: str
    comparison: str
    excused: str = ""  # the script takes an exception that says this for a refusal
    is_own_truth: bool = False  # judge by the build's own plain pass, although there is a reference


class Attempt(Message, frozen=True):
    """Run a reproducer. Answered by Attempted."""

    script: str
    time_limit: int


class Attempted(Message, frozen=True):
    failure: str  # empty if it exits with 0
    actual: str = ""  # as source, what its closing assertion was given first
    weights: str = ""  # a digest of those of its models


class Trace(Message, frozen=True):
    family: str
    attention: str
    save_to: str | None = None


class ListFamilies(Message, frozen=True):
    """Answered by Families."""


class Draft(Message, frozen=True):
    """Answered by Drafted."""

    model_type: str
    seed: int  # which shares out its options
    own_file: str | None  # the user's config, to start from in place of the defaults


class Examine(Message, frozen=True):
    """Run the user's model, or with no `rows` its tokenizer. Answered by Examined."""

    folder: str
    prompts: list[Prompt]
    rows: list[list[int]] | None = None  # the ids to give the model
    stated: Settings = {}  # arguments that are not left out
    layers: int | None = None  # run only the first so many
    trusts_remote_code: bool = False
    generates: bool = True


class Examined(Message, frozen=True):
    behaviour: Behaviour


class Renew(Message, frozen=True):
    """Go on in a process that has run no case. Answered by Ended."""


class Ready(Message, frozen=True):
    torch: str
    hardware: str


class Ran(Message, frozen=True):
    result: CaseResult
    runs_changes: bool = False  # code that the baseline does not have
    # The lines at which it did, by file, less those that earlier cases of the request have reached.
    reached: dict[str, list[int]] = {}
    footprint: bytes = b""  # the numbers of the functions that the result can depend on, if noted


class Departure(Struct, frozen=True):
    """A token at which an activation leaves the reference, although what came before did not."""

    call: int
    row: int
    position: int
    tensor: str


class Observed(Message, frozen=True):
    result: CaseResult
    script: str = ""
    lines_run: list[tuple[Function, list[int]]] = []
    departures: list[Departure] = []
    contrast: Contrast | None = None
    has_reference: bool = True


class Received(Message, frozen=True):
    arguments: dict[str, str]  # what attention is given, by phase and name
    ending: Outcome


class Families(Message, frozen=True):
    folders: dict[str, str]  # within models/, for each causal-LM model type


class Drafted(Message, frozen=True):
    blueprint: Blueprint


class Ended(Message, frozen=True):
    exit_code: int  # negative for a signal


Request = Run | Observe | Attempt | Trace | ListFamilies | Draft | Examine | Renew
Reply = Ready | Ran | Observed | Attempted | Received | Families | Drafted | Examined | Ended
