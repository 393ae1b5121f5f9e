"""One page for a whole project. It is made from Dagster's own records, and opens no warehouse."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg

from dq_pipeline.alerts.entries import entries
from dq_pipeline.alerts.status import COLUMNS, PipelineStatus
from dq_pipeline.checks.limits import Format, byte_size, figure, percent, utc_time
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.orchestration.alert_sensors import recent_alerts
from dq_pipeline.orchestration.keys import Keys
from dq_pipeline.orchestration.metadata import Metadata, last_materialization, table_of
from dq_pipeline.orchestration.records import COMMAND_TAG, EventLogRecords
from dq_pipeline.project.project import Project
from dq_pipeline.report.charts import bar_chart

OVERVIEW = dg.AssetSpec(
    "dq_overview",
    description="What is broken, since when, and who owns it. Renewed after each run.",
    group_name="dq_overview",
)
_SHOWN, _ENTRIES_SHOWN = 15, 3
_PROBLEMS_SHOWN = 50


class _Chart(NamedTuple):
    title: str
    bars: Sequence[tuple[str, float]]
    shown: Format = figure


def overview_sensor(read_project: Callable[[], Project]) -> dg.SensorDefinition:
    @dg.sensor(
        name="dq_overview",
        description="Renews the overview when a pipeline's state changes or an alert is sent.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=60,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            project = read_project()
        except ConfigError as error:
            metadata = {"summary": f"No run can start: {error}"}
            page = dg.AssetMaterialization(OVERVIEW.key, metadata=metadata)
            return _if_new(context, str(error), lambda: page)
        records = EventLogRecords(context.instance, project)
        rows = [status.as_json() for status in records.statuses(time.time())]
        facts = rows, recent_alerts(records)[:1]
        return _if_new(context, facts, lambda: overview(project, context.instance))

    return sensor


def overview(
    project: Project, instance: dg.DagsterInstance, tags: Mapping[str, str] | None = None
) -> dg.AssetMaterialization:
    records = EventLogRecords(instance, project)
    rows = records.statuses(time.time())
    problems = [(status.pipeline, problem) for status in rows for problem in status.problems]
    checks = [(name, problem) for name, problem in problems if problem.check]
    causes = [(s.pipeline, e) for s in rows for e in entries(s.problems) if e.lead.check]
    causes.sort(key=lambda pair: (not pair[1].lead.is_error, pair[1].severity))
    others = [(name, problem) for name, problem in problems if not problem.check]
    charts = {name: chart for name, chart in _charts(records, rows).items() if chart.bars}
    drawn = (
        bar_chart(title, [label for label, _ in bars], [value for _, value in bars], shown)
        for title, bars, shown in charts.values()
    )
    states = Counter(status.state for status in rows)
    metadata: Metadata = {
        "summary": f"{project.target_name}: {', '.join(f'{n} {s}' for s, n in states.items())}",
        # In an ordinary window Dagster has room for one column, which it wraps.
        "in_short": table_of(["state"], zip(_in_short(rows)), cell_length=1_000),
        "pipelines": table_of(COLUMNS, (status.row() for status in rows)),
        "failures": table_of(
            ("pipeline", "what", "since", "why"),
            (
                (name, p.subject, utc_time(p.since), p.finding)
                for name, p in others[:_PROBLEMS_SHOWN]
            ),
            cell_length=1_000,
        ),
        "checks_not_passing": len({(name, problem.check) for name, problem in checks}),
        "worst_checks": table_of(
            ("pipeline", "check", "status", "finding"),
            (
                (name, e.subject, "error" if e.lead.is_error else e.severity, e.lead.description)
                for name, e in causes[:_PROBLEMS_SHOWN]
            ),
        ),
        "recent_alerts": table_of(("sent (UTC)", "destination", "alert"), recent_alerts(records)),
        "charts": dg.MetadataValue.md("\n\n".join(chart.markdown() for chart in drawn)),
        **{
            name: table_of(("of", title), ((label, shown(value)) for label, value in bars))
            for name, (title, bars, shown) in charts.items()
        },
        "all_bytes_scanned": sum(status.health.bytes_scanned for status in rows),
        "all_tokens": sum(status.health.tokens for status in rows),
    }
    return dg.AssetMaterialization(OVERVIEW.key, metadata=metadata, tags=tags)


def _in_short(statuses: Sequence[PipelineStatus]) -> Iterator[str]:
    for status in statuses:
        name, state, *cells = status.row()
        said = (f"{title}: {cell}" for title, cell in zip(COLUMNS[2:], cells, strict=True) if cell)
        yield "; ".join([f"{name}: {state}", *said])
        for entry in entries(status.problems)[:_ENTRIES_SHOWN]:
            yield f"↳ {entry.subject}: {entry.lead.description}"


def _if_new(
    context: dg.SensorEvaluationContext, facts: object, page: Callable[[], dg.AssetMaterialization]
) -> dg.SensorResult | dg.SkipReason:
    last = last_materialization(context.instance, OVERVIEW.key)
    tags = last.tags if last else None
    # A command may have drawn it for another target, or from other files.
    if (seen := fingerprint(facts)) == context.cursor and COMMAND_TAG not in (tags or {}):
        return dg.SkipReason("Nothing has happened since.")
    return dg.SensorResult(asset_events=[page()], cursor=seen)


def _charts(records: EventLogRecords, statuses: Sequence[PipelineStatus]) -> dict[str, _Chart]:
    quarantine, cells = Counter[str](), Counter[str]()
    for name, pipeline in records.project.pipelines.items():
        key = Keys.of(records.project, pipeline).published
        published = last_materialization(records.instance, key) if pipeline.publishes else None
        for reason, rows in _rows(published, "quarantine_reasons"):
            quarantine[f"{name}: {reason}"] += int(rows)
        for _, source, count in _rows(published, "cells"):
            cells[source] += int(count)
    scanned = Counter({s.pipeline: s.health.bytes_scanned for s in statuses})
    tokens = Counter({s.pipeline: s.health.tokens for s in statuses})
    return {
        "pass_rate": _Chart("Checks that pass", list(_pass_rates(statuses))[:_SHOWN], percent),
        "quarantine": _Chart("Quarantined rows, by reason", _largest(quarantine)),
        "cells": _Chart("Cells of repaired columns, by source", _largest(cells)),
        "bytes_scanned": _Chart("Scanned in the last run", _largest(scanned), byte_size),
        "tokens": _Chart("Tokens in the last run", _largest(tokens)),
    }


def _pass_rates(statuses: Sequence[PipelineStatus]) -> Iterator[tuple[str, float]]:
    """Count every other problem as a failing check, so that 100% means that all is well."""
    for status in statuses:
        wrong = {problem.check or problem.subject for problem in status.problems}
        if judged := wrong | set(status.health.judged):
            yield status.pipeline, 1 - len(wrong) / len(judged)


def _largest(counts: Counter[str]) -> list[tuple[str, int]]:
    return (+counts).most_common(_SHOWN)


def _rows(event: dg.AssetMaterialization | None, name: str) -> list[list[Any]]:
    table = event.metadata.get(name) if event else None
    if not isinstance(table, dg.TableMetadataValue):
        return []
    return [
        [record.data[column.name] for column in table.schema.columns] for record in table.records
    ]
