"""Scanning a command's SOURCE for placeholders. Nothing is written to a project's warehouse."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from dq_pipeline.clean.decisions import PLACEHOLDER
from dq_pipeline.clean.reader import is_listed
from dq_pipeline.clean.reference import read_references
from dq_pipeline.models.cache import CachedModel
from dq_pipeline.placeholders.census import ScanFinding
from dq_pipeline.placeholders.second_opinion import SecondOpinion
from dq_pipeline.placeholders.stage import Scanner, scan_values
from dq_pipeline.placeholders.values import values_in
from dq_pipeline.project.project import Project
from dq_pipeline.sources.kinds import open_rows
from dq_pipeline.state.store import Store
from dq_pipeline.survey.source import OpenSource
from dq_pipeline.warehouse.duckdb import DuckDBSettings
from dq_pipeline.warehouse.sql import column, null_where, select


def scan_source(source: OpenSource, opinion: SecondOpinion | None = None) -> list[ScanFinding]:
    """Find placeholders. For a pipeline, list its open findings and those people confirmed."""
    store, pipeline = source.store, source.pipeline
    if pipeline is None:
        return scan_values(store.warehouse, values_in(source.rows), opinion=opinion)
    rows, references = open_rows(store, pipeline.source), read_references(store, pipeline)
    scanning = Scanner(store, pipeline, rows, references, opinion, pipeline.sensitive)
    confirmed = (
        ScanFinding(name, value, count, PLACEHOLDER, f"A person confirmed it ({reason}).", {})
        for name, value, count, _, reason, _ in scanning.confirmed()
        if count
    )
    return [*scanning.open_findings(), *confirmed]


@contextmanager
def second_opinion(project: Project | None) -> Iterator[SecondOpinion | None]:
    """The target's chat model, if it has one, with its answers kept in the project's folder."""
    if not project or not (chat := project.target.chat_model):
        yield None
        return
    cache = DuckDBSettings(type="duckdb", path=project.state_folder / "scan.duckdb")
    settings = project.target.warehouse
    with ExitStack() as opened:
        answers = Store(opened.enter_context(cache.open({})), "main", "scan", "")
        home = Store(opened.enter_context(settings.open({})), settings.schema_for(None), "", "")
        yield SecondOpinion(CachedModel(chat, answers, home), project.prompts)


def without_placeholders(source: OpenSource, findings: list[ScanFinding]) -> OpenSource:
    """The rows as they would be with these values under `missing`."""
    rows = source.rows
    outputs = rows.all_columns()
    for name, kind in rows.columns.items():
        if texts := [finding.value for finding in findings if finding.column == name]:
            outputs[name] = null_where(is_listed(column(name), kind, texts), column(name))
    return replace(source, rows=replace(rows, source=select(outputs, rows.source)))
