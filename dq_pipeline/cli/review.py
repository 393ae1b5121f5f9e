"""`dq review`."""

import getpass
import io
import socket
from pathlib import Path

import click
import uvicorn
from pydantic import ValidationError

from dq_pipeline.cli.terminal import project_options, say
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.project.project import Project
from dq_pipeline.review.decided_file import write_decided
from dq_pipeline.review.items import PORT
from dq_pipeline.review.page import Access, ReviewPage
from dq_pipeline.review.service import open_reviews
from dq_pipeline.review.sheet import PROBLEMS_SHOWN, import_sheet, write_sheet
from dq_pipeline.sources.formats.sheet import ReadOptions

_name_option = click.option(
    "--name", default=getpass.getuser, help="Stored with each decision. Default: your login name."
)


@click.group(invoke_without_command=True)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=PORT, help=f"The page's port. Default: {PORT}."
)
@click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. Any but the default, 127.0.0.1, needs a token.",
)
@click.option(
    "--token",
    envvar="DQ_REVIEW_TOKEN",
    default="",
    help="A secret of 16 characters or more, to sign in with. Default: DQ_REVIEW_TOKEN.",
)
@click.option(
    "--allow-host",
    metavar="NAME",
    multiple=True,
    help="A DNS name of this page, which needs a token. Other names are refused.",
)
@_name_option
@project_options
@click.pass_context
def review(
    context: click.Context,
    port: int,
    host: str,
    token: str,
    allow_host: tuple[str, ...],
    name: str,
    folder: str | None,
    target: str | None,
) -> None:
    """Serve the page where people settle what the models left open.

    \b
    Example:
      dq review --port 3100
    """
    if command := context.invoked_subcommand:
        context.default_map = {command: {"name": name, "folder": folder, "target": target}}
        return
    page = ReviewPage(Project.load(folder, target), Access(host, token, allow_host), name)
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {shown}:{port}: {error.strerror}.") from None
    say(f"Reviewing at http://{shown}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(page.app(), log_level="warning")).run([listener])


@review.command("export")
@click.argument("pipeline", default="")
@click.option("--audit", is_flag=True, help="The audit's items, without the judge's opinion.")
@click.option("--decided", is_flag=True, help="The current decisions, to import on any target.")
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file. Default: standard output.",
)
@project_options
def export_items(
    pipeline: str,
    audit: bool,
    decided: bool,
    out: Path | None,
    folder: str | None,
    target: str | None,
) -> None:
    """Write the open items as CSV, with empty `decision` and `value` columns.

    \b
    Example:
      dq review export orders --out open.csv
    \f
    `example_rows` and `nearest_values` hold what a card shows. Text that a spreadsheet would run as
    a formula gets a leading `'`. With `--decided`, there is one line for each current decision,
    with who made it and when, in a stable order; a text that an editor could alter is a JSON
    string.
    """
    if out and out.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ConfigError(f"The export is CSV. Call it {out.with_suffix('.csv')}.")
    if audit and decided:
        raise ConfigError("Give --audit or --decided, not both.")
    project = Project.load(folder, target)
    project.select([pipeline] if pipeline else [])
    with open_reviews(project) as reviews:
        sheet = io.StringIO()
        if decided:
            count = write_decided(sheet, reviews.store, pipeline)
        else:
            count = len(items := reviews.items("audit" if audit else "queue", pipeline))
            write_sheet(sheet, reviews, items, audit=audit)
    if out is None:
        click.echo(sheet.getvalue().encode(), nl=False)
        return
    try:
        # An existing sheet may hold answers that are not yet imported.
        is_renewed = (
            decided and out.is_file() and out.read_bytes().startswith(b"pipeline,column,kind,text,")
        )
        with out.open("wb" if is_renewed else "xb") as file:
            file.write(sheet.getvalue().encode())
    except OSError as error:
        raise DqError(f"{out} cannot be written: {error.strerror}.") from None
    say(f"{'Decisions' if decided else 'Open items'} written to {out}: {count:,}.")


@review.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--encoding", default="utf-8", help="The encoding of a CSV file. Default: utf-8.")
@click.option("--sheet", metavar="NAME", help="The sheet, if the workbook has several.")
@_name_option
@project_options
def import_decisions(
    file: Path, encoding: str, sheet: str | None, name: str, folder: str | None, target: str | None
) -> None:
    """Store the decisions in an exported sheet: all of them, or none.

    In `decision`, write accept, empty or unknown; or write the right value in `value`.

    \b
    Example:
      dq review import open.xlsx && dq run
    \f
    `reject` says that a suspected placeholder is a real value. A `value` may be an alias, in any
    case or accents, and a row with neither stays open. Only `decision`, `value` and `item` are
    read, from any format that dq loads, so you may sort the rows and reformat other columns. Format
    `value` as text before you type a code such as `0123`.

    An answer that differs from the current decision becomes a conflict. Importing a file again adds
    nothing and restores no undone decision, and deleting a line undoes nothing.
    """
    try:
        options = ReadOptions(encoding=encoding, multiline=True, sheet=sheet)
    except ValidationError:
        raise ConfigError(f"Unknown encoding '{encoding}'. Try cp1252 or utf-16.") from None
    imported = import_sheet(Project.load(folder, target), file, options, name)
    say(f"New decisions: {imported.stored:,}. The next run publishes them.")
    if imported.outdated:
        say(f"Left out, as they have been undone or overruled since: {imported.outdated:,}.")
    if conflicts := imported.conflicts:
        say(f"Conflicts to resolve in `dq review`: {len(conflicts):,}.", err=True)
        say("\n".join(conflicts[:PROBLEMS_SHOWN]), err=True)
