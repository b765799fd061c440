"""The one exception that ends a command with a message and exit code 2."""

import re


class Unusable(Exception):
    """The input or the environment is such that the run can prove nothing."""

    def __init__(self, message: str):
        super().__init__(without_credentials(message))


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]+@", "", text)
