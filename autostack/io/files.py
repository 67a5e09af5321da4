"""Reading a file's raw values: strings from CSV, and the stored types from Parquet and xlsx."""

import csv
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from autostack.errors import InputError, emit_warning, format_names
from autostack.io.delimited import read_delimited
from autostack.io.layout import make_distinct_names
from autostack.io.streams import check_byte_count, check_file_size, get_format
from autostack.parsing.parser import ReadOptions
from autostack.parsing.values import TEXT_DTYPE, to_text
from autostack.utils.paths import resolve_path

_PARQUET_CHUNK_VALUES = 2_000_000
_READ_ERRORS = (OSError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException)


def read_raw_table(path: str | Path, options: ReadOptions | None = None) -> pd.DataFrame:
    with _wrap_read_errors(path := resolve_path(path)):
        check_file_size(path)
        if get_format(path) == "parquet":
            return next(_read_parquet(path, is_streamed=False))
    return pd.concat(read_chunks(path, options), ignore_index=True)


def read_chunks(path: Path, options: ReadOptions | None = None) -> Iterator[pd.DataFrame]:
    """Yield the rows of `read_raw_table` in one or more chunks, so that the file may be larger than memory."""
    options = options or ReadOptions()
    with _wrap_read_errors(path):
        if get_format(path) == "parquet":
            yield from _read_parquet(path, is_streamed=True)
        elif get_format(path) == "xlsx":
            from autostack.io.workbook import read_workbook  # openpyxl is slow to import

            yield from read_workbook(path, options.header)
        else:
            try:
                yield from read_delimited(path, options)
            except (LookupError, UnicodeError) as error:
                encoding = options.encoding or "the detected encoding"
                raise InputError(f"{encoding} cannot decode all of it ({error}). Pass its --encoding") from error


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert a read error to an `InputError` that names `path`."""
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if not path.is_file():  # a pipe cannot be read twice
        kind = "a directory, such as a partitioned Parquet dataset," if path.is_dir() else "a pipe or device"
        raise InputError(f"Cannot read {path}: {kind} is not supported. Save the table as one file.")
    try:
        yield
    except (InputError, *_READ_ERRORS) as error:
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def _read_parquet(path: Path, is_streamed: bool) -> Iterator[pd.DataFrame]:
    """A named pandas index becomes a column, unless there is a column of that name. An unnamed one is dropped."""
    with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        schema, row_count, column_count = file.schema_arrow, file.metadata.num_rows, file.metadata.num_columns
        check_byte_count(0 if is_streamed else 4 * row_count * column_count)
        index_specs = (schema.pandas_metadata or {}).get("index_columns", [])
        columns = [index for index, name in enumerate(schema.names) if not name.startswith("__index_level_")]
        columns.sort(key=lambda index: schema[index].name not in index_specs)
        names = make_distinct_names(path, [to_text(schema[index].name) for index in columns])
        if nested := [name for name, index in zip(names, columns) if pa.types.is_nested(schema[index].type)]:
            emit_warning(f"{path}: the list or struct column {format_names(nested)} is read as JSON text.")
        ranges = [spec for spec in index_specs if isinstance(spec, dict) and to_text(spec["name"]) not in ["", *names]]
        batch_size, offset = _PARQUET_CHUNK_VALUES // max(1, column_count), 0
        for batch in file.iter_batches(batch_size) if is_streamed and row_count else [file.read()]:
            table = pa.table([_convert_nested(batch.column(index)) for index in columns], names)
            # Floats would round long ids.
            nullable_types = {each.type for each in table if pa.types.is_integer(each.type) and each.null_count}
            dtypes = {each: pd.UInt64Dtype() if each == pa.uint64() else pd.Int64Dtype() for each in nullable_types}
            frame = table.to_pandas(
                types_mapper=(dtypes | dict.fromkeys([pa.string(), pa.large_string()], TEXT_DTYPE)).get
            )
            for spec in ranges:  # pandas stores a RangeIndex as metadata
                if len(values := pd.RangeIndex(spec["start"], spec["stop"], spec["step"])) == row_count:
                    frame.insert(0, to_text(spec["name"]), values[offset : offset + len(frame)])
            offset += len(frame)
            yield frame


def _convert_nested(values: pa.Array) -> pa.Array:
    if not pa.types.is_nested(values.type):
        return values
    texts = [
        None if value is None else json.dumps(value, ensure_ascii=False, default=str) for value in values.to_pylist()
    ]
    return pa.array(texts, pa.large_string())
