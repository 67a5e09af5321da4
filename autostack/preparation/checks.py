"""What a fit reports about its data: how it was read, and what could make its score misleading."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from autostack.errors import format_names
from autostack.preparation.data import TrainingData
from autostack.preparation.duplicates import hash_rows
from autostack.schema.classes import MAX_INFERRED_CLASSES
from autostack.schema.matrix import FeatureMatrix
from autostack.stacking.task import Task
from autostack.utils.arrays import Array, subsample_indices
from autostack.utils.events import Event, InfoEvent, WarningEvent

_SAMPLE_ROW_COUNT = 2000
_MAX_DUPLICATE_FRACTION = 0.3


def describe_data(data: TrainingData, test: FeatureMatrix | None, is_from_file: bool) -> Iterator[Event]:
    profiles, splitter = data.schema.profiles, data.splitter
    kind_counts = Counter(profile.kind for profile in profiles if profile.role == "feature")
    columns = ", ".join(f"{count} {kind}" for kind, count in kind_counts.items())
    yield InfoEvent(f"{len(data.row_indices):,} rows; columns: {columns}; {splitter.fold_count} {splitter.kind} folds.")
    if line := describe_scheme(data):  # Python shows only warnings by default, and an inference must be seen
        yield (WarningEvent if data.scheme.reason and not is_from_file else InfoEvent)(line)
    for profile in (profile for profile in profiles if profile.role == "id"):
        yield InfoEvent(f"Column {profile.name!r} is an id ({profile.reason}), not a feature.")
    for task in data.tasks:
        yield InfoEvent(_describe_target(task, data.is_task_inferred))
    yield from map(WarningEvent, _find_data_problems(data))
    if test and not data.scheme.timeline and (names := _find_shifted_columns(data, test)):
        yield WarningEvent(
            f"Column {format_names(names)} differs between test and training rows, so the score may not hold."
        )


def describe_scheme(data: TrainingData) -> str:
    """Return no text for folds or groups that the user gave."""
    is_given = data.splitter.predefined_splits or (data.splitter.kind == "group" and not data.scheme.group_column)
    return "" if is_given else data.scheme.format_decision()


def _describe_target(task: Task, is_task_inferred: bool) -> str:
    target, detail, guess = task.target, "", ""
    if target.task_type == "binary":
        detail = f" (positive class {target.positive_class!r})"
    elif target.classes:
        detail = f" ({len(target.classes)} classes)"
        if is_task_inferred and target.is_ordered:
            guess = " Its few integers look like classes; --task regression overrides that."
    elif is_task_inferred and len(pd.unique(task.scorer.labels)) <= MAX_INFERRED_CLASSES:
        guess = " Its few values look like counts or amounts; --task multiclass overrides that."
    return f"Target {target.name!r}: {target.task_type}{detail}, by {task.scorer.metric.name}.{guess}"


def _find_data_problems(data: TrainingData) -> Iterator[str]:
    for profile in data.schema.profiles:
        if profile.unparsed_values and profile.role == "feature":
            values = format_names(profile.unparsed_values, 3)
            yield f"In the {profile.kind} column {profile.name!r}, {values} was read as missing."
    for task in data.tasks:
        name, labels = task.target.name, task.scorer.labels[task.scorer.sample_weight > 0]
        if leaks := _find_target_leaks(data, task):
            yield (
                f"Column {format_names(leaks)} predicts {name!r} almost perfectly by itself. "
                "If it will not be known when you predict, leave it out with --drop."
            )
        if not task.target.classes and (sentinel := _find_sentinel_label(labels)) is not None:
            yield f"The target {name!r} is often {sentinel:g}, far from its other values. Does that mean missing?"


def find_duplicate_groups(task: Task) -> Array | None:
    """Return an id for each distinct row, if many rows repeat another one with its label."""
    if task.data.splitter.kind not in ("shuffled", "stratified") or task.data.splitter.extra_row_count:
        return None
    hashes = hash_rows(task.data.dataset.features.values)
    duplicate_fraction = 1 - len(pd.unique(hashes + pd.util.hash_array(task.scorer.labels))) / len(hashes)
    groups = np.asarray(pd.factorize(hashes)[0])
    # With few possible rows, duplicates are inevitable, among new rows too.
    return groups if duplicate_fraction > _MAX_DUPLICATE_FRACTION and groups.max() > max(30, len(hashes) / 10) else None


def _find_shifted_columns(data: TrainingData, test: FeatureMatrix) -> list[str]:
    """Return the columns whose Kolmogorov-Smirnov distance between training and test rows is large."""
    samples = [
        each.values[subsample_indices(np.arange(len(each)), _SAMPLE_ROW_COUNT)] for each in (data.features, test)
    ]
    max_distance, level_counts = 0.25 + 2 * np.sqrt(sum(1 / len(sample) for sample in samples)), test.level_counts

    def is_shifted(column: int) -> bool:
        values = [np.sort(np.nan_to_num(sample[:, column], nan=-np.inf)) for sample in samples]
        # Only a category's commonest levels count, since its rare ones always differ.
        points = np.arange(min(20, level_counts[column])) if level_counts[column] else np.concatenate(values)
        train_cdf, test_cdf = (np.searchsorted(each, points, "right") / len(each) for each in values)
        return np.abs(train_cdf - test_cdf).max() > max_distance

    columns = np.where(test.is_token, -1, np.arange(test.column_count))
    leading = {name: columns[span][:7] for name, span in data.schema.column_slices.items()}
    return [name for name, indices in leading.items() if any(map(is_shifted, indices[indices >= 0]))]


def _find_target_leaks(data: TrainingData, task: Task) -> list[str]:
    """Return the columns in whose sort order adjacent rows nearly always have the same label."""
    rows = subsample_indices(np.flatnonzero(task.scorer.sample_weight > 0), _SAMPLE_ROW_COUNT)
    rows = np.random.default_rng(0).permutation(rows)
    labels, first_columns = task.scorer.labels[rows], [span.start for span in data.schema.column_slices.values()]
    order = np.argsort(data.features.values[np.ix_(rows, first_columns)], 0, kind="stable")
    sorted_labels = (labels if task.target.classes else rankdata(labels))[order]
    steps = np.diff(sorted_labels, axis=0)
    if task.target.classes:
        chance_changes = len(rows) * (1 - ((np.bincount(labels) / len(rows)) ** 2).sum())
        excess_changes = (steps != 0).sum(axis=0) - (len(np.unique(labels)) - 1)
        is_leak = (excess_changes < 0.04 * chance_changes) & (chance_changes > 20)
    else:
        is_leak = (steps**2).mean(axis=0) < 0.004 * sorted_labels[:, 0].var()
    names = [name for name, leaks in zip(data.schema.column_slices, is_leak) if leaks and len(rows) >= 30]
    timeline = data.scheme.timeline
    return [name for name in names if not timeline or name not in [timeline.column, *(timeline.series or ())]]


def _find_sentinel_label(labels: Array) -> float | None:
    """Return a frequent extreme label, such as -999, that is further from the others than their whole range."""
    values, counts = np.unique(labels, return_counts=True)
    for end, neighbor in ((0, 1), (-1, -2)) if len(values) >= 20 else ():
        is_distant = abs(values[end] - values[neighbor]) > np.ptp(np.delete(values, end))
        if values[end] and counts[end] > 0.01 * len(labels) and is_distant:
            return float(values[end])
    return None
