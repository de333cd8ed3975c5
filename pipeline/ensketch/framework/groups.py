"""Samples sorted into groups: members, models, or any that the caller names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ensketch.array_types import Array
from ensketch.ensemble.times import clock_of, iso_date
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError


@dataclass(frozen=True)
class Groups:
    codes: Array
    """Each sample's group, numbered in order of appearance."""
    labels: Array
    noun: str
    """What the groups are, in the plural."""

    @classmethod
    def of(cls, sketch: Sketch, by: object) -> Self:
        """`by` names coordinates, maps members to groups, or has a label for each sample."""
        names = [by] if isinstance(by, str) else by
        noun = "groups"
        if isinstance(by, Mapping):
            labels = _mapped(_coordinate(sketch, "member"), by)
        elif isinstance(names, list | tuple) and 0 < len(names) < sketch.n_samples:
            labels = _joined([_coordinate(sketch, name) for name in names])
            noun = f"{names[0]}s" if names[0] in ("member", "model") and not names[1:] else noun
        elif np.shape(labels := np.asarray(by)) != (sketch.n_samples,):
            raise InputError(
                "by must name coordinates of the samples, map members to groups, or hold a label "
                f"for each of the {sketch.n_samples:,} samples."
            )
        codes, distinct = pd.factorize(labels)
        if codes.min() < 0:
            raise InputError("by leaves some samples without a group.")
        if len(distinct) < 2:
            raise InputError(f"Comparing {noun} needs at least 2, and there is only {distinct[0]}.")
        if dates := clock_of(distinct):
            distinct = np.array([iso_date(key) for key in dates.keys])
        return cls(codes, distinct.astype(str) if distinct.dtype.kind in "OT" else distinct, noun)


def _coordinate(sketch: Sketch, name: object) -> Array:
    if name == "model" and name not in sketch.coords and "source_id" in sketch.coords:
        name = "source_id"  # as CMIP6 calls it
    try:
        return xr.Dataset(coords=sketch.coords)[str(name)].values  # "time.month" too
    except (KeyError, AttributeError):
        raise InputError(
            f"The samples have no coordinate {name!r}; theirs are: "
            f"{', '.join(sketch.coords) or 'none'}. by= also takes a dict from members to groups."
        ) from None


def _joined(parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return np.array([" ".join(map(str, each)) for each in zip(*parts, strict=True)])


def _mapped(members: Array, groups: Mapping[object, object]) -> Array:
    codes, distinct = pd.factorize(members)
    known = {str(member): group for member, group in groups.items()}
    if lacking := [str(each) for each in distinct if str(each) not in known]:
        raise InputError(f"by gives no group for the member {lacking[0]!r}.")
    return np.asarray(np.array([known[str(each)] for each in distinct])[codes])
