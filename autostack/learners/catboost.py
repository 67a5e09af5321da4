"""CatBoost, in the extra `catboost`. It uses only what a plug-in can: see the manual's page on extending."""

from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from autostack.errors import InputError
from autostack.learners.family import (
    FitContext,
    FoldShape,
    LearnerFamily,
    Params,
    Predictor,
    Stage,
    StagedFit,
    Trial,
    declare_params,
)
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array

_DEFAULTS, _DESCRIPTIONS = declare_params(
    learning_rate=(0.08, "The shrinkage of each tree."),
    rounds=(500, "The number of trees; early stopping keeps the best leading part."),
    depth=(6, "The depth of each symmetric tree."),
    l2_leaf_reg=(3.0, "The L2 penalty on leaf values."),
    one_hot_max_size=(8, "Categorical columns with more levels than this get ordered target statistics."),
)
_STAGE_FRACTIONS = np.geomspace(0.03, 1, 12)


def _import_catboost() -> Any:
    try:
        import catboost
    except ImportError:
        raise InputError("The family catboost requires the extra `catboost`: pip install catboost.") from None
    return catboost


def _to_pool(features: FeatureMatrix, **fields: Any) -> Any:
    frame, columns = pd.DataFrame(features.values), features.categorical_columns.tolist()
    frame[columns] = frame[columns].fillna(-1).astype(np.int64)
    return _import_catboost().Pool(frame, cat_features=columns, thread_count=1, **fields)


class CatBoostPredictor(Predictor, type_id="catboost_predictor"):
    """`classes` are those in the training rows, of `class_count`. It predicts with the first `tree_count` trees."""

    requirements = ("catboost",)
    model_bytes: bytes
    tree_count: int
    classes: Array
    class_count: int
    is_count: bool

    @cached_property
    def model(self) -> Any:
        return _import_catboost().CatBoost().load_model(blob=self.model_bytes)

    def predict_pool(self, model: Any, pool: Any) -> Array:
        output_type = "Probability" if self.class_count else "Exponent" if self.is_count else "RawFormulaVal"
        output = model.predict(pool, output_type, ntree_end=self.tree_count, thread_count=1)
        if not self.class_count:
            return output[:, None]
        probabilities = np.zeros((len(output), self.class_count))
        probabilities[:, self.classes] = output
        return probabilities

    def predict(self, features: FeatureMatrix) -> Array:
        return self.predict_pool(self.model, _to_pool(features))

    def estimate_latency(self) -> float:
        return 2 + 0.004 * self.tree_count * max(1, self.class_count - 1)


def _get_loss_name(context: FitContext, present_count: int) -> str:
    if context.class_count:
        return "Logloss" if present_count == 2 else "MultiClass"
    return {"squared": "RMSE", "poisson": "Poisson"}.get(context.loss.name, f"Quantile:alpha={context.loss.quantile}")


class _DeadlineCallback:
    def __init__(self, context: FitContext) -> None:
        self.context = context

    def after_iteration(self, info: Any) -> bool:
        return not self.context.is_expired()


def _fit_stages(context: FitContext) -> StagedFit:
    with context.exclude_setup_time():
        catboost = _import_catboost()
    params, labels, classes = dict(context.params), context.labels, np.zeros(0, np.int64)
    if context.class_count:
        classes, labels = np.unique(labels, return_inverse=True)
    params |= {"iterations": (rounds := params.pop("rounds")), "loss_function": _get_loss_name(context, len(classes))}
    params |= {"random_seed": context.seed % 2**31, "thread_count": context.thread_count, "allow_writing_files": False}
    model = catboost.CatBoost(params | {"logging_level": "Silent"})
    model.fit(
        _to_pool(context.train_features, label=labels, weight=context.sample_weight),
        callbacks=[_DeadlineCallback(context)],
    )
    with TemporaryDirectory() as directory:  # CatBoost saves only to a path
        model.save_model(str(path := Path(directory, "model.cbm")))
        make_predictor = partial(CatBoostPredictor, path.read_bytes())
    pool = _to_pool(context.validation_features)
    for count in np.ceil(rounds * _STAGE_FRACTIONS).clip(max=model.tree_count_).astype(int).tolist():
        predictor = make_predictor(count, classes, context.class_count, context.loss.name == "poisson")
        yield Stage(predictor.predict_pool(model, pool), predictor.get_self)


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    cell_count = (shape.row_count * params["depth"] + 100 * 2 ** params["depth"]) * (shape.column_count + 20)
    return 0.05 + 8e-10 * params["rounds"] * shape.output_count * cell_count


def _suggest_params(trial: Trial) -> Params:
    return {
        "depth": trial.suggest_int("depth", 3, 8),
        "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 0.5, 30, log=True),
    }


def _scale_fidelity(params: Params, factor: float) -> Params:
    return params | {
        "rounds": max(10, round(params["rounds"] * factor)),
        "learning_rate": min(0.5, params["learning_rate"] / factor),
    }


FAMILY = LearnerFamily(
    name="catboost",
    fit_stages=_fit_stages,
    description="Symmetric gradient-boosted trees from CatBoost, in the extra `catboost`.",
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=_suggest_params,
    scale_fidelity=_scale_fidelity,
    views=("raw", "engineered"),
    scales_with_threads=True,
    import_seconds=0.5,
    shared_imports=("polars",),
)
