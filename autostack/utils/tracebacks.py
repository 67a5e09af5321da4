"""The part of a traceback that lies in the user's own code."""

import sysconfig
import traceback
from pathlib import Path

_LIBRARY_PATHS = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
    "<frozen",
)


def format_user_traceback(error: BaseException) -> str:
    """Return indented lines, each after a newline, or no text if the error never passed through user code."""
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_LIBRARY_PATHS)
    ]
    lines = [f'\n  File "{each.filename}", line {each.lineno}, in {each.name}\n    {each.line}' for each in frames]
    return "".join(lines)
