"""The terms that each kind of anomaly fits, named so that new samples can find theirs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ensketch.ensemble import harmonics, times
from ensketch.ensemble.grouping import coordinate_for, groups_of, numbered
from ensketch.ensemble.options import Options, choice_text
from ensketch.ensemble.row_times import (
    PLACE_IN_CYCLE,
    at_dates,
    in_base_period,
    row_elapsed,
    row_months,
    row_stamps,
)
from ensketch.ensemble.samples import RESOLUTIONS, Samples
from ensketch.ensemble.table import abridged
from ensketch_storage.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ensketch.kernels.anomaly import Anomaly

RowNumbers = NDArray[np.int64]
_Groups = tuple[Iterator[str], NDArray[np.intp]]
"""Their names, made only if they are read, and each row's place among them."""

_PARTS = {"trend": [" offset", " slope"], "harmonics": [f" {n}" for n in range(harmonics.WIDTH)]}
"""The terms of one group, for the steps that fit more than a mean."""
_FOR = " for "  # in a term's name, before its group of `anomaly_by`
_OWN = (
    "Label them as in the sketch, as {label: data} does for a member, or let them take their own "
    "climatology by passing ensketch.own_climatology(data)."
)


@dataclass(frozen=True)
class Climatology:
    """How samples map to terms. The coefficients are fitted elsewhere."""

    steps: Sequence[str]
    dated: bool
    resolution: int = 0
    """The span of time within which members count as simultaneous."""
    calendar: str = "noleap"
    origin: float = 0
    span: float = 1
    """The trend's variable is (time − origin) / span, in days of `calendar` if there are dates."""
    unfitted: Sequence[str] = ()
    """The terms whose samples were all dropped, for being empty or lone."""
    by: Sequence[str] = ()
    """The coordinates for whose values the terms are fitted separately."""
    ensemble_by: Sequence[str] = ()
    """Those of them that divide the ensemble mean too: one member is no ensemble."""
    blend: Sequence[Sequence[float]] = ()
    """The harmonics' terms are the plain waves times this matrix."""
    months: Sequence[int] = ()
    """The months in which the harmonics hold."""

    @classmethod
    def of(cls, samples: Samples, steps: Sequence[str], by: Sequence[str] = ()) -> Self:
        resolution = samples.resolution if "ensemble-mean" in steps and samples.dated else 0
        calendar, origin, span = "noleap", 0.0, 1.0
        if "trend" in steps:
            calendar = (samples.dates and samples.dates.calendar) or calendar
            elapsed = row_elapsed(samples, calendar)
            origin, span = float(elapsed.mean()), float(np.ptp(elapsed)) or 1.0
        if "member" in samples.run_labels and "member" not in samples.dims:  # one, with no name
            by = [name for name in by if name != "member"]
        if "harmonics" in steps and harmonics.are_monthly_means(
            row_stamps("harmonics", samples), groups_of(samples, by)[1], samples.runs
        ):
            steps = list(dict.fromkeys("month" if s == "harmonics" else s for s in steps))
        found = cls(list(steps), bool(samples.dates), resolution, calendar, origin, span, by=[*by])
        named = samples.run_labels
        alone = [k for k, v in named.items() if v is named.get("member") and len(steps) > 1]
        found = replace(found, ensemble_by=[name for name in by if name not in alone])
        if "harmonics" not in steps:
            return found
        blend = harmonics.blend_for(row_stamps("harmonics", samples))
        return replace(found, blend=blend, months=np.unique(row_months(samples)).tolist())

    def _design(self, step: str, samples: Samples) -> "csr_array":
        """Sparse samples × the step's terms."""
        from scipy import sparse

        codes, width = self._groups(step, samples)[1], len(_PARTS.get(step, [""]))
        shape, size = (len(codes), (codes.max() + 1) * width), len(codes) * width
        index = sparse.get_index_dtype(maxval=size + width)
        columns = (codes.astype(index)[:, None] * width + np.arange(width, dtype=index)).ravel()
        starts = np.arange(0, size + 1, width, dtype=index)
        return sparse.csr_array((self._curves(step, samples).ravel(), columns, starts), shape)

    def _names(self, step: str, samples: Samples) -> list[str]:
        groups, parts = self._groups(step, samples)[0], _PARTS.get(step, [""])
        return [group.replace(step, step + part, 1) for group in groups for part in parts]

    def _curves(self, step: str, samples: Samples) -> NDArray[np.float64]:
        """What each term of its group adds to each sample."""
        if step == "trend":
            slope = (row_elapsed(samples, self.calendar) - self.origin) / self.span
            return np.column_stack([np.ones(len(samples)), slope])
        if step == "harmonics":
            return at_dates(step, samples, lambda dates: harmonics.waves(dates) @ self.blend)
        return np.ones(len(samples))

    def names(self, samples: Samples) -> list[str]:
        return [name for step in self.steps for name in self._names(step, samples)]

    def design(self, samples: Samples, known: Sequence[str]) -> "csr_array":
        """Sparse samples × `known` terms."""
        from scipy import sparse

        if "trend" in self.steps and bool(samples.dates) != self.dated:
            raise InputError(
                "The sketch has a trend removed, so new samples need times like its own."
            )
        if unnamed := [name for name in self.by if not coordinate_for(samples, name)]:
            raise InputError(
                f"The sketch has a climatology for each {unnamed[0]}, and the new samples name "
                f"no {unnamed[0]}. {_OWN}"
            )
        places = {name: place for place, name in enumerate(known)}
        names = self.names(samples)
        if unknown := [name for name in names if name not in places]:
            group = unknown[0].partition(_FOR)[2]
            groups = list(dict.fromkeys(name.partition(_FOR)[2] for name in known))
            if self.by and group not in groups:
                raise InputError(
                    f"The sketch has no climatology for {group}, only for "
                    f"{abridged(list(filter(None, groups)))}. {_OWN}"
                )
            raise InputError(
                f"The sketch's climatology has no {unknown[0]}, which the new samples need."
            )
        if self.months and len(outside := np.setdiff1d(row_months(samples), self.months)):
            raise InputError(
                f"The sketch's harmonics were fitted without month {outside[0]}, which the new "
                "samples need."
            )
        entries = np.ones(len(names)), [places[name] for name in names], np.arange(len(names) + 1)
        own = sparse.hstack([self._design(step, samples) for step in self.steps], format="csr")
        design = own @ sparse.csr_array(entries, (len(names), len(known)))
        return design.sorted_indices()

    def require_fitted(self, samples: Samples, rows: RowNumbers) -> None:
        """Raise if any of these rows needs a term that was not fitted."""
        for step in self.steps if self.unfitted else ():
            needed = compress(self._names(step, samples), self._used(step, samples, rows))
            if lacking := set(needed).intersection(self.unfitted):
                raise InputError(
                    f"The sketch had only one sample to fit {min(lacking)} from, or none, so new "
                    "samples that need it have no anomaly; leave them out."
                )

    def supported(self, samples: Samples, rows: RowNumbers, options: Options) -> RowNumbers:
        """`rows` without those whose group has no more samples to fit from than it has terms."""
        groups = {step: self._groups(step, samples)[1] for step in self.steps}
        in_base = in_base_period(samples, options)
        while True:  # dropping a sample may leave another alone in the next step
            count = len(rows)
            for step, codes in groups.items():
                fitted = rows if step == "ensemble-mean" or in_base.all() else rows[in_base[rows]]
                sizes = np.bincount(codes[fitted], minlength=codes.max() + 1)
                width = len(_PARTS.get(step, [""]))
                if (few := (sizes > 0) & (sizes <= width)).any():
                    rows = rows[~few[codes[rows]]]
                if not len(rows):
                    where = " of the base period" * (step != "ensemble-mean" and not in_base.all())
                    where += f" with the same {' and '.join(self.by)}" * bool(self.by)
                    raise InputError(
                        f'anomaly="{step}" would leave only zeros: no '
                        f"{'two' if width == 1 else width + 1} samples{where} share a term of it."
                    )
            if len(rows) == count:
                return rows

    def without(self, samples: Samples, kept: RowNumbers) -> Self:
        """This climatology, noting which terms have none of their samples among those `kept`."""
        unfitted: list[str] = []
        for step in self.steps if len(kept) < len(samples) else ():
            if not (used := self._used(step, samples, kept)).all():
                unfitted += compress(self._names(step, samples), ~used)
        return replace(self, unfitted=unfitted)

    def _used(self, step: str, samples: Samples, rows: RowNumbers) -> NDArray[np.bool_]:
        """Which of the step's terms these rows have."""
        design = self._design(step, samples)
        used = np.zeros(design.shape[1], bool)
        used[design.indices.reshape(len(samples), -1)[rows]] = True
        return used

    def fit(self, samples: Samples, kept: RowNumbers, options: Options) -> "Anomaly":
        """The map that removes these terms, fitted to the rows `kept`."""
        from scipy import sparse

        from ensketch.kernels.anomaly import Anomaly, AnomalyStep

        def only(rows: NDArray[np.bool_], design: "csr_array") -> "csr_array":
            """The very same matrix where all rows are marked, which spares a long record a copy."""
            if rows.all():
                return design
            return sparse.diags_array(rows.astype(float), format="csr") @ design

        present = np.zeros(len(samples), bool)
        present[kept] = True
        steps, mean = [], None
        for step in self.steps:
            design = self._design(step, samples)
            if step not in _PARTS and present.all():  # the designs of means differ only in indices
                mean = design if mean is None else mean
                design.data, design.indptr = mean.data, mean.indptr
            design = only(present, design)
            basis = (
                design
                if step == "ensemble-mean"
                else only(in_base_period(samples, options), design)
            )
            needed, counts = (abs(each).sum(axis=0) for each in (design, basis))
            lacking = np.flatnonzero((needed > 0) & (counts == 0))
            if options.base_period and lacking.size:
                period, names = choice_text(options.base_period), self._names(step, samples)
                raise InputError(f"The base period {period} has no sample for {names[lacking[0]]}.")
            if step == "harmonics":
                self._require_seasons(samples, present, present & in_base_period(samples, options))
            if step not in _PARTS and needed.max() < 2:
                raise InputError(
                    f'anomaly="{step}" would leave only zeros: no two samples share a term of it.'
                )
            steps.append(AnomalyStep(design, basis))
        return Anomaly(steps)

    def _require_seasons(
        self, samples: Samples, present: NDArray[np.bool_], fitted: NDArray[np.bool_]
    ) -> None:
        """Raise unless each group's harmonics are settled in all the months that it has."""
        groups, codes = groups_of(samples, self.by)
        whose = [f"the samples{_FOR * bool(group)}{group}" for group in groups]
        months = 12 * codes + row_months(samples) - 1
        if len(lacking := np.setdiff1d(months[present], months[fitted])):
            group, month = divmod(lacking[0], 12)
            raise InputError(f"The base period has no month {month + 1}, and {whose[group]} do.")
        harmonics.require_spread(row_stamps("harmonics", samples)[fitted], codes[fitted], whose)

    def _groups(self, step: str, samples: Samples) -> _Groups:
        """The sets of samples that are fitted apart."""
        pooled, codes = self._pooled_groups(step, samples)
        by = self.ensemble_by if step == "ensemble-mean" else self.by
        if not by:
            return pooled, codes
        (groups, group), count = groups_of(samples, by), codes.max() + 1
        pairs, codes = numbered(group * count + codes)

        def names() -> Iterator[str]:
            own = list(pooled)
            yield from (f"{own[p % count]}{_FOR}{groups[p // count]}" for p in pairs)

        return names(), codes

    def _pooled_groups(self, step: str, samples: Samples) -> _Groups:
        if step == "ensemble-mean":
            return self._simultaneous(samples)
        if step not in PLACE_IN_CYCLE:
            return iter([step]), np.zeros(len(samples), np.intp)
        distinct, codes = numbered(at_dates(step, samples, PLACE_IN_CYCLE[step]))
        return (f"{step} {key}" for key in distinct), codes

    def _simultaneous(self, samples: Samples) -> _Groups:
        keys, dated = samples.step_keys, samples.dated and self.resolution
        if samples.independent:
            keys = np.zeros(len(keys), int)
        elif dated:
            keys = keys // self.resolution * self.resolution
        moments, moment = np.unique(keys, return_inverse=True)

        def text(key: np.integer) -> str:
            if not dated:
                return str(key)
            digits = RESOLUTIONS[self.resolution] + max(0, len(str(key // times.YEAR)) - 4)
            return times.iso_date(key)[:digits]

        others = [v.values for k, v in samples.run_labels.items() if k not in samples.member_dims]
        of_run = ["".join(f" {each[run]}" for each in others) for run in range(samples.n_runs)]
        starts, start = np.unique(of_run, return_inverse=True)
        pairs, codes = numbered(start[samples.runs] * len(moments) + moment[samples.steps])
        places = zip(*np.divmod(pairs, len(moments)), strict=True)
        return (f"ensemble-mean{starts[run]} {text(moments[at])}" for run, at in places), codes
