"""Distinct spellings are read once, in Python, and joined back to their rows in SQL.

This is why every engine folds and parses alike.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from sqlglot import exp

from dq_pipeline.clean import times
from dq_pipeline.clean.layout import Field, prepared_rows
from dq_pipeline.clean.numbers import CURRENCY
from dq_pipeline.clean.reader import IN_DOUBT
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.sources.base import Raw, Source
from dq_pipeline.sources.erased_keys import Convention
from dq_pipeline.sources.formats.sheet import Stored
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Patch
from dq_pipeline.warehouse.spool import Spool, spool
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    Relation,
    Sql,
    any_of,
    column,
    is_in,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import PLAIN_SPELLING, matches


class CurrencySign(NamedTuple):
    """A sign that a column's amounts carry in one delivery."""

    column_name: str
    load: str
    sign: str


Currencies = set[CurrencySign]


def erased_currencies(source: Source) -> list[tuple[str, str]]:
    """The `name_key` and sign of each currency that erased rows had in deliveries that count."""
    signs = [c for c in source.erased_keys.conventions if re.fullmatch(CURRENCY, c.shown)]
    counting = {"", *source.deliveries.current()} if signs else set()
    return sorted({(key, sign) for load, key, sign in signs if load in counting})


class ReadingChanged(Exception):
    """New evidence changes how rows are read that a patch would leave as they are."""


def mixed_columns(currencies: Currencies) -> set[str]:
    signs = Counter(name for name, _ in {(name, sign) for name, _, sign in currencies})
    return {name for name, count in signs.items() if count > 1}


def refuse_a_change(before: Currencies, arrived: Currencies, unloaded: Collection[str]) -> None:
    """Raise if a patch alters which columns mix currencies, or read its rows as if it did."""
    staying = {seen for seen in before if seen.load not in unloaded}
    as_read = mixed_columns(before | arrived)
    if names := (as_read ^ mixed_columns(before)) | (as_read ^ mixed_columns(staying | arrived)):
        raise ReadingChanged(f"the currencies in {', '.join(sorted(names))} changed")


class Spelling(NamedTuple):
    column_name: str
    context: str
    typed: str
    value: str | None
    problem: str | None
    currency: str | None = None
    convention: str | None = None


SPELLINGS = Ledger("dq_spellings", Spelling, UserText(cells=["context", "typed", "value"]))
_FOUND = dict.fromkeys(("column_name", "context", "typed"), SPELLINGS.columns["typed"])
_MOST_QUERIES, _MOST_LITERALS = 20, 20_000
_OF_STORED = " stored"
"""A suffix to the load id, in the context of a cell that the source stores with a type."""


def context_of(field: Field, prepared: Relation, of: str | None = None) -> Sql:
    """What else decides the meaning of a spelling: see `Reader.read`."""
    if field.stored_flag in prepared.columns:
        either = "$load || CASE WHEN $stored THEN $suffix ELSE '' END"
        stored = column(field.stored_flag, of)
        return sql(either, load=column("_load", of), stored=stored, suffix=_OF_STORED)
    if field.type != "text":
        return column("_load", of)
    within = _within(field)
    return sql("COALESCE($group, '')", group=prepared.text(within, of)) if within else sql("''")


@dataclass(frozen=True)
class Evidence:
    """What is known of decimal marks and day orders, besides what the surveyed rows show."""

    is_pooled: bool = False
    """Whether the deliveries are parts of one table, which has one convention for a column."""
    known: Collection[Convention] = ()
    """From erased rows and, if pooled, from the built deliveries that stay."""
    built_with: Collection[Convention] = ()
    currencies: Collection[tuple[str, str]] = ()
    """See `erased_currencies`."""

    @classmethod
    def of(cls, source: Source, *, with_built: bool) -> "Evidence":
        erased, is_pooled, built = source.erased_keys.conventions, bool(source.dated), set()
        if is_pooled:  # Those with a load id are from files that the pipeline once read.
            erased = {convention for convention in erased if not convention.load_id}
        if is_pooled and with_built:
            listing = sql(
                """SELECT DISTINCT context, column_name, convention FROM $kept
                WHERE convention IS NOT NULL""",
                kept=source.store.table(SPELLINGS.name),
            )
            rows = source.store.warehouse.rows(listing)
            built = {Convention(load, name_key(name), shown) for load, name, shown in rows}
        current = set(source.deliveries.current()) if built else set()
        staying = {convention for convention in built if convention.load_id in current}
        return cls(is_pooled, erased | staying, erased | built, erased_currencies(source))

    def file_of(self, load: str) -> str:
        return "" if self.is_pooled else load

    def refuse_a_change(self, surveyed: Collection[Convention]) -> None:
        before, after = (
            {c[1:] for c in side} for side in (self.built_with, [*self.known, *surveyed])
        )
        if self.is_pooled and (names := sorted({name for name, _ in before ^ after})):
            raise ReadingChanged(f"the table now shows otherwise how {', '.join(names)} is written")


@dataclass(frozen=True)
class Spellings:
    """The spellings that Python has read, as SQL to join to their rows.

    A typed column is read by its file's conventions, which only the whole file shows. So its
    spellings are stored, for a patch that derives a few of the file's rows again.
    """

    store: Store
    surveyed: Relation
    found_in: Collection[str]
    typed_columns: Collection[str]
    earlier: Collection[str]
    """Columns whose kept spellings are needed too."""
    currencies: Currencies
    """The currency signs in the surveyed files."""
    evidence: Evidence
    conventions: Collection[Convention]

    @property
    def columns(self) -> set[str]:
        return {*self.found_in, *self.earlier}

    def of(self, field: Field) -> Sql:
        tables = [self.surveyed]
        if field.name in self.earlier and field.name in self.typed_columns:
            tables.append(self.surveyed.over(self.store.table(SPELLINGS.name)))
        is_of_field = sql("column_name = $name", name=field.name)
        return union_all(table.where(is_of_field).source for table in tables)

    def keep(self, changes: Changeset, unloaded: Sequence[str]) -> None:
        typed = sorted({*self.found_in} & {*self.typed_columns})
        added = self.surveyed.where(is_in(column("column_name"), typed)).source
        if not changes.is_patch:
            changes.replace(SPELLINGS.name, added)
        elif typed or unloaded:
            self.evidence.refuse_a_change(self.conventions)
            if self.currencies or (unloaded and {*self.earlier} & {*self.typed_columns}):
                refuse_a_change(_kept_currencies(changes), self.currencies, unloaded)
            loads = [(load + suffix,) for load in unloaded for suffix in ("", _OF_STORED)]
            gone = changes.upload("unloaded", {"context": "text"}, loads) if loads else None
            changes.patch(SPELLINGS.name, Patch(SPELLINGS.columns, added, gone, ["context"]))


def read_spellings(
    changes: Changeset,
    fields: Sequence[Field],
    raw: Raw,
    arrived: Raw,
    earlier: Collection[str],
    evidence: Evidence,
    work_table: str = "spellings",
) -> Spellings:
    """Text columns are surveyed in `raw`, and typed ones in the files that have `arrived`."""
    store, read = changes.store, {field.name: field for field in fields if field.reader}
    # Each query names only the columns that it needs, or their size would grow with width squared.
    cells = {
        name: prepared_rows(raw, fields if _within(f) else [f])
        if f.type == "text"
        else prepared_rows(arrived, [f], to_survey=True)
        for name, f in read.items()
    }
    found_in: set[str] = set()

    def noted(spellings: Iterator[Spelling]) -> Iterator[Spelling]:
        for spelling in spellings:
            found_in.add(spelling.column_name)
            yield spelling

    with spool(_FOUND) as found:
        survey = _Survey(store, read, found, evidence)
        survey.take([_odd(store, field, cells[name]) for name, field in read.items()])
        # A decimal comma anywhere in a file puts its every decimal point in doubt.
        if files := survey.in_doubt:
            numeric = [f for f in read.values() if f.type in NUMBERS and not _reads_all(f)]
            survey.take(
                [_pointed(f, cells[f.name], None if evidence.is_pooled else files) for f in numeric]
            )
        kept = _kept_currencies(changes) if survey.currencies else set()
        mixed = mixed_columns(kept | survey.currencies | survey.erased_currencies)
        table = changes.upload(
            work_table, SPELLINGS.columns, noted(_spellings(read, found, mixed, evidence))
        )
    typed = {name for name, field in read.items() if field.type != "text"}
    surveyed = Relation("", table, SPELLINGS.columns)
    return Spellings(
        store, surveyed, found_in, typed, earlier, survey.currencies, evidence, survey.conventions
    )


def _kept_currencies(changes: Changeset) -> Currencies:
    listing = sql(
        "SELECT DISTINCT column_name, context, currency FROM $kept WHERE currency IS NOT NULL",
        kept=changes.store.table(SPELLINGS.name),
    )
    rows = changes.store.warehouse.rows(listing) if changes.is_patch else []
    return {CurrencySign(*row) for row in rows}


def _within(field: Field) -> str | None:
    return field.reader.reference.within if field.reader and field.reader.reference else None


def _reads_all(field: Field) -> bool:
    rules = field.rules
    return bool(field.type == "text" or rules.aliases or rules.format or rules.decimal == ",")


def _distinct(field: Field, prepared: Relation) -> Sql:
    outputs = {"context": context_of(field, prepared), "typed": column(field.name)}
    return select(outputs, prepared.source).distinct(copy=False)


def _listing(field: Field, prepared: Relation, condition: Sql) -> Sql:
    return sql(
        "SELECT $name AS column_name, context, typed FROM $spellings AS d WHERE $condition",
        name=field.name,
        spellings=_distinct(field, prepared),
        condition=condition,
    )


def _plain(field: Field) -> Sql:
    assert field.type != "other"
    return matches(column("typed"), PLAIN_SPELLING[field.type])


def _odd(store: Store, field: Field, prepared: Relation) -> Sql:
    """A query of the column's spellings that SQL cannot be trusted to read."""
    if _reads_all(field):
        return _listing(field, prepared, sql("typed IS NOT NULL"))
    odd = [sql("NOT $plain", plain=_plain(field))]
    if field.type == "timestamp":
        odd.append(is_in(sql("SUBSTRING(typed, 1, 10)"), _days_of_care(store, field, prepared)))
    return _listing(field, prepared, any_of(odd))


def _days_of_care(store: Store, field: Field, prepared: Relation) -> list[str]:
    """The column's days on which engines may disagree about a time."""
    assert field.reader
    if (zone := field.reader.timezone) == "UTC":
        return [date.min.isoformat(), date.max.isoformat()]
    day = sql("SUBSTRING($text, 1, 10)", text=column(field.name))
    days = select({"day": day}, prepared.source).distinct()
    found = (day for batch in store.warehouse.batches(days) for (day,) in batch)
    return sorted(day for day in found if day and times.needs_care(day, zone))


def _pointed(field: Field, prepared: Relation, files: Collection[str] | None) -> Sql:
    """A query of the plain numbers in these files, or in all, that have a decimal point."""
    pointed = "$plain AND typed LIKE '%.%' AND $in_doubt"
    in_doubt = sql("TRUE") if files is None else is_in(column("context"), sorted(files))
    return _listing(field, prepared, sql(pointed, plain=_plain(field), in_doubt=in_doubt))


class _Survey:
    """Lets each reader `observe` its column's spellings, and collects them in `found`."""

    def __init__(
        self, store: Store, read: dict[str, Field], found: Spool, evidence: Evidence
    ) -> None:
        self._store, self._read, self._found, self._evidence = store, read, found, evidence
        self.in_doubt: set[str] = set()
        """The files in which a point may not be a decimal point."""
        self.currencies: Currencies = set()
        self.conventions: set[Convention] = set()
        by_key = {name_key(name): f for f in read.values() for name in (*f.headers, f.name)}
        for load, key, shown in evidence.known:
            if field := by_key.get(key):
                self._learn(field, load, shown)
        self.erased_currencies = {
            CurrencySign(by_key[key].name, "", sign)
            for key, sign in evidence.currencies
            if key in by_key
        }

    def take(self, queries: list[Sql]) -> None:
        # Each may list thousands of deliveries, and BigQuery refuses a statement of 1 MB.
        literals = max((len(list(query.find_all(exp.Literal))) for query in queries), default=1)
        size = max(1, min(_MOST_QUERIES, _MOST_LITERALS // literals))
        for start in range(0, len(queries), size):
            for batch in self._store.warehouse.batches(union_all(queries[start : start + size])):
                self._found.add(batch)
                for name, context, typed in batch:
                    if not _is_stored(self._read[name], context):
                        self._observe(name, context, typed)

    def _observe(self, name: str, load: str, typed: str) -> None:
        field = self._read[name]
        assert field.reader
        if shown := field.reader.convention(typed):
            self.conventions.add(Convention(load, name_key(name), shown))
            self._learn(field, load, shown)
        if sign := field.reader.currency(typed):
            self.currencies.add(CurrencySign(name, load, sign))

    def _learn(self, field: Field, load: str, shown: str) -> None:
        reader, file = field.reader, self._evidence.file_of(load)
        assert reader
        reader.learn(shown, file)
        if reader.type in NUMBERS and (file in reader.comma_files or shown == IN_DOUBT):
            self.in_doubt.add(file)


def _is_stored(field: Field, context: str) -> bool:
    return field.type != "text" and context.endswith(_OF_STORED)


def _spellings(
    read: dict[str, Field], found: Spool, mixed: Collection[str], evidence: Evidence
) -> Iterator[Spelling]:
    for name, context, typed in found:
        field = read[name]
        assert field.reader
        field.reader.mixes_currencies = name in mixed
        text = Stored(typed) if _is_stored(field, context) else typed
        sign = field.reader.currency(typed)
        shown = None if isinstance(text, Stored) else field.reader.convention(typed)
        group = _group(read, field, context) if field.type == "text" else evidence.file_of(context)
        try:
            value = field.reader.read(text, group)
        except ValueError as problem:
            yield Spelling(name, context, typed, None, str(problem), sign, shown)
        else:
            if value != typed or field.type != "text":
                yield Spelling(name, context, typed, value, None, sign, shown)


def _group(read: dict[str, Field], field: Field, context: str) -> str:
    """The `within` value of a spelling, with the aliases of the `within` column applied."""
    within = _within(field)
    other = read.get(find_name(within or "", read) or "")
    reference = other and other.reader and other.reader.reference
    return (reference.match(context) if reference else None) or context
