"""A compact profile of the training rows, and how far new rows are from it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from autostack.schema.columns import CategoricalColumn, ColumnSpec, DateColumn
from autostack.schema.matrix import FeatureMatrix
from autostack.schema.table_schema import Schema
from autostack.utils.arrays import Array, subsample_indices
from autostack.utils.serialization import Serializable

_QUANTILES = np.array([0.01, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99])
# The bins: missing; below the training range; within it; above it, which for a category is a rare or new level.
_MISSING, _BELOW, _ABOVE, _BIN_COUNT = 0, 1, -1, len(_QUANTILES) + 4
_MAX_PROFILE_ROWS, _MIN_SHARE, _MAX_RARE_COUNT = 50_000, 0.001, 4
MIN_DRIFT_ROWS, _MAX_P_VALUE, _MAX_PSI, _MAX_RANGE_PSI = 30, 1e-6, 0.2, 0.5
_MIN_IMPORTANCE, _MAX_NAMED_COLUMNS = 0.03, 4


class Histograms(Serializable, type_id="histograms"):
    """One row of `edges` and of `shares` per variable."""

    edges: Array
    shares: Array

    @classmethod
    def from_values(cls, values: Array, edges: Array) -> "Histograms":
        return cls(edges, (cls(edges, edges).count_values(values) / len(values)).astype(np.float32))

    def count_values(self, values: Array, indices: Array | slice = slice(None)) -> Array:
        """`values` has one column for each of the variables at `indices`."""
        counts = np.empty((values.shape[1], _BIN_COUNT))
        for row, column, edges in zip(counts, values.T, self.edges[indices]):
            below = np.searchsorted(np.sort(column), [*edges, np.nan])  # NaN sorts last
            row[:] = len(column) - below[-1], *np.diff(below, prepend=0)
        return counts


def _get_numeric_edges(values: Array) -> Array:
    present = np.sort(values[~np.isnan(values)]).astype(np.float32) if not np.isnan(values).all() else np.zeros(1, "f")
    # Each inner edge lies just above a value, so that a common value, such as 0, has a bin of its own.
    upper = np.nextafter([*np.quantile(present, _QUANTILES, method="lower"), present[-1]], np.inf, dtype=np.float32)
    return np.array([present[0], *upper], np.float32)


def _get_edges(schema: Schema, column: ColumnSpec, values: Array) -> Array:
    series_names = [schema.series.time_column, *schema.series.key_levels] if schema.series else []
    if isinstance(column, DateColumn) or column.name in series_names:  # new dates and new series are expected
        return np.array([-np.inf, *[np.inf] * (_BIN_COUNT - 3)], np.float32)
    if not isinstance(column, CategoricalColumn):
        return _get_numeric_edges(values)
    # Codes are sorted by frequency. A level of few rows leads partly by chance, so it gets no bin of its own.
    counts = _count_levels(column, values)
    inner_edges = np.minimum(np.arange(_BIN_COUNT - 3), np.count_nonzero(counts >= MIN_DRIFT_ROWS))
    return np.append(inner_edges, np.count_nonzero(counts > _MAX_RARE_COUNT)).astype(np.float32)


def _count_levels(column: CategoricalColumn, values: Array) -> Array:
    return np.bincount(values[~np.isnan(values)].astype(np.int64), minlength=1)[: len(column.levels.names)]


def summarize_predictions(predictions: Array) -> Array:
    """Return one number per row: the value, the second class's probability, or the highest probability."""
    return (predictions.max(axis=1) if predictions.shape[1] > 2 else predictions[:, -1]).astype(np.float32)


@dataclass(frozen=True)
class Drift:
    """`psi` is the population stability index. It `has_moved` if that is both large and beyond chance."""

    name: str
    importance: float
    psi: float
    has_moved: bool
    change: str


class TrainingProfile(Serializable, type_id="training_profile"):
    """Histograms of each column's first feature, and of each target's OOF predictions.

    With `is_range_only`, new rows are a later period or a few new groups, whose distribution is bound to differ. Only
    missing values and values outside the training range then count.
    """

    names: list[str]
    is_categorical: Array
    importance: Array
    columns: Histograms
    predictions: Histograms
    row_count: int
    is_range_only: bool

    @classmethod
    def from_rows(
        cls, schema: Schema, features: FeatureMatrix, oofs: list[Array], importance: Array, is_range_only: bool
    ) -> "TrainingProfile":
        rows = subsample_indices(np.arange(len(features)), _MAX_PROFILE_ROWS)
        values = features.values[np.ix_(rows, [span.start for span in schema.column_slices.values()])]
        edges = np.array([_get_edges(schema, *pair) for pair in zip(schema.columns, values.T)])
        for column, codes, rare_code in zip(schema.columns, values.T, edges[:, -1]):
            if isinstance(column, CategoricalColumn) and rare_code < np.inf:
                # A new row's level is rare if few *other* rows have it, so each training row is left out in turn.
                codes[np.isin(codes, np.flatnonzero(_count_levels(column, codes) == _MAX_RARE_COUNT + 1))] = rare_code
        columns = Histograms.from_values(values, edges)
        outputs = [summarize_predictions(oof[~np.isnan(oof[:, 0])])[:, None] for oof in oofs]
        targets = [Histograms.from_values(each, _get_numeric_edges(each[:, 0])[None]) for each in outputs]
        predictions = Histograms(
            *(np.vstack([getattr(each, name) for each in targets]) for name in ("edges", "shares"))
        )
        is_categorical = np.array([isinstance(column, CategoricalColumn) for column in schema.columns])
        return cls(
            list(schema.column_slices), is_categorical, importance, columns, predictions, len(rows), is_range_only
        )

    @property
    def important_indices(self) -> Array:
        """The columns with `_MIN_IMPORTANCE`, a bound that stays between a tenth and half of the top column's."""
        return np.flatnonzero(
            self.importance >= np.clip(_MIN_IMPORTANCE, *self.importance.max() * np.array([0.1, 0.5]))
        )

    def count_values(self, schema: Schema, features: FeatureMatrix, indices: Array, max_rows: int) -> Array:
        """Return the bin counts of the columns at `indices`, in a sample of rows."""
        starts = [schema.column_slices[self.names[index]].start for index in indices]
        rows = subsample_indices(np.arange(len(features)), max_rows)
        return self.columns.count_values(features.values[np.ix_(rows, starts)], indices)

    def measure_columns(self, counts: Array, indices: Array) -> Iterator[Drift]:
        for index, row in zip(indices, counts):
            distance = self.measure_distance(row, self.columns.shares[index], self.is_categorical[index])
            yield Drift(self.names[index], float(self.importance[index]), *distance)

    def measure_distance(self, counts: Array, expected: Array, is_categorical: bool = False) -> tuple[float, bool, str]:
        row_count = counts.sum()
        shares = np.array([counts / row_count, expected])
        if self.is_range_only:
            shares = np.column_stack([shares[:, :2], shares[:, 2:-1].sum(axis=1), shares[:, -1]])
        actual, expected = np.maximum(shares, max(_MIN_SHARE, 0.5 / min(row_count, self.row_count)))
        psi = float((actual - expected) @ np.log(actual / expected))
        # Between two samples of one distribution, this multiple of the index is approximately chi-squared.
        statistic, degrees = psi / (1 / row_count + 1 / self.row_count), np.count_nonzero(shares.any(axis=0)) - 1
        is_large = psi > (_MAX_RANGE_PSI if self.is_range_only else _MAX_PSI)
        has_moved = is_large and row_count >= MIN_DRIFT_ROWS and chdtrc(max(1, degrees), statistic) < _MAX_P_VALUE
        return psi, bool(has_moved), _describe_change(shares, is_categorical) if has_moved else ""

    def format_warning(self, counts: Array) -> str | None:
        """`counts` are those of the columns at `important_indices`."""
        indices = self.important_indices
        # The schema has warned already about a column without any known value.
        has_known = counts[:, _BELOW:_ABOVE].any(axis=1) | (counts[:, _ABOVE] > 0) & ~self.is_categorical[indices]
        moved = [each for each in self.measure_columns(counts[has_known], indices[has_known]) if each.has_moved]
        moved.sort(key=lambda each: -each.importance)
        texts = [f"{each.name!r} ({each.change})" for each in moved[:_MAX_NAMED_COLUMNS]]
        if not texts:
            return None
        more = f" and {len(moved) - len(texts)} more" * (len(moved) > len(texts))
        return (
            f"Columns that the model relies on have drifted from the training rows, so its score may not hold: "
            f"{', '.join(texts)}{more}. `autostack monitor` (detect_drift) shows all."
        )


def _describe_change(shares: Array, is_categorical: bool) -> str:
    actual, expected = shares
    labels = {_MISSING: "missing", _BELOW: "below the training range", _ABOVE: "above the training range"}
    labels |= {_ABOVE: "rare or new levels"} if is_categorical else {}
    index = max(labels, key=lambda index: abs(actual[index] - expected[index]))
    if abs(actual[index] - expected[index]) > 0.15 * np.abs(actual - expected).sum():
        return f"{actual[index]:.0%} {labels[index]}, against {expected[index]:.0%} in training"
    if is_categorical:
        return "another mix of levels"
    mean_bins = shares[:, 1:] @ np.arange(len(actual) - 1) / shares[:, 1:].sum(axis=1).clip(1e-9)
    return "higher values" if mean_bins[0] > mean_bins[1] else "lower values"
