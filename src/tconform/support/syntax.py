"""Parse Python source from any thread."""

import ast
import gc
import threading

_ONE_AT_A_TIME = threading.Lock()


def parse(source: str | bytes) -> ast.Module:
    # Python 3.11 keeps one count of the tree's depth for all threads. A collection runs callbacks,
    # which let another thread in, and libraries parse too: so a lock alone is not enough.
    with _ONE_AT_A_TIME:
        gc.disable()
        try:
            return ast.parse(source)
        finally:
            gc.enable()
