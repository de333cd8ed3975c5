"""The subcommands. Each but an analysis is imported only when it is called."""

from cyclopts import App, ArgumentCollection

from ensketch.analyses import catalogue
from ensketch.cli.analysis import command_of
from ensketch.cli.run_file import fill_from_file

COMMANDS = {
    "demo": "Run the whole pipeline on generated data.",
    "plan": "Show what a projection would do and cost.",
    "project": "Project an ensemble to a sketch, and audit it.",
    "append": "Add new members or later times to a sketch.",
    **{each.command: each.summary for each in catalogue()},
    "report": "Write a sketch's results as one HTML page.",
    "export": "Write a result as CF NetCDF, with member and time axes.",
    "run": "Project, analyse and report in one go.",
    "submit": "Run another command as a batch job.",
}


def _from_config_file(_: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    if commands == ("run",):
        fill_from_file(arguments)


app = App(
    name="ensketch",
    help="Sketch and analyse climate ensembles that do not fit in memory.",
    config=_from_config_file,
)
_analyses = {each.command: command_of(each) for each in catalogue()}
for _order, (_name, _summary) in enumerate(COMMANDS.items()):
    _command = _analyses.get(_name, f"ensketch.cli.{_name}:{_name}")
    app.command(_command, name=_name, help=_summary, sort_key=_order)
