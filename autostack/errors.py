"""Errors and warnings about the user's input. Their messages never contain a password."""

import re
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from urllib.parse import unquote

# The group that matches is a password: after a URI's user name, in an address without a scheme, or in a query.
_PASSWORD = re.compile(
    r"://[^\s:/]*:(\S{1,4096}|(?!\d+\b)[^\n@]{1,256})@"
    r"|(?<=\w):(?!//)([^\s:]{1,256})@[\w.-]+:\d|[?&;](?i:password|pwd|token)=([^\s&;]+)"
)
_MASK, _MIN_MASKED_LENGTH, _MAX_ERROR_LENGTH = "***", 4, 300


def mask_passwords(text: str, uri: str = "") -> str:
    """Mask the password of each URI in `text`. That of `uri` is masked also where a library quotes only part of it."""
    for password in (match[match.lastindex or 0] for match in _PASSWORD.finditer(uri)):
        for part in (password, unquote(password), *re.split(r"[@/:#?]", password)):
            text = text.replace(part, _MASK) if len(part) >= _MIN_MASKED_LENGTH else text
    return _PASSWORD.sub(_mask_match, text)


def _mask_match(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + _MASK + match.string[end : match.end()]


def format_error(error: BaseException, uri: str = "") -> str:
    """Return a library's error as one short line. It is masked first, since a truncated URI would not be recognized."""
    return " ".join(mask_passwords(str(error), uri).split())[:_MAX_ERROR_LENGTH] or type(error).__name__


class InputError(ValueError):
    """An invalid file, column, option or recipe. The message names it."""

    def __init__(self, message: str) -> None:
        super().__init__(mask_passwords(message))


class AutoStackWarning(UserWarning):
    """A problem with the data or the fit that does not stop it."""


def emit_warning(text: str) -> None:
    warnings.warn(mask_passwords(text), AutoStackWarning, stacklevel=3)


def format_names(names: Iterable[object], max_count: int = 12) -> str:
    texts = [repr(name) for name in names]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")


def make_unknown_name_error(noun: str, name: object, known_names: Iterable[str]) -> InputError:
    known_names = list(known_names)
    matches = get_close_matches(str(name), known_names, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return InputError(f"There is no {noun} {name!r}.{hint} Choose from {format_names(known_names, 24)}.")
