"""The paper's examples and generated problems as requests, and functions that run them without a server."""

import json
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from app.forecast.classify import handle_classify_request
from app.forecast.regress import handle_regress_request
from app.forecast.service import handle_forecast_batch_request, handle_forecast_request

EXAMPLE_1 = {
    "features": [[0.11, 0.75, 0.08, 0.21], [0.91, 0.65, 0.11, 0.81], [0.57, 0.17, 0.31, 0.91]],
    "targets": [0.18, 0.81, 0.43],
    "bounds": [-10, 10],
    "alpha": 1,
    "delta": 0,
}

# World population in billions, 1960 to 1995, with the settings in section 11.2 of the authors' book.
WORLD = {"values": [3.026, 3.358, 3.691, 4.070, 4.449, 4.884, 5.320, 5.724], "step": 5, "horizon": 4}
EXAMPLE_2 = WORLD | {"rate_bounds": [-0.025, 0.075], "drift_bounds": [-0.002, 0.001], "noise_bound": 0.5}


def generate_logistic_problem(count, width, seed, noise_bound=None):
    """Return a request with noisy soft labels of a logistic model, or hard labels if `noise_bound` is set."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count + 20, width))
    logits = rows[:count] @ rng.normal(0, 1.5 / width**0.5, width)
    soft = np.clip(expit(logits) + rng.normal(0, 0.08, count), 0.03, 0.97).round(2)
    hard = 1.0 * (rng.random(count) < expit(3 * logits))
    labels = {"targets": hard, "noise_bound": noise_bound} if noise_bound else {"targets": soft}
    return {"features": rows[:count], "documents": rows[count:], **labels}


def run_handler(handler, /, **request):
    return json.loads(handler(json.dumps(request, default=list).encode())[0])


run_classify = partial(run_handler, handle_classify_request)
run_forecast = partial(run_handler, handle_forecast_request)
run_forecast_batch = partial(run_handler, handle_forecast_batch_request)
run_regress = partial(run_handler, handle_regress_request)


def get_steps(response, name="mean"):
    return np.array(get_column(response["forecast"], name))


def get_column(rows, name):
    return [row[name] for row in rows]


def generate_lagged_system(seed, count=120, steps=20, uniform=False):
    """Return a regress request with two inputs, two lags and two outputs, and the true future outputs."""
    rng = np.random.default_rng(seed)
    inputs = lfilter([1], [1, -0.6], rng.normal(size=(count + steps, 2)), axis=0)
    signals = sum(np.roll(inputs, lag, axis=0) @ rng.uniform(-1, 1, (2, 2)) for lag in range(3))
    outputs = signals + (
        rng.uniform(-0.5, 0.5, signals.shape) if uniform else rng.normal(0, 0.3, signals.shape)
    )
    request = {
        "inputs": inputs[:count],
        "outputs": outputs[:count],
        "future_inputs": inputs[count:],
        "lags": 2,
    }
    return request, outputs[count:]
