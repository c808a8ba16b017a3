"""Patterns for written numbers: a decimal point or comma, with optional thousands separators."""

import re

THOUSANDS_SPACES = " '\u2019\u00a0\u202f\u2009"
# Typographic minus signs, and the full-width forms that East Asian keyboards type.
HOMOGLYPHS = {"\u2212": "-", "\u2013": "-"} | {chr(ord(char) + 0xFEE0): char for char in "0123456789.,+-"}
# In 1.234 and 1,234 the mark can be a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def _build_number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{thousands}][0-9]{{3}})+|(?:[{THOUSANDS_SPACES}][0-9]{{3}})+)"
    digits = rf"(?:(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[+-]?{digits}(?:[eE][+-]?[0-9]+)?$"


WITH_POINT = _build_number_pattern(".", ",")
WITH_COMMA = _build_number_pattern(",", ".")
NUMBER = f"{WITH_POINT}|{WITH_COMMA}"
# Common markers of a missing value.
MISSING = r"(?i)^(?:n/?a|nan|null|[+-]?inf(?:inity)?|[-?\u2013\u2014]|\.+|#[a-z/0]+[!?]|#n/a)$"
# The markers that stand for an empty cell, as opposed to infinity or a failed formula.
NOT_AVAILABLE = r"(?i)^(?:#?n/?a|<na>|nan|null|[-?\u2013\u2014]|\.+)$"
SUMMARY_WORDS = r"(?i)^(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|average|mean):?$"
_NUMBER_REGEX, _HOMOGLYPH_TABLE = re.compile(NUMBER), str.maketrans(HOMOGLYPHS)


def is_number(text: str) -> bool:
    return bool(_NUMBER_REGEX.match(text if text.isascii() else text.translate(_HOMOGLYPH_TABLE)))


def format_unambiguous_float(number: float) -> str:
    """Return text that parses as `number` whatever the file's decimal mark."""
    text = repr(number).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and re.match(AMBIGUOUS_NUMBER, text) else text
