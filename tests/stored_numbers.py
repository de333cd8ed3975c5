"""Every number that a stored sketch with all its analyses gives, to compare between releases.

    python tests/stored_numbers.py FOLDER KIND...

writes source.nc and, for each kind, a store and its numbers, with the ensketch that is installed.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import ensketch as es


def numbers(store, source):
    sketch = es.open_sketch(store)
    results = {name: sketch.load(name) for name in sketch.results}
    new = xr.load_dataarray(source).isel(time=slice(5, 9)) + 1
    found = {"projection": sketch.projection, "weights": sketch.weights}
    for name, result in results.items():
        found |= {f"{name}.{key}": each for key, each in result.data_vars.items()}
    scores = es.eof_scores(results["eof"], new, sketch)
    rebuilt = es.mssa_reconstruction(results["mssa"], sketch, [1, 2], source=source)
    found |= {
        "transform": sketch.transform(new),
        "eof_scores": scores,
        "eof_reconstruction": es.eof_reconstruction(results["eof"], scores=scores)["tas"],
        "mssa_reconstruction": rebuilt["tas"][:3],
        "apply_bcm": es.apply_bcm(results["bcm"], new, sketch=sketch),
        "apply_regimes": es.apply_regimes(results["regimes"], new, sketch=sketch)["probability"],
        "new audit": es.audit(sketch, 200, source=source)["true"],
        "new eof": es.eof(sketch, 2, source=source)["explained_variance"],
    }
    return {name: np.asarray(values) for name, values in found.items()}


def write(folder, kinds):
    from shutil import copytree, rmtree

    from climate import temperatures

    data = temperatures(2, 48, (4, 6))
    data = data + 6 * (np.random.default_rng(1).random((2, 48, 1, 1)) < 0.4) * np.eye(4, 6)
    data.where(data["lon"] > 0).astype("f4").to_netcdf(folder / "source.nc")
    for number, kind in enumerate(kinds):
        ensemble = es.open_ensemble(
            folder / "source.nc", anomaly="month", standardize=number % 2 == 0
        )
        store = folder / f"{kind}.zarr"
        sketch = es.project(ensemble, k=None if kind == "exact" else 9, kind=kind, store=store)
        es.audit(sketch, 50)
        es.eof(sketch, 2, refine=number % 2 == 0)
        es.mssa(sketch, 6, 2, surrogates=19)
        es.correlation_dimension(sketch)
        es.bcm(sketch, 1)
        es.regimes(sketch, 2)
        copy = copytree(store, folder / "copy.zarr")
        np.savez_compressed(folder / kind, **numbers(copy, folder / "source.nc"))
        rmtree(copy)


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2:])
