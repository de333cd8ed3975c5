"""Whether a seasonal cycle or a trend was left in the data, and dominates it."""

from dataclasses import dataclass

import numpy as np

from ensketch.array_types import Array
from ensketch.framework.seasons import CYCLE_REMOVERS, dates_of
from ensketch.linalg.eigen import leading
from ensketch.sketch.model import Sketch

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 1000, 40, 8_000_000
_TOLD_SHARE, _LEAST_SHARE, _SURE_SHARE = 0.01, 0.05, 0.2  # of the variance
_OF_LEADING = 1 / 3  # of the leading EOF's share: with so much, it shapes the first few
_ROWS_FOR_A_TREND = 10
_DIFFERING = 1.2  # times what one trend for all members explains
_NEARLY_A_YEAR = {"years": 1, "months": 12, "days": 350, "hours": 24 * 350}
_TREND_REMOVERS = {"trend", "ensemble-mean"}


@dataclass(frozen=True)
class Shares:
    """Of the variance; 0 where the dates cannot tell."""

    cycle: float = 0
    trend: float = 0
    leading: float = 0
    """The first EOF's."""
    cycle_in_leading: float = 0
    trend_in_leading: float = 0
    """Of the first EOF's variance."""
    trends_differ: bool = False
    """Whether the trend is each member's own, which explains clearly more than one for all."""

    def in_words(self) -> str:
        parts = {"the seasonal cycle": self.cycle, "a linear trend": self.trend}
        told = [f"{name} has about {x:.0%}" for name, x in parts.items() if x >= _TOLD_SHARE]
        return f"{' and '.join(told)} of the variance" if told else ""


def warnings(sketch: Sketch, found: Shares) -> list[tuple[str, str]]:
    """For each that dominates: what it is, and then what follows from it and how to remove it."""
    removed, told = list(sketch.recipe.options.anomaly), []
    enough = np.clip(_OF_LEADING * found.leading, _LEAST_SHARE, _SURE_SHARE)
    for name, share, in_leading, removers, step in (
        ("seasonal cycle", found.cycle, found.cycle_in_leading, CYCLE_REMOVERS, "month"),
        ("linear trend", found.trend, found.trend_in_leading, _TREND_REMOVERS, "trend"),
    ):
        shapes_it = bool(in_leading >= _SURE_SHARE and share >= _TOLD_SHARE)
        if (share >= enough or shapes_it) and not removers & set(removed):
            removed.append(step)
            steps = ",".join(sorted(removed, key=lambda each: each == "trend"))
            own = step == "trend" and found.trends_differ
            keywords = f'anomaly="{steps}"' + ', anomaly_by="member"' * own
            flags = f"--anomaly {steps}" + " --anomaly-by member" * own
            what = f"The {name} was not removed, and makes up about {share:.0%} of the variance."
            advice = (
                f"It accounts for {in_leading:.0%} of the first EOF. " * shapes_it
                + "It differs between members. " * own
                + "The analyses are likely to show it. To study variability about it, "
                f"project again with {keywords} ({flags})."
            )
            told.append((what, advice))
    return told


def shares(sketch: Sketch) -> Shares:
    """What cycle and trend explain of a sample of the rows, beyond what they would of noise."""
    dates = dates_of(sketch)
    count = min(sketch.n_samples, _MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // sketch.k))
    if dates is None or count < 10:
        return Shares()
    rows = np.sort(np.random.default_rng(0).choice(sketch.n_samples, count, replace=False))
    rows = rows[dates[rows].notnull().values]
    years, angle = dates[rows].dt.decimal_year.values, dates[rows].dt.month.values * np.pi / 6
    values = sketch.take(rows)
    values -= values[0].copy()  # so that float32 keeps its digits
    values /= max(values.max(), -values.min()) or 1
    values -= values.mean(axis=0, dtype=float).astype(values.dtype)
    gram = (values @ values.T).astype(float)
    if not np.trace(gram):
        return Shares()
    gram /= np.trace(gram)
    # Within a short record, any slow change would pass for either. Yearly means have no cycle,
    # though their dates may drift through the months.
    step, units = sketch.time_step or (0, "")
    cyclic = np.ptp(years) > 0.9 and step < _NEARLY_A_YEAR.get(units, np.inf)
    waves = [f(n * angle) for n in (1, 2) for f in (np.cos, np.sin)] if cyclic else []
    line = [years - years.mean()] if np.ptp(years) > 3 else []
    variances, scores = leading(gram, 1)
    both = np.array([gram, scores @ scores.T])
    cycle = _explained(both, waves)
    trend, differ = _explained(both, waves + line) - cycle, False
    members = sketch.coords["member"].values[rows] if "member" in sketch.coords else np.zeros(0)
    means = list(np.equal.outer(np.unique(members), members))
    if line and 1 < len(means) <= len(rows) / _ROWS_FOR_A_TREND:
        lines = [each * line[0] for each in means]
        own = _explained(both, waves + means + lines) - _explained(both, waves + means)
        if differ := bool(own[0] > _DIFFERING * trend[0] + _TOLD_SHARE):
            trend = own
    return Shares(cycle[0], trend[0], variances[0], cycle[1], trend[1], differ)


def _explained(grams: Array, columns: list[Array]) -> Array:
    """Adjusted R² of a fit of these columns to each set of rows, given by products of trace 1."""
    n = grams.shape[1]
    design = np.column_stack([np.ones(n), *columns])
    basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, sizes > 1e-8 * sizes[0]]
    left = 1 - np.linalg.trace(basis.T @ grams @ basis)
    return np.asarray(1 - left * (n - 1) / (n - basis.shape[1]))
