"""A model's predictions for labelled rows, scored with bootstrap standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from autostack.errors import InputError
from autostack.model.report import FitReport
from autostack.model.stack import Model, Stack
from autostack.parsing.frames import find_name, get_columns, match_name
from autostack.parsing.numbers import to_numbers
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.schema.target import Target
from autostack.stacking.scorer import Scorer, compute_standard_deviation
from autostack.utils.arrays import Array
from autostack.validation.metrics import Metric
from autostack.validation.splitters import Splitter, TimeSplitter

_MIN_PERIODS = 8  # fewer are too few to resample


def read_labels(target: Target, parser: TableParser) -> Array:
    labels = target.encode_labels(parser.columns[find_name(target.name, parser.columns)], parser)
    if np.isnan(labels).all():
        raise InputError(f"The table has no labels in {target.name!r} to score against.")
    return labels


@dataclass(frozen=True)
class Holdout:
    """One target's rows. `labels` has NaN where there is none, and `splitter` says which rows err together."""

    stack: Stack
    labels: Array
    predictions: Array
    weights: Array
    splitter: Splitter

    @property
    def label_weights(self) -> Array:
        return self.weights * ~np.isnan(self.labels)

    def _get_scorer(self, metric: Metric) -> tuple[Scorer, Array, Array]:
        metric.check_labels(self.labels, self.stack.target.name)
        labels = np.nan_to_num(self.labels).astype(int if self.stack.target.classes else float)
        rows = np.flatnonzero(self.label_weights)
        # The predictions are on the scale of the labels already.
        scorer = Scorer(replace(metric, log_target=False), labels, self.label_weights, self.splitter)
        return scorer, rows, metric.to_metric_input(self.predictions[rows], self.stack.decision_rule)

    def compute_score(self, metric: Metric) -> float:
        scorer, rows, inputs = self._get_scorer(metric)
        try:
            return scorer.score_metric_input(rows, inputs)
        except ValueError as error:
            raise InputError(f"{metric.name} cannot score these rows: {error}") from error

    def compute_deviations(self, metric: Metric) -> Array:
        """Holdouts of one table get the same draws, so their deviations can be subtracted."""
        scorer, rows, inputs = self._get_scorer(metric)
        return scorer.bootstrap_deviations(rows, inputs)

    def estimate_score(self, metric: Metric) -> tuple[float, float]:
        """Return the score and its standard error, which is NaN for a single group."""
        return self.compute_score(metric), compute_standard_deviation(self.compute_deviations(metric)) or np.nan

    def select_rows(self, mask: Array) -> "Holdout":
        return replace(self, weights=self.weights * mask)


def iter_holdouts(model: Model, report: FitReport, frame: pd.DataFrame, options: ReadOptions) -> Iterator[Holdout]:
    """Rows are weighted, and resampled by group or by period, if `frame` has the fit's column for that."""
    parser, weights = TableParser(get_columns(frame), options), np.ones(len(frame))
    labels = [read_labels(stack.target, parser) for stack in model.stacks]
    if name := report.weight_column and match_name(report.weight_column, parser.columns):
        weights = to_numbers(parser.columns[name], parser.get_decimal_mark(name, parser.columns[name]) or ".")
        if not (weights >= 0).all() or not weights.any():
            raise InputError(f"Weights must be non-negative numbers, and column {name!r} has other values or only 0.")
    encoded, splitter = model.encode_table(parser), Splitter(len(frame), 2)
    series_rows = encoded[model.schemas[0]].series_rows
    if name := report.params.get("group") and match_name(report.params["group"], parser.columns):
        splitter = replace(splitter, group_keys=pd.factorize(pd.Series(parser.columns[name]), use_na_sentinel=False)[0])
    elif series_rows and len(np.unique(series_rows.periods)) >= _MIN_PERIODS:
        splitter = TimeSplitter(len(frame), 2, timestamps=series_rows.periods)
    for stack, values, predictions in zip(model.stacks, labels, model.predict_encoded(encoded)):
        yield Holdout(stack, values, predictions, weights, splitter)
