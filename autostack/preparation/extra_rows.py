"""Checking that extra training rows spell their columns and labels as the training table does."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.parsing.frames import get_columns
from autostack.parsing.parser import ReadOptions, TableParser, sample_values
from autostack.parsing.values import CategoryLevels, RawValues, count_texts
from autostack.preparation.table import TrainingTable
from autostack.schema.kinds import ColumnProfile, infer_kind
from autostack.schema.target import Target
from autostack.utils.arrays import Array

_MAX_SHARED_LEVELS = 20  # with more, as for names or postcodes, two tables may have no level in common


def encode_extra_labels(targets: list[Target], labels: pd.DataFrame, options: ReadOptions) -> Array:
    """`labels` has one column per target. The classes are the training table's, so any other label is an error."""
    parser, columns = TableParser(get_columns(labels), options), []
    for target, (_, values) in zip(targets, labels.items()):
        try:
            columns.append(target.encode_labels(values, parser))
        except InputError as error:
            raise InputError(f"The extra rows do not match the training table. {error}") from error
        if np.isnan(columns[-1]).all():
            raise InputError(f"The extra rows have no usable label in {target.name!r}.")
    return np.column_stack(columns)


def check_extra_columns(table: TrainingTable, profiles: list[ColumnProfile], on_warning: Callable[[str], None]) -> None:
    """`profiles` are those of the table's own rows."""
    columns, absent_names = get_columns(table.features), []
    for profile in (profile for profile in profiles if profile.role == "feature"):
        values = pd.Series(columns[profile.name])
        own, extra = values.iloc[: table.own_row_count], values.iloc[table.own_row_count :].infer_objects()
        if not (extra_levels := CategoryLevels.from_counts(count_texts(sample_values(extra))).names):
            absent_names.append(profile.name)
        elif not _is_compatible(profile, own, extra):
            raise InputError(
                f"In column {profile.name!r}, the extra rows have {format_names(extra_levels, 3)}, and the training "
                f"table has {format_names(count_texts(sample_values(own)), 3)}. Use one spelling."
            )
    if absent_names and table.extra_only_names:
        raise InputError(
            f"The extra rows lack the column {format_names(absent_names)}, and the training table lacks their "
            f"{format_names(table.extra_only_names)}. Rename or remove the latter."
        )
    if absent_names:
        on_warning(f"The extra rows have no values for the column {format_names(absent_names)}.")


def _is_compatible(profile: ColumnProfile, own: RawValues, extra: RawValues) -> bool:
    if profile.kind in ("number", "date"):
        return infer_kind(extra)[0] in (profile.kind, infer_kind(own)[0])
    if profile.distinct_count > _MAX_SHARED_LEVELS:
        return True
    return bool((CategoryLevels.from_counts(count_texts(own)).get_codes(extra) >= 0).any())
