"""Quick measurements of a fitted model, for the report, the drift check and comparing runs."""

import time
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from autostack.model.report import DependenceCurve, ModelProfile
from autostack.model.stack import Model
from autostack.utils.arrays import Array

_BUDGET_MICROSECONDS, _MAX_ROWS, _MAX_COLUMNS, _REPORTED_COLUMN_COUNT = 100_000, 3000, 300, 15
_CURVE_COUNT, _CURVE_POINT_COUNT, _CURVE_BUDGET_FRACTION, _MIN_LEVEL_COVERAGE = 3, 8, 0.4, 0.3


def profile_model(model: Model) -> tuple[ModelProfile, Array]:
    """Also return the importance of each of `model.feature_names`, which is equal if they are too many to measure."""
    background, names = pd.DataFrame(model.background), model.feature_names
    max_row_count = min(_MAX_ROWS, _BUDGET_MICROSECONDS / (model.estimate_latency() + 1))
    importance, profile = np.full(len(names), 1 / len(names)), ModelProfile()
    if len(names) <= _MAX_COLUMNS:
        importance = compute_importance(model, max_row_count)
        profile.importance = [
            (names[index], importance[index]) for index in np.argsort(-importance)[:_REPORTED_COLUMN_COUNT]
        ]
        leading_names = [name for name, share in profile.importance if share]
        profile.dependence = _compute_dependence(
            model, background, leading_names, _CURVE_BUDGET_FRACTION * max_row_count
        )
    row, start_time = background.head(1), time.perf_counter()
    model.predict(row)
    profile.row_ms = 1000 * (time.perf_counter() - start_time)
    return profile, importance


def compute_importance(model: Model, max_row_count: float) -> Array:
    """Return each column's share of how far shuffling it moves the predictions for the background rows."""
    background, names = pd.DataFrame(model.background), model.feature_names
    block_size = int(min(len(background), max(4, max_row_count / (1 + len(names)))))
    # One block of rows unchanged, then one block per column, in which that column comes from other rows.
    rows = np.tile(np.arange(block_size), 1 + len(names))
    block_names = np.repeat(np.array(["", *names], object), block_size)
    other_rows = np.roll(np.arange(len(background)), len(background) // 2)[rows]
    table = {name: background[name].to_numpy()[np.where(block_names == name, other_rows, rows)] for name in background}
    shares = np.zeros(len(names))
    for predictions in model.predict(pd.DataFrame(table)):
        blocks = predictions.reshape(1 + len(names), -1)
        changes = np.abs(blocks[1:] - blocks[0]).mean(axis=1)
        shares += changes / (changes.sum() or 1) / len(model.stacks)
    return shares


def _iter_grids(background: pd.DataFrame, names: list[str]) -> Iterator[tuple[str, Array]]:
    for name in names:
        values = background[name].replace([np.inf, -np.inf], np.nan).dropna()
        if values.dtype.kind == "f" and len(values):
            grid = np.unique(np.quantile(values, np.linspace(0.03, 0.97, _CURVE_POINT_COUNT), method="nearest"))
        else:
            counts = values.value_counts().head(_CURVE_POINT_COUNT)
            is_typical = values.dtype.kind != "M" and counts.sum() >= _MIN_LEVEL_COVERAGE * len(background)
            grid = counts.index[: None if is_typical else 0].to_numpy(object)
        if len(grid) > 1:
            yield name, grid


def _compute_dependence(
    model: Model, background: pd.DataFrame, names: list[str], max_row_count: float
) -> list[DependenceCurve]:
    grids = list(islice(_iter_grids(background, names), _CURVE_COUNT))
    if not grids:
        return []
    rows = background.head(int(max(4, max_row_count / sum(len(grid) for _, grid in grids))))
    table = pd.concat(
        [rows.iloc[np.tile(rows.index, len(grid))].assign(**{name: grid.repeat(len(rows))}) for name, grid in grids]
    )
    means, classes = [], []
    for stack, predictions in zip(model.stacks, model.predict(table)):
        index = (
            predictions.mean(axis=0).argmax() if stack.target.positive_index is None else stack.target.positive_index
        )
        means.append(predictions[:, index].reshape(-1, len(rows)).mean(axis=1))
        classes.append(str(stack.target.classes[index]) if stack.target.classes else "")
    parts = np.split(np.array(means), np.cumsum([len(grid) for _, grid in grids]), axis=1)
    return [
        DependenceCurve(column=name, rows=len(rows), values=grid.tolist(), classes=classes, means=part.tolist())
        for (name, grid), part in zip(grids, parts)
    ]
