import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import InvalidInput, SamplewiseError
from app.formats.tables import reader as tables
from app.formats.tables.delimited import read_csv_blocks
from app.formats.tables.row_errors import RowErrors
from tests.support.datasets import open_dataset

CLEAN = """record,target,group,length,width,sex
007,21.5,Zoë,1.25,1200.5,male
008,30.25,Zoë,2.5,3400,female
009,41,b,3.125,15.75,male
010,55.5,c,-4.75,2500,female
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
LABELS = "record,target\n007,yes\n7,no\n"


@pytest.fixture
def read_dataset(tmp_path):
    def read_dataset(kind, content=None, **files):
        path = tmp_path / "upload"
        if files:
            with zipfile.ZipFile(path, "w") as archive:
                for name, text in files.items():
                    archive.writestr(name.replace("_", "."), text)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_dataset(path, kind) as dataset:
            return dataset

    return read_dataset


def collect_errors(read_dataset, *args, **files):
    with pytest.raises(SamplewiseError) as caught:
        read_dataset(*args, **files)
    return caught.value.problems or [caught.value.detail]


def build_workbook(*merged, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_typed_rows():
    header, *rows = csv.reader(CLEAN.splitlines())
    return [header, *([r[0], float(r[1]), r[2], float(r[3]), float(r[4]), r[5]] for r in rows)]


FILE_VARIANTS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200,5", "1.200,5").replace("3400", "3.400"),
    "thousands spaces": SEMICOLONS.replace("1200,5", "1\u00a0200,5"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("3400", '"3,400"'),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "wrapped header": CLEAN.replace("length", '"\nlength"'),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Targets, 2024; by group\n\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n009", "\n\n ,,,,,\n009") + "\n\n",
    "header case": CLEAN.replace("record,target,group", " Record,TARGET ,Group"),
    "spaces and quotes": CLEAN.replace(",male", ', "male"').replace(",1.25", ", 1.25 "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "decomposed accent": CLEAN.replace("Zoë", "Zoe\u0308", 1),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "row numbers": "".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines(True))),
    "invisible characters": CLEAN.replace("group", "group\u200b").replace("008,30.25,", "008,30.25,\ufeff"),
    "merged cells": build_workbook("C2:C3", Data=build_typed_rows()),
    "merged header": build_workbook(
        "A1:A2", "B1:B2", Data=[build_typed_rows()[0], [], *build_typed_rows()[1:]]
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "workbook": build_workbook(Notes=[["About"]], Data=[["A title"], [], *build_typed_rows()]),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_parses_like_clean_file(read_dataset, variant):
    dataset = read_dataset("vector", FILE_VARIANTS[variant])
    assert dataset.labels.ids == ["007", "008", "009", "010"]
    assert dataset.labels.numeric_targets.tolist() == [21.5, 30.25, 41, 55.5]
    assert dataset.labels.groups == ["Zoë", "Zoë", "b", "c"]
    assert dataset.labels.slices == {"sex": ["male", "female", "male", "female"]}
    assert dataset.feature_names == ["length", "width"]
    assert dataset.features.tolist() == [[1.25, 1200.5], [2.5, 3400], [3.125, 15.75], [-4.75, 2500]]


def test_semicolon_delimiter_is_detected_despite_comma_in_header(read_dataset):
    dataset = read_dataset("vector", "target;length, mm;width, mm\na;1,5;2,25\nb;3,5;4,75\n")
    assert dataset.feature_names == ["length, mm", "width, mm"]
    assert dataset.features.tolist() == [[1.5, 2.25], [3.5, 4.75]]


@pytest.mark.parametrize(
    ("text", "first_feature"),
    [
        ("target,x\na,1.234\nb,5.678\n", 1.234),
        ("target;x;y\na;1.234;0,5\nb;5.678;2\n", 1234),
        ("target;x;y\na;1.234;0.5\nb;5.678;2\n", 1.234),
        ("target;x\na;1,234\nb;0,678\n", 1.234),
        ('target,x,y\na,"1,234",0.5\nb,12,1\n', 1234),
        (build_workbook(Data=[["target", "x", "y"], ["a", 1.234, "0,5"], ["b", 2.345, "1,5"]]), 1.234),
    ],
    ids=range(6),
)
def test_ambiguous_decimal_mark_is_resolved_from_other_cells(read_dataset, text, first_feature):
    assert read_dataset("vector", text).features[0, 0] == first_feature


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("target;x\na;1.234\nb;5\n", "row 2: 'x' is 1.234, which could be 1.234 or 1234"),
        ('target,x\na,"1,234"\nb,5\n', "row 2: 'x' is 1,234, which could be"),
        ("target;x\na;1,5\nb;2,5\na;3.5\n", "row 4: 'x' is written for a decimal point"),
        ("target;x\n" + "a;1.5\nb;2.5\n" * 5 + "a;3,125\n", "row 12: 'x' is 3,125, which would be 3125"),
        (CLEAN.replace("3.125", "3.l25"), "row 4: 'length' is '3.l25'"),
        (CLEAN.replace("41", "4l"), "row 4: 'target' is '4l'"),
        (CLEAN.replace("3.125", "1e300"), "row 4: 'length' is '1e300', which is beyond"),
        (CLEAN.replace("3.125", "3,125"), "row 4: 7 cells under 6 headers"),
        (CLEAN.replace("009", '"009'), "row 4: a quotation mark is not closed"),
        (CLEAN.replace("width", "Length"), "two columns are 'length'"),
        (CLEAN.replace("width", ""), "row 2: a cell is in a column without a header"),
        (CLEAN + "Total,148,d,2,7,\n", "row 6: this looks like a row of totals"),
        ("target,x\n1,1\n2,2\n3,4\n6,7\n", "row 5: this looks like a row of totals"),
        ("name,target,x\na,1,1\nb,2,5\nMean,1.5,3\nSD,0.5,2\n", "row 4: this looks like a row of totals"),
        ("id,target,x\nTotal,3,6\na,1,1\nb,2,5\n", "row 2: this looks like a row of totals"),
        ("patient_id,target,x\np,a,1\n,a,2\nq,b,5\n,b,7\n", "row 3: 'patient_id' is empty"),
        ("a,1\ntarget,x\nb,2\nc,3\n", "row 1: this looks like a record"),
        ("target,x,y\na,1,12 mm\nb,2,13 mm\n", "row 2: 'y' is '12 mm'"),
        ("target,x\ncat,1\ncat,2\nCat,5\ndog,4\n", "row 4: the target 'Cat' is elsewhere 'cat'"),
        ("target,x\nyes,1\nno,2\nNA,3\n", "row 4: the target 'NA' marks a missing value"),
        ("target,x\na,1\na,2\n", "a single class"),
        ("target,group,x\na,g,1\nb,g,2\n", "too few groups"),
        ("target,x\n", "no records"),
        ("label,x\na,1\n", "names the columns target and the features; it has 'label,x'"),
        (CLEAN.encode("cp1252"), 'save it as "CSV UTF-8"'),
        (CLEAN.encode("utf-16"), 'save it as "CSV UTF-8"'),
        (build_workbook(One=build_typed_rows(), Two=build_typed_rows()), "sheets 'One' and 'Two'"),
        (
            build_workbook(Data=[["target", "x"], ["a", 1], ["b", 2], ["b", "#DIV/0!"]]),
            "row 4: 'x' is '#DIV/0!'",
        ),
    ],
    ids=range(28),
)
def test_invalid_table_is_rejected_with_row_and_cause(read_dataset, content, message):
    assert message in "\n".join(collect_errors(read_dataset, "vector", content))


@pytest.mark.parametrize(("cell", "odd", "name"), [("2.0", "1,5", "comma"), ("2,0", "1.5", "point")])
def test_inconsistent_decimal_mark_in_later_block_is_rejected(read_dataset, monkeypatch, cell, odd, name):
    monkeypatch.setattr(tables, "_CHUNK_CHARS", 100)
    values = "record;value\n" + f"7;{cell}\n007;3\n" * 100 + f"7;{odd}\n"
    assert collect_errors(read_dataset, "sample", labels_csv=LABELS, values_csv=values) == [
        f"values.csv, row 202: 'value' is written for a decimal {name}, unlike the rest of its column"
    ]


@settings(max_examples=300, deadline=None)
@given(st.text('a1 \t"é,,\n', max_size=30), st.sampled_from(",\t"))
def test_csv_blocks_match_csv_module(text, delimiter):
    errors = RowErrors()
    blocks = read_csv_blocks([text], delimiter, 3, 2, "table", errors)
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        with pytest.raises(InvalidInput, match="quotation mark"):
            list(blocks)
        return
    rows = [[cell.strip() or None for cell in [*row, "", "", ""]] for row in rows]
    expected = [(number, *row[:3]) for number, row in enumerate(rows, 2) if any(row[:3])]
    assert [row for block in blocks for row in block.rows() if any(row[1:])] == expected
    assert errors.count == sum(any(row[3:]) for row in rows)


def test_boolean_targets_are_unified_and_numbered_classes_are_kept(read_dataset):
    assert read_dataset("vector", "target,x\nyes,1\nyes,2\nYES,9\nNo,4\n").labels.targets == ["yes"] * 3 + [
        "No"
    ]
    labels = read_dataset("vector", "target,x\n1,1\n2,2\n3,3\n4+,4\n4+,7\n").labels
    assert (labels.targets[-1], labels.numeric_targets) == ("4+", None)


def test_id_and_code_columns_are_excluded_with_note(read_dataset):
    dataset = read_dataset("vector", "id,specimen,target,x\n1,007,a,0.5\n2,012,b,1.5\n")
    assert dataset.feature_names == ["x"]
    assert "'specimen' is a slice" in dataset.notes[0]


def test_index_columns_are_excluded_but_similarly_named_measurements_are_kept(read_dataset):
    header = "Sample ID,scanId,No.,index,acid,NO,heat index,target"
    dataset = read_dataset(
        "vector", f"{header}\n5,9,1,0,1,30,1.5,a\n3,8,2,1,2,10,2.5,b\n4,7,3,2,3,20,3.5,b\n"
    )
    assert dataset.feature_names == ["acid", "NO", "heat index"]


def test_class_named_average_is_not_a_totals_row(read_dataset):
    assert len(read_dataset("vector", "target,x\ngood,1\naverage,2\ngood,5\naverage,4\n")) == 4


@pytest.mark.parametrize("header", ["RecordID,GroupID", "record_id,Group-ID", "Record ID,group.id"])
def test_numeric_record_and_group_ids_are_not_features(read_dataset, header):
    dataset = read_dataset("vector", f"{header},target,x\n1,1,a,0.5\n2,2,b,1.5\n")
    assert (dataset.feature_names, dataset.labels.groups) == (["x"], ["1", "2"])


@pytest.mark.parametrize(
    ("header", "cells", "groups"),
    [("Patient ID", "aabcdeA", "aabcdea"), ("subject", "aabbccc", ""), ("sex", "aabcdea", "")],
)
def test_person_column_provides_default_groups(read_dataset, header, cells, groups):
    rows = "".join(f"{cell},{number}.5,{number % 2}\n" for number, cell in enumerate(cells))
    assert read_dataset("vector", f"{header},x,target\n{rows}").labels.groups == (list(groups) or None)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("patient", "1123455"),
        ("Subject_ID", "1122333"),
        ("Patient No.", "1122333"),
        ("donor code", "1123455"),
    ],
)
def test_numeric_person_ids_are_groups_and_not_features(read_dataset, header, cells):
    rows = "".join(f"{cell},{number}.5,{number % 2}\n" for number, cell in enumerate(cells))
    dataset = read_dataset("vector", f"{header},x,target\n{rows}")
    assert (dataset.feature_names, dataset.labels.groups) == (["x"], list(cells))


@pytest.mark.parametrize(
    ("rows", "people"),
    [
        (["1-L,30,", "2-L,40,", "1-R,30,", "2r,50,"], [0, 1, 0, 3]),
        (["left/1,30,", "left/2,40,", "Right/1,30,", "Right/2,40,"], [0, 1, 0, 1]),
        (["P1-lt,30,", "p1-rt,30,", "boneLeft,40,", "boneR,40,", "BONER,50,"], [0, 0, 2, 2, 4]),
        (["a,30,left", "b,30,right", "c,30,left", "d,40,right"], [0, 0, 2, 3]),
    ],
)
def test_left_and_right_meshes_share_inferred_group(read_dataset, rows, people):
    scans = [row.partition(",")[0] for row in rows]
    dataset = read_dataset(
        "mesh", labels_csv="\n".join(["mesh,target,side", *rows]), **dict.fromkeys(scans, "x")
    )
    assert dataset.labels.groups == [scans[first] for first in people]
    assert f"of {len(set(people))} people" in dataset.notes[-1]


def test_group_inference_ignores_mesh_format(read_dataset):
    labels = "mesh,target\n1-L.stl,30\n1-R.PLY,30\n2-L.stl,40\n"
    dataset = read_dataset("mesh", labels_csv=labels, **dict.fromkeys(["1-L.stl", "1-R.PLY", "2-L.stl"], "x"))
    assert dataset.labels.groups == ["1-L.stl", "1-L.stl", "2-L.stl"]


def test_multipart_files_resolve_by_path_and_duplicates_are_rejected(tmp_path):
    (tmp_path / "1").write_text("mesh,target\nscans/a.stl,30\nb.stl,40\n")
    (tmp_path / "2").write_text("x")
    files = [
        ("top/labels.csv", tmp_path / "1"),
        ("top/scans/a.stl", tmp_path / "2"),
        ("top/b.stl", tmp_path / "2"),
    ]
    with open_dataset(files, "mesh") as dataset:
        assert dataset.files == [{"mesh": "top/scans/a.stl"}, {"mesh": "top/b.stl"}]
    with pytest.raises(InvalidInput, match="Two files are named"), open_dataset([*files, files[1]], "mesh"):
        pass


def test_crops_of_one_mesh_share_inferred_group(read_dataset):
    labels = "mesh,target,crop\na.stl,30,0 0 0 25\na.stl,30,60 0 0 25\nb.stl,40,\n"
    assert read_dataset("mesh", labels_csv=labels, a_stl="a", b_stl="b").labels.groups == [
        "a.stl",
        "a.stl",
        "b.stl",
    ]


def test_unordered_values_are_assigned_to_record_and_sample(read_dataset):
    values = "Record;Sample;Value;Weights\n7;b;1,5;\n007;a;2;3\n7;a;4;1\n007;a;-1;0\n"
    first, second = read_dataset(
        "sample", labels_csv=LABELS, values_csv_gz=gzip.compress(values.encode())
    ).build_records()
    assert list(first.samples) == ["a"]
    assert (first.samples["a"].values.tolist(), first.samples["a"].weights.tolist()) == ([2, -1], [3, 0])
    assert (second.samples["b"].values.tolist(), second.samples["b"].weights) == ([1.5], None)


def test_error_lists_invalid_rows_of_both_tables(read_dataset):
    labels = "record,target\na,1\nb,0\na,1\n007,0\nc,\n"
    values = "record,value,weight\na,inf,1\na,1,-2\n\nb,1,0\n7,1,1\nc,1,1\nc,2,\n"
    assert collect_errors(read_dataset, "sample", labels_csv=labels, values_csv=values) == [
        "labels.csv, row 4: duplicate record 'a', already in row 2",
        "labels.csv, row 5: record '007' has no values in values.csv",
        "labels.csv, row 6: 'target' is empty",
        "values.csv, row 2: 'value' is 'inf', which is not a finite number",
        "values.csv, row 3: the weight is negative",
        "values.csv, row 5: all weights of this record's sample are zero",
        "values.csv, row 6: record '7' is not in labels.csv, which has '007'; use one spelling",
        "values.csv, row 8: no weight, though other values of this sample have one",
    ]


def test_repeated_row_error_is_truncated_with_count(read_dataset):
    problems = collect_errors(
        read_dataset, "sample", labels_csv=LABELS, values_csv="record,value\n" + "7,x\n007,x\n" * 500
    )
    assert (len(problems), problems[-1]) == (21, "and 980 more")


def test_pair_targets_and_mesh_options_are_normalized(read_dataset):
    files = {"a_jpg": "a", "b_jpg": "b"}
    pairs = "mobile,standard,target\na.jpg,b.jpg,TRUE\nb.jpg,a.jpg,no\n"
    assert read_dataset("scan_pair", labels_csv=pairs, **files).labels.targets == ["1", "0"]
    assert (
        "row 3: the target is 'maybe'"
        in collect_errors(read_dataset, "scan_pair", labels_csv=pairs.replace("no", "maybe"), **files)[0]
    )
    meshes = "mesh,target,side,units\na.jpg,30,L,\nb.jpg,40,Right,cm\n"
    assert read_dataset("mesh", labels_csv=meshes, **files).options == [
        {"side": "left"},
        {"side": "right", "units": "cm"},
    ]
    assert (
        "row 2" in collect_errors(read_dataset, "mesh", labels_csv=meshes.replace(",L,", ",up,"), **files)[0]
    )


@settings(max_examples=40, deadline=None)
@given(
    names=st.lists(
        st.text('ab"é,;\n', min_size=1).map(lambda name: f"r{name}r"), min_size=2, max_size=4, unique=True
    ),
    numbers=st.lists(st.floats(-1e40, 1e40), min_size=60, max_size=90),
    delimiter=st.sampled_from(",;\t"),
    block_chars=st.integers(1, 300),
)
def test_csv_writer_output_round_trips_for_any_chunk_size(
    tmp_path_factory, names, numbers, delimiter, block_chars
):
    directory = tmp_path_factory.mktemp("dataset")
    numbers.append(0.5)
    written = {
        "labels.csv": [("record", "target"), *((name, index) for index, name in enumerate(names))],
        "values.csv": [("record", "value"), *((names[i % len(names)], n) for i, n in enumerate(numbers))],
    }
    for name, rows in written.items():
        with (directory / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_CHUNK_CHARS", block_chars)
        with open_dataset(directory, "sample") as dataset:
            read_back = [record.samples["values"].values.tolist() for record in dataset.build_records()]
    assert read_back == [numbers[index :: len(names)] for index in range(len(names))]


def test_mutated_files_raise_only_client_errors(read_dataset):
    random = np.random.default_rng(0)
    values = b"record,sample,value,weight\n7,a,1.5,1\n007,b,2,3\n7,b,4,1\n"
    outcomes = set()
    for attempt in range(300):
        original = [CLEAN.encode(), FILE_VARIANTS["workbook"], values][attempt % 3]
        mutated = np.frombuffer(original, np.uint8).copy()
        mutated[random.integers(len(mutated), size=2)] = random.choice(list(b'\0\n",;.-e9 \xff'), 2)
        try:
            if original is values:
                read_dataset("sample", labels_csv=LABELS, values_csv=mutated.tobytes())
            else:
                read_dataset("vector", mutated.tobytes())
            outcomes.add("read")
        except SamplewiseError as error:
            outcomes.add(error.status)
    assert {"read", InvalidInput.status} <= outcomes <= {"read", 413, 415, 422}


def test_reference_values_match_csv_module(reference_data):
    directory = reference_data / "samples" / "wpp_gdp"
    with gzip.open(directory / "values.csv.gz", "rt") as file:
        expected = [
            (row["record"], float(row["value"]), float(row["weight"])) for row in csv.DictReader(file)
        ]
    with open_dataset(directory, "sample") as dataset:
        samples = zip(
            dataset.labels.ids, (record.samples["values"] for record in dataset.build_records()), strict=True
        )
        found = [(name, *pair) for name, s in samples for pair in zip(s.values, s.weights, strict=True)]
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("text", ["x,target\n42%,a\n7.5%,b\n0,b\n", "x;target\n42 %;a\n7,5\u00a0%;b\n0%;b\n"])
def test_percent_cells_parse_as_fractions(read_dataset, text):
    assert read_dataset("vector", text).features.tolist() == [[0.42], [0.075], [0]]


def test_column_of_percentages_and_plain_numbers_is_rejected(read_dataset):
    assert "mixes percentages" in collect_errors(read_dataset, "vector", "x,target\n42%,a\n43,b\n")[0]


def test_table_that_starts_with_pk_is_not_read_as_zip(read_dataset):
    assert read_dataset("vector", "PKa,target\n1.5,2\n2.5,3\n").feature_names == ["PKa"]
