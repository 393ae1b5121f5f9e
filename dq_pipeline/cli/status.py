"""`dq status`."""

import click

from dq_pipeline.alerts.entries import entries
from dq_pipeline.alerts.status import COLUMNS
from dq_pipeline.cli.terminal import (
    json_option,
    print_json,
    print_table,
    project_options,
    say,
)
from dq_pipeline.orchestration.definitions import define
from dq_pipeline.orchestration.records import current_statuses
from dq_pipeline.project.project import Project

_PROBLEMS_SHOWN = 10


@click.command()
@click.argument("pipelines", nargs=-1)
@project_options
@json_option
def status(
    pipelines: tuple[str, ...], folder: str | None, target: str | None, as_json: bool
) -> None:
    """Say what is broken, since when, and who owns it, worst first.

    It reads Dagster's records, not the warehouse. Exits with 1 if a pipeline
    is broken, stopped or failing.

    \b
    Example:
      dq status --target prod
    """
    project, _ = define(Project.read(folder, target))
    statuses = current_statuses(project, pipelines)
    if as_json:
        print_json([status.as_json() for status in statuses])
    else:
        print_table(COLUMNS, (status.row() for status in statuses))
        for status in (status for status in statuses if status.problems):
            say(f"\n{status.pipeline}")
            found = entries(status.problems)
            shown = found if pipelines else found[:_PROBLEMS_SHOWN]
            lines = ((entry.severity, entry.subject, entry.lead.description) for entry in shown)
            print_table(("status", "what", "finding"), lines)
            if more := len(found) - len(shown):
                say(f"  … and {more:,} more: dq status {status.pipeline}")
    if any(problem.severity == "fail" for status in statuses for problem in status.problems):
        raise SystemExit(1)
