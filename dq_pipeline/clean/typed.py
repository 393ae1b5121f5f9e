"""The query that turns raw rows into clean ones."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from dq_pipeline.clean.cells import (
    FAULTS,
    Cells,
    changed_cells,
    fault_mark,
    is_unreadable,
    note_name,
)
from dq_pipeline.clean.layout import ORIGIN, Field, prepared_rows
from dq_pipeline.clean.spellings import Spellings, context_of
from dq_pipeline.sources.base import Raw
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.sql import (
    ColumnType,
    Relation,
    Sql,
    as_text,
    cast,
    column,
    concat,
    is_in,
    left_join,
    select,
    sql,
)
from dq_pipeline.warehouse.text_sql import as_folded, cast_plain, folded
from dq_pipeline.warehouse.value_sql import as_written

READ_FAULTS = "_dq_read_faults"
"""`_faults`, before any cell is repaired."""


@dataclass(frozen=True)
class Typing:
    """Gives raw rows their types, and logs the cells that this changes."""

    changeset: Changeset
    raw: Raw
    fields: Sequence[Field]
    spellings: Spellings
    timezone: str
    traced: Sequence[str] = ()
    """Columns that get a `_source` column."""
    repaired: Collection[str] = ()
    """The traced columns that a step may change."""
    corrected: Collection[str] = ()

    @cached_property
    def prepared(self) -> Relation:
        given = {note_name("given", f.name): self._given(f) for f in self._quoted_fields}
        return prepared_rows(self.raw, self.fields, more=given)

    def cells(self) -> Cells:
        outputs: dict[str, Sql] = {}
        sources: dict[str, Sql] = {}
        faults: list[Sql] = []
        for at, field in enumerate(self.fields):
            value = column(field.name, "t")
            if field.name in self.traced:
                source = sql("CASE WHEN $value IS NOT NULL THEN 'source' END", value=value)
                sources[f"{field.name}_source"] = cast(source, "text")
                if field.native:  # Repairs will write to this column too.
                    value = as_written(value, field.type)
            outputs[field.name] = value
            if field.reader and field.type != "text":
                fault, mark = column(f"_dq_fault_{at}", "t"), fault_mark(field.name)
                faults.append(
                    sql("CASE WHEN $fault THEN $mark ELSE '' END", fault=fault, mark=mark)
                )
        outputs |= sources | {name: column(name, "t") for name in ORIGIN}
        outputs[FAULTS] = cast(concat(faults), "text")
        notes = {READ_FAULTS: outputs[FAULTS]} if self.repaired else {}
        for field in self._repaired_fields:
            notes[note_name("read", field.name)] = as_text(outputs[field.name], field.type)
        for field in self._quoted_fields:
            notes[note_name("given", field.name)] = column(note_name("given", field.name), "t")
        types: dict[str, ColumnType] = {field.name: field.type for field in self.fields}
        types |= dict.fromkeys(sources, "text")
        query = select(outputs | notes, self._typed_rows())
        rows = Relation(self.changeset.store.pipeline, query, {**types, **ORIGIN, FAULTS: "text"})
        return Cells(rows, dict.fromkeys(notes, "text"))

    @property
    def faults_column(self) -> str:
        return READ_FAULTS if self.repaired else FAULTS

    def changes(self, clean: Sql, faults: str) -> list[Sql]:
        """Queries of the cells that reading changed. `faults` holds those of all rows."""
        queries = []
        for field in self.fields:
            touched = field.name in self.spellings.columns or field.rules.trim
            if fault_mark(field.name) in faults or field.missing or (touched and not field.native):
                queries.append(self._changes_of(field, clean))
        return queries

    @property
    def _repaired_fields(self) -> list[Field]:
        return [field for field in self.fields if field.name in self.repaired]

    @property
    def _quoted_fields(self) -> list[Field]:
        """The log quotes the source for a corrected cell, and for an unreadable one."""
        return [f for f in self._repaired_fields if f.name in self.corrected or f.type != "text"]

    def _given(self, field: Field, of: str | None = None) -> Sql:
        original = field.original(self.raw, of)
        return as_text(original, field.type) if field.native else original

    def _typed_rows(self) -> Sql:
        passed = [*ORIGIN, *(note_name("given", field.name) for field in self._quoted_fields)]
        outputs = {name: column(name, "t") for name in passed}
        joins = []
        for at, field in enumerate(self.fields):
            text = column(field.name, "t")
            outputs[field.name] = text
            if not field.reader:
                continue
            assert field.type != "other"
            blank = sql("$text IS NULL", text=text)
            if field.name in self.spellings.columns:
                joins.append(self._spelling_join(field, f"s{at}"))
                found = {name: column(name, f"s{at}") for name in ("typed", "value", "problem")}
                text = sql(
                    "CASE WHEN $typed IS NULL THEN $text ELSE $value END", text=text, **found
                )
                blank = sql("$text IS NULL AND $problem IS NULL", text=text, **found)
            outputs[field.name] = cast_plain(text, field.type, self.timezone)
            outputs[f"_dq_blank_{at}"] = blank
        parsed = select(outputs, self.prepared.source)
        for join in joins:
            left_join(parsed, *join)
        faults = {
            f"_dq_fault_{at}": sql(
                "$value IS NULL AND NOT $blank",
                value=column(field.name),
                blank=column(f"_dq_blank_{at}"),
            )
            for at, field in enumerate(self.fields)
            if field.reader
        }
        kept = {name: column(name) for name in (*passed, *(field.name for field in self.fields))}
        return select(kept | faults, parsed)

    def _spelling_join(self, field: Field, alias: str) -> tuple[Sql, str, Sql]:
        on = sql(
            "$typed = $text AND $listed_context = $context",
            typed=column("typed", alias),
            text=column(field.name, "t"),
            listed_context=column("context", alias),
            context=context_of(field, self.prepared, "t"),
        )
        return self.spellings.of(field), alias, on

    def _changes_of(self, field: Field, clean: Sql) -> Sql:
        original, before = field.original(self.raw, "r"), self._given(field, "r")
        after = as_text(column(field.name, "t"), field.type)
        if field.name in self.repaired:
            after = column(note_name("read", field.name), "t")
        # Giving a value its type is no change; emptying it, or an alias, is.
        rewritten = sql("$before IS DISTINCT FROM $after", before=before, after=after)
        if field.type != "text":
            rewritten = sql(
                "$rewritten AND ($after IS NULL OR $aliased)",
                rewritten=rewritten,
                after=after,
                aliased=is_in(folded(before), map(as_folded, field.rules.aliases)),
            )
        confirmed = field.is_one_of(original, field.placeholders)
        reason = sql(
            """CASE WHEN $fault THEN $unreadable WHEN $confirmed THEN 'confirmed placeholder'
            WHEN $after IS NULL THEN 'missing' ELSE $respelt END""",
            confirmed=confirmed,
            fault=is_unreadable(field.name, "t", self.faults_column),
            unreadable=f"not a valid {field.type}",
            after=after,
            respelt="spelling" if field.reader else "trimmed",
        )
        source = sql("CASE WHEN $confirmed THEN 'review' ELSE 'source' END", confirmed=confirmed)
        query = changed_cells(
            clean, column_name=field.name, before=before, after=after, source=source, reason=reason
        )
        left_join(
            query, self.raw.rows.only(["_row", *field.headers]).source, "r", sql("r._row = t._row")
        )
        if field.name in self.repaired:  # A correction is logged from the source's own text.
            cell_source = column(f"{field.name}_source", "t")
            query = query.where(sql("$source IS DISTINCT FROM 'correction'", source=cell_source))
        return query.where(rewritten)
