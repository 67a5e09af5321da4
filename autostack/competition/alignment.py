"""Pairing the rows of a sample submission with the test rows."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.parsing.frames import match_name
from autostack.parsing.values import count_texts, map_texts, to_text
from autostack.utils.arrays import Array

_SEPARATORS = "_-|:/.,;#@ "
_MAX_COMPOSITIONS = 24


def align_test_rows(sample: pd.DataFrame, test: pd.DataFrame, id_column: str | None) -> tuple[pd.DataFrame, Array]:
    """Return the sample, with a row added for each test id that it lacks, and the index in `test` of each row.

    Ids are compared as strings: 007 is not 7.
    """
    if not (name := id_column and match_name(id_column, test.columns)):
        if len(sample) != len(test):
            raise InputError(f"The sample has {len(sample):,} rows, the test file {len(test):,}, and no id links them.")
        return sample, _align_derived_ids(_to_texts(sample[id_column]), test) if id_column else np.arange(len(test))
    test_ids, sample_ids = pd.Index(_to_texts(test[name])), pd.Index(_to_texts(sample[id_column]))
    if test_ids.equals(sample_ids):
        return sample, np.arange(len(test))
    if len(duplicates := test_ids[test_ids.duplicated()].unique()):
        raise InputError(f"The test file repeats the id {format_names(duplicates, 3)}. Pass --id.")
    indices = test_ids.get_indexer(sample_ids)
    if len(absent := sample_ids[indices < 0]):
        raise InputError(f"The sample's id {format_names(absent, 3)} is not in the test file's {name!r}.")
    if len(others := np.setdiff1d(np.arange(len(test)), indices)):
        sample = pd.concat([sample, test[[name]].iloc[others].set_axis([id_column], axis=1)], ignore_index=True)
    return sample, np.concatenate([indices, others])


def _to_texts(values: pd.Series) -> pd.Series:
    return pd.Series(map_texts(str, values, object), name=values.name)


def _align_derived_ids(ids: pd.Series, test: pd.DataFrame) -> Array:
    """Pair ids that join the values of test columns, as `1_1_2012-11-02` does, or that number the rows."""
    orders = {tuple(order) for order in _iter_orders(ids, test)}
    if tuple(range(len(ids))) in orders:
        return np.arange(len(ids))
    if len(orders) == 1:
        return np.array(orders.pop())
    parts = ids.str.extract(r"^(\D*)(\d{1,18})(\D*)$")
    if not orders and parts.notna().all(axis=None) and (parts[[0, 2]].nunique() == 1).all():
        numbers = parts[1].astype(int).to_numpy()
        if np.array_equal(np.sort(numbers), numbers.min() + np.arange(len(ids))):
            return numbers - numbers.min()
    raise InputError(
        f"The sample's ids, such as {ids[0]!r}, are not row numbers, and no single combination of test columns gives "
        f"them. Add the column {ids.name!r} to the test file."
    )


def _iter_orders(ids: pd.Series, test: pd.DataFrame) -> Iterator[Array]:
    for separator in [each for each in _SEPARATORS if each in ids[0]] or ["\0"]:
        tokens = ids.str.split(separator, expand=True, regex=False)
        if tokens.notna().all(axis=None):
            for parts in islice(_iter_compositions(tokens, separator, test), _MAX_COMPOSITIONS):
                test_ids = pd.Index(_join_columns(pd.concat(parts, axis=1), separator))
                if test_ids.is_unique and (order := test_ids.get_indexer(ids)).min() >= 0:
                    yield order


def _iter_compositions(tokens: pd.DataFrame, separator: str, test: pd.DataFrame) -> Iterator[list[pd.Series]]:
    """Yield the sequences of constants and test columns whose values are those of consecutive runs of `tokens`."""
    if not tokens.shape[1]:
        yield []
    for width in range(1, tokens.shape[1] + 1):
        run = _join_columns(tokens.iloc[:, :width], separator)
        counts, rest = Counter(run), tokens.iloc[:, width:]
        if len(counts) == 1 and width == 1:
            yield from ([run, *parts] for parts in _iter_compositions(rest, separator, test))
        for name, values in test.items():
            if len(counts) > 1 and to_text(values.iloc[0]) in counts and count_texts(values) == counts:
                compositions = _iter_compositions(rest, separator, test.drop(columns=name))
                yield from ([_to_texts(values), *parts] for parts in compositions)


def _join_columns(texts: pd.DataFrame, separator: str) -> pd.Series:
    return pd.Series(list(map(separator.join, texts.to_numpy(object).tolist())))
