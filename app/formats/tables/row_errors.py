"""Collects the errors of a table's rows, so that one response can list all of them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from app.core.errors import InvalidInput

if TYPE_CHECKING:
    from app.core.records import IndexArray

MAX_LISTED = 100
# Prevents a cause that affects every row from displacing the other causes.
MAX_LISTED_PER_CAUSE = 20
_MAX_ERRORS_IN_DETAIL = 3
_MAX_QUOTED_CHARS = 80


def quote_text(text: str) -> str:
    """Return user `text` for an error message: truncated, with control characters escaped."""
    return repr(text if len(text) <= _MAX_QUOTED_CHARS else text[:_MAX_QUOTED_CHARS] + "...")


class RowErrors:
    def __init__(self) -> None:
        self._listed: list[tuple[str, int, str]] = []
        self.count = 0

    def add_error(self, file: str, row: int | None, cause: str) -> None:
        self.count += 1
        if len(self._listed) < MAX_LISTED:
            self._listed.append((file, row or 0, cause))

    def add_errors(self, file: str, indices: IndexArray, describe: Callable[[int], tuple[int, str]]) -> None:
        """Add one error per index. `describe` returns the row and cause of each listed error."""
        for index in indices[:MAX_LISTED_PER_CAUSE].tolist():
            self.add_error(file, *describe(index))
        self.count += max(0, len(indices) - MAX_LISTED_PER_CAUSE)

    def list_errors(self) -> list[str]:
        return [
            f"{file}, row {row}: {cause}" if row else f"{file}: {cause}"
            for file, row, cause in sorted(self._listed, key=lambda error: error[:2])
        ]

    def raise_if_any(self) -> None:
        if not (lines := self.list_errors()):
            return
        detail = ". ".join(lines[:_MAX_ERRORS_IN_DETAIL])
        if self.count > _MAX_ERRORS_IN_DETAIL:
            detail += f". There are {self.count:,} errors in total"
        if self.count > len(lines):
            lines.append(f"and {self.count - len(lines):,} more")
        raise InvalidInput(f"{detail}.", problems=lines)
