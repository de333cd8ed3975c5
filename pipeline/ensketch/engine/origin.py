"""The origin shift: sum a strip's rows as distances from one of them.

Values such as 288 K are large beside their variation, which float32 sums would lose. A pass
therefore works on `shifted` blocks, and adds the origin's own share once, in float64.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.scan import Block, Strip
from ensketch.kernels.thin import add_product


@dataclass(frozen=True)
class BlockWithOrigin(Block):
    origin: Array | None
    """The strip's first row that holds data; None in the blocks before that row's."""
    new_origin: Array | None
    """The same in the one block that holds that row, and None in all others."""

    def shifted(self) -> Array:
        """The values less the origin. They are overwritten, so call this once."""
        if self.origin is not None:
            np.subtract(self.values, self.origin, out=self.values)
        return self.values


@dataclass(frozen=True)
class ShiftedMaps:
    """Cᵀ·X over some rows of a strip. Those of other rows can be added."""

    shifted: Array
    """Cᵀ·(X − origin), in X's precision."""
    totals: Array
    """Of C's columns, in float64."""
    origin: Array

    def take_in(self, coefficients: Array, shifted: Array) -> None:
        """Add rows whose coefficients are already in `totals`."""
        add_product(self.shifted, coefficients.T, shifted)

    def plus(self, other: "ShiftedMaps", overwrite: bool) -> "ShiftedMaps":
        """The maps of both sets of rows, in the memory of these if it may `overwrite` them."""
        shifted = np.add(self.shifted, other.shifted, out=self.shifted if overwrite else None)
        both = ShiftedMaps(shifted, self.totals + other.totals, self.origin)
        both.take_in(other.totals[None].astype(shifted.dtype), other.origin[None] - self.origin)
        return both

    def whole(self, maps: slice | Array) -> Array:
        """Some rows of Cᵀ·X itself, in float64."""
        found = np.outer(self.totals[maps].astype("f8"), self.origin)
        found += self.shifted[maps]
        return found


def with_origin(strip: Strip, wanted: bool = True) -> Iterator[BlockWithOrigin]:
    """The strip's blocks, as yet unshifted. If no shift is `wanted`, none has an origin."""
    origin = None
    for block in strip:
        new = None
        if wanted and origin is None and block.present.any():
            origin = new = block.values[block.present.argmax()].copy()
        yield BlockWithOrigin(**vars(block), origin=origin, new_origin=new)
