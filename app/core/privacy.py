"""Disclosure control for slices: reported metrics must not describe identifiable people."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from app.core.records import Float64Array, IndexArray

MIN_SLICE_GROUPS = 5
MAX_SLICE_VALUES = 50
# Each column is compared with all earlier ones, and adds up to 25 KB to a model's card.
MAX_SLICE_COLUMNS = 32
OTHER_SLICE_VALUE = "(other)"

_PERSON = r"(?:person|individual|subject|patient|participant|donor|decedent|deceased|cadaver)(?:'?s)?"
_NAME = r"(?:full|first|last|given|family|sur|fore)? ?names?|initials"
_IDENTIFIER = rf"(?:{_NAME}|id|identifier|n[or]|number|#|code)"
_PERSON_HEADER = re.compile(rf"{_NAME}|(?:{_IDENTIFIER} ?(?:of )?(?:the )?)?{_PERSON} ?{_IDENTIFIER}?")


def is_person_column(header: str) -> bool:
    """Return whether `header` denotes people (`donor name`), as opposed to an attribute (`donor sex`)."""
    return bool(_PERSON_HEADER.fullmatch(re.sub(r"[ _.:()-]+", " ", header.casefold()).strip()))


def anonymize_slices(
    slices: Mapping[str, Sequence[str]], groups: Sequence[Hashable], max_columns: int = MAX_SLICE_COLUMNS
) -> dict[str, list[str]]:
    """Return the columns of `slices` that may be reported. They and `groups` have one item per record.

    Every returned value covers at least `MIN_SLICE_GROUPS` groups. A column is omitted if it names people,
    or if subtracting it from an earlier column would isolate fewer groups than that. At most the first
    `max_columns` others are returned.
    """
    reported: dict[str, list[str]] = {}
    for name, original in slices.items():
        if len(reported) == max_columns:
            break
        values = _pool_rare_values(original, groups)
        if is_person_column(name) or set(values) == {OTHER_SLICE_VALUE}:
            continue
        if not any(
            _has_small_remainder(values, earlier, groups) or _has_small_remainder(earlier, values, groups)
            for earlier in reported.values()
        ):
            reported[name] = values
    return reported


def _collect_by_value(values: Sequence[str], items: Sequence[Hashable]) -> dict[str, set[Hashable]]:
    collected = defaultdict(set)
    for value, item in zip(values, items, strict=True):
        collected[value].add(item)
    return collected


def _pool_rare_values(values: Sequence[str], groups: Sequence[Hashable]) -> list[str]:
    """The pool absorbs values until it reaches the minimum too, because it equals the total less the rest."""
    members = _collect_by_value(values, groups)
    pool = members.pop(OTHER_SLICE_VALUE, set())
    for value in sorted(members, key=lambda value: (len(members[value]), value)):
        is_rare = len(members[value]) < MIN_SLICE_GROUPS or len(members) + bool(pool) > MAX_SLICE_VALUES
        if is_rare or 0 < len(pool) < MIN_SLICE_GROUPS:
            pool |= members.pop(value)
    return [value if value in members else OTHER_SLICE_VALUE for value in values]


def _has_small_remainder(outer: Sequence[str], inner: Sequence[str], groups: Sequence[Hashable]) -> bool:
    """Return whether a value of `outer`, less the values of `inner` nested in it, has too few groups."""
    parents = _collect_by_value(inner, outer)
    rows = [row for row, value in enumerate(inner) if len(parents[value]) > 1]
    remainders = _collect_by_value([outer[row] for row in rows], [groups[row] for row in rows])
    return any(len(remainder) < MIN_SLICE_GROUPS for remainder in remainders.values())


def merge_small_bands(edges: Float64Array, targets: Float64Array, groups: IndexArray) -> Float64Array:
    """Drop inner `edges` until each band has at least `MIN_SLICE_GROUPS` groups, or one band is left."""
    while len(edges) > 2:
        numbers = edges[1:-1].searchsorted(targets, side="right")
        counts = [len(np.unique(groups[numbers == number])) for number in range(len(edges) - 1)]
        smallest = int(np.argmin(counts))
        if counts[smallest] >= MIN_SLICE_GROUPS:
            break
        previous, _, following = [np.inf, *counts, np.inf][smallest : smallest + 3]
        edges = np.delete(edges, smallest + int(following < previous))
    return edges
