"""What decides a sketch's numbers, and so which results are its own."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Self

import numpy as np

from ensketch.ensemble.model import fingerprint

if TYPE_CHECKING:
    from ensketch.sketch.model import Sketch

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

    @classmethod
    def of(cls, sketch: "Sketch") -> Self:
        # Fitted scales and fills enter by what decides them: their last bits vary with chunking.
        options, climatology = sketch.recipe["options"], sketch.facts["climatology"] or {}
        choices = [
            sketch.recipe["structure"],
            sketch.recipe["weights"],
            options["standardize"],
            options["equal_variance"] and len(sketch.fields) > 1,
            options["missing"],
            options["base_period"],
            climatology.get("steps"),
        ]
        terms = sketch.labels["term"].values.tolist() if climatology else []
        found = fingerprint([np.packbits(sketch.mask), sketch.order["row"].values])
        operator = sketch.kind if sketch.exact else _operator_name(sketch)
        return cls(tuple(sketch.facts["digest"]), _hash([*choices, terms, found]), operator)

    def __str__(self) -> str:
        values = "-".join(f"{word:x}" for word in self.values)
        return f"{self.operator}; values {values}; preparation {self.preparation}"

    @classmethod
    def carried_by(cls, attributes: Mapping[str, object]) -> Self | None:
        """The identity in a result's attributes. Results of store format 1 have none."""
        if ATTRIBUTE not in attributes:
            return None
        operator, _, rest = str(attributes[ATTRIBUTE]).partition("; values ")
        values, _, preparation = rest.partition("; preparation ")
        return cls(tuple(int(word, 16) for word in values.split("-")), preparation, operator)


def fits_format_1(
    attributes: Mapping[str, object], sketch: "Sketch", values: tuple[int, ...]
) -> tuple[bool, bool]:
    """Whether a result of format 1 names this sketch's data, and whether its operator.

    `values` is the sketch's checksum as that format took it. Some results name neither.
    """
    climatology = sketch.facts["climatology"]
    if climatology:
        known = "steps", "dated", "resolution", "calendar", "origin", "span"
        climatology = {key: climatology[key] for key in known}
    scaled = fingerprint([field.weights for field in sketch.fields])  # what one in memory hashed
    names = [
        _hash([values, weights, climatology, sketch.recipe["options"]["base_period"]])
        for weights in (sketch.recipe["weights"], scaled)
    ]
    operators = None, sketch.identity.operator, _operator_name(sketch)
    return attributes.get("training") in (None, *names), attributes.get("operator") in operators


def _operator_name(sketch: "Sketch") -> str:
    return f"{sketch.kind}, k={sketch.k}, seed {sketch.seed}"


def _hash(parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
