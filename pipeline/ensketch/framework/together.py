"""Several analyses of one sketch, run so that they share their reads of its source."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ensketch.engine.budget import budget
from ensketch.engine.memory import SHARED_READS
from ensketch.engine.product_pass import sharing_reads
from ensketch.engine.progress import busy
from ensketch.framework.admission import Shape
from ensketch.framework.analysis import Analysis
from ensketch.framework.options import Options
from ensketch.framework.runner import analysing
from ensketch.sketch.model import Sketch
from ensketch_storage.errors import InputError

T = TypeVar("T")


def together(
    sketch: Sketch, wanted: Sequence[tuple[Analysis[Options], Options, Callable[[Sketch], T]]]
) -> list[T]:
    """What each call returns, given the sketch. It is to run that analysis with those options.

    Those that read the source wait for each other's reads, as many at a time as memory holds.
    """
    found: dict[int, T] = {}
    with analysing(None, None), busy("analyses"):
        readers = [n for n, each in enumerate(wanted) if each[1].reads_source(sketch.exact)]
        sizes = {}
        for n in readers:
            with suppress(InputError):  # which that analysis reports for itself
                sketch = replace(sketch, source=sketch.ensemble())
                need = wanted[n][0].work().need(Shape.of(sketch, sketch.source), wanted[n][1])
                sizes[n] = need.shared + budget().threads * need.per_task
        alone = [[n] for n in range(len(wanted)) if n not in sizes]
        for group in _groups(sizes, SHARED_READS.bytes()) + alone:
            answers = sharing_reads([partial(wanted[n][2], sketch) for n in group])
            found.update(zip(group, answers, strict=True))
    return [found[n] for n in range(len(wanted))]


def _groups(sizes: dict[int, float], room: int) -> list[list[int]]:
    """Each number in the first group that has room for its size, or in a new one."""
    groups: list[list[int]] = []
    for number, size in sizes.items():
        roomy = (each for each in groups if size + sum(sizes[n] for n in each) <= room)
        if group := next(roomy, None):
            group.append(number)
        else:
            groups.append([number])
    return groups
