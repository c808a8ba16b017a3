import io
import json
import subprocess
import sys
import zipfile

import pytest

from app.core.errors import DamagedModel
from app.ml.features.scaling import Scaling
from app.ml.model.file import dump_model, load_model
from app.ml.model.options import TrainOptions
from app.ml.model.training import train_model
from tests.support.datasets import build_linear_data, build_spread_data


@pytest.fixture(scope="module")
def model_bytes():
    return dump_model(train_model(build_linear_data(40), TrainOptions(learner="linear")))


def rewrite_member(model_bytes, name, change):
    with zipfile.ZipFile(io.BytesIO(model_bytes)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return file.getvalue()


@pytest.mark.parametrize(
    ("learner", "classes"), [("linear", ()), ("trees", ()), ("erml", ("a", "b")), ("auto", ("a", "b", "c"))]
)
def test_loaded_model_predicts_same_as_saved_model(learner, classes):
    model = train_model(build_spread_data(30, classes=classes), TrainOptions(learner=learner, budget=0.1))
    loaded = load_model(model_bytes := dump_model(model))
    new = build_spread_data(9, seed=1, classes=classes).records
    assert loaded.predict(new) == model.predict(new)
    assert loaded.card == model.card
    assert dump_model(loaded) == model_bytes


def test_repeated_training_produces_identical_file(model_bytes):
    assert dump_model(train_model(build_linear_data(40), TrainOptions(learner="linear"))) == model_bytes


def test_load_rejects_modified_array(model_bytes):
    with pytest.raises(DamagedModel, match="checksum"):
        load_model(rewrite_member(model_bytes, "3.npy", lambda member: member[:-1] + b"\x01"))


def test_load_rejects_corrupted_file_or_returns_same_model(model_bytes):
    rejected_count = 0
    for offset in range(0, len(model_bytes), len(model_bytes) // 150):
        for damaged in (
            model_bytes[:offset],
            model_bytes[:offset] + bytes([model_bytes[offset] ^ 0x55]) + model_bytes[offset + 1 :],
        ):
            try:
                assert dump_model(load_model(damaged)) == model_bytes
            except DamagedModel:
                rejected_count += 1
    assert rejected_count > 200


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_load_rejects_unsupported_compression(model_bytes, method):
    offset = model_bytes.rindex(b"PK\x01\x02") + 10
    with pytest.raises(DamagedModel, match="damaged"):
        load_model(model_bytes[:offset] + bytes([method]) + model_bytes[offset + 1 :])


def test_load_rejects_newer_format_version(model_bytes):
    with pytest.raises(DamagedModel, match="Upgrade"):
        load_model(rewrite_member(model_bytes, "manifest.json", lambda text: json.dumps({"format": 99})))


def test_load_rejects_model_whose_probe_outputs_changed(model_bytes, monkeypatch):
    original = Scaling.transform
    monkeypatch.setattr(Scaling, "transform", lambda self, features: 1.01 * original(self, features))
    with pytest.raises(DamagedModel, match="no longer gives the predictions"):
        load_model(model_bytes)


def test_load_does_not_import_scikit_learn(model_bytes):
    script = (
        "import sys; from app.ml.model.file import load_model; load_model(sys.stdin.buffer.read());"
        "print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=model_bytes).strip() == b"False"
