"""The audit's tally: errors of squared distances, beside what theory expects of a Gaussian R."""

from math import comb, sqrt

import numpy as np
import xarray as xr
from scipy.special import chdtr

from ensketch.array_types import Array
from ensketch.kernels.bounds import outside_probability
from ensketch.projection.verdict import percent
from ensketch.sketch.model import Sketch

MOST_LISTED = 1_000_000
_LISTED = "i", "j", "true", "projected", "error"
_BINS = 80


class Distortion:
    """Counts cover every pair. Past MOST_LISTED pairs, only violations are still listed."""

    def __init__(self, sketch: Sketch, eps: float | None) -> None:
        """Without `eps`, here or in the sketch's recipe, no error is approved of or refused."""
        self.requested = bool(eps or sketch.recipe.eps)
        self.sketch, self.eps = sketch, eps or sketch.eps
        self.spread = 0.0 if sketch.exact else sqrt(2 / sketch.k)
        reach = max(1.25 * self.eps, 5 * self.spread)
        self.edges = np.linspace(-min(reach, 1), reach, _BINS + 1)
        self.histogram = np.zeros(_BINS, np.int64)
        self.counts = dict.fromkeys(
            ["pairs", "violations", "identical", "unresolved", "neighbours"], 0
        )
        self.largest = self.total = self.squares = 0.0
        self.listed: list[list[Array]] = []

    def add(self, i: Array, j: Array, true: Array, projected: Array, floor: Array) -> None:
        """`floor` is the squared distance that the sketch's dtype can just resolve."""
        apart = ~((true <= floor) & (projected <= 4 * floor))
        with np.errstate(divide="ignore", invalid="ignore"):
            error = np.where(
                apart, np.nan_to_num(projected / true - 1, nan=np.inf, posinf=np.inf), np.nan
            )
        outside, measured = np.abs(error) > self.eps, error[apart]
        segments = self.sketch.segments
        found = {
            "violations": outside,
            "identical": ~apart & (true == 0),
            "unresolved": ~apart & (true > 0),
            "neighbours": (j == i + 1) & (segments[i] == segments[j]),
        }
        room = MOST_LISTED - self.counts["pairs"]
        keep = (np.arange(len(i)) < room) | (outside & (self.counts["violations"] < MOST_LISTED))
        self.listed.append([values[keep] for values in (i, j, true, projected, error)])
        self.counts["pairs"] += len(i)
        for name, which in found.items():
            self.counts[name] += int(which.sum())
        self.histogram += np.histogram(np.clip(measured, *self.edges[[0, -1]]), self.edges)[0]
        self.largest = max(self.largest, np.abs(measured).max(initial=0))
        self.total += measured.sum()
        self.squares += np.square(measured).sum()

    def to_dataset(self, samples: int) -> xr.Dataset:
        sketch, measured = self.sketch, int(self.histogram.sum())
        below = self.edges > 0 if sketch.exact else chdtr(sketch.k, sketch.k * (1 + self.edges))
        shares = np.diff(np.r_[0, below[1:-1], 1])
        chance = 0 if sketch.exact else outside_probability(sketch.k, self.eps)
        columns = [np.concatenate(parts) for parts in zip(*self.listed, strict=True)]
        rms = sqrt(self.squares / max(1, measured))
        return xr.Dataset(
            {
                **self.counts,
                "total_pairs": comb(sketch.n_samples, 2),
                "eps": self.eps,
                "max_error": self.largest,
                "mean_error": self.total / max(1, measured),
                "rms_error": rms,
                "expected_rms_error": self.spread,
                "expected_violations": chance * measured,
                "histogram": ("bin", self.histogram),
                "expected_histogram": ("bin", shares * measured),
                **{name: ("pair", each) for name, each in zip(_LISTED, columns, strict=True)},
            },
            {"bin": (self.edges[1:] + self.edges[:-1]) / 2},
            {"summary": self._summary(samples, rms), "eps_requested": int(self.requested)},
        )

    def _summary(self, samples: int, rms: float) -> str:
        counts, total = self.counts, comb(self.sketch.n_samples, 2)
        scope = f"all {total:,} pairs"
        if counts["pairs"] < total:
            scope = f"a sample of {counts['pairs']:,} of the {total:,} pairs"
            scope += f" (among {samples:,} samples)"
        typical = f"{percent(rms)} (rms), against {percent(self.spread)} in theory"
        text = (
            f"In {scope}, squared distances changed by up to {percent(self.largest)}, "
            f"and typically by {typical}."
        )
        if self.requested and counts["violations"]:
            text = (
                f"Distances did not hold within {percent(self.eps)}. {text} Beyond eps: "
                f"{counts['violations']:,} of them. Project again with a larger k."
            )
        elif self.requested:
            text = f"Distances held within {percent(self.eps)}. {text}"
        if counts["identical"] or counts["unresolved"]:
            text += (
                f" Counted apart: {counts['identical']:,} identical pairs, and "
                f"{counts['unresolved']:,} too close for {self.sketch.dtype} to resolve."
            )
        return text
