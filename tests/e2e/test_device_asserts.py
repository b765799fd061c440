"""A device-side assert poisons its process. An edited release stands in for the GPU."""

from contextlib import closing
from dataclasses import dataclass

import msgspec

from tconform.builds.build import prepare
from tconform.builds.index import Index
from tconform.builds.specs import Folder
from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.running.pool import Pool
from tconform.running.process import Subject
from tconform.running.runner import Runner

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
    catalog = Catalog()
    checks = catalog.select("replica", ["llama", "opt"], all_own=False)
    with closing(Pool(catalog, 1, 20)) as pool:
        runner = Runner(pool, Cases(catalog, 0), checks, "quick", fresh=True)
        runner.complete([subject])
    llama, opt = (runner.results[subject][check.id].values() for check in checks)
    crashes = [result.ending.detail for result in llama if result.status != "unsupported"]
    assert crashes
    assert all(
        "device-side assert" in d and "on the CPU: IndexError: index 9" in d for d in crashes
    )
    assert {result.status for result in opt} - {"unsupported"} == {"pass"}
