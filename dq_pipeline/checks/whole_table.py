"""Measures that come from a table's metadata instead of its rows."""

from dataclasses import replace
from typing import Any, Self

from pydantic import model_validator
from sqlglot import exp

from dq_pipeline.checks.base import Figures
from dq_pipeline.checks.formatting import Number, byte_size
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.config.errors import DqError
from dq_pipeline.warehouse.sql import Sql

_CHANGES_SHOWN = 50


def refuse_row_options(check: Measure) -> None:
    if check.where or check.by:
        raise ValueError(f"`{check.kind}` is about the whole table, so it takes no `where` or `by`")
    if check.whole_table is False or (check.per and not isinstance(check, SchemaChanges)):
        raise ValueError(f"`{check.kind}` is about the whole table, not a delivery or a partition")


class _FromMetadata(Measure):
    applies_to = "table"
    uses_window = False
    spans_table = True

    def attach(self, column: str | None, optional: bool = False) -> Self:
        refuse_row_options(self)
        return super().attach(column, optional)

    def measure(self, scope: Scope) -> Sql:
        raise DqError(f"`{self.kind}` comes from metadata, so it has no SQL.")

    def figures(self, scope: Scope) -> dict[str, Sql]:
        return {}


class TableSize(_FromMetadata, name="table_size"):
    """The bytes that the table takes, as the engine counts them."""

    def shown(self, value: Number) -> str:
        return byte_size(value)

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        rows = scope.relation.source
        table = rows if isinstance(rows, exp.Table) else scope.origin.table
        size = scope.context.store.warehouse.statistics(table).size
        if size is None:
            return Result("skipped", "the engine stores no rows for it, as with a view")
        return self.judged(scope, float(size), None)


class SchemaChanges(_FromMetadata, name="schema_changes"):
    """The source's columns added, dropped or retyped. It fails on any, until `dq accept`."""

    @model_validator(mode="before")
    @classmethod
    def _fails_on_any(cls, given: Any) -> Any:
        if isinstance(given, dict) and not (given.get("warn") or given.get("fail")):
            return given | {"fail": {"above": 0}}
        return given

    def attach(self, column: str | None, optional: bool = False) -> Self:
        super().attach(column, optional)
        if "stage" not in self.model_fields_set:
            self.stage = "raw"  # A dropped column can stop the clean step before its checks run.
        return self

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        origin, store = scope.origin, scope.context.store
        if scope.slice:
            changes = origin.changes_in(scope.slice.key)
            result = self.judged(scope, float(len(changes)), None)
            return replace(result, summary="; ".join(changes[:_CHANGES_SHOWN]) or result.summary)
        if origin.baseline is None:
            if not scope.context.is_run:
                return Result("skipped", "no baseline yet; the first run records one")
            origin.adopt_shape()
            return Result("pass", f"baseline recorded: {len(origin.shape['columns'])} columns", 0)
        changes = origin.changes_since(origin.baseline)
        result = self.judged(scope, float(len(changes)), None)
        if not changes:
            return result
        named = "; ".join(changes[:_CHANGES_SHOWN])
        if len(changes) > _CHANGES_SHOWN:
            named += f"; and {len(changes) - _CHANGES_SHOWN:,} more"
        return replace(result, summary=f"{named}. {how_to_accept(store.pipeline)}")


def how_to_accept(pipeline: str) -> str:
    return f"If that is intended, run `dq accept {pipeline}`."
