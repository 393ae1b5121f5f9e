"""Measures of a table as a whole: its rows, its size and its columns."""

from bisect import bisect_left
from dataclasses import replace
from datetime import datetime
from typing import Any, Self

from pydantic import model_validator
from sqlglot import exp

from dq_pipeline.checks.anomaly import SHORTEST_HISTORY, Point
from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.limits import Number, byte_size, figure
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.queries import aggregate, lifted
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Context, Scope, Since
from dq_pipeline.checks.series import Series, edges, on_clock
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.settings import Text
from dq_pipeline.warehouse.sql import Relation, Sql, bucket, column, select, sql
from dq_pipeline.warehouse.value_sql import rows_before

_HOURS_NEEDED = 48


class RowCount(Measure, name="row_count"):
    """The number of rows."""

    time: Text | None = None
    """With `per: hour`, `day` or `week`: the column that holds each row's time. The last complete
    period is counted, even if it is empty, and the `window` does not apply. Periods follow the
    pipeline's `timezone`, and weeks start on Monday."""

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
        if first is not None and first > starts[0] and scope.group in self._older_groups(scope):
            first = starts[0]
        # The history starts after the first row's period, which may be partial.
        if first is not None and (since := bisect_left(starts, first)) < len(starts):
            counts, zone = self._counts(scope), scope.context.timezone
            history = [
                Point(on_clock(starts[at], zone), float(counts.get((scope.group, at), 0)))
                for at in range(since, len(starts))
            ]
        needed = _HOURS_NEEDED if self.period == "hour" else SHORTEST_HISTORY
        return Series([*history, tested], counts=True, needed=needed)

    def _older_groups(self, scope: Scope) -> set[str | None]:
        """The groups that have rows among those which the scope skips."""
        if not scope.since or scope.scanned is scope.relation:
            return set()
        memo, key = scope.context.memo, (self.name, "older", scope.relation.source)
        if key not in memo:
            older = rows_before(scope.relation, *scope.since, scope.context.timezone)
            rows = scope.context.store.warehouse.rows(
                aggregate(older, scope.groups, [scope.count()])
            )
            memo[key] = {_label(group) for *group, count in rows if count}
        groups: set[str | None] = memo[key]
        return groups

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
    """The bytes that the table takes, as the engine counts them.

    That is `BYTES` on Snowflake; logical bytes with the streaming buffer on BigQuery; whole blocks,
    of 256 KiB by default, on DuckDB; and the table with its partitions but no indexes on
    PostgreSQL. For files it measures dq's table of that stage. A view or a query has no size.
    """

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
    """The source's columns added, dropped or retyped. It fails on any, until `dq accept`.

    The first run records the baseline. The check runs at stage `raw`, so `block: true` stops the
    clean step. For files it compares the header of every current file loaded since the baseline; a
    changed type shows in `<column>_type` instead.
    """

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
