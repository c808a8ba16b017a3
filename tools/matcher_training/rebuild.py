"""Rebuild the shipped `scan-match` model.

python -m tools.matcher_training.rebuild REFERENCE_DATA
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from app.core.extractor import Measurement
from app.core.records import LabeledRecords, Labels
from app.core.thread_limits import limit_native_threads
from app.formats.images.pages import open_document
from app.matching.builtin import SCAN_MATCH_PATH
from app.matching.vision import EXTRACTOR, build_measurement
from app.matching.vision.comparison import compare_pages
from app.matching.vision.documents import DocumentComparison, PagePair
from app.matching.vision.images import Array
from app.matching.vision.page import PageImage
from app.ml.model.card import Measuring
from app.ml.model.file import dump_model
from app.ml.model.model import Model
from app.ml.model.options import TrainOptions
from app.ml.model.training import train_model
from app.synthetic.pages.pairs import write_pairs
from tools.matcher_training.edits import edit_character
from tools.matcher_training.reference_pairs import (
    CALIBRATION_GROUPS,
    TRAINING_GROUPS,
    LabeledPair,
    list_reference_pairs,
    read_pairs,
)

PART_COUNT = 4
GENERATED_PAIRS_PER_PART = 18
TRUE_PAIRS_PER_EDIT = 5
# No feature says how much text a page has or how good the camera was, so that the model suits other forms.
OPTIONS = TrainOptions(
    learner="erml",
    vectorizer="stats",
    features=["differing.present", "differing.mean", "difference_strength.max"],
)


@dataclass(frozen=True)
class Example:
    measurement: Measurement
    pair: LabeledPair
    source: str


def measure_pair(pair: LabeledPair) -> Measurement:
    return EXTRACTOR.measure({"mobile": pair.mobile, "standard": pair.standard}, {}, {})


def measure_examples(pairs: Sequence[LabeledPair], source: str) -> list[Example]:
    """An example for each pair, and for some true pairs a wrong one with one character changed."""
    examples, rng = [], np.random.default_rng(0)
    edited_pairs = [pair for pair in pairs if pair.is_true][::TRUE_PAIRS_PER_EDIT]
    for pair in sorted(pairs, key=lambda pair: pair.mobile):
        mobile, standard = _load_page(pair.mobile, is_photo=True), _load_page(pair.standard, is_photo=False)
        cases = [(pair, standard)]
        if pair in edited_pairs:
            width, height = standard.frame.size
            if (edited := edit_character(standard.frame.pyramid[0][:height, :width], rng)) is not None:
                page = PageImage(partial(_get_image, edited), is_photo=False)
                cases.append((replace(pair, is_true=False, case="one-character"), page))
        for case, page in cases:
            compared = DocumentComparison([PagePair(1, 1, compare_pages(mobile, page))])
            examples.append(Example(build_measurement(compared), case, source))
    return examples


def _get_image(image: Array, _long_side: int) -> Array:
    return image


@lru_cache(maxsize=16)
def _load_page(path: Path, *, is_photo: bool) -> PageImage:
    """The cache lets a page's keypoints serve all its pairs."""

    def render(long_side: int) -> Array:
        with open_document(path) as pages:
            return pages[0].render_at_least(long_side)

    return PageImage(render, is_photo=is_photo)


def measure_real_examples(reference_data: Path, part: int) -> list[Example]:
    """Every photo of the calibration groups against every scan of them and one of each other form type.

    The photos are one of `PART_COUNT` parts.
    """
    true_pairs = [pair for pair in list_reference_pairs(reference_data, CALIBRATION_GROUPS) if pair.is_true]
    # Both data sets have a copy of each invoice's scan.
    scans = {pair.standard.read_bytes(): pair.standard for pair in true_pairs}
    other_forms = {
        pair.group: pair.standard
        for pair in list_reference_pairs(reference_data, TRAINING_GROUPS)
        if pair.is_true
    }
    scans |= {scan.read_bytes(): scan for scan in other_forms.values()}
    pairs = [
        replace(pair, standard=scan, is_true=content == pair.standard.read_bytes(), case="other-sheet")
        for pair in true_pairs[part::PART_COUNT]
        for content, scan in scans.items()
    ]
    return measure_examples(pairs, "real")


def measure_generated_examples(part: int) -> list[Example]:
    with tempfile.TemporaryDirectory() as directory:
        write_pairs(Path(directory), GENERATED_PAIRS_PER_PART, seed=11 + part, difficulty=0.1 + 0.2 * part)
        return measure_examples(read_pairs(Path(directory, "labels.csv")), "generated")


def train_scan_match(examples: Sequence[Example]) -> Model:
    """The card reports generated and real pairs separately, under the slice `source`."""
    labels = Labels(
        ids=[str(index) for index in range(len(examples))],
        targets=[str(int(example.pair.is_true)) for example in examples],
        groups=[example.pair.group for example in examples],
        slices={
            "source": [example.source for example in examples],
            "case": [example.pair.case if not example.pair.is_true else "same" for example in examples],
        },
    )
    return train_model(
        LabeledRecords(
            "scan_pair", [example.measurement.record for example in examples], labels, rules=EXTRACTOR.rules
        ),
        OPTIONS,
        measuring=Measuring(version=EXTRACTOR.version, settings=EXTRACTOR.settings().model_dump()),
        facts=[example.measurement.facts for example in examples],
    )


def create_process_pool() -> ProcessPoolExecutor:
    limit_native_threads()
    return ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))


def main(reference_data: Path) -> None:
    with create_process_pool() as pool:
        real = pool.map(partial(measure_real_examples, reference_data), range(PART_COUNT))
        generated = pool.map(measure_generated_examples, range(PART_COUNT))
        model = train_scan_match([example for part in (*real, *generated) for example in part])
    SCAN_MATCH_PATH.write_bytes(dump_model(model))
    print(f"Wrote {SCAN_MATCH_PATH} from {model.card.reference.records} pairs.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
