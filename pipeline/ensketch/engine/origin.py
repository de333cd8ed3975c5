"""The origin shift: sum a strip's rows as distances from one of them.

Values such as 288 K are large beside their variation, which float32 sums would lose. A pass
therefore works on `shifted` blocks, and adds the origin's own share once, in float64.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.scan import Block, Strip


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


def with_origin(strip: Strip, wanted: bool = True) -> Iterator[BlockWithOrigin]:
    """The strip's blocks, as yet unshifted. If no shift is `wanted`, none has an origin."""
    origin = None
    for block in strip:
        new = None
        if wanted and origin is None and block.present.any():
            origin = new = block.values[block.present.argmax()].copy()
        yield BlockWithOrigin(**vars(block), origin=origin, new_origin=new)
