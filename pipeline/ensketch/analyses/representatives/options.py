"""The options of `representatives`."""

from dataclasses import dataclass

from ensketch.framework.group_options import GroupOptions
from ensketch.framework.options import Count


@dataclass(frozen=True)
class _Positional:
    """Comes first among the fields, so that `n` may be given without its name."""

    data: object
    n: Count = 5
    """How many to pick; all, if there are no more."""


@dataclass(frozen=True)
class RepresentativeOptions(GroupOptions, _Positional):
    """Pick a few members, models or other groups that span the ensemble.

    They are the medoids: the mean distance from a group to the nearest of them is the least found.

    Returns
    -------
    xarray.Dataset
        `chosen` and `weight` by rank: the labels, and the share of the groups nearest to each.
        `held_out_skill` judges a pick made on one half of the record on the other half: 0 is a
        random pick, and 1 the best there is.

    Examples
    --------
    >>> rows = np.array([[0.0, 0.0], [1.0, 1.0], [2.0, 2.0], [9.0, 9.0]])
    >>> es.representatives(rows, n=2, by=list("abcd"))["chosen"].values.tolist()
    ['b', 'd']
    """
