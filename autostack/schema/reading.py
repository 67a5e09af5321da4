"""`read_table`: a file as a parsed pandas frame."""

from pathlib import Path

import numpy as np
import pandas as pd

from autostack.errors import emit_warning, format_names
from autostack.io.files import read_raw_table
from autostack.parsing.dates import to_datetime_series, to_local_times
from autostack.parsing.numbers import to_numbers
from autostack.parsing.parser import PERCENTAGES_ATTRIBUTE, ReadOptions, TableParser
from autostack.parsing.values import TEXT_DTYPE, CategoryLevels, RawValues, count_texts, is_datetime, is_numeric
from autostack.schema.kinds import infer_kind
from autostack.schema.table_schema import find_unparsed_values


def read_table(
    path: str | Path,
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    header: bool = True,
) -> pd.DataFrame:
    """Read a file as the command line does: detect its layout, and parse its numbers, dates and missing values.

    Args:
        path: A CSV or TSV file, which may be compressed, or a Parquet or xlsx file.
        encoding: The encoding of a text file. Default: detected.
        decimal: "." or ",", the decimal mark of ambiguous numbers such as 1,234.
        date_order: "dmy" or "mdy", the order of ambiguous dates such as 01/02/2024.
        header: False if a text or xlsx file has no row of names. Its columns are then `column_1`, `column_2`, ...

    Returns:
        A frame of numeric, datetime and string columns. Times keep their UTC offsets. An `AutoStackWarning` names
        the lines that are skipped, such as titles, and the values that do not parse and become missing.

    Raises:
        InputError: The file is malformed, exceeds a size limit, or is ambiguous without `decimal` or `date_order`.

    Example:
        >>> table = read_table("sales.csv", decimal=",", date_order="dmy")
        >>> X, y = table.drop(columns="price"), table["price"]
    """
    frame = read_raw_table(path, options := ReadOptions(encoding, decimal, date_order, header))
    parser = TableParser(dict(frame.items()), options)
    table = pd.DataFrame({name: _parse_column(name, values, parser) for name, values in frame.items()}, copy=False)
    table.attrs = {key: value for key, value in frame.attrs.items() if key == PERCENTAGES_ATTRIBUTE}
    return table


def _parse_column(name: str, values: pd.Series, parser: TableParser) -> pd.Series:
    if is_numeric(values):  # nullable integers become floats where that is exact
        return values.astype(float) if values.dtype.kind != "f" and values.hasnans and _are_exact(values) else values
    if is_datetime(values) or values.dtype == bool:
        return values
    kind, _ = infer_kind(values)
    if kind in ("category", "text"):
        levels = CategoryLevels.from_counts(count_texts(values))
        return pd.Series(np.array([*levels.names, np.nan], object)[levels.get_codes(values)])
    if kind == "number":
        numbers = to_numbers(values, parser.get_decimal_mark(name, values))
    else:
        numbers = (times := to_local_times(values, parser.get_date_order(name, values))).wall_seconds
    if unparsed_values := find_unparsed_values(values, numbers):
        emit_warning(f"In column {name!r}, {format_names(unparsed_values, 3)} was read as missing.")
    if kind == "date":
        return to_datetime_series(times)
    if _are_exact(numbers):
        return pd.Series(numbers.astype(np.int64) if np.all(numbers == np.round(numbers)) else numbers)
    present = values.mask(np.isnan(numbers))
    return (
        present if present.dropna().astype(TEXT_DTYPE).str.fullmatch(r"\d+").all() else pd.Series(numbers)
    )  # long ids


def _are_exact(numbers: RawValues) -> bool:
    """Return whether a float can represent every integer in the range of `numbers`."""
    return not (abs(numbers) >= 2**53).any()
