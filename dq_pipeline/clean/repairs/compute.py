"""`compute` and `fill.sql`: a cell as an expression over its own row."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from sqlglot import exp

from dq_pipeline.clean.arrival import Arrival
from dq_pipeline.clean.cells import CellChange, Cells
from dq_pipeline.clean.settings import PARTITION, Cleaning
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import Warehouse, WarehouseError, WarehouseUnavailable
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    all_of,
    any_of,
    as_text,
    cast,
    column,
    constant_rows,
    is_in,
    select,
    sql,
)
from dq_pipeline.warehouse.text_sql import cast_if_plain
from dq_pipeline.warehouse.user_sql import names_read, over_row
from dq_pipeline.warehouse.value_sql import TIMES, as_written, cast_beside


@dataclass(frozen=True)
class Expression:
    """The SQL that a pipeline file gives for one column."""

    column: str
    written: str
    dialect: str
    timezone: str
    has_type_check: bool
    """Without a type check, nothing would report a result that the column cannot hold."""
    arrival: Arrival

    @property
    def reads(self) -> list[str]:
        return list(names_read(user_sql.expression(self.written, self.dialect)))

    def computed(self, warehouse: Warehouse, rows: Relation) -> CellChange:
        value, is_unreadable = self.value(warehouse, rows)
        when = sql("$value IS DISTINCT FROM $own", value=value, own=column(self.column, "t"))
        if is_unreadable is not None:
            when = sql("$differs OR $unreadable", differs=when, unreadable=is_unreadable)
        return CellChange(
            self.column, when, value, "computed", self.written, is_unreadable=is_unreadable
        )

    def filled(self, warehouse: Warehouse, rows: Relation) -> CellChange:
        # Only blanks reach the expression, so that it need not suit the other rows.
        cell, result = column(self.column, "t"), self.value(warehouse, rows)[0]
        value = sql("CASE WHEN $own IS NULL THEN $result END", own=cell, result=result)
        # Where a pattern does not match, some engines give NULL and others an empty text.
        if rows.columns[self.column] == "text":
            value = sql("NULLIF($value, '')", value=value)
        when = sql("$value IS NOT NULL", value=value)
        return CellChange(self.column, when, value, "computed", self.written)

    def value(self, warehouse: Warehouse, rows: Relation) -> tuple[Sql, Sql | None]:
        """Return the result in the column's type, and a test for a failed cast if one can fail."""
        kind = rows.columns[self.column]
        result, result_type = self._result(warehouse, rows)
        if kind == "other" or result_type == "other":
            raise DqError(f"`{self.written}` must give '{self.column}' a text, number or time.")
        if kind == "text":
            return sql("NULLIF($text, '')", text=as_text(result, result_type)), None
        if kind == result_type == "decimal":
            cell = column(self.column, "t")
            value = cast_beside(as_text(result, result_type), cell, kind, self.timezone)
        elif kind == result_type or (kind == "float" and result_type in NUMBERS):
            return cast(as_written(result, result_type), kind), None
        elif (kind, result_type) == ("decimal", "float"):
            fits = "CASE WHEN ABS($x) < 1e28 THEN $rounded END"
            value = sql(fits, x=result, rounded=cast(result, kind))
        elif self.has_type_check:
            value = cast_if_plain(_plain_text(result, result_type, kind), kind, self.timezone)
        else:
            raise DqError(
                f"`{self.written}` gives {result_type}, and '{self.column}' is stored as {kind}. "
                "Cast it, or give the column a `type`."
            )
        has_result = "$value IS NULL AND $result <> ''"
        return value, sql(has_result, value=value, result=as_text(result, result_type))

    def _result(self, warehouse: Warehouse, rows: Relation) -> tuple[Sql, ColumnType]:
        looked_up = {
            name: kind
            for name, kind in self.arrival.columns.items()
            if find_name(name, self.reads) and not find_name(name, rows.columns)
        }
        blanks = {name: cast(None, kind) for name, kind in looked_up.items()}
        readable = Relation(
            rows.label,
            select(rows.all_columns() | blanks, rows.source) if blanks else rows.source,
            {**rows.columns, **looked_up},
        )
        result = exp.Paren(this=over_row(user_sql.expression(self.written, self.dialect), readable))
        kind = rows.columns[self.column]
        if PARTITION in looked_up and result.this == column(PARTITION) and kind in TIMES:
            return self.arrival.start(kind), kind
        result_type = self._type_of(warehouse, result, readable)
        for use in list(result.find_all(exp.Column)):
            if use.name in looked_up and use.table in ("", "t"):
                use.replace(self.arrival.cell(use.name))
        return result, result_type

    def _type_of(self, warehouse: Warehouse, result: Sql, rows: Relation) -> ColumnType:
        """Asking the engine also finds unknown functions and unsuitable arguments."""
        read = {rows.name_of(name): rows.columns[rows.name_of(name)] for name in self.reads}
        sample = (
            rows.source if "other" in read.values() else constant_rows({"_": "text", **read}, [])
        )
        try:
            return warehouse.query_columns(select({"result": result}, sample))[0].type
        except WarehouseUnavailable:
            raise
        except WarehouseError as error:
            types = ", ".join(f"'{name}' is {kind}" for name, kind in read.items())
            cause = str(error).splitlines()[0]
            raise DqError(f"`{self.written}` cannot run: {cause} {types}".rstrip()) from None


def _plain_text(result: Sql, result_type: ColumnType, wanted: ColumnType) -> Sql:
    text = as_text(result, result_type)
    if (result_type, wanted) == ("timestamp", "date"):  # A date plus an interval is a timestamp.
        return sql("REPLACE($text, ' 00:00:00', '')", text=text)
    if (result_type, wanted) == ("date", "timestamp"):
        return sql("$text || ' 00:00:00'", text=text)
    return text


BY_RULES = ("matched", "dependency", "lookup", "copy", "computed", "review")
BY_MODELS = ("ai_fill", "ai_mapped", "ai_computed")


@dataclass(frozen=True)
class Formulas:
    """Keeps computed cells in agreement with the cells that they read."""

    settings: Cleaning
    arrival: Arrival

    def expression(self, name: str, written: str) -> Expression:
        settings = self.settings
        has_type = settings.columns[name].type is not None
        return Expression(
            name, written, settings.dialect, settings.timezone, has_type, self.arrival
        )

    def following(self, changed: Collection[str]) -> dict[str, list[str]]:
        """The computed columns that these bear on, readers last, each with its changing inputs.

        A formula that reads its own column, however indirectly, runs only once.
        """
        columns = self.settings.columns
        reads = {
            name: [
                found
                for read in self.expression(name, rules.compute).reads
                if (found := find_name(read, columns))
            ]
            for name, rules in columns.items()
            if rules.compute
        }
        sound = {name: own for name, own in reads.items() if name not in _inputs(own, reads)}
        moving, following = set(changed), {}
        for name in readers_last(sound):
            if inputs := [read for read in sound[name] if read in moving]:
                following[name] = inputs
                moving.add(name)
        return following

    def again(
        self, warehouse: Warehouse, cells: Cells, changed: Collection[str], by: Sequence[str]
    ) -> Cells:
        """Compute anew where one of the `changed` columns has one of the sources `by`."""
        for name, inputs in self.following(changed).items():
            rules, own = self.settings.columns[name], column(f"{name}_source", "t")
            change = self.expression(name, rules.compute or "").computed(warehouse, cells.rows)
            is_plain = sql("COALESCE($own, 'source') IN ('source', 'computed')", own=own)
            by_model = has_source(inputs, BY_MODELS)
            conditions = [is_plain, has_source(inputs, by), any_of([change.when, by_model])]
            if rules.fill:  # Its blanks may have been filled since.
                conditions.append(sql("$value IS NOT NULL", value=change.after))
            source = sql("CASE WHEN $ai THEN 'ai_computed' ELSE 'computed' END", ai=by_model)
            cells = cells.apply(
                "compute", [replace(change, when=all_of(conditions), source=source)]
            )
        return cells


def has_source(names: Sequence[str], sources: Sequence[str]) -> Sql:
    marks = (sql("COALESCE($own, '')", own=column(f"{name}_source", "t")) for name in names)
    return any_of(is_in(mark, sources) for mark in marks)


def _inputs(first: Sequence[str], reads: Mapping[str, Sequence[str]]) -> list[str]:
    found = list(first)
    for name in found:
        found += [read for read in reads.get(name, ()) if read not in found]
    return found


def readers_last(reads: Mapping[str, Sequence[str]]) -> list[str]:
    """Columns that read each other keep the order of the pipeline file."""
    graph = {
        name: [
            found for name_read in read if (found := find_name(name_read, reads)) and found != name
        ]
        for name, read in reads.items()
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        return list(reads)
