"""`dq doctor`."""

import click

from dq_pipeline.cli.options import json_option, project_options
from dq_pipeline.cli.output import print_json, say
from dq_pipeline.project.doctor import examine
from dq_pipeline.project.project import Project


@click.command()
@project_options
@json_option
def doctor(folder: str | None, target: str | None, as_json: bool) -> None:
    """Try the target's warehouse and models, in a scratch schema that is then dropped.

    \b
    Example:
      dq doctor --target prod
    """
    trials = []
    for trial in examine(Project.load(folder, target)):
        trials.append(trial)
        detail = f": {trial.detail}" if trial.detail else ""
        say(f"{'ok  ' if trial.ok else 'FAIL'}  {trial.name}{detail}", err=as_json)
    if as_json:
        print_json([trial._asdict() for trial in trials])
    if not all(trial.ok for trial in trials):
        raise SystemExit(1)
