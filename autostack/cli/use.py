"""`predict`, `forecast` and `inspect`."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from autostack.cli import options
from autostack.cli.output import print_json, print_line, print_table, refuse_overwriting
from autostack.config import FitConfig
from autostack.utils.progress import print_message

if TYPE_CHECKING:
    from autostack.model.stack import Model


def predict(
    config: FitConfig,
    model: options.ModelSource,
    table: options.Table,
    out: options.Output,
    proba: options.Proba = False,
    interval: options.Interval = None,
    history: options.History = None,
    related: options.Related = None,
    threshold: options.Threshold = None,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Copy this input column. Repeatable.")] = None,
    reasons: Annotated[int | None, Option(metavar="K", help="Add the K columns that moved each row most.")] = None,
) -> None:
    """Write a prediction for every row of a table, in order, with its id or its series and time."""
    from autostack.analysis.batch import OutputOptions, predict_file

    refuse_overwriting(out, table)
    predictor = _open_predictor(config, model, history, out, related, reasons is not None).replace_threshold(threshold)
    output = OutputOptions(proba, interval, keep or (), reasons)
    with _exit_on_sigterm():
        row_count = predict_file(predictor, table, out, config.read_options, output)
    print_message(f"Wrote {row_count:,} rows to {out}.")


def forecast(
    config: FitConfig,
    model: options.ModelSource,
    out: options.Output,
    proba: options.Proba = False,
    interval: options.Interval = None,
    history: options.History = None,
) -> None:
    """Write a prediction for every series and every period after the last label."""
    from autostack.io.writing import write_table
    from autostack.model.outputs import build_forecast_table

    table = build_forecast_table(_open_predictor(config, model, history, out), config.horizon, proba, interval)
    write_table(table, out)
    print_message(f"Wrote {len(table):,} rows to {out}.")


def _open_predictor(
    config: FitConfig,
    source: str,
    history: Path | None,
    out: Path,
    related: list[str] | None = None,
    with_evidence: bool = False,
) -> "Model":
    from autostack.io.files import read_raw_table
    from autostack.model.forecasting import add_history

    result = options.open_result(source, config, related, out, with_evidence)
    if with_evidence:
        result.check_evidence()
    model = result.model
    if history is None:
        return model
    refuse_overwriting(out, history)
    return add_history(model, read_raw_table(history, config.read_options), config.read_options)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Convert SIGTERM to `SystemExit`, so that the temporary output file is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def inspect(
    config: FitConfig,
    table: options.Table,
    target: Annotated[str | None, Option(metavar="COL", help="The label, which is evidence of groups.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show how a table is parsed and how it would be validated, without training."""
    from autostack.inference.inspection import inspect_table
    from autostack.io.files import read_raw_table

    frame = read_raw_table(table, config.read_options)
    profiles, scheme = inspect_table(frame, target, config)
    columns = [profile.to_json() for profile in profiles]
    if as_json:
        return print_json({"rows": len(frame), "columns": columns, "validation": scheme.format_decision()})
    print(f"{len(frame):,} rows, {len(columns):,} columns")
    for column, profile in zip(columns, profiles):
        column["missing"] = profile.missing_count
        if profile.unparsed_values:
            column["reason"] += f"; read as missing: {', '.join(profile.unparsed_values)}"
    print_table(columns, ["name", "kind", "use", "missing", "distinct", "reason"])
    print_line(scheme.format_decision())
