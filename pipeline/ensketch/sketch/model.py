"""The Sketch: the small matrix that stands in for an ensemble, and the results found from it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ensketch.aliases import Memory
from ensketch.array_types import Array, DType
from ensketch.engine.budget import limits
from ensketch.engine.lazy import lazy_rows, read_rows
from ensketch.engine.operator import Operator
from ensketch.engine.progress import format_size
from ensketch.engine.projection import project_in_memory
from ensketch.ensemble.table import Tabular, abridged
from ensketch.kernels.operators import EXACT
from ensketch.sketch import format_1
from ensketch.sketch.identity import ATTRIBUTE, Identity
from ensketch.sketch.preparation import Preparation, labels_of
from ensketch.sketch.request import why_exact
from ensketch.sketch.violations import hides
from ensketch_storage.chunked import ChunkedArray
from ensketch_storage.errors import InputError
from ensketch_storage.objects import MemoryArray

if TYPE_CHECKING:
    import dask.array as da

    from ensketch_storage.results import Results
    from ensketch_storage.store import SketchStore


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sketch(Preparation, Tabular):
    """Samples projected to k dimensions. Made by `project` or `open_sketch`."""

    arrays: Mapping[str, ChunkedArray]
    """The projection and, with anomalies, the projected climatology."""
    store: "SketchStore | None" = None
    saved: "Results | None" = None
    """Results in the store."""
    recent: dict[str, xr.Dataset] = field(default_factory=dict)
    """Results that were found through this object, whether or not a store took them."""
    scratch: object = None
    """Keeps a temporary store alive."""

    @property
    def n_samples(self) -> int:
        return self.arrays["projection"].shape[0]

    @property
    def k(self) -> int:
        return self.arrays["projection"].shape[1]

    @property
    def dtype(self) -> DType:
        return self.arrays["projection"].dtype

    @property
    def kind(self) -> str:
        return self.facts.kind

    @property
    def exact(self) -> bool:
        return self.kind == EXACT

    @property
    def seed(self) -> int:
        return self.recipe.seed

    @property
    def eps(self) -> float:
        return float(self.facts.eps)

    @cached_property
    def operator(self) -> Operator:
        """R. `operator.matrix()` gives it as a lazy array."""
        if self.exact:
            return Operator.exact(self.mask, self.seed)
        return Operator.random(self.kind, self.k, self.seed, len(self.mask))

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.facts.digest, self._fingerprint(), self.operator.name)

    @cached_property
    def data(self) -> "da.Array":
        """The projection as a Dask array, chunked by rows."""
        rows: da.Array = lazy_rows(self.arrays["projection"], self.facts.chunk_rows)
        return rows

    @property
    def matrix(self) -> "Array | da.Array":
        """The projection as a NumPy array if it is in memory, and otherwise as `data`."""
        array = self.arrays["projection"]
        return array.values if isinstance(array, MemoryArray) else self.data

    @cached_property
    def projection(self) -> xr.DataArray:
        """The lazy samples × components, with member and time as coordinates."""
        return self._labelled(self.data, self.coords)

    def _labelled(
        self, rows: "Array | da.Array", coords: Mapping[str, xr.Variable] | xr.Coordinates
    ) -> xr.DataArray:
        attrs = {ATTRIBUTE: str(self.identity)}
        bare = xr.DataArray(rows, None, ("sample", "component"), "projection", attrs)
        return bare.assign_coords(coords)  # the constructor would copy every date

    def take(self, samples: ArrayLike) -> Array:
        """Rows of the projection, read now."""
        return read_rows(self.arrays["projection"], np.asarray(samples))

    def transform(
        self, new: object, *, workers: int | None = None, memory: Memory = None
    ) -> xr.DataArray:
        """Put new samples in the space of the sketch, with the same weights, climatology and R.

        Parameters
        ----------
        new
            Anything that `open_ensemble` takes, or a single map or flat vector. Wrapped in
            `own_climatology`, it loses its own climatology in place of the sketch's.
        workers, memory
            How many tasks run at once, and the budget for all of them, such as "4GB".

        Returns
        -------
        xarray.DataArray
            Samples × components, in memory. Empty samples are left out.

        Examples
        --------
        >>> import numpy as np, ensketch as es
        >>> x = np.random.default_rng(0).standard_normal((30, 500))
        >>> sketch = es.project(x, k=40)
        >>> np.allclose(sketch.transform(x[:2]), sketch.projection[:2])
        True
        """
        with limits(workers, memory):
            ensemble = self.conform(new)
            values, census = project_in_memory(
                ensemble.matrix,
                self.operator,
                self.design(ensemble),
                self.arrays.get("climatology"),
            )
        ensemble, values = self.finished(ensemble, values, census)
        return self._labelled(values, labels_of(ensemble, ensemble.kept).coords)

    @property
    def results(self) -> list[str]:
        """The names of the analyses that have been run on this sketch."""
        return sorted({*self.recent, *(self.saved.names() if self.saved else ())})

    @property
    def outdated(self) -> list[str]:
        """Those of `results` that were found before samples were appended."""
        names = self.results if self.recipe.appended else []
        return [name for name in names if self.is_of_shorter(self._attributes(name))]

    def _attributes(self, name: str) -> Mapping[str, object]:
        if self.saved and (name not in self.recent or self.saved.superseded(name)):
            return self.saved.attributes(name)
        return self.recent[name].attrs

    def is_of_shorter(self, attributes: Mapping[str, object]) -> bool:
        """Whether a result with these attributes was found before samples were appended."""
        return any(each.shorter == attributes.get(ATTRIBUTE) for each in self.recipe.appended)

    @property
    def audited(self) -> bool:
        return "audit" in self.results

    @property
    def audit(self) -> xr.Dataset:
        """The check of distances that was made during the projection, or a later one."""
        return self.load("audit")

    def owns(self, attributes: Mapping[str, object]) -> bool:
        """Whether a result with these attributes, found in the store, is one of this sketch."""
        if ATTRIBUTE in attributes or not format_1.made(self.facts):
            return attributes.get(ATTRIBUTE) == str(self.identity) or self.is_of_shorter(attributes)
        names = format_1.training_names(self.recipe, self.facts, self.fields, self.facts.digest)
        same_data = attributes.get(format_1.TRAINING) in (None, *names)
        return same_data and format_1.operator_fits(attributes, self.operator.name)

    def save(self, name: str, result: xr.Dataset) -> None:
        """Keep a result under this name, in place of an earlier one."""
        taken = (*self.arrays, *self.labels.stored.variables, "order")
        if not name.isidentifier() or name in taken or name.startswith("field_"):
            raise InputError(f"A result cannot be named {name!r}.")
        if result.attrs.setdefault(ATTRIBUTE, str(self.identity)) != str(self.identity):
            raise InputError(f"This {name} was found from another sketch.")
        self.recent[name] = result
        if self.saved:
            self.saved.save(name, result, partial(self._require_no_loss, name, result))

    def _require_no_loss(self, name: str, result: xr.Dataset) -> None:
        """Another process may have saved an audit since this one looked."""
        earlier = replace(self, recent={}).earlier(name) if name == "audit" else None
        if earlier is not None and hides(result, earlier, self.recipe.eps):
            del self.recent[name]
            raise InputError("the saved audit found a larger change, and is kept")

    def load(self, name: str) -> xr.Dataset:
        """The latest result of the analysis with this name.

        One from before an append says so in its summary, and in the attribute `shorter_sketch`.
        """
        result = self._latest(name)
        for each in self.recipe.appended:
            if each.shorter == result.attrs[ATTRIBUTE]:
                flag = (
                    f"Of the shorter sketch ({each.n_shorter:,} of the {self.n_samples:,} "
                    f"samples); run it again to include the rest. {result.attrs.get('summary', '')}"
                )
                return result.assign_attrs(summary=flag.strip(), shorter_sketch=each.n_shorter)
        return result

    def _latest(self, name: str) -> xr.Dataset:
        if name in self.recent and not (self.saved and self.saved.superseded(name)):
            return self.recent[name]
        if self.saved is None:
            raise InputError(f"This sketch has no result named {name!r}.")
        result = self.saved.load(name)
        result.attrs.setdefault(ATTRIBUTE, str(self.identity))
        return format_1.reworded(result) if format_1.made(self.facts) else result

    def earlier(self, name: str) -> xr.Dataset | None:
        """The result that saving one of this name would replace, if it is sound and up to date."""
        with suppress(InputError):
            return None if self.is_of_shorter((found := self.load(name)).attrs) else found
        return None

    def rows(self) -> list[tuple[str, str]]:
        found, size = self.facts.findings, self.n_samples * self.k * self.dtype.itemsize
        how = f"{self.kind}, seed {self.seed}, {self.n_features / self.k:.3g}× smaller"
        if self.exact:
            how = why_exact(self.recipe, self.n_samples + found.n_empty_samples, self.k)
        empty = f"{found.n_empty_samples:,} dropped: {abridged(found.empty_samples)}"
        results, outdated = self.results, self.outdated
        names = (name + " (of the shorter sketch)" * (name in outdated) for name in results)
        rows = [
            *self.facts.description,
            ("empty samples", empty if found.n_empty_samples else ""),
            ("missing", "; ".join(found.missing_cells())),
            ("features", f"{self.n_features:,} in use"),
            ("sketch", f"{self.n_samples:,} × {self.k:,} ({format_size(size)}): {how}"),
            ("appended", self._appended()),
            ("store", str(self.store.place) if self.store else "none"),
            ("audit", self.audit.attrs["summary"] if "audit" in results else ""),
            ("results", ", ".join(name for name in names if name.split()[0] != "audit")),
        ]
        return [(label, text) for label, text in rows if text]

    def _appended(self) -> str:
        if not (appended := self.recipe.appended):
            return ""
        first = appended[0].n_shorter
        held = "" if self.exact else f"; for all {self.n_samples:,}, this k keeps eps={self.eps:g}"
        return f"{self.n_samples - first:,} samples to the first {first:,}{held}"
