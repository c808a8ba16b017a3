"""Missing cells, covariates and vector-valued samples, from the upload to the stored contents."""

import gzip
import uuid

import numpy as np
import pytest

from app.core.errors import InvalidInput, LimitExceeded
from app.core.records import LabeledRecords
from app.datasets.contents import read_contents, stage_dataset
from app.datasets.overlap import exclude_training_records
from app.datasets.parsing import labels as label_parser
from app.formats.tables import reader as tables
from app.storage.serialization import write_arrays
from tests.support.calls import build_zip

LABELS = "record,target\na,yes\nb,no\n"


@pytest.fixture
def store_dataset(tmp_path):
    def store_files(kind, labels, values=None):
        path = tmp_path / uuid.uuid4().hex
        path.write_bytes(build_zip({"labels.csv": labels} | ({"values.csv": values} if values else {})))
        staged = stage_dataset(path, kind, path.with_suffix(".staged"))
        return read_contents(staged.files[staged.sha256]), staged.summary

    return store_files


def format_table(delimiter=",", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "NaN", "?", "-", "#N/A", "NULL"])
def test_missing_marker_parses_like_empty_cell(store_dataset, marker):
    table = format_table(x=[1.5, marker, 2.5], Sex=["f", "F ", marker], target="aba")
    contents, summary = store_dataset("vector", table)
    np.testing.assert_array_equal([record.features["x"] for record in contents.records], [1.5, np.nan, 2.5])
    assert contents.labels.columns == {"Sex": ["f", "f", ""]}
    assert "'x' is missing in 1 of 3 rows" in summary.notes[0]


def test_row_counter_with_missing_cell_is_not_a_feature(store_dataset):
    table = format_table(n=[1, 2, "", *range(4, 41)], x=np.sin(np.arange(40)), target="a" * 20 + "b" * 20)
    contents, summary = store_dataset("vector", table)
    assert (contents.feature_names, summary.unused_columns) == (["x"], ["n"])


def test_further_columns_are_covariates_unless_they_identify_records(store_dataset):
    rows = np.arange(120)
    columns = {
        "record": rows,
        "Height": [f"{150 + row / 8}".replace(".", ",") for row in rows],
        "town": [f"town {row % 60}" for row in rows],
        "stage": ["1", "2", "4+"] * 40,
        "position": rows + 500,
        "Donor name": [f"Name {row // 3}" for row in rows],
        "Scan ID": rows**2,
        "remark": [f"remark {row}" for row in rows],
        "target": rows % 2,
    }
    values = format_table(record=rows, value=rows)
    contents, summary = store_dataset("sample", format_table(";", **columns), values)
    assert (summary.covariates, summary.slices) == (["Height", "town", "stage"], ["stage"])
    assert summary.unused_columns == ["position", "Donor name", "Scan ID", "remark"]
    assert list(contents.labels.unused_columns) == summary.unused_columns
    assert contents.labels.columns["Height"].tolist() == (150 + rows / 8).tolist()
    assert contents.labels.columns["stage"] == columns["stage"]


def test_release_dataset_opens_without_person_and_counter_slices(tmp_path):
    slices = {"sex": ["f", "m"] * 3, "surname": list("abcdef"), "n": list("123456")}
    labels = {"ids": list("123456"), "targets": list("ababab"), "groups": None, "slices": slices}
    header = {"kind": "vector", "generated": False, "labels": labels, "feature_names": ["x"]}
    with (tmp_path / "contents").open("wb") as file:
        write_arrays(
            file,
            header | {"sample_names": [], "files": [], "options": []},
            {"features": np.full((6, 1), 0.5)},
        )
    contents = read_contents(tmp_path / "contents")
    assert (list(contents.labels.slices), list(contents.labels.unused_columns)) == (["sex"], ["n", "surname"])
    assert dict(contents.records[0].features) == {"x": 0.5}


@pytest.mark.parametrize("chunk_chars", [20, 10_000])
@pytest.mark.parametrize("delimiter", ",;")
def test_vector_values_are_grouped_by_record_without_leaking_columns(
    store_dataset, monkeypatch, chunk_chars, delimiter
):
    monkeypatch.setattr(tables, "_CHUNK_CHARS", chunk_chars)
    vectors = np.random.default_rng(0).normal(size=(80, 3)).round(3)
    components = dict(zip("xyz", vectors.T, strict=True))
    values = format_table(delimiter, n=range(80), record="ab" * 40, **components, target=[1, 0] * 40)
    contents, summary = store_dataset("sample", LABELS, values.replace(".", "," if delimiter == ";" else "."))
    for index, record in enumerate(contents.records):
        np.testing.assert_array_equal(record.samples["values"].values, vectors[index::2])
    assert (contents.sample_columns, summary.unused_columns) == ({"values": ["x", "y", "z"]}, ["n", "target"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("record,x,y\na,1,2\nb,3,\n", "row 3: 'y' is empty"),
        ("record,x,y\na,1,2\nb,3,4\nb,x,5\n", "row 4: 'x' is 'x'"),
        ("record;x;y\na;1,5;2,5\nb;3,5;4.5\n", "row 3: 'y' is written for a decimal point"),
        ("record,height,weight\na,1,2\nb,3,4\n", "at least two numeric columns other than weight"),
    ],
)
def test_invalid_vector_values_are_rejected_with_row_and_column(store_dataset, values, message):
    with pytest.raises(InvalidInput, match=message):
        store_dataset("sample", LABELS, values)


def test_vector_dimension_limit_is_enforced(store_dataset):
    columns = {f"x{index}": [0.5, index] for index in range(4096)}
    contents, _ = store_dataset("sample", LABELS, format_table(record="ab", **columns))
    assert contents.records[1].samples["values"].values.tolist() == [list(range(4096))]
    with pytest.raises(LimitExceeded, match="4,097 numeric columns"):
        store_dataset("sample", LABELS, format_table(record="ab", **columns, y=[1, 2]))


def test_record_limit_is_enforced_before_parsing_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(label_parser, "MAX_RECORDS", 1000)
    (tmp_path / "table").write_bytes(gzip.compress(b"x,target\n" + b"1,2\n" * 2**20, 1))
    with pytest.raises(LimitExceeded, match="more than 1,000 records"):
        stage_dataset(tmp_path / "table", "vector", tmp_path / "staged")


@pytest.mark.parametrize(
    ("kind", "training", "evaluation"),
    [
        ("vector", ["x,y,target\n1,,a\n2,5,b\n"], ["id,y,x,target\np,NA,1,a\nnew,7,2,b\n"]),
        ("vector", ["color,target\nred,a\nblue,b\n"], ["id,color,target\np,Red,a\nnew,green,b\n"]),
        (
            "sample",
            [LABELS, "record,x,y\na,1,2\na,3,0\nb,5,6\n"],
            ["record,target\np,yes\nnew,no\n", "record,y,x\np,0,3\np,2,1\nnew,5,6\n"],
        ),
    ],
    ids=["missing cells", "text columns", "vectors"],
)
def test_training_records_are_excluded_from_evaluation(store_dataset, kind, training, evaluation):
    contents = store_dataset(kind, *evaluation)[0]
    data = LabeledRecords(kind, contents.records, contents.labels)
    labels = exclude_training_records(data, contents, store_dataset(kind, *training)[0])[0].labels
    assert labels.ids == ["new"]
    assert all(len(cells) == 1 for cells in labels.columns.values())
