"""The months of a season, from the ways in which people name them."""

import re
from collections.abc import Iterable, Sequence

from ensketch_storage.errors import InputError

_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_INITIALS = "".join(name[0] for name in _NAMES)


def season_months(given: str | int | Iterable[str | int] | None) -> list[int] | None:
    """The months, from 1 to 12, in the order of the season's own year: [12, 1, 2] for "DJF"."""
    if given is None:
        return None
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    words = [word for item in items for word in re.split(r"[,+\s]+", str(item).lower()) if word]
    found = [_months(word) for word in words]
    if not (found and all(found)):
        raise InputError(
            'season must be the initials of consecutive months, such as "DJF" or "NDJFM", or '
            f"months by name or by number from 1 to 12, not {given!r}."
        )
    months = [month for each in found for month in each]
    first = months[0] if len(set(months)) == 12 else 1
    while 1 in months and len(set(months)) < 12 and (first - 2) % 12 + 1 in months:
        first = (first - 2) % 12 + 1
    return sorted(set(months), key=lambda month: (month - first) % 12)


def _months(word: str) -> list[int]:
    if word.isdecimal():
        return [int(word)] if 1 <= int(word) <= 12 else []
    named = [at for at, name in enumerate(_NAMES, 1) if len(word) > 2 and name.startswith(word)]
    starts = [at for at in range(12) if (2 * _INITIALS).startswith(word, at) and len(word) <= 12]
    if named or len(starts) != 1:
        return named
    return [(starts[0] + step) % 12 + 1 for step in range(len(word))]


def stretches(months: Sequence[int]) -> list[list[int]]:
    """The months in runs of consecutive ones."""
    runs: list[list[int]] = []
    for month in months:
        if not runs or month != runs[-1][-1] % 12 + 1:
            runs.append([])
        runs[-1].append(month)
    return runs


def season_name(months: Sequence[int]) -> str:
    """Such as "DJF", or "January, JJA"."""
    return ", ".join(
        "".join(_INITIALS[month - 1] for month in run).upper()
        if len(run) > 1
        else _NAMES[run[0] - 1].title()
        for run in stretches(months)
    )
