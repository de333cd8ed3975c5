"""What a projection found out, as the sketch and its store keep it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

from ensketch.engine.cuts import Layout
from ensketch.ensemble.climatology import Climatology
from ensketch.ensemble.findings import Findings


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
