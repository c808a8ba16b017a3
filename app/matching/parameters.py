"""The request parameters that affect the result of a match."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from app.matching.thresholds import MatchOptions
from app.matching.vision.comparison import ComparisonOptions, IgnoredRegion

MAX_IGNORED_REGIONS = 200


def parse_region(text: str) -> IgnoredRegion:
    try:
        page_text, *coordinates = text.split(",")
        page, (x0, y0, x1, y1) = int(page_text), map(float, coordinates)
    except ValueError:
        raise ValueError(f"{text!r} is not page,x0,y0,x1,y1, as in 1,0.6,0,1,0.15") from None
    if page < 1:
        raise ValueError(f"{text!r} has the page {page}, but pages count from 1")
    if not (0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1):
        raise ValueError(f"{text!r} needs fractions of the page with 0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1")
    return IgnoredRegion(page, (x0, y0, x1, y1))


def _validate_region(text: str) -> str:
    parse_region(text)
    return text


class MatchParameters(MatchOptions):
    allow: list[Literal["stamps"]] = Field(
        [],
        description="`stamps` accepts a stamp, barcode label or imprinter line that only the scan has. "
        "It never accepts handwriting, a signature or changed text.",
    )
    ignore: list[Annotated[str, Field(max_length=200), AfterValidator(_validate_region)]] = Field(
        [],
        max_length=MAX_IGNORED_REGIONS,
        description="Regions that are not compared, each as `page,x0,y0,x1,y1`: a page of `standard`, "
        "counted from 1, and a box in 0..1 of that page.",
        examples=[["1,0.6,0,1,0.15"]],
    )

    def select_parameters(self) -> MatchParameters:
        """Return a copy without the fields of a subclass."""
        return MatchParameters(**self.model_dump(include=set(MatchParameters.model_fields)))

    def build_comparison_options(self, *, with_evidence: bool = False) -> ComparisonOptions:
        return ComparisonOptions("stamps" in self.allow, list(map(parse_region, self.ignore)), with_evidence)
