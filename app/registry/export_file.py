"""The export file: a model file with one more member, `lineage.json`. These functions run in the pool."""

import io
import shutil
import time
import zipfile
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from app.core.errors import DamagedModel, InvalidInput, LimitExceeded, SamplewiseError, UnreadableFile
from app.core.settings import MEBIBYTE
from app.core.text import normalize_text
from app.ml.model.card import ModelCard
from app.ml.model.file import ModelManifest, build_probes, dump_model, load_model
from app.ml.model.model import Model
from app.registry.model_cache import load_cached_model
from app.registry.schemas import Lineage
from app.registry.versions import ModelFile
from app.storage.blob_store import hash_file, translate_storage_errors

# Applies to the file and to its decompressed contents.
MAX_FILE_BYTES = 256 * MEBIBYTE
_MAX_JSON_BYTES = 32 * MEBIBYTE
_MAX_MEMBERS = 20_000
# Small requests are predicted on the event loop, so a model must not be able to block it.
_MAX_SELF_TEST_CPU_SECONDS = 1
_LINEAGE_MEMBER = "lineage.json"
_DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"


class ExportMetadata(BaseModel):
    lineage: Lineage
    # The order of a request's positional `features`. The model's own card has the training order.
    feature_names: list[str]


def write_export(model_path: Path, stored_card: ModelCard, lineage: Lineage, output_path: Path) -> None:
    """Export the model with the database's card, because the card in an old file can name people."""
    model = load_cached_model(model_path)
    card = stored_card.model_copy(
        update={"feature_names": model.card.feature_names, "inputs": model.card.inputs}
    )
    buffer = io.BytesIO(dump_model(model.model_copy(update={"card": card})))
    metadata = ExportMetadata(lineage=lineage, feature_names=stored_card.feature_names)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_LINEAGE_MEMBER), metadata.model_dump_json(indent=2))
    with translate_storage_errors():
        output_path.write_bytes(buffer.getvalue())


def _check_sizes(entries: list[zipfile.ZipInfo]) -> None:
    json_sizes = (entry.file_size for entry in entries if entry.filename.endswith(".json"))
    if sum(entry.file_size for entry in entries) > MAX_FILE_BYTES or sum(json_sizes) > _MAX_JSON_BYTES:
        raise LimitExceeded(
            f"the contents exceed {MAX_FILE_BYTES:,} bytes, or {_MAX_JSON_BYTES:,} bytes of JSON."
        )


def _repack_model(source: Path, target: Path) -> ExportMetadata:
    """Copy the model's members in chunks, so that `target` declares their true sizes."""
    data = source.read_bytes()
    if data.count(_DIRECTORY_ENTRY_SIGNATURE) > _MAX_MEMBERS:
        raise LimitExceeded(f"the archive has more than {_MAX_MEMBERS:,} members.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(target, "w") as copy:
        entries = archive.infolist()
        _check_sizes(entries)

        def read_member(name: str) -> bytes:
            if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile("unknown compression")
            with archive.open(name) as member:
                shutil.copyfileobj(member, buffer := io.BytesIO())
            return buffer.getvalue()

        array_count = ModelManifest.model_validate_json(read_member("manifest.json")).arrays
        if array_count > len(entries):
            raise zipfile.BadZipFile("missing arrays")
        for name in ("manifest.json", "model.json", *(f"{index}.npy" for index in range(array_count))):
            copy.writestr(zipfile.ZipInfo(name), read_member(name), zipfile.ZIP_DEFLATED, compresslevel=3)
        return ExportMetadata.model_validate_json(read_member(_LINEAGE_MEMBER))


def _check_predictions(model: Model) -> None:
    records = [probe.to_record(model.card.feature_names) for probe in build_probes(model)]
    started_at = time.process_time()
    model.predict(records)
    if time.process_time() - started_at > _MAX_SELF_TEST_CPU_SECONDS:
        raise LimitExceeded(
            f"the model needs over {_MAX_SELF_TEST_CPU_SECONDS} s for {len(records)} records."
        )


def read_export(source: Path, target: Path) -> tuple[ModelFile, Lineage]:
    """Validate the untrusted export file `source`, and write its model file to `target`."""
    try:
        metadata = _repack_model(source, target)
        model = load_model(target.read_bytes())
        _check_predictions(model)
        card: dict[str, Any] = model.card.model_dump(mode="json")
        if sorted(map(normalize_text, metadata.feature_names)) != sorted(
            map(normalize_text, card["feature_names"])
        ):
            raise InvalidInput("the features in lineage.json are not the model's.")
    except DamagedModel as error:
        raise UnreadableFile(error.detail) from error
    except SamplewiseError:
        raise
    except Exception as error:
        # Arbitrary arrays can make NumPy raise any exception.
        raise UnreadableFile(
            "not a complete model export. Send a file from GET /v1/models/{ref}/export."
        ) from error
    return ModelFile(hash_file(target), card | {"feature_names": metadata.feature_names}), metadata.lineage
