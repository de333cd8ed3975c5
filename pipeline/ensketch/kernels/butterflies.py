"""The discrete Fourier transform within a compiled loop, of lengths 2^a 3^b 5^c."""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ensketch.array_types import Array, DType
from ensketch_loops.compiling import WIDEST_BYTES, aligned_zeros
from ensketch_loops.values import Index, Lanes, Number, Row, Value, loop

_UNROLLED = 12  # a transform of up to this length stays in the registers


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex | complex") -> "Complex":
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def scaled(self, factor: Number) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def times_i(self) -> "Complex":
        return Complex(-self.imag, self.real)

    def turned(self, steps: int, of: int) -> "Complex":
        """Times exp(−2πi·steps/of)."""
        quarters, rest = divmod(-4 * steps, of)
        if rest:
            return self * cmath.exp(-2j * math.pi * steps / of)
        for _ in range(quarters % 4):
            self = self.times_i()
        return self


@dataclass(frozen=True)
class Slots:
    """Memory for complex vectors, each its real parts and then its imaginary parts."""

    memory: Row
    lanes: int

    def after(self, count: Index) -> "Slots":
        return Slots(self.memory.after(count * 2 * self.lanes), self.lanes)

    def _halves(self, slot: Index) -> list[Lanes]:
        start = slot * (2 * self.lanes)
        return [Lanes(start, self.lanes), Lanes(start + self.lanes, self.lanes)]

    def __getitem__(self, slot: Index) -> Complex:
        return Complex(*(self.memory[half] for half in self._halves(slot)))

    def __setitem__(self, slot: Index, value: Complex) -> None:
        real, imag = self._halves(slot)
        self.memory[real], self.memory[imag] = value.real, value.imag


def _zipped(a: Value, b: Value) -> list[Value]:
    """The lanes of the two vectors in turn, as two vectors."""
    order = [lane + side for lane in range(a.lanes) for side in (0, a.lanes)]
    return [a.shuffled(order[: a.lanes], b), a.shuffled(order[a.lanes :], b)]


def _transpose(source: Slots, target: Slots) -> None:
    """Of as many vectors as each has lanes."""
    lanes, half = source.lanes, source.lanes // 2
    places = [Lanes(2 * lanes * slot, lanes) for slot in range(lanes)]
    for part in loop(0, 2 * lanes, lanes):
        ours, theirs = source.memory.after(part), target.memory.after(part)
        rows = [ours[at] for at in places]
        for _ in range(half.bit_length()):
            rows = [each for pair in map(_zipped, rows[:half], rows[half:]) for each in pair]
        for at, row in zip(places, rows, strict=True):
            theirs[at] = row


def _unrolled(x: Sequence[Complex]) -> list[Complex]:
    """The transform of a few vectors, lane by lane."""
    n = len(x)
    if n < 3:
        return list(x) if n == 1 else [x[0] + x[1], x[0] - x[1]]
    if n in (3, 5):
        pairs = [(j, x[j] + x[n - j], x[j] - x[n - j]) for j in range(1, n // 2 + 1)]
        out = [sum((both for _, both, _ in pairs), x[0])] * n
        for f in range(1, n // 2 + 1):
            angle = 2 * math.pi * f / n
            even = sum((both.scaled(math.cos(j * angle)) for j, both, _ in pairs), x[0])
            first, *rest = (gap.scaled(math.sin(j * angle)) for j, _, gap in pairs)
            odd = sum(rest, first).times_i()
            out[f], out[n - f] = even - odd, even + odd
        return out
    a = 3 if n % 3 == 0 else 2
    b = n // a
    if math.gcd(a, b) == 1:  # Good and Thomas's order needs no roots between the two steps
        parts = [_unrolled([x[(b * j + a * i) % n] for i in range(b)]) for j in range(a)]
        rows = [_unrolled(row) for row in zip(*parts, strict=True)]
        return [rows[f % b][f % a] for f in range(n)]
    parts = [_unrolled(x[j::a]) for j in range(a)]
    rows = [_unrolled([p[f].turned(j * f, n) for j, p in enumerate(parts)]) for f in range(b)]
    return [rows[f % b][f // b] for f in range(n)]


@cache
def _radices(n: int) -> tuple[int, ...]:
    """The fewest short lengths whose product is n, and of those the most alike."""
    if n <= _UNROLLED:
        return (n,)
    ways = ((r, *_radices(n // r)) for r in range(2, _UNROLLED + 1) if n % r == 0)
    return min(ways, key=lambda way: (len(way), max(way)))


@dataclass(frozen=True)
class Transform:
    """A transform of height × width numbers, laid out as a table: down its columns, then its rows.

    Frequency f1 + height·f2 comes from row f1 and column f2. Either step takes `lanes` at a time.
    """

    height: int
    width: int
    lanes: int
    dtype: DType

    @classmethod
    @cache
    def of(cls, length: int, lanes: int, dtype: DType) -> "Transform":
        """The shape sets the last bits, so it is the best for the widest vectors on any machine."""
        widest = WIDEST_BYTES // dtype.itemsize

        def work(height: int) -> float:
            width = length // height
            down, along = -(-width // widest), -(-height // widest)
            passes = down * height * len(_radices(height)) + along * width * len(_radices(width))
            return passes + down * along * widest

        height = min((n for n in range(1, length + 1) if length % n == 0), key=work)
        longer = max(height, length // height)
        return cls(height, length // height, min(lanes, 1 << (longer - 1).bit_length()), dtype)

    @property
    def strips(self) -> int:
        """Groups of columns."""
        return -(-self.width // self.lanes)

    @property
    def bands(self) -> int:
        """Groups of rows."""
        return -(-self.height // self.lanes)

    @property
    def work_slots(self) -> int:
        return (self.strips + 1) * self.bands * self.lanes + 2 * max(self.height, self.width)

    @cached_property
    def roots(self) -> Array:
        """Of unity: a vector for each strip and row, then those of the height and of the width."""
        column = np.arange(self.strips * self.lanes).reshape(-1, 1, self.lanes)
        between = column * np.arange(self.height)[:, None] / (self.height * self.width)
        single = [np.arange(n).reshape(-1, 1) / n for n in (self.height, self.width)]
        waves = [np.exp(-2j * np.pi * share) for share in (between, *single)]
        parts = np.concatenate([np.stack([w.real, w.imag], -2).ravel() for w in waves])
        table = aligned_zeros(len(parts), self.dtype)
        table[:] = parts
        return table

    def down_columns(self, pairs: Row, roots: Row, work: Slots, upcoming: Row) -> None:
        """The first step, from `pairs` of real and imaginary parts into `work`.

        It reads up to a vector of pairs too far, and prefetches as much again of `upcoming`.
        """
        lanes, between = self.lanes, Slots(roots, self.lanes)
        column = work.after(self.bands * self.strips * lanes)

        def get(row: Index) -> Complex:
            start = (strip * lanes + row * self.width) * 2
            upcoming.prefetch((strip * self.height + row) * 2 * lanes)
            a, b = pairs[Lanes(start, lanes)], pairs[Lanes(start + lanes, lanes)]
            return Complex(*(a.shuffled(range(part, 2 * lanes, 2), b) for part in (0, 1)))

        def put(row: Index, z: Complex) -> None:
            upcoming.prefetch(((strip * self.height + row) * 2 + 1) * lanes)
            column[row] = z * between[strip * self.height + row]

        for strip in loop(self.strips):
            own = between.after(self.strips * self.height).memory
            _each_lane(self.height, get, put, own, column.after(self.bands * lanes))
            for band in loop(self.bands):
                _transpose(
                    column.after(band * lanes), work.after((band * self.strips + strip) * lanes)
                )

    def along_rows(
        self, roots: Row, work: Slots, upcoming: Row, take: Callable[[Index, Index, Complex], None]
    ) -> None:
        """The second step, which calls `take(slot, first frequency, vector)`.

        The slots count up to bands × width. Lanes beyond the last row mean nothing.
        """
        lanes, padded = self.lanes, self.strips * self.lanes

        def get(column: Index) -> Complex:
            upcoming.prefetch((band * self.width + column) * 2 * lanes)
            return row[column]

        def put(column: Index, z: Complex) -> None:
            upcoming.prefetch(((band * self.width + column) * 2 + 1) * lanes)
            take(band * self.width + column, band * lanes + column * self.height, z)

        for band in loop(self.bands):
            row, own = work.after(band * padded), roots.after(2 * self.height * (padded + 1))
            _each_lane(self.width, get, put, own, work.after(self.bands * padded))

    def put_in_order(self, slots: Slots, pairs: Row) -> None:
        """From the slots of `along_rows` to pairs by frequency, and up to a vector of them more."""
        lanes = self.lanes
        for column in loop(self.width):
            for band in loop(self.bands):
                z, start = (
                    slots[band * self.width + column],
                    (band * lanes + column * self.height) * 2,
                )
                pairs[Lanes(start, lanes)], pairs[Lanes(start + lanes, lanes)] = _zipped(
                    z.real, z.imag
                )


def _each_lane(
    n: int,
    get: Callable[[Index], Complex],
    put: Callable[[Index, Complex], None],
    roots: Row,
    spare: Slots,
    step: int = 1,
) -> None:
    """The transform of n vectors, lane by lane. Every `step`th of `roots` is an nth root."""
    radix = _radices(n)[0]
    if (rest := n // radix) == 1:
        for f, z in enumerate(_unrolled([get(i) for i in range(n)])):
            put(f, z)
        return
    for j in loop(rest):
        for f, z in enumerate(_unrolled([get(j + rest * i) for i in range(radix)])):
            root = roots.after(j * (2 * f * step))
            spare[j + rest * f] = z * Complex(root[0], root[1]) if f else z

    def put_part(f: Index, z: Complex) -> None:
        put(part + radix * f, z)

    for part in loop(radix):
        own = spare.after(part * rest)
        _each_lane(rest, own.__getitem__, put_part, roots, spare.after(n), step * radix)
