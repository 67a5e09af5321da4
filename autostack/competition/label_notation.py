"""Writing labels as the sample submission spells them."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.parsing.values import count_texts
from autostack.schema.booleans import BOOLEAN_SPELLINGS, are_booleans, find_true_index
from autostack.schema.target import Target
from autostack.utils.arrays import Array


def spell_labels(target: Target, sample: pd.Series, is_top_k: bool) -> Array:
    """Return each class in the notation that explains most of the `sample` column. A constant may be a placeholder."""
    cells = set(count_texts(sample)) - {""}
    texts = {label for cell in cells for label in cell.split()} if is_top_k else cells
    own_notation = list(map(str, target.classes))
    notations = [each for each in _iter_notations(own_notation, texts) if len(set(each)) == len(each)]
    notation = max(notations, key=lambda each: len(texts.intersection(each)), default=own_notation)
    if len(cells) > 1 and len(texts) <= len(notation) and not texts <= set(notation):
        raise InputError(
            f"The sample's {sample.name!r} contains {format_names(sorted(texts))}, and the classes of {target.name!r} "
            f"are {format_names(target.classes)}. Spell the training labels as the sample does."
        )
    return target.labels if notation == own_notation else np.array(notation, object)


def _iter_notations(labels: list[str], sample_texts: set[str]) -> Iterator[list[str]]:
    """Yield the most likely notation first."""
    bases = [labels]
    if (true_index := find_true_index(labels)) is not None and are_booleans(labels) and sample_texts != {"-1"}:
        bases += [list(pair if true_index else pair[::-1]) for pair in BOOLEAN_SPELLINGS]
    decimals = {match[1] for text in sample_texts if (match := re.fullmatch(r"-?\d+(\.0+|)", text))}
    for base in bases:
        if len(decimals) == 1:
            yield [re.sub(r"^(-?\d+)(\.0+)?$", rf"\g<1>{min(decimals)}", label) for label in base]
        yield from (list(map(convert, base)) for convert in (str, str.lower, str.upper, str.capitalize, str.title))
