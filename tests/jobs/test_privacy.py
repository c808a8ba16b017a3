import numpy as np
import pytest

from tests.support.calls import run_job, run_training, upload_dataset, wait_for_job
from tests.support.stores import submit_job


def build_table(seed=0):
    """30 donors with 6 records each. One donor is at the site `remote` and is far older than the others."""
    rng = np.random.default_rng(seed)
    lines = ["donor name,site,sex,cohort,x,target"]
    for donor in range(30):
        site = "remote" if donor == 0 else "north" if donor < 10 else "south" if donor < 20 else "west"
        # Cohort `early` less sex `f` is one donor.
        cohort = "early" if donor % 2 or donor == 2 else "late"
        columns = f"Name-{donor},{site},{'mf'[donor % 2]},{cohort}"
        age = 110 if donor == 0 else rng.integers(20, 60)
        lines += [f"{columns},{age + rng.normal():.4f},{age}" for _ in range(6)]
    return "\n".join(lines).encode()


@pytest.fixture(scope="module")
def card(client):
    upload_dataset(client, "private", "vector", build_table())
    run_training(client, "private", "private", learner="linear")
    return client.get("/v1/models/private").json()["card"]


def assert_anonymous(evaluation):
    sizes = {
        name: {part["name"]: part["records"] for part in parts}
        for name, parts in evaluation["slices"].items()
    }
    assert sizes == {"site": {"(other)": 60, "south": 60, "west": 60}, "sex": {"f": 90, "m": 90}}
    band_sizes = [band["records"] for band in evaluation["bands"]]
    assert min(band_sizes) >= 5 * 6 and sum(band_sizes) == 180
    targets = [point["true"] for point in evaluation["points"]]
    assert targets == sorted(targets)


def test_card_reports_no_person_and_no_small_slice(card):
    assert "Name-" not in str(card) and "remote" not in str(card)
    assert_anonymous(card["evaluation"])


def test_evaluation_is_anonymous_and_dataset_deletion_redacts_it(client, card):
    upload_dataset(client, "private-other", "vector", build_table(seed=1))
    result = run_job(client, type="evaluate", dataset="private-other", model="private")
    [job] = client.get("/v1/jobs?dataset=private-other").json()["items"]
    client.delete("/v1/datasets/private-other").raise_for_status()
    redacted = client.get(f"/v1/jobs/{job['id']}").json()["result"]["evaluation"]
    assert (redacted["points"], redacted["bands"], redacted["slices"]) == ([], [], {})
    assert redacted["scores"] == result["evaluation"]["scores"]
    assert_anonymous(result["evaluation"])


@pytest.mark.parametrize("header", ["donor", "Patient's name", "Name of donor", "surname", "subject_ID"])
def test_person_column_with_few_values_is_not_a_slice(client, header):
    rows = "".join(f"{'ab'[row % 2]},{'fm'[row % 2]},{row}.5,{row % 2}\n" for row in range(12))
    table = f"{header},donor sex,x,target\n{rows}".encode()
    assert upload_dataset(client, "private-header", "vector", table)["summary"]["slices"] == ["donor sex"]


def test_dataset_deletion_redacts_errors_of_that_version_only(client):
    job_ids = []
    for version in (1, 2):
        files = {f"Name-{row}.stl": f"not a mesh {version}" for row in range(6)}
        labels = "mesh,target\n" + "".join(f"{name},{20.5 + row}\n" for row, name in enumerate(files))
        upload_dataset(client, "private-broken", "mesh", {"labels.csv": labels, **files})
        job_ids.append(submit_job(client, dataset="private-broken", model="private-broken"))
        assert "Name-0" in wait_for_job(client, job_ids[-1])["error"]["detail"]
    client.delete("/v1/datasets/private-broken@1").raise_for_status()
    deleted, kept = (client.get(f"/v1/jobs/{job_id}").text for job_id in job_ids)
    assert "Name-" not in deleted and "unreadable_records" in deleted and "Name-" in kept
