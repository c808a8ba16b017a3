"""Writes tables, CSV and JSON to stdout, and messages and progress to stderr. All user text is escaped."""

import csv
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import typer
from pydantic import BaseModel
from rich.cells import cell_len, set_cell_size

from app.core.escaping import escape_csv_cell, escape_text

type Json = Mapping[str, Any]
type Sections = list[Sequence[Json] | str]

_MIN_WRAP_WIDTH = 30
_LOG_INTERVAL_SECONDS = 10


def print_stderr(*lines: str) -> None:
    sys.stderr.writelines(f"{escape_text(line)}\n" for line in lines)


def dump_response(response: BaseModel) -> Json:
    return response.model_dump(mode="json", exclude_unset=True, by_alias=True)


def select_fields(source: Json, *keys: str) -> dict[str, Any]:
    return {key: source.get(key) for key in keys}


def format_reference(subject: Json | None) -> str | None:
    """Format a model or dataset as `name@version`."""
    if not subject:
        return None
    return f"{subject['name']}@{subject['version']}" if subject["version"] else str(subject["name"])


@dataclass(frozen=True)
class Output:
    as_json: bool = False
    as_csv: bool = False

    def __post_init__(self) -> None:
        if self.as_json and self.as_csv:
            raise typer.BadParameter("they are mutually exclusive", param_hint="--json and --csv")

    def print_result(self, response: object, rows: Sequence[Json], sections: Sections | None = None) -> None:
        """Print `response` as JSON, `rows` as CSV, or `rows` as a table followed by `sections`."""
        if self.as_json:
            print(json.dumps(response, indent=2))
        elif self.as_csv:
            _print_csv(rows)
            print_stderr(*(section for section in sections or () if isinstance(section, str)))
        else:
            print(_render_table(rows)) if rows else print_stderr("Nothing to list.")
            for section in filter(None, sections or ()):
                print(f"\n{escape_text(section) if isinstance(section, str) else _render_table(section)}")

    def print_list(self, items: Iterable[BaseModel], limit: int, build_row: Callable[[Json], Json]) -> None:
        """Print the first `limit` items, and a notice if there are more."""
        entries = list(map(dump_response, islice(items, limit + 1)))
        if len(entries) > limit:
            print_stderr(f"Showing the newest {limit:,} entries. Increase --limit for more.")
        self.print_result(entries[:limit], list(map(build_row, entries[:limit])))


def _list_columns(rows: Sequence[Json]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _print_csv(rows: Sequence[Json]) -> None:
    if columns := _list_columns(rows):
        lines: list[Iterable[object]] = [columns, *(map(row.get, columns) for row in rows)]
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(escape_csv_cell, line) for line in lines)


def _render_table(rows: Sequence[Json]) -> str:
    """Omit empty columns and transpose a single row. On a terminal, wrap only the last column."""
    columns = [name for name in _list_columns(rows) if any(row.get(name) not in (None, "") for row in rows)]
    lines = [list(map(_format_cell, line)) for line in (columns, *(map(row.get, columns) for row in rows))]
    if len(rows) == 1:
        lines = list(map(list, zip(*lines, strict=True)))
    # Rich's `Table` takes a millisecond for each row.
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)][:-1]
    last_cells = [line[-1] for line in lines]
    if sys.stdout.isatty() and (width := shutil.get_terminal_size().columns - sum(widths)) >= _MIN_WRAP_WIDTH:
        last_cells = [_wrap_text(cell, width, sum(widths)) for cell in last_cells]
    return "\n".join(
        ("".join(map(set_cell_size, line, widths, strict=False)) + last_cell).rstrip()
        for line, last_cell in zip(lines, last_cells, strict=True)
    )


def _wrap_text(text: str, width: int, indent: int) -> str:
    """Wrap `text` at `width` terminal cells, and indent each line after the first by `indent`."""
    if cell_len(text) <= width:
        return text
    from rich.console import Console
    from rich.text import Text

    lines = Text(text).wrap(Console(), width, overflow="fold")
    return f"\n{' ' * indent}".join(line.plain.rstrip() for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        value = f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    return "" if value is None else escape_text(str(value))


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function of `(stage, done, total)` that updates a bar on a terminal, or else logs a line."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    is_terminal, logged_stage, logged_time = sys.stderr.isatty(), "", 0.0
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not is_terminal)
    task = bar.add_task("", visible=False)

    def update_progress(stage: str, done: int, total: int) -> None:
        nonlocal logged_stage, logged_time
        line = f"{stage} {done:,} of {total:,}" if total else f"{stage} {done:,}" if done else stage
        bar.update(task, description=escape_text(line), completed=done, total=total or 1, visible=True)
        if not is_terminal and (
            stage != logged_stage or time.monotonic() - logged_time > _LOG_INTERVAL_SECONDS
        ):
            logged_stage, logged_time = stage, time.monotonic()
            print_stderr(line)

    with bar:
        yield update_progress
