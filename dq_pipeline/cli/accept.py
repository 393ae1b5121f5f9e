"""`dq accept`."""

import click

from dq_pipeline.cli.options import json_option, project_options
from dq_pipeline.cli.output import print_json, say
from dq_pipeline.project.project import Project
from dq_pipeline.run.accept import accept_changes, release


@click.command()
@click.argument("pipeline")
@click.argument("files", nargs=-1)
@project_options
@json_option
def accept(
    pipeline: str, files: tuple[str, ...], folder: str | None, target: str | None, as_json: bool
) -> None:
    """Take the source's changes as intended, so that they stop failing.

    Lists what it accepts: changed columns, dropped tables and shrunken deliveries.
    With FILES, or partitions' keys, it releases those that are held instead.
    A partition that has failed with nothing to hold stops counting as a problem.

    \b
    Example:
      dq accept orders && dq run orders
      dq accept orders orders_2026-03-02.csv
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    if files and chosen.partitions:
        from dq_pipeline.orchestration.accept import accept_partitions  # Dagster is slow to import.

        accepted = accept_partitions(project, chosen, files)
    else:
        accepted = release(project, chosen, files) if files else accept_changes(project, chosen)
    if as_json:
        print_json([{"pipeline": chosen.name, "accepted": change} for change in accepted])
    else:
        lines = [f"Accepted: {change}" for change in accepted]
        say("\n".join(lines) or f"{chosen.name} has nothing to accept.")
