"""What commands share: their options, and writing to the terminal. Data stays text there."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from dq_pipeline.config.terminal import printable as printable

Command = TypeVar("Command", bound=Callable[..., Any])
OUTPUT_FILE = click.Path(readable=False, path_type=Path)

folder_option = click.option(
    "--project",
    "folder",
    metavar="DIR",
    help="The folder with dq.yaml. Default: DQ_PROJECT, or here.",
)


def project_options(command: Command) -> Command:
    """Passes `folder` and `target`, for `Project.load`."""
    target = click.option(
        "--target", metavar="NAME", help="The target. Default: DQ_TARGET, or the one in dq.yaml."
    )
    return folder_option(target(command))


def ci_options(command: Command) -> Command:
    """Passes `fail_on`, `junit` and `markdown`, for `CiResults`."""
    fail_on = click.option(
        "--fail-on",
        type=click.Choice(["warn", "fail"]),
        help="Exit with 1 if a check has this status, or a worse one.",
    )
    junit = click.option(
        "--junit", metavar="FILE", type=OUTPUT_FILE, help="Write the results as JUnit XML."
    )
    markdown = click.option(
        "--markdown", metavar="FILE", type=OUTPUT_FILE, help="Write a summary as Markdown."
    )
    return fail_on(junit(markdown(command)))


def _utc_time(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> datetime | None:
    try:
        time = datetime.fromisoformat(text) if text else None
        return time.astimezone(UTC).replace(tzinfo=None) if time and time.tzinfo else time
    except (ValueError, OverflowError):
        raise click.BadParameter("expected an ISO time, such as 2026-01-15T12:00Z") from None


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
encoding_option = click.option(
    "--encoding", metavar="NAME", help="A file's encoding. Default: utf-8."
)
at_option = click.option(
    "--at",
    metavar="TIME",
    callback=_utc_time,
    help="Evaluate as of this time; UTC unless it has an offset.",
)


def _first_and_last(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> tuple[str, str] | None:
    if text is None:
        return None
    first, is_range, last = text.partition("..")
    return first.strip(), (last if is_range else first).strip()


partition_option = click.option(
    "--partition",
    metavar="KEY",
    callback=_first_and_last,
    help="Only this partition, such as 2026-03-02, or these: 2026-03-01..2026-03-07.",
)


_COLOURS = {
    **dict.fromkeys(("pass", "ok"), "green"),
    **dict.fromkeys(("warn", "warning"), "yellow"),
    **dict.fromkeys(("fail", "error", "failing", "stopped", "broken"), "red"),
}


def run_command(pipeline: str, folder: str | None, target: str | None) -> str:
    """The `dq run` to advise, on the project and the target that this command was given."""
    words = ["dq", "run", pipeline]
    words += ["--project", folder] if folder else []
    words += ["--target", target] if target else []
    return shlex.join(words)


def say(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def print_json(content: Any) -> None:
    click.echo(json.dumps(content, indent=2, default=str))


def print_table(names: Sequence[str], rows: Iterable[Sequence[Any]], *, err: bool = False) -> None:
    from rich.console import Console  # Slow to import, and many commands print no table.
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, padding=(0, 0, 0, 2))
    for name in names:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        cells = ("" if cell is None else printable(str(cell)) for cell in row)
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    console = Console(stderr=err)
    if not console.is_terminal:
        console.width = 10_000  # A log or a pipe is easier to search with no wrapping.
    with console.capture() as drawn:
        console.print(table)
    click.echo(re.sub(r" +\n", "\n", drawn.get()), nl=False, err=err)
