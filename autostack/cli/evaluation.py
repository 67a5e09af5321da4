"""`evaluate` and `monitor`."""

import math
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from autostack.cli import options
from autostack.cli.output import format_cell, print_frame, print_json, print_line
from autostack.config import FitConfig, split_names
from autostack.utils.progress import print_message, print_warning

if TYPE_CHECKING:
    import pandas as pd

    from autostack.tracking.tracker import Tracker

_MAX_PRINTED_COLUMNS = 30


def evaluate(
    config: FitConfig,
    model: options.ModelSource,
    table: options.Table,
    metric: Annotated[str | None, Option(help="Default: the metric of the fit.")] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COL", help="Also score each value of this column. Repeatable.")
    ] = None,
    threshold: options.Threshold = None,
    related: options.Related = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled rows, with standard errors, calibration and lift."""
    from autostack.analysis.evaluation import evaluate_model, replace_positive_label
    from autostack.io.files import read_raw_table

    frame, result = read_raw_table(table, config.read_options), options.open_result(model, config, related)
    scored_model = replace_positive_label(result.model, config.pos_label).replace_threshold(threshold)
    names = split_names(by, list(frame.columns))
    evaluation = evaluate_model(scored_model, result.report, frame, config.read_options, metric, names)
    if as_json:
        return print_json(
            asdict(evaluation)
            | {name: each.to_dict("records") for name, each in vars(evaluation).items() if hasattr(each, "to_dict")}
        )
    if not math.isnan(evaluation.score) or len(evaluation.targets) == 1:
        print(f"{evaluation.metric} {format_cell(evaluation.score)} on {evaluation.rows:,} rows")
    for target in evaluation.targets:
        if len(evaluation.targets) > 1:
            print_line(f"{target.name}: {target.metric} {format_cell(target.score)}")
        if target.pos_label is not None:
            print_message(f"The positive class of {target.name!r} is {target.pos_label!r}.")
    for name, each in evaluation.get_tables().items():
        print(f"\n{name.capitalize()}")
        print_frame(each)


def monitor(
    config: FitConfig,
    model: options.ModelSource,
    table: options.Table,
    related: options.Related = None,
    as_json: options.Json = False,
) -> None:
    """Show how far a table is from the training rows, with its score if it has labels, and log that."""
    from autostack.publishing import Publisher

    with Publisher(None, config.tracking, config.run_name, config.tags) as publisher:
        from autostack.analysis.monitoring import detect_drift, summarize_drift
        from autostack.io.files import read_raw_table

        frame, result = read_raw_table(table, config.read_options), options.open_result(model, config, related)
        drift = detect_drift(result.model, frame, config.read_options)
        summary, run_id = summarize_drift(result, frame, drift, config.read_options), None
        if publisher.tracker:
            publisher.start_run("monitor")
            params = {"model": model, "model_run": result.report.run_id, "source": str(table)}
            run_id = _log_drift(publisher.tracker, params, summary, drift)
    if as_json:
        return print_json(summary | {"columns": drift.to_dict("records"), "run_id": run_id})
    is_shown = (drift.index < _MAX_PRINTED_COLUMNS) | drift.drifted
    print_frame(drift[is_shown].round(3).assign(drifted=drift.drifted.map({True: "yes", False: ""})))
    print(
        f"\nDrifted: {summary['drifted_columns']} columns, with {summary['drifted_importance']:.0%} of the importance."
    )
    if "score" in summary:
        score, expected = (format_cell(summary[key]) for key in ("score", "expected_score"))
        print(f"{result.report.metric} is {score} on these rows, and the fit expected {expected}.")
    if run_id:
        print(f"MLflow run: {run_id}")


def _log_drift(
    tracker: "Tracker", params: dict[str, Any], summary: dict[str, Any], drift: "pd.DataFrame"
) -> str | None:
    from autostack.io.writing import escape_formulas, write_table
    from autostack.tracking.tracker import TrackingError
    from autostack.utils.json_values import to_json_value

    with TemporaryDirectory() as directory:
        write_table(escape_formulas(drift), path := Path(directory, "drift.csv"))
        try:
            return tracker.log_analysis("monitor", params, to_json_value(summary), [path])
        except TrackingError as error:
            print_warning(f"The result could not be logged to MLflow ({error}).")
            return None
