"""`samplewise forecast`."""

from typing import Annotated, Literal

import typer

from app.cli.options import inject_client
from app.cli.output import Json, Output, Sections, dump_response, print_stderr, select_fields
from samplewise import Client


@inject_client
def forecast_series(
    client: Client,
    output: Output,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A CSV, text or .xlsx file; - for stdin.")],
    horizon: Annotated[int, typer.Option(help="The number of steps to forecast.")],
    column: Annotated[str | None, typer.Option(help="Forecast only the series with this name.")] = None,
    season: Annotated[int | None, typer.Option(help="Steps in a cycle; detected by default.")] = None,
    floor: Annotated[float | None, typer.Option(help="The lowest possible value.")] = None,
    cap: Annotated[float | None, typer.Option(help="The highest possible value.")] = None,
    level: Annotated[float | None, typer.Option(min=0, max=1, help="Interval level; default 0.9.")] = None,
    decimal_mark: Annotated[Literal[".", ","] | None, typer.Option(help="If 1,234 is ambiguous.")] = None,
    timezone: Annotated[str | None, typer.Option(help="An IANA name such as Europe/Berlin.")] = None,
) -> None:
    """Forecast every series in a file."""
    batch = client.forecast_batch(
        file.read(),
        horizon=horizon,
        column=column,
        season=season,
        floor=floor,
        cap=cap,
        level=level,
        decimal_mark=decimal_mark,
        timezone=timezone,
    )
    response = dump_response(batch)
    results = {item["name"]: item["result"] for item in response["results"] if "result" in item}
    rows = [
        {"series": name, **_select_time(step), **select_fields(step, "mean", "median", "low", "high")}
        for name, result in results.items()
        for step in result["forecast"]
    ]
    sections: Sections = [
        [
            {
                "series": name,
                "season": result["settings"]["season"],
                "backtest_mae": result.get("backtest", {}).get("mae"),
                "seasonal_naive_mae": result.get("backtest", {}).get("seasonal_naive_mae"),
            }
            for name, result in results.items()
        ],
        *(
            f"warning: {name}: {warning}"
            for name, result in results.items()
            for warning in result["warnings"]
        ),
    ]
    output.print_result(response, rows, sections)
    if errors := [f"error: {item.name}: {item.error.detail}" for item in batch.results if item.error]:
        print_stderr(*errors)
        raise typer.Exit(1)


def _select_time(step: Json) -> Json:
    """Return the step's date or else its time, as text so that a table does not round it."""
    return {"date": step["date"]} if "date" in step else {"time": f"{step['time']:.12g}"}
