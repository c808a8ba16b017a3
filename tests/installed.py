"""Checks installations outside the checkout: python -m tests.installed SERVER_VENV CLIENT_VENV"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.calls import build_vector_files, run_training, upload_dataset
from tests.support.servers import run_server

SDK_SCRIPT = """
import importlib.resources, importlib.util, sys
from samplewise import Client
assert importlib.resources.files("samplewise").joinpath("py.typed").is_file()
print(Client(sys.argv[1]).match(*sys.argv[2:]).decision)
print([name for name in ("app", "fastapi", "numpy") if importlib.util.find_spec(name)])
"""


def check_installations(server_venv, client_venv):
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(Path(directory, "store"), executable=server_venv / "bin/samplewise") as server,
        server.client() as client,
    ):
        script = re.search(r"/static/\w+/pages/match.js", client.get("/").text)[0]
        for page in ("/docs", script, "/health/ready"):
            client.get(page).raise_for_status()
        server.run("example", "pairs", f"{directory}/pairs", "--count=2", check=True)
        pair = [f"{directory}/pairs/{name}-001.jpg" for name in ("photo", "scan")]
        process = server.run("match", *pair, "--json")
        assert '"decision": "match"' in process.stdout, process
        upload_dataset(
            client, "line", "vector", build_vector_files([[x % 7 + 0.5] for x in range(40)], range(40))
        )
        assert run_training(client, "line", "line", budget=0.05)["champion"]
        for venv, expected_packages in ((server_venv, ["app", "fastapi", "numpy"]), (client_venv, [])):
            command = [venv / "bin/python", "-I", "-c", SDK_SCRIPT, server.url, *pair]
            assert subprocess.check_output(command, text=True) == f"match\n{expected_packages}\n"
    print(f"{server_venv} serves, matches and trains; {client_venv} matches without the server's packages")


if __name__ == "__main__":
    check_installations(*map(Path, sys.argv[1:]))
