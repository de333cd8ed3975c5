"""Several analyses of one sketch, run so that they share their reads of its source."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ensketch.engine.budget import budget
from ensketch.engine.memory import SHARED_READS, Need
from ensketch.engine.product_pass import sharing_reads
from ensketch.engine.progress import busy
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
) -> list[T]:
    """What each call returns, given the sketch. It is to run that analysis with those options.

    Those that read the source wait for each other's reads, as many at a time as memory holds.
    """
    found: dict[int, T] = {}
    with analysing(None, None), busy("analyses"):
        needs = {}
        for number, (analysis, options, _) in enumerate(wanted):
            with suppress(InputError):  # which the analysis will report, when it runs alone
                if options.reads_source(sketch.exact):
                    sketch = replace(sketch, source=sketch.source or sketch.ensemble())
                    needs[number] = analysis.work().need(Shape.of(sketch, sketch.source), options)
        alone = [[number] for number in range(len(wanted)) if number not in needs]
        for group in _groups(needs) + alone:
            answers = sharing_reads([partial(wanted[number][2], sketch) for number in group])
            found.update(zip(group, answers, strict=True))
    return [found[number] for number in range(len(wanted))]


def _groups(needs: dict[int, Need]) -> list[list[int]]:
    """Each number in the first group that has room for its need, or in a new one."""
    room, threads = SHARED_READS.bytes(), budget().threads

    def fit(numbers: list[int]) -> bool:
        """Only one of them runs tasks at a time."""
        own = [needs[number] for number in numbers]
        return sum(each.shared for each in own) + threads * max(e.per_task for e in own) <= room

    groups: list[list[int]] = []
    for number in needs:
        if group := next((each for each in groups if fit([*each, number])), None):
            group.append(number)
        else:
            groups.append([number])
    return groups
