"""Results for the paper's two examples."""

import numpy as np

from app.core.errors import InvalidInput
from benchmarks.learn_sets import print_table
from tests.support.erml_examples import EXAMPLE_1, EXAMPLE_2, WORLD, get_column, run_classify, run_forecast

# 1995 to 2015 as the authors' book gives them, and the UN's forecast of 1985 that it compares with.
REAL = np.array([5.724, 6.128, 6.514, 6.916, 7.26])
UN_1985 = np.array([5.4, 5.968, 6.596, 7.284, 8.056])


def measure_example_1():
    response = run_classify(**EXAMPLE_1, documents=np.random.default_rng(0).random((500, 4)))
    agreements = np.array(get_column(response["predictions"], "agreement"))
    return [
        ("multipliers", ", ".join(f"{value:.6f}" for value in response["theta"])),
        ("entropy", f"{response['entropy']:.6f}"),
        ("residual on fresh nodes", f"{response['residual']:.0e}"),
        ("vote share over 500 uniform documents", f"{agreements.min():.1%} to {agreements.max():.1%}"),
        ("documents between 15% and 85%", f"{np.mean((agreements >= 0.15) & (agreements <= 0.85)):.1%}"),
    ]


def format_errors(path):
    distance = np.linalg.norm(path - REAL)
    return (
        f"{distance / (np.linalg.norm(path) + np.linalg.norm(REAL)):.2%}",
        f"{distance / np.linalg.norm(REAL):.2%}",
    )


def forecast_from_first_value(**changes):
    """The fitted curve's own value for 1995 is the last observation less its mean noise."""
    response = run_forecast(**EXAMPLE_2 | changes, start="first")
    return [REAL[0] - response["densities"]["noise"][-1]["mean"], *get_column(response["forecast"], "mean")]


def forecast_from_last_value(request):
    return [REAL[0], *get_column(run_forecast(**request)["forecast"], "mean")]


def measure_example_2():
    paths = {
        "the authors' settings, restarted at 1995": forecast_from_last_value(EXAMPLE_2),
        "the same, continued from 1960": forecast_from_first_value(),
        "continued, with a noise bound of 0.02 picked in hindsight": forecast_from_first_value(
            noise_bound=0.02
        ),
        "the UN's forecast of 1985": UN_1985,
        "a straight line through 1990 and 1995": REAL[0] + (REAL[0] - WORLD["values"][-2]) * np.arange(5),
        "the default forecast": forecast_from_last_value(WORLD),
    }
    return [(name, *format_errors(np.array(path))) for name, path in paths.items()]


def main():
    print_table(["Example 1", "Samplewise"], measure_example_1())
    print_table(["Example 2", "the authors' error measure", "relative RMS error"], measure_example_2())
    print("Example 2, multipliers:", np.round(run_forecast(**EXAMPLE_2)["theta"], 4).tolist())
    try:
        forecast_from_first_value(noise_bound=0.01)
    except InvalidInput as error:
        print("With a noise bound of 0.01:", error)


if __name__ == "__main__":
    main()
