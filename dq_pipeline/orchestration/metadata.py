"""What Dagster shows of a table. Cells go in as table values, never as Markdown."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from math import ceil
from typing import Any

import dagster as dg
from sqlglot import exp

from dq_pipeline.checks import history
from dq_pipeline.checks.examples import CELL_LENGTH, COLUMNS_SHOWN, ROWS_SHOWN, shown_cell
from dq_pipeline.checks.result import NEEDS_ATTENTION
from dq_pipeline.checks.sensitive import masked, mentions
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.config.names import name_key
from dq_pipeline.orchestration.provenance import clean_lineage, published_lineage
from dq_pipeline.project.lineage import Place
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.repair.grade import Grade
from dq_pipeline.repair.placeholders.stage import PLACEHOLDERS, Placeholder
from dq_pipeline.review.address import review_url
from dq_pipeline.run.results import HOLDS_SHOWN, StageResult
from dq_pipeline.run.session import Session
from dq_pipeline.run.stages import RunStep
from dq_pipeline.tools.charts import bar_chart
from dq_pipeline.warehouse.sql import Relation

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
        is_sensitive = not set(pipeline.repaired_columns).isdisjoint(pipeline.unreviewable)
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
