"""Record what attention receives, in prefill and in one step of decoding."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tconform.cases.prompts import Case, Prompt
from tconform.models.families import plain_model
from tconform.testing.traced import unwrap
from tconform.worker.subject import LiveSubject

PROMPT = Prompt(
    tokens=((3, 1, 4, 1, 5, 9), (0, 0, 2, 7, 1, 8)), mask=((1,) * 6, (0, 0, 1, 1, 1, 1))
)
PRODUCTS = {torch.matmul, torch.bmm, Tensor.matmul, Tensor.__matmul__}


def traced_case(family: str, attention: str) -> Case:
    return Case(model=replace(plain_model(family), attention=attention), prompt=PROMPT)


class Listener(TorchFunctionMode):
    """Notes the first layer's arguments, and every layer's queries, keys and values."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments: dict[str, str] = {}
        self.tensors: dict[str, Tensor] = {}
        self._phase = ""
        self._inside: str | None = None

    def listen(self, subject: LiveSubject, case: Case) -> None:
        model, prompt = subject.build(case.model), case.prompt
        layers = [
            m for name, m in unwrap(model.module).named_modules() if name.endswith("self_attn")
        ]
        if model.lacks("keyword arguments"):
            prompt = Prompt(tokens=prompt.tokens)
        with self, ExitStack() as hooks:
            for number, layer in enumerate(layers):
                hooks.enter_context(
                    layer.register_forward_pre_hook(self._on_entry(number), with_kwargs=True)
                )
                hooks.enter_context(
                    layer.register_forward_hook(lambda *_: setattr(self, "_inside", None))
                )
            self._phase = "prefill"
            if model.lacks("default cache"):
                model.run(prompt)
            cache = model.feed(prompt.columns(0, 5), 0, None, "default").past_key_values
            self._phase = "decode"
            model.feed(prompt, 5, cache, "default")

    def _on_entry(self, number: int) -> Callable[..., None]:
        def hook(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            self._inside = f"{self._phase}.{number}"
            given = (
                dict(zip(inspect.signature(layer.forward).parameters, args, strict=False)) | kwargs
            )
            if isinstance(mask := given.get("attention_mask"), Tensor):
                self.tensors[f"{self._inside}.mask"] = mask.cpu()
            if number == 0:
                described = {"class": type(layer).__name__} | {
                    k: _described(v) for k, v in given.items()
                }
                self.arguments |= {f"{self._phase}: {k}": text for k, text in described.items()}

        return hook

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        seen = {}
        if self._inside and func is nn.functional.scaled_dot_product_attention:
            given = [*args, *(kwargs or {}).values()]
            seen = {"queries": given[0], "keys": given[1], "values": given[2]}
        elif self._inside and func in PRODUCTS and args[1].dim() > 2 and args[0].shape[-1] > 1:
            first = f"{self._inside}.queries" not in self.tensors
            seen = {"queries": args[0], "keys": args[1].mT} if first else {"values": args[1]}
        self.tensors |= {
            f"{self._inside}.{name}": x.detach().cpu().clone() for name, x in seen.items()
        }
        return func(*args, **(kwargs or {}))


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        kind = f"{value.dim()}D {str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
        counts = value.dtype == torch.long and value.numel() <= 12
        return f"{kind} = {value.tolist()}" if counts else kind
    if isinstance(value, tuple | list):
        return f"{len(value)} x {_described(value[0])}" if value else "empty"
    return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__
