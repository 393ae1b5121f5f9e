"""A column's `default`, the last resort for its blanks."""

import re
from collections.abc import Iterator, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple

from dq_pipeline.clean.cells import Join, may_change
from dq_pipeline.clean.open_cells import RepairTarget, key_of
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.settings import AVERAGES, MOST_COMMON
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    cast,
    column,
    is_in,
    literal,
    select,
    sql,
)

_EXACT = Context(prec=80, rounding=ROUND_HALF_UP)
# A sum of floats depends on the order of the rows in its last digits.
_MEAN_OF_FLOATS = Context(prec=10)


class Default(NamedTuple):
    """A default that is worked out from a group of rows. Without `by`, the key is empty."""

    column_name: str
    key: str
    value: str
    reason: str


DEFAULTS = Ledger("dq_defaults", Default, UserText(cells=["key", "value"], messages=["reason"]))


def keep_defaults(
    changes: Changeset, filled: Sequence[RepairTarget], clean: Relation
) -> dict[str, str]:
    """Store the group defaults. Return each column's default, or its groups' fingerprint."""
    warehouse, defaults, stored = changes.store.warehouse, dict[str, str](), list[Default]()
    for target in filled:
        if is_by_group(target, clean):
            of_groups = sorted(_of_groups(target, warehouse, clean))
            defaults[target.name] = fingerprint(of_groups)
            stored += of_groups
        elif (value := default_of(target, warehouse, clean)) is not None:
            defaults[target.name] = value
    if any(is_by_group(target, clean) for target in filled):
        changes.replace_rows(DEFAULTS.name, DEFAULTS.columns, stored)
    return defaults


def is_by_group(target: RepairTarget, rows: Relation) -> bool:
    """An average of the whole column counts as one group."""
    fill = target.rules.fill if target.kind == "blank" else None
    is_number = rows.columns.get(target.name) in NUMBERS
    return bool(fill and (fill.by or (fill.default in AVERAGES and is_number)))


def group_defaults(store: Store, target: RepairTarget, rows: Relation, alias: str) -> Join:
    own = store.query(DEFAULTS).where(sql("column_name = $name", name=target.name))
    return Join(own, alias, sql("$a = $b", a=column("key", alias), b=_key(target, rows, "t")))


def default_of(target: RepairTarget, warehouse: Warehouse, clean: Relation) -> str | None:
    """The column's one default, spelt as an answer. `most_common` counts only allowed values."""
    written = target.rules.fill.default if target.rules.fill and target.kind == "blank" else None
    if written is None:
        return None
    kind, allowed = clean.columns[target.name], target.reference.values
    reader = Reader(target.rules, kind, target.reference, target.timezone)
    if written == MOST_COMMON:
        known = target.known_values(warehouse, clean, decided=True)
        plain = {reader.read(value, "") for value in allowed}
        return next((value for value in known if value in plain or not allowed), None)
    if written in AVERAGES and _holds_numbers(target, warehouse, clean):
        raise DqError(f"For a {written}, give '{target.name}' a `type` of number.")
    if allowed and not target.reference.match(written):
        problem = f"is not one of its `values`. {nearest(written, allowed)}"
        raise DqError(f"The default '{written}' of '{target.name}' {problem}")
    try:
        return reader.read(written, "")
    except ValueError as problem:
        raise DqError(f"The default '{written}' of '{target.name}' {problem}.") from None


def _holds_numbers(target: RepairTarget, warehouse: Warehouse, clean: Relation) -> bool:
    known = list(target.known_values(warehouse, clean))
    return bool(known) and all(re.fullmatch(r"-?[\d.,]+", value) for value in known)


def _key(target: RepairTarget, rows: Relation, of: str | None = None) -> Sql:
    """The group key, from the clean table's cells, ignoring later model values and defaults."""
    by = target.rules.fill.by if target.rules.fill else []
    cells = [target.before_publishing(rows, name, of) for name in by]
    return key_of(cells) if by else cast("", "text")


def _of_groups(target: RepairTarget, warehouse: Warehouse, clean: Relation) -> Iterator[Default]:
    """Yield a default for each group that has both a blank and a known value."""
    fill, kind = target.rules.fill, clean.columns[target.name]
    assert fill and fill.default
    counts = _value_counts(target, clean, as_text=fill.default == MOST_COMMON)
    same = f" with the same {' and '.join(fill.by)}" if fill.by else ""
    for batch in warehouse.batches(sql(_FIGURES[fill.default], counts=counts)):
        for key, rows, first, second in batch:
            if fill.default == MOST_COMMON:
                yield Default(target.name, key, first, f"{second} of {rows} rows{same}")
            else:
                value = _average(fill.default, kind, int(rows), first, second)
                yield Default(target.name, key, value, f"{fill.default} of {rows} rows{same}")


_FIGURES = {
    MOST_COMMON: """SELECT key, CAST(SUM(n) OVER (PARTITION BY key) AS BIGINT), value, n
        FROM $counts AS c
        QUALIFY ROW_NUMBER() OVER (PARTITION BY key ORDER BY n DESC, dq_md5(value)) = 1""",
    "mean": "SELECT key, CAST(SUM(n) AS BIGINT), SUM(value * n), 0 FROM $counts AS c GROUP BY key",
    # The two middle values, which are the same value if the count is odd.
    "median": """SELECT key, CAST(MAX(total) AS BIGINT),
          MIN(CASE WHEN 2 * so_far >= total THEN value END),
          MIN(CASE WHEN 2 * so_far > total THEN value END)
        FROM (
          SELECT key, value, SUM(n) OVER (PARTITION BY key ORDER BY value) AS so_far,
            SUM(n) OVER (PARTITION BY key) AS total FROM $counts AS c
        ) AS running GROUP BY key""",
}


def _value_counts(target: RepairTarget, clean: Relation, *, as_text: bool) -> Sql:
    kind, cell = clean.columns[target.name], column(target.name)
    value, is_counted = target.as_answer(clean) if as_text else cell, target.is_known(decided=True)
    if as_text and target.reference.values:
        reader = Reader(target.rules, kind, target.reference, target.timezone)
        allowed = {reader.read(value, "") or "" for value in target.reference.values}
        is_counted = is_in(value, sorted(allowed))
    elif kind == "float":
        is_finite = sql("ABS($cell) < $most", cell=cell, most=literal(1e300))
        is_counted = sql("$known AND $finite", known=is_counted, finite=is_finite)
    known = select({"key": _key(target, clean), "value": value}, clean.source).where(is_counted)
    is_blank = may_change("default", target.name, has_type=kind != "text")
    return sql(
        """SELECT key, value, COUNT(*) AS n FROM $known AS k
        WHERE value IS NOT NULL AND key IN (SELECT key FROM $wanted AS w) GROUP BY 1, 2""",
        known=known,
        wanted=select({"key": _key(target, clean)}, clean.source).where(is_blank),
    )


def _average(method: str, kind: ColumnType, rows: int, first: Any, second: Any) -> str:
    total = _EXACT.add(Decimal(str(first)), Decimal(str(second)))
    exact = _EXACT.divide(total, rows if method == "mean" else 2)
    if kind == "float":
        return repr(float(_MEAN_OF_FLOATS.plus(exact) if method == "mean" else exact))
    places = Decimal(1) if kind == "integer" else Decimal("1e-9")
    return format(_EXACT.quantize(exact, places), "f")
