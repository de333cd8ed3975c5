"""What a projection found out, as the sketch and its store keep it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

from ensketch.engine.layout import Layout
from ensketch.ensemble.climatology import Climatology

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


@dataclass(frozen=True)
class Facts:
    kind: str
    """As requested, or "exact" where projecting would not have reduced the data."""
    eps: float
    chunk_rows: int
    layouts: Sequence[Layout]
    """How each variable was cut into tiles. A repair cuts it alike, and so gets the same bits."""
    digest: tuple[int, ...]
    """The checksum of the source's values."""
    rounding: float
    """The size of a row's rounding error that comes from values much larger than its anomaly."""
    climatology: Climatology | None
    time_step: tuple[float, str] | None
    findings: Findings
    description: Sequence[tuple[str, str]]
    """The rows of the ensemble's table."""

    def to_dict(self) -> dict[str, object]:
        layouts = [each.as_record() for each in self.layouts]
        return asdict(self) | {"findings": self.findings.to_dict(), "layouts": layouts}

    @classmethod
    def parse(cls, text: str) -> Self:
        found = json.loads(text)
        found |= {
            "layouts": [Layout.from_record(each) for each in found["layouts"]],
            "digest": tuple(found["digest"]),
            "climatology": found["climatology"] and Climatology(**found["climatology"]),
            "time_step": found["time_step"] and tuple(found["time_step"]),
            "findings": Findings(**found["findings"]),
            "description": [tuple(row) for row in found["description"]],
        }
        return cls(**{each.name: found[each.name] for each in fields(cls)})
