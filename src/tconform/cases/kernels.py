"""Cases for fused kernels, compilers and offloading."""

from itertools import pairwise

from msgspec.structs import replace

from tconform.cases.draw import Draw, strategy
from tconform.cases.models import tiny_model
from tconform.cases.prompts import Case, padded, plain_prompt


class KernelRun(Case, frozen=True, kw_only=True):
    backend: str | None = None

    @property
    def pieces(self) -> list[tuple[int, int]]:
        """A prefill, then two steps of decoding."""
        return list(pairwise([0, *range(self.prompt.length - 2, self.prompt.length + 1)]))


@strategy
def kernel_runs(d: Draw) -> KernelRun:
    backend = d.fixed.get("backend")
    model = tiny_model(d, scaled=False, layers=3 if d.fixed.get("cache") == "offloaded" else 2)
    if not model.source:
        # The narrowest head that each kernel takes. At 16, torch's own flex for the CPU is wrong.
        width = 32 if model.attention == "flex_attention" else 16
        model = replace(model, head_dim=width, hidden=width * model.heads)
    if backend:
        model = replace(model, attention="sdpa")
    # On a GPU, these have no kernel for float32.
    is_half_only = model.attention == "flash_attention_2" or backend == "cudnn"
    if is_half_only or (backend == "flash" and d.in_turn((False, True))):
        model = replace(model, dtype=d.pick(("bfloat16", "float16")))
    prompt = plain_prompt(d, model, shortest=2, longest=8)
    if d.one_in(2):
        prompt = padded(d, prompt, "left")
    return KernelRun(model=model, prompt=prompt.extended([(1, 2)] * prompt.batch), backend=backend)
