"""The Plan: what a projection will do and cost, worked out from metadata alone."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from ensketch.ensemble.field import flat_mask
from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.opening import as_ensemble
from ensketch.ensemble.settling import survey_passes
from ensketch.ensemble.table import Table
from ensketch.graphs.budget import Memory, budget, limits
from ensketch.graphs.layout import Layout, Tiling, TooLargeError, choose_tiling
from ensketch.graphs.progress import format_size
from ensketch.graphs.projection import CHUNK_BYTES, projection_demand
from ensketch.kernels.bounds import check_fraction, default_dim, expected_eps
from ensketch.kernels.operators import EXACT, KINDS, Rule, Selection, check_seed, random_rule
from ensketch_storage.errors import InputError

DEFAULT_EPS = 0.1
AUDITED_SAMPLES = 72  # 2,556 pairs, and still 2,000 if eight of the samples turn out to be empty
_MOST_K = 2**24


@dataclass(frozen=True)
class Request:
    """What the user asked for. With `k` given, `eps` is only what the audit holds the result to."""

    eps: float | None
    k: int | None
    kind: str
    seed: int

    @classmethod
    def checked(cls, eps: Any, k: Any, kind: str, seed: Any) -> "Request":
        if eps is not None:
            check_fraction("eps", eps)
        if k is not None and (
            isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= _MOST_K
        ):
            raise InputError(f"k must be a whole number from 1 to {_MOST_K:,}, not {k!r}.")
        if kind not in (*KINDS, EXACT):
            raise InputError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
        if kind == EXACT and k is not None:
            raise InputError('kind="exact" keeps every feature, so it takes no k.')
        check_seed(seed)
        eps = DEFAULT_EPS if eps is None and k is None else eps
        return cls(eps and float(eps), None if k is None else int(k), kind, int(seed))


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Table):
    ensemble: Ensemble
    request: Request
    kind: str
    """As requested, or "exact" where projecting would not reduce the data."""
    rule: Rule
    tiling: Tiling

    @property
    def k(self) -> int:
        return self.rule.k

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
    def peak_memory(self) -> int:
        return self.tiling.peak_memory

    @property
    def passes(self) -> int:
        """Reads of the input, if its mask is fixed."""
        return len(survey_passes(self.ensemble)) + self.tiling.reads

    @property
    def chunk_rows(self) -> int:
        n = len(self.ensemble.samples)
        most = max(1, CHUNK_BYTES // (self.k * self.ensemble.dtype.itemsize))
        tile_rows = self.tiling.layouts[0].tile_rows
        # Chunks that lie within one tile are written once, by that tile.
        within = (
            rows for rows in range(min(most, tile_rows), most // 4, -1) if not tile_rows % rows
        )
        return next(within, -(-n // -(-n // most)))

    def to_dict(self) -> dict[str, Any]:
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


def why_exact(request: Request, n: int, d: int) -> str:
    if request.kind == EXACT or request.eps is None:
        return "the data is kept exact"
    needed = default_dim(n, request.eps)
    return f"eps={request.eps:g} and n={n} need k={needed} ≥ d={d}, so the data is kept exact"


def plan(
    data: Any,
    eps: float | None = None,
    k: int | None = None,
    *,
    kind: str = "fourier",
    seed: int = 0,
    in_memory: bool = False,
    workers: int | None = None,
    memory: Memory = None,
) -> Plan:
    """What `project` would do with these arguments: k, sizes, peak memory and passes.

    `in_memory` plans for a sketch without a store. A job that cannot fit raises InputError.
    """
    request = Request.checked(eps, k, kind, seed)
    with limits(workers, memory):
        return plan_for(as_ensemble(data), request, in_memory)


def plan_for(
    ensemble: Ensemble, request: Request, in_memory: bool, earlier: list[Layout] | None = None
) -> Plan:
    """`earlier` is the cut of a run to resume, which is kept if it still fits."""
    kind, k = request.kind, request.k
    if k is None and kind != EXACT:
        k = default_dim(len(ensemble.samples), request.eps or DEFAULT_EPS)
        kind = EXACT if k >= ensemble.n_features else kind
    if k is None or kind == EXACT:
        rule: Rule = Selection(np.flatnonzero(flat_mask(ensemble.fields)))
    else:
        rule = random_rule(kind, k, request.seed)

    matrix, itemsize = ensemble.matrix, ensemble.dtype.itemsize
    demand = projection_demand(rule, ensemble.dtype, shift=bool(ensemble.climatology))
    demand = replace(demand, tile_copy=min(1.0, 2 * AUDITED_SAMPLES / matrix.n_rows))
    if not in_memory:
        return Plan(ensemble, request, kind, rule, choose_tiling(matrix, demand, budget(), earlier))
    audited = min(AUDITED_SAMPLES, matrix.n_rows) * matrix.n_columns * itemsize
    held = matrix.n_rows * rule.k * itemsize + audited
    try:
        tiling = choose_tiling(matrix, replace(demand, driver_bytes=held, rows_held=True), budget())
    except TooLargeError as error:
        raise TooLargeError(f"{str(error)[:-1]}; pass store= to keep the sketch on disk.") from None
    return Plan(ensemble, request, kind, rule, tiling)
