"""Records with no oscillation and no regimes, in shapes drawn at random."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import lfilter

STEPS, CELLS, MEMBERS = (30, 5000), (1, 10_000), (1, 10)
MOST_VALUES = 3_000_000  # members × steps × cells; a larger shape is drawn again
REAL = {
    "geocat/hgt.nc": "HGT",
    "geocat/TREFHT.B06.57.atm.1890-1999ANN.nc": "TREFHT",
    "variability/sst_anom_pacific.nc": "sst",
    "variability/slp_daily_natl_2001-2010.nc": "slp",
}
SPIN_UP = 100


def log_uniform(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass
class Draw:
    """One shape, and noise of that shape: member × time × cell, with unit variance."""

    rng: np.random.Generator
    members: int
    steps: int
    cells: int
    smoothing: float  # in cells

    @classmethod
    def random(cls, rng):
        while True:
            shape = int(rng.choice(MEMBERS)), log_uniform(rng, *STEPS), log_uniform(rng, *CELLS)
            if np.prod(shape) <= MOST_VALUES:
                return cls(rng, *shape, rng.choice([0, 1.5, 8]))

    def white(self, steps=None):
        values = self.rng.standard_normal((self.members, steps or self.steps, self.cells), "f4")
        if not self.smoothing:
            return values
        impulse = gaussian_filter1d(np.eye(1, self.cells)[0], self.smoothing, mode="wrap")
        return gaussian_filter1d(values, self.smoothing, mode="wrap") / np.linalg.norm(impulse)

    def red(self, *memories):
        """White noise through one AR(1) filter for each memory."""
        poles = np.poly(memories or [self.rng.uniform(0.2, 0.9)])
        gain = np.linalg.norm(lfilter([1], poles, np.eye(1, 1000)[0]))
        return lfilter([1 / gain], poles, self.white(self.steps + SPIN_UP), axis=1)[:, SPIN_UP:]

    def season(self):
        return np.cos(np.arange(self.steps) * np.pi / 6)[:, None]


def running_mean(draw):
    width = draw.rng.choice([3, 5, 12])
    values = lfilter([1], [1, -draw.rng.uniform(0, 0.7)], draw.white(draw.steps + SPIN_UP), axis=1)
    return uniform_filter1d(values, width, axis=1)[:, -draw.steps - width : -width]


def long_memory(draw):
    """Power falls as frequency to a power between −0.4 and −1.2."""
    size = 2 * draw.steps
    gain = np.arange(size // 2 + 1).clip(1) ** -draw.rng.uniform(0.2, 0.6)
    spectrum = np.fft.rfft(draw.white(size), axis=1) * gain[:, None]
    return np.fft.irfft(spectrum, size, axis=1)[:, : draw.steps]


def trends(draw):
    rise = np.linspace(0, 1, draw.steps)[:, None] ** draw.rng.choice([1, 2, 3])
    return draw.red() + draw.rng.uniform(1, 4) * rise * draw.white(1)[0]


@cache
def real_field(name):
    """time × cell, of the cells that have every value; daily fields lose their monthly means."""
    path, daily = Path(os.environ["ENSKETCH_TEST_DATA"], name), "daily" in name
    with xr.open_dataset(path, decode_times=daily) as file:
        field = file[REAL[name]].load()
    if daily:
        field = field.groupby("time.month") - field.groupby("time.month").mean()
    values = field.values.reshape(len(field), -1)
    return values[:, np.isfinite(values).all(axis=0)]


def shuffled(draw):
    """As much of the shape as the file can fill, with no time step used twice."""
    field = real_field(str(draw.rng.choice(list(REAL))))
    members = draw.members if len(field) >= draw.members * STEPS[0] else 1
    steps = min(draw.steps, len(field) // members)
    rows = draw.rng.permutation(len(field))[: members * steps]
    cells = np.sort(draw.rng.permutation(field.shape[1])[: draw.cells])
    return field[np.ix_(rows, cells)].reshape(members, steps, -1)


NULLS = {
    "white": Draw.white,
    "AR(1)": Draw.red,
    "AR(2) without a peak": lambda draw: draw.red(*draw.rng.uniform(0.2, 0.85, 2)),
    "running means": running_mean,
    "red plus white": lambda draw: draw.red(0.9) + draw.rng.uniform(0.5, 1.5) * draw.white(),
    "long memory": long_memory,
    "trends": trends,
    "member offsets": lambda draw: draw.red() + draw.rng.uniform(0.5, 3) * draw.white(1),
    "seasonal variance": lambda draw: draw.red() * (1 + 0.7 * draw.season()),
    "rain": lambda draw: np.maximum(draw.red(0.3) - 0.5 + draw.season(), 0) ** 1.5,
    "clipped ice": lambda draw: np.clip(0.5 + 0.6 * draw.season() + 0.25 * draw.red(), 0, 1),
    "shuffled real fields": shuffled,
}
SEASONAL = ("seasonal variance", "rain", "clipped ice")  # opened with anomaly="month"


def record(null, rng):
    """A monthly DataArray of this null."""
    draw = Draw.random(rng)
    while null == "member offsets" and draw.members == 1:
        draw = Draw.random(rng)
    values = np.float32(NULLS[null](draw))
    time = xr.date_range(
        "1850", periods=values.shape[1], freq="MS", calendar="noleap", use_cftime=True
    )
    return xr.DataArray(values, {"time": time}, ("member", "time", "cell"), "v")
