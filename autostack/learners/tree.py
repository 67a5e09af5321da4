"""A single decision tree."""

import numpy as np

from autostack.learners import family
from autostack.learners.family import FitContext, FoldShape, Params, StagedFit, make_stage
from autostack.learners.sklearn_trees import convert_trees

_DEFAULTS, _DESCRIPTIONS = family.declare_params(
    max_depth=(0, "The maximum depth; 0 for no limit."),
    min_samples_leaf=(1, "The minimum number of rows per leaf."),
    max_features=(1.0, "The fraction of columns sampled for each split."),
)
_MAX_LEAF_VALUES = 100_000  # bounds the saved size of bagged trees


def _fit_stages(context: FitContext) -> StagedFit:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    params, max_leaves = context.params, _MAX_LEAF_VALUES // max(2, context.class_count)
    tree = (DecisionTreeClassifier if context.class_count else DecisionTreeRegressor)(
        max_depth=params["max_depth"] or None,
        min_samples_leaf=params["min_samples_leaf"],
        max_features=params["max_features"] if params["max_features"] < 1 else None,
        max_leaf_nodes=max_leaves if max_leaves < len(context.labels) else None,
        random_state=context.seed,
    ).fit(context.train_features.values, context.labels, context.sample_weight)
    yield make_stage(convert_trees([tree], context.class_count), context)


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    depth = params["max_depth"] or np.log2(shape.row_count + 2)
    cell_count = shape.row_count * depth * (shape.column_count * params["max_features"] + 1)
    return 0.002 + cell_count * (3e-8 + 1e-9 * shape.output_count)


FAMILY = family.LearnerFamily(
    name="tree",
    description="One decision tree from scikit-learn, for bagging.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    suggest_params=lambda trial: {"min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 200, log=True)},
    standardizes_target=False,
)
