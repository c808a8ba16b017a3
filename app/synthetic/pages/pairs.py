"""A labeled `scan_pair` dataset: each photo once with its own scan and once with another sheet's."""

import csv
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields, replace
from itertools import count, islice
from pathlib import Path

import numpy as np
from numpy.random import Generator

from app.synthetic.pages.layouts import LAYOUTS
from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.random_utils import choose_item
from app.synthetic.pages.scanner import ScannerSettings, simulate_scan
from app.synthetic.pages.sheets import DPI, Design, Sheet, draw_seed

# The field kinds that each single-field change applies to.
_FIELD_KINDS_BY_CASE = {
    "one-field": ("typed", "written"),
    "no-signature": ("signature",),
    "one-bubble": ("bubble",),
}
_CASES_BY_LAYOUT = {
    "form": ("refilled", "one-field", "no-signature"),
    "table": ("one-field", "refilled", "retyped"),
    "letter": ("no-signature", "one-field", "other-form"),
    "bubbles": ("one-bubble", "refilled", "one-bubble"),
    "receipt": ("refilled", "one-field", "other-form"),
}


@dataclass(frozen=True)
class Pair:
    """A row of `labels.csv`. Pairs of one `group` share a printed design."""

    mobile: str
    standard: str
    target: int
    group: str
    case: str


def write_pairs(directory: Path, pairs: int = 60, seed: int = 0, difficulty: float = 0.5) -> list[Pair]:
    """Write `pairs` pairs and their labels to `directory`.

    The first photo has default settings: `photo-001.jpg` shows `scan-001.jpg`, and `other-001.jpg` is the
    same form with other entries.
    """
    directory.mkdir(parents=True, exist_ok=True)
    rows = list(islice(_write_pair_files(directory, seed, difficulty), pairs))
    with (directory / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[field.name for field in fields(Pair)], *map(astuple, rows)])
    (directory / "GENERATED.txt").write_text(
        f"These pages, photos and scans are simulated (seed {seed}, difficulty {difficulty}). "
        "Figures measured on them say nothing certain about real documents.\n"
    )
    return rows


def generate_sheet_pair(design: Design, case: str, rng: Generator) -> tuple[Sheet, Sheet]:
    """Return two sheets that differ by `case`. A removed entry can be absent from either one."""
    sheet = Sheet.fill_randomly(design, rng)
    if case == "refilled":
        return sheet, Sheet.fill_randomly(design, rng)
    if case == "retyped":
        return sheet, replace(sheet, design=replace(design, printing=1))
    if case == "other-form":
        return sheet, Sheet.fill_randomly(Design(design.layout, draw_seed(rng)), rng)
    index = choose_item(
        rng, [index for index, field in enumerate(design.fields) if field.kind in _FIELD_KINDS_BY_CASE[case]]
    )
    entries = [draw_seed(rng), draw_seed(rng) if case == "one-field" else None]
    first_index = rng.integers(2)
    return sheet.replace_entry(index, entries[first_index]), sheet.replace_entry(
        index, entries[1 - first_index]
    )


def _write_pair_files(directory: Path, seed: int, difficulty: float) -> Iterator[Pair]:
    numbers = count(1)
    for group in count():
        rng = np.random.default_rng([seed, group])
        design = Design(list(LAYOUTS)[group % len(LAYOUTS)], draw_seed(rng))
        group_name = f"{design.layout}-{seed}-{group + 1}"
        for case in _CASES_BY_LAYOUT[design.layout]:
            number = next(numbers)
            sheet, other_sheet = generate_sheet_pair(design, case, rng)
            page = sheet.draw()
            photo_settings = PhotoSettings() if number == 1 else PhotoSettings.draw_random(rng, difficulty)
            photo = f"photo-{number:03}.jpg"
            (directory / photo).write_bytes(simulate_photo(page, rng, photo_settings))
            for stem, pixels, target in (("scan", page, 1), ("other", other_sheet.draw(), 0)):
                settings = ScannerSettings() if number == 1 else ScannerSettings.draw_random(rng, difficulty)
                standard = f"{stem}-{number:03}{settings.suffix}"
                (directory / standard).write_bytes(simulate_scan(pixels, DPI, rng, settings))
                yield Pair(photo, standard, target, group_name, "same" if target else case)
