"""Keeping the Dagster storage in `.dq/` within `keep_history`."""

import shutil
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    SqlEventLogStorageTable,
)
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage

from dq_pipeline.orchestration.keys import job_name
from dq_pipeline.orchestration.overview import OVERVIEW
from dq_pipeline.orchestration.records import RECORDS, EventLogRecords
from dq_pipeline.project.pipeline import Pipeline

_MOST_AT_ONCE = 100
"""A long backlog is spread over several runs."""


def delete_old_runs(records: EventLogRecords, pipeline: Pipeline, now: float) -> None:
    """Runs that an open problem links to stay. A team's own instance is left alone."""
    instance, project = records.instance, records.project
    storage = instance.event_log_storage
    if not isinstance(storage, SqliteEventLogStorage) or instance.is_ephemeral:
        return
    if Path(instance.root_directory).resolve() != project.state_folder.resolve():
        return
    before = datetime.fromtimestamp(now, UTC) - pipeline.keep_history
    old = dg.RunsFilter(job_name=job_name(pipeline.name), created_before=before)
    runs = [run.run_id for run in instance.get_runs(old, limit=_MOST_AT_ONCE) if run.is_finished]
    if not runs:
        return
    health = records.health(pipeline.name, now)
    linked = {health.run_id, *(problem.run_id for problem in health.problems.values())}
    runs = [run for run in runs if run not in linked]
    for run in runs:
        instance.delete_run(run)
        shutil.rmtree(Path(instance.storage_directory()) / run, ignore_errors=True)
        shard = Path(storage.path_for_shard(run))
        for file in shard.parent.glob(f"{shard.name}*"):  # Dagster only empties it.
            file.unlink(missing_ok=True)
    longest = max(own.keep_history for own in (pipeline, *project.pipelines.values()))
    _delete_leftovers(storage, runs, datetime.fromtimestamp(now, UTC) - longest)


def _delete_leftovers(
    storage: SqliteEventLogStorage, runs: Collection[str], before: datetime
) -> None:
    """The runs' check results, and dq's records that a later one has replaced."""
    checks, events = AssetCheckExecutionsTable, SqlEventLogStorageTable
    is_own = events.c.asset_key.in_([spec.key.to_string() for spec in (RECORDS, OVERVIEW)])
    latest = sa.select(sa.func.max(events.c.id)).where(is_own)
    replaced = events.delete().where(
        is_own,
        events.c.timestamp < before.replace(tzinfo=None),
        events.c.id.not_in(latest.group_by(events.c.asset_key, events.c.partition)),
    )
    with storage.index_connection() as index:
        index.execute(checks.delete().where(checks.c.run_id.in_(runs)))
        index.execute(replaced)
    with storage.run_connection("") as runless:
        runless.execute(replaced)
