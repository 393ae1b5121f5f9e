"""How a project's pipelines read one another's tables."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from dq_pipeline.clean.settings import ValueList
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.state.records import Stage


class Place(NamedTuple):
    """A stage of a pipeline, or one of its views, which come after `judged`."""

    stage: Stage
    view: str | None = None


class OwnTable(NamedTuple):
    pipeline: Pipeline
    place: Place
    name: str


class Edge(NamedTuple):
    reader: Place
    table: OwnTable


class Lineage(NamedTuple):
    edges: dict[str, list[Edge]]
    """What each pipeline reads. A pipeline comes after the pipelines that it reads."""
    cycles: dict[str, list[str]]
    """For each pipeline, a warning about each edge that was left out because it closes a loop."""


def own_tables(pipelines: Mapping[str, Pipeline]) -> dict[str, OwnTable]:
    """Return the tables that the pipelines build, keyed by `name` and by `schema.name`."""
    tables, views = {}, {}
    for pipeline in pipelines.values():
        names = {Place("raw"): f"raw_{pipeline.name}"} if pipeline.source.files else {}
        if pipeline.publishes:
            names |= {Place("clean"): pipeline.name, Place("judged"): f"judged_{pipeline.name}"}
        for place, name in names.items():
            tables[name.lower()] = OwnTable(pipeline, place, name)
        names |= {Place("judged", view): view for view in pipeline.views}
        for place, name in names.items():
            table = OwnTable(pipeline, place, name)
            if pipeline.schema_name:
                tables[f"{pipeline.schema_name}.{name}".lower()] = table
            if place.view:  # Two pipelines may each have a view of one name.
                views[name.lower()] = None if name.lower() in views else table
    return {name: table for name, table in views.items() if table} | tables


def trace(pipelines: Mapping[str, Pipeline]) -> Lineage:
    tables = own_tables(pipelines)
    kept: dict[str, list[Edge]] = {name: [] for name in pipelines}
    cycles: dict[str, list[str]] = {name: [] for name in pipelines}

    def order() -> list[str]:
        graph = {name: [edge.table.pipeline.name for edge in edges] for name, edges in kept.items()}
        return list(TopologicalSorter(graph).static_order())

    for name, pipeline in pipelines.items():
        for reader, written in tables_read(pipeline):
            table = tables.get(written.lower())
            if table is None or table.pipeline is pipeline:
                continue
            kept[name].append(Edge(reader, table))
            try:
                order()
            except CycleError as error:
                kept[name].pop()
                cycles[name].append(
                    f"{' → '.join(error.args[1])} read each other's tables in a cycle, so {name} "
                    f"sees {table.name} as the run before left it."
                )
    return Lineage({name: kept[name] for name in order()}, cycles)


def tables_read(pipeline: Pipeline) -> Iterator[tuple[Place, str]]:
    yield from ((Place("raw"), table) for table in pipeline.source.tables_read)
    for rules in pipeline.columns.values():
        if isinstance(rules.values, ValueList) and rules.values.table:
            yield Place("clean"), rules.values.table
        yield from ((Place("clean"), lookup.table) for lookup in rules.lookups if lookup.table)
    for stage, checks in pipeline.checks_by_stage.items():
        for check in checks:
            yield from ((Place(stage), table) for table in check.tables_read(pipeline.dialect))
    for name, view in pipeline.views.items():
        yield from ((Place("judged", name), table) for table in view.tables(pipeline.dialect))
