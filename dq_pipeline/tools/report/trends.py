"""A chart of each check's recorded values, against its limits."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import isfinite
from typing import NamedTuple

from dq_pipeline.checks.anomaly import Point
from dq_pipeline.checks.formatting import Format, figure, percent
from dq_pipeline.checks.history import HISTORY, Evaluation
from dq_pipeline.checks.limits import Anomaly, Bounds
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.series import Series, on_clock
from dq_pipeline.config.names import find_name
from dq_pipeline.run.session import Session
from dq_pipeline.sources.partitions import EARLIER
from dq_pipeline.tools.charts import Band, Chart, line_chart
from dq_pipeline.tools.report.verdicts import CheckStatus
from dq_pipeline.warehouse.sql import column, sql

_CHARTS_SHOWN, _POINTS_SHOWN = 12, 120
_UNITS_OF_TIME = (60, 3_600, 86_400)
_WIDTH = 380
"""A chart this narrow has readable text on a phone."""


class Trend(NamedTuple):
    verdict: CheckStatus
    group: str | None
    caption: str
    """What the axes are."""
    limits: list[tuple[str, str]]
    """Each limit's status, and the limit in words."""
    chart: Chart


class _Plot(NamedTuple):
    unit: str
    values: list[float]
    shown: Format
    levels: list[tuple[str, float]]
    limits: list[tuple[str, str]]
    bands: Sequence[Band | None] = ()


def trends(session: Session, verdicts: Sequence[CheckStatus]) -> list[Trend]:
    return list(islice(_trends(session, verdicts), _CHARTS_SHOWN))


def _trends(session: Session, verdicts: Sequence[CheckStatus]) -> Iterator[Trend]:
    pipeline = session.pipeline
    for verdict in (one for one in verdicts if one.evaluations):
        check, unit = verdict.check, pipeline.unit_of(verdict.check)
        if not isinstance(check, RowRule | Measure) or (unit == "delivery" and check.by):
            continue
        if isinstance(check, Measure) and find_name(check.subject or "", pipeline.sensitive):
            continue  # A minimum or a maximum is someone's cell.
        group = None if unit == "delivery" else verdict.worst.group_value
        points = _history(session, check.name, unit, group)
        if len(points) < 2 or (isinstance(check, RowRule) and not any(p.value for p in points)):
            continue
        plot = (
            _rule_plot(check, points)
            if isinstance(check, RowRule)
            else _measure_plot(session, check, points)
        )
        labels = [
            (one.group_value if unit == "delivery" else one.partition)
            or f"{one.evaluated_at:%Y-%m-%d %H:%M}"
            for one in points
        ]
        every = pipeline.partitions.every if pipeline.partitions else ""
        step = {"table": "run", "delivery": "file", "partition": every}[unit]
        caption = f"{plot.unit}, in the last {len(points)} {step}s checked"
        chart = line_chart(
            f"{check.name}: {caption}",
            labels,
            plot.values,
            plot.bands,
            plot.shown,
            limits=plot.levels,
            statuses=[one.status for one in points],
            width=_WIDTH,
            units=_UNITS_OF_TIME if isinstance(check, Measure) and check.is_age else (),
        )
        yield Trend(verdict, group, caption, plot.limits, chart)


def _history(session: Session, check: str, unit: str, group: str | None) -> list[Evaluation]:
    """Oldest first: each run, each file as it arrived, or each partition as it was last seen."""
    time, partition, label = column("evaluated_at"), column("partition"), column("group_value")
    query = session.store.query(HISTORY).where(
        sql("check_name = $check AND $value IS NOT NULL", check=check, value=column("value"))
    )
    if unit == "delivery":
        # Later runs report a file's result again. Other figures mean that it was replaced.
        arrival = sql(
            """ROW_NUMBER() OVER (PARTITION BY group_value, row_count, CAST(value AS TEXT)
            ORDER BY evaluated_at) = 1"""
        )
        query = query.qualify(arrival).order_by(time.desc(), label.desc())
    else:
        query = query.where(sql("COALESCE(group_value, '') = $group", group=group or ""))
    if unit == "partition":
        last = "ROW_NUMBER() OVER (PARTITION BY $key ORDER BY evaluated_at DESC) = 1"
        query = query.where(sql("$key <> $earlier", key=partition, earlier=EARLIER))
        query = query.qualify(sql(last, key=partition)).order_by(partition.desc())
    if unit == "table":
        query = query.order_by(time.desc())
    found = session.store.read(HISTORY, query.limit(_POINTS_SHOWN))
    return [one for one in reversed(found) if isfinite(one.value or 0)]


def _rule_plot(check: RowRule, points: Sequence[Evaluation]) -> _Plot:
    """Plot the share of failing rows, or their number if a limit is a number of rows."""
    allowed = check.tolerances.items()
    limits: list[tuple[str, str]] = [(status, f"above {one}") for status, one in allowed]
    counts: list[tuple[str, float]] = [(s, one.amount) for s, one in allowed if not one.percent]
    if any(level for _, level in counts):
        unit = f"Number of {check.counted}"
        return _Plot(unit, [one.value or 0 for one in points], figure, counts, limits)
    shares = [(one.failing_rows or 0) / (one.row_count or 1) for one in points]
    levels: list[tuple[str, float]] = [(status, one.amount / 100) for status, one in allowed]
    return _Plot("Share of rows that fail", shares, percent, levels, limits)


def _measure_plot(session: Session, check: Measure, points: Sequence[Evaluation]) -> _Plot:
    plot = _Plot(
        "Age" if check.is_age else "Value", [one.value or 0 for one in points], check.shown, [], []
    )
    for status, limit in (("fail", check.fail), ("warn", check.warn)):
        if isinstance(limit, Bounds):
            ends = (end for end in (limit.above, limit.below) if end is not None)
            plot.levels.extend((status, float(end)) for end in ends)
            plot.limits.append((status, limit.describe(check.shown)))
        elif isinstance(limit, Anomaly):
            series = Series([_point(session, one) for one in points], check.is_count, check.is_age)
            plot.limits.append((status, "outside the usual range (shaded, an estimate)"))
            plot = plot._replace(bands=series.bands(limit))
    return plot


def _point(session: Session, one: Evaluation) -> Point:
    calendar = session.calendar
    if calendar and one.partition in calendar.places:
        return Point(calendar.start_of(one.partition), one.value or 0)
    return Point(on_clock(one.evaluated_at, session.pipeline.timezone), one.value or 0)
