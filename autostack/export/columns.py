"""From the graph's named inputs to the matrix that `Schema.encode_table` returns."""

import numpy as np

from autostack.errors import InputError
from autostack.export import tensors as xp
from autostack.export.tensors import Tensor
from autostack.parsing.values import BOOLEAN_WORDS, MISSING_MARKERS, normalize_text
from autostack.schema import columns as specs
from autostack.utils.arrays import Array

_CASE_VARIANTS = (str, normalize_text, str.upper, str.lower, str.title, str.capitalize)
_UNSEEN_LEVEL = "\0"
_DAY_SECONDS, _CYCLE_DAYS, _CYCLE_MONTHS = 86_400, 146_097, 4800  # the Gregorian calendar repeats every 400 years


def make_unsupported_error(feature: str) -> InputError:
    return InputError(f"ONNX cannot express {feature}. Distil again with --onnx (onnx=True in Python) to exclude them.")


def make_inputs(column: specs.ColumnSpec) -> list[Tensor]:
    """A date column whose training values had several UTC offsets has a second input, for the offset in seconds."""
    example = np.zeros((1, 1), object if isinstance(column, specs.CategoricalColumn) else np.float64)
    has_offsets = isinstance(column, specs.DateColumn) and len(column.utc_offsets or []) > 1
    return [Tensor(example, name) for name in [column.name, f"{column.name}_utc_offset"][: 1 + has_offsets]]


def encode_column(column: specs.ColumnSpec, values: Tensor, utc_offsets: Tensor | None = None) -> Tensor:
    if isinstance(column, specs.NumericColumn):
        features = [xp.clip((values - column.origin) * column.scale, -specs.MAX_MAGNITUDE, specs.MAX_MAGNITUDE)]
        features += [] if column.rank_knots is None else [_compute_ranks(values, column.rank_knots)]
        return xp.concatenate([xp.where(xp.isnan(values), np.nan, each) for each in features], 1).astype(np.float32)
    if isinstance(column, specs.DateColumn):
        parts = _get_calendar_parts(values + (column.default_offset if utc_offsets is None else utc_offsets))
        days = values / _DAY_SECONDS - column.origin
        return xp.concatenate([days, *parts], 1)[:, column.part_indices].astype(np.float32)
    if not isinstance(column, specs.ClosedCategoricalColumn):
        raise make_unsupported_error(f"the words or numbers that this student extracts from column {column.name!r}")
    # ONNX cannot fold case without a locale, so the lookup table lists the usual variants of each level.
    names = [*column.levels.names, *sorted(MISSING_MARKERS), *BOOLEAN_WORDS, "NaN", "NaT"]
    keys = list(dict.fromkeys(convert(name) for name in names for convert in _CASE_VARIANTS))
    table = np.array([column.encode_text(key) for key in [*keys, _UNSEEN_LEVEL]], np.float32)
    return xp.to_tensor(table)[xp.find_indices(values, np.array(keys, object))].reshape(1, table.shape[1])


def _compute_ranks(values: Tensor, knots: Array) -> Tensor:
    """Mirror `precision.compute_ranks`, with an unrolled binary search."""
    step_count = len(knots).bit_length()
    bounds = xp.to_tensor(np.pad(knots[1:-1], (0, 2**step_count - len(knots) + 2), constant_values=np.inf))
    indices = xp.isnan(values).astype(np.int64) * 0
    for step in 2 ** np.arange(step_count)[::-1]:
        indices = indices + (bounds[indices + (step - 1)] < values).astype(np.int64) * step
    distances = xp.clip(values, knots[0], knots[-1]) - xp.to_tensor(knots)[indices]
    return indices.astype(np.float64) + 1 + distances / xp.to_tensor(np.diff(knots))[indices]


def _get_calendar_parts(seconds: Tensor) -> list[Tensor]:
    """Mirror `dates.get_date_parts` after its first column, with a table of the months of one calendar cycle."""
    days = xp.floor(seconds / _DAY_SECONDS)
    cycles = xp.floor(days / _CYCLE_DAYS)
    cycle_day = days - cycles * _CYCLE_DAYS
    first_days = np.arange(_CYCLE_MONTHS + 1).astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)

    def get_first_day(month: Tensor) -> Tensor:
        return xp.to_tensor(first_days)[xp.where(xp.isnan(month), 0, xp.clip(month, 0, _CYCLE_MONTHS)).astype(np.int64)]

    estimate = xp.round(cycle_day * (_CYCLE_MONTHS / _CYCLE_DAYS))  # this month or the next
    months = estimate - (cycle_day < get_first_day(estimate)).astype(np.float64)
    years = xp.floor(months / 12)
    year, month, day = years + 400 * cycles + 1970, months - 12 * years + 1, cycle_day - get_first_day(months) + 1
    day_of_week, day_of_year = days + 3 - 7 * xp.floor((days + 3) / 7), cycle_day - get_first_day(12 * years) + 1
    return [year, month, day, day_of_week, day_of_year, (seconds - _DAY_SECONDS * days) / 3600]
