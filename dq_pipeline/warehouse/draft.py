"""A warehouse in which writes to some schemas go to scratch schemas, and are read back from there.

No table is copied. One that is written reads as its stored rows, less those that were taken
out, followed by the rows of its scratch table. So a draft costs what the writes would.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Any

from sqlglot import exp

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.warehouse.base import (
    Checksum,
    Patch,
    Row,
    StoredColumn,
    TableStatistics,
    Warehouse,
    WarehouseError,
    WarehouseUnavailable,
)
from dq_pipeline.warehouse.sql import (
    Columns,
    Sql,
    all_of,
    cast,
    column,
    has_key_in,
    identifier,
    named,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.sql import table as table_in

_EVERYTHING = "SELECT * FROM $rows AS t"
_LONGEST_DRAFT = timedelta(days=1)


def _prefix(place: str) -> str:
    return f"dq_plan_{fingerprint(place.lower())[:8]}_"


def sweep_drafts(warehouse: Warehouse, place: str, *, spare_recent: bool = False) -> list[str]:
    """Drop the scratch schemas that killed drafts of this place have left.

    Returns those that could not be dropped, as another role may own them.
    """
    prefix, left = _prefix(place), []
    for schema in (name.lower() for name in warehouse.schemas()):
        began = schema.removeprefix(prefix).partition("_")[0]
        if not (schema.startswith(prefix) and began.isdigit()):
            continue
        if not spare_recent or time.time() - int(began) > _LONGEST_DRAFT.total_seconds():
            try:
                warehouse.drop_schema(schema)
            except WarehouseUnavailable:
                raise
            except WarehouseError:
                left.append(schema)
    return left


@dataclass(frozen=True)
class _Layer:
    """How a written table is read."""

    stored: exp.Table | None = None
    """The real table, if its rows still count."""
    removed: Sequence[Sql] = ()
    """Conditions for the stored rows that were taken out."""
    new_columns: Columns = field(default_factory=dict)
    is_dropped: bool = False


class Draft(Warehouse):
    def __init__(self, real: Warehouse, kept: Collection[str] = ()) -> None:
        """Rows that are added to the `kept` tables go to the real ones."""
        super().__init__(real.tags)
        vars(self).update({flag: getattr(real, flag) for flag in Warehouse.__annotations__})
        self._real, self._kept = real, kept
        self._scratch: dict[str, str] = {}
        self._stored: dict[str, dict[str, str]] = {}
        self._layers: dict[tuple[str, str], _Layer] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._serials = count()

    @contextmanager
    def drafting(self, schema: str, place: str) -> Iterator[None]:
        """Redirect the writes to a schema. `place` is the name of the pipeline's lock."""
        if schema.lower() in self._scratch:
            yield
            return
        scratch = f"{_prefix(place)}{int(time.time())}_{token_hex(3)}"
        try:
            self._real.create_schema_beside(scratch, schema)
        except WarehouseUnavailable:
            raise
        except WarehouseError as error:
            raise WarehouseError(f"A plan needs to create a scratch schema. {error}") from None
        self._scratch[schema.lower()] = scratch
        try:
            yield
        finally:
            with suppress(WarehouseError):  # It is swept later.
                self._real.drop_schema(scratch)

    def render(self, tree: Sql, *, pretty: bool = False) -> str:
        return self._real.render(self._redirected(tree), pretty=pretty)

    def run(self, statement: str) -> Iterator[list[Row]]:
        return self._real.run(statement)

    def execute(self, statement: Sql | str) -> None:
        """Only an UPDATE has no method of its own. Anything else could write to a real table."""
        if not isinstance(statement, exp.Update):
            raise TypeError("A draft runs no such statement.")
        self._copy(statement.this)
        super().execute(statement)

    def identities(self, schema: exp.Identifier) -> dict[str, str]:
        if (place := schema.name.lower()) not in self._scratch:
            return self._real.identities(schema)
        layers = {key: layer for key, layer in self._layers.items() if key[0] == place}
        gone = {name for (_, name), layer in layers.items() if not layer.stored}
        kept = {n: mark for n, mark in self._stored_tables(schema).items() if n.lower() not in gone}
        made = (key for key, layer in layers.items() if not (layer.stored or layer.is_dropped))
        return kept | {self._names[key]: "draft" for key in made}

    def tables(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> list[str]:
        if catalog or schema.name.lower() not in self._scratch:
            return self._real.tables(schema, catalog)
        return sorted(self.identities(schema))

    def columns(self, table: exp.Table) -> list[StoredColumn]:
        return self._real.columns(self._aside(table) if self._layer(table) else table)

    def query_columns(self, query: Sql) -> list[StoredColumn]:
        return self._real.query_columns(self._redirected(query))

    def statistics(self, table: exp.Table) -> TableStatistics:
        if (layer := self._layer(table)) and layer.stored:
            return TableStatistics(rows=self.count(table))
        return self._real.statistics(self._aside(table) if layer else table)

    def checksum(self, rows: Sql) -> Checksum | None:
        return self._real.checksum(self._redirected(rows))

    def edit_marks(self, tables: Sequence[exp.Table]) -> Sequence[str] | None:
        return self._real.edit_marks(list(map(self._as_is, tables)))

    def quickly_proves_distinct(self, rows: Sql, integer: Sql) -> bool:
        return self._real.quickly_proves_distinct(self._redirected(rows), integer)

    def create_schema(self, schema: str) -> None:
        """Its scratch schema exists."""

    def create(self, table: exp.Table, columns: Columns) -> None:
        if not self._exists(table):
            self._real.create(self._aside(table), columns)
            self._put(table, _Layer())

    def create_as(self, table: exp.Table, query: Sql) -> None:
        self._real.create_as(self._aside(table), self._redirected(query))
        self._put(table, _Layer())

    def create_view(self, view: exp.Table, query: Sql) -> None:
        self._real.create_view(self._aside(view), self._redirected(query))
        self._put(view, _Layer())

    def drop_view(self, view: exp.Table) -> None:
        self._real.drop_view(self._aside(view))
        self._put(view, _Layer(is_dropped=True))

    def drop(self, table: exp.Table) -> None:
        if self._layer(table):
            self._real.drop(self._aside(table))
        self._put(table, _Layer(is_dropped=True))

    def swap(self, replacements: Sequence[tuple[exp.Table, exp.Table]]) -> None:
        for work, target in replacements:
            if self._exists(target):
                self._real.refuse_to_replace(self._as_is(target), self._aside(work))
        for _, target in replacements:
            self.drop(target)
        self._real.swap([(self._aside(work), self._aside(target)) for work, target in replacements])
        for work, target in replacements:
            self._put(work, _Layer(is_dropped=True))
            self._put(target, _Layer())

    def add_columns(self, table: exp.Table, columns: Columns) -> None:
        layer = self._opened(table)
        self._real.add_columns(self._aside(table), columns)
        self._put(table, replace(layer, new_columns={**layer.new_columns, **columns}))

    def insert(self, table: exp.Table, names: Sequence[str], rows: Sql) -> None:
        self._real.insert(self._appended_to(table), names, self._redirected(rows))

    def load_parquet(self, table: exp.Table, file: Path, columns: Columns) -> None:
        self._real.load_parquet(self._appended_to(table), file, columns)

    def delete(self, table: exp.Table, condition: Sql) -> None:
        if condition.find(exp.Table):  # The tables that it reads may change.
            self._copy(table)
        self._opened(table)
        self._real.delete(self._aside(table), self._redirected(condition))
        self._take_out(table, sql("COALESCE($condition, FALSE)", condition=condition))

    def patch(self, table: exp.Table, patch: Patch) -> None:
        layer, removed = self._opened(table), patch.removed and self._redirected(patch.removed)
        if layer.stored and removed:
            keys = select({key: column(key) for key in patch.keys}, removed)
            removed = self._aside(table_in(table.db, f"dq_removed_{next(self._serials)}"))
            self._real.create_as(removed, keys)
        added = patch.added and self._redirected(patch.added)
        self._real.patch(self._aside(table), patch._replace(added=added, removed=removed))
        if patch.clears:
            self._put(table, _Layer())
        elif removed:
            self._take_out(table, has_key_in(patch.keys, table.name, removed))

    def hold(self, schema: str) -> AbstractContextManager[Callable[[], None]]:
        raise TypeError("The real warehouse holds a draft's schemas.")

    def schemas(self) -> list[str]:
        return []

    def transaction(self) -> Any:
        return self._real.transaction()

    def release_for_others(self) -> None:
        self._real.release_for_others()

    def location(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> str | None:
        return self._real.location(schema, catalog)

    def stored_name(self, name: str) -> str:
        return self._real.stored_name(name)

    def as_declared(self, value: Sql, engine_type: str | None) -> Sql | None:
        return self._real.as_declared(value, engine_type)

    def first_oversized_row(self, cells: Sequence[Any]) -> int | None:
        return self._real.first_oversized_row(cells)

    def as_read(self, value: Sql, stored: StoredColumn) -> Sql:
        return self._real.as_read(value, stored)

    def _layer(self, table: exp.Table) -> _Layer | None:
        return None if table.catalog else self._layers.get(_key(table))

    def _put(self, table: exp.Table, layer: _Layer) -> None:
        self._layers[_key(table)] = layer
        self._names[_key(table)] = self.stored_name(table.name)

    def _aside(self, table: exp.Table) -> exp.Table:
        """The scratch table. A schema that is not drafted has none, so a write to it fails."""
        return exp.Table(this=table.this.copy(), db=identifier(self._scratch[table.db.lower()]))

    def _as_is(self, table: exp.Table) -> exp.Table:
        layer = self._layer(table)
        return self._aside(table) if layer and not layer.stored else table

    def _stored_tables(self, schema: exp.Identifier) -> dict[str, str]:
        if (place := schema.name.lower()) not in self._stored:
            self._stored[place] = self._real.identities(schema)
        return self._stored[place]

    def _exists(self, table: exp.Table) -> bool:
        if layer := self._layer(table):
            return not layer.is_dropped
        return table.name.lower() in map(str.lower, self._stored_tables(table.args["db"]))

    def _opened(self, table: exp.Table) -> _Layer:
        """The table's layer. At the first write, it gets an empty scratch table."""
        if layer := self._layer(table):
            return layer
        no_rows = sql(f"{_EVERYTHING} WHERE FALSE", rows=table)
        self._real.create_as(self._aside(table), no_rows)
        self._put(table, layer := _Layer(table.copy()))
        return layer

    def _appended_to(self, table: exp.Table) -> exp.Table:
        layer = self._layer(table)
        if table.name in self._kept and (layer is None or layer.stored):
            return table
        self._opened(table)
        return self._aside(table)

    def _copy(self, table: exp.Table) -> None:
        if (layer := self._layer(table)) is None or layer.stored:
            self.create_as(table, sql(_EVERYTHING, rows=table))

    def _take_out(self, table: exp.Table, condition: Sql) -> None:
        if (layer := self._opened(table)).stored:
            self._put(table, replace(layer, removed=[*layer.removed, condition]))

    def _redirected(self, tree: Sql) -> Sql:
        if not any(map(self._layer, tree.find_all(exp.Table))):
            return tree
        holder = exp.Paren(this=tree.copy())
        for found in list(holder.find_all(exp.Table)):
            if not (layer := self._layer(found)):
                continue
            if layer.stored is None:
                found.set("db", self._aside(found).args["db"])
            elif found.parent is holder:
                found.replace(self._rows(layer.stored, layer))
            else:
                alias = found.args.get("alias") or exp.TableAlias(this=found.this)
                rows = self._rows(layer.stored, layer)
                found.replace(exp.Subquery(this=rows, alias=alias, joins=found.args.get("joins")))
        redirected: Sql = holder.this.pop()
        return redirected

    def _rows(self, stored: exp.Table, layer: _Layer) -> Sql:
        old = select({}, stored).select(exp.Star(), copy=False)
        for name, kind in layer.new_columns.items():
            old.select(named(cast(None, kind), name), copy=False)
        if layer.removed:
            kept = all_of(condition.not_() for condition in layer.removed)
            old = (
                select({}, old, stored.name).select(exp.Star(), copy=False).where(kept, copy=False)
            )
        return union_all([old, sql(_EVERYTHING, rows=self._aside(stored))])


def _key(table: exp.Table) -> tuple[str, str]:
    return table.db.lower(), table.name.lower()
