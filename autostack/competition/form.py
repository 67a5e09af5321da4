"""Inferring what each column of the sample submission must contain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autostack.errors import InputError, format_names, make_unknown_name_error
from autostack.parsing.frames import match_name
from autostack.parsing.values import normalize_text, to_text
from autostack.schema.booleans import find_true_index
from autostack.schema.target import Target
from autostack.validation.metrics import Metric

FORMS = ("label", "probability", "top-k")


@dataclass(frozen=True)
class OutputColumn:
    """A submission column. `form` is one of `FORMS`, or `zero` for a class that the training rows lack."""

    name: str
    target: Target
    form: str
    class_index: int = 0
    label_count: int = 1

    def __str__(self) -> str:
        target = self.target
        if self.form == "probability":
            return f"{self.name!r}: the probability that {target.name!r} is {target.classes[self.class_index]!r}"
        if self.form == "zero":
            return f"{self.name!r}: zero, since no training row has that class"
        if self.form == "top-k":
            return f"{self.name!r}: the {self.label_count} most probable labels of {target.name!r}"
        return f"{self.name!r}: the {'label' if target.classes else 'value'} of {target.name!r}"


def match_class_columns(names: Sequence[str], classes: Sequence[Any]) -> list[int] | None:
    """Return each column's class index or -1, or None unless every class has exactly one column.

    A column is named after its label, with or without a prefix such as `Status_`.
    """
    keys = [normalize_text(to_text(label)) for label in classes]
    get_key = normalize_text if len(set(keys)) == len(keys) else to_text  # classes may differ only in case
    labels = [get_key(to_text(label)) for label in classes]

    def find_class_index(name: str) -> int:
        matches = [label for label in labels if re.search(rf"(^|[\W_]|(?<=\D)(?=\d)){re.escape(label)}$", name)]
        return labels.index(max(matches, key=len)) if matches else -1

    if not 0 < len(labels) <= len(names):
        return None
    indices = [find_class_index(get_key(name)) for name in names]
    return indices if sorted(index for index in indices if index >= 0) == list(range(len(labels))) else None


def plan_columns(
    names: Sequence[str], metrics: dict[Target, Metric], form: str | None, positive_label: Any
) -> list[OutputColumn]:
    """Map the sample's non-id columns, `names`, to the targets that are the keys of `metrics`."""
    if form not in (None, *FORMS):
        raise make_unknown_name_error("form", form, FORMS)
    target, targets = next(iter(metrics)), {target.name: target for target in metrics}
    if len(targets) == 1 and len(names) > 1:
        if not (indices := match_class_columns(names, target.classes)):
            raise InputError(f"The sample's {format_names(names)} are not classes of {target.name!r}. Pass --target.")
        pairs = zip(names, indices)
        return [OutputColumn(name, target, "zero" if index < 0 else "probability", index) for name, index in pairs]
    columns = []
    for name in names:
        if len(targets) > 1:
            if not (target_name := match_name(name, targets)):
                raise InputError(f"The sample's column {name!r} is none of the targets, {format_names(targets)}.")
            target = targets[target_name]
        columns.append(_plan_column(name, target, metrics[target], form, positive_label))
    return columns


def _plan_column(name: str, target: Target, metric: Metric, form: str | None, positive_label: Any) -> OutputColumn:
    """The default form follows from the metric, because a sample of zeros could be labels or probabilities."""
    label_count = int(metric.name.removeprefix("map@")) if metric.name.startswith("map@") else None
    form = form or ("top-k" if label_count else "probability" if target.classes and not metric.uses_labels else "label")
    if form != "label" and not target.classes:
        raise InputError(f"--form {form} requires classes, and {target.name!r} is a regression target.")
    if form != "probability":
        return OutputColumn(name, target, form, label_count=label_count or 3)
    # The rarer class is no default here: the wrong one would invert every probability.
    index = target.find_class_index(positive_label)
    index = find_true_index(list(map(to_text, target.classes))) if index is None else index
    if index is not None:
        return OutputColumn(name, target, form, index)
    raise InputError(
        f"The sample has one column for {target.name!r}, whose classes are {format_names(target.classes)}. "
        "Pass --positive CLASS for its probability, or --form label."
    )
