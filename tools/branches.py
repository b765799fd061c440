"""A script that runs every case beside a subject, and prints the branches that none takes."""

import json
import logging
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import coverage
import transformers

from tconform.models.families import USUAL
from tconform.support.profiles import case_count, runs_in
from tconform.testing import sampling
from tconform.testing.loading import built_in_checks
from tconform.testing.run import new_record, run_case
from tconform.worker.subject import LiveSubject

FILES = [
    "cache_utils.py",
    "masking_utils.py",
    "modeling_attn_mask_utils.py",
    "modeling_rope_utils.py",
    "modeling_utils.py",
    "modeling_layers.py",
    "configuration_utils.py",
    "loss/loss_utils.py",
    "generation/configuration_utils.py",
    "generation/utils.py",
    "generation/logits_process.py",
    "generation/stopping_criteria.py",
    "generation/candidate_generator.py",
    *(f"models/{family}/modeling_{family}.py" for family in USUAL),
]


def main(profile: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    package = Path(transformers.__file__).parent
    meter = coverage.Coverage(
        None, branch=True, include=[str(package / f) for f in FILES], config_file=False
    )
    for check in built_in_checks().values():
        if (
            check.id.family in USUAL
            and sampling.applies(check)
            and runs_in(check.needs, profile, "cpu")
        ):
            cases = [
                sampling.draw(check, 0, n)[1] for n in range(case_count(profile, check.weight))
            ]
            with meter.collect():
                for case in cases:
                    run_case(partial(check.run, LiveSubject(), case), new_record("cpu", "float32"))

    with tempfile.NamedTemporaryFile() as report:
        meter.json_report(outfile=report.name)
        files = json.loads(Path(report.name).read_bytes())["files"]
    for name, file in files.items():
        functions = {key: function for key, function in file["functions"].items() if key}
        entered = {
            key: function for key, function in functions.items() if function["executed_lines"]
        }
        taken, missed = (
            sum(len(f[side]) for f in entered.values())
            for side in ("executed_branches", "missing_branches")
        )
        print(
            f"{Path(name).absolute().relative_to(package)}: entered {len(entered)} of "
            f"{len(functions)} functions, and took {taken} of their {taken + missed} branches"
        )
        for key, function in entered.items():
            if function["missing_lines"]:
                print(f"  {key}: not lines {', '.join(map(str, function['missing_lines']))}")
        print(f"  never entered: {', '.join(sorted(functions.keys() - entered.keys()))}")


if __name__ == "__main__":
    main(sys.argv[1])
