"""What a store keeps of its source's samples, so that others can join them with no file open."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Self
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.array_types import Array
from ensketch.engine.blends import Blend
from ensketch.engine.matrix import Rows
from ensketch.ensemble.conventions import role_of
from ensketch.ensemble.gathering import rule_for
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.times import Clock, clock_of, date_objects
from ensketch_storage.source import GLOBAL_ATTRIBUTES


@dataclass(frozen=True)
class Origin:
    """What says of a file, or of an object, which member it belongs to."""

    name: str
    attrs: Mapping[str, str]
    is_file: bool
    has_members: bool
    """It labels them itself, in a coordinate or a dimension."""
    label: str | None
    """The label that the user gave it."""


@dataclass(frozen=True, eq=False)
class Roster:
    """Every row of X, the empty and the lone ones too."""

    samples: Samples
    lone: Rows
    numbers: Rows
    """Under which each row enters the checksum."""
    origins: Sequence[Origin]
    origin_of: Rows
    """For each row, its place in `origins`."""

    @classmethod
    def of(cls, ensemble: Ensemble) -> Self:
        name, n = ensemble.fields[0].name, len(ensemble.samples)
        sources = [each for each in ensemble.sources if name in each.variables]
        rule = rule_for(ensemble.options, name)
        labels = rule if isinstance(rule, list) else [None] * len(sources)
        origins = []
        for source, label in zip(sources, labels, strict=True):
            attrs = {k: str(source.attrs[k]) for k in GLOBAL_ATTRIBUTES if k in source.attrs}
            names = *source.variables, *source.variables[name].dims
            labelled = any(role_of(each, source) == "member" for each in names)
            origins.append(Origin(source.name, attrs, bool(source.location), labelled, label))
        places, origin_of = {s.name: at for at, s in enumerate(sources)}, np.zeros(n, np.int64)
        for band in ensemble.pieces[0]:
            entered = [term.into for term in band.terms] if isinstance(band, Blend) else [band.rows]
            for piece, rows in zip(band.pieces, entered, strict=True):
                origin_of[rows] = places.get(piece.array.name.partition(" in ")[2], 0)
        numbers = ensemble.matrix.numbers
        numbers = np.arange(n) if numbers is None else numbers
        return cls(ensemble.samples, ensemble.lone, numbers, origins, origin_of)

    def packed(self) -> NDArray[np.uint8]:
        """The bytes of a compressed .npz file, in which `index` holds JSON about the others."""
        with ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as archive:
            arrays = _Packer(archive)
            text = json.dumps(self._index(arrays), default=lambda value: np.asarray(value).tolist())
            arrays.put(np.frombuffer(text.encode(), np.uint8), "index")
        return np.frombuffer(file.getvalue(), np.uint8)

    def _index(self, arrays: "_Packer") -> dict[str, object]:
        samples = self.samples
        distinct = {id(each): arrays.labels(each) for each in samples.run_labels.values()}
        return {
            "rows": [arrays.put(each) for each in (self.lone, self.numbers, self.origin_of)],
            "origins": [vars(each) for each in self.origins],
            "places": [arrays.put(samples.runs), arrays.put(samples.steps)],
            "run_labels": {name: distinct[id(each)] for name, each in samples.run_labels.items()},
            "step_labels": samples.step_labels is not None and arrays.labels(samples.step_labels),
            "clocks": [arrays.clock(each) for each in samples.clocks],
            "listed_dates": samples.listed_dates and arrays.clock(samples.listed_dates),
            "plain": {name: getattr(samples, name) for name in _PLAIN},
        }

    @classmethod
    def unpacked(cls, data: NDArray[np.uint8]) -> Self:
        arrays = _Unpacker(dict(np.load(BytesIO(data.tobytes()))))
        index = json.loads(arrays.held["index"].tobytes())
        labels = {each[0]: arrays.as_labels(*each) for each in index["run_labels"].values()}
        runs, steps = map(arrays.get, index["places"])
        samples = Samples(
            run_labels={name: labels[each[0]] for name, each in index["run_labels"].items()},
            runs=runs,
            steps=steps,
            clocks=[arrays.as_clock(*each) for each in index["clocks"]],
            step_labels=arrays.as_labels(*index["step_labels"]) if index["step_labels"] else None,
            listed_dates=index["listed_dates"] and arrays.as_clock(*index["listed_dates"]),
            **index["plain"],
        )
        lone, numbers, origin_of = map(arrays.get, index["rows"])
        return cls(samples, lone, numbers, [Origin(**each) for each in index["origins"]], origin_of)


_PLAIN = "member_dims", "step_name", "independent", "incomplete"


@dataclass(frozen=True)
class _Packer:
    """Writes arrays one at a time, whole numbers as differences, which compress to very little."""

    archive: ZipFile

    def put(self, values: Array, name: str = "") -> str:
        name = name or f"arr_{len(self.archive.infolist())}"
        with self.archive.open(f"{name}.npy", "w", force_zip64=True) as file:
            np.save(file, np.diff(values, prepend=0) if values.dtype == np.int64 else values)
        return name

    def clock(self, clock: Clock) -> tuple[str, str | None, str]:
        return self.put(clock.keys), clock.calendar, clock.units

    def labels(self, labels: xr.Variable) -> tuple[str, str | None, object]:
        values = labels.values
        if values.dtype.kind in "OT":
            if clock := clock_of(values):
                return self.put(clock.keys), clock.calendar, labels.attrs
            values = np.array([str(each) for each in values])
        return self.put(values), None, labels.attrs


@dataclass(frozen=True)
class _Unpacker:
    held: dict[str, Array]

    def get(self, name: str) -> Array:
        values = self.held[name]
        return values.cumsum() if values.dtype == np.int64 else values

    def as_clock(self, name: str, calendar: str | None, units: str) -> Clock:
        return Clock(self.get(name), calendar, units)

    def as_labels(self, name: str, calendar: str | None, attrs: dict[str, object]) -> xr.Variable:
        values = date_objects(self.as_clock(name, calendar, "")) if calendar else self.get(name)
        return xr.Variable("sample", values, attrs)
