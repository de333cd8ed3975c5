"""`project`, with its audit and its write, beside the peers in peers.py. grid.py runs these."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import zarr

import ensketch as es
import peers
from harness import COMMAND, measure, on_a_client, ratio, table
from inputs import Input, near, tall, wide

PEERS = {
    "Dask matmul": peers.dask_matmul,
    "scikit-learn sparse": peers.sklearn_sparse,
    "CountSketch": peers.count_sketch,
    "Dask sum": peers.dask_sum,
}
QUICK_PEERS = {name: PEERS[name] for name in list(PEERS)[1:]}


def ours(path, k, out, kind="fourier", memory=None, **preprocessing):
    ensemble = es.open_ensemble(path, **preprocessing)
    return es.project(ensemble, k=k, kind=kind, store=out, memory=memory, progress=False).k


def timed(function, path, k, folder, warm_up=True, **how):
    """Each run writes a new store, and none pays for deleting an old one."""
    out = folder / "out"
    small = (Input((48, 64, 128), (4, 64, 128)).write(folder), 64, out) if warm_up else ()
    result = measure(partial(_into_new_store, function), path, k, out, warm_up=small, **how)
    shutil.rmtree(out, ignore_errors=True)
    return result


def _into_new_store(function, path, k, out):
    return function(path, k, str(out / f"{time.time_ns()}.zarr"))


def warm(source, folder):
    path = source.write(folder)
    for file in Path(path).rglob("*"):
        if file.is_file():
            file.read_bytes()
    return path


@cache
def shapes(rng):
    """Sections that are given the same generator share these."""
    return {"tall": tall(rng), "wide": wide(rng)}


@cache
def peer_time(peer, source, k, folder):
    return timed(partial(peer, masked=source.masked), source.write(folder), k, folder)


def peer_rows(row, name, source, folder, peers_run):
    """Prints a row for k=1024 and one for ε=0.1, and returns our times."""
    path, own_times = warm(source, folder), []
    floor = measure(peers.bare_decoding, path, source.codec, 4 * int(np.prod(source.chunks)))
    for k in (1024, None):
        own = timed(ours, path, k, folder)
        others = [
            ratio(peer_time(peer, source, own.result, folder), own) if peer in peers_run else ""
            for peer in PEERS.values()
        ]
        row(f"{name}, {source}", own.result, own, *others, ratio(floor, own))
        own_times.append(own)
    return own_times


def against_peers(folder, rng):
    row = table("Input", "k", "ensketch", *PEERS, "bare decoding")
    for name, source in shapes(rng).items():
        peer_rows(row, name, source, folder, PEERS.values())


def large(folder, rng):
    """Ten times the samples. Each input is deleted after use."""
    row = table("Input", "k", "ensketch", *PEERS, "bare decoding")
    lines = []
    for name, small in shapes(rng).items():
        source = small.with_samples(10 * small.shape[0])
        more = peer_rows(row, name, source, folder, QUICK_PEERS.values())[0]
        path, budget = source.write(folder), {"memory": "1.5GB"}
        tight = timed(partial(ours, anomaly="month", **budget), path, None, folder, runs=1)
        predicted = measure(partial(predicted_peak, **budget), path, runs=1).result
        shutil.rmtree(path)
        once = timed(ours, warm(small, folder), 1024, folder)
        lines.append(
            f"{name}: at k=1024, {ratio(more, once)} the time and {more.peak / once.peak:.2f}× the "
            f"memory. With monthly anomalies within 1.5 GB: {tight}, {predicted:.2f} GB predicted."
        )
    print("", *lines, sep="\n")


def predicted_peak(path, memory):
    return es.plan(es.open_ensemble(path, anomaly="month"), memory=memory).peak_memory / 1e9


@contextmanager
def squares(side):
    yield np.ones((2, side, side), "f4")


def square_product(both):
    np.matmul(both[0], both[0], out=both[1])


def dense(folder, rng):
    rate = 2 * 5000**3 / measure(square_product, 5000, setting=squares, runs=4).seconds
    row = table("Input", "k", "Kind", "ensketch", "Dask, Gaussian", f"Of {rate / 1e9:.0f} GFLOP/s")
    for name, source in shapes(rng).items():
        path = warm(source, folder)
        default = es.plan(path).k
        cases = [(1024, kind) for kind in ("gaussian", "unit-gaussian", "rademacher")]
        for k, kind in [*cases, (default, "gaussian"), (default, "rademacher")]:
            own = timed(partial(ours, kind=kind), path, k, folder, runs=1)
            other = peer_time(peers.dask_matmul, source, k, folder)
            share = source.nbytes / 2 * k / own.seconds / rate
            row(
                name,
                k,
                kind,
                own,
                f"{ratio(other, own)}, {other.peak / 1e9:.2f} GB",
                f"{share:.0%}",
            )


@contextmanager
def in_memory(path):
    values = zarr.open_array(path, path="tas")[:]
    yield values.reshape(len(values), -1)


def layouts(folder, rng):
    base = shapes(rng)["tall"]
    n, *grid = base.shape
    side = near(rng, 14, 0.15)
    field, series = replace(base, chunks=(1, *grid)), replace(base, chunks=(n, side, side))
    cases = {
        "blocks of time": base,
        "one field a chunk": field,
        "sharded fields": replace(field, shards=base.chunks),
        f"time series of {side} × {side} cells": series,
        "Blosc, blocks of time": replace(base, codec="blosc"),
        "Blosc, one field a chunk": replace(field, codec="blosc"),
        "Blosc, time series": replace(series, codec="blosc"),
        "float64, half the samples": replace(base.with_samples(n // 2), dtype="float64"),
        "packed int16": replace(base, dtype="int16"),
        "8 deflated NetCDF4 files": replace(field, files=8),
        "a third masked": replace(base, masked=True),
        "10 MB": replace(base.with_samples(near(rng, 46)), chunks=(12, *grid)),
    }
    row = table("Tall, at ε=0.1", "ensketch", *QUICK_PEERS)

    def compare(name, source, k=None):
        own = timed(ours, warm(source, folder), k, folder)
        others = (peer_time(peer, source, own.result, folder) for peer in QUICK_PEERS.values())
        row(name, own, *(ratio(other, own) for other in others))
        return own.result

    for name, source in cases.items():
        compare(name, source)
        if source != base and not source.masked:
            shutil.rmtree(source.write(folder))
    k = es.plan(base.write(folder)).k
    prime = next(m for m in range(k - 300, 2 * k) if all(m % f for f in range(2, m)))
    compare(f"the prime k={prime}", base, prime)
    own, *others = (
        timed(each, base.write(folder), k, folder, setting=in_memory)
        for each in (ours, *QUICK_PEERS.values())
    )
    row("a NumPy array", own, *(ratio(other, own) for other in others))

    for k in (1024, None):
        plain = timed(partial(ours, weights=None), warm(base, folder), k, folder)
        masked, full = (
            timed(partial(ours, anomaly="month"), warm(source, folder), k, folder)
            for source in (cases["a third masked"], base)
        )
        print(
            f"\nk={full.result}: weights and monthly anomalies take {ratio(full, plain)} the time, "
            f"and {ratio(masked, plain)} with a mask."
        )


def command(path, k, out):
    subprocess.run([COMMAND, "project", path, "--out", out], check=True, capture_output=True)


def script(peer, path, k, out):
    line = [sys.executable, peers.__file__, peer.__name__, path, str(k), out]
    subprocess.run(line, check=True, capture_output=True)


def interfaces(folder, rng):
    small = Input((8 * near(rng, 40), 64, 128), (1, 64, 128), files=8)
    row = table("At ε=0.1", "Interface", "ensketch", *QUICK_PEERS)
    for name, source in {"NetCDF4": small, **shapes(rng)}.items():
        path = warm(source, folder)
        k = es.plan(path).k
        others = list(QUICK_PEERS.values())
        scripts = [peers.in_xarray, *others[1:]] if source is small else others
        ways = {
            "command": (
                [command, *(partial(script, peer) for peer in scripts)],
                {"warm_up": False},
            ),
            "client": ([ours, *others], {"setting": on_a_client}),
        }
        for way, (functions, how) in ways.items():
            own, *rest = (timed(function, path, k, folder, **how) for function in functions)
            row(f"{name}, {source}", way, f"{own.seconds:.2f} s", *(ratio(r, own) for r in rest))


SECTIONS = {
    "peers": against_peers,
    "dense": dense,
    "layouts": layouts,
    "interfaces": interfaces,
    "large": large,
}
