"""Reading the table of an xlsx workbook."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from autostack.errors import InputError, format_names
from autostack.io.header import HEAD_ROWS, read_header
from autostack.io.layout import clean_chunks
from autostack.io.streams import check_archive_size
from autostack.parsing.parser import PERCENTAGES_ATTRIBUTE
from autostack.parsing.values import to_text

_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')


class _Percentage(str):
    """The text of a number whose cell is formatted as a percentage."""


def read_workbook(path: Path, has_header: bool) -> Iterator[pd.DataFrame]:
    """Read the largest visible sheet, unless another is over a fifth of its size."""
    check_archive_size(path)
    sheets: dict[str, list[list[Any]]] = {}
    valueless_cells: set[tuple[str, str]] = set()
    for title, cells in _read_rows(path, data_only=True):
        sheets.setdefault(title, []).append(row := [_convert_cell(cell) for cell in cells])
        valueless_cells.update((title, cell.coordinate) for cell in cells if _is_valueless(cell))
        while row and row[-1] == "":
            row.pop()
    sizes = {title: sum(map(len, rows)) for title, rows in sheets.items()}
    if len(titles := [title for title, size in sizes.items() if 5 * size > max(sizes.values())]) > 1:
        raise InputError(f"the sheets {format_names(titles)} each have a table. Save one as a separate file")
    for title, cells in _read_rows(path, data_only=False) if valueless_cells else []:
        for cell in cells if title in titles else []:
            if cell.data_type == "f" and (title, cell.coordinate) in valueless_cells:
                advice = "Open the workbook in a spreadsheet application and save it, to calculate its formulas"
                raise InputError(f"the formula in cell {cell.coordinate} has no stored value. {advice}")
    rows = sheets[titles[0]] if titles else []
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    sheet = pd.DataFrame([row + [""] * (width - len(row)) for row in rows], range(1, len(rows) + 1), dtype=object)
    head = dict(enumerate(sheet.head(HEAD_ROWS).map(to_text).to_numpy().tolist(), 1))
    names, line_offset = read_header(path, head, has_header)
    for chunk in clean_chunks(path, names, lambda: [sheet.iloc[line_offset:]]):
        if marked := [name for name, values in chunk.items() if _Percentage in map(type, values)]:
            chunk.attrs[PERCENTAGES_ATTRIBUTE] = marked
        yield chunk


def _read_rows(path: Path, data_only: bool) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield the sheet title and cells of each row. With `data_only`, a formula is replaced by its stored value."""
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)) as workbook:
            for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some applications declare too few rows
                yield from ((sheet.title, cells) for cells in sheet.rows)
    except (KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"it is not a workbook ({error})") from error


def _is_valueless(cell: Any) -> bool:
    """Return whether the cell is stored without a value: it is a formula that was never calculated, or only a style."""
    return cell.value is None and cell.data_type == "n" and cell.number_format is not None


def _convert_cell(cell: Any) -> Any:
    """A percentage is read as it is displayed and exported to CSV: 0.12 is `12%`."""
    if type(value := cell.value) not in (int, float):
        return "" if value is None else value
    if "%" in cell.number_format and "%" in _FORMAT_LITERAL.sub("", cell.number_format):
        text = re.sub(r"(\.\d{3})$", r"\g<1>0", f"{100 * value:.15g}")  # 1.234 could have a thousands separator
        return _Percentage(text + "%")
    return int(value) if value % 1 == 0 else value
