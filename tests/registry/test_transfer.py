import io
import json
import zipfile

import pytest

from app.core.errors import LimitExceeded
from app.matching.builtin import SCAN_MATCH_PATH
from app.ml.model.card import ModelCard
from app.ml.model.file import dump_model, load_model
from app.registry import export_file
from app.registry.schemas import Lineage
from tests.registry.test_versions import post_features, train_version
from tests.support.calls import build_zip, run_job

LINEAGE = Lineage(
    name="m", version=1, sha256="0" * 64, dataset=None, job=None, created_at="2026-01-01T00:00Z"
)


@pytest.fixture(scope="module")
def exported(client):
    """The export of a version whose training order of features differs from its request order."""
    train_version(client, "transfer", ["length", "width", "depth"])
    train_version(client, "transfer", ["depth", "length", "width"])
    return client.get("/v1/models/transfer@2/export").raise_for_status().content


def import_file(client, name, content):
    return client.post(f"/v1/models/{name}/import", files={"file": ("m.model", content)})


def read_members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edit_json_member(content, name, **changes):
    members = read_members(content)
    return build_zip(members | {name: json.dumps(json.loads(members[name]) | changes)})


def test_imported_version_has_identical_predictions_card_and_lineage(client, exported):
    original = client.get("/v1/models/transfer@2").json()
    response = import_file(client, "transfer-copy", exported)
    assert response.status_code == 201
    copy = response.json()
    assert (copy["built_in"], copy["aliases"], copy["card"]) == (False, ["champion"], original["card"])
    assert copy["imported_from"] == {key: original[key] for key in Lineage.model_fields}
    expected = post_features(client, "transfer@2").json()["predictions"]
    assert post_features(client, "transfer-copy").json()["predictions"] == expected
    assert import_file(client, "transfer-copy", exported).json() == copy
    assert client.get("/v1/models/transfer-copy/export").content == exported

    result = run_job(client, type="evaluate", dataset="transfer@2", model="transfer-copy")
    assert any("learned from" in warning for warning in result["warnings"])


def test_import_of_built_in_model_is_not_built_in_and_keeps_its_kind(server, client, exported, tmp_path):
    server.run("models", "export", "scan-match", str(tmp_path / "m.model"), check=True)
    process = server.run(
        "models", "import", "transfer-match", str(tmp_path / "m.model"), "--json", check=True
    )
    assert json.loads(process.stdout)["built_in"] is False
    assert import_file(client, "transfer-match", exported).json()["code"] == "wrong_model_kind"
    client.delete("/v1/models/transfer-match/aliases/champion").raise_for_status()
    client.delete("/v1/models/transfer-match").raise_for_status()


def test_export_replaces_a_card_that_names_people(tmp_path):
    model = load_model(SCAN_MATCH_PATH.read_bytes())
    old_card = model.card.model_dump()
    old_card["reference"]["slices"] = {"donor name": {"Name-0": 1}}
    old_file = dump_model(model.model_copy(update={"card": ModelCard(**old_card)}))
    (tmp_path / "old").write_bytes(old_file)
    assert b"Name-0" in read_members(old_file)["model.json"]
    export_file.write_export(tmp_path / "old", model.card, LINEAGE, tmp_path / "export")
    members = read_members((tmp_path / "export").read_bytes())
    assert not any(b"Name-0" in content for content in members.values())


INVALID_FILES = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "other archive": lambda content: build_zip({"labels.csv": "target\n1"}),
    "edited array": lambda content: build_zip(read_members(content) | {"0.npy": b"edited"}),
    "newer format": lambda content: edit_json_member(content, "manifest.json", format=99),
    "array count": lambda content: edit_json_member(content, "manifest.json", arrays=10**12),
    "other features": lambda content: edit_json_member(content, "lineage.json", feature_names=["x"]),
}


@pytest.mark.parametrize("edit_file", INVALID_FILES.values(), ids=INVALID_FILES)
def test_import_rejects_invalid_file_and_stores_nothing(client, exported, edit_file):
    response = import_file(client, "transfer-invalid", edit_file(exported))
    assert (response.status_code, response.json()["field"]) == (422, "file")
    assert client.get("/v1/models/transfer-invalid").status_code == 404


@pytest.mark.parametrize(
    "limit", ["MAX_FILE_BYTES", "_MAX_JSON_BYTES", "_MAX_MEMBERS", "_MAX_SELF_TEST_CPU_SECONDS"]
)
def test_import_enforces_limits(exported, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(export_file, limit, 0)
    (tmp_path / "source").write_bytes(exported)
    with pytest.raises(LimitExceeded):
        export_file.read_export(tmp_path / "source", tmp_path / "target")
