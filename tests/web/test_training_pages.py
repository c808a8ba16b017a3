import os
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.calls import run_training, upload_dataset, wait_for_job
from tests.web.browser_session import XSS_PAYLOAD

NAME = "page-table"


def build_table_csv(seed, rows=60):
    """Return a table with markup in a class label, a feature name and a slice value."""
    rng = np.random.default_rng(seed)
    labels, sites = (XSS_PAYLOAD, "plain"), (XSS_PAYLOAD, "b", "c")
    lines = [
        f"{labels[row % 2]},{rng.normal(3 * (row % 2)):.3f},{rng.normal():.3f},{sites[row % 3]}"
        for row in range(rows)
    ]
    return "\n".join([f'target,"{XSS_PAYLOAD}",noise,site', *lines]).encode()


@pytest.fixture(scope="module")
def training_job(browser, client):
    upload_dataset(client, NAME, "vector", build_table_csv(0))
    return run_training(client, NAME, NAME, learner="linear")


def submit_upload_form(session, filename, content):
    page = session.open_page("/datasets")
    session.choose_file("Drop a directory or files here", filename, content)
    session.click_button("Upload")
    return page


def test_pages_upload_table_and_train_model(session, client):
    page = submit_upload_form(session, "Pàge upload (2).csv", build_table_csv(1))
    expect(page.locator("h1")).to_have_text("Dataset Page-upload-2")
    session.assert_payload_is_escaped(session.get_card("Contents"))
    session.assert_fits_phone_viewport()
    expect(page.locator("#train").get_by_label("Task")).to_be_hidden()
    page.get_by_text("Options").click()
    expect(page.get_by_label("Vectorizer")).to_be_hidden()
    assert "Mean absolute error" not in page.get_by_label("Metric").text_content()
    page.get_by_role("combobox", name="Learner").select_option("Linear")
    page.locator("#train").get_by_role("checkbox", name="site").check()
    # The second submission follows the first response, while the job's page is still loading.
    page.route("**/jobs/*", lambda route: route.fulfill(status=204), times=1)
    with page.expect_response(lambda response: response.status == 204):
        session.click_button("Train")
    expect(page.locator("#train")).not_to_have_attribute("aria-busy", "true")
    session.click_button("Train")
    expect(session.get_card("Page-upload-2@1 is ready")).to_contain_text("It is in service")
    assert len(client.get("/v1/jobs", params={"dataset": "Page-upload-2"}).json()["items"]) == 1

    page.get_by_role("link", name="See its evaluation").click()
    expect(page.get_by_role("img", name="ROC curve").locator("polyline")).to_have_count(2)
    expect(page.get_by_role("img", name="Calibration").locator("circle").first).to_be_visible()
    for title in ("Evaluation", "Slices", "Feature importance", "Predict"):
        session.assert_payload_is_escaped(session.get_card(title))
    session.assert_fits_phone_viewport()


def test_upload_form_lists_invalid_rows(session):
    session.expected_error_statuses = {422}
    lines = build_table_csv(1).splitlines()
    lines[2], lines[5] = b",3.0,1.0,b", b",1.0,2.0,b"
    page = submit_upload_form(session, f"{XSS_PAYLOAD}.csv", b"\n".join(lines))
    problems = page.locator(".problems li")
    expect(problems).to_have_count(2)
    assert sorted(re.search(r"row (\d+)", line)[1] for line in problems.all_text_contents()) == ["3", "6"]
    session.assert_payload_is_escaped(page.locator(".dropzone"))


def test_upload_form_shows_progress_and_cancels(session, client, request):
    network = session.context.new_cdp_session(session.page)
    request.addfinalizer(network.detach)
    network.send("Network.enable")
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 10_000}
    network.send("Network.emulateNetworkConditions", slow)
    page = submit_upload_form(session, "page-slow.csv", build_table_csv(1, rows=40_000))
    expect(page.locator(".loading")).to_contain_text(re.compile(r"Uploading….+ of [\d.]+ MB"))
    page.locator(".loading").get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("button", name="Upload", exact=True)).to_be_focused()
    assert client.get("/v1/datasets/page-slow").status_code == 404


def drop_from_disk(session, *paths):
    mouse = session.context.new_cdp_session(session.page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        mouse.send("Input.dispatchDragEvent", {"type": step, "x": 200, "y": 300, "data": data})


@pytest.mark.parametrize("method", ["dropped", "chosen"])
def test_upload_form_preserves_directory_paths(session, tmp_path, method):
    directory = tmp_path / f"page {method}"
    (directory / "scans").mkdir(parents=True)
    (directory / ".DS_Store").write_text("clutter")
    # More entries than Chromium returns per `readEntries` call.
    names = [f'scans/Zoë "{number}".stl' for number in range(110)]
    for name in names:
        (directory / name).write_text(name)
    (directory / "labels.csv").write_text(
        "mesh,target\n" + "".join(f"{name},{len(name)}\n" for name in names)
    )
    page = session.open_page("/datasets")
    if method == "dropped":
        drop_from_disk(session, directory)
    else:
        with page.expect_file_chooser() as chooser:
            session.click_button("Choose a directory")
        chooser.value.set_files(directory)
    expect(page.locator(".selection")).to_contain_text("111 files")
    session.click_button("Upload")
    expect(page.locator("h1")).to_have_text(f"Dataset page-{method}")
    expect(session.get_card("Contents")).to_contain_text("110 in 110 groups")


@pytest.mark.parametrize("method", ["dropped", "chosen"])
def test_upload_form_accepts_a_file_corrected_on_disk(session, tmp_path, method):
    session.expected_error_statuses = {422}
    path = tmp_path / f"page-corrected-{method}.csv"
    path.write_text("x,y\n1,2\n")
    page = session.open_page("/datasets")
    file_input = page.get_by_label("Drop a directory or files here")
    drop_from_disk(session, path) if method == "dropped" else file_input.set_input_files(path)
    expect(page.locator(".selection")).to_contain_text(path.name)
    session.click_button("Upload")
    expect(page.locator("form [role=alert]")).to_contain_text("target")
    path.write_bytes(build_table_csv(1))
    os.utime(path, (0, 0))
    session.click_button("Upload")
    if method == "chosen":
        expect(page.locator("form [role=alert]")).to_contain_text("Select it again")
        file_input.set_input_files(path)
        session.click_button("Upload")
    expect(session.get_card("Contents")).to_contain_text("60 in 60 groups")


def test_upload_form_accepts_multiple_files(session):
    session.open_page("/datasets")
    session.drop_files(
        ".dropzone", {"values.csv": b"record,value\na,1\nb,2\n", "labels.csv": b"record,target\na,x\nb,y\n"}
    )
    session.click_button("Upload")
    expect(session.get_card("Contents")).to_contain_text("x (1), y (1)")


def test_single_file_input_rejects_directory(session, tmp_path):
    page = session.open_page("/")
    drop_from_disk(session, tmp_path)
    expect(page.locator("#page-alerts")).to_contain_text("That is a directory")


def test_job_page_lists_rows_of_failed_job(session, client):
    labels = "mesh,target\n" + "".join(f"{row}.stl,{20 + row}\n" for row in range(6))
    upload_dataset(
        client,
        "page-broken",
        "mesh",
        {"labels.csv": labels, **{f"{row}.stl": f"no {row}" for row in range(6)}},
    )
    page = session.open_page("/datasets/page-broken")
    session.click_button("Train")
    expect(page.locator(".notice.error")).to_contain_text("The job failed")
    expect(page.locator(".problems li")).to_have_count(6)


def test_job_table_shows_progress_and_cancels_job(session, client, training_job):
    request = {"type": "compare", "dataset": NAME, "learners": ["auto"], "budget": 100}
    job = client.post("/v1/jobs", json=request).json()
    try:
        page = session.open_page("/datasets")
        row = page.get_by_role("row").filter(has=page.locator(f"a[href='/jobs/{job['id']}']"))
        row.get_by_role("button", name="Cancel").focus()
        expect(row).to_contain_text(re.compile(r"Comparing: \d+ of 10"))
        session.assert_fits_phone_viewport()
        # The row has been re-rendered, and its button still has the focus.
        page.keyboard.press("Enter")
        expect(row).to_contain_text("Cancelled")
        assert wait_for_job(client, job["id"])["state"] == "cancelled"
    finally:
        client.post(f"/v1/jobs/{job['id']}/cancel")


def test_model_page_shows_comparison_and_evaluation(session, client, training_job):
    page = session.open_page(f"/datasets/{NAME}")
    page.get_by_role("checkbox", name="Trees").uncheck()
    page.get_by_role("checkbox", name="ERML ensemble").check()
    job = session.capture_response(lambda: session.click_button("Compare"), "/v1/jobs/")
    p_value = wait_for_job(client, job["id"])["result"]["tables"][0]["p_values"][0][1]
    rows = session.read_table("Scores and p-values")
    assert [row[0].removesuffix(" Best score").strip() for row in rows] == [
        "Linear",
        "ERML ensemble",
        "Baseline",
    ]
    assert float(rows[0][3]) == pytest.approx(p_value, abs=0.0005)
    expect(session.get_card("Comparison")).to_contain_text(re.compile("ranks first.*runner-up.*baseline"))

    upload_dataset(client, "page-elsewhere", "vector", build_table_csv(2, rows=40))
    session.open_page("/datasets/page-elsewhere")
    page.get_by_label("Model to evaluate").select_option(f"{NAME}@1")
    session.click_button("Evaluate")
    expect(session.get_card("Evaluation")).to_contain_text("40 records")

    session.open_page(f"/models/{NAME}")
    assert session.read_table("Scores and p-values") == rows
    assert session.read_table("Evaluations")[0][:2] == ["page-elsewhere@1", "40"]


def test_model_page_promotes_rolls_back_and_deletes_version(session, client, training_job):
    run_training(client, NAME, NAME, learner="linear", seed=1)
    client.patch(f"/v1/models/{NAME}", json={"description": XSS_PAYLOAD}).raise_for_status()

    def get_champion_version():
        return client.get(f"/v1/models/{NAME}").json()["version"]

    page = session.open_page("/models")
    session.assert_payload_is_escaped(page.get_by_role("group", name="Models"))
    session.assert_fits_phone_viewport()
    page.get_by_role("link", name=NAME, exact=True).click()
    session.click_button("Promote version 2")
    page.keyboard.press("Escape")
    assert get_champion_version() == 1

    for action, confirmation, version in (
        ("Promote version 2", "Promote", 2),
        ("Roll back to version 1", "Roll back", 1),
    ):
        session.click_button(action)
        session.click_button(confirmation)
        expect(page.locator("#lead")).to_contain_text(f"Version {version}")
        assert get_champion_version() == version

    expect(page.get_by_role("button", name="Roll back")).to_have_count(0)
    session.open_page(f"/jobs/{client.get(f'/v1/models/{NAME}@2').json()['job']}")
    expect(page.locator("#result")).to_contain_text("Version 1 is in service")
    session.open_page(f"/models/{NAME}@2")
    session.click_button("Delete this version")
    session.click_button("Delete")
    page.wait_for_url("**/models")
    assert client.get(f"/v1/models/{NAME}@2").status_code == 404


def test_model_page_reports_unknown_model(session):
    session.expected_error_statuses = {404}
    expect(session.open_page("/models/page-nothing").locator("#page-alerts")).to_contain_text("page-nothing")
