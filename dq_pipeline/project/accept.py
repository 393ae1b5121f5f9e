"""Taking a change that dq reports as the new normal."""

from collections.abc import Callable, Iterator
from uuid import uuid4

from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.project.steps import Steps


def _dropped_tables(steps: Steps) -> Iterator[str]:
    if steps.pipeline.source.tables and (dropped := steps.table_set.dropped):
        steps.table_set.forget_dropped()
        yield from (f"dropped table '{name}'" for name in dropped)


def _changed_columns(steps: Steps) -> Iterator[str]:
    for origin in steps.origins:
        if origin.baseline and (changes := origin.changes_since(origin.baseline)):
            origin.adopt_shape()
            yield from (f"{origin.label}: {change}" for change in changes)


# Each puts what it accepts in `steps.noticed`, and describes it.
_ACCEPTORS: list[Callable[[Steps], Iterator[str]]] = [_dropped_tables, _changed_columns]


def accept_changes(project: Project, pipeline: Pipeline) -> list[str]:
    """What was accepted, all in one write."""
    settings, tags = project.target.warehouse, {"pipeline": pipeline.name}
    with settings.open(tags).hold(project.schema_of(pipeline)), settings.open(tags) as warehouse:
        steps = Steps(project, pipeline, warehouse, f"accept-{uuid4()}")
        accepted = [change for acceptor in _ACCEPTORS for change in acceptor(steps)]
        steps.remember_noticed()
    return accepted
