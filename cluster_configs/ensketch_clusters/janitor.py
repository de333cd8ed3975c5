"""A small process that outlives the driver, to cancel its jobs and remove its keys.

It acts when its standard input closes, which happens however the driver ends, kill -9 included.
"""

import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


class Janitor:
    def __init__(self, folder: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def cancel_at_the_end(self, system: str, job_id: str) -> None:
        """Have the job cancelled if the queue then still shows it as ours."""
        assert self._process.stdin
        with suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(f"{system} {job_id}\n".encode())

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(b"\n")  # a forked child may hold the pipe open
        self._process.stdin.close()
        self._process.wait()


def _serve(folder: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # batch systems signal every process of a job
    # Started bare, to be quick. Imported now, while the files are sure to be there.
    sys.path.append(str(Path(__file__).parents[1]))
    from ensketch_clusters.systems import cancel

    jobs: dict[str, list[str]] = {}
    while words := sys.stdin.readline().split():
        jobs.setdefault(words[0], []).append(words[1])
    shutil.rmtree(folder, ignore_errors=True)
    for system, job_ids in jobs.items():
        cancel(system, job_ids)


if __name__ == "__main__":
    _serve(sys.argv[1])
