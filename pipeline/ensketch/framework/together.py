"""Several analyses of one sketch, run so that they share their reads of its source."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ensketch.array_types import Array
from ensketch.engine.budget import budget, local_threads
from ensketch.engine.memory import KEPT_ROWS, SHARED_READS, SIDE_WORK, Need, Share
from ensketch.engine.product_pass import sharing_reads
from ensketch.engine.progress import busy
from ensketch.engine.rows import held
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
        if every and not active_client() and _fit(every, SHARED_READS):
            if local_threads() > 1 and _fit(every, SIDE_WORK):
                aside = SIDE_WORK.bytes()
                if on_spare_room:
                    on_spare_room(aside // 2)
            sketch = _with_rows_held(sketch) if len(every) > 1 else sketch
        alone = [[number] for number in range(len(wanted)) if number not in reading]
        for group in _groups(reading) + alone:
            answers = sharing_reads([partial(wanted[each][2], sketch) for each in group], aside)
            found.update(zip(group, answers, strict=True))
    return [found[number] for number in range(len(wanted))]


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
class _HeldSketch(Sketch):
    """A stored sketch whose rows were read once, for all analyses."""

    values: Array

    @property
    def matrix(self) -> Array:
        return self.values


def _with_rows_held(sketch: Sketch) -> Sketch:
    if not isinstance(values := held(sketch.matrix, KEPT_ROWS), np.ndarray):
        return sketch
    parts = {each.name: getattr(sketch, each.name) for each in fields(Sketch)}
    return _HeldSketch(**parts, values=values)
