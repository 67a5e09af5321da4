"""Selecting among the candidate features of related tables with a small booster.

The selection depends on the table alone, and not on the time limit, so that a resumed fit has the same features.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from autostack.features.encodings import encode_target
from autostack.features.ranking import rank_features
from autostack.features.transformer import INNER_BLOCK_COUNT, TrainingFold
from autostack.parsing.parser import TableParser
from autostack.parsing.values import RawValues
from autostack.related.relation import Feature
from autostack.related.schema import RelatedSchema
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureMatrix, FeatureType
from autostack.utils.arrays import Array, subsample_indices
from autostack.validation.splitters import InnerSplits

_MAX_CANDIDATES, _MAX_UNSELECTED_COUNT, _SELECTED_COUNT = 1000, 200, 60
_MAX_TEXT_COUNT, _MAX_TEXT_CELLS = 3, 60_000  # one text column can double the time of a fold
# The booster sees labels that are validated later. On fewer rows, or on a larger share of them, the noise features that
# it favors would inflate the score.
_MIN_ROWS, _MAX_SAMPLE_SHARE, _MAX_SAMPLE_ROWS = 6000, 1 / 3, 6000


@dataclass(frozen=True)
class LabelledRows:
    """One column of `labels` and one of `class_counts` per target. NaN is no label."""

    labels: Array
    class_counts: list[int]


def select_features(schema: RelatedSchema, parser: TableParser, labelled: LabelledRows) -> RelatedSchema:
    """A parent's columns are all kept, as the main table's are."""
    joined = {each.name for each in schema.features if each.function in ("value", "age")}
    # Where the count is limited without labels, each column's first aggregates come first.
    aggregates = [each for each in schema.features if each.name not in joined]
    ranks = pd.DataFrame({"column": [each.column for each in aggregates]}).groupby("column").cumcount()
    aggregates = [aggregates[index] for index in np.lexsort((ranks, [each.window is not None for each in aggregates]))]
    texts = [each for each in aggregates if each.kind == "text"]
    aggregates = [each for each in aggregates if each.kind != "text"][:_MAX_CANDIDATES]
    count, text_count = _MAX_UNSELECTED_COUNT, np.clip(_MAX_TEXT_CELLS // len(labelled.labels), 1, _MAX_TEXT_COUNT)
    if len(labelled.labels) >= _MIN_ROWS and (len(aggregates) > _SELECTED_COUNT or len(texts) > text_count):
        gains = _measure_gains(schema.select_features({each.name for each in aggregates}), parser, labelled)
        aggregates.sort(key=lambda each: -gains[each.name])
        texts.sort(key=lambda text: -sum(gains[each.name] for each in aggregates if each.column == text.column))
        # A category costs many features, and those of one column mostly repeat each other.
        best = {each.column: each for each in reversed(aggregates) if each.kind == "category"}
        aggregates = [
            each
            for each in aggregates
            if each.kind != "category" or each.function == "last" or best[each.column] is each
        ]
        count = _SELECTED_COUNT
    counts = [each for each in aggregates if each.function == "count"]  # they show whether new rows are covered
    return schema.select_features(joined | {each.name for each in [*aggregates[:count], *counts, *texts[:text_count]]})


def _sample_rows(labels: Array, class_count: int) -> Array:
    """A rare class gets more than its share of the rows."""
    rows = np.flatnonzero(~np.isnan(labels))
    count = int(min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_SHARE * len(rows)))
    by_class = (rows[labels[rows] == label] for label in range(class_count))
    extra = [
        subsample_indices(each, int(min(count / class_count / 4, _MAX_SAMPLE_SHARE * len(each)))) for each in by_class
    ]
    return np.unique(np.concatenate([subsample_indices(rows, count), *extra]))


def _measure_gains(schema: RelatedSchema, parser: TableParser, labelled: LabelledRows) -> dict[str, float]:
    rows = _sample_rows(labelled.labels[:, 0], labelled.class_counts[0])
    sample = {name: pd.Series(parser.columns[name]).iloc[rows] for name in parser.columns}
    columns = schema.compute_features(TableParser(sample, parser.options, parser.columns))
    features = _encode_columns(schema.features, columns)
    gains = np.zeros(features.column_count)
    for labels, class_count in zip(labelled.labels[rows].T, labelled.class_counts):
        blocks = InnerSplits(np.random.default_rng(0).integers(INNER_BLOCK_COUNT, size=len(rows)))
        values, weights = np.nan_to_num(labels).astype(int if class_count else float), 1.0 * ~np.isnan(labels)
        if not weights.any():
            continue
        fold = TrainingFold(features, values, weights, class_count=class_count, inner_splits=blocks)
        encoded = features.values.copy()
        for column in features.categorical_columns.tolist():
            encoded[:, column] = encode_target(fold, (column,)).train_columns[:, 1]
        importance = rank_features(fold, encoded[fold.sample_indices], 0.3).importance
        gains += importance / (importance.sum() or 1)
    return dict(zip(columns, gains))


def _encode_columns(features: list[Feature], columns: dict[str, RawValues]) -> FeatureMatrix:
    encoded, specs = [], []
    for feature in features:
        values = pd.factorize(columns[feature.name])[0] + 1 if feature.kind == "category" else columns[feature.name]
        encoded.append(np.clip(values, -1e30, 1e30).astype(np.float32))
        specs.append((FeatureType.CATEGORICAL, values.max() + 1) if feature.kind == "category" else NUMERIC_FEATURE)
    return FeatureMatrix.from_specs(np.column_stack(encoded), specs)
