"""A sketch's calls as text to paste: into Python, and into a shell."""

import shlex
from collections.abc import Iterable, Mapping

from ensketch.framework.analysis import Analysis
from ensketch.framework.options import AnalysisOptions, declared
from ensketch.reporting.recipe import Blank, Calls

_STORE = "again.zarr"
_WIDTH = 88


class _PythonOnly(Exception):
    """No flag can say this."""


def as_python(calls: Calls) -> str:
    lines = [
        "import ensketch as es\n",
        _assigned(calls.source),
        _call("ensemble", "open_ensemble", "source", calls.opening),
        _call("sketch", "project", "ensemble", calls.projecting),
    ]
    for source, keywords in calls.additions:
        lines += [_assigned(source), _call("sketch", "append", "sketch, source", keywords)]
    for each, keywords in calls.analyses:
        if _has_own_input(each, keywords):
            lines.append(_call(each.name, each.name, "sketch=sketch", keywords))
        else:
            lines.append(_call(each.name, each.name, "sketch", keywords))
    return "\n".join([*lines, 'es.report(sketch, "again.html")'])


def _has_own_input(analysis: Analysis[AnalysisOptions], keywords: Mapping[str, object]) -> bool:
    return declared(analysis.options)[0].name in keywords


def _assigned(source: list[str] | Blank) -> str:
    if isinstance(source, Blank):
        return f"source = {source!r}"
    return _joined("source = [", map(repr, source), "]")


def _call(result: str, function: str, first: str, keywords: Mapping[str, object]) -> str:
    arguments = [first, *(f"{key}={value!r}" for key, value in keywords.items())]
    return _joined(f"{result} = es.{function}(", arguments, ")")


def _joined(start: str, items: Iterable[str], end: str) -> str:
    items = list(items)
    line = start + ", ".join(items) + end
    return line if len(line) <= _WIDTH else f"{start}\n    " + ",\n    ".join(items) + f",\n{end}"


def as_commands(calls: Calls) -> str | None:
    """None if an argument can be given only in Python."""
    if any(_has_own_input(*each) for each in calls.analyses):
        return None
    try:
        flags = _flags({**calls.opening, **calls.projecting, "out": _STORE})
        commands = [["project", *_files(calls.source), *flags]]
        commands += [["append", _STORE, *_files(s), *_flags(given)] for s, given in calls.additions]
        commands += [[each.command, _STORE, *_flags(given)] for each, given in calls.analyses]
    except _PythonOnly:
        return None
    commands.append(["report", _STORE, "--out=again.html"])
    return "\n".join(map(_command, commands))


def _files(source: list[str] | Blank) -> list[str]:
    return [_word(source)] if isinstance(source, Blank) else list(map(_word, source))


def _command(words: list[str]) -> str:
    lines = ["ensketch"]
    for word in words:
        if len(lines[-1]) + len(word) >= _WIDTH:
            lines.append("   ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)


def _flags(keywords: Mapping[str, object]) -> list[str]:
    flags = []
    for key, value in keywords.items():
        name = key.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{'' if value else 'no-'}{name}")
        elif isinstance(value, Blank) and value.words:
            flags.insert(0, _word(value).strip('"'))
        elif (key == "members" and not isinstance(value, str)) or (
            key == "by" and isinstance(value, dict)
        ):
            raise _PythonOnly
        elif isinstance(value, dict):
            flags += [f"--{name}={_word(f'{k}={_text(v)}')}" for k, v in value.items()]
        else:
            items = value if isinstance(value, list | tuple) else [value]
            flags += [f"--{name}={_word(each)}" for each in items]
    return flags


def _word(value: object) -> str:
    """A blank is a variable, and the shell stops if it is not set."""
    return f'"${{{value!r}:?}}"' if isinstance(value, Blank) else shlex.quote(_text(value))


def _text(value: object) -> str:
    if not isinstance(value, str | int | float | None):
        raise _PythonOnly
    return "none" if value is None else str(value)
