"""The columns that are neither features nor labels: weights, groups, times and fold ids."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from autostack.config import FitConfig
from autostack.errors import InputError
from autostack.inference.scheme import Scheme
from autostack.parsing.frames import get_columns
from autostack.parsing.numbers import to_numbers
from autostack.parsing.parser import TableParser
from autostack.parsing.values import CategoryLevels, RawValues, count_texts, factorize_texts, to_text
from autostack.preparation.table import TrainingTable
from autostack.utils.arrays import Array
from autostack.validation.origins import OriginPlan, plan_origins
from autostack.validation.splitters import Split, Splitter, get_default_fold_count, make_splitter

_MAX_FOLD_COUNT = 100


def _check_length(role: str, values: RawValues, row_count: int) -> None:
    if np.shape(values) != (row_count,):
        raise InputError(f"The table has {row_count} rows, and the {role} have shape {np.shape(values)}.")


def parse_weights(values: RawValues | None, parser: TableParser, row_count: int, rows: Array) -> Array:
    if values is None:
        return np.ones(len(rows))
    _check_length("weights", values, row_count)
    name = str(getattr(values, "name", None) or "sample_weight")
    weights = to_numbers(values, parser.get_decimal_mark(name, values) or ".")[rows]
    if len(invalid := rows[~(np.isfinite(weights) & (weights >= 0))]):
        text = to_text(np.asarray(values)[invalid[0]]) or "a blank"
        raise InputError(f"Weights must be non-negative numbers; {name!r} has {text} in row {invalid[0] + 1}.")
    if not weights.any():
        raise InputError(f"Every weight in {name!r} is zero.")
    return weights


def _parse_keys(role: str, values: RawValues, row_count: int, rows: Array) -> Array:
    _check_length(role, values, row_count)
    text_indices, texts = factorize_texts(values)
    if (is_blank := np.array([not text for text in texts])[text_indices][rows]).any():
        raise InputError(f"The {role} have a blank in row {rows[is_blank.argmax()] + 1}.")
    codes = CategoryLevels.from_counts(count_texts(values)).get_codes(values)
    return pd.factorize(np.where(codes < 0, -1 - text_indices, codes)[rows])[0]


def parse_group_keys(values: RawValues, rows: Array) -> Array:
    """Return keys for an inferred group column, in which each blank is a group of its own."""
    codes = CategoryLevels.from_counts(count_texts(values)).get_codes(values)[rows]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(rows)), codes))[0]


def has_given_folds(table: TrainingTable, config: FitConfig) -> bool:
    return table.fold_ids is not None or not isinstance(config.cv, Integral | None)


def build_splitter(
    table: TrainingTable,
    scheme: Scheme,
    config: FitConfig,
    fold_count: int | None,
    rows: Array,
    class_ids: Array | None,
) -> tuple[Splitter, OriginPlan | None]:
    """`rows` are the labelled rows of `table`, and `fold_count` is the recipe's."""
    own_rows, timeline, plan = rows[rows < table.own_row_count], scheme.timeline, None
    group_keys = None if table.groups is None else _parse_keys("groups", table.groups, len(table.features), rows)
    if scheme.group_column:
        group_keys = parse_group_keys(get_columns(table.features)[scheme.group_column], rows)
    timestamps = timeline.periods if timeline else None
    splits = _get_given_splits(table, config, own_rows) if has_given_folds(table, config) else None
    if isinstance(config.cv, Integral) and table.fold_ids is None and (fold_count := int(config.cv)) < 2:
        raise InputError(f"cv must be at least 2, not {fold_count}.")
    is_ordered = splits and table.fold_ids is None and all(train.max() < test.min() for train, test in splits)
    if is_ordered and timestamps is None:
        timestamps = np.arange(len(rows))
    for train, validation in splits or []:
        if group_keys is not None and np.isin(group_keys[validation], group_keys[train]).any():
            raise InputError("The given folds split a group between training and validation.")
        if timestamps is not None and timestamps[train].max() > timestamps[validation].min():
            raise InputError("The given folds train on rows later than those that they validate.")
    if timeline and not splits:
        plan = plan_origins(timeline.periods[: len(own_rows)], timeline.horizon, timeline.grid.year_length, fold_count)
        if group_keys is not None and _do_groups_recur(group_keys, timeline.periods >= plan.fold_starts[-1]):
            group_keys = None
    splitter = make_splitter(
        len(rows),
        fold_count or get_default_fold_count(len(own_rows)),
        plan.fold_starts if plan else None,
        seed=config.fold_seed,
        class_ids=class_ids,
        group_keys=group_keys,
        timestamps=timestamps,
        predefined_splits=splits,
        extra_row_count=len(rows) - len(own_rows),
    )
    return splitter, plan


def _do_groups_recur(group_keys: Array, is_late: Array) -> bool:
    """Whether most earlier rows belong to groups that continue. Holding those out would leave little to train on."""
    return bool(np.isin(group_keys[~is_late], group_keys[is_late]).mean() > 0.5)


def _get_given_splits(table: TrainingTable, config: FitConfig, rows: Array) -> list[Split]:
    if table.fold_ids is None:
        return _get_cv_splits(config.cv, table, rows)
    fold_ids = _parse_keys("folds", table.fold_ids, table.own_row_count, rows)
    if not 2 <= fold_ids.max() + 1 <= _MAX_FOLD_COUNT:
        raise InputError(f"fold_column must have 2 to {_MAX_FOLD_COUNT} distinct values; it has {fold_ids.max() + 1}.")
    return [(np.flatnonzero(fold_ids != fold), np.flatnonzero(fold_ids == fold)) for fold in np.unique(fold_ids)]


def _get_cv_splits(cv: Any, table: TrainingTable, rows: Array) -> list[Split]:
    if hasattr(cv, "split") and not isinstance(cv, str):
        groups = {} if table.groups is None else {"groups": np.asarray(table.groups)[rows]}
        splits = list(cv.split(table.features.iloc[rows], table.labels.iloc[rows, 0], **groups))
    else:
        indices = np.full(table.own_row_count, -1)
        indices[rows] = np.arange(len(rows))
        try:
            splits = [tuple(indices[part][indices[part] >= 0] for part in (train, test)) for train, test in cv]
        except (TypeError, ValueError, IndexError) as error:
            raise InputError("cv must be a number of folds, a splitter, or pairs of row positions.") from error
    if not splits or not all(len(train) and len(test) and not np.isin(test, train).any() for train, test in splits):
        raise InputError("Each fold of cv needs training rows and validation rows, with none in both.")
    return [(np.sort(train), np.sort(test)) for train, test in splits]
