"""The measure of how far a column's distribution has moved."""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from dq_pipeline.checks.anomaly import Point
from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.distributions import Sketch, chance, distance, shares, sketches
from dq_pipeline.checks.formatting import figure
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.periods import edges
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Context, Scope, Since
from dq_pipeline.checks.series import Series, on_clock
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.settings import Text, mistake
from dq_pipeline.warehouse.sql import NUMBERS, Relation, Sql, bucket, literal, select, sql


class Drift(Measure, name="drift"):
    """How far the values are from those of earlier deliveries, partitions or periods: 0 to 1."""

    time: Text | None = None
    """With `per: hour`, `day` or `week`: the column that holds each row's time. The last complete
    period is compared."""
    baseline: int = Field(default=14, ge=1, le=100)
    """How many of the earlier ones are pooled."""
    compare: Literal["numbers", "categories"] | None = None
    """Default: by the column's type."""

    @property
    def remembers(self) -> bool:
        return True

    @model_validator(mode="after")
    def _ungrouped(self) -> Self:
        if self.by:
            raise mistake("`drift` takes no `by`. Use `where` for each group.", "by")
        return self

    def scope(self, context: Context, relation: Relation) -> Scope:
        return replace(Check.scope(self, context, relation), windowed=False)

    def measure(self, scope: Scope) -> Sql:
        raise DqError("`drift` compares distributions, so it has no one aggregate.")

    def figures(self, scope: Scope) -> dict[str, Sql]:
        return {}

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        if self.period:
            return self._of_last_period(scope)
        assert scope.slice
        now = self._sketches(scope, literal(0), sql("TRUE"))[0]
        before = self._of_earlier_slices(scope, now)
        value = distance(now, before) if now.rows and before.rows else None
        series = None if value is None else self.series(scope, value, now.rows)
        result = self._compared(now, before, series, "")
        return replace(result, chart=result.chart | {"sketch": now.model_dump_json()})

    def chart(self, scope: Scope, value: float, sketch: str | None) -> dict[str, Any]:
        now = Sketch.model_validate_json(sketch or "{}")
        before = self._of_earlier_slices(scope, now)
        return {"shares": shares(now, before)} if now.rows and before.rows else {}

    def _of_earlier_slices(self, scope: Scope, now: Sketch) -> Sketch:
        assert scope.slice
        stored = [one.sketch for one in scope.slice.earlier(self.name, None) if one.sketch]
        earlier = [Sketch.model_validate_json(one) for one in stored[-self.baseline :]]
        # A sketch from before the column changed its type cannot be compared.
        return Sketch.pooled([one for one in earlier if bool(one.numbers) == bool(now.numbers)])

    def _of_last_period(self, scope: Scope) -> Result:
        assert self.period
        context, time = scope.context, scope.time(self.time)
        times = edges(self.period, context.now, context.timezone)
        *starts, end = times if self.learns else times[-self.baseline - 2 :]
        within = sql("$t >= $start AND $t < $end", t=time, start=starts[0], end=end)
        recent = replace(scope, since=Since(self.time or "", starts[0]))
        by_period = self._sketches(recent, bucket(time, dict(enumerate(starts))), within)
        periods = [by_period[at] for at in range(len(starts))]
        points, before = [], Sketch()
        for at in range(len(starts)) if self.learns else [len(starts) - 1]:
            before = Sketch.pooled(periods[max(at - self.baseline, 0) : at])
            if periods[at].rows and before.rows:
                points.append(
                    Point(on_clock(starts[at], context.timezone), distance(periods[at], before))
                )
        start = on_clock(starts[-1], context.timezone)
        when = f" in the {self.period} of {start:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        return self._compared(periods[-1], before, Series(points) if self.learns else None, when)

    def _sketches(self, scope: Scope, part: Sql, chosen: Sql) -> dict[int, Sketch]:
        of_numbers = self.compare == "numbers" if self.compare else scope.type() in NUMBERS
        value = scope.finite() if of_numbers else sql("SUBSTRING($text, 1, 100)", text=scope.text())
        values = select({"part": part, "x": value}, scope.scanned.source).where(
            scope.within(chosen)
        )
        return sketches(scope.context.store.warehouse, values, of_numbers=of_numbers)

    def _compared(self, now: Sketch, before: Sketch, series: Series | None, when: str) -> Result:
        if not now.rows:
            return Result("skipped", f"no values to compare{when}", rows=0)
        if not before.rows:
            return Result("skipped", f"nothing earlier to compare with{when}", rows=now.rows)
        value, noise = round(distance(now, before), 9), chance(now, before)
        message = f"{self.label} is {figure(round(value, 3))}{when}"
        result = self.against_limits(message, value, now.rows, series)
        if result.status in ("warn", "fail") and value <= noise:
            why = f"; with {now.rows:,} rows, chance alone gives up to {min(noise, 1):.2f}"
            result = replace(result, status="skipped", summary=result.summary + why, badness=0)
        return replace(result, chart=result.chart | {"shares": shares(now, before)})
