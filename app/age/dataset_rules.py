"""The columns of a `mesh` dataset: scan options, the person of each scan, and valid ages."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from app.core.errors import InvalidInput
from app.core.extractor import DatasetRules
from app.core.records import Labels
from app.formats.meshes.options import ScanOptions
from app.formats.meshes.sites import SITES, parse_site
from app.formats.tables.row_errors import quote_text

MAX_AGE_YEARS = 125
_SIDE_IN_PATH = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:[lr]t?|left|right|sin(?:ister)?|dex(?:ter)?|dx)(?![A-Za-z])"
)
_MESH_SUFFIX = re.compile(r"(?i)\.(?:stl|ply|obj|off|glb|3mf)$")


def normalize_options(options: Mapping[str, str]) -> dict[str, str]:
    parsed = ScanOptions.parse(options)
    face = ",".join(f"{number:.10g}" for number in parsed.face or ())
    return {key: face if key == "face" else str(getattr(parsed, key)) for key in options}


def is_option_column(name: str, cells: Sequence[str]) -> bool:
    """A `site` column may list excavations and a `face` column scores. They then remain slices."""
    if name == "face":
        return any(len(cell.replace(",", " ").split()) == 3 for cell in cells)
    sites = {parse_site(cell) for cell in cells} if name == "site" else {name}
    if len(sites) > 1:
        raise InvalidInput(
            f"The column 'site' must name the same anatomical site in every row, one of: {', '.join(SITES)}."
        )
    return None not in sites


def infer_people(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Return, for each row, the path of the first scan of its person.

    Scans are of one person if their paths differ only in side, case and format, or if a left and a right
    scan with the same target are in consecutive rows.
    """
    first_paths: dict[str, str] = {}
    people = [
        first_paths.setdefault(_SIDE_IN_PATH.sub("", _MESH_SUFFIX.sub("", path)).casefold(), path)
        for path in (row.get("mesh", "") for row in rows)
    ]
    counts = Counter(people)
    for index in range(1, len(rows)):
        previous, current = rows[index - 1 : index + 1]
        if (
            {previous.get("side"), current.get("side")} == {"left", "right"}
            and previous["target"] == current["target"]
            and counts[people[index - 1]] == counts[people[index]] == 1
        ):
            people[index] = people[index - 1]
            counts[people[index]] += 1
    return people


def find_age_errors(labels: Labels) -> Iterator[tuple[int, str]]:
    """Yield the row index and cause of each impossible or contradictory age. NaN is ignored."""
    if (ages := labels.numeric_targets) is None:
        return
    first_ages: dict[str, float] = {}
    for index in np.flatnonzero(np.isfinite(ages)).tolist():
        age, person = ages[index], labels.groups[index] if labels.groups else ""
        if not 0 <= age <= MAX_AGE_YEARS:
            yield index, f"'target' is {age:g}; an age must be 0 to {MAX_AGE_YEARS} years"
        elif person and (first_age := first_ages.setdefault(person, age)) != age:
            cause = f"the person {quote_text(person)} has two ages, {first_age:g} and {age:g}"
            yield index, f"{cause}; correct 'target', or give each person a distinct 'group'"


DATASET_RULES = DatasetRules(
    file_columns=("mesh",),
    option_columns=("side", "units", "crop", "face", "site"),
    is_option_column=is_option_column,
    normalize_options=normalize_options,
    # One scan may contain both sides of a pelvis, each with its own crop.
    identifying_options=("crop",),
    infer_people=infer_people,
    find_label_errors=find_age_errors,
)
