"""`explain`: the permutation importance of columns, and their Shapley values for single rows."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from autostack.analysis.evaluation import get_metric
from autostack.analysis.holdout import Holdout
from autostack.errors import InputError
from autostack.model.stack import Model
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array, subsample_indices
from autostack.validation.splitters import Splitter

_MIN_ROWS, _MAX_ROWS, _TIMED_ROW_COUNT, _CELLS_PER_BATCH = 20, 5000, 400, 2_000_000
_MAX_SHUFFLES, _DRAWS_PER_SHUFFLE, _MIN_PERMUTATIONS = 8, 3, 8
_SECONDS_PER_BATCH, _MAX_OVERRUN_SECONDS = 0.3, 0.5


@dataclass
class Explanation:
    """The result of `explain`.

    Attributes:
        measure: What `importance` measures: the error that shuffling a column adds, or without labels the mean
            absolute change in the predictions.
        importance: One row per column, most important first, with `column`, `importance` and its standard `error`.
        contributions: One row per explained `(row)` and `(target)`, with each column's Shapley value. These and
            `(base)` sum to `(prediction)`: the value, or the probability of `(class)`, which is the second of two
            classes or the most probable of more.

    Example:
        >>> explanation = model.explain(X_test, y_test, rows=10)
        >>> explanation.importance.head(), explanation.contributions.iloc[0]
    """

    measure: str
    importance: pd.DataFrame
    contributions: pd.DataFrame


def explain(
    result: FitResult,
    frame: pd.DataFrame,
    label_frame: pd.DataFrame | None,
    row_count: int,
    deadline: float,
    options: ReadOptions | None = None,
) -> Explanation:
    model, labels = result.model, None
    result.check_evidence()
    if not len(frame) or (label_frame is not None and len(label_frame) != len(frame)):
        raise InputError("explain requires at least one row, and either no labels or one per row.")
    table = model.parse_frame(frame, options)
    seconds_per_row = _measure_seconds_per_row(model, table)
    importance_deadline = (time.monotonic() + deadline) / 2 if row_count else deadline
    max_count = int((importance_deadline - time.monotonic()) / seconds_per_row / (3 * table.shape[1] + 1))
    rows = subsample_indices(np.arange(len(table)), int(np.clip(max_count, _MIN_ROWS, _MAX_ROWS)))
    if label_frame is not None:
        parser = TableParser(get_columns(label_frame), options or ReadOptions())
        targets = zip(model.stacks, parser.columns.values())
        labels = [stack.target.encode_labels(values, parser)[rows] for stack, values in targets]
    batch_size = max(1, int(min(_CELLS_PER_BATCH / table.shape[1], _SECONDS_PER_BATCH / seconds_per_row) / len(rows)))
    deadlines = importance_deadline, deadline
    measure, importance = _compute_importance(result, table.iloc[rows], labels, batch_size, *deadlines)
    max_count = int((deadline - time.monotonic()) / seconds_per_row / (_MIN_PERMUTATIONS * (table.shape[1] + 1)))
    contributions = _compute_contributions(model, table.head(min(row_count, max(1, max_count))), deadline)
    return Explanation(measure, importance, contributions)


def _measure_seconds_per_row(model: Model, table: pd.DataFrame) -> float:
    model.predict(table.head(1))  # loads the learners
    start_time = time.perf_counter()
    model.predict(table.iloc[np.arange(_TIMED_ROW_COUNT) % len(table)])
    return (time.perf_counter() - start_time) / _TIMED_ROW_COUNT


def _iterate_until(deadline: float, min_count: int, max_count: int) -> Iterator[int]:
    """Yield indices while one more iteration is expected to end before `deadline`."""
    start_time = time.monotonic()
    for index in range(max_count):
        now = time.monotonic()
        if index >= min_count and now + 1.2 * (now - start_time) / index > deadline:
            return
        yield index


def gather_cells(pool: pd.DataFrame, source_rows: Array) -> pd.DataFrame:
    """Return a table whose cell (i, j) is that of `pool` at (`source_rows[i, j]`, j)."""
    return pd.DataFrame({name: values.to_numpy()[rows] for (name, values), rows in zip(pool.items(), source_rows.T)})


def _compute_importance(
    result: FitResult,
    table: pd.DataFrame,
    labels: list[Array] | None,
    batch_size: int,
    deadline: float,
    max_deadline: float,
) -> tuple[str, pd.DataFrame]:
    """Each shuffle is also scored on new bootstrap draws, so `error` covers the variance of both.

    Shuffles repeat until `deadline`. If the first cannot end by `max_deadline`, the request is refused.
    """
    model, rng = result.model, np.random.default_rng(0)
    metrics = [get_metric(result.report, index, stack.target) for index, stack in enumerate(model.stacks)]
    baseline = model.predict(table)

    def compute_error(predictions: list[Array], rows: Array) -> float:
        if labels is None:
            return float(np.mean([np.abs(new - old)[rows].mean() for new, old in zip(predictions, baseline)]))
        targets, weights, splitter = zip(model.stacks, labels, predictions), np.ones(len(rows)), Splitter(len(rows), 2)
        holdouts = [Holdout(stack, y[rows], each[rows], weights, splitter) for stack, y, each in targets]
        scores = list(map(Holdout.compute_score, holdouts, metrics))
        return float(np.mean([metric.to_error(score) for metric, score in zip(metrics, scores)]))

    donors, changes = table if len(table) >= _MIN_ROWS else pd.DataFrame(model.background), list[Array]()
    pool, width = pd.concat([table, donors[table.columns]], ignore_index=True), table.shape[1]
    for _ in _iterate_until(deadline, 1, _MAX_SHUFFLES):
        donor_rows, errors = len(table) + np.resize(rng.permutation(len(donors)), len(table)), []
        draws = [np.arange(len(table)), *rng.integers(len(table), size=(_DRAWS_PER_SHUFFLE, len(table)))]
        start_time = time.monotonic()
        for columns in np.array_split(np.arange(width), math.ceil(width / batch_size)):
            is_shuffled = (columns[:, None] == np.arange(width))[:, None]  # (blocks, 1, columns)
            source_rows = np.where(is_shuffled, donor_rows[:, None], draws[0][:, None]).reshape(-1, width)
            blocks = zip(*(np.split(each, len(columns)) for each in model.predict(gather_cells(pool, source_rows))))
            errors += [[compute_error(list(predictions), rows) for rows in draws] for predictions in blocks]
            seconds = (time.monotonic() - start_time) * width / len(errors)
            if (
                not changes
                and len(errors) == len(columns) < width
                and (overrun := start_time + seconds - max_deadline) > _MAX_OVERRUN_SECONDS
            ):
                raise InputError(
                    f"explain needs a time_limit at least {math.ceil(1.3 * overrun)} s longer for {width} columns."
                )
        changes.append(np.array(errors) - [compute_error(baseline, rows) for rows in draws])
    by_column = np.stack(changes, axis=1)  # (columns, shuffles, draws)
    error = pd.DataFrame(by_column[:, :, 1:].reshape(len(by_column), -1)).std(axis=1)
    importance = pd.DataFrame({"column": table.columns, "importance": by_column[:, :, 0].mean(axis=1), "error": error})
    measure = "change in the prediction" if labels is None else f"error added, in {metrics[0].name}"
    return measure, importance.sort_values("importance", ascending=False, ignore_index=True)


def compute_shapley_values(
    model: Model, table: pd.DataFrame, outputs: list[Array], deadline: float
) -> tuple[Array, Array]:
    """Estimate Shapley values by permutation sampling: change a training row into this one, a column at a time.

    The steps of a permutation sum to the difference of the two predictions, so the total is exact for any sample size.
    Return the values for each target's `outputs`, of shape (targets, rows, columns), and the bases that they add to.
    """
    row_count, width = table.shape
    pool = pd.concat([table, pd.DataFrame(model.background)[table.columns]], ignore_index=True)
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    totals, bases, count = np.zeros((len(outputs), row_count, width)), np.zeros((len(outputs), row_count)), 0
    start_rows = row_count + rng.permutation(len(pool) - row_count)
    for index in _iterate_until(deadline, 1, len(start_rows)):
        ranks = rng.permuted(np.tile(np.arange(width), (row_count, 1)), axis=1)
        for batch in np.array_split(rows, min(row_count, 1 + row_count * width**2 // _CELLS_PER_BATCH)):
            is_changed = ranks[batch, None, :] < np.arange(width + 1)[:, None]  # (rows, steps, columns)
            source_rows = np.where(is_changed, batch[:, None, None], start_rows[index]).reshape(-1, width)
            steps = gather_cells(pool, source_rows)
            for total, base, output, values in zip(totals, bases, outputs, model.predict(steps)):
                path = values.reshape(len(batch), width + 1, -1)[np.arange(len(batch)), :, output[batch]]
                total[batch] += np.take_along_axis(np.diff(path, axis=1), ranks[batch], axis=1)
                base[batch] += path[:, 0]
        count += 1
    return totals / count, bases / count


def _compute_contributions(model: Model, table: pd.DataFrame, deadline: float) -> pd.DataFrame:
    if not len(table):
        return pd.DataFrame()
    predictions, rows, frames = model.predict(table), np.arange(len(table)), []
    outputs = [each.argmax(1) if each.shape[1] > 2 else np.full(len(rows), each.shape[1] - 1) for each in predictions]
    totals, bases = compute_shapley_values(model, table, outputs, deadline)
    for stack, total, base, values, output in zip(model.stacks, totals, bases, predictions, outputs):
        keys = {"(row)": rows, "(target)": stack.target.name}
        keys |= {"(class)": stack.target.labels[output]} if stack.target.classes else {}
        keys |= {"(prediction)": values[rows, output], "(base)": base}
        frames.append(pd.concat([pd.DataFrame(keys), pd.DataFrame(total, columns=table.columns)], axis=1))
    return pd.concat(frames, ignore_index=True)
