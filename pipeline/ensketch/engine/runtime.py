"""Run tasks on the active Dask scheduler or, with none, on threads of this process."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar, cast
from uuid import uuid4

import dask.config
import dask.threaded
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ensketch.array_types import Array
from ensketch.engine.budget import local_threads
from ensketch.engine.progress import counter, meter
from ensketch.engine.scheduler import active_client, chosen_scheduler
from ensketch.engine.threads import own_threads
from ensketch.kernels.pulse import call_off, done_so_far, task_of
from ensketch_storage.hanging import unless_hung
from ensketch_storage.location import hiding_credentials

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
Graph = dict[Key, object]

_FAN_IN = 4
_ANSWER_SECONDS = 2


@dataclass(frozen=True)
class Needs:
    """An item made from blocks of Dask arrays: its task gets `build(blocks)` in its place."""

    build: Callable[[list[Array]], object]
    keys: Sequence[Key]
    graphs: Sequence[Mapping[Key, object]]


@dataclass(frozen=True)
class _Call:
    """Opaque to Dask, which would otherwise search the item for keys."""

    function: Callable[[Any], object]
    item: Any
    work: str
    size: int

    def __call__(self, *blocks: Array) -> object:
        def call() -> object:
            with hiding_credentials(), task_of(self.work, self.size):
                return self.function(self.item(list(blocks)) if blocks else self.item)

        return guarded(call)


def guarded(call: Callable[[], T]) -> T:
    """`call()`, or an OSError with the file's name if it hangs in a read."""
    # A Dask worker tells its tasks who it is through a thread-local object.
    local = getattr(sys.modules.get("distributed.utils"), "thread_state", None)
    state = dict(vars(local)) if local else {}

    def as_this_thread() -> T:
        if local:
            vars(local).update(state)
        return call()

    return unless_hung(as_this_thread)


def map_tasks(
    name: str, function: Callable[[Any], T], items: Sequence[object], sizes: Sequence[int] = ()
) -> list[T]:
    """`function(item)` for each item, one task each. `sizes`, in bytes, drive the progress bar."""
    graph, keys = _leaves(name, function, items, sizes)
    return _run(name, graph, keys, keys, sizes)


def reduce_tasks(
    name: str,
    function: Callable[[Any], T],
    items: Sequence[object],
    combine: Callable[[T, T], T],
    sizes: Sequence[int] = (),
    prepare: Callable[[object], None] | None = None,
) -> T:
    """Like `map_tasks`, but results meet in a fixed tree and only its root reaches the caller.

    On this process's own threads, `prepare` is told, perhaps repeatedly, which items come next.
    """
    graph, keys = _leaves(name, function, items, sizes)
    leaves = keys
    while len(keys) > 1:
        level = f"{name}-combine-{uuid4().hex}"
        groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
        keys = [(level, number) for number in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, _fold, combine, *map(TaskRef, group))
    waiting = dict(zip(leaves, items, strict=True))

    def look_ahead(_: Key, __: object, state: Mapping[str, list[Key]]) -> None:
        ready = (waiting[key] for key in reversed(state["ready"]) if key in waiting)
        for item in islice(ready, local_threads()):
            assert prepare
            prepare(item)

    result: T = _run(name, graph, keys, leaves, sizes, look_ahead if prepare else None)[0]
    return result


def compute(*collections: object) -> tuple[Any, ...]:
    """`dask.compute` within the limits in force."""
    if client := active_client():
        from distributed import futures_of

        from ensketch_clusters.watchdog import watching

        with _graphs_of_any_size():
            futures = client.compute(list(collections))
        with watching(client, lambda: futures_of(futures)):
            return tuple(client.gather(futures))
    if chosen_scheduler():
        return tuple(dask.compute(*collections))
    with own_threads() as pool:
        # Given the scheduler by name, Dask would import `distributed`.
        return tuple(dask.compute(*collections, scheduler=dask.threaded.get, pool=pool))


def _graphs_of_any_size() -> dask.config.set:
    """Arrays travel in the graph on purpose: scattered ones would be lost with their worker."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})


def _fold(combine: Callable[[T, T], T], *parts: T) -> T:
    return reduce(combine, parts)


def _leaves(
    name: str, function: Callable[[Any], object], items: Sequence[object], sizes: Sequence[int]
) -> tuple[Graph, list[Key]]:
    layer = f"{name}-{uuid4().hex}"
    graph: Graph = {}
    upstream = {}
    for number, item in enumerate(items):
        key, size = (layer, number), sizes[number] if sizes else 0
        if isinstance(item, Needs):
            graph[key] = Task(
                key, _Call(function, item.build, layer, size), *map(TaskRef, item.keys)
            )
            upstream.update({id(source): source for source in item.graphs})
        else:
            graph[key] = Task(key, _Call(function, item, layer, size))
    keys = list(graph)
    for source in upstream.values():
        graph.update(source)
    return (cull(graph, keys)[0] if upstream else graph), keys


def _run(
    name: str,
    graph: Graph,
    keys: list[Key],
    leaves: list[Key],
    nbytes: Sequence[int],
    before_each: Callable[..., None] | None = None,
) -> list[Any]:
    if not keys:
        return []
    sizes = dict(zip(leaves, nbytes or [1] * len(leaves), strict=True))
    client, work = active_client(), cast(tuple[str, int], leaves[0])[0]
    under_way = partial(_everywhere, client, done_so_far, work)
    bar = meter(name, sum(nbytes), under_way) if nbytes else counter(name, "tasks", len(leaves))
    with bar as advance:
        if client:
            with _called_off_on_failure(client, work):
                return _run_on_client(client, graph, keys, sizes, advance)
        hooks = [(None, None, None, lambda key, *_: advance(sizes.get(key, 0)), None)]
        if scheduler := chosen_scheduler():
            return list(scheduler(graph, keys, callbacks=hooks))
        with own_threads() as pool, _called_off_on_failure(None, work):
            own = [*hooks, (None, None, before_each, None, None)]
            return list(dask.threaded.get(graph, keys, pool=pool, callbacks=own))


@contextmanager
def _called_off_on_failure(client: "Client | None", work: str) -> Iterator[None]:
    """After an error or a Stop, the tasks that are running end at their next `pulse`."""
    try:
        yield
    except BaseException:
        _everywhere(client, call_off, work)
        raise


def _everywhere(client: "Client | None", function: Callable[[str], int | None], work: str) -> int:
    """The sum of `function(work)` over the processes that run tasks, as far as they answer."""
    if client is None:
        return function(work) or 0
    with suppress(Exception):  # the pass itself reports a cluster in trouble
        ask = partial(client.run, function, work, on_error="ignore")
        return sum(filter(None, client.sync(ask, callback_timeout=_ANSWER_SECONDS).values()))
    return 0


def _run_on_client(
    client: "Client",
    graph: Graph,
    keys: list[Key],
    sizes: Mapping[Key, int],
    advance: Callable[[int], None],
) -> list[Any]:
    from distributed import as_completed

    from ensketch_clusters.watchdog import watching

    with _graphs_of_any_size():
        futures = client.get(graph, [*keys, *(sizes.keys() - set(keys))], sync=False)
    wanted, finished = futures[: len(keys)], as_completed(futures)
    del futures  # a leaf that is watched for progress alone is freed once it has been seen
    try:
        with watching(client, lambda: [*wanted, *finished.futures]):
            for future in finished:
                if future.status != "finished":
                    future.result()
                advance(sizes.get(future.key, 0))
            return list(client.gather(wanted))
    finally:  # a notebook keeps the traceback, and with it the futures
        for future in (*wanted, *finished.futures):
            future.release()
