"""Inferring how related tables link: to which table, by which keys, and with which time column."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.inference.columns import is_entity_name
from autostack.inference.time_order import BIRTH_WORDS, TIME_WORDS
from autostack.parsing.detection import sample_values
from autostack.parsing.frames import find_name, match_name
from autostack.parsing.parser import TableParser
from autostack.parsing.values import get_name_words
from autostack.related.keys import KeyColumn, Keys, factorize_values
from autostack.related.source import Related
from autostack.schema.kinds import infer_kind

KeyPairs = dict[str, str]  # from a column of the linked table to one of the related table
_MIN_MATCH_SHARE, _MIN_UNIQUE_SHARE, _MAX_CODE_LENGTH = 0.05, 0.95, 3


@dataclass(frozen=True, eq=False)
class SourceTable:
    """A table's raw columns, with what the inference has learned about them. `kind_overrides` are the user's."""

    name: str
    parser: TableParser
    kind_overrides: Mapping[str, str]

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {
            name: self.kind_overrides.get(name) or infer_kind(values)[0] for name, values in self.parser.columns.items()
        }

    @cached_property
    def _keys(self) -> dict[tuple[str, ...], Keys]:
        return {}

    def find_column(self, name: str) -> str:
        try:
            return find_name(name, self.parser.columns)
        except InputError as error:
            raise InputError(f"In the table {self.name!r}: {error}") from None

    def get_key_column(self, name: str) -> KeyColumn:
        values = self.parser.columns[name]
        if self.kinds[name] == "date":
            return KeyColumn(name, True, self.parser.get_date_order(name, values))
        texts = factorize_values(sample_values(values))[1]
        return KeyColumn(name, keeps_na=bool((texts.str.isalpha() & (texts.str.len() <= _MAX_CODE_LENGTH)).all()))

    def get_keys(self, *names: str) -> Keys:
        if names not in self._keys:
            self._keys[names] = Keys.from_columns(list(map(self.get_key_column, names)), self.parser)
        return self._keys[names]

    def is_nearly_unique(self, *names: str) -> bool:
        return bool(np.count_nonzero((counts := self.get_keys(*names).counts) == 1) >= _MIN_UNIQUE_SHARE * len(counts))

    def get_date_columns(self) -> list[str]:
        return [
            name for name, kind in self.kinds.items() if kind == "date" and not BIRTH_WORDS & {*get_name_words(name)}
        ]

    def is_time(self, name: str) -> bool:
        words = get_name_words(name)
        is_named = len(words) == 1 and words[0] in {*TIME_WORDS, "day", "week", "month"} - {"year", "yr"}
        return self.kinds[name] == "date" or (self.kinds[name] == "number" and is_named)


def measure_match_share(link: SourceTable, table: SourceTable, pairs: KeyPairs) -> float:
    """Return the fraction of `link`'s rows whose key is in `table`."""
    return float(np.mean(table.get_keys(*pairs.values()).find_codes(link.get_keys(*pairs)) >= 0))


def find_keys(link: SourceTable, table: SourceTable, related: Related) -> KeyPairs | None:
    """Return the keys that link `table` to `link`, or None if they do not link."""
    if (pairs := related.get_key_pairs()) is None:
        return _infer_keys(link, table, related)
    own_names = list(map(table.find_column, pairs.values()))
    link_names = [match_name(name, link.parser.columns) for name in pairs]
    return dict(zip(filter(None, link_names), own_names)) if all(link_names) else None


def get_stem(name: str) -> str:
    """`customers`, `customer_id` and `CustomerID` have one stem, and that of `id` is empty."""
    stem = "".join(word for word in get_name_words(name) if word not in ("id", "key"))
    return stem.removesuffix("ies").removesuffix("y").removesuffix("s").removesuffix("e")


def _iter_name_matches(link: SourceTable, table: SourceTable) -> Iterator[tuple[str, str]]:
    own_names = {"".join(filter(str.isalnum, name.casefold())): name for name in table.kinds}
    for name in link.kinds:
        if own_name := own_names.get("".join(filter(str.isalnum, name.casefold()))):
            yield name, own_name
        elif "id" in own_names and is_entity_name(name) and get_stem(name) == get_stem(table.name):
            yield name, own_names["id"]


def _find_foreign_keys(link: SourceTable, table: SourceTable, id_name: str) -> list[tuple[str, str]]:
    """Pair `link`'s bare id with each column of `table`, such as `customer_id`, that could refer to it."""
    names = [name for name in table.kinds if is_entity_name(name) and get_stem(name) not in ("", get_stem(table.name))]
    names = [name for name in names if not match_name(name, link.kinds)]
    if named := [name for name in names if get_stem(name) == get_stem(link.name)]:
        return [(id_name, name) for name in named]
    return [(id_name, name) for name in names if measure_match_share(link, table, {id_name: name}) >= _MIN_MATCH_SHARE]


def _infer_keys(link: SourceTable, table: SourceTable, related: Related) -> KeyPairs | None:
    matches = [pair for pair in _iter_name_matches(link, table) if pair[1] != related.time_column]
    has_shared_time = any(table.is_time(own_name) for _, own_name in matches) or bool(related.time_column)
    matches = [pair for pair in matches if not table.is_time(pair[1])]
    ids = [pair for pair in matches if is_entity_name(pair[0]) and get_stem(pair[0])]
    # Two tables that each number their own rows have matching values in `id`, and that links nothing.
    if not ids and (id_name := match_name("id", link.kinds)):
        own_ids = [pair for pair in matches if pair[0] == id_name]
        is_own_id = own_ids and table.get_keys(own_ids[0][1]).is_unique
        references = _find_foreign_keys(link, table, id_name) if is_own_id or not own_ids else []
        is_certain = len(references) == 1 and get_stem(references[0][1]) == get_stem(link.name)
        ids = references if is_certain else references + own_ids
        if len(ids) > 1:
            raise _make_ambiguity_error(table, ids)
    pairs = ids or [pair for pair in matches if _is_discrete(table, pair[1])]
    if not pairs:
        return {} if has_shared_time and not any(map(is_entity_name, table.kinds)) else None
    if len(pairs) > 1:
        pairs = [pair for pair in pairs if measure_match_share(link, table, dict([pair])) >= _MIN_MATCH_SHARE] or pairs
    if len(pairs) == 1:
        return dict(pairs)
    for unique in (
        [each for each in pairs if table.is_nearly_unique(each[1])],
        [each for each in pairs if link.is_nearly_unique(each[0])],
    ):
        if len(unique) == 1:
            return dict(unique)
    if table.is_nearly_unique(*dict(pairs).values()) and measure_match_share(link, table, dict(pairs)) > 0.5:
        return dict(pairs)
    raise _make_ambiguity_error(table, pairs)


def _is_discrete(table: SourceTable, name: str) -> bool:
    if table.kinds[name] != "number":
        return True
    return not (pd.to_numeric(pd.Series(sample_values(table.parser.columns[name])), "coerce") % 1).any()


def _make_ambiguity_error(table: SourceTable, pairs: list[tuple[str, str]]) -> InputError:
    keys = [name if name == own_name else f"{name}={own_name}" for name, own_name in pairs]
    return InputError(
        f"The key of the related table {table.name!r} could be any of {format_names(keys)}. "
        "Name it: --related FILE:KEY, or Related(frame, on=...)."
    )


def find_time_column(
    link: SourceTable, table: SourceTable, related: Related, pairs: KeyPairs, cutoff_name: str | None
) -> str | None:
    """Return the column that says when each row of `table` became known."""
    if related.time_column is not None:
        return table.find_column(related.time_column) if related.time_column is not False else None
    if any(table.is_time(name) for name in pairs.values()):  # the user asked to match on the time
        return None
    shared = [name for name in table.kinds if table.is_time(name) and match_name(name, link.kinds)]
    named = match_name(cutoff_name, table.kinds) if cutoff_name else None
    names = [named] if named else table.get_date_columns() or shared
    if len(names) > 1:
        if table.get_keys(*pairs.values()).is_unique:  # a parent's dates become ages, and later ones are hidden
            return None
        raise InputError(
            f"The time of the related table {table.name!r} could be any of {format_names(names)}. Name the one by "
            "which all of a row was known: --related FILE:KEY:TIME, or Related(frame, time_column=...)."
        )
    return next(iter(names), None)


def find_cutoff_column(
    main: SourceTable, time_column: str | None, tables: list[SourceTable], is_needed: bool
) -> str | None:
    """Return the main table's column that each row reads related rows before."""
    if time_column:
        return main.find_column(time_column)
    shared = [
        name for name in main.kinds if main.is_time(name) and any(match_name(name, each.kinds) for each in tables)
    ]
    names = main.get_date_columns()
    names = names if len(names) == 1 else shared or names
    if len(names) > 1 and is_needed:
        raise InputError(
            f"Related rows are read before each row's time, which could be any of {format_names(names)}. "
            "Pass --time-column (time_column=), or leave the others out with --drop."
        )
    return names[0] if len(names) == 1 else None
