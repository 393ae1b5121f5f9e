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
from dq_pipeline.clean.record import CleanBuild, row_list
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.clean.repairs.verdicts import doubted_rows
from dq_pipeline.config.names import find_name
from dq_pipeline.models.proposals import OpenItem
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.review.item_update import MOST_ROWS
from dq_pipeline.review.items import EXAMPLES, LEADING_COLUMNS, ROW, Item, Row
from dq_pipeline.review.naming import RowNamer
from dq_pipeline.review.shown import Sent
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    all_of,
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
_MOST_BYTES_QUOTED = 300_000
_GROUP, _TEXT, _WITHIN = "_dq_group", "_dq_text", "_dq_within"
_SUBJECT = {name: column(name) for name in (_TEXT, _WITHIN, "_line")}


@dataclass
class RowFinder:
    pipeline: Pipeline
    cleaner: Cleaner

    def with_rows(self, items: Sequence[Item], sent: Sent) -> list[Item]:
        """Add rows to the items. Rows are looked for among those sent, the new, and then all."""
        before = {(item.origin, item.subject): item for item in sent.items}
        rows_of: dict[Subject, list[Row]] = {}
        lacking = []
        for item in items:
            # New rows can change which rows a `repair` doubts.
            last = None if item.kind == REPAIR else before.get((item.origin, item.subject))
            rows = rows_of.setdefault(item.subject, [])
            rows += last.rows if last and not rows else ()
            if not (rows and last and (last.row_count == item.row_count or rows[MOST_ROWS - 1 :])):
                lacking.append(item)
        if (journal := sent.journal) and not journal.is_empty:
            by_text = [item for item in lacking if item.kind not in (REPAIR, CELL)]
            self._add_rows(by_text, rows_of, journal.current())
            lacking = [
                item
                for item in lacking
                if item.kind in (REPAIR, CELL)
                or len(rows_of[item.subject]) != min(item.row_count, MOST_ROWS)
            ]
        self._add_rows(lacking, rows_of := rows_of | {item.subject: [] for item in lacking})
        return [item._replace(rows=rows_of[item.subject] or ()) for item in items]

    def _add_rows(
        self, items: Sequence[Item], rows_of: dict[Subject, list[Row]], new: Relation | None = None
    ) -> None:
        """Fetch the items' rows together, from the `new` clean rows or else from all."""
        texts: dict[tuple[str, str], set[str]] = {}
        for item in items:
            if find_name(item.column_name, self.columns):
                texts.setdefault((item.column_name, item.kind), set()).add(item.input_text)
        if not texts:
            return
        clean, wanted_subjects = new or self._clean, {item.subject for item in items}
        loads = self.namer.loads_of(new) if new else []
        groups, shown = list(texts), {name: self._shown(name) for name, _ in texts}
        audited = {name: wanted for (name, kind), wanted in texts.items() if kind == CELL}
        parts = [self._audited(audited)] if audited else []
        parts += [
            select(
                {"_row": column("_row"), _GROUP: at} | _SUBJECT,
                self._cells(name, kind, wanted, clean, loads),
            )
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
        left_join(rows, clean.source, "r", sql("r._row = t._row"))
        names = list(dict.fromkeys(name for columns, _ in shown.values() for name in columns))
        given = self.namer.given(rows, first, loads)
        for row, at, text, within in self._read(
            self._clean.over(rows), given, names, _GROUP, _TEXT, _WITHIN
        ):
            if at is not None:
                subjects = [(*groups[at], text, within)]
            else:
                subjects = [row.subject(name) for name in audited]
            for subject in subjects:
                if subject in wanted_subjects and len(own := rows_of[subject]) < MOST_ROWS:
                    columns, leading = shown[subject[0]]
                    own.append(_narrowed(row, columns[: None if len(own) < EXAMPLES else leading]))

    def quarantined(self, built: JudgedBuild, sent: Sent) -> list[Item]:
        """An item for each of the first quarantined rows. Only the rows not `sent` are fetched."""
        if not built.balance.quarantined:
            return []
        table, origin = built.quarantine(self.cleaner.store), ("_file", "_line", "_row")
        first = table.over(table.query().order_by(*map(column, origin)).limit(MOST_QUARANTINED))
        outputs = {name: column(name) for name in (*origin, "_reasons", "_unparsed")}
        query = select(outputs, first.source).order_by(*map(column, origin))
        listed = self.cleaner.store.warehouse.rows(query)
        rows = {item.within_value: item.rows for item in sent.items if item.row_count}
        if new := [row_id for _, _, row_id, _, _ in listed if row_id not in rows]:
            wanted = table.where(is_in(column("_row"), new))
            loads = self.namer.current(row_id.partition("-")[0] for row_id in new)
            given = self.namer.given(wanted.source, wanted.only(["_row"]).source, loads)
            if built.held:
                held = self.cleaner.given_rows([*built.held])
                given = given.over(union_all([given.source, held.source]))
            for (row,) in self._read(wanted, given, self.columns):
                rows[row.row_id] = [row] if row.name else ()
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
    def namer(self) -> RowNamer:
        return RowNamer(self.pipeline, self.cleaner, self._clean)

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

    def _cells(
        self, name: str, kind: str, texts: set[str], clean: Relation, loads: Sequence[str]
    ) -> Sql:
        """The clean rows that a column's items of one kind are about, each with its subject."""
        store = self.cleaner.store
        targets, within, is_open = self.cleaner.targets, sql("''"), sql("TRUE")
        rows = {name: column(name, "t") for name in ("_row", "_line")}
        if kind == REPAIR:
            at = [target.name for target in targets.of_rules if target.rules.repair].index(name)
            joined, text = doubted_rows(store, at), column("input_text", "j")
        elif kind == PLACEHOLDER:
            given = given_name(clean.name_of(name))
            source = self.cleaner.given_unshared(loads, row_list(clean.source))
            joined, text = source.only(["_row", given]).source, trimmed(column(given, "j"))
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
        # Most open cells are a model's to fill, and ranking their rows would take much memory.
        quoted = "', '".join(texts)
        if joined is None and len(quoted.encode()) < _MOST_BYTES_QUOTED and "\0" not in quoted:
            is_open = all_of([is_open, is_in(text, sorted(texts))])
        query = select(rows | {_TEXT: text, _WITHIN: within}, clean.source).where(is_open)
        if joined is not None:
            left_join(query, joined, "j", sql("j._row = t._row"))
        return query

    def _read(
        self, rows: Relation, given: Relation, names: Sequence[str], *more: str
    ) -> Iterator[tuple[Any, ...]]:
        """Yield each row as a `Row`, followed by its values in the columns `more`."""
        outputs = [column(ROW_NAME, "g"), *(column(name, "t") for name in ("_row", *more))]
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
            for row_name, row_id, *cells in batch:
                yield _row(row_name, row_id, names, cells[len(more) :]), *cells[: len(more)]


def _row(name: str, row_id: str, columns: Sequence[str], cells: Sequence[str | None]) -> Row:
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
    return Row(name, shown, as_given, corrected, row_id)


def _narrowed(row: Row, names: Sequence[str]) -> Row:
    given = {name: text for name, text in row.given.items() if name in names}
    corrected = [name for name in row.corrected if name in names]
    cells = {name: row.cells[name] for name in names}
    return row._replace(cells=cells, given=given, corrected=corrected)
