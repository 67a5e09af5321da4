import errno
import os
import stat
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from autostack import InputError, read_table
from autostack.io.writing import write_table
from autostack.utils.atomic import replace_atomically

TABLE = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
CSV_TEXT = "a,b\n1,x\n2,y\n"


def test_symlink_is_followed_and_mode_is_kept():
    Path("target").touch(0o600)
    Path("link.csv").symlink_to("target")
    write_table(TABLE, Path("link.csv"))
    assert Path("link.csv").is_symlink()
    assert (Path("target").read_text(), stat.S_IMODE(Path("target").stat().st_mode)) == (CSV_TEXT, 0o600)


def test_fifo_is_written_through():
    os.mkfifo("pipe.csv")
    with open(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_table(TABLE, Path("pipe.csv"))
        assert (reader.read(), Path("pipe.csv").is_fifo()) == (CSV_TEXT, True)


def test_file_is_synced_before_rename_and_directory_after(monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append((os.fstat(descriptor).st_ino, Path("o").exists())))
    write_table(TABLE, Path("o"))
    assert calls == [(Path("o").stat().st_ino, False), (Path().stat().st_ino, True)]


@pytest.mark.parametrize("names_file", [False, True])
def test_failed_write_names_output_path_and_removes_temporary_file(names_file):
    with pytest.raises(OSError, match="File too large: 'o.csv'"), replace_atomically(Path("o.csv")) as temporary_path:
        raise OSError(errno.EFBIG, "Error writing bytes", str(temporary_path) if names_file else None)
    assert not os.listdir()


def test_tilde_is_home_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_table(TABLE, Path("~/o.csv"))
    assert Path("home/o.csv").read_text() == CSV_TEXT
    pd.testing.assert_frame_equal(read_table("~/o.csv"), TABLE)


@pytest.mark.parametrize(
    "suffix", [".csv.zst", ".CSV.ZST", ".tsv.gz", ".csv.bz2", ".csv.xz", ".csv.zip", ".pq", ".xlsx"]
)
def test_output_formats_round_trip(suffix):
    write_table(TABLE, Path(f"o{suffix}"))
    pd.testing.assert_frame_equal(read_table(f"o{suffix}"), TABLE)


def test_workbook_stores_ids_exactly():
    ids = [2**62 + 1, 2**62 + 2, Decimal(10**19 + 1), "#REF!", "=1+1", pd.Timestamp("2024-01-01T08:00+02:00")]
    write_table(pd.DataFrame({"id": ids}), Path("o.xlsx"))
    cells = openpyxl.load_workbook("o.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(str(each), "s") for each in ids]


@pytest.mark.parametrize(
    ("value", "name", "pattern"),
    [
        ("a\x1bb", "o.xlsx", r"control character in 'a\\x1bb'"),
        pytest.param("a" * 40_000, "o.xlsx", "Too many characters", id="long"),
        ("a", "o.json", "format .json is not supported"),
    ],
)
def test_unwritable_output_is_rejected(value, name, pattern):
    with pytest.raises(InputError, match=pattern):
        write_table(pd.DataFrame({"id": [value]}), Path(name))
    assert not os.listdir()
