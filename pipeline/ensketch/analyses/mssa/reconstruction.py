"""Fields rebuilt from chosen lagged modes."""

import numpy as np
import xarray as xr

from ensketch.aliases import Memory
from ensketch.analyses.mssa.lagged import Windows
from ensketch.analyses.mssa.work import centred_on
from ensketch.engine.memory import require
from ensketch.framework.fields import Modes, chosen_modes, expanded, maps_by_variable
from ensketch.framework.runner import analysing
from ensketch.framework.saving import require_result
from ensketch.projection.api import as_sketch
from ensketch.sketch.matching import require_found_from


def mssa_reconstruction(
    result: xr.Dataset,
    training: object,
    modes: Modes = None,
    *,
    source: object = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """The sum of these MSSA modes' reconstructed components on the grid, about the time mean.

    It reads the source once and holds `window` maps for each mode; the fields are lazy. Samples
    that lie in no window are NaN.
    """
    require_result(result, "mssa", "reconstructed")
    chosen = chosen_modes(result, modes)
    with analysing(workers, memory):
        sketch = as_sketch(training)
        require_found_from(result, sketch, in_its_space=False)
        terms = chosen.sizes["mode"] * result.attrs["window"]
        needed = 32 * terms * (sketch.operator.d + sketch.n_samples)
        require(needed, f"Rebuilding {chosen.sizes['mode']} modes", "choose fewer at a time")
        used = chosen["reconstructed"].notnull().values[:, 0]
        windows = Windows.within(sketch.segments[used], result.attrs["window"])
        scores = chosen["scores"].values[used][windows.starts]
        lagged = np.vstack([windows.spread(each / np.linalg.norm(each)) for each in scores.T]).T
        maps = sketch.maps(centred_on(lagged, used), "map", "mode", source=source)
    averaged = np.full((len(used), terms), np.nan)
    averaged[used] = lagged / windows.cover()[:, None]
    return expanded(averaged, maps_by_variable(xr.Dataset(maps), "map"), sketch.coords)
