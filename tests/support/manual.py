"""Runs the shell commands of the manual's pages."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_documented_commands(page, server, directory):
    """Run the `sh` blocks of `page` against `server`, assert that they succeed, and return their output."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    (directory / ".venv").symlink_to(sys.prefix)
    process = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script.replace("http://127.0.0.1:8000", server.url)],
        cwd=directory,
        env=server.env | {"PATH": os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"]])},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
