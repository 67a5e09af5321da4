"""Converting in-memory tables to frames, and looking up columns by name."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from autostack.errors import InputError, format_names, make_unknown_name_error
from autostack.parsing.values import SMALL_ROW_COUNT, RawValues, normalize_text, to_text
from autostack.utils import limits
from autostack.utils.arrays import Array
from autostack.utils.resources import get_available_memory


def to_frame(table: Any) -> pd.DataFrame:
    """Convert a pandas, Polars, Arrow, sparse or array-like table to a pandas frame."""
    if isinstance(table, pd.DataFrame):
        return table
    if sparse.issparse(table):
        table = _to_dense(table)
    if hasattr(table, "to_pandas"):
        return pd.DataFrame(table.to_pandas())
    if isinstance(table, list) and table and isinstance(table[0], dict):
        return pd.DataFrame(table)
    values = np.asarray(table, dtype=object if isinstance(table, list) else None)
    if values.ndim != 2:
        raise InputError(f"Expected a table of rows and columns, got shape {values.shape}. Reshape your data.")
    if values.dtype.kind == "c":
        raise InputError("Complex data not supported.")
    return pd.DataFrame(values, copy=False).infer_objects()


def _to_dense(matrix: Any) -> Array:
    limits.check_limit(limits.MAX_COLUMNS, matrix.shape[-1], "columns")
    matrix = matrix.astype(np.result_type(matrix.dtype, np.float32), copy=False)
    # The dense table is in memory together with its float32 encoding.
    byte_count, available = math.prod(matrix.shape) * (matrix.dtype.itemsize + 4), get_available_memory()
    if byte_count > available:
        raise InputError(
            f"The sparse table of shape {matrix.shape} needs {byte_count / 2**30:.1f} GiB as a dense one, and "
            f"{available / 2**30:.1f} GiB is available. Reduce its columns, as with max_features or TruncatedSVD."
        )
    return matrix.toarray(order="F")


def check_unique_names(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"The column name {format_names(duplicates)} is used more than once.")


def get_columns(frame: pd.DataFrame) -> dict[str, RawValues]:
    names = [to_text(name) for name in frame.columns.tolist()]
    check_unique_names(names)
    if len(frame) <= SMALL_ROW_COUNT and not frame.attrs:  # a Series per column costs more than the prediction
        return dict(zip(names, frame.to_numpy(object).T))
    return {name: values for name, (_, values) in zip(names, frame.items())}


def match_name(name: object, names: Iterable[str]) -> str | None:
    """Return the one item of `names` that equals `name`, ignoring case and extra whitespace if necessary."""
    text, names = to_text(name), list(names)
    matches = [text] if text in names else [other for other in names if normalize_text(other) == normalize_text(text)]
    return matches[0] if len(matches) == 1 else None


def find_name(name: object, names: Iterable[str]) -> str:
    """Like `match_name`, but raise `InputError` if there is no match."""
    names = list(names)
    if (match := match_name(name, names)) is None:
        raise make_unknown_name_error("column", name, names)
    return match
