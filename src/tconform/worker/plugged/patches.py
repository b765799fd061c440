"""Find what a plug-in replaced in transformers, and whether it ever runs."""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch

from tconform.models.spec import Model

# Libraries that transformers itself binds into its namespaces, some of them lazily.
STOCK = {"transformers", "torch", "huggingface_hub", "kernels", *sys.stdlib_module_names}
Place = tuple[str, str]  # owner and attribute


@dataclass
class Patches:
    """Made before the plug-in is imported, so that it knows the stock namespaces."""

    stock: dict[Place, Any] = field(default_factory=lambda: dict(_namespaces()))
    ran_in_loading: set[CodeType] = field(default_factory=set)
    _verdicts: dict[tuple[str, str], str | None] = field(default_factory=dict)

    @contextmanager
    def watching(self, drawn: Model) -> Iterator[None]:
        """Note what runs in loading, where a verdict on this kind of model is still to come."""
        if (drawn.family, drawn.attention) in self._verdicts:
            yield
        else:
            with _profiled() as self.ran_in_loading:
                yield

    def why_inert(self, drawn: Model, plugin: Any, model: Any) -> str | None:
        """Judge by one fixed workout, so that the verdict is the same whichever checks run."""
        key = (drawn.family, drawn.attention)
        if key not in self._verdicts:
            with _profiled() as ran:
                _work_out(plugin, model)
            self._verdicts[key] = self._judge(ran, drawn.family)
        return self._verdicts[key]

    def _judge(self, ran: set[CodeType], family: str) -> str | None:
        # Patches of one role are alternatives, such as one for each attention class.
        by_role: dict[Place, dict[Place, set[CodeType]]] = defaultdict(dict)
        owners = {owner for owner, _ in self.stock}
        for place, value in _namespaces():
            if (
                place[0] in owners
                and value is not self.stock.get(place)
                and (codes := _codes(value))
            ):
                by_role[_role(*place, is_class=inspect.isclass(value))][place] = codes
        everything = ran | self.ran_in_loading
        idle = {
            r: p for r, p in by_role.items() if not any(codes & everything for codes in p.values())
        }
        stock_roles = {_role(*code.co_qualname.rpartition(".")[::2]) for code in ran}
        for role, places in idle.items():
            owner, attribute = place = max(places, key=lambda place: family in place[0].lower())
            name = f"{owner.rpartition('.')[2]}.{attribute}"
            if role in stock_roles or len(idle) == len(by_role):
                return f"its {name} never ran"
            if not any(place in self.stock for place in places) and attribute.startswith("_"):
                return f"it sets {name}, which this release neither has nor calls"
        return None


def _namespaces() -> Iterator[tuple[Place, Any]]:
    """Yield what transformers' modules, their classes and the registries of both hold."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "transformers" and module:
            owners = {name: dict(vars(module))}
            classes = (
                v for v in owners[name].values() if isinstance(v, type) and v.__module__ == name
            )
            owners |= {f"{name}.{cls.__name__}": dict(vars(cls)) for cls in classes}
            for owner, members in owners.items():
                for attribute, value in members.items():
                    yield (owner, attribute), value
                    if type(value) is dict and attribute.endswith(
                        ("_mapping", "_CLASSES", "_FUNCTIONS")
                    ):
                        yield (f"{owner}.{attribute}", ""), None
                        yield from (((f"{owner}.{attribute}", str(k)), v) for k, v in value.items())


def _codes(value: Any) -> set[CodeType]:
    """Return the code of a function, or of a class's methods, if it is not a stock library's."""
    if inspect.isclass(value):
        return {
            code
            for member in vars(value).values()
            if not inspect.isclass(member)
            for code in _codes(member)
        }
    for wrapper in ("__func__", "fget", "func"):  # static and class methods, properties, partials
        value = (inspect.getattr_static(value, wrapper, None) and getattr(value, wrapper)) or value
    layers = []
    while inspect.isfunction(value) and value not in layers:  # through decorators
        layers.append(value)
        value = getattr(value, "__wrapped__", None)
    return {
        f.__code__
        for f in layers
        if f.__globals__.get("__name__", "").partition(".")[0] not in STOCK
    }


def _role(owner: str, attribute: str, *, is_class: bool = False) -> Place:
    """Name what a function is for, so that the forwards of all attention classes are alike."""
    if is_class:
        owner, attribute = attribute, "forward"
    words = re.findall(r"[A-Z]+[a-z]*", owner.rpartition(".")[2])
    return (words[-1] if words else "", attribute)


@contextmanager
def _profiled() -> Iterator[set[CodeType]]:
    ran: set[CodeType] = set()

    def note(frame: FrameType, event: str, _arg: Any) -> None:
        if event == "call":
            ran.add(frame.f_code)

    sys.setprofile(note)
    try:
        yield ran
    finally:
        sys.setprofile(None)


def _work_out(plugin: Any, model: Any) -> None:
    ids = torch.tensor([[0, 1, 2], [2, 1, 2]], device=next(model.parameters()).device)
    mask = (ids > 0).long()
    uses: list[Callable[[], object]] = [
        lambda: model(ids, use_cache=False),
        lambda: model(ids, attention_mask=mask, labels=ids, use_cache=False),
        lambda: model.generate(
            ids, attention_mask=mask, max_new_tokens=2, do_sample=True, pad_token_id=0
        ),
        lambda: model.generate(
            ids, attention_mask=mask, max_new_tokens=2, num_beams=2, pad_token_id=0
        ),
        lambda: plugin.step(
            model, ids, plugin.make_cache(model) if hasattr(plugin, "make_cache") else None
        ),
    ]
    for use in uses:
        # Only what runs matters here. Whether it runs right is for the checks to say.
        with suppress(Exception):
            use()
