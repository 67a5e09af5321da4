"""`evaluate`: scoring a model on labelled rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.analysis import html
from autostack.analysis.curves import RankedRows
from autostack.analysis.holdout import Holdout, iter_holdouts
from autostack.analysis.segments import score_segments
from autostack.errors import InputError
from autostack.model.report import FitReport, MetricScore, SegmentScore
from autostack.model.stack import Model
from autostack.parsing.frames import find_name, get_columns
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.schema.target import Target, set_positive_label
from autostack.validation.metrics import Metric, apply_costs, is_scorer_name, make_cost_metric, resolve_metric

_USUAL_METRICS = {
    "binary": ("roc_auc", "average_precision", "log_loss", "brier", "accuracy", "precision", "recall", "f1"),
    "multiclass": ("log_loss", "accuracy", "balanced_accuracy", "f1_macro", "roc_auc"),
    "regression": ("rmse", "mae", "r2"),
}
_MAX_SEGMENT_COUNT = 50


@dataclass(frozen=True)
class TargetScore:
    name: str
    metric: str
    score: float
    pos_label: Any


@dataclass(frozen=True)
class TableScore:
    """The field names are keys of `evaluate --json`. `score` is the targets' mean, or NaN if metrics differ."""

    metric: str
    score: float
    rows: int
    targets: list[TargetScore]


@dataclass(frozen=True, repr=False)
class Evaluation(TableScore):
    """The result of `evaluate`. With several targets, each frame starts with a column `target`.

    Attributes:
        score: The fit's `metric`, or the one asked for, on these `rows`.
        metrics: That and the task's usual metrics, each with its `score` and standard `error`.
        calibration: The mean `predicted` and `observed` outcome, by decile of the prediction.
        lift: For each `top` fraction of the rows, the share of the positives or of the total that it has `captured`.
        segments: The `score`, its `error` and the mean outcomes, for each `value` of each column in `by`.

    Example:
        >>> model.evaluate(X_test, y_test, by="region").segments
    """

    metrics: pd.DataFrame
    calibration: pd.DataFrame
    lift: pd.DataFrame
    segments: pd.DataFrame

    def get_tables(self) -> dict[str, pd.DataFrame]:
        return {name: value for name, value in vars(self).items() if isinstance(value, pd.DataFrame) and len(value)}

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}\n{table.to_string(index=False)}" for name, table in self.get_tables().items())

    def _repr_html_(self) -> str:
        return "".join(f"<h4>{name}</h4>{html.render_frame(table)}" for name, table in self.get_tables().items())


def replace_positive_label(model: Model, label: Any) -> Model:
    """Return a model that is scored on the class `label`. Its predictions are unchanged."""
    targets = set_positive_label([stack.target for stack in model.stacks], label)
    return replace(model, stacks=[replace(stack, target=target) for stack, target in zip(model.stacks, targets)])


def get_metric(report: FitReport, target_index: int, target: Target, name: Any = None) -> Metric:
    """A user-defined scorer is not saved, so the task's default metric replaces it."""
    fitted_name = report.targets[target_index].metric
    metric = resolve_metric(name or (None if is_scorer_name(fitted_name) else fitted_name), target)
    return apply_costs(metric, target, report.options.get("costs"))


def _get_metrics(model: Model, report: FitReport, name: str | None) -> list[Metric]:
    return [get_metric(report, index, stack.target, name) for index, stack in enumerate(model.stacks)]


def summarize_scores(holdouts: Sequence[Holdout], metrics: Sequence[Metric]) -> TableScore:
    scores = [
        TargetScore(each.stack.target.name, metric.name, each.compute_score(metric), each.stack.target.positive_class)
        for each, metric in zip(holdouts, metrics)
    ]
    names = list(dict.fromkeys(each.metric for each in scores))
    mean_score = float(np.mean([each.score for each in scores])) if len(names) == 1 else np.nan
    row_count = int((~np.isnan([each.labels for each in holdouts]).all(axis=0)).sum())
    return TableScore("+".join(names), mean_score, row_count, scores)


def score_table(model: Model, report: FitReport, frame: pd.DataFrame, options: ReadOptions) -> TableScore:
    return summarize_scores(list(iter_holdouts(model, report, frame, options)), _get_metrics(model, report, None))


def score_usual_metrics(holdout: Holdout, first: Metric, report: FitReport, with_errors: bool) -> Iterator[MetricScore]:
    target = holdout.stack.target
    metrics = [first, *(resolve_metric(name, target) for name in _USUAL_METRICS[target.task_type])]
    if (costs := report.options.get("costs")) and target.positive_index is not None:
        metrics.append(make_cost_metric(target.positive_index, costs))
    for metric in {each.name: each for each in metrics}.values():
        with suppress(InputError):  # as r2 on one row
            score, error = holdout.estimate_score(metric) if with_errors else (holdout.compute_score(metric), np.nan)
            yield MetricScore(metric=metric.name, score=score, error=error)


def record_test_scores(model: Model, report: FitReport, frame: pd.DataFrame, options: ReadOptions) -> None:
    """Add the scores on the labelled rows of `frame` to `report`."""
    holdouts, metrics = list(iter_holdouts(model, report, frame, options)), _get_metrics(model, report, None)
    table_score = summarize_scores(holdouts, metrics)
    report.test_score = table_score.score if report.has_one_metric else None
    for target, score, holdout, metric in zip(report.targets, table_score.targets, holdouts, metrics):
        target.test_score, target.test_rows = score.score, int(np.count_nonzero(holdout.label_weights))
        target.test_metrics = list(score_usual_metrics(holdout, metric, report, with_errors=False))
        target.test_metrics[0].error = holdout.estimate_score(metric)[1]


def evaluate_model(
    model: Model,
    report: FitReport,
    frame: pd.DataFrame,
    options: ReadOptions,
    metric_name: str | None = None,
    by: Sequence[str] = (),
) -> Evaluation:
    parser, metrics = TableParser(get_columns(frame), options), _get_metrics(model, report, metric_name)
    names, holdouts = (
        [find_name(name, parser.columns) for name in by],
        list(iter_holdouts(model, report, frame, options)),
    )
    table_score, tables = summarize_scores(holdouts, metrics), {}
    for holdout, metric in zip(holdouts, metrics):
        target = holdout.stack.target
        rows = RankedRows.from_predictions(target, holdout.predictions, holdout.labels, holdout.label_weights)
        segments = [
            dict(row) for name in names for row in score_segments(holdout, metric, parser, name, _MAX_SEGMENT_COUNT)
        ]
        has_lift = target.task_type != "multiclass" and rows.outcomes.min() >= 0
        tables[target.name] = (
            pd.DataFrame(map(dict, score_usual_metrics(holdout, metric, report, with_errors=True))),
            rows.get_calibration(),
            rows.get_lift()[: None if has_lift else 0],
            pd.DataFrame(segments, columns=list(SegmentScore.model_fields)),
        )
    frames = (concatenate_targets(dict(zip(tables, parts))) for parts in zip(*tables.values()))
    return Evaluation(*vars(table_score).values(), *frames)


def concatenate_targets(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack one frame per target, after a column `target` if there are several."""
    table = pd.concat(frames, names=["target", None]).reset_index(level=0).reset_index(drop=True)
    return table if len(frames) > 1 else table.drop(columns="target")
