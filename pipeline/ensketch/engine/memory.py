"""The memory policy: what a job must have before it starts, and who may use the rest.

A job works out its least `Need` from shapes and calls `require` before it reads. That is its only
refusal. Whatever merely makes it faster takes a `Share` of what the need leaves over.
"""

from dataclasses import dataclass
from math import ceil, floor, inf, log10

from ensketch.engine.budget import budget, local_threads, reserve, reserved, return_freed_memory
from ensketch.engine.progress import format_size
from ensketch.engine.scheduler import on_driver
from ensketch_storage.errors import InputError

LIBRARY_BYTES = 55_000_000  # those that a job goes on to import, the compiler, and its graphs
RETAINED_BYTES = 64_000_000  # of what a thread has freed, the allocator may keep this much
ELBOW_BYTES = 24_000_000  # a pass needs this beyond its leanest cut, which may be very slow
AMPLE_TASK_BYTES = 640_000_000  # a task may hold this for any gain in speed, however small
AMPLE_PRODUCT_BYTES = 180_000_000  # the same, where it multiplies by a thin matrix
AMPLE_DENSE_BYTES = 900_000_000  # the same, where it regenerates a dense R for each block
_MARGIN, _DRIFT = 1.03, 15_000_000  # the next try starts from a process of another size


class TooLargeError(InputError):
    """The job cannot be done within the memory budget. Its message names one that is enough.

    Examples
    --------
    >>> try:
    ...     es.project(np.eye(50), k=8, memory="1MB")
    ... except es.TooLargeError as refusal:
    ...     "needs at least" in str(refusal)
    True
    """


@dataclass(frozen=True)
class Need:
    """Bytes beyond those that the process holds now: for the whole job, and for each task."""

    shared: float = 0
    per_task: float = 0

    def __add__(self, other: "Need") -> "Need":
        """For both at the same time."""
        return Need(self.shared + other.shared, self.per_task + other.per_task)

    def __or__(self, other: "Need") -> "Need":
        """For one after the other."""
        return Need(max(self.shared, other.shared), max(self.per_task, other.per_task))


def require(need: Need | float, what: str, otherwise: str = "") -> None:
    """Refuse the job, or set its need aside and run no more tasks at once than fit.

    `what` starts the refusal ("Finding 10 EOFs"), and `otherwise` names a way to need less
    ("ask for fewer modes"). The setting aside ends with the enclosing `limits` block.
    """
    need = need if isinstance(need, Need) else Need(need)
    shared = LIBRARY_BYTES + need.shared
    tidy(shared + budget().threads * need.per_task)
    allowed = budget()
    least = allowed.held + shared + allowed.fewest_threads * need.per_task
    if least > allowed.memory:
        enough = format_size(_rounded_up(_MARGIN * least + _DRIFT))
        whose = "this process and its workers" if allowed.remote else "the whole process"
        more = f'pass memory="{enough}" (--memory {enough.replace(" ", "")})'
        raise TooLargeError(
            f"{what} needs at least {enough} of memory for {whose}, and its budget is "
            f"{format_size(allowed.memory)}; {'give them more' if allowed.remote else more}"
            f"{otherwise and ', or '}{otherwise}."
        )
    threads = int(min(allowed.threads, (allowed.free - shared) // max(need.per_task, 1)))
    reserve(int(shared + threads * need.per_task), threads if threads < allowed.threads else None)


def tasks_that_fit(size: float) -> int:
    """How many of this process's threads may each hold so many bytes now; at least one."""
    return int(max(1, min(local_threads(), budget().free // max(size, 1))))


def tidy(wanted: float | None = None) -> None:
    """Between stages: give freed memory back, if the rest is near what is `wanted` or set aside."""
    if budget().free < 2 * (wanted or reserved() or 0):
        return_freed_memory()


def _rounded_up(size: float) -> float:
    """To the three digits that a message shows, and to whole tens of megabytes."""
    step: float = max(1e7, 10.0 ** (floor(log10(size)) - 2))
    return ceil(size / step) * step


@dataclass(frozen=True)
class Share:
    """A part of the memory that is free and not set aside, up to a size that is always enough."""

    fraction: float
    most: float = inf
    least: float = 0
    """Granted in any case, so the job's need must count it."""

    def bytes(self) -> int:
        spare = max(0, budget().free - (reserved() or 0))
        return int(min(self.most, max(self.least, self.fraction * spare)))

    def for_each_task(self) -> int:
        return self.bytes() // budget().threads

    def holds(self, size: float) -> bool:
        return size <= self.bytes()

    def holds_here(self, size: float) -> bool:
        """For what tasks send to this process, which may be small beside its workers."""
        with on_driver():
            fits = self.holds(size)
        return fits and self.holds(size)


# Rows that stay in this process, and would otherwise be read or computed again on each use.
STREAMED_ROWS = Share(1 / 4, 32e6)  # for one pass
HELD_ROWS = Share(1 / 4, 256e6)  # for a few
KEPT_ROWS = Share(1 / 4, 600e6)  # for many
DERIVED_ROWS = Share(1 / 3)  # computed from other rows; on a cluster they stay with the workers

# Work that would otherwise go to scratch files.
EXACT_SKETCH = Share(1 / 4)
GUIDING_SKETCH = Share(1 / 4, 64e6)
AUDITED_ROWS = Share(1 / 8)

# What a run may hold besides its analyses.
FREED_MEMORY = Share(1 / 4, 1e9)  # kept for reuse
SIDE_WORK = Share(1 / 3)  # beside its passes: half for figures, half for analyses that finish

# Work that takes fewer reads with more memory.
WHOLE_SOURCE = Share(1 / 6, 96e6)  # in float64
STEP_COLUMNS = Share(1 / 40, 64e6)  # an iteration holds many blocks of this size
FIRST_MAPS = Share(1 / 12, 256e6)
SHARED_READS = Share(2 / 3)  # for the needs of all the analyses that wait for one read
TASK_ROWS = Share(1 / 2)  # those that all running tasks work on
PANEL_TASK_BYTES = 24_000_000  # for each task that counts pairs, even where that share is less
SEARCH_VECTORS = Share(1 / 2)  # else a few long rows are held whole, which takes less
PANELS = Share(1 / 6, 450e6, least=32e6)
LAGGED_ROWS = Share(1 / 4, 256e6)
CHOSEN_ROWS = Share(1 / 3)  # else they go to scratch files
CANDIDATES = Share(1 / 4, 400e6, least=10e6)  # the lists from which analogues are chosen
