"""Between modes and fields: scores for new samples, and fields rebuilt from chosen modes."""

import numpy as np
import xarray as xr

from ensketch.aliases import Memory
from ensketch.analyses.eof.options import GUIDING_K
from ensketch.engine.products import scores_of
from ensketch.framework.admission import sketch_of
from ensketch.framework.fields import Modes, chosen_modes, expanded, maps_by_variable
from ensketch.framework.labelling import sample_coords, with_samples
from ensketch.framework.runner import analysing
from ensketch.framework.saving import require_result
from ensketch.sketch.identity import ATTRIBUTE
from ensketch.sketch.matching import origin, require_found_from
from ensketch.sketch.preparation import labels_of
from ensketch_storage.errors import InputError


def eof_scores(
    result: xr.Dataset,
    new: object,
    training: object,
    *,
    workers: int | None = None,
    memory: Memory = None,
) -> xr.DataArray:
    """Scores of new samples on the EOFs in `result`, which were found from `training`.

    New samples get the training data's weights, mask and climatology. If `training` is not a
    sketch, it is read again to learn those.

    Parameters
    ----------
    result
        What `eof` returned, rotated or not.
    new
        The samples: anything that `open_ensemble` takes, on the training data's grid.
    training
        The sketch, its path, or the unprojected data that `eof` was given.
    workers, memory
        How many tasks run at once, and the budget for all of them, such as "4GB".

    Returns
    -------
    xarray.DataArray
        The scores, by sample and mode.

    Examples
    --------
    >>> data = np.random.default_rng(0).standard_normal((50, 8))
    >>> es.eof_scores(es.eof(data, n_modes=2), data[:5], data).shape
    (5, 2)
    """
    require_result(result, "eof", "score_mean")
    with (
        analysing(workers, memory),
        sketch_of(training, GUIDING_K if result.attrs["refined"] else None) as sketch,
    ):
        require_found_from(result, sketch, in_its_space=not result.attrs["refined"])
        if not result.attrs["refined"]:
            projected = sketch.transform(new)
            scores = projected.values @ result["sketch_axes"].values
            coords = sample_coords(projected)
        else:
            ensemble = sketch.conform(new)
            design = sketch.design(ensemble)
            maps = maps_by_variable(result, "components")
            axes = np.hstack([maps[f.name].values.reshape(-1, f.grid.size) for f in sketch.fields])
            axes = np.nan_to_num(axes)
            if "rotation" in result.attrs:  # rotated maps are not orthogonal
                axes = np.linalg.solve(axes @ axes.T, axes)
            scores, census = scores_of(ensemble.matrix, (axes * sketch.weights).T)
            if design is not None:
                scores -= design @ result["score_climatology"].values
            ensemble, scores = sketch.finished(ensemble, scores, census)
            labels = labels_of(ensemble, ensemble.kept)
            coords = {str(name): each for name, each in labels.variables.items()}
    scores, attrs = scores - result["score_mean"].values, _origin(result)
    found = xr.DataArray(scores, {"mode": result["mode"]}, ("sample", "mode"), "scores", attrs)
    return with_samples(found, coords)


def _origin(result: xr.Dataset) -> dict[str, str]:
    """What tells scores on these EOFs from scores on others."""
    facts = origin(result)
    if "rotation" in result.attrs:
        facts += f"; {result.attrs['rotation']}"
    return {ATTRIBUTE: facts.partition("; ")[2] if result.attrs["refined"] else facts}


def eof_reconstruction(
    result: xr.Dataset, modes: Modes = None, scores: xr.DataArray | None = None
) -> xr.Dataset:
    """The data, or its anomalies if those were analysed, rebuilt lazily in its own units.

    Parameters
    ----------
    result
        What `eof` returned, rotated or not.
    modes
        Numbers from 1; by default all.
    scores
        Those from `eof_scores`; by default the fitted ones.

    Returns
    -------
    xarray.Dataset
        A lazy field for each variable, by sample.

    Examples
    --------
    >>> data = np.random.default_rng(0).standard_normal((50, 8))
    >>> (field,) = es.eof_reconstruction(es.eof(data, n_modes=8)).values()
    >>> bool(np.allclose(field, data))
    True
    """
    require_result(result, "eof", "score_mean")
    chosen = chosen_modes(result, modes)
    maps, means = maps_by_variable(chosen, "regression"), maps_by_variable(chosen, "cell_mean")
    if not maps:
        raise InputError(
            "These EOFs have no maps, as their source was missing; pass source= to eof."
        )
    scores = result["scores"] if scores is None else scores
    if not isinstance(scores, xr.DataArray) or set(scores.dims) != {"sample", "mode"}:
        raise InputError("scores must be a DataArray over sample and mode, as eof_scores gives.")
    if _origin(result)[ATTRIBUTE] != scores.attrs.get(ATTRIBUTE, _origin(result)[ATTRIBUTE]):
        raise InputError("These scores are on the EOFs of another sketch, or another rotation.")
    if "mode" not in scores.coords or not np.isin(chosen["mode"], scores["mode"]).all():
        raise InputError("scores must have a mode coordinate that holds every mode to rebuild.")
    scores = scores.sel(mode=chosen["mode"])
    standard = scores.transpose("sample", "mode").values / np.sqrt(
        chosen["explained_variance"].values
    )
    fields = expanded(standard, maps, sample_coords(scores))
    return fields.map(lambda field: field + means[field.name], keep_attrs=True)
