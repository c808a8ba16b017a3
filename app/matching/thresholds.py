"""The two thresholds of a match decision, fitted on the pairs that a model was validated on."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from app.core.records import Float64Array


class MatchOptions(BaseModel):
    """What a request may adjust. No setting lets a pair with a located difference match."""

    false_match_rate: float = Field(
        0.005, gt=0, le=0.5, description="The fraction of wrong pairs that may get `match`."
    )
    false_reject_rate: float = Field(
        0.05, gt=0, le=0.5, description="The fraction of true pairs that may get `no_match`."
    )
    match_threshold: float | None = Field(
        None, ge=0, le=1, description="The minimum probability for `match`, in place of the fitted one."
    )
    no_match_threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Below this probability the decision is `no_match`, in place of the fitted one.",
    )


class Thresholds(BaseModel):
    match: float = Field(description="`match` needs at least this probability.")
    no_match: float = Field(description="Below this probability the decision is `no_match`.")
    false_match_rate: float = Field(
        description="The rate that the model's held-out wrong pairs support at `match`. With n such pairs it "
        "is never below 1 / (n + 1), whatever rate was requested."
    )


@dataclass(frozen=True)
class HeldOutScores:
    """Probabilities given to pairs by models that had not learned from them."""

    wrong: Float64Array
    true: Float64Array


def fit_thresholds(scores: HeldOutScores, options: MatchOptions) -> Thresholds:
    """Split conformal bounds: a new pair is as likely to take any rank among n held-out ones as any other."""
    match = options.match_threshold
    if match is None:
        highest = np.sort(scores.wrong)[::-1][
            _count_allowed_errors(len(scores.wrong), options.false_match_rate)
        ]
        match = max(float(np.nextafter(highest, 1)), 0.5, options.no_match_threshold or 0)
    no_match = options.no_match_threshold
    if no_match is None:
        no_match = min(
            float(np.sort(scores.true)[_count_allowed_errors(len(scores.true), options.false_reject_rate)]),
            0.5,
        )
    supported = (np.count_nonzero(scores.wrong >= match) + 1) / (len(scores.wrong) + 1)
    return Thresholds(match=match, no_match=min(no_match, match), false_match_rate=supported)


def list_threshold_warnings(thresholds: Thresholds, options: MatchOptions) -> list[str]:
    if options.match_threshold is not None or thresholds.false_match_rate <= options.false_match_rate:
        return []
    return [
        f"false_match_rate: too few held-out wrong pairs support {options.false_match_rate:g}. "
        f"The model's strictest threshold was used, which supports {thresholds.false_match_rate:.2g}."
    ]


def _count_allowed_errors(count: int, rate: float) -> int:
    """How many held-out pairs may lie beyond the threshold."""
    return max(int(rate * (count + 1)) - 1, 0)
