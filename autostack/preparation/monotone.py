"""Checking a fit's monotone constraints, and attaching them to its tasks."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from autostack.errors import InputError
from autostack.parsing.frames import find_name
from autostack.schema.columns import NumericColumn
from autostack.stacking.task import Task


def attach_constraints(task: Task, monotone: Mapping[str, int] | None, key_names: Collection[str]) -> Task:
    """`key_names` are the columns that related tables are looked up by."""
    if not monotone:
        return task
    schema, target = task.schema, task.target
    if target.task_type == "multiclass":
        raise InputError(f"monotone requires regression or two classes, and {target.name!r} has {len(target.classes)}.")
    if schema.includes_frame:
        raise InputError(
            "monotone cannot be combined with features, or with an estimator that selects columns by name."
        )
    key_names = [*key_names, *([schema.series.time_column, *schema.series.key_levels] if schema.series else [])]
    sign, directions = -1 if target.positive_index == 0 else 1, {}  # learners predict the second class
    for given_name, direction in monotone.items():
        name = find_name(given_name, [profile.name for profile in schema.profiles])
        if name not in schema.column_slices or not isinstance(schema.get_column(name), NumericColumn):
            raise InputError(f"monotone requires numeric features, and column {name!r} is not one.")
        if name in key_names:
            raise InputError(f"Column {name!r} cannot be monotone: it selects the history or the related rows.")
        directions[name] = sign * direction
    schema, dataset = replace(schema, monotone=directions), task.data.dataset
    dataset = replace(dataset, features=replace(dataset.features, directions=schema.directions))
    return replace(task, schema=schema, data=replace(task.data, dataset=dataset))
