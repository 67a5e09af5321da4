"""Scoring predictions, and estimating an ensemble's score on rows that its weights were not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from autostack.model.ensemble import Ensemble
from autostack.model.stack import to_label_scale
from autostack.stacking.combiner import EnsembleData, fit_ensemble
from autostack.stacking.forecast_combiner import fit_forecast_ensemble
from autostack.utils.arrays import Array, subsample_indices
from autostack.validation.decisions import DecisionRule
from autostack.validation.losses import compute_paired_gain
from autostack.validation.metrics import Metric
from autostack.validation.splitters import Splitter

# Runs of different releases are paired by their bootstrap draws, so these two must not change.
_BOOTSTRAP_DRAW_COUNT, _MAX_BOOTSTRAP_UNITS = 40, 5000
_MAX_LEADERBOARD_ROWS, _GROUP_CORRELATION = 200_000, 0.3


@dataclass(frozen=True)
class EnsembleEstimate:
    """An ensemble with the cross-validated predictions for `row_indices` that `score` is computed from."""

    ensemble: Ensemble
    decision_rule: DecisionRule
    row_indices: Array
    predictions: Array
    metric_inputs: Array
    score: float


@dataclass
class Scorer:
    """`labels` and `sample_weight` are the user's. Learners see `train_labels` and `train_weights`."""

    metric: Metric
    labels: Array
    sample_weight: Array
    splitter: Splitter

    def __post_init__(self) -> None:
        metric = self.metric
        self.train_labels = np.log1p(self.labels) if metric.log_target else self.labels
        weights = self.sample_weight * (metric.row_weights(self.labels) if metric.row_weights else 1)
        self.train_weights = weights / weights[weights > 0].mean()
        is_non_negative = self.splitter.is_rolling and self.labels.min() >= 0
        self.min_prediction = max(metric.min_prediction, 0.0 if is_non_negative else -np.inf)

    @property
    def combines_forecasts(self) -> bool:
        """Other losses need the greedy combiner's offsets, or calibrated probabilities."""
        loss = self.metric.loss
        return self.splitter.is_rolling and loss.name != "log" and (loss.name != "pinball" or loss.quantile == 0.5)

    @cached_property
    def _ensemble_weights(self) -> Array:
        """The rows of a group err together, so they are less evidence against the combiner's prior than their count."""
        if (keys := self.splitter.group_keys) is None:
            return self.train_weights
        return self.train_weights / (1 + _GROUP_CORRELATION * (len(keys) / len(np.unique(keys)) - 1))

    def get_covered_rows(self, oofs: Sequence[Array]) -> Array:
        """Return the rows that have weight and a prediction in each of `oofs`."""
        return np.flatnonzero(np.all([self.sample_weight > 0, *(~np.isnan(oof[:, 0]) for oof in oofs)], axis=0))

    def fit_decision_rule(self, rows: Array, predictions: Array) -> DecisionRule:
        return self.metric.fit_decision_rule(predictions, self.labels[rows], self.sample_weight[rows], rows)

    def to_metric_input(self, predictions: Array, rule: DecisionRule) -> Array:
        return self.metric.to_metric_input(
            to_label_scale(predictions, self.metric.log_target, self.min_prediction), rule
        )

    def score_metric_input(self, rows: Array, metric_inputs: Array) -> float:
        return self.metric.score(self.labels[rows], metric_inputs, self.sample_weight[rows], rows)

    def score(self, oof: Array) -> float:
        """Return one candidate's leaderboard score."""
        rows = subsample_indices(self.get_covered_rows([oof]), _MAX_LEADERBOARD_ROWS)
        if self.splitter.is_rolling and np.ptp(fold_ids := self.splitter.get_fold_ids()[rows]):
            rows = rows[fold_ids > fold_ids.min()]  # as for the ensemble's score
        return self.score_metric_input(rows, self.to_metric_input(oof[rows], self.fit_decision_rule(rows, oof[rows])))

    def compute_loss(self, rows: Array, predictions: Array) -> float:
        return self.metric.loss.compute_mean(self.train_labels[rows], predictions, self.train_weights[rows])

    def compute_gain(self, rows: Array, before: Array, after: Array) -> tuple[float, float]:
        """Return the fraction of the loss that `after` removes, and its standard error."""
        losses = [self.metric.loss.compute_row_losses(self.train_labels[rows], each) for each in (before, after)]
        units = self.splitter.get_bootstrap_units()[rows]
        gain, error = compute_paired_gain(losses[0], losses[1], self.train_weights[rows], units)
        scale = max(self.compute_loss(rows, before), 1e-300)
        return gain / scale, error / scale

    def fit_ensemble(
        self, combiner: str, oofs: Sequence[Array], rows: Array, latencies: Array | None = None
    ) -> Ensemble:
        latencies = np.zeros(len(oofs)) if latencies is None else latencies
        data = EnsembleData(oofs, self.train_labels, self._ensemble_weights, self.metric.loss, latencies)
        if combiner == "auto" and self.combines_forecasts and len(rows):
            return fit_forecast_ensemble(data, rows, self.splitter.get_fold_ids(), self.splitter.get_bootstrap_units())
        return fit_ensemble(combiner, data, rows)

    def cross_validate_ensemble(
        self, combiner: str, oofs: Sequence[Array], rows: Array | None = None, latencies: Array | None = None
    ) -> EnsembleEstimate:
        """Cross-validate the selection of members, their weights and any decision threshold together."""
        rows = self.get_covered_rows(oofs) if rows is None else rows

        def fit_on_rows(train: Array) -> tuple[Ensemble, DecisionRule]:
            ensemble = self.fit_ensemble(combiner, oofs, train, latencies)
            if self.metric.rule is None or not len(train):
                return ensemble, DecisionRule()
            return ensemble, self.fit_decision_rule(train, apply_ensemble(ensemble, oofs, train))

        ensemble, rule = fit_on_rows(rows)
        predictions = apply_ensemble(ensemble, oofs, rows)
        metric_inputs = np.array(self.to_metric_input(predictions, rule))
        splits, scored = list(self.splitter.get_ensemble_splits(rows)), np.arange(len(rows))
        if self.splitter.is_rolling and len(splits) > 1:  # the first fold only selects stages and weights
            scored = np.delete(scored, splits.pop(0)[1])
        for train, validation in splits:
            inner_ensemble, inner_rule = fit_on_rows(rows[train])
            predictions[validation] = apply_ensemble(inner_ensemble, oofs, rows[validation])
            metric_inputs[validation] = self.to_metric_input(predictions[validation], inner_rule)
        rows, predictions, metric_inputs = rows[scored], predictions[scored], metric_inputs[scored]
        return EnsembleEstimate(
            ensemble, rule, rows, predictions, metric_inputs, self.score_metric_input(rows, metric_inputs)
        )

    def bootstrap_deviations(self, rows: Array, metric_inputs: Array) -> Array:
        """Return the score's deviations over bootstrap draws of whole units.

        The draws depend only on `rows`, so two runs' deviations can be subtracted for a paired test.
        """
        units = np.unique(self.splitter.get_bootstrap_units()[rows], return_inverse=True)[1]
        unit_count, rng, scores = units.max() + 1, np.random.default_rng(0), []
        draw_size = min(unit_count, _MAX_BOOTSTRAP_UNITS)
        for _ in range(_BOOTSTRAP_DRAW_COUNT):
            draw_counts = np.bincount(rng.integers(unit_count, size=draw_size), minlength=unit_count)
            drawn = np.repeat(np.arange(len(rows)), draw_counts[units])
            scores.append(self.score_metric_input(rows[drawn], metric_inputs[drawn]))
        return (np.array(scores) - self.score_metric_input(rows, metric_inputs)) * np.sqrt(draw_size / unit_count)

    def compute_standard_error(self, rows: Array, metric_inputs: Array) -> float:
        return compute_standard_deviation(self.bootstrap_deviations(rows, metric_inputs))


def compute_standard_deviation(deviations: Array) -> float:
    """A draw that lacks a class has no score, and is ignored."""
    finite = deviations[np.isfinite(deviations)]
    return float(finite.std(ddof=1)) if len(finite) > 1 else np.nan


def apply_ensemble(ensemble: Ensemble, oofs: Sequence[Array], rows: Array) -> Array:
    return ensemble.drop_unused_members().predict([oofs[index][rows] for index in ensemble.member_indices])
