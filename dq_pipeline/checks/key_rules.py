"""Rules that compare a row with other rows: of its table, or of another."""

from typing import Self

from pydantic import Field
from sqlglot import exp

from dq_pipeline.checks.queries import count_where, names_in, reads_own_row_only
from dq_pipeline.checks.row_rule import Remark, RowRule, ValueRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.config.settings import OneOrMore, Text
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    all_of,
    any_of,
    as_text,
    column,
    has_key_in,
    in_query,
    joined_key,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.value_sql import TIMES, as_written, float_key


class Unique(RowRule, name="unique"):
    """No value repeats. It counts repeated values, with NULL as a value.

    Its failing rows are all the rows involved, and a percentage limit counts those rows.
    """

    columns: OneOrMore[Text] = []
    """On the table: the columns of the key."""

    applies_to = "both"
    spans_table = True
    counted = "repeated values"

    def attach(self, column: str | None, optional: bool = False) -> Self:
        if bool(column) == bool(self.columns):
            raise ValueError("`unique` takes `columns` on the table, and none on a column")
        return super().attach(column, optional)

    def keys(self, scope: Scope) -> list[Sql]:
        return [scope.key(name) for name in self.columns] or [scope.key()]

    def is_null(self, scope: Scope) -> Sql:
        return any_of(sql("$key IS NULL", key=key) for key in self.keys(scope))

    def breaks(self, scope: Scope) -> Sql:
        return sql("$copies > 1", copies=scope.over(sql("COUNT(*)"), *self.keys(scope)))

    def broken(self, scope: Scope) -> Sql:
        return super().broken(scope) if self.allows_null else self.breaks(scope)

    def figures(self, scope: Scope) -> dict[str, Sql]:
        keys = self.keys(scope)
        first = sql("$copy = 1", copy=scope.over(sql("ROW_NUMBER()"), *keys, order=keys[0]))
        return super().figures(scope) | {"count": scope.count(all_of([first, self.broken(scope)]))}

    def separate_queries(self, scope: Scope) -> dict[str, list[Sql]]:
        counted = sql("NOT $null", null=self.is_null(scope)) if self.allows_null else sql("TRUE")
        kept = scope.within(counted)
        queries = {"rows": [count_where(scope.scanned, scope.filter)], "failing": [], "count": []}
        names = self.columns or [self.subject or ""]
        used = [*map(scope.relation.name_of, names), *names_in(kept)]
        rows = scope.scanned.only(used).where(kept)
        if len(names) == 1 and scope.type(names[0]) == "integer":
            warehouse = scope.context.store.warehouse
            if warehouse.quickly_proves_distinct(rows.source, scope.column(names[0])):
                return queries
        repeats = sql(
            "SELECT COUNT(*) AS copies FROM $rows AS t GROUP BY $keys HAVING COUNT(*) > 1",
            rows=rows.source,
            keys=self.keys(scope),
        )
        totals = "SELECT COUNT(*) AS count, SUM(copies) AS failing FROM $repeats AS r"
        both = sql(totals, repeats=repeats)
        return queries | {"failing": [both], "count": [both]}

    def figures_around(
        self, scope: Scope, added: Relation | None, removed: Relation | None
    ) -> tuple[dict[str, int], dict[str, int]] | None:
        """One pass over the key finds the rows that share it with a changed row."""
        if scope.groups or not reads_own_row_only(counted := scope.within(sql("TRUE"))):
            return None
        keys = {f"k{at}": key for at, key in enumerate(self.keys(scope))}

        def weighed(rows: Relation, now: int, before: int) -> exp.Select:
            cells = keys | {"is_null": self.is_null(scope), "n_now": now, "n_before": before}
            return select(cells, rows.source).where(counted)

        # Before the change, the table had its present rows, less the added, plus the removed.
        sides = (weighed(rows, 0, sign) for rows, sign in ((added, -1), (removed, 1)) if rows)
        changed = union_all(sides)
        alike = sql(
            "SELECT * FROM $rows AS k WHERE $is_changed",
            rows=weighed(scope.scanned, 1, 1),
            is_changed=has_key_in(keys, "k", changed),
        )
        by_key = sql(
            """SELECT is_null, n_now, n_before, COUNT(*) FROM (
              SELECT is_null, SUM(n_now) AS n_now, SUM(n_before) AS n_before
              FROM $rows AS r GROUP BY is_null, $keys
            ) AS g GROUP BY 1, 2, 3""",
            rows=union_all([alike, changed]),
            keys=list(map(column, keys)),
        )
        now, before = ({"rows": 0, "failing": 0, "count": 0} for _ in range(2))
        for is_null, *copies, values in scope.context.store.warehouse.rows(by_key):
            if is_null and not self.allows_null:  # The join has missed the table's other NULLs.
                return None
            for figures, rows in zip((now, before), map(int, copies), strict=True):
                repeated = values if rows > 1 and not is_null else 0
                figures["rows"] += rows * values
                figures["failing"] += rows * repeated
                figures["count"] += repeated
        return now, before


class References(ValueRule, name="references"):
    """The value, or the compound key, is in another table.

    Numbers are compared by value, and a date with its midnight. Other types that differ are
    compared as text. The other table is read in full.
    """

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


class DeterminedBy(RowRule, name="determined_by"):
    """Rows that agree in `columns` agree in this one.

    It counts the rows that differ from their group's commonest value. Of values that tie, one
    counts as the commonest. A row with an empty cell in `columns` belongs to no group.
    """

    columns: OneOrMore[Text] = Field(min_length=1)
    """The columns that decide the value."""

    counted = "rows that differ from their group"

    def breaks(self, scope: Scope) -> Sql:
        rows = scope.scanned
        group = [*scope.groups, *map(rows.identity, self.columns)]
        has_key = all_of(sql("$key IS NOT NULL", key=scope.column(name)) for name in self.columns)
        cells = {"key": joined_key(group), "value": rows.identity(self.subject or "")}
        voters = select(cells, rows.source).where(
            scope.within(all_of([has_key, self.is_null(scope).not_()]))
        )
        outvoted = sql(
            """SELECT key || value FROM (
              SELECT key, value, COUNT(*) AS votes FROM $voters AS v GROUP BY 1, 2
            ) AS counted
            QUALIFY ROW_NUMBER() OVER (PARTITION BY key ORDER BY votes DESC, dq_md5(value)) > 1""",
            voters=voters,
        )
        return in_query(sql("$key || $value", **cells), outvoted)
