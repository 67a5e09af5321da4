"""Loading a fit's feature function and estimators, and checking them on a sample before the search."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.config import FitConfig
from autostack.features.user_features import check_user_features, load_user_features
from autostack.learners.estimator import fit_estimator
from autostack.learners.family import FitContext, Params
from autostack.parsing.parser import TableParser
from autostack.schema.table_schema import Schema
from autostack.stacking.layer_data import LayerData
from autostack.stacking.recipe import load_recipe
from autostack.stacking.task import Task
from autostack.utils.arrays import Array, subsample_indices
from autostack.utils.user_code import UnsavableModelError, UserObject, find_column_transformers, find_definitions

_FEATURE_SAMPLE_ROWS, _ESTIMATOR_SAMPLE_ROWS = 20_000, 200


def attach_user_code(
    tasks: list[Task],
    schema: Schema,
    parser: TableParser,
    rows: Array,
    config: FitConfig,
    on_warning: Callable[[str], None],
    must_be_saved: bool = False,
) -> list[Task]:
    """Return `tasks` with `config.features`, and with the frame of `parser`'s `rows` if user code reads it.

    It sets `schema.includes_frame`. Code that cannot be saved is an error if `must_be_saved`, and otherwise a warning.
    """
    layers = load_recipe(config.recipe).layers
    members = [member for layer in layers for member in layer.members if member.estimator is not None]
    if config.features is None and not members:
        return tasks
    frame = pd.DataFrame(schema.parse_table(parser)).iloc[rows].reset_index(drop=True)
    features = replace(tasks[0].data.dataset.features, frame=frame)
    datas = [replace(task.data, dataset=replace(task.data.dataset, features=features)) for task in tasks]
    data, user_features = datas[0], None
    if config.features is not None:
        sample = data.dataset.select_rows(_sample_rows(data, _FEATURE_SAMPLE_ROWS))
        definition = load_user_features(config.features)
        user_features = check_user_features(definition, sample.features.frame, sample.labels, data.class_labels)
        _report_save_error(user_features, on_warning, must_be_saved)
    schema.includes_frame = user_features is not None
    for member in members:
        estimator, uses_frame = _probe_estimator(data, member.to_config(config.trust).params)
        _report_save_error(estimator, on_warning, must_be_saved)
        schema.includes_frame |= uses_frame
    if not schema.includes_frame:
        return tasks
    return [replace(task, data=replace(each, user_features=user_features)) for task, each in zip(tasks, datas)]


def _sample_rows(data: LayerData, row_count: int) -> Array:
    """Return about `row_count` training rows, with every class among them."""
    rows = data.get_split(0, None)[0]
    class_rows = rows[np.unique(data.dataset.labels[rows], return_index=True)[1]] if data.class_count else rows[:0]
    return np.union1d(subsample_indices(rows, row_count), class_rows)


def _probe_estimator(data: LayerData, params: Params) -> tuple[UserObject, bool]:
    """Return the estimator fitted on a sample, and whether it reads the frame."""
    sample = data.dataset.select_rows(_sample_rows(data, _ESTIMATOR_SAMPLE_ROWS))
    features = replace(
        sample.features.select_columns(np.flatnonzero(~sample.features.is_token)), frame=sample.features.frame
    )
    arguments = features, sample.labels, None, features, data.class_count, data.loss, params
    try:
        predictor = fit_estimator(FitContext(*arguments, class_labels=data.class_labels))
    except Exception:  # the sample may be too small; if the folds fail too, they report the error
        return params["estimator"], bool(find_column_transformers(params["estimator"].value))
    return predictor.estimator, predictor.scaler is None


def _report_save_error(user_object: UserObject, on_warning: Callable[[str], None], must_be_saved: bool) -> None:
    if user_object.save_error and must_be_saved:
        raise UnsavableModelError(f"The model could not be saved: {user_object.save_error}")
    if user_object.save_error:
        on_warning(f"The model will predict, but cannot be saved or logged: {user_object.save_error}")
    elif names := [each.__name__ for each in find_definitions(user_object.value) if each.__module__ == "__main__"]:
        on_warning(
            f"{names[0]} is defined in the running script, so a saved model loads only in a script that defines it "
            "too. To load the model elsewhere, define it in an importable module."
        )
