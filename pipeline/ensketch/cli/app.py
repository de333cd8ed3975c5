"""The `ensketch` command: its subcommands and exit statuses."""

import sys
import traceback
from collections.abc import Sequence

from cyclopts import CycloptsError

from ensketch.cli import collector, run_tuning
from ensketch.cli.commands import COMMANDS, app
from ensketch.cli.printing import print_safely
from ensketch.cli.stopping import Stopped, end_on_a_hung_read, stoppable
from ensketch_clusters.errors import ClusterError
from ensketch_storage.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """0 done, 1 failed, 2 bad call or input, 3 a pair lies outside the ε that was asked for.

    A signal gives 128 plus its number. Without `arguments`, the process is the command's own.
    """
    if arguments is None:
        print_safely()
        if sys.argv[1:2] == ["run"]:
            run_tuning.before_any_thread()
        try:
            end_on_a_hung_read(_how_to_resume(sys.argv[1:]))
        except InputError as error:
            return _fail(str(error), 2)
        with collector.paused():
            return main(sys.argv[1:])
    if arguments and arguments[0] in COMMANDS:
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
