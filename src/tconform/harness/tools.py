"""Run the programs that the harness relies on."""

import os
import subprocess
from pathlib import Path

from tconform.errors import Unusable, without_credentials


def run_tool(
    purpose: str,
    *command: str | Path,
    given: bytes = b"",
    environment: dict[str, str] | None = None,
) -> bytes:
    """Return what the program prints, or say in one line why it could not `purpose`."""
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, env=os.environ | (environment or {})
        )
    except FileNotFoundError:
        raise Unusable(f"could not {purpose}: {command[0]} is not installed") from None
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").split())
        raise Unusable(f"could not {purpose}: {without_credentials(complaint)[:600]}")
    return done.stdout
