"""Comparing numbers and times in SQL, exactly and so that an engine can skip blocks."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from sqlglot import exp

from dq_pipeline.warehouse.sql import (
    AS_READ,
    ColumnType,
    Relation,
    Sql,
    ValueType,
    as_text,
    cast,
    column,
    identifier,
    literal,
    sql,
)
from dq_pipeline.warehouse.text_sql import cast_plain, replaced

MOST_DIGITS = 38
FLOAT_DIGITS = 15


def as_written(value: Sql, kind: ColumnType) -> Sql:
    """A 32-bit 0.1 as the 64-bit 0.1, where a cast would give 0.10000000149."""
    return sql("dq_wide_float($value)", value=value) if kind == "float" else value


def as_decimal(text: Sql, scale: int) -> Sql:
    """The text as a decimal of this scale, or NULL if the number is too large."""
    kind = exp.DataType.build(f"DECIMAL({MOST_DIGITS}, {scale})", dialect="duckdb")
    return exp.TryCast(this=text.copy(), to=kind)


def exact_literal(number: Decimal) -> Sql | None:
    """The number as an exact literal, or None if it has more digits than a decimal holds."""
    plain = format(number, "f")
    digits = sum(map(str.isdigit, plain))
    if digits > MOST_DIGITS:
        return None
    if digits <= 18:
        return literal(number)
    # BigQuery refuses a longer whole number unless it is quoted.
    return as_decimal(literal(plain), len(plain.partition(".")[2]))


def cast_beside(text: Sql, own: Sql, kind: ValueType, timezone: str) -> Sql:
    """Cast a plain spelling to a type that does not round `own` when both share a column."""
    if kind == "decimal":
        return sql("dq_decimal_beside($text, $own)", text=text, own=own)
    return cast_plain(text, kind, timezone)


def float_key(value: Sql, kind: ColumnType) -> Sql:
    """A text that a float shares with an exact number only if it is that number."""
    identity = "dq_float_identity($value + $zero)"  # The sum turns -0 into 0.
    if kind == "float":
        return sql(identity, value=as_written(value, kind), zero=0.0)
    text = as_text(value, kind)
    near = cast_plain(text, "float")
    whole = exp.Cast(this=near.copy(), to=as_decimal(text, 0).args["to"])
    return sql(
        """CASE WHEN LENGTH($digits) <= $most OR $text = $shortest THEN $key
        WHEN ABS($near) < 1e37 AND $text = $whole THEN $key ELSE 'exactly ' || $text END""",
        digits=replaced(text, "^[-0.]+|[.]", ""),
        most=FLOAT_DIGITS,
        text=text,
        near=near,
        shortest=cast(near, "text"),
        whole=as_text(whole, "decimal"),
        key=sql(identity, value=near, zero=0.0),
    )


TIMES = ("date", "timestamp")


def rows_since(rows: Relation, name: str, start: datetime, timezone: str) -> Relation:
    """At least the rows from `start` on. All rows, if the column holds text."""
    return _compared(rows, name, "$cell >= $edge", start, timezone)


def rows_before(rows: Relation, name: str, start: datetime, timezone: str) -> Relation:
    """The rows that have a time and that `rows_since` leaves out."""
    return _compared(rows, name, "$cell < $edge", start, timezone)


def _compared(rows: Relation, name: str, test: str, start: datetime, timezone: str) -> Relation:
    """Filter by time. Engines skip data only if the bare stored column meets a constant."""
    name = rows.name_of(name)
    if rows.columns[name] not in TIMES:
        return rows
    # A bare text takes the type of the column, with or without a zone, on every engine.
    edge: date | str = str(start.replace(microsecond=0))
    if rows.columns[name] == "date":
        # A window counts a date for the 24 hours from its start, whatever the day's length.
        day_before = (start - timedelta(days=1)).replace(tzinfo=UTC).astimezone(ZoneInfo(timezone))
        on_local_clock = start.replace(tzinfo=UTC).astimezone(ZoneInfo(timezone))
        edge = min(day_before.date() + timedelta(days=1), on_local_clock.date())

    def condition(cell: Sql) -> Sql:
        return sql(test, cell=cell, edge=edge)

    source = rows.source.copy()
    is_stored = _filter_where_stored(source, name, condition)
    return rows.over(source) if is_stored else rows.where(condition(column(name)))


def _filter_where_stored(query: Sql, name: str, condition: Callable[[Sql], Sql]) -> bool:
    """Push the filter below the cast that reads a source's column. False if that is unsafe."""
    clauses = {key for key, part in query.args.items() if part}
    is_plain = isinstance(query, exp.Select) and clauses <= {"expressions", "from_", "where"}
    if not is_plain or any(output.find(exp.Window, exp.AggFunc) for output in query.expressions):
        return False
    assert isinstance(query, exp.Select)
    cell = next(
        (
            expression.unalias()
            for expression in query.expressions
            if expression.alias_or_name == name
        ),
        None,
    )
    if cell is not None and cell.meta_get(AS_READ):
        stored = exp.Column(this=identifier(name, exact=True), table=identifier("t"))
        query.where(condition(stored), copy=False)
        return True
    below = query.args["from_"].this if "from_" in clauses else None
    if not (isinstance(cell, exp.Column) and isinstance(below, exp.Subquery)):
        return False
    return _filter_where_stored(below.this, cell.name, condition)
