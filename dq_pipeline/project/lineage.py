"""How a project's pipelines read one another's tables."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from dq_pipeline.clean.settings import ValueList
from dq_pipeline.project.pipeline import Pipeline, Step


class OwnTable(NamedTuple):
    pipeline: Pipeline
    step: Step
    name: str


class Edge(NamedTuple):
    step: Step
    """The step that reads the table."""
    table: OwnTable


def own_tables(pipelines: Mapping[str, Pipeline]) -> dict[str, OwnTable]:
    """By each way to write them that is the same on every target: `name` and `schema.name`."""
    tables = {}
    for pipeline in pipelines.values():
        names: dict[Step, str] = {"raw": f"raw_{pipeline.name}"} if pipeline.source.files else {}
        if pipeline.publishes:
            names |= {"clean": pipeline.name, "judged": f"judged_{pipeline.name}"}
        for step, name in names.items():
            for written in (name, f"{pipeline.schema_name}.{name}")[
                : 1 + bool(pipeline.schema_name)
            ]:
                tables[written.lower()] = OwnTable(pipeline, step, name)
    return tables


def edges(pipelines: Mapping[str, Pipeline]) -> dict[str, list[Edge]]:
    """By pipeline, each after those that it reads. An edge that would close a loop is left out."""
    tables = own_tables(pipelines)
    kept: dict[str, list[Edge]] = {name: [] for name in pipelines}

    def order() -> list[str]:
        graph = {name: [edge.table.pipeline.name for edge in own] for name, own in kept.items()}
        return list(TopologicalSorter(graph).static_order())

    for name, pipeline in pipelines.items():
        for step, written in _tables_read(pipeline):
            if table := tables.get(written.lower()):
                kept[name].append(Edge(step, table))
                try:
                    order()
                except CycleError:
                    kept[name].pop()
    return {name: kept[name] for name in order()}


def _tables_read(pipeline: Pipeline) -> Iterator[tuple[Step, str]]:
    if pipeline.source.table:
        yield "raw", pipeline.source.table
    for rules in pipeline.columns.values():
        if isinstance(rules.values, ValueList) and rules.values.table:
            yield "clean", rules.values.table
    for step, checks in pipeline.checks_by_step.items():
        yield from ((step, table) for check in checks for table in check.other_tables)
