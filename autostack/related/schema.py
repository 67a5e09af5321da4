"""A model's related tables: what it needs of them, and the columns that they add to new rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from autostack.errors import InputError, emit_warning, format_names
from autostack.parsing.frames import match_name
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.parsing.values import RawValues
from autostack.related.joining import Joiner, KeyedTable
from autostack.related.keys import Keys
from autostack.related.relation import Feature, Relation, TimeColumn
from autostack.utils.serialization import Serializable

_MIN_MATCH_RATIO, _MAX_CHANCE_PROBABILITY, _MIN_VARIANT_SHARE = 0.2, 1e-6, 0.02


class RelatedSchema(Serializable, type_id="related_schema"):
    """`cutoff` is the main table's time column. `tables` has the rows that were passed, which are never saved."""

    relations: list[Relation]
    cutoff: TimeColumn | None
    table_names: list[str]  # with those that give no feature
    tables: dict[str, KeyedTable] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"tables": None}

    @cached_property
    def all_relations(self) -> list[Relation]:
        return [each for relation in self.relations for each in relation.iter_relations()]

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for relation in self.relations for feature in relation.get_output_features()]

    @property
    def input_names(self) -> list[str]:
        """The main table's columns that it reads."""
        keys = [key.name for relation in self.relations for key in relation.link_keys]
        return list(dict.fromkeys([*keys, *([self.cutoff.spec.name] if self.cutoff else [])]))

    @cached_property
    def _saved_tables(self) -> dict[str, KeyedTable]:
        relations = (each for each in self.all_relations if each.saved_rows)
        return {
            each.name: KeyedTable.from_frame(each, pd.DataFrame(each.saved_rows), ReadOptions()) for each in relations
        }

    def attach_tables(self, frames: Mapping[str, pd.DataFrame], options: ReadOptions) -> "RelatedSchema":
        """Return a copy that reads `frames`, and no earlier ones. They replace the saved parents of the same names."""
        matches = {each: match_name(each.name, frames) for each in self.all_relations}
        tables = {
            each.name: KeyedTable.from_frame(each, frames[name], options) for each, name in matches.items() if name
        }
        schema = replace(self, tables=tables)
        vars(schema)["_saved_tables"] = self._saved_tables
        return schema

    def conflicts_with(self, other: "RelatedSchema") -> bool:
        """Whether a feature of one name could have different values in the two."""
        links, other_links = self._get_links(), other._get_links()
        return any(other_links.get(name, link) != link for name, link in links.items())

    def _get_links(self) -> dict[str, list[str]]:
        def get_names(relation: Relation) -> list[str]:
            times = [each.spec.name for each in (relation.time, self.cutoff) if each and relation.time]
            return [*(key.name for key in relation.keys + relation.link_keys), *times]

        return {relation.name: get_names(relation) for relation in self.all_relations}

    def select_features(self, names: set[str]) -> "RelatedSchema":
        relations = list(filter(None, (relation.select_features(names) for relation in self.relations)))
        has_ages = any(each.function == "age" and each.name in names for each in self.features)
        is_timed = has_ages or any(each.time for relation in relations for each in relation.iter_relations())
        return replace(self, relations=relations, cutoff=self.cutoff if is_timed else None)

    @cached_property
    def _joiner(self) -> Joiner:
        tables = self._saved_tables | (self.tables or {})
        if absent := [each.name for each in self.all_relations if each.name not in tables]:
            raise InputError(
                f"The model needs the related table {format_names(absent)}. "
                f"Pass --related {absent[0]}=FILE; in Python, related={{{absent[0]!r}: frame}}."
            )
        return Joiner(tables)

    def compute_features(self, parser: TableParser) -> dict[str, RawValues]:
        if absent := [name for name in self.input_names if not match_name(name, parser.columns)]:
            raise InputError(
                f"The table lacks the column {format_names(absent)}, which links it to its related tables."
            )
        cutoffs = self.cutoff.parse_times(parser) if self.cutoff else None
        columns: dict[str, RawValues] = {}
        for relation in self.relations:
            columns |= dict(self._joiner.compute_features(relation, parser, cutoffs))
        return {feature.name: columns[feature.name] for feature in self.features}

    def extend_table(self, parser: TableParser) -> TableParser:
        """Return `parser` with the features as further columns."""
        columns = self.compute_features(parser)
        for text in self.find_problems(parser, columns):
            emit_warning(text)
        return replace(parser, columns={**parser.columns, **columns}, first_chunk=parser.first_chunk or parser.columns)

    def find_problems(self, parser: TableParser, columns: Mapping[str, RawValues]) -> Iterator[str]:
        """Yield a text for each table that far fewer rows read than in training. Misspelled keys are an error."""
        for relation in self.relations:
            table, link_keys = self._joiner.tables[relation.name], Keys.from_columns(relation.link_keys, parser)
            check_key_notation(relation.name, [key.name for key in relation.keys], table.keys, link_keys)
            is_matched = self.find_matched_rows(relation, parser, columns)
            expected_count = relation.match_share * len(is_matched)
            is_unlikely = (1 - min(relation.match_share, 0.9)) ** len(is_matched) < _MAX_CHANCE_PROBABILITY
            if is_unlikely and is_matched.sum() < _MIN_MATCH_RATIO * expected_count:
                yield (
                    f"{is_matched.mean():.0%} of the rows have {'recent ' * bool(_find_recent_count(relation))}rows in "
                    f"the related table {relation.name!r}, and {relation.match_share:.0%} had in training. "
                    "Pass a version of it that covers them."
                )

    def find_matched_rows(self, relation: Relation, parser: TableParser, columns: Mapping[str, RawValues]) -> Any:
        """Return whether each row has a match: in the shortest counted window, if there is one."""
        if feature := _find_recent_count(relation):
            return columns[feature.name] > 0
        return self._joiner.tables[relation.name].keys.find_codes(Keys.from_columns(relation.link_keys, parser)) >= 0


def _find_recent_count(relation: Relation) -> Feature | None:
    counts = (each for each in relation.features if each.function == "count" and each.window)
    return min(counts, key=lambda each: each.window or np.inf, default=None)


def check_key_notation(table_name: str, key_names: list[str], keys: Keys, link_keys: Keys) -> None:
    """Refuse keys that would match but for their notation, since their rows would silently read nothing."""
    variants = keys.find_variants(link_keys)
    if len(variants) > _MIN_VARIANT_SHARE * len(link_keys.texts):
        raise InputError(
            f"The key {format_names(key_names)} of the related table {table_name!r} has "
            f"{variants[0][1]!r} where the table that it links to has {variants[0][0]!r}. {len(variants):,} keys "
            "differ only in case, punctuation or leading zeros. Write both alike, and read both as text."
        )
