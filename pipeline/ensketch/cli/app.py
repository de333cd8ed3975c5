"""The `ensketch` command: its subcommands and exit statuses."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from ensketch_storage.errors import InputError

_COMMANDS = {
    "demo": "Run the whole pipeline on generated data.",
    "plan": "Show what a projection would do and cost.",
    "project": "Project an ensemble to a sketch, and audit it.",
    "audit": "Check a sketch's distances against its source.",
    "eof": "Find the leading EOFs.",
    "mssa": "Find oscillations.",
    "dimension": "Estimate the attractor's correlation dimension.",
    "bcm": "Train BCM neurons.",
    "regimes": "Test for regimes and label the samples.",
}

app = App(name="ensketch", help="Sketch and analyse climate ensembles that do not fit in memory.")
for _order, (_name, _summary) in enumerate(_COMMANDS.items()):
    app.command(f"ensketch.cli.{_name}:{_name}", name=_name, help=_summary, sort_key=_order)


def main(arguments: Sequence[str] | None = None) -> int:
    """0 done, 1 failed, 2 bad call or input, 3 a pair lies outside the ε that was asked for."""
    try:
        status = app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except (CycloptsError, InputError) as error:
        return _fail(error, 2)
    except (OSError, MemoryError) as error:
        return _fail(error, 1)
    return int(status or 0)


def _fail(error: BaseException, status: int) -> int:
    print(f"ensketch: {error}", file=sys.stderr)
    return status
