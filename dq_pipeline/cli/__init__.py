"""The `dq` command."""

import atexit
import gc
import importlib
import keyword
from typing import Any

import click

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.terminal import printable

_MODULES = {
    "run": ["run"],
    "plan": ["plan"],
    "why": ["why"],
    "inspecting": ["check", "rows", "explain", "grade"],
    "amending": ["accept", "unload", "retrain"],
    "erase": ["erase"],
    "review": ["review"],
    "overview": ["status", "report", "validate", "ui"],
    "surveying": ["profile", "scan", "suggest"],
    "exchanging": ["export", "import"],
    "starting": ["init", "schema"],
    "doctor": ["doctor"],
}
_MODULE_OF = {command: module for module, commands in _MODULES.items() for command in commands}


class _Commands(click.Group):
    """A command's module is imported only when it is used.

    A name that is a Python keyword gets a trailing underscore.
    """

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            return None
        name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        module = importlib.import_module(f"{__name__}.{_MODULE_OF[cmd_name]}")
        command: click.Command = getattr(module, name)
        return command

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

    \b
    Example:
      dq init demo && dq run --project demo
    """
