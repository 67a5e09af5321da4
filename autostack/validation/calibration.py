"""Logistic regression with one weight for each array of logits, shared by all classes."""

import numpy as np
from scipy.optimize import nnls

from autostack.utils.arrays import Array, compute_softmax, encode_one_hot

_MAX_NEWTON_STEPS = 12


def fit_logit_weights(logits: Array, labels: Array, sample_weight: Array, prior: Array, l2_penalty: float) -> Array:
    """Return non-negative weights for `logits` of shape (arrays, rows, classes), by Newton's method.

    The objective is the summed log loss plus `l2_penalty / 2` times the squared distance to `prior`.
    """
    array_count, row_count, class_count = logits.shape
    if class_count == 2:
        logits = logits[:, :, 1] - logits[:, :, 0]
    one_hot_labels, sample_weight = encode_one_hot(labels, class_count), sample_weight.astype(logits.dtype)

    def compute_loss(weights: Array) -> tuple[Array, float]:
        margin = np.tensordot(weights.astype(logits.dtype), logits, 1)
        predicted = compute_softmax(np.stack([np.zeros_like(margin), margin], axis=1) if class_count == 2 else margin)
        loss = -np.log(predicted[np.arange(row_count), labels] + 1e-12) @ sample_weight
        return predicted, float(loss + l2_penalty / 2 * ((weights - prior) ** 2).sum())

    weights = prior.astype(np.float64)
    predicted, loss = compute_loss(weights)
    for _ in range(_MAX_NEWTON_STEPS):
        if class_count == 2:
            gradient = logits @ (sample_weight * (predicted[:, 1] - one_hot_labels[:, 1]))
            hessian = (logits * (sample_weight * predicted[:, 0] * predicted[:, 1])) @ logits.T
        else:
            flat, means = logits.reshape(array_count, -1), np.einsum("mrc,rc->mr", logits, predicted)
            gradient = flat @ (sample_weight[:, None] * (predicted - one_hot_labels)).ravel().astype(flat.dtype)
            hessian = (flat * (sample_weight[:, None] * predicted).ravel()) @ flat.T - (means * sample_weight) @ means.T
        hessian = hessian + l2_penalty * np.eye(array_count)
        step = minimize_quadratic(hessian, hessian @ weights - gradient - l2_penalty * (weights - prior)) - weights
        for step_size in (1, 0.5, 0.2, 0.05):
            predicted, new_loss = compute_loss(weights + step_size * step)
            if new_loss < loss:
                break
        else:
            break
        weights, gain, loss = weights + step_size * step, loss - new_loss, new_loss
        if gain < 1e-4 * loss:
            break
    return weights


def minimize_quadratic(hessian: Array, linear: Array) -> Array:
    """Return the non-negative `w` that minimizes `w @ hessian @ w / 2 - w @ linear`."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian.astype(np.float64))
    roots = np.sqrt(np.maximum(eigenvalues, 1e-9 * max(eigenvalues[-1], 1e-300)))
    return nnls((eigenvectors * roots).T, eigenvectors.T @ linear / roots, maxiter=100 * len(linear))[0]
