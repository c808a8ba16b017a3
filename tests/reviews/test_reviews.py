"""Stored matches, match jobs and their events through HTTP, on one service with API keys per backend."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from standardwebhooks import Webhook

from app.audit.repository import AuditEntry
from app.repositories import Repositories
from app.reviews.repository import MatchRepository, delete_expired_matches
from app.storage.backup import create_backup, restore_backup
from app.storage.tables import get_utc_now, matches
from samplewise import Client
from tests.support.servers import wait_until
from tests.support.stores import create_empty_store
from tests.support.webhook_receiver import run_receiver

ASYNC = {"Prefer": "respond-async"}


@pytest.fixture(scope="module")
def examples(clients):
    url = "/v1/examples/example-{}.jpg"
    return {name: clients["admin"].get(url.format(name)).content for name in ("photo", "scan")}


@pytest.fixture
def admin(clients):
    yield (session := clients["admin"])
    for entry in session.get("/v1/matches").json()["items"]:
        session.delete(f"/v1/matches/{entry['id']}").raise_for_status()


@pytest.fixture
def post_match(clients, admin, examples):
    """Match the example pair. `tag` is appended to the photo, which changes only its hash."""

    def post(tag="", headers=None, **query):
        files = {"mobile": ("Name.JPG", examples["photo"] + tag.encode()), "standard": examples["scan"]}
        return clients["predict"].post("/v1/match", files=files, params=query, headers=headers)

    return post


@pytest.fixture
def hash_photo(examples):
    return lambda tag: hashlib.sha256(examples["photo"] + tag.encode()).hexdigest()


def wait_for_job(session, response):
    assert response.status_code == 202, response.text
    return wait_until(
        lambda: (
            (job := session.get(response.headers["location"], params={"wait": 60}).json())["finished_at"]
            and job
        ),
        90,
    )


def test_match_is_stored_only_if_keep_applies(post_match, admin, keyed_store, hash_photo):
    for query in ({}, {"keep": "review"}):
        result = post_match("unkept", **query).json()
        assert (result["decision"], "id" in result) == ("match", False)
    assert hash_photo("unkept") not in keyed_store.stored_hashes()

    uncertain = {
        "keep": "review",
        "match_threshold": 1,
        "reference": "order 7",
        "headers": {"Idempotency-Key": "k"},
    }
    result, repeated = (post_match("kept", **uncertain).json() for _ in range(2))
    [entry] = admin.get("/v1/matches", params={"state": "open", "reference": "order 7"}).json()["items"]
    assert (entry["id"], entry["decision"]) == (result["id"], "review") == (repeated["id"], "review")
    created_at, expires_at = (datetime.fromisoformat(entry[name]) for name in ("created_at", "expires_at"))
    assert abs(expires_at - created_at - timedelta(days=7)) < timedelta(seconds=5)
    stored = admin.get(f"/v1/matches/{entry['id']}")
    assert stored.json()["result"] == result and "Name" not in stored.text
    evidence = admin.get(f"/v1/matches/{entry['id']}/evidence").json()
    assert (evidence["decision"], len(evidence["evidence"])) == ("review", 1)

    admin.delete(f"/v1/matches/{entry['id']}").raise_for_status()
    assert hash_photo("kept") not in keyed_store.stored_hashes()


def test_stored_documents_need_review_scope(post_match, clients, examples):
    path = f"/v1/matches/{post_match(keep='all').json()['id']}"
    for url in ("/v1/matches", path, f"{path}/evidence", f"{path}/files/mobile/1"):
        assert clients["predict"].get(url).status_code == 403
    for url in ("/v1/reviews/claim", f"{path}/verdict"):
        assert clients["predict"].post(url, json={}).status_code == 403
    operator = clients["review"]
    assert operator.get(f"{path}/files/mobile/1").content == examples["photo"]
    assert operator.get(f"{path}/files/mobile/2").status_code == 404
    assert operator.delete(path).status_code == 403
    assert operator.post("/v1/reviews/dataset", json={"name": "d"}).status_code == 403
    assert operator.post("/v1/webhooks", json={}).status_code == 403


def test_concurrent_operators_claim_different_matches(post_match, admin, keyed_registry):
    def claim_match(operator, **body):
        claim = admin.post("/v1/reviews/claim", json={"operator": operator, **body}).json()
        return claim["match"] and claim["match"]["id"]

    match_ids = [post_match(keep="all").json()["id"] for _ in range(2)]
    with ThreadPoolExecutor(4) as threads:
        claims = dict(zip("abcd", threads.map(claim_match, "abcd"), strict=True))
    assert sorted(filter(None, claims.values())) == sorted(match_ids)
    assert {operator: claim_match(operator) for operator in claims} == claims

    holder = next(operator for operator in claims if claims[operator] == match_ids[1])
    assert claim_match(holder, skip=[match_ids[1]]) is None
    assert claim_match("e") == match_ids[1]
    with keyed_registry.database.begin_transaction() as connection:
        connection.execute(matches.update().values(claimed_until=1))
    assert claim_match("f") == match_ids[0]


def test_verdict_is_audited_once_and_corrected_only_with_replace(post_match, admin, clients, hash_photo):
    url = f"/v1/matches/{post_match('verdict', keep='all').json()['id']}/verdict"
    first, repeated = (
        clients["review"].post(url, json={"same": True, "note": "private"}).json() for _ in range(2)
    )
    assert first == repeated and (first["state"], first["verdict"]["created_by"]) == ("decided", "review")
    assert admin.post(url, json={"same": "no"}).status_code == 422
    assert admin.post(url, json={"same": False}).json()["code"] == "already_decided"
    assert admin.post(url, json={"same": False, "replace": True}).json()["verdict"]["same"] is False
    assert admin.post("/v1/reviews/claim", json={"operator": "a"}).json() == {"match": None, "open_count": 0}
    audit = admin.get("/v1/audit", params={"action": "match.verdict", "sha256": hash_photo("verdict")})
    assert [(entry["key"], entry["answer"]["same"]) for entry in audit.json()["items"]] == [
        ("admin", False),
        ("review", True),
    ]
    assert "private" not in audit.text


def test_dataset_and_backup_outlive_expired_matches(
    post_match, admin, keyed_server, api_keys, keyed_store, keyed_registry, hash_photo, tmp_path
):
    assert admin.post("/v1/reviews/dataset", json={"name": "verdicts"}).json()["code"] == "no_verdicts"
    match_ids = [post_match(tag, keep="all").json()["id"] for tag in ("twice", "twice", "once", "open")]
    with Client(keyed_server.url, api_keys["admin"]) as sdk:
        for match_id, same in zip(match_ids, (True, False, True), strict=False):
            sdk.record_verdict(match_id, same=same)
        assert sdk.create_verdict_dataset("verdicts").summary.target_counts == {"0": 1, "1": 1}
    create_backup(keyed_store.settings, tmp_path / "backup")

    with keyed_registry.database.begin_transaction() as connection:
        connection.execute(matches.update().values(expires_at=get_utc_now()))
    assert admin.get(f"/v1/matches/{match_ids[0]}").status_code == 404
    delete_expired_matches(keyed_registry)
    keyed_registry.references.collect_garbage()
    assert {hash_photo(tag) in keyed_store.stored_hashes() for tag in ("twice", "once")} == {True}
    assert hash_photo("open") not in keyed_store.stored_hashes()

    with create_empty_store("sqlite", tmp_path / "other") as other:
        restore_backup(other.settings, tmp_path / "backup")
        with closing(Repositories(other.settings)) as restored:
            assert MatchRepository(restored).get_match(match_ids[1]).verdict.same is False
        assert hash_photo("open") in other.stored_hashes()


def test_async_match_equals_synchronous_result_and_deletes_its_files(
    post_match, clients, keyed_store, hash_photo
):
    responses = [post_match("async", ASYNC | {"Idempotency-Key": "a"}) for _ in range(2)]
    assert len({response.json()["id"] for response in responses}) == 1
    assert responses[0].headers["preference-applied"] == "respond-async"
    job = wait_for_job(clients["predict"], responses[0])
    assert job["result"] == post_match().json()
    assert clients["other"].get(f"/v1/jobs/{job['id']}").status_code == 403
    assert clients["other"].post(f"/v1/jobs/{job['id']}/cancel").status_code == 403
    assert post_match(headers=ASYNC, evidence=True).status_code == 422
    wait_until(lambda: hash_photo("async") not in keyed_store.stored_hashes())


def test_async_match_of_unreadable_file_fails_with_its_code(clients, examples):
    files = {"mobile": b"not an image", "standard": examples["scan"]}
    job = wait_for_job(clients["predict"], clients["predict"].post("/v1/match", files=files, headers=ASYNC))
    assert (job["state"], job["error"]["code"]) == ("failed", "unsupported_format")


def test_webhook_receives_signed_events_of_async_match_and_verdict(post_match, admin, examples):
    with run_receiver() as receiver:
        body = {"url": receiver.url, "events": ["match.finished", "match.decided", "job.finished"]}
        webhook = admin.post("/v1/webhooks", json=body).json()
        match_id = wait_for_job(admin, post_match("hook", ASYNC, keep="all", reference="r-1"))["result"]["id"]
        admin.post(f"/v1/matches/{match_id}/verdict", json={"same": True}).raise_for_status()
        wait_until(lambda: len(receiver.requests) == 3)
    events = [Webhook(webhook["secret"]).verify(body, headers) for _, headers, body in receiver.requests]
    data = {event["type"]: event["data"] for event in events}
    assert data["job.finished"] == {"id": match_id, "type": "match", "state": "succeeded"}
    assert data["match.decided"] == {"id": match_id, "same": True, "decision": "match", "reference": "r-1"}
    assert (data["match.finished"]["id"], data["match.finished"]["decision"]) == (match_id, "match")
    assert admin.get(f"/v1/matches/{match_id}/files/mobile/1").content == examples["photo"] + b"hook"
    assert webhook["secret"] not in admin.get("/v1/webhooks").text + admin.get("/v1/audit").text
    admin.delete(f"/v1/webhooks/{webhook['id']}").raise_for_status()


def test_audit_and_metrics_distinguish_decision_reason_code_and_version(
    post_match, admin, keyed_registry, hash_photo
):
    def list_decisions(**filters):
        entries = admin.get("/v1/audit", params={"sha256": hash_photo("filter"), **filters}).json()["items"]
        return [entry["answer"]["decision"] for entry in entries]

    post_match("filter"), post_match("filter", match_threshold=1)
    assert list_decisions(model="scan-match", version=1) == ["review", "match"]
    assert list_decisions(decision="match") == ["match"]
    assert list_decisions(version=2) == []
    summary = {
        "decision": "no_match",
        "reason_codes": ["differs", "cut_off"],
        "differences": [{"type": "stamp"}],
    }
    keyed_registry.audit.append_entries(
        [AuditEntry("match", inputs={"mobile": hash_photo("filter")}, answer=summary)]
    )
    assert list_decisions(reason_code="differs") == list_decisions(reason_code="cut_off") == ["no_match"]
    assert list_decisions(reason_code="stamp") == list_decisions(reason_code="off") == []
    metrics = admin.get("/metrics").text
    assert 'samplewise_match_decisions_total{decision="review",model="scan-match",version="1"}' in metrics


def test_commands_list_and_decide_stored_match(post_match, keyed_server, api_keys, monkeypatch):
    monkeypatch.setitem(keyed_server.env, "SAMPLEWISE_API_KEY", api_keys["review"])
    match_id = post_match(keep="all").json()["id"]
    keyed_server.run("reviews", "decide", match_id, "different", "--note", "other amount", check=True)
    [entry] = json.loads(
        keyed_server.run("reviews", "list", "--state", "decided", "--json", check=True).stdout
    )
    assert (entry["verdict"]["same"], entry["verdict"]["note"]) == (False, "other amount")
