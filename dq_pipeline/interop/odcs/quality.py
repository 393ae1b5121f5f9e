"""A contract's quality rules and constraints as checks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from math import ceil, floor
from typing import Any

from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.yaml_text import present
from dq_pipeline.interop.imports import Entry, parsed, repeats, table_tree
from dq_pipeline.interop.odcs.contract import (
    ENGINE,
    NULL_COUNTS,
    Property,
    QualityRule,
    SchemaObject,
)
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import Sql, all_of, any_of, column, is_in, sql

PLACEHOLDER_IN_QUERY = re.compile(r"\$?\{(object|table|model|property|column|field)\}")
_OLDER_METRICS = {
    "nullCheck": "nullValues",
    "duplicateCount": "duplicateValues",
    "validValues": "invalidValues",
}
_OPERATORS = {
    "must_be": "$value = $at",
    "must_not_be": "$value <> $at",
    "must_be_greater_than": "$value > $at",
    "must_be_greater_or_equal_to": "$value >= $at",
    "must_be_less_than": "$value < $at",
    "must_be_less_or_equal_to": "$value <= $at",
    "must_be_between": "$value BETWEEN $at AND $end",
    "must_not_be_between": "$value NOT BETWEEN $at AND $end",
}


def anywhere(pattern: str) -> str:
    """A contract's pattern may match any part of the text, and dq's must match all of it."""
    is_anchored = re.fullmatch(r"\^([^|]*[^|\\]|\([^()]*\))\$", pattern)
    return pattern if is_anchored else rf"(.|\n)*({pattern})(.|\n)*"


@dataclass(frozen=True)
class RuleReader:
    """Reads the rules of one table, or of one of its columns."""

    table: SchemaObject
    subject: str | None
    dialect: str
    table_named: Callable[[str], str]

    def check(self, rule: QualityRule) -> Entry:
        if rule.type == "custom":
            return self._custom(rule)
        if rule.type == "sql" or rule.query:
            query = self._query(rule.query or "")
            is_count = isinstance(query, exp.Select) and isinstance(
                query.selects[0].unalias(), exp.Count
            )
            return self._measure(rule, query, is_count)
        if rule.type != "library":
            raise DqError(f"a rule of type `{rule.type}` has nothing to run")
        if unread := rule.arguments.unread:
            raise DqError(f"dq does not translate its argument `{unread[0]}`")
        if rule.unit not in ("rows", "percent"):
            raise DqError(f"dq does not know the unit `{rule.unit}`")
        metric = rule.metric or _OLDER_METRICS.get(rule.rule or "", rule.rule)
        if metric == "rowCount":
            bounds = _bounds(rule, is_count=True)
            counted = self._measure(rule, sql("SELECT COUNT(*) FROM this"), True)
            return Entry("row_count", None, {_status(rule): bounds}) if bounds else counted
        if metric == "duplicateValues":
            return self._duplicates(rule)
        failing, check = self._failing(metric, rule)
        count = sql("COUNT(CASE WHEN $failing THEN 1 END)", failing=failing)
        if rule.unit == "percent":
            count = sql("$count * 100.0 / NULLIF(COUNT(*), 0)", count=count)
        return self._row_rule(rule, check, sql("SELECT $count FROM this", count=count))

    def _failing(self, metric: str | None, rule: QualityRule) -> tuple[Sql, Entry]:
        """The condition on a row that the metric counts, and the row rule that counts it too."""
        if metric not in ("nullValues", "missingValues", "invalidValues"):
            raise DqError(
                f"dq does not know the metric `{metric}`" if metric else "it has no `metric`"
            )
        if not self.subject:
            raise DqError(f"`{metric}` belongs on a property")
        value, arguments = column(self.subject), rule.arguments
        is_null, text = sql("$value IS NULL", value=value), sql("CAST($value AS TEXT)", value=value)
        if metric == "nullValues":
            return is_null, Entry("not_null", self.subject)
        if metric == "missingValues":
            ways = [is_null] if None in arguments.missing_values else []
            failing = any_of([*ways, _is_listed(text, arguments.missing_values)])
            return failing, self._holds_not(failing)
        valid, pattern = arguments.valid_values or rule.valid_values, arguments.pattern
        tests = [_is_listed(text, valid)] if valid else []
        tests += [sql("REGEXP_MATCHES($text, $regex)", text=text, regex=pattern)] if pattern else []
        if not tests:
            raise DqError("it has neither `validValues` nor `pattern` among its `arguments`")
        null_counts = rule.custom(NULL_COUNTS) == "true"
        template = "$null OR NOT $valid" if null_counts else "NOT $null AND NOT $valid"
        failing = sql(template, null=is_null, valid=all_of(tests))
        if len(tests) > 1:
            return failing, self._holds_not(failing)
        if pattern:
            check = Entry("pattern", self.subject, {"regex": anywhere(pattern)})
        else:
            check = Entry("accepted_values", self.subject, {"values": _texts(valid or [])})
        return failing, check.with_options(ignore_null=not null_counts or None)

    def _holds_not(self, failing: Sql) -> Entry:
        condition = sql("NOT $failing", failing=failing).sql(self.dialect)
        return Entry("holds", self.subject, {"condition": condition, "ignore_null": True})

    def _duplicates(self, rule: QualityRule) -> Entry:
        names = [self.table.column(name) for name in rule.arguments.properties]
        if not (names or self.subject):
            raise DqError("it names no `properties` among its `arguments`")
        keys = [column(name) for name in names or [self.subject or ""]]
        check = (
            Entry("unique", None, {"columns": names}) if names else Entry("unique", self.subject)
        )
        among = sql("TRUE")
        if rule.custom(NULL_COUNTS) != "true":
            check = check.with_options(ignore_null=True)
            among = all_of(sql("$key IS NOT NULL", key=key) for key in keys)
        share = "COALESCE(SUM(copies), 0) * 100.0 / NULLIF((SELECT COUNT(*) FROM this), 0)"
        value = share if rule.unit == "percent" else "COUNT(*)"
        query = sql(f"SELECT {value} FROM $repeats AS repeated", repeats=repeats(keys, among))
        return self._row_rule(rule, check, query)

    def _row_rule(self, rule: QualityRule, check: Entry, query: Sql) -> Entry:
        """`check` if the rule sets only an upper limit, or else a `sql` check of `query`."""
        is_count = rule.unit == "rows"
        bounds = _bounds(rule, is_count) or {}
        if bounds.get("above", -1) < 0 or bounds.get("below", 0) > 0:
            return self._measure(rule, query, is_count)
        tolerated = int(bounds["above"]) if is_count else f"{bounds['above']:f}%"
        return check.with_options(**{_status(rule): tolerated})

    def _measure(self, rule: QualityRule, query: Sql, is_count: bool) -> Entry:
        bounds = _bounds(rule, is_count)
        if bounds is None:
            verdict = "SELECT CASE WHEN $passes THEN 0 WHEN NOT $passes THEN 1 END"
            query, bounds = sql(verdict, passes=_passes(rule, query)), {"above": 0}
        return Entry("sql", self.subject, {"query": query.sql(self.dialect), _status(rule): bounds})

    def _query(self, text: str) -> Sql:
        def filled(found: re.Match[str]) -> str:
            if found[1] in ("object", "table", "model"):
                return "this"
            if not self.subject:
                raise DqError(f"{found[0]} needs a property, and the rule is on the table")
            return column(self.subject).sql(self.dialect)

        query = parsed(PLACEHOLDER_IN_QUERY.sub(filled, text), self.dialect, is_query=True)
        for found, written in user_sql.tables_in(query):
            if written != "this" and not found.db:
                name = self.table_named(written)
                table = table_tree("this" if name == self.table_named(self.table.name) else name)
                found.replace(exp.alias_(table, found.args.get("alias") or found.this, table=True))
        return query

    def _custom(self, rule: QualityRule) -> Entry:
        if rule.engine != ENGINE:
            raise DqError(f"only the engine `{rule.engine}` can run it")
        match rule.implementation:
            case {"check": str(kind), **options}:
                if options.get("per") == "delivery" or {"quarantine", "whole_table"} & {*options}:
                    raise DqError("it needs deliveries, partitions or a quarantine")
                return Entry(
                    kind, self.subject, {str(key): option for key, option in options.items()}
                )
        raise DqError("its `implementation` names no `check`")


def _status(rule: QualityRule) -> str:
    return "warn" if rule.severity.lower() in ("info", "warn", "warning") else "fail"


def _texts(values: list[str | None]) -> list[str]:
    return [value for value in values if value is not None]


def _is_listed(text: Sql, values: list[str | None]) -> Sql:
    return is_in(text, _texts(values)) if _texts(values) else exp.false()


def _operator(rule: QualityRule) -> tuple[str, Any]:
    given = [(name, getattr(rule, name)) for name in _OPERATORS if getattr(rule, name) is not None]
    if not given and rule.rule in _OLDER_METRICS:
        return "must_be", Decimal(0)
    if len(given) != 1:
        raise DqError("it needs exactly one operator, such as `mustBe`")
    return given[0]


def _passes(rule: QualityRule, query: Sql) -> Sql:
    name, limit = _operator(rule)
    at, end = limit if isinstance(limit, tuple) else (limit, None)
    at = at == "true" if isinstance(at, str) else at
    return sql(_OPERATORS[name], value=query, at=at, end=end)


def _bounds(rule: QualityRule, is_count: bool) -> dict[str, Any] | None:
    """The rule's operator as a measure's inclusive limits, or None if no limits match it."""
    low = high = None
    match _operator(rule):
        case "must_be", Decimal() as at:
            low = high = at
        case "must_be_between", (start, end):
            low, high = start, end
        case "must_be_greater_or_equal_to", at:
            low = at
        case "must_be_less_or_equal_to", at:
            high = at
        case "must_be_greater_than", at if is_count:
            low = floor(at) + 1
        case "must_be_less_than", at if is_count:
            high = ceil(at) - 1
    return present(below=low, above=high) or None


_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d{1,2})?")
_EXCLUSIVE = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_CONDITIONS = {
    "minimum": "$value >= $at",
    "maximum": "$value <= $at",
    "exclusiveMinimum": "$value > $at",
    "exclusiveMaximum": "$value < $at",
    "multipleOf": "CAST($value AS DECIMAL(38, 9)) % $at = 0",
}


def constraints_of(prop: Property) -> dict[str, Any]:
    """The options as version 3.1 writes them. In 3.0, `exclusiveMinimum` is true or false."""
    options = {
        key: value
        for key, value in prop.logical_type_options.items()
        if value not in (None, "false")
    }
    for switch, limit in _EXCLUSIVE.items():
        if options.get(switch) == "true" and limit in options:
            options[switch] = options.pop(limit)
    return options


def check_of_constraint(prop: Property, option: str, given: Any, dialect: str) -> Entry:
    """The check for one option. NULL passes it, because only `required` forbids NULL."""
    name, side = prop.stored_name, option[:3]
    if not isinstance(given, str) or option not in (
        *_CONDITIONS,
        "minLength",
        "maxLength",
        "pattern",
    ):
        raise DqError("dq has no check for it")
    if option == "pattern":
        check = Entry("pattern", name, {"regex": anywhere(given)})
    elif option.endswith("Length"):
        check = Entry("length", name, {side: given})
    elif option in _EXCLUSIVE.values() and prop.logical_type != "time":
        check = Entry("range", name, {side: given})
    else:
        at = Decimal(given) if _NUMBER.fullmatch(given) else given
        condition = sql(_CONDITIONS[option], value=column(name), at=at)
        check = Entry("holds", name, {"condition": condition.sql(dialect)})
    return check.with_options(ignore_null=True)
