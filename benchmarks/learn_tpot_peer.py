"""TPOT at the paper's settings on one split. Run by `learn_tpot` with the Python that has TPOT."""

import json
import sys
import time
import warnings

import numpy as np
from sklearn.metrics import make_scorer, mean_absolute_percentage_error
from tpot import TPOTClassifier, TPOTRegressor

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    split = np.load(sys.argv[1])
    settings = dict(generations=5, population_size=20, cv=5, random_state=42, disable_update_check=True)  # noqa: C408
    if split["regression"]:
        scoring = make_scorer(mean_absolute_percentage_error, greater_is_better=False)
        peer = TPOTRegressor(**settings, scoring=scoring)
    else:
        peer = TPOTClassifier(**settings)
    started = time.process_time()
    peer.fit(split["train_features"], split["train_targets"])
    seconds = time.process_time() - started
    score = abs(peer.score(split["test_features"], split["test_targets"]))
    print(json.dumps({"score": float(score), "seconds": seconds}))
