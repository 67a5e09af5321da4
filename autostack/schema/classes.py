"""Inferring a target's classes: their types, their order, and the positive one."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from autostack.errors import InputError, format_names
from autostack.parsing.numbers import parse_number
from autostack.parsing.values import CategoryLevels, RawValues, count_texts, to_text
from autostack.schema.booleans import are_booleans, find_true_index
from autostack.schema.target import Target, pack_labels, unpack_labels
from autostack.utils import limits

MAX_INFERRED_CLASSES = 20
_MIN_VARIANT_COUNT, _MIN_VARIANT_SHARE = 5, 0.1


def infer_class_target(name: str, values: RawValues, is_binary: bool, is_from_file: bool) -> Target:
    """A class keeps its original value and type, unless several values have its text."""
    counts = count_texts(values)
    levels = _find_levels(counts)
    if len(levels) < 2:
        description = f"only one class, {levels[0]!r}" if levels else "no labels"
        raise InputError(f"The target {name!r} has {description}; there is nothing to learn.")
    limits.check_limit(limits.MAX_CLASSES, len(levels), f"classes in {name!r}")
    if len(levels) > max(MAX_INFERRED_CLASSES, 0.9 * counts.total()):
        raise InputError(f"The target {name!r} is unique in nearly every row: it is continuous or an id, not classes.")
    if is_binary and len(levels) > 2:
        raise InputError(f"The task is binary, but {name!r} has {len(levels)} classes: {format_names(levels)}.")
    originals = defaultdict(list)
    for value in pd.Series(values).dropna().unique().tolist():
        originals[to_text(value)].append(value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value)
    labels = [originals[level][0] if len(originals[level]) == 1 else level for level in levels]
    try:
        labels = sorted(labels)
    except TypeError:
        labels = sorted(labels, key=to_text)
    if is_from_file and all(isinstance(label, str) for label in labels):
        labels = _restore_types(labels)
    if all(isinstance(label, str | int | float) for label in labels):
        target = Target(name, labels)
    else:
        target = Target(name, list(map(to_text, labels)), packed_labels=_pack_exactly(name, labels))
    if len(labels) > 2:
        return _infer_order(target, values)
    positive_index = _infer_positive_index(target, values)
    return replace(target, class_ranks=[1 - positive_index, positive_index])


def _find_levels(counts: Counter[str]) -> list[str]:
    """Labels that differ only in case are distinct classes where each is common, as the chords `CM7` and `Cm7` are."""
    levels = CategoryLevels.from_counts(counts).names
    variants: dict[str, Counter[str]] = {level.casefold(): Counter() for level in levels}
    for text, count in counts.items():
        variants.get(text.casefold(), Counter())[text] = count
    # Ordinary words that all occur in several cases were only typed inconsistently.
    if all(key.isalpha() and len(key) > 2 and len(each) > 1 for key, each in variants.items()):
        return levels
    for key, each in variants.items():
        if len(key) > 1 and not are_booleans([key]):
            min_count = max(_MIN_VARIANT_COUNT, _MIN_VARIANT_SHARE * each.total())
            levels += [text for text, count in each.items() if count >= min_count and text not in levels]
    return levels


def _restore_types(labels: list[str]) -> list[Any]:
    """Convert a text file's classes to numbers or booleans if they format back exactly; sort numeric ones by value."""
    names = sorted(label.strip() for label in labels)
    if names == ["False", "True"]:
        return [False, True]
    numbers = [parse_number(name, ".") for name in names]
    if not np.isfinite(numbers).all():
        return names
    for number_type in (int, float):
        if [str(number_type(number)) for number in numbers] == names:
            return sorted(map(number_type, numbers))
    return [name for _, name in sorted(zip(numbers, names))]


def _pack_exactly(name: str, labels: list[Any]) -> bytes:
    with suppress(pa.ArrowException, TypeError, ValueError):
        if unpack_labels(content := pack_labels(labels)).tolist() == labels:
            return content
    type_names = format_names(sorted({type(label).__name__ for label in labels}))
    raise InputError(f"The labels of {name!r} have type {type_names}, which cannot be saved. Convert them to strings.")


def _infer_order(target: Target, values: RawValues) -> Target:
    if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
        indices = target.get_class_indices(pd.Series(values.dtype.categories))
        order = pd.unique(indices[indices >= 0])
    elif any(isinstance(label, str | bytes) for label in target.labels):
        numbers = np.array([parse_number(to_text(label), ".") for label in target.classes])
        if np.isnan(numbers).any() or len(np.unique(numbers)) < len(numbers):
            return replace(target, is_ordered=False)
        order = np.argsort(numbers)
    else:
        return target
    return replace(target, class_ranks=np.argsort(order).tolist())


def _infer_positive_index(target: Target, values: RawValues) -> int:
    """Return the yes-like class, or else the rarer. The first row breaks a tie, so that the names do not."""
    if (true_index := find_true_index(list(map(to_text, target.classes)))) is not None:
        return true_index
    indices = target.get_class_indices(values)
    counts = np.bincount(indices := indices[indices >= 0], minlength=2)
    return int(indices[0] if counts[0] == counts[1] else counts.argmin())
