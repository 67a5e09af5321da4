"""Which lines of a file are names, data, or neither."""

import csv
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, run_cli_json

from autostack import InputError, read_table
from autostack.io import delimited, streams
from autostack.io.files import read_raw_table
from autostack.parsing.parser import ReadOptions

BODY = "".join(f"{['red', 'green', 'blue'][n % 3]},{n % 4},{n}\n" for n in range(30))
TABLE = "c,x1,x2\n" + BODY


def read_text(text, **options):
    """Return the names, the rows, and each warning's line numbers."""
    Path("t.csv").write_text(text, encoding="utf-8")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame = read_raw_table("t.csv", ReadOptions(**options))
    locations = [str(each.message).removeprefix("t.csv, ").partition(":")[0] for each in caught]
    return list(frame), frame.to_numpy().tolist(), locations


@pytest.mark.parametrize(
    ("text", "expected_warnings"),
    [
        ("c,x1,x2\nblue,1,1\n,,\nred,3,3\nlight blue,,\n", ["line 3"]),
        ("c,x1,x2\n,,\nblue,1,1\n,,\nSt. Louis,,\n", ["lines 2, 4"]),
        ("age,Email,Phone,buys\n31,Email,Phone,yes\n40,,Phone,no\n52,Email,Phone,no\n", []),
        ("Email,Phone\nEmail,Phone\n,Phone\nEmail,\nEmail,Phone\n", []),
        (TABLE + "Total,2,17\n", []),
        ("c,x1,x2\nTotal,1,1\n" + BODY + "Total,,1\n", []),
        ("c,x1,x2\nred,refused,unclear\n" + BODY, []),
        ("a,b\n<5,<1\n6,2\n7,3\n8,4\n", []),
        ("review,y\ngood,\nbad,\nIt broke after a week of use.,\n", []),
        ("# of rooms,price\n1,2\n3,4\n", []),
        ("country,2019,2020\nPeru,1.5,2.5\nChad,3.5,4.5\n", []),
        ("0,1,2\n1,0,0\n0,1,2.5\n", []),
        ("x\n1\n\n3\n", ["line 3"]),
    ],
)
def test_data_rows_are_never_removed(text, expected_warnings):
    names, *rows = [line.split(",") for line in text.splitlines()]
    assert read_text(text) == (names, rows, expected_warnings)


@pytest.mark.parametrize(
    ("text", "expected_warnings"),
    [
        ("Sales report\n\n" + TABLE, ["line 1"]),
        ("# Source: a, b, c\n# Exported today\n" + TABLE, ["lines 1-2"]),
        ("c,x1,x2\n,kg,m\n" + BODY, ["line 2"]),
        ("c,x1,x2\nWhich color?,How many?,How old?\n" + BODY, ["line 2"]),
        ('c,x1,x2\n"Which\ncolor?",1 to 4,Age\n' + ",".join(['{"ImportId":"QID1"}'] * 3) + "\n" + BODY, ["lines 2-4"]),
        ((TABLE + "Total,,435\n---\nFigures are provisional.\n").replace(",", "\t"), ["lines 32-34"]),
        (TABLE + "\nTotal,43,435\nExported today, by Ann\n", ["lines 33-34"]),
        (TABLE + ",,\nSource: our own survey,,\n,,\n", ["lines 32-34"]),
        (TABLE[:26] + "\n# Second region\n\ufeffc,x1,x2\n" + TABLE[26:], ["lines 5-6"]),
        (TABLE.replace("\n", "\n\n") + "   \n", []),
    ],
)
def test_skipped_lines_are_reported(text, expected_warnings):
    assert read_text(text) == (["c", "x1", "x2"], [line.split(",") for line in BODY.splitlines()], expected_warnings)


@pytest.mark.parametrize("block_size", [50, 2**23])
def test_footer_line_numbers_count_blank_lines_and_multiline_fields(monkeypatch, block_size):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_size)
    _, rows, locations = read_text("c,x1,x2\n" + '"a\n\nb",1,2\n\n' * 70 + "Total,70,140\n" + ",,\n" * 300)
    assert (rows, locations) == ([["a\n\nb", "1", "2"]] * 70, ["lines 282-582"])


@pytest.mark.parametrize("seed", range(12))
def test_unquoted_tsv_keeps_every_row(monkeypatch, seed):
    monkeypatch.setattr(streams, "BLOCK_BYTES", [100, 2**23][seed % 2])
    rng = np.random.default_rng(seed)
    texts = ['"open', 'closed"', '5" nail', "plain, text", '"', "other"]
    rows = [[*rng.choice(texts, 2).tolist(), str(n), str(rng.choice(texts))] for n in range(40)]
    assert read_text("".join("\t".join(row) + "\n" for row in [list("abcd"), *rows])) == (list("abcd"), rows, [])


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quoted_fields_round_trip(monkeypatch, separator, quoting):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 200)
    texts = ['"open', "two\nlines", f"a{separator}b", f'"a"{separator}\nb', "\n", ""]
    table = pd.DataFrame(np.random.default_rng(0).choice(texts, (90, 3)), columns=list("abc")).assign(n="1")
    assert read_text(table.to_csv(sep=separator, quoting=quoting, index=False))[1] == table.to_numpy().tolist()


def test_two_unclosed_quotes_in_csv_do_not_merge_rows():
    with pytest.raises(InputError, match="quote in the row on line 3"):
        read_text('a,b\n1,x\n2,"open\n3,y\n4,"again\n')


@pytest.mark.parametrize(
    "text", ["31,red,1.5,yes\n44,red,2.5,yes\n", "31,red,45\n44,red,50\n", "5.1,3.5,1.4,a\n4.9,3.0,1.4,b\n"]
)
def test_headerless_file_requires_no_header_option(text):
    with pytest.raises(InputError, match="line 1 contains values.*--no-header"):
        read_text(text)
    assert read_text(text, header=False)[1:] == ([line.split(",") for line in text.splitlines()], [])
    assert list(read_table("t.csv", header=False))[:2] == ["column_1", "column_2"]
    assert run_cli_json("inspect", "t.csv", "--no-header")["rows"] == 2


@pytest.mark.parametrize("text", ["Ann,31,45000\nBob,44,52000\n", "low,yes\nhigh,no\nlow,yes\n"])
def test_header_that_may_be_data_is_reported(text):
    assert read_text(text)[2] == ["line 1"]


def test_repeated_names_are_numbered_and_rejected_as_target():
    names, rows, _ = read_text("Before,,After,,\nx,y,x,y,x (1)\n" + "1,2,3,4,5\n" * 9)
    assert (names, rows[0]) == (["x (2)", "y (1)", "x (3)", "y (2)", "x (1)"], list("12345"))
    stderr = run_cli("fit", "t.csv", "--target", "y", "--no-tracking", status=2, warning="t.csv").stderr
    assert "'y' is used more than once" in stderr and "Error" in stderr


@pytest.mark.parametrize("row_count", [0, 40])
def test_line_limit_counts_characters_on_both_sides_of_a_block_boundary(monkeypatch, row_count):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 500)
    monkeypatch.setattr(delimited, "_HEAD_CHARACTERS", 100)
    monkeypatch.setattr(delimited, "MAX_LINE_CHARACTERS", 1000)
    prefix = "a,b\n" + "1,2\n" * row_count
    assert len(read_text(prefix + "1," + "x" * 998 + "\n")[1]) == row_count + 1
    with pytest.raises(InputError, match="characters in a line: 1,001"):
        read_text(prefix + "1," + "x" * 999 + "\n")
