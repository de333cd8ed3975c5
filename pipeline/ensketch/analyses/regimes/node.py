"""Look for one valley in a group of samples: search on training rows, test on the others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np
from scipy.linalg import solve_triangular

from ensketch.analyses.regimes.neuron_bank import Bank, climb, distinct, index, search, settle
from ensketch.array_types import Array
from ensketch.kernels.holdout import correlation_time
from ensketch.kernels.shape_tests import Index, Valley, adjusted, deepest_valleys, valley_p

SMALLEST_SHARE = 0.01
ROWS_PER_AXIS = 8

_POLISHED, _TESTED, _GATES = 16, 8, 6
_NO_SIGN = 0.25  # a p-value that does not even hint at a valley


@dataclass(frozen=True)
class WhitenedRows:
    z: Array  # whitened rows, in time order within a unit
    unit: Array
    held_out: Array  # never seen by a neuron
    inlier: Array
    season: Array  # counts from 0; the same for all rows if they have no dates


@dataclass(frozen=True)
class Cut:
    """The best way found to split some rows."""

    rows: Array
    beyond: Array  # for each of `rows`
    direction: Array
    offset: float  # the valley is where z·direction equals this
    p: float  # NaN if nothing could be tested
    p_calendar: float  # for a valley that lies between the seasons, and within none
    testable: bool  # the most promising valley had enough independent blocks
    score: float  # on training rows
    runners_up: Array  # directions that may part the regimes on either side of this cut


@dataclass(frozen=True)
class _Probe:
    """A valley along a direction, among the rows that stay under the thresholds of some neurons.

    The direction is orthogonal to those neurons, so that leaving rows out cannot carve a valley.
    """

    direction: Array
    gates: Array
    thresholds: Array
    valley: Valley

    @property
    def score(self) -> float:
        return self.valley.score

    def admits(self, z: Array) -> Array:
        return _admitted(z, self.gates, self.thresholds)


def _index(threshold: float, share: float) -> Index:
    return Index(lambda a: 0.5 + 0.5 * np.tanh(2 * (a - threshold)), partial(index, shares=share))


def _admitted(z: Array, gates: Array, thresholds: Array) -> Array:
    return np.asarray((gates @ z.T < thresholds[:, None]).all(axis=0))


class Node:
    """Some rows, whitened afresh, and a bank of neurons trained on those not held out."""

    def __init__(
        self, samples: WhitenedRows, rows: Array, hints: list[Array], rng: np.random.Generator
    ) -> None:
        test, inlier = samples.held_out[rows], samples.inlier[rows]
        self.samples, self.rows = samples, rows
        self.unit, self.test_inlier = samples.unit[rows[test]], inlier[test]
        self.train_season = samples.season[rows[inlier & ~test]]
        self.test_season = samples.season[rows[test]]
        self.fewest = max(2, int(SMALLEST_SHARE * np.count_nonzero(~samples.held_out)))
        self.bank: Bank | None = None
        train = samples.z[rows[inlier & ~test]]
        if len(train) < 2 * self.fewest:
            return
        # Cholesky's whitening keeps the leading axes leading.
        self.mean = train.mean(axis=0)
        train -= self.mean
        covariance = (train.T @ train).astype("f8") / len(train)
        identity = np.eye(len(covariance))
        factor = np.linalg.cholesky(covariance + 1e-4 * max(1, covariance.max()) * identity)
        width = max(2, len(train) // ROWS_PER_AXIS)
        self.whitener = solve_triangular(factor, identity, lower=True)[:width].astype("f4")
        self.train = train @ self.whitener.T
        self.test = (samples.z[rows[test]] - self.mean) @ self.whitener.T
        self.bank = search(
            self.train, np.reshape(hints, (-1, len(factor))) @ factor[:, :width], rng
        )

    def cut(self) -> Cut | None:
        if self.bank is None:
            return None
        bank = self._aimed(*self._ranked(self.bank))
        sharp = self._aimed(*self._ranked(climb(self.train, bank, 4.0, 6)))
        smooth = self._aimed(*self._ranked(settle(self.train, self.bank, 10)))
        # A sharp neuron can carve a valley out of noise, so the two kinds are ranked apart.
        pairs = zip_longest(self._best_probes(smooth), self._best_probes(sharp))
        probes = [probe for pair in pairs for probe in pair if probe]
        if not probes:
            return None
        all_year, in_season = np.array([self._held_out_p(probe) for probe in probes]).T
        p = adjusted(np.maximum(all_year, in_season))
        best = int(np.argmin(np.nan_to_num(p, nan=2)))
        probe = probes[best]
        z = (self.samples.z[self.rows] - self.mean) @ self.whitener.T
        above, inside = z @ probe.direction > probe.valley.floor, probe.admits(z)
        beyond = inside & (above == (above[inside].mean() < 0.5))
        direction = probe.direction @ self.whitener
        offset = float(probe.valley.floor + self.mean @ direction)
        others = np.vstack([smooth.weights[:_TESTED], sharp.weights[:_TESTED]]) @ self.whitener
        return Cut(
            self.rows,
            beyond,
            direction,
            offset,
            float(p[best]),
            float(adjusted(all_year)[in_season > _NO_SIGN].min(initial=1)),
            not np.isnan(p[0]),
            probe.score,
            others,
        )

    def _best_probes(self, bank: Bank) -> list[_Probe]:
        probes = sorted(self._probes(bank), key=lambda probe: -probe.score)
        return [probe for probe in probes[: _TESTED // 2] if np.isfinite(probe.score)]

    def _probes(self, bank: Bank) -> Iterator[_Probe]:
        """Each neuron alone, and again among the rows that the best few do not answer to.

        One regime against many leaves a shallow valley; against one other, a deep one.
        """
        gates, remaining = list[int](), bank.weights
        while len(gates) <= _GATES:
            lengths = np.linalg.norm(remaining, axis=1)
            free = np.flatnonzero(lengths > 0.5)
            limits = bank.weights[gates].astype("f4"), bank.thresholds[gates]
            inside = _admitted(self.train, *limits)
            if not len(free) or inside.mean() < 0.15:
                return
            directions = (remaining[free] / lengths[free, None]).astype("f4")
            valleys = deepest_valleys((directions @ self.train.T)[:, inside], self.fewest)
            found = [
                _Probe(direction, *limits, valley)
                for direction, valley in zip(directions, valleys, strict=True)
            ]
            yield from [max(found, key=lambda probe: probe.score)] if gates else found
            gates.append(int(free[0]))
            remaining = remaining - np.outer(remaining @ directions[0], directions[0])

    def _held_out_p(self, probe: _Probe) -> tuple[float, float]:
        inside, seasons = probe.admits(self.train), self.samples.season.max() + 1
        trained = (self.train @ probe.direction)[inside]
        right = probe.valley.right_is_emptier(trained, self.train_season[inside], seasons)
        # Outliers stay in: screening must not be able to carve a valley.
        inside = probe.admits(self.test)
        values = (self.test @ probe.direction)[inside]
        return valley_p(values, probe.valley, self.unit[inside], right[self.test_season[inside]])

    def gaussian_p(self) -> float:
        """Test the neurons whose index most exceeds a Gaussian's, and the leading axes."""
        if self.bank is None:
            return np.nan
        bank = self.bank.distinct(0.95)
        indices = list(map(_index, bank.thresholds, bank.shares))
        pairs = map(Index.beside_gaussian, indices, self._project(bank))
        order = np.argsort([gaussian - found for found, gaussian in pairs] * bank.shares**0.5)
        test, unit = self.test[self.test_inlier], self.unit[self.test_inlier]
        p = adjusted(
            np.array([indices[i].p(test @ bank.weights[i], unit) for i in order[:_TESTED]])
        )
        # Heavy tails lower the index, so no neuron climbs to them; they show on any axis.
        tails = [_index(0, 0.5).p(axis, unit, sign=-1) for axis in test.T[:_TESTED]]
        return float(np.minimum(1, 2 * np.fmin.reduce([*p, *adjusted(np.array(tails))])))

    def independent(self) -> float:
        """Held-out samples, discounted for autocorrelation along a typical axis."""
        if self.bank is None or not len(self.test):
            return 0.0
        times = [correlation_time(axis) for axis in self.test.T[:8]]
        return max(len(self.test) / float(np.median(times)), len(np.unique(self.unit)))

    def _project(self, bank: Bank) -> Array:
        return np.asarray(bank.weights.astype("f4") @ self.train.T)

    def _ranked(self, bank: Bank) -> tuple[Bank, list[Valley]]:
        bank = bank.distinct(0.995)
        valleys = deepest_valleys(self._project(bank), self.fewest)
        order = np.argsort([-valley.score for valley in valleys])
        order = order[distinct(bank.weights[order], 0.9)][:_POLISHED]
        return bank[order], [valleys[neuron] for neuron in order]

    def _aimed(self, bank: Bank, valleys: list[Valley]) -> Bank:
        floors = np.array([valley.floor for valley in valleys])
        shares = (self._project(bank) > floors[:, None]).mean(axis=1)
        side = np.where(shares > 0.5, -1, 1)
        shares = np.minimum(shares, 1 - shares).clip(SMALLEST_SHARE)
        weights = bank.weights * side[:, None]
        return replace(bank, weights=weights, thresholds=floors * side, shares=shares)
