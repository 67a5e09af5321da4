"""Related tables as the user passes them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from autostack.errors import InputError
from autostack.io.files import read_raw_table
from autostack.parsing.frames import check_unique_names, to_frame
from autostack.parsing.parser import ReadOptions
from autostack.parsing.values import to_text
from autostack.utils.paths import resolve_path

TABLE_SUFFIX = re.compile(r"\.(csv|tsv|txt|parquet|pq|xlsx)(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
# The path ends at its suffix, so that it may contain colons, as `C:\orders.csv` does.
_ARGUMENT = re.compile(r"(?:(?P<name>\w+)=)?(?P<path>.+?\.\w+|[^:]+)(?::(?P<keys>[^:/\\]*)(?::(?P<time>.*))?)?")


@dataclass(frozen=True, eq=False)
class Related:
    """A table to join to the training rows if its keys are unique, and otherwise to aggregate.

    Args:
        frame: A pandas, Polars or Arrow table.
        on: The key column, a list of them, or `{name in the other table: name in this one}`. Default: inferred.
        time_column: When each of its rows became known. A training row reads only the rows before its own time.
            Default: inferred. With False, every row is read.

    Example:
        >>> model.fit(X, y, related={"orders": Related(orders, on="customer_id", time_column="ordered_at")})
        >>> model.predict(X_new, related={"orders": orders})
    """

    frame: Any
    on: str | Sequence[str] | Mapping[str, str] | None = None
    time_column: str | Literal[False] | None = None

    def get_key_pairs(self) -> dict[str, str] | None:
        if self.on is None:
            return None
        if isinstance(self.on, Mapping):
            return {to_text(name): to_text(own_name) for name, own_name in self.on.items()}
        names = [self.on] if isinstance(self.on, str | int) else self.on
        return {to_text(name): to_text(name) for name in names}


def to_related_tables(related: Mapping[str, Any] | None) -> dict[str, Related]:
    """Return each table as a `Related` that holds a pandas frame with text column names."""
    if related is not None and not isinstance(related, Mapping):
        raise InputError(f"related must be a dictionary from names to tables, not a {type(related).__name__}.")
    tables = {}
    for name, table in (related or {}).items():
        table = table if isinstance(table, Related) else Related(table)
        if isinstance(table.frame, str | Path):
            raise InputError(f"related[{name!r}] must be a table, not a path. Read it with read_table.")
        frame = to_frame(table.frame)
        check_unique_names(names := [to_text(each) for each in frame.columns])
        tables[str(name)] = replace(table, frame=frame.set_axis(names, axis=1))
    return tables


def to_related_frames(related: Mapping[str, Any] | None) -> dict[str, pd.DataFrame]:
    return {name: table.frame for name, table in to_related_tables(related).items()}


def get_table_name(path: Path) -> str:
    return TABLE_SUFFIX.sub("", path.name)


def read_related_tables(
    arguments: Sequence[str] | None, options: ReadOptions, output: Path | None = None
) -> dict[str, Related]:
    """Read the values of `--related`, each `[NAME=]FILE[:KEY,KEY[:TIME]]`. None may be the command's `output`."""
    tables = {}
    for argument in arguments or ():
        if not (match := _ARGUMENT.fullmatch(argument)):
            raise InputError(f"--related takes [NAME=]FILE[:KEY,KEY[:TIME]], not {argument!r}.")
        path = resolve_path(match["path"])
        if (name := match["name"] or get_table_name(path)) in tables:
            raise InputError(f"Two related tables are named {name!r}. Name one as --related NAME=FILE.")
        if output and output.exists() and path.exists() and output.samefile(path):
            raise InputError(f"{output} is a related table, and writing there would destroy it.")
        keys = [key.split("=", 1) for key in (match["keys"] or "").split(",") if key]
        time_column: Any = False if match["time"] == "" else match["time"]
        tables[name] = Related(read_raw_table(path, options), {key[0]: key[-1] for key in keys} or None, time_column)
    return tables
