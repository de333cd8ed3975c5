"""The Ensemble: sources seen as one samples × features matrix, of which nothing is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ensketch.array_types import Array, DType
from ensketch.engine.matrix import Band, Matrix
from ensketch.engine.progress import format_size
from ensketch.ensemble.climatology import Climatology
from ensketch.ensemble.field import Field
from ensketch.ensemble.findings import Findings
from ensketch.ensemble.options import CELLS, Options, choice_text
from ensketch.ensemble.samples import Samples
from ensketch.ensemble.seasons import season_name
from ensketch.ensemble.table import Tabular, abridged
from ensketch_storage.chunked import stamps_of
from ensketch_storage.location import Location
from ensketch_storage.source import Source

if TYPE_CHECKING:
    from ensketch.kernels.anomaly import Anomaly


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Tabular):
    """Made by `open_ensemble`. Its mask and its empty samples are known only after a pass."""

    fields: tuple[Field, ...]
    pieces: tuple[tuple[Band, ...], ...]
    samples: Samples
    kept: NDArray[np.int64]
    """The rows that are not known to be empty or `lone`."""
    dtype: DType
    options: Options
    sources: Sequence[Source]
    remapped_from: Sequence[str] = ()
    """A hash of each stored grid that is remapped."""
    skipped: Sequence[str] = ()
    digest: tuple[int, ...] | None = None
    findings: Findings | None = None
    """Known after a pass."""
    if_changed: str = ""
    """The error to raise if a pass does not find `digest`."""
    last_fit: list[tuple[object, NDArray[np.int64], "Anomaly"]] = field(default_factory=list)
    """Shared with the copies that `replace` makes, since a long record's fit is large."""
    lone: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """The rows dropped because a term of their anomaly has only one sample to be fitted from."""
    cut_short: int = 0
    """How many means were dropped because a run's data begins or ends within their period."""

    @property
    def files(self) -> list[Location]:
        """Empty if any source is an object."""
        places = [source.location for source in self.sources]
        return list(filter(None, places)) if all(places) else []

    @property
    def n_samples(self) -> int:
        return len(self.kept)

    @property
    def n_features(self) -> int:
        """Cells that are not known to be missing."""
        return sum(each.n_used for each in self.fields)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_samples, self.n_features

    @property
    def nbytes(self) -> int:
        return len(self.samples) * sum(each.grid.size for each in self.fields) * self.dtype.itemsize

    @property
    def bytes_read(self) -> int:
        """The size of what a pass reads, which averaging and remapping make X smaller than."""
        pieces = (piece for bands in self.pieces for band in bands for piece in band.pieces)
        return sum(prod(map(len, piece.index)) for piece in pieces) * self.dtype.itemsize

    @cached_property
    def matrix(self) -> Matrix:
        """X with all rows and all cells, before anomalies, for a pass to read."""
        offsets = accumulate((each.grid.size for each in self.fields), initial=0)
        columns = tuple(each.columns(at) for each, at in zip(self.fields, offsets, strict=False))
        rows = len(self.samples)
        return Matrix(columns, self.pieces, rows, self.dtype, self.digest, self.if_changed)

    @cached_property
    def climatology(self) -> Climatology | None:
        steps = self.options.anomaly or ["mean"] * self.options.standardize
        if not steps:
            return None
        climatology = Climatology.of(self.samples, steps, self.options.anomaly_by)
        return climatology.without(self.samples, self.kept)

    def keeping(self, rows: NDArray[np.int64]) -> "Ensemble":
        """The ensemble with those of `rows` that have an anomaly, and the others as `lone`."""
        if self.climatology is None:
            return replace(self, kept=rows)
        kept = self.climatology.supported(self.samples, rows, self.options)
        lone = np.setdiff1d(rows, kept, assume_unique=True) if len(kept) < len(rows) else ()
        kept = self.kept if np.array_equal(kept, self.kept) else kept  # one copy serves both
        return replace(self, kept=kept, lone=np.array(lone, np.int64))

    @property
    def anomaly(self) -> "Anomaly | None":
        """The map from X to its anomalies, on all rows. Rows that are not kept take no part."""
        if self.climatology is None:
            return None
        key = (self.samples, self.climatology, self.options.base_period)
        for fitted_for, kept, anomaly in self.last_fit:
            if fitted_for == key and (kept is self.kept or np.array_equal(kept, self.kept)):
                return anomaly
        anomaly = self.climatology.fit(self.samples, self.kept, self.options)
        self.last_fit[:] = [(key, self.kept, anomaly)]
        return anomaly

    def on_all_rows(self, values: Array) -> NDArray[np.float64]:
        """Values for each kept sample as values for each row of X, zero for the empty ones."""
        out = np.zeros((len(self.samples), *values.shape[1:]))
        out[self.kept] = values
        return out

    @cached_property
    def structure(self) -> str:
        """A hash of the samples' times and of the grids, wherever the files lie."""
        samples = self.samples
        steps = samples.row_keys if samples.clocks else np.empty(0)
        grids = [each.grid for each in self.fields]
        coords = [g.coords[name].values for g in grids for name in g.dims if name in g.coords]
        coords += map(np.array, self.remapped_from)
        return fingerprint([samples.runs, steps, *(np.array(g.shape) for g in grids), *coords])

    def stamps(self) -> dict[str, str | None]:
        """For each array that is read, text that changes when it does, or None."""
        pieces = (piece for bands in self.pieces for band in bands for piece in band.pieces)
        arrays = {piece.array.name: piece.array for piece in pieces}
        stamps = dict(zip(arrays, stamps_of(list(arrays.values())), strict=True))
        return {
            name: text and sha256(text.encode()).hexdigest()[:16] for name, text in stamps.items()
        }

    def rows(self) -> list[tuple[str, str]]:
        samples, options = self.samples, self.options
        origin = abridged([file.name for file in self.files], 2) or "objects in memory"
        count = f"{len(self.files)} files: " if len(self.files) > 1 else ""
        dims = [dim for dim in samples.dims if not (dim == "member" and samples.member_is_alias)]
        rows = [
            ("source", f"{count}{origin} ({format_size(self.bytes_read)} as {self.dtype})"),
            ("skipped", abridged(self.skipped)),
            ("samples", f"{self.n_samples:,}" + (f" ({' × '.join(dims)})" if dims else "")),
        ]
        if "member" in samples.dims and "member" in samples.run_labels:
            members = list(dict.fromkeys(map(str, samples.run_labels["member"].values)))
            rows.append(("members", f"{len(members)}: {abridged(members, 8)}"))
        rows.append((samples.step_name, samples.period()))
        for each in self.fields:
            sizes = " × ".join(f"{dim} {size}" for dim, size in each.grid.sizes.items())
            units = f" in {each.attrs['units']}" if "units" in each.attrs else ""
            rows.append(("variable", f"{each.name}{units} ({sizes}), weights {each.weighting}"))
        base = f", base period {choice_text(options.base_period)}" if options.base_period else ""
        by = f", by {' and '.join(options.anomaly_by)}" if options.anomaly_by else ""
        scaled = ["each cell to unit variance"] * options.standardize
        scaled += ["each variable to equal variance"] * self.balanced
        rows += [
            ("subset", ", ".join(f"{dim}={choice_text(c)}" for dim, c in options.sel.items())),
            *self._steps(),
            ("anomaly", ", then ".join(options.anomaly) + by + base),
            ("lone samples", self._lone_samples()),
            ("scaled", ", then ".join(scaled)),
        ]
        return [(label, text) for label, text in rows if text]

    def _steps(self) -> list[tuple[str, str]]:
        options, dropped = self.options, self.samples.incomplete + self.cut_short
        mean = options.average and f"each {options.average}"
        cells = "the given cells" if CELLS in (options.grid or "") else f"{options.grid}°"
        return [
            ("gaps", "" if options.stand_in is None else f"count as {options.missing}"),
            ("season", season_name(options.season or [])),
            ("average", mean + f"; {dropped:,} incomplete dropped" * (dropped > 0) if mean else ""),
            ("grid", f"remapped conservatively to {cells}" if options.grid else ""),
        ]

    def _lone_samples(self) -> str:
        if not len(self.lone):
            return ""
        span = " to ".join(self.samples.name(row) for row in np.unique(self.lone[[0, -1]]))
        return f"{len(self.lone):,} dropped, whose anomaly would be fitted from one sample: {span}"

    @property
    def balanced(self) -> bool:
        return len(self.fields) > 1 and self.options.equal_variance


def fingerprint(arrays: Sequence[Array]) -> str:
    digest = sha256()
    for array in arrays:
        plain = array.astype(np.float64 if array.dtype.kind in "biuf" else str, copy=False)
        digest.update(str(array.shape).encode())
        digest.update(plain.ravel().view(np.uint8).data)
    return digest.hexdigest()[:16]
