import csv

from playwright.sync_api import expect

from tests.registry.test_versions import train_version


def test_model_page_confirms_before_forcing_incompatible_version(session, client):
    for columns in (["length", "width"], ["length", "depth"]):
        train_version(client, "page-inputs", columns)
    session.expected_error_statuses = {409}
    page = session.open_page("/models/page-inputs")
    for label, action, expected_version in (
        ("Promote version 2", "Promote", 2),
        ("Roll back to version 1", "Roll back", 1),
    ):
        session.click_button(label)
        session.click_button(action)
        expect(page.get_by_role("dialog")).to_contain_text("adds the inputs")
        session.click_button("Force")
        expect(page.locator("#lead")).to_contain_text(f"Version {expected_version}")


def test_model_page_predicts_shows_drift_and_exports(session, client):
    train_version(client, "page-predict", ["length", "width"])
    page = session.open_page("/models/page-predict")
    assert [row[:2] for row in session.read_table("Inputs")] == [["length", "number"], ["width", "number"]]
    response = session.capture_response(lambda: session.click_button("Send this request"), "/predict")
    assert response["warnings"] == []
    expect(page.locator("#record-result")).to_contain_text(str(response["predictions"][0]["value"]))

    rows = "".join(f"{30 + row % 9},r{row},{45 + row % 5}\n" for row in range(100))
    session.choose_file("Records to predict", "new.csv", f"width,id,length\n{rows}".encode())
    session.click_button("Predict")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save as CSV").click()
    predictions = list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert (len(predictions), predictions[0]["id"], round(float(predictions[0]["value"]))) == (100, "r0", 135)

    session.open_page("/models/page-predict")
    assert session.read_table("Flagged inputs")[0][0] == "length"
    expect(session.get_card("Drift").locator("svg[role=img] rect")).to_have_count(2)
    session.assert_fits_phone_viewport()

    with page.expect_download() as download:
        session.click_button("Export this version")
    session.open_page("/models")
    session.choose_file("Model file", "m.model", download.value.path().read_bytes())
    page.get_by_label("Name of the model").fill("page-imported")
    session.click_button("Import")
    expect(session.get_card("Lineage")).to_contain_text("Imported from page-predict@1")
