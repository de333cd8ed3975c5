"""What a pass found missing from the source."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ensketch.engine.scan import Census

MOST_NAMED = 10_000  # of the empty samples

_MISSING = {
    "masked_cells": "cells that never have data",
    "dropped_cells": "cells dropped for missing at some times",
    "filled_cells": "cells with gaps filled by their mean",
    "unweighted_cells": "cells that repeat others, or lack an area or a latitude",
    "invalid_values": "values outside the declared valid range",
    "undeclared_fills": "values taken for undeclared fills",
    "absent_chunks": "absent chunks",
}


@dataclass(frozen=True)
class Findings:
    """What was missing from the source. A count is None where it was not taken."""

    n_empty_samples: int
    empty_samples: Sequence[str]
    masked_cells: int
    filled_cells: int | None = None
    dropped_cells: int | None = None
    unweighted_cells: int | None = None
    absent_chunks: int | None = None
    invalid_values: int | None = None
    undeclared_fills: int | None = None

    def to_dict(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def missing_cells(self) -> list[str]:
        """A phrase for each kind of missing value that was found, apart from whole samples."""
        counts = {text: getattr(self, name) for name, text in _MISSING.items()}
        return [f"{count:,} {text}" for text, count in counts.items() if count]


def odd_values(census: Census) -> dict[str, int]:
    """The counts of `Findings` that add up from one input to the next, besides empty samples."""
    oddities = census.oddities.values()
    return {
        "absent_chunks": len(census.absent),
        "invalid_values": sum(each.invalid.count for each in oddities),
        "undeclared_fills": sum(each.absurd.count + each.guessed.count for each in oddities),
    }
