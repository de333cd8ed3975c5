import json
import re
from pathlib import Path

import nbformat
import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.ipynb"))
EXPECTED = {
    "1": [r"http://127\.0\.0\.1:\d+/status", "<b>Ensemble</b>", "<b>Plan</b>", "<b>Sketch</b>"],
    "2": [r"EOF 1: correlation (0\.99|1\.0)", r"EOF 2: correlation (0\.9[6-9]|1\.0)"],
    "3": [r"ten EOFs: -?0\.0", "3 regimes", r"regimes: (0\.9[5-9]|1\.0)", "No regimes were found"],
    "4": [r"forced response: 0\.[01]", "is robust", "choice holds", "list is certain"],
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs_and_shows_what_it_says(path, tmp_path):
    book = nbformat.read(path, 4)
    NotebookClient(book, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(book, tmp_path / path.name)
    for cell in (cell for cell in book.cells if cell.cell_type == "code"):
        pictures = sum("image/png" in output.get("data", {}) for output in cell.outputs)
        assert pictures == cell.source.count("es.plot_")
    shown = json.dumps([cell.get("outputs") for cell in book.cells])
    assert "Warning" not in shown
    for pattern in EXPECTED[path.name[0]]:
        assert re.search(pattern, shown)


ENDLESS = """
import time, dask.array as da, ensketch as es
slow = da.ones((40_000, 50_000), chunks=(200, -1), dtype="f4")
es.project(slow.map_blocks(lambda x: time.sleep(0.3) or x, meta=slow._meta), k=8)
"""


@pytest.mark.parametrize(
    "setup", ["", "client = es.connect('local', cores=1)"], ids=["threads", "client"]
)
def test_long_work_shows_progress_and_can_be_interrupted(setup, tmp_path):
    manager, kernel = start_new_kernel(cwd=tmp_path)
    interrupted = []

    def interrupt_at_the_bar(message):
        bar = message["content"].get("data", {}).get("text/html", "")
        if "read-project <progress" in bar and not interrupted:
            interrupted.append(bar)
            manager.interrupt_kernel()

    def run(code):
        reply = kernel.execute_interactive(
            code, output_hook=interrupt_at_the_bar, timeout=60, stop_on_error=False
        )
        return reply["content"].get("ename")

    try:
        assert run(f"import ensketch as es\n{setup}") is None
        assert run(ENDLESS) == "KeyboardInterrupt"
        assert run("assert es.project(da.ones((4, 9)).cumsum(0), k=2).n_samples == 4") is None
        if setup:
            left = "client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))"
            assert run(f"assert {left} < 20; client.close()") is None
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()


DENSE = """
import numpy as np, time, ensketch as es
np.lib.format.open_memmap("x.npy", "w+", "f4", (2000, 240_000))[:, 0] = 1
es.project(np.eye(9), k=2)
client = None

def working():
    import sys, traceback
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return any(frame.f_code.co_name == "_run_tile" for stack in stacks for frame, _ in stack)
"""
UNTIL_IDLE = """
while working() or (client and any(client.run(working).values())):
    time.sleep(0.5)
"""


def cpu_seconds(process):
    return {each.pid: sum(each.cpu_times()[:2]) for each in (process, *process.children(True))}


@pytest.mark.parametrize(
    "setup", ["", "client = es.connect('local', cores=1)"], ids=["threads", "client"]
)
def test_a_long_task_moves_the_bar_and_ends_at_a_stop(setup, tmp_path):
    """The 3 s are those of the one working thread's CPU, which a busy machine cannot stretch."""
    manager, kernel = start_new_kernel(cwd=tmp_path)
    process, shares, at_the_stop = psutil.Process(manager.provisioner.pid), set(), {}

    def interrupt_once_it_moves(message):
        html = message["content"].get("data", {}).get("text/html", "")
        if bar := re.search(r'read-project <progress value="(\d+)" max="(\d+)"', html):
            shares.add(int(bar[1]) / int(bar[2]))
        if len(shares - {0}) > 1 and not at_the_stop:
            manager.interrupt_kernel()
            at_the_stop.update(cpu_seconds(process))

    def run(code):
        reply = kernel.execute_interactive(
            code, output_hook=interrupt_once_it_moves, timeout=300, stop_on_error=False
        )
        return reply["content"].get("ename")

    try:
        assert run(DENSE + setup) is None
        dense = "es.project('x.npy', k=10_000, kind='gaussian', store='s.zarr', workers=1)"
        assert run(dense) == "KeyboardInterrupt"
        assert run(UNTIL_IDLE) is None
        assert max(now - at_the_stop.get(pid, now) for pid, now in cpu_seconds(process).items()) < 3
        assert not list(tmp_path.glob("s.zarr/.ensketch/work/*/first/*/*[0-9]")), "a task ended"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
