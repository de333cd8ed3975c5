"""The dense operators: rows of R regenerated a slab at a time and multiplied by BLAS."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.special import ndtri

from ensketch.array_types import Array
from ensketch.kernels.hands import hands, share_out, shared_out
from ensketch.kernels.pulse import pulse
from ensketch.kernels.streams import Stream, random_bytes, random_choices

_SLAB_BYTES = 16_000_000, 64_000_000  # least and most of R at a time
_SLAB_ROWS = 2048  # a deeper product is added to the result less often
_CACHED_ENTRIES = 1 << 16
_PRODUCT_TERMS = 10**10  # nothing can stop a call of BLAS, so each takes a fraction of a second
_LEAST_WIDTH = 1024  # narrower products are slower
_PRODUCT_ROWS = 4096  # taller ones are no quicker, and could not be shared out
_Product = tuple[Array, Array, int]  # where it is to be added, its values, and its input's bytes


@cache
def _normal_quantiles() -> NDArray[np.float64]:
    """2^16 equally likely values. Rounding hides the last bits, which differ between builds."""
    quantiles: NDArray[np.float64] = np.round(ndtri((np.arange(2**16) + 0.5) / 2**16) * 2**20)
    return quantiles / 2**20


@dataclass(frozen=True)
class Dense:
    kind: str
    k: int
    seed: int

    def rows(self, start: int, stop: int, dtype: DTypeLike = np.float64) -> Array:
        out = np.empty((stop - start, self.k), dtype)
        self._fill(start, out)
        return out

    def cost(self, rows: int, width: int) -> float:
        """Rough nanoseconds for a block of this shape."""
        return 50_000 + self.k * (width * (2 + rows / 110) + rows / 2)

    def slab_bytes(self, itemsize: int) -> int:
        return min(max(_SLAB_BYTES[0], _SLAB_ROWS * self.k * itemsize), _SLAB_BYTES[1])

    def bind(self, start: int, weights: Array) -> Callable[[Array, Array], None]:
        return partial(self._add, start, weights)

    def _fill(self, start: int, out: Array) -> None:
        entries = out.reshape(-1)
        levels = np.array([1.0, -1.0]) if self.kind == "rademacher" else _normal_quantiles()
        levels = (levels / math.sqrt(self.k)).astype(out.dtype)
        for done in range(0, len(entries), _CACHED_ENTRIES):
            part = entries[done : done + _CACHED_ENTRIES]
            low = start * self.k + done
            high = low + len(part)
            if self.kind == "rademacher":
                part[:] = random_choices(self.seed, Stream.RADEMACHER, low, high, levels)
            else:
                draws = random_bytes(self.seed, Stream.GAUSSIAN, 2 * low, 2 * high).view("<u2")
                levels.take(draws, out=part, mode="wrap")  # "wrap" skips the bounds check's copy
        if self.kind == "unit-gaussian":
            out /= np.sqrt(np.vecdot(out, out))[:, None]

    def _add(self, start: int, weights: Array, values: Array, out: Array) -> None:
        values *= weights
        step = max(1, self.slab_bytes(values.itemsize) // (self.k * values.itemsize))
        lows, depth = range(0, len(weights), step), min(step, len(weights))
        height = min(len(out), _PRODUCT_ROWS)
        parts = math.ceil(height * depth * self.k / _PRODUCT_TERMS)
        width = max(min(_LEAST_WIDTH, self.k), math.ceil(self.k / max(1, parts)))
        corners = list(product(range(0, len(out), _PRODUCT_ROWS), range(0, self.k, width)))
        slabs = np.empty((min(hands(), len(lows)), depth, self.k), values.dtype)
        products = np.empty((hands(), height, width), out.dtype)

        def fill(hand: int, low: int) -> None:
            self._fill(start + low, slabs[hand, : len(weights) - low])

        def multiply(hand: int, item: tuple[tuple[int, int], tuple[int, int]]) -> _Product:
            (number, low), (top, left) = item
            part = values[top : top + height, low : low + step]
            columns = slabs[number, : part.shape[1], left : left + width]
            own = np.matmul(part, columns, out=products[hand, : len(part), : columns.shape[1]])
            return out[top : top + height, left : left + width], own, part.nbytes

        for first in range(0, len(lows), hands()):
            share_out(fill, together := lows[first : first + hands()])
            for target, own, size in shared_out(multiply, [*product(enumerate(together), corners)]):
                target += own
                pulse(size * own.shape[1] // self.k)
