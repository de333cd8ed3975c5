"""Distances between groups of samples, over the whole record and over each half of it."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import xarray as xr
from scipy import sparse

from ensketch.array_types import Array
from ensketch.engine.chosen_rows import chosen_need, copy_rows, witnesses_of
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import Need, require
from ensketch.engine.products import maps_need, transposed_product
from ensketch.engine.rows import rows_need, stacked
from ensketch.engine.submatrix import matrix_of
from ensketch.framework.admission import Shape
from ensketch.framework.exact import ExactSamples, distance_units, mean_square_scale
from ensketch.framework.group_options import GroupOptions
from ensketch.framework.groups import Groups
from ensketch.framework.job import Job
from ensketch.framework.labelling import labelled
from ensketch.framework.moments import moments_of
from ensketch.kernels.distances import squared_distances
from ensketch.projection.verdict import percent
from ensketch_storage.errors import InputError

_BLOCKS = 8  # dealt to the two halves in turn, so that a trend is in both
_OWN_TIMES = (
    "mean is over its own, so a trend can pass for a difference between them; "
    'choose a common period with sel=, or try of="series".'
)
_SERIES_VALUES = 500_000
_PAIR_BYTES = 200  # the tables of all pairs of groups, as they are summed, labelled and saved


def comparing_need(shape: Shape, options: GroupOptions) -> Need:
    """Groups other than members are counted later, and what they take is asked for then."""
    need = rows_need(shape.n, shape.k, shape.itemsize) + Need(100 * shape.n)
    if shape.source is None:
        return need
    members = shape.source.samples.run_labels.get("member")
    by_member = isinstance(options.by, str) and options.by == "member"
    count = len(set(members.values)) if by_member and members is not None else 2
    if options.of == "mean":
        return need | _means_need(shape.source.matrix, count)
    return need | _series_need(shape.source.matrix, count, shape.n)


def _means_need(matrix: Matrix, count: int) -> Need:
    held = Need(32 * count * matrix.n_columns + _PAIR_BYTES * count**2)
    return maps_need(matrix, 2 * count) | held


def _series_need(matrix: Matrix, count: int, cells: int) -> Need:
    """`cells` is the number of groups times that of times."""
    held = Need(_PAIR_BYTES * count**2, 80 * count**2 + 32 * (cells + _SERIES_VALUES))
    return chosen_need(matrix) + held


@dataclass(frozen=True)
class Comparison:
    groups: Groups
    distances: Array
    halves: Array
    """The same from the odd and from the even eighths of the record; NaN if it is too short."""
    subject: str
    """What was compared, in words."""
    caveats: list[str]
    units: dict[str, str]

    @classmethod
    def of(cls, job: Job, options: GroupOptions) -> Self:
        sketch, groups, caveats = job.sketch, Groups.of(job.sketch, options.by), []
        moments, means = moments_of(sketch), options.of == "mean"
        squares = (_between_means if means else _between_series)(job, groups, moments)
        counts, shared = (
            np.bincount(groups.codes),
            np.unique(moments * len(groups.labels) + groups.codes),
        )
        if groups.noun != "groups" and len(shared) < len(counts) * (moments.max() + 1):
            caveats.append(
                f"The {groups.noun} cover different times, and each "
                + (_OWN_TIMES if means else "pair is compared over those it shares.")
            )
        opened = sketch.recipe.options
        if means and opened.anomaly_by and not opened.base_period and groups.noun != "groups":
            squares[1:] = np.nan  # each half is then the mirror image of the other
            caveats.append(
                f"Anomalies were taken by {' and '.join(opened.anomaly_by)}, which removes such "
                'differences in the mean; try of="series".'
            )
        if not (job.source or sketch.exact):
            error = percent((2 * sketch.k) ** -0.5)
            caveats.append(
                f"The distances are the sketch's, with a standard error of up to {error}."
            )
        found = np.sqrt(mean_square_scale(sketch) * np.maximum(squares, 0))
        found = (found + found.swapaxes(1, 2)) / 2
        found[:, *np.diag_indices(len(counts))] = 0
        subject = "mean states" if means else "series"
        return cls(groups, found[0], found[1:], subject, caveats, distance_units(sketch))

    def dataset(self) -> xr.Dataset:
        """`distance` and `half_distance`, by the groups' labels."""
        pair, labels = ("group", "other"), self.groups.labels
        result = labelled(
            {
                "distance": (pair, self.distances, f"rms difference of {self.subject}"),
                "half_distance": (("half", *pair), self.halves, "in each half of the record"),
            },
            group=labels,
            other=labels,
            half=[1, 2],
        )
        for each in result.values():
            each.attrs |= self.units
        return result.assign_attrs(groups=self.groups.noun)

    def in_words(self, distance: float) -> str:
        return f"{distance:.3g} {self.units.get('units', '')}".rstrip()


def _half(place: Array, length: Array | int) -> Array:
    return np.asarray(place * np.minimum(_BLOCKS, length) // length % 2)


def _between_means(job: Job, groups: Groups, moments: Array) -> Array:
    sketch, source, count = job.sketch, job.source, len(groups.labels)
    matrix = source.matrix if source else matrix_of(sketch.arrays["projection"])
    otherwise = "pass maps=False (--no-maps)" if source else ""
    require(_means_need(matrix, count), f"Comparing {count:,} {groups.noun}", otherwise)
    sizes = np.bincount(groups.codes)
    place = np.argsort(np.lexsort((moments, groups.codes))) - (sizes.cumsum() - sizes)[groups.codes]
    column = groups.codes + count * _half(place, sizes[groups.codes])
    coefficients = np.equal.outer(column, np.arange(2 * count)).astype(float)
    if source:
        coefficients = source.on_all_rows(coefficients)
        if source.anomaly:
            coefficients = source.anomaly.remove_transposed(coefficients)
    sums = transposed_product(matrix, coefficients).reshape(2, count, -1)
    sums *= sketch.weights if source else 1
    counts = np.bincount(column, minlength=2 * count).reshape(2, count, 1)
    whole = sums.sum(axis=0) / sizes[:, None]
    sums /= np.where(counts, counts, np.nan)
    return np.array([squared_distances(each, each) for each in (whole, *sums)])


def _between_series(job: Job, groups: Groups, moments: Array) -> Array:
    sketch, count, length = job.sketch, len(groups.labels), moments.max() + 1
    matrix = job.source.matrix if job.source else matrix_of(sketch.arrays["projection"])
    require(
        _series_need(matrix, count, count * length),
        f"Comparing the series of {count:,} {groups.noun}",
    )
    second = _half(np.arange(length), length)
    moments, middle = np.argsort(np.argsort(second, kind="stable"))[moments], length - second.sum()
    cells, samples = groups.codes * length + moments, np.arange(sketch.n_samples)
    members = np.bincount(cells, minlength=count * length)
    averaging = sparse.csr_array((1 / members[cells], (cells, samples)), (len(members), len(cells)))
    present = (members > 0).reshape(count, length).astype(float)
    halves = slice(middle), slice(middle, None)
    shared = np.array([present[:, half] @ present[:, half].T for half in halves])
    if len(lacking := np.argwhere(shared.sum(axis=0) == 0)):
        a, b = groups.labels[lacking[0]]
        raise InputError(f'{a} and {b} share no time, so they cannot be compared with of="series".')
    function = partial(_summed_squares, averaging, present, halves)
    with ExitStack() as stack:
        if job.source:
            exact = stack.enter_context(closing(ExactSamples(sketch, job.source)))
            own = partial(witnesses_of, exact=sketch.exact)
            rows = exact.read(samples, stacked("witnesses", own, sketch.matrix))
        else:
            rows = copy_rows(matrix, samples, stack).rows
        sums = rows.sum_over_cells(function, precise=bool(job.source))
    return np.array([sums.sum(0) / shared.sum(0), *(sums / np.where(shared, shared, np.nan))])


def _summed_squares(
    averaging: sparse.csr_array, present: Array, halves: tuple[slice, slice], values: Array
) -> Array:
    """For each half and pair of groups: the squared differences, over the times that both have."""
    count, step = len(present), max(1, _SERIES_VALUES // present.size)
    total = np.zeros((2, count, count))
    for left in range(0, values.shape[1], step):
        series = (averaging @ values[:, left : left + step]).reshape(*present.shape, -1)
        for own, half in zip(total, halves, strict=True):
            part = series[:, half].reshape(count, -1)
            lengths = np.vecdot(series[:, half], series[:, half]) @ present[:, half].T
            own += lengths + lengths.T - 2 * part @ part.T
    return total
