"""How often default `mssa` and `regimes` claim a finding in records that hold none.

python benchmarks/calibration.py [--seed 0] [--runs 40] [--analysis mssa] [--null rain] [--log FILE]

Every run draws its own shape from the seed: steps and cells log-uniformly, 1 or 10 members, and a
cap on their product. Half of the runs are projected. The shuffled real fields are read from the
folder that ENSKETCH_TEST_DATA names. The exit status is 1 if a rate misses its target.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

import ensketch as es
from calibration_nulls import CELLS, MOST_VALUES, NULLS, SEASONAL, STEPS, log_uniform, record
from harness import machine, table

OVER_ALL, ANY_NULL = 0.06, 0.15


def oscillation(sketch):
    """Whether it is claimed, whether there was a verdict at all, and the summary."""
    result = es.mssa(sketch)
    claimed = bool(result["oscillation_significant"].any())
    return claimed, result.attrs.get("verdict") != "too short", result.attrs["summary"]


def regimes(sketch):
    result = es.regimes(sketch)
    verdict = result.attrs["verdict"]
    return verdict == "regimes", verdict != "too few samples", result.attrs["summary"]


ANALYSES = {"mssa": oscillation, "regimes": regimes}


def sketch_of(null, seed, run):
    """The sketch for one run, and its shape. Odd runs are projected, to between 10 and 1,000."""
    rng = np.random.default_rng([seed, list(NULLS).index(null), run, 1])
    data = record(null, rng)
    while run % 2 and data.sizes["cell"] <= 10:
        data = record(null, rng)
    ensemble = es.open_ensemble(data, anomaly="month" if null in SEASONAL else None)
    k = log_uniform(rng, 10, min(1000, data.sizes["cell"] - 1)) if run % 2 else None
    how = {"k": k, "seed": run} if k else {"kind": "exact"}
    return es.project(ensemble, audit=False, progress=False, **how), {**data.sizes, "k": k}


def outcomes(null, options, logged):
    """For each analysis, the outcome of every run: from the log, or else computed and logged."""
    found = {name: [] for name in options.analysis}
    for run in range(options.runs):
        sketch = None
        for name, runs in found.items():
            key = [options.seed, null, run, name]
            if not (entry := logged.get(tuple(key))):
                if sketch is None:
                    sketch, shape = sketch_of(null, options.seed, run)
                start = time.process_time()
                claimed, judged, summary = ANALYSES[name](sketch)
                seconds = round(time.process_time() - start, 2)
                entry = {"key": key, "claimed": claimed, "judged": judged, "seconds": seconds}
                entry |= {"shape": shape, "summary": summary}
                with options.log.open("a") as log:
                    print(json.dumps(entry), file=log)
            runs.append(entry)
    return found


def rate(runs):
    return np.mean([each["claimed"] for each in runs])


def cells(found):
    for runs in found.values():
        yield f"{sum(each['claimed'] for each in runs)} of {len(runs)} ({rate(runs):.1%})"
        yield sum(not each["judged"] for each in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--analysis", nargs="+", choices=ANALYSES, default=list(ANALYSES))
    parser.add_argument("--null", nargs="+", choices=NULLS, default=list(NULLS))
    parser.add_argument(
        "--log", type=Path, default=os.devnull, help="a line for each run; a second call resumes"
    )
    options = parser.parse_args()
    if "shuffled real fields" in options.null and "ENSKETCH_TEST_DATA" not in os.environ:
        parser.error("set ENSKETCH_TEST_DATA, or choose other nulls with --null")
    lines = options.log.read_text().splitlines() if options.log.exists() else []
    logged = {tuple(entry["key"]): entry for entry in map(json.loads, lines)}

    print(machine())
    print(
        f"Seed {options.seed}: {STEPS[0]} to {STEPS[1]:,} steps, {CELLS[0]} to {CELLS[1]:,} cells, "
        f"1 or 10 members, at most {MOST_VALUES:,} values."
    )
    headings = ((f"False claims by `{name}`", "No verdict") for name in options.analysis)
    row = table("Null", *(heading for both in headings for heading in both))
    everything, missed = {name: [] for name in options.analysis}, False
    for null in options.null:
        found = outcomes(null, options, logged)
        row(null, *cells(found))
        for name, runs in found.items():
            everything[name] += runs
            missed |= rate(runs) > ANY_NULL
    row("all", *cells(everything))
    for name, runs in everything.items():
        print(f"\n{name}: {sum(each['seconds'] for each in runs):.0f} CPU-seconds", end="")
    print()
    return int(missed or any(rate(runs) > OVER_ALL for runs in everything.values()))


if __name__ == "__main__":
    sys.exit(main())
