"""Varimax rotation of the leading EOFs, with Kaiser's normalisation."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from ensketch.array_types import Array
from ensketch.framework.fields import maps_by_variable
from ensketch.linalg.eigen import signs

_TOLERANCE, _MOST_STEPS = 1e-8, 1000
_ROBUST = 0.9
_FEW_MODES = 20
_SLAB_VALUES = 500_000
_OF_EIGENVALUES = (
    *("north_error", "north_error_serial", "p_separated", "separated"),
    *("component_error", "variance_error"),
)
_LIKE_SCORES = ("scores", "score_mean", "score_climatology", "sketch_axes")


def varimax(loadings: Array) -> tuple[Array, bool]:
    """The rotation of cells × modes that concentrates each mode, and whether it was settled.

    The rotated modes come largest first, each with its largest loading positive.
    """
    lengths = np.linalg.norm(loadings, axis=1)
    rows = loadings[lengths > 0] / lengths[lengths > 0, None]
    turn, before, settled = np.eye(rows.shape[1]), 0.0, rows.shape[1] < 2
    slope = _slope_of(rows)
    for _ in range(0 if settled else _MOST_STEPS):
        left, values, right = np.linalg.svd(slope(turn))
        turn = left @ right
        if settled := abs(values.sum() - before) <= _TOLERANCE * before:
            break
        before = values.sum()
    turned = loadings @ turn
    return (turn * signs(turned))[:, np.argsort(-np.square(turned).sum(axis=0))], bool(settled)


def _slope_of(rows: Array) -> Callable[[Array], Array]:
    """The criterion's gradient as a function of the rotation.

    The cells enter only by their fourth moments. For few modes, those cost less than a few steps.
    """
    cells, modes = rows.shape

    def by_cells(turn: Array) -> Array:
        turned = rows @ turn
        slope = np.square(turned)
        slope -= slope.mean(axis=0)
        return np.asarray(rows.T @ np.multiply(slope, turned, out=slope))

    if modes > _FEW_MODES:
        return by_cells
    second, fourth = rows.T @ rows, np.zeros((modes**2, modes**2))
    for slab in np.array_split(rows, 1 + rows.size * modes // _SLAB_VALUES):
        pairs = (slab[:, :, None] * slab[:, None]).reshape(len(slab), -1)
        fourth += pairs.T @ pairs

    def by_moments(turn: Array) -> Array:
        twice = (fourth @ (turn[:, None] * turn).reshape(-1, modes)).reshape(modes, modes, modes)
        once = second @ turn
        return np.asarray((twice * turn).sum(axis=1) - once * (once * turn).sum(axis=0) / cells)

    return by_moments


def unit(columns: Array) -> Array:
    return np.asarray(columns / np.linalg.norm(columns, axis=0))


def flat_components(result: xr.Dataset) -> Array:
    """Cells of all variables × modes, with zeros where a cell is not in use."""
    maps = maps_by_variable(result, "components").values()
    rows = np.hstack([each.values.reshape(len(each), -1) for each in maps])
    return np.asarray(np.nan_to_num(rows).T)


def rotated(result: xr.Dataset) -> xr.Dataset:
    """The result of `eof` with its modes rotated, less what holds only for eigenvalues."""
    before = np.sqrt(result["explained_variance"].values)
    loadings = flat_components(result) * before
    turn, settled = varimax(loadings)
    turned = loadings @ turn
    after = np.linalg.norm(turned, axis=0)
    result = result.drop_vars(_OF_EIGENVALUES, errors="ignore")
    for kind, mixing in (("components", before[:, None] * turn / after), ("regression", turn)):
        for each in maps_by_variable(result, kind).values():
            result[each.name] = each.copy(data=np.tensordot(mixing.T, each.values, 1))
    for name in (name for name in _LIKE_SCORES if name in result):
        mixed = result[name].values @ (turn / before[:, None] * after)
        result[name] = result[name].copy(data=mixed)
    result["scores"].attrs["long_name"] = "rotated principal components"
    shares = after**2 / float(result["total_variance"])
    for name, values in (("explained_variance", after**2), ("explained_variance_ratio", shares)):
        result[name] = result[name].copy(data=values)
    fewer = loadings[:, : max(1, len(turn) - 1)]
    likeness = np.abs(unit(turned).T @ unit(fewer @ varimax(fewer)[0])).max(axis=1)
    text = "congruence with the nearest mode when one EOF fewer is rotated"
    result["robustness"] = "mode", likeness, {"long_name": text}
    return result.assign_attrs(rotation=f"varimax of {len(turn)}", rotation_converged=int(settled))


def rotation_verdict(result: xr.Dataset) -> str:
    shares = result["explained_variance_ratio"].values
    text = f"The first rotated EOF explains {shares[0]:.1%} of the variance"
    if len(shares) == 1:
        return f"{text}; one mode alone is unchanged by rotation."
    robust = int((result["robustness"] >= _ROBUST).sum())
    text += (
        f", and all {len(shares)} explain {shares.sum():.1%}. Varimax on one EOF fewer gives "
        f"{robust} of them again (congruence {_ROBUST} or more)."
    )
    unsettled = " The rotation did not settle, as the modes have no simple structure."
    return text + unsettled * (not result.attrs["rotation_converged"])
