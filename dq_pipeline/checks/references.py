"""The rule that a key is found in another table."""

from typing import Self

from dq_pipeline.checks.row_rule import Remark
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.value_rule import ValueRule
from dq_pipeline.config.settings import Text
from dq_pipeline.warehouse.number_sql import as_written, float_key
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    all_of,
    any_of,
    as_text,
    column,
    in_query,
    joined_key,
    select,
    sql,
)
from dq_pipeline.warehouse.time_sql import TIMES


class References(ValueRule, name="references"):
    """The value, or the compound key, is in another table."""

    table: str
    """`[[database.]schema.]name`, or the name of another pipeline's table."""
    column: Text | None = None
    """On a column: the other table's column. Default: the same name."""
    columns: list[Text] | dict[str, Text] | None = None
    """On the table: the key's columns, or `{ours: theirs}` if their names differ."""

    applies_to = "both"
    counted = "keys not found"

    def attach(self, column: str | None, optional: bool = False) -> Self:
        if (column and self.columns) or (not column and bool(self.columns) == bool(self.column)):
            raise ValueError("`references` takes `column` on a column, and `columns` on the table")
        return super().attach(column, optional)

    def tables_read(self, dialect: str) -> list[str]:
        return [*super().tables_read(dialect), self.table]

    @property
    def pairs(self) -> dict[str, str]:
        """Maps each key column of this table to the other table's column."""
        if isinstance(self.columns, dict):
            return self.columns
        if self.columns:
            return {name: name for name in self.columns}
        ours = self.subject or self.column or ""
        return {ours: self.column or ours}

    def is_null(self, scope: Scope) -> Sql:
        return any_of(sql("$part IS NULL", part=scope.column(name)) for name in self.pairs)

    def breaks(self, scope: Scope) -> Sql:
        other = scope.context.table(self.table)
        ours, theirs = self._keys(scope, other)
        # One NULL among their keys would make `NOT IN` unknown for every row.
        complete = all_of(
            sql("$part IS NOT NULL", part=column(other.name_of(name)))
            for name in self.pairs.values()
        )
        their_keys = select({"key": theirs}, other.source).where(complete)
        return sql("NOT $found", found=in_query(ours, their_keys))

    def first_failure(self, scope: Scope) -> Remark:
        other = scope.context.table(self.table)
        for name, their_name in self.pairs.items():
            ours, theirs = scope.type(name), other.columns[other.name_of(their_name)]
            if ours != theirs and not any({ours, theirs} <= set(kin) for kin in (NUMBERS, TIMES)):
                return Remark(
                    f"'{name}' is {ours} and '{their_name}' of {self.table} is {theirs}, so they "
                    "are compared as text, in which 1001 is not 01001. Give both the same type."
                )
        return Remark()

    def _keys(self, scope: Scope, other: Relation) -> tuple[Sql, Sql]:
        sides = (scope, list(self.pairs)), (Scope(scope.context, other), list(self.pairs.values()))
        kinds = [{scope.type(a), other.columns[other.name_of(b)]} for a, b in self.pairs.items()]
        if len(kinds) == 1 and len(kinds[0]) == 1 and kinds[0] != {"other"}:
            ours, theirs = (as_written(side.column(n), side.type(n)) for side, [n] in sides)
        else:
            ours, theirs = (
                joined_key(
                    _part(side, name, types) for name, types in zip(names, kinds, strict=True)
                )
                for side, names in sides
            )
        return ours, theirs


def _part(scope: Scope, name: str, kinds: set[ColumnType]) -> Sql:
    """Return a key part as text that is equal if the values are. `kinds` has both sides' types."""
    if "float" in kinds and kinds <= set(NUMBERS):
        return float_key(scope.column(name), scope.type(name))
    if kinds == set(TIMES):
        return as_text(scope.time(name), "timestamp")
    return scope.text(name)
