"""Comparing published rows before and after a publish, in the warehouse.

Rows pair by their key where it is unique, and otherwise by their place. Most pair with themselves,
so those are set aside first, and the rows of a patch give the figures that whole tables would.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.publish.publications import EXAMPLES_SHOWN, ChangedColumn, Example
from dq_pipeline.sources.base import RowPlaces
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.base import Row
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    all_of,
    any_of,
    cast,
    column,
    has_key_in,
    joined_key,
    left_join,
    select,
    sql,
    union_all,
)

_COLUMNS_AT_ONCE = 10
_LONGEST_EXAMPLE = 80


class Fate(NamedTuple):
    """Where some withdrawn rows of one delivery are now."""

    load: str
    reasons: Sequence[str]
    """The checks that quarantine them, if any do."""
    is_duplicate: bool
    has_new_key: bool
    rows: int


class Circumstances(NamedTuple):
    """What is known about a changed cell besides its values."""

    column: str
    is_from_source: bool
    """Whether another row of the source has taken the place of the cell's row."""
    source_before: str | None
    source_after: str | None


class ChangedGroup(NamedTuple):
    circumstances: Circumstances
    load: str
    """The delivery of the rows as they were published."""
    cells: int


@dataclass(frozen=True)
class Comparison:
    changes: Changeset
    old: Relation
    new: Relation
    whole: Relation
    """The new table, which has more rows than `new` in a patch."""
    compared: Sequence[str]
    """The new table's columns, without provenance."""
    key: Sequence[str]
    places: RowPlaces

    @cached_property
    def added_and_withdrawn(self) -> tuple[int, int]:
        counted = """SELECT COUNT(*) - COUNT(old_row), COUNT(*) - COUNT(new_row) FROM $m AS m"""
        [(added, withdrawn)] = self._rows(sql(counted, m=self._matches))
        return added, withdrawn

    @cached_property
    def changed(self) -> int:
        return self.changes.store.warehouse.count(self._changed_rows)

    def changed_columns(self) -> Iterator[ChangedColumn]:
        for name, kind in self.new.columns.items():
            if (old := self._old_names.get(name)) is None:
                yield ChangedColumn(column=name, change="added", after=kind)
                continue
            if name_key(old) != name_key(name) and old != self._stored_name(name):
                yield ChangedColumn(column=name, change="renamed", before=old, after=name)
            if (was := self.old.columns[old]) != kind:
                yield ChangedColumn(column=name, change="retyped", before=was, after=kind)
        for name, kind in self.old.columns.items():
            if name not in self._old_names.values():
                yield ChangedColumn(column=name, change="dropped", before=kind)

    def fates(self, quarantine: Sql, duplicates: Sql | None) -> list[Fate]:
        """`quarantine` and `duplicates` need only have the rows that this publish moves there."""
        if not self.added_and_withdrawn[1]:
            return []
        origin = {"origin": self.places.origin}

        def unmatched(side: str, other: str) -> Sql:
            lacks_other = sql("$row IS NULL", row=column(other))
            return select({"_row": column(side)}, self._matches).where(lacks_other)

        found = {
            "q": sql(
                "SELECT $origin AS origin, MIN(_reasons) AS reasons FROM $rows AS t GROUP BY 1",
                rows=quarantine,
                **origin,
            ),
            "a": select(origin, unmatched("new_row", "old_row")),
            "d": select(origin, duplicates or self.new.where(sql("FALSE")).source),
        }
        gone = select(origin | {"load": self.places.load}, unmatched("old_row", "new_row"))
        outputs = {"load": column("load", "t"), "reasons": column("reasons", "q")}
        outputs |= {alias: sql("$o IS NOT NULL", o=column("origin", alias)) for alias in "da"}
        joined = select(outputs, gone)
        for alias, rows in found.items():
            left_join(joined, rows, alias, column("origin", alias).eq(column("origin", "t")))
        counted = "SELECT $fields, COUNT(*) FROM $joined AS j GROUP BY 1, 2, 3, 4"
        counts = self._rows(sql(counted, fields=list(map(column, outputs)), joined=joined))
        return [Fate(load, json.loads(why or "[]"), *rest) for load, why, *rest in counts]

    def changed_groups(self) -> Iterator[ChangedGroup]:
        counted = """SELECT name, is_from_source, source_before, source_after, $load, COUNT(*)
            FROM $cells AS t GROUP BY 1, 2, 3, 4, 5"""
        for cells in self._changed_cells(self._columns_with_changes):
            for *known, load, number in self._rows(
                sql(counted, load=self.places.load, cells=cells)
            ):
                yield ChangedGroup(Circumstances(*known), load, number)

    def examples(self, quoted: Collection[str]) -> Iterator[tuple[Circumstances, Example]]:
        """The commonest changes in each of the circumstances."""
        commonest = """
            SELECT name, is_from_source, source_before, source_after, old_text, new_text, n
            FROM (
              SELECT name, is_from_source, source_before, source_after, old_text, new_text,
                COUNT(*) AS n FROM $cells AS c GROUP BY 1, 2, 3, 4, 5, 6) AS t
            QUALIFY ROW_NUMBER() OVER (
              PARTITION BY name, is_from_source, source_before, source_after
              ORDER BY n DESC, old_text, new_text) <= $most"""
        shown = [name for name in self._columns_with_changes if name in quoted]
        for cells in self._changed_cells(shown):
            for *known, old, new, n in self._rows(sql(commonest, cells=cells, most=EXAMPLES_SHOWN)):
                before, after = (_shortened(text) for text in (old, new))
                yield Circumstances(*known), Example(before=before, after=after, cells=n)

    @cached_property
    def _old_names(self) -> dict[str, str]:
        """For each new column that the old table has too, its name there."""
        listed = self.changes.store.column_names
        renamed = {listed.get(name_key(old)): old for old in self.old.columns}
        found = {
            name: find_name(self._stored_name(name), self.old.columns)
            or find_name(name, self.old.columns)
            or renamed.get(name)
            for name in self.new.columns
        }
        return {name: old for name, old in found.items() if old}

    def _stored_name(self, name: str) -> str:
        return self.changes.store.warehouse.stored_name(name)

    def _identities(self, rows: Relation, names: Mapping[str, str]) -> dict[str, Sql]:
        key: Sql = cast(None, "text")
        parts = [find_name(part, self._old_names) for part in self.key]
        if parts and all(parts):
            texts = [rows.text(names[part]) for part in filter(None, parts)]
            known = all_of(sql("$text IS NOT NULL", text=text) for text in texts)
            key = sql("CASE WHEN $known THEN $key END", known=known, key=joined_key(texts))
        same = sql("$origin || COALESCE($key, '')", origin=self.places.origin, key=key)
        return {"_dq_same": same, "_dq_key": key, "_dq_place": self.places.place}

    @cached_property
    def _sides(self) -> tuple[Sql, Sql]:
        """The old and the new rows, each with what pairs it."""
        new_names = {name: name for name in self.new.columns}
        old, new = (
            select(rows.all_columns() | self._identities(rows, names), rows.source)
            for rows, names in ((self.old, self._old_names), (self.new, new_names))
        )
        return old, new

    @cached_property
    def _matches(self) -> Sql:
        """`old_row` and `new_row` of the rows that do not pair with themselves; one may be NULL."""
        names = ("_row", "_dq_same", "_dq_key", "_dq_place")
        old, new = (
            Relation("", side, dict.fromkeys(names, "text")).only(names) for side in self._sides
        )
        unpaired = union_all(
            select(rows.all_columns() | {"is_new": is_new}, rows.source).where(
                has_key_in(["_dq_same"], "t", others.source).not_()
            )
            for is_new, (rows, others) in enumerate([(old, new), (new, old)])
        )
        rest = self.changes.scratch("unpaired", unpaired)
        if len(self._rows(sql("SELECT DISTINCT is_new FROM $rest AS t", rest=rest))) < 2:
            one_side = """SELECT CASE WHEN is_new = 0 THEN _row END AS old_row,
                CASE WHEN is_new = 1 THEN _row END AS new_row FROM $rest AS t"""
            return sql(one_side, rest=rest)
        matches = """SELECT MAX(CASE WHEN is_new = 0 THEN _row END) AS old_row,
              MAX(CASE WHEN is_new = 1 THEN _row END) AS new_row
            FROM (
              SELECT _row, is_new, pair,
                ROW_NUMBER() OVER (PARTITION BY pair, is_new ORDER BY _row) AS turn
              FROM $labelled AS p) AS t
            GROUP BY pair, turn"""
        return self.changes.scratch("matches", sql(matches, labelled=self._with_pair(rest)))

    def _with_pair(self, rest: Sql) -> Sql:
        """The unpaired rows, each with the key or the place that it pairs by."""
        if not self.key:
            return sql("SELECT _row, is_new, _dq_place AS pair FROM $rest AS t", rest=rest)
        key = self._identities(self.whole, {name: name for name in self.whole.columns})["_dq_key"]
        keys = select({"_dq_key": key}, self.whole.source)
        # The old table has a key as often as the new one, but for the unpaired rows.
        return sql(
            """SELECT t._row, t.is_new,
              CASE WHEN t._dq_key IS NOT NULL AND COALESCE(k.n, 0) < 2
                AND COALESCE(k.n, 0) + SUM(1 - 2 * t.is_new) OVER (PARTITION BY t._dq_key) < 2
              THEN 'key ' || t._dq_key ELSE t._dq_place END AS pair
            FROM $rest AS t LEFT JOIN (
              SELECT _dq_key, COUNT(*) AS n FROM $keys AS t WHERE $is_unpaired GROUP BY 1
            ) AS k ON k._dq_key = t._dq_key""",
            rest=rest,
            keys=keys,
            is_unpaired=has_key_in(["_dq_key"], "t", rest),
        )

    @cached_property
    def _differences(self) -> dict[str, Sql]:
        """By column, whether its cell differs between the rows `o` and `n`."""
        differences = {}
        for name in (name for name in self.compared if name in self._old_names):
            old, kind = self._old_names[name], self.new.columns[name]
            cells = column(old, "o"), column(name, "n")
            if kind == "other" or kind != self.old.columns[old]:
                cells = self.old.text(old, "o"), self.new.text(name, "n")
            differences[name] = sql("$old IS DISTINCT FROM $new", old=cells[0], new=cells[1])
        return differences

    @cached_property
    def _changed_rows(self) -> Sql:
        pairs = "SELECT o._row AS old_row, n._row AS new_row"
        old, new = self._sides
        differing = sql(
            f"""{pairs} FROM $old AS o JOIN $new AS n ON o._dq_same = n._dq_same WHERE $differs
            UNION ALL {pairs} FROM $matches AS m JOIN $old_rows AS o ON o._row = m.old_row
            JOIN $new_rows AS n ON n._row = m.new_row WHERE $differs""",
            old=old,
            new=new,
            matches=self._matches,
            old_rows=self.old.source,
            new_rows=self.new.source,
            differs=any_of(self._differences.values()),
        )
        return self.changes.scratch("changed_rows", differing)

    def _of_changed_rows(self, outputs: Mapping[str, object]) -> exp.Select:
        query = select(outputs, self._changed_rows, "m")
        left_join(query, self.old.source, "o", sql("o._row = m.old_row"))
        left_join(query, self.new.source, "n", sql("n._row = m.new_row"))
        return query

    @cached_property
    def _columns_with_changes(self) -> list[str]:
        if not self.changed:
            return []
        counts = {
            f"n{at}": sql("COUNT(CASE WHEN $differs THEN 1 END)", differs=differs)
            for at, differs in enumerate(self._differences.values())
        }
        [found] = self._rows(self._of_changed_rows(counts))
        return [name for name, cells in zip(self._differences, found, strict=True) if cells]

    def _changed_cells(self, names: Sequence[str]) -> Iterator[Sql]:
        """Queries of the changed cells of a few columns each."""
        for start in range(0, len(names), _COLUMNS_AT_ONCE):
            yield union_all(map(self._cells_of, names[start : start + _COLUMNS_AT_ONCE]))

    def _cells_of(self, name: str) -> Sql:
        def label(rows: Relation, of: str, alias: str) -> Sql:
            found = find_name(f"{of}_source", rows.columns)
            is_ours = found and not find_name(found, self.compared)
            return rows.text(found, alias) if found and is_ours else cast(None, "text")

        def origin(alias: str) -> Sql:
            qualified = exp.Paren(this=self.places.origin.copy())
            for row_id in list(qualified.find_all(exp.Column)):
                row_id.replace(column("_row", alias))
            return qualified

        old = self._old_names[name]
        outputs = {
            "_row": column("_row", "o"),
            "name": cast(name, "text"),
            "is_from_source": sql("$old <> $new", old=origin("o"), new=origin("n")),
            "source_before": label(self.old, old, "o"),
            "source_after": label(self.new, name, "n"),
            "old_text": self.old.text(old, "o"),
            "new_text": self.new.text(name, "n"),
        }
        query = self._of_changed_rows(outputs)
        return query.where(self._differences[name])

    def _rows(self, query: Sql) -> list[Row]:
        return self.changes.store.warehouse.rows(query)


def _shortened(text: str | None) -> str | None:
    return text and (text if len(text) <= _LONGEST_EXAMPLE else f"{text[:_LONGEST_EXAMPLE]}…")
