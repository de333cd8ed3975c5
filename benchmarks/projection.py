"""`project`, with its audit and its write, beside other ways to the same end.

python benchmarks/projection.py [peers] [layouts] [dense] [interfaces] [memory]

With no argument, all but `memory`, which writes 32 GB. Ratios are the other's time over ours.
"""

import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import ensketch as es
import peers
from harness import machine, measure, scratch, table
from inputs import TALL, WIDE, Input

SHAPES = {"tall": TALL, "wide": WIDE}
COMMAND = str(Path(sys.executable).with_name("ensketch"))


def ours(path, k, out, kind="fourier", anomaly=None, weights="auto"):
    ensemble = es.open_ensemble(path, anomaly=anomaly, weights=weights)
    return es.project(ensemble, k=k, kind=kind, store=out, progress=False).k


def timed(function, path, k, folder, *options, runs=3):
    """Each run writes a new store, and none pays for deleting an old one."""
    result = measure(_into_new_store, function, path, k, folder / "out", options, runs=runs)
    shutil.rmtree(folder / "out", ignore_errors=True)
    return result


def _into_new_store(function, path, k, out, options):
    return function(path, k, str(out / f"{time.time_ns()}.zarr"), *options)


def beside(other, own):
    return f"{other.seconds / own.seconds:.1f}× ({other})"


def warm(source, folder):
    path = source.write(folder)
    for file in Path(path).rglob("*"):
        if file.is_file():
            file.read_bytes()
    return path


def against_peers(folder):
    others = peers.dask_matmul, peers.sklearn_sparse, peers.count_sketch, peers.dask_sum
    row = table(
        "Input",
        "k",
        "ensketch",
        "Dask matmul",
        "scikit-learn sparse",
        "CountSketch",
        "Dask sum",
        "bare decoding",
    )
    dense = []
    for name, source in SHAPES.items():
        path = warm(source, folder)
        floor = measure(peers.bare_decoding, path, source.codec, 4 * int(np.prod(source.chunks)))
        for k in (1024, None):
            own = timed(ours, path, k, folder)
            times = [timed(other, path, own.result, folder) for other in others]
            row(
                name,
                f"{own.result}{'' if k else ' (ε=0.1)'}",
                own,
                *(beside(each, own) for each in (*times, floor)),
            )
            dense.append((name, source, own.result, times[0]))
    if "dense" in SECTIONS:
        dense_kinds(folder, dense)


def blas_rate():
    a = np.ones((4000, 4000), "f4")
    for _ in range(4):
        a @ a


def dense_kinds(folder, cases):
    rate = 8 * 4000**3 / measure(blas_rate).seconds
    row = table(
        "Input", "k", "Kind", "ensketch", "Dask matmul", f"Of BLAS's {rate / 1e9:.0f} GFLOP/s"
    )
    for name, source, k, matmul in cases:
        kinds = (
            ("gaussian", "unit-gaussian", "rademacher")
            if (name, k) == ("wide", 1024)
            else ["gaussian"]
        )
        for kind in kinds:
            own = timed(ours, source.write(folder), k, folder, kind, runs=1)
            row(
                name,
                k,
                kind,
                own,
                beside(matmul, own),
                f"{source.nbytes / 2 * k / own.seconds / rate:.0%}",
            )


def layouts(folder):
    base = Input((8160, 181, 360), (120, 181, 360))
    cases = {
        "blocks of time": (base, None),
        "the same, prime k": (base, 7919),
        "one field a chunk": (replace(base, chunks=(1, 181, 360)), None),
        "sharded fields": (replace(base, chunks=(1, 181, 360), shards=(240, 181, 360)), None),
        "time series of 12 × 12 cells": (replace(base, chunks=(8160, 12, 12)), None),
        "float64": (replace(base, shape=(4080, 181, 360), dtype="float64"), None),
        "packed int16": (replace(base, dtype="int16"), None),
        "8 NetCDF4 files, deflated": (replace(base, chunks=(1, 181, 360), files=8), None),
        "10 MB": (Input((48, 181, 360), (12, 181, 360)), None),
    }
    row = table("2.1 GB, zstd, ε=0.1", "ensketch", "scikit-learn sparse", "CountSketch")
    for name, (source, k) in cases.items():
        path = warm(source, folder)
        own = timed(ours, path, k, folder)
        others = (
            timed(other, path, own.result, folder, runs=2)
            for other in (peers.sklearn_sparse, peers.count_sketch)
        )
        row(name, own, *(beside(each, own) for each in others))
    plain = timed(ours, warm(base, folder), None, folder, "fourier", None, None)
    full = timed(ours, warm(replace(base, masked=True), folder), None, folder, "fourier", "month")
    print(f"\nMask, weights and monthly anomalies: {full}, against {plain} with none of them.")


def command(path, k, out, *flags):
    subprocess.run(
        [COMMAND, "project", path, "--out", out, *flags], check=True, capture_output=True
    )


def script(path, k, out):
    code = (
        "import sys, glob, numpy as np, xarray as xr\n"
        "from sklearn.random_projection import SparseRandomProjection\n"
        "x = xr.concat([xr.load_dataarray(f) for f in glob.glob(sys.argv[1] + '/*.nc')], 'time')\n"
        "x = (x * np.sqrt(np.cos(np.deg2rad(x.lat))).astype('f4')).values.reshape(len(x), -1)\n"
        f"p = SparseRandomProjection({k}).fit_transform(x)\n"
        "xr.Dataset({'p': (('sample', 'component'), p)}).to_zarr(sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", code, path, out], check=True, capture_output=True)


def on_a_client(function, path, k, out):
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with Client(**options):
        times = []
        for run in range(2):  # the first also imports libraries on the workers
            start = time.perf_counter()
            function(path, k, f"{out}/{run}")
            times.append(time.perf_counter() - start)
    return min(times)


def interfaces(folder):
    row = table("Job, ε=0.1", "ensketch", "scikit-learn sparse")
    small = warm(Input((880, 64, 128), (1, 64, 128), files=8), folder)
    own, other = timed(command, small, None, folder), timed(script, small, es.plan(small).k, folder)
    row(
        "29 MB in 8 files, whole process",
        f"{own.seconds:.2f} s",
        f"{other.seconds / own.seconds:.1f}×",
    )
    path = warm(TALL, folder)
    row("tall, whole process", f"{timed(command, path, None, folder).seconds:.2f} s", "")
    k = es.plan(path).k
    own, other = (
        measure(on_a_client, each, path, k, folder / "out" / each.__name__, runs=1).result
        for each in (ours, peers.sklearn_sparse)
    )
    shutil.rmtree(folder / "out")
    row("tall, two worker processes", f"{own:.2f} s", f"{other / own:.1f}×")


def within_budget(path, k, out):
    ensemble = es.open_ensemble(path, anomaly=k)
    predicted = es.plan(ensemble, memory="1.5GB").peak_memory
    es.project(ensemble, store=out, memory="1.5GB", progress=False)
    return predicted


def memory(folder):
    row = table("Input", "Anomaly", "Time, peak within 1.5 GB", "Predicted")
    for steps in (9600, 144_000):
        source = replace(TALL, shape=(steps, *TALL.shape[1:]))
        for anomaly in (None, "month"):
            own = timed(within_budget, source.write(folder), anomaly, folder, runs=1)
            row(f"{source.nbytes / 1e9:.1f} GB", anomaly, own, f"{own.result / 1e9:.2f} GB")


SECTIONS = sys.argv[1:] or ["peers", "dense", "layouts", "interfaces"]

if __name__ == "__main__":
    print(machine())
    sections = {
        "peers": against_peers,
        "layouts": layouts,
        "interfaces": interfaces,
        "memory": memory,
    }
    with scratch() as data:
        for section, function in sections.items():
            if section in SECTIONS or (section == "peers" and "dense" in SECTIONS):
                function(data)
