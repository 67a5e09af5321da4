"""Ridge and logistic regression."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from autostack.features.scaling import Scaler, compute_ramps
from autostack.learners import family
from autostack.learners.family import FitContext, FoldShape, Params, Predictor, StagedFit, make_stage
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, encode_one_hot, from_margin, get_margin_width
from autostack.utils.serialization import Serializable

_DEFAULTS, _DESCRIPTIONS = family.declare_params(
    knots=(0, "The number of linear spline segments per numeric column, between its quantiles; 0 for none."),
    alpha=(-1.0, "The L2 penalty. If it is negative, validation selects one from a decreasing sequence."),
)
_ALPHA_PATH = (1000, 300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.01)
_WIDE_ALPHA_PATH, _MIN_WIDE_COLUMNS = (30_000, 10_000, 3000, *_ALPHA_PATH), 600  # the best alpha grows with the width
_MAX_SPLINE_COLUMNS = 600
_TAIL_ROWS, _MAX_TAIL_ERROR_RATIO, _MAX_TAIL_FACTOR = 5, 0.4, 1000


class LinearDesign(Serializable, type_id="linear_design"):
    """The design matrix. Numbers are clipped only far outside their training range, to keep the model linear in it."""

    scaler: Scaler
    lower_bounds: Array
    upper_bounds: Array
    scale: Array
    knot_starts: Array
    knot_slopes: Array

    @classmethod
    def fit(cls, features: FeatureMatrix, knot_count: int) -> "LinearDesign":
        scaler = Scaler.fit(features)
        numbers = scaler.impute_numbers(features.values).astype(np.float64)
        low, high, scale = numbers.min(axis=0), numbers.max(axis=0), numbers.std(axis=0)
        knot_count = min(knot_count, _MAX_SPLINE_COLUMNS // max(1, len(low)))
        scale = np.where(scale > 0, scale, 1)
        starts, slopes = compute_ramps(numbers / scale, knot_count) if knot_count else np.zeros((2, len(low), 0))
        ramps = starts * scale[:, None], slopes / scale[:, None]
        return cls(scaler, 1.5 * low - high / 2, 1.5 * high - low / 2, scale, *ramps)

    def transform(self, values: Array) -> Array:
        numbers = self.scaler.impute_numbers(values).clip(self.lower_bounds, self.upper_bounds)
        columns, knots = np.nonzero(self.knot_slopes)
        ramps = ((numbers[:, columns] - self.knot_starts[columns, knots]) * self.knot_slopes[columns, knots]).clip(0, 1)
        scaled = (numbers - self.scaler.center) / self.scale
        return np.concatenate([scaled, ramps, self.scaler.get_indicators(values)], axis=1, dtype=np.float32)


class LinearPredictor(Predictor, type_id="linear_predictor"):
    design: LinearDesign
    coefficients: Array
    intercept: Array
    class_count: int

    def predict(self, features: FeatureMatrix) -> Array:
        margin = self.design.transform(features.values) @ self.coefficients + self.intercept
        return from_margin(margin, self.class_count)


def _fit_stages(context: FitContext) -> StagedFit:
    """Both solvers work on the principal axes of the design, so one decomposition serves every alpha.

    A solution has one row of coefficients per input, then the intercepts.
    """
    design = LinearDesign.fit(context.train_features, context.params["knots"])
    weights, inputs = context.row_weights, design.transform(context.train_features.values)
    means = weights @ inputs / weights.sum()
    inputs -= means
    variances, axes = _compute_principal_axes(inputs * np.sqrt(weights)[:, None])
    if not context.class_count:
        label_mean = np.average(context.labels, weights=weights)
        moments = (weights * (context.labels - label_mean)).astype(np.float32) @ inputs @ axes
        design = _extend_bounds(design, context, inputs, variances, axes, moments)
    solution = np.zeros((len(means) + 1, get_margin_width(context.class_count)))
    path = _ALPHA_PATH if context.train_features.column_count < _MIN_WIDE_COLUMNS else _WIDE_ALPHA_PATH
    for alpha in path if context.params["alpha"] < 0 else [context.params["alpha"]]:
        if context.class_count:
            solution = _solve_logistic(context, inputs, variances, axes, alpha, solution)
        else:
            solution = np.append(axes @ (moments / (variances + alpha)), label_mean)[:, None]
        intercept = solution[-1] - means @ solution[:-1]
        yield make_stage(LinearPredictor(design, solution[:-1], intercept, context.class_count), context)


def _compute_principal_axes(X: Array) -> tuple[Array, Array]:
    """Return the nonzero eigenvalues of `X.T @ X` and their eigenvectors, from the smaller of the two Gram matrices."""
    X, is_wide = X.astype(np.float64 if X.size < 2e6 else np.float32, copy=False), X.shape[1] > len(X)
    variances, axes = np.linalg.eigh((X @ X.T if is_wide else X.T @ X).astype(np.float64))
    has_variance = variances > 1e-7 * max(variances[-1], 1e-30)
    variances, axes = variances[has_variance], axes[:, has_variance]
    return variances, X.T @ (axes / np.sqrt(variances)) if is_wide else axes


def _extend_bounds(
    design: LinearDesign, context: FitContext, X: Array, variances: Array, axes: Array, moments: Array
) -> LinearDesign:
    """Let a heavy-tailed column extrapolate if leave-one-out ridge predicts the labels of its most extreme rows.

    New rows exceed such a column's range many times over. Clipping them is a large error where the label is linear in
    the tail, and prevents one where it is not.
    """
    center, weights = design.scaler.center, context.row_weights
    distances = np.abs(design.scaler.impute_numbers(context.train_features.values) - center)
    reaches = distances.max(axis=0).astype(np.float64)
    factors = (reaches / (4 * distances.mean(axis=0, dtype=float) + 1e-300)) ** 4  # about 1 for a normal column
    columns = np.flatnonzero(factors > 2)
    if not len(columns) or len(X) <= _TAIL_ROWS:
        return design
    tails = np.argpartition(-distances[:, columns].T, _TAIL_ROWS, axis=1)[:, :_TAIL_ROWS]
    rows, tails = np.unique(tails, return_inverse=True)
    scores, labels = X[rows] @ axes, context.labels[rows] - np.average(context.labels, weights=weights)
    leverages = weights[rows] * (scores**2 @ (1 / (variances + 1)) + 1 / weights.sum())
    slopes = axes @ (moments / (variances + 1))
    errors = (labels - X[rows] @ slopes) / np.maximum(1 - leverages, 1e-6)
    effects = X[rows[tails], columns[:, None]] * slopes[columns, None]
    error_norms, label_norms, effect_norms = np.linalg.norm([errors[tails], labels[tails], effects], axis=2)
    is_collinear = (axes[columns] ** 2).sum(axis=1) < 0.99  # such columns share one effect, as a sum and its terms do
    signal_norms = np.where(is_collinear, label_norms, np.minimum(label_norms, effect_norms))
    ramp_columns = np.nonzero(design.knot_slopes)[0]  # splines hide a curve from the errors
    ramp_effects = np.bincount(ramp_columns, slopes[len(center) :][: len(ramp_columns)], len(center))[columns]
    is_straight = np.abs(ramp_effects) <= _MAX_TAIL_ERROR_RATIO * effect_norms
    columns = columns[is_straight & (error_norms < _MAX_TAIL_ERROR_RATIO * signal_norms)]
    lower_bounds, upper_bounds = design.lower_bounds.copy(), design.upper_bounds.copy()
    widths = reaches[columns] * np.minimum(factors[columns], _MAX_TAIL_FACTOR)
    lower_bounds[columns], upper_bounds[columns] = center[columns] - widths, center[columns] + widths
    return replace(design, lower_bounds=lower_bounds, upper_bounds=upper_bounds)


def _solve_logistic(context: FitContext, X: Array, variances: Array, axes: Array, alpha: float, start: Array) -> Array:
    """Run L-BFGS from the solution `start` in whitened coordinates, where it takes tens of steps, not hundreds."""
    weights, width = context.row_weights, start.shape[1]
    one_hot_labels = encode_one_hot(context.labels, context.class_count)[:, -width:]
    axis_scales, intercept_scale = np.sqrt(0.1 * variances + alpha)[:, None], np.sqrt(0.1 * weights.sum())
    base_margin = 0 if context.base_margin is None else context.base_margin

    def to_solution(point: Array) -> Array:
        whitened = point.reshape(-1, width)
        return np.vstack([axes @ (whitened[:-1] / axis_scales), whitened[-1:] / intercept_scale])

    def compute_loss(point: Array) -> tuple[float, Array]:
        solution = to_solution(point)
        slopes = solution[:-1]
        probabilities = from_margin(X @ slopes.astype(np.float32) + solution[-1] + base_margin, context.class_count)
        loss = -np.log(context.loss.select_values(context.labels, probabilities) + 1e-30) @ weights
        errors = ((probabilities[:, -width:] - one_hot_labels) * weights[:, None]).astype(np.float32)
        gradient = axes.T @ (X.T @ errors + alpha * slopes) / axis_scales
        return loss + alpha / 2 * (slopes**2).sum(), np.vstack([gradient, errors.sum(axis=0) / intercept_scale]).ravel()

    def check_deadline(point: Array) -> None:
        if context.is_expired():
            raise StopIteration

    point = np.vstack([axes.T @ start[:-1] * axis_scales, start[-1:] * intercept_scale]).ravel()
    arguments = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": 40, "ftol": 1e-5}}
    return to_solution(optimize.minimize(compute_loss, point, callback=check_deadline, **arguments).x)


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    width = min(shape.column_count * (2 + params["knots"]), shape.column_count + _MAX_SPLINE_COLUMNS)
    rank = min(width, shape.row_count)
    return 0.02 + shape.row_count * (width * (rank * 3e-11 + 6e-8) + shape.output_count * 2e-6) + rank**3 * 2e-10


FAMILY = family.LearnerFamily(
    name="linear",
    description="Ridge or logistic regression on one-hot encoded categories and on numbers, optionally as splines.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=lambda trial: {"knots": trial.suggest_categorical("knots", [0, 3, 8, 24])},
    views=("encoded", "engineered"),
    supports_base_margin=True,
    early_stopping_tolerance=1e-6,  # the path continues while the loss falls, however slowly
    is_stochastic=False,
    memory_copies=12,
)
