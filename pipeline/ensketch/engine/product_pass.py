"""The pass behind every product with X, and the rule by which several products share one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial, reduce
from hashlib import blake2b
from typing import NamedTuple, TypeVar

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.budget import budget, limits
from ensketch.engine.cuts import Demand
from ensketch.engine.layout import Tiling, choose_tiling, fitting_tiling
from ensketch.engine.lockstep import in_lockstep
from ensketch.engine.matrix import Matrix
from ensketch.engine.memory import tidy
from ensketch.engine.moments import Measured
from ensketch.engine.origin import BlockWithOrigin, ShiftedMaps, with_origin
from ensketch.engine.scan import Census, Place, Scan, Strip, merged
from ensketch.engine.scheduler import chosen_scheduler
from ensketch.engine.sweep import assemble, sweep_tiles, with_census
from ensketch.engine.threads import own_threads
from ensketch.kernels.sums import Moments, as_slice

T = TypeVar("T")

_CACHED_VALUES = 1 << 18

Steps = Iterator[tuple[Strip, BlockWithOrigin, ShiftedMaps]]
"""Each block from a strip's origin on, already shifted, with that strip and its maps so far."""
Sums = dict[bytes, Array]
"""Arrays that add up over the tiles. Those with a row for each of a scan's are keyed by `rows`."""
_Found = tuple[dict[Place, ShiftedMaps], dict[Place, Moments], Sums]


@dataclass(frozen=True)
class PerRow:
    """C, with a row for each row of X; and what to measure of the columns on the way."""

    coefficients: Array
    measured: Measured | None = None

    def __getitem__(self, rows: Array) -> "PerRow":
        part = as_slice(rows)
        return PerRow(self.coefficients[part], self.measured and self.measured[part])


@dataclass(frozen=True)
class ProductRequest:
    """For Xᵀ·C, and for whatever `further` makes of the same blocks, which it must not change."""

    name: str
    matrix: Matrix
    rows: PerRow
    demand: Demand
    further: Callable[[Scan, Steps], Sums] | None = None
    last: bool = False
    """Its analysis is unlikely to ask for another, so the next pass need not wait for it."""


class Products(NamedTuple):
    maps: Array
    moments: Mapping[Place, Moments]
    further: Sums
    census: Census


_ask: ContextVar[Callable[[ProductRequest], Products | Exception] | None] = ContextVar(
    "ask", default=None
)


def read(request: ProductRequest) -> Products:
    """The products, from a pass of their own or, within `sharing_reads`, one that others use."""
    tidy()  # what earlier passes freed would otherwise count against this one
    if (ask := _ask.get()) is None:
        return _passed([request], choose_tiling(request.matrix, request.demand, budget()))[0]
    if isinstance(answer := ask(request), Exception):
        raise answer
    return answer


def sharing_reads(jobs: Sequence[Callable[[], T]], aside: int = 0) -> list[T]:
    """What each job returns. They take turns, and one pass serves all that wait to `read`.

    If passes are to leave some bytes `aside`, jobs finish beside them after their `last` request.
    """

    def answers(waiting: dict[int, ProductRequest]) -> dict[int, Products | Exception]:
        with limits(memory=budget().memory - aside if aside else None):
            return _answers(waiting)

    def asking(job: Callable[[], T], ask: Callable[[ProductRequest], Products | Exception]) -> T:
        _ask.set(ask)
        return job()

    if len(jobs) == 1:
        return [jobs[0]()]
    asking_jobs = [partial(asking, job) for job in jobs]
    return in_lockstep(asking_jobs, answers, lambda request: request.last and aside > 0)


def _answers(waiting: dict[int, ProductRequest]) -> dict[int, Products | Exception]:
    """From as few passes as fit in memory. One that fails does so for each job that it served."""
    answers: dict[int, Products | Exception] = {}
    while waiting:
        first, *others = sorted(waiting, key=lambda number: waiting[number].further is None)
        numbers, tiling = [first], None
        for number in others:
            if all(_go_together(waiting[each], waiting[number]) for each in numbers):
                numbers.append(number)
        matrix = waiting[first].matrix
        while len(numbers) > 1:
            needs = reduce(_both, (waiting[each].demand for each in numbers))
            if tiling := fitting_tiling(matrix, needs, budget()):
                break
            numbers.pop()
        requests = [waiting.pop(each) for each in numbers]
        try:
            tiling = tiling or choose_tiling(matrix, requests[0].demand, budget())
            answers.update(zip(numbers, _passed(requests, tiling), strict=True))
        except Exception as error:
            answers.update(dict.fromkeys(numbers, error))
    return answers


def _go_together(earlier: ProductRequest, later: ProductRequest) -> bool:
    """A pass has one matrix, one set of moments, and only its first request's `further`."""
    a, b = earlier.rows.measured, later.rows.measured
    return earlier.matrix is later.matrix and not later.further and (not (a and b) or a.same_as(b))


def _both(first: Demand, second: Demand) -> Demand:
    return replace(
        first,
        cost=lambda rows, run: first.cost(rows, run) + second.cost(rows, run),
        row_bytes=first.row_bytes + second.row_bytes,
        column_bytes=first.column_bytes + second.column_bytes,
        result_bytes=first.result_bytes + second.result_bytes,
    )


def _passed(requests: Sequence[ProductRequest], tiling: Tiling) -> list[Products]:
    first = requests[0]
    coefficients, numbers = _joined([each.rows.coefficients for each in requests])
    measured = next(filter(None, (each.rows.measured for each in requests)), None)
    kernel = partial(with_census, partial(_multiply, first.further))
    # A scheduler may run a task twice, so there its inputs must stay as they are.
    combine = partial(_combined, overwrite=not chosen_scheduler())
    (maps, moments, further), census = sweep_tiles(
        first.name, first.matrix, tiling, kernel, combine, PerRow(coefficients, measured)
    )
    return [Products(_whole(first.matrix, maps, own), moments, further, census) for own in numbers]


def _combined(a: _Found, b: _Found, overwrite: bool) -> _Found:
    both = {place: a[0][place].plus(b[0][place], overwrite) for place in a[0].keys() & b[0].keys()}
    return a[0] | b[0] | both, merged(a[1], b[1]), merged(a[2], b[2])


def _joined(parts: Sequence[Array]) -> tuple[Array, list[Array]]:
    """All the parts' columns, equal ones only once, and for each part where its own now are."""
    if len(parts) == 1:
        return parts[0], [np.arange(parts[0].shape[1])]
    columns: list[Array] = []
    places: dict[bytes, int] = {}

    def place_of(column: Array) -> int:
        key = blake2b(np.ascontiguousarray(column, "f8").data).digest()
        if key not in places:
            places[key] = len(columns)
            columns.append(column)
        return places[key]

    numbers = [np.array([place_of(column) for column in part.T], int) for part in parts]
    return (np.stack(columns, axis=1) if columns else parts[0]), numbers


def _whole(matrix: Matrix, maps: Mapping[Place, ShiftedMaps], numbers: Array) -> Array:
    """The maps with these numbers as columns. They are made a few at a time, within the cache."""
    whole = np.empty((len(numbers), matrix.n_columns))
    step = max(1, _CACHED_VALUES * len(maps) // matrix.n_columns)

    def fill(start: int) -> None:
        some = numbers[start : start + step]
        parts = {place: each.whole(some) for place, each in maps.items()}
        whole[start : start + step] = assemble(matrix, parts, some.shape)

    with own_threads() as pool:
        list(pool.map(fill, range(0, len(numbers), step)))
    return whole.T


def _multiply(further: Callable[[Scan, Steps], Sums] | None, scan: Scan) -> _Found:
    rows: PerRow = scan.per_row
    maps, moments = {}, {}
    coefficients = rows.coefficients.astype(scan.tile.dtype)

    def steps() -> Steps:
        for strip in scan:
            own = sums = None
            for block in with_origin(strip):
                if rows.measured:
                    about = block.values[0] if block.origin is None else block.origin
                    sums = rows.measured.added(sums, block, about)
                if block.origin is None:
                    continue
                if own is None:
                    later = rows.coefficients[block.span.start :].sum(axis=0)
                    zeros = np.zeros((len(later), strip.width), coefficients.dtype)
                    own = ShiftedMaps(zeros, later, block.origin)
                own.take_in(coefficients[block.span], block.shifted())
                yield strip, block, own
            if own and coefficients.size:
                maps[strip.place] = own
            if sums:
                moments[strip.place] = sums

    return maps, moments, (further or _nothing_further)(scan, steps())


def _nothing_further(_: Scan, steps: Steps) -> Sums:
    for _step in steps:
        pass
    return {}
