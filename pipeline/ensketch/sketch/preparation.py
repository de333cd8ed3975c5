"""The data behind a sketch: its samples and cells, and how their values were prepared."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ensketch.engine.products import transposed_product
from ensketch.ensemble.field import Field, flat_mask, flat_weights, on_grids
from ensketch.ensemble.model import Ensemble, fingerprint
from ensketch.ensemble.new_samples import conform
from ensketch.ensemble.opening import from_options
from ensketch.ensemble.times import decoded
from ensketch.sketch import format_1
from ensketch.sketch.facts import Facts
from ensketch.sketch.identity import hashed
from ensketch.sketch.recipe import Recipe
from ensketch_storage.discovery import is_there
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SourceMissing(InputError):
    """The data that a sketch was made from is not where it was."""


def labels_of(ensemble: Ensemble, rows: NDArray[np.int64]) -> xr.Dataset:
    """The coordinates of these samples, with their dates decoded."""
    return decoded(xr.Dataset(coords=ensemble.samples.coordinates(rows)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Preparation:
    """The part of a Sketch that is independent of R."""

    recipe: Recipe
    facts: Facts
    labels: xr.Dataset
    """Coordinates of the samples, and the names of the climatology's terms."""
    order: xr.Dataset
    """For each sample: its `row` in the source, its `series` and its `segment`."""
    fields: tuple[Field, ...]
    source: Ensemble | None = None
    """The open source, where this process has it."""
    storage_options: dict[str, object] | None = None

    @property
    def n_features(self) -> int:
        """Cells in use."""
        return sum(each.n_used for each in self.fields)

    @property
    def weights(self) -> NDArray[np.float64]:
        """The factor on each cell of the full grid before R; zero where a cell is not in use."""
        return flat_weights(self.fields)

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Which cells of the full grid are in use."""
        return flat_mask(self.fields)

    @property
    def coords(self) -> dict[str, xr.Variable]:
        variables = self.labels.variables.items()
        return {str(name): each for name, each in variables if each.dims == ("sample",)}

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
        return self.facts.time_step

    def _fingerprint(self) -> str:
        # Fitted scales and fills enter by what decides them: their last bits vary with chunking.
        options, climatology = self.recipe.options, self.facts.climatology
        return hashed(
            [
                self.recipe.structure,
                self.recipe.weights,
                options.standardize,
                options.equal_variance and len(self.fields) > 1,
                options.missing,
                options.base_period,
                climatology and climatology.steps,
                self.labels["term"].values.tolist() if climatology else [],
                fingerprint([np.packbits(self.mask), self.order["row"].values]),
                *options.steps.items(),
            ]
        )

    def ensemble(self, source: object = None) -> Ensemble:
        """The sketched data, with the sketch's mask and weights. A pass checks its values."""
        options = self.recipe.options
        if source is None:
            source = self._source_files()
            if self.source is not None:
                return self.source
        if not isinstance(source, Ensemble):
            with format_1.explaining_errors(self.facts):
                known = self.fields if options.grid else ()  # a stored grid is checked below
                source = from_options(source, options, None, self.storage_options, known=known)
        mismatch = format_1.mismatch(self.recipe, self.facts, source)
        if source.structure != self.recipe.structure:
            raise InputError(
                mismatch
                or f"The times or the grid of {source.fields[0].grid.origin} have changed since "
                "the sketch was made, or it is not the sketch's source."
            )
        checked = replace(source, digest=self.facts.digest, if_changed=mismatch)
        return replace(checked, fields=self.fields, kept=self.order["row"].values, options=options)

    def _source_files(self) -> list[Location]:
        if self.source is None:
            places = [Location.of(name, self.storage_options) for name in self.recipe.files]
        else:
            places = [each.location for each in self.source.sources if each.location]
        gone = (str(place) for place in places if not is_there(place))
        if name := next(gone, None if places or self.source else "an object"):
            raise SourceMissing(
                f"The sketch's source ({name}) is gone; point to it with source= (--source)."
            )
        return places

    def conform(self, new: object) -> Ensemble:
        """New samples on the sketch's grid, with its mask, weights and fill."""
        as_stamped = format_1.fitted_by_stamps(self.facts, self.coords.values())
        return conform(new, self.fields, self.recipe.options, self.storage_options, as_stamped)

    def design(self, new: Ensemble) -> "csr_array | None":
        """Samples × terms: what each new sample takes from the climatology, if there is one."""
        if self.facts.climatology is None:
            return None
        known = self.labels["term"].values.tolist()
        return self.facts.climatology.design(new.samples, known, new.kept)

    def maps(
        self,
        coefficients: ArrayLike,
        name: str,
        dim: str,
        source: object = None,
        weighted: bool = False,
    ) -> dict[str, xr.DataArray]:
        """Xᵀ·coefficients on the grid, after anomalies, from one pass over the source."""
        ensemble = self.ensemble(source)
        rows = ensemble.on_all_rows(np.asarray(coefficients))
        if ensemble.anomaly:
            rows = ensemble.anomaly.remove_transposed(rows)
        values = transposed_product(ensemble.matrix, rows)
        values = values * self.weights if weighted else values
        return on_grids(self.fields, values, name, dim, with_units=not weighted)
