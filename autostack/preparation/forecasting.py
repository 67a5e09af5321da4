"""Giving a task its history, and the features that read it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.inference.scheme import Timeline
from autostack.parsing.parser import TableParser
from autostack.parsing.values import CategoryLevels, count_texts
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.series import SeriesSchema, append_series_features, encode_keys, to_signals
from autostack.schema.table_schema import Schema
from autostack.series.panel import Panel, combine_codes
from autostack.stacking.task import Task
from autostack.utils.arrays import Array

_MAX_SIGNAL_CLASSES = 3


def attach_history(
    tasks: list[Task], timeline: Timeline, parser: TableParser, rows: Array, cutoffs: Array
) -> list[Task]:
    """`rows` are the labelled rows of `parser`. The features of each read the labels before its entry in `cutoffs`."""
    if timeline.series is None:
        return tasks
    key_levels = {name: CategoryLevels.from_counts(count_texts(parser.columns[name])) for name in timeline.series}
    key_codes = encode_keys(key_levels, parser.columns, len(parser.columns[timeline.column]))[rows]
    schema, features = tasks[0].schema, tasks[0].data.dataset.features
    series_table = _build_series_table(schema, features, parser, rows, timeline, key_codes)

    def attach_to_task(task: Task) -> Task:
        dataset, class_count = task.data.dataset, task.data.class_count
        is_known = timeline.is_dated & (dataset.sample_weight > 0)
        classes = [1] if class_count == 2 else []
        if class_count > 2:
            classes = sorted(np.argsort(-np.bincount(dataset.labels), kind="stable")[:_MAX_SIGNAL_CLASSES].tolist())
        known = key_codes[is_known], timeline.periods[is_known], to_signals(dataset.labels[is_known], classes)
        panel = Panel.from_rows(timeline.grid, timeline.horizon, *known)
        series = SeriesSchema(timeline.column, key_levels, panel, classes, task.scorer.metric.log_target, series_table)
        series_rows = panel.get_rows(key_codes, timeline.periods).move_origins(cutoffs)
        data = replace(
            task.data, dataset=replace(dataset, features=append_series_features(dataset.features, series_rows))
        )
        data = replace(data, has_covariates=len(series_table) + 1 < len(schema.columns))
        return replace(task, schema=replace(schema, series=series), data=data)

    return list(map(attach_to_task, tasks))


def _build_series_table(
    schema: Schema, features: FeatureMatrix, parser: TableParser, rows: Array, timeline: Timeline, key_codes: Array
) -> dict[str, object]:
    """Return one row per series, with the columns that `forecast` can copy into future rows."""
    if not timeline.grid.is_regular:
        return {}
    series_ids = combine_codes(list(key_codes.T), len(rows))
    first_rows, table = np.unique(series_ids, return_index=True)[1], {}
    for name, span in schema.column_slices.items():
        values = features.values[:, span.start]
        if name in (timeline.series or ()) or np.array_equal(values, values[first_rows[series_ids]], equal_nan=True):
            raw = pd.Series(parser.columns[name]).iloc[rows[first_rows]]
            parsed = schema.get_column(name).parse_values(raw, parser)
            table[name] = parsed.tolist() if parsed.dtype == object else parsed
    return table
