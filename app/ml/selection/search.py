"""The search of `auto`: default candidates, mutations of the best, and blending."""

from dataclasses import replace
from math import ceil

import numpy as np

from app.core.records import IndexArray
from app.ml.features.featurizer import NoFeatures
from app.ml.selection.blending import select_blend_greedily, weight_trials_by_loss
from app.ml.selection.candidates import Candidate, CrossValidator, Trial, subsample_rows
from app.ml.selection.portfolio import build_portfolio, estimate_fit_cost, mutate_candidate
from app.ml.selection.problem import LearningProblem

FOLD_COUNT = 4
# The cost limit for a budget of 1. A training runs one search per evaluation fold and one for the model.
COST_PER_SEARCH = 8000
# The trial count grows with the group count, because few groups cannot rank many candidates.
BASE_TRIAL_COUNT = 22
GROUPS_PER_EXTRA_TRIAL = 25
MIN_TRIALS = 3
# Every fold pools and bins all values again.
COST_PER_BINNED_VALUE = 4e-5
PARENT_COUNT = 4
MIN_GROUPS_FOR_GREEDY_BLEND = 500


class _SearchState:
    def __init__(self, validator: CrossValidator, groups: int) -> None:
        self.validator = validator
        self.trials: list[Trial] = []
        self.error = NoFeatures()
        budget = validator.problem.budget
        self._remaining_cost = COST_PER_SEARCH * budget
        self.remaining_trials = max(
            MIN_TRIALS, ceil(budget * (BASE_TRIAL_COUNT + groups / GROUPS_PER_EXTRA_TRIAL))
        )

    def try_candidate(self, candidate: Candidate) -> None:
        """Cross-validate `candidate`, unless it exceeds the remaining cost and another trial exists."""
        tried = [trial.candidate for trial in self.trials]
        if self.remaining_trials <= 0 or candidate in tried:
            return
        problem, fitters = self.validator.problem, self.validator.fitters
        cost = 0.0
        if candidate.vectorizer == "bins" and all(each.vectorizer != "bins" for each in tried):
            cost = len(fitters) * COST_PER_BINNED_VALUE * problem.table.value_count
        if tried and cost > self._remaining_cost / 2:
            return
        try:
            rows, features = len(fitters[0].train), len(fitters[0].get_featurizer(candidate.vectorizer).names)
            cost += len(fitters) * estimate_fit_cost(candidate, rows, features, problem.class_count)
            if not tried or cost <= self._remaining_cost:
                self.trials.append(self.validator.run_trial(candidate))
                self._remaining_cost -= cost
                self.remaining_trials -= 1
        except NoFeatures as error:
            # The feature patterns may exclude every feature of one vectorizer but not of another.
            self.error = error

    def rank_trials(self) -> list[Trial]:
        return sorted(self.trials, key=lambda trial: trial.loss)


def search_candidates(
    problem: LearningProblem, rows: IndexArray
) -> tuple[CrossValidator, list[tuple[Trial, float]]]:
    """Return the validator, and the trials to blend with their weights in descending order."""
    validator = CrossValidator(
        problem,
        problem.make_splits(subsample_rows(problem, rows), FOLD_COUNT),
        rescale_for_mape=True,
        shared_rows=rows,
    )
    group_count = len(np.unique(problem.groups[validator.rows]))
    state = _SearchState(validator, group_count)
    candidates = build_portfolio(problem, len(rows))
    log_target = bool(problem.log_target)
    if problem.log_target is None:
        # The first two candidates, with and without the logarithm, determine it for the others.
        state.remaining_trials += 2
        for candidate in candidates[:2]:
            state.try_candidate(candidate)
            state.try_candidate(replace(candidate, log_target=True))
        log_target = any(trial.candidate.log_target for trial in state.rank_trials()[:1])
    for candidate in candidates:
        state.try_candidate(replace(candidate, log_target=log_target))
    if not state.trials:
        raise state.error
    rng = np.random.default_rng(problem.seed)
    for _ in range(2 * state.remaining_trials):
        parents = state.rank_trials()[:PARENT_COUNT]
        state.try_candidate(mutate_candidate(parents[rng.integers(len(parents))].candidate, problem, rng))
    has_scalar_samples = problem.table.sample_names and not problem.table.sample_columns
    is_greedy = has_scalar_samples or group_count >= MIN_GROUPS_FOR_GREEDY_BLEND
    return validator, (select_blend_greedily if is_greedy else weight_trials_by_loss)(
        validator, state.rank_trials()
    )
