"""Escapes user text for terminals and spreadsheets."""

import re

# Control characters, line and paragraph separators, bidirectional overrides, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Also matches after a semicolon: in many European locales Excel splits there, regardless of quoting.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)


def escape_text(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_csv_cell(value: object) -> object:
    """Prefix text that a spreadsheet would evaluate as a formula with an apostrophe."""
    is_text = isinstance(value, str) and not _NUMBER.fullmatch(value)
    return _FORMULA_START.sub(r"\1'", escape_text(str(value))) if is_text else value
