"""XGBoost."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from autostack.learners.boosting import get_max_bin, iter_stage_rounds, make_boosting_family
from autostack.learners.family import FitContext, FoldShape, Params, Predictor, Stage, StagedFit, Trial, declare_params
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, from_margin, get_margin_width
from autostack.utils.serialization import CompressedBytes

_DEFAULTS, _DESCRIPTIONS = declare_params(
    learning_rate=(0.06, "The shrinkage of each tree."),
    rounds=(20_000, "The maximum number of rounds; also at most 200 / `learning_rate`."),
    max_depth=(6, "The maximum tree depth."),
    min_child_weight=(1.0, "The minimum sum of hessians per leaf."),
    subsample=(0.8, "The fraction of rows sampled for each round."),
    colsample_bytree=(0.7, "The fraction of columns sampled for each tree."),
    colsample_bynode=(1.0, "The fraction of the tree's columns sampled for each split."),
    reg_lambda=(2.0, "The L2 penalty on leaf values."),
    reg_alpha=(0.0, "The L1 penalty on leaf values."),
    max_bin=(256, "The maximum number of bins per column; reduced on wide tables."),
    max_cat_to_onehot=(32, "Categorical columns with fewer levels than this are split one level against the rest."),
)
_OBJECTIVES = {"squared": "reg:squarederror", "pinball": "reg:quantileerror", "poisson": "count:poisson"}


class XGBoostPredictor(Predictor, type_id="xgboost_predictor"):
    model_bytes: CompressedBytes
    class_count: int
    total_depth: float
    round_count: int = 0  # the leading rounds to predict with; 0 for all

    @cached_property
    def booster(self) -> Any:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(self.model_bytes.to_bytes()))
        booster.set_param({"nthread": 1, "device": "cpu"})
        return booster

    def predict(self, features: FeatureMatrix) -> Array:
        predict_type, rounds = "margin" if self.class_count else "value", (0, self.round_count)
        output = self.booster.inplace_predict(features.values, iteration_range=rounds, predict_type=predict_type)
        return from_margin(output, self.class_count)

    def estimate_latency(self) -> float:
        return 0.0015 * self.total_depth


def _build_predictor(saved_models: list[CompressedBytes], round_count: int, class_count: int, depth: int) -> Predictor:
    total_depth = round_count * get_margin_width(class_count) * depth
    return XGBoostPredictor(saved_models[0], class_count, total_depth, round_count)


def _get_booster_params(context: FitContext) -> Params:
    params = {key: value for key, value in context.params.items() if key != "rounds"}
    params["max_bin"] = get_max_bin(params, context.train_features.column_count)
    if context.class_count > 2:
        params |= {"objective": "multi:softprob", "num_class": context.class_count}
    else:
        params["objective"] = "binary:logistic" if context.class_count else _OBJECTIVES[context.loss.name]
    if context.loss.name == "pinball":
        params["quantile_alpha"] = context.loss.quantile
    if directions := context.train_features.get_directions():
        params["monotone_constraints"] = tuple(directions)
        params["objective"] = params["objective"].replace("quantile", "squared")  # its leaf update ignores constraints
    if context.base_margin is not None:
        params["base_score"] = 0.5  # a zero intercept on the logit scale
    return params | {"seed": context.seed, "nthread": context.thread_count, "device": context.device, "verbosity": 0}


def _build_matrices(context: FitContext) -> tuple[Any, Any]:
    import xgboost

    feature_types = ["c" if level_count else "q" for level_count in context.train_features.level_counts]
    options = {"feature_types": feature_types, "enable_categorical": True, "nthread": context.thread_count}
    targets = {"label": context.labels, "weight": context.sample_weight, "base_margin": context.base_margin}
    max_bin = get_max_bin(context.params, context.train_features.column_count)
    train = xgboost.QuantileDMatrix(context.train_features.values, max_bin=max_bin, **targets, **options)
    values = context.validation_features.values  # the quantile objective requires labels, even to predict
    return train, xgboost.DMatrix(values, np.zeros(len(values)), **options)


def _fit_stages(context: FitContext) -> StagedFit:
    import xgboost

    cache_key = ("xgboost", context.params["max_bin"])
    class_count, depth = context.class_count, context.params["max_depth"]
    train, validation = context.cache.pop(cache_key, None) or _build_matrices(context)  # not thread-safe, so removed
    booster = xgboost.Booster(_get_booster_params(context), [train, validation])
    saved_models: list[CompressedBytes] = []  # stages refer to this, so the booster is freed while other folds run
    try:
        round_count = 0
        for stage_rounds in iter_stage_rounds(context.params):
            while round_count < stage_rounds and not (round_count and context.is_expired()):
                booster.update(train, round_count)
                round_count += 1
            predictions = from_margin(booster.predict(validation, output_margin=bool(class_count)), class_count)
            yield Stage(predictions, partial(_build_predictor, saved_models, round_count, class_count, depth))
    finally:
        saved_models.append(CompressedBytes.from_bytes(bytes(booster.save_raw())))
        context.cache[cache_key] = train, validation


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    row_count, column_count, output_count = shape
    rounds = min(params["rounds"], (8 + row_count**0.5 / 10) / params["learning_rate"])
    bin_fraction = get_max_bin(params, column_count) / params["max_bin"]  # wide tables also give fuller trees
    leaf_count = min(2 ** params["max_depth"], row_count / (20 * bin_fraction**0.5) + 2)
    sampled_columns = column_count * params["colsample_bytree"]
    histogram_seconds = row_count * (sampled_columns + 15) * params["max_depth"] * 2.5e-10
    tree_seconds = histogram_seconds + leaf_count * (sampled_columns * min(1, 6 * bin_fraction) + 5) * 5e-7 + 5e-5
    return 0.01 + row_count * column_count * 6e-8 + rounds * output_count**1.1 * tree_seconds


def _suggest_params(trial: Trial) -> Params:
    return {
        "max_depth": trial.suggest_int("max_depth", 2, 10),
        "min_child_weight": trial.suggest_float("min_child_weight", 0.05, 30, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.15, 1),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.05, 100, log=True),
    }


FAMILY = make_boosting_family(
    name="xgboost",
    description="Gradient-boosted trees from XGBoost, with early stopping.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=_suggest_params,
    views=("encoded", "engineered"),
    import_seconds=0.2,
)
