"""The measure of volume."""

from bisect import bisect_left
from dataclasses import replace
from datetime import datetime

from dq_pipeline.checks.anomaly import SHORTEST_HISTORY, Point
from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.formatting import figure
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.periods import edges
from dq_pipeline.checks.plan import aggregate, lifted
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Context, Scope, Since
from dq_pipeline.checks.series import Series, on_clock
from dq_pipeline.config.settings import Text
from dq_pipeline.warehouse.sql import Relation, Sql, bucket, column, select, sql

_HOURS_NEEDED = 48


class RowCount(Measure, name="row_count"):
    """The number of rows."""

    time: Text | None = None
    """With `per: hour`, `day` or `week`: the column that holds each row's time. The last complete
    period is counted, and earlier ones are the history for `anomaly`."""

    applies_to = "table"
    judges_no_rows = True
    is_count = True
    grows_with_rows = True

    def scope(self, context: Context, relation: Relation) -> Scope:
        if self.period:
            since = Since(self.time or "", edges(self.period, context.now, context.timezone)[0])
            return replace(Check.scope(self, context, relation), windowed=False, since=since)
        return super().scope(context, relation)

    def measure(self, scope: Scope) -> Sql:
        return scope.count(self._in_period(scope, -2) if self.period else None)

    def figures(self, scope: Scope) -> dict[str, Sql]:
        if not self.period:
            return super().figures(scope)
        # `rows` spans all recent periods, so a group that has stopped getting rows is still judged.
        return {
            "rows": scope.count(self._in_period(scope, 0)),
            "value": self.measure(scope),
            "first": sql("MIN($time)", time=scope.checked(scope.time(self.time))),
        }

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        count = int(figures["value"] or 0)
        if not self.period:
            return super().conclude(scope, {**figures, "value": count})
        start = on_clock(self._edges(scope)[-2], scope.context.timezone)
        when = f"{start:%Y-%m-%d %H:%M}" if self.period == "hour" else f"{start:%Y-%m-%d}"
        message = f"row_count is {figure(count)} in the {self.period} of {when}"
        tested = Point(start, float(count))
        series = self._series(scope, figures["first"], tested) if self.learns else None
        return self.against_limits(message, float(count), count, series)

    def _edges(self, scope: Scope) -> list[datetime]:
        assert self.period
        return edges(self.period, scope.context.now, scope.context.timezone)

    def _in_period(self, scope: Scope, first: int) -> Sql:
        """True from the start of period number `first` to the end of the last complete one."""
        times, time = self._edges(scope), scope.time(self.time)
        return sql("$t >= $start AND $t < $end", t=time, start=times[first], end=times[-1])

    def _series(self, scope: Scope, first: datetime | None, tested: Point) -> Series:
        starts, history = self._edges(scope)[:-2], []
        # The history starts after the first row's period, which may be partial.
        if first is not None and (since := bisect_left(starts, first)) < len(starts):
            counts, zone = self._counts(scope), scope.context.timezone
            history = [
                Point(on_clock(starts[at], zone), float(counts.get((scope.group, at), 0)))
                for at in range(since, len(starts))
            ]
        needed = _HOURS_NEEDED if self.period == "hour" else SHORTEST_HISTORY
        return Series([*history, tested], counts=True, needed=needed)

    def _counts(self, scope: Scope) -> dict[tuple[str | None, int], int]:
        """Count the rows by group and period, with one query for all groups."""
        memo, key = scope.context.memo, (self.name, scope.relation.source)
        if key not in memo:
            keys = {f"_dq_group_{at}": group for at, group in enumerate(scope.groups)}
            chosen = scope.within(self._in_period(scope, 0))
            outputs = keys | {"_dq_time": scope.time(self.time), "_dq_chosen": chosen}
            rows = select(
                {name: column(name) for name in (*keys, "_dq_time")},
                lifted(scope.scanned, outputs),
            ).where(column("_dq_chosen"))
            period = bucket(column("_dq_time"), dict(enumerate(self._edges(scope)[:-1])))
            groups = [*map(column, keys), period]
            query = aggregate(Relation("", rows, {}), groups, [sql("COUNT(*)")])
            memo[key] = {
                (_label(group), int(at)): int(count)
                for *group, at, count in scope.context.store.warehouse.rows(query)
            }
        counts: dict[tuple[str | None, int], int] = memo[key]
        return counts


def _label(group: list[str | None]) -> str | None:
    return ", ".join("NULL" if part is None else part for part in group) if group else None
