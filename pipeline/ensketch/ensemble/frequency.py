"""Samples of one ensemble are equally far apart: a daily value is not a monthly mean."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble.parts import Part
from ensketch_storage.errors import InputError

_LEEWAY = 1.15  # months have 28 to 31 days


def require_one_frequency(parts: Sequence[Part], labels: Sequence[str], averaged: bool) -> None:
    """Raises if files or members, named by `labels`, are sampled at different steps.

    Members that are to be `averaged` may differ from one another.
    """
    if averaged:
        members = defaultdict(list)
        for part, label in zip(parts, labels, strict=True):
            members[label].append(part)
        for label, own in members.items():
            require_one_frequency(own, [label] * len(own), False)
        return
    if len(parts) == 1:
        return
    days: dict[str, NDArray[np.float64]] = {}
    runs = defaultdict(list)
    for part, label in zip(parts, labels, strict=True):
        if part.step.role == "time" and (clock := part.step.stored) and clock.calendar:
            days[part.source.name] = clock.elapsed
            runs[label].append(part.source.name)
    steps = {name: _step(own) for name, own in days.items()}
    _require_alike(steps.items())
    _require_alike(
        (names[0], _step(np.concatenate([days[name] for name in names]))) for names in runs.values()
    )
    # Processing leaves this attribute stale, so it counts only where the times are too few.
    stated = {str(p.source.attrs.get("frequency", "")): p.source.name for p in parts}
    stated.pop("", None)
    if len({text.lower()[:3] for text in stated}) > 1 and not all(steps.values()):
        a, b = min(stated), max(stated)
        raise _mixed(f"{stated[a]} states {a!r}, and {stated[b]} {b!r}")


def require_same_step(days: Mapping[str, NDArray[np.float64]]) -> None:
    """Raises if these named sets of times, in days, are sampled at different steps."""
    _require_alike((name, _step(own)) for name, own in days.items())


def _step(days: NDArray[np.float64]) -> float | None:
    """The days between most samples, or None if they are too few or too uneven to have a step."""
    gaps = np.sort(np.diff(np.unique(days)))
    if len(gaps) < 2:
        return None
    usual = float(gaps[len(gaps) // 2])
    regular = (gaps > usual / _LEEWAY) & (gaps < usual * _LEEWAY)
    return usual if regular.mean() > 0.6 and gaps[0] > usual / 1.9 else None


def _require_alike(steps: Iterable[tuple[str, float | None]]) -> None:
    known = sorted((step, name) for name, step in steps if step)
    if known and known[-1][0] > _LEEWAY * known[0][0]:
        a, b = (f"{name} has a step of {_duration(step)}" for step, name in (known[0], known[-1]))
        raise _mixed(f"{a}, and {b}")


def _duration(days: float) -> str:
    return f"{days:.3g} days" if days > 1 else f"{24 * days:.3g} hours"


def _mixed(cause: str) -> InputError:
    return InputError(
        f"The frequencies differ: {cause}; give the files of one frequency or, where each member "
        'has its own, take means over a common period, as with average="month" (--average month).'
    )
