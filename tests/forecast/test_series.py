import io
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.errors import InvalidInput, SamplewiseError
from app.forecast.series.cells import read_file_text
from app.forecast.series.reader import read_series


def read_single_series(text, **options):
    (series,) = read_series(text, **options).values()
    return series


def list_values(series):
    return [None if np.isnan(value) else value for value in series.values]


@pytest.mark.parametrize(
    "text",
    [
        "1636.1\n1896.25\n2150\n",
        "Population 2020\n\npeople\r\n1636,1\r\n1896,25\r\n2150\r\n\r\n",
        "1636.1\n\n1896.25\n\n2150",
        "Jan;1636,1\nFeb;1896,25\n\nMar;2150",
        "date,sales\n2020-01-31,1636.1\n2020-02-29,1896.25\n2020-03-31,2150",
        "2021-01;2150\n2020-12;1896,25\n2020-11;1636,1",
        "30.01.2020;1636,1\n31.01.2020;1896,25\n01.02.2020;2150",
        "1/1/2020\t1636.1\n1/8/2020\t1896.25\n1/15/2020\t2150",
        "11/1/2020\t1636.1\n12/1/2020\t1896.25\n1/1/2021\t2150",
        "Month\tSales\nJan-20\t1636.1\nApr-20\t1896.25\nJul-20\t2150",
        "2020 Q3;1636,1\n2020 Q4;1896,25\n2021 Q1;2150",
        "quarter,sales\n2021-Q1,2150\n2020-Q4,1896.25\n2020-Q3,1636.1",
        "2020-Q3 1636,1\n2020-Q4 1896,25\n2021-Q1 2150",
        "Quarter,Sales\nQ3 2020,1636.1\nQ4 2020,1896.25\nQ1 2021,2150",
        "time,load\n9:30,1636.1\n10:00,1896.25\n10:30,2150",
        "23:00:00 1636.1\n00:00:00 1896.25\n01:00:00 2150",
        "2020-01-31 23:00,1636.1\n2020-02-01 00:00,1896.25\n2020-02-01 01:00,2150",
        "2020-01-31T12:00:00Z,2150\n2020-01-31T11:00:00Z,1896.25\n2020-01-31T10:00:00Z,1636.1",
        "When\tLoad\n1/31/2020 11:00 am\t1636.1\n1/31/2020 12:00 PM\t1896.25\n1/31/2020 1:00 PM\t2150",
        "sales,date\n2150,2020-03-31\n1896.25,2020-02-29\n1636.1,2020-01-31",
        "1636,1;2020Q3\n1896,25;2020Q4\n2150;2021Q1",
        "1636.1,31.01.2020 10:00\n1896.25,31.01.2020 11:00\n2150,31.01.2020 12:00",
        "1,636.1\n1,896.25\n2,150",
        "1 636,1\n1 896,25\n2 150",
        "1636.1,1896.25,2150",
        "[1636.1, 1896.25, 2150]",
        "1636,1; 1896,25; 2150;",
        "1636,1 1896,25 2150",
        "1,636.1, 1,896.25, 2,150",
        "Albania\t1636.1\t1896.25\t2150",
        "1636.1,\n1896.25,\n2150",
        "Jan;1636,1\nFeb;1896,25\nMar;2150",
        "Sales 2020\nMonth,Sales\nJan,1636.1\nFeb,1896.25\nMar,2150",
        "month,sales,,\nJan,1636.1,checked,\nFeb,1896.25,,\nMar,2150,,",
        "Jan\t1,636.1\nFeb\t1,896.25\nMar\t2,150",
        "Jan\t2150\nDec\t1896.25\nNov\t1636.1",
        "September 1636.1\nOctober 1896.25\nNovember 2150",
        "Jan 2020 1636.1\nFeb 2020 1896.25\nMar 2020 2150",
        "$1,636.10\n$1,896.25\n$2,150.00",
        "Jan;1.636,10 €\nFeb;1.896,25 €\nMar;2.150,00 €",
        'month,rate\n2020-01,"163,610.0%"\n2020-02,189625%\n2020-03,215000 %',
        "date\n2020-01-01    1636.10\n2020-01-02    1896.25\n2020-01-03    2150.00\nFreq: D, dtype: float64",
        ",date,sales\n0,2020-01-01,1636.1\n1,2020-01-02,1896.25\n2,2020-01-03,2150",
        "Product,2020-01,2020-02,2020-03\nTea,1636.1,1896.25,2150",
        "2020-01;1636,1\n2020-02;1896,25\n2020-03;2150\n2020-04;\n2020-05;",
    ],
)
def test_reader_finds_values_in_any_layout(text):
    series = read_single_series(text)
    assert (series.values.tolist(), series.timeline.step) == ([1636.1, 1896.25, 2150], None)


@pytest.mark.parametrize(
    "text",
    [
        "1960,1636\n1965,1896\n1970,2150",
        "Albania\nYear;People\n1960;1636,0\n1965;1.896\n1970;2150",
        "1960  1636\n1965  1896\n1970  2150",
        "1960\t1,636.0\n1965\t1,896\n1970\t2,150",
        "1970,2150\n1965,1896\n1960,1636",
        "people,year\n1636.0,1960\n1896,1965\n2150,1970",
        "year,1960,1965,1970\nAlbania,1636,1896,2150",
        "| year | people |\n|---|---|\n| 1960 | 1636 |\n| 1965 | 1896 |\n| 1970 | 2150 |",
    ],
)
def test_years_set_step_and_first_time(text):
    series = read_single_series(text)
    assert (series.values.tolist(), series.timeline.step, series.timeline.first_time) == (
        [1636, 1896, 2150],
        5,
        1960,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.234\n2.345\n3.456", "row 1: '1.234' is ambiguous; set decimal_mark"),
        ("1,5\n2,7\n3,1", "could be one number, or a time and a value"),
        ("1960,100\n1965,120\n1975,130", "could be one number, or a time and a value"),
        ("1960;1\n1965;2\n1972;3\n1977;4", "row 3: the time '1972' follows '1965'"),
        ("2020-01-01;1\n2020-01-02;2\n2020-03-09;3", "row 3: the time '2020-03-09' follows '2020-01-02'"),
        ("2020-01;1\n2020-02;2\n2020-02;3", "row 3: the time '2020-02' occurs twice"),
        ("2020-01-30;1\n2020-01-31;2\n2020-01-32;3", "row 3: the time '2020-01-32' is neither"),
        ("year;month;sales\n2020;Dec;1\n2021;Jan;2\n2021;Feb;3", "separate columns"),
        ("1\ninf\n3", "row 2: 'value' is 'inf'"),
        ("Week 1,5\nWeek 2,6\nWeek 3,9", "the time 'Week 1' is neither"),
        ("l636\n1896\n2150", "row 1: 'value' is 'l636'"),
        ("l960;1\n1965;2\n1970;3", "row 1: 'time' is 'l960'"),
        ("1, 2,3, 4", "could separate values or mark decimals"),
        ("10;20;30\n40;55;70", "one list that was wrapped"),
        ("1;2;3\n4;5;6\n7;8;9", "columns of numbers without a header"),
        ("Jan\nFeb", "a number in a cell of its own"),
        ("Month;2020\nJan;10\nFeb;12", "row 1: '2020' could be a year in a header"),
        ("Month;2020\nJan;1900\nFeb;2100\nMar;2300", "row 1: '2020' could be a year in a header"),
        ("Jan;10\nFeb;12\nTotal;22", "row 3: this looks like a row of totals"),
        ("Jan;1O\nFeb;12\nMar;14", "row 1: 'value' is '1O'"),
        ("Jan,10,5\nFeb,12,5\nMar,14,5", "2 columns of numbers without a header"),
        ("10\n12\n\n14", "row 3: an empty row could be a missing value"),
        ("10;\n;\n14;\n16;", "row 2: an empty row could be a missing value"),
        ("2020\n10\n12\n14", "row 1: 2020 could be a year in a header"),
        ("10\n12\n14\n36", "row 4: the last value is the total"),
        ("Jan\tFeb\tMar\tMean\n10\t12\t14\t12", "row 2: the last value stands under a summary"),
        ("10;1960\n20;1961\n30;1962", "Either column"),
        ("2001;2:10\n2002;2:09\n2003;2:08", "row 1: 'value' is '2:10'"),
        ("Q1;10\nQ2;12\nQ3;14", "row 1: the time 'Q1' is neither a number nor a date"),
        ("2020-01;10\n2020-02;12\nTotal;22", "row 3: this looks like a row of totals"),
    ],
)
def test_reader_rejects_ambiguous_series_with_cause(text, message):
    with pytest.raises(InvalidInput, match=message):
        read_single_series(text)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.5;1800\n1.0;1900\n1.5;2000", [1800, 1900, 2000]),
        ("2020-01;2000\n2020-02;2001\n2020-03;2002", [2000, 2001, 2002]),
        ("2020\n2300\n2600", [2020, 2300, 2600]),
        ("Jan;1636,0\nFeb;1896,5", [1636, 1896.5]),
        ("2020.0\n10\n12", [2020, 10, 12]),
        ("1\n1\n2\n4\n8", [1, 1, 2, 4, 8]),
    ],
)
def test_reader_accepts_values_that_resemble_years_or_totals(text, values):
    assert read_single_series(text).values.tolist() == values


@given(st.text('0129.,; \t\n"-e|x\0', max_size=30))
def test_any_text_gives_bounded_values_or_error(text):
    try:
        values = np.concatenate([series.values for series in read_series(text).values()])
    except SamplewiseError as error:
        assert error.status == 422
    else:
        assert np.nanmax(np.abs(values), initial=0) <= 1e50


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1960;1\n1965;2\n1975;3\n1980;4", [1, 2, None, 3, 4]),
        ("2015\t1600\n2016\t1700\n2017\t1800\n2019\t1900\n2020\t2000", [1600, 1700, 1800, None, 1900, 2000]),
        ("1960;1\n1965;\n1970;3", [1, None, 3]),
        ("NaN\n2\n3", [None, 2, 3]),
        ("..\n12\n14", [None, 12, 14]),
        ("1,2,,4", [1, 2, None, 4]),
        ("Jan;\nFeb;12\nMar;14", [None, 12, 14]),
        ("Jan;NA\nFeb;12\nMar;14", [None, 12, 14]),
        ("Jan;10\nFeb;\nMar;14", [10, None, 14]),
        ("Apr;3\nFeb;2\nJan;1", [1, 2, None, 3]),
        ("2020-01;1\n2020-02;2\n2020-04;3", [1, 2, None, 3]),
        ("2020 Q1;1\n2020 Q2;2\n2020 Q4;3", [1, 2, None, 3]),
        ("2020.3;1\n2020.4;2\n2021.2;3", [1, 2, None, 3]),
        ("10:00;1\n11:00;2\n13:00;3", [1, 2, None, 3]),
        ("2024-12-23;1\n2024-12-24;2\n2024-12-27;3\n2024-12-30;4", [1, 2, None, None, 3, 4]),
    ],
)
def test_missing_values_and_times_become_gaps(text, expected):
    assert list_values(read_single_series(text)) == expected


@pytest.mark.parametrize(
    ("start", "frequency", "date_format", "period"),
    [
        *(
            ("2022-11-01", "MS", form, 12)
            for form in ("%Y%m", "%m.%Y", "%Y.%m", "%b %Y", "%B %Y", "%b-%y", "%d/%m/%Y", "%m/%d/%Y", "%YM%m")
        ),
        *(
            ("2024-02-20", "D", form, 7)
            for form in (
                "%Y%m%d",
                "%d.%m.%Y",
                "%d.%m.%y",
                "%m/%d/%y",
                "%d %b %Y",
                "%b %d, %Y",
                "%d-%b-%y",
                "%Y-%m-%d 00:00:00+00:00",
            )
        ),
        ("1968-06-01", "MS", "%b-%y", 12),
        ("2022-11-30", "ME", "%Y-%m-%d", 12),
        ("2022-11-30", "BME", "%Y-%m-%d", 12),
        ("2020-03-31", "QE", "%Y-%m-%d", 4),
        ("2001-07-01", "YS-JUL", "%Y-%m-%d", 1),
        ("2024-03-06", "B", "%Y-%m-%d", 5),
        ("2020-11-02", "W-MON", "%G-W%V", 52),
        ("2024-03-01 20:00", "h", "%d/%m/%Y %H:%M", 24),
        ("2024-03-21 11:00", "15min", "%m/%d/%Y %I:%M %p", 96),
    ],
)
@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
def test_dates_continue_at_their_frequency(start, frequency, date_format, period, direction):
    dates = pd.date_range(start, periods=18, freq=frequency)
    rows = [
        f"{moment.strftime(date_format)};{index + 500}"
        for index, moment in enumerate(dates[:15])
        if index != 4
    ]
    series = read_single_series("\n".join(["when;sales", *rows[::direction]]))
    assert list_values(series) == [None if index == 4 else index + 500 for index in range(15)]
    assert list(pd.to_datetime(series.timeline.list_dates(18))) == list(dates)
    assert (series.timeline.period, series.warnings) == (period, ())


@pytest.mark.parametrize("start", ["2024-03-30 20:00", "2024-10-26 20:00"])
@pytest.mark.parametrize(
    ("date_format", "timezone"), [("%Y-%m-%d %H:%M%z", None), ("%d.%m.%Y %H:%M", "Europe/Berlin")]
)
def test_hourly_series_continues_across_clock_change(start, date_format, timezone):
    dates = pd.date_range(start, periods=14, freq="h", tz="Europe/Berlin")
    text = "\n".join(f"{moment.strftime(date_format)},{index}" for index, moment in enumerate(dates[:12]))
    series = read_single_series(text, timezone=timezone)
    assert list_values(series) == list(range(12))
    assert series.timeline.list_dates(14)[-1] == dates[-1].isoformat()


@pytest.mark.parametrize(
    "text",
    [
        "12.5%\n13%\n14%",
        "12,5 %\n13 %\n14 %",
        "1;12,5%\n2;13%\n3;14%",
        "12.5%, 13%, 14%",
        "Jan 12.5%\nFeb 13%\nMar 14%",
    ],
)
def test_percentages_are_read_as_fractions(text):
    assert list_values(read_single_series(text)) == pytest.approx([0.125, 0.13, 0.14])


def test_repeated_local_hour_error_names_timezone_option():
    with pytest.raises(InvalidInput, match="occurs twice; if the clocks changed, set timezone"):
        read_series("2024-10-27 01:00;1\n2024-10-27 02:00;2\n2024-10-27 02:00;3\n2024-10-27 03:00;4")


def test_daily_dates_ignore_changing_utc_offset():
    dates = pd.date_range("2024-03-29", periods=5, tz="Europe/Berlin")
    series = read_single_series("\n".join(f"{moment},7" for moment in dates))
    assert series.timeline.list_dates(6)[-1] == "2024-04-03"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("01/01/2020;1\n01/02/2020;2\n01/03/2020;3", "read as 2020-03-01"),
        ("Mai;1\nJuni;2\nJuli;3", "first row is taken as the oldest"),
    ],
)
def test_assumed_order_of_times_gives_warning(text, warning):
    assert warning in read_single_series(text).warnings[0]


@pytest.mark.parametrize(
    ("text", "decimal_mark", "expected"),
    [
        ("2015\t12,345\n2016\t13,010", ".", [12345, 13010]),
        ("2015\t12,345\n2016\t13,010", ",", [12.345, 13.01]),
        ("1,5\n2,7\n3,1", ",", [1.5, 2.7, 3.1]),
        ("1,5\n2,7\n3,1", ".", [5, 7, 1]),
    ],
)
def test_decimal_mark_resolves_ambiguous_numbers(text, decimal_mark, expected):
    with pytest.raises(InvalidInput, match="decimal_mark") as error:
        read_series(text)
    assert (error.value.code, error.value.problems) == ("ambiguous_decimal_mark", [])
    assert list_values(read_single_series(text, decimal_mark=decimal_mark)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "month,north,south\n2020-01,1,7\n2020-02,2,\n2020-03,5,9",
        "north;south\n1;7\n2;NA\n5;9",
        "region,2018,2019,2020\nnorth,1,2,5\nsouth,7,,9",
        "region,Jan-20,Feb-20,Mar-20\nnorth,1,2,5\nsouth,7,,9",
        "id,year,y\nnorth,2018,1\nnorth,2019,2\nnorth,2020,5\nsouth,2018,7\nsouth,2019,\nsouth,2020,9",
        "day,id,y\n2020-01-01,north,1\n2020-01-01,south,7\n2020-01-02,north,2\n2020-01-03,north,5\n2020-01-03,south,9\n2020-01-02,south,",
    ],
)
def test_table_with_several_series_is_split_by_name(text):
    assert {name: list_values(series) for name, series in read_series(text).items()} == {
        "north": [1, 2, 5],
        "south": [7, None, 9],
    }
    assert list_values(read_single_series(text, column="south")) == [7, None, 9]


def test_workbook_gives_dates_and_omits_hidden_column():
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for row in [
        ["Sales report"],
        [],
        ["month", "old", "sales"],
        *([date(2023, month, 1), 9, month + 0.125] for month in (1, 2, 3)),
    ]:
        workbook.active.append(row)
    workbook.active.column_dimensions["B"].hidden = True
    workbook.save(content)
    series = read_single_series(read_file_text(content.getvalue())[0])
    assert (list_values(series), series.timeline.list_dates(4)[-1]) == ([1.125, 2.125, 3.125], "2023-04-01")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_csv_file_is_decoded(encoding):
    text = read_file_text("Jahr;Erlös\r\n2020;1,5 €\r\n2021;2,5 €\r\n".encode(encoding))[0]
    assert list_values(read_series(text)["Erlös"]) == [1.5, 2.5]
