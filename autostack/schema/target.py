"""The target column: its classes, and the encoding of its labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from autostack.errors import InputError, format_names
from autostack.parsing.numbers import to_quantities
from autostack.parsing.parser import TableParser
from autostack.parsing.units import choose_unit
from autostack.parsing.values import CategoryLevels, RawValues, count_texts, to_text
from autostack.schema.booleans import respell_booleans
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable


class Target(Serializable, type_id="target"):
    """`classes` are the sorted labels as they appear in the training table; it is empty for regression.

    Attributes:
        class_ranks: Each class's position in the labels' own order, where the positive one of two classes is last.
            None means the order of `classes`.
        is_ordered: Whether that order has a meaning, as that of numbers or of an ordered categorical has.
        packed_labels: Labels of a type that JSON lacks, from `pack_labels`. `classes` then holds their texts.
        unit: The unit or currency that a regression target's training labels were written with, if any.
    """

    name: str
    classes: list[Any]
    decimal_mark: str | None = None
    class_ranks: list[int] | None = None
    is_ordered: bool = True
    packed_labels: bytes | None = None
    unit: str = ""

    @property
    def task_type(self) -> str:
        return {0: "regression", 2: "binary"}.get(len(self.classes), "multiclass")

    @property
    def positive_index(self) -> int | None:
        return (self.class_ranks or [0, 1]).index(1) if len(self.classes) == 2 else None

    @property
    def positive_class(self) -> Any:
        return None if self.positive_index is None else self.classes[self.positive_index]

    @cached_property
    def labels(self) -> Array:
        """The classes, with the type that they had in training."""
        if self.packed_labels:
            return unpack_labels(self.packed_labels).to_numpy()
        return np.array(self.classes, dtype=object if any(isinstance(each, str) for each in self.classes) else None)

    def encode_labels(self, values: RawValues, parser: TableParser) -> Array:
        """Return numbers or class indices, with NaN where a label is missing or not finite."""
        if not self.classes:
            quantities = to_quantities(values, parser.get_decimal_mark(self.name, values, self.decimal_mark))
            if (unit := choose_unit(quantities.count_units())) and self.unit not in ("", unit):
                raise InputError(f"The target {self.name!r} has the unit {unit!r}, and had {self.unit!r} in training.")
            numbers = quantities.select_numbers(unit.__eq__)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        codes = self.get_class_indices(values)
        if (is_unseen := codes == CategoryLevels.UNSEEN).any():
            unseen, classes = format_names(count_texts(values[is_unseen])), format_names(self.classes)
            raise InputError(f"Column {self.name!r} contains {unseen}, and the classes are {classes}.")
        return np.where(codes == CategoryLevels.MISSING, np.nan, codes)

    def get_class_indices(self, values: RawValues) -> Array:
        """A missing or unseen label has a negative code of `CategoryLevels`."""
        levels = CategoryLevels([to_text(label) for label in self.classes])
        codes = levels.get_codes(values)
        return levels.get_codes(respell_booleans(values, levels.names)) if (codes == levels.UNSEEN).any() else codes

    def find_class_index(self, label: Any) -> int | None:
        index = int(self.get_class_indices(np.array([to_text(label)], object))[0]) if self.classes else -1
        return index if index >= 0 else None


def set_positive_label(targets: Sequence[Target], label: Any) -> list[Target]:
    """Return `targets`, with `label` as the positive class of each binary one that has it. None changes nothing."""
    if label is None:
        return list(targets)
    indices = [target.find_class_index(label) for target in targets]
    if all(index is None for index in indices):
        classes = format_names(each for target in targets for each in target.classes)
        reason = f"the classes are {classes}" if classes else "a regression target has no classes"
        raise InputError(f"pos_label (--positive) is {label!r}, and {reason}.")
    return [
        replace(target, class_ranks=[1 - index, index]) if index is not None and len(target.classes) == 2 else target
        for target, index in zip(targets, indices)
    ]


def pack_labels(labels: list[Any]) -> bytes:
    """Arrow stores bytes, decimals, intervals, periods, dates and times without pickle."""
    table, sink = pa.Table.from_pandas(pd.DataFrame({"label": labels})), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def unpack_labels(content: bytes) -> pd.Series:
    return pa.ipc.open_stream(content).read_pandas()["label"]
