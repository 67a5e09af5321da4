"""How a related table is linked, and which features it gives."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from autostack.errors import emit_warning, format_names
from autostack.parsing.dates import SECONDS_PER_DAY
from autostack.parsing.frames import find_name
from autostack.parsing.parser import TableParser
from autostack.parsing.values import RawValues
from autostack.related.keys import KeyColumn
from autostack.schema.columns import DateColumn, NumericColumn
from autostack.schema.table_schema import find_unparsed_values
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable


def parse_column(spec: NumericColumn | DateColumn, values: RawValues, parser: TableParser) -> Array:
    return _check_parsed(spec.name, values, spec.parse_values(values, parser))


def _check_parsed(name: str, values: RawValues, parsed: Array) -> Array:
    if texts := find_unparsed_values(values, parsed):
        emit_warning(f"In column {name!r}, {format_names(texts, 3)} was read as missing for the related features.")
    return parsed


class TimeColumn(Serializable, type_id="time_column"):
    """Numbers, or dates as seconds in UTC.

    With `is_daily`, the values have no time of day, so a row may lie anywhere in its day and is known only after it.
    """

    spec: NumericColumn | DateColumn
    is_daily: bool = False

    @property
    def unit(self) -> float:
        """Ages and intervals are in days, or in the numbers' own unit."""
        return SECONDS_PER_DAY if isinstance(self.spec, DateColumn) else 1

    def parse_times(self, parser: TableParser) -> Array:
        values = parser.columns[find_name(self.spec.name, parser.columns)]
        if isinstance(self.spec, NumericColumn):
            return parse_column(self.spec, values, parser)
        seconds = self.spec.parse_times(values, parser).to_utc_seconds(self.spec.default_offset)
        return _check_parsed(self.spec.name, values, seconds)

    def round_cutoffs(self, cutoffs: Array) -> Array:
        if not (self.is_daily and isinstance(self.spec, DateColumn)):
            return cutoffs
        return cutoffs - np.mod(cutoffs + self.spec.default_offset, SECONDS_PER_DAY)


class Feature(Serializable, type_id="related_feature"):
    """`function` of `column`, over the `window` before the cutoff or over all earlier rows.

    `kind` is the result's column kind. `argument` is the level of `share`, or the numeric column of `at_max`.
    """

    name: str
    kind: str
    function: str
    column: str = ""
    window: float | None = None
    argument: str = ""


class Relation(Serializable, type_id="relation"):
    """A table whose `keys` match the `link_keys` of the main table, or of the relation that lists it.

    Attributes:
        is_parent: Whether it is joined instead of aggregated.
        time: A main row reads only the rows that are strictly before its own time.
        specs: The parsers of its numeric and date columns.
        relations: The tables that link to this one. In a child, those without a time add columns to its rows, for its
            `features` to aggregate. The features of all others go to the main rows.
        saved_rows: A small parent's columns.
        match_share: The fraction of training rows that read any row of it.
    """

    name: str
    keys: list[KeyColumn]
    link_keys: list[KeyColumn]
    is_parent: bool
    time: TimeColumn | None
    specs: dict[str, NumericColumn | DateColumn]
    features: list[Feature]
    relations: list["Relation"]
    saved_rows: dict[str, Any] | None = None
    match_share: float = 0.0

    def iter_relations(self) -> Iterator["Relation"]:
        yield self
        for relation in self.relations:
            yield from relation.iter_relations()

    def adds_columns(self, relation: "Relation") -> bool:
        return not self.is_parent and relation.time is None

    def get_output_features(self) -> list[Feature]:
        forwarded = [each for each in self.relations if not self.adds_columns(each)]
        return self.features + [feature for each in forwarded for feature in each.get_output_features()]

    def get_column_names(self) -> list[str]:
        """Return the columns that its table must have."""
        added = {feature.name for each in self.relations for feature in each.get_output_features()}
        keys = [key.name for keys in (self.keys, *(each.link_keys for each in self.relations)) for key in keys]
        names = [*keys, *([self.time.spec.name] if self.time else []), *self._get_input_names()]
        return [name for name in dict.fromkeys(names) if name not in added]

    def _get_input_names(self) -> list[str]:
        arguments = [each.argument for each in self.features if each.function == "at_max"]
        return [each.column for each in self.features if each.column] + arguments

    def select_features(self, names: set[str]) -> "Relation | None":
        """Return a copy with only the output features in `names` and what they read, or None if there are none."""
        selected = replace(self, features=[each for each in self.features if each.name in names])
        inputs = set(selected._get_input_names())
        relations = (each.select_features(inputs if self.adds_columns(each) else names) for each in self.relations)
        selected.relations = list(filter(None, relations))
        selected.specs = {name: spec for name, spec in self.specs.items() if name in inputs}
        return selected if selected.features or selected.relations else None
