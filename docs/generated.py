"""The parts of the manual that are made from the code, each in place of a comment in a page."""

import inspect
import re
from dataclasses import is_dataclass

import ensketch as es
import ensketch.sklearn
from ensketch.cli.commands import COMMANDS, app


def filled(page: str) -> str:
    """The page with each `<!-- generated: PART -->` replaced by that part, as MyST Markdown."""
    parts = {"python": lambda: _python(page), "commands": _commands}
    return re.sub(r"<!-- generated: (\w+) -->", lambda match: parts[match[1]](), page)


def _python(page: str) -> str:
    public = {f"ensketch.{name}": getattr(es, name) for name in sorted(es.__all__)}
    public |= {
        f"ensketch.sklearn.{name}": each
        for name, each in inspect.getmembers(ensketch.sklearn, inspect.isclass)
        if each.__module__ == "ensketch.sklearn" and not name.startswith("_")
    }
    entries = [_entry(path, each, page) for path, each in public.items() if callable(each)]
    return "\n".join(["## Every function and class\n\n```{eval-rst}", *entries, "```"])


def _entry(path: str, public: object, page: str) -> str:
    if not inspect.isclass(public):
        return f".. autofunction:: {path}\n"
    # Only members that the page's tables name: the others serve the package, and may change.
    named = re.findall(r"`(\w+)", "".join(re.findall(r"^\|.*", page, re.MULTILINE)))
    members = sorted(name for name in vars(public) if name in named)
    options = f":members: {', '.join(members)}" if members else ""
    signature = "()" if is_dataclass(public) else ""  # functions make these, and users do not
    return f".. autoclass:: {path}{signature}\n   {options}\n"


def _commands() -> str:
    return "\n\n".join(["## Every command", *map(_command, COMMANDS)])


def _command(name: str) -> str:
    app[name].help = None  # the summary would hide the docstring and its example
    _, text = app[name].generate_docs(usage_name=f"ensketch {name}").split("\n", 1)
    return f"### ensketch {name}\n{text}"
