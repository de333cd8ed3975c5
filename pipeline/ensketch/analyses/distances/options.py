"""The options of `distances`."""

from dataclasses import dataclass

from ensketch.framework.group_options import GroupOptions


@dataclass(frozen=True)
class DistanceOptions(GroupOptions):
    """Measure how far apart members, models or other groups lie.

    Returns
    -------
    xarray.Dataset
        `distance(group, other)`, the area-weighted root-mean-square difference in the variable's
        units; `linkage`, the tree as SciPy has it; and `agreement`, the correlation between the
        distances in two interleaved halves of the record.

    Examples
    --------
    >>> rows = np.array([[0.0, 0.0], [2.0, 2.0], [4.0, 4.0], [6.0, 6.0]])
    >>> float(es.distances(rows, by=list("aabb"))["distance"].sel(group="a", other="b"))
    4.0
    """
