"""The one way in which an analysis is run: open, limit, compute, label and save."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import xarray as xr

from ensketch.aliases import Memory
from ensketch.engine.budget import limits
from ensketch.engine.progress import busy
from ensketch.engine.threads import own_threads
from ensketch.framework.admission import admitted
from ensketch.framework.analysis import Analysis
from ensketch.framework.labelling import with_samples
from ensketch.framework.options import AnalysisOptions
from ensketch.framework.saving import save_result
from ensketch.sketch.identity import ATTRIBUTE

Own = TypeVar("Own", bound=AnalysisOptions)

logger = logging.getLogger(__name__)


@contextmanager
def analysing(workers: int | None, memory: Memory) -> Iterator[None]:
    """Within the limits, and with one BLAS thread a task: more would change the last bits."""
    with limits(workers, memory), own_threads():
        yield


def run(analysis: Analysis[Own], options: Own) -> xr.Dataset:
    work = analysis.work()
    need, k = partial(work.need, options=options), analysis.guiding_k(options)
    with (
        analysing(options.workers, options.memory),
        busy(analysis.name),
        admitted(options, analysis.name, need, k) as job,
    ):
        sketch = job.sketch
        logger.info("%s of a sketch of %d × %d", analysis.name, sketch.n_samples, sketch.k)
        result = with_samples(work.compute(job, options), sketch.coords)
        result.attrs |= {"options": json.dumps(options.recipe()), ATTRIBUTE: str(sketch.identity)}
        if job.source is None and options.reads_source(sketch.exact):
            result.attrs["source_missing"] = 1
            result.attrs["summary"] += (
                " The source is missing, so this is from the sketch alone, with no maps."
            )
        if options.save and analysis.worth_saving(result):
            save_result(sketch, analysis.name, result)
    return result
