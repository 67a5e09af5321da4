"""Arranging related tables as a tree under the main table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from autostack.errors import InputError, format_names
from autostack.inference.columns import is_entity_name
from autostack.inference.relations import KeyPairs, SourceTable, find_keys, find_time_column, get_stem
from autostack.related.joining import find_conflicting_key
from autostack.related.source import Related

_MAX_CHILD_DEPTH = 2


@dataclass(frozen=True, eq=False)
class Link:
    """`table` links by `pairs` to the table of `via`, or without one to `main`."""

    main: SourceTable
    via: "Link | None"
    table: SourceTable
    related: Related
    pairs: KeyPairs
    time_name: str | None

    @property
    def target(self) -> SourceTable:
        return self.via.table if self.via else self.main

    @property
    def depth(self) -> int:
        return self.via.depth + 1 if self.via else 1

    @property
    def is_under_child(self) -> bool:
        return bool(self.via and (not self.via.is_parent or self.via.is_under_child))

    @cached_property
    def is_target_unique(self) -> bool:
        return self.target.get_keys(*self.pairs).is_unique

    @cached_property
    def conflicting_key(self) -> str | None:
        return find_conflicting_key(self.related.frame, self.table.get_keys(*self.pairs.values()))

    @cached_property
    def is_parent(self) -> bool:
        """A named time column makes a child. So does a date on rows that follow a child's, such as its returns."""
        if self.related.time_column or (self.time_name and self.is_under_child and self.is_target_unique):
            return False
        return bool(self.pairs) and self.table.is_nearly_unique(*self.pairs.values()) and self.conflicting_key is None

    @property
    def priority(self) -> tuple[bool, ...]:
        """Lowest first. Rows without a time link through a timed child if they can, which hides the later ones."""
        id_names = filter(is_entity_name, [*self.pairs, *self.pairs.values()])
        has_named_key = self.related.on is not None or any(map(get_stem, id_names))
        inherits_time = bool(self.via and self.via.time_name and not self.via.is_parent and self.is_target_unique)
        return not has_named_key, not self.time_name, not inherits_time or bool(self.time_name), bool(self.via)

    @property
    def is_inferred(self) -> bool:
        return self.related.on is None or bool(self.time_name and not self.related.time_column)

    @property
    def target_label(self) -> str:
        return repr(self.via.table.name) if self.via else "the main table"


def link_tables(
    main: SourceTable,
    tables: Mapping[SourceTable, Related],
    time_column: str | None,
    on_failure: Callable[[str, InputError], None],
) -> list[Link]:
    """Return a link for each table, after that of its `via`. `on_failure` gets the name of each one that has none."""
    links, errors = list[Link](), dict[SourceTable, InputError]()

    @cache
    def try_link(table: SourceTable, via: Link | None) -> Link | None:
        target, related = via.table if via else main, tables[table]
        try:
            if (pairs := find_keys(target, table, related)) is None or (via and not pairs):
                return None
            link = Link(main, via, table, related, pairs, find_time_column(target, table, related, pairs, time_column))
            if link.depth > _MAX_CHILD_DEPTH and not link.is_parent:
                raise InputError(
                    f"The table {table.name!r} is a child at depth {link.depth}; the limit is {_MAX_CHILD_DEPTH}."
                )
            return link
        except InputError as error:
            errors.setdefault(table, error)
            return None

    def iter_options() -> Iterator[Link | None]:
        for table in tables.keys() - {link.table for link in links}:
            yield from (try_link(table, via) for via in [None, *links])

    order = {table: index for index, table in enumerate(tables)}
    while options := list(filter(None, iter_options())):
        links.append(min(options, key=lambda link: (link.priority, link.depth, order[link.table])))
    for table in (table for table in tables if all(link.table is not table for link in links)):
        on_failure(table.name, errors.get(table) or _make_unlinked_error(table, tables[table]))
    return links


def _make_unlinked_error(table: SourceTable, related: Related) -> InputError:
    if pairs := related.get_key_pairs():
        return InputError(f"No other table has the key {format_names(pairs)} of the related table {table.name!r}.")
    return InputError(
        f"The related table {table.name!r} shares no key with another table; it has {format_names(table.kinds, 6)}. "
        "Name both columns: --related FILE:OTHER=OWN, or Related(frame, on={other: own})."
    )
