"""The corrections file: hand fixes kept as data."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from dq_pipeline.clean.cells import CellChange, Cells, Join
from dq_pipeline.clean.layout import Field
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.settings import Cleaning
from dq_pipeline.clean.step import Batch, Overlay
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.sources.base import Raw
from dq_pipeline.sources.erased_keys import ErasedKeys
from dq_pipeline.sources.formats.reading import read_records
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText, stored_table, utc_now
from dq_pipeline.warehouse.base import Row
from dq_pipeline.warehouse.sql import Columns, Relation, Sql, all_of, as_text, column, select, sql
from dq_pipeline.warehouse.text_sql import cast_plain
from dq_pipeline.warehouse.value_sql import as_written, cast_beside


class CorrectionLines(NamedTuple):
    """The corrections file as it was read, with its rows by line number."""

    header: list[str]
    rows: dict[int, list[str | None]]

    def without(self, erased_keys: ErasedKeys) -> "CorrectionLines":
        rows = list(self.rows.values())
        erased = erased_keys.among(
            self.header, lambda at: [r[at] for r in rows], [None] * len(rows)
        )
        kept = (entry for entry, gone in zip(self.rows.items(), erased, strict=True) if not gone)
        return self._replace(rows=dict(kept))


class Correction(NamedTuple):
    column_name: str
    value: str | None
    line: int
    reason: str | None
    key: tuple[str, ...]


@dataclass(frozen=True)
class Corrections(Overlay):
    """The parsed corrections, and the SQL that joins them to their rows."""

    key: list[Field]
    entries: list[Correction]
    """The last entry for each cell, in plain spelling."""
    fields: list[Field]
    """The data columns that the file has."""
    file: Path
    problems: list[tuple[int, str]]
    """Each line that cannot be read, with the reason."""
    timezone: str

    label = "the corrections"
    table = stored_table(
        "dq_corrections", UserText(cells=["value"], key_prefix="key_", messages=["reason"])
    )

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def corrected(self) -> list[str]:
        """The columns that have an entry."""
        return sorted({entry.column_name for entry in self.entries})

    @property
    def _key_columns(self) -> Columns:
        return {f"key_{at}": "text" for at in range(len(self.key))}

    def contents(self) -> tuple[Columns, list[Row]]:
        entry: Columns = {
            "column_name": "text",
            "value": "text",
            "line": "integer",
            "reason": "text",
        }
        rows = [(e.column_name, e.value, e.line, e.reason, *e.key) for e in self.entries]
        return {**entry, **self._key_columns}, rows

    def data(self) -> dict[str, str]:
        return {self.label: fingerprint(self.entries, str(self.file), self.problems)}

    def comparable(self, entry: Row) -> Row:
        """The line matters only where two spellings of a time can be one key: the later wins."""
        name, value, line, *others = entry
        return (
            name,
            value,
            line if any(part.type == "timestamp" for part in self.key) else 0,
            *others,
        )

    def rows_with(self, entries: list[Row], changes: Changeset, built: Relation) -> Iterator[Sql]:
        keys = sorted({entry[-len(self.key) :] for entry in entries})
        typed = select(
            self._typed_keys(), changes.upload("corrected_keys", self._key_columns, keys)
        )
        found = "SELECT t._row FROM $built AS t JOIN $keys AS c ON $same"
        yield sql(found, built=built.source, keys=typed, same=self.matches("t", "c"))

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        return cells.apply("correction", self._proposals(batch.changes))

    def _proposals(self, changes: Changeset) -> Iterator[CellChange]:
        for at, field in enumerate(self.fields):
            if field.name in self.corrected:
                assert field.type != "other"
                alias, cell = f"c{at}", column(field.name, "t")
                yield CellChange(
                    field.name,
                    when=sql("$line IS NOT NULL", line=column("line", alias)),
                    after=cast_beside(column("value", alias), cell, field.type, self.timezone),
                    source="correction",
                    evidence=column("reason", alias),
                    joins=[Join(self.of(changes, field), alias, self.matches("t", alias))],
                )

    def of(self, changes: Changeset, field: Field) -> Sql:
        """One row per key that has a correction for this column, with its `value` as text."""
        keys = self._typed_keys()
        others = {name: column(name) for name in ("value", "line", "reason")}
        last = sql(
            "ROW_NUMBER() OVER (PARTITION BY $keys ORDER BY t.line DESC) = 1",
            keys=[
                self._comparable(key, part)
                for key, part in zip(keys.values(), self.key, strict=True)
            ],
        )
        entries = select(keys | others, changes.after(self.table))
        return entries.where(sql("column_name = $name", name=field.name)).qualify(last)

    def matches(self, rows: str, entries: str) -> Sql:
        return all_of(
            as_written(column(part.name, rows), part.type).eq(column(f"key_{at}", entries))
            for at, part in enumerate(self.key)
        )

    def _typed_keys(self) -> dict[str, Sql]:
        return {f"key_{at}": self._typed(f"key_{at}", part) for at, part in enumerate(self.key)}

    def _typed(self, name: str, field: Field) -> Sql:
        assert field.type != "other"
        return cast_plain(column(name, "t"), field.type, self.timezone)

    @staticmethod
    def _comparable(key: Sql, part: Field) -> Sql:
        # BigQuery cannot partition by a float.
        return sql("CAST($key AS TEXT)", key=key) if part.type == "float" else key


def correction_records(cleaning: Cleaning) -> CorrectionLines | None:
    origin = cleaning.corrections
    if not origin:
        return None
    return CorrectionLines(*read_records(origin.file, origin))


def read_corrections(
    cleaning: Cleaning, records: CorrectionLines, fields: Sequence[Field]
) -> Corrections:
    assert cleaning.corrections
    file = cleaning.corrections.file
    header, rows = records
    by_name = {other: field for field in fields for other in (*field.headers, field.name)}
    reason_at = max((at for at, name in enumerate(header) if _is_reason(name)), default=None)
    places: dict[str, tuple[int, Field]] = {}
    for at, name in enumerate(header):
        if at != reason_at:
            found = find_name(name, by_name)
            if found is None:
                raise DqError(f"{file}: the table has no column '{name}'. {nearest(name, by_name)}")
            if by_name[found].type == "other":
                raise DqError(f"{file}: '{name}' has a type that corrections cannot hold.")
            places[by_name[found].name] = at, by_name[found]
    key = []
    for name in cleaning.key:
        if (found := find_name(name, places)) is None:
            raise DqError(f"{file}: the key column '{name}' is missing from its header.")
        key.append(places.pop(found))
    readers = {
        at: _reader(field, [cells[at] or "" for cells in rows.values()], cleaning.timezone)
        for at, field in (*key, *places.values())
    }
    entries: dict[tuple[str, tuple[str, ...]], Correction] = {}
    problems = []
    for line, cells in rows.items():
        try:
            row_key = tuple(_key_part(readers[at], field, cells[at]) for at, field in key)
        except ValueError as problem:
            problems.append((line, str(problem)))
            continue
        reason = None if reason_at is None else cells[reason_at]
        for name, (at, _) in places.items():
            if (text := cells[at]) and text.strip():
                try:
                    value = None if text.strip() == "NULL" else readers[at].read(text, "")
                    entries[name, row_key] = Correction(name, value, line, reason, row_key)
                except ValueError as problem:
                    problems.append((line, f"{name} '{text}' {problem}"))
    key_fields, data = [field for _, field in key], [f for f in fields if f.name in places]
    return Corrections(key_fields, list(entries.values()), data, file, problems, cleaning.timezone)


def _is_reason(name: str) -> bool:
    # With two `reason` columns, the first is the table's own and the reader numbers the second.
    return name_key(name) in ("reason", "reason_2")


def _reader(field: Field, texts: list[str], timezone: str) -> Reader:
    """A new reader, since the corrections file may spell numbers and dates its own way."""
    reference = field.reader.reference if field.reader else None
    reader = Reader(field.rules, field.type, reference, timezone)
    for text in texts:
        reader.observe(text, "")
    reader.observe_currencies(texts)
    return reader


def _key_part(reader: Reader, field: Field, text: str | None) -> str:
    try:
        value = reader.read(text or "", "")
    except ValueError as problem:
        raise ValueError(f"{field.name} '{text}' {problem}") from None
    if value is None:
        raise ValueError(f"{field.name} is empty")
    return value


class FirstSight(NamedTuple):
    """What the source held when a correction first found its rows."""

    correction: str
    source_values: str
    seen_at: datetime


FIRST_SIGHTS = Ledger("dq_corrected_cells", FirstSight, UserText(cell_lists=["source_values"]))


def correction_problems(
    changes: Changeset,
    corrections: Corrections,
    fields: Sequence[Field],
    raw: Raw,
    clean: Sql,
) -> list[tuple[str, str]]:
    store, file = changes.store, corrections.file
    before = {
        sight.correction: json.loads(sight.source_values) for sight in store.read(FIRST_SIGHTS)
    }
    sights: list[FirstSight] = []
    problems: list[tuple[int, str]] = []
    for field in fields:
        entries = {
            correction.line: correction
            for correction in corrections.entries
            if correction.column_name == field.name
        }
        cells = _source_cells(changes, corrections, field, raw, clean) if entries else {}
        for line, entry in entries.items():
            # Editing an entry, if only its reason, makes it a new one.
            identity = fingerprint(entry._replace(line=0))
            if line in cells and identity not in before:
                sights.append(FirstSight(identity, json.dumps(cells[line]), utc_now()))
            found = _problems(entry, field, cells.get(line), before.get(identity))
            problems += [(line, problem) for problem in found]
    store.append(FIRST_SIGHTS, sights)
    in_order = [*corrections.problems, *sorted(set(problems))]
    return [(f"{file}:{line}", f"{file}:{line}: {problem}.") for line, problem in in_order]


def _source_cells(
    changes: Changeset, corrections: Corrections, field: Field, raw: Raw, clean: Sql
) -> dict[int, list[str | None]]:
    original = field.original(raw, "r")
    matched = sql(
        """SELECT DISTINCT c.line, $cell AS cell FROM $entries AS c
        JOIN $clean AS t ON $same_key JOIN $raw AS r ON r._row = t._row""",
        cell=as_text(original, field.type) if field.native else original,
        entries=corrections.of(changes, field),
        clean=clean,
        same_key=corrections.matches("t", "c"),
        raw=raw.rows.only(["_row", *field.headers]).source,
    )
    cells: dict[int, list[str | None]] = defaultdict(list)
    for line, cell in sorted(changes.store.warehouse.rows(matched), key=repr):
        cells[line].append(cell)
    return cells


def _problems(
    entry: Correction, field: Field, now: list[str | None] | None, then: list[str | None] | None
) -> Iterator[str]:
    if now is None:
        yield f"no row has the key {', '.join(entry.key)}"
    elif then and (changed := [cell for cell in now if cell not in then]):
        yield (
            f"{field.name} was {_shown(then[0])} in the source when this was written, and is now "
            f"{_shown(changed[0])}. Delete the entry, or edit its reason to keep it"
        )
    reference = field.reader.reference if field.reader and field.rules.values else None
    if reference and entry.value is not None and reference.match(entry.value) is None:
        yield f"'{entry.value}' is not an allowed value of {field.name}"


def _shown(cell: str | None) -> str:
    return "empty" if cell is None else f"'{cell[:80]}'"
