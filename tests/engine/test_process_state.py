"""A computation leaves the caller's process as it found it, even when calls overlap."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import scipy.linalg  # noqa: F401  (loads the second BLAS)
from threadpoolctl import threadpool_info

from ensketch.engine.budget import limits
from ensketch.engine.runtime import map_tasks
from ensketch.engine.scheduler import chosen_scheduler, on_driver


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_calls_that_end_in_the_order_they_began():
    entered, leave = ([threading.Event() for _ in range(2)] for _ in range(2))

    def task(number):
        entered[number].set()
        assert leave[number].wait(30)
        return blas_threads()

    def call(number):
        with on_driver():
            return map_tasks("wait", task, [number])[0]

    before = blas_threads()
    with dask.config.set(scheduler="sync"), ThreadPoolExecutor(2) as pool:
        calls = []
        for number in range(2):
            calls.append(pool.submit(call, number))
            assert entered[number].wait(30)
        meanwhile, inside = chosen_scheduler(), []
        for number in range(2):
            leave[number].set()
            inside.append(calls[number].result())
        assert inside == [{1}, {1}]
        assert blas_threads() == before
        assert meanwhile is chosen_scheduler() is dask.get


def test_workers_holds_under_dasks_threaded_scheduler():
    def task(_):
        threading.Event().wait(0.01)
        return threading.get_ident()

    with dask.config.set(scheduler="threads"), limits(workers=1):
        assert len(set(map_tasks("wait", task, range(8)))) == 1


def test_calls_from_as_many_tasks_as_there_are_workers_finish(client):
    def task(seed):
        import numpy as np

        import ensketch as es

        sketch = es.project(np.random.default_rng(seed).random((20, 99)), k=16)
        return es.eof(sketch, 2).sizes["mode"]

    assert [future.result(timeout=90) for future in client.map(task, range(2))] == [2, 2]
