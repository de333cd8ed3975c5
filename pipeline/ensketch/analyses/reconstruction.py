"""Between modes and fields: scores for new samples, and fields rebuilt from chosen modes."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from ensketch.analyses.arguments import analysing, require_result
from ensketch.analyses.eof import sketch_for
from ensketch.analyses.mssa import centred_on
from ensketch.analyses.saving import require_found_from
from ensketch.ensemble.times import decoded
from ensketch.graphs.budget import Memory
from ensketch.graphs.memory import require
from ensketch.graphs.products import scores_of
from ensketch.identity import ATTRIBUTE
from ensketch.kernels.eigen import Array
from ensketch.kernels.lagged import Windows
from ensketch.projecting import as_sketch
from ensketch_storage.errors import InputError

Chosen = int | Sequence[int] | None

_CHUNK_VALUES = 4_000_000


def eof_scores(
    result: xr.Dataset,
    new: Any,
    training: Any,
    *,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.DataArray:
    """Scores of new samples on the EOFs in `result`, which were found from `training`.

    New samples get the training data's weights, mask and climatology. If `training` is not a
    sketch, it is read again to learn those.
    """
    require_result(result, "eof", "score_mean")
    with (
        analysing(workers, memory),
        sketch_for(training, 1, result.attrs["refined"]) as (sketch, _),
    ):
        require_found_from(result, sketch, in_its_space=not result.attrs["refined"])
        coords: Mapping[Any, Any]
        if not result.attrs["refined"]:
            projected = sketch.transform(new)
            scores, coords = projected.values @ result["sketch_axes"].values, projected.coords
        else:
            ensemble = sketch.conform(new)
            design = sketch.design(ensemble)
            maps = _by_variable(result, "components")
            axes = np.hstack([maps[f.name].values.reshape(-1, f.grid.size) for f in sketch.fields])
            scores, census = scores_of(ensemble.matrix, (np.nan_to_num(axes) * sketch.weights).T)
            if design is not None:
                scores -= design @ result["score_climatology"].values
            kept = ensemble.complete_rows(census)
            scores = scores[kept]
            coords = decoded(xr.Dataset(coords=ensemble.samples.coordinates(kept))).coords
    labels = {**coords, "mode": result["mode"]}
    scores, attrs = scores - result["score_mean"].values, _origin(result)
    return xr.DataArray(scores, labels, ("sample", "mode"), "scores", attrs)


def _origin(result: xr.Dataset) -> dict[str, str]:
    """What tells scores on these EOFs from scores on others."""
    facts = result.attrs.get(ATTRIBUTE) or result.attrs["training"]
    return {ATTRIBUTE: facts.partition("; ")[2] if result.attrs["refined"] else facts}


def eof_reconstruction(
    result: xr.Dataset, modes: Chosen = None, scores: xr.DataArray | None = None
) -> xr.Dataset:
    """The data, or its anomalies if those were analysed, rebuilt lazily in its own units.

    `modes` are numbers from 1, by default all. `scores` are the fitted ones by default, or those
    from `eof_scores`.
    """
    require_result(result, "eof", "score_mean")
    chosen = _chosen(result, modes)
    maps, means = _by_variable(chosen, "regression"), _by_variable(chosen, "cell_mean")
    if not maps:
        raise InputError(
            "These EOFs have no maps, as their source was missing; pass source= to eof."
        )
    scores = result["scores"] if scores is None else scores
    if not isinstance(scores, xr.DataArray) or set(scores.dims) != {"sample", "mode"}:
        raise InputError("scores must be a DataArray over sample and mode, as eof_scores gives.")
    if _origin(result)[ATTRIBUTE] != scores.attrs.get(ATTRIBUTE, _origin(result)[ATTRIBUTE]):
        raise InputError("These scores are on the EOFs of another sketch.")
    if "mode" not in scores.coords or not np.isin(chosen["mode"], scores["mode"]).all():
        raise InputError("scores must have a mode coordinate that holds every mode to rebuild.")
    scores = scores.sel(mode=chosen["mode"])
    standard = scores.transpose("sample", "mode").values / np.sqrt(
        chosen["explained_variance"].values
    )
    fields = _expanded(standard, maps, scores.isel(mode=0, drop=True).coords)
    return xr.Dataset(
        {name: (field + means[name]).assign_attrs(field.attrs) for name, field in fields.items()}
    )


def mssa_reconstruction(
    result: xr.Dataset,
    training: Any,
    modes: Chosen = None,
    *,
    source: Any = None,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.Dataset:
    """The sum of these MSSA modes' reconstructed components on the grid, about the time mean.

    It reads the source once and holds `window` maps for each mode; the fields are lazy. Samples
    that lie in no window are NaN.
    """
    require_result(result, "mssa", "reconstructed")
    chosen = _chosen(result, modes)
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
    return xr.Dataset(_expanded(averaged, _by_variable(xr.Dataset(maps), "map"), sketch.coords))


def _chosen(result: xr.Dataset, modes: Chosen) -> xr.Dataset:
    wanted = result["mode"].values if modes is None else np.unique(modes)
    if not wanted.size or not np.isin(wanted, result["mode"]).all():
        known = result["mode"].values
        raise InputError(f"modes must be among {known.min()} to {known.max()}, not {modes!r}.")
    return result.sel(mode=wanted)


def _by_variable(result: xr.Dataset, kind: str) -> dict[str, xr.DataArray]:
    maps = (each for name, each in result.items() if str(name).startswith(kind))
    return {each.attrs["variable"]: each for each in maps}


def _expanded(
    coefficients: Array, maps: Mapping[str, xr.DataArray], coords: Mapping[Any, Any]
) -> dict[str, xr.DataArray]:
    """coefficients·maps for each variable, lazily, with samples in place of modes."""
    fields = {}
    for name, each in maps.items():
        first = each.isel(mode=0, drop=True)
        rows = da.from_array(coefficients, (max(1, _CHUNK_VALUES // first.size), -1))
        values = da.tensordot(rows, da.from_array(each.values, -1), axes=1)
        labels = {**coords, **first.coords}
        fields[name] = xr.DataArray(values, labels, ("sample", *first.dims), name, each.attrs)
    return fields
