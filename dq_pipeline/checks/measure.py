"""The family of checks that measure a number."""

from abc import abstractmethod
from dataclasses import replace
from decimal import Decimal
from math import isfinite
from typing import Any, ClassVar, Self

from pydantic import model_validator

from dq_pipeline.checks.anomaly import Point
from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.limits import Anomaly, Bounds, Limit, Number, figure
from dq_pipeline.checks.result import Result, Status
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.checks.series import Series, recorded_runs
from dq_pipeline.config.settings import mistake
from dq_pipeline.warehouse.sql import Relation, Sql


class Measure(Check):
    """A check that computes one number, `measure`, and compares it with `warn` and `fail`."""

    warn: Limit | None = None
    """The limit for a warning: `{above: x, below: y}`, `anomaly`, or a sensitivity such as
    `{anomaly: low}`."""
    fail: Limit | None = None
    """The limit for a failure, written like `warn`."""

    spans_table = False
    grows_with_rows: ClassVar[bool] = False
    """If true, a table's partition is not judged until its period has ended."""
    judges_no_rows: ClassVar[bool] = False
    is_count: ClassVar[bool] = False
    is_age: ClassVar[bool] = False

    @property
    def learns(self) -> bool:
        """Whether a limit comes from history."""
        return isinstance(self.warn, Anomaly) or isinstance(self.fail, Anomaly)

    @property
    def remembers(self) -> bool:
        """Whether the check compares a slice with earlier slices."""
        return self.learns

    def scope(self, context: Context, relation: Relation) -> Scope:
        if self.learns:
            recorded_runs(context).wanted.add(self.name)
        return super().scope(context, relation)

    @model_validator(mode="after")
    def _can_block(self) -> Self:
        if self.block and self.fail is None:
            raise mistake("without `fail` this check would never block", "block")
        return self

    @abstractmethod
    def measure(self, scope: Scope) -> Sql:
        """An aggregate over `scope.checked(…)`."""

    def shown(self, value: Number) -> str:
        """Format the value for people, with its unit."""
        return figure(value)

    def shown_limit(self, limit: Bounds) -> str:
        return f"limit: {limit.describe(self.shown)}"

    def figures(self, scope: Scope) -> dict[str, Sql]:
        return {"rows": scope.count(), "value": self.measure(scope)}

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        rows = int(figures["rows"] or 0)
        if not rows and not self.judges_no_rows:
            return Result("skipped", "no rows to check", rows=0)
        if figures["value"] is None:
            return Result("skipped", "no values to measure", rows=rows)
        exact = figures.get("exact")
        result = self.judged(scope, figures["value"] if exact is None else exact, rows)
        return replace(result, value_count=figures.get("values"))

    def judged(self, scope: Scope, value: float | Decimal, rows: int | None) -> Result:
        message = f"{self.label} is {self.shown(value)}"
        if self.grows_with_rows and scope.slice and scope.slice.is_growing:
            return Result("skipped", f"{message} so far; the partition has yet to end", rows=rows)
        return self.against_limits(message, value, rows, self.series(scope, float(value), rows))

    def series(self, scope: Scope, value: float, rows: int | None) -> Series | None:
        """Return the history followed by the value, or None if no limit is `anomaly`."""
        if not self.learns:
            return None
        if scope.slice is None:
            runs = recorded_runs(scope.context)
            return runs.series(scope, value, rows, counts=self.is_count, age=self.is_age)
        earlier = scope.slice.earlier(self.name, scope.group)
        points = [
            Point(e.at, e.value) for e in earlier if e.value is not None and isfinite(e.value)
        ]
        return Series([*points, Point(scope.slice.at, value)], self.is_count, self.is_age)

    def chart(self, scope: Scope, value: float, sketch: str | None) -> dict[str, Any]:
        """Work out the `chart` of a stored result again."""
        return self.against_limits("", value, None, self.series(scope, value, None)).chart

    def against_limits(
        self, message: str, value: float | Decimal, rows: int | None, series: Series | None
    ) -> Result:
        number = int(value) if float(value).is_integer() else float(value)
        status: Status = "pass" if self.warn or self.fail else "measured"
        note, chart = "", {}
        limits: dict[Status, Limit | None] = {"fail": self.fail, "warn": self.warn}
        for level, limit in limits.items():
            if isinstance(limit, Anomaly):
                assert series is not None
                usual = series.without(limit.holidays)
                chart = {"series": usual, "anomaly": limit}
                is_holiday = series.points[-1].at.date() in limit.holidays
                excess, note = (
                    (0, "; it is a holiday") if is_holiday else usual.judge(limit, self.shown)
                )
                status = "skipped" if usual.is_short or is_holiday else status
            elif limit and (excess := limit.excess(value)):
                note = f"; {self.shown_limit(limit)}"
            if limit and excess:
                if series and not chart:
                    chart = {"series": series, "anomaly": self.warn}
                return Result(level, message + note, number, rows, badness=excess, chart=chart)
        return Result(status, message + note, number, rows, chart=chart)
