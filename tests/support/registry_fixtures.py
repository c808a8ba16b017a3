import hashlib
import shutil
import uuid
import zipfile
from contextlib import closing

import pytest

from app.audit.repository import Caller
from app.datasets.contents import stage_dataset
from app.datasets.repository import find_dataset
from app.matching.builtin import SCAN_MATCH_PATH
from app.ml.model.file import load_model
from app.registry.versions import ModelFile, register_version
from app.repositories import Repositories
from app.storage.blob_store import hash_file
from tests.support.datasets import get_dataset_rules
from tests.support.stores import BACKENDS, create_empty_store


@pytest.fixture(params=BACKENDS)
def store(request, tmp_path):
    with create_empty_store(request.param, tmp_path / "store") as empty:
        yield empty


@pytest.fixture
def registry(store):
    with closing(Repositories(store.settings)) as opened:
        yield opened


@pytest.fixture
def stage(tmp_path):
    def stage_upload(kind, content):
        upload = tmp_path / uuid.uuid4().hex
        upload.write_bytes(content)
        return stage_dataset(upload, kind, upload.with_suffix(".staged"), get_dataset_rules(kind))

    return stage_upload


@pytest.fixture
def add_dataset(registry, stage):
    def add(name, kind, content):
        upload_sha256 = hashlib.sha256(content).hexdigest()
        return registry.datasets.add_version(Caller("uploader"), name, stage(kind, content), upload_sha256)

    return add


@pytest.fixture(scope="session")
def card():
    return load_model(SCAN_MATCH_PATH.read_bytes()).card.model_dump(mode="json")


@pytest.fixture
def add_version(registry, card, tmp_path):
    """Register a version as a job would. Its file is the built-in model with a unique ZIP comment."""

    def add(name, dataset=None, **card_fields):
        job = uuid.uuid4().hex
        with zipfile.ZipFile(shutil.copy(SCAN_MATCH_PATH, tmp_path / job), "a") as archive:
            archive.comment = job.encode()
        file = ModelFile(hash_file(tmp_path / job), card | card_fields)
        with (
            registry.references.store_blobs({file.sha256: tmp_path / job}) as lease,
            registry.database.begin_serialized_transaction() as change,
        ):
            dataset_id = dataset and find_dataset(change, dataset)["id"]
            return register_version(
                change, Caller("trainer"), name, file, lease, dataset_id=dataset_id, job=job
            )

    return add
