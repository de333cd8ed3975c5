"""The Recipe: what a projection was asked for, and of which input."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Self

from ensketch.ensemble.model import Ensemble, fingerprint
from ensketch.ensemble.options import Options
from ensketch.sketch.request import Request


@dataclass(frozen=True)
class Addition:
    """One append: its input, and the sketch before and after it."""

    options: Options
    files: list[str]
    structure: str
    stamps: Mapping[str, str | None]
    members: Sequence[Mapping[str, str]]
    """The labels that members took: those of the shorter sketch, and those of the new input."""
    shorter: str
    """The identity of the sketch before."""
    n_shorter: int
    kind: str
    k: int
    eps: float
    digest: Sequence[int]
    """With the three before it, what the longer sketch has."""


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
    appended: Sequence[Addition] = field(default_factory=list)
    """What joined the input above later."""

    @classmethod
    def of(cls, request: Request, ensemble: Ensemble) -> Self:
        recipe = cls(
            **asdict(request),
            options=ensemble.options,
            weights=fingerprint([each.weights for each in ensemble.fields]),
            files=[str(file) for file in ensemble.files],
            structure=ensemble.structure,
        )
        return recipe.as_stored()

    def as_stored(self) -> Self:
        """A copy with lists for tuples, which equals the one that a store gives back."""
        return self.parse(json.dumps(asdict(self)))

    @classmethod
    def parse(cls, text: str) -> Self:
        found = json.loads(text)
        for each in (found, *found.setdefault("appended", [])):
            each["options"] = Options(**each["options"])
        return cls(**found | {"appended": [Addition(**each) for each in found["appended"]]})

    @property
    def inputs(self) -> list["Recipe | Addition"]:
        """What was projected, and what each append added."""
        return [self, *self.appended]

    @property
    def all_files(self) -> list[str]:
        """Of all inputs. Empty if any was an object."""
        lists = [each.files for each in self.inputs]
        return list(dict.fromkeys(name for each in lists for name in each)) if all(lists) else []

    @property
    def choices(self) -> dict[str, object]:
        """The arguments of `project` and the options of `open_ensemble`, by name."""
        asked = {each.name: getattr(self, each.name) for each in fields(Request)}
        return asked | asdict(self.options)
