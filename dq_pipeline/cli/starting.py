"""Commands that start a project, and describe its files to an editor."""

import shlex
from pathlib import Path

import click

from dq_pipeline.cli.terminal import project_options, say
from dq_pipeline.config.errors import missing_extra
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.project.project import read_project_file
from dq_pipeline.project.reference import pipeline_schema, project_schema
from dq_pipeline.project.scaffold import example_names, write_project
from dq_pipeline.survey.source import project_file


@click.command()
@click.argument("directory", required=False)
@click.option(
    "--example", default="orders", help=f"One of: {', '.join(example_names())}. Default: orders."
)
@project_options
def init(directory: str | None, example: str, folder: str | None, target: str | None) -> None:
    """Write a project that runs as it is.

    \b
    Example:
      dq init demo --example orders
    """
    place = directory or folder
    if place is None:
        raise click.UsageError("Name the folder to write, as in `dq init demo`.")
    chosen = write_project(Path(place), example, target)
    say(f"Wrote the {example} example to {place}.")
    if chosen == "offline" and target is None:
        say("The default target is `offline`, which uses no language model.")
        say(missing_extra("local", "The `local` target"))
    say(f"Next: dq run --project {shlex.quote(place)}")


@click.command()
@click.argument("file", type=click.Choice(["project", "pipeline"]))
@project_options
def schema(file: str, folder: str | None, target: str | None) -> None:
    """Print the JSON Schema of dq.yaml, or of a pipeline file, for an editor.

    In a project, it includes the named checks and the plug-ins of dq.yaml.

    \b
    Example:
      dq schema pipeline > schemas/pipeline.json
    \f
    `dq init` writes both schemas to `schemas/`, and names them in a `yaml-language-server` comment
    on each file's first line. Write them again after you upgrade dq or name a check.
    """
    path = project_file(folder)
    settings, plugins = read_project_file(YamlFile(path)) if path else (None, None)
    if file == "project":
        click.echo(project_schema(plugins), nl=False)
    else:
        click.echo(pipeline_schema(settings.checks if settings else (), plugins), nl=False)
