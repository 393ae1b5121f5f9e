"""Someone else's table, or a query, which may change at any moment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, NamedTuple

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.origin import Origin, Shape, Write, column_differences
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import StoredColumn, TableStatistics
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    cast,
    column,
    identifier,
    joined_key,
    select,
    sql,
)
from dq_pipeline.warehouse.time_sql import TIMES, rows_before, rows_since

ROW_ID = "_dq_row"


class Recent(NamedTuple):
    """The rows that a monitor checks."""

    time: str
    last: timedelta
    timezone: str


@dataclass
class TableOrigin(Origin):
    store: Store
    place: str | exp.Table
    """The table's name as a pipeline file writes it, or the table itself."""
    recent: Recent | None = field(default=None, kw_only=True)
    is_stored: ClassVar[bool] = True

    @cached_property
    def table(self) -> exp.Table:
        return self.store.find_table(self.place) if isinstance(self.place, str) else self.place

    @cached_property
    def rows(self) -> Relation:
        label = f"{self.table.db}.{self.table.name}"
        return self.store.warehouse.as_relation(label, self.table, self._columns)

    @cached_property
    def shape(self) -> Shape:
        return {"columns": {found.name: found.engine_type for found in self._columns}}

    @cached_property
    def version(self) -> str:
        """Changes when the table does. It takes a scan only where the engine has no write time."""
        if self.statistics.written_at:
            return fingerprint(self.shape, list(map(str, self.statistics)))
        return fingerprint(self.shape, content_totals(self.store, self._latest_rows()))

    def changes_since(self, baseline: Shape) -> list[str]:
        return list(column_differences(baseline["columns"], self.shape["columns"]))

    def last_write(self, now: datetime) -> Write:
        if self.statistics.written_at:
            return Write(self.statistics.written_at, "since the last write")
        key = f"content of {self.label.lower()}"
        seen = self.store.state.recall(key)
        if seen and seen["version"] == self.version:
            return Write(datetime.fromisoformat(seen["at"]), "since a run first saw this content")
        self.store.state.note(key, {"version": self.version, "at": now.isoformat()})
        if seen:
            return Write(now, "as the content has changed since the last run")
        return Write(None, "the engine keeps no write time, and no earlier run saw the content")

    @cached_property
    def statistics(self) -> TableStatistics:
        return self.store.warehouse.statistics(self.table)

    @cached_property
    def _columns(self) -> list[StoredColumn]:
        return self.store.warehouse.columns(self.table)

    def _latest_rows(self) -> Relation:
        """The rows in a window that ends at the latest row.

        A window that ended now would change as rows left it, though nothing was written.
        """
        rows, warehouse, now = self.rows, self.store.warehouse, utc_now()
        name = self.recent and find_name(self.recent.time, rows.columns)
        if (
            not (self.recent and name)
            or rows.columns[name] not in TIMES
            or warehouse.scans_are_cheap
        ):
            return rows
        _, last, timezone = self.recent
        time = cast(column(name), "timestamp")
        past = sql("MAX(CASE WHEN $time <= $now THEN $time END)", time=time, now=now)
        for part in (rows_since, rows_before):
            looked_at = part(rows, name, now - last, timezone)
            if latest := warehouse.value(select({"latest": past}, looked_at.source)):
                return rows_since(rows, name, latest - last, timezone)
        return rows_since(rows, name, now - last, timezone)


@dataclass
class QueryOrigin(TableOrigin):
    dialect: str
    is_stored = False

    @cached_property
    def table(self) -> exp.Table:
        raise DqError("The source is a query, which has no stored table.")

    @property
    def label(self) -> str:
        return "the query"

    @cached_property
    def rows(self) -> Relation:
        return self.store.warehouse.as_relation(self.label, self._query, self._columns)

    @cached_property
    def statistics(self) -> TableStatistics:
        return TableStatistics()

    @cached_property
    def _columns(self) -> list[StoredColumn]:
        columns = self.store.warehouse.query_columns(self._query)
        if len({c.name.lower() for c in columns}) < len(columns):
            raise DqError("`source.query` gives two columns the same name.")
        return columns

    @cached_property
    def _query(self) -> Sql:
        holder = exp.Paren(this=user_sql.query(str(self.place), self.dialect))
        for found, written in user_sql.tables_in(holder):
            rows = sql("SELECT * FROM $rows AS t", rows=self.store.read_table(written).source)
            alias = found.args.get("alias") or exp.TableAlias(this=identifier(found.name))
            found.replace(exp.Subquery(this=rows, alias=alias))
        query: Sql = holder.this.pop()
        return query


def origin_of(store: Store, settings: SourceSettings, recent: Recent | None = None) -> TableOrigin:
    if settings.query:
        return QueryOrigin(store, settings.query, settings.dialect, recent=recent)
    assert settings.table
    return TableOrigin(store, settings.table, recent=recent)


def joint_version(store: Store, origins: Sequence[TableOrigin]) -> str:
    """A fingerprint for a sensor, which changes when any of these origins does."""
    tables = [origin.table for origin in origins if origin.is_stored]
    if tables and (marks := store.warehouse.change_marks(tables)):
        return fingerprint([table.name for table in tables], marks)
    return fingerprint([(origin.label, origin.version) for origin in origins])


def content_totals(store: Store, table: Relation) -> tuple[int, str | None]:
    """The number of rows, and a checksum that ignores their order."""
    totals = {"n": sql("COUNT(*)"), "checksum": sql("dq_checksum($row)", row=row_content(table))}
    [(rows, checksum)] = store.warehouse.rows(select(totals, table.source))
    return rows, checksum


def row_content(table: Relation) -> Sql:
    return joined_key(map(table.identity, table.columns))


def with_row_ids(table: Relation) -> Relation:
    """Add `ROW_ID`: a digest of the row's content, and its number among identical rows."""
    content = sql("SUBSTRING(dq_md5($row), 1, 24)", row=row_content(table))
    copy = "CAST(ROW_NUMBER() OVER (PARTITION BY $content ORDER BY $content) AS TEXT)"
    outputs = table.all_columns() | {ROW_ID: sql(f"$content || '-' || {copy}", content=content)}
    return Relation(table.label, select(outputs, table.source), {**table.columns, ROW_ID: "text"})
