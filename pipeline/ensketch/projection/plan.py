"""The Plan: what a projection will do and cost, worked out without a pass over the data."""

from dataclasses import dataclass, replace

import numpy as np

from ensketch.aliases import Memory
from ensketch.engine.budget import budget, limits, reserved
from ensketch.engine.cuts import Demand, Layout
from ensketch.engine.layout import Tiling, choose_tiling
from ensketch.engine.matrix import Matrix, Piece
from ensketch.engine.memory import LIBRARY_BYTES, Need, require
from ensketch.engine.moments import sums_need, variances_need
from ensketch.engine.operator import Operator
from ensketch.engine.pairs import TILES_WITH_SUMS, distances_need
from ensketch.engine.progress import format_size
from ensketch.engine.projection import (
    CELL_BYTES,
    CHUNK_BYTES,
    chunk_height,
    projection_demand,
    projection_need,
)
from ensketch.engine.scheduler import chosen_scheduler
from ensketch.ensemble.field import flat_mask
from ensketch.ensemble.masks import survey_passes
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.opening import as_ensemble
from ensketch.ensemble.table import Tabular
from ensketch.kernels.bounds import default_dim, expected_eps
from ensketch.kernels.operators import EXACT
from ensketch.sketch.identity import hashed
from ensketch.sketch.request import DEFAULT_EPS, Request, why_exact

AUDITED_SAMPLES = 72  # 2,556 pairs, and still 2,000 if eight of the samples turn out to be empty
# Measured beyond what opening holds, which includes an anomaly's design.
_SAMPLE_BYTES = 25  # its labels, order and roster, also encoded for the store
_WORD_BYTES = 45  # each of its labels that is text, besides the letters
_DATE_BYTES, _NAME_BYTES = 260, 300  # each distinct date, and each distinct label or term's name
_ENTRY_BYTES, _WIDTH_BYTES = 15, 50  # a sample's share of a design; its copies where a step is wide
_SUM_BYTES = 40  # a sample's share of a sum that the audit takes over all samples, in its copies
_WORTH_HOLDING, _QUICK_TO_READ = 32e6, 600e6  # bytes: of the audit's rows, and of their chunks
_JOINING_BYTES = 120  # for each sample: its old and new place, and the sorting between them
_CHUNK_COPIES = 12  # an old chunk, and the same in float64 with each of the two climatologies


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Tabular):
    """What a projection will do and cost. Made by `plan`."""

    ensemble: Ensemble
    request: Request
    operator: Operator
    tiling: Tiling
    peak_memory: int
    holds_audited: bool = False
    """Whether the audit's rows stay in memory, though the sketch goes to a store."""

    @property
    def kind(self) -> str:
        """As requested, or "exact" where projecting would not reduce the data."""
        return self.operator.kind

    @property
    def k(self) -> int:
        return self.operator.k

    @property
    def exact(self) -> bool:
        return self.kind == EXACT

    @property
    def n_samples(self) -> int:
        return self.ensemble.n_samples

    @property
    def n_features(self) -> int:
        """Before masking: missing cells are found during the pass."""
        return self.ensemble.n_features

    @property
    def eps(self) -> float:
        """As requested or, for an explicit k, what all pairs keep to with 99% confidence."""
        return self.request.eps or expected_eps(self.n_samples, self.k)

    @property
    def reduction(self) -> float:
        return self.n_features / self.k

    @property
    def output_bytes(self) -> int:
        return self.n_samples * self.k * self.ensemble.dtype.itemsize

    @property
    def passes(self) -> int:
        """Reads of the input, if its mask is fixed."""
        return len(survey_passes(self.ensemble)) + self.tiling.reads

    @property
    def chunk_rows(self) -> int:
        n = len(self.ensemble.samples)
        most = chunk_height(self.k, self.ensemble.dtype)
        tile_rows = self.tiling.layouts[0].tile_rows
        # Chunks that lie within one tile are written once, by that tile.
        within = (
            rows for rows in range(min(most, tile_rows), most // 4, -1) if not tile_rows % rows
        )
        return next(within, -(-n // -(-n // most)))

    def to_dict(self) -> dict[str, object]:
        names = "n_samples n_features k kind exact eps reduction output_bytes peak_memory passes"
        ensemble = self.ensemble
        members = ensemble.samples.run_labels.get("member")
        return {name: getattr(self, name) for name in names.split()} | {
            "input_bytes": ensemble.nbytes,
            "workers": self.tiling.threads,
            "variables": [field.name for field in ensemble.fields],
            "weights": [field.weighting for field in ensemble.fields],
            "sample_dims": ensemble.samples.dims,
            "members": [] if members is None else list(dict.fromkeys(map(str, members.values))),
        }

    def rows(self) -> list[tuple[str, str]]:
        size = f"{self.k:,}, {self.kind}: {self.reduction:.3g}× smaller, for eps={self.eps:g}"
        if self.exact:
            size = f"{self.k:,}: {why_exact(self.request, len(self.ensemble.samples), self.k)}"
        reads = self.tiling.reads
        work = "projection and audit" + (
            f", decoding each chunk {reads} times" if reads > 1 else ""
        )
        return [
            *self.ensemble.rows(),
            ("features", f"{self.n_features:,}, less any that are missing"),
            ("k", size),
            ("output", format_size(self.output_bytes)),
            ("peak memory", f"{format_size(self.peak_memory)} on {self.tiling.threads} threads"),
            ("passes", f"{self.passes} ({'; '.join([*survey_passes(self.ensemble), work])})"),
        ]


def plan(
    data: object,
    eps: float | None = None,
    k: int | None = None,
    *,
    kind: str = "fourier",
    seed: int = 0,
    in_memory: bool = False,
    workers: int | None = None,
    memory: Memory = None,
) -> Plan:
    """Work out what `project` would do with these arguments, without a pass over the data.

    Parameters
    ----------
    data, eps, k, kind, seed, workers, memory
        As for `project`.
    in_memory
        Plan for a sketch without a store.

    Returns
    -------
    Plan
        k, the sizes, the peak memory and the passes. A job that cannot fit raises InputError.

    Examples
    --------
    >>> import numpy as np, ensketch as es
    >>> planned = es.plan(np.zeros((100, 5000)), k=250)
    >>> planned.reduction, planned.passes
    (20.0, 1)
    """
    request = Request.checked(eps, k, kind, seed)
    with limits(workers, memory):
        return plan_for(as_ensemble(data), request, in_memory)


def plan_for(
    ensemble: Ensemble, request: Request, in_memory: bool, earlier: list[Layout] | None = None
) -> Plan:
    """The plan for a request. `earlier` is the cut of a run to resume, kept if it still fits."""
    k = request.k
    if k is None and request.kind != EXACT:
        k = default_dim(len(ensemble.samples), request.eps or DEFAULT_EPS)
        k = None if k >= ensemble.n_features else k
    operator = _operator(ensemble, request.kind, k, request.seed)
    demand = _demand(ensemble, operator, in_memory)
    need = _need(ensemble, demand) | _audit_need(ensemble, demand)
    if reserved() is None:
        what = f"Projecting {ensemble.n_samples:,} samples to k={operator.k:,}"
        require(need, what, "pass store= to keep the sketch on disk" if in_memory else "")
    allowed = budget()
    tiling = choose_tiling(ensemble.matrix, demand, allowed, earlier)
    peak = allowed.held + LIBRARY_BYTES + need.shared + allowed.threads * need.per_task
    peak = max(tiling.peak_memory, int(peak))
    held = 0 if in_memory else _audited_to_hold(ensemble.matrix, allowed.memory - peak)
    return Plan(ensemble, request, operator, tiling, peak + held, bool(held))


def _audited_to_hold(matrix: Matrix, spare: int) -> int:
    """The bytes of the audit's rows, if they are slow to write and quick to read again; else 0."""
    size = min(AUDITED_SAMPLES, matrix.n_rows) * matrix.n_columns * matrix.dtype.itemsize
    bands = [band for own in matrix.pieces for band in own]
    if size < _WORTH_HOLDING or chosen_scheduler() or not all(isinstance(b, Piece) for b in bands):
        return 0
    again = size * max(band.row_reads(1) for band in bands)
    return size if again <= _QUICK_TO_READ and size <= spare / 2 else 0


def appending_tiling(new: Ensemble, whole: Ensemble, operator: Operator, in_memory: bool) -> Tiling:
    """The cut of the `new` samples, if there is memory to make a sketch of the `whole` too."""
    demand = _demand(whole, operator, in_memory)
    demand = replace(
        demand,
        tile_copy=min(1.0, 2 * AUDITED_SAMPLES / len(new.samples)),
        gathered_bytes=0,
        driver_bytes=demand.driver_bytes + _JOINING_BYTES * len(whole.samples),
    )
    chunk = min(CHUNK_BYTES, len(whole.samples) * demand.row_bytes)
    rewriting = Need(demand.driver_bytes, _CHUNK_COPIES * chunk)
    if reserved() is None:
        need = projection_need(new.matrix, demand, True) | _audit_need(new, demand) | rewriting
        require(need, f"Appending {new.n_samples:,} samples")
    return choose_tiling(new.matrix, demand, budget())


def cut_name(tiling: Tiling, *settings: object) -> str:
    """A name for a pass's checkpoints, which fit together only if they come from one cut."""
    tiles = [[at.block_rows, at.box, at.tile_rows, at.abreast] for at in tiling.layouts]
    return hashed([tiles, *settings])


def sketching_need(ensemble: Ensemble, k: int | None = None) -> Need:
    """For a sketch in a store without an audit, with the default operator or, with no k, exact."""
    operator = _operator(ensemble, "fourier", k, 0)
    return _need(ensemble, _demand(ensemble, operator, in_memory=False))


def moment_terms(ensemble: Ensemble) -> int:
    """How many sums of each cell give the variance of its anomalies."""
    terms = sum(_terms_by_step(ensemble))
    return 2 * terms if ensemble.options.base_period else terms


def _terms_by_step(ensemble: Ensemble) -> list[int]:
    return [step.design.shape[1] for step in ensemble.anomaly.steps] if ensemble.anomaly else []


def _operator(ensemble: Ensemble, kind: str, k: int | None, seed: int) -> Operator:
    """R, which keeps the data exact if there is no k."""
    mask = flat_mask(ensemble.fields)
    return Operator.exact(mask, seed) if k is None else Operator.random(kind, k, seed, len(mask))


def _bookkeeping(ensemble: Ensemble) -> int:
    """The bytes that grow with the samples and the cells, apart from their values."""
    samples = ensemble.samples
    dates = len(np.unique(samples.step_keys)) if samples.dated else 0
    tables = (*samples.run_labels.values(), samples.step_labels)
    text = [each for each in tables if each is not None and each.dtype.kind in "UO"]
    each_sample = _SAMPLE_BYTES + sum(_WORD_BYTES + each.dtype.itemsize for each in text)
    labels = len(samples) * each_sample + dates * _DATE_BYTES + _NAME_BYTES * sum(map(len, text))
    return labels + sum(CELL_BYTES * f.grid.size + 32 * f.weights.size for f in ensemble.fields)


def _demand(ensemble: Ensemble, operator: Operator, in_memory: bool) -> Demand:
    n, d, itemsize = ensemble.matrix.n_rows, ensemble.matrix.n_columns, ensemble.dtype.itemsize
    terms = sorted(_terms_by_step(ensemble))
    steps = ensemble.anomaly.steps if ensemble.anomaly else []
    widths = [-(-step.design.nnz // n) for step in steps]  # the terms that one sample has
    width = max(widths, default=1)
    driver = _bookkeeping(ensemble) + _NAME_BYTES * sum(terms)
    designs = 2 if ensemble.options.base_period else 1
    driver += n * (_ENTRY_BYTES * designs * sum(widths) + _WIDTH_BYTES * (width - 1))
    if len(steps) > 1:  # one step's design serves as its own sums
        pairs = zip(widths, _terms_by_step(ensemble), strict=True)
        driver += (
            n * _SUM_BYTES * sum(own for own, count in pairs if count <= own * AUDITED_SAMPLES)
        )
    # The audit sums the terms that its samples touch, and chooses them to share the rarest.
    sums = sum(min(count, width * AUDITED_SAMPLES) for count in terms[:-1])
    sums += sum(min(count, 2 * width + AUDITED_SAMPLES * count // n) for count in terms[-1:])
    if in_memory:
        driver += operator.k * (n * itemsize + 24 * sum(terms))
        driver += d * (min(AUDITED_SAMPLES, n) * itemsize + 8 * min(n, sums * TILES_WITH_SUMS))
    return replace(
        projection_demand(operator, ensemble.dtype, shift=bool(terms)),
        tile_copy=min(1.0, 2 * AUDITED_SAMPLES / n),
        gathered_bytes=8 * sums,
        driver_bytes=driver,
        rows_held=in_memory,
    )


def _audit_need(ensemble: Ensemble, demand: Demand) -> Need:
    audited = min(AUDITED_SAMPLES, ensemble.matrix.n_rows)
    projected = 4 * audited * demand.row_bytes  # as read, joined, and in float64
    return distances_need(ensemble.matrix, audited) + Need(projected + demand.driver_bytes)


def _need(ensemble: Ensemble, demand: Demand) -> Need:
    matrix, surveys = ensemble.matrix, survey_passes(ensemble)
    other = Need()
    if "cell means" in surveys:
        other |= sums_need(matrix)
    if "variances" in surveys:
        other |= variances_need(matrix, moment_terms(ensemble))
    reading = projection_need(matrix, demand, bool(ensemble.climatology))
    return reading | (other + Need(demand.driver_bytes))
