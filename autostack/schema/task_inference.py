"""Inferring whether a target holds numbers or classes."""

import numpy as np

from autostack.errors import InputError, format_names, make_unknown_name_error
from autostack.parsing.numbers import are_numbers, to_quantities
from autostack.parsing.parser import TableParser, sample_values
from autostack.parsing.units import choose_unit
from autostack.parsing.values import RawValues, count_texts, is_numeric
from autostack.schema.classes import MAX_INFERRED_CLASSES, infer_class_target
from autostack.schema.table_schema import find_unparsed_values
from autostack.schema.target import Target
from autostack.utils.arrays import Array

TASK_TYPES = ("binary", "multiclass", "classification", "regression")
_MAX_UNPARSED_SHARE = 0.05


def infer_target(
    name: str, values: RawValues, parser: TableParser, task_type: str | None, is_from_file: bool = False
) -> Target:
    """Without `task_type`, numbers are a regression target unless they are two values, or a few integer codes."""
    if task_type not in (None, *TASK_TYPES):
        raise make_unknown_name_error("task", task_type, TASK_TYPES)
    if task_type in (None, "regression"):
        has_numbers = task_type or is_numeric(values) or are_numbers(count_texts(sample_values(values)))
        decimal_mark = parser.get_decimal_mark(name, values) if has_numbers else None
        quantities = to_quantities(values, decimal_mark)
        numbers = quantities.select_numbers((unit := choose_unit(quantities.count_units())).__eq__)
        finite = numbers[np.isfinite(numbers)]
        is_regression = bool(task_type or (has_numbers and len(finite) and not _resemble_classes(finite)))
        if is_regression or (2 * len(finite) > len(values) and len(np.unique(finite)) > MAX_INFERRED_CLASSES):
            _check_unparsed_labels(name, values, numbers)
        if is_regression and not len(finite):
            raise InputError(f"The target {name!r} has no labels; there is nothing to learn.")
        if is_regression:
            return Target(name, [], decimal_mark, unit=unit)
    return infer_class_target(name, values, task_type == "binary", is_from_file)


def _check_unparsed_labels(name: str, values: RawValues, numbers: Array) -> None:
    """Labels such as `<1` are not missing at random, so leaving many of them out would bias the model."""
    if texts := find_unparsed_values(values, numbers):
        counts = count_texts(values[np.isnan(numbers)])
        unparsed_count = sum(counts[text] for text in texts)
        if unparsed_count > max(1, _MAX_UNPARSED_SHARE * (unparsed_count + np.isfinite(numbers).sum())):
            raise InputError(
                f"Regression requires numbers, and the target {name!r} contains {format_names(texts, 3)} in "
                f"{unparsed_count:,} of {len(values):,} rows. Replace them, or pass --task multiclass for classes."
            )


def _resemble_classes(numbers: Array) -> bool:
    distinct = np.unique(numbers)
    is_small_set = len(distinct) <= min(MAX_INFERRED_CLASSES, len(numbers) / 5)
    are_integers = bool(np.all(distinct == np.round(distinct)))
    return len(distinct) <= 2 or (is_small_set and are_integers and not _resemble_counts(numbers, distinct))


def _resemble_counts(numbers: Array, distinct: Array) -> bool:
    """Counts have a right tail whose frequencies fall steadily to almost nothing. Ratings and class codes do not."""
    low, high, median = distinct[0], distinct[-1], np.median(numbers)
    exceeds_rating_scale = len(distinct) > 11
    if low < 0 or high > 10 * len(distinct):
        return False
    if not exceeds_rating_scale and (
        len(distinct) < {0: 6, 1: 8}.get(low, np.inf) or high - median < 1.5 * (median - low)
    ):
        return False
    frequencies = np.bincount(numbers.astype(int))[max(1, int(low)) :]  # zeros may be inflated
    tail = frequencies[frequencies.argmax() : -1]  # the last value may stand for all higher ones
    lowest = np.minimum.accumulate(tail)
    is_falling = np.all(tail - lowest <= 2.5 * np.sqrt(tail + lowest))  # within Poisson noise
    return bool(is_falling and frequencies[-max(2, len(frequencies) // 4) :].mean() < 0.25 * frequencies.max())
