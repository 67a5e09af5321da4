"""Atomic file replacement: a failed write leaves the existing file unchanged."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autostack.errors import InputError
from autostack.utils.paths import resolve_path

_DESCRIPTOR_DIRECTORIES = (Path("/dev"), Path("/dev/fd"))  # /dev/stdout may link to a regular file that is open


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content is written to `path` and synced to disk unless the block raises.

    A symlink is followed, an existing file keeps its mode and owner, and a FIFO or device receives a copy.
    An `OSError` names `path`, not the temporary file.
    """
    if (path := resolve_path(path)).is_dir():
        raise InputError(f"{path} is a directory; name a file to write.")
    is_stream = path.exists() and (not path.is_file() or path.parent in _DESCRIPTOR_DIRECTORIES)
    target = Path(os.path.realpath(path))
    directory = Path(tempfile.gettempdir()) if is_stream else target.parent
    temporary_path = directory / f".tmp-{secrets.token_hex(4)}-{path.name[-50:]}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        temporary_path.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        yield temporary_path
        if is_stream:
            with temporary_path.open("rb") as source, path.open("ab") as sink:
                shutil.copyfileobj(source, sink)
        else:
            _replace_file(temporary_path, target)
    except OSError as error:
        if error.filename and os.fspath(error.filename) != str(temporary_path):
            raise
        raise OSError(error.errno, os.strerror(error.errno) if error.errno else str(error), str(path)) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _replace_file(source: Path, target: Path) -> None:
    with source.open("r+b") as file:
        os.fsync(file.fileno())
    if target.exists():
        status = target.stat()
        with suppress(OSError, AttributeError):  # it may require privileges, and Windows has no chown
            os.chown(source, status.st_uid, status.st_gid)
        source.chmod(stat.S_IMODE(status.st_mode))
    source.replace(target)
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
