"""Schema inference: each training column's kind, role and encoding."""

from collections.abc import Collection, Mapping

import numpy as np

from autostack.errors import InputError, format_names, make_unknown_name_error
from autostack.parsing.frames import find_name
from autostack.parsing.parser import TableParser
from autostack.parsing.values import CategoryLevels, RawValues, count_texts
from autostack.schema.columns import (
    CategoricalColumn,
    ColumnSpec,
    DateColumn,
    MixedUnitColumn,
    NumericColumn,
)
from autostack.schema.kinds import (
    ID_NAME,
    KINDS,
    MIXED_UNITS_REASON,
    NUMBER_REASON,
    ROW_NUMBER_REASON,
    ColumnProfile,
    get_id_reason,
    infer_kind,
)
from autostack.schema.strings import add_string_encoders
from autostack.schema.table_schema import Schema, count_distinct, find_unparsed_values
from autostack.utils import limits
from autostack.utils.arrays import Array


def infer_schema(
    parser: TableParser,
    kinds: Mapping[str, str] | None = None,
    excluded: Collection[str] = (),
    id_column: str | None = None,
    labels: Array | None = None,
    required: Collection[str] = (),
) -> Schema:
    """Profile every column that is not `excluded`. A column in `kinds` or `required` is never inferred to be an id.

    `labels` has one number per row, or NaN. It distinguishes a row number from a time index that carries a trend.
    """
    limits.check_limit(limits.MAX_COLUMNS, len(parser.columns), "columns")
    kinds = {find_name(name, parser.columns): kind for name, kind in (kinds or {}).items()}
    for kind in set(kinds.values()) - set(KINDS):
        raise make_unknown_name_error("column kind", kind, KINDS)
    names = [name for name in parser.columns if name not in excluded]
    inferred = [
        _infer_spec(parser, name, kinds.get(name), name == id_column, name in required, labels) for name in names
    ]
    profiles = [profile for _, profile in inferred]
    if not any(profile.role == "feature" for profile in profiles):
        for profile in profiles:
            if profile.reason == ROW_NUMBER_REASON:  # without other features, it is the independent variable
                profile.role = "feature"
    ids = [profile.name for profile in profiles if profile.role == "id"]
    id_column = id_column or next(filter(ID_NAME.search, ids), next(iter(ids), None))
    return Schema([column for column, profile in inferred if profile.role == "feature"], profiles, id_column)


def _infer_spec(
    parser: TableParser, name: str, override: str | None, is_id: bool, is_required: bool, labels: Array | None
) -> tuple[ColumnSpec, ColumnProfile]:
    values, rare_share = parser.columns[name], 0.0
    if override:
        kind, reason = override, "as specified"
    else:
        kind, reason = ("number", NUMBER_REASON) if parser.get_plain_sample(values) else infer_kind(values)
    column: ColumnSpec
    if kind in ("number", "date"):
        column, numbers = (NumericColumn if kind == "number" else DateColumn).from_values(name, values, parser)
        if kind == "number" and not (override or is_required) and _exceed_float64_precision(values, numbers):
            kind, reason = "category", "its integers are too long for a float"
    if kind in ("category", "text"):
        all_levels = CategoryLevels.from_counts(counts := count_texts(values))
        codes = all_levels.get_codes(values)
        numbers = np.where(codes == CategoryLevels.MISSING, np.nan, codes)
        # Levels are sorted by frequency, so those of a single row come last.
        level_count = int((np.bincount(codes[codes >= 0]) > 1).sum())
        column_type = MixedUnitColumn if reason == MIXED_UNITS_REASON else CategoricalColumn
        column = column_type.from_counts(name, counts, CategoryLevels(all_levels.names[:level_count]))
        rare_share = float(np.mean(codes >= level_count)) if len(codes) else 0.0
    present = numbers[~np.isnan(numbers)]
    missing_count, distinct_count, role = len(numbers) - len(present), count_distinct(present), "feature"
    unparsed_values = find_unparsed_values(values, numbers) if missing_count and kind in ("number", "date") else []
    if override and unparsed_values and not len(present):
        raise InputError(f"Column {name!r} cannot be read as a {kind}: it contains {format_names(unparsed_values, 3)}.")
    may_be_id = not (override or is_required) and (reason != MIXED_UNITS_REASON or ID_NAME.search(name))
    if is_id:
        role, reason = "id", "as specified"
    elif len(present) <= 1 or (distinct_count == 1 and not missing_count):
        role, reason = "ignored", ("empty", "only one non-missing value", "constant")[min(len(present), 2)]
    elif may_be_id and (id_reason := get_id_reason(name, kind, numbers, distinct_count, labels)):
        role, reason = "id", id_reason
    elif type(column) is CategoricalColumn:
        column = add_string_encoders(column, counts, kind == "text")
    counts_and_shares = (
        missing_count,
        distinct_count,
        unparsed_values[:5],
        missing_count / max(1, len(numbers)),
        rare_share,
    )
    return column, ColumnProfile(name, kind, reason, role, *counts_and_shares)


def _exceed_float64_precision(values: RawValues, numbers: Array) -> bool:
    """Return whether `numbers` merge over 1% of the distinct integers in `values`, as with 19-digit codes."""
    if not (is_large := np.abs(numbers) >= 2**53).any():
        return False
    return 0.99 * sum(map(str.isdigit, count_texts(values[is_large]))) > count_distinct(numbers[is_large])
