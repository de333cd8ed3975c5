"""What each setting may hold."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from dask.utils import parse_bytes, parse_timedelta

from ensketch_storage.errors import InputError

_LEAST_MEMORY = 100_000_000  # below this, a unit was left out
_REQUIRED = ("cores", "memory", "walltime", "log-directory", "shared-temp-directory")
_SAFE_SCHEDULER_OPTIONS = {"host", "port", "interface", "contact_address", "idle_timeout"}


def checked(key: str, value: object, system: str) -> Any:
    """`value` as a count, bytes, seconds, a list of lines or one line of text, as `key` needs."""
    name = key.rpartition(".")[2]
    if value is None and name != "stall-timeout" and (system == "local" or name not in _REQUIRED):
        return None
    if name == "walltime" and system == "lsf" and re.fullmatch(r"\d+:\d\d", str(value)):
        value = f"{value}:00"
    convert, wanted = _KINDS.get(name, (_text, "one line of text"))
    try:
        return convert(value)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError):
        raise InputError(f"{key} must be {wanted}, not {value!r}.") from None


def is_plain_integer(text: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9]\d*)", text))


def _at_least(least: int, number: float) -> int:
    if number < least:
        raise ValueError
    return int(number)


def _size(value: object) -> int:
    return _at_least(_LEAST_MEMORY, parse_bytes(str(value)))


def _seconds(value: object) -> int:
    """A bare number or MM:SS is refused: each batch system reads those its own way."""
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", str(value)):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return _at_least(1, ((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if not re.fullmatch(r"[\d.]+ ?[A-Za-z]+", str(value)):
        raise ValueError
    return _at_least(1, parse_timedelta(str(value)))


def _text(value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not (type(value) is int or isinstance(value, str | os.PathLike)):
        raise TypeError
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError
    return text


def _directive(value: object) -> str:
    """Batch systems agree on double quotes in a directive, but not on how to escape one."""
    if re.search(r'["\\]', text := _text(value)):
        raise ValueError
    return text


def _lines(value: object) -> list[str]:
    lines = [value] if isinstance(value, str) else value
    if not isinstance(lines, list | tuple) or any(isinstance(line, dict | list) for line in lines):
        raise ValueError
    return [str(line) for line in lines]


def _scheduler_options(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise TypeError
    options = {str(key).replace("-", "_"): item for key, item in value.items()}
    dashboard = str(options.pop("dashboard_address", ":0"))
    port = re.fullmatch(r"(?:127\.0\.0\.1|localhost)?:?(\d+)", dashboard)
    if not port or options.keys() - _SAFE_SCHEDULER_OPTIONS:
        raise ValueError
    return options | {"dashboard_address": f"127.0.0.1:{port[1]}"}


_GROUPS: list[tuple[str, Callable[[object], object], str]] = [
    (
        "cores processes job-cpu ncpus death-timeout mem",
        lambda value: _at_least(1, int(str(value))),
        "a whole number of at least 1",
    ),
    ("jobs", lambda value: _at_least(0, int(str(value))), "a whole number"),
    ("memory", _size, "a size such as '16GiB', of at least 100MB"),
    ("walltime stall-timeout", _seconds, "a time such as '01:30:00' (in quotes) or '90m'"),
    ("name queue account project", _directive, 'one line of text without " or \\'),
    (
        "job-script-prologue job-extra-directives job-directives-skip worker-extra-args",
        _lines,
        "a list of lines",
    ),
    (
        "use-stdin",
        lambda value: {"true": True, "false": False}[str(value).lower()],
        "true or false",
    ),
    (
        "scheduler-options",
        _scheduler_options,
        f"a mapping of {', '.join(sorted(_SAFE_SCHEDULER_OPTIONS))} "
        "or a loopback dashboard_address",
    ),
]
_KINDS = {name: (convert, wanted) for names, convert, wanted in _GROUPS for name in names.split()}
