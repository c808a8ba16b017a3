"""The `samplewise` command. Its modules import the server's dependencies only when a command needs them."""

import gc
import io
import sys

import typer

from app.cli import (
    age,
    backup,
    collections,
    datasets,
    demo,
    examples,
    forecast,
    jobs,
    keys,
    match,
    models,
    predict,
    reviews,
    serve,
    training,
    webhooks,
)
from app.cli.output import print_stderr
from app.core.errors import SamplewiseError as ServerError
from samplewise import SamplewiseError

_EXIT_CODES_BY_STATUS = {429: 3, 503: 3, 401: 4, 403: 4}

commands = typer.Typer(
    help="Learn from distributions: match scans, estimate age from bone scans, train and serve models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Usage errors quote arguments, which must not be parsed as markup.
)
commands.command("serve")(serve.start_server)
commands.command("demo")(demo.run_demo)
commands.command("match")(match.match_documents)
commands.command("search")(collections.search_photos)
commands.command("age")(age.estimate_ages)
commands.command("predict")(predict.predict_file)
commands.command("forecast")(forecast.forecast_series)
commands.command("train")(training.train_model)
commands.command("compare")(training.compare_methods)
commands.command("evaluate")(training.evaluate_model)
commands.command("worker")(serve.start_worker)
commands.command("backup")(backup.back_up_store)
commands.command("restore")(backup.restore_store)
commands.add_typer(collections.commands, name="collections")
commands.add_typer(datasets.commands, name="datasets")
commands.add_typer(jobs.commands, name="jobs")
commands.add_typer(models.commands, name="models")
commands.add_typer(reviews.commands, name="reviews")
commands.add_typer(webhooks.commands, name="webhooks")
commands.add_typer(examples.commands, name="example")
commands.add_typer(keys.commands, name="keys")


def cli() -> None:
    # Otherwise the garbage collector traverses all imported modules at exit.
    gc.freeze()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands()
    except (SamplewiseError, ServerError) as error:
        print_stderr(f"error: {error}", *(f"  {line}" for line in error.problems if line not in error.detail))
        sys.exit(2 if error.code == "invalid_name" else _EXIT_CODES_BY_STATUS.get(error.status, 1))
    except OSError as error:
        print_stderr(f"error: {error}")
        sys.exit(1)
