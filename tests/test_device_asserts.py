"""A device-side assert poisons its process. An edited release stands in for the GPU."""

from contextlib import closing
from dataclasses import dataclass

import msgspec

from tconform.harness.builds import prepare
from tconform.harness.catalog import Cases, select
from tconform.harness.index import Index
from tconform.harness.pool import Pool
from tconform.harness.process import Subject
from tconform.harness.specs import Folder
from tconform.harness.survey import Survey

POISON = """
import sys
_on_gpu = any(folder.endswith("pretend-gpu") for folder in sys.path)
_poisoned = []
_forward = torch.nn.Linear.forward

def _linear(self, x):
    if _poisoned:
        raise RuntimeError("CUDA error: device-side assert triggered")
    return _forward(self, x)

def _mlp(self, x):
    if not _on_gpu:
        raise IndexError("index 9 is out of bounds")
    _poisoned.append(True)
    return self.up_proj(x)

torch.nn.Linear.forward, LlamaMLP.forward = _linear, _mlp
"""


@dataclass(frozen=True)
class PretendGpu(Subject):
    def launch(self, time_limit, families=()):
        real = Subject(self.build).launch(time_limit, families)
        marked = [*real.own_folders, "pretend-gpu"] if self.device == "cuda" else real.own_folders
        return msgspec.structs.replace(real, own_folders=marked)


def test_the_worker_restarts_and_the_case_is_replayed_on_the_cpu(tree):
    tree.append("models/llama/modeling_llama.py", POISON)
    subject = PretendGpu(
        prepare(Folder("tree", tree.folder / "transformers"), Index()), device="cuda"
    )
    checks = select("replica", ["llama", "opt"])
    with closing(Pool(1, 20, ("llama", "opt"))) as pool:
        survey = Survey(pool, Cases(0), checks, "quick", fresh=True)
        survey.complete([subject])
    llama, opt = (survey.results[subject][check.id].values() for check in checks)
    crashes = [result.ending.detail for result in llama if result.status != "unsupported"]
    assert crashes
    assert all(
        "device-side assert" in d and "on the CPU: IndexError: index 9" in d for d in crashes
    )
    assert {result.status for result in opt} - {"unsupported"} == {"pass"}
