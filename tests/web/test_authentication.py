"""A new installation that has API keys."""

import pytest
from playwright.sync_api import expect

from app.core.settings import Settings
from app.repositories import Repositories
from tests.support.servers import run_server, wait_until


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with run_server(
        tmp_path_factory.mktemp("keyed") / "store", "--no-worker", SAMPLEWISE_PROCESSES=1
    ) as instance:
        yield instance


@pytest.fixture(scope="module", autouse=True)
def keys(server):
    registry = Repositories(Settings(store=str(server.store), database_url=""))
    api_keys = {scope: registry.keys.create_key(scope, scope) for scope in ("predict", "train")}
    registry.close()
    with server.client() as client:
        wait_until(lambda: client.get("/v1/models").status_code == 401)
    return api_keys


def enter_key(page, key, reason):
    expect(page.get_by_role("dialog")).to_contain_text(reason)
    expect(page.get_by_label("API key", exact=True)).to_be_focused()
    page.keyboard.insert_text(key)
    page.keyboard.press("Enter")


def test_page_prompts_for_key_and_stores_it_per_tab(session, keys):
    session.expected_error_statuses = {401, 403}
    page = session.page
    page.goto("/models/scan-match")
    enter_key(page, "mistyped", "needs an API key")
    enter_key(page, f" {keys['predict']} ", "unknown or has been revoked")
    expect(session.get_card("On other datasets")).to_contain_text("a key with the train scope")

    page.get_by_role("link", name="Datasets").click()
    enter_key(page, keys["train"], "needs train")
    expect(session.get_card("Datasets")).to_contain_text("No dataset has been uploaded yet")
    assert session.context.storage_state() == {"cookies": [], "origins": []}

    other_tab = session.context.new_page()
    other_tab.goto("/models")
    expect(other_tab.get_by_role("dialog")).to_be_visible()
    other_tab.close()

    session.click_button("Forget my key")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#page-alerts")).to_contain_text("needs an API key")


def test_page_retries_rejected_request_with_entered_key(session, keys):
    session.expected_error_statuses = {401}
    page = session.open_page("/forecast")
    session.click_button("Try an example")
    enter_key(page, keys["predict"], "needs an API key")
    expect(session.get_card("Step by step")).to_be_visible()


def test_age_page_without_model_links_to_training(session, keys):
    session.expected_error_statuses = {401}
    page = session.page
    page.goto("/age")
    enter_key(page, keys["train"], "needs an API key")
    expect(session.get_card("There is no age model yet")).to_be_visible()
    expect(page.get_by_label("Bone scan")).to_be_hidden()
    session.assert_fits_phone_viewport()

    page.get_by_role("link", name="Practise with generated bones").click()
    expect(page.locator(".dropzone")).to_contain_text("example-bones.zip")
    session.click_button("Upload")
    expect(page.locator("#lead")).to_contain_text("Generated")
    session.click_button("Train")
    # No worker runs here, so the job waits.
    expect(page.locator("#lead")).to_have_text("Waiting")
    session.click_button("Cancel")
    expect(page.locator("#lead")).to_have_text("Cancelled")


def test_api_page_lists_all_routes_and_sends_authenticated_request(session, server, keys):
    with server.client() as client:
        paths = client.get("/openapi.json").json()["paths"]
        assert client.get("/v1/examples/example-photo.jpg").status_code == 401
    page = session.open_page("/docs")
    expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
    # A role query on the whole page would compute the name of each of its hundreds of buttons.
    authorization = page.locator(".auth-wrapper")
    authorization.get_by_role("button", name="Authorize").click()
    authorization.get_by_label("auth-bearer-value").fill(keys["predict"])
    for name in ("Apply credentials", "Close"):
        authorization.get_by_role("button", name=name, exact=True).click()
    operation = page.locator(".opblock-get", has=page.locator("[data-path='/v1/models']"))
    operation.locator(".opblock-summary-control").click()
    for name in ("Try it out", "Execute"):
        operation.get_by_role("button", name=name, exact=True).click()
    expect(operation.locator(".live-responses-table")).to_contain_text("scan-match")
