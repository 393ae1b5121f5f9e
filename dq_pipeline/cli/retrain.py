"""`dq retrain`."""

import click

from dq_pipeline.cli.options import project_options
from dq_pipeline.cli.output import say
from dq_pipeline.project.project import Project
from dq_pipeline.run.builders import filling_of
from dq_pipeline.run.session import writing
from dq_pipeline.run.stages import decisions_imported


@click.command()
@click.argument("pipeline")
@project_options
def retrain(pipeline: str, folder: str | None, target: str | None) -> None:
    """Draw again the sample of known rows that the models learn from.

    It takes in the answers that people have given in the review queue.

    A column whose sample changes loses its certificate, and needs a new audit.

    \b
    Example:
      dq retrain orders && dq run orders
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    with writing(project, chosen) as session, decisions_imported(session):
        retrained = filling_of(session).retrain()
    if not retrained:
        say(f"No model of {pipeline} learns from its rows.")
    for one in retrained:
        outcome = f"Run `dq run {pipeline}` to use it." if one.has_changed else "It is the same."
        rows = f"{one.known:,} known rows"
        rows += f", with {one.decided:,} decided in review" if one.decided else ""
        say(f"{one.column}: a sample was drawn from {rows}. {outcome}")
        if one.has_changed and one.was_under_audit:
            say(
                f"Warning: the certificate of {one.column} lapses, with its audit. Its model "
                "values are withheld until a new audit has its labels.",
                err=True,
            )
