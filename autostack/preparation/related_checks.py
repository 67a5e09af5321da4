"""What a fit reports about each related table: how it is linked, and what could make its features wrong."""

from collections.abc import Iterator

import numpy as np

from autostack.errors import InputError, format_names
from autostack.inference.links import Link
from autostack.inference.related_features import get_sample
from autostack.related.joining import make_duplicate_error
from autostack.related.relation import Relation, TimeColumn
from autostack.related.schema import check_key_notation

_MIN_MATCH_SHARE, _MIN_EXPECTED_SHARE, _MAX_JOIN_GROWTH = 0.01, 0.2, 20


def check_link(link: Link, time: TimeColumn | None, cutoff: TimeColumn | None) -> list[str]:
    """Return warnings, or raise `InputError` if the link cannot be used."""
    return [*_check_keys(link), *_check_time(link, time, cutoff)]


def _check_keys(link: Link) -> Iterator[str]:
    name, keys, link_keys = (
        link.table.name,
        link.table.get_keys(*link.pairs.values()),
        link.target.get_keys(*link.pairs),
    )
    check_key_notation(name, list(link.pairs.values()), keys, link_keys)
    codes = keys.find_codes(link_keys)
    match_share, own_share = np.mean(codes >= 0), np.mean(link_keys.find_codes(keys) >= 0)
    # Rare events match few rows of the other table, but most of their own rows have a match.
    if match_share < _MIN_EXPECTED_SHARE and own_share < 0.5:
        text = (
            f"Only {match_share:.1%} of the rows of {link.target_label} have a key in the related table {name!r}: "
            f"its {format_names(link.pairs)} has {format_names(link_keys.texts[:3])}, and {name!r} has "
            f"{format_names(keys.texts[:3])}."
        )
        if match_share < _MIN_MATCH_SHARE:
            raise InputError(text)
        yield text
    if link.is_parent or link.time_name or not link.pairs:
        return
    if link.table.is_nearly_unique(*link.pairs.values()):
        if not link.is_target_unique:
            raise make_duplicate_error(name, str(link.conflicting_key))
        yield (
            f"The related table {name!r} has a few duplicate keys, such as {link.conflicting_key!r}, "
            "so it is aggregated instead of joined."
        )
    elif (pair_count := keys.counts[codes[codes >= 0]].sum()) > _MAX_JOIN_GROWTH * max(len(codes), len(keys.codes)):
        yield (
            f"The related table {name!r} and {link.target_label} are many-to-many by {format_names(link.pairs)}: a "
            f"join would have {pair_count:,} rows. It is aggregated instead. If it needs a further key, name that."
        )


def _check_time(link: Link, time: TimeColumn | None, cutoff: TimeColumn | None) -> Iterator[str]:
    name = link.table.name
    if not time:
        is_safe = link.is_parent or (link.via and link.is_target_unique) or link.related.time_column is False
        if cutoff and not is_safe and not any(map(link.table.is_time, link.pairs.values())):
            yield f"The related table {name!r} has no time column, so rows after {cutoff.spec.name!r} are read too."
        return
    if not cutoff:
        yield (
            f"The related table {name!r} has times in {time.spec.name!r}, and the main table has none, so every row of "
            f"it is read. Rows from after a label was known would leak it: remove them, or pass --time-column."
        )
        return
    if type(time.spec) is not type(cutoff.spec):
        raise InputError(
            f"One of {cutoff.spec.name!r} and the time column {time.spec.name!r} of the related table {name!r} has "
            "dates, and the other has numbers. Convert one, or pass --kind COL=date."
        )
    times, cutoffs = time.parse_times(get_sample(link.table)), cutoff.parse_times(get_sample(link.main))
    if not link.is_parent and (share := np.mean(np.isnan(times))):
        yield f"{share:.1%} of the related table {name!r} has no time in {time.spec.name!r}, and is not read."
    if not np.isfinite(cutoffs).any() or not (times < np.nanmax(cutoffs)).any():
        raise InputError(
            f"No {time.spec.name!r} of the related table {name!r} is before any {cutoff.spec.name!r}. Pass the right "
            "--time-column; or, to read all of its rows, --related FILE:KEY: or Related(frame, time_column=False)."
        )


def describe_link(link: Link, relation: Relation | None, cutoff: TimeColumn | None) -> str:
    keys = [name if name == own_name else f"{name}={own_name}" for name, own_name in link.pairs.items()]
    text = f"Related table {link.table.name!r}: {'joined' if link.is_parent else 'aggregated'}"
    text += f" to {link.target_label}" * bool(link.via) + f" by {format_names(keys)}" * bool(keys)
    if not relation:
        return f"{text}; no feature of it is used."
    if relation.time and cutoff:
        text += f", where {relation.time.spec.name!r} is before {cutoff.spec.name!r}"
    count = len(relation.features)
    need = "It is saved with the model" if relation.saved_rows else "Pass it to predict too"
    return f"{text}; {count} feature{'s' * (count != 1)}. {need}."
