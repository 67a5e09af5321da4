"""The batched MLP trainer. It runs on JAX's CPU device here, and on a GPU where there is one."""

import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import make_estimator, make_table, predict_outputs, run_cli, write_table

from autostack import InputError, Layer, Recipe, load
from autostack.learners import FAMILIES
from autostack.learners.family import FitContext
from autostack.learners.mlp.rotation import make_identity_basis, rotate_matrix, update_basis, update_covariances
from autostack.schema.matrix import NUMERIC_FEATURE, FeatureMatrix, FeatureType
from autostack.validation.losses import Loss

HAS_GPU = jax.default_backend() == "gpu"
PARAMS = {"width": 16, "depth": 1, "learning_rate": 0.02, "networks": 2}


@pytest.fixture
def batch_sizes(monkeypatch):
    """Send every MLP down the GPU path, and return the number of folds in each batch."""
    family, sizes = FAMILIES["mlp"], []

    def fit_folds(contexts):
        sizes.append(len(contexts))
        return family.fit_folds_on_gpu(contexts)

    monkeypatch.setitem(FAMILIES, "mlp", replace(family, fit_folds_on_gpu=fit_folds, estimate_gpu_cost=lambda *_: 1e-6))
    if not HAS_GPU:
        monkeypatch.setattr("autostack.learners.mlp.get_jax_device", lambda name: jax.devices("cpu")[0])
        monkeypatch.setattr("autostack.execution.factory.check_device", lambda name: None)
    return sizes


@pytest.mark.slow
def test_folds_of_different_shapes_train_together_on_their_own_rows(batch_sizes):
    rng, contexts = np.random.default_rng(0), []
    for sign, row_count, specs in [
        (1, 300, [NUMERIC_FEATURE] * 2),
        (-1, 260, [NUMERIC_FEATURE, (FeatureType.CATEGORICAL, 20)]),
    ]:
        values = np.column_stack([rng.normal(size=row_count), rng.integers(20, size=row_count)]).astype(np.float32)
        features = FeatureMatrix.from_specs(values, specs)
        arguments = features, sign * values[:, 0], None, features.select_rows(slice(row_count // 3)), 0, Loss("squared")
        contexts.append(FitContext(*arguments, FAMILIES["mlp"].default_params | PARAMS, device="cuda"))
    for context, stages in zip(contexts, FAMILIES["mlp"].fit_folds_on_gpu(contexts)):
        predictions, predictor = stages[-1].predictions, stages[-1].get_predictor()
        assert np.corrcoef(predictions[:, 0], context.labels[: len(predictions)])[0, 1] > 0.98
        # A GPU multiplies matrices at reduced precision.
        np.testing.assert_allclose(
            predictor.predict(context.validation_features), predictions, atol=1e-2 if HAS_GPU else 1e-5
        )
        assert not np.allclose(*(network["head"] for network in predictor.networks))


@pytest.mark.slow
def test_cuda_fit_batches_folds_and_saves_a_model_for_the_cpu(batch_sizes):
    recipe = Recipe(
        [Layer([{"family": "mlp", "params": PARAMS}, "xgboost" if HAS_GPU else "linear"])],
        folds=3,
        combiner="mean",
        refit=True,
    )
    model, (table, labels) = (
        make_estimator("multiclass", recipe, device="cuda").fit(*make_table("multiclass")),
        make_table("multiclass", seed=1),
    )
    assert batch_sizes == [3, 1] and model.score(table, labels) > 0.8 and model.leaderboard_.score.max() < 0.6
    model.save("model")
    np.testing.assert_array_equal(predict_outputs(load("model"), table), predict_outputs(model, table))


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused():
    write_table()
    assert (
        "no GPU" in run_cli("fit", "train.csv", "--target", "y", "--device", "cuda", "--no-tracking", status=2).stderr
    )


def test_unknown_device_is_named():
    with pytest.raises(InputError, match="'gpu'"):
        make_estimator(device="gpu").fit(*make_table())


def test_basis_update_diagonalizes_each_gradient_and_preserves_the_moments():
    gradients = np.random.default_rng(0).normal(size=(2, 7, 4)).astype(np.float32)
    basis = make_identity_basis(gradients.shape)
    covariances = update_covariances((0 * basis[0], 0 * basis[1]), gradients)
    basis, _, momenta, variances = update_basis(np, basis, covariances, gradients, gradients**2)
    for momentum, gradient in zip(momenta, gradients):
        np.testing.assert_allclose(np.abs(momentum[3:]), np.diag(np.linalg.svd(gradient).S[::-1]), atol=1e-4)
    np.testing.assert_allclose(rotate_matrix(momenta, basis, inverse=True), gradients, atol=1e-4)
    assert variances.sum() == pytest.approx((gradients**2).sum(), rel=1e-4)


@pytest.mark.slow
def test_cpu_is_usable_when_a_gpu_plugin_cannot_open_its_device():
    script = """
from jax.extend.backend import register_backend_factory
from autostack.utils.devices import get_jax_device

def open_device():
    raise RuntimeError("the device is busy")

register_backend_factory("busy", open_device, priority=500, fail_quietly=False)
print(get_jax_device("cpu").platform)
"""
    environment = os.environ | {"JAX_PLATFORMS": ""}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).strip() == "cpu"
