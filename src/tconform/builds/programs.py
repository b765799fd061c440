"""Run the programs that the harness relies on."""

import os
import subprocess
import sys
from pathlib import Path

from tconform.support.errors import Unusable, presentable

PIP = (sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input")
# A git hook exports variables that aim every git command at the user's repository, and uv's can
# change what is installed. These few of uv's say only how to reach an index.
FOREIGN = ("GIT_", "UV_")
NETWORK = (
    *("UV_CONCURRENT_", "UV_HTTP_", "UV_INSECURE_HOST", "UV_KEYRING_PROVIDER"),
    *("UV_NATIVE_TLS", "UV_OFFLINE", "UV_SYSTEM_CERTS"),
)


def run_tool(
    purpose: str,
    *command: str | Path,
    given: bytes = b"",
    environment: dict[str, str] | None = None,
) -> bytes:
    """Return what the program prints, or say in one line why it could not `purpose`."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(FOREIGN) or name.startswith(NETWORK)
    }
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, env=inherited | (environment or {})
        )
    except FileNotFoundError:
        raise Unusable(f"could not {purpose}: {command[0]} is not installed") from None
    if done.returncode:
        complaint = presentable(" ".join(done.stderr.decode(errors="replace").split()))
        if len(complaint) > 700:  # uv starts with the cause, and pip ends with it
            complaint = f"{complaint[:400]} ... {complaint[-300:]}"
        raise Unusable(f"could not {purpose}: {complaint}")
    return done.stdout
