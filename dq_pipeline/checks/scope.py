"""What a check is evaluated against."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property
from math import inf
from typing import Any, NamedTuple

from sqlglot import exp

from dq_pipeline.clean.layout import under_published_names
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import PASSIVE_SETTINGS, Cleaning
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.config.settings import Duration, Settings
from dq_pipeline.sources.base import Source
from dq_pipeline.sources.origin import Origin
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    all_of,
    cast,
    column,
    identifier,
    joined_key,
    literal,
    select,
    sql,
)
from dq_pipeline.warehouse.text_sql import cast_plain, iso_time, matches, trimmed
from dq_pipeline.warehouse.user_sql import THIS_COLUMN, over_row, with_this_column
from dq_pipeline.warehouse.value_sql import as_written, rows_since


class Earlier(NamedTuple):
    """What a measure found in an earlier slice."""

    at: datetime
    value: float | None
    sketch: str | None


@dataclass(frozen=True)
class Slice:
    key: str
    """A load id, or a partition's key."""
    at: datetime
    """On the pipeline's clock."""
    earlier: Callable[[str, str | None], Sequence[Earlier]]
    """Gives a check's findings for a group in earlier slices that are not held, oldest first."""
    is_growing: bool = False
    """True for a table's partition whose period has not ended."""


_NUMBER = "[-+]?([0-9]{1,200}([.][0-9]*)?|[.][0-9]+)([eE][-+]?[0-9]{1,2})?"

_TAKE_TEXT: tuple[type[Sql], ...] = (
    *(exp.Cast, exp.Is, exp.Like, exp.ILike, exp.RegexpLike, exp.RegexpILike, exp.RegexpFullMatch),
    *(exp.RegexpExtract, exp.RegexpReplace, exp.Lower, exp.Upper, exp.Length, exp.Trim, exp.Left),
    *(exp.Right, exp.Substring, exp.StartsWith, exp.EndsWith, exp.StrPosition, exp.Replace),
    *(exp.SplitPart, exp.Concat, exp.MD5),
)
_COMPARE_TEXT = (exp.EQ, exp.NEQ, exp.In, exp.Coalesce, exp.Nullif, exp.DPipe)


class Window(Settings):
    time: str
    """The column that holds each row's time."""
    last: Duration
    """How far back the window reaches, such as `24h`. A date is in it if any part of its day is."""


class Since(NamedTuple):
    time: str
    start: datetime


@dataclass(frozen=True)
class Context:
    """What all checks of one evaluation share."""

    store: Store
    now: datetime
    dialect: str = "duckdb"
    timezone: str = "UTC"
    window: Window | None = None
    references: Mapping[str, Reference] = field(default_factory=dict)
    raw: Callable[[], Relation] | None = None
    origin: Origin | None = None
    undated: Callable[[], list[str]] = list
    engine_types: Callable[[], Mapping[str, str]] = dict
    """The declared types of the source's columns, where cleaning leaves their cells alone."""
    skips_old_rows: bool = False
    """Whether a check of recent rows skips the older ones, even if that costs a query."""
    sensitive: frozenset[str] = frozenset()
    """The `name_key` of each column whose cells no result may show."""
    is_run: bool = False
    """Whether results are recorded, with their evidence. `dq check` only looks."""
    tables: dict[str, Relation] = field(default_factory=dict)

    def table(self, written: str) -> Relation:
        """Looks up a table that a check names, once."""
        if written not in self.tables:
            self.tables[written] = self.store.read_table(written)
        return self.tables[written]

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """A cache of what checks read besides their figures, so that groups share one reading."""
        return {}

    def without_window(self) -> "Context":
        return replace(self, window=None, skips_old_rows=False)

    def with_source(self, source: Source, cleaning: Cleaning) -> "Context":
        raw = cache(lambda: under_published_names(cleaning, source.to_check()))
        listed = cleaning.columns.items()
        changed = [
            name
            for name, rules in listed
            if rules.model_fields_set - PASSIVE_SETTINGS or rules.type
        ]
        kept = cache(
            lambda: {n: t for n, t in source.engine_types.items() if not find_name(n, changed)}
        )
        origin = source.origins[0]
        return replace(self, raw=raw, origin=origin, undated=source.undated, engine_types=kept)


@dataclass(frozen=True)
class Scope:
    """One check's view of a table. Methods that take a `name` default to the checked column."""

    context: Context
    relation: Relation
    subject: str | None = None
    where: str | None = None
    by: Sequence[str] = ()
    windowed: bool = True
    check_name: str = ""
    group: str | None = None
    """During `conclude`: the group that is being judged."""
    slice_key: Sql | None = None
    """SQL for a row's slice, when `relation` holds several slices that are checked at once."""
    slice: Slice | None = None
    """During `conclude`: the slice that is being judged."""
    since: Since | None = None
    """For a check that ignores the window: the time from which it needs rows."""

    @property
    def origin(self) -> Origin:
        if self.context.origin is None:
            raise DqError("This check needs a pipeline's source.")
        return self.context.origin

    def column(self, name: str | None = None) -> Sql:
        return column(self._name(name))

    def type(self, name: str | None = None) -> ColumnType:
        return self.relation.columns[self._name(name)]

    def text(self, name: str | None = None) -> Sql:
        return self.relation.text(self._name(name))

    def number(self, name: str | None = None) -> Sql:
        """The column as a number; NULL for text that is not a number."""
        if self.type(name) in NUMBERS:
            return as_written(self.column(name), self.type(name))
        if self.type(name) != "text":
            raise DqError(f"'{self._name(name)}' is of type {self.type(name)}, not a number.")
        text = trimmed(self.column(name))
        readable = matches(text, _NUMBER)
        return sql(
            "CASE WHEN $readable THEN $n END", readable=readable, n=cast_plain(text, "float")
        )

    def is_nan(self) -> Sql:
        return sql("dq_is_nan($value)", value=self.column()) if self.holds_nan else sql("FALSE")

    @property
    def holds_nan(self) -> bool:
        in_decimals = self.context.store.warehouse.decimals_hold_nan
        return self.type() == "float" or (self.type() == "decimal" and in_decimals)

    def sample(self) -> Sql:
        """The number, or NULL for NaN."""
        if not self.holds_nan:
            return self.number()
        return sql("CASE WHEN NOT $nan THEN $value END", nan=self.is_nan(), value=self.number())

    def finite(self) -> Sql:
        """The number as a float, or NULL for NaN and the infinities."""
        value = cast(self.number(), "float")
        if not self.holds_nan:
            return value
        return sql("CASE WHEN ABS($value) < $infinity THEN $value END", value=value, infinity=inf)

    def time(self, name: str | None = None) -> Sql:
        """The column as a time in UTC; NULL for text that is not an ISO date or time."""
        kind, value, zone = self.type(name), self.column(name), self.context.timezone
        if kind == "timestamp":
            return value
        if kind not in ("date", "text"):
            raise DqError(f"'{self._name(name)}' is of type {kind}, not a date or time.")
        if kind == "date" and zone == "UTC":
            return cast(value, "timestamp")
        return iso_time(self.text(name), zone)

    def key(self, name: str | None = None) -> Sql:
        """The column in a form that every engine can group and partition by."""
        if self.ignores_case(name):
            return sql("LOWER($text)", text=self.column(name))
        if self.type(name) in ("float", "other"):
            return self.relation.identity(self._name(name))
        return self.column(name)

    def ignores_case(self, name: str | None = None) -> bool:
        return self._engine_type(name).rpartition(".")[2] == "citext"

    def _engine_type(self, name: str | None) -> str:
        """Empty unless the engine reads the column as text, and the source declares its type."""
        if self.context.store.warehouse.dialect != "postgres":
            return ""
        is_text = self.type(name) in ("text", "other")
        return self.context.engine_types().get(self._name(name), "") if is_text else ""

    def _with_declared_types(self, tree: Sql) -> Sql:
        """An enum keeps its order and `jsonb` its operators. A text function still gets text."""
        holder, warehouse = exp.Paren(this=tree), self.context.store.warehouse
        for use in list(holder.find_all(exp.Column)):
            if use.find_ancestor(exp.Select) or not find_name(use.name, self.relation.columns):
                continue
            as_text = _TAKE_TEXT + (() if self.context.dialect == "postgres" else _COMPARE_TEXT)
            if self.ignores_case(use.name) or not isinstance(use.parent, as_text):
                use.replace(warehouse.as_declared(use, self._engine_type(use.name)) or use)
        declared: Sql = holder.this.pop()
        return declared

    @cached_property
    def groups(self) -> list[Sql]:
        """Each group's name. Quotes set the text "NULL" apart from NULL, and "a, b" from two."""
        unclear = 'NULL|"(.|\n)*' + ("|(.|\n)*, (.|\n)*" if len(self.by) > 1 else "")
        named = """CASE WHEN $unclear THEN '"' || REPLACE($text, '"', '""') || '"' ELSE $text END"""
        texts = map(self._group, self.by)
        groups = (sql(named, text=text, unclear=matches(text, unclear)) for text in texts)
        return [*filter(None, [self.slice_key]), *groups]

    @cached_property
    def filter(self) -> Sql | None:
        """True for the rows to check; None if that is all of them."""
        conditions = [self.condition(self.where)] if self.where else []
        if self.windowed and (window := self.context.window):
            since = self.context.now - window.last
            conditions.append(self._is_in_window(window.time, since))
        return all_of(conditions) if conditions else None

    @cached_property
    def scanned(self) -> Relation:
        """`relation` without the old rows that the check ignores. Equal ones are one object."""
        context, since = self.context, self.since
        if self.windowed and context.window:
            since = Since(context.window.time, context.now - context.window.last)
        name = since and find_name(since.time, self.relation.columns)
        if not (since and name and context.skips_old_rows):
            return self.relation
        key = id(self.relation), name, since.start
        if key not in context.memo:  # The entry keeps the relation alive, so its id stays unique.
            context.memo[key] = rows_since(self.relation, *since, context.timezone), self.relation
        scanned: Relation = context.memo[key][0]
        return scanned

    def checked(self, value: Sql) -> Sql:
        """The value on rows to check, and NULL on the others."""
        if self.filter is None:
            return value
        return sql("CASE WHEN $filter THEN $value END", filter=self.filter, value=value)

    def within(self, condition: Sql) -> Sql:
        return condition if self.filter is None else all_of([self.filter, condition])

    def count(self, condition: Sql | None = None) -> Sql:
        counted = self.filter if condition is None else self.within(condition)
        return sql("COUNT(*)") if counted is None else sql("COUNT_IF($counted)", counted=counted)

    def over(self, function: Sql, *partition: Sql, order: Sql | None = None) -> Sql:
        """A window over the rows to check, within each group."""
        keys = [key.copy() for key in (*self.groups, *partition)]
        if self.filter is not None:
            keys.append(sql("COALESCE($filter, FALSE)", filter=self.filter))
        ordering = order and exp.Order(expressions=[exp.Ordered(this=order.copy())])
        return exp.Window(this=function, partition_by=keys, order=ordering)

    def quantile_of_group(self, value: Sql, fraction: Decimal) -> Sql:
        """For each row, the quantile of `value` over the checked rows of the row's group."""
        quantile = sql("dq_quantile($value, $q)", value=value, q=fraction)
        if self.context.store.warehouse.quantiles_take_a_window:
            return self.over(quantile)
        key = joined_key(self.groups)
        by_group = select({"key": key, "q": quantile}, self.scanned.source)
        by_group = by_group.where(self.within(exp.true())).group_by("1")
        lookup = "dq_float_at((SELECT dq_map(key, q) FROM $by_group AS g), $key)"
        return sql(lookup, by_group=by_group, key=key)

    def condition(self, written: str) -> Sql:
        """A pipeline file's SQL expression, over this table's columns."""
        tree = user_sql.expression(written, self.context.dialect)
        if self.subject and not find_name(THIS_COLUMN, self.relation.columns):
            tree = with_this_column(tree, self.subject, self.relation)
        return self.bound(self._with_declared_types(over_row(tree, self.relation)), self.relation)

    def bound(self, tree: Sql, this: Relation) -> Sql:
        """Bind a user's SQL: look up its tables, and replace `now()` with the evaluation's time."""
        holder = exp.Paren(this=tree)
        for table, written in user_sql.tables_in(holder):
            rows = sql("SELECT * FROM $rows AS t", rows=self._table(written, this).source)
            alias = table.args.get("alias") or exp.TableAlias(this=identifier(table.name))
            table.replace(exp.Subquery(this=rows, alias=alias))
        for clock in list(holder.find_all(exp.CurrentTimestamp, exp.CurrentDate, exp.Anonymous)):
            if isinstance(clock, exp.CurrentDate):
                clock.replace(literal(self.context.now.date()))
            elif isinstance(clock, exp.CurrentTimestamp) or clock.name.lower() == "now":
                clock.replace(literal(self.context.now))
        bound: Sql = holder.this.pop()
        return bound

    def _group(self, written: str) -> Sql:
        if find_name(written, self.relation.columns):
            return self.text(written)
        try:
            # Checks of several columns share one grouping, so it has no `this_column`.
            tree = replace(self, subject=None).condition(written)
        except ValueError:  # Not an expression either, so report an unknown column.
            return self.text(written)
        if tree.find(exp.Query, exp.Window, exp.AggFunc):
            raise DqError(f"`by: {written}` reads other rows. It takes the values of one row.")
        return cast(tree, "text")

    def _is_in_window(self, name: str, since: datetime) -> Sql:
        """True for a row at or after `since`. A date counts if any part of its day does."""
        time = self.time(name)
        of_time = sql("$time >= $since", time=time, since=since)
        of_day = sql("$time > $start", time=time, start=since - timedelta(days=1))
        if self.type(name) != "text":
            return of_day if self.type(name) == "date" else of_time
        either = "CASE WHEN LENGTH($text) = 10 THEN $of_day ELSE $of_time END"
        return sql(either, text=trimmed(self.column(name)), of_day=of_day, of_time=of_time)

    def _table(self, written: str, this: Relation) -> Relation:
        if written.lower() == "this":
            return this
        if written.lower() == "raw" and self.context.raw:
            return self.context.raw()
        if written.lower() == self.relation.label.lower() and written.lower().startswith("judged_"):
            return self.relation  # It may not be published yet.
        return self.context.table(written)

    def _name(self, name: str | None) -> str:
        wanted = self.subject if name is None else name
        assert wanted is not None
        return self.relation.name_of(wanted)
