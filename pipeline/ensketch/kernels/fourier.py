"""The block Fourier operator: random signs, a transform, random quarter turns, a sum.

Features are cut into blocks and read in pairs as complex numbers. Turning each frequency by a
random power of i, where a sign would do for most inputs, keeps the error variance at the Gaussian
level for combs whose teeth fall on one position of every block.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ensketch.array_types import Array
from ensketch.kernels.butterflies import Complex, Slots, Transform
from ensketch.kernels.hands import STEP_BYTES, hands, share_out
from ensketch.kernels.streams import Stream, random_choices
from ensketch_loops.compiling import aligned_zeros, compiled, lanes_of
from ensketch_loops.values import (
    Index,
    Lanes,
    Row,
    Table,
    Value,
    loop,
    maximum,
    minimum,
    vectors,
    when,
    where,
)

_BLOCKS_IN_A_SUM = 256  # a longer one would lose digits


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
        turns = np.array([1, 1j, -1, -1j])[self._turns(start, stop)].reshape(-1, self.frequencies)
        entries *= turns[number - start // self.block]
        entries *= (self._signs(start, stop, np.float64) * np.where(position % 2, 1j, 1))[:, None]
        return self._real(entries)

    def cost(self, rows: int, width: int) -> float:
        """Rough nanoseconds for a block of this shape."""
        return 20_000 + rows * (width + self.block)

    def bind(self, start: int, weights: Array) -> "_Bound":
        return _Bound(self, start, weights)

    def _signs(self, start: int, stop: int, dtype: DTypeLike) -> Array:
        choices = np.array([1, -1], dtype) * math.sqrt(2 / self.k)
        return random_choices(self.seed, Stream.FOURIER_SIGNS, start, stop, choices)

    def _turns(self, start: int, stop: int, spare: int = 0) -> Array:
        """The powers of i for the frequencies of these features' blocks, and so many more."""
        first, last = start // self.block, -(-stop // self.block)
        span = first * self.frequencies, last * self.frequencies + spare
        return random_choices(self.seed, Stream.FOURIER_TURNS, *span, np.arange(4, dtype=np.uint8))

    def _real(self, spectra: Array) -> Array:
        """Real and imaginary parts in turn. An odd k folds frequency zero into one column."""
        parts = spectra.view(spectra.real.dtype)
        if self.k % 2:
            parts[:, 1] = (parts[:, 0] + parts[:, 1]) * math.sqrt(0.5)
        return parts[:, self.k % 2 :]


class _Bound:
    """The operator on a run of features, with their weights folded into the signs."""

    def __init__(self, operator: Fourier, start: int, weights: Array) -> None:
        stop, dtype = start + len(weights), weights.dtype
        self.k, self.lead = operator.k, start % operator.block
        self.transform = Transform.of(operator.block // 2, lanes_of(dtype), dtype)
        self.factors = operator._signs(start, stop, dtype)
        self.factors *= weights
        # The last block's vectors reach beyond its frequencies, and what they find there is unused.
        self.turns = operator._turns(start, stop, operator.block // 2 + self.transform.lanes)

    def __call__(self, values: Array, out: Array) -> None:
        if values.shape[1] != len(self.factors) or out.shape != (len(values), self.k):
            raise ValueError(f"Values of {values.shape} and a sum of {out.shape} do not fit R.")
        if (count := min(hands(), values.nbytes // STEP_BYTES)) < 2:
            return self._add(values, out)
        step = math.ceil(len(values) / count)
        bands = [slice(top, top + step) for top in range(0, len(values), step)]
        return share_out(lambda _, rows: self._add(values[rows], out[rows]), bands)

    def _add(self, values: Array, out: Array) -> None:
        plan = self.transform
        work = aligned_zeros(_scratch(plan)[-1], plan.dtype)
        arrays = values, self.factors, self.turns, plan.roots, work, out
        _add_blocks(*arrays, self.lead, self.k, plan=plan)


def _scratch(plan: Transform) -> list[int]:
    """Where the parts of `_add_blocks`' memory end: the transform's, the sums, and one block.

    The block has a slot more, since it is read and written a vector too far.
    """
    spectrum = plan.bands * plan.width
    return [2 * plan.lanes * end for end in accumulate([plan.work_slots, spectrum, spectrum + 1])]


@compiled
def _add_blocks(
    values: Table,
    factors: Row,
    turns: Row,
    roots: Row,
    memory: Row,
    out: Table,
    lead: Value,
    k: Value,
    plan: Transform,
) -> None:
    """out += values·R, where the values begin `lead` features into a block."""
    lanes, size, ends = plan.lanes, 2 * plan.height * plan.width, _scratch(plan)
    work, sums = Slots(memory, lanes), Slots(memory.after(ends[0]), lanes)
    block = memory.after(ends[1])

    def add_block(row: Row, start: Value) -> None:
        def take(slot: Index, frequency: Index, z: Complex) -> None:
            sums[slot] += _turned(z, quarters[Lanes(frequency, lanes)])

        origin, quarters = start - lead, turns.after(start // size * ((k + 1) // 2))
        low = maximum(0, origin)
        width = minimum(factors.size, origin + size) - low
        with when(width < size):
            _clear(block, size, lanes)
        own, signs, signed = row.after(low), factors.after(low), block.after(low - origin)
        for at in vectors(width, lanes):
            signed[at] = own[at] * signs[at]
        plan.down_columns(block, roots, work, own.after(width))
        plan.along_rows(roots, work, signs.after(width), take)

    end, stretch = lead + factors.size, _BLOCKS_IN_A_SUM * size
    for row in loop(values.height):
        for first in loop(0, end, stretch):
            _clear(sums.memory, ends[1] - ends[0], lanes)
            for start in loop(first, minimum(end, first + stretch), size):
                add_block(values[row], start)
            plan.put_in_order(sums, block)
            with when((k & 1).equals(1)):
                block[1] = (block[0] + block[1]) * math.sqrt(0.5)
            total, parts = out[row], block.after(k & 1)
            for at in vectors(k, lanes):
                total[at] += parts[at]


def _clear(memory: Row, size: int, lanes: int) -> None:
    for start in loop(0, size, lanes):
        memory[Lanes(start, lanes)] = 0


def _turned(z: Complex, quarters: Value) -> Complex:
    """z times i to the power of `quarters`."""
    for bit, turn in ((1, Complex.times_i), (2, lambda z: z.times_i().times_i())):
        chosen, other = (quarters & bit).differs(0), turn(z)
        z = Complex(where(chosen, other.real, z.real), where(chosen, other.imag, z.imag))
    return z
