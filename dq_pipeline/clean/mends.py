"""Mends: single cells that reviewers have set. The corrections file wins over them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from dq_pipeline.clean.cells import CellChange, Cells, Join, note_name
from dq_pipeline.clean.layout import Field
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.record import row_list
from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.clean.step import Batch, Overlay
from dq_pipeline.clean.times import in_utc
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.sources.base import Raw
from dq_pipeline.sources.formats.sheet import Stored
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    as_text,
    cast,
    column,
    concat,
    has_key_in,
    is_in,
    joined_key,
    looked_up,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import as_folded, folded, trimmed
from dq_pipeline.warehouse.value_sql import cast_beside

ROW_NAME, _EXACT_NAME = "_dq_row_name", "_dq_exact_name"
_DIGEST_MARK = " #"
_PLAIN = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?|\d{4}-\d\d-\d\d.*")


class Mend(NamedTuple):
    """A cell that a reviewer set, or emptied. It applies while the source's text is `given`."""

    column_name: str
    row_name: str
    given: str
    value: str | None
    evidence: str

    @property
    def cell(self) -> tuple[str, str, str]:
        return name_key(self.column_name), self.row_name, self.given


MENDS = Ledger(
    "dq_mends", Mend, UserText(cells=["row_name", "given", "value"], messages=["evidence"])
)


def given_name(name: str) -> str:
    return note_name("given", name)


def given_rows(
    raw: Raw, fields: Sequence[Field], key: Sequence[str], among: Sql | None = None
) -> Relation:
    """Each row's cells as the source has them, and two names that outlast its delivery.

    `ROW_NAME` is the row's key, as in `id 7`. The exact name adds a digest of the row's cells,
    and stands in for `ROW_NAME` where there is no key. Naming is slow, so `among` narrows it to
    the rows with these ids and the rows that share their keys.
    """
    texts = {
        field.name: as_text(field.original(raw), field.type if field.native else "text")
        for field in fields
        if field.type != "other"
    }
    labels = {field.name: field.label for field in fields}
    parts: list[Sql | str] = []
    for name in filter(None, (find_name(part, texts) for part in key)):
        parts += [f"{', ' if parts else ''}{labels[name]} ", trimmed(texts[name])]
    by_key = concat(parts) if parts else cast(None, "text")
    filled = (
        sql(
            "COALESCE($name || NULLIF($text, ''), '')", name=f"\n{labels[name]}: ", text=texts[name]
        )
        for name in sorted(texts, key=labels.__getitem__)
    )
    exact = sql(
        "COALESCE($key, 'row') || $mark || SUBSTRING(dq_md5($cells), 1, 12)",
        key=by_key,
        mark=_DIGEST_MARK,
        cells=concat(filled),
    )
    named = sql("COALESCE($key, $exact)", key=by_key, exact=exact)
    outputs = {"_row": column("_row"), ROW_NAME: named, _EXACT_NAME: exact}
    outputs |= {given_name(name): text for name, text in texts.items()}
    query = select(outputs, raw.rows.source)
    if among is not None:
        is_wanted = has_key_in(["_row"], "t", among)
        if parts:
            own_key = sql("COALESCE($key, '')", key=by_key)
            keys = select({"k": own_key}, raw.rows.source).where(is_wanted)
            is_wanted = sql("$own IN (SELECT w.k FROM $keys AS w)", own=own_key, keys=keys)
        query = query.where(is_wanted)
    return Relation("", query, dict.fromkeys(outputs, "text"))


def is_exact(row_name: str) -> bool:
    return _DIGEST_MARK in row_name


def all_names(given: Relation) -> Sql:
    return given.only([ROW_NAME, _EXACT_NAME]).source


def named_apart(given: Relation) -> Relation:
    """Give rows that share a key their exact names, so that a decision touches only its row."""
    name = "CASE WHEN COUNT(*) OVER (PARTITION BY $name) > 1 THEN $exact ELSE $name END"
    apart = sql(name, name=column(ROW_NAME), exact=column(_EXACT_NAME))
    return given.over(select(given.all_columns() | {ROW_NAME: apart}, given.source))


@dataclass(frozen=True)
class Mends(Overlay):
    """A pipeline's mends, and the SQL that joins them to their rows."""

    decided: Sequence[Mend]
    raw: Raw
    fields: Sequence[Field]
    key: Sequence[str]
    timezone: str
    drops_copies: bool = False
    """Whether `dedupe` goes by content. A mend then applies to copies too, so they stay copies."""
    unplaced: Sequence[Mend] = ()
    """Those that do not apply, because several rows now have their key."""

    label = "the mended cells"
    table = MENDS.name

    @cached_property
    def entries(self) -> list[Mend]:
        """The mends in plain spelling, without those whose value no longer fits the column."""
        fields = {field.name: field for field in self.fields if field.type != "other"}
        entries = []
        for mend in self.decided:
            if field := fields.get(find_name(mend.column_name, fields) or ""):
                reference = field.reader.reference if field.reader else None
                reader = Reader(field.rules, field.type, reference, self.timezone)
                with suppress(ValueError):
                    entries.append(
                        mend._replace(
                            column_name=field.name, value=_read_stored(reader, mend.value or "")
                        )
                    )
        return entries

    def without_shared(self, warehouse: Warehouse) -> "Mends":
        """Drop each mend that now fits several different rows: nobody reviewed the later ones."""
        by_key = [mend for mend in self.entries if not is_exact(mend.row_name)]
        rows, shared = given_rows(self.raw, self.fields, self.key), set()
        for name in sorted({mend.column_name for mend in by_key}):
            query = sql(
                """SELECT $row, COALESCE($given, '') FROM $rows AS r WHERE $is_mended
                GROUP BY 1, 2 HAVING COUNT(DISTINCT $exact) > 1""",
                row=column(ROW_NAME),
                given=column(given_name(name)),
                rows=rows.only([ROW_NAME, _EXACT_NAME, given_name(name)]).source,
                is_mended=is_in(column(ROW_NAME), sorted({mend.row_name for mend in by_key})),
                exact=column(_EXACT_NAME),
            )
            shared |= {(name_key(name), row, given) for row, given in warehouse.rows(query)}
        kept = [mend for mend in self.decided if mend.cell not in shared]
        return replace(self, decided=kept, unplaced=[m for m in self.decided if m.cell in shared])

    def with_copies(self, warehouse: Warehouse, ignored: Sequence[str]) -> "Mends":
        """Repeat each mend that names its row by its cells, for copies with other spellings."""
        by_cells = [mend for mend in self.decided if is_exact(mend.row_name)]
        if not by_cells:
            return self
        compared = [f for f in self.fields if f.type != "other" and not find_name(f.name, ignored)]
        content = sql("dq_md5($cells)", cells=joined_key(map(_as_compared, compared)))
        listings = (
            select(
                {"name": column(_EXACT_NAME), "content": content},
                given_rows(self.raw, self.fields, key).source,
            )
            for key in dict.fromkeys([(), tuple(self.key)])
        )
        pairs = sql(
            """SELECT DISTINCT m.name, c.name AS other FROM $rows AS m
            JOIN $rows AS c ON c.content = m.content WHERE $is_mended ORDER BY 1, 2""",
            rows=union_all(listings),
            is_mended=is_in(column("name", "m"), sorted({mend.row_name for mend in by_cells})),
        )
        copies = defaultdict(list)
        for name, other in warehouse.rows(pairs):
            copies[name].append(other)
        repeated = (m._replace(row_name=name) for m in by_cells for name in copies[m.row_name])
        # A copy's own mend wins.
        by_cell = {mend.cell: mend for mend in (*repeated, *self.decided)}
        return replace(self, decided=list(by_cell.values()))

    @cached_property
    def columns(self) -> list[str]:
        return sorted({mend.column_name for mend in self.entries})

    def contents(self) -> tuple[Columns, list[Mend]] | None:
        return (MENDS.columns, self.entries) if self.entries else None

    def apply(self, cells: Cells, batch: Batch) -> Cells:
        return cells.apply("mend", self._proposals(batch.changes, batch.raw))

    def rows_with(self, entries: list[Any], changes: Changeset, built: Relation) -> Iterator[Sql]:
        mends = list(map(Mend._make, entries))
        names = sorted({(mend.row_name,) for mend in mends})
        listed = changes.upload("mended_rows", {ROW_NAME: "text"}, names)
        yield row_list(self._named(self.raw, mends)).where(has_key_in([ROW_NAME], "t", listed))

    def _named(self, raw: Raw, mends: Iterable[Mend], *cells: str) -> Sql:
        """Each row under each kind of name that these mends use."""
        key, kinds = tuple(self.key), set[tuple[tuple[str, ...], str]]()
        for mend in mends:
            # A row is also named without its key while that is sensitive.
            named_by = () if mend.row_name.startswith(f"row{_DIGEST_MARK}") else key
            kinds.add((named_by, _EXACT_NAME if is_exact(mend.row_name) else ROW_NAME))
        kinds |= {(key, ROW_NAME)} if key else set()
        return union_all(
            select(
                {ROW_NAME: column(name)} | {cell: column(cell) for cell in ("_row", *cells)},
                given_rows(raw, self.fields, named_by).only([name, "_row", *cells]).source,
            )
            for named_by, name in sorted(kinds)
        )

    def _proposals(self, changes: Changeset, raw: Raw) -> Iterator[CellChange]:
        for at, field in enumerate(f for f in self.fields if f.name in self.columns):
            assert field.type != "other"
            given, alias = given_name(field.name), f"m{at}"
            answered = column("given", "m")
            text = sql("COALESCE($given, '')", given=column(given, "r"))
            mended = sql(
                """SELECT r._row, m.value, m.evidence FROM $rows AS r JOIN $mends AS m
                ON m.row_name = $row_name AND $answered = $found
                WHERE m.column_name = $name
                QUALIFY ROW_NUMBER() OVER (
                  PARTITION BY r._row ORDER BY m.row_name DESC, m.given <> $given, m.given) = 1""",
                rows=self._named(raw, self.entries, given),
                mends=changes.after(MENDS.name),
                row_name=column(ROW_NAME, "r"),
                given=text,
                answered=folded(answered) if self.drops_copies else answered,
                found=folded(text) if self.drops_copies else text,
                name=field.name,
            )
            cell, row = column(field.name, "t"), column("_row", alias)
            yield CellChange(
                field.name,
                when=sql("$row IS NOT NULL", row=row),
                after=cast_beside(column("value", alias), cell, field.type, self.timezone),
                source="review",
                evidence=column("evidence", alias),
                joins=[Join(mended, alias, row.eq(column("_row", "t")))],
            )


def _as_compared(field: Field) -> Sql:
    """A given cell without its case, accents and spacing, and after `aliases`."""
    text = folded(sql("COALESCE($text, '')", text=column(given_name(field.name))))
    aliases = {as_folded(alias): as_folded(value) for alias, value in field.rules.aliases.items()}
    return sql("COALESCE($meant, $text)", meant=looked_up(text, aliases), text=text)


def as_stored(reader: Reader, typed: str, *, is_shown: bool) -> str:
    """Respell what a person typed as the table spells it, or raise a ValueError that says why.

    People write as the source does, but a value that `is_shown` on the page is the table's.
    """
    if reader.type == "text":
        return typed
    if is_shown:
        plain, zone = _read_plain(reader, typed), "UTC"
    else:
        plain, zone = str(_read_alone(reader, typed)), reader.timezone
        has_decimals = reader.type in ("float", "decimal") and _PLAIN.fullmatch(typed)
        if has_decimals and plain != _read_plain(reader, typed):
            raise ValueError(f"can be read in two ways. Type {typed.replace('.', ',')} or {plain}")
    if reader.type == "timestamp":
        return in_utc(plain, zone).replace(tzinfo=None).isoformat(sep=" ")
    return plain


def _read_stored(reader: Reader, text: str) -> str | None:
    """A listed value is spelt as in `values`, and any other as the table spells it."""
    is_listed = reader.reference and text in reader.reference.values
    if is_listed or reader.type == "text" or not _PLAIN.fullmatch(text):
        return _read_alone(reader, text)
    return _read_plain(reader, text)


def _read_plain(reader: Reader, text: str) -> str:
    """No `decimal`, `format` or `timezone` applies to the table's own spelling."""
    plain = str(Reader(ColumnRules(), reader.type, None).read(Stored(text), ""))
    return in_utc(plain, "UTC").isoformat(sep=" ") if reader.type == "timestamp" else plain


def _read_alone(reader: Reader, text: str) -> str | None:
    """Read a text that a person typed, which has no file to tell its conventions."""
    reader.observe(text, "")
    return reader.read(text, "")
