"""The block Fourier operator: random signs, a transform, random quarter turns, a sum.

Features are cut into blocks and read in pairs as complex numbers. Turning each frequency by a
random power of i, where a sign would do for most inputs, keeps the error variance at the Gaussian
level for combs whose teeth fall on one position of every block.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
from numpy.typing import DTypeLike, NDArray

from ensketch.array_types import Array
from ensketch.kernels.hands import STEP_BYTES, hands, share_out
from ensketch.kernels.streams import Stream, random_choices

_TILE_BYTES = 1 << 21  # stays in the cache, and threads seldom wait for the GIL
_BATCH = 4  # transforms that SciPy runs side by side


def smooth_length(least: int) -> int:
    """The first 2^a 3^b 5^c ≥ least. R depends on it, so SciPy's changeable rule won't do."""
    odd = (
        3**b * 5**c for b in range(least.bit_length() + 1) for c in range(least.bit_length() + 1)
    )
    return int(min(factor << (-(-least // factor) - 1).bit_length() for factor in odd))


@dataclass(frozen=True)
class Fourier:
    k: int
    seed: int

    @property
    def frequencies(self) -> int:
        return -(-self.k // 2)

    @cached_property
    def block(self) -> int:
        return 2 * smooth_length(self.frequencies)

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        """Rows of R from their closed form."""
        length = self.block // 2
        number, position = np.divmod(np.arange(start, stop), self.block)
        wave = np.exp(-2j * np.pi * np.arange(length) / length)
        entries = wave[np.outer(position // 2, np.arange(self.frequencies)) % length]
        entries *= self._turns(start, stop, np.float64)[number - start // self.block]
        entries *= (self._signs(start, stop, np.float64) * np.where(position % 2, 1j, 1))[:, None]
        return self._real(entries)

    def cost(self, rows: int, width: int) -> float:
        """Rough nanoseconds for a block of this shape."""
        return 20_000 + 1.4 * rows * (width + self.block)

    def bind(self, start: int, weights: Array) -> "_Bound":
        return _Bound(self, start, weights)

    def _signs(self, start: int, stop: int, dtype: DTypeLike) -> Array:
        choices = np.array([1, -1], dtype) * math.sqrt(2 / self.k)
        return random_choices(self.seed, Stream.FOURIER_SIGNS, start, stop, choices)

    def _turns(self, start: int, stop: int, dtype: DTypeLike) -> Array:
        choices = np.array([1, 1j, -1, -1j], np.result_type(dtype, np.complex64))
        first, last = start // self.block, -(-stop // self.block)
        span = first * self.frequencies, last * self.frequencies
        turns = random_choices(self.seed, Stream.FOURIER_TURNS, *span, choices)
        return turns.reshape(-1, self.frequencies)

    def _real(self, spectra: Array) -> Array:
        """Real and imaginary parts in turn. An odd k folds frequency zero into one column."""
        parts = spectra.view(spectra.real.dtype)
        if self.k % 2:
            parts[:, 1] = (parts[:, 0] + parts[:, 1]) * math.sqrt(0.5)
        return parts[:, self.k % 2 :]


class _Bound:
    """The operator on a run of features, with their weights folded into the signs."""

    def __init__(self, operator: Fourier, start: int, weights: Array) -> None:
        stop = start + len(weights)
        self.operator = operator
        self.lead = start % operator.block
        self.factors = operator._signs(start, stop, weights.dtype)
        self.factors *= weights
        self.turns = operator._turns(start, stop, weights.dtype)
        transforms = max(1, _TILE_BYTES // (operator.block * weights.itemsize * _BATCH)) * _BATCH
        self.blocks = min(len(self.turns), transforms)
        rows = _BATCH // math.gcd(self.blocks, _BATCH)
        self.rows = rows * max(1, transforms // (self.blocks * rows))

    def __call__(self, values: Array, out: Array) -> None:
        if (count := min(hands(), values.nbytes // STEP_BYTES)) < 2:
            return self._add(values, out)
        step = self.rows * math.ceil(len(values) / self.rows / count)
        bands = [slice(top, top + step) for top in range(0, len(values), step)]
        return share_out(lambda _, rows: self._add(values[rows], out[rows]), bands)

    def _add(self, values: Array, out: Array) -> None:
        size, width = self.operator.block, values.shape[1]
        work = np.empty(min(self.rows, len(values)) * self.blocks * size, values.dtype)
        for first in range(0, len(self.turns), self.blocks):
            turns = self.turns[first : first + self.blocks]
            origin = first * size - self.lead
            low, high = max(origin, 0), min(origin + len(turns) * size, width)
            for top in range(0, len(values), self.rows):
                part = values[top : top + self.rows, low:high]
                tile = work[: len(part) * len(turns) * size].reshape(len(part), -1)
                tile[:, : low - origin] = 0
                tile[:, high - origin :] = 0
                np.multiply(part, self.factors[low:high], out=tile[:, low - origin : high - origin])
                pairs = tile.view(turns.dtype).reshape(len(part), len(turns), -1)
                spectra = scipy.fft.fft(pairs, overwrite_x=True)[..., : turns.shape[1]]
                spectra *= turns
                out[top : top + self.rows] += self.operator._real(np.add.reduce(spectra, axis=1))
