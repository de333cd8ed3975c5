"""Several analyses of one sketch, run so that they share their reads of its source."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TypeVar, cast

from ensketch.engine.budget import budget, local_threads
from ensketch.engine.memory import KEPT_ROWS, SHARED_READS, SIDE_WORK, Need, Share
from ensketch.engine.product_pass import sharing_reads
from ensketch.engine.progress import busy
from ensketch.engine.rows import Rows, held
from ensketch.engine.scheduler import active_client
from ensketch.framework.admission import Shape
from ensketch.framework.analysis import Analysis
from ensketch.framework.options import AnalysisOptions
from ensketch.framework.runner import analysing
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

T = TypeVar("T")


def together(
    sketch: Sketch,
    wanted: Sequence[tuple[Analysis[AnalysisOptions], AnalysisOptions, Callable[[Sketch], T]]],
    on_spare_room: Callable[[int], None] | None = None,
) -> list[T]:
    """What each call returns, given the sketch. It is to run that analysis with those options.

    Those that read the source wait for each other's reads, as many at a time as memory holds.
    If other work can go on beside them, `on_spare_room` is first told how many bytes it may take.
    """
    found: dict[int, T] = {}
    with analysing(None, None), busy("analyses"):
        needs, reading = {}, {}
        for number, (analysis, options, _) in enumerate(wanted):
            with suppress(InputError):  # which the analysis will report, when it runs alone
                if reads := options.reads_source(sketch.exact):
                    sketch = replace(sketch, source=sketch.source or sketch.ensemble())
                shape = Shape.of(sketch, sketch.source if reads else None)
                needs[number] = analysis.work().need(shape, options)
                if reads:
                    reading[number] = needs[number]
        aside, every = 0, list(needs.values())
        roomy = bool(every) and not active_client() and _fit(every, SHARED_READS)
        if roomy and local_threads() > 1 and _fit(every, SIDE_WORK):
            aside = SIDE_WORK.bytes()
            if on_spare_room:
                on_spare_room(aside // 2)
        alone = [[number] for number in range(len(wanted)) if number not in reading]
        for group in _groups(reading) + alone:
            calls = [wanted[number][2] for number in group]
            found.update(zip(group, _side_by_side(calls, sketch, roomy, aside), strict=True))
    return [found[number] for number in range(len(wanted))]


def _side_by_side(
    calls: Sequence[Callable[[Sketch], T]], sketch: Sketch, roomy: bool, aside: int
) -> list[T]:
    """If `roomy`, they share one copy of the sketch's rows until the first read of the source."""
    if len(calls) == 1 or not roomy:
        return sharing_reads([partial(call, sketch) for call in calls], aside)
    one = _SharedSketch.of(sketch)
    # The last job's turn comes once the others wait. It leaves the rows' memory to their pass.
    jobs: list[Callable[[], object]] = [*(partial(call, one) for call in calls), one.shared.clear]
    return cast(list[T], sharing_reads(jobs, aside)[:-1])


def _fit(needs: Sequence[Need], share: Share) -> bool:
    """Whether there is room for all side by side. Only one of them runs tasks at a time."""
    tasks = budget().threads * max(each.per_task for each in needs)
    return share.holds(sum(each.shared for each in needs) + tasks)


def _groups(needs: dict[int, Need]) -> list[list[int]]:
    """Each number in the first group that has room for its need, or in a new one."""
    groups: list[list[int]] = []
    for number, need in needs.items():
        roomy = (
            each for each in groups if _fit([need, *(needs[other] for other in each)], SHARED_READS)
        )
        if group := next(roomy, None):
            group.append(number)
        else:
            groups.append([number])
    return groups


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _SharedSketch(Sketch):
    """A sketch whose rows, while there are any in `shared`, need not be read again."""

    shared: list[Rows]

    @classmethod
    def of(cls, sketch: Sketch) -> "_SharedSketch":
        parts = {each.name: getattr(sketch, each.name) for each in fields(Sketch)}
        return cls(**parts, shared=[held(sketch.matrix, KEPT_ROWS)])

    @property
    def matrix(self) -> Rows:
        return self.shared[0] if self.shared else super().matrix
