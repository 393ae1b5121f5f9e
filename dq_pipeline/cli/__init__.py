"""The `dq` command."""

import atexit
import gc
import importlib
import keyword
from typing import Any

import click

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.terminal import printable

_COMMANDS = {
    "accept": ("amending", "Take the source's changes as intended."),
    "check": ("inspecting", "Evaluate the checks on the tables as they stand."),
    "doctor": ("doctor", "Try the target's warehouse, models and alerts."),
    "erase": ("erase", "Remove one key's rows for good."),
    "explain": ("inspecting", "Tell one row's story, from file and line to published cell."),
    "export": ("exchanging", "Write a pipeline's checks or SQL in another platform's form."),
    "grade": ("inspecting", "Show how often the judge is right."),
    "import": ("exchanging", "Write pipelines from a dbt project or a data contract."),
    "init": ("starting", "Write a project that runs as it is."),
    "plan": ("plan", "Say what a run would do to the published table, and why."),
    "profile": ("surveying", "Show statistics of each column."),
    "report": ("report", "Write one HTML page for people who have no Dagster login."),
    "retrain": ("amending", "Draw again the sample that the models learn from."),
    "review": ("review", "Serve the page where people settle what the models left open."),
    "rows": ("inspecting", "Write all failing rows of a row rule as CSV."),
    "run": ("run", "Load, check, repair and publish, through Dagster."),
    "scan": ("surveying", "Find values that stand for no value."),
    "schema": ("starting", "Print the JSON Schema of dq.yaml or of a pipeline file."),
    "status": ("status", "Say what is broken, since when, and who owns it."),
    "suggest": ("surveying", "Print a pipeline file for each table that it is shown."),
    "ui": ("ui", "Start Dagster's UI and daemon on this machine."),
    "unload": ("amending", "Mark a file's latest delivery as superseded."),
    "validate": ("validate", "Find the mistakes in dq.yaml and the pipeline files."),
    "why": ("why", "Say where a check's failures, or its change, are concentrated."),
}
"""Each command's module, and its line in `dq --help`, which then has to import none."""


class _Commands(click.Group):
    """A command's module is imported only when it is used.

    A name that is a Python keyword gets a trailing underscore.
    """

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        # Python would otherwise search the imported libraries for garbage often, and at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except DqError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            raise  # Click ends quietly.
        except OSError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dq-pipeline")
def main() -> None:
    """Load, check, repair and publish tables.

    Exit status: 0 if all is well, 1 if the data or the run failed, and 2 for
    a mistake in usage or configuration.

    \b
    Example:
      dq init demo && dq run --project demo
    """
