from app.synthetic.pages.pairs import write_pairs
from tests.support.calls import wait_for_job


def test_match_job_counts_toward_drift(client, tmp_path):
    def count_records():
        return client.get("/v1/models/scan-match/drift").json()["total_records"]

    pair, earlier_count = write_pairs(tmp_path, pairs=1)[0], count_records()
    files = {name: (tmp_path / getattr(pair, name)).read_bytes() for name in ("mobile", "standard")}
    job = client.post("/v1/match", files=files, headers={"Prefer": "respond-async"}).json()
    assert wait_for_job(client, job["id"])["state"] == "succeeded"
    assert count_records() == earlier_count + 1
