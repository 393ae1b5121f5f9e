"""Each column's distinct values, kept so that a scan reads only the rows that came and went."""

from collections.abc import Mapping, Sequence

from dq_pipeline.placeholders.census import DESCRIBED, described, scanned_columns, value_counts
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import UserText, stored_table
from dq_pipeline.warehouse.base import WORK_PREFIX, Patch
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    cast,
    column,
    constant_rows,
    has_key_in,
    select,
    sql,
    union_all,
)

VALUES = stored_table("dq_values", UserText(is_disposable=True))
_COLUMNS: Columns = {**DESCRIBED, "column_name": "text"}
_KEYS = ("column_name", "v")
Sides = Sequence[tuple[int, Relation]]
"""The rows that came, with the sign 1, and those that went, with -1."""


def values_in(rows: Relation) -> dict[str, Sql]:
    """By column, a query of its described values that reads every row."""
    return {name: described(value_counts(rows, name)) for name in scanned_columns(rows)}


def rebuild_values(changes: Changeset, rows: Relation) -> Mapping[str, Sql]:
    changes.replace(VALUES, constant_rows(_COLUMNS, []))
    for name, values in values_in(rows).items():  # One at a time, which bounds the memory.
        outputs = {part: column(part) for part in DESCRIBED} | {"column_name": cast(name, "text")}
        changes.store.patch(WORK_PREFIX + VALUES, Patch(_COLUMNS, select(outputs, values)))
    return _by_column(changes, rows)


def patch_values(changes: Changeset, rows: Relation, sides: Sides) -> Mapping[str, Sql]:
    counted = "SELECT $name AS column_name, v, $sign * n AS n FROM $counts AS c"
    if parts := [
        sql(counted, name=cast(name, "text"), sign=sign, counts=value_counts(side, name))
        for sign, side in sides
        for name in scanned_columns(rows)
    ]:
        changed = changes.scratch("value_changes", union_all(parts))
        stored = changes.store.relation(VALUES, {name: _COLUMNS[name] for name in (*_KEYS, "n")})
        before = changes.scratch("old_values", stored.where(has_key_in(_KEYS, "t", changed)).source)
        totals = sql(
            """SELECT column_name, v, CAST(SUM(b.n) AS BIGINT) AS n FROM $both AS b
            GROUP BY 1, 2 HAVING SUM(b.n) > 0""",
            both=union_all(stored.over(side).query() for side in (changed, before)),
        )
        changes.scratch(VALUES, described(totals).select(column("column_name")))
        changes.put(VALUES, _COLUMNS, stored.over(before).only(_KEYS).query(), _KEYS)
    return _by_column(changes, rows)


def _by_column(changes: Changeset, rows: Relation) -> dict[str, Sql]:
    kept = Relation(VALUES, changes.after(VALUES), DESCRIBED)
    return {
        name: kept.where(sql("column_name = $name", name=name)).source
        for name in scanned_columns(rows)
    }
