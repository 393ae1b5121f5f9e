"""`dq unload`."""

import click

from dq_pipeline.cli.options import project_options
from dq_pipeline.cli.output import say
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.project.project import Project
from dq_pipeline.run.session import writing
from dq_pipeline.sources.unloading import unload_file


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
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    if not chosen.source.files:
        raise ConfigError(f"{pipeline} does not load files.")
    with writing(project, chosen) as session:
        name, rows = unload_file(session.store, chosen.source, file, undo=undo)
        session.store.state.remember()
    outcome = "count again" if undo else "are superseded"
    say(f"The {rows:,} rows of {name} {outcome}. Run `dq run {pipeline}` to publish that.")
