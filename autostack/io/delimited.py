"""Reading CSV and other delimited text as chunks of strings. Every line ending is read as a line feed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from autostack.errors import InputError
from autostack.io import streams
from autostack.io.header import HEAD_ROWS, is_value, read_header
from autostack.io.layout import clean_chunks
from autostack.parsing.parser import SEMICOLON_ATTRIBUTE, ReadOptions
from autostack.parsing.values import TEXT_DTYPE
from autostack.utils.limits import MAX_COLUMNS, MAX_FIELD_CHARACTERS, MAX_LINE_CHARACTERS, check_limit

_HEAD_CHARACTERS = 2**21
_HEADERLESS_PENALTY = 0.4
_UNCLOSED_TSV_FIELD = re.compile(r'(?<![^\t]) *+"(?:[^"\t\n]++|"")*+(?=[\t\n])')


def read_delimited(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    encoding = options.encoding or streams.detect_encoding(path)
    with io.TextIOWrapper(streams.open_bytes(path), encoding) as stream:
        text = _read_lines(stream, _HEAD_CHARACTERS)
    separator = _detect_separator(text)
    head = dict(islice(_read_rows(re.sub(r"\A(?i:sep)=.*", "", text), separator), HEAD_ROWS))
    check_limit(MAX_COLUMNS + 1, max(map(len, head.values()), default=0), "columns")
    names, line_offset = read_header(path, head, options.header)

    def read_body() -> Iterator[pd.DataFrame]:
        with io.TextIOWrapper(streams.open_bytes(path), encoding) as stream:
            first_line = 1 + len(list(islice(stream, line_offset)))
            for block, lines in _read_blocks(stream, separator, len(names), first_line):
                frame = _parse_block(block, lines, separator, len(names))
                longest = [
                    values.str.len().max() for _, values in frame.items() if values.nbytes > MAX_FIELD_CHARACTERS
                ]
                check_limit(MAX_FIELD_CHARACTERS, max(longest, default=0), "characters in a field")
                yield frame

    for chunk in clean_chunks(path, names, read_body):
        chunk.attrs[SEMICOLON_ATTRIBUTE] = separator == ";"
        yield chunk


def _read_lines(stream: io.TextIOWrapper, size: int) -> str:
    """Read `size` characters and the rest of the line, without a byte order mark or the DOS end-of-file marker."""
    block, rest = stream.read(size), stream.readline(MAX_LINE_CHARACTERS + 1)
    check_limit(
        MAX_LINE_CHARACTERS, len(block) - block.rfind("\n") - 1 + len(rest.rstrip("\n")), "characters in a line"
    )
    text = (block + rest).removeprefix("\ufeff").rstrip("\x1a")
    return text + "\n" if text[-1:] not in "\n" else text


def _read_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's last line, and its fields. A blank line has no fields."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_CHARACTERS))
    for row in (reader := csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)):
        yield reader.line_num, row if len(row) > 1 or "".join(row).strip() else []


def _detect_separator(head: str) -> str:
    """Return the separator that gives the most lines, and a header, the same field count."""
    if head[:4].lower() == "sep=":
        return head[4]
    lines = list(filter(None, re.sub(r'"[^"]*"', "_", head).split("\n", HEAD_ROWS)[:HEAD_ROWS]))
    scores = {mark: _score_rows([line.split(mark, MAX_COLUMNS) for line in lines]) for mark in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    if scores[best][0] > (_HEADERLESS_PENALTY if best == "," and "," not in lines[0] else 0):
        return best
    space_score, field_count = _score_rows([line.split(maxsplit=MAX_COLUMNS) for line in lines])
    return " " if space_score > 0.9 and field_count > 2 else "\t"


def _score_rows(rows: list[list[str]]) -> tuple[float, int]:
    """Return the share of rows with the most frequent field count, and that count."""
    [(field_count, row_count)] = Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(0, 0)]
    if 3 * row_count <= len(rows):
        return 0, field_count
    # Decimal commas also split the data rows evenly, but leave no row of names.
    full_rows = (row[:100] for row in rows[:30] if len(row) >= max(2, field_count - 1))
    has_header = any(2 * sum(map(is_value, row)) < len(row) for row in full_rows)
    return row_count / len(rows) * (1 if has_header else _HEADERLESS_PENALTY), field_count


def _compile_row_pattern(separator: str, column_count: int) -> re.Pattern[str]:
    """Return a pattern for any number of rows in which every quote that opens a field is closed."""
    mark = re.escape(separator)

    def build_row(quoted_field: str) -> str:
        field = rf'(?:{quoted_field}|(?! *+")[^{mark}\n]*+)'
        fields = rf'(?:"[^"\t\n]*+"(?!")[^{mark}\n]*+|(?:[^"\n]*{mark})?+{field})'  # shortcuts for the usual cases
        return rf"{fields}(?:{mark}{fields})*+\n"

    row = build_row(rf' *+"(?:[^"\n]++|"")*+"[^{mark}\n]*+| *+"(?:[^"]++|"")*+" *(?=[{mark}\n])')
    if separator == "\t" and column_count > 1:
        # TSV is often written without quoting, so a quote never joins the fields or lines of complete rows.
        line = rf"(?:[^\t\n]*+\t){{{column_count - 1}}}[^\t\n]*+\n"
        row = build_row(r' *+"(?:[^"\t\n]++|"")*+"[^\t\n]*+') + rf"|(?!{line}\n*+(?:{line}|\Z)){row}"
    return re.compile(f"(?:{row})*+")


def _read_blocks(stream: io.TextIOWrapper, separator: str, column_count: int, line: int) -> Iterator[tuple[str, range]]:
    """Yield at least one block of whole rows, with its line numbers. `line` is the number of the first."""
    row_pattern, text, is_last = _compile_row_pattern(separator, column_count), "", False
    size = streams.BLOCK_BYTES * min(4, 1 + column_count // 300)  # a block has a fixed cost per column
    while not is_last:
        block = _read_lines(stream, size)
        text, is_last, parts, start = text + block, len(block) < size - 1, [], 0
        while True:
            end = match.end() if '"' in text and (match := row_pattern.match(text, start)) else len(text)
            parts.append(text[start:end])
            if end == len(text) or (not is_last and len(text) - end < 2 * MAX_FIELD_CHARACTERS):
                break  # the next block may close the quote
            start = text.index("\n", end) + 1
            if separator != "\t" or not text.count("\t", end, start) == column_count - 1 > 0:
                line += text.count("\n", 0, end)
                raise InputError(f"a quote in the row on line {line} is not closed at the end of its field")
            parts.append(
                _UNCLOSED_TSV_FIELD.sub(lambda field: '"' + field[0].replace('"', '""') + '"', text[end:start])
            )
        block, text = "".join(parts), text[end:]
        yield block, range(line, line := line + block.count("\n"))


def _parse_block(text: str, lines: range, separator: str, column_count: int) -> pd.DataFrame:
    """Return rows indexed by their last line. Arrow, the fast path, requires unpadded quotes and complete rows."""
    if separator == " " or f'{separator} "' in text or (column_count == 1 and "\n\n" in f"\n{text}"):
        return _parse_irregular_block(text, lines, separator, column_count)
    names = [str(index) for index in range(column_count)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**22, len(text) // 2) + 2**18),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return _parse_irregular_block(text, lines, separator, column_count)
    index = pd.Index(lines)
    if len(index) > len(table):  # Arrow skips blank lines, and a field may span several
        index = index[np.fromiter(map(bool, text.split("\n")), bool, len(lines))]
        multiline = [each for each in table if any(b"\n" in bytes(chunk.buffers()[2]) for chunk in each.chunks)]
        line_counts = sum(
            (pc.count_substring_regex(each, "\n+").to_numpy() for each in multiline), np.ones(len(table), int)
        )
        index = index[np.cumsum(line_counts) - 1]
    return table.to_pandas(types_mapper=lambda _: TEXT_DTYPE).set_axis(index)


def _parse_irregular_block(text: str, lines: range, separator: str, column_count: int) -> pd.DataFrame:
    rows = {}
    for line_count, row in _read_rows(text, separator):
        if any(field.strip() for field in row[column_count:]):
            counts = f"line {lines[line_count - 1]} has {len(row)} fields, and the header has {column_count}"
            raise InputError(f"{counts}. Quote any field that contains {separator!r}")
        if row or column_count == 1:  # in a single column, a blank line is a missing value
            rows[lines[line_count - 1]] = row[:column_count] + [""] * (column_count - len(row))
    return pd.DataFrame(list(rows.values()), np.fromiter(rows, int), range(column_count), dtype=TEXT_DTYPE)
