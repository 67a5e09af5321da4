"""Computing a relation's features for some rows. It reads and parses only the related rows that have their keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.parsing.frames import match_name
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.parsing.values import RawValues
from autostack.related.aggregates import ChildRanges, LevelAggregates, NumberAggregates, sort_rows
from autostack.related.keys import Keys
from autostack.related.relation import Feature, Relation, TimeColumn, parse_column
from autostack.utils.arrays import Array

Columns = Iterator[tuple[str, RawValues]]


@dataclass(frozen=True)
class KeyedTable:
    frame: pd.DataFrame
    keys: Keys
    options: ReadOptions

    @classmethod
    def from_frame(cls, relation: Relation, frame: pd.DataFrame, options: ReadOptions) -> "KeyedTable":
        if not frame.shape[1]:  # an empty list of records
            frame = pd.DataFrame(columns=relation.get_column_names())
        matches = {name: match_name(name, frame.columns) for name in relation.get_column_names()}
        if absent := [name for name, match in matches.items() if match is None]:
            raise InputError(
                f"The related table {relation.name!r} lacks the column {format_names(absent)}, which the model uses."
            )
        frame = frame[list(matches.values())].set_axis(list(matches), axis=1).reset_index(drop=True)
        table = cls(frame, Keys.from_columns(relation.keys, TableParser(dict(frame.items()), options)), options)
        if relation.is_parent and (key := find_conflicting_key(frame, table.keys)) is not None:
            raise make_duplicate_error(relation.name, key)
        return table

    def get_parser(self, rows: Array) -> TableParser:
        """The index -1 gives a row of missing values. Columns are copied only when read."""
        return TableParser(_LazyColumns(self.frame, rows), self.options)


class _LazyColumns(Mapping[str, RawValues]):
    def __init__(self, frame: pd.DataFrame, rows: Array) -> None:
        self.frame, self.rows = frame, rows

    def __getitem__(self, name: str) -> pd.Series:
        values = self.frame[name]
        array = values.convert_dtypes().array if values.dtype.kind in "iu" else values.array  # keeps long ids exact
        taken = pd.Series(array.take(self.rows, allow_fill=True), name=name, copy=False)
        taken.attrs = values.attrs
        return taken

    def __iter__(self) -> Iterator[str]:
        return iter(self.frame.columns)

    def __len__(self) -> int:
        return self.frame.shape[1]


def find_conflicting_key(frame: pd.DataFrame, keys: Keys) -> str | None:
    """Return a key that has rows with different values. A row that is merely repeated is no conflict."""
    if keys.is_unique:
        return None
    rows = keys.select_rows(np.flatnonzero(keys.counts > 1))
    codes = pd.Series(keys.codes[rows][~frame.iloc[rows].astype("str").duplicated()])
    return next(iter(keys.texts[codes[codes.duplicated()].head(1)]), None)


def make_duplicate_error(name: str, key: str) -> InputError:
    return InputError(
        f"The related table {name!r} has duplicate keys with different values, such as {key!r}. "
        "Keep one row per key, or name a further key or its time column."
    )


@dataclass(frozen=True)
class Joiner:
    tables: Mapping[str, KeyedTable]

    def compute_features(self, relation: Relation, link: TableParser, cutoffs: Array | None) -> Columns:
        """Yield one value per row of `link`, the table that `relation` links to. `cutoffs` are those rows' times."""
        table = self.tables[relation.name]
        query_codes = table.keys.find_codes(Keys.from_columns(relation.link_keys, link))
        if relation.is_parent:
            yield from self._join_parent(relation, table.keys.find_rows(query_codes), cutoffs)
        else:
            rows = table.keys.select_rows(query_codes)
            yield from self._aggregate_child(relation, rows, table.keys.codes[rows], query_codes, cutoffs)

    def _join_parent(self, relation: Relation, rows: Array, cutoffs: Array | None) -> Columns:
        table = self.tables[relation.name]
        if relation.time and cutoffs is not None:
            times = relation.time.parse_times(table.get_parser(rows))
            rows = np.where((times >= relation.time.round_cutoffs(cutoffs)) | np.isnan(cutoffs), -1, rows)
        parser = table.get_parser(rows)
        for feature in relation.features:
            spec = relation.specs.get(feature.column)
            if feature.function == "age":
                assert spec and cutoffs is not None
                time = TimeColumn(spec)
                ages = (cutoffs - time.parse_times(parser)) / time.unit
                yield feature.name, np.where(ages > 0, ages, np.nan)  # a later date was not known yet
            else:
                yield (
                    feature.name,
                    parse_column(spec, parser.columns[spec.name], parser) if spec else parser.columns[feature.column],
                )
        for linked in relation.relations:
            yield from self.compute_features(linked, parser, cutoffs)

    def _aggregate_child(
        self,
        relation: Relation,
        rows: Array,
        codes: Array,
        query_codes: Array,
        cutoffs: Array | None,
        min_times: Array | None = None,
    ) -> Columns:
        """`rows` of the table have the key `codes`, and are known no earlier than `min_times`."""
        table, times = self.tables[relation.name], np.zeros(len(rows))
        if relation.time:
            times = relation.time.parse_times(table.get_parser(rows))
            times = times if min_times is None else np.maximum(times, min_times)
        if relation.time and cutoffs is not None:
            limits = np.nan_to_num(relation.time.round_cutoffs(cutoffs), nan=-np.inf)
            times = np.nan_to_num(times, nan=np.inf)  # a row without a time is never known to be earlier
        else:
            limits, times = np.full(len(query_codes), np.inf), np.nan_to_num(times, nan=-np.inf, neginf=-np.inf)
        order = sort_rows(codes, times)
        ranges = ChildRanges(codes[order], times[order], query_codes, limits, bool(relation.time))
        parser, added = table.get_parser(rows[order]), dict[str, RawValues]()
        for linked in relation.relations:
            if relation.adds_columns(linked):
                added |= dict(self.compute_features(linked, parser, None))
            else:
                yield from self._aggregate_grandchild(relation, linked, parser, ranges, cutoffs)

        def get_values(name: str) -> RawValues:
            if name in relation.specs:
                return parse_column(relation.specs[name], parser.columns[name], parser)
            return added[name] if name in added else parser.columns[name]

        for column, features in groupby(sorted(relation.features, key=_get_column), _get_column):
            if not column:
                yield from _aggregate_times(ranges, list(features), relation.time)
            elif column in relation.specs or (column in added and isinstance(added[column], np.ndarray)):
                numbers = NumberAggregates(ranges, get_values(column))
                yield from ((each.name, numbers.compute_aggregate(each.function, each.window)) for each in features)
            else:
                levels = LevelAggregates(ranges, get_values(column))
                for each in features:
                    if each.function == "at_max":
                        ranks = pd.factorize(get_values(each.argument), sort=True)[0] + 1
                        yield each.name, levels.find_level_of_max(ranks)
                    else:
                        yield each.name, levels.compute_aggregate(each.function, each.window, each.argument)

    def _aggregate_grandchild(
        self, child: Relation, relation: Relation, link: TableParser, ranges: ChildRanges, cutoffs: Array | None
    ) -> Columns:
        """Rows with their own times cannot be summed into the child's rows, so they take the child's keys instead."""
        keys = self.tables[relation.name].keys
        owners = Keys(keys.find_codes(Keys.from_columns(relation.link_keys, link)), keys.texts)
        if not owners.is_unique:
            raise InputError(
                f"The related tables {child.name!r} and {relation.name!r} are many-to-many: both repeat the key "
                f"{keys.texts[owners.counts.argmax()]!r}. Name a key that is unique in {child.name!r}."
            )
        rows = keys.select_rows(owners.codes)
        owner_rows = owners.find_rows(keys.codes[rows])
        min_times = ranges.times[owner_rows] if child.time else None
        if child.time and child.time.is_daily and relation.time and not relation.time.is_daily:
            min_times = np.nextafter(ranges.times[owner_rows] + child.time.unit, -np.inf)
        yield from self._aggregate_child(
            relation, rows, ranges.codes[owner_rows], ranges.query_codes, cutoffs, min_times
        )


def _get_column(feature: Feature) -> str:
    return feature.column


def _aggregate_times(ranges: ChildRanges, features: list[Feature], time: TimeColumn | None) -> Columns:
    unit, intervals = time.unit if time else 1, None
    for feature in features:
        with np.errstate(invalid="ignore"):  # infinite times stand for missing ones
            if feature.function == "count":
                values = ranges.count_rows(feature.window).astype(float)
            elif feature.function in ("first", "last"):  # an age, or without a cutoff the time itself
                times = (ranges.get_first if feature.function == "first" else ranges.get_last)(ranges.times)
                values = np.where(np.isfinite(ranges.cutoffs), ranges.cutoffs - times, times) / unit
                values[np.isinf(values)] = np.nan
            else:
                intervals = intervals or NumberAggregates(ranges, ranges.compute_intervals() / unit)
                values = intervals.compute_aggregate(feature.function.removesuffix("_interval"), None)
        yield feature.name, values
