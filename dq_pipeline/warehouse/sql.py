"""Building SQL as trees. Templates are constants in DuckDB's dialect; data enters as nodes.

Functions named `dq_*` are spelt by each engine in its own way: see `Warehouse.functions`.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import Any, Literal

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import DialectType
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.expressions.core import POSITION_META_KEYS

from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.names import find_name

Sql = exp.Expr
ValueType = Literal["text", "integer", "decimal", "float", "boolean", "date", "timestamp"]
ColumnType = ValueType | Literal["other"]
Columns = Mapping[str, ColumnType]

NUMBERS = ("integer", "decimal", "float")
AS_READ = "as_read"
"""Marks the expression with which a column of someone else's table is read."""
OF_FLOAT = "of_float"
"""Marks the cast that spells a float for people."""
_LONGEST_CHAIN, _SHORT_LIST = 50, 6
_SQL_TYPES = {
    "text": "TEXT",
    "integer": "BIGINT",
    "decimal": "DECIMAL(38, 9)",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
}


@cache
def _parsed(template: str, dialect: DialectType) -> Sql:
    # The spaces keep the tokenizer from taking a last `$name` for the start of a quoted string.
    tree = sqlglot.parse_one(f"{template}  ", read=dialect)
    # Comments and places in the text would take two thirds of the time of every copy.
    for node in tree.walk():
        node.pop_comments()
        if node.meta.keys() <= set(POSITION_META_KEYS):
            node._meta = None
    return tree


def sql(template: str, /, **parts: Any) -> Sql:
    """The template with each `$name` replaced by a tree, a literal, or a list of them."""
    return filled_in(template, DuckDB, parts)


def filled_in(template: str, dialect: DialectType, parts: Mapping[str, Any]) -> Sql:
    holder = exp.Paren(this=_parsed(template, dialect).copy())
    for slot in list(holder.find_all(exp.Placeholder, exp.Parameter)):
        part = parts[slot.name]
        if isinstance(slot.parent, exp.Table):
            slot.parent.replace(_as_source(part, slot.parent.args.get("alias")))
        elif isinstance(part, list):
            slot.replace([_node(item) for item in part])
        else:
            slot.replace(_operand(part))
    result: Sql = holder.this.pop()
    return result


def _node(part: Any) -> Sql:
    return part.copy() if isinstance(part, Sql) else literal(part)


def _operand(part: Any) -> Sql:
    node = _node(part)
    if isinstance(node, exp.Binary | exp.Not | exp.In | exp.Between | exp.Neg):
        return exp.Paren(this=node)
    return exp.Subquery(this=node) if isinstance(node, exp.Select | exp.Union) else node


def _as_source(part: Sql, alias: Sql | None) -> Sql:
    source = _operand(part)
    if alias is not None:
        source.set("alias", alias)
    return source


def literal(value: Any) -> Sql:
    if isinstance(value, datetime):
        return cast(exp.Literal.string(value.isoformat(sep=" ")), "timestamp")
    if isinstance(value, date):
        return cast(exp.Literal.string(value.isoformat()), "date")
    if isinstance(value, float):
        text = repr(value) if math.isfinite(value) else str(value).replace("nan", "NaN")
        return cast(exp.Literal.string(text), "float")
    if isinstance(value, Decimal):
        return exp.Literal.number(format(value, "f"))
    return exp.convert(value)


def data_type(column_type: ColumnType) -> exp.DataType:
    return _parsed_type(column_type).copy()


@cache
def _parsed_type(column_type: ColumnType) -> exp.DataType:
    return exp.DataType.build(_SQL_TYPES[column_type], dialect="duckdb")


def cast(value: Any, column_type: ColumnType) -> Sql:
    return exp.Cast(this=_node(value), to=data_type(column_type))


def identifier(name: str, *, exact: bool = False) -> exp.Identifier:
    """An `exact` name is one read from the warehouse, which the engine must not respell."""
    node = exp.Identifier(this=name, quoted=True)
    if exact:  # A node with `meta` takes several times as long to copy.
        node.meta["exact"] = True
    return node


def column(name: str, of: str | None = None) -> Sql:
    return exp.Column(this=identifier(name), table=identifier(of) if of else None)


def named(value: Any, name: str) -> Sql:
    if isinstance(value, exp.Column) and value.name == name and not value.this.meta_get("exact"):
        return value.copy()
    return exp.Alias(this=_node(value), alias=identifier(name))


def table(schema: str, name: str) -> exp.Table:
    return exp.Table(this=identifier(name), db=identifier(schema))


def select(outputs: Mapping[str, Any], source: Sql, alias: str = "t") -> exp.Select:
    chosen = exp.Select(expressions=[named(value, name) for name, value in outputs.items()])
    origin = _as_source(source, exp.TableAlias(this=identifier(alias)))
    return chosen.from_(origin, copy=False)


def left_join(query: exp.Select, source: Sql, alias: str, on: Sql) -> None:
    joined = _as_source(source, exp.TableAlias(this=identifier(alias)))
    query.append("joins", exp.Join(this=joined, side="LEFT", on=on.copy()))


def _balanced(nodes: list[Sql], operator: type[exp.Expr], **flags: bool) -> Sql:
    # A chain of a thousand operands would exceed Python's recursion limit when rendered.
    if len(nodes) == 1:
        return nodes[0]
    middle = len(nodes) // 2
    left, right = (_balanced(half, operator, **flags) for half in (nodes[:middle], nodes[middle:]))
    if len(nodes) > _LONGEST_CHAIN and operator is not exp.Union:
        # Without brackets an engine reads one chain, and refuses it as too deep.
        left, right = exp.Paren(this=left), exp.Paren(this=right)
    return operator(this=left, expression=right, **flags)


def all_of(conditions: Iterable[Sql]) -> Sql:
    return _balanced([_operand(condition) for condition in conditions] or [exp.true()], exp.And)


def any_of(conditions: Iterable[Sql]) -> Sql:
    return _balanced([_operand(condition) for condition in conditions] or [exp.false()], exp.Or)


def concat(texts: Iterable[Any]) -> Sql:
    """The texts joined. On every engine, the result is NULL if any part is NULL."""
    return _balanced([_operand(text) for text in texts] or [literal("")], exp.DPipe)


def union_all(queries: Iterable[Sql]) -> Sql:
    return _balanced([query.copy() for query in queries], exp.Union, distinct=False)


def constant_rows(columns: Columns, rows: Iterable[Iterable[Any]]) -> Sql:
    def constants(row: Iterable[Any]) -> exp.Select:
        cells = zip(columns.items(), row, strict=True)
        return exp.Select(expressions=[named(cast(v, kind), name) for (name, kind), v in cells])

    if listed := list(map(constants, rows)):
        return union_all(listed)
    return Relation("", constants([None] * len(columns)), columns).where(exp.false()).source


def is_in(value: Sql, options: Iterable[Any]) -> Sql:
    listed = list(options)
    return sql("$value IN ($listed)", value=value, listed=listed) if listed else exp.false()


def bucket(value: Sql, starts: Mapping[Any, Any]) -> Sql:
    """The key of the last start that the value has reached, or else the first key.

    A binary search, which needs no engine's calendar or time zone rules.
    """
    return _bisected(value, [(start, literal(key)) for key, start in starts.items()])


def _bisected(value: Sql, branches: Sequence[tuple[Any, Sql]]) -> Sql:
    """The answer of the last branch whose start the value has reached, or else of the first."""
    if len(branches) == 1:
        return branches[0][1]
    below, above = branches[: len(branches) // 2], branches[len(branches) // 2 :]
    is_below = exp.LT(this=_operand(value), expression=literal(above[0][0]))
    return exp.Case(
        ifs=[exp.If(this=is_below, true=_bisected(value, below))], default=_bisected(value, above)
    )


def looked_up(text: Sql, answers: Mapping[str, str]) -> Sql:
    """The answer for the text, or NULL if the text is not listed."""
    cases = [exp.If(this=literal(key), true=literal(answer)) for key, answer in answers.items()]
    return exp.Case(this=text.copy(), ifs=cases) if cases else cast(None, "text")


def searched(key: Sql, answers: Mapping[str, str]) -> Sql:
    """`looked_up` by binary search, for ids and dates, which every collation orders alike."""
    listed = sorted(answers.items())
    parts = (listed[at : at + _SHORT_LIST] for at in range(0, len(listed), _SHORT_LIST))
    branches = [(part[0][0], looked_up(key, dict(part))) for part in parts]
    return _bisected(key, branches) if branches else looked_up(key, {})


def null_where(condition: Sql, value: Sql) -> Sql:
    return sql("CASE WHEN $condition THEN NULL ELSE $value END", condition=condition, value=value)


def in_query(value: Sql, query: Sql) -> Sql:
    return exp.In(this=_operand(value), query=exp.Subquery(this=query.copy()))


def has_key_in(keys: Iterable[str], of: str, listing: Sql) -> Sql:
    """True for a row of the table called `of` whose keys are those of a row of `listing`."""
    same = all_of(column(key, "dq_listed").eq(column(key, of)) for key in keys)
    return sql(
        "EXISTS (SELECT 1 FROM $listing AS dq_listed WHERE $same)", listing=listing, same=same
    )


def as_text(value: Sql, column_type: ColumnType) -> Sql:
    """The value as text, which is the same on every engine except for floats and odd types."""
    if column_type == "text":
        return value
    if column_type in ("decimal", "timestamp", "other"):
        return exp.Anonymous(this=f"dq_{column_type}_text", expressions=[value.copy()])
    text = cast(value, "text")
    text.meta[OF_FLOAT] = column_type == "float"
    return text


def joined_key(texts: Iterable[Sql]) -> Sql:
    """One text per combination: ("ab", "c") differs from ("a", "bc"), and NULL from ''."""
    part = "COALESCE(CAST(LENGTH($text) AS TEXT) || ':' || $text, '-')"
    return concat(sql(part, text=text) for text in texts)


_ZONED = re.compile(r"with time zone$|^timestamp_?l?tz", re.IGNORECASE)


@dataclass(frozen=True)
class Relation:
    """A table or query, with the names and types of its columns."""

    label: str
    source: Sql
    columns: Columns
    engine_types: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For the columns of someone else's table, the types that it declares."""

    def is_zoned(self, name: str) -> bool:
        """Whether the column holds instants, which dq reads as times in UTC."""
        return bool(_ZONED.search(self.engine_types.get(name, "")))

    def name_of(self, wanted: str) -> str:
        found = find_name(wanted, self.columns)
        if found is None:
            raise DqError(f"{self.label} has no column '{wanted}'. {nearest(wanted, self.columns)}")
        return found

    def text(self, wanted: str, of: str | None = None) -> Sql:
        name = self.name_of(wanted)
        return as_text(column(name, of), self.columns[name])

    def identity(self, wanted: str, of: str | None = None) -> Sql:
        """A text that differs whenever the value does, though not the same on every engine."""
        name = self.name_of(wanted)
        if self.columns[name] != "float":
            return self.text(name, of)
        return sql("CASE WHEN $x IS NOT NULL THEN dq_float_identity($x) END", x=column(name, of))

    def query(self) -> exp.Select:
        return select(self.all_columns(), self.source)

    def all_columns(self, of: str | None = None) -> dict[str, Sql]:
        return {name: column(name, of) for name in self.columns}

    def only(self, names: Iterable[str]) -> "Relation":
        """The same rows with fewer columns, which keeps queries on a wide table short."""
        wanted = set(names)
        columns = {name: kind for name, kind in self.columns.items() if name in wanted}
        if not isinstance(self.source, exp.Select):
            return Relation(self.label, self.source, columns, self.engine_types)
        outputs = [
            expression.copy()
            for expression in self.source.expressions
            if expression.alias_or_name in wanted
        ]
        others = {
            key: [item.copy() for item in part] if isinstance(part, list) else part.copy()
            for key, part in self.source.args.items()
            if part and key != "expressions"
        }
        narrow = exp.Select(expressions=outputs or [named(1, "one")], **others)
        return Relation(self.label, narrow, columns, self.engine_types)

    def where(self, condition: Sql) -> "Relation":
        return self.over(self.query().where(condition, copy=False))

    def over(self, source: Sql) -> "Relation":
        """Other rows with the same columns."""
        return Relation(self.label, source, self.columns, self.engine_types)
