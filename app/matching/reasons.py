"""Why a pair is not a match. Each message starts with its cause and ends with the remedy."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from app.matching.vision.comparison import Flaw, PageComparison
from app.matching.vision.images import Box

ReasonCode = Literal[
    "differs",
    "stamp",
    "illegible",
    "cut_off",
    "too_blurred",
    "blank",
    "too_little_content",
    "second_document",
    "not_aligned",
    "no_partner",
    "unlike",
    "uncertain",
]


class Reason(NamedTuple):
    code: ReasonCode
    message: str


_FLAW_REASONS: dict[Flaw, Reason] = {
    "blank_mobile": Reason(
        "blank", "Blank: the mobile page shows nothing to compare. Photograph the written side."
    ),
    "blank_standard": Reason(
        "blank", "Blank: the standard page shows nothing to compare. Scan the written side."
    ),
    "too_little_content": Reason(
        "too_little_content",
        "Too little content: the pages have too little writing to be compared. Compare them by eye.",
    ),
    "not_aligned": Reason(
        "not_aligned",
        "Not aligned: the pages have too little in common to be laid on each other. "
        "Check that the right files were sent.",
    ),
    "blurred_mobile": Reason(
        "too_blurred", "Too blurred: the photo would hide a small change. Take it again, closer and in focus."
    ),
    "blurred_standard": Reason(
        "too_blurred", "Too blurred: the scan would hide a small change. Scan it again, at 200 dpi or more."
    ),
    "illegible": Reason(
        "illegible",
        "Illegible: writing {unverified} of the page cannot be read, and could hide a change. "
        "Take the photo again, flat and without glare.",
    ),
    "cut_off_mobile": Reason(
        "cut_off", "Cut off: content {missing} of the page is not in the photo. Photograph the whole sheet."
    ),
    "cut_off_standard": Reason(
        "cut_off", "Cut off: the photo shows writing beyond the edge of the scan. Scan the whole sheet."
    ),
    "second_document": Reason(
        "second_document",
        "Second document: one image also shows another document. Photograph and scan one sheet at a time.",
    ),
}
UNCERTAIN = Reason(
    "uncertain", "Uncertain: no difference is certain, but the pages agree too little. Compare them by eye."
)
UNLIKE = Reason(
    "unlike", "Unlike: the pages agree too little to be the same sheet. Check that the right files were sent."
)


def list_page_reasons(comparison: PageComparison) -> list[Reason]:
    positions = {
        "missing": _describe_positions(comparison.missing),
        "unverified": _describe_positions(comparison.unverified),
    }
    reasons = [
        Reason(code, message.format(**positions))
        for code, message in map(_FLAW_REASONS.__getitem__, comparison.flaws)
    ]
    if boxes := [difference.box for difference in comparison.content_differences]:
        count = (
            f"{'at least ' * comparison.is_partial}{len(boxes)} {'place' if len(boxes) == 1 else 'places'}"
        )
        message = f"Differs: the ink differs in {count} {_describe_positions(boxes)} of the page."
        reasons.append(Reason("differs", f"{message} Check the marked places."))
    stamps = [difference.box for difference in comparison.differences if difference.type == "stamp"]
    if stamps and not comparison.allow_stamps:
        message = f"Stamp: only the scan has a stamp or label {_describe_positions(stamps)} of the page."
        reasons.append(Reason("stamp", f"{message} Send `allow=stamps` to accept mailroom marks."))
    return reasons


def build_unpaired_page_reason(field: str, page: int) -> Reason:
    return Reason(
        "no_partner",
        f"No partner: page {page} of the {field} file is not in the other file. Check for a missing page.",
    )


def _describe_positions(boxes: Sequence[Box]) -> str:
    positions = dict.fromkeys(_describe_position(box) for box in boxes)
    return "at the " + " and the ".join(positions) if len(positions) <= 2 else "across several parts"


def _describe_position(box: Box) -> str:
    column, row = (min(int(1.5 * (box[axis] + box[axis + 2])), 2) for axis in (0, 1))
    return f"{('top', '', 'bottom')[row]} {('left', '', 'right')[column]}".strip() or "middle"
