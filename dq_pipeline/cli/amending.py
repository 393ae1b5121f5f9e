"""Commands that change what the next run does."""

import click

from dq_pipeline.cli.terminal import json_option, print_json, project_options, run_command, say
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.project.project import Project
from dq_pipeline.run.accept import accept_changes, release
from dq_pipeline.run.builders import filling_of
from dq_pipeline.run.session import writing
from dq_pipeline.run.stages import decisions_imported
from dq_pipeline.sources.retention import unload_file


@click.command()
@click.argument("pipeline")
@click.argument("files", nargs=-1)
@project_options
@json_option
def accept(
    pipeline: str, files: tuple[str, ...], folder: str | None, target: str | None, as_json: bool
) -> None:
    """Take the source's changes as intended, so that they stop failing.

    Lists what it accepts: changed columns, dropped tables, shrunken deliveries,
    and the published rows that an edit or an upgrade withdraws.
    With FILES, or partitions' keys, it releases those that are held instead.
    A partition that has failed with nothing to hold stops counting as a problem.

    \b
    Example:
      dq accept orders && dq run orders
      dq accept orders orders_2026-03-02.csv
    \f
    It also accepts an empty source, a group of a check that has gone missing, and rows that dq's
    own tables have lost.
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    if files and chosen.partitions:
        from dq_pipeline.orchestration.run import accept_partitions

        accepted = accept_partitions(project, chosen, files)
    else:
        accepted = release(project, chosen, files) if files else accept_changes(project, chosen)
    if as_json:
        print_json([{"pipeline": chosen.name, "accepted": change} for change in accepted])
    else:
        lines = [f"Accepted: {change}" for change in accepted]
        command = run_command(pipeline, folder, target)
        lines += [f"The next run takes that in. To start one: {command}"] if lines else []
        say("\n".join(lines) or f"{chosen.name} has nothing to accept.")


@click.command()
@click.argument("pipeline")
@click.argument("file")
@click.option("--undo", is_flag=True, help="Make the delivery count again.")
@project_options
def unload(pipeline: str, file: str, undo: bool, folder: str | None, target: str | None) -> None:
    """Mark a file's latest delivery as superseded. Its rows stay in raw.

    \b
    Example:
      dq unload orders incoming/orders.csv && dq run orders
    \f
    The file's previous delivery then counts again.
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    if not chosen.source.files:
        raise ConfigError(f"{pipeline} does not load files.")
    with writing(project, chosen) as session:
        name, rows = unload_file(session.store, chosen.source, file, undo=undo)
        session.store.state.remember()
    outcome = "count again" if undo else "are superseded"
    command = run_command(pipeline, folder, target)
    say(f"The {rows:,} rows of {name} {outcome}. Run `{command}` to publish that.")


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
    command = run_command(pipeline, folder, target)
    for sample in retrained:
        outcome = f"Run `{command}` to use it." if sample.has_changed else "It is the same."
        rows = f"{sample.known:,} known rows"
        rows += f", with {sample.decided:,} decided in review" if sample.decided else ""
        say(f"{sample.column}: a sample was drawn from {rows}. {outcome}")
        if sample.has_changed and sample.was_under_audit:
            say(
                f"Warning: the certificate of {sample.column} lapses, with its audit. Its model "
                "values are withheld until a new audit has its labels.",
                err=True,
            )
