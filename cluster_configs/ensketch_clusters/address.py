"""The address at which other hosts can reach this one, found without sending anything."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil

from ensketch_storage.errors import InputError


def own_address() -> str:
    """That of the host's name if it has a real one, else that of the main network interface."""
    with suppress(OSError):
        named = socket.gethostbyname(socket.gethostname())
        # Debian gives a host's own name the placeholder 127.0.1.1, whatever others know it by.
        if named == "127.0.0.1" or not named.startswith("127."):
            return named
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = {
        name: each.address
        for name, addresses in psutil.net_if_addrs().items()
        for each in reversed(addresses)
        if name in up and each.family == socket.AF_INET and not each.address.startswith("127.")
    }
    main = [name for name in _default_routes() if name in found][:1] or sorted(found)
    if len(main) > 1:
        raise InputError(
            f"The name {socket.gethostname()} has no address that other hosts can use: say which "
            f"of {', '.join(main)} leads to them, as in --cluster-option interface={main[0]}."
        )
    return found[main[0]] if main else "127.0.0.1"


def _default_routes() -> list[str]:
    """The interfaces that have one."""
    with suppress(OSError):
        routes = map(str.split, Path("/proc/net/route").read_text().splitlines())
        return [route[0] for route in routes if route[1] == "00000000"]
    return []
