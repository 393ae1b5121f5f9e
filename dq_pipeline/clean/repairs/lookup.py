"""A lookup's keys and values, read as our columns are and kept in a table of dq's own."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from dq_pipeline.clean.cells import CellChange, Join
from dq_pipeline.clean.layout import Field
from dq_pipeline.clean.open_cells import (
    LOOKUP,
    RepairTarget,
    cell_lines,
    describe_group,
    dispute_rows,
    group_key,
)
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import ColumnRules, Lookup
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.sources.formats.reading import read_records
from dq_pipeline.sources.formats.sheet import Stored
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.spool import spool
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    all_of,
    as_text,
    cast,
    column,
    concat,
    in_query,
    joined_key,
    left_join,
    literal,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import cast_plain

Texts = Sequence[str | None]


@dataclass(frozen=True)
class LookupTable:
    """One `lookup` setting of a column, and the stored copy of its file or table."""

    store: Store
    column: str
    settings: Lookup
    timezone: str

    @cached_property
    def name(self) -> str:
        """The name of the copy, which has a row for each distinct `key` and `value`."""
        return f"dq_lookup_{fingerprint(self.column, self.settings)[:12]}"

    @property
    def keys(self) -> list[str]:
        return list(self.settings.match)

    @cached_property
    def version(self) -> str:
        """A fingerprint of the cells read. Computing it also finds mistakes in the settings."""
        if self.settings.file:
            cells = [row for _, row in self._file_rows]
            return fingerprint(cells, [[isinstance(c, Stored) for c in cell] for cell in cells])
        table, names = self._table
        summary = sql(
            "SELECT COUNT(*), dq_checksum($cells) FROM $rows AS t",
            cells=joined_key(map(table.identity, names)),
            rows=table.source,
        )
        return fingerprint(self.store.warehouse.rows(summary), [table.columns[n] for n in names])

    def copy(self, changes: Changeset, fields: Sequence[Field]) -> None:
        by_name = {field.name: field for field in fields}
        ours = [self._field(name, by_name) for name in (*self.keys, self.column)]
        texts: Columns = {f"cell_{at}": "text" for at in range(len(ours))}
        read = changes.upload(
            f"{self.name}_read", texts, self.entries(list(map(self._reader, ours)))
        )
        cells = {
            name: cast_plain(column(name), field.type, self.timezone)
            for name, field in zip(texts, ours, strict=True)
            if field.type != "other"
        }
        types = {name: field.type for name, field in zip(texts, ours, strict=True)}
        *keys, value = texts
        typed = Relation(self.name, select(cells, read), types)
        entries = {"key": group_key(typed, keys), "value": column(value)}
        changes.replace(self.name, select(entries, typed.source).distinct())

    def try_out(self, types: Columns, rules: Mapping[str, ColumnRules]) -> None:
        """Check that the lookup has the named columns and, for a file, that its cells parse."""
        if not self.settings.file:
            self._find_columns(list(self._table[0].columns))
            return
        ours = [find_name(name, types) or name for name in (*self.keys, self.column)]
        column_rules = [(rules.get(name) or ColumnRules(), types[name]) for name in ours]
        readers = [
            Reader(rules, kind, Reference((), rules.aliases), self.timezone)
            for rules, kind in column_rules
        ]
        deque(self.entries(readers), maxlen=0)

    def entries(self, readers: Sequence[Reader]) -> Iterator[tuple[str | None, ...]]:
        """Yield rows in plain spelling, skipping any without a whole key and an allowed value."""
        if any(reader.type != "text" for reader in readers):
            for _, cells in self._rows():
                for reader, cell in zip(readers, cells, strict=True):
                    reader.observe(cell or "", "")
        for place, cells in self._rows():
            entry = []
            for reader, header, cell in zip(readers, self._headers, cells, strict=True):
                text = cell if isinstance(cell, Stored) else (cell or "").strip()
                try:
                    entry.append(None if text in reader.rules.missing else reader.read(text, ""))
                except ValueError as problem:
                    raise DqError(f"{place}: {header} '{text[:80]}' {problem}.") from None
            listed = readers[-1].reference
            is_unlisted = listed and listed.values and not listed.match(cells[-1] or "")
            if None not in entry and not is_unlisted:
                yield tuple(entry)

    def rows_changed(self, changes: Changeset, built: Relation) -> Sql:
        """Select the built rows whose key has other answers than before. Call `copy` first."""
        before, now = self.store.table(self.name), changes.after(self.name)
        both = union_all(
            sql("SELECT key, value FROM $one AS t", one=part) for part in (before, now)
        )
        keys = sql("SELECT key FROM $both AS t GROUP BY key, value HAVING COUNT(*) = 1", both=both)
        is_affected = in_query(group_key(built, self.keys), keys)
        for name in map(built.name_of, self.keys):
            if f"{name}_source" in built.columns:  # The key may have been decided after its lookup.
                is_affected = sql("$a OR $b = 'review'", a=is_affected, b=column(f"{name}_source"))
        return select({"_row": column("_row")}, built.source).where(is_affected)

    def answers(self, changes: Changeset) -> exp.Select:
        """Select each `key`, its number of `answers`, and its `value` if it has just one."""
        counted = """SELECT key, COUNT(*) AS answers,
            CASE WHEN COUNT(*) = 1 THEN MAX(value) END AS value FROM $entries AS t GROUP BY key"""
        query = sql(counted, entries=changes.after(self.name))
        assert isinstance(query, exp.Select)
        return query

    def filled(self, changes: Changeset, rows: Relation) -> CellChange:
        same = sql("l.key = $key", key=group_key(rows, self.keys, "t"))
        return CellChange(
            self.column,
            when=sql("l.answers = 1"),
            after=column("value", "l"),
            source="lookup",
            evidence=self.evidence(rows, "t"),
            joins=[Join(self.answers(changes), "l", same)],
        )

    def disputes(self, changes: Changeset, clean: Relation, target: RepairTarget) -> Sql:
        """The blanks whose key has several answers."""
        several = """SELECT key, MIN(value) AS first_answer, MAX(value) AS last_answer
            FROM $entries AS e GROUP BY key HAVING COUNT(*) > 1"""
        kind = clean.columns[self.column]
        first, last = (as_text(column(name, "l"), kind) for name in ("first_answer", "last_answer"))
        examples: list[str | Sql] = [", has several answers, such as ", first, " and ", last, "."]
        reason = concat([self.evidence(clean, "t"), *examples])
        cells = {"input_text": self.input_text(clean, "t"), "reason": reason}
        blanks = select(cells, clean.source).where(
            all_of([target.is_open(clean, "t"), sql("l.key IS NOT NULL")])
        )
        same = sql("l.key = $key", key=group_key(clean, self.keys, "t"))
        left_join(blanks, sql(several, entries=changes.after(self.name)), "l", same)
        shown = {name: column(name) for name in cells}
        return dispute_rows(
            blanks, self.column, LOOKUP, doubt=literal("split"), value=cast(None, "text"), **shown
        )

    def input_text(self, rows: Relation, of: str | None = None) -> Sql:
        """The text that a reviewer sees for a blank, which also keys their decision."""
        return cell_lines([(name, rows.text(name, of)) for name in self.keys])

    def evidence(self, rows: Relation, of: str | None = None) -> Sql:
        return concat([f"{self.settings.origin}, for ", describe_group(rows, self.keys, of)])

    def _field(self, name: str, fields: dict[str, Field]) -> Field:
        if not (found := find_name(name, fields)):
            raise DqError(f"{self.store.pipeline} has no column '{name}'. {nearest(name, fields)}")
        if fields[found].type == "other":
            raise DqError(f"'{name}' has a type that a lookup cannot hold. Add `type: text`.")
        return fields[found]

    def _reader(self, field: Field) -> Reader:
        reference = field.reader.reference if field.reader else None
        return Reader(field.rules, field.type, reference, self.timezone)

    def _rows(self) -> Iterator[tuple[str, Texts]]:
        """Yield each row's place, for messages, and its cells."""
        if self.settings.file:
            yield from self._file_rows
            return
        table, names = self._table
        texts = {f"cell_{at}": table.text(name) for at, name in enumerate(names)}
        kinds = [table.columns[name] for name in names]
        with spool(dict.fromkeys(texts, "text")) as rows:
            for batch in self.store.warehouse.batches(select(texts, table.source).distinct()):
                rows.add(batch)
            for row in rows:
                yield table.label, list(map(_as_stored, row, kinds))

    @cached_property
    def _file_rows(self) -> list[tuple[str, Texts]]:
        assert self.settings.file
        header, records = read_records(self.settings.file, self.settings)
        places = [header.index(name) for name in self._find_columns(header)]
        return [
            (f"{self.settings.file}:{line}", [cells[at] for at in places])
            for line, cells in records.items()
        ]

    @cached_property
    def _table(self) -> tuple[Relation, list[str]]:
        table = self.store.read_table(self.settings.table or "")
        return table, self._find_columns(list(table.columns))

    @property
    def _headers(self) -> list[str]:
        """The lookup's key columns and then its value column, as the settings spell them."""
        return [*self.settings.match.values(), self.settings.column or self.column]

    def _find_columns(self, header: list[str]) -> list[str]:
        """Return the actual name in `header` of each of `_headers`."""
        names = []
        for wanted in self._headers:
            if not (found := find_name(wanted, header)):
                origin = self.settings.file or self.settings.table
                raise DqError(f"{origin} has no column '{wanted}'. {nearest(wanted, header)}")
            names.append(found)
        return names


def _as_stored(text: str | None, kind: str) -> str | None:
    if text is None or kind in ("text", "other", "boolean"):
        return text
    return Stored(f"{text}Z" if kind == "timestamp" else text)
