"""What a model with a time column can do besides predicting given rows: take new labels, and build future rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.model.member import Member
from autostack.model.stack import Model, Stack
from autostack.parsing.frames import get_columns, match_name
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.schema.series import SeriesSchema
from autostack.schema.table_schema import Schema, find_unparsed_values
from autostack.utils.arrays import Array

_MAX_FUTURE_ROWS = 50_000_000


def _get_series(model: Model, action: str) -> SeriesSchema:
    if not (series := model.stacks[0].series):
        raise InputError(
            f"{action} requires a model that forecasts, and this one has no time column among its features."
        )
    return series


def add_history(model: Model, frame: pd.DataFrame, options: ReadOptions) -> Model:
    """Return a model whose features also read the labelled rows of `frame`. No member is refitted."""
    _get_series(model, "history")
    parser, stacks = TableParser(get_columns(frame), options), []
    for stack in model.stacks:
        if not (name := match_name(stack.target.name, parser.columns)):
            raise InputError(f"The history lacks the target column {stack.target.name!r}.")
        labels = stack.target.encode_labels(parser.columns[name], parser)
        if not stack.target.classes and (texts := find_unparsed_values(parser.columns[name], labels)):
            parser.report_problem(
                f"In the history's {name!r}, {format_names(texts, 3)} could not be parsed", "left out"
            )
        schemas = {schema: schema.add_history(parser, labels) for schema in {each.schema for each in stack.all_members}}
        stacks.append(_replace_schemas(stack, schemas))
    return replace(model, stacks=stacks)


def _replace_schemas(stack: Stack, schemas: Mapping[Schema, Schema]) -> Stack:
    members: dict[Member, Member] = {}
    for member in stack.all_members:
        inputs = [members[each] for each in member.input_members]
        members[member] = replace(member, schema=schemas[member.schema], input_members=inputs)
    return replace(stack, members=[members[member] for member in stack.members])


def build_future_rows(model: Model, horizon: object = None) -> pd.DataFrame:
    """Return the periods within `horizon` after the last label, for each series that has not ended."""
    series = _get_series(model, "forecast")
    panel, grid, table = series.panel, series.panel.grid, series.series_table
    if not grid.is_regular:
        raise InputError(
            f"forecast requires evenly spaced values in {series.time_column!r}. Use predict on the new rows."
        )
    if model.related:
        raise InputError("forecast cannot read related tables. Use predict on the new rows.")
    if unknown := [name for name in model.feature_names if name != series.time_column and name not in table]:
        raise InputError(
            f"forecast cannot know the future values of {format_names(unknown)}. Use predict on a table that has them."
        )
    period_count = panel.horizon if horizon is None else grid.parse_horizon(horizon)
    key_codes = series.table_key_codes
    last_periods = panel.get_rows(key_codes, np.full(len(key_codes), panel.end)).get_window().get_last_period()
    ids = np.flatnonzero(last_periods >= panel.end - max(panel.horizon, grid.season_length))
    if len(ids) * period_count > _MAX_FUTURE_ROWS:
        raise InputError(
            f"horizon {horizon!r} gives {len(ids) * period_count:,} rows; the limit is {_MAX_FUTURE_ROWS:,}."
        )
    periods = panel.end + np.arange(period_count)
    if panel.cycles:  # weekends or nights that never had a row
        periods = periods[np.isin(periods % panel.cycles[-1], panel.observed_periods % panel.cycles[-1])]
    columns = {name: _to_array(values)[ids].repeat(len(periods)) for name, values in table.items()}
    return pd.DataFrame(columns | {series.time_column: np.tile(grid.to_times(periods), len(ids))})


def _to_array(values: Array | list[str | None]) -> Array:
    """Parsed numbers are floats, but a key that was an integer should be written as one."""
    if isinstance(values, list):
        return np.array(values, object)
    is_integral = values.dtype.kind == "f" and bool((np.abs(values) < 2**53).all() and not (values % 1).any())
    return values.astype(np.int64) if is_integral else values
