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
    concat,
    has_key_in,
    is_in,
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
    is_resent: bool
    """Whether what is quarantined is the source's later version of them."""
    changed: Sequence[str]
    """The columns in which the quarantined rows differ from the published ones."""
    set_by_people: Sequence[str]
    """Those of them that a correction, a decision or a lookup sets, or did set."""
    is_duplicate: bool
    has_new_key: bool
    is_displaced: bool
    """Whether they count as changed, because an older version has taken their place."""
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
    own_columns: Sequence[str]
    """The new table's columns that come from the source or the pipeline file."""
    compared: Sequence[str]
    """Those of them that are not another pipeline's provenance."""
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
        if not (self.added_and_withdrawn[1] or (duplicates and self.changed)):
            return []
        names = self._new_names
        held: Sql = select(
            self.new.all_columns()
            | self._identities(self.new, names)
            | {"_reasons": column("_reasons")},
            quarantine,
        )
        held = self.changes.scratch("newly_quarantined", held)
        gone = sql(
            """SELECT o._row, o._dq_origin, o._dq_key, o._dq_place, m.new_row
            FROM $matches AS m JOIN $old AS o ON o._row = m.old_row""",
            matches=self._matches,
            old=self._sides[0],
        )
        # A row's own reading is sought first, then a later version with its key or in its place.
        first = "SELECT $by AS sought, MIN(_row) AS _row FROM $held AS t GROUP BY 1"
        by_origin, by_key, by_place = (
            sql(first, by=column(by), held=held) for by in ("_dq_origin", "_dq_key", "_dq_place")
        )
        found = sql(
            """SELECT g._row AS old_row, g._dq_origin, g.new_row, s._row IS NULL AS is_resent,
              COALESCE(s._row, k._row, CASE WHEN g._dq_key IS NULL THEN p._row END) AS held_row
            FROM $gone AS g LEFT JOIN $by_origin AS s ON s.sought = g._dq_origin
            LEFT JOIN $by_key AS k ON k.sought = g._dq_key
            LEFT JOIN $by_place AS p ON p.sought = g._dq_place
            WHERE g.new_row IS NULL OR s._row IS NOT NULL""",
            gone=gone,
            by_origin=by_origin,
            by_key=by_key,
            by_place=by_place,
        )
        origin = {"sought": self.places.origin}
        added = select({"_row": column("new_row")}, self._matches).where(sql("old_row IS NULL"))
        copies = duplicates or self.new.where(sql("FALSE")).source
        outputs = {
            "_row": column("old_row", "m"),
            "reasons": column("_reasons", "n"),
            "is_resent": column("is_resent", "m"),
            "changed": self._marks(self._differences),
            "by_people": self._marks(self._set_by_people),
            "is_duplicate": sql("d.sought IS NOT NULL"),
            "has_new_key": sql("a.sought IS NOT NULL"),
            "is_displaced": sql("m.new_row IS NOT NULL"),
        }
        joined = select(outputs, found, "m")
        left_join(joined, self.old.source, "o", sql("o._row = m.old_row"))
        left_join(joined, held, "n", sql("n._row = m.held_row"))
        for alias, rows in (("a", added), ("d", copies)):
            is_same = column("sought", alias).eq(column("_dq_origin", "m"))
            left_join(joined, select(origin, rows), alias, is_same)
        counted = "SELECT $fields, COUNT(*) FROM $joined AS t GROUP BY 1, 2, 3, 4, 5, 6, 7, 8"
        fields = [self.places.load, *map(column, list(outputs)[1:])]
        return [
            Fate(load, json.loads(why or "[]"), resent, self._marked(a), self._marked(b), *rest)
            for load, why, resent, a, b, *rest in self._rows(
                sql(counted, fields=fields, joined=joined)
            )
        ]

    def _marks(self, conditions: Mapping[str, Sql]) -> Sql:
        """A 1 or a 0 for each compared column of a quarantined row."""
        digits = (
            sql("CASE WHEN $holds THEN '1' ELSE '0' END", holds=c) for c in conditions.values()
        )
        return sql("CASE WHEN n._row IS NOT NULL THEN $digits END", digits=concat(digits))

    def _marked(self, marks: str | None) -> list[str]:
        return [
            name for name, mark in zip(self._differences, marks or "", strict=False) if mark == "1"
        ]

    @property
    def _set_by_people(self) -> dict[str, Sql]:
        def by_people(name: str) -> Sql:
            labels = (
                self._label(self.old, self._old_names[name], "o"),
                self._label(self.new, name, "n"),
            )
            return any_of(is_in(label, ["correction", "review", "lookup"]) for label in labels)

        return {
            name: all_of([differs, by_people(name)]) for name, differs in self._differences.items()
        }

    def _label(self, rows: Relation, name: str, alias: str) -> Sql:
        found = find_name(f"{name}_source", rows.columns)
        is_ours = found and not find_name(found, self.own_columns)
        return rows.text(found, alias) if found and is_ours else cast(None, "text")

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
        cells = (rows.text(names[name]) for name in self._differences)
        place = self.places.place or sql("dq_md5($cells)", cells=joined_key(cells))
        return {
            "_dq_same": same,
            "_dq_key": key,
            "_dq_place": place,
            "_dq_origin": self.places.origin,
        }

    @property
    def _new_names(self) -> dict[str, str]:
        return {name: name for name in self.new.columns}

    @cached_property
    def _sides(self) -> tuple[Sql, Sql]:
        """The old and the new rows, each with what pairs it."""
        old, new = (
            select(rows.all_columns() | self._identities(rows, names), rows.source)
            for rows, names in ((self.old, self._old_names), (self.new, self._new_names))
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
        key = self._identities(self.whole, self._new_names)["_dq_key"]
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
            "source_before": self._label(self.old, old, "o"),
            "source_after": self._label(self.new, name, "n"),
            "old_text": self.old.text(old, "o"),
            "new_text": self.new.text(name, "n"),
        }
        query = self._of_changed_rows(outputs)
        return query.where(self._differences[name])

    def _rows(self, query: Sql) -> list[Row]:
        return self.changes.store.warehouse.rows(query)


def _shortened(text: str | None) -> str | None:
    return text and (text if len(text) <= _LONGEST_EXAMPLE else f"{text[:_LONGEST_EXAMPLE]}…")
