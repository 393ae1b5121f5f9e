"""A pipeline's schema: the tables that `dq` owns there, and what it remembers between runs."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.state.entries import STATE, State
from dq_pipeline.state.ledger import Ledger, Record, insert_rows, staged_for
from dq_pipeline.warehouse.base import WORK_PREFIX, Checksum, Patch, StoredColumn, Warehouse
from dq_pipeline.warehouse.cloud import LEASES
from dq_pipeline.warehouse.spool import Spool
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    column,
    identifier,
    literal,
    select,
    sql,
    table,
    union_all,
)

ROWS_VERIFIED = 250_000
"""How many rows of each table a run reads, on average, to find cells that were edited by hand."""
_UNREAD_RUNS = "runs since reading "


class Store:
    """A pipeline's schema. It caches reads, so do not reuse it after a fault or a lost lock."""

    def __init__(
        self,
        warehouse: Warehouse,
        schema: str,
        pipeline: str,
        run_id: str,
        *,
        neighbours: Mapping[str, str] | None = None,
        column_names: Mapping[str, str] | None = None,
        confirm_lock: Callable[[], None] = lambda: None,
        shares_schema: bool = False,
    ) -> None:
        self.warehouse = warehouse
        self.schema = schema
        self.pipeline = pipeline
        self.run_id = run_id
        self.neighbours = neighbours or {}
        """The tables of the project's pipelines: each real name, by the name that people write."""
        self.column_names = column_names or {}
        """A column's present name, by the `name_key` of each name that it has had."""
        self.confirm_lock = confirm_lock
        self._shares_schema = shares_schema
        self._counts: dict[str, int] = {}
        self._checksums: dict[str, str | None] = {}
        self._ledgers: dict[str, list[Any]] = {}
        self._columns: dict[str, list[StoredColumn]] = {}

    @cached_property
    def state(self) -> State:
        return State(
            self.warehouse,
            self.schema,
            self.pipeline,
            self.run_id,
            exists=self.has(STATE.name),
            shares=self._shares_schema,
            writer=self._writer,
        )

    def reopened(self) -> "Store":
        """The same schema, with nothing that this store has cached or noted."""
        shares = self._shares_schema
        return Store(self.warehouse, self.schema, self.pipeline, self.run_id, shares_schema=shares)

    def table(self, name: str) -> exp.Table:
        return table(self.schema, name)

    def relation(self, name: str, columns: Columns) -> Relation:
        return Relation(name, self.table(name), columns)

    def find_table(self, written: str) -> exp.Table:
        """A table that a pipeline file names."""
        return self.warehouse.find_table(self.neighbours.get(written.lower(), written), self.schema)

    def read_table(self, written: str) -> Relation:
        return self.warehouse.relation(self.find_table(written))

    @property
    def present(self) -> list[str]:
        """The schema's tables and views, in lower case."""
        return list(self._identities)

    def has(self, name: str) -> bool:
        return name.lower() in self._identities

    def owns(self, name: str) -> bool:
        return self.has(name) and (name.startswith(WORK_PREFIX) or name.lower() in self._claimed)

    def identity(self, name: str) -> str | None:
        """See `Warehouse.identities`."""
        if self._identities.get(name.lower(), "") is None:
            del self._identities
        return self._identities.get(name.lower())

    def count(self, name: str) -> int:
        """A table's row count. One statement counts all of dq's tables, and scans none."""
        name = name.lower()
        if self.has(name) and name not in self._counts:
            wanted = {name, *self._own_tables} - set(self._counts)
            counts = (
                sql(
                    "SELECT $name AS name, COUNT(*) AS n FROM $t AS t",
                    name=counted,
                    t=self._stored(counted),
                )
                for counted in sorted(wanted)
            )
            self._counts.update(self.warehouse.rows(union_all(counts)))
        return self._counts.get(name, 0)

    def columns(self, name: str) -> list[StoredColumn]:
        if name.lower() not in self._columns:
            self._columns[name.lower()] = self.warehouse.columns(self.table(name))
        return self._columns[name.lower()]

    def add_columns(self, name: str, columns: Columns) -> None:
        if columns:
            self._columns.pop(name.lower(), None)
            self._writer().add_columns(self.table(name), columns)

    def checksum(self, name: str, trusted: str | None = None) -> str | None:
        """A text that an edit of a cell changes, or None if the engine gives none for free.

        A large table is read only every few runs. In between, the `trusted` checksum stands.
        """
        key = name.lower()
        if key in self._checksums:
            return self._checksums[key]
        if not self.warehouse.scans_are_cheap:
            names = sorted({key, *self._own_tables} - set(self._checksums))
            marks = self.warehouse.edit_marks(list(map(self._stored, names)))
            self._checksums |= zip(names, marks, strict=True) if marks else dict.fromkeys(names)
        elif trusted is not None and not self._is_due_for_reading(key):
            self._checksums[key] = trusted
        elif found := self.warehouse.checksum(self.table(name)):
            self._counts[key], self._checksums[key] = found.rows, str(found.total)
            # An edited table stays due, as this run may end before it is rebuilt.
            if trusted == self._checksums[key]:
                self.state.note(_UNREAD_RUNS + key, None)
        return self._checksums.get(key)

    def claim(self, *names: str) -> None:
        """Record tables as `dq`'s own before they are created."""
        wanted = {name.lower() for name in names if not name.startswith(WORK_PREFIX)}
        if taken := sorted(filter(self.has, wanted - self._claimed)):
            raise self.not_ours(taken[0])
        if not self.state.exists or wanted - self._claimed:
            self.adopt(wanted)

    def adopt(self, names: Iterable[str]) -> None:
        self.state.remember(tables=sorted({*self._claimed, *map(str.lower, names)}))
        self._identities.setdefault(STATE.name, None)

    def not_ours(self, name: str) -> DqError:
        return DqError(
            f"{self.schema}.{name} exists and dq did not create it, so it is left alone. Rename "
            f"it, or give pipeline '{self.pipeline}' its own `schema` or another `name`."
        )

    def create(self, name: str, columns: Columns) -> exp.Table:
        """Create the table unless it exists."""
        self.claim(name)
        if not self.has(name):
            self._writer().create(self.table(name), columns)
            self._created(name)
            self._counts[name.lower()] = 0
        return self.table(name)

    def create_as(self, name: str, query: Sql) -> exp.Table:
        self.claim(name)
        self._writer().create_as(self.table(name), query)
        self._created(name)
        return self.table(name)

    def create_view(self, name: str, query: Sql) -> None:
        self.claim(name)
        self.state.remember(views=sorted({*self.views, name}))
        self._writer().create_view(self.table(name), query)
        self._created(name)

    def drop_view(self, name: str) -> None:
        self._writer().drop_view(self.table(name))
        self._dropped(name)
        self.state.remember(views=[other for other in self.views if other != name])

    @property
    def views(self) -> list[str]:
        return list(self.state.recall("views") or ())

    def drop(self, name: str) -> None:
        if self.owns(name):
            self._writer().drop(self._stored(name))
            self._dropped(name)

    def swap(self, names: Sequence[str]) -> None:
        """Put the work table of each name in its place."""
        self._writer().swap([(self.table(WORK_PREFIX + name), self.table(name)) for name in names])
        for name in names:
            self._dropped(WORK_PREFIX + name)
            self._created(name)

    def cluster(self, name: str, columns: Sequence[str]) -> None:
        """Cluster a table, unless that was done since the table was last created."""
        key, wanted = f"clustering of {name}", [self.identity(name), *columns]
        if self.has(name) and self.state.recall(key) != wanted:
            self._writer().cluster(self.table(name), columns)
            self.state.remember(**{key: wanted})

    def patch(self, name: str, patch: Patch) -> None:
        after = self._checksum_after(name, patch)
        self._changed(name)
        self._writer().patch(self.table(name), patch)
        if after:
            self._counts[name.lower()], self._checksums[name.lower()] = after.rows, str(after.total)

    def delete(self, name: str, condition: Sql) -> None:
        self._changed(name)
        self._writer().delete(self._stored(name), condition)

    def update(self, name: str, cells: Mapping[str, Sql], condition: Sql) -> None:
        self._changed(name)
        assignments = [column(key).eq(value) for key, value in cells.items()]
        where = exp.Where(this=condition.copy())
        self._writer().execute(
            exp.Update(this=self._stored(name), expressions=assignments, where=where)
        )

    @contextmanager
    def appending(self, name: str, columns: Columns) -> Iterator[Spool]:
        """Rows added to the spool are loaded together when the block ends without an error."""
        with staged_for(self._writer(), self.table(name), columns) as rows:
            yield rows
        self._grown(name, rows.rows)

    def insert(self, name: str, columns: Columns, rows: Sequence[tuple[Any, ...]]) -> None:
        insert_rows(self._writer(), self.table(name), columns, rows)
        self._grown(name, len(rows))

    def ensure(self, ledger: Ledger[Any]) -> exp.Table:
        return self.create(ledger.name, ledger.columns)

    def append(self, ledger: Ledger[Record], records: Sequence[Record]) -> None:
        known = self.read(ledger) if ledger.irreplaceable else self._ledgers.get(ledger.name)
        self.ensure(ledger)
        self.insert(ledger.name, ledger.columns, records)
        if known is not None:
            self._keep(ledger, [*known, *records])

    def query(self, ledger: Ledger[Any]) -> exp.Select:
        """A query of the ledger's records; in a shared ledger, of this pipeline's only."""
        query = select({name: column(name) for name in ledger.columns}, self._rows_of(ledger.name))
        is_own = column("pipeline").eq(literal(self.pipeline))
        return query.where(is_own, copy=False) if "pipeline" in ledger.columns else query

    def read(self, ledger: Ledger[Record], query: Sql | None = None) -> list[Record]:
        """All records, or those of a narrowed `self.query(ledger)`."""
        if query is not None:
            return self._records(ledger, query)
        if ledger.name not in self._ledgers:
            records = self._records(ledger, self.query(ledger))
            if len(records) < (self.state.recall(f"rows of {ledger.name}") or 0):
                raise LedgerLost(
                    f"{self.schema}.{ledger.name} was dropped or has lost rows, and it cannot be "
                    f"rebuilt. Restore it, or run `dq accept {self.pipeline}` to go on without."
                )
            self._keep(ledger, records)
        return list(self._ledgers[ledger.name])

    @contextmanager
    def shrinking(self, ledger: Ledger[Any]) -> Iterator[None]:
        """Allow a block to delete from an irreplaceable ledger on purpose."""
        self.read(ledger)
        self.state.remember(**{f"rows of {ledger.name}": None})
        yield
        self.read(ledger)
        self.state.remember()

    def accept_loss(self, ledger: Ledger[Any]) -> bool:
        """Accept an irreplaceable ledger as it is now. Returns whether it had lost rows."""
        try:
            self.read(ledger)
        except LedgerLost:
            self.state.remember(**{f"rows of {ledger.name}": None})
            return True
        return False

    def _is_due_for_reading(self, name: str) -> bool:
        """Whether enough runs have passed that they read `ROWS_VERIFIED` rows each, on average."""
        runs = (self.state.recall(_UNREAD_RUNS + name) or 0) + 1
        self.state.note(_UNREAD_RUNS + name, runs)
        return runs * ROWS_VERIFIED >= self.count(name)

    def _checksum_after(self, name: str, patch: Patch) -> Checksum | None:
        """Of a large table, worked out from the patch's rows alone."""
        total = self._checksums.get(name.lower()) if self.warehouse.scans_are_cheap else None
        if total is None or patch.clears or (rows := self.count(name)) <= ROWS_VERIFIED:
            return None
        stored, sides = self.table(name), {}
        if patch.removed is not None:
            is_removed = self.warehouse.is_listed(patch.removed, patch.keys)
            sides[-1] = sql("SELECT * FROM $stored AS t WHERE $it", stored=stored, it=is_removed)
        if patch.added is not None:  # The union gives them the table's types and order.
            added = select({part: column(part) for part in patch.columns}, patch.added)
            typed = "SELECT * FROM $stored WHERE FALSE UNION ALL BY NAME SELECT * FROM $added AS a"
            sides[1] = sql(typed, stored=stored, added=added)
        after = Checksum(rows, int(total))
        for sign, side in sides.items():
            found = self.warehouse.checksum(side)
            assert found
            after = Checksum(after.rows + sign * found.rows, after.total + sign * found.total)
        return after

    def _writer(self) -> Warehouse:
        return self.warehouse

    def _rows_of(self, name: str) -> Sql:
        return self.table(name)

    def _records(self, ledger: Ledger[Record], query: Sql) -> list[Record]:
        if not self.has(ledger.name) or self._counts.get(ledger.name) == 0:
            return []
        return [ledger.record(*row) for row in self.warehouse.rows(query)]

    def _keep(self, ledger: Ledger[Record], records: list[Record]) -> None:
        self._ledgers[ledger.name] = records
        if ledger.irreplaceable and records:
            self.state.note(f"rows of {ledger.name}", len(records))

    def _stored(self, name: str) -> exp.Table:
        """The table under its real name: claims are in lower case, and BigQuery minds case."""
        prefixes = ("", "raw_", "judged_", WORK_PREFIX, f"{WORK_PREFIX}judged_")
        own = (prefix + self.pipeline for prefix in prefixes)
        return self.table(next((spelling for spelling in own if spelling.lower() == name), name))

    def _changed(self, name: str) -> None:
        for cache in (self._counts, self._checksums, self._ledgers):
            cache.pop(name.lower(), None)

    def _grown(self, name: str, rows: int) -> None:
        before = self._counts.get(name.lower())
        self._changed(name)
        if before is not None:
            self._counts[name.lower()] = before + rows

    def _created(self, name: str) -> None:
        self._dropped(name)
        self._identities[name.lower()] = None

    def _dropped(self, name: str) -> None:
        self._changed(name)
        self._columns.pop(name.lower(), None)
        self._identities.pop(name.lower(), None)

    @property
    def _own_tables(self) -> set[str]:
        return set(filter(self.has, self._claimed - set(map(str.lower, self.views))))

    @property
    def _claimed(self) -> set[str]:
        return {*(self.state.recall("tables") or ()), *self.state.claimed_by_others}

    @cached_property
    def _identities(self) -> dict[str, str | None]:
        """By table, its identity, or None if the table was made after the listing."""
        listed = self.warehouse.identities(identifier(self.schema))
        return {name.lower(): identity for name, identity in listed.items()}


class ReadOnlyStore(Store):
    """The store of a command that only looks at the tables."""

    @cached_property
    def read_as(self) -> dict[str, Sql]:
        """By ledger, a query to read in place of its table."""
        return {}

    def _writer(self) -> NoReturn:
        raise TypeError(f"This command may not write to {self.schema}.")

    def _rows_of(self, name: str) -> Sql:
        return self.read_as.get(name) or self.table(name)


class LedgerLost(DqError):
    """A table that nothing else can reproduce has lost rows."""


def tables_of_dq(
    warehouse: Warehouse,
    schema: exp.Identifier,
    catalog: exp.Identifier | None,
    present: Sequence[str],
) -> set[str]:
    """In lower case, the tables that any pipeline of any project has made in a schema."""
    names = [name.lower() for name in present]
    own = {STATE.name, *(name for name in names if name.startswith((WORK_PREFIX, LEASES)))}
    if STATE.name in names:
        claims = sql(
            "SELECT DISTINCT content FROM $state WHERE name = 'tables' OR name LIKE '%/tables'",
            state=exp.Table(this=identifier(STATE.name), db=schema, catalog=catalog),
        )
        own.update(name for (listed,) in warehouse.rows(claims) for name in json.loads(listed))
    return own
