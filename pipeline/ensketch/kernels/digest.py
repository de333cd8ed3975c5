"""Checksums of X that add up over its parts, however it is cut. docs/store.md defines them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch_loops.compiling import compiled, lanes_of
from ensketch_loops.values import Row, Table, Value, Variable, loop, maximum, minimum, vectors

Keys = NDArray[np.uint64]
Runs = Sequence[tuple[int, slice]]
"""Stretches of adjacent columns, all of one length: the first column in X, and the span here."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_GROUP = 1024  # words
_WORD = np.dtype(np.uint32)
_CACHED = 1 << 15  # keys that are made at a time


def _keys(positions: NDArray[np.int64], stream: int) -> Keys:
    """An odd factor for each: SplitMix64's output number 3·position + stream, its last bit set."""
    keys: Keys = (3 * positions + stream).astype(np.uint64) * _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> shift
        keys *= factor
    keys ^= keys >> 31
    keys |= 1
    return keys


_IN_GROUP = _keys(np.arange(_GROUP), 3)


@compiled
def _add_keyed(
    table: Table, rows: Row, groups: Row, places: Row, start: Value, total: Row, lanes: int
) -> None:
    """Add each entry times the keys of its row, its group and its place in that.

    The first column lies `start` places after the beginning of the first group.
    """
    size, stop = places.size, start + table.first.size
    for row in loop(table.height):
        for group in loop(start // size, (stop + size - 1) // size):
            low, high = maximum(group * size, start), minimum(group * size + size, stop)
            entries, keys = table[row].after(low - start), places.after(low - group * size)
            sums = Variable(0, total.dtype, lanes)
            for at in vectors(high - low, lanes):
                sums.value += entries[at].widened(total.dtype) * keys[at]
            total[0] += sums.value.sum() * groups[group] * rows[row]


class Digest:
    """Three sums modulo 2^64: of words times keys, of the missing values' keys, and of their count.

    A word has 32 bits, and its key 64: the product of one for its row, one for its group of words
    and one for its place in that. So a change of one word always shows, and changes of many, even
    in their top bits alone as with flipped signs, cancel by a chance of under one in a million.
    """

    def __init__(self, rows: NDArray[np.int64], itemsize: int) -> None:
        self._rows, self._words = _keys(rows, 1), itemsize // 4
        self._values = self._gaps = self._count = 0

    def begin(self, runs: Runs, n_columns: int) -> None:
        """Turn to these columns of a variable that has `n_columns`."""
        starts = self._words * np.array([start for start, _ in runs])
        length, first = self._words * runs[0][1].stop, int(starts[0])
        groups = _keys(np.arange(first // _GROUP, (starts[-1] + length) // _GROUP + 1), 2)
        if len(runs) == 1:
            self._groups, self._places, self._lead = groups, _IN_GROUP, first % _GROUP
        else:  # which count as one group, with a key of its own for each word
            self._groups, self._lead = np.ones(1, np.uint64), 0
            self._places = np.empty(len(runs) * length, np.uint64)
            for at in range(0, len(self._places), _CACHED):
                part = self._places[at : at + _CACHED]
                run, step = np.divmod(np.arange(at, at + len(part)), length)
                group, place = np.divmod(starts[run] + step, _GROUP)
                np.multiply(groups[group - first // _GROUP], _IN_GROUP[place], out=part)
        self._first_words = np.ascontiguousarray(self._places[:: self._words])

    def add(self, values: Array, bad: NDArray[np.bool_] | None, rows: slice, span: slice) -> None:
        """Take in a patch. It is zero where `bad`."""
        start = self._lead + span.start * self._words
        self._values += self._sum(values.view(np.uint32), rows, self._places, start)
        if bad is not None:
            self._count += int(np.count_nonzero(bad))
            self._gaps += self._sum(
                bad.view(np.uint8), rows, self._first_words, start // self._words
            )

    def _sum(self, table: Array, rows: slice, places: Keys, start: int) -> int:
        total, down = np.zeros(1, np.uint64), self._rows[rows]
        assert len(down) == len(table) and start + table.shape[1] <= len(self._groups) * len(places)
        _add_keyed(table, down, self._groups, places, start, total, lanes=lanes_of(_WORD))
        return int(total[0])

    def add_filled(self, values: Array, rows: slice) -> None:
        """Take in whole rows of the columns, once their gaps are filled."""

    def total(self) -> tuple[int, ...]:
        return self._values % 2**64, self._gaps % 2**64, self._count


class FirstDigest(Digest):
    """The two sums of store format 1: of each row's words, and of every 61st column by position."""

    def __init__(self, rows: NDArray[np.int64], itemsize: int) -> None:
        self._rows, self._words = self._keys(rows), itemsize // 4
        self._values = self._spots = 0

    @staticmethod
    def _keys(positions: NDArray[np.int64]) -> Keys:
        mixed = (positions.astype(np.uint64) + np.uint64(1)) * _GOLDEN
        keys: Keys = mixed ^ (mixed >> np.uint64(29)) | np.uint64(1)
        return keys

    def begin(self, runs: Runs, n_columns: int) -> None:
        stride = min(61, 1 + n_columns // 256)
        picks = [(np.arange(-at % stride, s.stop - s.start, stride), at, s) for at, s in runs]
        here = np.concatenate([span.start + steps for steps, _, span in picks])
        self._places = (here + 1) * self._words - 1
        self._columns = self._keys(np.concatenate([at + steps for steps, at, _ in picks]))

    def add(self, values: Array, bad: NDArray[np.bool_] | None, rows: slice, span: slice) -> None:
        self._values += int(values.view(np.uint32).sum(axis=1, dtype=np.uint32) @ self._rows[rows])

    def add_filled(self, values: Array, rows: slice) -> None:
        spots = values.view(np.uint32).take(self._places, axis=1)
        self._spots += int(np.einsum("ij,j->i", spots, self._columns) @ self._rows[rows])

    def total(self) -> tuple[int, ...]:
        return self._values % 2**32, self._spots % 2**64


def kind_of(digest: Sequence[int] | None) -> type[Digest]:
    """The checksum that can be compared with this one; the current kind for None."""
    return FirstDigest if digest is not None and len(digest) == 2 else Digest


def added(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """The total of two parts' totals."""
    bits = (32, 64) if kind_of(a) is FirstDigest else (64, 64, 64)
    return tuple((x + y) % 2**size for x, y, size in zip(a, b, bits, strict=True))
