"""Removing what is not data below a table's header: footers, repeated headers and unnamed empty columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from autostack.errors import emit_warning, format_names
from autostack.io.header import SAMPLE_COLUMNS, SAMPLE_ROWS, are_values, is_value, report_lines
from autostack.parsing.numbers import parse_number, to_numbers
from autostack.parsing.values import TEXT_DTYPE, normalize_text, to_text
from autostack.utils.arrays import Array
from autostack.utils.limits import MAX_COLUMNS, check_limit

_TOTAL_LABELS = ("total", "totals", "grand total", "sum")


def make_distinct_names(path: Path, names: list[str]) -> list[str]:
    """Number every use of a repeated name, so that the name itself selects none of its columns."""
    check_limit(MAX_COLUMNS, len(names), "columns")
    repeated = {name: count(1) for name, use_count in Counter(names).items() if use_count > 1}
    distinct, original_names = names.copy(), set(names)
    for index, name in enumerate(names):
        while name in repeated and distinct[index] in original_names:
            distinct[index] = f"{name} ({next(repeated[name])})"
    if repeated:
        new_names = format_names(name for name in distinct if name not in original_names)
        emit_warning(f"{path}: the column name {format_names(repeated)} is used more than once; read as {new_names}.")
    return distinct


def clean_chunks(
    path: Path, names: list[str], read_body: Callable[[], Iterable[pd.DataFrame]]
) -> Iterator[pd.DataFrame]:
    """Name the columns and yield the rows of data. `read_body` returns chunks indexed by line, and may run twice."""
    unused = {column for column, name in enumerate(names) if not name}
    for chunk in read_body() if unused else []:
        if not (unused := {column for column in unused if _match_rows(chunk.iloc[:, [column]], [""]).all()}):
            break
    columns = [column for column in range(len(names)) if column not in unused]
    header = [names[column] for column in columns]
    labels = make_distinct_names(path, [name or f"Unnamed: {index}" for index, name in enumerate(header)])
    pending, removed_lines, empty_lines = None, [], []
    for chunk, next_chunk in pairwise(chain(read_body(), [None])):
        assert chunk is not None
        frame = (chunk.iloc[:, columns] if unused else chunk).set_axis(labels, axis=1)
        frame = frame if pending is None else pd.concat([pending, frame])
        is_empty, is_removed = _match_rows(frame, [""] * len(header)), np.zeros(len(frame), bool)
        for previous, end in pairwise([-1, *_find_repeated_headers(frame, header), len(frame)]):
            footer_start = _find_footer_start(frame, previous + 1 + np.flatnonzero(~is_empty[previous + 1 : end]))
            is_removed[max(footer_start, previous + 1) : end + 1] = True
        # Whether the last rows are a footer depends on the next chunk.
        end = len(frame) if next_chunk is None else max(0, footer_start - 2 * SAMPLE_ROWS)
        frame, pending, is_removed = frame.iloc[:end], frame.iloc[end:], is_removed[:end]
        removed_lines += frame.index[is_removed].tolist()
        empty_lines += frame.index[is_empty[:end] & ~is_removed].tolist()
        if end or next_chunk is None:
            yield (frame[~is_removed] if is_removed.any() else frame).reset_index(drop=True)
    report_lines(path, empty_lines, "every field is empty; read as missing values")
    report_lines(path, removed_lines, "skipped as a total, a note, a repeated header or empty rows after the data")


def _match_rows(frame: pd.DataFrame, texts: list[str]) -> Array:
    """Return a mask of the rows that equal `texts`. The first columns usually exclude every row."""
    is_match = np.ones(len(frame), bool)
    for column, text in enumerate(texts):
        values = frame.iloc[:, column] if is_match.all() else frame.iloc[:, column][is_match]
        stripped = values.str.strip(" \t\xa0\ufeff") if values.dtype == TEXT_DTYPE else values.map(to_text)
        is_match[is_match] = (stripped == text).to_numpy()
        if not is_match.any():
            break
    return is_match


def _find_repeated_headers(frame: pd.DataFrame, header: list[str]) -> Array:
    """A row of check boxes can equal the header, but not in a column of numbers or of many distinct values."""
    if (is_header := _match_rows(frame, header)).any():
        for name, (_, values) in zip(header, frame[~is_header].head(SAMPLE_ROWS).items()):
            texts = set(map(to_text, values))
            if not is_value(name) and (len(texts) > 5 or sum(map(is_value, texts)) > 1):
                return np.flatnonzero(is_header)
    return np.array([], int)


def _find_footer_start(frame: pd.DataFrame, indices: Array) -> int:
    """Return the index after the last row of data. `indices` are the table's rows that are not empty."""
    start, candidates = len(indices), {}
    for position in reversed(range(len(indices))[-SAMPLE_ROWS:]):
        texts = [to_text(value) for value in frame.iloc[indices[position], :SAMPLE_COLUMNS]]
        filled = list(filter(None, texts)) or [""]
        is_total = normalize_text(filled[0]).rstrip(":") in _TOTAL_LABELS
        if is_total or len(filled) == 1 < len(texts) or (not texts[-1] and not any(map(is_value, filled))):
            candidates[position] = texts, _is_total if is_total else _is_note
        else:
            data = frame.iloc[indices[: position + 1], :SAMPLE_COLUMNS] if candidates else frame
            start = min((key for key, (row, is_footer) in candidates.items() if is_footer(row, data)), default=start)
            break
    return indices[start - 1] + 1 if start else 0


def _is_total(row: list[str], data: pd.DataFrame) -> bool:
    """A total has a label that its column lacks, and either a sum or no value where `data` always has one."""
    label = next(filter(None, row))
    if _match_rows(data.iloc[:, [row.index(label)]], [label]).any():
        return False
    for text, (_, values) in zip(row, data.items()):
        texts, numbers = [to_text(value) for value in values.tail(SAMPLE_ROWS)], to_numbers(values)
        number, total = parse_number(text, "."), np.nansum(numbers)
        # `data` may be only the last chunk, whose sum is smaller.
        is_sum = abs(number - total) < 0.01 * abs(total) or number > np.nansum(abs(numbers)) > 0
        if is_sum or (not text and all(texts)) or (text == label and are_values(texts)):
            return True
    return False


def _is_note(row: list[str], data: pd.DataFrame) -> bool:
    """A note is a horizontal rule, or prose alone in a first column of numbers, dates or shorter labels."""
    text, texts = row[0], [to_text(value) for value in data.iloc[-SAMPLE_ROWS:, 0]]
    word_count, max_word_count = len(text.split()), max(len(each.split()) for each in texts)
    is_prose = word_count > max_word_count + (0 if re.search(r"^\W|: |\.$", text) else 2) and max_word_count <= 3
    is_misplaced = (word_count > 1 and are_values(texts)) or is_prose
    return not any(row[1:]) and not is_value(text) and (is_misplaced or bool(re.fullmatch(r"[-=_*`]{3,}", text)))
