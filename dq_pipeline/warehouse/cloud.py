"""What Snowflake and BigQuery share: a lease for the lock, and tables refilled in place."""

import sys
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from uuid import uuid4

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.terminal import announce
from dq_pipeline.warehouse.base import (
    Disturbed,
    Patch,
    Row,
    StoredColumn,
    Warehouse,
    WarehouseError,
    WarehouseHeld,
    WarehouseSettings,
    WarehouseUnavailable,
)
from dq_pipeline.warehouse.sql import (
    Sql,
    all_of,
    cast,
    column,
    identifier,
    select,
    sql,
    table,
    union_all,
)

LEASE_SECONDS = 120.0
"""A run that is killed frees its pipeline after this long."""
_POLL_SECONDS = 3.0

LEASES = "dq_lease"


class Lease:
    """One run's hold. It uses the warehouse's clock, so the machines' clocks need not agree."""

    def __init__(self, warehouse: Warehouse, place: str) -> None:
        self._warehouse = warehouse
        self._place = place
        # Each pipeline has its own lease table, since writes to one table would conflict or queue.
        self._schema, _, pipeline = place.partition(".")
        self._table = table(self._schema, f"{LEASES}_{pipeline.lower()}" if pipeline else LEASES)
        self._me = f"run {warehouse.tags.get('run', '')} ({uuid4().hex[:8]})"
        self._lock = threading.Lock()
        self._renewed_at = 0.0

    @contextmanager
    def held(self, wait: timedelta) -> Iterator["Lease"]:
        """Take the lease and renew it from a thread. The warehouse is released at the end."""
        stop = threading.Event()
        try:
            self._acquire(time.monotonic() + wait.total_seconds())
            renewal = threading.Thread(target=self._renew_until, args=(stop,), daemon=True)
            renewal.start()
            try:
                yield self
            finally:
                stop.set()
                renewal.join()
                with suppress(WarehouseError):  # The lease expires by itself.
                    self._update(None, "holder = $me")
        finally:
            self._warehouse.release()

    @contextmanager
    def watched(self, wait: timedelta) -> Iterator[None]:
        """Wait until no run has the lease, and raise after the block if one has had it since."""
        before = None

        def holder() -> str | None:
            nonlocal before
            before = self._state()
            return before[0] if before else None

        self._wait_for(holder, time.monotonic() + wait.total_seconds())
        yield
        if self._state() != before:
            raise Disturbed(f"A run changed {self._place} while it was read. Try again.")

    def confirm(self) -> None:
        """Fail if the lease lapsed, as after a long pause, and another run took it."""
        with self._lock:
            # A lease that was just renewed cannot lapse between this look and the write.
            if time.monotonic() - self._renewed_at > LEASE_SECONDS / 2:
                self._update(self._me, "holder = $me")
            if (holder := self._holder()) != self._me:
                raise WarehouseHeld(f"{self._place} was taken over by {holder or 'a run'}.")

    def _acquire(self, deadline: float) -> None:
        warehouse = self._warehouse
        if not self._exists():
            warehouse.create_schema(self._schema)
            free = {"holder": cast(None, "text"), "renewed": cast(0, "integer")}
            row = select(free, sql("SELECT 1 AS one"))
            warehouse.execute(
                exp.Create(kind="TABLE", this=self._table, expression=row, exists=True)
            )

        def rival() -> str | None:
            with suppress(WarehouseUnavailable):  # Two updates at once: the other one won.
                self._update(self._me, "holder IS NULL OR renewed < dq_epoch_now() - $seconds")
            return None if (holder := self._holder()) == self._me else holder or "another run"

        self._wait_for(rival, deadline)

    def _wait_for(self, other_holder: Callable[[], str | None], deadline: float) -> None:
        announced = False
        while holder := other_holder():
            if time.monotonic() >= deadline:
                raise WarehouseHeld(f"{self._place} is held by {holder}.")
            if not announced:
                print(f"Waiting for {self._place}, held by {holder}.", file=sys.stderr)
                announced = True
            time.sleep(_POLL_SECONDS)

    def _renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(LEASE_SECONDS / 4):
            with self._lock, suppress(WarehouseError):
                self._update(self._me, "holder = $me")

    def _exists(self) -> bool:
        return self._table.name in map(str.lower, self._warehouse.tables(self._table.args["db"]))

    def _state(self) -> Row | None:
        """The holder, unless its lease has lapsed, and the time of the last write."""
        state = (
            "SELECT CASE WHEN renewed >= dq_epoch_now() - $lasts THEN holder END, renewed FROM $t"
        )
        query = sql(state, t=self._table, lasts=int(LEASE_SECONDS))
        return self._warehouse.rows(query)[0] if self._exists() else None

    def _holder(self) -> str | None:
        holder: str | None = self._warehouse.value(sql("SELECT holder FROM $t", t=self._table))
        return holder

    def _update(self, holder: str | None, condition: str) -> None:
        started = time.monotonic()
        self._warehouse.execute(
            sql(
                "UPDATE $lease SET holder = $holder, renewed = dq_epoch_now() WHERE $condition",
                lease=self._table,
                holder=cast(holder, "text"),
                condition=sql(condition, me=self._me, seconds=int(LEASE_SECONDS)),
            )
        )
        self._renewed_at = started


class CloudWarehouse(Warehouse):
    """Replacing a table would drop its grants, policies and metrics, so its rows are replaced."""

    def __init__(self, settings: WarehouseSettings, tags: Mapping[str, str]) -> None:
        super().__init__(tags)
        self._wait = settings.wait

    @abstractmethod
    def overwrite(self, target: exp.Table, aside: Sql, names: Sequence[exp.Identifier]) -> None:
        """In one statement, replace all of target's rows with these columns of aside's."""

    @contextmanager
    def hold(self, schema: str) -> Iterator[Callable[[], None]]:
        with Lease(self, schema).held(self._wait) as lease:
            yield lease.confirm

    def watch(self, schema: str) -> AbstractContextManager[object]:
        return Lease(self, schema).watched(self._wait)

    def refuse_to_replace(self, target: exp.Table, aside: exp.Table) -> None:
        self._plan(aside, target)

    def swap(self, replacements: Sequence[tuple[exp.Table, exp.Table]]) -> None:
        present = {name.lower() for name in self.tables(replacements[0][1].args["db"])}
        # All tables are planned first, so that a refusal leaves every table as it was.
        plans = [
            self._plan(aside, target) if target.name.lower() in present else None
            for aside, target in replacements
        ]
        for (aside, target), plan in zip(replacements, plans, strict=True):
            if plan is None:
                self.drop(target)
                self.rename(aside, target)
            else:
                self._refill(aside, target, *plan)

    def patch(self, table: exp.Table, patch: Patch) -> None:
        """One MERGE, so that a reader never sees a row gone and its successor not yet there."""
        if patch.clears and patch.added is not None:
            self.overwrite(
                table, exp.Subquery(this=patch.added), list(map(identifier, patch.columns))
            )
            return
        if patch.clears or patch.removed is None or patch.added is None:
            super().patch(table, patch)
            return
        # A key to remove comes with no cells. A row to add comes with no key, so it matches none.
        keys = {f"_dq_key_{at}": key for at, key in enumerate(patch.keys)}
        cells = {name: column(name) for name in patch.columns}
        no_keys = {alias: cast(None, patch.columns[key]) for alias, key in keys.items()}
        removed = {alias: column(key) for alias, key in keys.items()} | dict.fromkeys(cells)
        both = union_all([select(no_keys | cells, patch.added), select(removed, patch.removed)])
        same = all_of(column(key, "dq_old").eq(column(a, "dq_new")) for a, key in keys.items())
        same = all_of([*self.bounds(patch.keys, "dq_old", patch.removed), same])
        names = [self.render(identifier(name)) for name in cells]
        old, new = (self.render(identifier(alias)) for alias in ("dq_old", "dq_new"))
        self.merge(
            table,
            f"MERGE INTO {self.render(table)} AS {old} USING ({self.render(both)}) AS {new} "
            f"ON {self.render(same)} WHEN MATCHED THEN DELETE "
            f"WHEN NOT MATCHED AND {self.render(column('_dq_key_0', 'dq_new'))} IS NULL "
            f"THEN INSERT ({', '.join(names)}) VALUES ({', '.join(f'{new}.{n}' for n in names)})",
        )

    def merge(self, table: exp.Table, statement: str) -> None:
        self.execute(statement)

    def copy_rows(self, aside: exp.Table, target: exp.Table) -> bool:
        """A cheaper `overwrite` for tables with the same columns. False if the engine has none."""
        return False

    @abstractmethod
    def rename(self, table: exp.Table, to: exp.Table) -> None: ...

    def _plan(
        self, aside: exp.Table, target: exp.Table
    ) -> tuple[dict[str, StoredColumn], dict[str, StoredColumn]] | None:
        """The new and the old columns; None if the table has to be replaced whole."""
        new, old = ({self._key(c.name): c for c in self.columns(t)} for t in (aside, target))
        retyped = [c.name for key, c in new.items() if old.get(key, c).engine_type != c.engine_type]
        if retyped and target.name.lower().startswith("judged_"):
            raise DqError(
                f"Column {retyped[0]} of {target.db}.{target.name} would change type, which cannot "
                "be done while keeping its policies. Drop that column or the table, and run again."
            )
        return None if retyped else (new, old)

    def _refill(
        self,
        aside: exp.Table,
        target: exp.Table,
        new: Mapping[str, StoredColumn],
        old: Mapping[str, StoredColumn],
    ) -> None:
        if added := [found for key, found in new.items() if key not in old]:
            self.add_stored_columns(target, added)
        if list(new) != list(old) or not self.copy_rows(aside, target):
            names = [identifier(found.name, exact=True) for found in new.values()]
            self.overwrite(target, aside, names)
        if dropped := [found.name for key, found in old.items() if key not in new]:
            try:
                self.drop_columns(target, [identifier(name, exact=True) for name in dropped])
            except WarehouseUnavailable:
                raise
            except WarehouseError as error:  # As under a row access policy.
                announce(f"Warning: {target.name} keeps {', '.join(dropped)}, now empty. {error}")
        self.drop(aside)

    @abstractmethod
    def add_stored_columns(self, table: exp.Table, columns: Sequence[StoredColumn]) -> None: ...

    @abstractmethod
    def drop_columns(self, table: exp.Table, names: Sequence[exp.Identifier]) -> None: ...

    def _key(self, stored_name: str) -> str:
        """Equal for two stored names that the engine takes for the same column."""
        return stored_name
