"""A table as a whole: its columns, when it was last written, and what earlier runs saw of it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.partitions import EARLIER, UNDATED, Calendar
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import StoredColumn, TableStatistics
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    all_of,
    any_of,
    bucket,
    cast,
    column,
    identifier,
    joined_key,
    select,
    sql,
)
from dq_pipeline.warehouse.text_sql import iso_time
from dq_pipeline.warehouse.value_sql import TIMES, rows_before, rows_since

Shape = dict[str, Any]


class Write(NamedTuple):
    at: datetime | None
    evidence: str


class Origin(ABC):
    """A table or a feed of files. A run stores what it notes here; `dq check` does not."""

    store: Store

    @property
    @abstractmethod
    def table(self) -> exp.Table: ...

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The columns as they are now, in the form of a baseline."""

    @abstractmethod
    def changes_since(self, baseline: Shape) -> list[str]: ...

    @abstractmethod
    def last_write(self, now: datetime) -> Write: ...

    def changes_in(self, load: str) -> list[str]:
        """How a delivery's columns differ from those of the one before."""
        raise DqError("Only files come in deliveries.")

    def finer_times(self) -> Iterable[str]:
        """The columns with different times that are equal to the microsecond."""
        return ()

    @property
    def label(self) -> str:
        return ".".join(part.name for part in self.table.parts)

    @property
    def baseline(self) -> Shape | None:
        found: Shape | None = self.store.state.recall(f"columns of {self.label.lower()}")
        return found

    def adopt_shape(self) -> None:
        self.store.state.note(f"columns of {self.label.lower()}", self.shape)


def column_differences(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for name, kind in after.items():
        was = find_name(name, before)
        if was is None:
            yield f"added '{name}'"
        elif before[was] != kind:
            yield f"retyped '{name}' from {before[was]} to {kind}"
    yield from (f"dropped '{name}'" for name in before if find_name(name, after) is None)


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

    def finer_times(self) -> Iterator[str]:
        warehouse = self.store.warehouse
        merged = "COUNT(DISTINCT $time) > COUNT(DISTINCT CAST($time AS TIMESTAMP))"
        for found in self._columns:
            if found.engine_type in warehouse.nanosecond_types:
                time = exp.Column(this=identifier(found.name, exact=True))
                if warehouse.value(select({"merged": sql(merged, time=time)}, self.table)):
                    yield found.name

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

    def finer_times(self) -> Iterator[str]:
        """The query reads its tables as dq does, so the digits are lost before it sees them."""
        query = exp.Paren(this=user_sql.query(str(self.place), self.dialect))
        for _, written in (
            user_sql.tables_in(query) if self.store.warehouse.nanosecond_types else ()
        ):
            names = TableOrigin(self.store, written).finer_times()
            yield from (name for name in names if find_name(name, self.rows.columns))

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


@dataclass(frozen=True)
class DatedRows:
    origin: TableOrigin
    calendar: Calendar

    def rows(self, partitions: Collection[str]) -> Relation:
        """These partitions' rows. The column gets no cast, so the engine can skip blocks."""
        table = self.origin.rows
        stored = exp.Column(this=identifier(self._name, exact=True), table=identifier("t"))
        moment, conditions = self._moment(stored), []
        for stretch in self.calendar.stretches(partitions):
            first, last = (self.calendar.places[stretch[at]] for at in (0, -1))
            sides = {">=": first} if stretch[0] != EARLIER else {}
            sides |= {"<": last + 1} if stretch[-1] != UNDATED else {}
            conditions.append(
                all_of(
                    sql(f"$moment {sign} $edge", moment=moment, edge=self._as_stored(at))
                    for sign, at in sides.items()
                )
            )
        if UNDATED in partitions:
            conditions.append(sql("$moment IS NULL", moment=moment))
        assert isinstance(table.source, exp.Select)
        return table.over(table.source.where(any_of(conditions)))

    def partition(self, among: Collection[str]) -> Sql:
        """SQL for the partition key of a row of `rows(among)`."""
        places, moment = self.calendar.places, self._moment(column(self._name))
        starts = {key: self._edge(max(places[key], 0)) for key in self.calendar.in_order(among)}
        return sql(
            "CASE WHEN $moment IS NULL THEN $undated ELSE $dated END",
            moment=moment,
            undated=UNDATED,
            dated=bucket(moment, starts),
        )

    def counts(self, partitions: Collection[str], where: Sql | None = None) -> dict[str, int]:
        """The row count of each of these partitions. Empty partitions are left out."""
        counts: dict[str, int] = {}
        for batch in self.calendar.batches(partitions):
            labelled = select({"part": self.partition(batch)}, self.rows(batch).source)
            labelled = labelled.where(where) if where else labelled
            query = sql("SELECT part, COUNT(*) FROM $rows AS r GROUP BY 1", rows=labelled)
            counts.update(self.origin.store.warehouse.rows(query))
        return counts

    def changed(self, counted: Mapping[str, int]) -> set[str]:
        """The partitions in the `lookback`, and older ones whose count differs from `counted`.

        Where scans are billed, the older ones are counted only if the table's total is off.
        """
        keys, warehouse = self.calendar.keys, self.origin.store.warehouse
        recent = keys[-1 - self.calendar.settings.lookback :]
        older = [EARLIER, *keys[: len(keys) - len(recent)]]
        if warehouse.scans_are_billed:
            total, known = self.origin.statistics.rows, sum(counted.get(key, 0) for key in older)
            if total is None or total == known + warehouse.count(
                self.rows([*recent, UNDATED]).source
            ):
                return set(recent)
        now = self.counts(older)
        return {*recent, *(key for key in older if now.get(key, 0) != counted.get(key, 0))}

    @cached_property
    def _name(self) -> str:
        table = self.origin.rows
        name = table.name_of(self.calendar.settings.time or "")
        kind, is_hourly = table.columns[name], self.calendar.settings.every == "hour"
        if kind not in ("timestamp", "text") and (kind != "date" or is_hourly):
            raise DqError(
                f"`partitions.time`: '{name}' of {table.label} is of type {kind}, which does not "
                f"tell the {self.calendar.settings.every}."
            )
        return name

    def _moment(self, cell: Sql) -> Sql:
        is_text = self.origin.rows.columns[self._name] == "text"
        return iso_time(cell, self.calendar.timezone) if is_text else cell

    def _edge(self, at: int) -> date:
        edge = self.calendar.edges[at]
        if self.origin.rows.columns[self._name] == "date":
            return self.calendar.on_clock(edge).date()
        return edge

    def _as_stored(self, at: int) -> date | str:
        """A timestamp is given as text, which every engine casts to the column's own type."""
        edge = self._edge(at)
        is_stored = self.origin.rows.columns[self._name] == "timestamp"
        return str(edge) if is_stored else edge
