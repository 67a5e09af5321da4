"""The loader module of a logged model. It is copied beside an archive of the autostack that logged the model."""

import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from packaging.version import Version


def _load_pyfunc(path: str) -> Any:
    """An installed autostack is used unless it is older than the archive, which would otherwise shadow it."""
    (archive,) = Path(__file__).parent.glob("autostack-*.zip")
    try:
        if Version(version("autostack")) < Version(archive.stem.removeprefix("autostack-")):
            sys.path.insert(0, str(archive))
    except PackageNotFoundError:
        sys.path.append(str(archive))
    from autostack.tracking import serving

    return serving._load_pyfunc(path)
