"""A pandas, Polars or Arrow frame, and what the checks found in it."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from html import escape
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dq_pipeline.checks.result import NEEDS_ATTENTION, Result
from dq_pipeline.config.errors import ConfigError, DqError, nearest
from dq_pipeline.config.names import name_key
from dq_pipeline.config.yaml_file import key_text
from dq_pipeline.sources.formats.sheet import STORED, distinct_names

_NUMBERS = (int, float, np.integer, np.floating)
_STORED_TYPES = (float, np.floating, Decimal, date, np.datetime64)


class Frame(ABC):
    """Wraps a copy, so that a result stays true if the caller later edits the frame."""

    @abstractmethod
    def take(self, positions: pa.Array) -> Any: ...

    @abstractmethod
    def _columns(self) -> Iterator[tuple[object, Any]]: ...

    def _array(self, column: Any) -> pa.ChunkedArray:
        return column

    def _holds_objects(self, column: Any) -> bool:
        """Whether some of the column's cells may be texts, and others numbers or times."""
        return False

    def to_arrow(self) -> pa.Table:
        """If a column mixes types, the last one is `Chunk.stored`."""
        names: dict[str, str] = {}
        arrays, marks = [], []
        for label, column in self._columns():
            name = key_text(label)
            if name_key(name) in names:
                raise DqError(
                    f"The frame has columns '{names[name_key(name)]}' and '{name}', which rules "
                    "cannot tell apart. Rename one."
                )
            names[name_key(name)] = name
            try:
                arrays.append(_in_a_sql_type(self._array(column)))
            except (pa.ArrowException, UnicodeError) as error:
                problem = type(error).__name__
                raise DqError(f"Column '{name}' of the frame cannot be read: {problem}.") from None
            is_mixed = pa.types.is_string(arrays[-1].type) and self._holds_objects(column)
            marks.append(_stored_marks(column) if is_mixed else "0")
        if not arrays:
            raise DqError("The frame has no columns.")
        table = pa.table(arrays, names=distinct_names(names.values()))
        if all(isinstance(mark, str) for mark in marks):
            return table
        return table.append_column(STORED, pc.binary_join_element_wise(*marks, ""))


class _Pandas(Frame):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.copy()

    def take(self, positions: pa.Array) -> Any:
        return self._frame.take(positions.to_numpy())

    def _columns(self) -> Iterator[tuple[object, Any]]:
        """The named levels of the index count as columns too."""
        yield from self._frame.items()
        taken = {name_key(key_text(label)) for label in self._frame.columns}
        for level, name in enumerate(self._frame.index.names):
            if name is not None and name_key(key_text(name)) not in taken:
                yield name, self._frame.index.get_level_values(level).to_series()

    def _holds_objects(self, column: Any) -> bool:
        inferred = sys.modules["pandas"].api.types.infer_dtype
        return inferred(getattr(column.dtype, "categories", column)) not in ("string", "empty")

    def _array(self, column: Any) -> pa.ChunkedArray:
        values = getattr(column.dtype, "categories", column)
        if values.dtype.name.startswith(("period", "interval")):  # Arrow would give numbers.
            return _as_text(column.map(str, na_action="ignore"), column.isna())
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            array = pa.array(column, from_pandas=True)
            # Arrow reads some mixtures as their first type, such as a time after a date.
            if column.dtype != object or pa.types.is_string(array.type) or _is_uniform(column):
                return array
        if column.dtype != object:  # Sparse, or categories of several types.
            return self._array(type(column)(np.asarray(column, dtype=object), dtype=object))
        return _as_text(column, column.isna())


class _Polars(Frame):
    def __init__(self, frame: Any) -> None:
        self._polars = sys.modules["polars"]
        self._is_lazy = isinstance(frame, self._polars.LazyFrame)
        try:
            self._frame = frame.collect() if self._is_lazy else frame.clone()
        except self._polars.exceptions.PolarsError as error:
            raise DqError(f"The LazyFrame cannot be collected: {error}") from None

    def take(self, positions: pa.Array) -> Any:
        rows = self._frame.select(self._polars.all().gather(self._polars.Series(positions)))
        return rows.lazy() if self._is_lazy else rows

    def _columns(self) -> Iterator[tuple[object, Any]]:
        return ((column.name, column) for column in self._frame.get_columns())

    def _holds_objects(self, column: Any) -> bool:
        return bool(column.dtype == self._polars.Object)

    def _array(self, column: Any) -> pa.ChunkedArray:
        if column.dtype == self._polars.Object:
            return _as_text(column, column.is_null())
        if column.dtype in (self._polars.Int128, self._polars.UInt128):  # Arrow has neither.
            column = column.cast(self._polars.String)
        return pa.chunked_array(column)


class _Arrow(Frame):
    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def take(self, positions: pa.Array) -> Any:
        schema = self._frame.schema
        takeable = pa.schema(map(_without_views, schema))
        return self._frame.cast(takeable).take(positions).cast(schema)

    def _columns(self) -> Iterator[tuple[object, Any]]:
        return zip(self._frame.column_names, self._frame.columns, strict=True)


def frame_of(given: object) -> Frame:
    """Wrap a frame. A caller who has one has imported its library, so dq need not."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(given, pandas.DataFrame):
        return _Pandas(given)
    if polars and isinstance(given, polars.DataFrame | polars.LazyFrame):
        return _Polars(given)
    if isinstance(given, pa.Table | pa.RecordBatch):
        return _Arrow(given)
    kind = type(given).__name__
    raise ConfigError(f"Expected a pandas or Polars DataFrame or an Arrow table, not a {kind}.")


def _without_views(field: pa.Field) -> pa.Field:
    """Arrow cannot take rows from a view of strings, which is what Polars gives it."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_without_views(kind.value_field)))
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return field.with_type(next((to for view, to in plain.items() if view == kind), kind))


def _is_uniform(column: Any) -> bool:
    cells = column.dropna()
    kinds = {(type(cell), getattr(cell, "tzinfo", None) is None) for cell in cells}
    return len(kinds) < 2 or all(issubclass(k, _NUMBERS) and k is not bool for k, _ in kinds)


def _as_text(cells: Any, missing: Any) -> pa.Array:
    pairs = zip(cells, missing, strict=True)
    return pa.array([None if is_missing else str(cell) for cell, is_missing in pairs], pa.string())


def _stored_marks(cells: Any) -> pa.Array:
    return pa.array(["01"[isinstance(cell, _STORED_TYPES)] for cell in cells], pa.string())


def _in_a_sql_type(array: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = array.type
    if pa.types.is_null(kind) or (pa.types.is_dictionary(kind) and kind.value_type == pa.null()):
        return pa.nulls(len(array), pa.string())
    if pa.types.is_decimal256(kind):
        return array.cast(pa.string())
    return array.cast(pa.float32()) if pa.types.is_float16(kind) else array


_HEADER = ("status", "check", "finding")
_MOST_LINES = 100
_COLOURS = {"error": "#d1242f", "fail": "#d1242f", "warn": "#b07800", "pass": "#1f9141"}


class FrameResult:
    def __init__(
        self,
        name: str,
        results: Sequence[Result],
        frame: Frame,
        positions: Mapping[str, pa.Array],
        why: Callable[[str, object], list[dict[str, Any]]],
    ) -> None:
        self._why = why
        self._name, self._results, self._frame, self._positions = name, results, frame, positions

    @property
    def passed(self) -> bool:
        """Whether `dq check` would exit with 0: no check has the status `fail` or `error`."""
        return not any(result.failed for result in self._results)

    @property
    def results(self) -> list[dict[str, Any]]:
        """The results, in the form of `dq check --json`."""
        return [{"pipeline": self._name, **result.as_json()} for result in self._results]

    def failing_rows(self, name: str) -> Any:
        """The rows that break a row rule, as they were given and in the same kind of frame."""
        if name in self._positions:
            return self._frame.take(self._positions[name])
        findings = {result.check: result for result in self._results}
        if name not in findings:
            raise ConfigError(f"There is no check '{name}'. {nearest(name, findings)}")
        if findings[name].status in ("error", "skipped"):
            raise ConfigError(f"{name} gave no verdict: {findings[name].message}")
        raise ConfigError(f"{name} judges the table as a whole, so it has no failing rows.")

    def why(self, name: str, before: object = None) -> list[dict[str, Any]]:
        """Where a check's failures or its change since the frame `before` are concentrated.

        It gives what `dq why --json` does.
        """
        return self._why(name, before)

    def __bool__(self) -> bool:
        """Without this method, `assert check(…)` could never fail."""
        return self.passed

    def __repr__(self) -> str:
        lines = [[_on_one_line(cell) for cell in line] for line in (_HEADER, *self._lines())]
        width = max(len(check) for _, check, _ in lines)
        rows = (f"  {status:<8}  {check:<{width}}  {finding}" for status, check, finding in lines)
        return "\n".join([self._summary(), *rows])

    def _repr_html_(self) -> str:
        rows = [_html_row("th", _HEADER), *(_html_row("td", line) for line in self._lines())]
        # The classes keep a notebook from typesetting what stands between two $ signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{escape(self._summary())}</b></p><table>{''.join(rows)}</table></div>"
        )

    def _summary(self) -> str:
        counts = Counter(result.status for result in self._worst_first())
        said = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        cut = f" (the first {_MOST_LINES} are shown)" if len(self._results) > _MOST_LINES else ""
        return f"{self._name}: {said or 'no checks'}{cut}"

    def _lines(self) -> list[tuple[str, str, str]]:
        return [
            (
                result.status,
                result.label,
                result.message,
            )
            for result in self._worst_first()[:_MOST_LINES]
        ]

    def _worst_first(self) -> list[Result]:
        return sorted(self._results, key=lambda result: NEEDS_ATTENTION.index(result.status))


def _on_one_line(text: str) -> str:
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def _html_row(tag: str, line: Sequence[str]) -> str:
    colours = (_COLOURS.get(line[0], "inherit"), "inherit", "inherit")
    cells = (
        f'<{tag} style="text-align:left;color:{colour}">{escape(text)}</{tag}>'
        for colour, text in zip(colours, line, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"
