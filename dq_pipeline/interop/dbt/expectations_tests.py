"""The common tests of dbt-expectations: https://github.com/metaplane/dbt-expectations"""

from dataclasses import replace
from typing import Literal

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.interop.dbt.translation import (
    Limit,
    Read,
    Scalar,
    Translation,
    accepted_values,
    not_null,
    translates,
)
from dq_pipeline.interop.dbt.utils_tests import Names, row_surplus
from dq_pipeline.interop.imports import repeats, results_counted
from dq_pipeline.warehouse.sql import Sql, any_of, column, sql

_PREFIX = "dbt_expectations.expect_"
_AGGREGATES = {
    "column_min_to_be_between": "MIN($value)",
    "column_max_to_be_between": "MAX($value)",
    "column_mean_to_be_between": "AVG($value)",
    "column_sum_to_be_between": "SUM($value)",
    "column_stdev_to_be_between": "STDDEV($value)",
    "column_unique_value_count_to_be_between": "COUNT(DISTINCT $value)",
    "table_row_count_to_be_between": "COUNT(*)",
}
# On PostgreSQL the package counts NULL as no match. Elsewhere NULL passes.
_REGEX_SEARCHES = {
    "duckdb": "REGEXP_MATCHES({value}, '{regex}')",
    "postgres": "COALESCE(({value}) ~ '{regex}', FALSE)",
    "snowflake": "REGEXP_INSTR({value}, {raw}) > 0",
    "bigquery": "REGEXP_CONTAINS({value}, {raw})",
}


def _is_negated(read: Read) -> bool:
    return "_not_" in _kind(read)


def _kind(read: Read) -> str:
    assert read.test.test_metadata
    return read.test.test_metadata.name.removeprefix("expect_")


@translates(f"{_PREFIX}column_values_to_not_be_null")
def not_be_null(read: Read, column_name: str, row_condition: str | None = None) -> Translation:
    return not_null(read, column_name).filtered_by(row_condition)


@translates(f"{_PREFIX}column_values_to_be_null")
def be_null(read: Read, column_name: str, row_condition: str | None = None) -> Translation:
    value = read.column(column_name)
    return read.holds(sql("$value IS NULL", value=value), value).filtered_by(row_condition)


@translates(f"{_PREFIX}column_values_to_be_unique")
def be_unique(read: Read, column_name: str, row_condition: str | None = None) -> Translation:
    return read.unique([read.column(column_name)], ignore_null=True).filtered_by(row_condition)


@translates(f"{_PREFIX}compound_columns_to_be_unique")
def be_unique_together(
    read: Read,
    column_list: Names,
    quote_columns: bool = False,
    ignore_row_if: Literal["all_values_are_missing", "any_value_is_missing"] | None = None,
    row_condition: str | None = None,
) -> Translation:
    keys = [column(name) if quote_columns else read.column(name) for name in column_list]
    if ignore_row_if == "any_value_is_missing":
        return read.unique(keys, ignore_null=True).filtered_by(row_condition)
    has_a_value = any_of(sql("$key IS NOT NULL", key=key) for key in keys)
    check = read.unique(keys, ignore_null=False).check
    check = check and check.with_options(where=read.text(has_a_value))
    return Translation(results_counted(repeats(keys, has_a_value)), check, where=row_condition)


@translates(f"{_PREFIX}column_values_to_be_between", f"{_PREFIX}column_value_lengths_to_be_between")
def be_between(
    read: Read,
    column_name: str,
    min_value: Limit = None,
    max_value: Limit = None,
    row_condition: str | None = None,
    strictly: bool = False,
) -> Translation:
    value = read.column(column_name)
    if "lengths" not in _kind(read):
        return read.in_range(value, min_value, max_value, strictly).filtered_by(row_condition)
    fits = read.within(sql("LENGTH($value)", value=value), min_value, max_value, strictly)
    return read.holds(fits, value).filtered_by(row_condition)


@translates(f"{_PREFIX}column_value_lengths_to_equal")
def lengths_equal(
    read: Read, column_name: str, value: int, row_condition: str | None = None
) -> Translation:
    text = read.column(column_name)
    return read.holds(sql("LENGTH($text) = $n", text=text, n=value), text).filtered_by(
        row_condition
    )


@translates(f"{_PREFIX}column_values_to_be_in_set", f"{_PREFIX}column_values_to_not_be_in_set")
def be_in_set(
    read: Read,
    column_name: str,
    value_set: list[Scalar | None],
    quote_values: bool = True,
    row_condition: str | None = None,
) -> Translation:
    value, values = read.column(column_name), read.values(value_set, quote_values)
    listed = sql("$value IN ($values)", value=value, values=values)
    if _is_negated(read):
        return read.holds(sql("NOT $listed", listed=listed), value).filtered_by(row_condition)
    # Unlike dbt's `accepted_values`, it counts rows, and NULL fails.
    meaning = read.holds(sql("COALESCE($listed, FALSE)", listed=listed), value)
    check = accepted_values(read, column_name, value_set, quote_values).check
    if check and check.kind == "accepted_values":
        meaning = replace(
            meaning, check=check._replace(options={"values": check.options["values"]})
        )
    return meaning.filtered_by(row_condition)


@translates(f"{_PREFIX}column_values_to_match_regex", f"{_PREFIX}column_values_to_not_match_regex")
def match_regex(
    read: Read,
    column_name: str,
    regex: str,
    row_condition: str | None = None,
    is_raw: bool = False,
    flags: Literal[""] = "",
) -> Translation:
    if read.dbt_dialect not in _REGEX_SEARCHES:
        raise DqError(f"dq does not know the regular expressions of {read.dbt_dialect}")
    raw = f"$${regex}$$" if read.dbt_dialect == "snowflake" else f"r'{regex}'"
    written = _REGEX_SEARCHES[read.dbt_dialect].format(
        value=column_name, regex=regex, raw=raw if is_raw else f"'{regex}'"
    )
    return _match_test(read, read.expression(written), column_name).filtered_by(row_condition)


@translates(
    f"{_PREFIX}column_values_to_match_like_pattern",
    f"{_PREFIX}column_values_to_not_match_like_pattern",
)
def match_like(
    read: Read, column_name: str, like_pattern: str, row_condition: str | None = None
) -> Translation:
    [pattern] = read.values([like_pattern], quoted=True)
    found = sql("$value LIKE $pattern", value=read.column(column_name), pattern=pattern)
    return _match_test(read, found, column_name).filtered_by(row_condition)


def _match_test(read: Read, found: Sql, column_name: str) -> Translation:
    passes = sql("NOT $found", found=found) if _is_negated(read) else found
    return read.holds(passes, read.column(column_name))


@translates(f"{_PREFIX}column_pair_values_A_to_be_greater_than_B")
def greater_than(
    read: Read,
    column_A: str,
    column_B: str,
    or_equal: bool = False,
    row_condition: str | None = None,
) -> Translation:
    a, b = read.column(column_A), read.column(column_B)
    return read.holds(sql("$a >= $b" if or_equal else "$a > $b", a=a, b=b)).filtered_by(
        row_condition
    )


@translates(f"{_PREFIX}column_pair_values_to_be_equal")
def be_equal(
    read: Read, column_A: str, column_B: str, row_condition: str | None = None
) -> Translation:
    equal = sql("$a = $b", a=read.column(column_A), b=read.column(column_B))
    return read.holds(equal).filtered_by(row_condition)


@translates(*(_PREFIX + kind for kind in _AGGREGATES))
def aggregate_between(
    read: Read,
    column_name: str | None = None,
    min_value: Limit = None,
    max_value: Limit = None,
    group_by: list[str] | None = None,
    row_condition: str | None = None,
    strictly: bool = False,
) -> Translation:
    if not column_name and _kind(read).startswith("column"):
        raise DqError("it names no column")
    value = sql(
        _AGGREGATES[_kind(read)], value=read.column(column_name) if column_name else exp.null()
    )
    return read.measured(value, min_value, max_value, strictly, group_by).filtered_by(row_condition)


@translates(f"{_PREFIX}table_row_count_to_equal")
def row_count_equal(
    read: Read, value: int, group_by: list[str] | None = None, row_condition: str | None = None
) -> Translation:
    return read.measured(sql("COUNT(*)"), value, value, False, group_by).filtered_by(row_condition)


@translates(f"{_PREFIX}table_row_count_to_equal_other_table")
def row_count_equal_other(
    read: Read,
    compare_model: str,
    row_condition: str | None = None,
    compare_row_condition: str | None = None,
) -> Translation:
    surplus = row_surplus(read, compare_model, compare_row_condition or row_condition)
    return read.measured(surplus, 0, 0, False, None).filtered_by(row_condition)
