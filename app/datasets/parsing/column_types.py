"""Infers the type of a column of text cells from its header and values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from app.core.privacy import is_person_column
from app.core.text import normalize_label
from app.formats.tables.numerals import MISSING, NOT_AVAILABLE, NUMBER

# Intended as a number, whether or not it parses: also 12 mm, 45%, <0.1, (3.5) and $20.
_NUMBER_LIKE = (
    r"^[-+\u2212\u2013(<>~\p{Sc} ]*[\d.,\uff0e'\u2019\s]*\d[.,]?(?:[eE][-+]?\d+)?"
    r"(?:\s?[-%)\u00b0\p{Sc}]|\s\pL{1,5}|[kcm\u00b5]?[mg])?$"
)
_DATE = r"^\d{1,2}\.\d{1,2}\.(?:\d\d){1,2}$"
# A target with more distinct numbers is numeric, and any text in it is a typo.
_MAX_NUMBERED_CLASSES = 10
_INFERENCE_CELL_COUNT = 2000
# A column is numeric without further inspection if this many cells are plain numbers.
_PROBE_CELL_COUNT = 50
_PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
# With fewer distinct values, a column such as `donor` is a category unless its header says id or number.
_MIN_PERSON_COUNT = 5
_PERSON_KEY = re.compile(
    r"(?:person|individual|subject|patient|participant|donor|group)"
    r"[ _.-]*(?:(id|n[or]\.?|number|#)|code|name)?"
)
# Matches Sample ID, sample_id and sampleId, but not acid.
_ID_HEADER = re.compile(r"(?i:(?:^|[ _.-])id)$|[a-z]I[Dd]$")
_COUNTER_KEY = re.compile(r"(?:.* )?(?:index|row|n[or]\.?|number|#)")


def unify_spellings(texts: Sequence[str], key: Callable[[str], object] = normalize_label) -> list[str]:
    """Replace each of `texts` by the most frequent one with the same `key`."""
    canonical: dict[object, str] = {}
    spellings = {text: canonical.setdefault(key(text), text) for text, _ in Counter(texts).most_common()}
    return list(map(spellings.__getitem__, texts))


def has_fractions(cells: pl.Series) -> bool:
    return bool(cells.str.contains(r"^-?\d*[.,]\d+$").any())


def is_person_id_column(cells: pl.Series) -> bool:
    """Return whether `cells`, named by their column key, identify people, even if by number."""
    match = _PERSON_KEY.fullmatch(cells.name)
    if match and match[1]:
        return cells.drop_nulls().n_unique() >= 2
    return bool(match) and not has_fractions(cells) and cells.drop_nulls().n_unique() >= _MIN_PERSON_COUNT


def is_id_column(cells: pl.Series, header: str) -> bool:
    """Return whether the column is an id or a row number, which leaks the target of a sorted table."""
    if _COUNTER_KEY.fullmatch(cells.name):
        numbers = cells.drop_nulls().cast(pl.Int64, strict=False)
        return not numbers.has_nulls() and numbers.is_sorted() and numbers.n_unique() == len(numbers)
    return bool(_ID_HEADER.search(header)) and not has_fractions(cells)


def is_feature_column(cells: pl.Series, header: str) -> bool:
    """Return whether most values are intended as numbers, and are not ids. `007` is a code."""
    cells = cells.drop_nulls() if cells.has_nulls() else cells
    if cells.is_empty() or is_id_column(cells, header) or is_person_id_column(cells):
        return False
    if is_person_column(header) and not has_fractions(cells) and cells.n_unique() >= _MIN_PERSON_COUNT:
        return False
    probe = cells.gather_every(len(cells) // _PROBE_CELL_COUNT + 1).to_list()
    if all(map(str.isdecimal, probe)) and cells.str.contains(r"^0\d").any():
        return not cells.str.contains(r"^\d+$").all()
    if all(map(_PLAIN_NUMBER.fullmatch, probe)):
        return True
    subset = cells.gather_every(len(cells) // _INFERENCE_CELL_COUNT + 1)
    values = subset.filter(~subset.str.contains(MISSING))
    return 2 * len(_filter_number_like_cells(values)) >= len(values) > 0


def parse_categories(cells: pl.Series) -> list[str]:
    """Return the cells as NFC text, with "" for an empty cell or a marker such as NA."""
    return cells.str.replace(NOT_AVAILABLE, "").str.normalize("NFC").fill_null("").to_list()


def is_numeric_target(cells: pl.Series) -> bool:
    """Return whether the targets are intended as numbers. Classes such as 1, 2, 3 and `4+` are not."""
    values = cells.filter(~cells.str.contains(MISSING))
    numbers = _filter_number_like_cells(values)
    if 2 * len(numbers) <= len(values):
        return False
    words = values.filter(~values.str.contains(NUMBER))
    return numbers.n_unique() > _MAX_NUMBERED_CLASSES or words.n_unique() == len(words)


def _filter_number_like_cells(cells: pl.Series) -> pl.Series:
    return cells.filter(cells.str.contains(_NUMBER_LIKE) & ~cells.str.contains(_DATE))
