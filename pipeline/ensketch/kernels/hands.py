"""Where a pass has fewer tasks than threads, the idle ones take steps off the tasks' hands.

The steps are the same whoever takes them, and their results come in order, so no bit changes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import local
from typing import Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")

STEP_BYTES = 2_000_000
"""Less input than this is not worth handing to another thread."""
_here = local()


class Offer(Protocol):
    """Lets an idle thread begin a step. What it returns gives the result, and may take the step."""

    def __call__(self, step: Callable[[], U], /) -> Callable[[], U]: ...


@contextmanager
def helped_by(offer: Offer, count: int) -> Iterator[None]:
    """Within the block, this thread may have `count` steps under way at once."""
    outer, _here.help = getattr(_here, "help", (None, 1)), (offer, count)
    try:
        yield
    finally:
        _here.help = outer


def hands() -> int:
    """How many steps `shared_out` may have under way."""
    return int(getattr(_here, "help", (None, 1))[1])


def shared_out(step: Callable[[int, T], U], items: Sequence[T]) -> Iterator[U]:
    """`step(hand, item)` for each item. A hand is used again only once its result was taken."""
    count = hands()
    for start in range(0, len(items), count):
        first, *others = enumerate(items[start : start + count])
        results = [_here.help[0](partial(step, *each)) for each in others]
        yield step(*first)
        yield from (result() for result in results)


def share_out(step: Callable[[int, T], None], items: Sequence[T]) -> None:
    """`shared_out` for steps that return nothing."""
    for _ in shared_out(step, items):
        pass
