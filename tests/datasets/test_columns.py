"""Columns that would leak the target or corrupt it: row counters, hidden columns, formulas and ages."""

import io
import zipfile

import numpy as np
import openpyxl
import pytest

from app.core.errors import InvalidInput
from tests.support.calls import build_zip
from tests.support.datasets import open_dataset

RNG = np.random.default_rng(0)
ROWS = np.arange(60)
COUNTERS = {
    "ascending": ROWS + 1,
    "descending": 60 - ROWS,
    "offset": ROWS + 20240001,
    "step 10": ROWS * 10,
    "written as floats": ROWS + 1.0,
    "gapped": RNG.integers(1, 6, 60).cumsum(),
    "shuffled": RNG.permutation(60),
    "shuffled and gapped": RNG.permutation(90)[:60],
    "one block per class": ROWS + 5000 * (ROWS >= 30),
    "one duplicate": np.maximum(ROWS, 1),
    "short": ROWS[:6],
}
MEASUREMENTS = {
    "sorted ages": np.sort(RNG.integers(18, 90, 60)),
    "sorted distinct masses": np.sort(RNG.choice(20000, 60, replace=False)),
    "hour of day": ROWS % 24,
    "dose levels": ROWS // 3 * 10,
    "fractional grid": ROWS / 4,
}


@pytest.fixture
def read_dataset(tmp_path):
    def read(content, kind="vector"):
        (tmp_path / "upload").write_bytes(content)
        with open_dataset(tmp_path / "upload", kind) as dataset:
            return dataset

    return read


def build_table(values):
    rows = (f"{value},{np.sin(row):.4f},{2 * row // len(values)}" for row, value in enumerate(values))
    return "\n".join(["value,x,target", *rows]).encode()


def build_workbook(rows, hidden=(), replacements=()):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "=1+1"])
    sheet = workbook.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    for start, end in hidden:
        sheet.column_dimensions.group(start, end, hidden=True)
    workbook.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in replacements:
        assert any(old in xml for xml in members.values())
        members = {name: xml.replace(old, new) for name, xml in members.items()}
    return build_zip(members)


def build_formula_workbook(first, second, *replacements):
    """`first` and `second` are the XML of the cached values of two formulas."""
    rows = [["x", "target"], [0.5, 7], [1.5, "=A3"], [2.5, "=A4"]]
    values = [("A3</f><v></v>", f"A3</f>{first}"), ("A4</f><v></v>", f"A4</f>{second}")]
    return build_workbook(
        rows, replacements=[("<v />", "<v></v>")] * (not openpyxl.LXML) + [*values, *replacements]
    )


@pytest.mark.parametrize("name", COUNTERS)
def test_row_counter_is_not_a_feature(read_dataset, name):
    dataset = read_dataset(build_table(COUNTERS[name]))
    assert (dataset.feature_names, dataset.features.shape[1], dataset.labels.slices) == (["x"], 1, {})
    assert "'value' counts the rows" in dataset.notes[0]


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurement_remains_a_feature(read_dataset, name):
    assert read_dataset(build_table(MEASUREMENTS[name])).feature_names == ["value", "x"]


def test_table_with_only_a_row_counter_is_rejected(read_dataset):
    with pytest.raises(InvalidInput, match="'n' counts the rows"):
        read_dataset(b"n,target\n1,a\n2,a\n3,b\n4,b\n5,b\n")


def test_hidden_columns_are_unused_unless_they_have_a_role(read_dataset):
    rows = [["x", "leak", "formula", "group", "target"], [0.5, 12, "=E2", "a", 1], [1.5, 24, "=E3", "b", 2]]
    dataset = read_dataset(build_workbook(rows, hidden=[("B", "D")]))
    assert (dataset.feature_names, dataset.labels.groups, dataset.labels.slices) == (["x"], ["a", "b"], {})
    assert "'leak' is hidden" in dataset.notes[0]


@pytest.mark.parametrize("value", ["", "<v></v>", "<v>0</v>"])
def test_uncalculated_formulas_are_rejected(read_dataset, value):
    with pytest.raises(InvalidInput, match=r"row 3: the formula in column 2 .* never calculated: 2\."):
        read_dataset(build_formula_workbook(value, value))


@pytest.mark.parametrize(("second", "replacements"), [(3, []), (0, [(' fullCalcOnLoad="1"', "")])])
def test_formula_calculated_as_zero_is_accepted(read_dataset, second, replacements):
    dataset = read_dataset(build_formula_workbook("<v>0</v>", f"<v>{second}</v>", *replacements))
    assert dataset.labels.numeric_targets.tolist() == [7, 0, second]


@pytest.mark.parametrize(
    ("column", "age", "person", "message"),
    [
        ("group", -1, "c", "row 4: 'target' is -1; an age must be 0 to 125"),
        ("group", 1954, "c", "row 4: 'target' is 1954"),
        ("group", 52, "B", "row 4: the person 'b' has two ages, 125 and 52"),
        ("donor id", 52, "b", "row 4: the person 'b' has two ages"),
        ("remark", 52, "b", "row 4: the person '2-L' has two ages"),
    ],
)
def test_mesh_dataset_with_invalid_age_is_rejected(read_dataset, column, age, person, message):
    labels = f"mesh,target,{column}\n1-L,0,a\n2-L,125,b\n2-R,{age},{person}\n"
    with pytest.raises(InvalidInput, match=message) as caught:
        read_dataset(build_zip({"labels.csv": labels, **dict.fromkeys(["1-L", "2-L", "2-R"], "x")}), "mesh")
    assert len(caught.value.problems) == 1
