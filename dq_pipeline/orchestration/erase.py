"""Erasing from Dagster's storage, which has previews and failing rows of every run."""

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
from dq_pipeline.erase.databases import rewrite_json, vacuum
from dq_pipeline.erase.redaction import Redaction
from dq_pipeline.orchestration.keys import Keys, job_name
from dq_pipeline.orchestration.overview import OVERVIEW
from dq_pipeline.orchestration.records import RECORDS
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.session import Session
from dq_pipeline.state.store import Store

_PROSE = (
    *("description", "text", "md_str", "message", "user_message"),
    *("summary", "detail", "rows", "group", "title", "body"),
)
"""The keys, in Dagster's events and in dq's records there, whose texts may quote a cell."""

_HOMES = "dagster homes"


def erase_from_instances(
    own: dg.DagsterInstance, session: Session, redaction: Redaction
) -> list[str]:
    """Erase from this Dagster instance, and from each other one that has run the pipeline."""
    project, pipeline = session.project, session.pipeline
    not_reached = _erase_from_dagster(own, project, pipeline, redaction)
    homes = set(map(Path, session.store.state.recall(_HOMES) or ()))
    if _is_a_home(project.state_folder):
        homes.add(project.state_folder.resolve())
    for home in sorted(homes - {Path(own.root_directory).resolve()}):
        place = f"Dagster's storage at {home}"
        if not _is_a_home(home):
            not_reached.append(f"{place}, which is not on this machine")
            continue
        try:
            instance = dg.DagsterInstance.from_config(str(home))
        except (dg.DagsterError, sa.exc.SQLAlchemyError) as error:  # Its text may hold a password.
            not_reached.append(f"{place}, which did not open ({type(error).__name__})")
            continue
        with instance:
            not_reached += _erase_from_dagster(instance, project, pipeline, redaction)
    return not_reached


def _is_a_home(folder: Path) -> bool:
    return (folder / "dagster.yaml").exists() or (folder / "history").exists()


def note_instance(instance: dg.DagsterInstance, project: Project, store: Store) -> None:
    """Remember a team's own instance, for `dq erase`."""
    if not instance.is_ephemeral:
        home = Path(instance.root_directory).resolve()
        if home != project.state_folder.resolve():
            store.state.note(_HOMES, sorted({*(store.state.recall(_HOMES) or ()), str(home)}))


def _erase_from_dagster(
    instance: dg.DagsterInstance, project: Project, pipeline: Pipeline, redaction: Redaction
) -> list[str]:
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
            _redact_logs(Path(instance.storage_directory()) / run / "compute_logs", redaction)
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
