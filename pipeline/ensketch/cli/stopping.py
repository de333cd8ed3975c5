"""Stop promptly on Ctrl-C, SIGTERM or a hang-up, and when a read hangs."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from ensketch_storage import hanging

_GRACE_SECONDS = 3.0  # well inside the wait that batch systems allow before SIGKILL


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


def end_on_a_hung_read(advice: str) -> None:
    """From now on, end the process with status 1 if any thread of it hangs in a read.

    A task raises an error for that, but the main thread cannot, nor tidy up on a frozen disk.
    """
    seconds = hanging.seconds_allowed()

    def enforce() -> None:
        try:
            hanging.watch(threading.Event(), seconds)
        except hanging.HungReadError as error:
            with suppress(OSError):
                os.write(2, os.fsencode(f"\nensketch: {error}\n{advice}".rstrip() + "\n"))
            os._exit(1)

    threading.Thread(target=enforce, name="ensketch-hung-reads", daemon=True).start()


@contextmanager
def stoppable(advice: str) -> Iterator[None]:
    """Turn a signal into `Stopped`, and end the process if unwinding takes too long.

    Ending it is safe: stores survive kill -9, and a cluster's janitor cleans up after it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    wanted = [item for item in signal.Signals if item.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    numbers = [item for item in wanted if signal.getsignal(item) != signal.SIG_IGN]  # as by nohup
    done, stopping = threading.Event(), threading.Event()

    def stop(number: int, frame: object) -> NoReturn:
        if stopping.is_set():
            os._exit(128 + number)
        stopping.set()
        raise Stopped(number)

    # Python's handler waits for a long NumPy call to return; the wake-up socket does not.
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def enforce() -> None:
        while (heard := reader.recv(1)) and heard[0] not in numbers:
            pass
        if heard:
            with suppress(OSError):
                name = signal.Signals(heard[0]).name
                os.write(2, f"\nensketch: Stopped by {name}. {advice}\n".encode())
            if not done.wait(_GRACE_SECONDS):
                os._exit(128 + heard[0])

    enforcer = threading.Thread(target=enforce, name="ensketch-stop", daemon=True)
    enforcer.start()
    wakeup = signal.set_wakeup_fd(writer.fileno())
    handlers = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        done.set()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(wakeup)
        writer.close()
        enforcer.join()
        reader.close()
