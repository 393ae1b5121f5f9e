"""Taking a change that dq reports as the new normal."""

from collections.abc import Callable, Iterator

from dq_pipeline.load.unloading import accept_shrinkages
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.project.steps import Steps, writing


def _dropped_tables(steps: Steps) -> Iterator[str]:
    if steps.pipeline.source.tables and (dropped := steps.table_set.dropped):
        steps.table_set.forget_dropped()
        yield from (f"dropped table '{name}'" for name in dropped)


def _changed_columns(steps: Steps) -> Iterator[str]:
    for origin in steps.origins:
        if origin.baseline and (changes := origin.changes_since(origin.baseline)):
            origin.adopt_shape()
            yield from (f"{origin.label}: {change}" for change in changes)


def _shrunken_deliveries(steps: Steps) -> Iterator[str]:
    if steps.pipeline.source.files:
        yield from accept_shrinkages(steps.store, steps.pipeline.source)


# Each records what it accepts, and describes it.
_ACCEPTORS: list[Callable[[Steps], Iterator[str]]] = [
    _dropped_tables,
    _changed_columns,
    _shrunken_deliveries,
]


def accept_changes(project: Project, pipeline: Pipeline) -> list[str]:
    with writing(project, pipeline) as steps:
        accepted = [change for acceptor in _ACCEPTORS for change in acceptor(steps)]
        steps.remember_noticed()
    return accepted
