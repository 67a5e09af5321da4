"""Array helpers. Predictions have shape (rows, outputs): one probability per class, or one value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
MIN_PROBABILITY = 1e-6


def compute_softmax(logits: Array) -> Array:
    if logits.shape[-1] == 2:  # NumPy reduces slowly over a short last axis
        return log_odds_to_probabilities(logits[..., 1] - logits[..., 0])
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def log_odds_to_probabilities(margin: Array) -> Array:
    """Return both classes' probabilities, given the log-odds of the second."""
    odds = np.exp(np.clip(margin, -40, 40))
    return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=-1)


def compute_log_probability(probability: Array) -> Array:
    return np.log(np.maximum(probability, MIN_PROBABILITY))


def to_margin(predictions: Array) -> Array:
    """Return predictions on the additive scale: values, log-odds, or centered log-probabilities."""
    if predictions.shape[1] == 1:
        return predictions
    logits = compute_log_probability(predictions)
    return logits[:, 1:] - logits[:, :1] if logits.shape[1] == 2 else logits - logits.mean(axis=1, keepdims=True)


def from_margin(margin: Array, class_count: int) -> Array:
    margin = margin.reshape(len(margin), get_margin_width(class_count))
    if not class_count:
        return margin
    return log_odds_to_probabilities(margin[:, 0]) if class_count == 2 else compute_softmax(margin)


def get_margin_width(class_count: int) -> int:
    return class_count if class_count > 2 else 1


def encode_one_hot(codes: Array, class_count: int) -> Array:
    return (codes[:, None] == np.arange(class_count)).astype(np.float32)


def subsample_indices(indices: Array, max_count: int, seed: int = 0) -> Array:
    """Return `indices` if there are at most `max_count`, and otherwise a sorted, seeded sample of them."""
    if len(indices) <= max_count:
        return indices
    return np.sort(np.random.default_rng(seed).choice(indices, max_count, replace=False))


def select_largest(scores: Array, max_count: int) -> Array:
    """Return the sorted indices of the `max_count` largest `scores`."""
    return np.sort(np.argsort(-scores, kind="stable")[:max_count])


def multiply_rows(rows: Array, matrix: Array) -> Array:
    """Return the float32 product. BLAS rounds differently for each row count, which in float64 does not show."""
    return (rows @ matrix.astype(np.float64)).astype(np.float32)
