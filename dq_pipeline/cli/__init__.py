"""The `dq` command."""

import atexit
import gc
import importlib
import keyword
import pkgutil
from typing import Any

import click

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.printable import printable

_NOT_COMMANDS = ("options", "output")


class _Commands(click.Group):
    """Each command is the module of its name, imported only when it is used.

    A name that is a Python keyword gets a trailing underscore.
    """

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [
            found.name.removesuffix("_")
            for found in pkgutil.iter_modules(__path__)
            if found.name not in _NOT_COMMANDS
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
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
