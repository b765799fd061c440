"""Parse Python source from any thread."""

import ast
import threading

# In Python 3.11, two threads that parse at once can corrupt the parser's count of its depth.
_ONE_AT_A_TIME = threading.Lock()


def parse(source: str | bytes) -> ast.Module:
    with _ONE_AT_A_TIME:
        return ast.parse(source)
