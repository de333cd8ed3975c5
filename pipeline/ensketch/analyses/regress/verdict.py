"""Regression maps in words."""

import xarray as xr

from ensketch.ensemble.model import Ensemble
from ensketch.ensemble.table import abridged
from ensketch.framework.seasons import keeps_cycle


def verdict(result: xr.Dataset, ensemble: Ensemble, alpha: float) -> str:
    name = " and ".join(each.name for each in ensemble.fields)
    count, n = result.sizes["mode"], result.attrs["n_samples"]
    best = result.isel(mode=int(result["significant_area"].values.argmax()))
    if best["significant_area"] > 0:
        text = (
            f"{name} varies with {f'mode {best.mode.item()}' if count > 1 else 'the index'} over "
            f"{100 * float(best['significant_area']):.3g}% of the area. That accounts for "
            f"{float(best['explained_variance_ratio']):.1%} of its variance."
        )
        found = result["mode"].values[result["significant_area"] > 0]
        if count > 1:
            text += f" Modes with significant cells: {abridged(list(map(str, found)), 10)}."
    else:
        what = f"any of the {count} modes" if count > 1 else "the index"
        text = f"No significant link was found between {name} and {what}."
    some = f" (of {ensemble.n_samples:,})" * (n < ensemble.n_samples)
    text += (
        f" The {n:,} matched samples{some} count as about {float(best['effective_samples']):,.0f} "
        f"independent ones, and the false discovery rate is {100 * alpha:g}%."
    )
    if "member" in ensemble.samples.dims and best["effective_samples"] < n / 10:
        text += ' If the members\' mean states differ, try anomaly_by="member".'
    if keeps_cycle(ensemble.samples.time_step, ensemble.options.anomaly):
        text += f" {name} keeps any seasonal cycle; to remove it, open it with an anomaly."
    return text
