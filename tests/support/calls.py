"""HTTP calls that upload datasets and run jobs, for tests and benchmarks."""

import io
import zipfile
from pathlib import Path

import httpx

from tests.support.servers import wait_until


def build_zip(files):
    """Return a ZIP archive of a directory, or of a mapping from names to text or bytes."""
    if isinstance(files, Path):
        paths = sorted(path for path in files.rglob("*") if path.is_file())
        files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        for name, content in files.items():
            members.writestr(zipfile.ZipInfo(name), content)
    return archive.getvalue()


def encode_request(client, url, **options):
    """Return a POST for `client.send`. The body is chunked: httpx copies a chunk's remainder per write."""
    built = client.build_request("POST", url, **options)
    body = built.read()
    chunks = [body[start : start + 2**20] for start in range(0, len(body), 2**20)]
    return httpx.Request(
        "POST", built.url, headers=built.headers, content=chunks, extensions=built.extensions
    )


def upload_dataset(client, name, kind, files):
    """Upload `files`: either an argument for `build_zip`, or the bytes to send."""
    content = files if isinstance(files, bytes) else build_zip(files)
    response = client.send(
        encode_request(client, "/v1/datasets", data={"name": name, "kind": kind}, files={"file": content})
    )
    assert response.status_code == 201, response.text
    return response.json()


def wait_for_job(client, job_id, seconds=600):
    def get_finished_job():
        job = client.get(f"/v1/jobs/{job_id}", params={"wait": 20}).raise_for_status().json()
        return job["state"] not in ("queued", "running") and job

    return wait_until(get_finished_job, seconds, f"job {job_id}")


def run_job(client, **request):
    """Submit a job, assert that it succeeds, and return its result."""
    response = client.post("/v1/jobs", json=request)
    assert response.status_code == 202, response.text
    job = wait_for_job(client, response.json()["id"])
    assert job["state"] == "succeeded", job["error"]
    return job["result"]


def run_training(client, dataset, model, **options):
    return run_job(client, type="train", dataset=dataset, model=model, **options)


def build_sample_files(samples, targets):
    """Return the files of a `sample` dataset with one record per row of `samples`."""
    values = "".join(f"r{row},{value:.5g}\n" for row, sample in enumerate(samples) for value in sample)
    labels = "".join(f"r{row},{target}\n" for row, target in enumerate(targets))
    return {"labels.csv": f"record,target\n{labels}", "values.csv": f"record,value\n{values}"}


def build_vector_files(features, targets):
    header = ",".join(["target", *(f"x{column}" for column in range(len(features[0])))])
    rows = [
        ",".join([str(target), *(f"{x:.5g}" for x in row)])
        for target, row in zip(targets, features, strict=True)
    ]
    return {"labels.csv": "\n".join([header, *rows, ""])}
