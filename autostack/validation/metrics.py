"""The metrics and their registry. Each metric has a training loss, and may have a target transform or decision rule."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from autostack.errors import InputError, format_names, make_unknown_name_error
from autostack.schema.target import Target
from autostack.utils.arrays import Array, encode_one_hot, subsample_indices
from autostack.utils.plugins import load_plugins
from autostack.validation.decisions import DecisionRule, fit_balanced_rule, tune_log_offsets, tune_thresholds
from autostack.validation.losses import Loss

LOG, SQUARED = Loss("log"), Loss("squared")
_MAX_DECISION_ROWS = 20_000


@dataclass(frozen=True)
class Metric:
    """A score to report and optimize. Pass it to `register_metric`, then use its name as `metric`.

    Args:
        name: The name for `metric=` and `--metric`. Lookup ignores case.
        function: `function(y_true, y_pred, sample_weight=...)` returns the score; `sample_weight` may be None. For
            classification, `y_true` holds class indices and `y_pred` probabilities of shape (rows, classes). For
            regression, both hold values of shape (rows,).
        loss: The loss that learners and ensemble weights minimize. `Loss("log")` makes it a classification metric.
        greater_is_better: Whether a higher score is better.
        uses_labels: Whether `y_pred` holds class indices instead of probabilities.
        rule: With `uses_labels`, a function from `autostack.validation.decisions` that tunes the decision rule. By
            default, the most probable class is predicted.
        log_target: Whether learners fit `log1p` of the labels.
        row_weights: A function of the labels that returns a multiplier for each row's training weight.
        min_label: The lowest valid label. Predictions are clipped to it.
        allows_zero: Whether 0 is a valid label.
        uses_class_order: Whether class indices follow the labels' own order, in which the positive one of two classes
            is 1. Otherwise they follow `classes_`.
        is_ordinal: Whether labels without an order are refused.
        class_ranks: Each class's position in that order. A fit sets it for its target.
        uses_rows: Whether `function` also takes `rows`, the indices of the scored rows. A fit sets it for a scorer.
        fixed_rule: The decision rule to use instead of tuning one. A fit sets it from its `costs`.

    Example:
        >>> register_metric(Metric("median_error", median_absolute_error, Loss("pinball")))
    """

    name: str
    function: Callable[..., float]
    loss: Loss
    _: KW_ONLY
    greater_is_better: bool = False
    uses_labels: bool = False
    rule: Callable[..., DecisionRule] | None = None
    log_target: bool = False
    row_weights: Callable[[Array], Array] | None = None
    min_label: float = -np.inf
    allows_zero: bool = True
    uses_class_order: bool = True
    is_ordinal: bool = False
    class_ranks: Array | None = field(default=None, compare=False)
    uses_rows: bool = False
    fixed_rule: DecisionRule | None = field(default=None, compare=False)

    @property
    def min_prediction(self) -> float:
        return max(self.min_label, 1e-9) if self.loss.name == "poisson" else self.min_label

    def check_labels(self, labels: Array, target_name: str) -> None:
        """`labels` may contain NaN."""
        if (labels < self.min_label).any():
            raise InputError(
                f"The metric {self.name!r} requires non-negative labels; {target_name!r} has {np.nanmin(labels):g}."
            )
        if not self.allows_zero and (zero_count := (labels == 0).sum()):
            raise InputError(
                f"The metric {self.name!r} divides by the label, and {target_name!r} is zero in {zero_count:,} of "
                f"{len(labels):,} rows. Use another metric, such as 'mae'."
            )

    def to_error(self, score: float) -> float:
        """Return `score` on a scale where lower is better."""
        return 1 - score if self.greater_is_better else score

    def score(self, y_true: Array, y_pred: Array, weights: Array | None, rows: Array | None = None) -> float:
        if (ranks := self.class_ranks) is not None:
            y_true, y_pred = ranks[y_true], ranks[y_pred] if y_pred.ndim == 1 else y_pred[:, np.argsort(ranks)]
        options = {"rows": rows} if self.uses_rows else {}
        with warnings.catch_warnings(action="ignore"):  # a sample of rows may lack a class
            return float(self.function(y_true, y_pred, sample_weight=weights, **options))

    def fit_decision_rule(self, predictions: Array, labels: Array, weights: Array, rows: Array) -> DecisionRule:
        if self.fixed_rule or self.rule is None or predictions.shape[1] == 1:
            return self.fixed_rule or DecisionRule()
        sample = subsample_indices(np.arange(len(labels)), _MAX_DECISION_ROWS)
        predictions, labels, weights, rows = predictions[sample], labels[sample], weights[sample], rows[sample]

        def score_rule(rule: DecisionRule) -> float:
            predicted_labels = rule.map_ranks_to_classes(self.class_ranks).predict(predictions)
            return -self.to_error(self.score(labels, predicted_labels, weights, rows))

        ranks = labels if self.class_ranks is None else self.class_ranks[labels]
        return self.rule(predictions.shape[1], ranks, weights, score_rule).map_ranks_to_classes(self.class_ranks)

    def to_metric_input(self, predictions: Array, rule: DecisionRule) -> Array:
        """Return `y_pred` for `function`, from `predictions` on the scale of the labels."""
        if predictions.shape[1] == 1:
            return np.maximum(predictions[:, 0], self.min_prediction)
        return rule.predict(predictions) if self.uses_labels else predictions


def _average_one_vs_rest(function: Any, y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    present_classes = np.unique(y_true if sample_weight is None else y_true[sample_weight > 0])
    if len(present_classes) < 2:
        return np.nan
    classes = [1] if y_pred.shape[1] == 2 else present_classes
    return float(np.mean([function(y_true == each, y_pred[:, each], sample_weight=sample_weight) for each in classes]))


def _compute_auc(is_positive: Array, scores: Array, sample_weight: Array | None) -> float:
    """Equal to `roc_auc_score`, in 0.4 ms instead of 5.7 ms on 10,000 rows. It runs for every candidate."""
    weights = np.ones(len(scores)) if sample_weight is None else sample_weight
    ranks = np.unique(scores, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights * ~is_positive)
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / (positives.sum() * negatives.sum()))


def _compute_log_loss(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    return float(np.average(-np.log(np.maximum(LOG.select_values(y_true, y_pred), 1e-15)), weights=sample_weight))


def _compute_brier(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    squared_errors = ((y_pred - encode_one_hot(y_true, y_pred.shape[1])) ** 2).sum(axis=1)
    return float(np.average(squared_errors, weights=sample_weight)) / (2 if y_pred.shape[1] == 2 else 1)


def _compute_map_at_k(k: int, y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    ranks = (np.argsort(-y_pred, axis=1, kind="stable") == y_true[:, None]).argmax(axis=1)
    return float(np.average((ranks < k) / (ranks + 1), weights=sample_weight))


def _compute_qwk(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    """Quadratic weighted kappa compares the squared error with that of predictions independent of the labels."""
    mean = partial(np.average, weights=sample_weight)
    independent_error = mean(y_true**2) + mean(y_pred**2) - 2 * mean(y_true) * mean(y_pred)
    return float(1 - mean((y_true - y_pred) ** 2) / independent_error)


def _compute_mape_weights(labels: Array) -> Array:
    return 1 / np.maximum(np.abs(labels), 1e-3 * np.abs(labels).mean() + 1e-300)


def _make_pinball_metric(alpha: float) -> Metric:
    return Metric(f"pinball@{alpha:g}", partial(metrics.mean_pinball_loss, alpha=alpha), Loss("pinball", alpha))


make_probability_metric = partial(Metric, loss=LOG, greater_is_better=True, uses_class_order=False)
make_label_metric = partial(make_probability_metric, uses_labels=True)
_compute_average_precision = partial(_average_one_vs_rest, metrics.average_precision_score)
_BUILTIN_METRICS = [
    make_probability_metric("roc_auc", partial(_average_one_vs_rest, _compute_auc)),
    make_probability_metric("average_precision", _compute_average_precision, uses_class_order=True),
    make_probability_metric("log_loss", _compute_log_loss, greater_is_better=False),
    make_probability_metric("brier", _compute_brier, greater_is_better=False),
    make_probability_metric("map@3", partial(_compute_map_at_k, 3)),
    make_label_metric("accuracy", metrics.accuracy_score),
    make_label_metric("balanced_accuracy", metrics.balanced_accuracy_score, rule=fit_balanced_rule),
    make_label_metric("f1", metrics.f1_score, rule=tune_log_offsets, uses_class_order=True),
    make_label_metric("precision", metrics.precision_score, uses_class_order=True),
    make_label_metric("recall", metrics.recall_score, uses_class_order=True),
    make_label_metric("f1_macro", partial(metrics.f1_score, average="macro"), rule=tune_log_offsets),
    make_label_metric("mcc", metrics.matthews_corrcoef, rule=tune_log_offsets),
    make_label_metric("qwk", _compute_qwk, rule=tune_thresholds, uses_class_order=True, is_ordinal=True),
    Metric("rmse", metrics.root_mean_squared_error, SQUARED),
    Metric("mse", metrics.mean_squared_error, SQUARED),
    Metric("r2", metrics.r2_score, SQUARED, greater_is_better=True),
    Metric("rmsle", metrics.root_mean_squared_log_error, SQUARED, log_target=True, min_label=0),
    Metric("mae", metrics.mean_absolute_error, Loss("pinball")),
    Metric(
        "mape",
        metrics.mean_absolute_percentage_error,
        Loss("pinball"),
        row_weights=_compute_mape_weights,
        allows_zero=False,
    ),
    Metric("poisson", metrics.mean_poisson_deviance, Loss("poisson"), min_label=0),
    _make_pinball_metric(0.5),
]
METRICS = {metric.name: metric for metric in _BUILTIN_METRICS}
DEFAULT_METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}
_ALIASES = {"auc": "roc_auc", "logloss": "log_loss", "pinball": "pinball@0.5", "poisson_deviance": "poisson"}
_NAMES_BY_FUNCTION = {
    metrics.roc_auc_score: "roc_auc",
    metrics.average_precision_score: "average_precision",
    metrics.log_loss: "log_loss",
    metrics.brier_score_loss: "brier",
}
_RESERVED_NAMES = {*METRICS, *_ALIASES}


def is_scorer_name(name: str) -> bool:
    """Return whether a fit's metric was the user's scorer, which is not saved. Release 0.1.0 named each `custom`."""
    return name.partition("-")[0] == "custom"


def register_metric(metric: Metric) -> None:
    """Make `metric` available by its name, for `metric=` and `--metric`.

    Args:
        metric: It replaces an earlier plug-in metric of the same name, so that a notebook cell can run twice.

    Raises:
        InputError: A built-in metric has that name, or `metric.loss` is not a `Loss`.

    Example:
        >>> register_metric(Metric("median_error", median_absolute_error, Loss("pinball")))
        >>> AutoStackRegressor(metric="median_error").fit(X, y).score_
    """
    key = metric.name.lower()
    if key in _RESERVED_NAMES or key.startswith(("map@", "pinball@")) or is_scorer_name(key):
        raise InputError(f"Cannot register the metric {metric.name!r}: a built-in metric has that name.")
    if not isinstance(metric.loss, Loss):
        raise InputError(f"The loss of the metric {metric.name!r} must be a Loss, not {metric.loss!r}.")
    METRICS[key] = metric


def get_named_metric(name: str) -> Metric:
    key = _ALIASES.get(name.lower(), name.lower())
    if match := re.fullmatch(r"map@([1-9]\d*)", key):
        return make_probability_metric(key, partial(_compute_map_at_k, int(match[1])))
    if match := re.fullmatch(r"pinball@(0?\.\d*[1-9]\d*)", key):
        return _make_pinball_metric(float(match[1]))
    if key not in METRICS:
        load_plugins()
    if key not in METRICS:
        error = make_unknown_name_error("metric", name, METRICS)
        raise InputError(f"{error} If a plug-in defines it, install or import the plug-in.")
    return METRICS[key]


def get_implied_task_type(metric: Any) -> str | None:
    if not isinstance(metric, str):
        return None
    return "classification" if get_named_metric(metric).loss == LOG else "regression"


def find_metric_name(function: Any) -> str | None:
    """Return the built-in metric that equals a function of `sklearn.metrics`, such as `mean_absolute_error`."""
    names = {metric.function: metric.name for metric in _BUILTIN_METRICS} | _NAMES_BY_FUNCTION
    return next((name for known, name in names.items() if known is function), None)


def resolve_metric(name: Any, target: Target) -> Metric:
    """Return the named metric as it applies to `target`. None means the default of the target's task."""
    if isinstance(name, Metric):  # a saved model records only the name
        raise InputError(f"Pass the Metric to register_metric, then use its name: metric={name.name!r}.")
    metric = get_named_metric(DEFAULT_METRICS[target.task_type] if name is None else str(name))
    if (metric.loss == LOG) != bool(target.classes):
        raise InputError(f"The metric {metric.name!r} does not apply to {target.name!r}, a {target.task_type} target.")
    if metric.is_ordinal and not target.is_ordered:
        raise InputError(
            f"The metric {metric.name!r} requires ordered classes, and {target.name!r} has "
            f"{format_names(target.classes)}. Use numbers as labels, or an ordered pandas Categorical."
        )
    if metric.name in ("f1", "precision", "recall") and len(target.classes) > 2:
        return replace(metric, function=partial(metric.function, average="macro"), uses_class_order=False)
    ranks = target.class_ranks
    is_reordered = metric.uses_class_order and ranks and ranks != sorted(ranks)
    return replace(metric, class_ranks=np.array(ranks)) if is_reordered else metric


def apply_costs(metric: Metric, target: Target, costs: Mapping[str, float] | None) -> Metric:
    """Above fp / (fp + fn), predicting the positive class has the lower expected cost.

    The ensemble is fitted for log loss, so its probabilities are calibrated, and tuning would add only noise.
    """
    if not costs or target.positive_index is None:
        return metric
    rule = DecisionRule.from_threshold(costs["fp"] / (costs["fp"] + costs["fn"]), target.positive_index)
    return replace(metric, rule=tune_log_offsets, fixed_rule=rule)


def make_cost_metric(positive_index: int, costs: Mapping[str, float]) -> Metric:
    def compute_cost(y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
        row_costs = (y_true != y_pred) * np.where(y_true == positive_index, costs["fn"], costs["fp"])
        return float(np.average(row_costs, weights=sample_weight))

    return make_label_metric("cost", compute_cost, greater_is_better=False)
