"""Commands that write a pipeline for another platform, or read one from there."""

import shlex
from contextlib import nullcontext
from pathlib import Path

import click

from dq_pipeline.cli.terminal import Command, project_options, say
from dq_pipeline.config.errors import DqError
from dq_pipeline.interop import forms
from dq_pipeline.interop.dbt.importer import import_dbt
from dq_pipeline.interop.imports import ImportResult, write_import
from dq_pipeline.interop.odcs.importer import import_contract
from dq_pipeline.interop.plan import ExportPlan
from dq_pipeline.project.project import Project
from dq_pipeline.report.ci import write_output


@click.command()
@click.argument("form", type=click.Choice(forms.NAMES))
@click.argument("name", metavar="PIPELINE")
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the files into this folder, in place of any of the same name.",
)
@click.option("--connect", is_flag=True, help="Read column names and types from a cloud target.")
@project_options
def export(
    form: str, name: str, out: Path | None, connect: bool, folder: str | None, target: str | None
) -> None:
    """Write a pipeline's checks or SQL in another platform's own form.

    What cannot be exported is listed, in comments and on standard error.

    \b
    Example:
      dq export snowflake orders > orders.sql
      dq export dbt orders --out ../shop
    \f
    Column names and types come from the pipeline file, and from the tables if the target is a
    DuckDB file that exists or you pass `--connect`. Without the tables, the view has only the
    columns that the file names, and a check that needs a stored type is left out. The `dbt` and
    `odcs` forms keep such a check, and assume the type that it needs.
    """
    project = Project.load(folder, target)
    [pipeline] = project.select([name])
    settings = project.target.warehouse
    readable = settings.exists() if settings.is_a_file else connect
    with settings.open({"pipeline": name}) if readable else nullcontext() as warehouse:
        plan = ExportPlan(project, pipeline, warehouse, out)
        files = forms.files_of(form, plan)
    for file, text in files.items():
        if out:
            write_output(out / file, text, DqError)
            say(str(out / file))
        else:
            click.echo(f"==> {file} <==\n{text}" if len(files) > 1 else text, color=True)
    for path in plan.outdated:
        path.unlink()
        say(f"Removed {path}")
    for line in plan.notes:
        say(line, err=True)
    for line in plan.left_out:
        say(f"Not exported: {line}", err=True)


def _output_options(command: Command) -> Command:
    out = click.option(
        "--out",
        metavar="DIR",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="The project to write into. It gets a dq.yaml if it has none.",
    )
    force = click.option("--force", is_flag=True, help="Replace edited pipeline files too.")
    return out(force(command))


@click.group("import")
def import_() -> None:
    """Write pipelines from a dbt project or a data contract.

    They monitor the tables in place. What cannot be translated is listed with its reason.

    \b
    Example:
      dq import dbt ../shop --out quality
      dq import odcs orders.odcs.yaml --out quality
    \f
    A checksum in each file's first line shows whether you have edited it. A later import keeps and
    names the edited files. It rewrites the others, and removes those whose table has no tests left.
    """


@import_.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@_output_options
def dbt(path: Path, out: Path, force: bool) -> None:
    """Import tests and source freshness. PATH is a dbt project or its manifest.json."""
    _write(import_dbt(path, out), out, force)


@import_.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--server",
    metavar="NAME",
    help="The contract's server. Default: the first that dq can connect to.",
)
@click.option("--schema", metavar="NAME", help="Where the tables are. Default: the server's.")
@_output_options
def odcs(file: Path, server: str | None, schema: str | None, out: Path, force: bool) -> None:
    """Import a contract of the Open Data Contract Standard, version 3."""
    _write(import_contract(file, out, server, schema), out, force)


def _write(imported: ImportResult, out: Path, force: bool) -> None:
    for line in imported.left_out:
        say(f"Not imported: {line}", err=True)
    for line in write_import(imported, out, force=force):
        say(line)
    for line in imported.notes:
        say(line, err=True)
    say(f"Next: dq run --project {shlex.quote(str(out))}")
