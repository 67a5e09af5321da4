"""Random forests and extra trees."""

from dataclasses import replace
from functools import partial

import numpy as np

from autostack.learners import family
from autostack.learners.family import FitContext, FoldShape, Params, StagedFit, Trial, make_stage
from autostack.learners.sklearn_trees import convert_trees

_DEFAULTS, _DESCRIPTIONS = family.declare_params(
    n_estimators=(100, "The number of trees."),
    max_features=(0.4, "The fraction of columns sampled for each split."),
    min_samples_leaf=(2, "The minimum number of rows per leaf."),
    max_depth=(0, "The maximum tree depth; 0 for no limit."),
)
_MAX_LEAF_VALUES = 600_000  # bounds the saved size for any number of rows and classes
_TREES_PER_DEADLINE_CHECK, _MAX_UNCHECKED_CELLS = 10, 200_000


def _fit_stages(class_prefix: str, context: FitContext) -> StagedFit:
    from sklearn import ensemble

    values, tree_count = context.train_features.values, context.params["n_estimators"]
    max_leaves = max(32, _MAX_LEAF_VALUES // (tree_count * max(2, context.class_count)))
    forest = getattr(ensemble, class_prefix + ("Classifier" if context.class_count else "Regressor"))(
        max_features=float(context.params["max_features"]),
        min_samples_leaf=context.params["min_samples_leaf"],
        max_depth=context.params["max_depth"] or None,
        max_leaf_nodes=max_leaves if max_leaves < len(values) else None,
        warm_start=True,
        random_state=context.seed,
        n_jobs=context.thread_count,
    )
    batch_size = _TREES_PER_DEADLINE_CHECK if values.size > _MAX_UNCHECKED_CELLS else tree_count
    for batch_end in range(batch_size, tree_count + batch_size, batch_size):
        forest.set_params(n_estimators=min(batch_end, tree_count)).fit(values, context.labels, context.sample_weight)
        if context.is_expired():
            break
    predictor = convert_trees(forest.estimators_, context.class_count)
    if context.class_count:  # the trees renumber the classes; smoothing keeps a unanimous vote's log loss finite
        predictor = replace(predictor, present_classes=forest.classes_, smoothing=1 / (len(forest.estimators_) + 1))
    yield make_stage(predictor, context)


def _estimate_cost(seconds_per_cell: float, max_outputs: float, shape: FoldShape, params: Params) -> float:
    """Extra trees score one threshold per column, so classes beyond `max_outputs` add little time."""
    sampled_columns = shape.column_count * params["max_features"] + 1 + min(shape.output_count, max_outputs) / 4
    cell_count = shape.row_count * np.log2(shape.row_count + 2) * sampled_columns
    return params["n_estimators"] * (5e-4 + seconds_per_cell * cell_count)


def _suggest_params(trial: Trial) -> Params:
    return {
        "max_features": trial.suggest_float("max_features", 0.1, 1),
        "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 20, log=True),
    }


def _scale_fidelity(params: Params, factor: float) -> Params:
    return params | {"n_estimators": int(np.clip(params["n_estimators"] * factor, 10, 300))}


RANDOM_FOREST = family.LearnerFamily(
    name="random_forest",
    description="A random forest from scikit-learn.",
    fit_stages=partial(_fit_stages, "RandomForest"),
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=partial(_estimate_cost, 2e-8, np.inf),
    suggest_params=_suggest_params,
    scale_fidelity=_scale_fidelity,
    views=("encoded", "engineered"),
    cost_group="forest",
    standardizes_target=False,
)
EXTRA_TREES = replace(
    RANDOM_FOREST,
    name="extra_trees",
    description="Extremely randomized trees from scikit-learn.",
    fit_stages=partial(_fit_stages, "ExtraTrees"),
    estimate_cost=partial(_estimate_cost, 8e-9, 32),
)
