import json
import os
import shutil
import socket
import subprocess
from dataclasses import replace

import pytest

from app.auth import peer_user
from tests.support.servers import accepts_connections, find_free_port, run_server, wait_until

SAMPLE = {"values": [1, 2, 3]}
NOBODY_UID = 65534
NGINX_CONFIG = """
daemon off; user {user} root; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; {directives} }}
    }}
}}
"""
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to run a process as another user")


def build_auth_header(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_names_need_no_key(client, host):
    assert client.post("/v1/features/sample", json=SAMPLE, headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host", ["shop.example", "localhost.shop.example", "127.0.0.1.shop.example:80", "[::1"]
)
def test_keyless_service_rejects_foreign_host(client, host):
    response = client.get("/v1/models", headers={"Host": host})
    assert (response.status_code, response.json()["code"]) == (403, "foreign_host")


@pytest.mark.parametrize("origin", ["https://shop.example", "null", "http://127.0.0.1:1"])
def test_keyless_service_rejects_foreign_origin(client, origin):
    response = client.post("/v1/features/sample", json=SAMPLE, headers={"Origin": origin})
    assert (response.status_code, response.json()["code"]) == (403, "foreign_origin")


def test_keyless_service_accepts_same_origin(client, server):
    assert client.post("/v1/features/sample", json=SAMPLE, headers={"Origin": server.url}).status_code == 200


def test_proxied_request_requires_key(client):
    assert client.get("/v1/models", headers={"X-Forwarded-For": "127.0.0.2"}).status_code == 401


@requires_root
@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
@pytest.mark.parametrize(
    ("user", "directives", "expected_status"),
    [
        ("nobody", "", 401),
        ("nobody", "proxy_http_version 1.1;", 401),
        ("root", "proxy_http_version 1.0;", 401),
        # The control case: only the workers' user distinguishes it from the second.
        ("root", "proxy_http_version 1.1;", 200),
    ],
)
def test_nginx_under_another_user_has_no_keyless_access(server, tmp_path, user, directives, expected_status):
    port, config = find_free_port(), tmp_path / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(user=user, port=port, upstream=server.url, directives=directives))
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", config, "-e", "stderr"]) as nginx:
        try:
            wait_until(lambda: accepts_connections(port), 20, "nginx to start")
            with server.client(base_url=f"http://127.0.0.1:{port}") as proxied:
                response = proxied.get("/v1/audit")
                assert response.status_code == expected_status
                assert ("own OS user" in response.text) == (expected_status == 401)
                assert proxied.get("/health/live").status_code == 200
        finally:
            nginx.terminate()


@requires_root
@pytest.mark.parametrize(("uid", "expected_status"), [(0, "200"), (NOBODY_UID, "401")])
def test_curl_has_keyless_access_only_as_the_service_user(server, uid, expected_status):
    command = [
        "curl",
        "-s",
        "--noproxy",
        "*",
        "-o",
        os.devnull,
        "-w",
        "%{http_code}",
        f"{server.url}/v1/audit",
    ]
    assert subprocess.check_output(command, user=uid, cwd="/", text=True) == expected_status


@pytest.mark.parametrize("has_kernel_query", [True, False])
@pytest.mark.parametrize(
    ("server_host", "client_host"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")],
)
def test_is_own_user_holds_only_while_the_client_socket_is_open(
    monkeypatch, has_kernel_query, server_host, client_host
):
    if not has_kernel_query:
        monkeypatch.setattr(peer_user, "_query_socket_uid", lambda *_: None)
    family = socket.AF_INET6 if server_host == "::1" else socket.AF_INET
    with socket.create_server((server_host, 0), family=family) as listener:
        server_address = listener.getsockname()[:2]
        client_socket = socket.create_connection((client_host, server_address[1]))
        accepted, client_address = listener.accept()
        with accepted:
            with client_socket:
                assert peer_user.is_own_user(client_address[:2], server_address)
            assert not peer_user.is_own_user(client_address[:2], server_address)


@pytest.mark.parametrize(
    "command", ["keys create owner", "keys list", "keys revoke owner", "backup copy", "worker"]
)
def test_command_in_another_directory_does_not_create_a_store(server, tmp_path, command):
    without_store = replace(server, env=server.env | {"SAMPLEWISE_STORE": ""})
    result = without_store.run(*command.split(), cwd=tmp_path, timeout=30)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert f"no store at {tmp_path / 'models_store'}" in result.stderr


def test_keys_create_initializes_an_absolute_store_and_finds_it_by_default_path(server, tmp_path):
    store = tmp_path / "models_store"
    absolute, default = (
        replace(server, env=server.env | {"SAMPLEWISE_STORE": path}) for path in (str(store), "")
    )
    assert absolute.run("keys", "list").returncode == 1
    assert str(store) in absolute.run("keys", "create", "owner", check=True).stderr
    assert default.run("keys", "list", cwd=tmp_path, check=True).stdout.startswith("owner")


def test_every_route_but_health_declares_a_key(client):
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for operation in operations.values():
            assert ("security" in operation) != path.startswith("/health/"), path


@pytest.fixture(scope="module")
def locked_server(tmp_path_factory):
    """A server that was open until its first key, and one key of each scope."""
    store = tmp_path_factory.mktemp("keyed") / "store"
    with run_server(store, "--no-worker") as server, server.client() as client:
        assert client.get("/v1/models").status_code == 200
        keys = {
            scope: server.run("keys", "create", f"{scope}-key", "--scope", scope, check=True).stdout.strip()
            for scope in ("predict", "train", "admin")
        }
        wait_until(lambda: client.get("/v1/models").status_code == 401, 2)
        yield server, client, keys


def test_only_health_and_pages_are_public_once_a_key_exists(locked_server):
    _, client, _ = locked_server
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            response = client.request(method, path, headers=build_auth_header("sw_wrong"))
            assert response.status_code == (200 if path.startswith("/health/") else 401), (method, path)
    assert client.get("/metrics").headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("POST", "/v1/features/sample", {"predict", "train", "admin"}),
        ("GET", "/v1/models", {"predict", "train", "admin"}),
        ("POST", "/v1/jobs", {"train", "admin"}),
        ("POST", "/v1/datasets", {"train", "admin"}),
        ("PUT", "/v1/models/scan-match/aliases/champion", {"admin"}),
        ("DELETE", "/v1/models/absent", {"admin"}),
        ("GET", "/v1/audit", {"admin"}),
        ("HEAD", "/v1/audit", {"admin"}),
        ("GET", "/v1/audit/", {"admin"}),
    ],
)
def test_route_requires_its_scope(locked_server, method, path, allowed):
    _, client, keys = locked_server
    for scope, key in keys.items():
        rejected = (
            client.request(method, path, headers=build_auth_header(key), follow_redirects=True).status_code
            == 403
        )
        assert rejected == (scope not in allowed), scope


@pytest.mark.parametrize(("scope", "status"), [(None, 401), ("predict", 403)])
def test_key_is_checked_before_the_body_is_read(locked_server, scope, status):
    server, _, keys = locked_server
    authorization = f"Authorization: Bearer {keys[scope]}\r\n" if scope else ""
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n{authorization}Content-Length: 1000\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 %d" % status


def test_secrets_are_not_stored_or_logged(locked_server):
    server, client, keys = locked_server
    client.get("/v1/models", headers=build_auth_header(keys["admin"]) | {"X-Request-ID": "trace-7"})
    wait_until(lambda: "trace-7" in server.log.read_text())
    entries = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [entry["key"] for entry in entries if entry.get("request_id") == "trace-7"] == ["admin-key"]
    for file in [server.log, *filter(lambda path: path.is_file(), server.store.rglob("*"))]:
        assert keys["admin"].encode() not in file.read_bytes()


def test_key_creation_and_revocation_take_effect(locked_server):
    server, client, _ = locked_server
    key = server.run("keys", "create", "leaver", check=True).stdout.strip()
    assert client.get("/v1/models", headers={"X-API-Key": key}).status_code == 200
    server.run("keys", "revoke", "leaver", check=True)
    wait_until(lambda: client.get("/v1/models", headers=build_auth_header(key)).status_code == 401, 2)
    assert "revoked" in server.run("keys", "list", check=True).stdout.splitlines()[-1]


def test_non_loopback_listener_always_requires_key(start_server):
    client = start_server("--host", "0.0.0.0", "--no-worker").client()
    assert client.get("/v1/models").status_code == 401
    assert client.get("/health/ready").status_code == 200
