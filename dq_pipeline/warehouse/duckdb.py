"""DuckDB, in a file or in memory."""

from __future__ import annotations

import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import Field
from sqlglot import exp

from dq_pipeline.config.libraries import duckdb, fsspec, pa, pq
from dq_pipeline.config.settings import RelativePath
from dq_pipeline.warehouse.base import (
    BATCH_ROWS,
    Checksum,
    Row,
    StoredColumn,
    TableStatistics,
    Warehouse,
    WarehouseError,
    WarehouseHeld,
    WarehouseSettings,
    WarehouseUnavailable,
    naive_utc,
    prefixed_schema,
)
from dq_pipeline.warehouse.spool import SPOOL_FILESYSTEM
from dq_pipeline.warehouse.sql import (
    Columns,
    ColumnType,
    Sql,
    all_of,
    any_of,
    column,
    identifier,
    literal,
    select,
    sql,
    table,
)
from dq_pipeline.warehouse.text_sql import NOT_TITLE_CASE

_MAX_BITS = 500_000_000
_MARK = "Built by dq. Edits made by hand do not last."
_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "custom_user_agent": "dagster"}


class DuckDBSettings(WarehouseSettings, name="duckdb"):
    """A DuckDB file."""

    path: RelativePath
    """The database file."""
    schema_name: str | None = Field(default=None, alias="schema")
    """The schema of dq's tables. Default `main`."""
    memory_limit: str = "2GB"
    """Beyond this, DuckDB works on disk."""

    is_a_file = True
    resource_class = "DuckDBResource"

    def exists(self) -> bool:
        return self.path.exists()

    def elsewhere(self, folder: Path) -> Self:
        return self.model_copy(update={"path": folder / self.path.name})

    def schema_for(self, pipeline_schema: str | None) -> str:
        return prefixed_schema(self.schema_name, pipeline_schema, "main")

    def describe(self) -> str:
        return str(self.path)

    def open(self, tags: Mapping[str, str]) -> DuckDB:
        return DuckDB(self, tags)


class DuckDB(Warehouse):
    dialect = "duckdb"
    scans_are_billed = False
    scans_are_cheap = True
    commits_together = True
    nanosecond_types = ("TIMESTAMP_NS",)
    seconds_between_writes = 0.0
    keeps_deleted_rows = None
    functions: ClassVar[Mapping[str, str]] = {
        "dq_matches": "REGEXP_FULL_MATCH($a, $b)",
        "dq_replace_all": "REGEXP_REPLACE($a, $b, $c, 'g')",
        "dq_now": "TIMEZONE('UTC', CURRENT_TIMESTAMP)",
        "dq_earlier": "$a - TO_SECONDS($b)",
        "dq_seconds": "EPOCH($b) - EPOCH($a)",
        "dq_random": "RANDOM()",
        "dq_md5": "MD5($a)",
        "dq_checksum": "CAST(SUM(HASH($a)) AS TEXT)",
        "dq_integer": "TRY_CAST($a AS BIGINT)",
        # A cast straight to TIMESTAMP would drop the offset.
        "dq_instant": "CAST(TRY_CAST($a AS TIMESTAMPTZ) AS TIMESTAMP)",
        "dq_local_time": "CAST(TIMEZONE($b, TRY_CAST($a AS TIMESTAMP)) AS TIMESTAMP)",
        # A DECIMAL(3, 3) is written without its leading zero.
        "dq_decimal_text": r"""REGEXP_REPLACE(REGEXP_REPLACE(CAST($a AS TEXT), '^(-?)\.', '\10.'),
            '(\.\d*[1-9])0+$|\.0+$', '\1')""",
        "dq_timestamp_text": "REPLACE(STRFTIME($a, '%Y-%m-%d %H:%M:%S.%f'), '.000000', '')",
        "dq_is_nan": "$a = CAST('NaN' AS DOUBLE)",
        "dq_above_or_nan": "$a > $b",
        "dq_is_json": "JSON_VALID($a)",
        "dq_is_title": f"NOT REGEXP_MATCHES($a, '{NOT_TITLE_CASE}')",
        "dq_quantile": "QUANTILE_CONT($a, $b)",
        "dq_approx_quantile": "APPROX_QUANTILE($a, $b)",
        "dq_float_identity": "CAST($a AS TEXT)",
        "dq_wide_float": """CASE WHEN TYPEOF($a) = 'FLOAT' THEN CAST(CAST($a AS TEXT) AS DOUBLE)
            ELSE $a END""",
        # Of two decimal types DuckDB keeps the digits before the point. Of a sum, those after it.
        "dq_decimal_beside": "TRY(CAST_TO_TYPE($a, $b + CAST(0 AS DECIMAL(38, 9))))",
        "dq_other_text": "CAST($a AS TEXT)",
    }

    def __init__(self, settings: DuckDBSettings, tags: Mapping[str, str]) -> None:
        super().__init__(tags)
        self._settings = settings
        self._open: duckdb.DuckDBPyConnection | None = None
        self._in_transaction = False

    def run(self, statement: str) -> Iterator[list[Row]]:
        try:
            result = self._connection().execute(statement)
            zoned = any("TIME ZONE" in str(found[1]) for found in result.description or ())
            while batch := result.fetchmany(BATCH_ROWS):
                yield [tuple(map(naive_utc, row)) for row in batch] if zoned else batch
        except (duckdb.IOException, duckdb.FatalException) as error:
            if "No files found" in str(error):  # Only the view that reads the file is broken.
                raise WarehouseError(str(error).split("\n\nLINE")[0]) from None
            self.release()
            raise WarehouseUnavailable(f"{self._settings.path}: {error}") from None
        except duckdb.Error as error:
            raise WarehouseError(str(error).split("\n\nLINE")[0]) from None

    def release(self) -> None:
        self._open = None
        super().release()

    def version(self) -> str:
        return str(duckdb.__version__)

    def release_for_others(self) -> None:
        self.release()

    def quickly_proves_distinct(self, rows: Sql, integer: Sql) -> bool:
        """One bit for each possible value is far cheaper than a hash table, if they are dense."""
        spread = "SELECT MIN($key), MAX($key), COUNT(*) FROM $rows AS t"
        [(low, high, count)] = self.rows(sql(spread, key=integer, rows=rows))
        if low is None or not count <= high - low + 1 <= min(64 * count, _MAX_BITS):
            return False
        if max(-low, high) >= 2**63:
            return False
        bits = """SELECT BIT_COUNT(BITSTRING_AGG(CAST($key AS BIGINT), CAST($low AS BIGINT),
            CAST($high AS BIGINT))) FROM $rows AS t"""
        return bool(count == self.value(sql(bits, key=integer, low=low, high=high, rows=rows)))

    def tables(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> list[str]:
        listing = sql(
            """SELECT table_name FROM information_schema.tables
            WHERE LOWER(table_schema) = LOWER($schema)
              AND LOWER(table_catalog) = LOWER(COALESCE($catalog, CURRENT_DATABASE()))
            ORDER BY 1""",
            schema=schema.name,
            catalog=catalog.name if catalog else None,
        )
        return [name for (name,) in self.rows(listing)]

    def identities(self, schema: exp.Identifier) -> dict[str, str]:
        """DuckDB keeps no time of creation, but a table made anew lacks the comment of `swap`."""
        listing = sql(
            """SELECT table_name, CASE WHEN table_comment <> '' THEN 'commented' ELSE '' END
            FROM information_schema.tables
            WHERE LOWER(table_schema) = LOWER($schema) AND table_catalog = CURRENT_DATABASE()""",
            schema=schema.name,
        )
        return dict(self.rows(listing))

    def checksum(self, rows: Sql) -> Checksum:
        query = "SELECT COUNT(*), COALESCE(SUM(HASH(dq_whole_row)), 0) FROM $rows AS dq_whole_row"
        return Checksum(*self.rows(sql(query, rows=rows))[0])

    def columns(self, table: exp.Table) -> list[StoredColumn]:
        return self.query_columns(table)

    def query_columns(self, query: Sql) -> list[StoredColumn]:
        described = self.rows(exp.Describe(this=query.copy()))
        return [StoredColumn(name, _column_type(stored), stored) for name, stored, *_ in described]

    def statistics(self, table: exp.Table) -> TableStatistics:
        """The size in whole blocks, which small tables may share. DuckDB keeps no write time."""
        block_size = sql(
            """SELECT d.block_size FROM PRAGMA_DATABASE_SIZE() AS d
            JOIN DUCKDB_TABLES() AS t ON t.database_name = d.database_name
            WHERE LOWER(t.schema_name) = LOWER($schema) AND LOWER(t.table_name) = LOWER($name)
              AND LOWER(t.database_name) = LOWER(COALESCE($catalog, CURRENT_DATABASE()))""",
            schema=table.db,
            name=table.name,
            catalog=table.catalog or None,
        )
        blocks = sql(
            """SELECT GREATEST(COUNT(DISTINCT NULLIF(id, -1)), SIGN(COUNT(*))) FROM (
              SELECT UNNEST(LIST_APPEND(additional_block_ids, block_id)) AS id
              FROM PRAGMA_STORAGE_INFO($table)) AS t""",
            table=self.render(table),
        )
        found = self.rows(block_size)
        return TableStatistics(found[0][0] * self.value(blocks) if found else None)

    def purge_deleted_rows(self) -> Path:
        """Deleted rows stay in the file's blocks, so the database is copied to a new file."""
        path = self._settings.path.resolve()
        copy = path.with_name(f"{path.name}.copy")
        self.execute("CHECKPOINT")
        name = self.render(identifier(self.value(sql("SELECT CURRENT_DATABASE()"))))
        leftovers = copy, copy.with_name(f"{copy.name}.wal")
        try:
            for file in leftovers:
                file.unlink(missing_ok=True)
            self.execute(f"ATTACH {self.render(literal(str(copy)))} AS dq_copy")
            self._copy_database(name)
            self.execute("DETACH dq_copy")
            shutil.copymode(path, copy)
            copy.replace(path)  # The old file is still locked, so no write to it is lost.
        finally:
            self.release()
            for file in leftovers:
                file.unlink(missing_ok=True)
        return path

    def _copy_database(self, name: str) -> None:
        """DuckDB's own copy inserts a table at once, which a foreign key to itself refuses."""
        keys = self.rows(
            """SELECT schema_name, table_name, referenced_table, constraint_column_names,
              referenced_column_names FROM duckdb_constraints()
            WHERE constraint_type = 'FOREIGN KEY' AND database_name = CURRENT_DATABASE()"""
        )
        if not any(child == parent for _, child, parent, _, _ in keys):
            self.execute(f"COPY FROM DATABASE {name} TO dq_copy")
            return
        self.execute(f"COPY FROM DATABASE {name} TO dq_copy (SCHEMA)")
        listed = self.rows(
            """SELECT table_schema, table_name, LIST(column_name ORDER BY ordinal_position)
            FROM information_schema.columns JOIN information_schema.tables
              USING (table_catalog, table_schema, table_name)
            WHERE table_catalog = CURRENT_DATABASE() AND table_type = 'BASE TABLE'
              AND is_generated = 'NEVER' GROUP BY 1, 2"""
        )
        columns = {(schema, table): names for schema, table, names in listed}
        parents = {
            place: [(key[0], key[2]) for key in keys if key[:2] == place and key[1] != key[2]]
            for place in columns
        }
        for place in TopologicalSorter(parents).static_order():
            own_keys = [key[3:] for key in keys if key[:2] == place and key[1] == key[2]]
            self._copy_table(*place, columns[place], own_keys)

    def _copy_table(self, schema: str, name: str, columns: list[str], own_keys: list[Row]) -> None:
        """Copy the rows in rounds, each row after those that it refers to."""
        old, new = table(schema, name), table(schema, name)
        new.set("catalog", identifier("dq_copy"))
        rows = select({stored: column(stored, "t") for stored in columns}, old)
        if not own_keys:
            self.insert(new, columns, rows)
            return
        self.execute("CREATE OR REPLACE TEMP TABLE dq_copied (id BIGINT)")
        is_ready = [sql("t.rowid NOT IN (SELECT id FROM dq_copied)")]
        for referring, referred in own_keys:
            pairs = zip(referring, referred, strict=True)
            same = all_of(column(theirs, "p").eq(column(ours, "t")) for ours, theirs in pairs)
            nulls = (sql("$part IS NULL", part=column(ours, "t")) for ours in referring)
            has_parent = sql("EXISTS (SELECT 1 FROM $new AS p WHERE $same)", new=new, same=same)
            is_ready.append(any_of([*nulls, has_parent]))
        ready = self.render(select({"id": sql("t.rowid")}, old).where(all_of(is_ready)))
        while self.value(f"CREATE OR REPLACE TEMP TABLE dq_ready AS {ready}"):
            self.insert(new, columns, rows.where(sql("t.rowid IN (SELECT id FROM dq_ready)")))
            self.execute("INSERT INTO dq_copied FROM dq_ready")
        # Any row that is left makes DuckDB raise, so the old file stays.
        self.insert(new, columns, rows.where(is_ready[0]))

    def load_parquet(self, table: exp.Table, file: Path, columns: Columns) -> None:
        self.insert(
            table, list(columns), sql("SELECT * FROM READ_PARQUET($f)", f=literal(str(file)))
        )

    def swap(self, replacements: Sequence[tuple[exp.Table, exp.Table]]) -> None:
        with self.transaction():
            for aside, target in replacements:
                self.drop(target)
                self.execute(
                    f"ALTER TABLE {self.render(aside)} RENAME TO {self.render(target.this)}"
                )
                self.execute(f"COMMENT ON TABLE {self.render(target)} IS '{_MARK}'")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            self.execute("BEGIN")
            yield
            self.execute("COMMIT")
        except BaseException:
            self.release()  # Closing rolls back.
            raise
        finally:
            self._in_transaction = False

    @contextmanager
    def hold(self, schema: str) -> Iterator[Callable[[], None]]:
        with self._file_lock(f"{schema}.run"):
            yield lambda: None  # A file lock cannot lapse.

    def _connection(self) -> duckdb.DuckDBPyConnection:
        if self._open is None:
            path = str(self._settings.path)
            read_only = self._is_read_only()
            if not read_only:
                self._connections.enter_context(self._file_lock("file"))
            self._open = self._connections.enter_context(self._connect(path, read_only))
            self._open.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            # Passing the limit as a parameter would make DuckDB import pandas.
            limit = self.render(literal(self._settings.memory_limit))
            # A view may read files by a relative path, as dbt's views of external sources do.
            folder = self.render(literal(str(self._settings.path.resolve().parent)))
            self._open.execute(f"SET memory_limit = {limit}; SET file_search_path = {folder}")
        return self._open

    def _connect(self, path: str, read_only: bool) -> AbstractContextManager[Any]:
        """Use Dagster's resource only if a team gave one: it silently retries faults for 103 s."""
        if self._settings.resource is None:
            return self._connect_when_free(path, read_only)
        initialized = self._settings.resource.process_config_and_initialize_cm()
        resource = self._connections.enter_context(initialized)
        if Path(resource.database).resolve() != self._settings.path.resolve():
            raise WarehouseError(
                f"The given resource opens {resource.database}, and the target's `path` is {path}."
            )
        connection: AbstractContextManager[Any] = resource.get_connection()
        return connection

    def _is_read_only(self) -> bool:
        path = self._settings.path
        return path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))

    def _connect_when_free(self, path: str, read_only: bool) -> duckdb.DuckDBPyConnection:
        deadline = time.monotonic() + self._settings.wait.total_seconds() * self._queues
        announced = None
        while True:
            try:
                return duckdb.connect(path, read_only, config=_CONFIG)
            except duckdb.IOException as error:
                if "Could not set lock" not in str(error):
                    raise
                named = re.search(r"held in (.*?\(PID \d+\)|PID \d+)", str(error))
                holder = named[1] if named else "another program"
            if time.monotonic() >= deadline:
                self.release()
                raise WarehouseHeld(f"{path} is held by {holder}.")
            if holder != announced:
                print(f"Waiting for {path}, held by {holder}.", file=sys.stderr)
                announced = holder
            time.sleep(0.5)

    @contextmanager
    def _file_lock(self, name: str) -> Iterator[None]:
        """Queue on a file lock, which the system frees when its process dies."""
        path = self._settings.path
        folder = path.with_name(f"{path.name}.locks")
        holder = folder / f"{name}.holder"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WarehouseError(f"Cannot write beside {path}: {error.strerror}") from None
        lock = FileLock(folder / f"{name}.lock", thread_local=False)
        try:
            try:
                lock.acquire(timeout=2 if self._queues else 0)
            except Timeout:
                if not self._queues:
                    raise
                print(f"Waiting for {path}, held by {_holder_in(holder)}.", file=sys.stderr)
                lock.acquire(timeout=self._settings.wait.total_seconds())
        except Timeout:
            raise WarehouseHeld(f"{path} is held by {_holder_in(holder)}.") from None
        try:
            details = "".join(f", {key} {value}" for key, value in self.tags.items())
            with suppress(OSError):
                holder.write_text(f"process {os.getpid()}{details}", encoding="utf-8")
            yield
        finally:
            lock.release()


def _holder_in(holder: Path) -> str:
    return holder.read_text(encoding="utf-8") if holder.exists() else "another process"


def _column_type(stored: str) -> ColumnType:
    if stored.endswith("]") or stored.startswith(("STRUCT", "MAP", "UNION")):
        return "other"
    if stored.endswith(("INT", "INTEGER")):
        return "integer"
    prefixes: dict[str, ColumnType] = {
        "VARCHAR": "text",
        "DECIMAL": "decimal",
        "DOUBLE": "float",
        "FLOAT": "float",
        "BOOLEAN": "boolean",
        "DATE": "date",
        "TIMESTAMP": "timestamp",
    }
    return next((kind for prefix, kind in prefixes.items() if stored.startswith(prefix)), "other")


class InMemory(DuckDB):
    def __init__(self) -> None:
        super().__init__(DuckDBSettings(type="duckdb", path=Path(":memory:")), {})

    def __enter__(self) -> Self:
        self._database = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": ""}
        )
        self._database.execute(
            """SET TimeZone = 'UTC'; SET enable_progress_bar = false;
            SET enable_external_access = false"""
        )
        # Group up to four million consecutive integers, such as ids, in an array: it is faster.
        self._database.execute("SET perfect_ht_threshold = 22")
        self._spools = SPOOL_FILESYSTEM.set(fsspec.filesystem("memory"))
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        SPOOL_FILESYSTEM.reset(self._spools)
        self._database.close()

    def view_of(self, view: exp.Table, rows: pa.Table) -> None:
        """Create a view that reads the Arrow rows in place, without copying them."""
        self.create_view(view, self._registered(f"{view.db}_{view.name}_rows", rows))

    def load_parquet(self, table: exp.Table, file: Path, columns: Columns) -> None:
        rows = pq.ParquetFile(str(file), filesystem=SPOOL_FILESYSTEM.get()).read()
        self.insert(table, list(columns), self._registered("dq_loading", rows))

    def arrow(self, query: Sql) -> pa.Table:
        try:
            return self._database.sql(self.render(query)).to_arrow_table()
        except duckdb.Error as error:
            raise WarehouseError(str(error)) from None

    def _registered(self, name: str, rows: pa.Table) -> Sql:
        try:
            self._database.register(name, rows)
        except duckdb.Error as error:
            raise WarehouseError(str(error)) from None
        return sql("SELECT * FROM $rows", rows=exp.Table(this=identifier(name)))

    def _connection(self) -> duckdb.DuckDBPyConnection:
        return self._database
