"""What the stages need from a source, whatever its kind."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import ClassVar, NamedTuple

from dq_pipeline.config.errors import ConfigError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.sources.deliveries import Deliveries, LoadEvent
from dq_pipeline.sources.erased_keys import ErasedKeys, KeyColumn
from dq_pipeline.sources.origin import DatedRows, Origin, Recent
from dq_pipeline.sources.partitions import EARLIER, UNDATED, Calendar
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.state.records import Build
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import BATCH_ROWS
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    any_of,
    cast,
    column,
    is_in,
    searched,
    sql,
)

Rows = Callable[[Sequence[str]], Relation]
"""Gives the rows of the deliveries with these load ids."""
Loads = Mapping[str, Sequence[str]]
"""The load ids of each slice, by the slice's key."""
SliceKeys = tuple[str, ...]
_MOST_PREFIXES = 32


@dataclass(frozen=True)
class SlicedRows:
    """How to read the rows of several slices, given the slices' keys."""

    of: Callable[[SliceKeys], Relation]
    """Gives the rows of the slices."""
    key: Callable[[SliceKeys], Sql]
    """Gives the SQL for the key of the slice that a row is in."""


def load_of_row(of: str | None = None) -> Sql:
    """SQL for a row's load id. In every table, a row's id starts with that id."""
    return sql("SUBSTRING($id, 1, 16)", id=column("_row", of))


def is_row_of(loads: Collection[str]) -> Sql:
    if len(loads) > _MOST_PREFIXES:
        return is_in(load_of_row(), sorted(loads))
    # An engine can skip blocks by a prefix.
    return any_of(sql("_row LIKE $start", start=f"{load}-%") for load in sorted(loads))


def partition_of_row(loads: Mapping[str, Sequence[str]]) -> Sql:
    """SQL for a row's partition key. `loads` lists the load ids of each partition."""
    return searched(load_of_row(), {load: key for key, ids in loads.items() for load in ids})


def among(rows: Relation) -> Rows:
    return lambda loads: rows.where(is_row_of(loads))


ORIGIN_COLUMNS: Columns = {
    "_row": "text",
    "_file": "text",
    "_line": "integer",
    "_load": "text",
    "_loaded_at": "timestamp",
    "_unparsed": "text",
}


class RawBuild(Build):
    stage = "raw"
    user_text = ["failures"]

    files: int = 0
    failures: list[tuple[str, str]] = []
    """Each file that could not be read, with the message."""
    skipped: list[str] = []
    columns: Columns = {}
    """Only a table source sets this field and the next two."""
    new_rows: int = 0
    """The rows that the previous copy lacked."""
    erased: int = 0
    """The rows that were not copied because they have an erased key."""


@dataclass(frozen=True)
class Raw:
    """A source's rows before cleaning."""

    names: list[str]
    """The source's own columns."""
    rows: Relation
    """The rows, with `_row`, `_file`, `_line` and `_load`."""
    unparsed: Relation | None = None
    """Lines that could not be split into columns."""
    lines: Relation | None = None
    """`rows` and `unparsed` together."""
    stored_at: Mapping[str, int] | None = None
    """By column, its position in `_dq_stored`, which marks the cells that came with a type."""


class Arrivals(NamedTuple):
    """The slices that have begun to count, and those that no longer do."""

    added: Sequence[str] = ()
    removed: Sequence[str] = ()


class Totals(NamedTuple):
    """Row counts. `loaded` is what was recorded on arrival, not what is there now."""

    loaded: int
    superseded: int = 0
    erased: int = 0


class Wanted(NamedTuple):
    """What a run asks of a load."""

    partitions: Sequence[str] = ()
    full_refresh: bool = False
    published: "Bookmark | None" = None
    expire_before: datetime | None = None
    """Deliveries that were superseded by then may be deleted."""
    cleaned_at: int = 0
    """The source's position when the clean table was built."""
    key: Sequence[str] = ()


class Bookmark(NamedTuple):
    """Where a source stood when a table was built from it."""

    edition: str
    position: int
    held: Collection[str] = ()


class RowPlaces(NamedTuple):
    """SQL over a row's id, for telling which old and new published rows belong together."""

    origin: Sql
    """Equal for two readings or copies of one row of the source."""
    place: Sql | None
    """Also equal for the rows at one position in two versions of a file. A table's have none."""
    load: Sql
    """Its load id, or an empty text if the source has no deliveries."""


READ_AGAIN = "read again"


@dataclass
class Source(ABC):
    """Whatever a pipeline reads. Its rows come and go in slices, and a plain table is one slice."""

    store: Store
    settings: SourceSettings
    calendar: Calendar | None = None
    recent: Recent | None = None
    key_column: Callable[[str], KeyColumn] = lambda name: KeyColumn([name])
    conventions_in: Callable[[str], Iterable[str]] = lambda text: ()
    copy: ClassVar[str | None] = None
    """The table in which dq keeps its copy of a source table's rows."""

    @cached_property
    def erased_keys(self) -> ErasedKeys:
        return ErasedKeys(self.store, self.key_column, self.conventions_in)

    @property
    @abstractmethod
    def origins(self) -> Sequence[Origin]:
        """An origin for each table that the source covers."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A sensor compares this to see whether the source changed. It writes nothing."""

    @property
    def dated(self) -> DatedRows | None:
        """Reads a partitioned table or query by partition. None for any other source."""
        return None

    @abstractmethod
    def preview(self, wanted: Sequence[str]) -> tuple[Columns, Sql | None]:
        """Before any load: columns that include the `wanted` if it has them, and any live rows."""

    def changed_partitions(self, counted: Mapping[str, int]) -> set[str]:
        """The partitions that may have changed outside dq since their rows were `counted`."""
        return self.dated.changed(counted) if self.dated else set()

    def edited_partitions(self, partitions: Collection[str]) -> set[str]:
        """Of these, the ones whose cells differ from dq's copy. It reads the source's rows."""
        return set()

    def undated(self) -> list[str]:
        """Sentences about the rows or files that belong to no partition."""
        rows = self.dated.counts([UNDATED]).get(UNDATED) if self.dated else None
        return (
            [f"{rows:,} rows have no time, or one whose partition has not begun."] if rows else []
        )

    @property
    def engine_types(self) -> Mapping[str, str]:
        """See `Relation.engine_types`."""
        return {}

    def accept(self) -> Iterator[str]:
        """Take what has changed as intended, and describe each change."""
        for origin in self.origins:
            if origin.baseline and (changes := origin.changes_since(origin.baseline)):
                origin.adopt_shape()
                yield from (f"{origin.label}: {change}" for change in changes)

    @abstractmethod
    def load(self, wanted: Wanted) -> RawBuild: ...

    @abstractmethod
    def ensure_loaded(self) -> None:
        """Make sure that a later stage can read `raw`."""

    @abstractmethod
    def raw(self, slices: Sequence[str] | None = None) -> Raw:
        """The rows of these slices; by default, of all slices that count."""

    def own_columns(self) -> Columns:
        """The source's columns and their types, without the origin columns."""
        return self.to_check().columns

    @property
    def exact_types(self) -> Sequence[Sequence[str]]:
        """Each column's name and engine type, where they can change within an `edition`."""
        return []

    def any_rows(self) -> Relation:
        """The rows of `raw`, and those of deliveries that do not count."""
        return self.raw(list(self.deliveries.load_events) or None).rows

    @abstractmethod
    def stored_rows(self) -> Relation | None:
        """Every row that dq keeps a copy of, whether it counts or not, with the origin columns."""

    @abstractmethod
    def erase(self, rows: Mapping[str, Collection[str]]) -> None:
        """Delete rows from `stored_rows`. `rows` maps each load id to row ids."""

    def to_check(self, slices: Sequence[str] | None = None) -> Relation:
        """What checks at stage `raw` see."""
        return self.raw(slices).rows

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes whenever the rows that count do."""

    @property
    @abstractmethod
    def edition(self) -> str:
        """Changes when rows do in a way that `since` cannot tell."""

    @property
    def position(self) -> int:
        """A bookmark for `since`."""
        return 0

    def since(self, position: int) -> Arrivals:
        return Arrivals()

    @abstractmethod
    def totals(self) -> Totals: ...

    def new_rows(self) -> int:
        """How many rows this run loaded."""
        last = RawBuild.last(self.store)
        return last.new_rows if last and last.run_id == self.store.run_id else 0

    def new_files(self) -> int:
        """How many files this run loaded."""
        return 0

    def stored_table(self) -> Relation | None:
        """The raw table, if the source has one that people can read."""
        return None

    @property
    def keeps_old_rows(self) -> bool:
        """Whether dq still has every row that it ever loaded, erased ones aside."""
        return False

    @cached_property
    def tables(self) -> Mapping[str | None, "Source"]:
        """A source for each table that is checked by itself, by the name that its results get."""
        return {None: self}

    def dropped_tables(self) -> list[str]:
        """The tables that an earlier run saw and that are gone. The present ones are noted."""
        return []

    @cached_property
    def deliveries(self) -> Deliveries:
        """The slices that can be held or superseded. A table that is read whole has none."""
        return Deliveries([], "replace")

    def partition_of(self, load: str) -> str:
        """The delivery's partition key, or `EARLIER` or `UNDATED`."""
        return self.deliveries.load_events[load].file

    def partition_key(self, load: str) -> str | None:
        """The delivery's `_partition`, which names no pseudo-partition."""
        return None if (key := self.partition_of(load)) in (EARLIER, UNDATED) else key

    def partition_rows(self, rows: Rows, loads: Loads) -> SlicedRows:
        """Reads partitions from `rows`, given the deliveries of each."""
        return SlicedRows(
            lambda keys: rows([load for key in keys for load in loads.get(key, ())]),
            lambda keys: partition_of_row({key: loads.get(key, ()) for key in keys}),
        )

    def has_earlier_rows(self, loads: Loads) -> bool:
        return EARLIER in loads

    def source_counts(self, partitions: Sequence[str]) -> dict[str, int]:
        """The source table's row count by partition; nothing for files."""
        return self.dated.counts(partitions) if self.dated else {}

    def has_a_date(self, load: str) -> bool:
        return self.calendar is None or self.partition_of(load) != UNDATED

    def by_partition(self, loads: Collection[str]) -> dict[str, list[str]]:
        grouped = defaultdict(list)
        for load in loads:
            grouped[self.partition_of(load)].append(load)
        return dict(grouped)

    def delivery_named(self, name: str) -> str:
        """The load id of the latest delivery of a file."""
        raise ConfigError(f"{self.store.pipeline} loads no files, and has no partition '{name}'.")

    def row_places(self, bookmark: Bookmark | None) -> RowPlaces:
        """`bookmark` is that of the old rows."""
        content = without_load(column("_row"))
        return RowPlaces(content, None, load_of_row() if self.dated else cast("", "text"))

    def fate_of(self, load: str) -> str:
        """Why rows of this delivery may have left the source."""
        return "source"

    def file_of(self, load: str) -> str | None:
        return None

    def published(self, bookmark: Bookmark | None) -> set[str]:
        """The deliveries that the table had when it was published at this bookmark."""
        return set(self.deliveries.at(bookmark.position).current()) if bookmark else set()


def raw_name(store: Store) -> str:
    return f"raw_{store.pipeline}"


def delete_rows(store: Store, table: str, id_column: str, ids: Iterable[str]) -> None:
    listed = sorted(ids)
    for start in range(0, len(listed), BATCH_ROWS):
        store.delete(table, is_in(column(id_column), listed[start : start + BATCH_ROWS]))


class DeliveredSource(Source):
    @property
    def version(self) -> str:
        return fingerprint(self.deliveries.current())

    @property
    def edition(self) -> str:
        return self.deliveries.edition

    @property
    def position(self) -> int:
        return len(self.deliveries.events)

    def since(self, position: int) -> Arrivals:
        before, now = self.deliveries.at(position).current(), self.deliveries.current()
        return Arrivals(sorted({*now} - {*before}), sorted({*before} - {*now}))

    def _erase_from(
        self, table: str, id_column: str, load_column: str, rows: Mapping[str, Collection[str]]
    ) -> None:
        """Record the erasure, then delete. A retry after a fault counts no row twice."""
        store, deliveries = self.store, self.deliveries
        counted = "SELECT $load, COUNT(*) FROM $table AS t WHERE $listed GROUP BY 1"
        load_id, listed = column(load_column), is_in(column(load_column), sorted(rows))
        found = store.warehouse.rows(
            sql(counted, load=load_id, table=store.table(table), listed=listed)
        )
        for load, present in found:
            if event := deliveries.load_events.get(load) or deliveries.abandoned.get(load):
                recorded_already = max(present - deliveries.rows_in_raw(load), 0)
                total = deliveries.erased.get(load, 0) + max(len(rows[load]) - recorded_already, 0)
                deliveries.record(store, event.file, "erased", load_id=load, row_count=total)
        deliveries.save(store)
        delete_rows(store, table, id_column, (row for ids in rows.values() for row in ids))

    def _rows_in_use(self) -> int:
        """The number of rows in current and held deliveries."""
        deliveries = self.deliveries
        return sum(map(deliveries.rows_in_raw, [*deliveries.current(), *deliveries.held()]))

    def _loaded_in_this_run(self) -> list[LoadEvent]:
        load_events = self.deliveries.load_events.values()
        return [event for event in load_events if event.run_id == self.store.run_id]


def without_load(row_id: Sql) -> Sql:
    """A row's id without the load id in front, if it has one."""
    return sql(
        "CASE WHEN SUBSTRING($id, 17, 1) = '-' THEN SUBSTRING($id, 18) ELSE $id END", id=row_id
    )
