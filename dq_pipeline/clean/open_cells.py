"""The blanks, spellings and disputes that are left to models and people, as SQL over clean rows."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlglot import exp

from dq_pipeline.clean.cells import CellStep, may_change
from dq_pipeline.clean.layout import UPSTREAM
from dq_pipeline.clean.numbers import CURRENCY, plain_characters
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.reference import MAX_VALUES, Reference
from dq_pipeline.clean.settings import Cleaning, RepairRules
from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.models.base import Kind, KnownRow
from dq_pipeline.models.proposals import REVIEW_QUEUE, SUBJECT, OpenItem
from dq_pipeline.state.ledger import Ledger
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    Sql,
    all_of,
    as_text,
    cast,
    column,
    concat,
    is_in,
    joined_key,
    literal,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import replaced, trimmed
from dq_pipeline.warehouse.user_sql import over_row
from dq_pipeline.warehouse.value_sql import cast_beside


def group_key(rows: Relation, names: Sequence[str], of: str | None = None) -> Sql:
    return key_of([rows.identity(name, of) for name in names])


def key_of(texts: Sequence[Sql]) -> Sql:
    """Join the cells into a key. It is NULL if any cell is empty: such a row has no group."""
    parts = [sql("NULLIF($text, '')", text=text) for text in texts]
    if len(parts) == 1:
        return parts[0]
    whole = all_of(sql("$part IS NOT NULL", part=part) for part in parts)
    return sql("CASE WHEN $whole THEN $key END", whole=whole, key=joined_key(parts))


def is_among(where: str, dialect: str, rows: Relation, of: str | None = None) -> Sql:
    """A pipeline file's condition on one row. It is never NULL."""
    tree = exp.Paren(this=over_row(user_sql.expression(where, dialect), rows))
    for use in [use for use in tree.find_all(exp.Column) if of and not use.table]:
        use.replace(column(use.name, of))
    return sql("COALESCE($condition, FALSE)", condition=tree)


def describe_group(rows: Relation, names: Sequence[str], of: str | None = None) -> Sql:
    """Name a row's group for people, as in `zip 35233 and state AL`."""
    parts: list[str | Sql] = []
    for name in names:
        parts += [f"{' and ' if parts else ''}{name} ", rows.text(name, of)]
    return concat(parts)


def cell_lines(texts: Sequence[tuple[str, Sql]]) -> Sql:
    """A `name: text` line for each cell that is not empty; NULL if all are."""
    lines = (
        sql("COALESCE($label || $text || $end, '')", label=f"{name}: ", text=text, end="\n")
        for name, text in texts
    )
    return sql("NULLIF($lines, '')", lines=trimmed(concat(lines)))


MOST_CANDIDATES = 30
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = (
    r"(?<![\w/.-])(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](?:\d{4}|\d\d)"
    rf"|{_DAY}[- ](?:of )?{_MONTH},?[- ]\d{{4}}|{_MONTH} {_DAY},? \d{{4}})(?![-/.]?\d)"
)
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]\.?m\b\.?)?"
# Anything that may be a zone is matched too, so a time with an unreadable zone is no candidate.
_ZONE = r"(?:Z\b| ?(?-i:[A-Z]{2,5})\b)?(?: ?[-+]\d{1,2}(?::?\d\d)?(?!\d))?"
_TIME = rf"{_DATE}(?:,? at |,? |T){_CLOCK}{_ZONE}"
_RANGE_OF_HOURS = re.compile(r" \d{1,2}:\d\d-\d{1,2}:\d\d$")
# Not a part of a code, a range or a fraction, such as A-17, 3-5 or 1/2.
_NUMBER = (
    rf"(?<![\w.,/-])(?:[-\u2212]?(?:{CURRENCY} ?)?)(?:\d{{1,3}}(?:[ ']\d{{3}})+(?!\d)|\d|\.\d)"
    r"\d*(?:[.,]\d+)*(?![.,/-]?\d|[^\W\d]+\d)"
)
_CODE = r"(?<![\w/.-])(?=[\w/.-]{0,100}\d)\w+(?:[-/.]\w+)*"
_DIGITS = rf"(?:{CURRENCY} ?)?\d[\d.,]{{0,30}}"
# Bounds, ranges, mixed fractions and multiples, of which the digits alone are not the value.
_NOT_PLAIN = re.compile(
    rf"[<>~≈≤≥]=? ?{_DIGITS}|{_DIGITS}(?: (?:to|or|[-\u2013]) |\u2013){_DIGITS}"
    rf"|{_DIGITS}(?: \d+/\d+| ?[¼-¾]|\+|(?:k|mn|bn|(?-i:M)| (?:thousand|[mb]illion)s?)\b)",
    re.IGNORECASE,
)
_DATES_AND_CLOCKS = re.compile(f"{_TIME}|{_DATE}|{_CLOCK}", re.IGNORECASE)


@dataclass(frozen=True)
class Candidates:
    """Finds a column's candidate values in a text."""

    reader: Reader
    """Reads values as the column to fill does."""
    pattern: str | None
    """The regex in `extract`. If there is none, the column's type says what to look for."""

    def __call__(self, text: str) -> dict[str, str]:
        """Map each candidate, as the text spells it, to its value. No value is listed twice."""
        spelling_of: dict[str, str] = {}
        for written in self._found_in(text):
            with suppress(ValueError):
                if (value := self._value(written)) is not None:
                    spelling_of.setdefault(value, written)
        if len(spelling_of) > MOST_CANDIDATES:
            return {}
        return {written: value for value, written in spelling_of.items()}

    def _found_in(self, text: str) -> Iterator[str]:
        kind = self.reader.type
        if self.pattern:
            found = (
                match[1 if match.re.groups else 0] for match in re.finditer(self.pattern, text)
            )
            return (match.strip() for match in found if match)
        text = plain_characters(text)
        if kind in ("date", "timestamp"):
            shape = _DATE if kind == "date" else _TIME
            times = (match[0] for match in re.finditer(shape, text, re.IGNORECASE))
            return (time for time in times if not _RANGE_OF_HOURS.search(time))
        text = _DATES_AND_CLOCKS.sub("|", text)
        if kind in NUMBERS:
            return (match[0] for match in re.finditer(_NUMBER, _NOT_PLAIN.sub("|", text)))
        return (match[0] for match in re.finditer(_CODE, text))

    def _value(self, written: str) -> str | None:
        """The candidate's value, spelt as the column's known values are."""
        reader = self.reader
        if reader.type in ("date", "timestamp") and not self.pattern:
            written = re.sub(" (of|at) ", " ", written, flags=re.IGNORECASE)
            if re.search(_MONTH, written, re.IGNORECASE):  # A named month is unambiguous.
                reader = replace(reader, rules=reader.rules.model_copy(update={"format": None}))
        if reader.reference and reader.reference.values:
            return reader.reference.match(written)
        value = reader.read(written, "")
        if value is None or reader.type != "timestamp":
            return value
        moment = datetime.fromisoformat(value)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(reader.timezone))
        in_utc = moment.astimezone(UTC).replace(tzinfo=None).isoformat(sep=" ")
        return in_utc if reader.timezone == "UTC" else f"{in_utc}Z"


_LONGEST_CHAIN = 10
_AT_PUBLISHING = ("ai_fill", "ai_mapped", "ai_computed", "default")
KNOWN_SAMPLE = 20_000


def reference_of(values: Iterable[str]) -> Reference:
    """Allow just these values, with no groups and no aliases."""
    return Reference(((value, None) for value in values), {})


@dataclass(frozen=True)
class RepairTarget:
    """One column's blank cells or its misspelt cells, as `kind` says."""

    name: str
    rules: RepairRules
    reference: Reference
    kind: Kind = "blank"
    timezone: str = "UTC"
    repaired: Mapping[str, bool] = field(default_factory=dict)
    """The pipeline's filled columns, and whether each is standardized."""
    upstream_sources: Sequence[str] = ()
    """The names under which an earlier pipeline's `c_source` for this column may arrive."""
    dialect: str = "duckdb"

    @property
    def input_is_a_spelling(self) -> bool:
        """Whether the input text is a misspelling of the value, not a text that tells it."""
        return self.kind == "spelling" or not (self.rules.fill and self.rules.fill.sources)

    @property
    def copied_from(self) -> str | None:
        return self.rules.fill.copied_from if self.rules.fill and self.kind == "blank" else None

    @property
    def sources(self) -> list[str]:
        """What a model reads to fill a blank: `from`, or else a `copy` that matched no value."""
        if not self.rules.fill or self.kind == "spelling":
            return []
        return self.rules.fill.sources or ([self.copied_from] if self.copied_from else [])

    @property
    def descriptions(self) -> dict[str, str]:
        """`fill.descriptions`, keyed by each value as `values` spells it."""
        found = {}
        for written, text in (self.rules.fill.descriptions if self.rules.fill else {}).items():
            if (value := self.reference.match(written)) is None and self.reference.values:
                raise ConfigError(
                    f"columns.{self.name}.fill.descriptions: '{written}' is not in `values`. "
                    + nearest(written, self.reference.values)
                )
            found[value or written] = text
        return found

    @property
    def extracts(self) -> bool:
        return bool(self.kind == "blank" and self.rules.fill and self.rules.fill.extract)

    def candidates(self, kind: ColumnType) -> Candidates:
        pattern = self.rules.fill.extract if self.rules.fill else None
        reader = Reader(self.rules, kind, self.reference, self.timezone)
        return Candidates(reader, pattern if isinstance(pattern, str) else None)

    def input_text(self, rows: Relation, of: str | None = None) -> Sql:
        """What a model is shown: one column's text, or a `name: text` line for each of several."""
        if self.kind == "spelling":
            return column(f"{self.name}_typed", of)
        if not (sources := self.sources):
            return cast(None, "text")
        texts = [
            sql("NULLIF($text, '')", text=trimmed(self._as_given(rows, name, of)))
            for name in sources
        ]
        if len(texts) == 1:
            return texts[0]
        return cell_lines(list(zip(sources, texts, strict=True)))

    def within_value(self, rows: Relation, of: str | None = None) -> Sql:
        if not (within := self.reference.within):
            return sql("''")
        return sql("COALESCE($group, '')", group=self._as_given(rows, within, of))

    def matches(self, rows: Relation, of: str, listing: str, text: Sql | None = None) -> Sql:
        """The condition that joins rows to proposals or decisions with the alias `listing`."""
        subject = {
            "column_name": literal(self.name),
            "kind": literal(self.kind),
            "input_text": self.input_text(rows, of) if text is None else text,
            "within_value": self.within_value(rows, of),
        }
        return all_of(
            sql("$a = $b", a=column(name, listing), b=value) for name, value in subject.items()
        )

    def is_open(self, rows: Relation, of: str | None = None) -> Sql:
        """True for an open cell. Cells that are unreadable, or emptied on purpose, are not open."""
        step: CellStep = "mapping" if self.kind == "spelling" else "fill"
        is_free = may_change(step, self.name, of, has_type=self.rules.type not in (None, "text"))
        return self.where_filled(is_free, rows, of)

    def where_filled(self, condition: Sql, rows: Relation, of: str | None = "t") -> Sql:
        """The condition, limited to the rows of `fill.where`."""
        where = self.kind == "blank" and self.rules.fill and self.rules.fill.where
        return all_of([condition, is_among(where, self.dialect, rows, of)]) if where else condition

    def typed(self, answer: Sql, kind: ColumnType) -> Sql:
        """Cast an answer, spelt as in `values`, to the type of the column in the rows `t`."""
        if kind in ("text", "other"):
            return answer
        return cast_beside(self._plain(answer, kind), column(self.name, "t"), kind, self.timezone)

    def as_published(self, answer: Sql, kind: ColumnType) -> Sql:
        """The text of the value that an answer becomes."""
        if kind == "decimal":
            return replaced(self._plain(answer, kind), r"([.][0-9]*[1-9])0+$|[.]0+$", r"\1")
        return as_text(self.typed(answer, kind), kind)

    def _plain(self, answer: Sql, kind: ColumnType) -> Sql:
        reader, respelt = Reader(self.rules, kind, None, self.timezone), []
        for value in self.reference.values:
            with suppress(ValueError):
                if (plain := reader.read(value, "")) != value:
                    respelt.append(exp.If(this=answer.eq(literal(value)), true=literal(plain)))
        return exp.Case(ifs=respelt, default=answer.copy()) if respelt else answer

    def open_texts(self, rows: Relation, weight: Sql) -> Sql:
        """The input of each open cell, with `weight` as its `row_count`."""
        keys = {"input_text": self.input_text(rows), "within_value": self.within_value(rows)}
        return select(keys | {"row_count": weight}, rows.source).where(self.is_open(rows))

    def known_pairs(self, clean: Relation) -> exp.Select:
        pairs = {
            "input_text": self.input_text(clean),
            "value": self.as_answer(clean),
            "within_value": self.within_value(clean),
        }
        known = select(pairs, clean.source).where(self.is_known())
        for name in filter(
            None, (find_name(source, clean.columns) for source in self.upstream_sources)
        ):
            source = sql("COALESCE($source, '')", source=clean.text(name))
            known = known.where(is_in(source, _AT_PUBLISHING).not_())
        return known

    def known_rows(self, warehouse: Warehouse, clean: Relation) -> list[KnownRow]:
        """A sample that depends neither on the engine nor on the order of rows."""
        sample = sql(
            """SELECT * FROM (
                SELECT input_text, value, COUNT(*) AS row_count, within_value FROM $pairs AS p
                WHERE input_text IS NOT NULL AND value IS NOT NULL GROUP BY 1, 2, 4
            ) AS counted ORDER BY dq_md5(input_text || value || within_value) LIMIT $size""",
            pairs=self.known_pairs(clean),
            size=KNOWN_SAMPLE,
        )
        return [KnownRow(*row) for row in warehouse.rows(sample)]

    def known_values(
        self, warehouse: Warehouse, clean: Relation, *, decided: bool = False
    ) -> list[str]:
        """The values that the column holds, commonest first. `decided` adds reviewers' values."""
        cells = select({"value": self.as_answer(clean)}, clean.source)
        counted = sql(
            """SELECT value FROM (
                SELECT value, COUNT(*) AS row_count FROM $cells AS c
                WHERE value IS NOT NULL GROUP BY 1
            ) AS counted ORDER BY row_count DESC, dq_md5(value) LIMIT $size""",
            cells=cells.where(self.is_known(decided)),
            size=MAX_VALUES,
        )
        return [value for (value,) in warehouse.rows(counted)]

    def as_answer(self, clean: Relation) -> Sql:
        """The cell as text, spelt as a model's or a person's answer would be."""
        text = clean.text(self.name)
        if clean.columns[self.name] == "timestamp" and self.timezone != "UTC":
            return concat([text, "Z"])
        return sql("CASE WHEN $bare <> '' THEN $text END", bare=trimmed(text), text=text)

    def is_known(self, decided: bool = False) -> Sql:
        # Learning from the audit's labels would change the model that they certify.
        known = sql(
            "$decided OR $source <> 'review'", decided=decided, source=column(f"{self.name}_source")
        )
        if not self.rules.standardize:
            return known
        unmatched = may_change("mapping", self.name)
        return sql("$known AND NOT $unmatched", known=known, unmatched=unmatched)

    def before_publishing(self, rows: Relation, wanted: str, of: str | None) -> Sql:
        """Another column's cell as the clean table has it, as a text to compare."""
        text = rows.identity(wanted, of)
        return self._unless_written_by(_AT_PUBLISHING, rows, rows.name_of(wanted), text, of)

    def _as_given(self, rows: Relation, wanted: str, of: str | None) -> Sql:
        """A cell before any filling, so that filling one column leaves another's inputs alone."""
        name, writers = rows.name_of(wanted), ("review", *_AT_PUBLISHING)
        return self._unless_written_by(writers, rows, name, rows.text(name, of), of)

    def _unless_written_by(
        self, sources: Sequence[str], rows: Relation, name: str, text: Sql, of: str | None
    ) -> Sql:
        if name not in self.repaired or f"{name}_source" not in rows.columns:
            return text
        has_typed = self.repaired[name] and f"{name}_typed" in rows.columns
        return sql(
            "CASE WHEN $is_written THEN $typed ELSE $text END",
            is_written=is_in(column(f"{name}_source", of), sources),
            typed=column(f"{name}_typed", of) if has_typed else None,
            text=text,
        )


class Targets(NamedTuple):
    """A pipeline's open cells, by what may settle them before a person is asked."""

    of_models: list[RepairTarget]
    """The blanks of each column with `fill`, and the spellings of each with `standardize`."""
    of_rules: list[RepairTarget]
    """The columns that have `repair` or `fill.lookup`."""

    @classmethod
    def of(cls, store: Store, cleaning: Cleaning, references: Mapping[str, Reference]) -> "Targets":
        columns, targets = cleaning.columns.items(), cls([], [])
        repaired = {n: rules.standardize for n, rules in columns if rules.fill or rules.standardize}
        for name, rules in columns:
            reference = references.get(name) or Reference((), {})
            marks = [f"{header}_source" for header in (name, *rules.also_named)]
            upstream = [store.column_names.get(name_key(mark), mark) for mark in marks]
            upstream += [f"{UPSTREAM * steps}{name}_source" for steps in range(1, _LONGEST_CHAIN)]
            blanks = RepairTarget(
                name,
                rules,
                reference,
                "blank",
                cleaning.timezone,
                repaired,
                upstream,
                cleaning.dialect,
            )
            if rules.fill:
                targets.of_models.append(blanks)
            if rules.standardize:
                spellings = RepairTarget(name, rules, reference, "spelling", repaired=repaired)
                targets.of_models.append(spellings)
            if rules.repair or rules.lookups:
                targets.of_rules.append(blanks)
        return targets

    @property
    def references(self) -> dict[str, Reference]:
        """The allowed values of each column that people are asked about."""
        return {target.name: target.reference for target in (*self.of_models, *self.of_rules)}


DISPUTES = Ledger("dq_disputes", OpenItem, REVIEW_QUEUE.user_text).name
"""The clean stage writes this table, and the fills stage copies it into the queue."""
REPAIR, LOOKUP = "repair", "lookup"
"""The values of `kind` for a dispute."""


def dispute_rows(
    cells: Sql, name: str, kind: str, *, input_text: Sql, doubt: Sql, value: Sql, reason: Sql
) -> Sql:
    """Select one queue row for each input text among these cells of a column."""
    parts = {"input_text": input_text, "doubt": doubt, "value": value, "reason": reason}
    counted = sql(
        """SELECT input_text, COUNT(*) AS row_count, MIN(doubt) AS verdict, MIN(value) AS value,
        MIN(reason) AS judge_reason FROM $cells AS c GROUP BY input_text""",
        cells=select(parts, cells),
    )
    constants = {
        "column_name": name,
        "kind": kind,
        "within_value": "",
        "model": kind,
        "judge_score": None,
    }
    outputs = {
        part: cast(constants.get(part, column(part)), of_type)
        for part, of_type in REVIEW_QUEUE.columns.items()
    }
    return select(outputs, counted)


def open_disputes(store: Store) -> Sql:
    return store.relation(DISPUTES, REVIEW_QUEUE.columns).query()


def queued_disputes(store: Store, more: Sql | None) -> Sql:
    """Select the subjects of the disputes in the queue, and those of the query `more`."""
    subject = {name: column(name) for name in SUBJECT}
    queued = select(subject, store.table(REVIEW_QUEUE.name))
    disputes = queued.where(is_in(column("kind"), [REPAIR, LOOKUP]))
    return disputes if more is None else union_all([disputes, select(subject, more)])
