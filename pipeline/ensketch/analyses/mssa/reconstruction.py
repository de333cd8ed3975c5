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
    """Rebuild the fields from chosen MSSA modes.

    It reads the source once, and holds `window` maps for each mode.

    Parameters
    ----------
    result
        What `mssa` returned.
    training
        Whatever `mssa` was given.
    modes
        The numbers of the modes, from 1. By default all.
    source
        Where the sketch's source is now, if it has moved.
    workers
        How many tasks run at once.
    memory
        The budget for the whole process, such as "4GB".

    Returns
    -------
    xarray.Dataset
        For each variable, the sum of the modes' reconstructed components on the grid, about the
        time mean. The fields are lazy, and NaN for samples that lie in no window.

    Examples
    --------
    >>> wave = np.sin(np.arange(120)[:, None] * np.pi / 10 + np.arange(4))
    >>> result = es.mssa(wave, 20, 2, surrogates=0)
    >>> (rebuilt,) = es.mssa_reconstruction(result, wave, [1, 2]).data_vars.values()
    >>> np.allclose(rebuilt, wave, atol=1e-6)
    True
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
