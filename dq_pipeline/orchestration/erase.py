"""`dq erase`, with Dagster's storage, which has previews and failing rows of every run."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetKeyTable,
    SqlEventLogStorageTable,
)
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.terminal import tracked
from dq_pipeline.erase.databases import erase_from_review, rewrite_json, vacuum
from dq_pipeline.erase.redaction import Redaction
from dq_pipeline.erase.rows import FoundRows, files_that_quote, find_rows, out_of_reach
from dq_pipeline.erase.tables import Tables
from dq_pipeline.erase.traces import Traces
from dq_pipeline.fill.training import outdate_erased_samples
from dq_pipeline.orchestration.keys import Keys, job_name
from dq_pipeline.orchestration.overview import OVERVIEW
from dq_pipeline.orchestration.records import RECORDS
from dq_pipeline.orchestration.run import dagster_home, open_instance
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.review.service import open_reviews
from dq_pipeline.review.store import file_of
from dq_pipeline.run.session import writing
from dq_pipeline.sources.erased_keys import Key
from dq_pipeline.state.changeset import Changeset

_PROSE = (
    *("description", "text", "md_str", "message", "user_message"),
    *("summary", "detail", "rows", "group", "title", "body"),
)
"""The keys, in Dagster's events and in dq's records there, whose texts may quote a cell."""


@dataclass
class Erasure:
    """What `dq erase` has done, or would do."""

    found: FoundRows
    not_reached: list[str]
    retrained: list[str] = field(default_factory=list)
    """The columns whose models had learnt from the rows."""


def erase_key(project: Project, pipeline: Pipeline, key: Key) -> Erasure:
    """Erases the key everywhere. The rows go last, as they alone tell which texts are theirs."""
    with writing(project, pipeline) as session:
        store, found = session.store, find_rows(session, key)
        erasure = Erasure(found, list(out_of_reach(session, found)))
        with Changeset(store) as changes:
            session.source.erased_keys.remember(pipeline.key, found.keys)
            traces = Traces(session, changes, found)
            redaction, tables = traces.redaction, Tables(store, traces)
            if traces.lacks_old_rows:
                erasure.not_reached.append(
                    "decisions and messages about rows that had already left dq's tables"
                )
            erasure.not_reached += _erase_from_dagster(project, pipeline, redaction)
            _erase_beside_warehouse(project, pipeline, traces)
            tables.erase_texts()
            erasure.retrained = outdate_erased_samples(store)
            tables.erase_rows()
        rewritten = store.warehouse.purge_deleted_rows()
    for path in files_that_quote(project.state_folder, redaction.texts, but=rewritten):
        erasure.not_reached.append(f"{path}, where other rows or pipelines have one of the texts")
    return erasure


def _erase_beside_warehouse(project: Project, pipeline: Pipeline, traces: Traces) -> None:
    """Erases from the review store, TruLens and the cache of `dq scan`."""
    redaction, file = traces.redaction, file_of(project)
    extracted = traces.extracted_values()

    def erase_reviews(*, in_file: bool) -> None:
        with open_reviews(project, write=True, in_file=in_file) as reviews:
            erase_from_review(reviews.store, pipeline.name, redaction, traces.found.ids, extracted)

    if file.exists():  # It stays when the store moves to a server.
        erase_reviews(in_file=True)
    if project.target.review.url:
        erase_reviews(in_file=False)
    files = [file] if file.exists() else []
    if trulens := project.target.trulens:
        files += trulens.erase(pipeline.name, redaction.is_theirs, redaction.of)
    for path in files:
        vacuum(path)
    (project.state_folder / "scan.duckdb").unlink(missing_ok=True)


def _erase_from_dagster(project: Project, pipeline: Pipeline, redaction: Redaction) -> list[str]:
    """Rewrites events in Dagster's tables, for lack of an API. Returns what it cannot reach."""
    own = Keys.of(project, pipeline)
    keys = [*filter(None, own), *own.branches(pipeline), RECORDS.key, OVERVIEW.key]
    names, events = [key.to_string() for key in keys], SqlEventLogStorageTable
    change, files = partial(redaction.of_json, fields=_PROSE), set[str | None]()

    def rewrite(
        opened: sa.Connection, content: sa.Column[str], only: sa.ColumnElement[bool]
    ) -> None:
        rewrite_json(opened, content, change, only)
        url = opened.engine.url
        files.add(url.database if url.get_backend_name() == "sqlite" else None)

    try:
        with open_instance(project) as instance:
            storage = instance.event_log_storage
            if not isinstance(storage, SqlEventLogStorage):
                return ["Dagster's event log, which is not in a database that dq can change"]
            runs = {*instance.get_run_ids(dg.RunsFilter(job_name=job_name(pipeline.name)))}
            with storage.index_connection() as index:
                for content in (
                    AssetKeyTable.c.last_materialization,
                    AssetCheckExecutionsTable.c.evaluation_event,
                    events.c.event,
                ):
                    rewrite(index, content, content.table.c.asset_key.in_(names))
                for table in (events, AssetCheckExecutionsTable):
                    listed = sa.select(table.c.run_id).where(table.c.asset_key.in_(names))
                    runs.update(run or "" for run in index.scalars(listed.distinct()))
            for run in tracked(sorted(runs), "erasing from Dagster's runs", len(runs)):
                # With SQLite each run has a file, and some of its events are in the index too.
                for connect in (partial(storage.run_connection, run), storage.index_connection):
                    with connect() as connection:
                        rewrite(connection, events.c.event, events.c.run_id == run)
                _redact_logs(dagster_home(project) / "storage" / run / "compute_logs", redaction)
    except sa.exc.OperationalError as error:
        raise DqError(f"Dagster cannot use its storage: {error.orig}.") from None
    for file in filter(None, files):
        vacuum(file)
    return ["the dead rows, log and backups of Dagster's database"] if None in files else []


def _redact_logs(folder: Path, redaction: Redaction) -> None:
    for path in folder.glob("*"):
        text = path.read_text("utf-8", "surrogateescape")
        if (redacted := redaction.of(text)) != text:
            path.write_text(redacted, "utf-8", "surrogateescape")
