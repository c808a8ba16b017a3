import re

import pytest

PAGES = ["/", "/age", "/forecast", "/datasets", "/datasets/a@1", "/jobs/1", "/models", "/models/a", "/docs"]


@pytest.fixture(scope="module")
def static_prefix(client):
    return re.search(r"/static/\w+", client.get("/").text)[0]


@pytest.mark.parametrize(
    "url", [*PAGES, "{static_prefix}/lib/api.js", "{static_prefix}/icon.svg", "/favicon.ico"]
)
def test_security_policy_blocks_other_hosts_inline_code_and_framing(client, static_prefix, url):
    response = client.get(url.format(static_prefix=static_prefix)).raise_for_status()
    policy = dict(rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
    assert policy["script-src"] == policy["connect-src"] == "'self'"
    assert "unsafe" not in response.headers["content-security-policy"]
    assert ("trusted-types" in policy) == (url != "/docs")
    assert response.headers["x-frame-options"] == "DENY"


def test_page_nonce_is_unique_per_response(client):
    assert len({client.get("/age").headers["content-security-policy"] for _ in range(3)}) == 3


def test_static_files_are_cached_by_content_hash(client, static_prefix):
    script = client.get(f"{static_prefix}/lib/dom.js")
    assert script.headers["content-type"].startswith("text/javascript")
    assert "immutable" in script.headers["cache-control"]
    assert client.get("/").headers["cache-control"] == "no-cache"
    assert client.get("/static/0123456789ab/lib/dom.js").status_code == 404


@pytest.mark.parametrize("path", ["%2e%2e/pages.py", "..%2fpages.py", "lib", "", "a%00.js", "a" * 5000])
def test_static_route_rejects_invalid_paths(client, static_prefix, path):
    assert client.get(f"{static_prefix}/{path}").status_code == 404


def test_example_route_rejects_unknown_name(client):
    response = client.get("/v1/examples/other.jpg")
    assert response.status_code == 404
    assert "example-photo.jpg" in response.json()["detail"]
