"""The Recipe: what a projection was asked for, and of which input."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Self

from ensketch.ensemble.model import Ensemble, fingerprint
from ensketch.ensemble.options import Options
from ensketch.sketch.request import Request


@dataclass(frozen=True)
class Recipe(Request):
    """All that decides a sketch's numbers and is known before a value is read."""

    options: Options
    weights: str
    """A hash of the cells' weights, before any scaling."""
    files: list[str]
    structure: str
    """A hash of the samples' times and of the grids."""
    stamps: Mapping[str, str | None] = field(default_factory=dict)
    """For each array of the input, text that changes when it does; None if nothing tells."""
    format: int = 1
    """The format of the store, if there is one. The first did not say."""

    @classmethod
    def of(cls, request: Request, ensemble: Ensemble) -> Self:
        recipe = cls(
            **asdict(request),
            options=ensemble.options,
            weights=fingerprint([each.weights for each in ensemble.fields]),
            files=[str(file) for file in ensemble.files],
            structure=ensemble.structure,
        )
        return cls.parse(json.dumps(asdict(recipe)))  # so that it equals its stored form

    @classmethod
    def parse(cls, text: str) -> Self:
        found = json.loads(text)
        return cls(**found | {"options": Options(**found["options"])})

    @property
    def choices(self) -> dict[str, object]:
        """The arguments of `project` and the options of `open_ensemble`, by name."""
        asked = {each.name: getattr(self, each.name) for each in fields(Request)}
        return asked | asdict(self.options)
