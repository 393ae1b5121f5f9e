"""What `dq` needs from an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator
from sqlglot import exp

from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.names import find_name
from dq_pipeline.config.settings import Catalog, Duration, Settings, mistake
from dq_pipeline.warehouse.sql import (
    AS_READ,
    Columns,
    ColumnType,
    Relation,
    Sql,
    all_of,
    any_of,
    cast,
    column,
    data_type,
    filled_in,
    has_key_in,
    identifier,
    select,
    sql,
)

BATCH_ROWS = 10_000
WORK_PREFIX = "dq_next_"
"""The prefix of the tables that last only while a stage is being built."""
Row = tuple[Any, ...]


class WarehouseError(DqError):
    """The engine refused a statement."""


class WarehouseUnavailable(WarehouseError):
    """A fault that may pass, such as a dropped connection."""


class WarehouseHeld(WarehouseUnavailable):
    """Another run or program holds the warehouse, and the wait for it has timed out."""


class Disturbed(WarehouseHeld):
    """A run has changed the tables while they were read."""


class StoredColumn(NamedTuple):
    name: str
    type: ColumnType
    engine_type: str


class TableStatistics(NamedTuple):
    """What the engine knows of a table without a scan. For a view, every field is None."""

    size: int | None = None
    """In bytes."""
    written_at: datetime | None = None
    rows: int | None = None


class Checksum(NamedTuple):
    rows: int
    total: int
    """The sum of the rows' hashes, so a patch can add to it and take from it."""


class Patch(NamedTuple):
    """Rows to take out of a table, and rows to put in."""

    columns: Columns
    added: Sql | None
    """A query of the rows to put in, with `columns` in that order."""
    removed: Sql | None = None
    """A query of the `keys` of the rows to take out. They are distinct and never NULL."""
    keys: Sequence[str] = ("_row",)
    clears: bool = False
    """Whether all rows are taken out."""


class WarehouseSettings(Settings):
    type: str
    """The engine: one of those below."""
    wait: Duration = "1h"  # type: ignore[assignment]
    """How long a run or a command queues for its pipeline, or for the DuckDB file, before it gives
    up."""
    retries: int = Field(default=3, ge=0, le=6)
    """How often a step is tried again after a passing fault, such as a lost connection or a rate
    limit. The first pause is 2 seconds, and each later one four times as long. Failed checks,
    unreadable files, refused SQL and a `wait` that has run out are not retried."""

    model_config = {"validate_default": True}
    is_a_file: ClassVar[bool] = False
    """Whether the warehouse is a local file: its pipelines take turns, and reading is free."""
    longest_table_name: ClassVar[int] = 255
    resource_class: ClassVar[str | None] = None
    """The name of the Dagster resource that it connects through."""
    _resource: Any = PrivateAttr(None)

    def __init_subclass__(cls, *, name: str, **options: Any) -> None:
        super().__init_subclass__(**options)
        WAREHOUSES.declare(name, cls)

    @model_validator(mode="after")
    def _takes_resource(self, info: ValidationInfo) -> Self:
        given = self._resource = (info.context or {}).get("resource")
        kinds = [kind.__name__ for kind in type(given).__mro__]
        if given is not None and self.resource_class not in kinds:
            wanted = f"a {self.resource_class}" if self.resource_class else "no resource"
            raise mistake(f"`{self.type}` takes {wanted}, and was given a {kinds[0]}", "type")
        return self

    @property
    def resource(self) -> Any:
        """The Dagster resource that a team gave to `load_definitions`, or None."""
        return self._resource

    def exists(self) -> bool:
        """False if the warehouse is a file that no run has made yet."""
        return True

    def elsewhere(self, folder: Path) -> Self:
        """If the warehouse is a file, the same settings for a new one in this folder."""
        return self

    @abstractmethod
    def schema_for(self, pipeline_schema: str | None) -> str: ...

    @abstractmethod
    def describe(self) -> str:
        """Where the warehouse is, with no secret."""

    @abstractmethod
    def open(self, tags: Mapping[str, str]) -> "Warehouse": ...


WAREHOUSES: Catalog[WarehouseSettings] = Catalog("warehouse type", "dq_pipeline.warehouse")
ENGINES: dict[str, type["Warehouse"]] = {}
"""The engine classes by dialect, which is also the warehouse's type."""


def prefixed_schema(target: str | None, pipeline: str | None, default: str) -> str:
    return "_".join(part for part in (target, pipeline) if part) or default


class Warehouse(ABC):
    """A connection to one engine. It opens on first use, and again after `release`."""

    dialect: ClassVar[str]
    functions: ClassVar[Mapping[str, str]]
    """Each `dq_*` function as a template in the engine's dialect, over arguments a, b and c."""
    prunes_by_constants: ClassVar[bool] = False
    """Whether a change is billed as the whole table, unless constants bound a clustered column."""
    stores_nul: ClassVar[bool] = True
    decimals_hold_nan: ClassVar[bool] = False
    most_columns: ClassVar[int] = 2_000
    """Of a source, which leaves room for dq's own."""
    scans_are_billed: ClassVar[bool] = True
    scans_are_cheap: ClassVar[bool] = False
    """Whether many small queries, each of a few columns, are faster than one shared scan."""
    has_locations: ClassVar[bool] = False
    """Whether schemas have locations. One statement cannot read from two locations."""
    commits_together: ClassVar[bool] = False
    """Whether `transaction` changes several tables as one."""
    quantiles_need_a_window: ClassVar[bool] = False
    quantiles_take_a_window: ClassVar[bool] = True
    """An engine whose quantiles take no window must define `dq_map` and `dq_float_at`."""
    nanosecond_types: ClassVar[Sequence[str]] = ()
    """The types of time that lose digits when dq reads them."""
    seconds_between_writes: ClassVar[float] = 5.0
    keeps_deleted_rows: ClassVar[str | None] = "the warehouse's own history"
    """Where rows last after `purge_deleted_rows`, in words."""

    def __init_subclass__(cls) -> None:
        if "dialect" in vars(cls):
            ENGINES[cls.dialect] = cls

    def __init__(self, tags: Mapping[str, str]) -> None:
        self.tags = tags
        self.bytes_scanned: int | None = None
        self._queues = True
        self._connections = ExitStack()

    def __enter__(self) -> Self:
        self.bytes_scanned = None
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    @contextmanager
    def step(self) -> Iterator[None]:
        """Wrap one step of a run. Steps share the connection, and a fault closes it."""
        self.bytes_scanned = None
        try:
            yield
        except BaseException:
            self.release()
            raise
        self.release_for_others()

    @abstractmethod
    def run(self, statement: str) -> Iterator[list[Row]]:
        """Run rendered SQL; the result comes in batches, with times as naive UTC."""

    @abstractmethod
    def tables(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> list[str]:
        """Stored names of the tables and views. Empty if there is no such schema."""

    @abstractmethod
    def columns(self, table: exp.Table) -> list[StoredColumn]: ...

    @abstractmethod
    def statistics(self, table: exp.Table) -> TableStatistics: ...

    @abstractmethod
    def load_parquet(self, table: exp.Table, file: Path, columns: Columns) -> None:
        """Append a file whose columns have their stored names, whole or not at all."""

    @abstractmethod
    def swap(self, replacements: Sequence[tuple[exp.Table, exp.Table]]) -> None:
        """For each (work table, target), atomically move the rows and drop the work table."""

    @abstractmethod
    def hold(self, schema: str) -> AbstractContextManager[Callable[[], None]]:
        """Keep other runs out of a schema, or of `schema.pipeline` where pipelines share one.

        The context yields a function that raises if the hold was lost.
        """

    def watch(self, schema: str) -> AbstractContextManager[object]:
        """Like `hold`, for a reader: it writes nothing, and raises `Disturbed` if a run did."""
        return self.hold(schema)

    def schemas(self) -> list[str]:
        """The stored names of the database's schemas."""
        listing = """SELECT schema_name FROM information_schema.schemata
            WHERE catalog_name = CURRENT_DATABASE()"""
        return [name for (name,) in self.rows(listing)]

    def refuse_to_replace(self, target: exp.Table, aside: exp.Table) -> None:  # noqa: B027
        """Raise if `swap` would refuse to give the target these columns."""

    def release(self) -> None:
        self._connections.close()

    def stop_queueing(self) -> None:
        """From now on, a warehouse that another process holds is unavailable at once."""
        self._queues = False

    @contextmanager
    def transaction(self) -> Iterator[None]:
        yield

    def identities(self, schema: exp.Identifier) -> dict[str, str]:
        """`tables`, each with a text that changes when someone makes the table anew."""
        return dict.fromkeys(self.tables(schema), "")

    def query_columns(self, query: Sql) -> list[StoredColumn]:
        """The columns that a query would return. The query is not run."""
        raise DqError(f"`source.query` is not available on {self.dialect}.")

    def checksum(self, rows: Sql) -> Checksum | None:
        """None on an engine where reading a table has a cost."""
        return None

    def edit_marks(self, tables: Sequence[exp.Table]) -> Sequence[str] | None:
        """For each table, a text that changes when someone updates a cell. It reads no row."""
        return self.change_marks(tables)

    def change_marks(self, tables: Sequence[exp.Table]) -> list[str] | None:
        """For each table, a text that changes with its rows. None if that would have a cost."""
        return None

    def location(self, schema: exp.Identifier, catalog: exp.Identifier | None = None) -> str | None:
        """The schema's location. None if the schema is missing or the engine has no locations."""
        return None

    def cluster(self, table: exp.Table, names: Sequence[str]) -> None:  # noqa: B027
        """Make it cheap to find rows by these columns, where the order of arrival does not."""

    def purge_deleted_rows(self) -> Path | None:
        """Clear deleted rows from storage where possible. Returns a file warehouse's path."""
        return None

    def first_rows(self, rows: Relation, names: Sequence[str], most: int) -> list[Row]:
        return self.rows(select({name: column(name) for name in names}, rows.source).limit(most))

    def version(self) -> str:
        """The engine's version, for a bug report."""
        return ""

    def release_for_others(self) -> None:  # noqa: B027
        """Before slow work elsewhere: disconnect if the connection locks other processes out."""

    def stored_name(self, name: str) -> str:
        """How the engine spells a name that `dq` chose."""
        return name

    def _spelling(self, name: exp.Identifier) -> str:
        return name.name if name.meta_get("exact") else self.stored_name(name.name)

    def adapt(self, node: Sql) -> Sql:
        """A last change to one node, where sqlglot's translation is not what `dq` means."""
        return node

    def as_read(self, value: Sql, stored: StoredColumn) -> Sql:
        """A column of someone else's table, in the engine type that `dq` uses for its kind."""
        return cast(value, "timestamp") if stored.type == "timestamp" else value

    def first_oversized_row(self, cells: Sequence[Any]) -> int | None:
        """The position of the first row of these Arrow columns that a table could not hold."""
        return None

    def as_declared(self, value: Sql, engine_type: str | None) -> Sql | None:
        """Undo `as_read`, if it made text of a type with its own order and operators."""
        return None

    def scanned(self) -> int | None:
        """Bytes scanned in this step, where the engine reports them."""
        return self.bytes_scanned

    def render(self, tree: Sql, *, pretty: bool = False) -> str:
        holder = exp.Paren(this=tree.copy())
        for node in reversed(list(holder.this.dfs())):
            if isinstance(node, exp.Identifier):
                node.set("quoted", True)
                node.set("this", self._spelling(node))
            elif isinstance(node, exp.Anonymous) and node.name in self.functions:
                arguments = dict(zip("abc", node.expressions, strict=False))
                spelt = filled_in(self.functions[node.name], self.dialect, arguments)
                is_call = isinstance(spelt, exp.Func | exp.WithinGroup) and not isinstance(
                    spelt, exp.Binary
                )
                node.replace(spelt if is_call else exp.Paren(this=spelt))
            elif (adapted := self.adapt(node)) is not node:
                node.replace(adapted)
        text: str = holder.this.pop().sql(self.dialect, pretty=pretty, copy=False)
        return text

    def batches(self, query: Sql | str) -> Iterator[list[Row]]:
        """Run a query. Read all its batches before the next: some engines keep one result."""
        return self.run(query if isinstance(query, str) else self.render(query))

    def rows(self, query: Sql | str) -> list[Row]:
        return [row for batch in self.batches(query) for row in batch]

    def execute(self, statement: Sql | str) -> None:
        for _ in self.run(statement if isinstance(statement, str) else self.render(statement)):
            pass

    def value(self, query: Sql | str) -> Any:
        return self.rows(query)[0][0]

    def count(self, source: Sql) -> int:
        return int(self.value(sql("SELECT COUNT(*) FROM $source AS t", source=source)))

    def quickly_proves_distinct(self, rows: Sql, integer: Sql) -> bool:
        """True only if the engine has a shortcut, and it shows that no value repeats."""
        return False

    def create_schema(self, schema: str) -> None:
        self.execute(exp.Create(kind="SCHEMA", this=exp.Table(db=identifier(schema)), exists=True))

    def create_schema_beside(self, schema: str, other: str) -> None:
        """Create a schema that one statement can read together with the `other`."""
        self.create_schema(schema)

    def drop_schema(self, schema: str) -> None:
        self.execute(f"DROP SCHEMA IF EXISTS {self.render(identifier(schema))} CASCADE")

    def create(self, table: exp.Table, columns: Columns) -> None:
        shape = exp.Schema(this=table.copy(), expressions=_definitions(columns))
        self.execute(exp.Create(kind="TABLE", this=shape, exists=True))

    def create_as(self, table: exp.Table, query: Sql) -> None:
        self.execute(
            exp.Create(kind="TABLE", this=table.copy(), expression=query.copy(), replace=True)
        )

    def create_view(self, view: exp.Table, query: Sql) -> None:
        self.execute(
            exp.Create(kind="VIEW", this=view.copy(), expression=query.copy(), replace=True)
        )

    def drop_view(self, view: exp.Table) -> None:
        self.execute(f"DROP VIEW IF EXISTS {self.render(view)}")

    def add_columns(self, table: exp.Table, columns: Columns) -> None:
        for definition in _definitions(columns):
            self.execute(exp.Alter(kind="TABLE", this=table.copy(), actions=[definition]))

    def insert(self, table: exp.Table, names: Sequence[str], rows: Sql) -> None:
        shape = exp.Schema(this=table.copy(), expressions=[identifier(name) for name in names])
        self.execute(exp.Insert(this=shape, expression=rows.copy()))

    def delete(self, table: exp.Table, condition: Sql) -> None:
        self.execute(exp.Delete(this=table.copy(), where=exp.Where(this=condition.copy())))

    def bounds(self, keys: Sequence[str], of: str, listing: Sql) -> list[Sql]:
        """Conditions that hold for the rows whose id is listed, if the engine needs them to prune.

        Ids start with their delivery's, so each delivery is one range.
        """
        key, needs_constants = keys[0], self.prunes_by_constants or self.scans_are_cheap
        if not (needs_constants and key in ("_row", "row_id")):
            return []
        listed = "SELECT MIN($id), MAX($id) FROM $listing AS r GROUP BY SUBSTRING($id, 1, $length)"
        for length in (16, 0):
            query = sql(f"{listed} LIMIT 33", id=column(key), listing=listing, length=length)
            if len(ranges := self.rows(query)) <= 32:
                break
        within = "$id BETWEEN $low AND $high"
        return [any_of(sql(within, id=column(key, of), low=a, high=b) for a, b in sorted(ranges))]

    def is_listed(self, listing: Sql, keys: Sequence[str] = ("_row",), of: str = "t") -> Sql:
        """`has_key_in`, in a form by which the engine can prune."""
        return all_of([*self.bounds(keys, of, listing), has_key_in(keys, of, listing)])

    def patch(self, table: exp.Table, patch: Patch) -> None:
        """Atomic only inside a `transaction`, unless an engine has a statement for it."""
        if patch.clears:
            self.delete(table, exp.true())
        elif patch.removed is not None:
            self.delete(table, self.is_listed(patch.removed, patch.keys, table.name))
        if patch.added is not None:
            self.insert(table, list(patch.columns), patch.added)

    def drop(self, table: exp.Table) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.render(table)}")

    def find_table(self, written: str, default_schema: str) -> exp.Table:
        """The stored table that a pipeline file means by `[[database.]schema.]name`."""
        name = table_parts(written)[-1]
        schema, catalog = schema_parts(written, default_schema)
        present = self.tables(schema, catalog)
        found = find_name(name, present)
        if found is None:
            raise DqError(f"There is no table '{name}' in {schema.name}. {nearest(name, present)}")
        return exp.Table(this=identifier(found, exact=True), db=schema, catalog=catalog)

    def relation(self, table: exp.Table) -> Relation:
        """Someone else's table, with columns that can be named like `dq`'s own."""
        return self.as_relation(f"{table.db}.{table.name}", table, self.columns(table))

    def as_relation(self, label: str, source: Sql, stored: Sequence[StoredColumn]) -> Relation:
        outputs = {
            found.name: self.as_read(exp.Column(this=identifier(found.name, exact=True)), found)
            for found in stored
        }
        for output in outputs.values():
            output.meta[AS_READ] = True
        types = {found.name: found.type for found in stored}
        declared = {found.name: found.engine_type for found in stored}
        return Relation(label, select(outputs, source), types, declared)


def naive_utc(value: Any) -> Any:
    zoned = isinstance(value, datetime) and value.tzinfo
    return value.astimezone(UTC).replace(tzinfo=None) if zoned else value


def table_parts(written: str) -> list[str]:
    parts = [part.strip().strip('"`') for part in written.split(".")]
    if len(parts) > 3 or not all(parts):
        raise DqError(f"'{written}' is not a table name. Write [[database.]schema.]name.")
    return parts


def schema_parts(written: str, default: str) -> tuple[exp.Identifier, exp.Identifier | None]:
    """The schema and the database in `[[database.]schema.]name`."""
    # Quotes keep a name's case, for a Snowflake schema that is stored in lower case.
    *catalogs, schema = [
        identifier(part, exact=f'"{part}".' in written)
        for part in table_parts(written)[:-1] or [default]
    ]
    return schema, next(iter(catalogs), None)


def _definitions(columns: Columns) -> list[Sql]:
    return [
        exp.ColumnDef(this=identifier(name), kind=data_type(column_type))
        for name, column_type in columns.items()
    ]
