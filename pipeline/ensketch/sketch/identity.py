"""What decides a sketch's numbers, and so which results are its own."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

ATTRIBUTE = "sketch"
"""Where a result carries the identity of its sketch."""


@dataclass(frozen=True)
class Identity:
    """Equal for sketches that hold the same numbers, to rounding, wherever their files lie."""

    values: tuple[int, ...]
    """The checksum of the source's values."""
    preparation: str
    """A hash of the samples, cells, weights, scaling, filling and anomalies."""
    operator: str

    def __str__(self) -> str:
        values = "-".join(f"{word:x}" for word in self.values)
        return f"{self.operator}; values {values}; preparation {self.preparation}"

    @classmethod
    def carried_by(cls, attributes: Mapping[str, object]) -> Self | None:
        """The identity in a result's attributes, if they have one."""
        if ATTRIBUTE not in attributes:
            return None
        operator, _, rest = str(attributes[ATTRIBUTE]).partition("; values ")
        values, _, preparation = rest.partition("; preparation ")
        return cls(tuple(int(word, 16) for word in values.split("-")), preparation, operator)


def hashed(parts: object) -> str:
    """A short hash of anything that JSON can hold."""
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
