import numpy as np
import pytest

from app.core.errors import Conflict
from app.matching.decision import match_with_evidence
from app.matching.thresholds import HeldOutScores, MatchOptions, fit_thresholds
from app.matching.vision import EXTRACTOR
from app.synthetic.pages.sheets import Design, Sheet


def test_false_match_rate_holds_on_new_wrong_pairs():
    rng = np.random.default_rng(0)
    options = MatchOptions(false_match_rate=0.05)
    # For uniform scores the true false-match rate of a threshold t is 1 - t.
    rates = [
        1 - fit_thresholds(HeldOutScores(rng.random(99), rng.random(99)), options).match for _ in range(2000)
    ]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.002)


def test_few_wrong_pairs_give_rate_that_they_support():
    thresholds = fit_thresholds(HeldOutScores(np.linspace(0, 0.7, 19), np.full(19, 0.9)), MatchOptions())
    assert thresholds.match == pytest.approx(0.7)
    assert thresholds.false_match_rate == 1 / 20
    assert thresholds.no_match == 0.5


def test_requested_thresholds_never_cross():
    scores = HeldOutScores(np.zeros(50), np.ones(50))
    given = fit_thresholds(scores, MatchOptions(match_threshold=0.9, no_match_threshold=0.1))
    crossed = fit_thresholds(scores, MatchOptions(match_threshold=0.2))
    assert (given.match, given.no_match, crossed.match, crossed.no_match) == (0.9, 0.1, 0.2, 0.2)


@pytest.mark.parametrize(("rate", "is_supported"), [(0.005, True), (0.0001, False)])
def test_page_matches_itself_and_unsupported_rate_warns(model, match, rate, is_supported):
    assert model.card.measuring.version == EXTRACTOR.version
    page = Sheet.fill_randomly(Design("receipt", 5), np.random.default_rng(0)).draw()
    result = match(page, page, false_match_rate=rate)
    assert result.decision == "match"
    assert (result.thresholds.false_match_rate <= rate) == is_supported
    assert any(warning.startswith("false_match_rate") for warning in result.warnings) != is_supported


def test_model_of_other_extractor_version_is_rejected(model, tmp_path):
    measuring = model.card.measuring.model_copy(update={"version": EXTRACTOR.version + 1})
    outdated = model.model_copy(update={"card": model.card.model_copy(update={"measuring": measuring})})
    with pytest.raises(Conflict, match="Train it again"):
        match_with_evidence(outdated, [tmp_path], [tmp_path], MatchOptions())
