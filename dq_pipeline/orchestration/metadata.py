"""What Dagster shows of a table. Cells go in as table values, never as Markdown."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from math import ceil
from typing import Any

import dagster as dg
from sqlglot import exp

from dq_pipeline.checks import history
from dq_pipeline.checks.evaluate import CELL_LENGTH, COLUMNS_SHOWN, ROWS_SHOWN, shown_cell
from dq_pipeline.checks.result import NEEDS_ATTENTION
from dq_pipeline.checks.sensitive import masked, mentions
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.clean.settings import RepairRules
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.fill.grade import Grade
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.orchestration.keys import Keys
from dq_pipeline.placeholders.stage import PLACEHOLDERS, Placeholder, ScanBuild
from dq_pipeline.project.lineage import Place, own_tables
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.publications import Cause, Publication
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.report.charts import bar_chart
from dq_pipeline.review.items import review_url
from dq_pipeline.run.results import HOLDS_SHOWN, StageResult
from dq_pipeline.run.session import Session
from dq_pipeline.run.stages import RunStep
from dq_pipeline.state.records import Build, Stage, code_version
from dq_pipeline.warehouse.sql import Relation

_RECORDS: dict[Stage, type[Build]] = {
    "clean": CleanBuild,
    "scan": ScanBuild,
    "fills": FillsBuild,
    "judged": JudgedBuild,
}
_ONLY_DESCRIBES = {"description", "owner", "schedule", "keep_history"}
_PROVENANCE = re.compile(r"(.+)_(source|model|prompt_hash|judge_score|typed)")


def owners_of(written: str | None) -> list[str]:
    """Dagster takes an e-mail address, or else a team's name."""
    owner = (written or "").strip()
    if address := re.search(r"[\w.%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}\b", owner, re.ASCII):
        return [address[0]]
    team = owner.removeprefix("team:").strip()
    return [f"team:{team}"] if team else []


def code_version_of(project: Project, pipeline: Pipeline, stage: Stage | None) -> str:
    """Return a version that changes with dq and with the asset's settings and checks."""
    checks = pipeline.checks_by_stage[stage] if stage else []
    if stage == "judged":
        checks = [*checks, *(check for check in pipeline.all_checks if check.quarantines)]
    if stage == "raw":
        settings = pipeline.model_dump(include={"source", "partitions", "timezone"})
    else:
        columns = {"__all__": {"checks", "description"}}
        settings = pipeline.model_dump(
            exclude=dict.fromkeys([*_ONLY_DESCRIBES, "checks"], True) | {"columns": columns},
            warnings=False,
        )
    target = project.target
    used = (*target.filler, *target.judge) if stage == "fills" else ()
    models = [part for model in used for part in (model.label, *model.plugin_method())]
    return fingerprint(code_version(), settings, models, [check.signature() for check in checks])[
        :16
    ]


def data_version_of(session: Session, stage: Stage | None) -> dg.DataVersion | None:
    """Return a version that stays the same over runs that leave the table as it is."""
    if stage == "raw" and (source := session.source).deliveries.events:
        held = list(source.deliveries.held())
        return dg.DataVersion(fingerprint(source.edition, source.version, held)[:16])
    if stage in _RECORDS and (built := _RECORDS[stage].last(session.store)):
        return dg.DataVersion(fingerprint(built.lineage, built.version)[:16])
    return None


def clean_lineage(session: Session, built: CleanBuild) -> dg.TableColumnLineage:
    project, pipeline, raw = session.project, session.pipeline, session.source.raw().rows.columns
    key, tables = Keys.of(project, pipeline).raw, own_tables(project.pipelines)

    def read_for(name: str) -> Iterator[dg.TableColumnDep]:
        for column, rules in _repaired_from(pipeline, name).items():
            headers = (find_name(header, raw) for header in (column, *rules.also_named))
            yield from (dg.TableColumnDep(key, header) for header in headers if header)
            for lookup in rules.lookups:
                table = tables.get((lookup.table or "").lower())
                if table and table.pipeline is not pipeline:
                    asset = Keys.of(project, table.pipeline).of_place(table.place)
                    yield dg.TableColumnDep(asset, lookup.column or column)

    return _lineage(
        {name: [*read_for(name)] or [*read_for(_base_column(name))] for name in built.columns}
    )


def _repaired_from(pipeline: Pipeline, name: str) -> dict[str, RepairRules]:
    """Return the column and every column that cleaning reads for it, directly or not."""
    columns, waiting = dict[str, RepairRules](), [name]
    while waiting:
        written = waiting.pop()
        column = find_name(written, pipeline.columns) or written
        if column not in columns:
            rules = columns[column] = pipeline.columns.get(column) or RepairRules()
            read = [name_read for _, name_read in rules.names_read(pipeline.dialect)]
            for later in _read_to_publish(rules):
                read.remove(later)
            waiting += read
    return columns


def _read_to_publish(rules: RepairRules | None) -> list[str]:
    """Return the columns that models and defaults read, which they do after cleaning."""
    return [*rules.fill.sources, *rules.fill.by] if rules and rules.fill else []


def published_lineage(session: Session, built: JudgedBuild) -> dg.TableColumnLineage:
    keys = Keys.of(session.project, session.pipeline)
    clean, deps = CleanBuild.required(session.store).columns, {}
    for name in built.columns:
        read = [name if name in clean else _base_column(name)]
        read += _read_to_publish(session.pipeline.columns.get(name))
        deps[name] = [
            dg.TableColumnDep(keys.clean, found)
            for name_read in read
            if (found := find_name(name_read, clean))
        ]
        if name in session.pipeline.open_columns:
            deps[name].append(dg.TableColumnDep(keys.fills, "value"))
    return _lineage(deps)


def _base_column(name: str) -> str:
    """Return `city` for a provenance column such as `city_source`, and else the name itself."""
    match = _PROVENANCE.fullmatch(name)
    return match[1] if match else name


def _lineage(deps: dict[str, list[dg.TableColumnDep]]) -> dg.TableColumnLineage:
    return dg.TableColumnLineage(
        {name: list(dict.fromkeys(read)) for name, read in deps.items() if read}
    )


Metadata = dict[str, Any]


def table_of(
    names: Sequence[str], rows: Iterable[Sequence[Any]], cell_length: int = CELL_LENGTH
) -> dg.TableMetadataValue:
    shown = list(names)[:COLUMNS_SHOWN]
    cells = ([shown_cell(cell, cell_length) for cell in row] for row in rows)
    records = [dg.TableRecord(dict(zip(shown, row, strict=False))) for row in cells]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in shown]))


def table_metadata(session: Session, table: Relation, preview: dg.TableMetadataValue) -> Metadata:
    store, listed = session.store, session.pipeline.columns
    columns = [
        dg.TableColumn(name, kind, listed[name].description if name in listed else None)
        for name, kind in table.columns.items()
    ]
    is_stored = isinstance(table.source, exp.Table)
    row_count = store.count(table.label) if is_stored else store.warehouse.count(table.source)
    return {
        "dagster/table_name": f"{store.schema}.{table.label}",
        "dagster/row_count": row_count,
        "dagster/column_schema": dg.TableSchema(columns),
        "preview": preview,
    }


def _first_rows(
    session: Session, table: Relation, hidden: Collection[str]
) -> dg.TableMetadataValue:
    # The row's id is wide and tells a reader less than the file and line beside it.
    shown = [name for name in table.columns if name.lower() != "_row"][:COLUMNS_SHOWN]
    warehouse = session.store.warehouse
    hidden = {*hidden, *(name_key(warehouse.stored_name(name)) for name in hidden)}
    return table_of(shown, masked(shown, warehouse.first_rows(table, shown, ROWS_SHOWN), hidden))


def cost_metadata(session: Session) -> dict[str, Any]:
    """Return the bytes that the step has scanned so far, if the engine reports them."""
    scanned = session.store.warehouse.scanned()
    return {} if scanned is None else {"bytes_scanned": scanned}


def last_materialization(
    instance: dg.DagsterInstance, key: dg.AssetKey
) -> dg.AssetMaterialization | None:
    event = instance.get_latest_materialization_event(key)
    return event.asset_materialization if event else None


def code_block(text: str, language: str = "") -> dg.MarkdownMetadataValue:
    fence = "```"
    while fence in text:
        fence += "`"
    return dg.MetadataValue.md(f"{fence}{language}\n{text}\n{fence}")


_CAUSES_SHOWN, _CAUSE_LENGTH = 100, 500
_QUOTING_COLUMNS = ("input_text", "within_value", "value", "rival", "judge_reason", "error")


def asset_metadata(session: Session, step: RunStep | Place, result: StageResult) -> Metadata:
    """What the page of a built asset shows."""
    if step == "results":
        return latest_results(session)
    metadata: Metadata = result.counts | {
        name: "\n".join(lines) for name, lines in result.notes.items()
    }
    built = result.build
    if result.table:
        metadata |= table_metadata(session, result.table, _preview(session, step, result.table))
    elif session.pipeline.publishes:
        metadata["dagster/row_count"] = session.source.totals().loaded
    if step in ("scan", "fills"):
        metadata["review"] = dg.MetadataValue.url(review_url(session.pipeline.name))
    if step in ("clean", "fills", "judged"):
        metadata["rebuilt"] = result.is_new
    if result.why_rebuilt:
        metadata["rebuilt_whole"] = result.why_rebuilt
    if isinstance(built, CleanBuild):
        metadata["dagster/column_lineage"] = clean_lineage(session, built)
    if isinstance(built, JudgedBuild):
        metadata["dagster/column_lineage"] = published_lineage(session, built)
        publication = result.publication or Publication()
        metadata |= publication.figures
        if causes := list(publication.causes())[:_CAUSES_SHOWN]:
            metadata["causes"] = table_of(Cause._fields, causes, _CAUSE_LENGTH)
        if built.sources:
            metadata["cells"] = table_of(("column", "source", "cells"), built.sources)
        if built.reasons:
            metadata["quarantine_reasons"] = table_of(("reason", "rows"), built.reasons)
        if result.holds:
            metadata["held"] = "\n".join(map(str, result.holds[:HOLDS_SHOWN]))
    figures = (
        (f"{grade.name}/{n}", v) for grade in result.grades for n, v in _grade_figures(grade)
    )
    return metadata | {name: value for name, value in figures if value is not None}


def _preview(session: Session, step: RunStep | Place, table: Relation) -> dg.TableMetadataValue:
    pipeline = session.pipeline
    hidden: Collection[str] = pipeline.sensitive_names
    if step == "scan":
        return table_of(Placeholder._fields[:-1], session.store.read(PLACEHOLDERS)[:100])
    if step == "fills":
        is_sensitive = not set(pipeline.open_columns).isdisjoint(pipeline.unreviewable)
        hidden = _QUOTING_COLUMNS if is_sensitive else ()
    # A view's query, or that of a view that it reads, may give a sensitive cell any name.
    if isinstance(step, Place) and mentions(
        (view.query for view in pipeline.views.values()), hidden
    ):
        hidden = frozenset(map(name_key, table.columns))
    return _first_rows(session, table, hidden)


def latest_results(session: Session) -> Metadata:
    """Each check's last evaluation, worst first."""
    names = {check.name for check in session.pipeline.all_checks}
    latest = [row for row in history.latest(session.store) if row.check_name in names]
    latest.sort(key=lambda row: NEEDS_ATTENTION.index(row.status))
    rows = []
    for row in latest[:200]:
        group = ", ".join(filter(None, [row.partition, row.group_value])) or None
        rows.append((row.check_name, group, row.status, row.message))
    counts = dict.fromkeys(NEEDS_ATTENTION, 0) | Counter(row.status for row in latest)
    table = session.store.relation(history.HISTORY.name, history.HISTORY.columns)
    preview = table_of(("check", "group", "status", "finding"), rows)
    return table_metadata(session, table, preview) | counts


_BARS = 12


def _grade_figures(grade: Grade) -> Iterator[tuple[str, Any]]:
    yield "share_filled", grade.share_filled
    yield "audit_labels", grade.labels
    yield "audit_open", grade.open_items
    yield "certified_threshold", grade.outcome.threshold
    yield "precision", grade.precision
    yield "precision_lower_bound", grade.lower_bound
    yield "agreement", grade.agreement
    if grade.labels:
        yield "confusion", table_of(("draws", "right", "wrong"), grade.matrix())
    if grade.curve:
        shown = grade.curve[:: -ceil(len(grade.curve) / _BARS)][::-1]
        chart = bar_chart(
            "Precision (%) against coverage, by threshold",
            [f"{point.coverage:.0%} at ≥ {point.threshold:.6g}" for point in shown],
            [round(point.precision * 100, 1) for point in shown],
        )
        yield "precision_by_coverage", dg.MetadataValue.md(chart.markdown())
