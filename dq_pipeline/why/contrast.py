"""Reading the rows that a check judged, and their baseline, as counts by combination of columns.

A large table is sampled to find the few columns that matter, and then counted by those alone.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

from sqlglot import exp

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.queries import lifted, names_in
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.sensitive import reads_any
from dq_pipeline.checks.statistics import Avg, Sum
from dq_pipeline.checks.table_measures import RowCount
from dq_pipeline.clean.layout import PROVENANCE
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.config.libraries import np
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import (
    Columns,
    Sql,
    all_of,
    bucket,
    cast,
    column,
    is_in,
    literal,
    null_where,
    select,
    sql,
    union_all,
)
from dq_pipeline.why.dimensions import dimension_of
from dq_pipeline.why.search import (
    Candidate,
    Condition,
    Dimension,
    Mask,
    Numbers,
    best_segments,
    of_change,
    of_failures,
)
from dq_pipeline.why.segments import Figures, Range, Segment

SAMPLE = 4_000
"""So many rows are read of each kind: failing or not, now or before."""
_MOST_COLUMNS, _FEW_COLUMNS, _MOST_COMBINATIONS = 100, 10, 500_000
_GOOD_PART = 0.2
_LEAST_SHARE = 0.1
"""Of a measure's change. A rise in one segment also shows as a fall in the others' share."""


def can_explain(check: Check) -> bool:
    return isinstance(check, RowRule | RowCount | Sum | Avg)


def refuse_unexplainable(check: Check, sensitive: Collection[str]) -> None:
    if not can_explain(check):
        kinds = "row rules, `row_count`, `sum` and `avg`"
        raise ConfigError(f"{check.name} has no segments. Only {kinds} have.")
    if reads_any(check, sensitive) and not isinstance(check, RowRule):
        raise ConfigError(f"{check.name} reads a sensitive column, whose sums are not broken down.")


class Side(NamedTuple):
    scope: Scope
    only: Sql | None = None
    """True for the scope's rows that are on this side."""


class _Counts(NamedTuple):
    """One entry for each combination of cells on a side."""

    dimensions: list[Dimension]
    is_before: Mask
    rows: Numbers
    totals: Numbers
    squares: Numbers
    ends: Mapping[str, tuple[Sequence[Any], Sequence[Any]]]
    """By ordered column, each entry's least and greatest cell."""


@dataclass(frozen=True)
class Contrast:
    check: Check
    now: Side
    before: Side | None = None
    periods: int = 1
    """How many deliveries, partitions or periods `before` has."""
    failing_in_all: int | None = None
    """If given, there is no segment unless `now` has a good part of so many failing rows, and
    fails more often than `before`."""

    def segments(self) -> list[Segment]:
        if not self._columns or not (self.before or self._is_rule):
            return []
        counts, is_whole = self._sample()
        found = self._search(counts)
        if found and not is_whole:
            counts = self._counted(self._promising(counts, found))
            found = self._search(counts)
        if found and self.failing_in_all and not self._is_news(counts, self.failing_in_all):
            return []
        segments = (self._segment(counts, candidate) for candidate in found)
        return [one for one in segments if self._is_rule or one.explains >= _LEAST_SHARE]

    @staticmethod
    def _is_news(counts: _Counts, failing_in_all: int) -> bool:
        now, before = (
            (counts.totals[side].sum(), counts.rows[side].sum() or 1)
            for side in (~counts.is_before, counts.is_before)
        )
        has_risen = now[0] / now[1] > (1 + _GOOD_PART) * before[0] / before[1]
        return bool(has_risen and now[0] >= _GOOD_PART * failing_in_all)

    @property
    def _is_rule(self) -> bool:
        return isinstance(self.check, RowRule)

    @property
    def _warehouse(self) -> Warehouse:
        return self.now.scope.context.store.warehouse

    @cached_property
    def _columns(self) -> Columns:
        """Not those that the rule reads, which would only restate it."""
        scope, check = self.now.scope, self.check
        read = [check.subject or "", *names_in(self._target(scope))]
        read += [check.time or ""] if isinstance(check, RowCount) else []
        barred = {*map(name_key, read), *scope.context.sensitive}
        barred |= {f"{name}_{suffix}" for name in barred for suffix in (*PROVENANCE, "typed")}
        theirs = (self.before or self.now).scope.relation.columns
        usable = [
            (name, kind)
            for name, kind in scope.relation.columns.items()
            if kind != "other" and name_key(name) not in barred
            if not name.startswith("_") or (name == "_file" and not self.before)
            if theirs.get(find_name(name, theirs) or "") == kind
        ]
        return dict(usable[:_MOST_COLUMNS])

    def _target(self, scope: Scope) -> Sql:
        if isinstance(self.check, RowRule):
            return sql("CASE WHEN $fails THEN 1 ELSE 0 END", fails=self.check.broken(scope))
        return literal(1) if isinstance(self.check, RowCount) else scope.finite()

    def _rows(self, names: Iterable[str]) -> Sql:
        """Both sides' rows, with `is_before`, `target` and a column `c<place>` for each name."""
        sides = []
        for is_before, (scope, only) in enumerate(filter(None, [self.now, self.before])):
            cells = {f"c{at}": scope.column(name) for at, name in enumerate(names)}
            conditions = [only or sql("TRUE"), *filter(None, [scope.filter])]
            own = {"is_before": literal(is_before), "target": self._target(scope), **cells}
            rows = lifted(scope.scanned, own | {"chosen": all_of(conditions)})
            kept = select({name: column(name) for name in own}, rows)
            sides.append(kept.where(sql("chosen AND target IS NOT NULL")))
        return union_all(sides)

    def _sample(self) -> tuple[_Counts, bool]:
        """Also says whether it has every row."""
        rows, names = self._rows(self._columns), list(self._columns)
        kind = sql("2 * is_before + target" if self._is_rule else "is_before")
        if self._warehouse.scans_are_billed:
            size = sql("COUNT(*) OVER (PARTITION BY $kind)", kind=kind)
        else:  # A window would copy every row.
            counted = "SELECT $kind, COUNT(*) FROM $rows AS r GROUP BY 1 ORDER BY 1"
            by_kind = self._warehouse.rows(sql(counted, kind=kind, rows=self._rows([])))
            size = _size_by(kind, by_kind)
        sized = sql("SELECT r.*, $size AS size FROM $rows AS r", size=size, rows=rows)
        drawn = sql(
            "SELECT * FROM $sized AS s WHERE dq_random() * size < $n", sized=sized, n=SAMPLE
        )
        found = self._warehouse.rows(drawn)
        is_before, targets, *cells, sizes = (
            zip(*found, strict=True) if found else [()] * (len(names) + 3)
        )
        totals, before = np.array(targets, float), np.array(is_before, bool)
        marked = (totals > 0) & ~before if self._is_rule else ~before
        dimensions = [
            dimension
            for name, own in zip(names, cells, strict=True)
            for dimension in dimension_of(name, self._columns[name], own, marked)
        ]
        ends = {name: (own, own) for name, own in zip(names, cells, strict=True)}
        counts = _Counts(dimensions, before, np.ones(len(found)), totals, totals**2, ends)
        return counts, max(sizes, default=0) <= SAMPLE

    def _promising(self, counts: _Counts, found: Sequence[Candidate]) -> list[Dimension]:
        """The segments' own columns and, in a narrow table, those with the fewest values."""
        named = [c.dimension for candidate in found for c in candidate.conditions]
        chosen = {(d.name, d.is_ordered): d for d in named}
        for dimension in sorted(counts.dimensions, key=lambda d: len(d.levels)):
            combinations = np.prod([len(d.levels) + 1.0 for d in (dimension, *chosen.values())])
            is_small = len(counts.dimensions) <= _FEW_COLUMNS
            if is_small and combinations <= _MOST_COMBINATIONS and not dimension.is_ordered:
                chosen.setdefault((dimension.name, False), dimension)
        return list(chosen.values())

    def _counted(self, dimensions: Sequence[Dimension]) -> _Counts:
        keys, ends = {"is_before": column("is_before")}, dict[str, Sql]()
        for at, dimension in enumerate(dimensions):
            cell = column(f"c{at}")
            if self._columns[dimension.name] == "float":
                cell = null_where(sql("NOT ABS($cell) < $most", cell=cell, most=inf), cell)
            keys[f"code{at}"] = _code(cell, dimension)
            if dimension.is_ordered:
                ends |= {f"{end}{at}": sql(f"{end}($cell)", cell=cell) for end in ("MIN", "MAX")}
        target = cast(column("target"), "float")
        sums = {
            "n": sql("COUNT(*)"),
            "total": sql("SUM($x)", x=target),
            "squares": sql("SUM($x * $x)", x=target),
        }
        query = select(keys | sums | ends, self._rows([d.name for d in dimensions]))
        found = self._warehouse.rows(query.group_by(*map(str, range(1, len(keys) + 1))))
        columns = dict(zip([*keys, *sums, *ends], zip(*found, strict=True), strict=True))
        return _Counts(
            [
                Dimension(d.name, np.array(columns[f"code{at}"], np.intp), d.levels, d.is_ordered)
                for at, d in enumerate(dimensions)
            ],
            np.array(columns["is_before"], bool),
            np.array(columns["n"], float),
            np.array(columns["total"], float),
            np.array(columns["squares"], float),
            {
                d.name: (columns[f"MIN{at}"], columns[f"MAX{at}"])
                for at, d in enumerate(dimensions)
                if d.is_ordered
            },
        )

    def _search(self, counts: _Counts) -> list[Candidate]:
        before, now = counts.is_before, ~counts.is_before
        if self._is_rule:
            figures = [side * own for side in (now, before) for own in (counts.rows, counts.totals)]
            return list(best_segments(counts.dimensions, np.column_stack(figures), of_failures))
        if not (now.any() and before.any()):
            return []
        found = [
            candidate
            for sign in (1, -1)
            for candidate in best_segments(counts.dimensions, self._pulls(counts, sign), of_change)
        ]
        return sorted(found, key=lambda candidate: -candidate.score)

    def _pulls(self, counts: _Counts, sign: int) -> Numbers:
        """How far each entry moves the measure, beyond a change that is alike in all rows."""
        pulls = np.zeros((len(counts.rows), 2))
        for side, direction in ((~counts.is_before, sign), (counts.is_before, -sign)):
            rows, totals, squares = counts.rows[side], counts.totals[side], counts.squares[side]
            mean, scale = 0.0, np.abs(totals).sum() or 1.0
            if isinstance(self.check, Avg):
                mean, scale = totals.sum() / rows.sum(), rows.sum()
            spread = (squares - 2 * mean * totals + rows * mean**2).clip(min=0)
            pulls[side] = (
                np.column_stack([direction * (totals - rows * mean), spread / scale]) / scale
            )
        return pulls

    def _explains(self, counts: _Counts, inside: Mask) -> float:
        now, before = ~counts.is_before, counts.is_before
        if self._is_rule:
            return float(counts.totals[inside & now].sum() / counts.totals[now].sum())
        moved = counts.totals * np.where(now, 1, -1 / self.periods)
        if isinstance(self.check, Avg):
            usual = counts.totals[before].sum() / counts.rows[before].sum()
            shares = np.where(now, 1 / counts.rows[now].sum(), -1 / counts.rows[before].sum())
            moved = (counts.totals - counts.rows * usual) * shares
        return float(moved[inside].sum() / moved.sum()) if moved.sum() else 0.0

    def _segment(self, counts: _Counts, candidate: Candidate) -> Segment:
        inside = candidate.holds
        now, before = (
            Figures(int(counts.rows[side].sum()), float(counts.totals[side].sum()))
            for side in (inside & ~counts.is_before, inside & counts.is_before)
        )
        change = None
        if isinstance(self.check, Avg):
            change = "avg", now.total / (now.rows or 1), before.total / (before.rows or 1)
        elif not self._is_rule:
            change = self.check.kind, now.total, before.total / self.periods
        order = list(self._columns)
        conditions = sorted(candidate.conditions, key=lambda c: order.index(c.dimension.name))
        return Segment(
            {c.dimension.name: _cell(c, counts, inside) for c in conditions},
            now,
            before if self.before else None,
            self._explains(counts, inside),
            change,
        )


def _size_by(kind: Sql, sizes: Sequence[Sequence[Any]]) -> Sql:
    whens = [exp.If(this=is_in(kind, [own]), true=literal(rows)) for own, rows in sizes]
    return exp.Case(ifs=whens, default=literal(0)) if whens else literal(0)


def _code(cell: Sql, dimension: Dimension) -> Sql:
    levels = {at: level for at, level in enumerate(dimension.levels) if level is not None}
    if dimension.is_ordered:
        return sql(
            "CASE WHEN $cell IS NULL THEN -1 ELSE $at END", cell=cell, at=bucket(cell, levels)
        )
    of_null = next((at for at, level in enumerate(dimension.levels) if level is None), -1)
    whens = [exp.If(this=sql("$cell IS NULL", cell=cell), true=literal(of_null))]
    whens += (exp.If(this=is_in(cell, [level]), true=literal(at)) for at, level in levels.items())
    return exp.Case(ifs=whens, default=literal(-1))


def _cell(condition: Condition, counts: _Counts, inside: Mask) -> Any:
    dimension = condition.dimension
    if not dimension.is_ordered:
        return dimension.levels[condition.first]
    least, greatest = counts.ends[dimension.name]
    places = np.flatnonzero(inside).tolist()
    return Range(min(least[at] for at in places), max(greatest[at] for at in places))
