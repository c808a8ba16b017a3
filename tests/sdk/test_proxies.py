"""Proxy settings. The service's host name never resolves, so only the mock proxy is contacted."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from samplewise import Client, UnavailableError
from tests.support.servers import SAMPLEWISE


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy_requests(monkeypatch):
    requests = []

    class Proxy(BaseHTTPRequestHandler):
        def send_status(self, status, body=b""):
            requests.append((self.command, self.path, self.headers))
            self.send_response(status)
            self.send_header("Content-Type", "application/problem+json" if b"code" in body else "text/plain")
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            if "starting" in self.path and not requests:
                return self.send_status(503, b'{"code": "unavailable", "detail": "Starting."}')
            if "down" in self.path:
                return self.send_status(502)
            return self.send_status(200, b'{"items": [], "next": null}')

        def do_CONNECT(self):
            self.send_status(403)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://ann:p%40ss@127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("SAMPLEWISE_API_KEY", "key")
        yield requests
        proxy.shutdown()


def list_jobs(url):
    return subprocess.run([SAMPLEWISE, "jobs", "list", "--url", url], capture_output=True, text=True)


def test_http_request_is_sent_to_proxy(proxy_requests):
    assert list_jobs("http://service.invalid:8000/lab").returncode == 0
    ((_, target, headers),) = proxy_requests
    assert target == "http://service.invalid:8000/lab/v1/jobs?limit=101"
    assert (headers["Host"], headers["Proxy-Authorization"]) == ("service.invalid:8000", "Basic YW5uOnBAc3M=")


@pytest.mark.parametrize(("names", "timeout"), [(["down"], 1), (["up", "down"], 60), (["starting-down"], 60)])
def test_retry_timeout_is_one_second_until_service_responds(proxy_requests, monkeypatch, names, timeout):
    delays = []
    monkeypatch.setattr("samplewise._clients.time.sleep", delays.append)
    with Client("http://service.invalid") as client, pytest.raises(UnavailableError, match="status 502"):
        for name in names:
            list(client.list_versions(name))
    assert timeout / 2 < sum(delays) <= timeout


def test_https_is_tunneled_without_exposing_api_key(proxy_requests):
    process = list_jobs("https://service.invalid")
    method, target, headers = proxy_requests[0]
    assert (method, target, headers["Authorization"]) == ("CONNECT", "service.invalid:443", None)
    assert headers["Proxy-Authorization"] == "Basic YW5uOnBAc3M="
    assert process.returncode == 3
    assert "through the proxy 127.0.0.1" in process.stderr
    assert "p%40ss" not in process.stderr


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "localhost", "[::1]:8000", "a.lab.invalid:8000"])
def test_loopback_and_no_proxy_hosts_bypass_proxy(monkeypatch, host):
    monkeypatch.setenv("HTTP_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "other.invalid,.lab.invalid")
    assert Client(f"http://{host}")._proxy is None
    assert Client("http://service.invalid")._proxy.port == 3128


@pytest.mark.parametrize(
    "address", ["socks5://127.0.0.1:1080", "http://ann:secret@127.0.0.1:port", "http://"]
)
def test_invalid_proxy_is_rejected_without_quoting_it(monkeypatch, address):
    monkeypatch.setenv("HTTPS_PROXY", address)
    with pytest.raises(ValueError, match="HTTPS_PROXY") as raised:
        Client("https://service.invalid")
    assert "secret" not in str(raised.value)
