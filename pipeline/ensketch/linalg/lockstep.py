"""Several iterations side by side, so that one read of the data serves a step of each."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue

from ensketch.array_types import Array
from ensketch.linalg.eigen import Modes, Products

_Answer = tuple[Array, ...]


def in_lockstep(
    iterations: Sequence[Callable[[Products], Modes]],
    products: Callable[[dict[int, Array]], dict[int, _Answer]],
) -> list[Modes]:
    """What each iteration returns. `products` answers all that are unfinished, by their numbers.

    Each has a thread to keep its place, but only one runs at a time.
    """
    requests: SimpleQueue[Array | None] = SimpleQueue()
    answers: list[SimpleQueue[_Answer | None]] = [SimpleQueue() for _ in iterations]
    waiting: dict[int, Array] = {}

    def ask(number: int, columns: Array) -> _Answer:
        requests.put(columns)
        if (answer := answers[number].get()) is None:
            raise CancelledError
        return answer

    def await_next(number: int) -> None:
        if (columns := requests.get()) is not None:
            waiting[number] = columns

    with ThreadPoolExecutor(len(iterations)) as pool:
        try:
            running = []
            for number, iteration in enumerate(iterations):
                running.append(pool.submit(iteration, partial(ask, number)))
                running[-1].add_done_callback(lambda _: requests.put(None))
                await_next(number)
            while waiting:
                found = products(dict(waiting))
                for number in sorted(waiting):
                    del waiting[number]
                    answers[number].put(found.pop(number))
                    await_next(number)
        finally:
            for each in answers:
                each.put(None)
    return [each.result() for each in running]
