"""Sizing a search for its time limit before it starts: fold and row subsampling, and the least time a recipe needs."""

import math
from dataclasses import replace

from autostack.search.costs import CostModel
from autostack.search.parameters import PolicyParameters
from autostack.search.portfolio import get_listed_configs, get_portfolio
from autostack.stacking.layer_data import LayerData, Resampling
from autostack.stacking.recipe import Recipe


def subsample_data(
    data: LayerData, seconds: float, worker_count: int, parameters: PolicyParameters, for_fallback: bool
) -> LayerData:
    """Reduce the folds until enough candidates of the fallback's cost fit in `seconds`.

    With `for_fallback`, about one must fit, and the training rows are reduced too if necessary.
    """
    shape, config = data.get_fold_shape(), get_portfolio(1, data, parameters)[0].config
    capacity = parameters.min_candidate_capacity if for_fallback else parameters.ample_candidate_capacity
    if for_fallback:
        shape = shape._replace(output_count=min(shape.output_count, parameters.subsample_max_outputs))

    def is_too_slow(row_count: int, fold_count: int) -> bool:
        fold_seconds = config.family.estimate_cost(shape._replace(row_count=row_count), config.params)
        return capacity * fold_seconds * math.ceil(fold_count / worker_count) > seconds

    row_count, is_small = shape.row_count, shape.row_count <= parameters.min_subsample_rows
    if (for_fallback and is_small) or not is_too_slow(row_count, data.fold_count):
        return data
    # Whole waves only, or a worker would idle in the last one.
    fold_count = data.count_folds_for_rows(parameters.subsample_validation_rows)
    fold_count = min(data.fold_count, max(2, math.ceil(fold_count / worker_count) * worker_count))
    while for_fallback and is_too_slow(row_count, fold_count) and row_count > parameters.min_subsample_rows:
        row_count = int(parameters.subsample_row_step * row_count)
    if (fold_count, row_count) == (data.fold_count, shape.row_count):
        return data
    max_train_rows = row_count if row_count < shape.row_count else data.max_train_rows
    return replace(data, max_fold_count=fold_count, max_train_rows=max_train_rows)


def estimate_min_seconds(
    data: LayerData, recipe: Recipe, worker_count: int, parameters: PolicyParameters, trust: bool
) -> float:
    """Return the time that the required layers need for one repeat at `min_fidelity`, without an audit."""
    cost_model, total_seconds = CostModel(parameters), 0.0
    for number, layer in enumerate(recipe.layers, 1):
        if layer.optional and number > 1:
            continue
        layer_data = replace(data, resampling=Resampling(layer.resampling, layer.samples))
        listed = get_listed_configs(layer, trust)
        configs = [entry.config for entry in listed or get_portfolio(number, data, parameters)]
        seconds = [
            cost_model.estimate_job_seconds(layer_data, each.scale_fidelity(parameters.min_fidelity))
            for each in configs
        ]
        total_seconds += (sum(seconds) if listed else min(seconds)) + min(layer.trials, 1) * min(seconds)
    return total_seconds / worker_count + estimate_output_seconds(data, parameters)


def estimate_output_seconds(data: LayerData, parameters: PolicyParameters) -> float:
    """Return the least time to combine, score and save OOF predictions, which matters with very many classes."""
    return parameters.seconds_per_oof_value * len(data.dataset) * data.output_count
