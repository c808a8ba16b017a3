"""`samplewise train`, `compare` and `evaluate`, which each submit a job and wait for it."""

import json
from typing import Annotated, Any

import typer

from app.cli.jobs import follow_job, print_job
from app.cli.options import DatasetReference, ModelReference, inject_client
from app.cli.output import Json, Output
from samplewise import Client

Task = Annotated[str | None, typer.Option(help="classification or regression; inferred from the targets.")]
Metric = Annotated[str | None, typer.Option(help="accuracy, log_loss, auc, mae, rmse or mape.")]
Budget = Annotated[float | None, typer.Option(help="Search budget of `auto`, as a multiple of the default.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other field of the job, such as log_target=true."),
]
Covariates = Annotated[
    list[str] | None,
    typer.Option("--covariate", help="A further column of labels.csv to learn from; repeatable."),
]
Wait = Annotated[bool, typer.Option(help="Wait until the job finishes.")]

_LEARNERS = "linear, trees, erml or auto"
_VECTORIZERS = (
    "mean, stats, bins, lik, quantiles or, for vectors, kernel_mean, sliced_wasserstein, "
    "column_quantiles or correlations"
)


@inject_client
def train_model(
    client: Client,
    output: Output,
    dataset: DatasetReference,
    model: Annotated[str, typer.Argument(help="The model that gets a new version.")],
    learner: Annotated[str | None, typer.Option(help=f"{_LEARNERS} (the default).")] = None,
    vectorizer: Annotated[str | None, typer.Option(help=f"{_VECTORIZERS}.")] = None,
    task: Task = None,
    metric: Metric = None,
    positive_class: Annotated[str | None, typer.Option(help="For binary classification.")] = None,
    budget: Budget = None,
    seed: int | None = None,
    covariates: Covariates = None,
    settings: Settings = None,
    wait: Wait = True,
) -> None:
    """Train a model, and evaluate it on held-out records."""
    request = {
        "type": "train",
        "dataset": dataset,
        "model": model,
        "learner": learner,
        "vectorizer": vectorizer,
    }
    options = {
        "task": task,
        "metric": metric,
        "positive_class": positive_class,
        "budget": budget,
        "seed": seed,
        "covariates": covariates,
    }
    _submit_job(client, output, {**request, **options, **_parse_settings(settings)}, wait)


@inject_client
def compare_methods(
    client: Client,
    output: Output,
    dataset: DatasetReference,
    learner: Annotated[list[str] | None, typer.Option(help=f"{_LEARNERS}; repeatable.")] = None,
    vectorizer: Annotated[list[str] | None, typer.Option(help=f"{_VECTORIZERS}; repeatable.")] = None,
    task: Task = None,
    metric: Metric = None,
    budget: Budget = None,
    seed: int | None = None,
    covariates: Covariates = None,
    settings: Settings = None,
    wait: Wait = True,
) -> None:
    """Compare vectorizers and learners by 5x2 cross-validation."""
    request = {"type": "compare", "dataset": dataset, "learners": learner, "vectorizers": vectorizer}
    options = {"task": task, "metric": metric, "budget": budget, "seed": seed, "covariates": covariates}
    _submit_job(client, output, {**request, **options, **_parse_settings(settings)}, wait)


@inject_client
def evaluate_model(
    client: Client, output: Output, model: ModelReference, dataset: DatasetReference, wait: Wait = True
) -> None:
    """Score a model on another dataset, and show the shift of its inputs."""
    _submit_job(client, output, {"type": "evaluate", "model": model, "dataset": dataset}, wait)


def _submit_job(client: Client, output: Output, request: Json, wait: bool) -> None:
    job = client.submit_job(request)
    follow_job(client, job, output) if wait else print_job(job, output)


def _parse_settings(settings: list[str] | None) -> Json:
    """Parse each value as JSON, or else as text. A dot in a key nests it: `measuring.samples=["d1"]`."""
    fields: dict[str, Any] = {}
    for setting in settings or ():
        key, separator, text = setting.partition("=")
        parent_key, _, name = key.rpartition(".")
        parent = fields.setdefault(parent_key, {}) if parent_key else fields
        if not separator or not isinstance(parent, dict):
            raise typer.BadParameter(f"{setting!r} must be KEY=VALUE, with each key once", param_hint="--set")
        try:
            parent[name] = json.loads(text)
        except ValueError:
            parent[name] = text
    return fields
