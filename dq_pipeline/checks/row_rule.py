"""The family of checks that count bad rows."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

from pydantic import model_validator

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.limits import Allowance, Tolerance, percent
from dq_pipeline.checks.queries import count_by_value, count_where, worth_counting_by_value
from dq_pipeline.checks.result import Result, Status
from dq_pipeline.checks.scope import Scope
from dq_pipeline.config.settings import mistake
from dq_pipeline.warehouse.sql import Sql, sql


class Remark(NamedTuple):
    """A sentence about a rule's first failing row."""

    text: str = ""
    place: str | None = None
    """The `file:line` of the cell that the text quotes. None if it quotes no cell."""

    def added_to(self, result: Result) -> Result:
        if self.place:
            detail = f"{result.summary}. {self.place}: {self.text}"
            return replace(result, detail=detail, places=[self.place])
        return result.followed_by(f". {self.text}") if self.text else result


class RowRule(Check):
    """A check that counts failing rows. A subclass usually defines only `breaks`.

    `breaks` tests a value that is present. `broken` adds the treatment of NULL, and is the test of
    a whole row: override it only if NULL needs no treatment or a special one.
    """

    warn: Tolerance | None = None
    """Bad rows tolerated without a warning: `3` or `5%`. Alone, it never fails."""
    fail: Tolerance | None = None
    """Bad rows tolerated without failing. Default 0."""
    quarantine: bool = False
    """Move the rows that break the rule to `quarantine` at publishing, even those outside the
    `window`. It tests a row's final values or, at `stage: raw`, its values as loaded. The check
    counts the rows before they are moved, and only warns unless `fail` is set. Other `judged`
    checks see what will be published."""
    ignore_null: bool = False
    """NULL passes the rule."""

    spans_table = False
    counted: ClassVar[str] = "bad rows"
    published_rows_pass: ClassVar[bool] = False
    """If true, a row that was published is not checked again, whatever else the rule reads."""

    @property
    def quarantines(self) -> bool:
        return self.quarantine

    @property
    def allows_null(self) -> bool:
        return self.ignore_null or self._optional

    @property
    def tolerances(self) -> dict[Status, Allowance]:
        given: dict[Status, Allowance | None] = {"fail": self.fail, "warn": self.warn}
        if self.warn is None and (self.quarantine or self.fail is None):
            given["warn" if self.quarantine else "fail"] = Allowance(0)
        return {status: allowed for status, allowed in given.items() if allowed is not None}

    @model_validator(mode="after")
    def _can_block(self) -> Self:
        if self.block and "fail" not in self.tolerances:
            raise mistake("this check only warns, so it would never block. Set `fail`.", "block")
        return self

    @abstractmethod
    def breaks(self, scope: Scope) -> Sql:
        """Return SQL that is true for an invalid value. What it gives for NULL is ignored."""

    def is_null(self, scope: Scope) -> Sql:
        return sql("$value IS NULL", value=scope.column())

    def broken(self, scope: Scope) -> Sql:
        """Return SQL that is true for a failing row: its value `breaks` the rule, or is a NULL that
        is not allowed. Counts, examples and quarantine use this, and add the filters.
        """
        template = "NOT $null AND $breaks" if self.allows_null else "$null OR $breaks"
        return sql(template, null=self.is_null(scope), breaks=self.breaks(scope))

    def ways_to_break(self, scope: Scope) -> list[Sql]:
        """Split `breaks` into conditions of which no two are true for the same row."""
        return [self.breaks(scope)]

    def first_failure(self, scope: Scope) -> Remark:
        """Return a sentence to append to the finding when some row fails."""
        return Remark()

    def figures(self, scope: Scope) -> dict[str, Sql]:
        return {"rows": scope.count(), "failing": scope.count(self.broken(scope))}

    def separate_queries(self, scope: Scope) -> dict[str, list[Sql]] | None:
        rows = {"rows": [count_where(scope.scanned, scope.filter)]}
        if self.subject and scope.type() == "text":
            name, broken = scope.relation.name_of(self.subject), scope.within(self.broken(scope))
            if worth_counting_by_value(scope.context.store.warehouse, scope.scanned, name, broken):
                return rows | {"failing": [count_by_value(scope.scanned, name, broken)]}
        # A lone comparison lets the engine skip blocks by their minimum and maximum.
        if type(self).broken is RowRule.broken:
            null = self.is_null(scope)
            ways = [sql("NOT $null AND $way", null=null, way=w) for w in self.ways_to_break(scope)]
            ways += [] if self.allows_null else [null]
        else:
            ways = [self.broken(scope)]
        return rows | {"failing": [count_where(scope.scanned, scope.within(w)) for w in ways]}

    def what_failed(self, count: int, figures: Figures) -> str:
        return f"{self.counted}: {count:,}"

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        rows, failing = int(figures["rows"] or 0), int(figures["failing"] or 0)
        count = int(figures.get("count", failing) or 0)
        if not rows:
            return Result("skipped", "no rows to check", None, 0, 0)
        message = self.what_failed(count, figures)
        message += "" if count == failing else f", in {failing:,}"
        message += f" of {rows:,} rows ({percent(failing / rows)})"
        for status, allowed in self.tolerances.items():
            if allowed.exceeded(count, failing, rows):
                message += f"; tolerated: {allowed}"
                return Result(status, message, count, rows, failing, failing / rows)
        return Result("pass", message, count, rows, failing, failing / rows)


NULLS, UNREADABLE = "nulls", "unreadable"
_WORDING = {UNREADABLE: "unreadable values", NULLS: "NULLs"}


class ValueRule(RowRule):
    """A row rule that counts NULLs apart: they fail `non_negative`, but are not negative."""

    def other_failures(self, scope: Scope) -> dict[str, Sql]:
        return {} if self.allows_null else {NULLS: self.is_null(scope)}

    def figures(self, scope: Scope) -> dict[str, Sql]:
        others = self.other_failures(scope).items()
        return super().figures(scope) | {name: scope.count(test) for name, test in others}

    def separate_queries(self, scope: Scope) -> dict[str, list[Sql]] | None:
        others = self.other_failures(scope).items()
        counts = {name: [self._count(scope, scope.within(test))] for name, test in others}
        return (super().separate_queries(scope) or {}) | counts

    def what_failed(self, count: int, figures: Figures) -> str:
        others = {called: int(figures.get(name) or 0) for name, called in _WORDING.items()}
        parts = {self.counted: count - sum(others.values()), **others}
        said = ", ".join(f"{called}: {rows:,}" for called, rows in parts.items() if rows)
        if sum(map(bool, parts.values())) > 1:
            return f"{said}; together {count:,}"
        return said or super().what_failed(count, figures)

    def _count(self, scope: Scope, condition: Sql) -> Sql:
        rows, warehouse = scope.scanned, scope.context.store.warehouse
        name = rows.name_of(self.subject) if self.subject and scope.type() == "text" else None
        if name and worth_counting_by_value(warehouse, rows, name, condition):
            return count_by_value(rows, name, condition)
        return count_where(rows, condition)
