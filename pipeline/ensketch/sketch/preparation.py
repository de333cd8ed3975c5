"""The data behind a sketch: its samples and cells, and how their values were prepared."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ensketch.array_types import Array
from ensketch.engine.memory import tidy
from ensketch.engine.products import transposed_product
from ensketch.engine.scan import Census
from ensketch.ensemble.field import Field, flat_mask, flat_weights, on_grids
from ensketch.ensemble.model import Ensemble, fingerprint
from ensketch.ensemble.new_samples import conform
from ensketch.ensemble.opening import from_options
from ensketch.ensemble.own_climatology import OwnClimatology, finished_rows
from ensketch.ensemble.relabelling import labelled_as_before
from ensketch.ensemble.roster import Roster
from ensketch.sketch import format_1
from ensketch.sketch.facts import Facts
from ensketch.sketch.identity import hashed
from ensketch.sketch.inputs import reopened
from ensketch.sketch.recipe import Recipe
from ensketch_storage.dates import decoded
from ensketch_storage.discovery import is_there
from ensketch_storage.errors import InputError
from ensketch_storage.location import Location

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SourceMissing(InputError):
    """The data that a sketch was made from is not where it was."""


@dataclass(frozen=True, eq=False)
class Labels:
    """The coordinates of a sketch's samples, and the names of any climatology's terms."""

    stored: xr.Dataset
    """With dates as CF numbers."""

    @cached_property
    def with_dates(self) -> xr.Dataset:
        """Made on first use: the dates of a model's calendar are objects, and slow to make."""
        return decoded(self.stored)


def labels_of(ensemble: Ensemble, rows: NDArray[np.int64]) -> xr.Dataset:
    """The coordinates of these samples, with their dates decoded."""
    return decoded(xr.Dataset(coords=ensemble.samples.coordinates(rows)))


def labels_with_terms(ensemble: Ensemble) -> Labels:
    """The labels of the samples that are kept."""
    climatology = ensemble.climatology
    terms = xr.Coordinates(
        {"term": np.array(climatology.names(ensemble.samples))} if climatology else {}
    )
    tidy()
    return Labels(
        xr.Dataset(coords=ensemble.samples.coordinates(ensemble.kept)).assign_coords(terms)
    )


def order_of(ensemble: Ensemble) -> xr.Dataset:
    """The `row`, `series` and `segment` of each sample that is kept."""
    samples, kept = ensemble.samples, ensemble.kept
    segments = samples.segments(kept)
    series = samples.series if len(kept) == len(samples) else samples.series[kept]
    same = np.array_equal(segments, series)  # as they are without gaps, and one copy serves both
    order = {"row": kept, "series": series, "segment": series if same else segments}
    return xr.Dataset({name: ("sample", values) for name, values in order.items()})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Preparation:
    """The part of a Sketch that is independent of R."""

    recipe: Recipe
    facts: Facts
    labels: Labels
    order: xr.Dataset
    """For each sample: its `row` in the source, its `series` and its `segment`."""
    fields: tuple[Field, ...]
    roster: NDArray[np.uint8] | None = None
    """A packed `Roster`, where the sketch is in a store that keeps one."""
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
        variables = self.labels.with_dates.variables.items()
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
        by = climatology.by if climatology else ()
        grouping = [each for name, each in self.coords.items() if name in by] if by else []
        return hashed(
            [
                self.recipe.structure,
                self.recipe.weights,
                options.standardize,
                options.equal_variance and len(self.fields) > 1,
                options.missing,
                options.base_period,
                climatology and climatology.steps,
                self.labels.stored["term"].values.tolist() if climatology else [],
                fingerprint([np.packbits(self.mask), self.order["row"].values]),
                *options.steps.items(),
                *([each.structure, each.members] for each in self.recipe.appended),
                *(fingerprint([each.values]) for each in grouping),
            ]
        )

    def ensemble(self, source: object = None) -> Ensemble:
        """The sketched data, with the sketch's mask and weights. A pass checks its values."""
        options = self.recipe.options
        if source is None:
            source = self._source_files()
            if self.source is not None:
                return self.source
        if self.recipe.appended:
            source = reopened(source, self.recipe, self.fields, self.listed, self.storage_options)
        elif not isinstance(source, Ensemble):
            with format_1.explaining_errors(self.facts):
                known = self.fields if options.grid else ()  # a stored grid is checked below
                own = format_1.as_opened(options, self.facts)
                source = from_options(source, own, None, self.storage_options, known=known)
        mismatch = format_1.mismatch(self.recipe, self.facts, source)
        if not self.recipe.appended and source.structure != self.recipe.structure:
            raise InputError(
                mismatch
                or f"The times or the grid of {source.fields[0].grid.origin} have changed since "
                "the sketch was made, or it is not the sketch's source."
            )
        checked = replace(source, digest=self.facts.digest, if_changed=mismatch)
        return replace(checked, fields=self.fields, kept=self.order["row"].values, options=options)

    def listed(self) -> Roster:
        """All samples of the source and their files, without opening any."""
        self.require_roster()
        if self.roster is not None:
            return Roster.unpacked(self.roster)
        assert self.source
        return Roster.of(self.source)

    def require_roster(self) -> None:
        """Raise if only the source's files could tell what `listed` does."""
        if self.roster is None and (self.source is None or format_1.made(self.facts)):
            raise InputError(
                "An earlier ensketch made this sketch, and kept too little of its samples to add "
                "to them; project it again, with overwrite=True (--overwrite)."
            )

    def _source_files(self) -> list[Location]:
        if self.source is None:
            places = [Location.of(name, self.storage_options) for name in self.recipe.all_files]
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
        if isinstance(new, OwnClimatology):
            like, base_period = self.facts.climatology, self.recipe.options.base_period
            return new.applied(self.conform(new.data), like, base_period)
        as_stamped = format_1.fitted_by_stamps(self.facts, self.coords.values())
        found = conform(new, self.fields, self.recipe.options, self.storage_options, as_stamped)
        if found.files and self.facts.climatology and "member" in self.facts.climatology.by:
            return replace(found, samples=labelled_as_before(Roster.of(found), self.listed()))
        return found

    def design(self, new: Ensemble) -> "csr_array | None":
        """Samples × terms: what each new sample takes from the climatology, if there is one."""
        if self.facts.climatology is None:
            return None
        known = self.labels.stored["term"].values.tolist()
        if new.climatology:  # its own, so it takes nothing
            from scipy.sparse import csr_array

            return csr_array((len(new.samples), len(known)))
        return self.facts.climatology.design(new.samples, known)

    def finished(self, new: Ensemble, values: Array, census: Census) -> tuple[Ensemble, Array]:
        """`finished_rows` after a pass over new samples, which must all have an anomaly."""
        new, values = finished_rows(new, values, census)
        if self.facts.climatology and not new.climatology:  # only now are the empty ones known
            self.facts.climatology.require_fitted(new.samples, new.kept)
        return new, values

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
