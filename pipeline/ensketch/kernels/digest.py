"""Checksums of X that add up over its parts, however it is cut. docs/store.md defines them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ensketch.kernels.eigen import Array

Keys = NDArray[np.uint64]
Runs = Sequence[tuple[int, slice]]
"""Stretches of adjacent columns, all of one length: the first column in X, and the span here."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_CACHED = 1 << 15  # keys that are mixed at a time


def _keys(numbers: Keys) -> Keys:
    """In place, an odd factor for each number: its SplitMix64 output with the last bit set."""
    for start in range(0, len(numbers), _CACHED):
        part = numbers[start : start + _CACHED]
        part *= _GOLDEN
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            part ^= part >> shift
            part *= factor
        part ^= part >> 31
        part |= 1
    return numbers


def _weighted(rows: Keys, table: "Array", columns: Keys) -> int:
    return int(np.einsum("ij,j->i", table, columns) @ rows)


class Digest:
    """Three sums modulo 2^64: of words times keys, of the missing values' keys, and of their count.

    A word has 32 bits and a key 64. So even changes in the top bit of words, such as flipped signs,
    cancel each other only by a chance of about 2^-32, and the change of one word never does.
    """

    def __init__(self, rows: NDArray[np.int64], itemsize: int) -> None:
        self._rows, self._words = _keys(2 * rows.astype(np.uint64) + 1), itemsize // 4
        self._values = self._gaps = self._count = 0

    def begin(self, runs: Runs, n_columns: int) -> None:
        """Turn to these columns of a variable that has `n_columns`."""
        starts = np.array([2 * self._words * start + 2 for start, _ in runs], np.uint64)
        steps = np.arange(0, 2 * self._words * runs[0][1].stop, 2, dtype=np.uint64)
        numbers = np.add(starts[:, None], steps, out=steps[None] if len(runs) == 1 else None)
        self._columns = _keys(numbers.ravel()).reshape(-1, self._words)

    def add(self, values: "Array", bad: NDArray[np.bool_] | None, rows: slice, span: slice) -> None:
        """Take in some rows and columns. They are zero where `bad`, whose one row may serve all."""
        down, across = self._rows[rows], self._columns[span]
        self._values += _weighted(down, values.view(np.uint32), across.ravel())
        if bad is not None:
            self._count += int(np.count_nonzero(bad)) * (len(values) // len(bad))
            down = down if len(bad) > 1 else down.sum(keepdims=True)
            self._gaps += _weighted(down, bad, across[:, 0])

    def add_filled(self, values: "Array", rows: slice) -> None:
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
        return mixed ^ (mixed >> np.uint64(29)) | np.uint64(1)

    def begin(self, runs: Runs, n_columns: int) -> None:
        stride = min(61, 1 + n_columns // 256)
        picks = [(np.arange(-at % stride, s.stop - s.start, stride), at, s) for at, s in runs]
        here = np.concatenate([span.start + steps for steps, _, span in picks])
        self._places = (here + 1) * self._words - 1
        self._columns = self._keys(np.concatenate([at + steps for steps, at, _ in picks]))

    def add(self, values: "Array", bad: NDArray[np.bool_] | None, rows: slice, span: slice) -> None:
        self._values += int(values.view(np.uint32).sum(axis=1, dtype=np.uint32) @ self._rows[rows])

    def add_filled(self, values: "Array", rows: slice) -> None:
        spots = values.view(np.uint32).take(self._places, axis=1)
        self._spots += _weighted(self._rows[rows], spots, self._columns)

    def total(self) -> tuple[int, ...]:
        return self._values % 2**32, self._spots % 2**64


def kind_of(digest: Sequence[int] | None) -> type[Digest]:
    """The checksum that can be compared with this one; the current kind for None."""
    return FirstDigest if digest is not None and len(digest) == 2 else Digest


def added(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """The total of two parts' totals."""
    bits = (32, 64) if kind_of(a) is FirstDigest else (64, 64, 64)
    return tuple((x + y) % 2**size for x, y, size in zip(a, b, bits, strict=True))
