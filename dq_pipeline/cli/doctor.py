"""`dq doctor`."""

from itertools import chain

import click

from dq_pipeline.cli.terminal import json_option, print_json, project_options, say
from dq_pipeline.doctor.trials import bug_report, examine, try_destinations
from dq_pipeline.project.project import Project


@click.command()
@click.option("--alert", is_flag=True, help="Send a test alert to every destination.")
@project_options
@json_option
def doctor(alert: bool, folder: str | None, target: str | None, as_json: bool) -> None:
    """Try the target's warehouse, models and alerts. It works in scratch schemas, then drops them.

    \b
    Example:
      dq doctor --target prod --alert
    \f
    It runs a load, every type of check, a publish, a partition, an incremental publish and a
    lookup, compares them with known answers, and asks each model one question. It lists the
    plug-ins with their versions, and ends with a report to paste into a bug report. It exits with 1
    if a trial fails.

    `--alert` also calls the heartbeat. On PagerDuty, the test opens an incident and resolves it.
    """
    project = Project.load(folder, target)
    trials = []
    for trial in chain(examine(project), try_destinations(project, send=alert)):
        trials.append(trial)
        detail = f": {trial.detail}" if trial.detail else ""
        say(f"{'ok  ' if trial.ok else 'FAIL'}  {trial.name}{detail}", err=as_json)
    if as_json:
        print_json([trial._asdict() for trial in trials])
    else:
        say(f"\nFor a bug report, free of secrets:\n{bug_report(project, trials)}")
    project.raise_if_broken()
    if not all(trial.ok for trial in trials):
        raise SystemExit(1)
