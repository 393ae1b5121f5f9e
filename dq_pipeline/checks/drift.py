"""The measure of how far a column's distribution has moved."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import log, pi, sqrt
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from dq_pipeline.checks.anomaly import Point
from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.limits import figure
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Context, Scope, Since
from dq_pipeline.checks.series import Series, edges, on_clock
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.settings import Text, mistake
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import NUMBERS, Relation, Sql, bucket, literal, select, sql

_STEPS = 200
"""A sketch of numbers keeps about this many steps of the cumulative distribution."""
_CATEGORIES = 200
_CATEGORIES_COMPARED = 20
_BY_CHANCE = 0.01
"""How often two samples of one distribution are further apart than `chance` says."""


class Sketch(BaseModel):
    """A summary of one column's values, small enough to store with a result."""

    rows: int = 0
    """How many rows have a value."""
    numbers: list[tuple[float, int]] = []
    """Ascending numbers, each with the count of rows that are at most that number."""
    categories: dict[str, int] = {}
    """The commonest values, each with its count of rows."""

    @classmethod
    def pooled(cls, sketches: Sequence["Sketch"]) -> "Sketch":
        categories: Counter[str] = Counter()
        steps: Counter[float] = Counter()
        for sketch in sketches:
            categories.update(sketch.categories)
            below = 0
            for number, rows in sketch.numbers:
                steps[number] += rows - below
                below = rows
        numbers, total = [], 0
        for number in sorted(steps):
            total += steps[number]
            numbers.append((number, total))
        return cls(
            rows=sum(sketch.rows for sketch in sketches), numbers=numbers, categories=categories
        )

    def share_up_to(self, number: float) -> float:
        at = bisect_right(self.numbers, number, key=lambda step: step[0])
        return self.numbers[at - 1][1] / self.rows if at else 0.0


def sketches(warehouse: Warehouse, values: Sql, *, of_numbers: bool) -> dict[int, Sketch]:
    """Sketch the column `x` of the query `values`, once for each value of its column `part`."""
    counted = sql(
        "SELECT part, x, COUNT(*) AS n FROM $values AS v WHERE x IS NOT NULL GROUP BY 1, 2",
        values=values,
    )
    if of_numbers:
        # The value before a step is kept too, so that a common value keeps its exact share.
        template = """SELECT part, x, reached, total FROM (
          SELECT part, x, SUM(n) OVER (PARTITION BY part ORDER BY x) AS reached, n,
            COALESCE(LEAD(n) OVER (PARTITION BY part ORDER BY x), 0) AS next_n,
            SUM(n) OVER (PARTITION BY part) AS total FROM $counted AS c
        ) AS r
        WHERE FLOOR((reached + next_n) * $most / total) > FLOOR((reached - n) * $most / total)
        ORDER BY 1, 2"""
    else:
        template = """SELECT part, x, n, total FROM (
          SELECT part, x, n, ROW_NUMBER() OVER (PARTITION BY part ORDER BY n DESC, x) AS place,
            SUM(n) OVER (PARTITION BY part) AS total FROM $counted AS c
        ) AS r WHERE place <= $most ORDER BY 1, 2"""
    query = sql(template, counted=counted, most=_STEPS if of_numbers else _CATEGORIES)
    by_part: dict[int, Sketch] = defaultdict(Sketch)
    for part, value, rows, total in warehouse.rows(query):
        by_part[part].rows = int(total)
        if of_numbers:
            by_part[part].numbers.append((float(value), int(rows)))
        else:
            by_part[part].categories[value] = int(rows)
    return by_part


def distance(now: Sketch, before: Sketch) -> float:
    """From 0 to 1: the largest difference in the share of rows that are at most some number
    (Kolmogorov-Smirnov), or that have one of some categories (total variation).
    """
    if now.numbers:
        steps = (number for number, _ in (*now.numbers, *before.numbers))
        return max(abs(now.share_up_to(step) - before.share_up_to(step)) for step in steps)
    return sum(abs(a - b) for a, b in shares(now, before).values()) / 2


def chance(now: Sketch, before: Sketch) -> float:
    """The distance that samples of these sizes seldom exceed if nothing has changed."""
    smallness = sqrt(1 / now.rows + 1 / before.rows)
    if now.numbers:
        return smallness * sqrt(log(2 / _BY_CHANCE) / 2)
    pooled = (
        (a * now.rows + b * before.rows) / (now.rows + before.rows)
        for a, b in shares(now, before).values()
    )
    expected = sum(sqrt(max(share * (1 - share), 0) / (2 * pi)) for share in pooled)
    return smallness * (expected + sqrt(log(1 / _BY_CHANCE) / 2))


def shares(now: Sketch, before: Sketch) -> Mapping[str, tuple[float, float]]:
    """Return the share of rows now and before, by common category or in ten ranges of numbers."""
    both = now, before
    if now.numbers:
        pooled = Sketch.pooled([_scaled(sketch) for sketch in both])
        tenths = (
            next(x for x, rows in pooled.numbers if rows * 10 >= pooled.rows * n)
            for n in range(1, 11)
        )
        by_label, below = {}, (0.0, 0.0)
        for edge in dict.fromkeys(tenths):
            reached = now.share_up_to(edge), before.share_up_to(edge)
            by_label[f"up to {edge:,.10g}"] = reached[0] - below[0], reached[1] - below[1]
            below = reached
        return by_label
    every = {
        name: (now.categories.get(name, 0) / now.rows, before.categories.get(name, 0) / before.rows)
        for name in sorted({*now.categories, *before.categories})
    }
    commonest = sorted(every, key=lambda name: -max(every[name]))[:_CATEGORIES_COMPARED]
    by_label = {repr(name): every[name] for name in commonest}
    rest = [max(1 - sum(pair[side] for pair in by_label.values()), 0.0) for side in (0, 1)]
    return by_label | ({"all others": (rest[0], rest[1])} if max(rest) > 1e-9 else {})


def _scaled(sketch: Sketch) -> Sketch:
    """Scale a sketch to a million rows, so that a small sample weighs as much as a large one."""
    numbers = [(x, rows * 1_000_000 // sketch.rows) for x, rows in sketch.numbers]
    return Sketch(rows=1_000_000, numbers=numbers)


class Drift(Measure, name="drift"):
    """How far the values are from those of earlier deliveries, partitions or periods: 0 to 1.

    For numbers this is the Kolmogorov-Smirnov distance, to within 0.01. For other types it is the
    total variation distance over the 20 commonest values, with the rest as one category. Small
    samples differ by chance, so a value past its limit is `skipped` if chance alone gives it one
    time in a hundred. Dagster's `distributions` metadata draws both distributions.
    """

    time: Text | None = None
    """With `per: hour`, `day` or `week`: the column that holds each row's time. The last complete
    period is compared."""
    baseline: int = Field(default=14, ge=1, le=100)
    """How many of the earlier ones are pooled."""
    compare: Literal["numbers", "categories"] | None = None
    """How the values are compared. Default: by the column's type."""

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
        stored = [
            earlier.sketch for earlier in scope.slice.earlier(self.name, None) if earlier.sketch
        ]
        earlier = [Sketch.model_validate_json(text) for text in stored[-self.baseline :]]
        # A sketch from before the column changed its type cannot be compared.
        return Sketch.pooled(
            [sketch for sketch in earlier if bool(sketch.numbers) == bool(now.numbers)]
        )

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
