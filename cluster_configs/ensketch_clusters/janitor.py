"""A small process that outlives the driver, to cancel its jobs and remove its keys.

It acts when its standard input closes, which happens however the driver ends, kill -9 included.
"""

import json
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress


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

    def run_last(self, command: Sequence[str]) -> None:
        """Replace the command that is to run at the end. An empty one runs nothing."""
        assert self._process.stdin
        with suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(json.dumps(list(command)).encode() + b"\n")

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(b"\n")  # a forked child may hold the pipe open
        self._process.stdin.close()
        self._process.wait()


def _serve(folder: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # batch systems signal every process of a job
    command = []
    for line in sys.stdin:
        if not line.strip():
            break
        command = json.loads(line)
    shutil.rmtree(folder, ignore_errors=True)
    if command:
        subprocess.run(command, check=False, timeout=60)


if __name__ == "__main__":
    _serve(sys.argv[1])
