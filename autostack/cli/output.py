"""Results on stdout: aligned tables, or one JSON object."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autostack.errors import InputError
from autostack.utils.formatting import format_standard_error
from autostack.utils.progress import escape_control_characters

if TYPE_CHECKING:
    import pandas as pd

    from autostack.model.report import FitReport, TargetReport


def print_json(fields: Mapping[str, Any]) -> None:
    from autostack.utils.json_values import to_json_value

    print(json.dumps(to_json_value(fields)))


def print_line(text: str) -> None:
    print(escape_control_characters(text))


def format_cell(value: Any) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else escape_control_characters(value)


def print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    lines = [list(columns), *([format_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, texts)) for texts in zip(*lines)]
    is_numeric = [any(isinstance(row.get(column), int | float) for row in rows) for column in columns]
    specs = [f">{width}" if is_right_aligned else f"<{width}" for width, is_right_aligned in zip(widths, is_numeric)]
    for line in lines:
        print("  ".join(map(format, line, specs)).rstrip())


def print_frame(frame: "pd.DataFrame") -> None:
    print_table(frame.astype(object).where(frame.notna(), None).to_dict("records"), list(frame.columns))


def print_fit(report: "FitReport", directory: Path | str, as_json: bool, **extra_fields: Any) -> None:
    if as_json:
        keys = {"task", "metric", "score", "score_error", "test_score", "run_id", "rows", "warnings", "seconds"}
        fields = report.model_dump(include=keys if len(report.targets) == 1 else keys | {"targets"})
        target_keys = {"pos_label", "threshold", "leaderboard", "layers"}
        details = report.targets[0].model_dump(include=target_keys) if len(report.targets) == 1 else {}
        return print_json({"model": str(directory)} | fields | details | extra_fields)
    for target in report.targets:
        if len(report.targets) > 1:
            print(f"\n{escape_control_characters(target.name)}: {target.metric} {_format_score(target)}")
        rows = sorted((row for row in target.leaderboard if row.weight), key=lambda row: -row.weight)
        rounded = [dict(row) | {"weight": round(row.weight, 3), "seconds": round(row.seconds, 1)} for row in rows]
        print_table(rounded, ["name", "family", "layer", "repeats", "trial", "score", "weight", "seconds"])
        if hidden_count := len(target.leaderboard) - len(rows):
            print(f"... and {hidden_count} more without weight; leaderboard.csv has all.")
        for layer in target.layers[1:]:
            print(f"Layer {layer.layer} is {layer.status}.")
        if target.threshold is not None:
            print_line(f"Positive class: {target.pos_label!r}, predicted above probability {target.threshold:.3g}.")
    print()
    unverified = " (unverified: it depends on external files)" if report.unverified else ""
    summaries: dict[str, FitReport | TargetReport] = {report.metric: report}
    if not report.has_one_metric:
        summaries = {f"{target.metric} of {target.name!r}": target for target in report.targets}
    for description, summary in summaries.items():
        print_line(f"Expected {description} on new rows: {_format_score(summary)}{unverified}")
        if summary.test_score is not None:
            print(f"On the test rows: {format_cell(summary.test_score)}")
    print(f"Model: {directory}" + (f"    MLflow run: {report.run_id}" if report.run_id else ""))


def _format_score(report: "FitReport | TargetReport") -> str:
    return format_cell(report.score) + format_standard_error(report.score_error)


def refuse_overwriting(output_path: Path | None, input_path: Path) -> None:
    if output_path and output_path.exists() and input_path.exists() and output_path.samefile(input_path):
        raise InputError(f"{output_path} is the input table, and writing there would destroy it.")
