"""A run's TOML file. Its keys are the command's flags, and a flag that is given wins."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from cyclopts import ArgumentCollection, Token

from ensketch.cli.run_steps import ANALYSES, chosen
from ensketch_storage.errors import InputError


def fill_from_file(arguments: ArgumentCollection) -> None:
    """Give the arguments that the command line left empty the values in its --config file."""
    leaves = (each for each in arguments if not each.children)
    by_key = {each.field_info.name.replace("_", "-"): each for each in leaves}
    config = by_key.pop("config")
    if not config.tokens:
        return
    path, options = config.tokens[0].value, by_key.pop("option")
    flagged = {key for key, argument in by_key.items() if argument.tokens}
    for either in ({"eps", "k"}, {"cluster", "scheduler"}, {"report", "no-report"}):
        flagged |= either if flagged & either else set()
    tables, seen = {}, set()
    for name, value in _read(path).items():
        key = name.replace("_", "-")
        if key in seen:
            raise InputError(f"{path} gives {key} twice.")
        seen.add(key)
        if key in ANALYSES and isinstance(value, dict):
            tables[key] = _words(value)
        elif key not in by_key:
            raise InputError(f"Unknown key {name!r} in {path}{_suggestion(key, by_key)}")
        elif key not in flagged:
            if not (words := _words(value)):
                words = ["none"] if key == "analyses" else []
            for index, text in enumerate(words):
                by_key[key].append(Token(keyword=name, value=text, source=path, index=index))
    # A file may keep the tables of analyses that this run leaves out.
    wanted = chosen([token.value for token in by_key["analyses"].tokens])
    settings = [f"{name}.{text}" for name in tables if name in wanted for text in tables[name]]
    options.tokens[:0] = [Token(keyword="--option", value=text) for text in settings]


def _read(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def _words(value: Any) -> list[str]:
    """The value as it would be typed after its flag, once for each repetition of that."""
    if isinstance(value, dict):
        return [f"{key}={','.join(_words(item))}" for key, item in value.items()]
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def _suggestion(key: str, known: Iterable[str]) -> str:
    if key in ANALYSES:
        return f"; list it under 'analyses', and give its options in an [{key}] table."
    close = get_close_matches(key.lower(), [*known, *ANALYSES], 1)
    return f"; did you mean {close[0]!r}?" if close else "."


def as_toml(settings: Mapping[str, Any], tables: Mapping[str, Mapping[str, Any]]) -> str:
    """JSON's strings, numbers, booleans and lists are also TOML's."""

    def lines(values: Mapping[str, Any]) -> str:
        return "".join(
            f"{key.replace('_', '-')} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in values.items()
            if value is not None
        )

    return lines(settings) + "".join(f"\n[{n}]\n{lines(t)}" for n, t in tables.items() if t)
