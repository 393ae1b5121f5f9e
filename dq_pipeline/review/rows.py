"""Fetching the rows that items are about. Only a few for each leave the warehouse."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dq_pipeline.audit.draws import Subject
from dq_pipeline.clean.build import Cleaner
from dq_pipeline.clean.decisions import CELL, PLACEHOLDER
from dq_pipeline.clean.mends import ROW_NAME, given_name
from dq_pipeline.clean.open_cells import LOOKUP, REPAIR
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.clean.repairs.verdicts import doubted_rows
from dq_pipeline.config.names import find_name
from dq_pipeline.models.proposals import OpenItem
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.review.item_update import MOST_ROWS
from dq_pipeline.review.items import EXAMPLES, LEADING_COLUMNS, ROW, Item, Row, subject_id
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    any_of,
    cast,
    column,
    is_in,
    left_join,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import trimmed

MOST_QUARANTINED = 1_000
_GROUP, _TEXT, _WITHIN = "_dq_group", "_dq_text", "_dq_within"
_SUBJECT = {name: column(name) for name in (_TEXT, _WITHIN, "_line")}


@dataclass
class RowFinder:
    pipeline: Pipeline
    cleaner: Cleaner

    def without_renamed(self, sent: Sequence[Item], position: int) -> list[Item]:
        """Leave out the items with a row whose key has come again since, which renames the row."""
        shown = {row.name for item in sent for row in item.rows}
        repeated = shown.intersection(self.cleaner.keys_since(position))
        return [item for item in sent if repeated.isdisjoint(row.name for row in item.rows)]

    def with_rows(self, items: Sequence[Item], sent: Sequence[Item]) -> list[Item]:
        """Add rows to the items. Only those that are new, or can show more rows, need a query."""
        merged = {subject_id(item.pipeline, item.subject) for item in sent if item.is_variant}
        before = {(item.origin, item.subject): item for item in sent}

        def known_rows(item: Item) -> Sequence[Row]:
            # New rows can change which rows a `repair` doubts.
            if item.kind == REPAIR or not (last := before.get((item.origin, item.subject))):
                return ()
            if merged and subject_id(item.pipeline, item.subject) in merged:
                return ()  # It was sent with its variants' rows.
            is_same = last.row_count == item.row_count
            return last.rows if is_same or len(last.rows) >= MOST_ROWS else ()

        items = [item._replace(rows=known_rows(item)) for item in items]
        fetched = self._rows_of([item for item in items if not item.rows])
        return [item._replace(rows=item.rows or fetched.get(item.subject, ())) for item in items]

    def _rows_of(self, items: Sequence[Item]) -> dict[Subject, list[Row]]:
        """Fetch the items' rows in one statement: naming rows takes a pass over the source."""
        texts: dict[tuple[str, str], set[str]] = {}
        for item in items:
            if find_name(item.column_name, self.columns):
                texts.setdefault((item.column_name, item.kind), set()).add(item.input_text)
        if not texts:
            return {}
        groups, shown = list(texts), {name: self._shown(name) for name, _ in texts}
        audited = {name: wanted for (name, kind), wanted in texts.items() if kind == CELL}
        parts = [self._audited(audited)] if audited else []
        parts += [
            select({"_row": column("_row"), _GROUP: at} | _SUBJECT, self._cells(name, kind, wanted))
            for at, ((name, kind), wanted) in enumerate(texts.items())
            if kind != CELL
        ]
        first = sql(
            """SELECT * FROM $cells AS c WHERE _dq_text IS NOT NULL QUALIFY ROW_NUMBER() OVER (
              PARTITION BY _dq_group, _dq_text, _dq_within ORDER BY _line, _row) <= $most""",
            cells=union_all(parts),
            most=MOST_ROWS,
        )
        outputs = self._clean.all_columns("r") | {
            n: column(n, "t") for n in (_GROUP, _TEXT, _WITHIN)
        }
        rows = select(outputs, first)
        left_join(rows, self._clean.source, "r", sql("r._row = t._row"))
        names = list(dict.fromkeys(name for columns, _ in shown.values() for name in columns))
        given = self.cleaner.given_rows(among=first)
        rows_of: dict[Subject, list[Row]] = {}
        for row, at, text, within in self._read(
            self._clean.over(rows), given, names, _GROUP, _TEXT, _WITHIN
        ):
            if at is not None:
                subjects = [(*groups[at], text, within)]
            else:
                subjects = [row.subject(name) for name in audited]
            for subject in subjects:
                name, kind, _, _ = subject
                if text in texts[name, kind]:
                    own, (columns, leading) = rows_of.setdefault(subject, []), shown[name]
                    own.append(_narrowed(row, columns[: None if len(own) < EXAMPLES else leading]))
        return rows_of

    def quarantined(self, built: JudgedBuild, sent: Sequence[Item]) -> list[Item]:
        """An item for each of the first quarantined rows. Only the rows not `sent` are fetched."""
        if not built.balance.quarantined:
            return []
        table, origin = built.quarantine(self.cleaner.store), ("_file", "_line", "_row")
        first = table.over(table.query().order_by(*map(column, origin)).limit(MOST_QUARANTINED))
        outputs = {name: column(name) for name in (*origin, "_reasons", "_unparsed")}
        query = select(outputs, first.source).order_by(*map(column, origin))
        listed = self.cleaner.store.warehouse.rows(query)
        rows = {item.within_value: item.rows for item in sent}
        if new := [row_id for _, _, row_id, _, _ in listed if row_id not in rows]:
            wanted = table.where(is_in(column("_row"), new))
            given = self.cleaner.given_rows(among=wanted.only(["_row"]).source)
            if built.held:
                held = self.cleaner.given_rows([*built.held])
                given = given.over(union_all([given.source, held.source]))
            for row, row_id in self._read(wanted, given, self.columns, "_row"):
                rows[row_id] = [row] if row.name else ()
        items = []
        for file, line, row_id, reasons, unparsed in listed:
            place = f"{file}:{line}" if line else file
            unparsed = None if self.pipeline.sensitive else unparsed
            subject = "", ROW, unparsed or next((row.name for row in rows[row_id]), place), row_id
            # The card shows the place as its verdict, and the failed rules as the judge's reason.
            shown = OpenItem(*subject, 1, place, None, "", None, ", ".join(json.loads(reasons)))
            items.append(
                Item.of(self.pipeline.name, "quarantine", shown)._replace(rows=rows[row_id])
            )
        return items

    @cached_property
    def columns(self) -> list[str]:
        """The data columns that are not sensitive.

        A column `c` is also left out if the source has a column of its own named `c_source`.
        """
        given, is_sensitive = self._given.columns, self.pipeline.is_any_sensitive
        names = [
            name
            for name in self._clean.columns
            if given_name(name) in given and not is_sensitive([name])
        ]
        return [name for name in names if not find_name(f"{name}_source", names)]

    @cached_property
    def _clean(self) -> Relation:
        return CleanBuild.required(self.cleaner.store).table(self.cleaner.store)

    @cached_property
    def _given(self) -> Relation:
        return self.cleaner.given_rows()

    def _shown(self, name: str) -> tuple[list[str], int]:
        """The columns on a card: the key, this column and its inputs, then the others.

        Also says how many of them the rows have that are not examples.
        """
        pipeline, reference = self.pipeline, self.cleaner.references.get(name)
        rules = pipeline.columns.get(name)
        read = [name_read for _, name_read in rules.names_read(pipeline.dialect)] if rules else []
        within = [reference.within] if reference and reference.within else []
        wanted = [*pipeline.key, name, *within, *read]
        first = dict.fromkeys(filter(None, (find_name(name, self.columns) for name in wanted)))
        return [*first | dict.fromkeys(self.columns)], max(len(first), LEADING_COLUMNS)

    def _audited(self, names: Mapping[str, set[str]]) -> Sql:
        """The changed rows that the audit asks about. `names` gives row names by column."""
        sources = (column(self._clean.name_of(f"{name}_source")) for name in names)
        changed = self._clean.where(any_of(sql("$by <> 'source'", by=by) for by in sources))
        ids = changed.only(["_row"]).source
        given = self.cleaner.given_rows(among=ids).only(["_row", ROW_NAME])
        # The filter reads both tables, or the engine would run it first and name every row.
        name = sql("COALESCE($name, t._row)", name=column(ROW_NAME, "j"))
        outputs = {"_row": column("_row", "t"), _GROUP: cast(None, "integer"), _TEXT: name}
        named = select(outputs | {_WITHIN: sql("''"), "_line": cast(None, "integer")}, ids)
        left_join(named, given.source, "j", sql("j._row = t._row"))
        return named.where(is_in(name, sorted(set().union(*names.values()))))

    def _cells(self, name: str, kind: str, texts: set[str]) -> Sql:
        """The clean rows that a column's items of one kind are about, each with its subject."""
        store, clean = self.cleaner.store, self._clean
        targets, within, is_open = self.cleaner.targets, sql("''"), sql("TRUE")
        rows = {name: column(name, "t") for name in ("_row", "_line")}
        if kind == REPAIR:
            at = [target.name for target in targets.of_rules if target.rules.repair].index(name)
            joined, text = doubted_rows(store, at), column("input_text", "j")
        elif kind == PLACEHOLDER:
            given = given_name(clean.name_of(name))
            joined, text = self._given.only(["_row", given]).source, trimmed(column(given, "j"))
            is_open = is_in(text, sorted(texts))
        else:
            target_kind = "blank" if kind == LOOKUP else kind
            [target] = [t for t in targets.of_models if (t.name, t.kind) == (name, target_kind)]
            joined, text, is_open = None, target.input_text(clean, "t"), target.is_open(clean, "t")
            if kind == LOOKUP and target.rules.fill and (lookup := target.rules.fill.lookup):
                table = LookupTable(store, name, lookup, target.timezone)
                text = table.input_text(clean, "t")
            else:
                within = target.within_value(clean, "t")
        query = select(rows | {_TEXT: text, _WITHIN: within}, clean.source).where(is_open)
        if joined is not None:
            left_join(query, joined, "j", sql("j._row = t._row"))
        return query

    def _read(
        self, rows: Relation, given: Relation, names: Sequence[str], *more: str
    ) -> Iterator[tuple[Any, ...]]:
        """Yield each row as a `Row`, followed by its values in the columns `more`."""
        outputs = [column(ROW_NAME, "g"), *(column(name, "t") for name in more)]
        for name in names:
            source = (
                column(f"{name}_source", "t") if f"{name}_source" in rows.columns else sql("''")
            )
            outputs += [rows.text(name, "t"), column(given_name(name), "g"), source]
        query = select({f"c{at}": part for at, part in enumerate(outputs)}, rows.source)
        given = given.only(["_row", ROW_NAME, *map(given_name, names)])
        left_join(query, given.source, "g", sql("g._row = t._row"))
        query = query.order_by(*(column(name, "t") for name in ("_file", "_line", "_row")))
        for batch in self.cleaner.store.warehouse.batches(query):
            for row_name, *cells in batch:
                yield _row(row_name, names, cells[len(more) :]), *cells[: len(more)]


def _row(name: str, columns: Sequence[str], cells: Sequence[str | None]) -> Row:
    """An unreadable cell is shown as the source has it."""
    shown, as_given, corrected = {}, {}, []
    for at, column_name in enumerate(columns):
        text, given, source = cells[3 * at : 3 * at + 3]
        shown[column_name] = (
            given if text is None and source not in ("correction", "review") else text
        )
        if given != shown[column_name]:
            as_given[column_name] = given
        if source == "correction":
            corrected.append(column_name)
    return Row(name, shown, as_given, corrected)


def _narrowed(row: Row, names: Sequence[str]) -> Row:
    given = {name: text for name, text in row.given.items() if name in names}
    corrected = [name for name in row.corrected if name in names]
    return Row(row.name, {name: row.cells[name] for name in names}, given, corrected)
