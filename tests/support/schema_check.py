"""Schemathesis against a server on the stored release. It must run no worker, which would call webhooks."""

import json
import subprocess
import sys
from pathlib import Path

# Several of each, because the run also deletes them.
_OBJECT_COUNT = 4


def _create_objects(client, directory):
    """Create stored objects, and return the values of each dictionary in schemathesis.toml."""

    def create_ids(path, **options):
        return [client.post(path, **options).raise_for_status().json()["id"] for _ in range(_OBJECT_COUNT)]

    def list_values(path, field):
        return [item[field] for item in client.get(path).raise_for_status().json()["items"]]

    pair = {name: (directory / name).read_bytes() for name in ("mobile", "standard")}
    table = {"file": ("table.csv", b"x0,x1,x2\n1,2,3\n")}
    as_job = {"Prefer": "respond-async"}
    client.post(
        "/v1/collections/spare/documents", data={"id": "2.jpg"}, files={"file": pair["standard"]}
    ).raise_for_status()
    return {
        "matches": list_values("/v1/matches", "id"),
        "spare_matches": [client.post("/v1/match?keep=all", files=pair).raise_for_status().json()["id"]],
        "documents": list_values("/v1/collections/mail/documents", "id"),
        "predictions": create_ids("/v1/models/vector-number-linear/predict", files=table, headers=as_job),
        "webhooks": create_ids(
            "/v1/webhooks", json={"url": str(client.base_url), "events": ["job.finished"]}
        ),
        "jobs": list_values("/v1/jobs", "id"),
        "datasets": list_values("/v1/datasets", "name"),
        "models": list_values("/v1/models", "name"),
    }


def run_schemathesis(server, *options):
    """Create an API key first, so that the authentication checks apply too."""
    directory = server.store.parent
    key = server.run("keys", "create", "schemathesis", "--scope", "admin", check=True).stdout.strip()
    with server.client(headers={"X-API-Key": key}) as client:
        dictionaries = _create_objects(client, directory)
    config = f"hooks = {json.dumps(str(Path(__file__).with_name('schema_hooks.py')))}\n"
    config += Path(__file__).with_name("schemathesis.toml").read_text()
    for name, values in dictionaries.items():
        config += f"\n[dictionaries.{name}]\nvalues = {json.dumps(values)}\n"
    (directory / "schemathesis.toml").write_text(config)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        *("--config-file", directory / "schemathesis.toml"),
        *("run", f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {key}", *options),
    ]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)
