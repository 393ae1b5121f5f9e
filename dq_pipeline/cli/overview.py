"""Commands that show how a whole project stands."""

import os
import signal
import sys
import time
from pathlib import Path

import click

from dq_pipeline.alerts.entries import entries
from dq_pipeline.alerts.status import COLUMNS
from dq_pipeline.cli.terminal import (
    OUTPUT_FILE,
    folder_option,
    json_option,
    print_json,
    print_table,
    project_options,
    say,
)
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.orchestration.definitions import define
from dq_pipeline.orchestration.run import current_statuses, dagster_home
from dq_pipeline.orchestration.validation import validate_project
from dq_pipeline.project.project import Project
from dq_pipeline.report.ci import write_output
from dq_pipeline.report.page import page, sections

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
    """
    project, _ = define(Project.read(folder, target))
    parts = sections(project, current_statuses(project, pipelines))
    write_output(out, page(project, parts, time.time()))
    say(f"Wrote {out}")
    if errors := [
        f"{section.status.pipeline}: {section.error}" for section in parts if section.error
    ]:
        raise DqError("\n".join(["The report lacks results that could not be read.", *errors]))


@click.command()
@folder_option
@click.option("--target", metavar="NAME", help="Default: every target.")
def validate(folder: str | None, target: str | None) -> None:
    """Find the mistakes in dq.yaml and the pipeline files.

    It opens no warehouse, reads no data and needs no secret.
    Exits with 2 if there is a mistake.

    \b
    Example:
      dq validate
    """
    found = validate_project(folder, target)
    if found.unset_variables:
        say(f"Not set, so their values are not checked: {', '.join(found.unset_variables)}")
    for mistake in found.mistakes:
        say(mistake, err=True)
    if count := len(found.mistakes):
        raise ConfigError(f"{count:,} {'mistake' if count == 1 else 'mistakes'}.")
    say(f"No mistakes. Pipelines: {len(found.pipelines):,}. Targets: {', '.join(found.targets)}.")


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@project_options
def ui(port: int, folder: str | None, target: str | None) -> None:
    """Start Dagster's UI and daemon on this machine.

    \b
    Example:
      dq ui --port 3001
    """
    project = Project.read(folder, target)
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "DQ_PROJECT": str(project.folder),
        "DQ_TARGET": project.target_name,
        "DQ_UI_PORT": str(port),
    }
    command = [sys.executable, "-m", "dagster", "dev", "--module-name", "dq_pipeline.definitions"]
    command += ["--working-directory", str(project.folder)]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    # A script's `dq ui &` starts with SIGINT ignored, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, command, environment)
