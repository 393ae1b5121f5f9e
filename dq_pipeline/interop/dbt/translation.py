"""What a dbt test means: the shapes that most tests have, and dbt's own tests."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import ConfigDict, InstanceOf, validate_call
from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.yaml_text import present
from dq_pipeline.interop.dbt.manifest import Manifest, Node
from dq_pipeline.interop.imports import (
    Entry,
    parsed,
    repeats,
    results_counted,
    rows_counted,
    table_tree,
)
from dq_pipeline.warehouse.sql import Sql, all_of, column, sql

Scalar = bool | int | float | str
Limit = int | float | str | None

_REFERENCE = re.compile(r"\{\{-?\s*((?:ref|source)\s*\([^()]*\))\s*-?\}\}")
# dbt also renders an argument that is a bare call, such as `var('limit')`.
_JINJA = re.compile(r"\{[{%]|\A[\s']*(env_var|var|doc|ref|source)\s*\(\s*['\"]")


@dataclass(frozen=True)
class Translation:
    """A dbt test's meaning: its count of failures, and perhaps a check with the same verdict."""

    failures: Sql
    """A query over `this` for the number that dbt compares with `warn_if` and `error_if`."""
    check: Entry | None = None
    """A more informative check, which fails exactly when that number is not zero."""
    bounds: dict[str, Any] | None = None
    """The limits of `check`, if it is a measure."""
    counts_alike: bool = True
    """Whether `check`, if it is a row rule, counts that same number."""
    where: str | None = None
    """The filter among the test's own arguments."""

    def filtered_by(self, where: str | None) -> "Translation":
        return replace(self, where=where)


@dataclass(frozen=True)
class ArgumentReader:
    """Reads one test's arguments, which dbt pastes into its SQL as they are."""

    manifest: Manifest
    test: Node
    dbt_dialect: str
    dialect: str
    """The dialect of the pipeline file."""

    def expression(self, written: Scalar) -> Sql:
        return parsed(self.rendered(str(written)), self.dbt_dialect)

    def rendered(self, text: str) -> str:
        """The text with tables in place of `ref()` and `source()`. Other Jinja is refused."""
        text = _REFERENCE.sub(
            lambda call: table_tree(self.table(call[1])).sql(self.dbt_dialect), text
        )
        if jinja := _JINJA.search(text):
            shown = " ".join(text[jinja.start() :].split())[:80]
            raise DqError(f"`{shown}` has Jinja, which only dbt can render")
        return text

    def column(self, written: str) -> Sql:
        """A column or an expression. A bare word is a column, even if SQL has that keyword."""
        if not re.fullmatch(r"[^\W\d]\w*", written):
            return self.expression(written)
        return column(written.lower() if self.dbt_dialect == "postgres" else written)

    def values(self, values: Sequence[Scalar | None], quoted: bool) -> list[Sql]:
        if not values:
            raise DqError("its list of values is empty")
        return [self.expression(f"'{item}'" if quoted else str(item)) for item in values]

    def table(self, written: str) -> str:
        return self.manifest.table_of(self.manifest.resolve(written, self.test))

    def text(self, tree: Sql) -> str:
        return (tree.this if isinstance(tree, exp.Paren) else tree).sql(self.dialect)

    def within(self, value: Sql, low: Limit, high: Limit, strictly: bool = False) -> Sql:
        or_equal = "" if strictly else "="
        sides = {f"$value >{or_equal} $at": low, f"$value <{or_equal} $at": high}
        given = {side: self.expression(at) for side, at in sides.items() if at is not None}
        if not given:
            raise DqError("it has neither a minimum nor a maximum")
        return all_of(sql(side, value=value, at=at) for side, at in given.items())

    def holds(self, condition: Sql, subject: Sql | None = None) -> Translation:
        """A test that each row meets the condition. A row for which it is NULL passes."""
        options = {"condition": self.text(condition), "ignore_null": True}
        failing = sql("NOT $condition", condition=condition)
        return Translation(rows_counted(failing), Entry("holds", name_of(subject), options))

    def in_range(self, value: Sql, low: Limit, high: Limit, strictly: bool) -> Translation:
        meaning = self.holds(self.within(value, low, high, strictly), value)
        # With no upper limit, dbt lets NaN pass and `range` would not.
        if strictly or high is None or not (name_of(value) and _are_ordered_numbers(low, high)):
            return meaning
        limits = present(min=None if low is None else str(low), max=str(high), ignore_null=True)
        return replace(meaning, check=Entry("range", name_of(value), limits))

    def unique(self, keys: list[Sql], *, ignore_null: bool) -> Translation:
        complete = [sql("$key IS NOT NULL", key=key) for key in keys] if ignore_null else []
        failures = results_counted(repeats(keys, all_of(complete or [exp.true()])))
        names = [name_of(key) for key in keys]
        if not all(names):
            return Translation(failures)
        check = (
            Entry("unique", None, {"columns": names})
            if len(names) > 1
            else Entry("unique", names[0])
        )
        return Translation(failures, check.with_options(ignore_null=ignore_null or None))

    def groups_where(self, failing: Sql, groups: Sequence[str] | None) -> Translation:
        """A test that counts the groups whose aggregates meet `failing`, or the whole table."""
        query = sql("SELECT COUNT(*) AS n FROM this HAVING $failing", failing=failing)
        assert isinstance(query, exp.Select)
        return Translation(results_counted(query.group_by(*map(self.column, groups or ()))))

    def measured(
        self, value: Sql, low: Limit, high: Limit, strictly: bool, groups: Sequence[str] | None
    ) -> Translation:
        """A test that an aggregate is within limits, in each group."""
        passes = self.within(value, low, high, strictly)
        meaning = self.groups_where(sql("NOT $passes", passes=passes), groups)
        if groups or strictly or not _are_ordered_numbers(low, high):
            return meaning
        query = self.text(sql("SELECT $value FROM this", value=value))
        is_row_count = value == sql("COUNT(*)")
        check = Entry("row_count") if is_row_count else Entry("sql", None, {"query": query})
        return replace(meaning, check=check, bounds=present(below=low, above=high))


def age_in_seconds(time: Sql) -> Sql:
    """The age of the latest time, as an aggregate. It is NULL if no row has a time."""
    age = "DATE_DIFF('second', CAST(MAX($time) AS TIMESTAMP), CURRENT_TIMESTAMP)"
    return sql(age, time=time)


def name_of(tree: Sql | None) -> str | None:
    """The name of a plain column, or None for any other expression."""
    return tree.name if isinstance(tree, exp.Column) and not tree.table else None


def _are_ordered_numbers(*limits: Limit) -> bool:
    numbers = [limit for limit in limits if isinstance(limit, int | float)]
    return not any(isinstance(limit, str) for limit in limits) and numbers == sorted(numbers)


Read = InstanceOf[ArgumentReader]
Translator = TypeVar("Translator", bound=Callable[..., Translation])
TRANSLATORS: dict[str, Callable[..., Translation]] = {}
"""Translators by `package.test`. Each has the macro's parameters, and refuses other arguments."""


def translates(*tests: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        checked = validate_call(translator, config=ConfigDict(defer_build=True))  # type: ignore[call-overload]
        TRANSLATORS.update(dict.fromkeys(tests, checked))
        return translator

    return register


_CONFIG = re.compile(r"\{#.*?#\}|\{\{-?\s*config\s*\(.*?\)\s*-?\}\}", re.DOTALL)
_NUMBER_OR_TIME = re.compile(r"[-+.]?\d[\d\s.:+TZe-]*")


@translates("dbt.not_null")
def not_null(read: Read, column_name: str) -> Translation:
    value = read.column(column_name)
    meaning = read.holds(sql("$value IS NOT NULL", value=value))
    return replace(meaning, check=Entry("not_null", value.name)) if name_of(value) else meaning


@translates("dbt.unique")
def unique(read: Read, column_name: str) -> Translation:
    return read.unique([read.column(column_name)], ignore_null=True)


@translates("dbt.accepted_values")
def accepted_values(
    read: Read, column_name: str, values: list[Scalar | None], quote: bool = True
) -> Translation:
    value, allowed = read.column(column_name), read.values(values, quote)
    listed = sql("$value IN ($allowed)", value=value, allowed=allowed)
    meaning = by_distinct_value(read, value, listed)
    if not (name_of(value) and all(map(_is_read_alike, allowed))):
        return meaning
    options = {"values": [literal.name for literal in allowed], "ignore_null": True}
    return replace(meaning, check=Entry("accepted_values", value.name, options))


def _is_read_alike(value: Sql) -> bool:
    """Whether `accepted_values` reads this value as the engine does, whatever the column's type."""
    return value.is_string and (value.name.isdigit() or not _NUMBER_OR_TIME.fullmatch(value.name))


def by_distinct_value(read: Read, value: Sql, passes: Sql) -> Translation:
    """A failing value counts once, however many rows hold it."""
    query = "SELECT COUNT(DISTINCT $value) FROM this WHERE NOT $passes"
    failures = sql(query, value=value, passes=passes)
    return replace(read.holds(passes, value), failures=failures, counts_alike=False)


@translates("dbt.relationships", "dbt_utils.relationships_where")
def relationships(
    read: Read,
    column_name: str,
    to: str,
    field: str,
    from_condition: str | None = None,
    to_condition: str | None = None,
) -> Translation:
    ours, theirs, table = read.column(column_name), read.column(field), read.table(to)
    keys = sql(
        "SELECT $key FROM $table WHERE $key IS NOT NULL AND $chosen",
        key=theirs,
        table=table_tree(table),
        chosen=read.expression(to_condition or "TRUE"),
    )
    is_known = exp.In(this=exp.paren(ours), query=exp.Subquery(this=keys))
    orphans = rows_counted(sql("$key IS NOT NULL AND NOT $found", key=ours, found=is_known))
    if to_condition or not (name_of(ours) and name_of(theirs)):
        return Translation(orphans, where=from_condition)
    options = {"table": table, "column": theirs.name, "ignore_null": True}
    return Translation(orphans, Entry("references", ours.name, options), where=from_condition)


def singular(read: Read) -> Translation:
    query = read.rendered(_CONFIG.sub("", read.test.raw_code or ""))
    return Translation(results_counted(parsed(query, read.dbt_dialect, is_query=True)))
