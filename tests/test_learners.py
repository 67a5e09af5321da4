"""One contract for every family, and comparisons with reference implementations."""

from importlib.util import find_spec

import numpy as np
import pytest
from helpers import TASKS, make_estimator, make_table, predict_outputs
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from autostack import FitContext, InputError, Layer, Loss, Recipe, load
from autostack.learners import BUILTIN_FAMILY_NAMES, FAMILIES
from autostack.learners.lapack import compute_cholesky, compute_inverse_diagonal
from autostack.schema.matrix import FeatureMatrix
from autostack.stacking.combiner import EnsembleData, fit_ensemble
from autostack.utils.user_code import UserObject

# test_forecasting.py and test_tabicl.py have the others.
ROW_FAMILIES = [name for name in FAMILIES if not FAMILIES[name].reads_history and name != "tabicl"]
ROW_FAMILIES = [name for name in ROW_FAMILIES if name != "catboost" or find_spec(name)]
# The MLP is slow because JAX compiles it for each shape.
FAMILY_PARAMETERS = [pytest.param(name, marks=[pytest.mark.slow] if name == "mlp" else []) for name in ROW_FAMILIES]
FAST_PARAMS = {
    "adaboost": {"n_estimators": 8},
    "extra_trees": {"n_estimators": 16},
    "random_forest": {"n_estimators": 16},
    "lightgbm": {"learning_rate": 0.3},
    "xgboost": {"learning_rate": 0.3},
    "mlp": {"width": 32, "depth": 1, "learning_rate": 0.02},
    "tree": {"min_samples_leaf": 10},
}


def make_member(family, task):
    """Return a cheap member. The nearest-neighbor estimators take no `sample_weight`, so they are resampled."""
    if family == "estimator":
        return (KNeighborsRegressor if task == "regression" else KNeighborsClassifier)(25)
    return {"family": family, "params": FAST_PARAMS.get(family, {})}


def make_edge_case_table(task, seed):
    table, y = make_table(task, seed=seed)
    table.loc[::9, "x2"] = np.nan
    table.loc[::11, "c"] = None
    table["extreme"] = np.resize([np.inf, -np.inf, 1e300, 0.5, 1.5, 2.5, 3.5], len(table))
    table["many_levels"] = [f"level {number}" for number in np.random.default_rng(seed).integers(40, size=len(table))]
    return table.rename(columns={"x1": 'a:b [0] {"цена"}<5'}), y


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", FAMILY_PARAMETERS)
@pytest.mark.slow
def test_family_contract(family, task):
    test_table, test_labels = make_edge_case_table(task, seed=1)
    tree = (DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier)(max_depth=4)
    member = tree if family == "estimator" else make_member(family, task)
    model = make_estimator(task, Recipe([Layer([member])], folds=2))
    model.fit(*make_edge_case_table(task, seed=0))
    assert model.leaderboard_.family.tolist() == [family]
    assert model.score(test_table, test_labels) > 0.62

    test_table.loc[0, "c"], test_table.iloc[1, 0] = "unseen level", 1e12
    predictions = predict_outputs(model, test_table)
    assert np.abs(predictions).max() < 50
    if task != "regression":
        np.testing.assert_allclose(predictions.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(predict_outputs(model, test_table.iloc[[5]]), predictions[[5]], atol=2e-5)
    np.testing.assert_allclose(predict_outputs(model, test_table.iloc[::-1, ::-1]), predictions[::-1], atol=2e-5)
    assert predict_outputs(model, test_table[:0]).shape == (0, *predictions.shape[1:])

    model.save("model")
    np.testing.assert_array_equal(predict_outputs(load("model", trust=family == "estimator"), test_table), predictions)


@pytest.mark.parametrize("name", BUILTIN_FAMILY_NAMES)
def test_family_describes_itself_and_every_param(name):
    family = FAMILIES[name]
    assert family.description and family.param_descriptions.keys() == family.default_params.keys()


@pytest.mark.slow
@pytest.mark.parametrize("class_counts", [(150, 147, 3), (150, 149, 1)])
@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_rare_classes_keep_their_column_in_every_family(class_counts):
    table, _ = make_table()
    y = np.repeat([0, 1, 2], class_counts)[np.argsort(np.argsort(table.x1))]
    members = [make_member(name, "multiclass") for name in ROW_FAMILIES if name != "estimator"]
    model = make_estimator(recipe=Recipe([Layer(members)], folds=2)).fit(table, y)
    assert sorted(model.leaderboard_.family) == sorted(member["family"] for member in members)
    assert model.predict_proba(table).shape == (300, 3)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_labels_of_zero_weight_rows_affect_no_family(task):
    table, y = make_table(task, 400)
    corrupted = y.where(np.arange(400) % 2 == 0, y.sample(frac=1, random_state=0).to_numpy()[::-1])
    recipe = Recipe([Layer([make_member(family, task) for family in ROW_FAMILIES])])
    model = make_estimator(task, recipe, cv=[(np.arange(200), np.arange(200, 400))])
    weights = np.resize([1.0, 0, 2, 0], 400)
    actual, expected = (predict_outputs(model.fit(table, each, weights), table) for each in (corrupted, y))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("family", FAMILY_PARAMETERS)
@pytest.mark.slow
def test_positive_sample_weights_decide_between_conflicting_labels(family, task):
    """Half of the rows have the opposite label, so a learner that ignores the weights finds no signal."""
    rng = np.random.default_rng(0)
    X, is_heavy = rng.choice([-1.0, 1.0], size=(800, 1)) + 0.1 * rng.normal(size=(800, 1)), rng.random(800) < 0.5
    y = (X[:, 0] > 0) == is_heavy
    model = make_estimator(task, Recipe([Layer([make_member(family, task)])], folds=2, combiner="mean"))
    model.fit(X, y * 1.0, sample_weight=np.where(is_heavy, 19.0, 1.0))
    predictions = predict_outputs(model, X).reshape(len(X), -1)[:, -1]
    # AdaBoost's probabilities stay near one half by construction.
    min_difference = 0.2 if family == "adaboost" else 0.7
    assert predictions[X[:, 0] > 0].mean() - predictions[X[:, 0] < 0].mean() > min_difference


def test_user_estimator_loads_only_with_trust():
    make_estimator(recipe=Recipe([Layer([LogisticRegression()])], folds=2)).fit(*make_table()).save("model")
    with pytest.raises(InputError, match="trust"):
        load("model")


def fit_stages(name, train_values, labels, validation_values, class_count, loss=None, **params):
    train, validation = map(FeatureMatrix.from_numbers, (train_values, validation_values))
    family, loss = FAMILIES[name], loss or Loss("log" if class_count else "squared")
    context = FitContext(train, labels, None, validation, class_count, loss, family.default_params | params)
    return list(family.fit_stages(context))


@pytest.mark.parametrize("task", TASKS)
def test_linear_and_adaboost_match_scikit_learn(task):
    table, labels = make_table(task)
    X = scale(table[["x1", "x2"]]).astype(np.float32)
    if task == "regression":
        y, class_count, alpha, linear = labels.to_numpy(), 0, 0.0, LinearRegression()
        adaboost = AdaBoostRegressor(DecisionTreeRegressor(max_depth=3), n_estimators=20, random_state=0)
    else:
        y, class_count = np.unique(labels, return_inverse=True)[1], labels.nunique()
        alpha, linear = 1.0, LogisticRegression(tol=1e-8)
        adaboost = AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=20, random_state=0)
    cases = [("linear", {"alpha": alpha}, linear, 0.01), ("adaboost", {"n_estimators": 20}, adaboost, 1e-6)]
    for name, params, reference, tolerance in cases:
        expected = predict_outputs(reference.fit(X, y), X).reshape(len(X), -1)
        actual = fit_stages(name, X, y, X, class_count, **params)[-1].predictions
        np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("loss", [Loss("pinball"), Loss("pinball", 0.9), Loss("poisson")], ids=str)
@pytest.mark.parametrize("family", FAMILY_PARAMETERS)
def test_family_learns_under_every_regression_loss(family, loss):
    """`test_family_contract` covers the squared and log losses."""
    rng = np.random.default_rng(0)
    X = rng.random((400, 2))
    y = rng.poisson(1 + 30 * X[:, 0]) / 10
    params = {"estimator": UserObject(LinearRegression())} if family == "estimator" else FAST_PARAMS.get(family, {})
    params = params | ({"rounds": 30} if "rounds" in FAMILIES[family].default_params else {})
    predictions = fit_stages(family, X[:200], y[:200], X[200:], 0, loss, **params)[-1].predictions
    constant = np.full((200, 1), np.quantile(y, loss.quantile) if loss.name == "pinball" else y.mean())
    actual, baseline = (loss.compute_row_losses(y[200:], each).mean() for each in (predictions, constant))
    is_quantile_learned = loss.quantile == 0.5 or family in ("lightgbm", "xgboost", "mlp")  # the combiner shifts others
    assert actual < (0.8 if is_quantile_learned else 1.5) * baseline


def test_linear_fit_on_more_columns_than_rows_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X = scale(rng.normal(size=(30, 20_000))).astype(np.float32)
    signal = X[:, :50].sum(axis=1)
    X_new = 0.9 * X[:10] + 0.1 * X[10:20]
    actual = fit_stages("linear", X, signal, X_new, 0, alpha=5000.0)[-1].predictions[:, 0]
    np.testing.assert_allclose(actual, Ridge(5000).fit(X, signal).predict(X_new), atol=1e-2)
    actual = fit_stages("linear", X, (signal > 0) * 1, X_new, 2, alpha=1000.0)[-1].predictions
    np.testing.assert_allclose(actual, LogisticRegression(C=1e-3).fit(X, signal > 0).predict_proba(X_new), atol=1e-2)


@pytest.mark.parametrize("knots", [0, 8])
def test_linear_extrapolates_heavy_tails_only_where_they_are_linear(knots):
    rng = np.random.default_rng(0)
    X, X_new = rng.lognormal(0, 1.5, (600, 2)), np.array([[3000.0, 1], [1, 3000]])
    y = X[:, 0] + np.log(X[:, 1]) + rng.normal(size=600)
    predictions = fit_stages("linear", X, y, X_new, 0, knots=knots)[-1].predictions[:, 0]
    assert predictions[0] == pytest.approx(3000, rel=0.02) and predictions[1] < 25


def test_splines_do_not_depend_on_the_scale_of_a_column():
    X = np.random.default_rng(0).normal(size=(300, 1))
    stages = [fit_stages("linear", X * unit, np.abs(X[:, 0]), X * unit, 0, knots=8)[-1] for unit in (1, 1e-9)]
    np.testing.assert_allclose(stages[1].predictions, stages[0].predictions, atol=1e-3)


@pytest.mark.parametrize(("common_value", "rare_value"), [(0, 1), (0, np.nan), (1, 0), (np.nan, 1)])
def test_lightgbm_can_split_on_every_rare_flag(common_value, rare_value):
    """With 15 bins, the binning sample has 750 rows, which would miss half of these flags."""
    X, y = np.full((20_000, 30), common_value, np.float32), np.zeros(20_000)
    rows = np.random.default_rng(0).choice(20_000, (30, 16), replace=False)
    X[rows, np.arange(30)[:, None]], y[rows] = rare_value, 1
    params = {"max_bin": 15, "rounds": 3, "learning_rate": 1.0, "feature_fraction": 1.0}
    assert fit_stages("lightgbm", X, y, X[rows[:, 0]], 0, **params)[-1].predictions.min() > 0.9


def test_full_kernel_metric_finds_the_relevant_direction_of_a_wide_table(monkeypatch):
    monkeypatch.setattr("autostack.learners.kernel._MAX_ROTATED_COLUMNS", 5)
    X = np.random.default_rng(0).normal(size=(400, 40))
    y = X[:, 30] - X[:, 35]
    stage = fit_stages("kernel_ridge", X[:300], y[:300], X[300:], 0, metric="full")[-1]
    assert stage.get_predictor().projection.shape == (40, 5) and np.std(stage.predictions[:, 0] - y[300:]) < 0.15


@pytest.mark.parametrize("class_count", [0, 3])
@pytest.mark.parametrize("family", ["lightgbm", "xgboost"])
def test_truncated_booster_reproduces_the_predictions_of_its_stage(family, class_count, monkeypatch):
    monkeypatch.setattr("autostack.learners.lightgbm._LEAVES_PER_CHUNK", 500)
    rng = np.random.default_rng(0)
    train_values, validation_values = rng.normal(size=(2, 300, 3))
    y = rng.integers(class_count, size=300) if class_count else rng.normal(size=300)
    stages = fit_stages(family, train_values, y, validation_values, class_count, rounds=40)
    assert len(stages) > 8
    for stage in stages:
        actual = stage.get_predictor().predict(FeatureMatrix.from_numbers(validation_values))
        np.testing.assert_allclose(actual, stage.predictions, atol=1e-5)


@pytest.mark.parametrize("has_cython_routines", [True, False])
def test_lapack_routines_match_numpy(has_cython_routines, monkeypatch):
    if not has_cython_routines:
        monkeypatch.setattr("autostack.learners.lapack._load_routine", lambda name: None)
    values = np.random.default_rng(0).normal(size=(50, 80))
    symmetric = values @ values.T
    factor = compute_cholesky(symmetric)
    np.testing.assert_allclose(np.tril(factor), np.linalg.cholesky(symmetric), atol=1e-3)
    np.testing.assert_allclose(compute_inverse_diagonal(factor), np.linalg.inv(symmetric).diagonal(), rtol=1e-3)
    with pytest.raises(np.linalg.LinAlgError):
        compute_cholesky(-symmetric)


def test_combiner_gives_no_weight_to_a_candidate_that_fails_in_the_tail():
    rng = np.random.default_rng(0)
    signal = rng.lognormal(0, 1.5, (600, 1))
    labels, predictions = signal[:, 0] + rng.normal(size=600), [signal, signal.clip(max=0.75 * signal.max())]
    data = EnsembleData(predictions, labels, np.ones(600), Loss("squared"), np.zeros(2))
    assert fit_ensemble("auto", data, np.arange(600)).weights.tolist() == [1, 0]
