"""Column statistics. Only aggregates and short lists leave the warehouse."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from typing import Any

from dq_pipeline.checks.queries import aggregate
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.checks.statistics import Median
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    ValueType,
    column,
    is_in,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import cast_if_plain, matches

TOP_VALUES = 20
SHOWN_CHARACTERS = 200
COLUMNS_IN_A_QUERY = 50
MARKERS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "-", "?")
"""Texts that stand for no value, in a column whose other values all have a type."""
# A number would lose the leading zero of a code, and a long run of digits is no quantity.
CODE = "-?(0[0-9].*|[0-9]{19,})"
_NARROWEST_FIRST: Sequence[ValueType] = (
    *("integer", "decimal", "float", "boolean", "date", "timestamp"),
)


@dataclass
class ColumnProfile:
    column: str
    stored_type: ColumnType
    type: ColumnType
    """For text: the type that all its values have, in their plain spelling."""
    rows: int
    nulls: int
    markers: int = 0
    placeholders: int = 0
    """The number of rows that hold a placeholder. It is 0 unless a scan was made."""
    distinct: int = 0
    min: Any = None
    max: Any = None
    mean: float | None = None
    median: float | None = None
    stddev: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    top: list[tuple[str, int]] = field(default_factory=list)

    @property
    def present(self) -> int:
        return self.rows - self.nulls - self.markers

    @property
    def completeness(self) -> tuple[float | None, float | None]:
        """Two shares of all rows: not NULL, and neither NULL nor a placeholder."""
        if not self.rows:
            return None, None
        disguised = max(self.placeholders, self.markers)
        return 1 - self.nulls / self.rows, 1 - (self.nulls + disguised) / self.rows

    def as_json(self) -> dict[str, Any]:
        shown = {name: _plain(value) for name, value in asdict(self).items()}
        shown |= zip(("completeness", "true_completeness"), self.completeness, strict=True)
        return shown | {"top": [{"value": value, "rows": rows} for value, rows in self.top]}


def profile_columns(store: Store, rows: Relation) -> list[ColumnProfile]:
    names = list(rows.columns)
    return [
        profile
        for start in range(0, len(names), COLUMNS_IN_A_QUERY)
        for profile in _profile(store, rows, names[start : start + COLUMNS_IN_A_QUERY])
    ]


def typed_rows(rows: Relation, profiles: Sequence[ColumnProfile]) -> Relation:
    outputs = {
        profile.column: column(profile.column)
        if profile.type in (profile.stored_type, "other")
        else cast_if_plain(column(profile.column), profile.type)
        for profile in profiles
    }
    types = {profile.column: profile.type for profile in profiles}
    return Relation(rows.label, select(outputs, rows.source), types)


def value_counts(rows: Relation, name: str, limit: int) -> Sql:
    """A column's commonest values as text, each as `value` and `n`."""
    counted = """SELECT SUBSTRING(v, 1, $width) AS value, COUNT(*) AS n FROM $texts AS t
        WHERE v IS NOT NULL GROUP BY v ORDER BY n DESC, v LIMIT $limit"""
    texts = select({"v": rows.text(name)}, rows.source)
    return sql(counted, texts=texts, width=SHOWN_CHARACTERS, limit=limit)


def _profile(store: Store, rows: Relation, names: Sequence[str]) -> list[ColumnProfile]:
    warehouse, context = store.warehouse, Context(store, utc_now())
    counts = _figures(warehouse, rows, {name: _counts(rows, name) for name in names})
    profiles = [_first_look(name, rows.columns[name], counts[name]) for name in names]
    typed = typed_rows(rows, profiles)
    wanted = {name: _statistics(Scope(context, typed, name)) for name in names}
    statistics = _figures(warehouse, typed, wanted)
    profiles = [replace(profile, **statistics[profile.column]) for profile in profiles]
    lists = union_all(
        sql("SELECT $at AS place, value, n FROM $top AS t", at=at, top=top)
        for at, top in enumerate(value_counts(rows, name, TOP_VALUES) for name in names)
    )
    for at, value, count in sorted(warehouse.rows(lists), key=lambda row: (-row[2], row[1])):
        profiles[at].top.append((value, count))
    return profiles


def _figures(
    warehouse: Warehouse, rows: Relation, wanted: Mapping[str, Mapping[str, Sql]]
) -> dict[str, dict[str, Any]]:
    flat = [figure for figures in wanted.values() for figure in figures.values()]
    answers = iter(warehouse.rows(aggregate(rows, [], flat))[0])
    return {name: {key: next(answers) for key in figures} for name, figures in wanted.items()}


def _counts(rows: Relation, name: str) -> dict[str, Sql]:
    value = column(name)
    figures = {"rows": sql("COUNT(*)"), "nulls": sql("COUNT_IF($value IS NULL)", value=value)}
    if rows.columns[name] != "text":
        return figures
    return figures | {
        "markers": sql("COUNT_IF($marked)", marked=is_in(value, MARKERS)),
        "codes": sql("COUNT_IF($code)", code=matches(value, CODE)),
        "min_length": sql("MIN(LENGTH($value))", value=value),
        "max_length": sql("MAX(LENGTH($value))", value=value),
        **{
            str(kind): sql("COUNT($read)", read=cast_if_plain(value, kind))
            for kind in _NARROWEST_FIRST
        },
    }


def _first_look(name: str, stored: ColumnType, counts: Mapping[str, Any]) -> ColumnProfile:
    profile = ColumnProfile(name, stored, stored, counts["rows"], int(counts["nulls"] or 0))
    if stored != "text":
        return profile
    profile.min_length, profile.max_length = counts["min_length"], counts["max_length"]
    markers = int(counts["markers"] or 0)
    for kind in _NARROWEST_FIRST:
        is_code = kind in NUMBERS and counts["codes"]
        if 0 < counts[kind] == profile.present - markers and not is_code:
            profile.type, profile.markers = kind, markers
            break
    return profile


def _statistics(scope: Scope) -> dict[str, Sql]:
    figures = {"distinct": sql("COUNT(DISTINCT $key)", key=scope.key())}
    if scope.type() in (*NUMBERS, "date", "timestamp"):
        value = scope.finite() if scope.type() == "float" else scope.column()
        figures |= {"min": sql("MIN($x)", x=value), "max": sql("MAX($x)", x=value)}
    if scope.type() in NUMBERS:
        figures |= {
            "mean": sql("AVG($x)", x=scope.finite()),
            "median": Median().measure(scope),
            "stddev": sql("STDDEV($x)", x=scope.finite()),
        }
    return figures


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
