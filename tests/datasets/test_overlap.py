import uuid

import numpy as np
import pytest

from app.core.records import LabeledRecords
from app.datasets.contents import read_contents, stage_dataset
from app.datasets.overlap import exclude_training_records
from tests.support.datasets import get_dataset_rules


@pytest.fixture
def find_kept_ids(tmp_path):
    def build_contents(kind, members):
        directory = tmp_path / uuid.uuid4().hex
        directory.mkdir()
        for name, text in members.items():
            (directory / name).write_text(text.replace(" ", "\n"))
        staged = stage_dataset(
            [(name, directory / name) for name in members],
            kind,
            directory / "staged",
            get_dataset_rules(kind),
        )
        return read_contents(staged.files[staged.sha256])

    def find_kept_ids(kind, training, evaluation):
        new = build_contents(kind, evaluation)
        data = LabeledRecords(kind, new.records or new.files, new.labels, new.feature_names)
        return exclude_training_records(data, new, build_contents(kind, training))[0].labels.ids

    return find_kept_ids


@pytest.mark.parametrize(
    "evaluation",
    [
        "id,b,A,target p,6,1,1 q,8,2,0 new,8,1,0",
        "id,a,extra,b,target p,1,0.5,6,1 q,2,0.7,8,0 new,1,0.1,8,0",
        "id,a,b,target p,1,6,1.0 q,2,8,0.0 new,1,8,0.0",
        "id,a,b,target p,1,6,yes q,2,8,no new,1,8,no",
    ],
    ids=["columns moved", "a further column", "decimals", "words"],
)
def test_resaved_table_is_detected_as_overlap(find_kept_ids, evaluation):
    assert find_kept_ids("vector", {"labels.csv": "a,b,target 1,6,1 2,8,0"}, {"labels.csv": evaluation}) == [
        "new"
    ]


def test_reordered_sample_is_detected_as_overlap(find_kept_ids):
    training = {
        "labels.csv": "record,target p,x q,z",
        "values.csv": "record,sample,value,weight p,s,1,1 p,s,2,3 p,t,3,1 q,s,4,1",
    }
    evaluation = {
        "labels.csv": "record,target p,x q,z new,x",
        "values.csv": "record,sample,value,weight p,t,3,1 p,s,2,3 p,s,1,1 q,s,4,1 "
        "new,s,1,3 new,s,2,1 new,t,3,1",
    }
    assert find_kept_ids("sample", training, evaluation) == ["new"]


def test_renamed_file_is_detected_despite_duplicate_training_files(find_kept_ids):
    training = {
        "labels.csv": "mesh,target a.stl,20 b.stl,20 c.stl,40",
        "a.stl": "A",
        "b.stl": "A",
        "c.stl": "C",
    }
    evaluation = {"labels.csv": "mesh,target d.stl,40 new.stl,30", "d.stl": "C", "new.stl": "N"}
    assert find_kept_ids("mesh", training, evaluation) == ["new.stl"]


def format_table(rows, id_prefix):
    lines = (f"{id_prefix}{index}," + ",".join(map(str, row)) for index, row in enumerate(rows))
    return {"labels.csv": "id,a,b,c,target " + " ".join(lines)}


@pytest.mark.parametrize("level_count", [6, 10**6])
@pytest.mark.parametrize("duplicate_count", [1, 10])
def test_overlap_is_detected_despite_duplicate_training_rows(find_kept_ids, level_count, duplicate_count):
    rows = np.random.default_rng(0).integers(level_count, size=(40, 4)).tolist()
    training = format_table(rows + rows[:duplicate_count], "old")
    assert find_kept_ids("vector", training, format_table([[-1, 0, 0, 0], *rows], "new")) == ["new0"]


def test_rows_equal_by_chance_are_not_overlap(find_kept_ids):
    training, evaluation = np.random.default_rng(0).integers(3, size=(2, 100, 4))
    assert len(find_kept_ids("vector", format_table(training, "old"), format_table(evaluation, "new"))) == 100


def test_pair_that_shares_one_file_with_training_is_overlap(find_kept_ids):
    files = {f"{name}.png": name for name in "abcdef"}
    training = {"labels.csv": "id,mobile,standard,target p,a.png,b.png,1 q,a.png,c.png,0", **files}
    evaluation = {"labels.csv": "id,mobile,standard,target r,d.png,b.png,0 new,e.png,f.png,1", **files}
    assert find_kept_ids("scan_pair", training, evaluation) == ["new"]
