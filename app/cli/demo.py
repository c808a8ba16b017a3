"""`samplewise demo`, which prints and runs a sequence of the other commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from app.cli.age import reserve_report_name
from app.cli.examples import stage_files
from app.cli.options import Overwrite, inject_client
from app.cli.output import Output
from app.core.escaping import escape_text
from samplewise import Client

_DATASET, _MODEL = "demo-bones", "demo-age"
_CASE_AGE_YEARS = 45
_POPULATION = [41_200, 44_900, 48_300, 52_600, 56_100, 60_800, 64_700, 69_900]
_LAST_YEAR, _STEP_YEARS = 2025, 5


@inject_client
def run_demo(
    client: Client,
    context: typer.Context,
    directory: Annotated[
        Path, typer.Argument(file_okay=False, help="Output directory for the examples and the case report.")
    ] = Path("samplewise-demo"),
    overwrite: Overwrite = False,
) -> None:
    """Match pages, train and compare models, estimate an age and forecast, all on generated data."""
    from app.synthetic.bones import generate_bone_stl

    list(client.list_jobs(limit=1))  # A wrong URL or key must fail before any file is written.

    def run_command(*words: object) -> None:
        arguments = list(map(str, words))
        print(escape_text(f"$ samplewise {shlex.join(arguments)}"), flush=True)
        arguments += ["--overwrite"] * overwrite if words[0] == "example" else ["--url", client.url]
        if exit_code := context.find_root().command.main(arguments, standalone_mode=False):
            raise typer.Exit(exit_code)
        print(flush=True)

    pairs, bones, case = directory / "pairs", directory / "bones", directory / "case.stl"
    with stage_files(directory, overwrite) as staging_directory:
        (staging_directory / case.name).write_bytes(generate_bone_stl(_CASE_AGE_YEARS, seed=1, side="right"))

    print("# Matching a photo with its own scan, then with the same form with other entries\n")
    run_command("example", "pairs", pairs, "--count", 2)
    run_command("match", pairs / "photo-001.jpg", pairs / "scan-001.jpg")
    run_command("match", pairs / "photo-001.jpg", pairs / "other-001.jpg")

    print("# Training an age model on generated bones\n")
    run_command("example", "bones", bones)
    run_command("datasets", "upload", _DATASET, bones, "--kind", "mesh")
    run_command("train", _DATASET, _MODEL, "--learner", "linear")

    print("# Comparing vectorizers\n")
    run_command(
        "compare", _DATASET, "--metric=mae", *(f"--vectorizer={v}" for v in ("mean", "stats", "bins"))
    )

    print(f"# Estimating the age of a new bone, generated at age {_CASE_AGE_YEARS}\n")
    report_name = reserve_report_name(case.stem, {path.name.casefold() for path in directory.iterdir()})
    run_command("age", case, "--model", _MODEL, "--side", "right", "--report", directory / report_name)

    print(f"# Forecasting a fictional population of {_POPULATION[-1]:,}, with a 90% interval\n")
    steps = client.forecast(values=_POPULATION, step=_STEP_YEARS, horizon=3).forecast
    rows = [
        {"year": _LAST_YEAR + index * _STEP_YEARS, "mean": step.mean, "low": step.low, "high": step.high}
        for index, step in enumerate(steps, 1)
    ]
    Output().print_result(None, rows)
    print(
        f"\nThe results are also at {client.url}/. To remove them from the service:\n"
        f"  samplewise models retire {_MODEL}\n  samplewise models delete {_MODEL}\n"
        f"  samplewise datasets delete {_DATASET}"
    )
