from collections import Counter

from tests.stored.stores import serve_stored_release
from tests.support.mutated_requests import generate_mutated_requests
from tests.support.schema_check import run_schemathesis


def test_mutated_files_never_cause_a_server_error(tmp_path):
    outcomes = Counter()
    with serve_stored_release(tmp_path, "--no-worker") as server, server.client() as client:
        for index, (family, request) in enumerate(generate_mutated_requests(server, 300)):
            response = client.post(**request)
            assert response.status_code < 500, (index, family, response.text)
            assert response.json().get("code") != "time_limit", (index, family)
            outcomes[family, response.is_success] += 1
    # Were nothing accepted, the requests might be failing before they reach a reader.
    assert all(outcomes[family, True] and outcomes[family, False] for family in ("image", "mesh", "table"))


def test_schemathesis_finds_no_fault(tmp_path):
    with serve_stored_release(tmp_path, "--no-worker") as server:
        run = run_schemathesis(server, "--phases=examples,coverage,fuzzing", "--max-examples=8")
    assert run.returncode == 0, run.stdout
