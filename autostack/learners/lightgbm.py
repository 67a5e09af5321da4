"""LightGBM."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from autostack.features.binning import RARE_VALUE_LEAF_ROWS, build_dataset
from autostack.learners.boosting import get_max_bin, iter_stage_rounds, make_boosting_family
from autostack.learners.family import FitContext, FoldShape, Params, Predictor, Stage, StagedFit, Trial, declare_params
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array
from autostack.utils.serialization import CompressedBytes

_DEFAULTS, _DESCRIPTIONS = declare_params(
    learning_rate=(0.08, "The shrinkage of each tree."),
    rounds=(20_000, "The maximum number of rounds; also at most 200 / `learning_rate`."),
    num_leaves=(31, "The maximum number of leaves per tree."),
    max_depth=(-1, "The maximum tree depth; -1 for no limit."),
    min_data_in_leaf=(20, "The minimum rows per leaf; at most 5% of the rows. With rare flags, the default is 5."),
    feature_fraction=(0.7, "The fraction of columns sampled for each tree."),
    bagging_fraction=(1.0, "The fraction of rows sampled for each round."),
    lambda_l1=(0.0, "The L1 penalty on leaf values."),
    lambda_l2=(1.0, "The L2 penalty on leaf values."),
    extra_trees=(False, "Whether each split tries one random threshold per column."),
    max_bin=(255, "The maximum number of bins per column; reduced on wide tables."),
    cat_smooth=(20.0, "The smoothing of per-level statistics in categorical splits."),
    cat_l2=(10.0, "The additional L2 penalty in categorical splits."),
    max_cat_to_onehot=(8, "Categorical columns with up to this many levels are split one level against the rest."),
    min_data_per_group=(50, "The minimum number of rows per group of levels in a categorical split."),
)
_OBJECTIVES = {"squared": "l2", "pinball": "quantile", "poisson": "poisson"}
_SAMPLE_ROWS_PER_BIN = 50
_LEAVES_PER_CHUNK = 7000  # their text fits LightGBM's initial buffer of 1 MB, so it is serialized only once
_SIZES_MARKER, _END_MARKER = b"\ntree_sizes=", b"end of trees"


class LightGBMPredictor(Predictor, type_id="lightgbm_predictor"):
    model_text: CompressedBytes
    class_count: int
    total_depth: float

    @cached_property
    def booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.model_text.to_bytes().decode())

    def predict(self, features: FeatureMatrix) -> Array:
        return _to_predictions(self.booster.predict(features.values, num_threads=1), self.class_count)

    def estimate_latency(self) -> float:
        return 0.004 * self.total_depth


def _to_predictions(output: Array, class_count: int) -> Array:
    return np.column_stack([1 - output, output]) if class_count == 2 else output.reshape(len(output), -1)


class _ChunkedModelText:
    """A booster's model text in compressed chunks, whose leading trees can be joined into a smaller model.

    The best stage is known only after all folds finish. Saving 1,000 trees of 63 leaves and keeping 700 takes 0.10 s
    of CPU time and 5 MB of Python memory this way, and 0.35 s and 19 MB by reloading the whole text into LightGBM.
    """

    def __init__(self, class_count: int, leaf_count: int) -> None:
        self._class_count, self._leaf_count = class_count, leaf_count
        self._header = self._footer = b""
        self._chunks: list[tuple[list[bytes], CompressedBytes]] = []  # the trees' text lengths, and their text

    def read_booster(self, booster: Any) -> None:
        chunk_rounds = max(1, _LEAVES_PER_CHUNK // (self._leaf_count + 4) // booster.num_model_per_iteration())
        for start in range(0, max(1, booster.current_iteration()), chunk_rounds):
            self._header, _, body = booster.model_to_string(chunk_rounds, start).encode().partition(_SIZES_MARKER)
            sizes, _, body = body.partition(b"\n\n")
            trees, _, self._footer = body.rpartition(_END_MARKER)
            self._chunks.append((sizes.split(), CompressedBytes.from_bytes(trees)))

    def build_predictor(self, tree_count: int) -> Predictor:
        tree_sizes, parts, compress = list[bytes](), [], CompressedBytes.from_bytes
        for sizes, text in self._chunks:
            if kept_sizes := sizes[: tree_count - len(tree_sizes)]:
                parts.append(text if kept_sizes == sizes else compress(text.to_bytes()[: sum(map(int, kept_sizes))]))
                tree_sizes += kept_sizes
        header = self._header + _SIZES_MARKER + b" ".join(tree_sizes) + b"\n\n"
        model_text = CompressedBytes.from_parts([compress(header), *parts, compress(_END_MARKER + self._footer)])
        return LightGBMPredictor(model_text, self._class_count, tree_count * float(np.log2(self._leaf_count)))


def _get_shared_params(context: FitContext) -> Params:
    """Return the parameters of both datasets and boosters."""
    max_bin = get_max_bin(context.params, context.train_features.column_count)
    return {"max_bin": max_bin, "num_threads": context.thread_count, "verbosity": -1}


def _get_min_leaf_rows(params: Params, row_count: int) -> int:
    return max(1, min(params["min_data_in_leaf"], row_count // 20))


def _get_booster_params(context: FitContext, has_rare_values: bool) -> Params:
    params = {key: value for key, value in context.params.items() if key != "rounds"} | _get_shared_params(context)
    if has_rare_values and params["min_data_in_leaf"] == _DEFAULTS["min_data_in_leaf"]:
        params["min_data_in_leaf"] = RARE_VALUE_LEAF_ROWS
    params["min_data_in_leaf"] = _get_min_leaf_rows(params, len(context.labels))
    params["bagging_freq"] = 1 if params["bagging_fraction"] < 1 and len(context.labels) > 20 else 0
    if context.class_count > 2:
        params |= {"objective": "multiclass", "num_class": context.class_count, "max_delta_step": 4}
    else:
        params["objective"] = "binary" if context.class_count else _OBJECTIVES[context.loss.name]
    if directions := context.train_features.get_directions():
        params |= {"monotone_constraints": directions, "monotone_constraints_method": "intermediate"}
        params["objective"] = params["objective"].replace("quantile", "huber")  # which accepts constraints
    params |= {"alpha": context.loss.quantile, "metric": "none", "seed": context.seed}
    return params | {"deterministic": True, "force_col_wise": True}


def _build_datasets(context: FitContext) -> tuple[Any, Any, bool]:
    params = _get_shared_params(context)
    train, has_rare_values = build_dataset(
        context.train_features.values,
        _SAMPLE_ROWS_PER_BIN * params["max_bin"],
        params,
        label=context.labels,
        weight=context.sample_weight,
        init_score=None if context.base_margin is None else context.base_margin.squeeze(),
        categorical_feature=context.train_features.categorical_columns.tolist(),
    )
    validation_values = context.validation_features.values
    validation = train.create_valid(validation_values, np.zeros(len(validation_values)), params=train.params)
    return train, validation.construct(), has_rare_values


def _fit_stages(context: FitContext) -> StagedFit:
    import lightgbm

    cache_key = ("lightgbm", context.params["max_bin"])
    datasets = context.cache.pop(cache_key, None) or _build_datasets(context)  # not thread-safe, so removed
    train, validation, has_rare_values = datasets
    booster = lightgbm.Booster(_get_booster_params(context, has_rare_values), train)
    booster.add_valid(validation, "validation")
    predictions, model_text = [], _ChunkedModelText(context.class_count, context.params["num_leaves"])

    def record_predictions(output: Array, dataset: Any) -> tuple[str, float, bool]:
        """A metric callback is the public way to read the predictions that LightGBM updates incrementally."""
        predictions.append(_to_predictions(output.copy(), context.class_count))
        return "", 0.0, False

    try:
        round_count, found_no_split = 0, False
        for stage_rounds in iter_stage_rounds(context.params):
            while round_count < stage_rounds and not (round_count and context.is_expired()):
                found_no_split = booster.update()
                round_count += 1
            booster.eval_valid(record_predictions)
            tree_count = booster.current_iteration() * booster.num_model_per_iteration()
            yield Stage(predictions.pop(), partial(model_text.build_predictor, tree_count))
            if found_no_split and booster.current_iteration() < round_count / 2:
                return
    finally:
        model_text.read_booster(booster)
        booster.free_dataset()
        context.cache[cache_key] = datasets


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    row_count, column_count, output_count = shape
    leaf_count = min(params["num_leaves"], row_count / _get_min_leaf_rows(params, row_count) + 2)
    # Small trees and random thresholds need more rounds to converge.
    round_factor = max(1, 31 / params["num_leaves"]) ** 0.55 * (1.3 if params["extra_trees"] else 1)
    rounds = min(params["rounds"], (8 + row_count**0.5 / 10) / params["learning_rate"] * round_factor)
    sampled_columns = column_count * params["feature_fraction"]
    histogram_seconds = row_count * (sampled_columns + 15) * np.log2(leaf_count) * 2.5e-10
    split_seconds = leaf_count * (min(sampled_columns, 250 + sampled_columns / 10) + 5) * 7e-7
    tree_count = rounds * output_count * min(output_count, 32) ** 0.1
    return 0.005 + (row_count + 1000) * column_count * 4e-8 + tree_count * (histogram_seconds + split_seconds)


def _suggest_params(trial: Trial) -> Params:
    return {
        "num_leaves": trial.suggest_int("num_leaves", 3, 160, log=True),
        "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 1, 100, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.1, 1, log=True),
        "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1, step=0.25),
        "lambda_l2": trial.suggest_float("lambda_l2", 0.01, 100, log=True),
        "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        "max_cat_to_onehot": trial.suggest_int("max_cat_to_onehot", 4, 100, log=True),
    }


FAMILY = make_boosting_family(
    name="lightgbm",
    description="Gradient-boosted trees from LightGBM, with early stopping.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=_suggest_params,
    views=("raw", "encoded", "engineered"),
)
