"""Linking a fit's related tables, checking them, and selecting their features."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from autostack.config import FitConfig, split_names
from autostack.errors import InputError, format_names
from autostack.inference.links import Link, link_tables
from autostack.inference.related_features import RelationBuilder, fit_time_column
from autostack.inference.relations import SourceTable, find_cutoff_column
from autostack.parsing.frames import match_name
from autostack.parsing.parser import TableParser
from autostack.parsing.values import is_datetime, is_numeric, to_text
from autostack.preparation.related_checks import check_link, describe_link
from autostack.preparation.related_selection import LabelledRows, select_features
from autostack.preparation.table import TrainingTable
from autostack.related.keys import count_rows
from autostack.related.relation import Relation, TimeColumn
from autostack.related.schema import RelatedSchema
from autostack.related.source import get_table_name
from autostack.schema.columns import DateColumn

_MAX_SAVED_CELLS = 1_000_000


@dataclass
class RelatedPreparation:
    """Adds the features of `table.related` to `table`. `test` has rows that the model must be able to predict."""

    table: TrainingTable
    config: FitConfig
    test: TableParser | None
    on_warning: Callable[[str], None]
    on_info: Callable[[str], object]

    def __post_init__(self) -> None:
        self.sources = {
            self._make_source(name, each.frame, f"{name}."): each for name, each in self.table.related.items()
        }
        self.qualified_names = {f"{table.name}.{name}" for table in self.sources for name in table.parser.columns}
        known_names = [*map(to_text, self.table.features.columns), *self.qualified_names]
        self.dropped = [match_name(name, known_names) or name for name in split_names(self.config.drop, known_names)]
        self.main = self._make_source(get_table_name(Path(self.table.source)), self.table.features, "")

    def _make_source(self, name: str, frame: pd.DataFrame, prefix: str) -> SourceTable:
        columns, kinds = {to_text(each): values for each, values in frame.items()}, self.config.kinds or {}
        overrides = {each: kinds[match] for each in columns if (match := match_name(prefix + each, kinds))}
        if not len(frame):
            raise InputError(f"The related table {name!r} has no rows.")
        return SourceTable(name, TableParser(columns, self.config.read_options), overrides)

    def add_features(self, labelled: LabelledRows) -> tuple[RelatedSchema | None, TrainingTable, FitConfig]:
        """Also return the table with the features as columns, and a config that gives their kinds."""
        table, config = self.table, self.config
        kinds = {
            name: kind for name, kind in (config.kinds or {}).items() if not match_name(name, self.qualified_names)
        }
        dropped = [name for name in self.dropped if name not in self.qualified_names]
        config = replace(config, kinds=kinds, drop=dropped + table.link_only_names)
        if not (schema := self._build_schema()):
            return None, table, config
        schema = select_features(schema, self.main.parser, labelled)
        columns = schema.compute_features(self.main.parser)
        if clashes := [name for name in columns if match_name(name, self.main.kinds)]:
            raise InputError(f"Column {format_names(clashes)} has the name of a related table's feature. Rename it.")
        schema = self._keep_features(schema, columns)
        if not schema.features:
            return None, table, config
        features = {each.name: pd.Series(columns[each.name]).array for each in schema.features}
        frame = pd.concat([table.features, pd.DataFrame(features, table.features.index, copy=False)], axis=1)
        frame.attrs = table.features.attrs
        kinds = kinds | {feature.name: feature.kind for feature in schema.features}
        return schema, replace(table, features=frame), replace(config, kinds=kinds)

    def _report_failure(self, name: str, error: InputError) -> None:
        if not self.table.is_related_optional:
            raise error
        self.on_info(f"The table {name!r} is not used. {error}")

    def _build_schema(self) -> RelatedSchema | None:
        time_column = self.config.time_column or None
        links = link_tables(self.main, self.sources, time_column, self._report_failure)
        while links:
            failed = links[0]
            try:
                cutoff, times = self._fit_times(links)
                warnings = []
                for failed in links:
                    warnings += check_link(failed, times.get(failed), cutoff)
            except InputError as error:
                self._report_failure(failed.table.name, error)
                links = _remove_link(links, failed)
                continue
            for text in warnings:
                self.on_warning(text)
            self.links, self.cutoff = links, cutoff
            builder = RelationBuilder(links, times, cutoff, {*self.dropped, *self._iter_label_names(links, times)})
            schema = RelatedSchema(
                [builder.build_relation(link) for link in links if not link.via], cutoff, list(self.table.related)
            )
            return schema.attach_tables(self._get_frames(), self.config.read_options)
        return None

    def _get_frames(self) -> dict[str, pd.DataFrame]:
        return {name: each.frame for name, each in self.table.related.items()}

    def _iter_label_names(self, links: list[Link], times: Mapping[Link, TimeColumn]) -> Iterator[str]:
        """A column named as the target may hold each row's own label, unless only earlier rows are read."""
        for link in links:
            names = filter(None, (match_name(name, link.table.kinds) for name in self.table.labels.columns))
            for name in () if link in times and self.cutoff and not link.is_parent else names:
                self.on_warning(f"Column {name!r} of {link.table.name!r} has the target's name, and is not used.")
                yield f"{link.table.name}.{name}"

    def _fit_times(self, links: list[Link]) -> tuple[TimeColumn | None, dict[Link, TimeColumn]]:
        columns = {name: values for name, values in self.main.parser.columns.items() if name not in self.dropped}
        columns = dict(self.main.parser.columns) if self.config.time_column else columns
        main = replace(self.main, parser=replace(self.main.parser, columns=columns))
        timed = [link for link in links if link.time_name and not (link.is_parent and link.is_under_child)]
        is_needed = any(not link.is_parent for link in timed)
        name = find_cutoff_column(main, self.config.time_column or None, [link.table for link in timed], is_needed)
        cutoff = (
            fit_time_column(main, name)
            if name and any(each.related.time_column is not False for each in links)
            else None
        )
        times = {
            link: fit_time_column(link.table, str(link.time_name)) for link in timed if cutoff or not link.is_parent
        }
        # Times without a UTC offset are taken to be in the zone of the others.
        specs = [each.spec for each in [cutoff, *times.values()] if each and isinstance(each.spec, DateColumn)]
        offsets = next((spec.utc_offsets for spec in specs if spec.utc_offsets), [])
        for spec in specs:
            spec.utc_offsets = spec.utc_offsets or offsets[:1]
        return cutoff, times

    def _keep_features(self, schema: RelatedSchema, columns: Mapping[str, object]) -> RelatedSchema:
        """Drop the constant features and the tables that do not cover the test rows, and save the small parents."""
        names = {name for name, values in columns.items() if _is_informative(pd.Series(values))}
        for relation in schema.relations:
            relation.match_share = float(schema.find_matched_rows(relation, self.main.parser, columns).mean())
            if self.test and self.table.is_related_optional:
                single = replace(schema, relations=[relation])
                for text in single.find_problems(self.test, single.compute_features(self.test)):
                    self.on_info(f"The table {relation.name!r} is not used. In the test file, {text}")
                    names -= {feature.name for feature in single.features}
        schema = schema.select_features(names)
        relations = {relation.name: relation for relation in schema.all_relations}
        for link in self.links:
            if kept := relations.get(link.table.name):
                kept.saved_rows = _get_saved_rows(kept, link.table)
            text = describe_link(link, kept, schema.cutoff)
            # Python shows only warnings by default, and an inference must be seen.
            (self.on_warning if link.is_inferred and not self.table.is_from_file else self.on_info)(text)
        return schema


def _remove_link(links: list[Link], removed: Link) -> list[Link]:
    kept: list[Link] = []
    for link in links:
        if link is not removed and (link.via is None or link.via in kept):
            kept.append(link)
    return kept


def _is_informative(values: pd.Series) -> bool:
    present = values.dropna() if is_numeric(values) or is_datetime(values) else values[values.notna() & (values != "")]
    return len(present) > 1 and (len(present) < len(values) or (present != present.iloc[0]).any())


def _get_saved_rows(relation: Relation, table: SourceTable) -> dict[str, object] | None:
    names = relation.get_column_names()
    if not relation.is_parent or len(names) * count_rows(table.parser) > _MAX_SAVED_CELLS:
        return None
    columns = {name: pd.Series(table.parser.columns[name]) for name in names}
    return {
        name: values.to_numpy()
        if is_numeric(values) and isinstance(values.dtype, np.dtype)
        else list(map(to_text, values.tolist()))
        for name, values in columns.items()
    }
