"""What a finished fit adds to its model and its report: the training profile, and the scores by segment."""

from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.analysis.evaluation import get_metric
from autostack.analysis.holdout import Holdout
from autostack.analysis.segments import score_segments
from autostack.model.drift import TrainingProfile
from autostack.parsing.parser import TableParser
from autostack.schema.columns import CategoricalColumn, NumericColumn
from autostack.schema.matrix import FeatureMatrix
from autostack.storage.directory import FitResult
from autostack.utils.arrays import Array, subsample_indices
from autostack.validation.splitters import Splitter

_SEGMENT_COLUMN_COUNT, _MAX_SEGMENT_LEVELS, _MAX_SEGMENT_ROWS, _MIN_COVERED_SHARE = 2, 6, 50_000, 0.5


def add_training_profile(result: FitResult, features: FeatureMatrix, importance: Array) -> FitResult:
    """`features` are the training rows under the model's first schema."""
    model, first = result.model, result.oof_results[0]
    oofs = [stack.to_label_scale(each.oof) for stack, each in zip(model.stacks, result.oof_results)]
    is_range_only = first.timestamps is not None or first.group_keys is not None
    profile = TrainingProfile.from_rows(model.schemas[0], features, oofs, importance, is_range_only)
    return replace(result, model=replace(model, profile=profile))


def record_segment_scores(result: FitResult, features: FeatureMatrix) -> None:
    """Score the OOF rows by the most important columns that have numbers or a few common levels."""
    schema, columns = result.model.schemas[0], dict[str, pd.Series]()
    rows = subsample_indices(np.arange(len(result.oof_results[0].labels)), _MAX_SEGMENT_ROWS)
    for name, _ in result.report.importance:
        column, values = schema.get_column(name), features.values[rows, schema.column_slices[name].start]
        if isinstance(column, NumericColumn):
            columns[name] = pd.Series(values.astype(float) / column.scale + column.origin)
        elif isinstance(column, CategoricalColumn) and np.mean(values < _MAX_SEGMENT_LEVELS) > _MIN_COVERED_SHARE:
            codes = np.nan_to_num(np.minimum(values, _MAX_SEGMENT_LEVELS), nan=-1).astype(int)
            levels = np.array(
                [*column.levels.names[:_MAX_SEGMENT_LEVELS], *["(other)"] * (_MAX_SEGMENT_LEVELS + 1), None]
            )
            columns[name] = pd.Series(levels[codes], dtype="category")
        if len(columns) == _SEGMENT_COLUMN_COUNT:
            break
    for index, (stack, results) in enumerate(zip(result.model.stacks, result.oof_results)):
        predictions, labels = stack.to_label_scale(results.oof[rows]), results.labels[rows].astype(float)
        weights = results.sample_weight[rows] * ~np.isnan(predictions[:, 0])
        holdout = Holdout(stack, labels, predictions, weights, Splitter(len(rows), 2))
        arguments = holdout, get_metric(result.report, index, stack.target), TableParser(columns)
        scores = (score_segments(*arguments, name, _MAX_SEGMENT_LEVELS + 1, with_errors=False) for name in columns)
        result.report.targets[index].segments = [score for each in scores for score in each]
