"""Whole runs, single jobs and growth, beside the peers in feature_peers.py. grid.py runs these."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from math import comb

import dask.array as da
import numpy as np
import zarr

import ensketch as es
import feature_peers as peers
import harness
from feature_inputs import (
    described,
    large_source,
    planted_sketch,
    red_source,
    skewed_rows,
    small_source,
    tenfold,
)
from feature_table import FEATURES, beside, command, features, script, seconds, sketched
from harness import COMMAND, measure, ratio, table
from inputs import near

K = 1024

IN_A_RUN = "eof", "mssa", "dimension", "bcm", "regimes"


def best_times(function, cases, runs=3, patience=2.5):
    """Seconds for each case in turn. The first is small, so no later one pays for imports."""
    return [
        harness.best_of(function, case, runs, patience, least=1 if number else 2).seconds
        for number, case in enumerate(cases)
    ]


def our_eofs(source):
    result = es.eof(source, n_modes=peers.MODES)
    return result.explained_variance.values, result.components.values, result.attrs["reads"]


def eof_target(folder, rng, row):
    source = large_source(folder, rng)
    true_variances, true_maps = measure(peers.exact_eofs, source, runs=1).result

    def errors(variances, maps, *_):
        maps = maps.reshape(peers.MODES, -1).astype("f8")
        miss = 1 - np.abs(np.vecdot(maps, true_maps)) / np.linalg.norm(maps, axis=1)
        error = np.abs(variances / true_variances - 1).max()
        return f"variances within {error:.0e}, maps within {miss.max():.0e}"

    own, peer = measure(our_eofs, source, runs=2), measure(peers.xeofs, source, runs=1)
    row(
        f"ten EOFs from {zarr.open_array(source, path='tas').nbytes / 1e9:.1f} GB of Zarr",
        f"{own}; {own.result[2]} reads; {errors(*own.result)}",
        f"xeofs on Dask {ratio(peer, own)}, {peer.peak / 1e9:.2f} GB; {errors(*peer.result)}",
    )


def on_noise(function, shape, runs):
    """Seconds for the function alone, without its imports and its input."""
    x = np.random.default_rng(0).standard_normal(shape, dtype="f4")
    function(x[:200, :20_000])
    return best_times(function, [(x,)], runs)[0]


def timed_on_noise(function, shape, runs=1):
    run = measure(on_noise, function, shape, runs, runs=1)
    return replace(run, seconds=run.result)


def all_pairs(x):
    assert es.correlation_dimension(x, theiler=0, pairs=10**10)["pairs"] == comb(len(x), 2)


def dimension_target(folder, rng, row):
    n = near(rng, 20_000)
    own = timed_on_noise(all_pairs, (n, K), 2)
    chunked, triangle = (
        timed_on_noise(each, (n, K)) for each in (peers.sklearn_chunked, peers.sklearn_triangle)
    )
    pdist = timed_on_noise(peers.scipy_pdist, (n // 8, K))
    row(
        f"correlation sum, all pairs of {n:,} × {K:,}",
        own,
        f"scikit-learn's chunked distances {ratio(chunked, own)}, or {ratio(triangle, own)} on one "
        f"triangle; `pdist` {64 * pdist.seconds / own.seconds:.0f}×, scaled from {n // 8:,}",
    )
    row(f"the same of {5 * n:,}", timed_on_noise(all_pairs, (5 * n, K)), "")


def our_gradient(path, weights, eta):
    return es.bcm_statistics(da.from_zarr(path), weights, eta)["gradient"].values


def statistics_target(folder, rng, row):
    n, path = near(rng, 10_000_000), folder / "skewed.zarr"
    weights = rng.standard_normal((64, 64)) / 8
    job = skewed_rows(path, n, 64), weights[:, :16], 0.02
    own, others = measure(our_gradient, *job), []
    for precision in ("float64", "float32"):
        peer = measure(peers.dask_gradient, *job, precision, runs=2)
        error = np.abs(peer.result - own.result).max() / np.abs(own.result).max()
        others.append(f"{ratio(peer, own)} in {precision}, off by {error:.0e}")
    title = f"`bcm_statistics`, {n:,} × 64 in Zarr, 16 neurons"
    row(title, own, f"`dask.array` {'; '.join(others)}")
    row("the same with 64 neurons", measure(our_gradient, job[0], weights, 0.02, runs=2), "")
    quarter = skewed_rows(path, n // 4, 64)
    row("the same with a quarter of the rows", measure(our_gradient, quarter, *job[1:]), "")
    shutil.rmtree(path)


def our_labels(path):
    return es.regimes(str(path), patterns=False)["label"].values


def mixture_labels(path):
    return peers.mixture_labels(np.load(path))


def regimes_target(folder, rng, row):
    from sklearn.metrics import adjusted_rand_score

    steps, path, plain = near(rng, 5000), folder / "planted.zarr", folder / "planted.npy"
    for repeats in (1, 20):
        truth, other = planted_sketch(path, steps, K, repeats), ""
        own = measure(our_labels, path, runs=3 if repeats == 1 else 1)
        if repeats == 1:
            np.save(plain, es.open_sketch(path).projection.values)
            peer = measure(mixture_labels, plain)
            score = adjusted_rand_score(truth, peer.result)
            other = f"randomised PCA and a tied mixture, told K, {ratio(peer, own)}; {score:.3f}"
        score = adjusted_rand_score(truth, own.result)
        row(f"`regimes`, {len(truth):,} × {K:,}", f"{own}; adjusted Rand index {score:.3f}", other)
    shutil.rmtree(path)
    plain.unlink()


def fit_transform(transformer, x):
    transformer(eps=0.1 if len(x) > 200 else 0.5, random_state=0).fit_transform(x)


def transformer_target(folder, rng, row):
    """scikit-learn's Gaussian projection is the slower of its two: its R alone would be 5 GB."""
    from sklearn.random_projection import SparseRandomProjection

    from ensketch.sklearn import RandomProjection

    shape = near(rng, 2000), near(rng, 100_000)
    own = timed_on_noise(partial(fit_transform, RandomProjection), shape, 3)
    peer = timed_on_noise(partial(fit_transform, SparseRandomProjection), shape)
    job = f"`fit_transform` in memory, {shape[0]:,} × {shape[1]:,}, ε=0.1"
    row(job, own, f"scikit-learn sparse {ratio(peer, own)}")


def targets(folder, rng):
    row = table("Job", "ensketch", "Beside")
    for target in (
        eof_target,
        dimension_target,
        statistics_target,
        regimes_target,
        transformer_target,
    ):
        target(folder, rng, row)


def growth(folder, rng):
    """At one k, since the k of an ε grows with the samples. All pairs are not linear work."""
    source = large_source(folder, rng)
    warm_up = sketched(small_source(folder, rng), folder / "small-sketch.zarr", K)
    cases = [
        sketched(source, folder / "once.zarr", K),
        sketched(tenfold(source), folder / "tenfold.zarr", K),
    ]
    size = zarr.open_array(source, path="tas").nbytes / 1e9
    row = table(f"k={K}", f"{size:.1f} GB", f"{10 * size:.0f} GB", "Time", "Peak memory")
    for name in ("audit", "transform", "eof", "mssa", "bcm", "regimes", "report"):
        runs = [measure(after, warm_up, name, case, runs=1) for case in cases]
        once, more = (replace(run, seconds=run.result) for run in runs)
        row(name, once, more, ratio(more, once), f"{more.peak / once.peak:.2f}×")


def after(warm_up, name, case):
    return [seconds(partial(FEATURES[name].call, each), each) for each in (warm_up, case)][1]


def whole_run(program, source, store, *flags):
    """The reads of the source that a default `run` logs."""
    shutil.rmtree(store, ignore_errors=True)
    words = [program, "run", source, f"--out={store}", *flags]
    log = subprocess.run(words, check=True, capture_output=True, text=True).stderr
    return len(re.findall(r": read[\w-]*: \d+ tiles", log))


def first_and_later(name, small, large):
    """Seconds as the sketch's first analysis, and once its axes are kept."""
    call = FEATURES[name].call
    seconds(partial(call, small), small)
    return seconds(partial(call, large), large, 2), harness.best_of(call, (large,), 2, 10).seconds


def analyses(folder, rng):
    """`run`, beside the command that BENCHMARK_BEFORE names; and each analysis beside its peer."""
    job = red_source(folder, rng), folder / "run.zarr"
    row = table(f"`run`, {described(job[0])}", "Time", "Reads", "Ratio")
    own = harness.best_of(whole_run, (COMMAND, *job, "--verbose"), 2, 30)
    row("now", f"{own.seconds:.1f} s", own.result, "")
    if program := os.environ.get("BENCHMARK_BEFORE"):
        before = harness.best_of(whole_run, (program, *job), 1, 0)
        row("before", f"{before.seconds:.1f} s", "", ratio(before, own))

    small = sketched(small_source(folder, rng), folder / "small-sketch.zarr")
    large = sketched(large_source(folder, rng), folder / "large-sketch.zarr")
    row = table(
        "Analysis", described(large.source), "With kept axes", f"Command, {described(small.source)}"
    )
    for name in IN_A_RUN:
        first, later = measure(first_and_later, name, small, large, runs=1).result
        other = FEATURES[name].peer
        peer = measure(other, *large, runs=2, patience=9, warm_up=tuple(small)).seconds
        commands = (seconds(run, small, 3) for run in (command(name, small), script(other, small)))
        row(name, beside(first, peer), beside(later, peer), beside(*commands))


SECTIONS = {
    "analyses": analyses,
    "features": features,
    "white": partial(features, white=True, interfaces=["Python"]),
    "targets": targets,
    "growth": growth,
}
