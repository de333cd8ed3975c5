"""Two workers against one, a resume's reads, a virtual 10 TB input, and the scheduler's rate.

python benchmarks/scaling.py [speedup] [resume] [virtual]
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import nullcontext
from unittest import mock

import numpy as np
import xarray as xr
import zarr

import ensketch as es
import ensketch.projection.resuming
from harness import machine, measure, scratch, table
from inputs import TALL, Input

VIRTUAL = (100, 24_100, 721, 1440)  # members, steps and a quarter-degree grid: 10 TB of float32


def project_pinned(path, cores, processes):
    """Seconds for the better of two after a warm-up. Everything shares `cores`."""
    for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
        os.sched_setaffinity(int(thread), sorted(os.sched_getaffinity(0))[:cores])
    times = []
    with es.connect("local", cores=cores) if processes else nullcontext():
        for _ in range(3):
            with tempfile.TemporaryDirectory() as out:
                start = time.perf_counter()
                es.project(path, k=1024, store=out, workers=cores)
                times.append(time.perf_counter() - start)
    return min(times[1:])


def speedup(folder):
    large = Input((2 * TALL.shape[0], *TALL.shape[1:]), TALL.chunks)
    path = large.write(folder)
    row = table(f"{large.nbytes / 1e9:.1f} GB, zstd", "One on one core", "Two on two", "Speed-up")
    for name, processes in (("threads", False), ("worker processes", True)):
        one, two = (measure(project_pinned, path, n, processes, runs=1).result for n in (1, 2))
        row(name, f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}×")


def resume(folder):
    """The S3 server counts the bytes, and the run is killed once it has sent 90% of them."""
    import s3fs

    from flaky_s3 import serve

    path = Input((2400, 96, 144), (20, 96, 144)).write(folder)
    with serve() as gate, tempfile.TemporaryDirectory() as out:
        fs = s3fs.S3FileSystem()
        fs.mkdir("input")
        fs.put(path, "input/tas.zarr", recursive=True)
        size = fs.du("input")
        command = [sys.executable, "-m", "ensketch.cli", "project", "s3://input/tas.zarr"]
        command += ["--k=512", "--workers=2", f"--out={out}"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **quiet) as first:
            while gate.sent["input"] < 0.9 * size and first.poll() is None:
                time.sleep(0.001)
            first.kill()
        assert first.returncode == -signal.SIGKILL
        before = gate.sent.pop("input")
        subprocess.run(command, check=True, **quiet)
        row = table("Input", "Read before kill -9", "Read by the resume")
        row(f"{size / 1e6:.0f} MB", f"{before / size:.0%}", f"{gate.sent['input'] / size:.0%}")


def write_virtual(path):
    """Coordinates and metadata, but not one chunk."""
    members, steps, rows, columns = VIRTUAL
    coords = {
        "member": np.arange(members),
        "time": xr.date_range("1950", periods=steps, freq="D"),
        "lat": np.linspace(-90, 90, rows),
        "lon": np.arange(columns) * 360 / columns,
    }
    xr.Dataset(coords=coords).to_zarr(path, mode="w", consolidated=False)
    chunks = (1, 10, rows, columns)
    zarr.create_array(
        path, name="tas", shape=VIRTUAL, chunks=chunks, dtype="f4", dimension_names=list(coords)
    )


def plan_virtual(path):
    plan = es.plan(es.open_ensemble(path, sparse=True), eps=0.1)
    return plan.ensemble.nbytes, plan.k


class Built(Exception):
    """Carries the graph out in place of running it."""


def build_graph(path):
    """All that `project` does before the first task runs, and the pickling for the scheduler."""

    def intercept(name, graph, *_):
        raise Built(graph)

    with (
        mock.patch("ensketch.engine.runtime._run", intercept),
        tempfile.TemporaryDirectory() as out,
    ):
        try:
            es.project(es.open_ensemble(path, sparse=True), eps=0.1, store=out)
        except Built as built:
            return len(built.args[0]), len(pickle.dumps(built.args[0]))


def scheduler_seconds(tasks):
    """Processor time of the driver and its scheduler, for each task of a pass that does nothing."""
    from ensketch.engine.runtime import reduce_tasks

    with es.connect("local", cores=2):
        reduce_tasks("warm-up", abs, [0, 0], max)
        start = time.process_time()
        reduce_tasks("nothing", abs, range(tasks), max, [1] * tasks)
        return (time.process_time() - start) / (tasks * 4 / 3)


def virtual(folder):
    path = str(folder / "virtual.zarr")
    write_virtual(path)
    planned, built = (measure(each, path, runs=1) for each in (plan_virtual, build_graph))
    (size, k), (tasks, pickled) = planned.result, built.result
    row = table(f"Virtual {size / 1e12:.1f} TB, k={k}", "Measured")
    row("open and plan", planned)
    row(f"build and pickle the graph ({tasks:,} tasks, {pickled / 1e6:.0f} MB)", built)
    row(
        "scheduler, for each task",
        f"{1e3 * measure(scheduler_seconds, 3000, runs=1).result:.2f} ms",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    with scratch() as inputs:
        for part in (speedup, resume, virtual):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(inputs)
