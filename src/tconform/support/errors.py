"""The one exception that ends a command with exit code 2, and text that is safe to show."""

import re

# A password may hold a slash. After a colon, digits and a slash are a port and a path instead.
_USER = re.compile(r"(?<=://)(?:[^/\s]+|[^/\s:@]*:(?!\d*/)\S*?)@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"`]*|\?[\w.-]+=[^\s'\"`]*")  # git may drop the scheme


class Unusable(Exception):
    """The input or the environment is such that the run can prove nothing."""

    def __init__(self, message: str):
        super().__init__(presentable(message))


def presentable(text: str) -> str:
    """Drop the user, password and query of each URL, and escape bytes that were not UTF-8."""
    return _QUERY.sub(r"\1", _USER.sub("", text)).encode(errors="backslashreplace").decode()
