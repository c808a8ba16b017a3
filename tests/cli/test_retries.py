"""Retries against the real server, through a relay that drops responses and returns 429."""

import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.servers import SAMPLEWISE

TABLE = "target,x\n" + "".join(f"{n % 2},{n}.5\n" for n in range(20))


@contextmanager
def run_relay(server, client, faults):
    """Apply the next of `faults` to each request. Yield the relayed server and the arrival times."""
    faults, arrival_times = iter(faults), []

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            arrival_times.append(time.monotonic())
            body, fault = self.rfile.read(int(self.headers["Content-Length"])), next(faults, None)
            if fault == "overloaded":
                self.send_response(429)
                self.send_header("Retry-After", "1")
                self.end_headers()
                return
            headers = {name: self.headers[name] for name in ("Content-Type", "Idempotency-Key")}
            response = client.post(self.path, content=body, headers=headers)
            if fault != "drop response":
                self.send_response(response.status_code)
                self.end_headers()
                self.wfile.write(response.content)

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{relay.server_port}"
            yield replace(server, env=server.env | {"SAMPLEWISE_URL": url}), arrival_times
        finally:
            relay.shutdown()


def test_retries_honor_retry_after_and_are_idempotent(server, client, tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)
    with run_relay(server, client, ["overloaded", "drop response", None, "drop response"]) as (
        relayed,
        arrival_times,
    ):
        uploaded = relayed.run(
            "datasets", "upload", "retried", tmp_path / "table.csv", "--kind=vector", "--json"
        )
        submitted = relayed.run("train", "retried", "retried", "--learner=linear", "--no-wait", "--json")
    assert len(arrival_times) == 5
    assert arrival_times[1] - arrival_times[0] >= 1
    assert json.loads(uploaded.stdout)["version"] == 1
    jobs = client.get("/v1/jobs", params={"dataset": "retried"}).json()["items"]
    assert [job["id"] for job in jobs] == [json.loads(submitted.stdout)["id"]]


def test_unreachable_service_exits_with_3():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        command = [SAMPLEWISE, "jobs", "list", "--url", f"127.0.0.1:{unused_socket.getsockname()[1]}"]
        process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 3
    assert "samplewise serve" in process.stderr
