"""`dq report`."""

import time
from pathlib import Path

import click

from dq_pipeline.cli.terminal import (
    OUTPUT_FILE,
    project_options,
    say,
)
from dq_pipeline.config.errors import DqError
from dq_pipeline.orchestration.definitions import define
from dq_pipeline.orchestration.records import current_statuses
from dq_pipeline.project.project import Project
from dq_pipeline.report.ci import write_output
from dq_pipeline.report.page import page, sections


@click.command()
@click.argument("pipelines", nargs=-1)
@click.option("--out", metavar="FILE", type=OUTPUT_FILE, required=True, help="The HTML file.")
@project_options
def report(pipelines: tuple[str, ...], out: Path, folder: str | None, target: str | None) -> None:
    """Write one HTML page for people who have no Dagster login.

    It shows each pipeline's status, failing rows, trends and repairs, and
    changes no table. Exits with 0 whatever the checks found.

    \b
    Example:
      dq report orders --out orders.html
    \f
    It exits with 1 if a pipeline's results could not be read. The page shows each check that does
    not pass, with its 5 worst partitions or groups; up to 12 charts of a check's last 120 results,
    with today's limits and an `anomaly` band estimated from the points shown; 5 rows and 8 columns
    for each of the 20 worst checks, from the table as it stands now; the row balance; and the
    repairs, with their audited precision if they have one.
    """
    project, _ = define(Project.read(folder, target))
    parts = sections(project, current_statuses(project, pipelines))
    write_output(out, page(project, parts, time.time()))
    say(f"Wrote {out}")
    if errors := [
        f"{section.status.pipeline}: {section.error}" for section in parts if section.error
    ]:
        raise DqError("\n".join(["The report lacks results that could not be read.", *errors]))
