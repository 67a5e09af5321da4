"""Fitting ensemble weights to OOF predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from autostack.model.ensemble import Ensemble
from autostack.utils.arrays import MIN_PROBABILITY, Array, compute_log_probability, subsample_indices
from autostack.validation.calibration import fit_logit_weights, minimize_quadratic
from autostack.validation.losses import Loss

_GREEDY_STEP_COUNT = 24
_MAX_ROWS, _MAX_VALUES = 40_000, 400_000
_L2_PENALTY, _WEAK_L2_PENALTY = 200.0, 10.0  # on the distance from the prior weights, in nats
_BOOTSTRAP_COUNT, _MAX_BOOTSTRAP_ROWS, _MAX_DENSE_MEMBERS = 8, 6000, 24
_TAIL_ROWS, _MAX_TAIL_LOSS_RATIO = 10, 6.0
_MIN_WEIGHT, _WEIGHT_PER_LATENCY = 0.025, 0.1  # a member with half of the total latency needs a weight of 7.5%


@dataclass(frozen=True)
class EnsembleData:
    """The candidates' predictions for the same rows. `latencies` holds each candidate's inference cost."""

    predictions: Sequence[Array]
    labels: Array
    sample_weight: Array
    loss: Loss
    latencies: Array

    def select_loss_values(self) -> Array:
        """Return what the loss reads, of shape (candidates, rows): the value, or the true class's probability."""
        return np.array([self.loss.select_values(self.labels, predictions) for predictions in self.predictions])

    def compute_offset(self, values: Array) -> float:
        """Return the constant to add to `values` that minimizes the pinball loss, or else the squared loss."""
        residuals = self.labels - values
        if self.loss.name == "pinball":
            return float(np.quantile(residuals, self.loss.quantile, weights=self.sample_weight, method="inverted_cdf"))
        return float(np.average(residuals, weights=self.sample_weight))


def fit_ensemble(combiner: str, data: EnsembleData, rows: Array) -> Ensemble:
    count, output_count = len(data.predictions), data.predictions[0].shape[1]
    if combiner in ("mean", "vote") or not len(rows) or (count == 1 and output_count == 1 and combiner == "greedy"):
        return Ensemble.from_weights(np.full(count, 1 / count), hard_voting=combiner == "vote")
    rows = subsample_indices(rows, min(_MAX_ROWS, max(3000, _MAX_VALUES // output_count)))
    predictions = [each[rows] for each in data.predictions]
    data = replace(data, predictions=predictions, labels=data.labels[rows], sample_weight=data.sample_weight[rows])
    if combiner == "dense":
        return _fit_dense(data, np.full(count, 1 / count), _WEAK_L2_PENALTY)
    if combiner == "greedy" or data.loss.name in ("pinball", "poisson"):  # least squares does not minimize these
        return _fit_greedy(data)
    return _fit_regularized(data)


def _fit_regularized(data: EnsembleData) -> Ensemble:
    """Shrink dense weights toward bagged greedy selection. Drop members whose weight is low for their latency."""
    rng, row_count, values = np.random.default_rng(0), len(data.labels), data.select_loss_values()
    losses = data.loss.compute_from_values(data.labels, values) @ data.sample_weight
    indices = _find_tail_accurate(values, data, losses) if data.loss.name == "squared" else np.arange(len(values))
    values, prior = values[indices], np.zeros(len(values))
    sample_count, sample_size = _BOOTSTRAP_COUNT if len(values) > 1 else 1, min(row_count, _MAX_BOOTSTRAP_ROWS)
    samples = (rng.integers(row_count, size=sample_size) for _ in range(sample_count))
    prior[indices] = np.mean([select_greedily(values, data, rows, _GREEDY_STEP_COUNT // 2) for rows in samples], 0)
    prior[indices[np.lexsort((losses[indices], -prior[indices]))[:_MAX_DENSE_MEMBERS]]] += 1e-3
    weights = _fit_dense(data, prior / prior.sum(), _L2_PENALTY).weights
    latency_fractions = data.latencies / max(data.latencies[weights > _MIN_WEIGHT].sum(), 1e-9)
    is_kept = (weights > _MIN_WEIGHT + _WEIGHT_PER_LATENCY * latency_fractions) | (weights == weights.max())
    return _fit_dense(data, prior * is_kept / prior[is_kept].sum(), _L2_PENALTY)


def _find_tail_accurate(values: Array, data: EnsembleData, losses: Array) -> Array:
    """Return the indices of the candidates that are not far worse than the best one on its most extreme predictions.

    With heavy tails, new rows are more extreme still, so even a small weight on the others would dominate the error.
    """
    best = losses.argmin()
    tail = np.argsort(-np.abs(values[best] - np.median(values[best])))[:_TAIL_ROWS]
    tail_losses = np.average((values[:, tail] - data.labels[tail]) ** 2, axis=1, weights=data.sample_weight[tail])
    reference_loss = max(tail_losses[best], losses[best] / data.sample_weight.sum())
    return np.flatnonzero(tail_losses <= _MAX_TAIL_LOSS_RATIO * reference_loss)


def select_greedily(values: Array, data: EnsembleData, rows: Array | slice, step_count: int) -> Array:
    """Return the weights of ensemble selection with replacement (Caruana et al., 2004)."""
    values, labels, sample_weight = values[:, rows], data.labels[rows], data.sample_weight[rows].astype(values.dtype)
    if data.loss.name == "squared":
        errors = (values - labels) * np.sqrt(sample_weight)
        gram = errors @ errors.T
    elif data.loss.name == "log":  # clipped once, so that a step is two passes over one buffer
        values, buffer = np.maximum(values, MIN_PROBABILITY, order="C"), np.empty(values.shape, values.dtype)
    counts, total = np.zeros(len(values)), np.zeros(len(labels), values.dtype)
    best_weights, min_loss = counts, np.inf
    for step in range(1, step_count + 1 if len(values) > 1 else 2):
        if data.loss.name == "squared":
            losses = (counts @ gram @ counts + 2 * gram @ counts + gram.diagonal()) / step**2
        elif data.loss.name == "log":
            np.log(np.add(total, values, out=buffer), out=buffer)
            losses = math.log(step) * sample_weight.sum() - buffer @ sample_weight
        else:
            losses = data.loss.compute_from_values(labels, (total + values) / step) @ sample_weight
        counts[losses.argmin()] += 1
        total += values[losses.argmin()]
        if losses.min() <= min_loss * (1 + 2e-4) + 1e-300:  # a near tie goes to the later, more uniform weights
            best_weights, min_loss = counts / step, min(min_loss, losses.min())
    return best_weights


def _fit_greedy(data: EnsembleData) -> Ensemble:
    """Select greedily. Probabilities then get a temperature; values first have each candidate's bias removed."""
    values, labels, sample_weight = data.select_loss_values(), data.labels, data.sample_weight
    scales, offsets = np.ones(len(values)), np.zeros(len(values))
    if data.loss.name == "log":
        ensemble = Ensemble.from_weights(select_greedily(values, data, slice(None), _GREEDY_STEP_COUNT))
        logits = compute_log_probability(ensemble.predict(data.predictions)).astype(np.float32)
        return replace(ensemble, inverse_temperature=float(_fit_inverse_temperature(logits, data)))
    if data.loss.name == "pinball":  # a candidate trained for the mean misses the quantile
        offsets = np.array(list(map(data.compute_offset, values)))
    elif labels.min() >= 0:  # a candidate trained on logarithms is biased low
        totals = values @ sample_weight
        scales = np.clip(np.divide(labels @ sample_weight, totals, out=scales, where=totals > 0), 0.5, 2)
    weights = select_greedily(values * scales[:, None] + offsets[:, None], data, slice(None), _GREEDY_STEP_COUNT)
    return Ensemble(weights * scales, np.zeros(len(weights)), bias=float(weights @ offsets))


def _fit_inverse_temperature(logits: Array, data: EnsembleData) -> float:
    return fit_logit_weights(logits[None], data.labels, data.sample_weight, np.ones(1), _WEAK_L2_PENALTY)[0]


def _fit_dense(data: EnsembleData, prior: Array, l2_penalty: float) -> Ensemble:
    """Fit non-negative linear weights, on log-probabilities for classes, to the candidates with a nonzero `prior`."""
    labels, sample_weight, indices = data.labels, data.sample_weight, np.flatnonzero(prior)
    predictions = np.array([data.predictions[index] for index in indices.tolist()])
    initial, weights = (prior[indices] + prior[indices].mean()) / 2, np.zeros(len(prior))
    if predictions.shape[2] > 1:
        logits = compute_log_probability(predictions)
        # The penalty regularizes the relative weights. Their sum, the inverse temperature, is fitted first.
        total = _fit_inverse_temperature(np.tensordot(initial.astype(logits.dtype), logits, 1), data)
        weights[indices] = fit_logit_weights(logits, labels, sample_weight, total * initial, l2_penalty)
        return Ensemble(prior / prior.sum(), weights, inverse_temperature=0.0)
    centered = predictions[:, :, 0] - np.average(predictions[:, :, 0], axis=1, weights=sample_weight)[:, None]
    targets = labels - np.average(labels, weights=sample_weight)
    l2_penalty = l2_penalty * np.average((targets - initial @ centered) ** 2, weights=sample_weight) + 1e-300
    gram = (centered * sample_weight) @ centered.T + l2_penalty * np.eye(len(indices))
    weights[indices] = minimize_quadratic(gram, centered @ (sample_weight * targets) + l2_penalty * initial)
    if not weights.any():
        weights = prior * 1e-6
    return Ensemble(weights, np.zeros(len(prior)), bias=data.compute_offset(weights[indices] @ predictions[:, :, 0]))
