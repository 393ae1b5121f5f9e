"""PostgreSQL 15 or newer, through psycopg, which is imported only when it is used."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property, reduce
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from uuid import uuid4

from pydantic import Field, SecretStr, field_validator
from sqlglot import exp

from dq_pipeline.config.errors import ConfigError, missing_extra
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.libraries import pa, pa_csv, pc, pq
from dq_pipeline.config.settings import Duration
from dq_pipeline.warehouse import postgres_sql
from dq_pipeline.warehouse.base import (
    BATCH_ROWS,
    WORK_PREFIX,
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
from dq_pipeline.warehouse.sql import Columns, ColumnType, Sql, cast, identifier, literal, sql

if TYPE_CHECKING:
    import psycopg


# https://www.postgresql.org/docs/current/errcodes-appendix.html
_PASSING_STATES = ("08", "40", "53", "55P03", "57P", "58")
_REFUSED_LOGIN = ("authentication failed", "does not exist", "no pg_hba.conf entry", "no password")


def place_of(url: str) -> str:
    """The host, port and database. No error quotes the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("postgresql", "postgres") or not url.startswith(f"{parts.scheme}://"):
        raise ValueError("expected a URL such as postgresql://user:password@host/database")
    if parts.netloc.count("@") > 1 or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError("in a user or password, write @ / ? # % as %40 %2F %3F %23 %25")
    return parts.netloc.rpartition("@")[2] + parts.path


def connect(settings: PostgresSettings, tags: Mapping[str, str]) -> psycopg.Connection[Row]:
    import psycopg
    from psycopg.adapt import Loader

    class Number(Loader):
        """A sum of integers is a `numeric` here, and an integer on the other engines."""

        def load(self, data: Any) -> int | Decimal:
            text = bytes(data).decode()
            return int(text) if text.lstrip("-").isdigit() else Decimal(text)

    try:
        connection = psycopg.connect(
            settings.url.get_secret_value(),
            autocommit=True,
            prepare_threshold=None,
            connect_timeout=30,
            client_encoding="utf8",
            application_name=" ".join(["dq", *reversed(list(tags.values()))]),
        )
    except psycopg.ProgrammingError:  # Its message quotes the URL.
        raise WarehouseError("PostgreSQL: `url` is not valid. Write a % in it as %25.") from None
    connection.adapters.register_loader("numeric", Number)
    for kind, python_type in (("date", date), ("timestamp", datetime), ("timestamptz", datetime)):
        connection.adapters.register_loader(kind, _time_loader(python_type))
    session = {
        "TimeZone": "UTC",
        "DateStyle": "ISO, YMD",
        "standard_conforming_strings": "on",
        "extra_float_digits": "1",
        "default_transaction_isolation": "read committed",
        "statement_timeout": f"{int(settings.timeout.total_seconds())}s",
        # The connection holds the pipeline while a model works.
        "idle_session_timeout": "0",
        # Compiling a query of many checks takes longer than running it.
        "jit": "off",
        "work_mem": settings.work_mem,
        "hash_mem_multiplier": "8",
    }
    connection.execute(
        "; ".join(f"SET {name} = '{value}'" for name, value in session.items()).encode()
    )
    return connection


def _time_loader(kind: type[date]) -> Any:
    """Python has no `infinity` and no year outside 1 to 9999. They become its nearest time."""
    from psycopg.adapt import Loader

    class Time(Loader):
        def load(self, data: Any) -> date:
            text = bytes(data).decode()
            try:
                return kind.fromisoformat(text)
            except ValueError:
                return kind.min if text.startswith("-") or text.endswith("BC") else kind.max

    return Time


def explained(error: psycopg.Error) -> WarehouseError:
    import psycopg

    diagnosis, state = error.diag, error.sqlstate
    message = ". ".join(filter(None, [diagnosis.message_primary, diagnosis.message_detail])) or str(
        error
    )
    message = " ".join(message.split())
    if state == "22021":
        message = "it cannot store the character NUL, which a cell holds"
    if message.startswith("row is too big"):
        message += ". A row must fit into one 8 kB page, so use fewer columns"
    is_lost = state is None and isinstance(error, psycopg.OperationalError)
    passing = (state or "").startswith(_PASSING_STATES) or (
        is_lost and not any(words in message for words in _REFUSED_LOGIN)
    )
    return (WarehouseUnavailable if passing else WarehouseError)(f"PostgreSQL: {message}")


if TYPE_CHECKING:
    from psycopg import Connection

_POLL_SECONDS = 0.5
_OWN_VIEW = "Built by dq."


def _grant_holder(view: exp.Table) -> exp.Table:
    name = f"dq_grants_{fingerprint(view.name.lower())[:16]}"
    return exp.Table(this=identifier(name), db=view.args["db"].copy())


_COLUMN_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(["text", "character varying", "character", "name", "citext"], "text"),
    **dict.fromkeys(["smallint", "integer", "bigint"], "integer"),
    **dict.fromkeys(["real", "double precision"], "float"),
    **dict.fromkeys(["timestamp without time zone", "timestamp with time zone"], "timestamp"),
    **dict.fromkeys(["numeric", "money"], "decimal"),
    "boolean": "boolean",
    "date": "date",
}


# A row stays in one page. Of a longer value it keeps only a pointer.
_ROW_BYTES, _LONGEST_INLINE, _POINTER = 7_700, 24, 18


def _named_type(spelling: str) -> exp.DataType:
    return exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=spelling)


class PostgresSettings(WarehouseSettings, name="postgres"):
    """A PostgreSQL database."""

    url: SecretStr
    """A libpq URL, such as `postgresql://dq@db.internal/shop?sslmode=verify-full`. The password
    comes from `PGPASSWORD`, `~/.pgpass` or the URL. In the URL, write `@ / ? # %` as `%40 %2F %3F
    %23 %25`."""
    schema_name: str | None = Field(default=None, alias="schema")
    """The schema of dq's tables, which is created if it is missing. Default `dq`."""
    timeout: Duration = "1h"  # type: ignore[assignment]
    """The longest that one statement may run."""
    work_mem: str = Field(default="64MB", pattern=r"^[0-9]+ ?[kMG]B$")
    """The memory of one sort. A hash table may take eight times as much. `references` is slow once
    the other table's keys outgrow that, so raise it for tens of millions of keys."""

    longest_table_name = postgres_sql.LONGEST_NAME

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: SecretStr) -> SecretStr:
        place_of(url.get_secret_value())
        return url

    def schema_for(self, pipeline_schema: str | None) -> str:
        return prefixed_schema(self.schema_name, pipeline_schema, "dq")

    def describe(self) -> str:
        return place_of(self.url.get_secret_value())

    def open(self, tags: Mapping[str, str]) -> Postgres:
        if not find_spec("psycopg"):
            raise ConfigError(missing_extra("postgres", "Warehouse type `postgres`"))
        return Postgres(self, tags)


class Postgres(Warehouse):
    dialect = "postgres"
    functions = postgres_sql.FUNCTIONS
    stores_nul = False
    decimals_hold_nan = True
    most_columns = 1_500
    scans_are_billed = False
    commits_together = True
    keeps_deleted_rows = "PostgreSQL's dead rows until `VACUUM FULL`, and its WAL archive"
    quantiles_take_a_window = False
    seconds_between_writes = 0.0

    def __init__(self, settings: PostgresSettings, tags: Mapping[str, str]) -> None:
        super().__init__(tags)
        self._settings = settings
        self._open: Connection[Row] | None = None
        self._held: list[str] = []

    def stored_name(self, name: str) -> str:
        return postgres_sql.allowed_name(name)

    def adapt(self, node: Sql) -> Sql:
        if isinstance(node, exp.ColumnDef) and node.kind and node.kind.is_type("text"):
            rule = exp.CollateColumnConstraint(this=identifier("C", exact=True))
            node.append("constraints", exp.ColumnConstraint(kind=rule))
        return postgres_sql.adapted(node)

    def as_read(self, value: Sql, stored: StoredColumn) -> Sql:
        if stored.engine_type == "real":  # 0.1 stays 0.1, where a cast would add digits.
            return cast(cast(value, "text"), "float")
        if stored.engine_type == "money":
            return exp.Cast(this=value, to=_named_type("numeric"))
        if stored.type in ("text", "other"):  # Types such as `json` cannot even be compared.
            return exp.Collate(this=cast(value, "text"), expression=identifier("C", exact=True))
        return super().as_read(value, stored)

    def as_declared(self, value: Sql, engine_type: str | None) -> Sql | None:
        kind = re.sub(r"\(.*\)", "", engine_type or "text")
        if not engine_type or (kind in _COLUMN_TYPES and kind != "citext"):
            return None
        return exp.Paren(this=exp.Cast(this=value.copy(), to=_named_type(engine_type)))

    def first_oversized_row(self, cells: Sequence[pa.Array]) -> int | None:
        if len(cells) * _LONGEST_INLINE <= _ROW_BYTES:
            return None
        sizes = (pc.add(pc.binary_length(texts), 1).fill_null(0) for texts in cells)
        kept = (pc.if_else(pc.greater(size, _LONGEST_INLINE), _POINTER, size) for size in sizes)
        at: int = pc.index(pc.greater(reduce(pc.add, kept), _ROW_BYTES), True).as_py()
        return None if at < 0 else at

    def execute(self, statement: Sql | str) -> None:
        if isinstance(statement, exp.Delete | exp.Update) and self._has_publications:
            self._identify_rows(statement.this)
        super().execute(statement)

    @cached_property
    def _has_publications(self) -> bool:
        return bool(self.value("SELECT EXISTS (SELECT 1 FROM pg_publication)"))

    def _identify_rows(self, table: exp.Table) -> None:
        """Logical replication refuses to change a table whose rows have no replica identity."""
        bare = exp.Table(this=table.this.copy(), db=table.args["db"].copy())
        if self.value(f"SELECT relreplident = 'd' FROM pg_class WHERE oid = {self._oid(bare)}"):
            self.execute(f"ALTER TABLE {self.render(bare)} REPLICA IDENTITY FULL")

    def run(self, statement: str) -> Iterator[list[Row]]:
        with self._connected() as connection, connection.cursor() as cursor:
            if not statement.startswith(("SELECT", "WITH", "(", "EXPLAIN")):
                cursor.execute(statement.encode())
                return
            stream = cursor.stream(statement.encode(), size=BATCH_ROWS)
            rows = (tuple(map(naive_utc, row)) for row in stream)
            while batch := list(islice(rows, BATCH_ROWS)):
                yield batch

    def release(self) -> None:
        self._open = None
        super().release()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connected() as connection, connection.transaction():
            yield

    @contextmanager
    def hold(self, schema: str) -> Iterator[Callable[[], None]]:
        """Take an advisory lock. The lock ends with its connection, so a new one retakes it."""
        try:
            self._lock(schema)
            self._held.append(schema)
            yield lambda: None
        finally:
            self._held.clear()
            self.release()

    def tables(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> list[str]:
        if catalog and (ours := self.value("SELECT CURRENT_DATABASE()")) != self._spelling(catalog):
            raise WarehouseError(f"PostgreSQL reads only its own database, {ours}.")
        return sorted(self.identities(schema))

    def identities(self, schema: exp.Identifier) -> dict[str, str]:
        """Partitions are not listed as tables."""
        listing = f"""SELECT c.relname, CAST(c.oid AS TEXT) FROM pg_class AS c
            JOIN pg_namespace AS n ON n.oid = c.relnamespace
            WHERE n.nspname = {self._literal(self._spelling(schema))}
              AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition"""
        return dict(self.rows(listing))

    def columns(self, table: exp.Table) -> list[StoredColumn]:
        return self.query_columns(table)

    def query_columns(self, query: Sql) -> list[StoredColumn]:
        no_rows = self.render(sql("SELECT * FROM $query AS q LIMIT 0", query=query))
        with self._connected() as connection:
            result = connection.execute(no_rows.encode()).pgresult
        assert result
        places = range(result.nfields)
        types = ", ".join(f"({at}, {result.ftype(at)}, {result.fmod(at)})" for at in places)
        spelt = f"""SELECT FORMAT_TYPE(id, NULL), FORMAT_TYPE(id, size)
            FROM (VALUES {types}) AS t(place, id, size) ORDER BY place"""
        return [
            StoredColumn(
                (result.fname(at) or b"").decode(),
                _COLUMN_TYPES.get(kind.rpartition(".")[2], "other"),
                full,
            )
            for at, (kind, full) in enumerate(self.rows(spelt) if places else ())
        ]

    def statistics(self, table: exp.Table) -> TableStatistics:
        """PostgreSQL records a table's size, but not when it was written."""
        size = f"""SELECT SUM(PG_TABLE_SIZE(oid)) FROM pg_class WHERE relkind IN ('r', 'm')
            AND (oid = {self._oid(table)}
              OR oid IN (SELECT relid FROM PG_PARTITION_TREE({self._oid(table)})))"""
        return TableStatistics(self.value(size))

    def edit_marks(self, tables: Sequence[exp.Table]) -> Sequence[str]:
        """The server's count of updated rows. dq's builds only insert and delete."""
        counts = ", ".join(f"PG_STAT_GET_TUPLES_UPDATED({self._oid(table)})" for table in tables)
        return list(map(str, self.rows(f"SELECT {counts}")[0]))

    def quickly_proves_distinct(self, rows: Sql, integer: Sql) -> bool:
        """Sorting integers takes a third of the time of grouping them."""
        same = "SELECT COUNT(DISTINCT $key) = COUNT(*) FROM $rows AS t"
        return bool(self.value(sql(same, key=integer, rows=rows)))

    def version(self) -> str:
        return str(self.value("SELECT CURRENT_SETTING('server_version')"))

    def cluster(self, table: exp.Table, names: Sequence[str]) -> None:
        for name in names:
            index = self.render(identifier(f"dq_index_{fingerprint(table.name, name)[:16]}"))
            key = self.render(identifier(name))
            self.execute(f"CREATE INDEX IF NOT EXISTS {index} ON {self.render(table)} ({key})")

    def create_schema(self, schema: str) -> None:
        """IF NOT EXISTS would need the right to create schemas even where this one exists."""
        if self.value(
            f"SELECT TO_REGNAMESPACE({self._literal(self.render(identifier(schema)))}) IS NULL"
        ):
            super().create_schema(schema)

    def create_as(self, table: exp.Table, query: Sql) -> None:
        aside = exp.Table(this=identifier(WORK_PREFIX + uuid4().hex), db=table.args["db"].copy())
        with self.transaction():  # The query may read the table that it replaces.
            self.execute(exp.Create(kind="TABLE", this=aside, expression=query.copy()))
            self._replace(aside, table)
        self._analyze(table)

    def create_view(self, view: exp.Table, query: Sql) -> None:
        with self.transaction():
            if self._exists(view):
                old = self.columns(view)
                if old != self.query_columns(query)[: len(old)]:  # Columns can only be appended.
                    self._set_grants_aside(view)
                    super().drop_view(view)
            super().create_view(view, query)
            if self._exists(holder := _grant_holder(view)):
                self._copy_grants(holder, view)
                super().drop_view(holder)
            self.execute(f"COMMENT ON VIEW {self.render(view)} IS '{_OWN_VIEW}'")

    def drop_view(self, view: exp.Table) -> None:
        super().drop_view(view)
        super().drop_view(_grant_holder(view))

    def _set_grants_aside(self, view: exp.Table) -> None:
        """An empty view keeps them, since it may be a later run that makes this one again."""
        self.execute(f"CREATE OR REPLACE VIEW {self.render(_grant_holder(view))} AS SELECT")
        self._copy_grants(view, _grant_holder(view))

    def _copy_grants(self, giver: exp.Table, taker: exp.Table) -> None:
        grants = f"""SELECT privilege_type, is_grantable,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS REGROLE) AS TEXT) END
            FROM pg_class, ACLEXPLODE(relacl)
            WHERE oid = {self._oid(giver)} AND grantee <> relowner"""
        for privilege, is_grantable, role in self.rows(grants):
            option = " WITH GRANT OPTION" if is_grantable else ""
            self.execute(f"GRANT {privilege} ON {self.render(taker)} TO {role}{option}")

    def load_parquet(self, table: exp.Table, file: Path, columns: Columns) -> None:
        names = ", ".join(self.render(identifier(name)) for name in columns)
        statement = f"COPY {self.render(table)} ({names}) FROM STDIN (FORMAT CSV)"
        # Quotes set an empty text apart from NULL.
        options = pa_csv.WriteOptions(include_header=False, quoting_style="all_valid")
        with self._connected() as connection, connection.cursor().copy(statement.encode()) as copy:
            for batch in pq.ParquetFile(file).iter_batches(BATCH_ROWS):
                lines = pa.BufferOutputStream()
                pa_csv.write_csv(batch, lines, options)
                copy.write(memoryview(lines.getvalue()).cast("B"))
        self._analyze(table)

    def swap(self, replacements: Sequence[tuple[exp.Table, exp.Table]]) -> None:
        """A table that people read is refilled in place, which keeps its grants and their views."""
        with self.transaction():
            for aside, target in replacements:
                if target.name.startswith("dq_") or not self._exists(target):
                    self._replace(aside, target)
                else:
                    self._refill(aside, target)

    def _replace(self, aside: exp.Table, target: exp.Table) -> None:
        self.drop(target)
        self.execute(f"ALTER TABLE {self.render(aside)} RENAME TO {self.render(target.this)}")

    def _refill(self, aside: exp.Table, target: exp.Table) -> None:
        new, old = (
            {stored.name: stored.engine_type for stored in self.columns(t)} for t in (aside, target)
        )
        quoted = {name: self.render(identifier(name, exact=True)) for name in new | old}
        kinds = {name: 'text COLLATE "C"' if kind == "text" else kind for name, kind in new.items()}
        losses = [
            f"ALTER {quoted[name]} TYPE {kinds[name]} USING NULL"
            if name in new
            else f"DROP {quoted[name]}"
            for name in old
            if new.get(name) != old[name]
        ]
        changes = losses + [f"ADD {quoted[name]} {kinds[name]}" for name in new if name not in old]
        # TRUNCATE would make readers wait, and show some of them an empty table.
        self.delete(target, exp.true())
        if losses:
            self._drop_own_views(target)
        if changes:
            self.execute(f"ALTER TABLE {self.render(target)} {', '.join(changes)}")
        names = ", ".join(quoted[name] for name in new)
        self.execute(
            f"INSERT INTO {self.render(target)} ({names}) SELECT {names} FROM {self.render(aside)}"
        )
        self.drop(aside)
        self._analyze(target)

    def _drop_own_views(self, table: exp.Table) -> None:
        """Drop dq's views of the table, which block dropping a column. The run remakes them."""
        readers = f"""WITH RECURSIVE readers(id) AS (
              SELECT CAST({self._oid(table)} AS OID)
              UNION SELECT r.ev_class FROM readers JOIN pg_depend AS d ON d.refobjid = readers.id
              JOIN pg_rewrite AS r ON r.oid = d.objid
              WHERE d.classid = CAST('pg_rewrite' AS REGCLASS))
            SELECT relname, nspname FROM readers JOIN pg_class AS c ON c.oid = id
            JOIN pg_namespace AS n ON n.oid = relnamespace
            WHERE OBJ_DESCRIPTION(id, 'pg_class') = '{_OWN_VIEW}'"""
        views = [
            exp.Table(this=identifier(name, exact=True), db=identifier(schema, exact=True))
            for name, schema in self.rows(readers)
        ]
        for view in views:
            self._set_grants_aside(view)
        if views:
            self.execute(f"DROP VIEW {', '.join(map(self.render, views))}")

    def _analyze(self, table: exp.Table) -> None:
        """Without statistics the planner takes a new table for tiny, and joins it row by row."""
        self.execute(f"ANALYZE {self.render(table)}")

    def _lock(self, place: str) -> None:
        key = f"HASHTEXTEXTENDED({self._literal(f'dq {place.lower()}')}, 0)"
        holding = f"""SELECT MIN(a.application_name)
            FROM pg_locks AS l JOIN pg_stat_activity AS a USING (pid)
            WHERE l.locktype = 'advisory' AND l.granted
              AND (CAST(l.classid AS BIGINT) << 32 | CAST(l.objid AS BIGINT)) = {key}"""
        deadline = time.monotonic() + self._settings.wait.total_seconds() * self._queues
        announced = None
        while not self.value(f"SELECT PG_TRY_ADVISORY_LOCK({key})"):
            holder = self.value(holding) or "another run"
            if time.monotonic() >= deadline:
                self.release()
                raise WarehouseHeld(f"{place} is held by {holder}.")
            if holder != announced:
                print(f"Waiting for {place}, held by {holder}.", file=sys.stderr)
                announced = holder
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def _connected(self) -> Iterator[Connection[Row]]:
        import psycopg

        try:
            if self._open is None:
                self._open = connect(self._settings, self.tags)
                self._connections.callback(self._open.close)
                for place in self._held:
                    self._lock(place)
            yield self._open
        except psycopg.Error as error:
            raise explained(error) from None

    def _exists(self, table: exp.Table) -> bool:
        return bool(self.value(f"SELECT {self._oid(table)} IS NOT NULL"))

    def _literal(self, text: str) -> str:
        return self.render(literal(text))

    def _oid(self, table: exp.Table) -> str:
        return f"TO_REGCLASS({self._literal(self.render(table))})"
