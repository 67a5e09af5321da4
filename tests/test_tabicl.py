"""The TabICL family, through the real package with small randomly initialized checkpoints."""

import socket
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import make_estimator, make_table, predict_outputs

from autostack import FitContext, InputError, Layer, Loss, Recipe, load
from autostack.learners import FAMILIES, tabicl
from autostack.schema.matrix import FeatureMatrix

ARCHITECTURE = {"embed_dim": 8, "col_num_inds": 4, "row_num_cls": 2, "num_quantiles": 19, "zero_init": False}
ARCHITECTURE |= {f"{part}_{key}": 1 for part in ("col", "row", "icl") for key in ("num_blocks", "nhead")}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Return the paths of a regressor's and a classifier's checkpoint."""
    module, torch = pytest.importorskip("tabicl._model.tabicl"), pytest.importorskip("torch")
    paths = [str(tmp_path_factory.mktemp("tabicl") / "random.ckpt") for _ in range(2)]
    for path, max_classes in zip(paths, (0, 10)):
        torch.manual_seed(0)
        config = ARCHITECTURE | {"max_classes": max_classes}
        torch.save({"config": config, "state_dict": module.TabICL(**config).state_dict()}, path)
    return paths


def make_recipe(checkpoint):
    member = {"family": "tabicl", "params": {"checkpoint": checkpoint, "n_estimators": 2}}
    return Recipe([Layer([member])], folds=2, combiner="mean", refit=True)


def fit_stage(checkpoint, labels, class_count, sample_weight=None):
    values = np.random.default_rng(0).normal(size=(len(labels) + 10, 3))
    train, validation = map(FeatureMatrix.from_numbers, (values[10:], values[:10]))
    loss, params = Loss("log" if class_count else "squared"), {"checkpoint": checkpoint, "n_estimators": 2}
    context = FitContext(train, labels, sample_weight, validation, class_count, loss, params)
    return context, next(FAMILIES["tabicl"].fit_stages(context))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_prediction_is_independent_of_its_batch_and_survives_saving(checkpoints, task, monkeypatch):
    table, y = make_table(task, rows=80)
    table.loc[::9, "x2"], table.loc[::11, "c"], table.loc[3, "x1"] = np.nan, None, np.inf
    model = make_estimator(task, make_recipe(checkpoints[task != "regression"])).fit(table, y)
    table.loc[1, "c"], table.loc[2, "x1"] = "unseen level", 1e30
    predictions = predict_outputs(model, table)
    assert predictions.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(predict_outputs(model, table.iloc[[0]]), predictions[[0]], atol=2e-5)
    model.save("model")
    monkeypatch.setattr(tabicl, "_MAX_BATCH_ROWS", 30)
    np.testing.assert_allclose(predict_outputs(load("model"), table[::-1]), predictions[::-1], atol=2e-5)


def test_fold_equals_the_package_and_keeps_the_column_of_an_absent_class(checkpoints):
    context, stage = fit_stage(checkpoints[1], np.resize([0, 2, 2], 60), class_count=3)
    reference = sys.modules["tabicl"].TabICLClassifier(2, model_path=checkpoints[1], device="cpu", random_state=0)
    reference.fit(context.train_features.values, context.labels)
    expected = np.insert(reference.predict_proba(context.validation_features.values), 1, 0, axis=1)
    np.testing.assert_allclose(stage.predictions, expected, atol=1e-5)


def test_context_rows_are_drawn_in_proportion_to_their_weights(checkpoints):
    _, stage = fit_stage(checkpoints[1], np.resize([0, 1], 200), 2, sample_weight=np.resize([1.0, 9.0], 200))
    assert stage.get_predictor().labels.mean() == pytest.approx(0.9, abs=0.06)


def test_missing_checkpoint_and_checkpoint_for_another_task_are_refused(checkpoints):
    with pytest.raises(InputError, match="absent.ckpt' is not a file"):
        fit_stage("absent.ckpt", np.resize([0, 1], 20), 2)
    with pytest.raises(InputError, match="not one for regression"):
        fit_stage(checkpoints[1], np.arange(20.0), 0)


def test_prediction_downloads_nothing(checkpoints, monkeypatch):
    context, stage = fit_stage(checkpoints[0], np.arange(20.0), 0)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a connection was attempted"))
    with pytest.raises(InputError, match="prediction downloads nothing"):
        replace(stage.get_predictor(), source="tabicl-absent.ckpt").predict(context.validation_features)


def test_fit_downloads_the_published_checkpoint_for_its_task(checkpoints, monkeypatch):
    cache = {}
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *key: cache.get(key))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *key: cache.setdefault(key, checkpoints[0]))
    source = fit_stage("", np.arange(20.0), 0)[1].get_predictor().source
    assert source == sys.modules["tabicl"].TabICLRegressor().checkpoint_version
    assert list(cache) == [("jingang/TabICL", source)]


def test_family_without_its_extra_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "tabicl", None)
    with pytest.raises(InputError, match="requires the extra `tabicl`"):
        fit_stage("", np.arange(20.0), 0)
