"""Each check as numbers with limits, derived from the trees that dq itself runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from sqlglot import exp

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.drift import Drift
from dq_pipeline.checks.freshness import Freshness
from dq_pipeline.checks.limits import Bounds
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.number_rules import Range
from dq_pipeline.checks.queries import aggregate
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.checks.value_rules import AcceptedValues
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.interop.cleaning import clean_columns
from dq_pipeline.interop.plan import ExportPlan, OfflineStore, Types
from dq_pipeline.interop.writing import NOW, SqlWriter
from dq_pipeline.state.records import Stage
from dq_pipeline.warehouse.sql import (
    ColumnType,
    Relation,
    Sql,
    all_of,
    any_of,
    cast,
    column,
    in_query,
    joined_key,
    select,
    sql,
)

_OF_TIMES = ("freshness", "not_future")
_OF_NUMBERS = (
    *("range", "non_negative", "non_zero", "no_outliers", "mape", "r_squared"),
    *("min", "max", "sum", "avg", "stddev", "median", "quantile"),
)
# These checks are told that the column is text, because they compare text without a cast.
_AS_STORED = ("unique", "accepted_values", "references", "distinct_count", "determined_by")


def with_assumed_types(plan: ExportPlan, check: Check, rows: Relation) -> Relation:
    columns = rows.columns
    if not (isinstance(columns, Types) and columns.unknown):
        return rows
    plan.note(
        "The columns' types are not known. Checks of numbers and of times take them to be stored "
        "as such. Export again once the table exists; on a cloud target, with --connect."
    )
    assumed: dict[str, ColumnType] = dict.fromkeys(columns.unknown, _type_for(check))
    for name in filter(None, (find_name(group, assumed) for group in check.by)):
        assumed[name] = "other"
    window = plan.pipeline.window
    if time := window and find_name(window.time, assumed):
        assumed[time] = "timestamp"
    return replace(rows, columns=dict(columns.items()) | assumed)


def _type_for(check: Check) -> ColumnType:
    if check.kind in _OF_TIMES or (isinstance(check, Range) and check.is_of_times):
        return "timestamp"
    if check.kind in _OF_NUMBERS:
        return "decimal"
    return "text" if check.kind in _AS_STORED else "other"


# These measures compute their verdict in Python. Exports redo it in SQL, for these options only.
_REDONE_IN_SQL = {"row_count": set(), "freshness": {"ignore_future"}, "sql": {"query"}}
_NEVER = 10**12
"""The age of a column in which no time has passed."""


@dataclass(frozen=True)
class Metric:
    """One number that SQL computes for a check, with the limits on that number."""

    check: Check
    scope: Scope
    unit: Literal["count", "percent", "value"]
    value: Sql
    """An aggregate, or a whole query. NULL where `dq check` says `skipped`."""
    limits: Mapping[str, Bounds]
    """By status: `warn` or `fail`."""

    @property
    def columns(self) -> list[str]:
        """The columns that the metric reads, or else the table's first column."""
        trees = (self.value, *self.scope.groups)
        read = {cell.name.lower() for tree in trees for cell in tree.find_all(exp.Column)}
        present = list(self.scope.relation.columns)
        return [name for name in present if name.lower() in read] or present[:1]

    def query(self, *, grouped: bool = True) -> Sql:
        """A row for each group, with `dq_value` last."""
        if isinstance(self.value, exp.Query):
            return select({"dq_value": exp.Subquery(this=self.value.copy())}, sql("SELECT 1 AS n"))
        narrow = replace(self.scope.relation, columns=dict.fromkeys(self.columns, "other"))
        groups = self.scope.groups if grouped else []
        query = aggregate(narrow, groups, [self.value])
        names = [*(f"dq_group_{at + 1}" for at in range(len(groups))), "dq_value"]
        pairs = zip(query.expressions, names, strict=True)
        query.set("expressions", [exp.alias_(output.unalias(), name) for output, name in pairs])
        return query

    def failing_rows(self, status: str) -> Sql:
        """A row rule's failing rows, in the groups that are past this limit."""
        check, scope = self.check, self.scope
        assert isinstance(check, RowRule)
        conditions, violations = [scope.within(check.broken(scope))], self.violations(status)
        if scope.groups and self.limits[status].above:
            keys = joined_key(column(f"dq_group_{at + 1}") for at in range(len(scope.groups)))
            conditions.append(in_query(joined_key(scope.groups), select({"key": keys}, violations)))
        elif self.limits[status].above:
            conditions.append(exp.Exists(this=violations))
        return sql(
            "SELECT * FROM (SELECT *, $failing AS dq_failing FROM $rows AS t) AS q "
            "WHERE dq_failing",
            failing=all_of(conditions),
            rows=scope.relation.source,
        )

    def violations(self, status: str) -> exp.Select:
        """A row for each group that is past this limit."""
        limit, value = self.limits[status], column("dq_value")
        sides = {"$value > $at": limit.above, "$value < $at": limit.below}
        past = any_of(
            sql(side, value=value, at=number(at)) for side, at in sides.items() if at is not None
        )
        rows = exp.Select(expressions=[exp.Star()]).from_(self.query().subquery("q"))  # type: ignore[attr-defined]
        return rows.where(past)


def number(value: float | Decimal) -> Decimal | float:
    """The value as the type whose SQL literal is shortest and plainest."""
    if isinstance(value, Decimal):
        return value
    plain = Decimal(repr(value)).normalize()
    return plain if abs(plain.adjusted()) < 20 else value


def metrics(
    plan: ExportPlan, write: SqlWriter, clean_table: exp.Table, *, assume_types: bool = False
) -> Iterator[Metric]:
    """The metrics of every check that SQL alone can judge. Other checks are listed as left out.

    `assume_types` is for a platform that needs no column's type declared.
    """
    pipeline = plan.pipeline
    source = pipeline.source.table and plan.named_table(pipeline.source.table)
    tables: dict[Stage, Relation] = {}
    if source:
        tables["raw"] = replace(source, columns=plan.source_columns)
    if pipeline.publishes:
        tables["clean"] = Relation(pipeline.name, clean_table, clean_columns(plan))

    def raw() -> Relation:
        if "raw" not in tables:
            raise DqError("only dq knows which raw rows are current")
        return tables["raw"]

    context = Context(
        OfflineStore(plan, write.engine),
        NOW,
        pipeline.dialect,
        pipeline.timezone,
        pipeline.window,
        plan.references,
        raw,
    )
    for stage, checks in pipeline.checks_by_stage.items():
        for check in checks:
            check_metrics: list[Metric] = []
            with plan.or_leave_out(check.name):
                if not isinstance(check, RowRule | Measure):
                    raise DqError("it needs what dq records of its own runs")
                if check.per == "delivery" or isinstance(check, Drift):
                    raise DqError("it needs what dq records of each delivery or period")
                if isinstance(check, Freshness) and check.business_hours:
                    raise DqError("only dq counts business hours")
                if pipeline.unit_of(check) == "partition":
                    plan.leave_out("partitions", "the checks judge the whole table")
                if stage not in ("raw", "clean"):
                    raise DqError("it checks the published rows, which only dq builds")
                rows = raw() if stage == "raw" else tables[stage]
                scope = check.scope(
                    context, with_assumed_types(plan, check, rows) if assume_types else rows
                )
                check_metrics = _of_check(plan, check, scope)
            if check_metrics and (check.block or check.quarantines):
                option = "block" if check.block else "quarantine"
                plan.leave_out(f"{check.name}.{option}", "the check reports, and stops nothing")
            yield from check_metrics


def _of_check(plan: ExportPlan, check: RowRule | Measure, scope: Scope) -> list[Metric]:
    if isinstance(check, RowRule):
        if isinstance(check, AcceptedValues) and not (
            check.values or check.subject in plan.references
        ):
            raise DqError("its values could not be read")
        return _of_rule(check, scope)
    limits = {}
    for status, limit in {"fail": check.fail, "warn": check.warn}.items():
        if isinstance(limit, Bounds):
            limits[status] = limit
        elif limit is not None:
            plan.leave_out(f"{check.name}.{status}", "this limit needs the check's history")
    return [Metric(check, scope, "value", _measured(check, scope), limits)]


def _of_rule(check: RowRule, scope: Scope) -> list[Metric]:
    figures = check.figures(scope)
    failing, rows = figures["failing"], figures["rows"]
    share = sql("$failing * 100 / NULLIF($rows, 0)", failing=failing, rows=rows)
    # For `unique`, a count is of repeated values, and a percentage of all rows involved.
    count = sql("COALESCE($count, 0)", count=figures.get("count", failing))
    check_metrics = []
    for percent in (False, True):
        limits: dict[str, Bounds] = {
            status: Bounds.model_construct(above=float(allowed.amount), below=None)
            for status, allowed in check.tolerances.items()
            if allowed.percent == percent
        }
        if limits and percent:
            check_metrics.append(Metric(check, scope, "percent", share, limits))
        elif limits:
            check_metrics.append(Metric(check, scope, "count", count, limits))
    return check_metrics


def _measured(check: Measure, scope: Scope) -> Sql:
    if type(check).conclude is not Measure.conclude:
        if check.kind not in _REDONE_IN_SQL or (check.kind == "freshness" and not check.subject):
            raise DqError("it is not computed from the table's rows alone")
        if unsupported := sorted(
            check.model_fields_set - set(Measure.model_fields) - _REDONE_IN_SQL[check.kind]
        ):
            raise DqError(f"only dq can evaluate `{unsupported[0]}`")
    value = check.measure(scope)
    if check.kind == "freshness":
        age = sql("dq_seconds($latest, $now)", latest=value, now=NOW)
        return _if_grouped_rows(scope, sql("COALESCE($age, $never)", age=age, never=_NEVER))
    if check.kind == "row_count":
        return _if_grouped_rows(scope, sql("COALESCE($count, 0)", count=value))
    return value if isinstance(value, exp.Query) else _if_rows(scope, cast(value, "float"))


def _if_grouped_rows(scope: Scope, value: Sql) -> Sql:
    """An empty table is judged, but a group that the filter empties is not."""
    return _if_rows(scope, value) if scope.by else value


def _if_rows(scope: Scope, value: Sql) -> Sql:
    return sql("CASE WHEN $rows > 0 THEN $value END", rows=scope.count(), value=value)
