"""Each feature, small and large, through each interface, beside its peer in feature_peers.py.

Ours start from a stored sketch at ε=0.1, check it and save their result, but for winter means.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ensketch as es
import feature_peers as peers
from feature_inputs import described, ensemble_source
from harness import COMMAND, measure, on_a_client, table, times

LARGE, SMALL = 9e8, 1e7  # bytes of float32


@dataclass(frozen=True)
class Case:
    """A source and its sketch. The other inputs and the outputs are named after them."""

    source: str
    sketch: str

    def __iter__(self):
        return iter((self.source, self.sketch))

    @property
    def out(self):
        return peers.outputs(self.sketch)

    def reset(self):
        """Not timed: no outputs, no kept axes, and a copy of the sketch to append to."""
        for folder in (self.out, f"{self.sketch}/.ensketch/axes"):
            shutil.rmtree(folder, ignore_errors=True)
        linked_copy(self.sketch, f"{self.out}/longer.zarr")


@dataclass(frozen=True)
class Feature:
    call: Callable[[Case], object]
    words: str | None
    """The command, where `c` is the case."""
    peer: Callable[[str, str], object]


def linked_copy(store, copy):
    """A store's files are replaced and never changed, so copies can share them."""
    shutil.copytree(store, copy, copy_function=os.link)


def winter_means(case):
    steps = {"season": "DJF", "average": "season", "grid": peers.DEGREES, "anomaly": "mean"}
    ensemble = es.open_ensemble(peers.daily_files(case.source), members="file", **steps)
    es.project(ensemble, k=peers.WINTER_K, store=f"{case.out}/winters.zarr", progress=False)


def reconstruction(case):
    fields = es.eof_reconstruction(es.open_sketch(case.sketch).load("eof"))
    es.export(fields, f"{case.out}/fields.nc")


_WINTERS = (
    "project {c.source}.daily/*.nc --out={c.out}/winters.zarr --members=file --season=DJF "
    f"--average=season --grid={peers.DEGREES} --anomaly=mean --k={peers.WINTER_K}"
)

# The report comes when the sketch has the results that its peer draws, and no others.
FEATURES = {
    "audit": Feature(lambda c: es.audit(c.sketch), "audit {c.sketch}", peers.audit),
    "transform": Feature(
        lambda c: es.open_sketch(c.sketch).transform(c.source), None, peers.transform
    ),
    "append a member": Feature(
        lambda c: es.append(f"{c.out}/longer.zarr", f"{c.source}.new", progress=False),
        "append {c.out}/longer.zarr {c.source}.new",
        peers.append,
    ),
    "eof, varimax": Feature(
        lambda c: es.eof(c.sketch, rotate="varimax"),
        "eof {c.sketch} --rotate=varimax",
        peers.varimax,
    ),
    "eof, by member": Feature(
        lambda c: es.eof(c.sketch, peers.OWN_MODES, by="member"),
        f"eof {{c.sketch}} --n-modes={peers.OWN_MODES} --by=member",
        peers.eof_by_member,
    ),
    "eof": Feature(lambda c: es.eof(c.sketch), "eof {c.sketch}", peers.eof),
    "mssa": Feature(
        lambda c: es.mssa(c.sketch, peers.window(c.sketch), surrogates=peers.SURROGATES),
        f"mssa {{c.sketch}} --window={{window}} --surrogates={peers.SURROGATES}",
        peers.mssa,
    ),
    "dimension": Feature(
        lambda c: es.correlation_dimension(c.sketch), "dimension {c.sketch}", peers.dimension
    ),
    "bcm": Feature(lambda c: es.bcm(c.sketch), "bcm {c.sketch}", peers.bcm),
    "regimes": Feature(lambda c: es.regimes(c.sketch), "regimes {c.sketch}", peers.regimes),
    "report": Feature(
        lambda c: es.report(c.sketch, f"{c.out}/page.html"),
        "report {c.sketch} --out={c.out}/page.html",
        peers.report,
    ),
    "export of eof": Feature(
        lambda c: es.export(es.open_sketch(c.sketch).load("eof"), f"{c.out}/modes.nc"),
        "export {c.sketch} eof --out={c.out}/modes.nc",
        peers.export,
    ),
    "export of its fields": Feature(
        reconstruction,
        "export {c.sketch} eof --reconstruction --out={c.out}/fields.nc",
        peers.export_fields,
    ),
    "regress": Feature(
        lambda c: es.regress(c.sketch, c.source), "regress {c.sketch} {c.source}", peers.regress
    ),
    "forced_response": Feature(
        lambda c: es.forced_response(c.sketch), "forced-response {c.sketch}", peers.forced_response
    ),
    "distances of means": Feature(
        lambda c: es.distances(c.sketch), "distances {c.sketch}", peers.distances
    ),
    "representatives of series": Feature(
        lambda c: es.representatives(c.sketch, peers.PICKED, of="series"),
        f"representatives {{c.sketch}} --n={peers.PICKED} --of=series",
        peers.representatives,
    ),
    "analogues of one": Feature(
        lambda c: es.analogues(c.sketch, peers.QUERY, exclude=0),
        f"analogues {{c.sketch}} --query={peers.QUERY} --exclude=0",
        peers.analogues_of_one,
    ),
    "analogues of all": Feature(
        lambda c: es.analogues(c.sketch, exclude=0),
        "analogues {c.sketch} --exclude=0",
        peers.analogues_of_all,
    ),
    "analogues of all, ε=0.3": Feature(
        lambda c: es.analogues(f"{c.sketch}.loose", exclude=0),
        "analogues {c.sketch}.loose --exclude=0",
        peers.analogues_of_all,
    ),
    "winter means, from NetCDF": Feature(winter_means, _WINTERS, peers.winter_means),
}


def command(name, case):
    words = FEATURES[name].words.split()
    words = [each.format(c=case, window=peers.window(case.sketch)) for each in words]
    return partial(subprocess.run, [COMMAND, *words], check=True, capture_output=True)


def script(peer, case):
    return partial(
        subprocess.run, [sys.executable, peers.__file__, peer.__name__, *case], check=True
    )


def seconds(call, case, runs=1):
    """The least that the call takes, each time on a case that is as new."""
    taken = []
    for _ in range(runs):
        case.reset()
        start = time.perf_counter()
        call()
        taken.append(time.perf_counter() - start)
    return min(taken)


def sketched(source, path, k=None, eps=None):
    shutil.rmtree(path, ignore_errors=True)
    es.project(source, eps=eps, k=k, store=path, progress=False)
    return Case(source, str(path))


def timings(cases, interface, names):
    """Seconds by case and by the name of a feature or by a peer, on copies of the bare sketches.

    Within a process, the small case comes first and runs twice, so no time includes an import.
    """
    found = {}
    for number, bare in enumerate(cases):
        case = Case(bare.source, f"{bare.sketch}.{interface}")
        linked_copy(bare.sketch, case.sketch)
        linked_copy(f"{bare.sketch}.loose", f"{case.sketch}.loose")
        peers.fit_sparse(*case)
        for name in names:
            feature, peer = FEATURES[name], FEATURES[name].peer
            if interface == "command":
                calls = feature.words and {name: command(name, case), peer: script(peer, case)}
            else:
                calls = {name: partial(feature.call, case), peer: partial(peer, *case)}
            if interface == "client" and peer not in peers.ON_DASK:
                del calls[peer]
            runs = 1 if number or interface == "command" else 2
            for key, call in (calls or {}).items():
                if (number, key) not in found:
                    found[number, key] = seconds(call, case, runs)
        shutil.rmtree(case.out)
    return found


def features(folder, rng, white=False, interfaces=("Python", "command", "client")):
    """A peer that makes no use of Dask has, beside a client, its time from the first column."""
    work = folder / "sketches"
    shutil.rmtree(work, ignore_errors=True)
    sources = [ensemble_source(folder, rng, size, white) for size in (SMALL, LARGE)]
    cases = [sketched(each, work / f"{Path(each).name}.zarr") for each in sources]
    for case in cases:
        sketched(case.source, f"{case.sketch}.loose", eps=0.3)
    found = {
        way: measure(
            timings,
            cases,
            way,
            [*FEATURES],
            runs=1,
            setting=on_a_client if way == "client" else None,
        ).result
        for way in interfaces
    }
    shutil.rmtree(work)

    def cell(number, name, way):
        if (own := found[way].get((number, name))) is None:
            return ""
        key = number, FEATURES[name].peer
        return beside(own, found[way].get(key) or found["Python"][key])

    print(f"\nSmall: {described(sources[0])}. Large: {described(sources[1])}.")
    row = table("Feature", *(f"{size}, {way}" for size in ("small", "large") for way in interfaces))
    for name in FEATURES:
        row(name, *(cell(number, name, way) for number in (0, 1) for way in interfaces))


def beside(own, other):
    return f"{own:.2f} s, {times(other / own)}"
