import csv

import pytest

from app.cli.output import Output
from app.cli.results import JOB_FORMATTERS


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("a;=1+1", "a;'=1+1"),
        ("\t=1", r"\t=1"),
        ("a\n=1", r"a\n=1"),
        ("-2.5", "-2.5"),
        (-2.5, "-2.5"),
        ("Zoë, a-b", "Zoë, a-b"),
    ],
)
def test_csv_escapes_formulas(capsys, value, cell):
    Output(as_csv=True).print_result(None, [{"label": value}])
    assert list(csv.reader(capsys.readouterr().out.splitlines())) == [["label"], [cell]]


def test_table_escapes_control_characters_and_aligns_wide_characters(capsys):
    Output().print_result(None, [{"name": "\x1b[2J\u202e", "n": 1}, {"name": "日本", "n": 0.12345}])
    assert capsys.readouterr().out.splitlines() == [
        "name           n",
        r"\x1b[2J\u202e  1",
        "日本           0.123",
    ]


def test_table_prints_markup_literally_and_does_not_wrap_in_pipe(capsys):
    text = "[bold]x[/] :smile: [/nothing] " + "word " * 60 + "end"
    Output().print_result(None, [{"[red]label": text}], [text])
    assert capsys.readouterr().out == f"[red]label  {text}\n\n{text}\n"


def test_table_wraps_only_last_column_on_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    Output().print_result(
        None, [{"id": "a b " * 5 + "c", "text": "word " * 20}, {"id": "d", "text": "z" * 90}]
    )
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) == 60
    assert (output.count("word"), output.count("z"), output.count("a b")) == (20, 90, 5)


@pytest.mark.parametrize(
    ("gain", "clear", "expected"),
    [(0.1, True, "clearly beats"), (0.1, False, "does not clearly beat"), (-0.1, False, "does not beat")],
)
def test_comparison_states_whether_winner_beats_baseline(gain, clear, expected):
    test = {"gain": gain, "p_value": 0.04, "clear": clear}
    winner = {"learner": "linear", "vectorizer": "bins", "over_baseline": test, "runner_up": None}
    result = {"metric": "mae", "trivial": {"mean": 1, "std": 0}, "records": 9, "groups": 9, "winner": winner}
    _, sections = JOB_FORMATTERS["compare"](result | {"tables": [], "warnings": []})
    assert sections[1] == f"Highest ranked: linear with bins. It {expected} the baseline (p = 0.04)."
