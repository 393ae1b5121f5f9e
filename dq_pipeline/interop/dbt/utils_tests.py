"""The generic tests of dbt-utils: https://github.com/dbt-labs/dbt-utils#generic-tests"""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field
from sqlglot import exp

from dq_pipeline.interop.dbt.translation import (
    Limit,
    Read,
    Scalar,
    Translation,
    age_in_seconds,
    by_distinct_value,
    name_of,
    translates,
)
from dq_pipeline.interop.imports import Entry, results_counted, table_tree
from dq_pipeline.warehouse.sql import Sql, cast, column, sql

Names = Annotated[list[str], Field(min_length=1)]
DatePart = Literal["second", "minute", "hour", "day", "week", "month", "year"]


@translates("dbt_utils.expression_is_true")
def expression_is_true(
    read: Read, expression: Scalar, column_name: str | None = None, condition: str | None = None
) -> Translation:
    whole = read.expression(f"{column_name or ''} {expression}")
    return read.holds(whole, read.column(column_name) if column_name else None).filtered_by(
        condition
    )


@translates("dbt_utils.accepted_range")
def accepted_range(
    read: Read,
    column_name: str,
    min_value: Limit = None,
    max_value: Limit = None,
    inclusive: bool = True,
) -> Translation:
    return read.in_range(read.column(column_name), min_value, max_value, not inclusive)


@translates("dbt_utils.not_accepted_values")
def not_accepted_values(
    read: Read, column_name: str, values: list[Scalar | None], quote: bool = True
) -> Translation:
    value = read.column(column_name)
    unlisted = sql("$value NOT IN ($values)", value=value, values=read.values(values, quote))
    return by_distinct_value(read, value, unlisted)


@translates("dbt_utils.not_empty_string")
def not_empty_string(read: Read, column_name: str, trim_whitespace: bool = True) -> Translation:
    value = read.column(column_name)
    condition = "TRIM($value) <> ''" if trim_whitespace else "$value <> ''"
    return read.holds(sql(condition, value=value), value)


@translates("dbt_utils.unique_combination_of_columns")
def unique_combination_of_columns(
    read: Read,
    combination_of_columns: Names,
    quote_columns: bool = False,
    column_name: str | None = None,
) -> Translation:
    keys = [column(key) if quote_columns else read.column(key) for key in combination_of_columns]
    return read.unique(keys, ignore_null=False)


@translates("dbt_utils.at_least_one")
def at_least_one(
    read: Read, column_name: str, group_by_columns: list[str] | None = None
) -> Translation:
    values = sql("COUNT($value)", value=read.column(column_name))
    return read.measured(values, 1, None, False, group_by_columns)


@translates("dbt_utils.not_constant")
def not_constant(
    read: Read, column_name: str, group_by_columns: list[str] | None = None
) -> Translation:
    constant = sql("COUNT(DISTINCT $value) = 1", value=read.column(column_name))
    return read.groups_where(constant, group_by_columns)


@translates("dbt_utils.not_null_proportion")
def not_null_proportion(
    read: Read,
    column_name: str,
    at_least: float,
    at_most: float = 1,
    group_by_columns: list[str] | None = None,
) -> Translation:
    share = sql("COUNT($value) / NULLIF(COUNT(*), 0)", value=read.column(column_name))
    return read.measured(share, at_least, at_most, False, group_by_columns)


@translates("dbt_utils.recency")
def recency(
    read: Read,
    field: str,
    datepart: DatePart,
    interval: int,
    ignore_time_component: bool = False,
    group_by_columns: list[str] | None = None,
    column_name: str | None = None,
) -> Translation:
    time = read.column(field)
    span = exp.Interval(this=exp.Literal.string(interval), unit=exp.var(datepart.upper()))
    kind: Literal["date", "timestamp"] = "date" if ignore_time_component else "timestamp"
    since = cast(sql("CURRENT_TIMESTAMP - $span", span=span), kind)
    # Before version 1.4 of the package, a table or group with no time passes.
    needs_a_time = "is null" in read.manifest.macro_of(read.test)
    stale = sql(
        "COALESCE(MAX($time) < $since, $no_time)",
        time=cast(time, kind),
        since=since,
        no_time=needs_a_time,
    )
    meaning = read.groups_where(stale, group_by_columns)
    is_plain_age = datepart not in ("month", "year") and interval > 0 and not ignore_time_component
    if group_by_columns or not (is_plain_age and name_of(time)):
        return meaning
    if needs_a_time:
        check = Entry("freshness", time.name, {"ignore_future": False})
    else:
        query = sql("SELECT $age FROM this", age=age_in_seconds(time))
        check = Entry("sql", None, {"query": read.text(query)})
    return replace(meaning, check=check, bounds={"above": f"{interval}{datepart[0]}"})


def row_surplus(read: Read, other: str, among: str | None = None) -> Sql:
    """How many more rows `this` has than the other table."""
    theirs = sql("SELECT COUNT(*) FROM $table", table=table_tree(read.table(other)))
    assert isinstance(theirs, exp.Select)
    return sql("COUNT(*) - $theirs", theirs=theirs.where(read.expression(among) if among else None))


def _grouped_surplus(read: Read, other: str) -> Sql:
    """`row_surplus`, or NULL where the installed test passes because a table is empty."""
    surplus = row_surplus(read, other)
    # The versions with this `fail_calc` count by group, and an empty table has no group.
    if not read.test.config.fail_calc.lower().startswith("sum(coalesce("):
        return surplus
    return sql("CASE WHEN COUNT(*) NOT IN (0, $surplus) THEN $surplus END", surplus=surplus)


@translates("dbt_utils.equal_rowcount")
def equal_rowcount(read: Read, compare_model: str) -> Translation:
    surplus = _grouped_surplus(read, compare_model)
    return Translation(sql("SELECT ABS($surplus) FROM this", surplus=surplus))


@translates("dbt_utils.fewer_rows_than")
def fewer_rows_than(read: Read, compare_model: str) -> Translation:
    query = """SELECT CASE WHEN n < 0 THEN 0 WHEN n = 0 THEN 1 ELSE n END
        FROM (SELECT $surplus AS n FROM this) AS surplus"""
    return Translation(sql(query, surplus=_grouped_surplus(read, compare_model)))


@translates("dbt_utils.equality")
def equality(read: Read, compare_model: str, compare_columns: Names) -> Translation:
    columns = [read.column(name) for name in compare_columns]
    ours = sql("SELECT $columns FROM this", columns=columns)
    table = table_tree(read.table(compare_model))
    theirs = sql("SELECT $columns FROM $table", columns=columns, table=table)
    extra, missing = (
        results_counted(exp.except_(a, b)) for a, b in ((ours, theirs), (theirs, ours))
    )
    # The package adds the difference between the two counts to their sum.
    return Translation(sql("SELECT 2 * GREATEST($extra, $missing)", extra=extra, missing=missing))


@translates("dbt_utils.sequential_values")
def sequential_values(
    read: Read, column_name: str, interval: int = 1, group_by_columns: list[str] | None = None
) -> Translation:
    value = read.column(column_name)
    groups = [read.column(name) for name in group_by_columns or ()]
    previous = _over(sql("LAG($value)", value=value), groups, value)
    gap = sql("$value <> $previous + $step", value=value, previous=previous, step=interval)
    return _rows_flagged(gap)


@translates("dbt_utils.mutually_exclusive_ranges")
def mutually_exclusive_ranges(
    read: Read,
    lower_bound_column: str,
    upper_bound_column: str,
    partition_by: str | None = None,
    gaps: Literal["allowed", "not_allowed", "required"] = "allowed",
    zero_length_range_allowed: bool = False,
) -> Translation:
    low, high = read.column(lower_bound_column), read.column(upper_bound_column)
    # `partition_by` may list several expressions, which parse as a function's arguments.
    groups = read.expression(f"listed({partition_by or ''})").expressions
    fits = {"allowed": "<=", "not_allowed": "=", "required": "<"}[gaps]
    ordered = "<=" if zero_length_range_allowed else "<"
    bad = sql(
        f"NOT (COALESCE($low {ordered} $high, FALSE) "
        f"AND COALESCE($high {fits} $next, $after IS NULL))",
        low=low,
        high=high,
        next=_over(sql("LEAD($low)", low=low), groups, low, high),
        after=_over(sql("LEAD(1)"), groups, low, high),
    )
    return _rows_flagged(bad)


def _over(function: Sql, groups: list[Sql], *order: Sql) -> Sql:
    ordering = exp.Order(expressions=[exp.Ordered(this=key.copy()) for key in order])
    return exp.Window(this=function, partition_by=[key.copy() for key in groups], order=ordering)


def _rows_flagged(failing: Sql) -> Translation:
    query = "SELECT COUNT(*) FROM (SELECT $failing AS failing FROM this) AS flagged WHERE failing"
    return Translation(sql(query, failing=failing))
