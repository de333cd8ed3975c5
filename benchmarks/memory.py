"""Peak resident memory against `memory=`, for every job on tall, wide and very long records.

    python benchmarks/memory.py [JOB ...] [SHAPE ...] [raw]

Each job is first given a budget that it must refuse without reading a value. It then runs, each
time in a fresh process, at the very budget that the refusal names, and at half as much again.
The analyses start from a stored sketch or, with `raw`, from the source.
"""

import re
import shutil
import sys

import numpy as np

from harness import machine, measure, scratch, table

# Members, days, the grid, k and the anomaly.
SHAPES = {
    "tall": (4, 6000, (40, 50), 1024, "month"),
    "wide": (2, 60, (500, 1000), 4096, "mean"),
    "long": (5, 80_000, (4, 5), 16, "month"),
    "million": (10, 100_000, (4, 5), 16, ["dayofyear", "trend"]),
}
JOBS = ("project", "audit", "transform", "eof", "mssa", "correlation_dimension", "bcm", "regimes")
# Fewer surrogates, pairs and passes than by default, which saves time and no memory.
OPTIONS = {
    "mssa": {"window": 12, "n_modes": 6, "surrogates": 19},
    "correlation_dimension": {"pairs": 5_000_000},
    "bcm": {"max_passes": 5},
}


def write_source(path, members, days, grid):
    """Noise, with a cycle of ten days and two regimes, so that each analysis has maps to make."""
    import netCDF4

    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((3, *grid), "f4")
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in zip(("member", "time", "y", "x"), (members, days, *grid), strict=True):
            file.createDimension(dim, size)
        time = file.createVariable("time", "f8", ("time",))
        time.setncatts({"units": "days since 1001-01-01", "calendar": "noleap"})
        time[:] = np.arange(days)
        variable = file.createVariable("v", "f4", ("member", "time", "y", "x"))
        angle = 2 * np.pi * np.arange(days) / 10
        for member in range(members):
            series = np.c_[np.cos(angle), np.sin(angle), 2 * (rng.random(days) < 0.3)]
            signal = np.tensordot(series.astype("f4"), patterns, 1)
            signal += rng.standard_normal(signal.shape, "f4")
            signal[:, : grid[0] // 4] = np.nan  # land
            signal[-1] = np.nan  # an empty sample
            variable[member] = signal


def attempt(job, shape, folder, raw, memory):
    """The refusal's words, or None if the job finished; and whether any value was read."""
    import ensketch as es
    from ensketch.engine import lazy, scan
    from ensketch.engine.memory import TooLargeError

    reads = set()

    def noting(real):
        return lambda *arguments: reads.add(real) or real(*arguments)

    scan.Scan.__init__, lazy.read_rows = noting(scan.Scan.__init__), noting(lazy.read_rows)
    source, store = folder / f"{shape}.nc", folder / f"{shape}.zarr"
    k, anomaly = SHAPES[shape][3:]
    try:
        if job == "project":
            shutil.rmtree(store, ignore_errors=True)
            es.project(es.open_ensemble(source, anomaly=anomaly), k=k, store=store, memory=memory)
        elif job == "transform":
            es.open_sketch(store).transform(source, memory=memory)
        else:
            data = es.open_ensemble(source, anomaly=anomaly) if raw and job != "audit" else store
            getattr(es, job)(data, **OPTIONS.get(job, {}), memory=memory)
    except TooLargeError as error:
        return str(error), bool(reads)
    return None, bool(reads)


def check(job, shape, folder, raw=False):
    """(budget, peak, fault or "") for the budget that a refusal names, and for a larger one."""
    refusal, read = measure(attempt, job, shape, folder, raw, "1MB", runs=1).result
    number, unit = re.search(r'memory="([\d.]+) (\w+)"', refusal).groups()
    named = float(number) * {"MB": 1e6, "GB": 1e9}[unit]
    for budget in (named, 1.5 * named):
        run = measure(attempt, job, shape, folder, raw, budget, runs=1)
        faults = {
            "read before refusing": read,
            "refused": run.result[0],
            "over": run.peak > budget,
        }
        yield budget, run, ", ".join(name for name, found in faults.items() if found)


def main(words):
    print(machine())
    row = table(
        "Shape", "Job", "Named, MB", "Peak", "Seconds", "1.5×, MB", "Peak", "Seconds", "Faults"
    )
    failed = False
    with scratch() as folder:
        for shape in [each for each in SHAPES if each in words] or SHAPES:
            if not (folder / f"{shape}.nc").exists():
                write_source(folder / f"{shape}.nc", *SHAPES[shape][:3])
            if not (folder / f"{shape}.zarr").exists():
                measure(attempt, "project", shape, folder, False, None, runs=1)
            for job in [each for each in JOBS if each in words] or JOBS:
                cells, faults = [], []
                for budget, run, fault in check(job, shape, folder, "raw" in words):
                    cells += f"{budget / 1e6:.0f}", f"{run.peak / 1e6:.0f}", f"{run.seconds:.0f}"
                    faults += filter(None, [fault])
                row(shape, job, *cells, "; ".join(faults) or "none")
                failed = failed or bool(faults)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
