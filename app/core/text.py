"""Comparison keys for text that people type, and lists of names for messages."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

_INVISIBLE = re.compile(r"[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")


def normalize_text(text: str) -> str:
    """Return the key of a column or feature, which ignores case, spacing and invisible characters."""
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold().split())


def normalize_label(text: str) -> str:
    """Return the key of a category, which also ignores a final period and a zero fraction, as in 12.0."""
    return re.sub(r"(?<=\d)[.,]0{1,2}$|\.$", "", normalize_text(text))


def format_names(names: Iterable[str], limit: int = 20) -> str:
    """Join the first `limit` of `names`, with an ellipsis if there are more."""
    listed = list(islice(names, limit + 1))
    return ", ".join(listed[:limit] + ["..."] * (len(listed) > limit))
