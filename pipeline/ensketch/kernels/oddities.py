"""Evidence on values whose meaning is in doubt, gathered in passing and weighed after a pass."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array

_MOST_FLAGS = 16
_MOST_FRACTIONAL_FLAGS = 3
_VAST, _FAR = 1e6, 1000
"""A fill that went through a change of units has any digits, but this size and this factor."""
_CODE = re.compile(r"9{2,}([0-8]|25)?|(\d)\2{2,}")
_TYPE_ENDS = {2**bits - less for bits in (7, 8, 15, 16, 31, 32, 63, 64) for less in (0, 1, 2)}


@dataclass
class Tally:
    """How many values there were of some kind, and some of the distinct ones."""

    count: int = 0
    values: list[float] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        values = sorted({*self.values, *other.values})
        return Tally(self.count + other.count, values[: _MOST_FLAGS + 1])

    def including(self, patch: Array, where: NDArray[np.bool_]) -> "Tally":
        count, new = int(np.count_nonzero(where)), list[float]()
        if count and self.flags_only:
            known = sum(np.count_nonzero((patch == value) & where) for value in self.values)
            new = np.unique(patch[where])[: _MOST_FLAGS + 1].tolist() if known < count else []
        return self + Tally(count, new)

    @property
    def flags_only(self) -> bool:
        """Flags are few and mostly whole numbers, where measurements are all different."""
        fractional = sum(not value.is_integer() for value in self.values)
        return len(self.values) <= _MOST_FLAGS and fractional <= _MOST_FRACTIONAL_FLAGS


class Suspect(NamedTuple):
    """A number that people use as a fill, how often it stands out, and one of its places."""

    value: float
    times: int
    row: int
    cell: int

    def dwarfs(self, low: float, high: float) -> bool:
        """Whether it is too far from values of this range to be one of them."""
        if not looks_like_a_fill(self.value):
            return abs(self.value) > _FAR * max(-low, high)
        # The one largest value of a heavy tail may be a round number by chance.
        return _dwarfs(self.value, low, high, 10 if self.value > 0 and self.times == 1 else 3)


@dataclass
class Oddities:
    """For one variable, in stored numbers."""

    invalid: Tally = field(default_factory=Tally)
    """Outside the declared range."""
    absurd: Tally = field(default_factory=Tally)
    guessed: Tally = field(default_factory=Tally)
    """Equal to a fill that the file does not declare."""
    suspects: dict[float, Suspect] = field(default_factory=dict)
    low: float = 0.0
    high: float = 0.0
    """With `low`, spans zero and all values that are neither missing nor suspect."""

    def __add__(self, other: "Oddities") -> "Oddities":
        total = Oddities(
            self.invalid + other.invalid,
            self.absurd + other.absurd,
            self.guessed + other.guessed,
            dict(self.suspects),
            min(self.low, other.low),
            max(self.high, other.high),
        )
        for suspect in other.suspects.values():
            total.note(suspect)
        return total

    def as_lists(self) -> list[object]:
        tallies = [[each.count, each.values] for each in (self.invalid, self.absurd, self.guessed)]
        return [tallies, list(self.suspects.values()), self.low, self.high]

    @classmethod
    def from_lists(
        cls,
        tallies: list[tuple[int, list[float]]],
        suspects: list[tuple[float, int, int, int]],
        low: float,
        high: float,
    ) -> "Oddities":
        invalid, absurd, guessed = (Tally(*each) for each in tallies)
        found = {each[0]: Suspect(*each) for each in suspects}
        return cls(invalid, absurd, guessed, found, low, high)

    def note(self, new: Suspect) -> None:
        old = self.suspects.get(new.value, new._replace(times=0))
        first = min(old, new, key=lambda each: (each.row, each.cell))
        self.suspects[new.value] = first._replace(times=old.times + new.times)

    def stands_out(self, value: float) -> bool:
        """Whether this number dwarfs the values so far, and looks like a fill or is vast."""
        if abs(value) > max(_VAST, _FAR * -self.low, _FAR * self.high):
            return True
        return _dwarfs(value, self.low, self.high, 3) and looks_like_a_fill(value)

    def dwarfing(self) -> tuple[Suspect, float] | None:
        """A suspect that dwarfs all the rest, if there is one, and the size of the rest."""
        low, high = self.low, self.high
        left = list(self.suspects.values())
        while low < high and left:
            plain = [each for each in left if not each.dwarfs(low, high)]
            if not plain:
                return max(left, key=lambda each: (each.times, each.value)), max(-low, high)
            low, high = min(low, *(e.value for e in plain)), max(high, *(e.value for e in plain))
            left = [each for each in left if each not in plain]
        return None


def _dwarfs(value: float, low: float, high: float, factor: int) -> bool:
    """Far larger than the rest, or far below zero where the rest is not."""
    return abs(value) > factor * max(-low, high) or value <= min(-99, 100 * low)


def looks_like_a_fill(value: float) -> bool:
    """Nines, one repeated digit, a large power of ten, or the end of an integer type."""
    size, text = abs(value), f"{abs(value):.5e}"
    if size in _TYPE_ENDS:
        return True
    if -9 < value < 99 or abs(float(text) - size) > 1e-7 * size + (size > 1e6):
        return False
    digits = text.partition("e")[0].replace(".", "").rstrip("0")
    if digits == "1":
        return value <= -1000 or value > 5e6
    return bool(_CODE.fullmatch(digits)) or value == -9 or digits in ("32767", "32768", "65535")
