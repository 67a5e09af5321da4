"""The sections of a report that show out-of-fold predictions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from autostack.analysis import svg
from autostack.analysis.curves import RankedRows
from autostack.analysis.html import Section, render_frame, render_table
from autostack.analysis.scores import compute_target_scores
from autostack.model.stack import Stack
from autostack.stacking.oof_results import OOFResults
from autostack.storage.directory import FitResult
from autostack.utils.arrays import subsample_indices

_MAX_CLASSES, _MAX_POINTS, _MAX_BACKTEST_POINTS = 12, 600, 400
_DIAGONAL = [(0, 0), (1, 1)]


def iter_oof_sections(result: FitResult, target_index: int) -> Iterator[Section]:
    stack, results = result.model.stacks[target_index], result.oof_results[target_index]
    weights = results.sample_weight * ~np.isnan(results.oof[:, 0])
    rows = RankedRows.from_predictions(stack.target, stack.to_label_scale(results.oof), results.labels, weights)
    source = f"{len(rows.weights):,} out-of-fold rows"
    yield from _iter_backtest_sections(result, target_index)
    if not stack.target.classes:
        yield from _iter_residual_sections(rows)
        return
    is_binary = stack.target.positive_index is not None
    name = svg.truncate_text(stack.target.positive_class, 30) if is_binary else "the most probable class"
    if is_binary:
        chart = svg.render_chart(rows.get_roc_points(), "false positive rate", "true positive rate", True, _DIAGONAL)
        yield Section("roc", "ROC curve", chart, f"{source}. The diagonal is chance.")
        chart = svg.render_chart(
            rows.get_lift()[["top", "lift"]].fillna(0).to_numpy(),
            "top fraction of rows",
            "lift",
            True,
            [(0, 1), (1, 1)],
        )
        yield Section(
            "lift", "Lift", chart, f"How many times as frequent {name} is among the highest scores; {source}."
        )
    points = rows.get_calibration()[["predicted", "observed"]].to_numpy()
    chart = svg.render_chart(
        points, f"probability of {name}", "observed frequency", True, [(0, 0), (points.max(),) * 2]
    )
    yield Section("calibration", "Calibration", chart, f"{source}, in deciles. The diagonal is perfect.")
    yield _render_confusion_matrix(stack, results)


def _render_confusion_matrix(stack: Stack, results: OOFResults) -> Section:
    rows, classes = np.flatnonzero((results.predicted_labels >= 0) & (results.sample_weight > 0)), stack.target.classes
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (results.labels[rows], results.predicted_labels[rows]), 1)
    indices = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MAX_CLASSES])
    names = [svg.truncate_text(classes[index], 16) for index in indices]
    table = render_table(
        ["true \\ predicted", *names], [[name, *counts[index, indices]] for name, index in zip(names, indices)]
    )
    note = f"{len(rows):,} out-of-fold rows{', of the most frequent classes' * (len(indices) < len(classes))}."
    if (positive := stack.target.positive_index) is not None:
        note += (
            f" {classes[positive]} is predicted above the threshold {stack.decision_rule.get_threshold(positive):.3g}."
        )
    return Section("confusion", "Confusion matrix", table, note)


def _iter_residual_sections(rows: RankedRows) -> Iterator[Section]:
    sample = subsample_indices(np.arange(len(rows.weights)), _MAX_POINTS)
    predictions, labels = rows.predictions[sample], rows.outcomes[sample]
    low, high = predictions.min(), predictions.max()
    for key, title, values, y_label, guide in [
        ("predictions", "True against predicted values", labels, "true", [(low, low), (high, high)]),
        ("residuals", "Residuals", labels - predictions, "true - predicted", [(low, 0), (high, 0)]),
    ]:
        chart = svg.render_chart(np.column_stack([predictions, values]), "predicted", y_label, False, guide)
        yield Section(key, title, chart, f"{len(sample):,} of {len(rows.weights):,} out-of-fold rows.")


def _iter_backtest_sections(result: FitResult, target_index: int) -> Iterator[Section]:
    stack, results = result.model.stacks[target_index], result.oof_results[target_index]
    if not stack.series or results.timestamps is None or results.fold_starts is None:
        return
    name, labels, oof = stack.target.name, results.labels, results.oof
    if stack.target.classes:
        index = stack.series.signal_classes[0]
        name, labels, predictions = f"share of {stack.target.classes[index]}", labels == index, oof[:, index]
    else:
        predictions = stack.to_label_scale(oof)[:, 0]
    bin_width = 1 + np.ptp(results.timestamps) // _MAX_BACKTEST_POINTS
    frame = pd.DataFrame({"period": results.timestamps, "true": labels, "forecast": predictions})
    means = frame[results.sample_weight > 0].groupby(frame.period // bin_width).mean()
    true, forecast = [means[["period", column]].dropna().to_numpy(float) for column in ("true", "forecast")]
    chart = svg.render_backtest(
        true, forecast, results.fold_starts, stack.series.panel.grid.format_periods, svg.truncate_text(name, 30)
    )
    note = "Means by period: true in blue, and forecast out of fold in orange. A dashed line starts a fold."
    yield Section("backtest", "Backtest", chart, note, True)
    note = "Out-of-fold rows. The baseline is the seasonal naive forecast or, for classes, their earlier frequencies."
    yield Section(
        "periods", "Score by fold and period", render_frame(compute_target_scores(result, target_index)), note, True
    )
