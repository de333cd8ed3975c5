"""The Sketch: the small matrix that stands in for an ensemble, with all that made it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ensketch.aliases import Memory
from ensketch.engine.budget import limits
from ensketch.engine.lazy import lazy_operator, lazy_rows, read_rows
from ensketch.engine.products import transposed_product
from ensketch.engine.progress import format_size
from ensketch.engine.projection import project_in_memory
from ensketch.ensemble.climatology import Climatology
from ensketch.ensemble.field import Field, flat_mask, flat_weights, on_grids
from ensketch.ensemble.masks import complete_rows
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.new_samples import conform
from ensketch.ensemble.opening import from_options
from ensketch.ensemble.options import Options
from ensketch.ensemble.table import Table, abridged
from ensketch.ensemble.times import decoded
from ensketch.kernels.operators import EXACT, Rule, Selection, random_rule
from ensketch.sketch.identity import ATTRIBUTE, Identity, fits_format_1
from ensketch.sketch.request import Request, why_exact
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.discovery import is_there
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location
from ensketch_storage.objects import MemoryArray

if TYPE_CHECKING:
    from ensketch_storage.results import Results
    from ensketch_storage.store import SketchStore

_MISSING = {
    "masked_cells": "cells that never have data",
    "dropped_cells": "cells dropped for missing at some times",
    "filled_cells": "cells with gaps filled by their mean",
    "unweighted_cells": "cells that repeat others, or lack an area or a latitude",
    "invalid_values": "values outside the declared valid range",
    "undeclared_fills": "values taken for undeclared fills",
    "absent_chunks": "absent chunks",
}


class SourceMissing(InputError):
    """The data that a sketch was made from is not where it was."""


@dataclass(frozen=True)
class Operator:
    """R: a row for each cell of the full grid, and k columns."""

    kind: str
    seed: int
    d: int
    rule: Rule = field(repr=False)

    @property
    def k(self) -> int:
        return self.rule.k

    def matrix(self) -> Any:
        """R as a lazy d × k Dask array of float64."""
        return lazy_operator(self.rule, self.d)


@dataclass(frozen=True, eq=False, repr=False)
class Sketch(Table):
    """Made by `project` or `open_sketch`."""

    recipe: Mapping[str, Any]
    """What was asked for, and of which input."""
    facts: Mapping[str, Any]
    """What came of it."""
    labels: xr.Dataset
    """Coordinates of the samples, and the names of the climatology's terms."""
    order: xr.Dataset
    """For each sample: its `row` in the source, its `series` and its `segment`."""
    fields: tuple[Field, ...]
    arrays: Mapping[str, ChunkedArray]
    store: "SketchStore | None" = None
    source: Ensemble | None = None
    storage_options: dict[str, Any] | None = None
    saved: "Results | None" = None
    """Results in the store."""
    held: dict[str, xr.Dataset] = field(default_factory=dict)
    """Results in memory."""
    scratch: Any = None
    """Keeps a temporary store alive."""

    @property
    def n_samples(self) -> int:
        return self.arrays["projection"].shape[0]

    @property
    def k(self) -> int:
        return self.arrays["projection"].shape[1]

    @property
    def n_features(self) -> int:
        """Cells in use."""
        return sum(each.n_used for each in self.fields)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.arrays["projection"].dtype

    @property
    def kind(self) -> str:
        return str(self.facts["kind"])

    @property
    def exact(self) -> bool:
        return self.kind == EXACT

    @property
    def seed(self) -> int:
        return int(self.recipe["seed"])

    @property
    def eps(self) -> float:
        return float(self.facts["eps"])

    @property
    def weights(self) -> NDArray[np.float64]:
        """The factor on each cell of the full grid before R; zero where a cell is not in use."""
        return flat_weights(self.fields)

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Which cells of the full grid are in use."""
        return flat_mask(self.fields)

    @cached_property
    def identity(self) -> Identity:
        return Identity.of(self)

    @property
    def format_1(self) -> bool:
        """Whether it is of the first store format, whose checksum has two words."""
        return len(self.facts["digest"]) == 2

    @cached_property
    def operator(self) -> Operator:
        rule = (
            Selection(np.flatnonzero(self.mask))
            if self.exact
            else random_rule(self.kind, self.k, self.seed)
        )
        return Operator(self.kind, self.seed, sum(each.grid.size for each in self.fields), rule)

    @cached_property
    def data(self) -> Any:
        """The projection as a Dask array, chunked by rows."""
        return lazy_rows(self.arrays["projection"], self.facts["chunk_rows"])

    @property
    def matrix(self) -> Any:
        """The projection as a NumPy array if it is in memory, and otherwise as `data`."""
        array = self.arrays["projection"]
        return array.values if isinstance(array, MemoryArray) else self.data

    @property
    def coords(self) -> dict[str, xr.Variable]:
        variables = self.labels.variables.items()
        return {str(name): each for name, each in variables if each.dims == ("sample",)}

    @cached_property
    def projection(self) -> xr.DataArray:
        return self._labelled(self.data, self.coords)

    def _labelled(self, rows: Any, coords: Mapping[Any, Any]) -> xr.DataArray:
        attrs = {ATTRIBUTE: str(self.identity)}
        bare = xr.DataArray(rows, None, ("sample", "component"), "projection", attrs)
        return bare.assign_coords(coords)  # the constructor would copy every date

    @property
    def series(self) -> NDArray[np.int64]:
        """For each sample, which member or other independent run it belongs to."""
        return self.order["series"].values

    @property
    def segments(self) -> NDArray[np.int64]:
        """For each sample, a number that changes with the series and at each gap in time."""
        return self.order["segment"].values

    @property
    def time_step(self) -> tuple[float, str] | None:
        step = self.facts["time_step"]
        return (step[0], step[1]) if step else None

    @property
    def audit(self) -> xr.Dataset:
        """The check of distances that was made during the projection, or a later one."""
        return self.load("audit")

    @property
    def audited(self) -> bool:
        return "audit" in self.results

    def take(self, samples: Any) -> NDArray[Any]:
        """Rows of the projection, read now."""
        return read_rows(self.arrays["projection"], samples)

    def ensemble(self, source: Any = None) -> Ensemble:
        """The sketched data, with the sketch's mask and weights. A pass checks its values."""
        options = Options(**self.recipe["options"])
        if source is None:
            source = self._source_files()
            if self.source is not None:
                return self.source
        if not isinstance(source, Ensemble):
            source = self._reopened(source, options)
        reread = self.if_read_differently(source)
        if source.structure != self.recipe["structure"]:
            raise InputError(
                reread
                or f"The times or the grid of {source.fields[0].grid.origin} have changed since "
                "the sketch was made, or it is not the sketch's source."
            )
        kept, digest = self.order["row"].values, self.identity.values
        opened: Ensemble = replace(
            source, fields=self.fields, kept=kept, digest=digest, options=options, if_changed=reread
        )
        return opened

    def _reopened(self, source: Any, options: Options) -> Ensemble:
        try:
            return from_options(source, options, None, self.storage_options)
        except InputError as error:
            if not self.format_1 or type(error) is not InputError:
                raise
            raise InputError(
                "An earlier ensketch made this sketch, and its source may now be read "
                f"differently: {error}"
            ) from None

    def _source_files(self) -> list[Location]:
        if self.source is None:
            places = [Location.of(name, self.storage_options) for name in self.recipe["files"]]
        else:
            places = [each.location for each in self.source.sources if each.location]
        gone = (str(place) for place in places if not is_there(place))
        if name := next(gone, None if places or self.source else "an object"):
            raise SourceMissing(
                f"The sketch's source ({name}) is gone; point to it with source= (--source)."
            )
        return places

    def if_read_differently(self, source: Ensemble) -> str:
        """The error for a source that does not match, where the reader may be what differs."""
        if not self.format_1:
            return ""
        origin, stamps = source.fields[0].grid.origin, source.stamps()
        untouched = stamps == self.recipe["stamps"] and None not in stamps.values()
        return (
            f"{origin} is now read differently (in its dates, members or missing values) than by "
            f"the earlier ensketch that made this sketch{'' if untouched else ', or is other data'}"
            "; project it again, with overwrite=True (--overwrite)."
        )

    def conform(self, new: Any) -> Ensemble:
        """New samples on the sketch's grid, with its mask, weights and fill."""
        options = Options(**self.recipe["options"])
        return conform(new, self.fields, options, self.storage_options, self._fitted_by_stamps())

    def _fitted_by_stamps(self) -> bool:
        """Format 1 took a mean stamped on 1 February for February's, in its climatology too."""
        if not (self.format_1 and self.facts["climatology"]):
            return False
        if self.time_step != (1, "months"):
            return True
        dated = (xr.DataArray(each[:1]) for each in self.coords.values())
        return all(each.dt.day == 1 for each in dated if hasattr(getattr(each, "dt", 0), "day"))

    def design(self, new: Ensemble) -> Any:
        """Sparse samples × terms: what each new sample takes from the training climatology."""
        if not self.facts["climatology"]:
            return None
        known = self.labels["term"].values.tolist()
        return Climatology(**self.facts["climatology"]).design(new.samples, known, new.kept)

    def transform(
        self, new: Any, *, workers: int | None = None, memory: Memory = None
    ) -> xr.DataArray:
        """New samples, even one, in the space of the sketch: same weights, climatology and R."""
        with limits(workers, memory):
            ensemble = self.conform(new)
            design = self.design(ensemble)
            values, census = project_in_memory(
                ensemble.matrix, self.operator.rule, design, self.arrays.get("climatology")
            )
        kept = complete_rows(ensemble, census)
        coords = decoded(xr.Dataset(coords=ensemble.samples.coordinates(kept))).coords
        values = values if len(kept) == len(values) else values[kept]
        return self._labelled(values, coords)

    def maps(
        self, coefficients: Any, name: str, dim: str, source: Any = None, weighted: bool = False
    ) -> dict[str, xr.DataArray]:
        """Xᵀ·coefficients on the grid, after anomalies, from one pass over the source."""
        ensemble = self.ensemble(source)
        rows = ensemble.on_all_rows(np.asarray(coefficients))
        if ensemble.anomaly:
            rows = ensemble.anomaly.remove_transposed(rows)
        values = transposed_product(ensemble.matrix, rows)
        values = values * self.weights if weighted else values
        return on_grids(self.fields, values, name, dim, with_units=not weighted)

    @property
    def results(self) -> list[str]:
        """The names of the analyses that have been run on this sketch."""
        return sorted({*self.held, *(self.saved.names() if self.saved else ())})

    def owns(self, attributes: Mapping[str, object]) -> bool:
        """Whether a result with these attributes, found in the store, is one of this sketch."""
        if ATTRIBUTE in attributes or not self.format_1:
            return attributes.get(ATTRIBUTE) == str(self.identity)
        return all(fits_format_1(attributes, self, self.identity.values))

    def save(self, name: str, result: xr.Dataset) -> None:
        if (
            not name.isidentifier()
            or name in (*self.arrays, *self.labels.variables, "order")
            or name.startswith("field_")
        ):
            raise InputError(f"A result cannot be named {name!r}.")
        if result.attrs.setdefault(ATTRIBUTE, str(self.identity)) != str(self.identity):
            raise InputError(f"This {name} was found from another sketch.")
        self.held[name] = result
        if self.saved:
            self.saved.save(name, result)

    def load(self, name: str) -> xr.Dataset:
        if name in self.held:
            return self.held[name]
        if self.saved is None:
            raise InputError(f"This sketch has no result named {name!r}.")
        result = self.saved.load(name).assign_attrs({ATTRIBUTE: str(self.identity)})
        if self.format_1 and result.attrs.get("eps_requested") == 0:  # it approved of any error
            result.attrs["summary"] = re.sub(
                r"every squared distance held within eps=\S+ largest error \S+",
                f"squared distances changed by up to {float(result['max_error']):.1%}:",
                result.attrs["summary"],
            )
        return result

    def earlier(self, name: str) -> xr.Dataset | None:
        """The result that saving one of this name would replace, if there is a sound one."""
        with suppress(InputError):
            return self.saved.load(name) if self.saved else self.load(name)
        return self.held.get(name)

    def missing_cells(self) -> list[str]:
        """What was found to be missing, apart from whole samples."""
        found = self.facts["findings"]
        return [f"{found[name]:,} {text}" for name, text in _MISSING.items() if found.get(name)]

    def rows(self) -> list[tuple[str, str]]:
        found, size = self.facts["findings"], self.n_samples * self.k * self.dtype.itemsize
        how = f"{self.kind}, seed {self.seed}, {self.n_features / self.k:.3g}× smaller"
        if self.exact:
            request = Request(*(self.recipe[key] for key in ("eps", "k", "kind", "seed")))
            how = why_exact(request, self.n_samples + found["n_empty_samples"], self.k)
        empty = f"{found['n_empty_samples']:,} dropped: {abridged(found['empty_samples'])}"
        results = self.results
        rows = [
            *map(tuple, self.facts["description"]),
            ("empty samples", empty if found["n_empty_samples"] else ""),
            ("missing", "; ".join(self.missing_cells())),
            ("features", f"{self.n_features:,} in use"),
            ("sketch", f"{self.n_samples:,} × {self.k:,} ({format_size(size)}): {how}"),
            ("store", str(self.store.place) if self.store else "none"),
            ("audit", self.audit.attrs["summary"] if "audit" in results else ""),
            ("results", ", ".join(name for name in results if name != "audit")),
        ]
        return [(label, text) for label, text in rows if text]
