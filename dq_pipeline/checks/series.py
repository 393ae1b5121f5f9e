"""A measure's value with its history, and the history that earlier runs recorded."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from math import inf, isclose, isfinite
from zoneinfo import ZoneInfo

from dq_pipeline.checks.anomaly import (
    LONGEST_HISTORY,
    SHORTEST_HISTORY,
    Expectation,
    Point,
    expectations,
)
from dq_pipeline.checks.base import Period
from dq_pipeline.checks.history import PastValue, past_values
from dq_pipeline.checks.limits import Anomaly, Format, figure
from dq_pipeline.checks.scope import Context, Scope

Band = tuple[float, float]
_RERUN = timedelta(minutes=15)


def on_clock(utc: datetime, timezone: str) -> datetime:
    return utc.replace(tzinfo=UTC).astimezone(ZoneInfo(timezone)).replace(tzinfo=None)


@dataclass(frozen=True)
class Series:
    points: list[Point]
    """The last point is the one being judged; the others are its history."""
    counts: bool = False
    age: bool = False
    """Whether the values are ages, which can be too high but never too low."""
    needed: int = SHORTEST_HISTORY
    may_be_whole: bool = True
    """False for a mean, which can move by less than one though it has been whole so far."""

    @property
    def is_short(self) -> bool:
        return len(self.points) <= self.needed

    def without(self, holidays: Collection[date]) -> "Series":
        """Drop the holidays from the history. The point being judged stays."""
        kept = [point for point in self.points[:-1] if point.at.date() not in holidays]
        return replace(self, points=[*kept, self.points[-1]]) if holidays else self

    def bands(self, limit: Anomaly) -> list[Band | None]:
        bands = [
            expectation and expectation.band(limit.deviations) for expectation in self._expected
        ]
        return [band and (0.0, band[1]) for band in bands] if self.age else bands

    def judge(self, limit: Anomaly, shown: Format = figure) -> tuple[float, str]:
        """Return how far the last value is outside its band, in band widths, and a note on it."""
        band, value = self.bands(limit)[-1], self.points[-1].value
        if band is None:
            return 0, f"; history has {len(self.points) - 1} of the {self.needed} points needed"
        low, high = band
        outside = max(low - value, value - high, 0) if isfinite(value) else inf
        ends = (round(end) if self.counts else end for end in band)
        return outside / (high - low or 1), f"; expected {' to '.join(map(shown, ends))}"

    @cached_property
    def _expected(self) -> list[Expectation | None]:
        if self.is_short:
            return [None] * len(self.points)
        whole = self.may_be_whole and all(float(point.value).is_integer() for point in self.points)
        return expectations(self.points[:-1], self.points[-1].at, self.counts, whole)


class RecordedRuns:
    """Reads earlier runs' values in one query, for all the checks in `wanted`."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.wanted: set[str] = set()
        self._read: set[str] = set()
        self._found: dict[tuple[str, str | None], list[PastValue]] = defaultdict(list)

    def series(
        self, scope: Scope, value: float, rows: int | None, *, counts: bool, age: bool
    ) -> Series:
        now, zone = self.context.now, self.context.timezone
        if unread := (self.wanted | {scope.check_name}) - self._read:
            for past in past_values(self.context.store, unread, now):
                if isfinite(past.value):
                    self._found[past.check_name, past.group_value].append(past)
            self._read |= unread
        # An unchanged value counts once a day, or once an hour if the clock alone can move it.
        grain = "%F %H" if age or (scope.windowed and self.context.window) else "%F"
        tested = PastValue(now, scope.check_name, scope.group, value, rows)
        kept: list[PastValue] = []
        for past in (*self._found[scope.check_name, scope.group], tested):
            if not (kept and _is_repeat(kept[-1], past, age, grain, zone)):
                kept.append(past)
        points = [Point(on_clock(past.evaluated_at, zone), past.value) for past in kept]
        points[-1] = Point(points[-1].at, value)
        return Series(points[-LONGEST_HISTORY:], counts, age)


def recorded_runs(context: Context) -> RecordedRuns:
    runs: RecordedRuns = context.memo.setdefault(RecordedRuns, RecordedRuns(context))
    return runs


def _is_repeat(first: PastValue, later: PastValue, age: bool, grain: str, zone: str) -> bool:
    passed = later.evaluated_at - first.evaluated_at
    if age:
        same = isclose(first.value + passed.total_seconds(), later.value, abs_tol=1)
    else:
        same = isclose(first.value, later.value, rel_tol=1e-12)  # Sums of floats vary by order.
    if not same or first.row_count != later.row_count:
        return False
    periods = {on_clock(value.evaluated_at, zone).strftime(grain) for value in (first, later)}
    return passed < _RERUN or len(periods) == 1


LOOK_BACK: dict[Period, int] = {"hour": 5 * 168, "day": 16 * 7, "week": 52}


def edges(per: Period, now: datetime, timezone: str) -> list[datetime]:
    """Return the starts of the recent periods, then the end of the last complete one, in UTC."""
    local, back = on_clock(now, timezone), range(LOOK_BACK[per] + 1, -1, -1)
    if per == "hour":
        end = now - (local - local.replace(minute=0, second=0, microsecond=0))
        return [end - timedelta(hours=hours) for hours in back]
    day = local.date() - timedelta(days=local.weekday() if per == "week" else 0)
    length = timedelta(days=7 if per == "week" else 1)
    starts = (datetime.combine(day - n * length, time(), ZoneInfo(timezone)) for n in back)
    return [start.astimezone(UTC).replace(tzinfo=None) for start in starts]
