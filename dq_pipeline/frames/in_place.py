"""Row rules on a frame's own cells: the failing rows first, and from them the counts.

An Arrow column has no minimum and maximum by which a count could skip rows, so to count the
failures and then find them would read it twice.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dq_pipeline.checks.key_rules import Unique
from dq_pipeline.checks.queries import names_in, reads_own_row_only
from dq_pipeline.checks.row_rule import RowRule, ValueRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.value_rules import NotNull
from dq_pipeline.config.errors import DqError
from dq_pipeline.warehouse.duckdb import InMemory
from dq_pipeline.warehouse.sql import Relation, Sql, column, select

_SAMPLE = 8_000
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


class Failures(NamedTuple):
    positions: pa.Array
    figures: dict[str, int]


class _Distinct(NamedTuple):
    """A column's distinct texts, NULL among them, in a view in which `_line` numbers them."""

    view: Sql
    size: int
    number_of_row: np.ndarray


class InPlace:
    def __init__(self, warehouse: InMemory, rows: pa.Table, numbered: Relation) -> None:
        """`numbered` reads the same `rows` in SQL, with their `_line`."""
        self._warehouse, self._rows, self._numbered = warehouse, rows, numbered
        self._distinct: dict[str, _Distinct | None] = {}

    def failures(self, rule: RowRule, scope: Scope) -> Failures | None:
        """None if the rule has to be measured as on a table, which also words any error."""
        try:
            if scope.by or scope.filter is not None or not len(self._rows):
                return None
            if type(rule) is Unique:
                return self._repeats(rule, scope)
            if type(rule) is NotNull and (cells := self._plain(scope)) is not None:
                return self._at(_places_of(cells.is_null()) if cells.null_count else np.arange(0))
            if type(rule).figures in (RowRule.figures, ValueRule.figures):
                return self._by_query(rule, scope)
        except DqError:
            return None
        return None

    def _at(self, positions: np.ndarray, **figures: int) -> Failures:
        counts = {"rows": len(self._rows), "failing": len(positions)}
        return Failures(pa.array(positions, pa.int64()), counts | figures)

    def _plain(self, scope: Scope, name: str | None = None) -> pa.ChunkedArray | None:
        """The column, if Arrow and SQL agree on which of its cells are NULL."""
        name = scope.column(name).name
        if name not in self._rows.column_names:
            return None
        cells = self._rows[name]
        is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        return cells if is_number or cells.type in _TEXTS else None

    def _repeats(self, rule: Unique, scope: Scope) -> Failures | None:
        """Integers are sorted in less time than a warehouse takes to group them."""
        cells = self._plain(scope, *rule.columns) if len(rule.columns) < 2 else None
        if cells is None or not pa.types.is_integer(cells.type):
            return None
        ordered = np.sort(cells.drop_null().to_numpy())
        repeated = pa.array(np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
        if cells.null_count > 1 and not rule.allows_null:
            repeated = pa.concat_arrays([repeated, pa.nulls(1, cells.type)])
        positions = _places_of(pc.is_in(cells, repeated)) if len(repeated) else np.arange(0)
        return self._at(positions, count=len(repeated))

    def _by_query(self, rule: RowRule, scope: Scope) -> Failures | None:
        broken = rule.broken(scope)
        others = rule.other_failures(scope) if isinstance(rule, ValueRule) else {}
        if not all(map(reads_own_row_only, (broken, *others.values()))):
            return None
        read = {name for test in (broken, *others.values()) for name in names_in(test)}
        if not read <= scope.relation.columns.keys() & self._rows.column_names:
            return None
        distinct = self._distinct_of(scope, *read) if len(read) == 1 else None
        source = distinct.view if distinct else self._numbered.only([*read, "_line"]).source
        query = select({"_line": column("_line"), **others}, source).where(broken, copy=False)
        found = self._warehouse.arrow(query)
        lines = found["_line"].to_numpy()
        by_kind = {name: lines[_places_of(found[name])] for name in others}
        if not distinct or not len(lines):
            return self._at(np.sort(lines) - 1, **{name: len(own) for name, own in by_kind.items()})
        is_broken = np.zeros(distinct.size, bool)
        is_broken[lines] = True
        positions = np.flatnonzero(is_broken.take(distinct.number_of_row))
        failing = distinct.number_of_row[positions]
        counts = {name: int(np.isin(failing, own).sum()) for name, own in by_kind.items()}
        return self._at(positions, **counts)

    def _distinct_of(self, scope: Scope, name: str) -> _Distinct | None:
        """None unless the column holds texts, and its first rows repeat."""
        if name not in self._distinct:
            self._distinct[name], cells = None, self._plain(scope, name)
            if cells is not None and cells.type in _TEXTS and _repeats_often(cells):
                # Told to encode NULL too, Arrow makes it an empty text in a view of strings.
                encoded = cells.dictionary_encode()
                texts = pa.concat_arrays([encoded.chunks[-1].dictionary, pa.nulls(1, cells.type)])
                parts = [chunk.indices.fill_null(len(texts) - 1) for chunk in encoded.chunks]
                numbers = pa.chunked_array(parts).to_numpy()
                view = scope.context.store.table(f"dq_distinct_{len(self._distinct)}")
                numbered = pa.table({name: texts, "_line": np.arange(len(texts))})
                self._warehouse.view_of(view, numbered)
                self._distinct[name] = _Distinct(view, len(texts), numbers)
        return self._distinct[name]


def _repeats_often(cells: pa.ChunkedArray) -> bool:
    first = cells[:_SAMPLE]
    return 2 * len(first.unique()) < len(first)


def _places_of(is_true: pa.ChunkedArray) -> np.ndarray:
    if not len(is_true):
        return np.arange(0)
    return np.asarray(pc.indices_nonzero(is_true)).astype(np.int64)
