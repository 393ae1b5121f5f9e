"""The rule and the measure that run SQL of your own."""

from decimal import Decimal
from typing import Self

from pydantic import PrivateAttr, ValidationInfo, field_validator, model_validator

from dq_pipeline.checks.base import Figures, SqlExpression
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.settings import mistake
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import Sql, identifier, sql
from dq_pipeline.warehouse.user_sql import uses_of_this_column


class Holds(RowRule, name="holds"):
    """An SQL condition is true for the row."""

    condition: SqlExpression
    """In it, `this_column` is the checked column."""

    applies_to = "both"
    counted = "rows where it does not hold"

    _needs_a_column: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _notes_this_column(self, info: ValidationInfo) -> Self:
        tree = user_sql.expression(self.condition, (info.context or {}).get("dialect", "duckdb"))
        self._needs_a_column = bool(uses_of_this_column(tree))
        return self

    def attach(self, column: str | None, optional: bool = False) -> Self:
        if self._needs_a_column and not column and self.label != self.kind:
            problem = f"`{self.label}` uses `this_column`, so it belongs in a column's `checks`"
            raise ValueError(problem)
        return super().attach(column, optional)

    def tables_read(self, dialect: str) -> list[str]:
        condition = user_sql.expression(self.condition, dialect)
        return [*super().tables_read(dialect), *user_sql.table_names(condition)]

    def is_null(self, scope: Scope) -> Sql:
        return sql("$condition IS NULL", condition=scope.condition(self.condition))

    def breaks(self, scope: Scope) -> Sql:
        return sql("NOT $condition", condition=scope.condition(self.condition))


class CustomSql(Measure, name="sql"):
    """The one number that a query returns."""

    query: str
    """In it, `this` is the checked rows, `this_column` the checked column, `raw` the current raw
    rows, and `now()` the time of the evaluation."""

    applies_to = "both"

    @field_validator("query")
    @classmethod
    def _reads_only(cls, text: str, info: ValidationInfo) -> str:
        user_sql.query(text, (info.context or {}).get("dialect", "duckdb"))
        return text

    @model_validator(mode="after")
    def _ungrouped(self) -> Self:
        if self.by:
            raise mistake("`sql` gives one number, so it takes no `by`", "by")
        return self

    def tables_read(self, dialect: str) -> list[str]:
        query = user_sql.query(self.query, dialect)
        return [*super().tables_read(dialect), *user_sql.table_names(query)]

    def measure(self, scope: Scope) -> Sql:
        tree = user_sql.query(self.query, scope.context.dialect)
        if self.subject:
            for found in uses_of_this_column(tree):
                found.set("this", identifier(scope.relation.name_of(self.subject)))
        return scope.bound(
            tree, scope.scanned.where(scope.filter) if scope.filter else scope.relation
        )

    def figures(self, scope: Scope) -> dict[str, Sql]:
        return {}

    def evidence(self, scope: Scope) -> Sql:
        return self.measure(scope)

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        first_two = sql("SELECT * FROM $query AS q LIMIT 2", query=self.measure(scope))
        rows = scope.context.store.warehouse.rows(first_two)
        if rows in ([], [(None,)]):
            return Result("skipped", "the query gave no value")
        if len(rows) > 1 or len(rows[0]) > 1 or not isinstance(rows[0][0], int | float | Decimal):
            raise DqError("The query must return one row with one number.")
        return self.judged(scope, rows[0][0], None)
