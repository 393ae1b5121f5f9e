"""The log of changed cells."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText, stored_table
from dq_pipeline.warehouse.sql import Columns, Sql, cast, column, constant_rows, select, union_all

_QUERIES_AT_ONCE = 10


class Change(NamedTuple):
    row_id: str
    column_name: str
    before: str | None
    after: str | None
    source: str
    reason: str | None
    step: str


_WITHOUT_STEP = [name for name in Change._fields if name != "step"]
CHANGES = Ledger("changes", Change, UserText(messages=["reason"]))
"""The changes to published and quarantined rows. It goes through the gate with those rows."""
CLEAN_CHANGES = stored_table("dq_clean_changes", UserText(messages=["reason"]))
"""The changes to the clean table's rows, each with the version of the build that logged it."""
CLEAN_CHANGE_COLUMNS: Columns = {**CHANGES.columns, "build": "integer"}


def changed_cells(rows: Sql, **fields: Any) -> exp.Select:
    """A query for `change_log`, over `rows` under the alias `t`."""
    fields = {"row_id": column("_row", "t"), **fields}
    return select({name: cast(fields[name], "text") for name in _WITHOUT_STEP}, rows)


def change_log(changes: Changeset, step: str, queries: Sequence[Sql], **more: Sql) -> Sql:
    """The queries' changes as rows of `changes`, with `more` columns."""
    found = union_all(queries[:_QUERIES_AT_ONCE]) if queries else constant_rows(CHANGES.columns, [])
    if queries[_QUERIES_AT_ONCE:]:  # One statement for a wide table would be too long.
        found = table = changes.scratch("changed_cells", found)
        for start in range(_QUERIES_AT_ONCE, len(queries), _QUERIES_AT_ONCE):
            batch = union_all(queries[start : start + _QUERIES_AT_ONCE])
            changes.store.warehouse.insert(table, _WITHOUT_STEP, batch)
    outputs = {name: column(name) for name in _WITHOUT_STEP} | {"step": cast(step, "text")}
    return select(outputs | more, found)


def row_ids(rows: Sql) -> Sql:
    """A query of these rows' ids, by which a patch takes their changes out of the log."""
    return select({"row_id": column("_row")}, rows)
