"""`dq validate`."""

import click

from dq_pipeline.cli.terminal import (
    folder_option,
    say,
)
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.orchestration.validation import validate_project


@click.command()
@folder_option
@click.option("--target", metavar="NAME", help="Only this target. Default: every target.")
def validate(folder: str | None, target: str | None) -> None:
    """Find the mistakes in dq.yaml and the pipeline files.

    It opens no warehouse, reads no data and needs no secret.
    Exits with 2 if there is a mistake.

    \b
    Example:
      dq validate
    \f
    It also reads the prompts, imports the plug-ins and loads Dagster's definitions, on every
    target. It cannot tell whether a column, a table or a data file exists.

    A `${VAR}` that is unset or empty gets a dummy value, so set any variable that picks from a
    list, such as a warehouse's `type`. A mistake can hide later mistakes in the same file, and one
    in a prompt or in `dq.yaml` outside `targets` is reported alone.
    """
    found = validate_project(folder, target)
    if found.unset_variables:
        say(f"Not set, so their values are not checked: {', '.join(found.unset_variables)}")
    for mistake in found.mistakes:
        say(mistake, err=True)
    if count := len(found.mistakes):
        raise ConfigError(f"{count:,} {'mistake' if count == 1 else 'mistakes'}.")
    say(f"No mistakes. Pipelines: {len(found.pipelines):,}. Targets: {', '.join(found.targets)}.")
