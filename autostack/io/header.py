"""Finding a table's column names, and the line where its rows start."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise, zip_longest
from pathlib import Path

import numpy as np

from autostack.errors import InputError, emit_warning, format_names
from autostack.parsing.dates import parse_date
from autostack.parsing.numbers import is_missing_marker, match_number, parse_number
from autostack.parsing.values import to_text

HEAD_ROWS, SAMPLE_ROWS, SAMPLE_COLUMNS = 200, 30, 100
_NO_HEADER_ADVICE = "If the file has no header, pass --no-header (header=False in read_table)"


def is_value(text: str) -> bool:
    """Return whether `text` is a number, a bound such as `<5`, or a date."""
    return match_number(text.strip().lstrip("<>=≤≥~ ")) is not None or not np.isnan(parse_date(text.strip()))


def are_values(texts: Iterable[str]) -> bool:
    """Return whether most of the non-missing `texts` are numbers or dates."""
    present = [text for text in texts if not is_missing_marker(text)]
    return sum(map(is_value, present)) > 0.7 * len(present)


def report_lines(path: Path, line_numbers: Sequence[int], action: str) -> None:
    """Warn that `action` was applied to the ascending `line_numbers`, if there are any."""
    if len(line_numbers):
        runs = np.split(np.asarray(line_numbers), np.flatnonzero(np.diff(line_numbers) > 1) + 1)
        ranges = format_names(f"{run[0]}-{run[-1]}" if len(run) > 1 else int(run[0]) for run in runs).replace("'", "")
        emit_warning(f"{path}, line{'s' * (len(line_numbers) > 1)} {ranges}: {action}.")


def read_header(path: Path, head: Mapping[int, Sequence[str]], has_header: bool) -> tuple[list[str], int]:
    """Return the names and the number of lines above the data. `head` has the first rows, by their last line."""
    lines = [line for line, row in head.items() if any(map(str.strip, row))]
    rows = [head[line] for line in lines]
    if not rows:
        raise InputError("it is empty")
    if not has_header:
        blank_lines = [0, *(line for line in head if line < lines[0])]
        return [f"column_{index + 1}" for index in range(max(map(len, rows)))], blank_lines[-1]
    index = _find_header_index(rows)
    names, *body = ([to_text(field) for field in row[:SAMPLE_COLUMNS]] for row in rows[index : index + SAMPLE_ROWS])
    description_count = _count_description_rows(body)
    _check_names(path, lines[index], names, body[description_count:])
    line_offset = lines[index + description_count]
    report_lines(path, range(1, lines[index - 1] + 1 if index else 0), "skipped as a title above the header")
    report_lines(path, range(lines[index] + 1, line_offset + 1), "skipped as units or descriptions below the header")
    return [to_text(name) for name in rows[index]], line_offset


def _find_header_index(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the first row that names most of the columns in use."""
    filled = [{column for column, field in enumerate(row) if field.strip()} for row in rows]
    used = {column for column, count in Counter(chain(*filled)).items() if count >= 0.3 * len(rows)}
    for index, (row, next_row) in enumerate(pairwise([*rows, []])):
        name_count, is_comment = len(filled[index] & used), row[0].startswith("# ")
        has_unnamed_index = len(used) == 2 and filled[index] == {1}
        if (name_count <= 0.5 * len(used) and not has_unnamed_index) or (is_comment and len(used) == 1):
            continue
        # A comment, or a row that labels groups of columns, is followed by a row of names.
        body = rows[index + 2 : index + 7]
        is_partial = name_count < len(used) - 1 and body and all(any(map(is_value, each)) for each in body)
        if not (is_comment or is_partial) or any(map(is_value, next_row)):
            return index
    return 0


def _count_description_rows(rows: list[list[str]]) -> int:
    """Return the number of leading rows that describe the columns: units, or the questions of a survey export."""
    for index, row in enumerate(rows[:2]):
        if row[-1].startswith('{"ImportId"'):  # the last header row of a Qualtrics export
            return index + 1
    if len(rows) < 3 or any(map(is_value, rows[0])):
        return 0
    columns = [(text, texts) for text, *texts in zip_longest(*rows, fillvalue="") if not is_missing_marker(text)]
    value_count = sum(are_values(texts) for _, texts in columns)
    is_units = value_count == len(columns) and (value_count > 1 or (value_count == 1 and len(rows[0]) > 2))
    is_questions = value_count > 1 and len({text for text, _ in columns}) == len(rows[0])
    return int((is_units or is_questions) and not any(text in texts for text, texts in columns))


def _check_names(path: Path, line: int, names: list[str], rows: list[list[str]]) -> None:
    """Reject a header that is a row of data, and warn about one that may be. Years and wavelengths are valid names."""
    columns = [(name, texts) for name, *texts in zip_longest(names, *rows, fillvalue="") if not is_missing_marker(name)]
    if any(not is_value(name) and are_values(texts) for name, texts in columns):
        return
    values = [name for name, texts in columns if is_value(name) and are_values(texts)]
    levels = [texts for name, texts in columns if name in texts and name not in values]
    steps = np.diff([parse_number(name, ".") if match_number(name) else parse_date(name) for name in values])
    is_ascending = all(steps > 0) or not any(map(match_number, values))
    summary = f"({', '.join(names[:4])}). {_NO_HEADER_ADVICE}"
    is_axis = (is_ascending or all(steps < 0)) and (len(values) >= 5 or set(abs(steps)) == {1} or values == ["0"])
    if values and (levels or (not (is_ascending or is_axis) and any("." in name or "," in name for name in values))):
        raise InputError(f"line {line} contains values, not names {summary}")
    if (values and not is_axis) or 2 * sum(len(set(texts) - {""}) > 1 for texts in levels) > len(columns):
        report_lines(path, [line], f"read as the header, though it resembles a row of data {summary}")
