"""Keep the reference's answers, which are the same for every subject."""

import hashlib
import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch

from tconform.files import write_whole

T = TypeVar("T")
_KEPT: ContextVar[dict[bytes, bytes] | None] = ContextVar("answers", default=None)
_QUESTIONS = msgspec.json.Encoder(
    enc_hook=lambda part: part.tolist() if isinstance(part, torch.Tensor) else str(part)
)


@contextmanager
def kept_in(file: Path, *, adds: bool) -> Iterator[None]:
    """Answer from this file where it can, and add the new answers to it if `adds`."""
    kept = pickle.loads(file.read_bytes()) if file.exists() else {}
    count, token = len(kept), _KEPT.set(kept)
    try:
        yield
    finally:
        _KEPT.reset(token)
    if adds and len(kept) > count:
        with suppress(OSError):  # a full disk must not look like a death of the subject
            write_whole(file, pickle.dumps(kept))


def are_kept() -> bool:
    return _KEPT.get() is not None


def answer(question: tuple[object, ...], compute: Callable[[], T]) -> T:
    """Return what `compute` returns, which must depend on the question alone."""
    kept = _KEPT.get()
    if kept is None:
        return compute()
    key = hashlib.sha256(_QUESTIONS.encode(question)).digest()
    if key in kept:
        known: T = pickle.loads(kept[key])
        return known
    value, pickled = compute(), io.BytesIO()
    _TensorPickler(pickled).dump(value)
    kept[key] = pickled.getvalue()
    return value


class _TensorPickler(pickle.Pickler):
    """torch's own way to pickle a tensor takes longer than computing a tiny one."""

    def reducer_override(self, part: Any) -> Any:
        if not isinstance(part, torch.Tensor):
            return NotImplemented
        return _tensor, (part.detach().numpy().tobytes(), part.dtype, tuple(part.shape))


def _tensor(data: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)
