import io
import zipfile
from functools import partial
from types import SimpleNamespace

import pytest

from app.audit.repository import Caller
from app.core.errors import Conflict, InvalidInput, NotFound
from app.input_kinds import EXTRACTORS
from app.matching.builtin import SCAN_MATCH_PATH
from app.matching.builtin.install import install_builtin_model
from app.registry.schemas import ModelEdit, ModelQuery
from app.storage.pagination import PaginationQuery
from app.storage.tables import model_versions

ADMIN = Caller("admin", "request-1")


def test_only_the_first_version_becomes_champion(registry, add_version):
    assert [add_version("m") for _ in range(2)] == [1, 2]
    assert [registry.models.resolve_version(ref).version for ref in ("m", "m@champion", "m@2")] == [1, 1, 2]
    for missing in ("m@3", "m@0", "m@canary", "other"):
        with pytest.raises(NotFound):
            registry.models.resolve_version(missing)
    for malformed in ("", "m@", "m@1@2", "m\0", "m\n", "m@" + "9" * 30):
        with pytest.raises(InvalidInput):
            registry.models.resolve_version(malformed)


def test_rollback_reverses_promotions_and_skips_deleted_versions(registry, add_version):
    for version in [add_version("m") for _ in range(4)] + [4]:
        registry.aliases.promote_version(ADMIN, "m", "champion", version)
    registry.models.delete_model(ADMIN, "m@2")
    assert registry.aliases.roll_back_alias(ADMIN, "m", "champion", from_version=4).version == 3
    with pytest.raises(Conflict, match="is version 3, not 4"):
        registry.aliases.roll_back_alias(ADMIN, "m", "champion", from_version=4)
    assert registry.aliases.roll_back_alias(ADMIN, "m", "champion").version == 1
    with pytest.raises(Conflict, match="no earlier version"):
        registry.aliases.roll_back_alias(ADMIN, "m", "champion")
    assert registry.models.resolve_version("m").version == 1


def test_delete_rejects_aliased_version_and_removes_blobs(store, registry, add_version):
    at_first = store.stored_hashes()
    add_version("m")
    registry.aliases.promote_version(ADMIN, "m", "canary", add_version("m"))
    for reference in ("m", "m@1", "m@2"):
        with pytest.raises(Conflict, match="in service"):
            registry.models.delete_model(ADMIN, reference)
    for alias in ("champion", "canary"):
        registry.aliases.remove_alias(ADMIN, "m", alias)
    assert registry.models.list_names() == ["scan-match"]
    registry.models.delete_model(ADMIN, "m")
    with pytest.raises(NotFound):
        registry.models.resolve_version("m@1")
    assert store.stored_hashes() == at_first
    assert add_version("m") == registry.models.resolve_version("m").version == 3


@pytest.mark.parametrize("fault", ["missing", "newer_format", "outdated"])
def test_alias_moves_to_an_unservable_version_only_when_forced(registry, add_version, monkeypatch, fault):
    add_version("m")
    registry.aliases.promote_version(ADMIN, "m", "champion", add_version("m"))
    sha256 = registry.models.resolve_version("m@1").sha256
    if fault == "missing":
        registry.blobs.discard_blobs([sha256])
    elif fault == "newer_format":
        monkeypatch.setattr("app.ml.model.file.FORMAT_VERSION", 0)
    else:
        monkeypatch.setitem(EXTRACTORS, "scan_pair", SimpleNamespace(version=0))
    for move in (
        partial(registry.aliases.promote_version, ADMIN, "m", "champion", 1),
        partial(registry.aliases.promote_version, ADMIN, "m", "canary", 1),
        partial(registry.aliases.roll_back_alias, ADMIN, "m", "champion"),
    ):
        with pytest.raises(Conflict, match="m@1 cannot serve"):
            move()
    assert registry.models.get_version("m@2").aliases == ["champion"]
    assert registry.models.get_version("m@1").aliases == []
    assert registry.aliases.roll_back_alias(ADMIN, "m", "champion", force=True).version == 1


def test_stored_versions_keep_their_feature_order_and_block_alias_moves(registry, add_version, card):
    stored = [["a", "b"], ["b", "a"]]
    for _ in stored:
        add_version("m")
    registry.aliases.promote_version(ADMIN, "m", "champion", 2)
    with registry.database.begin_serialized_transaction() as connection:
        for version, names in enumerate(stored, 1):
            update = model_versions.update().filter_by(name="m", version=version)
            connection.execute(update.values(card=card | {"feature_names": names}))
    with pytest.raises(Conflict, match="another order"):
        registry.aliases.roll_back_alias(ADMIN, "m", "champion")
    add_version("m", feature_names=["a", "b"])
    orders = [registry.models.resolve_version(f"m@{version}").feature_names for version in (1, 2, 3)]
    assert orders == [["a", "b"], ["b", "a"], ["b", "a"]]


def test_listings_show_tags_aliases_and_the_champion(registry, add_version):
    for name in ("a", "b", "b"):
        add_version(name)
    registry.models.edit_model(ADMIN, "b", ModelEdit(description="Fürs <b>Büro</b>", tags=["y", "x", "x"]))
    registry.models.edit_model(ADMIN, "b", ModelEdit())
    assert [entry.name for entry in registry.models.list_models(ModelQuery()).items] == [
        "b",
        "a",
        "scan-match",
    ]
    [entry] = registry.models.list_models(ModelQuery(tag="x")).items
    assert (entry.description, entry.tags, entry.aliases) == ("Fürs <b>Büro</b>", ["x", "y"], {"champion": 1})
    assert (entry.versions, entry.latest_version, entry.champion.version) == (2, 2, 1)
    versions = registry.models.list_versions("b", PaginationQuery()).items
    assert [(version.version, version.aliases) for version in versions] == [(2, []), (1, ["champion"])]


def register_other_release(directory, note):
    """The shipped model in a file with another hash."""
    content = io.BytesIO(SCAN_MATCH_PATH.read_bytes())
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = note.encode()
    (directory / note).write_bytes(content.getvalue())
    return directory / note


def test_new_builtin_model_is_promoted_only_if_champion_is_outdated(registry, card, tmp_path):
    assert registry.blobs.get_local_path(
        registry.models.resolve_version("scan-match").sha256
    ).read_bytes() == (SCAN_MATCH_PATH.read_bytes())
    for path in (register_other_release(tmp_path, "second"), SCAN_MATCH_PATH):
        install_builtin_model(registry.database, registry.references, path)
    [entry] = registry.models.list_models(ModelQuery()).items
    assert (entry.versions, entry.champion.version, entry.champion.built_in) == (2, 1, True)
    with pytest.raises(Conflict, match="ships with Samplewise"):
        registry.models.delete_model(ADMIN, "scan-match@2")

    with registry.database.begin_serialized_transaction() as connection:
        outdated = card | {"measuring": {"version": 0, "settings": {}}}
        connection.execute(model_versions.update().values(card=outdated))
    install_builtin_model(registry.database, registry.references, register_other_release(tmp_path, "third"))
    champion = registry.models.resolve_version("scan-match")
    assert champion.version == 3
    pinned = registry.models.get_version("scan-match@1")
    assert pinned.sha256 == champion.sha256
    assert [refit.previous_measuring_version for refit in pinned.card.refits] == [0]
