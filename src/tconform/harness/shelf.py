"""Keep one value for each case of each check, safely across interrupts and parallel runs."""

import sqlite3
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class Shelf(Generic[T]):
    def __init__(self, file: Path, kind: type[T]):
        self._decoder = msgspec.json.Decoder(kind)
        self._lock = threading.Lock()
        self._database = sqlite3.connect(file, timeout=60, check_same_thread=False)
        self._database.executescript(
            "PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS shelf (id, number, value, PRIMARY KEY (id, number))"
        )

    def get(self, check: str, count: int) -> dict[int, T]:
        """Return what is kept for the check's first `count` cases."""
        with self._lock:
            query = "SELECT number, value FROM shelf WHERE id = ? AND number < ?"
            rows = self._database.execute(query, (check, count)).fetchall()
        return {number: self._decoder.decode(value) for number, value in rows}

    def put(self, check: str, values: Iterable[tuple[int, T]]) -> None:
        rows = [(check, number, msgspec.json.encode(value)) for number, value in values]
        with self._lock, self._database:
            self._database.executemany("REPLACE INTO shelf VALUES (?, ?, ?)", rows)

    def __del__(self) -> None:
        self._database.close()
