"""Bookkeeping tables, whose rows are named tuples."""

import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args, get_type_hints

from sqlglot import exp

from dq_pipeline.warehouse.base import Row, Warehouse
from dq_pipeline.warehouse.spool import Spool, spool
from dq_pipeline.warehouse.sql import Columns, ColumnType, Sql, cast, literal

Record = TypeVar("Record", bound=Row)
_TYPES: dict[type, ColumnType] = {
    str: "text",
    int: "integer",
    float: "float",
    bool: "boolean",
    datetime: "timestamp",
}


def utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


@dataclass(frozen=True)
class UserText:
    """The columns of a table that hold what users wrote, which is all that erasure knows of it.

    A table with `_row` or `row_id` needs none: its records go with their rows. In any other table
    that declares nothing, every text column counts as `cells` and as `messages`.
    """

    cells: Sequence[str] = ()
    """A record that has an erased person's cell here is about that person, and is deleted."""
    folded_cells: Sequence[str] = ()
    cell_lists: Sequence[str] = ()
    """As `cells`, for a folded cell and for a JSON list of cells."""
    key_prefix: str | None = None
    """As `cells`, for the numbered columns that hold the parts of a row's key."""
    excerpts: Mapping[str, str] = field(default_factory=dict)
    """As `cells`, for a text that quotes a cell, in the records that meet an SQL condition."""
    kept_where: str | None = None
    """An SQL condition for the records that must stay, such as an audit's labels."""
    pseudonyms: Sequence[str] = ()
    """In a record that stays, these columns get pseudonyms, and its `messages` are emptied."""
    messages: Sequence[str] = ()
    """Prose that may quote a cell in a record about something else. The quotation is redacted."""
    labels: Sequence[str] = ()
    """As `messages`, where the whole text may be one short cell."""
    is_disposable: bool = False
    """Whether erasure drops the table, which the next run builds again."""


USER_TEXT: dict[str, UserText] = {}
"""By table name."""
IRREPLACEABLE: dict[str, "Ledger[Any]"] = {}


def stored_table(name: str, user_text: UserText) -> str:
    """Declare a table that is no `Ledger`, and return its name."""
    USER_TEXT[name] = user_text
    return name


@dataclass(frozen=True)
class Ledger(Generic[Record]):
    """A table whose columns are the fields of `record`."""

    name: str
    record: type[Record]
    user_text: UserText | None = None
    irreplaceable: bool = False
    """If true, dq refuses to go on when the table has lost rows."""

    def __post_init__(self) -> None:
        if self.user_text:
            USER_TEXT[self.name] = self.user_text
        if self.irreplaceable:
            IRREPLACEABLE[self.name] = self

    @cached_property
    def columns(self) -> Columns:
        return {
            name: _TYPES[get_args(hint)[0] if isinstance(hint, types.UnionType) else hint]
            for name, hint in get_type_hints(self.record).items()
        }


def fit_in_a_statement(rows: Sequence[Row]) -> bool:
    if len(rows) > 500:
        return False
    text = repr(list(map(tuple, rows)))
    return len(text.encode()) < 200_000 and "\\x00" not in text


def insert_rows(
    warehouse: Warehouse, table: exp.Table, columns: Columns, rows: Sequence[Row]
) -> None:
    # A statement is faster than a staged file, and BigQuery's daily quota does not count it.
    if not fit_in_a_statement(rows):
        with staged_for(warehouse, table, columns) as staged:
            staged.add(rows)
    elif rows:
        kinds = list(columns.values())
        values = [exp.Tuple(expressions=list(map(_constant, row, kinds))) for row in rows]
        warehouse.insert(table, list(columns), exp.Values(expressions=values))


def _constant(value: object, kind: ColumnType) -> Sql:
    """Casts take most of the time to write and parse a statement, so plain values get none."""
    is_plain = value is None or _TYPES.get(type(value)) == kind
    return literal(value) if is_plain else cast(value, kind)


@contextmanager
def staged_for(warehouse: Warehouse, table: exp.Table, columns: Columns) -> Iterator[Spool]:
    """Rows added to the spool are loaded together when the block ends without an error."""
    with spool({warehouse.stored_name(name): kind for name, kind in columns.items()}) as rows:
        yield rows
        if rows.rows:
            warehouse.load_parquet(table, rows.finish(), columns)
