"""Paths as users write them."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from autostack.errors import InputError

# One letter is a Windows drive. One slash is enough, since `Path` collapses `//`.
_URI_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`, convert a `file:` URI to its path, and refuse other URIs. A relative path stays relative."""
    text = os.fspath(path)
    if not _URI_SCHEME.match(text):
        return Path(os.path.expanduser(text))
    from urllib.request import url2pathname

    uri = urlsplit(text)
    if uri.scheme != "file" or uri.netloc not in ("", "localhost"):
        raise InputError(f"{text} is a URI that is not on this machine; pass a local path.")
    return Path(url2pathname(uri.path))
