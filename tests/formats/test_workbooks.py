"""OpenDocument sheets, and small workbooks that would expand in memory."""

import io

import pytest

from app.core.errors import InvalidInput, LimitExceeded
from app.formats.tables.workbook import read_sheets
from tests.support.datasets import open_dataset
from tests.support.loads import build_merged_ranges_workbook, build_shared_string_workbook
from tests.support.ods import build_cell, build_ods, build_row


@pytest.fixture
def read_dataset(tmp_path):
    def read_content(content):
        (tmp_path / "upload").write_bytes(content)
        with open_dataset(tmp_path / "upload", "vector") as dataset:
            return dataset

    return read_content


def test_ods_with_merged_hidden_and_repeated_cells_parses_like_csv(read_dataset):
    content = build_ods(
        '<table:table-column table:number-columns-repeated="3"/>',
        '<table:table-column table:visibility="collapse"/>',
        build_row("group", "x", "target", "leak"),
        build_row(build_cell("p", 'table:number-rows-spanned="2"'), 1.234, 5, 60),
        build_row("<table:covered-table-cell/>", 2.5, 7, 84),
        build_row("q", build_cell(3, 'table:number-columns-repeated="2"'), 36),
        build_row('<table:table-cell table:number-columns-repeated="16384"/>', repeat=1_000_000),
    )
    dataset = read_dataset(content)
    assert (dataset.labels.groups, dataset.labels.targets) == (["p", "p", "q"], ["5", "7", "3"])
    assert (dataset.feature_names, dataset.features.tolist()) == (["x"], [[1.234], [2.5], [3]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (' office:value-type="float" office:value="0"><text:p>#DIV/0!</text:p>', "row 3: 'x' is '#DIV/0!'"),
        (">", "row 3: the formula in column 1"),
    ],
)
def test_ods_formula_without_valid_value_is_rejected(read_dataset, content, message):
    cell = f'<table:table-cell table:formula="of:=1/0"{content}</table:table-cell>'
    with pytest.raises(InvalidInput, match=message):
        read_dataset(build_ods(build_row("x", "target"), build_row(1.5, "a"), build_row(cell, "b")))


@pytest.mark.parametrize(
    "row",
    [
        build_row(build_cell(1, 'table:number-columns-repeated="1000"'), repeat=1_000_000),
        build_row("x" * 30_000, repeat=100_000),
        build_row('a<text:s text:c="2000000000"/>'),
    ],
    ids=["cells", "text", "spaces"],
)
def test_ods_that_expands_past_limit_is_rejected(read_dataset, row):
    with pytest.raises(LimitExceeded):
        read_dataset(build_ods(row))


@pytest.mark.parametrize("repeat_count", [1, 20_000])
def test_long_shared_string_is_rejected_only_if_repeated_past_limit(repeat_count):
    stream = io.BytesIO(build_shared_string_workbook(repeat_count))
    if repeat_count > 1:
        with pytest.raises(LimitExceeded, match="MiB of text"):
            read_sheets(stream, "table")
    else:
        assert [len(cell) for [cell] in read_sheets(stream, "table")["Sheet"].rows] == [32_000] + [1] * 19_999


def test_repeated_merged_ranges_fill_their_column(read_dataset):
    dataset = read_dataset(build_merged_ranges_workbook())
    assert dataset.labels.groups == ["p"] + ["q"] * 2001
