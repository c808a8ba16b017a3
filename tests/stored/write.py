"""Writes a small store with this version, with the responses that every later version must repeat.

At each release: `uv run python -m tests.stored.write`, and commit the new archive. Never rewrite an old one.
"""

import io
import json
import tarfile
import tempfile
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
from PIL import Image

from app.synthetic.bones import generate_bone_stl
from app.synthetic.pages.pairs import write_pairs
from tests.stored.stores import send_request
from tests.support.calls import build_sample_files, build_vector_files, upload_dataset, wait_for_job
from tests.support.forking import enable_forking
from tests.support.servers import run_server, wait_until
from tests.support.stores import submit_job
from tests.support.webhook_receiver import run_receiver

# The learner and optional vectorizer of each model, by dataset. Together they use all of both.
NUMERIC_MODELS = {
    "sample-two": ("linear", "erml"),
    "sample-three": ("trees",),
    "sample-number": ("linear", "auto", "linear-bins", "linear-lik"),
    "vector-two": ("trees",),
    "vector-three": ("linear",),
    "vector-number": ("linear",),
}
PAIR_FIELDS = ["mobile", "standard"]
EXPORTED_MODELS = ("sample-two-erml", "traits-trees", "bones-linear")
LISTINGS = (
    *("/v1/datasets", "/v1/jobs", "/v1/models", "/v1/models/promoted/versions", "/v1/matches"),
    *("/v1/webhooks", "/v1/collections", "/v1/collections/mail/documents", "/v1/audit?limit=1000"),
)


def _shrink_jpeg(path):
    image, file = Image.open(path).convert("L"), io.BytesIO()
    image.thumbnail((800, 800))
    image.save(file, "JPEG", quality=35, optimize=True)
    return file.getvalue()


def _build_pair_files(directory):
    rows = write_pairs(directory, pairs=10, difficulty=0.1)
    lines = [f"{row.mobile},{row.standard},{row.target},{row.mobile}" for row in rows]
    files = {name: _shrink_jpeg(directory / name) for row in rows for name in (row.mobile, row.standard)}
    return {**files, "labels.csv": "\n".join(["mobile,standard,target,group", *lines]), "GENERATED.txt": ""}


def _build_bone_files():
    ages = range(20, 90, 10)
    files = {f"{age}.stl": generate_bone_stl(age, seed=age, edge_mm=1.5) for age in ages}
    labels = "mesh,target,height\n" + "".join(f"{age}.stl,{age},{160 + age % 17}\n" for age in ages)
    return {**files, "labels.csv": labels, "GENERATED.txt": ""}


def _submit_training(client, dataset, suffix, **options):
    model = f"{dataset}-{suffix}"
    submit_job(client, dataset=dataset, model=model, budget=0.05, **options)
    return model


def _train_numeric_models(client):
    """Submit the trainings, and yield a request for each model: its URL, and its JSON body or file names."""
    random = np.random.default_rng(0)
    spreads = random.uniform(1, 4, 40)
    samples = random.normal(5, spreads[:, None], (40, 20))
    features = spreads[:, None] + random.normal(0, 0.5, (40, 3))
    targets = {
        "two": np.where(spreads > 2.5, "wide", "narrow"),
        "three": np.array(["low", "middle", "high"])[spreads.astype(int) - 1],
        "number": spreads.round(3),
    }
    numbers = {
        "sample": (build_sample_files, samples, "values"),
        "vector": (build_vector_files, features, "features"),
    }
    for kind, (files, rows, key) in numbers.items():
        body = {"records": [{key: (row * 1.05).tolist()} for row in rows[:4]], "level": 0.8}
        for task, column in targets.items():
            upload_dataset(client, f"{kind}-{task}", kind, files(rows, column))
            for name in NUMERIC_MODELS[f"{kind}-{task}"]:
                options = dict(zip(("learner", "vectorizer"), name.split("-"), strict=False))
                model = _submit_training(client, f"{kind}-{task}", name, **options)
                yield {"url": f"/v1/models/{model}/predict", "json": body}

    points = samples.reshape(40, 10, 2).round(3)
    values = "record,x,y\n" + "".join(f"r{row},{x},{y}\n" for row in range(40) for x, y in points[row])
    files = build_sample_files(samples, targets["two"]) | {"values.csv": values}
    upload_dataset(client, "points", "sample", files)
    model = _submit_training(client, "points", "linear", learner="linear")
    yield {"url": f"/v1/models/{model}/predict", "json": {"records": [{"values": points[0].tolist()}]}}

    traits = "target,score,sex\n" + "".join(
        f"{20 * spreads[row]:.0f},{f'{features[row, 0]:.1f}' if row % 7 else ''},{'fm'[row % 2]}\n"
        for row in range(40)
    )
    upload_dataset(client, "traits", "vector", traits.encode())
    records = [{"features": {"score": 2, "sex": "f"}}, {"features": {"score": None, "sex": "m"}}]
    for learner in ("linear", "trees"):
        model = _submit_training(client, "traits", learner, learner=learner, covariates=["sex"])
        yield {"url": f"/v1/models/{model}/predict", "json": {"records": records}}
        yield {"url": f"/v1/age?model={model}&prior=uniform", "data": {"features": '{"score": 2}'}}


def _train_file_models(client, pairs, bones):
    upload_dataset(client, "pairs", "scan_pair", pairs)
    upload_dataset(client, "bones", "mesh", bones)
    yield {"url": "/v1/match?model=scan-match@1", "files": PAIR_FIELDS}
    for learner in ("linear", "erml"):
        model = _submit_training(client, "pairs", learner, learner=learner, vectorizer="mean")
        yield {"url": f"/v1/match?model={model}", "files": PAIR_FIELDS}
    mesh_options = {
        "linear": {},
        "height": {"covariates": ["height"]},
        "scan": {"measuring": {"region": "scan"}},
    }
    for name, options in mesh_options.items():
        model = _submit_training(client, "bones", name, learner="linear", vectorizer="mean", **options)
        yield {"url": f"/v1/age?model={model}", "files": ["mesh"]}


def _wait_for_jobs(client):
    for job in reversed(client.get("/v1/jobs").json()["items"]):
        assert wait_for_job(client, job["id"])["error"] is None, job


def _create_other_objects(client, directory, pairs):
    """Store versions, aliases, matches, documents and the remaining job types. Return the download URLs."""

    def post(url, **options):
        return client.post(url, **options).raise_for_status().json()

    for seed in range(2):
        submit_job(client, dataset="vector-two", model="promoted", learner="linear", seed=seed)
    submit_job(client, type="compare", dataset="sample-two", vectorizers=["mean", "stats"])
    submit_job(client, type="evaluate", dataset="sample-two", model="sample-two-linear")
    for name in EXPORTED_MODELS:
        export = client.get(f"/v1/models/{name}/export").raise_for_status().content
        (directory / "exports" / name).write_bytes(export)
    post("/v1/models/imported/import", files={"file": export})

    pair, as_job = (
        {name: (directory / name).read_bytes() for name in PAIR_FIELDS},
        {"Prefer": "respond-async"},
    )
    post("/v1/match?keep=all&allow=stamps&ignore=1,0,0,0.1,0.1", files=pair, headers=as_job)
    match_id = post("/v1/match?keep=all&reference=order-1", files=pair)["id"]
    post(f"/v1/matches/{match_id}/verdict", json={"same": True, "note": "checked"})
    table = {"file": ("table.csv", b"x0,x1,x2\n1,2,3\n")}
    post("/v1/models/vector-number-linear/predict", files=table, headers=as_job)
    post("/v1/collections/mail/documents", data={"id": "2026/1.jpg"}, files={"file": pair["standard"]})
    post("/v1/collections/mail/imports", files={"file": ("2.jpg", pairs["scan-002.jpg"])})
    _wait_for_jobs(client)

    submit_job(client, type="duplicates", collection="mail")
    client.put("/v1/models/promoted/aliases/champion", json={"version": 2}).raise_for_status()
    client.patch(
        "/v1/models/promoted", json={"description": "Two versions", "tags": ["a"]}
    ).raise_for_status()
    _wait_for_jobs(client)
    return [f"/v1/matches/{match_id}/files/mobile/1", "/v1/collections/mail/files/2026/1.jpg"]


def _populate_store(client, directory, receiver_url):
    """Return the URL of the webhook's deliveries, and the expected responses apart from the listings."""
    pairs, bones = _build_pair_files(directory / "pairs"), _build_bone_files()
    inputs = {"mobile": pairs["photo-001.jpg"], "standard": pairs["scan-001.jpg"], "mesh": bones["40.stl"]}
    for name, content in (inputs | {"file": inputs["mobile"]}).items():
        (directory / name).write_bytes(content)
    requests = [*_train_numeric_models(client), *_train_file_models(client, pairs, bones)]
    _wait_for_jobs(client)
    subscription = {"url": receiver_url, "events": ["job.finished", "match.decided"]}
    webhook = client.post("/v1/webhooks", json=subscription).raise_for_status().json()
    downloads = _create_other_objects(client, directory, pairs)
    deliveries_url = f"/v1/webhooks/{webhook['id']}/deliveries"
    wait_until(lambda: not client.get(deliveries_url, params={"state": "pending"}).json()["items"])
    requests.append({"url": "/v1/collections/mail/search?limit=1", "files": ["file"]})
    return deliveries_url, {
        "predictions": [
            {**request, "answer": send_request(client, directory, request)} for request in requests
        ],
        "downloads": {
            url: sha256(client.get(url).raise_for_status().content).hexdigest() for url in downloads
        },
        "webhook_secret": webhook["secret"],
    }


def _create_keys(server):
    scopes = {"admin": "admin", "predict": "predict", "revoked": "admin"}
    keys = {
        name: server.run("keys", "create", name, "--scope", scope, check=True).stdout.strip()
        for name, scope in scopes.items()
    }
    server.run("keys", "revoke", "revoked", check=True)
    return keys


def main():
    enable_forking()
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        (directory / "exports").mkdir()
        with (
            run_receiver() as receiver,
            run_server(directory / "store", SAMPLEWISE_MATCH_RETENTION_DAYS=36_500) as server,
            server.client() as client,
        ):
            deliveries_url, expected = _populate_store(client, directory, receiver.url)
        with run_server(directory / "store", "--no-worker") as server:
            expected["keys"] = _create_keys(server)
            with server.client(headers={"X-API-Key": expected["keys"]["admin"]}) as client:
                # This job is still queued in the archive.
                submit_job(client, dataset="vector-two", model="queued", learner="linear")
                expected["listings"] = {
                    url: client.get(url).raise_for_status().json()["items"]
                    for url in (*LISTINGS, deliveries_url)
                }
                expected["resources"] = {
                    url: client.get(url).raise_for_status().json()
                    for url in (
                        "/v1/models/promoted/aliases/champion",
                        "/v1/models/vector-number-linear/drift",
                    )
                }
            server.run("backup", directory / "backup", check=True)
        (directory / "expected.json").write_text(json.dumps(expected))
        path = Path(__file__).with_name(f"{version('samplewise')}.tar.xz")
        # The large dictionary of this preset stores the backup's copies of the files almost for free.
        with tarfile.open(path, "x:xz", preset=8) as archive:
            for name in ("store", "backup", "exports", "expected.json", *PAIR_FIELDS, "file", "mesh"):
                archive.add(directory / name, name)


if __name__ == "__main__":
    main()
