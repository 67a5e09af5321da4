"""The default recipe against the right scikit-learn model, on generated tables where a simple model is right.

It prints both errors on fresh rows (RMSE or log loss), their ratio, and the members with the largest weights.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit
from sklearn import linear_model, metrics
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from autostack import AutoStackClassifier, AutoStackRegressor, AutoStackWarning

RIDGE = linear_model.RidgeCV(np.geomspace(1e-3, 1e5, 33))
POISSON = linear_model.PoissonRegressor(alpha=1e-4, max_iter=500)
LOGISTIC = linear_model.LogisticRegressionCV(
    Cs=np.geomspace(1e-4, 1e3, 15), l1_ratios=[0], scoring="neg_log_loss", max_iter=500, use_legacy_attributes=False
)


@dataclass
class Case:
    """`draw_features(rng, shape)` gives the columns, and `draw_labels(rng, signal)` the labels of their linear sum."""

    row_count: int
    column_count: int
    draw_features: Callable
    draw_labels: Callable
    reference: BaseEstimator
    slope: float = 1.0
    max_ratio: float = 1.1
    fresh_row_count: int = 20_000


def draw_normal(rng, shape, scale=1.0):
    return scale * rng.normal(size=shape)


def draw_log_normal(rng, shape, sigma=1.5):
    return rng.lognormal(0, sigma, shape)


def draw_flags(rng, shape, frequency):
    return (rng.random(shape, np.float32) < frequency).astype(np.float32)


def add_noise(rng, signal, scale=1.0):
    return signal + scale * rng.normal(size=len(signal))


def draw_binary(rng, signal):
    return rng.random(len(signal)) < expit(signal)


def draw_classes(rng, signal):
    return (signal[:, None] * np.array([-1, 0, 1]) + rng.gumbel(size=(len(signal), 3))).argmax(axis=1)


def draw_counts(rng, signal):
    return rng.poisson(np.exp(1 + signal))


CASES = {
    "log_normal": Case(600, 4, draw_log_normal, add_noise, RIDGE),
    "log_normal_noisy": Case(2000, 6, draw_log_normal, partial(add_noise, scale=10), RIDGE),
    "log_normal_positive": Case(600, 4, draw_log_normal, lambda rng, signal: add_noise(rng, signal + 20), RIDGE),
    "pareto": Case(1000, 5, lambda rng, shape: rng.pareto(1.5, shape), add_noise, RIDGE),
    "student_t": Case(800, 6, lambda rng, shape: rng.standard_t(2, shape), add_noise, RIDGE),
    "wide_dense": Case(1000, 800, draw_normal, partial(add_noise, scale=0.1), RIDGE, 800**-0.5, 1.05, 4000),
    "wider_than_tall": Case(200, 1000, draw_normal, partial(add_noise, scale=0.3), RIDGE, 1000**-0.5, 1.05, 4000),
    "low_noise": Case(300, 20, draw_normal, partial(add_noise, scale=0.01), RIDGE),
    "rare_flags": Case(200_000, 100, partial(draw_flags, frequency=1e-4), add_noise, RIDGE, 20, 1.1, 200_000),
    "sparse_flags": Case(3000, 200, partial(draw_flags, frequency=0.005), add_noise, RIDGE, 3),
    "tiny_scale": Case(500, 6, partial(draw_normal, scale=1e-9), add_noise, RIDGE, 1e9),
    "tiny_target": Case(500, 6, draw_normal, partial(add_noise, scale=1e-9), RIDGE, 1e-9),
    "counts": Case(1000, 6, draw_normal, draw_counts, POISSON, 0.3),
    "binary": Case(400, 15, draw_normal, draw_binary, LOGISTIC),
    "binary_heavy_tails": Case(800, 5, lambda rng, shape: rng.standard_t(1.5, shape), draw_binary, LOGISTIC),
    "binary_wide": Case(1000, 400, draw_normal, draw_binary, LOGISTIC, 0.3, 1.1, 4000),
    "binary_flags": Case(4000, 150, partial(draw_flags, frequency=0.01), draw_binary, LOGISTIC, 2),
    "multiclass": Case(600, 30, draw_normal, draw_classes, LOGISTIC, 0.6),
}


def make_table(case: Case, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows, followed by the fresh rows. The slopes are positive only where the columns skew."""
    rng = np.random.default_rng(seed)
    X = case.draw_features(rng, (case.row_count + case.fresh_row_count, case.column_count))
    slopes = case.slope * rng.uniform(0.5, 1.5, case.column_count)
    if case.draw_features is not draw_log_normal:
        slopes *= rng.choice([-1, 1], case.column_count)
    return X, case.draw_labels(rng, X @ slopes)


def compute_fresh_error(model: BaseEstimator, X: np.ndarray, y: np.ndarray, row_count: int) -> float:
    model.fit(X[:row_count], y[:row_count])
    if is_classifier(model):
        return metrics.log_loss(y[row_count:], model.predict_proba(X[row_count:]))
    return metrics.root_mean_squared_error(y[row_count:], model.predict(X[row_count:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=f"Default: {', '.join(CASES)}.")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", AutoStackWarning)
    failed_names = []
    for name in args.names:
        case = CASES[name]
        X, y = make_table(case, args.seed)
        estimator_class = AutoStackClassifier if is_classifier(case.reference) else AutoStackRegressor
        model = estimator_class(args.seconds, tracking=False)
        reference = make_pipeline(StandardScaler(), case.reference)
        error, reference_error = (compute_fresh_error(each, X, y, case.row_count) for each in (model, reference))
        members = model.leaderboard_.query("weight > 0").nlargest(3, "weight")
        weights = ", ".join(f"{row.name} {row.weight:.2f}" for row in members.itertuples())
        print(
            f"| {name} | {error:.4g} | {reference_error:.4g} | {error / reference_error:.3f} | {weights} |", flush=True
        )
        failed_names += [name] * (error > case.max_ratio * reference_error)
    if failed_names:
        raise SystemExit(f"Over the allowed ratio: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
