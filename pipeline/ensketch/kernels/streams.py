"""Random bits that depend on (seed, stream, position) alone. Part of the store format."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array

_STEP_BYTES = 32  # Philox-4x64 gives four words for each step of its counter


class Stream(IntEnum):
    FOURIER_SIGNS = 0
    FOURIER_TURNS = 1
    GAUSSIAN = 2
    RADEMACHER = 3


def random_bytes(seed: int, stream: Stream, start: int, stop: int) -> NDArray[np.uint8]:
    """Bytes [start, stop) of a stream: Philox's raw words, little-endian."""
    step, skip = divmod(start, _STEP_BYTES)
    generator = np.random.Philox(key=seed, counter=[step, 0, 0, int(stream)])
    words = generator.random_raw(-(-(skip + stop - start) // 8)).astype("<u8", copy=False)
    return words.view(np.uint8)[skip : skip + stop - start]


def random_choices(seed: int, stream: Stream, start: int, stop: int, choices: Array) -> Array:
    """Draws [start, stop) among 2 or 4 choices, from 1 or 2 bits each, low bits first."""
    bits = len(choices) // 2
    per_byte = 8 // bits
    table = choices[(np.arange(256)[:, None] >> np.arange(0, 8, bits)) % len(choices)]
    first, skip = divmod(start, per_byte)
    octets = random_bytes(seed, stream, first, -(-stop // per_byte))
    drawn: Array = table.take(octets, axis=0).ravel()
    return drawn[skip : skip + stop - start]
