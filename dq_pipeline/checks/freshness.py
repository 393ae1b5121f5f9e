"""The measure of age, by the clock or in business hours."""

import re
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from dq_pipeline.checks.base import Figures
from dq_pipeline.checks.limits import Bounds, Number, duration, written_duration
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.queries import aggregate
from dq_pipeline.checks.result import Result, Status
from dq_pipeline.checks.scope import Context, Scope, Since
from dq_pipeline.checks.table_measures import refuse_row_options
from dq_pipeline.config.settings import Day, OneOrMore, Settings, mistake, switched
from dq_pipeline.warehouse.sql import Relation, Sql, sql
from dq_pipeline.warehouse.value_sql import rows_before

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_OLDEST = datetime(1970, 1, 1)


def _clock_time(given: Any) -> str:
    if not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d|24:00", str(given)):
        raise ValueError("expected a time of day such as 09:00")
    return str(given).zfill(5)


ClockTime = Annotated[str, BeforeValidator(_clock_time), WithJsonSchema({"type": "string"})]


class BusinessHours(Settings):
    days: OneOrMore[Weekday] = Field(default=["mon", "tue", "wed", "thu", "fri"], min_length=1)
    """The working days."""
    opens: ClockTime = Field(default="09:00", alias="from")
    """When a working day starts."""
    closes: ClockTime = Field(default="17:00", alias="to")
    """When a working day ends."""
    holidays: OneOrMore[Day] = []
    """Dates that do not count."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.closes <= self.opens:
            raise mistake("`to` has to be later in the day than `from`", "to")
        return self

    def seconds_between(self, start: datetime, end: datetime, timezone: str) -> float:
        """Count the business seconds from `start` to `end`, which are in UTC."""
        zone, total = ZoneInfo(timezone), timedelta()
        start, end = max(start, _OLDEST).replace(tzinfo=UTC), end.replace(tzinfo=UTC)
        day = start.astimezone(zone).date()
        while day <= end.astimezone(zone).date():
            if get_args(Weekday)[day.weekday()] in self.days and day not in self.holidays:
                midnight = datetime.combine(day, time(), zone)
                opens, closes = (
                    (midnight + timedelta(hours=int(at[:2]), minutes=int(at[3:]))).astimezone(UTC)
                    for at in (self.opens, self.closes)
                )
                total += max(min(closes, end) - max(opens, start), timedelta())
            day += timedelta(days=1)
        return total.total_seconds()


class Freshness(Measure, name="freshness"):
    """Seconds since the column's latest time, or the source's last write. Limits may be `10m`.

    The `window` does not apply. On a column it reads the window or the last day, and older rows
    only if it finds none there; with `by` it reads all rows.
    """

    business_hours: Annotated[
        BusinessHours | None, BeforeValidator(switched, json_schema_input_type=BusinessHours | bool)
    ] = None
    """Count only these hours, on the pipeline's clock. `true` takes the defaults."""
    ignore_future: bool = True
    """Leave out times in the future, and say so. With false, such a time makes the column fresh."""

    applies_to = "both"
    spans_table = True
    is_age = True
    gives_a_cell = True  # The age and the time of the check add up to the latest cell.
    uses_window = False  # Stale data would otherwise look like no data.

    def attach(self, column: str | None, optional: bool = False) -> Self:
        if not column:
            refuse_row_options(self)
        return super().attach(column, optional)

    def scope(self, context: Context, relation: Relation) -> Scope:
        scope = super().scope(context, relation)
        if not self.subject or self.by:  # A group that has stopped has no recent row.
            return scope
        recent = context.window.last if context.window else timedelta(days=1)
        return replace(scope, since=Since(self.subject, context.now - recent))

    def shown(self, value: Number) -> str:
        return duration(value)

    def shown_limit(self, limit: Bounds) -> str:
        return f"limit {limit.describe(written_duration).removeprefix('above ')}"

    def measure(self, scope: Scope) -> Sql:
        if not self.ignore_future:
            return sql("MAX($time)", time=scope.checked(scope.time()))
        past = sql(
            "CASE WHEN $time <= $now THEN $time END", time=scope.time(), now=scope.context.now
        )
        return sql("MAX($past)", past=scope.checked(past))

    def figures(self, scope: Scope) -> dict[str, Sql]:
        if not self.subject:
            return {}
        future = sql("$time > $now", time=scope.time(), now=scope.context.now)
        return super().figures(scope) | {"future": scope.count(future)}

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        if not self.subject:
            return self._since_last_write(scope)
        rows, latest = int(figures["rows"] or 0), figures["value"]
        if latest is None and scope.since and scope.scanned is not scope.relation:
            older = rows_before(scope.relation, *scope.since, scope.context.timezone)
            query = aggregate(older, [], [self.measure(scope), scope.count()])
            [(latest, more)] = scope.context.store.warehouse.rows(query)
            rows += int(more or 0)
        if isinstance(latest, datetime):
            result = self.judged(scope, self._age(scope, min(latest, scope.context.now)), rows)
        else:
            status: Status = "fail" if self.fail else "warn" if self.warn else "skipped"
            result = Result(status, "no row has a time that has passed", rows=rows)
        if self.ignore_future and (future := figures["future"]):
            return result.followed_by(f"; ignored {future:,} dated in the future")
        return result

    def _age(self, scope: Scope, since: datetime) -> float:
        now, zone = scope.context.now, scope.context.timezone
        hours = self.business_hours
        return hours.seconds_between(since, now, zone) if hours else (now - since).total_seconds()

    def _since_last_write(self, scope: Scope) -> Result:
        now = scope.context.now
        written = scope.origin.last_write(now)
        if written.at is None:
            return Result("skipped", written.evidence)
        # A write can follow the evaluation's time: by `--at`, or by the warehouse's clock.
        result = self.judged(scope, self._age(scope, min(written.at, now)), None)
        return result.followed_by(f" ({written.evidence})")
