"""The built-in model on real pairs of the form types that nothing learned from, and on `other-pairs`.

Each true pair is also scored with one digit of its scan changed, with that digit replaced by a copy of
itself, with a stamp, and with a stamp and a changed field.
"""

import argparse
import csv
import tempfile
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from app.matching.builtin import SCAN_MATCH_PATH
from app.matching.decision import MatchOptions, match_with_evidence
from app.matching.vision.comparison import ComparisonOptions
from app.ml.model.file import load_model
from benchmarks.learn_sets import get_reference_directory, print_table
from tests.support.stamps import STAMP_DESIGNS, add_stamp
from tools.matcher_training.edits import EDITS, edit_field
from tools.matcher_training.rebuild import create_process_pool
from tools.matcher_training.reference_pairs import TEST_GROUPS, list_reference_pairs, read_pairs

SAMPLED_EDITS_PER_PAIR = 2
DECISIONS = ("match", "review", "no_match")


@cache
def load_built_in_model():
    return load_model(SCAN_MATCH_PATH.read_bytes())


def match_files(mobile, standard, **options):
    model = load_built_in_model()
    return match_with_evidence(model, [mobile], [standard], MatchOptions(), ComparisonOptions(**options))[0]


def match_edited_scan(mobile, page, **options):
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        Image.fromarray(page).save(file.name, quality=92)
        return match_files(mobile, Path(file.name), **options)


@cache
def read_digit_table(name):
    with (get_reference_directory() / "digit-edits" / name).open() as file:
        return list(csv.DictReader(file))


def replace_digit(page, box, source_box):
    """Erase `box` and paste `source_box` at its center. Boxes are `x y width height`."""
    (x, y, width, height), (source_x, source_y, source_width, source_height) = (
        map(int, text.split()) for text in (box, source_box)
    )
    edited = page.copy()
    surroundings = page[y - 8 : y + height + 8, x - 8 : x + width + 8].reshape(-1, 3)
    edited[y - 1 : y + height + 1, x - 1 : x + width + 1] = np.median(surroundings, axis=0)
    left, top = x + (width - source_width) // 2, y + (height - source_height) // 2
    edited[top : top + source_height, left : left + source_width] = page[
        source_y : source_y + source_height, source_x : source_x + source_width
    ]
    return edited


def sample_digit_edit(digits, rng):
    """A row like those of `edits.csv`, from located digits of about the same size."""

    def get_size(row):
        return np.array(row["box"].split()[2:], int)

    for target in rng.permutation(digits):
        others = [row for row in rng.permutation(digits) if row is not target]
        others = [row for row in others if (np.abs(get_size(row) - get_size(target)) <= (4, 1)).all()]
        new = next((row for row in others if row["digit"] != target["digit"]), None)
        copies = (row for row in others if row["digit"] == target["digit"])
        control = next((row for row in copies if np.abs(get_size(row) - get_size(target)).max() <= 1), None)
        if new and control:
            return {"box": target["box"], "new_box": new["box"], "control_box": control["box"]}
    return None


def score_pair(indexed_pair):
    """The name and the result of each case that the pair gives."""
    index, pair = indexed_pair
    results = [("true pair" if pair.is_true else "wrong pair", match_files(pair.mobile, pair.standard))]
    if not pair.is_true:
        return results
    rng, page = np.random.default_rng(index), np.asarray(Image.open(pair.standard).convert("RGB"))
    digits = [row for row in read_digit_table("digits.csv") if pair.standard.match(row["standard"])]
    edits = [
        ("`edits.csv`", row) for row in read_digit_table("edits.csv") if pair.mobile.match(row["mobile"])
    ]
    edits += [("sampled", sample_digit_edit(digits, rng)) for _ in range(SAMPLED_EDITS_PER_PAIR)]
    for position, (source, row) in enumerate(edit for edit in edits if edit[1]):
        columns = {"changed digit": "new_box"} | (
            {} if position and source == "sampled" else {"control": "control_box"}
        )
        for name, column in columns.items():
            edited = replace_digit(page, row["box"], row[column])
            results.append((f"{name}, {source}", match_edited_scan(pair.mobile, edited)))
    changed = edit_field(cv2.cvtColor(page, cv2.COLOR_RGB2GRAY), EDITS[index // 2 % len(EDITS)], rng)[0]
    for name, scan in (("stamp", page), ("stamp and changed field", changed)):
        stamped = add_stamp(scan, STAMP_DESIGNS[index % len(STAMP_DESIGNS)], np.random.default_rng(index))
        results.append(
            (f"{name}, `allow=stamps`", match_edited_scan(pair.mobile, stamped, allow_stamps=True))
        )
    return results


def format_fraction(flags):
    flags = list(flags)
    return f"{100 * sum(flags) / len(flags):.1f}% ({sum(flags)}/{len(flags)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=TEST_GROUPS)
    pairs = list_reference_pairs(get_reference_directory(), parser.parse_args().groups)
    cases = defaultdict(list)
    with create_process_pool() as pool:
        for results in pool.map(score_pair, enumerate(pairs)):
            for name, result in results:
                cases[name].append(result)
    print_table(
        ["case", *(f"`{decision}`" for decision in DECISIONS)],
        [
            [
                name,
                *(
                    format_fraction(result.decision == decision for result in results)
                    for decision in DECISIONS
                ),
            ]
            for name, results in cases.items()
        ],
    )
    codes = Counter(code for result in cases["true pair"] for code in result.reason_codes)
    print_table(
        ["reason for a true pair", "pairs"],
        [[f"`{code}`", str(count)] for code, count in codes.most_common()],
    )
    print_table(
        ["`other-pairs`", "same sheet", "decision"],
        [
            [pair.case, str(pair.is_true), match_files(pair.mobile, pair.standard).decision]
            for pair in read_pairs(get_reference_directory() / "other-pairs/labels.csv")
        ],
    )


if __name__ == "__main__":
    main()
