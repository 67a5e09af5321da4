"""Metrics against scikit-learn's, and fits that optimize them."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import make_estimator, make_table
from sklearn import metrics

from autostack import InputError, Layer, Recipe
from autostack.validation.metrics import get_named_metric


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("class_count", [2, 5])
def test_metric_formulas_match_scikit_learn(class_count, seed):
    rng = np.random.default_rng(seed)
    (y, predicted_labels), weights = rng.integers(class_count, size=(2, 200)), rng.random(200)
    probabilities = rng.integers(1, 5, (200, class_count)).astype(float)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    references = {
        "roc_auc": partial(metrics.roc_auc_score, multi_class="ovr"),
        "log_loss": metrics.log_loss,
        "brier": metrics.brier_score_loss,
    }
    if class_count > 2 and sklearn.__version__.startswith("1.6"):  # it has no multiclass Brier score
        del references["brier"]
    for name, reference in references.items():
        expected = reference(y, probabilities[:, 1] if class_count == 2 else probabilities, sample_weight=weights)
        assert get_named_metric(name).score(y, probabilities, weights) == pytest.approx(expected)
    expected = metrics.cohen_kappa_score(y, predicted_labels, weights="quadratic", sample_weight=weights)
    assert get_named_metric("qwk").score(y, predicted_labels, weights) == pytest.approx(expected)


def test_map_at_k():
    score = get_named_metric("map@2").score(np.array([0, 1, 2]), np.array([[0.5, 0.3, 0.2]] * 3), None)
    assert score == pytest.approx((1 + 1 / 2 + 0) / 3)


def make_noisy_table(target_type, row_count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    latent = table.a + 1.3 * rng.normal(size=row_count)
    labels = {"rare": latent > 2, "ordinal": np.digitize(latent, [-2.5, -1, 1, 2.5]), "skewed": np.exp(latent)}
    return table, labels[target_type]


@cache
def fit_model(target_type, metric):
    """Only LightGBM trains on the pinball loss; for classes, the decision rule is what differs."""
    task, member = "binary", "linear"
    if target_type == "skewed":
        task, member = "regression", {"family": "lightgbm", "params": {"learning_rate": 0.3, "num_leaves": 4}}
    model = make_estimator(task, Recipe([Layer([member])], folds=2), metric=metric)
    return model.fit(*make_noisy_table(target_type, 3000, seed=0))


@pytest.mark.parametrize(
    ("metric", "target_type", "reference"),
    [
        pytest.param("f1", "rare", metrics.f1_score, marks=pytest.mark.slow),
        pytest.param("mcc", "rare", metrics.matthews_corrcoef, marks=pytest.mark.slow),
        ("balanced_accuracy", "rare", metrics.balanced_accuracy_score),
        (metrics.make_scorer(metrics.fbeta_score, beta=2), "rare", partial(metrics.fbeta_score, beta=2)),
        ("qwk", "ordinal", partial(metrics.cohen_kappa_score, weights="quadratic")),
        ("rmsle", "skewed", metrics.root_mean_squared_log_error),
        ("mae", "skewed", metrics.mean_absolute_error),
        ("mape", "skewed", metrics.mean_absolute_percentage_error),
        ("pinball@0.2", "skewed", partial(metrics.mean_pinball_loss, alpha=0.2)),
    ],
)
@pytest.mark.slow
def test_metric_is_optimized_and_its_score_holds_on_new_rows(metric, target_type, reference):
    model, default_model = fit_model(target_type, metric), fit_model(target_type, None)
    table, y = make_noisy_table(target_type, 20_000, seed=1)
    score, default_score = (
        reference(y, each.predict(table).clip(0).astype(y.dtype)) for each in (model, default_model)
    )
    assert score < 0.97 * default_score if target_type == "skewed" else score > default_score + 0.02
    assert abs(model.score_ - score) < 3 * model.score_error_


def test_poisson_predictions_are_positive_and_near_the_true_rate():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=3000)})
    rate = np.exp(table.a - 1)
    predictions = make_estimator("regression", metric="poisson").fit(table, rng.poisson(rate)).predict(table)
    assert predictions.min() > 0
    assert np.median(np.abs(predictions / rate - 1)) < 0.2


@pytest.mark.parametrize(("metric", "message"), [("rocauc", "Did you mean 'roc_auc'"), ("rmse", "does not apply")])
def test_invalid_metric_is_named(metric, message):
    with pytest.raises(InputError, match=message):
        make_estimator(metric=metric).fit(*make_table())


def fit_linear(task, metric, table, y):
    recipe = Recipe([Layer([{"family": "linear", "params": {"alpha": 1.0}}])], folds=2, combiner="mean")
    return make_estimator(task, recipe, metric=metric).fit(table, y)


def test_mape_refuses_zero_labels():
    table, y = make_table("regression")
    with pytest.raises(InputError, match="zero in 3 of 300 rows"):
        fit_linear("regression", "mape", table, y.mask(y.index < 3, 0))


def test_plain_metric_function_is_its_named_metric_or_refused():
    table, y = make_table("regression")
    model = fit_linear("regression", metrics.mean_absolute_error, table, y)
    assert model.score_ == pytest.approx(metrics.mean_absolute_error(y, model.oof_))
    with pytest.raises(InputError, match="make_scorer"):
        fit_linear("regression", lambda y_true, y_pred: 0.0, table, y)


def compute_error_on_positive_x2(estimator, X, y):
    is_selected = X.x2 > 0 if isinstance(X, pd.DataFrame) else X[:, 1] > 0
    return -np.abs(estimator.predict(X[is_selected]) - y[is_selected]).mean()


@pytest.mark.filterwarnings("ignore:.*no usable label")
@pytest.mark.parametrize("is_frame", [True, False])
def test_scorer_reads_the_rows_of_x(is_frame):
    table, y = make_table("regression")
    table, y = table[::-1], y[::-1].mask(y % 1 < 0.1)
    inputs = (table, y) if is_frame else (table[["x1", "x2"]].to_numpy(), y.to_numpy())
    model = fit_linear("regression", compute_error_on_positive_x2, *inputs)
    assert model.score_ == pytest.approx(-(model.oof_ - y)[table.x2 > 0].abs().mean())


@pytest.mark.filterwarnings("ignore:The y_prob values do not sum")
def test_log_loss_scorer_accepts_a_class_of_two_rows():
    table, y = make_table()
    y = y.mask(y.index < 2, "rare")
    model = fit_linear("multiclass", metrics.get_scorer("neg_log_loss"), table, y)
    assert model.score_ == pytest.approx(-metrics.log_loss(y, model.oof_), rel=1e-4) and 0 < model.score_error_ < 0.2


@pytest.mark.parametrize("name", ["neg_root_mean_squared_log_error", "neg_mean_gamma_deviance"])
def test_predictions_stay_in_the_domain_of_the_scorer(name):
    table, y = make_table("regression")
    model = fit_linear("regression", metrics.get_scorer(name), table, np.exp(y))
    assert np.isfinite([model.score_, metrics.get_scorer(name)(model, table, np.exp(y))]).all()
    assert model.predict(table).min() >= 0


def test_scorers_have_one_name_each():
    table, y = make_table("regression")
    scorers = [
        metrics.make_scorer(metrics.mean_pinball_loss, greater_is_better=False, alpha=q) for q in (0.1, 0.9, 0.1)
    ]
    names = [fit_linear("regression", scorer, table, y)._result.report.params["metric"] for scorer in scorers]
    assert names[0] == names[2] != names[1] and names[0].startswith("custom-mean_pinball_loss")
