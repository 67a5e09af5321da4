"""`explain` and `compare`."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from autostack.cli import START_TIME, options
from autostack.cli.output import print_json, print_line, print_table, refuse_overwriting
from autostack.config import FitConfig
from autostack.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_SCORE_COLUMNS = ("name", "score", "score_error")
_RUN_COLUMNS = ("run", *_SCORE_COLUMNS, "test_score", "p_value", "verdict", "seconds", "row_ms", "size_mb", "settings")
_TEST_COLUMNS = (*_SCORE_COLUMNS, "difference", "difference_error", "p_value", "verdict", "settings")
_ROUNDED_COLUMNS = ("score_error", "difference", "difference_error", "p_value", "row_ms", "size_mb")
_SECONDS_TO_WRITE = 0.2


def compare(
    config: FitConfig,
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Ids, names or paths. Default: all.")] = None,
    test: Annotated[Path | None, Option(metavar="TABLE", help="Labelled rows to compare any models on.")] = None,
    metric: Annotated[str | None, Option(help="With --test. Default: the first model's.")] = None,
    related: options.Related = None,
    as_json: options.Json = False,
) -> None:
    """Rank runs or models, and test whether their differences are significant."""
    from autostack.analysis.comparison import rank_runs
    from autostack.utils.json_values import to_json_value

    if not test and (metric or related):
        raise InputError("--metric and --related require --test.")
    frame = _compare_on_file(config, runs or [], test, metric, related) if test else rank_runs(runs or ())
    rows = to_json_value(frame.to_dict("records"))
    if as_json:
        return print_json({"runs": rows})
    for row in rows:
        row["settings"] = " ".join(f"{key}={value}" for key, value in row["settings"].items())
        row |= {key: float(f"{row[key]:.2g}") for key in _ROUNDED_COLUMNS if row.get(key)}
        row |= {"run": (row["run_id"] or "")[:8], "seconds": round(row.get("total_seconds") or 0)}
    (_print_test_ranking if test else _print_run_ranking)(rows)


def _compare_on_file(
    config: FitConfig, sources: list[str], path: Path, metric: str | None, related: list[str] | None
) -> "pd.DataFrame":
    from autostack.analysis.paired_test import compare_on_table
    from autostack.io.files import read_raw_table
    from autostack.related.source import read_related_tables

    tables, results = read_related_tables(related, config.read_options), {}
    for source in sources:
        result = options.open_result(source, config, None)
        model = result.model.attach_related(result.model.select_related(tables), config.read_options)
        results[source] = replace(result, model=model)
    return compare_on_table(results, read_raw_table(path, config.read_options), config.read_options, metric)


def _print_test_ranking(rows: list[dict[str, Any]]) -> None:
    for _, group in groupby(rows, lambda row: row["target"]):
        group_rows = list(group)
        print_line("Target {target}, by {metric}, on the test rows".format_map(group_rows[0]))
        print_table(group_rows, _TEST_COLUMNS)
        tied = [row["name"] for row in group_rows if row["verdict"] == "within noise"]
        print_line(f"No winner: {' and '.join(tied)} are within noise." if tied else f"Winner: {group_rows[0]['name']}")


def _print_run_ranking(rows: list[dict[str, Any]]) -> None:
    groups = [list(group) for _, group in groupby(rows, lambda row: row["group"])]
    targets = [group[0]["target"] for group in groups]
    for group in groups:
        print_line("Target {target}, by {metric}, on {folds} folds".format_map(group[0]))
        print_table(group if len(group) > 1 else [group[0] | {"verdict": "alone"}], _RUN_COLUMNS)
        print()
    if len(set(targets)) < len(targets):
        print("Scores in different groups are not comparable. `compare MODEL... --test TABLE` compares any models.")


def explain(
    config: FitConfig,
    model: options.ModelSource,
    table: options.Table,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the rows' contributions to this file.")] = None,
    rows: Annotated[int, Option(min=0, help="The maximum number of leading rows to explain.")] = 100,
    time_limit: Annotated[float, Option(min=0, metavar="SECONDS", help="Seconds in total.")] = 30,
    related: options.Related = None,
    as_json: options.Json = False,
) -> None:
    """Show each column's importance, and its contribution to each row's prediction."""
    from autostack.analysis import explanation
    from autostack.analysis.evaluation import replace_positive_label
    from autostack.io.files import read_raw_table
    from autostack.io.writing import escape_formulas, write_table
    from autostack.parsing.frames import match_name

    refuse_overwriting(out, table)
    frame, result = read_raw_table(table, config.read_options), options.open_result(model, config, related, out, True)
    result = replace(result, model=replace_positive_label(result.model, config.pos_label))
    names = [match_name(stack.target.name, frame.columns) for stack in result.model.stacks]
    labels, deadline = frame[names] if all(names) else None, START_TIME.get() + time_limit - _SECONDS_TO_WRITE
    output = explanation.explain(result, frame, labels, rows, deadline, config.read_options)
    importance, contributions = output.importance.to_dict("records"), output.contributions.to_dict("records")
    if out:
        write_table(escape_formulas(output.contributions), out)
    if as_json:
        return print_json({"measure": output.measure, "importance": importance, "contributions": contributions})
    print(f"Shuffling each column: {output.measure}\n")
    print_table(importance[:30], ["column", "importance", "error"])
    print()
    for row in contributions[:5]:
        top_names = sorted(result.model.feature_names, key=lambda name: -abs(row[name]))[:3]
        label = f"P({row['(class)']})" if "(class)" in row else row["(target)"]
        terms = ", ".join(f"{name} {row[name]:+.3g}" for name in top_names) + ", ..."
        print_line(f"Row {row['(row)'] + 1}: {label} {row['(prediction)']:.4g}, from {row['(base)']:.4g} by {terms}")
