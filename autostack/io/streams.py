"""Decompressing and decoding a file as a stream."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa

from autostack.errors import InputError, format_names
from autostack.utils.limits import MAX_UNCOMPRESSED_BYTES, check_limit

BLOCK_BYTES = 2**23
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030", "cp949", "cp932"]


def _open_zip_member(path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise InputError(f"the archive must contain one table, and contains {format_names(names) or 'none'}")
    get_format(Path(f"{names[0]}.zip"))
    return archive.open(names[0])


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, "zstd")),
    ".zip": _open_zip_member,
}
_BINARY_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx"}
_UNSUPPORTED_SUFFIXES = (
    ".json .jsonl .ndjson .xml .html .arff .dta .sav .sas7bdat .xpt .rds .rdata .mat .xls .xlsb .ods .feather .arrow "
    ".orc .avro .h5 .hdf5 .npy .npz .pkl .pickle .db .sqlite .tar .tgz .7z .rar .pdf"
)


def get_format(path: Path) -> str:
    """Return `parquet`, `xlsx` or `text`, by the suffix of `path`. Only text may be compressed."""
    is_compressed = path.suffix.lower() in _DECOMPRESSORS
    suffix = (Path(path.stem) if is_compressed else path).suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES.split() or (is_compressed and suffix in _BINARY_FORMATS):
        name = suffix + path.suffix * is_compressed
        raise InputError(f"The format {name} is not supported. Use CSV, TSV, Parquet or xlsx.")
    return _BINARY_FORMATS.get(suffix, "text")


def open_bytes(path: Path) -> IO[bytes]:
    open_compressed = _DECOMPRESSORS.get(path.suffix.lower())
    return open_compressed(path) if open_compressed else path.open("rb")


def check_byte_count(byte_count: int) -> None:
    check_limit(MAX_UNCOMPRESSED_BYTES, byte_count, "uncompressed bytes")


def check_archive_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_byte_count(sum(entry.file_size for entry in archive.infolist()))


def check_file_size(path: Path) -> None:
    """A compressed file is measured in a streaming pass, so rejecting it takes constant memory."""
    check_byte_count(path.stat().st_size)
    if path.suffix.lower() == ".zip":
        check_archive_size(path)
    elif path.suffix.lower() in _DECOMPRESSORS:
        byte_count = 0
        with open_bytes(path) as stream:
            while block := stream.read(2**17):
                check_byte_count(byte_count := byte_count + len(block))


def detect_encoding(path: Path) -> str:
    """Sample the first distinct fields that are not ASCII, since ASCII does not distinguish the encodings."""
    with open_bytes(path) as stream:
        while (block := stream.read(2**17) + stream.readline(2**20)) and block.isascii():
            pass
    sample = b" ".join(dict.fromkeys(field for field in re.split(rb"[\t\n,;]", block) if not field.isascii()))
    if not (encoding := chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]):
        raise InputError("its encoding was not detected. Pass --encoding")
    return encoding
