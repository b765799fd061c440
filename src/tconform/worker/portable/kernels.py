"""Choose kernels and compile, and see what really ran."""

import functools
from typing import Any

import torch


def with_backend(model: Any, backend: str, **inputs: Any) -> dict[str, Any]:
    """The logits with only this sdpa kernel allowed, and the kernels that ran."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    allowed = getattr(SDPBackend, "MATH" if backend == "math" else f"{backend.upper()}_ATTENTION")
    with sdpa_kernel(allowed), torch.autograd.profiler.profile() as profile:
        logits = model(**inputs).logits
    ran: Any = profile.kineto_results
    names = {event.name() for event in ran.events() if "_scaled_dot_product" in event.name()}
    kinds = ("math", "flash", "efficient", "cudnn")
    return {"logits": logits, "kernels": [kind for kind in kinds if any(kind in n for n in names)]}


def compile_afresh(device: str) -> None:
    """Forget what was compiled, since the shapes seen so far decide what is compiled next."""
    torch.compiler.reset()
    # With dynamic shapes, torch's flex attention for the CPU is wrong or does not compile.
    torch._dynamo.config.automatic_dynamic_shapes = device != "cpu"


def compile_decoding(model: Any) -> list[Any]:
    """Compile the steps of one token, as `generate` does. The list gains each graph."""
    graphs: list[Any] = []

    def backend(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return torch._dynamo.lookup_backend("inductor")(graph, inputs)

    def forward(*args: Any, **inputs: Any) -> Any:
        return (compiled if inputs["input_ids"].shape[1] == 1 else plain)(*args, **inputs)

    plain = model.forward
    compiled = torch.compile(plain, backend=backend)
    model.forward = functools.wraps(plain)(forward)
    return graphs
