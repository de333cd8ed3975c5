"""Whether a seasonal cycle or a trend was left in the data, and dominates it."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.sketch.model import Sketch

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 1000, 40, 8_000_000
_LEAST_SHARE, _SURE_SHARE = 0.05, 0.2  # of the variance
_OF_LEADING = 1 / 3  # of the leading EOF's share: with so much, it shapes the first few
_NEARLY_A_YEAR = {"years": 1, "months": 12, "days": 350, "hours": 24 * 350}
_CYCLE_REMOVERS = {"month", "dayofyear", "harmonics", "ensemble-mean"}
_TREND_REMOVERS = {"trend", "ensemble-mean"}


@dataclass(frozen=True)
class Shares:
    """Of the variance; 0 where the dates cannot tell."""

    cycle: float = 0
    trend: float = 0
    leading: float = 0
    """The first EOF's."""

    def in_words(self) -> str:
        parts = {"the seasonal cycle": self.cycle, "a linear trend": self.trend}
        told = [f"{name} has about {share:.0%}" for name, share in parts.items() if share >= 0.01]
        return f"{' and '.join(told)} of the variance" if told else ""


def warnings(sketch: Sketch, found: Shares) -> list[tuple[str, str]]:
    """For each that dominates: what it is, and then what follows from it and how to remove it."""
    removed, told = list(sketch.recipe.options.anomaly), []
    enough = np.clip(_OF_LEADING * found.leading, _LEAST_SHARE, _SURE_SHARE)
    for name, share, removers, step in (
        ("seasonal cycle", found.cycle, _CYCLE_REMOVERS, "month"),
        ("linear trend", found.trend, _TREND_REMOVERS, "trend"),
    ):
        if share >= enough and not removers & set(removed):
            removed.append(step)
            steps = ",".join(sorted(removed, key=lambda each: each == "trend"))
            told.append(
                (
                    f"The {name} was not removed, and makes up about {share:.0%} of the variance.",
                    "The leading patterns below are likely to show it. To study variability "
                    f'about it, project again with anomaly="{steps}" (--anomaly {steps}).',
                )
            )
    return told


def shares(sketch: Sketch) -> Shares:
    """From a sample of the rows, less what a fit to noise would explain."""
    dates = _dates(sketch)
    count = min(sketch.n_samples, _MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // sketch.k))
    if dates is None or count < 10:
        return Shares()
    rows = np.sort(np.random.default_rng(0).choice(sketch.n_samples, count, replace=False))
    rows = rows[dates[rows].notnull().values]
    years, angle = dates[rows].dt.decimal_year.values, dates[rows].dt.month.values * np.pi / 6
    values = sketch.take(rows).astype(float)
    values -= values.mean(axis=0)
    gram = values @ values.T
    if not np.trace(gram):
        return Shares()
    gram /= np.trace(gram)
    # Within a short record, any slow change would pass for either. Yearly means have no cycle,
    # though their dates may drift through the months.
    step, units = sketch.time_step or (0, "")
    cyclic = np.ptp(years) > 0.9 and step < _NEARLY_A_YEAR.get(units, np.inf)
    waves = [f(n * angle) for n in (1, 2) for f in (np.cos, np.sin)] if cyclic else []
    cycle = _explained(gram, waves)
    trend = _explained(gram, [*waves, years - years.mean()]) - cycle if np.ptp(years) > 3 else 0
    return Shares(cycle, trend, float(np.linalg.eigvalsh(gram)[-1]))


def _dates(sketch: Sketch) -> xr.DataArray | None:
    """The samples' dates; for forecasts, those for which they are valid."""
    coords = sorted(sketch.coords.items(), key=lambda item: item[0] != "valid_time")
    found = (xr.DataArray(each) for _, each in coords)
    return next((each for each in found if hasattr(getattr(each, "dt", None), "month")), None)


def _explained(gram: Array, columns: list[Array]) -> float:
    """Adjusted R² of a fit of these columns to the rows whose products, of trace 1, are `gram`."""
    design = np.column_stack([np.ones(len(gram)), *columns])
    basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, sizes > 1e-8 * sizes[0]]
    left = 1 - np.trace(basis.T @ gram @ basis)
    return float(1 - left * (len(gram) - 1) / (len(gram) - basis.shape[1]))
