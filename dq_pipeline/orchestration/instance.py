"""The Dagster instance that dq's commands use."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log.sqlite.sqlite_event_log import (
    INDEX_SHARD_NAME,
    SqliteEventLogStorage,
)
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from filelock import FileLock

from dq_pipeline.config.errors import ConfigError
from dq_pipeline.orchestration.overlap import QUEUE_TAG
from dq_pipeline.project.project import Project

# "nux" is the newsletter form that covers the UI on a first visit.
_SETTINGS = f"""\
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    tag_concurrency_limits:
      - {{key: {QUEUE_TAG}, value: {{applyLimitPerUniqueValue: true}}, limit: 1}}
"""


def dagster_home(project: Project) -> Path:
    if chosen := os.environ.get("DAGSTER_HOME"):
        home = Path(chosen).expanduser().resolve()
        if not home.is_dir():
            raise ConfigError(f"DAGSTER_HOME is {home}, which is not a folder.")
        return home
    settings = project.state_folder / "dagster.yaml"
    if not settings.exists():
        settings.parent.mkdir(exist_ok=True)
        settings.write_text(_SETTINGS, encoding="utf-8")
    return project.state_folder


# Dagster's capture of output would hide the terminal from the progress bars.
_UNCAPTURED = {
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    }
}


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    home = dagster_home(project)
    # Two first runs would otherwise both try to create Dagster's tables.
    with FileLock(home / "dq.lock"):
        # Despite its name, `local_temp` keeps its data in a given folder, and reads dagster.yaml.
        instance = dg.DagsterInstance.local_temp(str(home), _UNCAPTURED)
    with ExitStack() as connections, instance:
        if isinstance(storage := instance.event_log_storage, SqliteEventLogStorage):
            connections.enter_context(_staying_connected(storage))
        yield instance


@contextmanager
def _staying_connected(storage: SqliteEventLogStorage) -> Iterator[None]:
    """Keep the index and the latest run's file open.

    Dagster opens and closes them for every event, which takes most of a backfill's time.
    """
    engines: dict[str, sa.Engine] = {}

    @contextmanager
    def connect(shard: str) -> Iterator[sa.Connection]:
        with storage._db_lock:
            if shard not in engines:
                for other in engines.keys() - {INDEX_SHARD_NAME}:
                    engines.pop(other).dispose()
                engines[shard] = _engine(storage, shard)
            with engines[shard].begin() as connection:
                yield connection

    vars(storage).update(_connect=connect, has_table=cache(storage.has_table))
    try:
        yield
    finally:
        del vars(storage)["_connect"], vars(storage)["has_table"]
        for engine in engines.values():
            engine.dispose()


def _engine(storage: SqliteEventLogStorage, shard: str) -> sa.Engine:
    address, patience = storage.conn_string_for_shard(shard), SQLITE_BUSY_TIMEOUT_SECONDS
    engine = sa.create_engine(address, connect_args={"timeout": patience})
    # With a write-ahead log, a power cut can then lose the last events, but harms no file.
    sa.event.listen(engine, "connect", lambda opened, _: opened.execute("PRAGMA synchronous = 1"))
    if shard not in storage._initialized_dbs:
        storage._initdb(engine)
        storage._initialized_dbs.add(shard)
    return engine
