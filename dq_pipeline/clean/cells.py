"""Which repair may change which cell, and the one place that applies and logs changes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from sqlglot import exp

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import slug
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText, stored_table
from dq_pipeline.warehouse.sql import (
    Columns,
    ColumnType,
    Relation,
    Sql,
    all_of,
    any_of,
    as_text,
    cast,
    column,
    constant_rows,
    has_key_in,
    left_join,
    select,
    sql,
    union_all,
)

FAULTS = "_faults"


def type_check_name(name: str) -> str:
    return slug(f"{slug(name)}_type")


def fault_mark(name: str) -> str:
    """What `_faults` holds if this column's cell is unreadable."""
    return f",{type_check_name(name)},"


def is_unreadable(name: str, of: str | None = None, faults: str = FAULTS) -> Sql:
    return sql("STRPOS($faults, $mark) > 0", faults=column(faults, of), mark=fault_mark(name))


def with_fault(faults: Sql, name: str, when: Sql) -> Sql:
    longer = "$faults || CASE WHEN $when THEN $mark ELSE '' END"
    return sql(longer, faults=faults, when=when, mark=fault_mark(name))


def without_fault(faults: Sql, name: str, when: Sql) -> Sql:
    shorter = "REPLACE($faults, $mark, CASE WHEN $when THEN '' ELSE $mark END)"
    return sql(shorter, faults=faults, when=when, mark=fault_mark(name))


_QUERIES_AT_ONCE = 10


class Change(NamedTuple):
    """One change to one cell, as of the last publish."""

    row_id: str
    """The row's `_row`."""
    column_name: str
    """The cell's column."""
    before: str | None
    """The cell before the change, as text."""
    after: str | None
    """The cell after it."""
    source: str
    """What changed it."""
    reason: str | None
    """The evidence, such as "24 of 25 rows with zip 35233"."""
    step: str
    """`clean` for a change in the clean table, or `publish` for a later one, such as a model's
    fill."""


_WITHOUT_STEP = [name for name in Change._fields if name != "step"]
CHANGES = Ledger("changes", Change, UserText(messages=["reason"]))
"""The changes to published and quarantined rows. It goes through the gate with those rows."""
CLEAN_CHANGES = stored_table("dq_clean_changes", UserText(messages=["reason"]))
"""The changes to the clean table's rows, each with the version of the build that logged it."""
CLEAN_CHANGE_COLUMNS: Columns = {**CHANGES.columns, "build": "integer"}


def changed_cells(rows: Sql, **fields: Any) -> exp.Select:
    """A query for `change_log`, over `rows` under the alias `t`."""
    fields = {"row_id": column("_row", "t"), **fields}
    return select({name: cast(fields[name], "text") for name in _WITHOUT_STEP}, rows)


def change_log(changes: Changeset, step: str, queries: Sequence[Sql], **more: Sql) -> Sql:
    """The queries' changes as rows of `changes`, with `more` columns."""
    found = union_all(queries[:_QUERIES_AT_ONCE]) if queries else constant_rows(CHANGES.columns, [])
    if queries[_QUERIES_AT_ONCE:]:  # One statement for a wide table would be too long.
        found = table = changes.scratch("changed_cells", found)
        for start in range(_QUERIES_AT_ONCE, len(queries), _QUERIES_AT_ONCE):
            batch = union_all(queries[start : start + _QUERIES_AT_ONCE])
            changes.store.warehouse.insert(table, _WITHOUT_STEP, batch)
    outputs = {name: column(name) for name in _WITHOUT_STEP} | {"step": cast(step, "text")}
    return select(outputs | more, found)


def row_ids(rows: Sql) -> Sql:
    """A query of these rows' ids, by which a patch takes their changes out of the log."""
    return select({"row_id": column("_row")}, rows)


CellStep = Literal[
    "correction",
    "mend",
    "compute",
    "standardize",
    "repair",
    "fill",
    "decision",
    "mapping",
    "default",
]
_BLANK = "$value IS NULL AND COALESCE($source, 'computed') = 'computed' AND NOT $unreadable"
_NOT_BY_A_PERSON = "COALESCE($source, '') NOT IN ('correction', 'review')"
_AS_IT_CAME = "$source IN ('source', 'computed') AND $value IS NOT NULL"
_MAY_CHANGE: Mapping[CellStep, str] = {
    "correction": "TRUE",
    "mend": "COALESCE($source, '') <> 'correction'",
    "compute": f"{_NOT_BY_A_PERSON} AND NOT $unreadable",
    "standardize": _AS_IT_CAME,
    "repair": _NOT_BY_A_PERSON,
    "fill": _BLANK,
    # A decision finds its blank by the row's other cells, so it waits for those to be repaired.
    "decision": f"{_BLANK} OR $read IS NULL AND $source IN ('computed', 'dependency', 'lookup')",
    "mapping": f"{_AS_IT_CAME} AND $typed IS NOT NULL",
    "default": f"{_BLANK} OR $value IS NULL AND $source = 'review'",
}
"""Which cells each step may change, in running order. A model fills blanks after `decision`."""


class Join(NamedTuple):
    table: Sql
    alias: str
    on: Sql


@dataclass(frozen=True)
class CellChange:
    """A proposal for the cells of one column. Its SQL reads the rows, as `t`, and its `joins`."""

    column: str
    when: Sql
    after: Sql
    source: Sql | str
    evidence: Sql | str | None = None
    joins: Sequence[Join] = ()
    provenance: Mapping[str, tuple[Sql, ColumnType]] = field(default_factory=dict)
    """By suffix, more columns that describe the cell, such as `model`."""
    is_unreadable: Sql | None = None
    """True where `after` is NULL because the result is no value of the column's type."""


def note_name(what: str, name: str) -> str:
    """A working column's name: `read` holds a cell before any step, `given` its source text."""
    return f"_dq_{what}_{fingerprint(name)[:12]}"


def may_change(step: CellStep, name: str, of: str | None = None, *, has_type: bool = True) -> Sql:
    return sql(
        _MAY_CHANGE[step],
        value=column(name, of),
        source=column(f"{name}_source", of),
        typed=column(f"{name}_typed", of),
        read=column(note_name("read", name), of),
        unreadable=is_unreadable(name, of) if has_type else False,
    )


@dataclass(frozen=True)
class Cells:
    """Rows on their way through the steps."""

    rows: Relation
    notes: Columns = field(default_factory=dict)
    """Working columns that `rows.source` has too."""
    changed: Sequence[str] = ()
    """For each `CellChange` applied so far, its column."""

    def apply(self, step: CellStep, changes: Iterable[CellChange]) -> "Cells":
        """Apply at most one change a column. Each change reads the rows as they were before."""
        numbered = dict(enumerate(changes, start=len(self.changed)))
        if not numbered:
            return self
        types, notes = dict(self.rows.columns), dict(self.notes)
        proposed = {name: column(name, "t") for name in (*types, *notes)}
        outputs = {name: column(name) for name in proposed}
        for at, change in numbered.items():
            proposed |= self._proposed(step, at, change)
            outputs |= self._applied(step, at, change, outputs[FAULTS])
            notes |= {f"_dq_{part}_{at}": "text" for part in _LOGGED}
            types |= {f"{change.column}_{n}": kind for n, (_, kind) in change.provenance.items()}
        query = select(proposed, self.rows.source)
        for change in numbered.values():
            for join in change.joins:
                left_join(query, *join)
        changed = [*self.changed, *(change.column for change in numbered.values())]
        return Cells(Relation(self.rows.label, select(outputs, query), types), notes, changed)

    def stored(self, store: Callable[[Sql], Sql]) -> "Cells":
        """The same cells, read from the table that `store` makes of their query."""
        return replace(self, rows=self.rows.over(store(self.rows.source)))

    def stored_since(self, earlier: "Cells", store: Callable[[Sql], Sql]) -> "Cells":
        """Like `stored`, but store only the rows that changed since the stored `earlier`."""
        places = range(len(earlier.changed), len(self.changed))
        is_changed = any_of(sql("$a IS NOT NULL", a=column(f"_dq_source_{at}")) for at in places)
        types, had = {**self.rows.columns, **self.notes}, {*earlier.rows.columns, *earlier.notes}
        changed = store(select({n: column(n) for n in types}, self.rows.source).where(is_changed))
        kept = {n: column(n) if n in had else cast(None, kind) for n, kind in types.items()}
        others = select(kept, earlier.rows.source).where(has_key_in(["_row"], "t", changed).not_())
        both = union_all([others, select({name: column(name) for name in types}, changed)])
        return replace(self, rows=self.rows.over(both))

    def log(self) -> list[Sql]:
        """Queries for `change_log`. A person who leaves a value as it is has changed nothing."""
        queries: list[Sql] = []
        for at, name in enumerate(self.changed):
            noted = {part: column(f"_dq_{part}_{at}") for part in _LOGGED}
            differs = """$source IS NOT NULL AND ($before IS DISTINCT FROM $after
                OR $after IS NULL OR $source = 'correction')"""
            found = changed_cells(self.rows.source, column_name=name, **noted)
            queries.append(found.where(sql(differs, **noted)))
        return queries

    def _proposed(self, step: CellStep, at: int, change: CellChange) -> dict[str, Sql]:
        name = change.column
        allowed = may_change(step, name, "t", has_type=self.rows.columns[name] != "text")
        when = all_of([allowed, change.when])
        source = sql("CASE WHEN $when THEN $source END", when=when, source=change.source)
        proposed = {f"_dq_source_{at}": cast(source, "text"), f"_dq_value_{at}": change.after}
        proposed[f"_dq_reason_{at}"] = cast(change.evidence, "text")
        if change.is_unreadable is not None:
            proposed[f"_dq_unreadable_{at}"] = change.is_unreadable
        return proposed | {f"_dq_{n}_{at}": value for n, (value, _) in change.provenance.items()}

    def _applied(self, step: CellStep, at: int, change: CellChange, faults: Sql) -> dict[str, Sql]:
        name, kind = change.column, self.rows.columns[change.column]
        source, value = column(f"_dq_source_{at}"), column(f"_dq_value_{at}")

        def where_changed(new: Sql, old: Sql | None = None) -> Sql:
            either = "CASE WHEN $source IS NOT NULL THEN $new ELSE $old END"
            return sql(either, source=source, new=new, old=old)

        before = as_text(column(name), kind)
        if (given := note_name("given", name)) in self.notes:
            is_as_given = sql("TRUE") if step == "correction" else is_unreadable(name)
            either = "CASE WHEN $is_as_given THEN $given ELSE $before END"
            before = sql(either, is_as_given=is_as_given, given=column(given), before=before)
        outputs = {
            name: where_changed(value, column(name)),
            f"{name}_source": where_changed(source, column(f"{name}_source")),
            f"_dq_source_{at}": source,
            f"_dq_before_{at}": where_changed(before),
            f"_dq_after_{at}": where_changed(as_text(value, kind)),
            f"_dq_reason_{at}": where_changed(column(f"_dq_reason_{at}")),
        }
        is_changed = sql("$source IS NOT NULL", source=source)
        if change.is_unreadable is not None:
            is_lost = all_of([is_changed, column(f"_dq_unreadable_{at}")])
            outputs[FAULTS] = with_fault(faults, name, is_lost)
        elif kind != "text" and step in ("correction", "mend", "repair"):
            outputs[FAULTS] = without_fault(faults, name, is_changed)
        for part in change.provenance:
            shown, new = f"{name}_{part}", column(f"_dq_{part}_{at}")
            has_it = shown in self.rows.columns
            outputs[shown] = sql("COALESCE($a, $b)", a=column(shown), b=new) if has_it else new
        return outputs


_LOGGED = ("source", "before", "after", "reason")
