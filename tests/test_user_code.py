"""Feature functions and estimators of the user's own: what they receive, and whether they can be saved."""

import pickle
import sys
from collections import deque
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, make_table, run_cli, write_table
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.features.user_features import check_user_features, fit_user_features, load_user_features
from autostack.utils.serialization import write_object
from autostack.utils.user_code import UserObject, get_required_distributions

FRAME, LABELS = make_table("regression")
FRAME.loc[7, "x2"] = np.nan
LINEAR_RECIPE = Recipe([Layer(["linear"])], folds=2)
TRAIN, VALIDATION = np.arange(200), np.arange(200, 300)


def check_features(features):
    return check_user_features(UserObject(features), FRAME, LABELS.to_numpy(), None)


def fit_member(member, table, y, task="binary", **options):
    """The model is the member fitted on all rows, because a single split is followed by a refit."""
    recipe = Recipe([Layer([member])], combiner="mean")
    return make_estimator(task, recipe, cv=[(TRAIN, VALIDATION)], **options).fit(table, y)


def rewrite_and_add(frame):
    return frame.assign(x1=frame.x1**2, double=2 * frame.x2)


@pytest.mark.parametrize(
    "function",
    [
        rewrite_and_add,
        lambda frame: rewrite_and_add(frame).sort_values("x2"),
        lambda frame: pd.concat([frame, frame.x1**2, 2 * frame.x2], axis=1).iloc[::-1],
        lambda frame: np.column_stack([frame.x1**2, 2 * frame.x2]),
    ],
)
def test_features_are_the_new_and_rewritten_columns_of_the_right_rows(function):
    check_features(function)
    fitted, train_features = fit_user_features(UserObject(function), FRAME, LABELS.to_numpy(), None)
    expected = np.column_stack([FRAME.x1**2, 2 * FRAME.x2])
    np.testing.assert_allclose(train_features.values, expected, rtol=1e-6)
    np.testing.assert_allclose(fitted.transform(FRAME[50:].reset_index(drop=True)).values, expected[50:], rtol=1e-6)


@pytest.mark.parametrize(
    "features",
    [
        lambda frame: frame.x1.rank(),
        lambda frame: 1e-9 * (frame.x1 - frame.x1.mean()),
        lambda frame: frame.x2.fillna(frame.x2.mean()),
        lambda frame: frame.x1.shift(),
        lambda frame: frame.groupby("c").x1.transform("max"),
        lambda frame: frame.c.astype("category").cat.codes,
        lambda frame: pd.get_dummies(frame.c),
        lambda frame: frame.sort_values("x1", ignore_index=True),
        FunctionTransformer(lambda frame: frame[["x1"]].cumsum()),
    ],
)
def test_features_that_depend_on_the_batch_are_refused(features):
    with pytest.raises(InputError, match="other rows of its batch.*transformer"):
        check_features(features)


def test_features_are_checked_before_the_search():
    with pytest.raises(InputError, match="^The feature function failed.*'x3'"):
        make_estimator(features=lambda frame: frame["x3"]).fit(*make_table())


class GroupMean(TransformerMixin, BaseEstimator):
    def __init__(self, convert_state=dict, make_key=str):
        self.convert_state, self.make_key = convert_state, make_key

    def fit(self, X, y):
        means = pd.Series(y).groupby(X.x1 > 0).mean()
        self.means_ = self.convert_state([(self.make_key(key), mean) for key, mean in means.items()])
        return self

    def transform(self, X):
        return np.array([dict(self.means_).get(self.make_key(value > 0), np.nan) for value in X.x1])


def make_tuple_key(value):
    return "positive", int(value)


@pytest.mark.parametrize(
    ("transformer", "is_savable"),
    [
        (GroupMean(), True),
        (make_column_transformer((TargetEncoder(), ["c"])), True),
        (GroupMean(make_key=bool), False),
        (GroupMean(make_key=make_tuple_key), False),
        (GroupMean(convert_state=deque), False),
    ],
)
def test_state_that_loads_differently_is_detected(transformer, is_savable):
    assert (check_features(transformer).save_error is None) == is_savable


class GroupMeanRegressor(RegressorMixin, BaseEstimator):
    """It reads a column by name, and skops changes its Boolean keys."""

    def fit(self, X, y):
        self.means_ = pd.Series(y).groupby(X["x1"] > 0).mean().to_dict()
        return self

    def predict(self, X):
        return (X["x1"] > 0).map(self.means_).to_numpy()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"recipe": LINEAR_RECIPE, "features": lambda frame: frame.x2.abs()}, "<lambda> is a lambda"),
        ({"recipe": LINEAR_RECIPE, "features": GroupMean(make_key=bool)}, "state of GroupMean"),
        ({"recipe": Recipe([Layer([GroupMeanRegressor()])], folds=2)}, "state of GroupMeanRegressor"),
    ],
)
def test_unsavable_code_warns_and_predicts_and_save_refuses(options, reason):
    with pytest.warns(AutoStackWarning, match=f"cannot be saved.*{reason}"):
        model = make_estimator("regression", **options).fit(FRAME, LABELS)
    assert model.score(FRAME, LABELS) > 0.4
    with pytest.raises(InputError, match=f"cannot be saved.*{reason}"):
        model.save("model")


def test_unfitted_member_with_a_lambda_cannot_be_saved():
    """A member without weight is still saved in the list of candidates."""
    config = Layer([make_pipeline(FunctionTransformer(lambda X: X), SVC())]).members[0].to_config()
    with pytest.raises(InputError, match="cannot be saved.*lambda"):
        write_object(Path("config"), config)


def test_command_line_refuses_unsavable_features_before_the_fit():
    write_table()
    Path("features.py").write_text("square = lambda frame: frame.x1**2\n")
    result = run_cli("fit", "train.csv", "--target", "y", "--features", "features.py:square", "--no-tracking", status=2)
    assert "could not be saved" in result.stderr and not list(Path().glob("model/*/*"))


def test_function_of_a_notebook_cannot_be_saved_and_that_of_a_script_loads_only_there(monkeypatch):
    main_module = ModuleType("__main__")
    exec("def square(frame):\n    return frame.x1**2", vars(main_module))
    monkeypatch.setitem(sys.modules, "__main__", main_module)
    assert "notebook" in check_features(main_module.square).save_error
    main_module.__file__ = "script.py"
    with pytest.warns(AutoStackWarning, match="square is defined in the running script"):
        make_estimator("regression", LINEAR_RECIPE, features=main_module.square).fit(FRAME, LABELS).save("model")
    assert load("model", trust=True).score(FRAME, LABELS) > 0.8
    del main_module.square
    with pytest.raises(InputError, match="cannot be imported here.*'square'"):
        load("model", trust=True)


def select_scaled_column(frame):
    return frame[["standardscaler__x2"]].abs()


def test_sklearn_config_reaches_worker_threads_and_is_saved():
    scaler = make_column_transformer((StandardScaler(), ["x2"]))
    features, (table, y) = make_pipeline(scaler, FunctionTransformer(select_scaled_column)), make_table("regression")
    with config_context(transform_output="pandas"):
        model = make_estimator("regression", LINEAR_RECIPE, features=features).fit(table, y)
    model.save("model")
    assert np.std(load("model", trust=True).predict(table) - y) < 0.55  # the noise is 0.5, and 0.8 without abs(x2)


@pytest.mark.parametrize("labels", [(1, 2), ("legit", "fraud"), (True, False)])
def test_class_weight_refers_to_the_users_labels(labels):
    table, y = make_table()
    table, y = table[["x1", "x2"]], y.map(dict(zip("ab", labels)))
    member = LogisticRegression(class_weight={labels[0]: 50, labels[1]: 1})
    expected = clone(member).fit(table, y).predict_proba(table)
    np.testing.assert_allclose(fit_member(member, table, y).predict_proba(table), expected, atol=1e-4)


def test_transformer_receives_the_users_labels_or_else_indices():
    class_labels, indices = np.array(["no", "yes"], object), (FRAME.x1 > 0).to_numpy(int)
    encoder = make_column_transformer((TargetEncoder(), ["c"]))
    fitted = fit_user_features(UserObject(encoder), FRAME, indices, class_labels)[0].transformer.value
    assert fitted.named_transformers_["targetencoder"].classes_.tolist() == ["no", "yes"]
    fitted = fit_user_features(UserObject(GroupMean()), FRAME, indices, class_labels)[0].transformer.value
    assert fitted.means_ == {"False": 0, "True": 1}


def make_column_pipeline(numeric_columns, categorical_columns):
    columns = make_column_transformer((StandardScaler(), numeric_columns), (OneHotEncoder(), categorical_columns))
    return make_pipeline(columns, LogisticRegression())


@pytest.mark.parametrize(
    "member",
    [
        make_column_pipeline(pd.Index(["x2"]), ["c"]),
        make_column_pipeline([1], [0]),
        make_column_pipeline(make_column_selector("x2"), make_column_selector(dtype_exclude="number")),
        HistGradientBoostingClassifier(max_iter=3, categorical_features=["c"]),
    ],
)
@pytest.mark.slow
def test_estimator_that_selects_columns_receives_the_table(member):
    table, y = make_table("multiclass")
    table = table[["c", "x2", "x1"]]
    expected = clone(member).fit(table, y).predict_proba(table)
    fit_member(member, table, y).save("model")
    np.testing.assert_allclose(load("model", trust=True).predict_proba(table.iloc[:, ::-1]), expected, atol=1e-5)


@pytest.mark.parametrize(
    "member",
    [
        make_pipeline(StandardScaler(), SVC()),
        RidgeClassifier(),
        OutputCodeClassifier(LogisticRegression(), code_size=8),
        XGBClassifier(n_estimators=5, n_jobs=1),
    ],
)
def test_plain_estimator_receives_imputed_one_hot_columns_and_labels_that_it_accepts(member):
    table, y = make_table()
    model = fit_member(member, table, y, features=rewrite_and_add)
    assert model.score(table.assign(x2=table.x2.where(table.index % 9 > 0)), y) > 0.8


def test_feature_file_unpickles_where_it_was_never_imported():
    Path("features.py").write_text("class Square:\n    def __call__(self, value):\n        return value**2\n")
    user_object = load_user_features("features.py:Square")
    content = pickle.dumps(user_object)
    del sys.modules[type(user_object.value).__module__]
    assert pickle.loads(content).value(3) == 9


def test_required_distributions_cover_estimators_and_the_imports_of_feature_files():
    Path("features.py").write_text("import json, yaml\n\ndef add(frame):\n    from rich.text import Text\n")
    root = {"members": [UserObject(make_pipeline(XGBClassifier()))], "view": load_user_features("features.py:add")}
    names = ["PyYAML", "rich", "scikit-learn", "skops", "xgboost"]
    assert [each.lower() for each in get_required_distributions(root)] == [f"{n}=={version(n)}".lower() for n in names]
    assert get_required_distributions([np.ones(3)]) == []


def test_error_in_user_code_is_shown_once_with_its_line():
    write_table(rows=60)
    Path("own.py").write_text("def add_ratio(frame):\n    return frame.x1 / frame.absent\n")
    stderr = run_cli(
        "fit", "train.csv", "--target", "y", "--features", "own.py:add_ratio", "--no-tracking", status=2
    ).stderr
    assert stderr.count("line 2, in add_ratio\n    return frame.x1 / frame.absent") == 1
