"""Everything that touches the subject goes through here.

That draws the line between a crash (raised in here) and an error of ours or of the suite's (raised
anywhere else), and lets any case be written out as a script.
"""

import difflib
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map

from tconform.results.outcomes import Outcome, Recorded
from tconform.testing.endings import Crash, MissingAttribute
from tconform.testing.record import RECORD
from tconform.testing.script import Named, Script, call_source, index_source, literal

ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNARY = {"neg": "-{}", "invert": "~{}", "abs": "abs({})"}


class Traced(Named):
    """A value from the subject. Whatever is done with it is traced in turn."""

    _value: Any

    def __init__(self, source: str, value: Any):
        vars(self).update(_source=source, _value=value)

    def __getattr__(self, name: str) -> "Traced":
        if name.startswith("__") and name != "__name__":  # Python is asking for a protocol
            raise AttributeError(name)
        try:
            return _evaluate(f"{self._source}.{name}", lambda: getattr(self._value, name))
        except Crash as crash:
            raised = crash.__cause__
            if not (isinstance(raised, AttributeError) and repr(name) in str(raised)):
                raise
            alike = difflib.get_close_matches(name, dir(self._value), 1, 0.8)
            raise MissingAttribute(*alike) from raised

    def __setattr__(self, name: str, value: Any) -> None:
        call(setattr, self, name, value)

    def __getitem__(self, index: Any) -> "Traced":
        source = f"{self._source}[{index_source(index)}]" if RECORD.get().script else ""
        return _evaluate(source, lambda: self._value[tree_map(unwrap, index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        call(operator.setitem, self, index, value)

    def __call__(self, *args: Any, **kwargs: Any) -> "Traced":
        return call(self, *args, **kwargs)

    def __len__(self) -> int:
        try:
            return _steering(expression("len({})", len, self))
        except Crash as crash:  # it has no length, which may be the suite's mistake
            raise MissingAttribute from crash.__cause__

    def __index__(self) -> int:
        return _steering(expression("int({})", int, self))

    def __float__(self) -> float:
        return float(expression("float({})", float, self)._value)

    def __iter__(self) -> Iterator["Traced"]:
        items = call(list, self, into="items")
        return (items[index] for index in range(len(items)))

    def __bool__(self) -> bool:
        if (conditions := RECORD.get().conditions) is None:
            raise TypeError(
                "a case must not branch on what the build returns, or it could skip a comparison "
                "in silence; write `assert` for a condition, or model.require() for a feature"
            )
        holds: bool = expression("bool({})", bool, self)._value
        conditions.append((self._source, holds))
        return holds

    def __repr__(self) -> str:
        return repr(self._value)

    @classmethod
    def __torch_function__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = torch.overrides.resolve_name(func) or f"torch.{func.__name__}"
        return call(Traced(name, func), *args, **(kwargs or {}))


def call(function: Callable[..., Any], *args: Any, into: str = "result", **kwargs: Any) -> Traced:
    """Call the subject, or a function that a reproducer can carry a copy of."""
    record = RECORD.get()
    if not isinstance(function, Traced) and getattr(function, "__name__", "") == "<lambda>":
        raise TypeError("a reproducer must be able to name the function, so write it with `def`")
    source = ""
    if script := record.script:
        _name_what_is_held(script, but=[function, *args, *kwargs.values()])
        written = ([*map(_placed, args)], {key: _placed(value) for key, value in kwargs.items()})
        if isinstance(function, Traced):
            source = call_source(function._source, *written)
        else:
            source = call_source(function.__name__, *written)
            script.helpers.append(function)

    def invoke() -> Any:
        return unwrap(function)(*map(_given, args), **{k: _given(v) for k, v in kwargs.items()})

    value = _evaluate(source, invoke)._value
    record.returned.append(value)
    if script:
        if value is not None:
            into = script.new_name(into)
            source = f"{into} = {source}"
        script.statements.append(source)
    return Traced(into if value is not None else "None", value)


def _name_what_is_held(script: Script, but: list[Any]) -> None:
    """A call may change what an expression gives, so those that the case still holds get names."""
    still_unnamed: list[Callable[[], Any]] = []
    for held in filter(lambda one: one is not None, (weak() for weak in script.unnamed)):
        is_number = isinstance(held._value, int | float)
        if not is_number and any(held is given for given in but):
            still_unnamed.append(weakref.ref(held))
        else:
            name = script.new_name("value")
            script.statements.append(f"{name} = {held._source}")
            vars(held)["_source"] = name
    script.unnamed = still_unnamed


def expression(template: str, compute: Callable[..., Any], *operands: Any) -> Traced:
    """Compute from the subject's values, in a way that the template writes as source."""
    written = (literal(_placed(operand)) for operand in operands)
    source = f"({template.format(*written)})" if RECORD.get().script else ""
    return _evaluate(source, lambda: compute(*map(_given, operands)))


def unwrap(value: Any) -> Any:
    return value._value if isinstance(value, Traced) else value


def _placed(value: Any, finish: Callable[[Any], Any] = lambda part: part) -> Any:
    """Move a tensor to the device, also from among the subject's own values."""
    if isinstance(value, torch.Tensor):
        return value.to(RECORD.get().device)
    if type(value) in {list, tuple} and any(isinstance(part, Traced) for part in value):
        return type(value)(_placed(part, finish) for part in value)
    if type(value) is dict and any(isinstance(part, Traced) for part in value.values()):
        return {key: _placed(part, finish) for key, part in value.items()}
    return finish(value)


def _given(value: Any) -> Any:
    """Return a value as the subject is to get it."""
    return _placed(value, unwrap)


def _steering(count: Traced) -> int:
    """Let a number of the subject's steer the case. If builds differ in it, that is a change."""
    record = RECORD.get()
    name, recorded = record.unused_name("a count that steers the case"), Recorded(repr(count))
    record.add(Outcome(name, "pass", reason="set-up", recorded=recorded))
    if record.script:
        record.script.add_comparison(name, f"assert {count._source} == {count!r}")
    return int(count._value)


def _evaluate(source: str, compute: Callable[[], Any]) -> Traced:
    record = RECORD.get()
    script = record.script
    try:
        try:
            traced = Traced(source, compute())
        finally:  # a kernel's failure comes to light only once it is waited for
            if record.device != "cpu":
                getattr(torch, record.device).synchronize()
    except BaseException as raised:
        # A panic in Rust code, such as that of `tokenizers`, has no class that can be imported.
        is_a_panic = type(raised).__name__ == "PanicException"
        if not (is_a_panic or isinstance(raised, Exception | SystemExit)):
            raise
        if script:
            script.statements.append(source)
        raise Crash from raised
    if script:
        script.unnamed.append(weakref.ref(traced))
    return traced


def _operator(name: str, template: str, *, reflected: bool = False) -> Callable[..., Traced]:
    def method(*operands: Any) -> Traced:
        compute = getattr(operator, f"__{name}__")
        return expression(template, compute, *operands[:: -1 if reflected else 1])

    return method


for _name, _symbol in (ARITHMETIC | COMPARISONS).items():
    setattr(Traced, f"__{_name}__", _operator(_name, f"{{}} {_symbol} {{}}"))
for _name, _symbol in ARITHMETIC.items():
    setattr(Traced, f"__r{_name}__", _operator(_name, f"{{}} {_symbol} {{}}", reflected=True))
for _name, _template in UNARY.items():
    setattr(Traced, f"__{_name}__", _operator(_name, _template))
