"""Which source columns make each column of the clean table."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from dq_pipeline.clean.reader import Reader, is_listed, is_spelt
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import Cleaning, ColumnRules, RepairRules
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.sources.base import Raw
from dq_pipeline.sources.formats.sheet import STORED
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    any_of,
    cast,
    column,
    null_where,
    select,
    sql,
)
from dq_pipeline.warehouse.text_sql import trimmed

ORIGIN: Mapping[str, ColumnType] = {"_row": "text", "_file": "text", "_line": "integer"}
PROVENANCE = ("source", "model", "prompt_hash", "judge_score")
UPSTREAM = "upstream_"


@dataclass(frozen=True)
class Field:
    """A column of the clean table: the source columns that make it, and how it is read."""

    name: str
    type: ColumnType
    headers: list[str]
    rules: ColumnRules
    missing: list[str]
    reader: Reader | None
    """None if the column passes through, apart from `trim` and `missing`."""
    native: bool
    """Whether the source already holds it as a type other than text."""
    placeholders: Sequence[str] = ()
    """The texts in `missing` that a person confirmed in review."""
    stored_at: Mapping[str, int] | None = None
    """See `Raw.stored_at`."""
    first_name: str | None = None

    @property
    def label(self) -> str:
        """The name that it was first built under. It names rows, so mends outlast a rename."""
        return self.first_name or self.name

    @property
    def stored_flag(self) -> str:
        """In prepared rows, the column that says whether the source gave the cell a type."""
        return f"{STORED}_{fingerprint(self.name)[:12]}"

    def original(self, raw: Raw, of: str | None = None) -> Sql:
        """The source's cell: native, or else as text."""
        cells = [column(h, of) if self.native else self._text(raw, h, of) for h in self.headers]
        return _first_of(cells)

    def _text(self, raw: Raw, header: str, of: str | None) -> Sql:
        """An instant's date depends on the zone, so its text says that it is in UTC."""
        text = raw.rows.text(header, of)
        is_instant = self.type == "date" and raw.rows.is_zoned(header)
        return sql("$text || 'Z'", text=text) if is_instant else text

    def is_stored(self, raw: Raw) -> Sql | None:
        """SQL for whether the source gave the cell a type. None if it gave no cell one."""
        if not self.reader or self.type in ("text", "boolean"):
            return None
        flags = {header: self._flag(raw, header) for header in self.headers}
        if all(flag is None for flag in flags.values()):
            return None
        branches = [
            exp.If(this=sql("$cell IS NOT NULL", cell=column(header)), true=flag or exp.false())
            for header, flag in flags.items()
        ]
        return exp.Case(ifs=branches)

    def prepared(self, raw: Raw, *, to_survey: bool = False) -> Sql:
        """The cell after `missing` and `trim`.

        A survey still sees 999.0 when 999 is missing, so confirming 999 changes no other row.
        """
        cell = self.original(raw)
        trims = self.rules.trim and not self.native
        kept = sql("NULLIF($text, '')", text=trimmed(cell)) if trims else cell
        if not self.missing:
            return kept
        if self.native or (self.type in NUMBERS and not to_survey):
            return null_where(self.is_one_of(cell, self.missing), kept)
        listed = [is_spelt(cell, "text", self.missing)]
        if self.placeholders and (self.type == "text" or not to_survey):
            listed.append(self.is_one_of(cell, self.placeholders))
        return null_where(any_of(listed), kept)

    def is_one_of(self, original: Sql, texts: Sequence[str]) -> Sql:
        return is_listed(original, self.type if self.native else "text", texts, self.rules)

    def _flag(self, raw: Raw, header: str) -> Sql | None:
        if raw.rows.columns[header] not in ("text", "other"):
            return exp.true()
        if at := (self.stored_at or {}).get(header):
            return sql("SUBSTRING($marks, $at, 1) = '1'", marks=column(STORED), at=at)
        return None


def headers_of(name: str, rules: ColumnRules, present: list[str]) -> list[str]:
    by_key = dict(zip(map(name_key, present), present, strict=True))
    wanted = dict.fromkeys(name_key(header) for header in (name, *rules.also_named))
    return [by_key[key] for key in wanted if key in by_key]


def _first_of(cells: list[Sql]) -> Sql:
    if not cells:
        return cast(None, "text")
    return exp.Coalesce(this=cells[0], expressions=cells[1:]) if cells[1:] else cells[0]


def under_published_names(cleaning: Cleaning, rows: Relation) -> Relation:
    """The source's values as they are, with `also_named` applied so that checks find them."""
    outputs, types = rows.all_columns(), dict(rows.columns)
    for name, rules in cleaning.columns.items():
        if rules.also_named and (headers := headers_of(name, rules, list(rows.columns))):
            cells = [outputs.pop(header) for header in headers]
            outputs[name], types[name] = _first_of(cells), types[headers[0]]
    if outputs == rows.all_columns():
        return rows
    return Relation(
        rows.label, select(outputs, rows.source), {name: types[name] for name in outputs}
    )


def lay_out(
    cleaning: Cleaning,
    raw: Raw,
    references: Mapping[str, Reference],
    optional: set[str],
    placeholders: Mapping[str, Sequence[str]],
    labels: Mapping[str, str] | None = None,
) -> list[Field]:
    """The fields, in the source's order. An `optional` column that the source lacks is NULL."""
    listed = {name: headers_of(name, rules, raw.names) for name, rules in cleaning.columns.items()}
    for name, headers in listed.items():
        if not headers and name not in optional:
            raise DqError(
                f"{raw.rows.label} has no column '{name}'. {nearest(name, raw.names)} "
                "If it arrives under another header, list that in `also_named`."
            )
    owner = {header: name for name, headers in listed.items() for header in headers}
    names = dict.fromkeys([*(owner.get(header, header) for header in raw.names), *listed])
    comma_files: set[str] = set()
    fields = []
    for name in names:
        rules = cleaning.columns.get(name) or ColumnRules()
        headers = listed.get(name, [name])
        stored = {raw.rows.columns[header] for header in headers}
        stored_type: ColumnType = stored.pop() if len(stored) == 1 else "text"
        kind = "text" if rules.standardize else rules.type or stored_type
        confirmed = placeholders.get(name_key(name), ())
        missing = [*rules.missing, *cleaning.source.missing, *confirmed]
        native = kind == stored_type != "text" and not rules.aliases
        if kind == "other" and rules.aliases:
            raise DqError(f"'{name}' has a type that `aliases` cannot rewrite. Add `type: text`.")
        read = not native and (kind != "text" or name in references)
        reader = Reader(
            rules, kind, references.get(name), cleaning.timezone, comma_files=comma_files
        )
        field = Field(
            name,
            kind,
            headers,
            rules,
            missing,
            reader=reader if read else None,
            native=native,
            placeholders=confirmed,
            stored_at=raw.stored_at,
            first_name=_first_name([name, *rules.also_named], labels or {}),
        )
        fields.append(field)
    return fields


def _first_name(names: Sequence[str], labels: Mapping[str, str]) -> str | None:
    return next((labels[key] for key in map(name_key, names) if key in labels), None)


def with_upstream_provenance(
    cleaning: Cleaning, fields: Sequence[Field], overlaid: Collection[str]
) -> list[Field]:
    """Prefix another pipeline's provenance columns where this one writes its own.

    `overlaid` has the columns that corrections or mends change.
    """
    names, renamed = [field.name for field in fields], dict[str, str]()
    for field in fields:
        rules = cleaning.columns.get(field.name) or RepairRules()
        if not (rules.values or rules.compute or rules.has_open_cells or field.name in overlaid):
            continue
        for suffix in (*PROVENANCE, "typed"):
            theirs = f"{field.name}_{suffix}"
            while (found := find_name(theirs, names)) and found not in cleaning.columns:
                theirs = renamed[found] = UPSTREAM + theirs
    return [
        replace(field, name=renamed[field.name], first_name=field.label)
        if field.name in renamed
        else field
        for field in fields
    ]


def upstream_provenance(fields: Sequence[Field]) -> list[str]:
    """The columns in which other pipelines have said where a row or a cell came from."""
    names = [name_key(field.name) for field in fields]
    marks = {f"{name}_{suffix}" for name in names for suffix in (*PROVENANCE, "typed")}
    return [
        field.name
        for field, name in zip(fields, names, strict=True)
        if re.fullmatch(r"_row(_\d+)+", name) or re.sub(f"^({UPSTREAM})*", "", name) in marks
    ]


def traced_columns(
    cleaning: Cleaning, fields: Sequence[Field], changed: Sequence[str], filled: Sequence[str]
) -> list[str]:
    """The columns that get a `_source` column."""
    names = [field.name for field in fields]
    for part in cleaning.key:
        if find_name(part, names) is None:
            raise DqError(f"The key column '{part}' is not in the source. {nearest(part, names)}")
    traced = [f for f in fields if f.rules.values or f.name in (*changed, *filled)]
    for field in traced:
        suffixes = PROVENANCE if field.name in filled else ("source",)
        for suffix in (*suffixes, "typed") if field.rules.standardize else suffixes:
            if clash := find_name(f"{field.name}_{suffix}", names):
                raise DqError(
                    f"The source has a column '{clash}', a name that dq needs for the "
                    f"provenance of '{field.name}'. List it under another name with "
                    f"`also_named: [{clash}]`."
                )
    return [field.name for field in traced]


def prepared_rows(
    raw: Raw,
    fields: Sequence[Field],
    *,
    to_survey: bool = False,
    more: Mapping[str, Sql] | None = None,
) -> Relation:
    """The raw rows under the fields' names, after `missing` and `trim` but before typing."""
    outputs = {field.name: field.prepared(raw, to_survey=to_survey) for field in fields}
    types: dict[str, ColumnType] = {f.name: f.type if f.native else "text" for f in fields}
    flags = {f.stored_flag: flag for f in fields if (flag := f.is_stored(raw)) is not None}
    outputs |= flags | {name: column(name) for name in (*ORIGIN, "_load")}
    types |= dict.fromkeys(flags, "boolean")
    headers = (name for field in fields for name in field.headers)
    read = raw.rows.only([*ORIGIN, "_load", STORED, *headers])
    return Relation(
        raw.rows.label, select({**outputs, **(more or {})}, read.source), {**types, **ORIGIN}
    )
