"""What the tests of whole runs on batch systems share."""

import time
from hashlib import sha256
from pathlib import Path

from ensketch_clusters.systems import live_jobs

FLAGS = ["--k=64", "--anomaly=month", "--analyses=eof", "--option=eof.refine=false", "--no-report"]


def contents(store):
    files = filter(Path.is_file, store.rglob("*"))
    return {str(p.relative_to(store)): sha256(p.read_bytes()).hexdigest() for p in files}


def until(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline, [p.read_text() for p in Path().glob("*/*.log")]
        time.sleep(0.2)
    return value


def has_ended(jobs):
    """Whether Slurm answers, and shows none of these."""
    live = live_jobs("slurm")
    return live is not None and not jobs & live.keys()
