"""AdaBoost, trained by scikit-learn."""

import numpy as np

from autostack.features.scaling import compute_quantiles
from autostack.learners import family
from autostack.learners.family import FitContext, FoldShape, Params, Predictor, StagedFit, Trial, make_stage
from autostack.learners.sklearn_trees import ForestPredictor, convert_trees, expand_class_columns
from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array, compute_softmax

_DEFAULTS, _DESCRIPTIONS = family.declare_params(
    n_estimators=(100, "The maximum number of trees."),
    learning_rate=(1.0, "The multiplier of each tree's weight."),
    max_depth=(3, "The maximum tree depth."),
)


class AdaBoostPredictor(Predictor, type_id="adaboost_predictor"):
    forest: ForestPredictor
    tree_weights: Array
    medians: Array

    def predict(self, features: FeatureMatrix) -> Array:
        import treelite

        values = np.where(np.isnan(features.values), self.medians, features.values).astype(np.float64)
        outputs = treelite.gtil.predict_per_tree(self.forest.model, values, nthread=1)
        outputs = outputs.reshape(len(values), len(self.tree_weights), -1)
        return self._count_votes(outputs) if self.forest.class_count else self._compute_median(outputs[:, :, 0])

    def _count_votes(self, outputs: Array) -> Array:
        class_count = len(self.forest.present_classes)
        votes = (outputs.argmax(axis=2)[:, :, None] == np.arange(class_count)).transpose(0, 2, 1) @ self.tree_weights
        probabilities = compute_softmax(votes / self.tree_weights.sum() * class_count / (class_count - 1) ** 2)
        return expand_class_columns(probabilities, self.forest.present_classes, self.forest.class_count)

    def _compute_median(self, outputs: Array) -> Array:
        order = np.argsort(outputs, axis=1)
        cumulative_weights = self.tree_weights[order].cumsum(axis=1)
        median_ranks = (cumulative_weights >= cumulative_weights[:, -1:] / 2).argmax(axis=1)[:, None]
        return np.take_along_axis(outputs, np.take_along_axis(order, median_ranks, axis=1), axis=1)

    def estimate_latency(self) -> float:
        return 2 * self.forest.estimate_latency()


def _fit_stages(context: FitContext) -> StagedFit:
    from sklearn import config_context, ensemble, tree

    suffix, values = "Classifier" if context.class_count else "Regressor", context.train_features.values
    booster = getattr(ensemble, f"AdaBoost{suffix}")(
        getattr(tree, f"DecisionTree{suffix}")(max_depth=context.params["max_depth"]),
        n_estimators=context.params["n_estimators"],
        learning_rate=context.params["learning_rate"],
        random_state=context.seed,
    )
    medians = compute_quantiles(values, np.array([0.5]))[0]
    with config_context(enable_metadata_routing=False):  # with it, AdaBoost rejects `sample_weight`
        booster.fit(np.where(np.isnan(values), medians, values), context.labels, context.sample_weight)
    forest = convert_trees(booster.estimators_, context.class_count)
    yield make_stage(AdaBoostPredictor(forest, booster.estimator_weights_[: len(booster)], medians), context)


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    cell_count = shape.row_count * params["max_depth"] * (shape.column_count + 2)
    return params["n_estimators"] * (1e-3 + cell_count * (4e-8 + 1e-9 * shape.output_count))


def _suggest_params(trial: Trial) -> Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.05, 1.5, log=True),
        "max_depth": trial.suggest_int("max_depth", 1, 8),
    }


def _scale_fidelity(params: Params, factor: float) -> Params:
    return params | {"n_estimators": int(np.clip(params["n_estimators"] * factor, 5, 1000))}


FAMILY = family.LearnerFamily(
    name="adaboost",
    description="AdaBoost from scikit-learn: SAMME for classification and AdaBoost.R2 for regression.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=_suggest_params,
    scale_fidelity=_scale_fidelity,
    standardizes_target=False,
)
