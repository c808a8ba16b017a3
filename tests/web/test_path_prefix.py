"""The service behind a proxy that publishes it under a path prefix."""

import pytest
from playwright.sync_api import expect

from tests.support.servers import run_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("prefix") / "store"
    with run_server(store, "--no-worker", SAMPLEWISE_PATH_PREFIX="/tools/samplewise/") as running:
        yield running


@pytest.mark.parametrize("prefix", ["", "/tools/samplewise"], ids=["removed", "forwarded"])
def test_redirect_keeps_prefix_and_omits_scheme_and_host(server, prefix):
    response = server.client().get(f"{prefix}/v1/models/?limit=1")
    assert (response.status_code, response.headers["location"]) == (
        307,
        "/tools/samplewise/v1/models?limit=1",
    )


def test_prefix_does_not_bypass_authentication(server):
    response = server.client().get("/tools/samplewise/v1/models", headers={"X-Forwarded-For": "127.0.0.1"})
    assert response.status_code == 401


def test_openapi_document_names_prefix(server):
    assert server.client().get("/openapi.json").json()["servers"] == [{"url": "/tools/samplewise"}]


def test_pages_link_and_send_requests_under_prefix(server, session):
    urls = []
    session.page.on("request", lambda request: urls.append(request.url))
    page = session.open_page("/tools/samplewise/models")
    page.get_by_role("link", name="scan-match").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("scan-match")
    urls += page.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
    assert [url for url in urls if not url.startswith(f"{server.url}/tools/samplewise/")] == []
