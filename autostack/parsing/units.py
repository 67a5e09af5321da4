"""The units and currencies that accompany numbers."""

import re
from collections import Counter
from functools import lru_cache

CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|INR|JPY|Rs\.?)"
DURATION_UNIT = "h:mm:ss"
_CURRENCY_UNIT = re.compile(CURRENCY, re.IGNORECASE)
_ALIASES = {"usd": "$", "us$": "$", "eur": "€", "euro": "€", "gbp": "£", "inr": "₹", "rs": "₹", "jpy": "¥"}
_ALIASES |= {"percent": "%", "pct": "%"}
_CASE_SENSITIVE = re.compile(r"[bB]|[mM](?:W|Wh|V|J|Hz|Pa)?")  # milli or mega; a footnote flag or billion
_MULTIPLIERS = frozenset({"k", "m", "M", "B", "bn", "mn", "thousand", "million", "billion", "lakh", "cr", "crore"})
_SCALE_UNITS = _MULTIPLIERS.union(
    {"kb", "mb", "gb", "tb", "mg", "g", "kg", "t", "lb", "oz", "mm", "cm", "km", "mi", "ft", "in", "ml", "l"},
    {"°c", "°f", "%", "ms", "s", "sec", "min", "h", "hr", "day", "week", "month", "year"},
)


@lru_cache(1024)
def normalize_unit(prefix: str | None, suffix: str | None) -> str:
    """Return one name for all spellings of the text around a number: `USD` and `$`, or `Lbs.` and `lb`."""
    names = []
    for text in (prefix or "", suffix or ""):
        name = re.sub(r"[+*. ]", "", text)
        name = name if _CASE_SENSITIVE.fullmatch(name) else name.casefold()
        name = name.removesuffix("s") if len(name) > 2 else name
        names.append(_ALIASES.get(name, name))
    return " ".join(dict.fromkeys(filter(None, names)))


def is_currency(unit: str) -> bool:
    return _CURRENCY_UNIT.fullmatch(unit) is not None


def choose_unit(row_counts: Counter[str]) -> str:
    """Return a column's unit, which bare numbers share. It is empty if most numbers are bare, except for a currency."""
    unit = max(filter(None, row_counts), key=row_counts.__getitem__, default="")
    return unit if is_currency(unit) or row_counts[unit] >= row_counts[""] else ""


def have_several_scales(row_counts: Counter[str]) -> bool:
    """Return whether the numbers are not comparable: `kg` and `g`, `$` and `€`, `950` and `1.2k`, or `7` and `7A`."""
    scales = {unit for unit in row_counts if all(part in _SCALE_UNITS or is_currency(part) for part in unit.split(" "))}
    unit = choose_unit(row_counts)
    is_suffix = (len(unit) == 1 and unit.isalpha()) or any(each.split()[-1] in _MULTIPLIERS for each in scales)
    return len(scales) > 1 or (is_suffix and row_counts[""] > 0)
