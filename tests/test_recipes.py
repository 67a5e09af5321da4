"""Recipes as YAML."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import make_estimator, make_table
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from autostack import InputError, Layer, Recipe
from autostack.learners import BUILTIN_FAMILY_NAMES, FAMILIES
from autostack.learners.family import FoldShape
from autostack.stacking.recipe import Learner, load_recipe


def load_text(text):
    Path("recipe.yaml").write_text(text)
    return load_recipe("recipe.yaml")


@pytest.mark.slow
def test_saved_recipe_refits_estimator_objects_with_their_params():
    table, y = make_table()
    members = [SVC(C=0.1), SVC(C=np.float64(30), class_weight={"a": 1, "b": 2})]
    recipe = Recipe([Layer(members), Layer([SVC(C=2), SVC(C=5)], keep="always")], folds=3, combiner="mean")
    model = make_estimator(recipe=recipe).fit(table, y)
    model.save("model")
    saved_members = [member for layer in load_recipe("model/recipe.yaml").layers for member in layer.members]
    assert {member.estimator for member in saved_members} == {"sklearn.svm.SVC"}
    expected_params = [{"C": 0.1}, {"C": 2}, {"C": 5}, {"C": 30, "class_weight": {"a": 1, "b": 2}}]
    assert sorted((member.params for member in saved_members), key=lambda params: params["C"]) == expected_params
    refitted = make_estimator(recipe="model/recipe.yaml").fit(table, y)
    np.testing.assert_allclose(refitted.predict_proba(table), model.predict_proba(table))


def test_estimator_that_yaml_cannot_express_is_written_as_its_repr_and_refused():
    recipe = load_text(Recipe([Layer([make_pipeline(StandardScaler(), LogisticRegression())])]).to_yaml())
    with pytest.raises(InputError, match="(?s)Pipeline.*is not an import path"):
        recipe.layers[0].members[0].to_config(trust=True)


def test_exponent_notation_is_a_number():
    members = "{family: lightgbm, params: {learning_rate: 1e-3}}, {estimator: sklearn.svm.SVC, params: {C: 1e2}}"
    booster, estimator = load_text(f"layers: [{{members: [{members}]}}]").layers[0].members
    assert booster.params == {"learning_rate": 0.001} and estimator.params == {"C": 100.0}
    with pytest.raises(InputError, match="must be positive"):
        load_text("layers: [{members: [{family: lightgbm, params: {learning_rate: -1e-3}}]}]")


@pytest.mark.parametrize("name", BUILTIN_FAMILY_NAMES)
def test_zero_or_negative_param_is_refused_or_has_a_cost(name):
    family = FAMILIES[name]
    keys = [key for key, default in family.default_params.items() if type(default) in (int, float)]
    for key, value in product(keys, [0, -1]):
        try:
            config = Layer([{"family": name, "params": {key: value}}]).members[0].to_config()
        except InputError as error:
            assert f"{key} must be" in str(error) and (key, value) != ("min_data_in_leaf", 0)
        else:
            assert 0 < family.estimate_cost(FoldShape(1000, 10, 1), config.params) < np.inf, key


@pytest.mark.parametrize("model_class", [Recipe, Layer, Learner])
def test_every_key_has_a_description(model_class):
    assert [name for name, field in model_class.model_fields.items() if not field.description] == []
