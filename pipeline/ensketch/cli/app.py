"""The `ensketch` command: its subcommands and exit statuses."""

import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, ArgumentCollection, CycloptsError

from ensketch.cli import collector
from ensketch.cli.stopping import Stopped, stoppable
from ensketch_clusters.errors import ClusterError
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
    "report": "Write a sketch's results as one HTML page.",
    "run": "Project, analyse and report in one go.",
    "submit": "Run another command as a batch job.",
}


def _from_config_file(_: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    if commands == ("run",):
        from ensketch.cli.run_file import fill_from_file

        fill_from_file(arguments)


app = App(
    name="ensketch",
    help="Sketch and analyse climate ensembles that do not fit in memory.",
    config=_from_config_file,
)
for _order, (_name, _summary) in enumerate(_COMMANDS.items()):
    app.command(f"ensketch.cli.{_name}:{_name}", name=_name, help=_summary, sort_key=_order)


def main(arguments: Sequence[str] | None = None) -> int:
    """0 done, 1 failed, 2 bad call or input, 3 a pair lies outside the ε that was asked for.

    A signal gives 128 plus its number. Without `arguments`, the process is the command's own.
    """
    if arguments is None:
        with collector.paused():
            return main(sys.argv[1:])
    if arguments and arguments[0] in _COMMANDS:
        app[arguments[0]].help = None  # the summary would hide the docstring and its example
    try:
        with stoppable(_how_to_resume(arguments)):
            status = app(
                arguments, exit_on_error=False, print_error=False, result_action="return_value"
            )
    except Stopped as stop:
        return stop.status
    except (CycloptsError, InputError) as error:
        return _fail(str(error), 2)
    except (OSError, MemoryError, ClusterError) as error:
        return _fail(f"{str(error) or 'Out of memory.'}\n{_how_to_resume(arguments)}".strip(), 1)
    except Exception:
        return _fail(f"internal error\n{traceback.format_exc()}", 1)
    return int(status or 0)


def _how_to_resume(arguments: Sequence[str]) -> str:
    if not arguments or arguments[0] not in ("project", "run"):
        return ""
    return "Finished work is kept. To resume, run the same command again."


def _fail(message: str, status: int) -> int:
    from ensketch_storage.location import redact

    print(f"ensketch: {redact(message)}", file=sys.stderr)
    return status
