"""Formatting predictions as an output table."""

from collections.abc import Sequence

import pandas as pd

from autostack.config import split_names
from autostack.errors import InputError
from autostack.model.forecasting import build_future_rows
from autostack.model.stack import EncodedTable, Model
from autostack.parsing.frames import find_name, match_name
from autostack.utils.arrays import Array


def build_prediction_table(
    model: Model, encoded: EncodedTable, proba: bool, level: float | None, outputs: list[Array] | None = None
) -> pd.DataFrame:
    """Return one column per target.

    Args:
        proba: Return one column per class instead, prefixed with the target's name if there are several targets.
        level: Add the bounds of an interval with this coverage after each regression column.
        outputs: The result of `Model.predict_encoded`, if it is at hand.
    """
    if proba and not any(stack.target.classes for stack in model.stacks):
        raise InputError("A regression model has no probabilities.")
    if level is not None and all(stack.target.classes for stack in model.stacks):
        raise InputError("Intervals require a regression model. For classification, request probabilities.")
    columns = {}
    for stack, predictions in zip(model.stacks, outputs or model.predict_encoded(encoded)):
        name, classes = stack.target.name, stack.target.classes
        if proba and classes:
            prefix = f"{name}_" if len(model.stacks) > 1 else ""
            columns.update({f"{prefix}{label}": column for label, column in zip(classes, predictions.T)})
        else:
            columns[name] = stack.decode_predictions(predictions)
        if level is not None and not classes:
            columns[f"{name}_lower"], columns[f"{name}_upper"] = stack.predict_interval(encoded, predictions, level).T
    return pd.DataFrame(columns)


def find_key_columns(
    model: Model, input_table: pd.DataFrame, only_id: bool = False, kept_names: Sequence[str] = ()
) -> list[str]:
    """Return the columns of `input_table` that identify a row: the id, and a forecast's series keys and time.

    `kept_names` follow them. A repeated name is an error.
    """
    series, matches = None if only_id else model.stacks[0].series, []
    for name in filter(None, [model.id_column, *([*series.key_levels, series.time_column] if series else [])]):
        is_repeated = match_name(f"{name} (2)", input_table.columns)
        matches.append((find_name if is_repeated else match_name)(name, input_table.columns))
    matches += [find_name(name, input_table.columns) for name in split_names(kept_names, list(input_table.columns))]
    return list(dict.fromkeys(filter(None, matches)))


def insert_keys(
    model: Model,
    input_table: pd.DataFrame,
    output_table: pd.DataFrame,
    only_id: bool = False,
    kept_names: Sequence[str] = (),
) -> pd.DataFrame:
    """Insert the unparsed key columns of `input_table` as the first columns of `output_table`."""
    for index, name in enumerate(find_key_columns(model, input_table, only_id, kept_names)):
        label = f"{name}_input" if kept_names and name in output_table.columns else name  # as for the true label
        keys = input_table[name]
        # The categories, and so the type of their codes, differ between the chunks of a file.
        output_table.insert(
            index, label, keys.to_numpy() if keys.dtype == "category" else keys.array, allow_duplicates=True
        )
    return output_table


def build_forecast_table(model: Model, horizon: object, proba: bool, level: float | None) -> pd.DataFrame:
    rows = build_future_rows(model, horizon)
    return insert_keys(model, rows, build_prediction_table(model, model.encode_frame(rows), proba, level))
