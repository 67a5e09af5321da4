"""Writing tables to files."""

import bz2
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from autostack.errors import InputError
from autostack.io.streams import get_format
from autostack.parsing.values import TEXT_DTYPE
from autostack.utils import limits
from autostack.utils.atomic import replace_atomically

_COMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": lambda path: pa.output_stream(path, "gzip"),  # gzip.open would record the temporary file's name
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
    ".zst": lambda path: pa.output_stream(path, "zstd"),
}
_MAX_WORKBOOK_INTEGER = 10**15 - 1  # a spreadsheet keeps 15 significant digits
_NON_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. Not for ids or labels, which must not change."""
    pattern, escaped = r"^([=+\-@\t\r])", r"'\1"
    return table.replace(pattern, escaped, regex=True).rename(columns=lambda name: re.sub(pattern, escaped, name))


def to_single_type(values: pd.Series) -> pd.Series:
    """Convert to strings a column that Parquet cannot store as one type, such as the ids 1 and `A2`."""
    if values.dtype != object:
        return values
    types = set(map(type, values.dropna()))
    return (
        values.astype(TEXT_DTYPE)
        if len(types) > 1 or (types == {int} and values.dropna().abs().max() >= 2**63)
        else values
    )


def write_table(table: pd.DataFrame, path: Path) -> None:
    write_chunks(iter([table]), path)


def write_chunks(chunks: Iterator[pd.DataFrame], path: Path) -> None:
    """Atomically write one or more chunks as one table. The suffixes of `path` select the format and compression."""
    file_format, suffix = get_format(path), path.suffix.lower()
    with replace_atomically(path) as temporary_path, ExitStack() as exit_stack:
        if file_format == "parquet":
            tables = (_to_arrow(chunk) for chunk in chunks)
            first = next(tables)
            with pyarrow.parquet.ParquetWriter(temporary_path, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table.cast(first.schema))
        elif file_format == "xlsx":
            _write_workbook(pd.concat(chunks, ignore_index=True), temporary_path)
        else:
            if suffix == ".zip":
                archive = exit_stack.enter_context(zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED))
                sink: Any = archive.open(path.stem, "w", force_zip64=True)
            else:
                sink = _COMPRESSORS[suffix](temporary_path) if suffix in _COMPRESSORS else temporary_path.open("wb")
            exit_stack.enter_context(sink)
            separator = "\t" if ".tsv" in map(str.lower, path.suffixes) else ","
            for index, chunk in enumerate(chunks):
                sink.write(chunk.to_csv(header=index == 0, index=False, sep=separator).encode())


def _to_arrow(table: pd.DataFrame) -> pa.Table:
    if not table.columns.is_unique:
        raise InputError(f"Parquet cannot store two columns named {table.columns[table.columns.duplicated()][0]!r}.")
    columns = {name: to_single_type(values) for name, values in table.items()}
    return pa.Table.from_pandas(pd.DataFrame(columns, copy=False), preserve_index=False)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    limits.check_limit(limits.MAX_WORKBOOK_ROWS, len(table), "rows for a workbook")
    limits.check_limit(limits.MAX_WORKBOOK_COLUMNS, table.shape[1], "columns for a workbook")
    rows = [[*map(_to_cell_value, row)] for row in table.astype(object).itertuples(index=False, name=None)]
    cells = pd.DataFrame(rows, columns=[*map(_to_cell_value, table.columns)], dtype=object)
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        cells.to_excel(writer, index=False)
        for cell in chain.from_iterable(writer.book.active.iter_rows()):
            if cell.data_type in ("f", "e"):  # a label such as =1+1 or #REF! is a string, not a formula or an error
                cell.data_type = "s"
    path.write_bytes(buffer.getvalue())  # after a failed write, openpyxl would leave its archive open


def _to_cell_value(value: Any) -> Any:
    """Convert to a string what a cell would store inexactly, and reject what it cannot store."""
    if isinstance(value, str):
        limits.check_limit(limits.MAX_WORKBOOK_CELL_CHARACTERS, len(value), "characters for a workbook cell")
        if _NON_XML_CHARACTER.search(value):
            raise InputError(f"xlsx cannot store the control character in {value[:80]!r}. Write CSV or Parquet.")
    is_long_integer = isinstance(value, int | Decimal) and abs(float(value)) > _MAX_WORKBOOK_INTEGER
    return str(value) if is_long_integer or getattr(value, "tzinfo", None) else value
