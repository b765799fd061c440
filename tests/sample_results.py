"""Made-up results of any size, whose messages try to be markup."""

from tconform.results.grouping import compare_all
from tconform.results.outcomes import ENDING, CaseResult, Outcome
from tconform.results.schema import (
    CheckResult,
    Environment,
    Explanation,
    Results,
    SubjectResult,
    Suspect,
)
from tconform.running.protocol import Contrast, Function

HOSTILE = (
    "KeyError: </script><img src=x onerror=\"document.title='owned'\"> `` [a](b) [bold]\x1b[2J\x00"
)


def sample(releases, checks=8):
    def check(release, number):
        family, crashes = ("llama", "opt")[number % 2], release % 2 == 1 and number == 0
        case = (
            CaseResult([], Outcome(ENDING, "crash", detail=HOSTILE)) if crashes else CaseResult([])
        )
        name = f"{('cache', 'mask')[number // 2 % 2]}/invariant_{number}[{family}]"
        return CheckResult(
            id=name, family=family, status=case.status, cases={0: case}, digests={0: ""}
        )

    subjects = [
        SubjectResult(
            name=f"1.{release}",
            version="",
            digest="",
            device="cpu",
            dtype="float32",
            environment=Environment(python="3", torch="2", hardware="cpu"),
            checks=[check(release, number) for number in range(checks)],
        )
        for release in range(releases)
    ]
    results = Results(command="matrix", seed=0, profile="quick", subjects=subjects, verdict=HOSTILE)
    compare_all(results)
    for cause in results.causes[:1]:
        cause.explanation = Explanation(
            check=cause.example.check,
            case="{}",
            words=HOSTILE,
            comparison=ENDING,
            failure=cause.example.now,
            contrast=Contrast(["1"], ["2"], "position", [(0, 1e-6), (1, 0.5)], 1e-4),
            departure="somewhere",
            reproducer="raise SystemExit(1)\n",
            suspects=[
                Suspect(
                    function=Function("a.py", "suspect"), evidence="", cures=True, diff="-a\n+b"
                )
            ],
        )
    return results
