"""What each check last found, a few of the rows that fail it, and a chart of its values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import isfinite
from typing import NamedTuple, cast

from dq_pipeline.checks.anomaly import Point
from dq_pipeline.checks.base import Check
from dq_pipeline.checks.evaluate import with_examples
from dq_pipeline.checks.history import HISTORY, Evaluation, hidden_since
from dq_pipeline.checks.limits import Anomaly, Bounds, Format, figure, percent
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import NEEDS_ATTENTION, Examples, Result, Status
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.sensitive import WITHHELD, may_show
from dq_pipeline.checks.series import Series, on_clock
from dq_pipeline.checks.value_rules import NotNull
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.report.charts import Band, Chart, line_chart
from dq_pipeline.run.absences import ABSENT
from dq_pipeline.run.builders import checker_of
from dq_pipeline.run.session import Session
from dq_pipeline.sources.partitions import EARLIER
from dq_pipeline.state.records import Stage
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.sql import column, sql

_UNPASSED = ("error", "fail", "warn")
_COLUMNS_SHOWN = 8
_ORIGIN = {"_unparsed": "text of the line", "_file": "file", "_line": "line"}


@dataclass
class CheckStatus:
    """A check, with its latest results."""

    check: Check
    stage: Stage
    evaluations: list[Evaluation]
    """An evaluation for each partition and group, worst first."""
    examples: Examples | None = None

    @property
    def title(self) -> str:
        """The check's `description`, or else what it measures or expects."""
        check = self.check
        if check.description:
            return check.description
        if isinstance(check, Measure):
            measured = check.label.replace("_", " ").capitalize()
            return f"{measured} of {check.subject}" if check.subject else measured
        return f"Rule for {check.describe()}" if check.subject else f"Rule: {check.describe()}"

    @property
    def heading(self) -> str:
        """What is wrong, in the words of its worst finding."""
        check, worst = self.check, self.worst
        of_column = f" in {check.subject}" if check.subject else ""
        if worst.status == "error":
            return f"{check.name} could not be checked"
        if ABSENT in worst.message:
            return f"{worst.group_value} has no rows"
        if isinstance(check, Measure):
            measured = f"{check.label.replace('_', ' ')} of {check.subject or 'the table'}"
            return f"The {measured} is outside its limit"
        if isinstance(check, RowRule) and check.counted != RowRule.counted:
            wrong = "Missing values" if isinstance(check, NotNull) else check.counted
            return f"{wrong[0].upper()}{wrong[1:]}{of_column}"
        if isinstance(check, RowRule):
            return f"Rows{of_column} break the rule {check.name}"
        return worst.message.splitlines()[0].partition(". ")[0]

    @property
    def worst(self) -> Evaluation:
        return self.evaluations[0]

    @property
    def status(self) -> str:
        return self.worst.status if self.evaluations else "not run"

    @property
    def unpassed(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.status in _UNPASSED]

    def read_examples(self, session: Session) -> None:
        self.examples = _example_rows(session, self)


def verdicts(pipeline: Pipeline, latest: Sequence[Evaluation]) -> list[CheckStatus]:
    """A verdict for each of the pipeline's checks, worst first."""
    by_check: dict[str, list[Evaluation]] = defaultdict(list)
    newest_first = sorted(latest, key=lambda evaluation: evaluation.partition or "", reverse=True)
    for evaluation in sorted(newest_first, key=_rank):
        by_check[evaluation.check_name].append(evaluation)
    found = [
        CheckStatus(check, stage, by_check[check.name])
        for stage, checks in pipeline.checks_by_stage.items()
        for check in checks
    ]
    return sorted(found, key=lambda verdict: (*NEEDS_ATTENTION, "not run").index(verdict.status))


def without_hidden_cells(session: Session, latest: Sequence[Evaluation]) -> list[Evaluation]:
    """Evaluations from before a column became sensitive may quote it."""
    pipeline = session.pipeline
    if not pipeline.sensitive:
        return list(latest)
    since, names = hidden_since(session.store, pipeline.sensitive), pipeline.sensitive_names
    checks = {check.name: check for check in pipeline.all_checks}

    def shown(found: Evaluation) -> Evaluation:
        check = checks.get(found.check_name)
        is_safe = since and found.evaluated_at >= since
        if is_safe or not (check and may_show(check, found.message, names)):
            return found
        counts = f"failing rows: {found.failing_rows or 0:,} of {found.row_count or 0:,}"
        message = WITHHELD if found.failing_rows is None else counts
        return found._replace(message=message, value=None, group_value=found.delivery)

    return list(map(shown, latest))


def _example_rows(session: Session, verdict: CheckStatus) -> Examples | None:
    """Fetch failing rows of the worst partition and group, from the table as it is now."""
    check, worst = verdict.check, verdict.worst
    if not (isinstance(check, RowRule) and worst.failing_rows):
        return None
    part, group = worst.delivery or worst.group_value, worst.group_value
    if worst.delivery and group:
        group = group.removeprefix(f"{worst.delivery}, ")
    partitions = (worst.partition, worst.partition) if worst.partition else None
    then = replace(session, now=worst.evaluated_at, asked=partitions)
    try:
        scope = replace(checker_of(then).scope(verdict.stage, check, part), slice_key=None)
    except WarehouseUnavailable:
        raise
    except DqError:  # The table or file has gone since, so the verdict is shown without rows.
        return None
    types = scope.relation.columns
    wanted = [check.subject or "", *session.pipeline.key]
    leading = [*filter(None, (find_name(name, types) for name in wanted))]
    # `with_examples` reads only the first columns of a wide table.
    front = {name: types[name] for name in (*leading, *_ORIGIN) if name in types}
    scope = replace(scope, relation=replace(scope.relation, columns={**front, **types}))
    result = Result(cast(Status, worst.status), failing_rows=worst.failing_rows, group=group)
    examples = with_examples(check, scope, result).examples
    return _narrowed(examples, leading) if examples and examples.rows else None


def _rank(evaluation: Evaluation) -> tuple[int, float]:
    # One partition that is still under way must not make a check that passes look skipped.
    order = (*_UNPASSED, "pass", "measured", "skipped")
    return order.index(evaluation.status), -(evaluation.failing_rows or 0) / (
        evaluation.row_count or 1
    )


def _narrowed(examples: Examples, leading: Sequence[str]) -> Examples:
    """Keep the `leading` columns, a few more that have values, and where each row came from."""
    rows = [dict(zip(examples.columns, row, strict=True)) for row in examples.rows]
    filled = [name for name in examples.columns if any(row[name] is not None for row in rows)]
    others = [name for name in filled if not name.startswith("_")]
    kept = list(dict.fromkeys([*leading, *others]))[:_COLUMNS_SHOWN]
    kept += [name for name in filled if name in _ORIGIN]
    return examples._replace(
        columns=[_ORIGIN.get(name, name) for name in kept],
        rows=[[row.get(name) for name in kept] for row in rows],
    )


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
    for verdict in (verdict for verdict in verdicts if verdict.evaluations):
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
            (evaluation.group_value if unit == "delivery" else evaluation.partition)
            or f"{evaluation.evaluated_at:%Y-%m-%d %H:%M}"
            for evaluation in points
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
            statuses=[evaluation.status for evaluation in points],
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
    return [evaluation for evaluation in reversed(found) if isfinite(evaluation.value or 0)]


def _rule_plot(check: RowRule, points: Sequence[Evaluation]) -> _Plot:
    """Plot the share of failing rows, or their number if a limit is a number of rows."""
    allowed = check.tolerances.items()
    limits: list[tuple[str, str]] = [
        (status, f"above {allowance}") for status, allowance in allowed
    ]
    counts: list[tuple[str, float]] = [
        (s, allowance.amount) for s, allowance in allowed if not allowance.percent
    ]
    if any(level for _, level in counts):
        unit = f"Number of {check.counted}"
        return _Plot(unit, [evaluation.value or 0 for evaluation in points], figure, counts, limits)
    shares = [(evaluation.failing_rows or 0) / (evaluation.row_count or 1) for evaluation in points]
    levels: list[tuple[str, float]] = [
        (status, allowance.amount / 100) for status, allowance in allowed
    ]
    return _Plot("Share of rows that fail", shares, percent, levels, limits)


def _measure_plot(session: Session, check: Measure, points: Sequence[Evaluation]) -> _Plot:
    plot = _Plot(
        "Age" if check.is_age else "Value",
        [evaluation.value or 0 for evaluation in points],
        check.shown,
        [],
        [],
    )
    for status, limit in (("fail", check.fail), ("warn", check.warn)):
        if isinstance(limit, Bounds):
            ends = (end for end in (limit.above, limit.below) if end is not None)
            plot.levels.extend((status, float(end)) for end in ends)
            plot.limits.append((status, limit.describe(check.shown)))
        elif isinstance(limit, Anomaly):
            series = Series(
                [_point(session, evaluation) for evaluation in points], check.is_count, check.is_age
            )
            plot.limits.append((status, "outside the usual range (shaded, an estimate)"))
            plot = plot._replace(bands=series.bands(limit))
    return plot


def _point(session: Session, evaluation: Evaluation) -> Point:
    calendar = session.calendar
    if calendar and evaluation.partition in calendar.places:
        return Point(calendar.start_of(evaluation.partition), evaluation.value or 0)
    return Point(
        on_clock(evaluation.evaluated_at, session.pipeline.timezone), evaluation.value or 0
    )
