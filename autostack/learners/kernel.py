"""Kernel ridge regression with a learned distance metric, after Radhakrishnan et al. (2024)."""

import numpy as np
from scipy import linalg

from autostack.features.scaling import Scaler
from autostack.learners import family
from autostack.learners.family import FitContext, FoldShape, Params, Predictor, StagedFit, Trial, make_stage
from autostack.learners.lapack import compute_cholesky, compute_inverse_diagonal
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, compute_softmax, encode_one_hot, select_largest, subsample_indices
from autostack.validation.calibration import fit_logit_weights

_DEFAULTS, _DESCRIPTIONS = family.declare_params(
    bandwidth=(6.0, "The kernel's length scale, as a multiple of the mean distance between rows."),
    smooth=(False, "Whether the kernel is Matérn 3/2 instead of Laplace."),
    metric=("diagonal", "The learned distance metric: `diagonal` scales the columns, and `full` also rotates them."),
    metric_rounds=(2, "The number of updates of the metric; 0 keeps the Euclidean distance."),
    cell_rows=(2000, "The typical rows per local model. A table with over 1.5 times as many is partitioned."),
)
_ALPHAS = np.geomspace(3e-4, 30, 16)
_METRIC_SAMPLE_ROWS, _CALIBRATION_ROWS, _TIMED_OUT_PARTITION_ROWS = 700, 8000, 200
_MAX_ROTATED_COLUMNS, _MAX_METRIC_CLASSES, _MAX_CALIBRATION_VALUES = 400, 32, 300_000
_OVERLAP = 1.5  # a partition's training rows, relative to the rows that it predicts


class KernelRidgePredictor(Predictor, type_id="kernel_ridge_predictor"):
    scaler: Scaler
    projection: Array  # a vector of scales, or a matrix
    smooth: bool
    points: Array
    centers: Array
    partitions: list[Array]
    coefficients: list[Array]
    means: Array  # of each partition's labels
    calibration: Array | None = None
    log_priors: Array | None = None

    def predict(self, features: FeatureMatrix) -> Array:
        points = _project_points(self.scaler.transform(features.values).astype(np.float64), self.projection)
        partition_ids = _compute_squared_distances(points, self.centers).argmin(axis=1)
        scores = self.means[partition_ids].astype(np.float64)
        for partition_id in np.unique(partition_ids):
            train_points = self.points[self.partitions[partition_id]].astype(np.float64)
            indices = np.flatnonzero(partition_ids == partition_id)
            for start in range(0, len(indices), 64):  # small blocks fit the CPU cache
                block = indices[start : start + 64]
                kernel = _apply_kernel(_compute_distances(points[block], train_points), self.smooth)
                scores[block] += kernel @ self.coefficients[partition_id]
        if self.calibration is None or self.log_priors is None:
            return scores
        return compute_softmax(np.tensordot(self.calibration, _compute_logit_terms(scores, self.log_priors), 1))

    def estimate_latency(self) -> float:
        return len(self.partitions[0]) * (0.005 + 5e-5 * (self.points.shape[1] + self.means.shape[1]))


def _project_points(scaled: Array, projection: Array) -> Array:
    return scaled * projection if projection.ndim == 1 else scaled @ projection


def _compute_squared_distances(left: Array, right: Array) -> Array:
    squared = left @ (-2 * right.T)
    squared += np.einsum("ij,ij->i", left, left)[:, None]
    squared += np.einsum("ij,ij->i", right, right)
    return squared


def _compute_distances(left: Array, right: Array) -> Array:
    squared = _compute_squared_distances(left, right)
    return np.sqrt(np.maximum(squared, 0, out=squared), out=squared)


def _apply_kernel(distances: Array, smooth: bool) -> Array:
    """Overwrite `distances` with the Laplace kernel, or Matérn 3/2 if `smooth`, in blocks that fit the CPU cache."""
    for start in range(0, len(distances), 32):
        block = distances[start : start + 32]
        block *= -3 if smooth else -1
        polynomial = 1 - block if smooth else 1
        np.exp(block, out=block)
        block *= polynomial
    return distances


def _compute_logit_terms(scores: Array, log_priors: Array) -> Array:
    """Return the inputs of calibration. Least-squares scores act as probabilities near 0.5, and as logits near 0."""
    if scores.shape[1] == 1:
        scores = np.column_stack([1 - scores, scores])
    log_priors = np.broadcast_to(log_priors, scores.shape)
    positive_scores = (scores + np.sqrt(scores**2 + 0.005)) / 2
    return np.stack([5 * scores, np.log(positive_scores), log_priors, -log_priors])


def _select_alpha(kernel: Array, labels: Array) -> tuple[float, Array]:
    """Return the L2 penalty with the lowest leave-one-out error, and its coefficients."""
    eigenvalues, eigenvectors = np.linalg.eigh(kernel.astype(np.float64))
    inverses = 1 / (np.maximum(eigenvalues, 0) + _ALPHAS[:, None])
    coefficients = eigenvectors @ (inverses[:, :, None] * (eigenvectors.T @ labels))
    errors = ((coefficients / (inverses @ (eigenvectors**2).T)[:, :, None]) ** 2).sum(axis=(1, 2))
    return float(_ALPHAS[errors.argmin()]), coefficients[errors.argmin()]


def _learn_metric(scaled: Array, labels: Array, context: FitContext) -> tuple[Array, float]:
    """Return the projection and the L2 penalty. Each round sets the metric to the average gradient outer product."""
    params, projection = context.params, np.ones(scaled.shape[1], np.float32)
    labels = labels[:, select_largest(labels.sum(axis=0), _MAX_METRIC_CLASSES)]
    for round_index in range(params["metric_rounds"] + 1):
        sample = subsample_indices(np.arange(len(scaled)), _METRIC_SAMPLE_ROWS, context.seed + round_index)
        points = _project_points(scaled[sample], projection)
        distances = _compute_distances(points, points)
        length_scale = np.float32(params["bandwidth"] * (distances.mean() or 1))
        projection, points, distances = projection / length_scale, points / length_scale, distances / length_scale
        kernel = _apply_kernel(distances.copy(), params["smooth"])
        alpha, coefficients = _select_alpha(kernel, labels[sample] - labels[sample].mean(axis=0))
        if round_index == params["metric_rounds"] or context.is_expired():
            break
        slopes = np.exp(-3 * distances) if params["smooth"] else np.exp(-distances) / np.maximum(distances, 1e-3)
        slopes[distances < 1e-3] = 0
        svd = np.linalg.svd(coefficients, full_matrices=False)
        components = (svd.U * svd.S).T[:8, :, None].astype(np.float32)
        gradients = np.vstack([slopes @ (each * points) - (slopes @ each) * points for each in components])
        gradients = _project_points(gradients, projection.T).astype(np.float64)
        if not gradients.any():
            break
        projection = _compute_projection(gradients / np.linalg.norm(gradients), params["metric"])
    return projection, alpha


def _compute_projection(gradients: Array, metric: str) -> Array:
    """Return a square root of the gradients' outer product. The full one is cubic in its columns, so it has few."""
    diagonal = np.einsum("ij,ij->j", gradients, gradients)
    if metric == "diagonal":
        return np.sqrt(diagonal).astype(np.float32)
    columns = select_largest(diagonal, _MAX_ROTATED_COLUMNS)
    selected = gradients[:, columns]
    eigenvalues, eigenvectors = np.linalg.eigh((selected.T @ selected + np.diag(diagonal[columns]) / 4) / 1.25)
    projection = np.zeros((len(diagonal), min(len(columns), 64)), np.float32)
    projection[columns] = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, -64:]
    return projection


def _partition_points(points: Array, size: int, seed: int) -> tuple[Array, list[Array], Array]:
    """Return k-means centers, their training indices, and each point's nearest center. Overlap smooths the edges."""
    if len(points) <= _OVERLAP * size:
        return points[:1], [np.arange(len(points))], np.zeros(len(points), int)
    from scipy.cluster.vq import kmeans

    center_count = int(np.ceil(_OVERLAP * len(points) / size))
    sample = points[subsample_indices(np.arange(len(points)), 60 * center_count + 2000, seed)].astype(np.float64)
    distinct = np.unique(sample, axis=0)
    centers = distinct[subsample_indices(np.arange(len(distinct)), center_count, seed)]
    centers = (kmeans(sample, centers, thresh=1e-3)[0] if len(centers) > 1 else centers).astype(np.float32)
    distances = _compute_distances(points, centers)
    nearest, margins = distances.argmin(axis=1), distances - distances.min(axis=1, keepdims=True)
    sizes = np.clip(_OVERLAP * np.bincount(nearest, minlength=len(centers)), size / 2, _OVERLAP * size).astype(int)
    return centers, [np.sort(np.argpartition(row, count)[:count]) for row, count in zip(margins.T, sizes)], nearest


def _factor_kernel(points: Array, smooth: bool, alphas: Array) -> Array:
    """Return the Cholesky factor of the kernel matrix with the per-row penalties `alphas` on its diagonal."""
    while True:
        kernel = _apply_kernel(_compute_distances(points, points), smooth)
        kernel[np.diag_indices(len(kernel))] = 1 + alphas
        try:
            return compute_cholesky(kernel)
        except linalg.LinAlgError:  # float32 rounding error can exceed a small penalty
            if alphas.min() > 1e3:
                raise
            alphas = 10 * alphas


def _fit_stages(context: FitContext) -> StagedFit:
    scaler, class_count, smooth = Scaler.fit(context.train_features), context.class_count, context.params["smooth"]
    scaled, weights, y = scaler.transform(context.train_features.values), context.row_weights, context.labels
    labels = encode_one_hot(y, class_count) if class_count > 2 else y[:, None].astype(np.float32)
    projection, alpha = _learn_metric(scaled, labels, context)
    points = _project_points(scaled, projection)
    centers, partitions, partition_ids = _partition_points(points, context.params["cell_rows"], context.seed)
    coefficients, means, leave_one_out = [], [], np.full(labels.shape, np.nan, np.float32)
    for partition_id, indices in enumerate(partitions):
        if context.is_expired():
            indices = partitions[partition_id] = subsample_indices(indices, _TIMED_OUT_PARTITION_ROWS)
        means.append(np.average(labels[indices], axis=0, weights=weights[indices]))
        factor = _factor_kernel(points[indices] - points[indices].mean(axis=0), smooth, alpha / weights[indices])
        coefficients.append(linalg.cho_solve((factor, True), labels[indices] - means[-1], check_finite=False))
        if class_count:
            residuals = coefficients[-1] / compute_inverse_diagonal(factor)[:, None]
            is_nearest = partition_ids[indices] == partition_id
            leave_one_out[indices[is_nearest]] = (labels[indices] - residuals)[is_nearest]
        del factor  # otherwise two kernel matrices would be in memory at once
    model = KernelRidgePredictor(scaler, projection, smooth, points, centers, partitions, coefficients, np.array(means))
    if class_count:
        class_weights = np.bincount(y, weights, class_count) + 0.5
        model.log_priors = np.log(class_weights / class_weights.sum()).astype(np.float32)
        sample_size = min(_CALIBRATION_ROWS, _MAX_CALIBRATION_VALUES // class_count)
        sample = subsample_indices(np.flatnonzero(~np.isnan(leave_one_out[:, 0])), sample_size)
        terms = _compute_logit_terms(leave_one_out[sample], model.log_priors)
        model.calibration = fit_logit_weights(terms, y[sample], weights[sample], np.array([0.3, 0.7, 0, 0]), 0.5)
    yield make_stage(model, context)


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    row_count, column_count, _ = shape
    size = params["cell_rows"] if row_count > _OVERLAP * params["cell_rows"] else row_count
    partition_count = 1 if size == row_count else _OVERLAP * row_count / size
    sample_size = min(row_count, _METRIC_SAMPLE_ROWS)
    rotated_count = min(column_count, _MAX_ROTATED_COLUMNS) if params["metric"] == "full" else 0
    round_seconds = 0.003 + sample_size**2 * (sample_size * 1.5e-10 + column_count * 1e-10) + rotated_count**3 * 3e-10
    solve_seconds = partition_count * size**2 * (size * 8e-12 + 8e-9 + column_count * 5e-11)
    return (params["metric_rounds"] + 1) * round_seconds + solve_seconds + row_count * column_count * 3e-8


def _suggest_params(trial: Trial) -> Params:
    return {
        "bandwidth": trial.suggest_float("bandwidth", 0.5, 20, log=True),
        "smooth": trial.suggest_categorical("smooth", [False, True]),
        "metric": trial.suggest_categorical("metric", ["diagonal", "full"]),
        "metric_rounds": trial.suggest_int("metric_rounds", 0, 4),
    }


def _scale_fidelity(params: Params, factor: float) -> Params:
    return params | {"cell_rows": int(np.clip(params["cell_rows"] * factor**0.6, 500, 4000))}


def _estimate_promotion_gain(shape: FoldShape, params: Params, best_stage: int) -> float:
    return 0.01 if shape.row_count > _OVERLAP * params["cell_rows"] and params["cell_rows"] < 4000 else 0.0


FAMILY = family.LearnerFamily(
    name="kernel_ridge",
    description="Kernel ridge regression with a learned distance metric, in k-means partitions on large tables.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=_suggest_params,
    scale_fidelity=_scale_fidelity,
    estimate_promotion_gain=_estimate_promotion_gain,
    views=("encoded", "engineered"),
    param_choices={"metric": ("diagonal", "full")},
    memory_copies=6,
)
