"""From a link to a relation with every candidate feature. Nothing here reads a label."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from autostack.errors import InputError
from autostack.inference.columns import is_entity_name
from autostack.inference.links import Link
from autostack.inference.relations import SourceTable
from autostack.parsing.dates import SECONDS_PER_DAY
from autostack.parsing.parser import TableParser
from autostack.related.keys import count_rows, factorize_values
from autostack.related.relation import Feature, Relation, TimeColumn
from autostack.schema.columns import DateColumn, NumericColumn
from autostack.utils.arrays import subsample_indices

_SAMPLE_ROW_COUNT, _MAX_WINDOW_COUNT, _MAX_SHARE_LEVELS, _MAX_RANKING_COLUMNS = 20_000, 5, 8, 2
_MIN_LEVEL_SHARE, _MIN_WINDOW_ROWS, _MAX_WINDOW_SPAN = 0.02, 0.15, 0.7
_DATE_WINDOWS = {"10 minutes": 600, "hour": 3600, "6 hours": 6 * 3600, "day": SECONDS_PER_DAY}
_DATE_WINDOWS |= {f"{count} days": count * SECONDS_PER_DAY for count in (3, 7, 14, 28, 56, 91, 182, 364, 728, 1820)}
_NUMBER_WINDOWS = {f"{factor * 10**power:,}": factor * 10**power for power in range(13) for factor in (1, 3)}


def get_sample(table: SourceTable) -> TableParser:
    rows = subsample_indices(np.arange(count_rows(table.parser)), _SAMPLE_ROW_COUNT)
    columns = {name: pd.Series(values).iloc[rows] for name, values in table.parser.columns.items()}
    return TableParser(columns, table.parser.options)


def fit_spec(table: SourceTable, sample: TableParser, name: str) -> NumericColumn | DateColumn:
    if table.kinds[name] == "date":
        return DateColumn.from_values(name, sample.columns[name], sample)[0]
    return NumericColumn.from_values(name, table.parser.columns[name], table.parser)[0]


def fit_time_column(table: SourceTable, name: str) -> TimeColumn:
    if table.kinds[name] not in ("number", "date"):
        raise InputError(f"The time column {name!r} of the table {table.name!r} has neither dates nor numbers.")
    spec = fit_spec(table, sample := get_sample(table), name)
    if isinstance(spec, NumericColumn):
        return TimeColumn(spec)
    return TimeColumn(
        spec, not np.nansum(spec.parse_times(sample.columns[name], sample).wall_seconds % SECONDS_PER_DAY)
    )


@dataclass(frozen=True)
class RelationBuilder:
    """`excluded` holds the names `table.column` that are no features."""

    links: list[Link]
    times: dict[Link, TimeColumn]
    cutoff: TimeColumn | None
    excluded: set[str]

    def build_relation(self, link: Link) -> Relation:
        table, sample, time = link.table, get_sample(link.table), self.times.get(link)
        linked = [self.build_relation(each) for each in self.links if each.via is link]
        keys, link_keys = map(table.get_key_column, link.pairs.values()), map(link.target.get_key_column, link.pairs)
        relation = Relation(table.name, list(keys), list(link_keys), link.is_parent, time, {}, [], linked)
        kinds = dict(self._iter_column_kinds(link, sample))
        relation.specs = {
            name: fit_spec(table, sample, name) for name, kind in kinds.items() if kind in ("number", "date")
        }
        if link.is_parent:
            relation.features = [self._build_joined_feature(table.name, name, kind) for name, kind in kinds.items()]
            return relation
        for each in filter(relation.adds_columns, linked):
            kinds |= {feature.name: feature.kind for feature in each.get_output_features()}
        windows = _choose_windows(link, time, sample) if time and self.cutoff else {}
        proposer = _AggregateProposer(table.name, time.spec.name if time else None, bool(self.cutoff), windows)
        relation.features = list(proposer.iter_features(kinds, sample))
        return relation

    def _iter_column_kinds(self, link: Link, sample: TableParser) -> Iterator[tuple[str, str]]:
        table, has_date_cutoff = link.table, bool(self.cutoff and isinstance(self.cutoff.spec, DateColumn))
        for name, kind in table.kinds.items():
            is_child_time = name == link.time_name and not link.is_parent
            if name in link.pairs.values() or is_child_time or f"{table.name}.{name}" in self.excluded:
                continue
            # A child's other dates, such as that of its delivery, may lie after the cutoff.
            if kind == "date" and (not link.is_parent or link.is_under_child or (self.cutoff and not has_date_cutoff)):
                continue
            codes, texts = factorize_values(sample.columns[name])
            if name not in table.kind_overrides and (is_entity_name(name) or kind == "category"):
                if len(texts) == len(codes) > 20 and (is_entity_name(name) or link.is_parent):
                    continue
                kind = "category"
            if len(texts):
                yield name, kind

    def _build_joined_feature(self, table_name: str, name: str, kind: str) -> Feature:
        if kind == "date" and self.cutoff:
            return Feature(f"age({table_name}.{name})", "number", "age", name)
        return Feature(f"{table_name}.{name}", kind, "value", name)


def _choose_windows(link: Link, time: TimeColumn, sample: TableParser) -> dict[str, float]:
    """Return windows that are shorter than the table's period, and long enough to hold rows of a typical key."""
    times = time.parse_times(sample)
    if not (span := np.ptp(np.nanquantile(times, [0.01, 0.99])) if np.isfinite(times).any() else 0):
        return {}
    counts = link.table.get_keys(*link.pairs.values()).counts
    rows_per_key = counts @ counts / max(1, counts.sum())  # that of a typical row
    min_length = max(_MIN_WINDOW_ROWS * span / rows_per_key, np.diff(np.unique(times[np.isfinite(times)])).min())
    lengths = _DATE_WINDOWS if isinstance(time.spec, DateColumn) else _NUMBER_WINDOWS
    names = [name for name, length in lengths.items() if min_length <= length <= _MAX_WINDOW_SPAN * span]
    indices = np.unique(np.linspace(0, len(names) - 1, min(len(names), _MAX_WINDOW_COUNT)).round().astype(int))
    return {names[index]: lengths[names[index]] for index in indices}


@dataclass(frozen=True)
class _AggregateProposer:
    table_name: str
    time_name: str | None
    has_cutoff: bool
    windows: dict[str, float]

    def _make_feature(self, function: str, column: str, kind: str = "number") -> Feature:
        return Feature(f"{function}({self.table_name}{'.' * bool(column)}{column})", kind, function, column)

    def _add_windows(self, feature: Feature, max_count: int = _MAX_WINDOW_COUNT) -> Iterator[Feature]:
        yield feature
        for name, length in list(self.windows.items())[:: -(-_MAX_WINDOW_COUNT // max_count)]:
            yield replace(feature, name=f"{feature.name[:-1]}, last {name})", window=length)

    def iter_features(self, kinds: dict[str, str], sample: TableParser) -> Iterator[Feature]:
        yield from self._add_windows(self._make_feature("count", ""))
        if self.time_name:
            yield from self._iter_time_features(f"{self.table_name}.{self.time_name}")
        numbers = [name for name, kind in kinds.items() if kind == "number"]
        for name in numbers:
            for function in ("mean", "sum"):
                yield from self._add_windows(self._make_feature(function, name))
            yield from (
                self._make_feature(function, name)
                for function in ["max", "min", "std", *["last"] * bool(self.time_name)]
            )
        for name in (name for name in kinds if name not in numbers):
            yield from self._iter_level_features(name, kinds[name], numbers, sample)

    def _iter_time_features(self, name: str) -> Iterator[Feature]:
        for end in ("last", "first"):
            label = f"{end}({name})"
            yield Feature(f"age({label})" if self.has_cutoff else label, "number", end)
        for function in ("mean", "std", "max", "last"):
            yield Feature(f"{function}(interval({name}))", "number", f"{function}_interval")

    def _iter_level_features(self, name: str, kind: str, numbers: list[str], sample: TableParser) -> Iterator[Feature]:
        levels, is_repeated, level_count = [], True, np.inf
        if name in sample.columns:
            codes, texts = factorize_values(sample.columns[name], is_level=True)
            counts = pd.Series(np.bincount(codes[codes >= 0]), texts).sort_values(ascending=False, kind="stable")
            levels = counts.index[counts >= _MIN_LEVEL_SHARE * len(codes)][:_MAX_SHARE_LEVELS].tolist()
            is_repeated, level_count = len(texts) < 0.8 * counts.sum(), len(texts)
        if level_count > len(levels):
            yield self._make_feature("concat" if kind == "text" else "list", name, "text")
        if not is_repeated:
            return
        yield self._make_feature("distinct", name)
        yield from (
            self._make_feature(function, name, "category") for function in ["mode", *["last"] * bool(self.time_name)]
        )
        for level in levels:
            share = Feature(f"share({self.table_name}.{name} = {level})", "number", "share", name, argument=level)
            yield from self._add_windows(share, 2)
        for number in numbers[:_MAX_RANKING_COLUMNS] if not self.time_name else ():
            yield Feature(f"{self.table_name}.{name} at max({number})", "category", "at_max", name, argument=number)
