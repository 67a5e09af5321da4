"""TabICL, a pretrained transformer that predicts from the training rows in its context, without training.

A saved member holds those rows and the checkpoint's name or path, not the weights.
"""

import re
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from autostack.errors import InputError
from autostack.learners.family import (
    FitContext,
    FoldShape,
    LearnerFamily,
    Params,
    Predictor,
    Stage,
    StagedFit,
    declare_params,
    make_stage,
)
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array
from autostack.utils.paths import resolve_path

_REPOSITORY, _PUBLISHED_NAME = "jingang/TabICL", re.compile(r"tabicl-[\w.-]+\.ckpt")
_CLASSIFIER_CHECKPOINT, _REGRESSOR_CHECKPOINT = (
    "tabicl-classifier-v2-20260212.ckpt",
    "tabicl-regressor-v2-20260212.ckpt",
)
_DEFAULTS, _DESCRIPTIONS = declare_params(
    checkpoint=("", f"A checkpoint file, or the name of one in `{_REPOSITORY}`. Default: TabICLv2 for the task."),
    n_estimators=(8, "The number of column orders and normalizations whose predictions are averaged."),
)
_MAX_BATCH_ROWS = 5000  # a row attends only to the context, so batches bound the memory and change nothing
_INFERENCE_LOCK = threading.Lock()  # one pass uses every core, and its activations can take gigabytes


def _get_checkpoint_path(source: str, may_download: bool = False) -> Path:
    """Only a fit may download, and only from `_REPOSITORY`: a saved model from someone else could name any file."""
    if not find_spec("tabicl"):
        raise InputError("The family tabicl requires the extra `tabicl`: pip install tabicl.")
    if not _PUBLISHED_NAME.fullmatch(source):
        if not Path(source).is_file():
            raise InputError(f"The TabICL checkpoint {source!r} is not a file.")
        return Path(source)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # `hf_hub_download` can open a connection even with `local_files_only`.
    if isinstance(path := try_to_load_from_cache(_REPOSITORY, source), str):
        return Path(path)
    hint = f"run `hf download {_REPOSITORY} {source}`."
    if not may_download:
        raise InputError(f"The TabICL checkpoint is not cached, and prediction downloads nothing; {hint}")
    try:
        return Path(hf_hub_download(_REPOSITORY, source))
    except OSError as error:
        raise InputError(f"The TabICL checkpoint cannot be downloaded; {hint}") from error


def _select_source(checkpoint: str, class_count: int) -> str:
    """Return a published name, or a path that does not depend on the working directory."""
    if not checkpoint:
        return _CLASSIFIER_CHECKPOINT if class_count else _REGRESSOR_CHECKPOINT
    path = resolve_path(checkpoint)
    return checkpoint if _PUBLISHED_NAME.fullmatch(checkpoint) and not path.is_file() else str(path.absolute())


def _get_inputs(features: FeatureMatrix) -> Array:
    """A missing category gets the code -1, as in TabICL's own encoder. TabICL imputes the numbers."""
    values = features.values.astype(np.float64)  # the squares of large float32 values overflow
    values[np.isinf(values)] = np.nan
    values[:, features.categorical_columns] = np.nan_to_num(values[:, features.categorical_columns], nan=-1)
    return values


class TabICLPredictor(Predictor, type_id="tabicl_predictor"):
    """`source` is a published checkpoint's name or an absolute path. `inputs` and `labels` are the context."""

    requirements = ("tabicl",)
    source: str
    inputs: Array
    labels: Array
    class_count: int
    estimator_count: int
    seed: int

    def _fit_estimator(self) -> Any:
        """This reads the weights and fits the scalers. PyTorch reads only tensors from the file (`weights_only`)."""
        path = _get_checkpoint_path(self.source)
        from tabicl import TabICLClassifier, TabICLRegressor

        estimator = (TabICLClassifier if self.class_count else TabICLRegressor)(
            n_estimators=self.estimator_count,
            batch_size=1,
            model_path=path,
            allow_auto_download=False,
            device="cpu",
            random_state=self.seed,
        )
        estimator.fit(self.inputs, self.labels)
        if bool(estimator.model_.max_classes) != bool(self.class_count):
            task = "classification" if self.class_count else "regression"
            raise InputError(f"The TabICL checkpoint {path.name!r} is not one for {task}.")
        return estimator

    def predict(self, features: FeatureMatrix) -> Array:
        inputs, predictions = _get_inputs(features), np.zeros((len(features), self.class_count or 1))
        with _INFERENCE_LOCK:
            estimator = self._fit_estimator()
            for rows in (slice(start, start + _MAX_BATCH_ROWS) for start in range(0, len(inputs), _MAX_BATCH_ROWS)):
                if self.class_count:
                    predictions[rows, estimator.classes_] = estimator.predict_proba(inputs[rows])
                else:
                    predictions[rows, 0] = estimator.predict(inputs[rows])
        return predictions

    def estimate_latency(self) -> float:
        return 1e6 * self.estimator_count * _estimate_row_seconds(*self.inputs.shape)


def _fit_stages(context: FitContext) -> StagedFit:
    source, weights = _select_source(context.params["checkpoint"], context.class_count), context.sample_weight
    with context.exclude_setup_time():
        _get_checkpoint_path(source, may_download=True)
    rows = np.arange(len(context.labels))
    if weights is not None:  # a context has no weights, so its rows are drawn in proportion to them
        rows = np.random.default_rng(context.seed).choice(rows, len(rows), p=weights / weights.sum())
    inputs, labels = _get_inputs(context.train_features)[rows], context.labels[rows]
    predictor = TabICLPredictor(
        source, inputs, labels, context.class_count, context.params["n_estimators"], context.seed
    )
    if context.is_refit:  # its validation row is not scored, and would cost a pass over the whole context
        width = context.class_count or 1
        yield Stage(np.full((len(context.validation_features), width), 1 / width), predictor.get_self)
    else:
        yield make_stage(predictor, context)


def _estimate_row_seconds(context_row_count: int, column_count: int) -> float:
    """Measured on one core with the default architecture: attention within a row, then over the context."""
    return 6e-4 + 1e-4 * column_count + 4.3e-7 * context_row_count


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    row_count = 1.2 * shape.row_count  # with the validation rows
    return 0.4 + params["n_estimators"] * row_count * _estimate_row_seconds(shape.row_count, shape.column_count)


FAMILY = LearnerFamily(
    name="tabicl",
    description="TabICL, a pretrained transformer for small tables. It requires the extra `tabicl`.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    scale_fidelity=lambda params, factor: params | {"n_estimators": max(1, int(factor * params["n_estimators"]))},
    views=("raw",),
    is_tunable=False,
    runs_folds_in_turn=True,
    memory_copies=2500,
    import_seconds=4.0,
    shared_imports=("torch", "polars"),
)
