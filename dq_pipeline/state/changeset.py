"""A stage's changes to its tables: prepared aside, then committed with its build record."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar
from uuid import uuid4

from sqlglot import exp

from dq_pipeline.state.entries import STATE
from dq_pipeline.state.ledger import Ledger, fit_in_a_statement
from dq_pipeline.state.records import Build, BuildPlan, Inputs, Output, code_version
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import WORK_PREFIX, Patch, Row, WarehouseError
from dq_pipeline.warehouse.spool import spool
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    constant_rows,
    has_key_in,
    identifier,
    union_all,
)

Built = TypeVar("Built", bound=Build)
_MOST_ROWS_INLINE = 100
# Every table that dq builds has one of these columns.
_OWN_COLUMNS = {"_row", "column_name"}


class Changeset:
    """Prepares changes in work tables until `commit`. A `with` block drops them at its end."""

    def __init__(
        self, store: Store, last: Build | None = None, plan: BuildPlan | None = None
    ) -> None:
        self.store = store
        self.version = store.state.revision + 1
        self._last, self._plan = last, plan or BuildPlan("rebuild")
        self.lineage = last.lineage if last and self.is_patch else uuid4().hex
        self._replaced: dict[str, None] = {}
        self._patches: dict[str, Patch] = {}
        self._notes: dict[str, Any] = {}
        self._records: list[tuple[Ledger[Any], Row]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        # After a fault the warehouse may refuse the drops. The next changeset then does them.
        with suppress(*([WarehouseError] if failure else [])):
            for name in self.store.present:
                if name.startswith(WORK_PREFIX):
                    self.store.drop(name)

    @property
    def is_patch(self) -> bool:
        return self._plan.action == "patch"

    def work_table(self, name: str) -> exp.Table:
        return self.store.table(WORK_PREFIX + name)

    def scratch(self, name: str, query: Sql) -> exp.Table:
        """Store a query's result in a work table."""
        return self.store.create_as(WORK_PREFIX + name, query)

    def upload(self, name: str, columns: Columns, rows: Iterable[Row]) -> Sql:
        """Make rows from Python readable in SQL: as a work table or, if few, as constants."""
        return self._uploaded(name, columns, rows, self.store.warehouse.scans_are_billed)

    def replace(self, name: str, query: Sql) -> exp.Table:
        """Prepare a table to replace `name` at the commit, and return its work table."""
        self._will_replace(name)
        return self.scratch(name, query)

    def replace_rows(self, name: str, columns: Columns, rows: Iterable[Row]) -> Sql:
        self._will_replace(name)
        return self._uploaded(name, columns, rows, inline=False)

    def patch(self, name: str, patch: Patch) -> None:
        self._patches[name] = patch

    def write(
        self,
        name: str,
        columns: Columns,
        added: Sql,
        removed: Sql | None = None,
        keys: Sequence[str] = ("_row",),
    ) -> Sql:
        """Replace the table with `added` or, in a patch, add those rows. Returns the rows.

        A patch runs `added` during the commit, after the patches that were given before it.
        """
        if not self.is_patch:
            return self.replace(name, added)
        self.patch(name, Patch(columns, added, removed, keys))
        return added

    def write_rows(
        self,
        name: str,
        columns: Columns,
        rows: Iterable[Row],
        removed: Sql | None = None,
        keys: Sequence[str] = ("_row",),
    ) -> Sql:
        """`write`, for rows that come from Python."""
        if not self.is_patch:
            return self.replace_rows(name, columns, rows)
        added = self.upload(name, columns, rows)
        self.patch(name, Patch(columns, Relation(name, added, columns).query(), removed, keys))
        return added

    def put(
        self,
        name: str,
        columns: Columns,
        removed: Sql | None = None,
        keys: Sequence[str] = ("_row",),
    ) -> None:
        """The scratch table of this name replaces the table or, in a patch, is added to it."""
        if self.is_patch:
            added = self.store.relation(WORK_PREFIX + name, columns).query()
            self.patch(name, Patch(columns, added, removed, keys))
        else:
            self._will_replace(name)

    def discard(self) -> None:
        """Leave out of the commit what has been prepared. Its work tables can still be read."""
        self._replaced.clear()
        self._patches.clear()

    def note(self, **entries: Any) -> None:
        """Keep entries of `dq_state` for the commit to write with the record."""
        self._notes |= entries

    def append(self, ledger: Ledger[Any], record: Row) -> None:
        """Keep a record for the commit to append to a ledger, which no rebuild replaces."""
        self.store.ensure(ledger)
        self._records.append((ledger, record))

    def after(self, name: str) -> Sql:
        """The table as the commit will leave it."""
        if name in self._replaced:
            return self.work_table(name)
        if name not in self._patches:
            return self.store.table(name)
        columns, added, removed, keys, _ = self._patches[name]
        kept = self.store.relation(name, columns).query()
        if removed is not None:
            kept = kept.where(has_key_in(keys, "t", removed).not_())
        return kept if added is None else union_all([kept, added])

    def commit(self, build: Built, inputs: Inputs) -> Built:
        """Apply the changes and store the record.

        Where the engine cannot change several tables as one, the last record is first marked as
        unfinished, so that a fault in between makes the next run rebuild.
        """
        store, last = self.store, self._last
        names = [*self._replaced, *self._patches]
        names += last.outputs if last and self.is_patch else ()
        store.confirm_lock()
        if last and (self._replaced or self._patches) and not store.warehouse.commits_together:
            last.model_copy(update={"finished": False}).save(store)
        with store.warehouse.transaction():
            self.apply()
            for ledger, record in self._records:
                store.append(ledger, [record])
            for name in set(last.outputs if last else ()) - set(names):
                if name.startswith("dq_"):
                    store.drop(name)
            for name, content in (self._notes | {"identity": store.identity(STATE.name)}).items():
                store.state.note(name, content)
            details: dict[str, Any] = {
                "code": code_version(),
                "inputs": inputs,
                "outputs": {name: Output.of(store, name) for name in names},
                "version": self.version,
                "lineage": self.lineage,
                "run_id": store.run_id,
                "why_rebuilt": self._plan.reason,
            }
            committed = build.model_copy(update=details)
            committed.save(store)
        return committed

    def apply(self) -> None:
        """Apply the changes without a record, for tables that belong to no stage."""
        self.store.claim(*self._replaced)
        for name, patch in self._patches.items():
            self.store.patch(name, patch)
        if self._replaced:  # Last, as a patch may read their work tables.
            self.store.swap(list(self._replaced))

    def _uploaded(self, name: str, columns: Columns, rows: Iterable[Row], inline: bool) -> Sql:
        store, work = self.store, WORK_PREFIX + name
        with spool(columns) as waiting:  # `rows` may be reading from the warehouse.
            waiting.add(rows)
            few = list(waiting) if waiting.rows <= _MOST_ROWS_INLINE else None
            if inline and few is not None and fit_in_a_statement(few):
                return constant_rows(columns, few)
            store.drop(work)
            store.create(work, columns)
            if few is not None:
                store.insert(work, columns, few)
            else:
                with store.appending(work, columns) as staged:
                    staged.add(waiting)
        return store.table(work)

    def _will_replace(self, name: str) -> None:
        store = self.store
        if store.has(name) and (not store.owns(name) or self._was_made_anew(name)):
            raise store.not_ours(name)
        self._replaced[name] = None

    def _was_made_anew(self, name: str) -> bool:
        """Whether someone dropped dq's table and made their own of that name."""
        store, last = self.store, self._last
        if name.startswith("dq_"):
            return False
        left = last.outputs.get(name) if last and last.finished else None
        # In a schema that was copied or restored, every table is new.
        same_schema = store.identity(STATE.name) == store.state.recall("identity")
        if left and same_schema and left.identity != store.identity(name):
            return True
        return _OWN_COLUMNS.isdisjoint(found.name.lower() for found in store.columns(name))


def sql_for_people(store: Store, query: Sql) -> str:
    """Render a query, with each work table under the name that the commit will give it."""
    shown = query.copy()
    for found in shown.find_all(exp.Table):
        if found.db == store.schema and found.name.startswith(WORK_PREFIX):
            found.set("this", identifier(found.name.removeprefix(WORK_PREFIX)))
    return store.warehouse.render(shown, pretty=True)
