"""Formats training, comparison and evaluation results as table rows and further sections."""

from app.cli.output import Json, Sections, format_reference, select_fields

# Scripts find the baseline's CSV row by this label.
_BASELINE_LABEL = "trivial answer"
_MAX_LISTED_FEATURES = 10


def _drop_none_values(scores: Json) -> Json:
    return {name: value for name, value in scores.items() if value is not None}


def _format_training(result: Json) -> tuple[list[Json], Sections]:
    model = format_reference(result["model"])
    rows: list[Json] = [
        {
            "model": model,
            **select_fields(result, "learner", "vectorizer"),
            **_drop_none_values(result["scores"]),
        },
        {"model": _BASELINE_LABEL, **_drop_none_values(result["trivial"])},
    ]
    if result["champion"]:
        status = f"{model} is served as {result['model']['name']}."
    else:
        status = f"To serve it: samplewise models promote {model}"
    return rows, [_format_skill(result["skill"]), *result["warnings"], status]


def _format_comparison(result: Json) -> tuple[list[Json], Sections]:
    metric, baseline = result["metric"], result["trivial"]
    rows: list[Json] = []
    for table in result["tables"]:
        names = [column["name"] for column in table["columns"]]
        for column, p_values in zip(table["columns"], table["p_values"], strict=True):
            vectorizer = {"vectorizer": column["name"]} if table["learner"] else {}
            row = {"learner": table["learner"] or column["name"], **vectorizer}
            row |= {metric: column["mean"], "std": column["std"]}
            rows.append(row | {f"p_vs_{name}": p for name, p in zip(names, p_values, strict=True)})
    rows.append({"learner": _BASELINE_LABEL, metric: baseline["mean"], "std": baseline["std"]})
    method = (
        f"5x2 cross-validation on {result['records']:,} records in {result['groups']:,} groups; "
        "p-values of the combined 5x2cv F-test."
    )
    winner = result.get("winner")  # Results stored by 0.1.0 have none.
    return rows, [method, *([_format_winner(winner)] if winner else []), *result["warnings"]]


def _format_winner(winner: Json) -> str:
    def format_method(method: Json) -> str:
        return " with ".join(filter(None, (method["learner"], method["vectorizer"])))

    def format_test(test: Json, opponent: str) -> str:
        outcome = "clearly beats" if test["clear"] else "does not clearly beat"
        return (
            f"It {outcome if test['gain'] > 0 else 'does not beat'} {opponent} (p = {test['p_value']:.2g})."
        )

    sentences = [
        f"Highest ranked: {format_method(winner)}.",
        format_test(winner["over_baseline"], "the baseline"),
    ]
    if runner_up := winner["runner_up"]:
        sentences.append(format_test(winner["over_runner_up"], f"the runner-up, {format_method(runner_up)}"))
    return " ".join(sentences)


def _format_evaluation_job(result: Json) -> tuple[list[Json], Sections]:
    rows, sections = _format_evaluation(result["evaluation"])
    rows.insert(2, {"part": "as validated in training", **_drop_none_values(result["validated"])})
    return rows, [*sections, result["shifts"][:_MAX_LISTED_FEATURES], *result["warnings"]]


def format_model_version(version: Json) -> tuple[list[Json], Sections]:
    card = version["card"]
    rows, sections = _format_evaluation(card["evaluation"])
    dataset = f" on {format_reference(version['dataset'])}" if version["dataset"] else ""
    if source := version.get("imported_from"):
        dataset = f" as {format_reference(source)} at {source['created_at']}, and imported"
    aliases = f" ({', '.join(version['aliases'])})" if version["aliases"] else ""
    lineage = (
        f"{format_reference(version)}{aliases}: {card['task']} of {card['kind']} records "
        f"by {card['learner']}, trained{dataset} at {version['created_at']}."
    )
    return rows, [*sections, card["importances"][:_MAX_LISTED_FEATURES], lineage, *card["warnings"]]


def _format_evaluation(evaluation: Json) -> tuple[list[Json], Sections]:
    rows: list[Json] = [
        {"part": "all", "records": evaluation["records"], **_drop_none_values(evaluation["scores"])},
        {"part": _BASELINE_LABEL, **_drop_none_values(evaluation["trivial"])},
    ]
    for column, parts in [*evaluation["slices"].items(), ("target", evaluation["bands"])]:
        rows += [
            {
                "part": f"{column}: {part['name']}",
                "records": part["records"],
                **_drop_none_values(part["scores"]),
            }
            for part in parts
        ]
    return rows, [evaluation["method"], _format_skill(evaluation["skill"]), evaluation["coverage"]]


def _format_skill(skill: Json) -> str:
    template = "Gain in {metric} over the baseline: {gain:.3g} (95% interval {low:.3g} to {high:.3g})."
    return template.format_map(skill)


def _format_duplicates(result: Json) -> tuple[list[Json], Sections]:
    rows: list[Json] = [pair | {"reason_codes": " ".join(pair["reason_codes"])} for pair in result["pairs"]]
    return rows, [f"Found {len(rows):,} pairs among {result['searched']:,} documents."]


JOB_FORMATTERS = {
    "duplicates": _format_duplicates,
    "train": _format_training,
    "compare": _format_comparison,
    "evaluate": _format_evaluation_job,
}
