"""How a pipeline file describes the cleaning and the repair of its table."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    ValidationInfo,
    WithJsonSchema,
    field_serializer,
    model_validator,
)

from dq_pipeline.clean.iso_lists import IsoForm, IsoList
from dq_pipeline.clean.numbers import CURRENCY, plain_characters
from dq_pipeline.config.errors import nearest
from dq_pipeline.config.names import find_name, fold
from dq_pipeline.config.settings import (
    OneOrMore,
    RelativePath,
    Settings,
    Text,
    TimeZone,
    mistake,
    switched,
)
from dq_pipeline.sources.formats.sheet import ReadOptions
from dq_pipeline.sources.settings import SourceSettings
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import NUMBERS, ValueType
from dq_pipeline.warehouse.user_sql import names_read

LOADED_AT, PARTITION = "_loaded_at", "_partition"

RepeatedTime = Literal["earlier", "later", "quarantine"]


class ValueList(ReadOptions):
    """Allowed values kept in a file or a table, or one of ISO's lists."""

    iso_list: IsoList | None = Field(default=None, alias="list")
    """One of ISO's lists; `languages` has those with a two-letter code. Codes in capitals, official
    and everyday names and translations are aliases. A name that fits two entries, such as `Congo`,
    matches none, and nor does `NA` unless it is itself a value."""
    iso_form: IsoForm = Field(default="name", alias="as")
    """How a `list`'s values are published."""
    file: RelativePath | None = None
    """A file that holds the values."""
    table: str | None = None
    """A table that holds the values. It may be another pipeline's."""
    column: str | None = None
    """The column that holds the values, if there are several."""
    within: dict[str, str] = Field(default={}, max_length=1)
    """`{our column: its column}`: a row may hold only the values listed beside its own.
    `standardize` then looks for a match in that group only."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.file, self.table, self.iso_list))) != 1:
            raise mistake("give either `file` or `table`, or a `list`")
        if "iso_form" in self.model_fields_set and not self.iso_list:
            raise mistake("`as` needs a `list`", "as")
        if self.iso_list and (self.within or self.column):
            raise mistake("a `list` takes no `within` or `column`", "list")
        if (self.iso_list, self.iso_form) == ("currencies", "alpha_2"):
            raise mistake("currencies have only `name` and `alpha_3`", "as")
        return self


class CorrectionsFile(ReadOptions):
    file: RelativePath
    """The path. This section also takes the read options."""

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str) else given


Values = Annotated[
    Annotated[list[Text], Field(min_length=1), Tag("list")] | Annotated[ValueList, Tag("mapping")],
    Discriminator(lambda given: "mapping" if isinstance(given, dict | ValueList) else "list"),
]


class ColumnRules(Settings):
    description: str | None = None
    """Shown in Dagster."""
    type: ValueType | None = None
    """A `decimal` has 38 digits, 9 of them after the point. A `timestamp` is stored in UTC, to the
    microsecond. A `boolean` is `true`, `t`, `yes`, `y`, `1` or their opposites, in any case.
    Default: text for files, the stored type for tables."""
    also_named: OneOrMore[Text] = []
    """Other headers under which the column arrives."""
    optional: bool = False
    """NULL passes this column's row rules other than `not_null`, and the source may lack the
    column."""
    values: Values | None = None
    """The allowed values, up to 20,000: a list, or a file, a table or an ISO list as described
    below."""
    aliases: dict[str, Text] = {}
    """Other spellings, each with the value that it stands for."""
    standardize: bool = False
    """Resolve misspelt `values`: by spelling distance, then by the models, then by a person."""
    missing: OneOrMore[Text] = []
    """Texts that become NULL. Edge spaces are ignored, and case counts. In a column of numbers,
    `999` covers `999.0`."""
    trim: bool = False
    """Remove whitespace, as Unicode defines it, from both ends."""
    format: str | list[str] | None = Field(default=None, min_length=1)
    """How dates are written, in `strptime` codes such as `%d/%m/%Y`. In a list of formats, no two
    may read one text differently. A zone written in the format (`Z`, `UTC`, `+02:00`) applies. `%Z`
    takes UTC, GMT, a name such as `Asia/Tokyo`, and the abbreviations of the pipeline's
    `timezone`."""
    first_year: int = Field(default=1969, ge=1, le=9900)
    """The earliest year that a two-digit year can mean."""
    repeated_time: RepeatedTime = "later"
    """Which of the two instants a time means, in the hour when the clocks go back."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: the one that the column's other values in the file prove."""
    currency: OneOrMore[Text] = []
    """The signs that an amount may carry, such as `$`. An amount with another sign is quarantined,
    and one with no sign passes. Default: the column's only sign; if its files mix signs, all those
    amounts are quarantined."""

    @property
    def formats(self) -> list[str]:
        return [self.format] if isinstance(self.format, str) else self.format or []

    @property
    def changes_values(self) -> bool:
        """Whether any setting of this class, a name or a description aside, is in use."""
        settings = ColumnRules.model_fields.keys() - {"description", "also_named", "optional"}
        return bool(self.model_dump(include=settings, exclude_defaults=True))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.decimal and self.type not in NUMBERS:
            raise mistake("`decimal` needs `type: integer`, `decimal` or `float`", "decimal")
        if self.currency and self.type not in NUMBERS:
            raise mistake("`currency` needs `type: integer`, `decimal` or `float`", "currency")
        if not all(re.fullmatch(CURRENCY, plain_characters(sign)) for sign in self.currency):
            raise mistake("expected a sign such as $, R$, €, £, ¥ or ₹", "currency")
        if "first_year" in self.model_fields_set and not re.search("%[yx]", " ".join(self.formats)):
            raise mistake("`first_year` needs a `format` with %y", "first_year")
        if "repeated_time" in self.model_fields_set and self.type != "timestamp":
            raise mistake("`repeated_time` needs `type: timestamp`", "repeated_time")
        if self.standardize and not self.values:
            raise mistake("`standardize` needs the column's `values`", "standardize")
        if self.standardize and self.type not in (None, "text"):
            raise mistake("only text can be standardized", "standardize")
        if self.format:
            if self.type not in ("date", "timestamp"):
                raise mistake("`format` needs `type: date` or `timestamp`", "format")
            if not all(map(_reads_back, self.formats)):
                raise mistake("expected strptime codes for a date, such as %d/%m/%Y", "format")
            for pair in permutations(self.formats, 2):
                if text := read_two_ways(*pair):
                    raise mistake(f"{' and '.join(pair)} read {text} in two ways", "format")
        if isinstance(self.values, list):
            allowed = {fold(value) for value in self.values}
            for alias, value in self.aliases.items():
                if fold(value) not in allowed:
                    problem = f"'{value}' is not in `values`. {nearest(value, self.values)}"
                    raise mistake(problem, "aliases", alias)
        return self


def _precision(given: Any) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?%|(0\.\d+)", str(given))
    share = 0.0 if not found else float(found[2] or f"{found[1]}e-2")
    if not 0.5 <= share <= 0.999:
        raise ValueError("expected a share from 50% to 99.9%, such as 95%")
    return share


Precision = Annotated[
    float, BeforeValidator(_precision), WithJsonSchema({"type": ["string", "number"]})
]


def _row_expression(text: str, info: ValidationInfo) -> str:
    user_sql.row_expression(text, (info.context or {}).get("dialect", "duckdb"))
    return text


def _switch_or_pattern(given: Any) -> Any:
    if isinstance(given, str) and given not in ("true", "false"):
        try:
            re.compile(given)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"expected `true` or a regular expression: {error}") from None
        return given
    return given == "true" if isinstance(given, str) else given


def _same_names(given: Any) -> Any:
    names = [given] if isinstance(given, str) else given
    is_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return {name: name for name in names} if is_names else given


RowExpression = Annotated[
    str, AfterValidator(_row_expression), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
MOST_COMMON, AVERAGES = "most_common", ("median", "mean")


class Lookup(ReadOptions):
    """Values kept in a file or a table, beside the keys that they belong to.

    Keys and values are read like the pipeline's columns, so `01` matches `1` under `type: integer`
    but not as text. A row is ignored if its key or value is empty, or its value is not among the
    column's `values`. A key with two answers goes to review. dq keeps a copy of the distinct keys
    and values, which pass through Python.
    """

    file: RelativePath | None = None
    """A file that holds the lookup."""
    table: str | None = None
    """A table that holds the lookup. If it is another pipeline's, that pipeline runs first."""
    column: Text | None = None
    """Its column that holds the value. Default: the same name as ours."""
    match: Annotated[
        dict[str, Text],
        BeforeValidator(_same_names, json_schema_input_type=dict[str, Text] | list[Text] | Text),
    ] = Field(min_length=1)
    """`{our column: its column}`, or the names if they are the same."""

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def origin(self) -> str:
        return self.file.name if self.file else str(self.table)

    @field_serializer("file")
    def _as_written(self, file: Path | None) -> str | None:
        """Keep the path relative, so moving the project changes no fingerprint or audit."""
        return os.path.relpath(file, self._folder) if file else None

    @model_validator(mode="after")
    def _one_origin(self, info: ValidationInfo) -> Self:
        self._folder = (info.context or {}).get("folder", self._folder)
        if bool(self.file) == bool(self.table):
            raise mistake("give either `file` or `table`")
        return self


class Repair(Settings):
    by: OneOrMore[Text] = []
    """Rows that agree in these columns should agree in this one. A row with an empty cell in them
    is in no group. Changing them ends the decisions made on this rule's review items."""
    lookup: Lookup | None = None
    """A lookup that is taken to be right."""
    apply: bool = True
    """False sends every change to review instead of making it."""
    where: RowExpression | None = None
    """An SQL condition on one row. Only the rows that meet it vote and are repaired."""

    @property
    def keys(self) -> list[str]:
        return list(self.lookup.match) if self.lookup else self.by

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if bool(self.by) == bool(self.lookup):
            raise mistake("give either `by` or `lookup`")
        return self


class Fill(Settings):
    sources: OneOrMore[Text] = Field(default=[], alias="from", min_length=1)
    """The columns whose text the models read to tell the value."""
    copied_from: Text | None = Field(default=None, alias="copy")
    """A column whose value is tried first, after the same folding and standardizing. With no
    `from`, the models read any copied text that matched no value."""
    sql: RowExpression | None = None
    """An SQL expression over the repaired row, tried after `copy`, with the same limits as
    `compute`. If it gives NULL, an empty text or no value of the type, the cell stays blank."""
    lookup: Lookup | None = None
    """A lookup, tried after `sql`."""
    extract: Annotated[bool | str, BeforeValidator(_switch_or_pattern)] = False
    """Let the models choose among the dates, times or numbers in the `from` text, as the column's
    `type` says, or in a text column among the words with a digit. A regular expression offers its
    matches instead. Month names are English, `03/04/2026` needs a `format`, and a text with over 30
    candidates has none."""
    default: Text | None = None
    """For what nothing else fills: a value, `most_common`, or for numbers `median` or `mean`. An
    integer column's average is rounded. A cell that waits for a model or a certificate gets no
    default, and one with a `from` text stays in review after it gets one. It cannot be used with
    `within`."""
    by: OneOrMore[Text] = []
    """Work the `default` out among the rows that agree in these columns. A group with no known
    value stays blank."""
    where: RowExpression | None = None
    """An SQL condition on one row. Only the rows that meet it are filled."""
    question: str | None = None
    """What the filler is asked. Default `What is the <column>?`"""
    claim: str | None = None
    """What the judge tests, with `{value}` in it. Default `The <column> is {value}.`"""
    descriptions: dict[str, Text] = {}
    """`{value: what it means}`, from which an `embedding` model learns."""
    min_precision: Precision | None = None
    """Publish model values only once an audit certifies that this share of them is right."""
    audit_size: int | None = Field(default=None, ge=1, le=20_000)
    """How many labels the audit plans for. Default 300, or more if `min_precision` needs it."""

    @property
    def columns_read(self) -> list[str]:
        matched = self.lookup.match if self.lookup else ()
        return [*self.sources, *filter(None, [self.copied_from]), *matched, *self.by]

    @model_validator(mode="after")
    def _has_a_method(self) -> Self:
        if not (self.sources or self.copied_from or self.sql or self.lookup or self.default):
            raise mistake("give `from`, `copy`, `sql`, `lookup` or `default`")
        if self.extract and not self.sources:
            raise mistake("`extract` needs the text's columns in `from`", "extract")
        if self.by and self.default not in (MOST_COMMON, *AVERAGES):
            raise mistake("`by` needs `default: median`, `mean` or `most_common`", "by")
        return self

    @model_validator(mode="after")
    def _claims_the_value(self) -> Self:
        if self.claim and "{value}" not in self.claim:
            raise mistake("the claim needs `{value}` where the value goes", "claim")
        return self


class RepairRules(ColumnRules):
    compute: RowExpression | None = None
    """An SQL expression that gives every cell from its own corrected, typed row. It cannot use the
    clock, random numbers, a window, an aggregate or a subquery. It sees and gives timestamps in
    UTC. The source may lack the column, which is then text unless it has a `type`. A result that
    the type cannot hold quarantines the row, and a text is not matched with `values` or `aliases`
    except by `standardize`. The cell is computed again when a cell that it reads changes, unless
    the formula depends on its own column."""
    repair: OneOrMore[Repair] = []
    """One rule or a list of rules, which overwrite cells that other rows or a lookup clearly
    contradict."""
    fill: Fill | None = None
    """How blank cells are filled."""

    @property
    def has_open_cells(self) -> bool:
        """Whether some of its cells may be left for a model or a person."""
        return bool(self.fill or self.standardize or self.repair)

    @property
    def lookups(self) -> list[Lookup]:
        return [rule.lookup for rule in (*self.repair, self.fill) if rule and rule.lookup]

    def names_read(self, dialect: str) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yield each column that the repairs read, as (the setting's path, the column's name)."""
        conditions = [(("repair",), rule.where) for rule in self.repair if rule.where]
        conditions += [(("fill",), self.fill.where)] if self.fill and self.fill.where else []
        for place, written in (*self.expressions.items(), *conditions):
            yield from ((place, n) for n in names_read(user_sql.expression(written, dialect)))
        yield from ((("repair",), name) for rule in self.repair for name in rule.keys)
        yield from ((("fill",), name) for name in (self.fill.columns_read if self.fill else ()))

    def computes_from(self, name: str, dialect: str) -> bool:
        read = (name_read for place, name_read in self.names_read(dialect) if place == ("compute",))
        return find_name(name, read) is not None

    @property
    def expressions(self) -> dict[tuple[str, ...], str]:
        written = {("compute",): self.compute, ("fill", "sql"): self.fill and self.fill.sql}
        return {place: text for place, text in written.items() if text}

    @model_validator(mode="after")
    def _fill_suits_the_type(self) -> Self:
        fill = self.fill
        if fill and fill.by and fill.default in AVERAGES and self.type not in (None, *NUMBERS):
            raise mistake(f"a {fill.default} needs a column of numbers", "fill", "default")
        if fill and fill.extract is True and self.type == "boolean":
            raise mistake("`extract` finds dates, numbers and codes", "fill", "extract")
        return self

    @model_validator(mode="after")
    def _default_suits_every_row(self) -> Self:
        narrowed = isinstance(self.values, ValueList) and self.values.within
        if self.fill and self.fill.default and narrowed:
            raise mistake("with `within`, no one value is allowed in every row", "fill", "default")
        return self


PASSIVE_SETTINGS = {"type", "checks", "optional", "sensitive", "description"}
"""Column settings that change no cell which has the type already."""


class Dedupe(Settings):
    """Drop rows with the same content, whatever its case, accents and spacing.

    The first row by file name and line is kept. Rows are compared after corrections and typing, and
    a row with an unreadable value is never dropped, so that it reaches `quarantine`. A source
    table's rows have no lines, so a hash of their cells breaks a tie, in the same way on every
    engine.
    """

    ignore: OneOrMore[Text] = []
    """Columns that may differ between copies."""
    across: Literal["files"] | None = None
    """Drop only what overlapping files repeat: equal rows are kept as often as the file with most
    of them has them."""
    latest: Text | None = None
    """Instead, keep one row for each `key`: the one with the greatest value in this column, and in
    a tie the last by file name and line. `_loaded_at` keeps the row of the last delivery or, with
    `partitions`, of the latest partition. A row with no key is never dropped; an empty cell of an
    `optional` key column counts as a value unless all key cells are empty. A DuckDB `TIMESTAMP_NS`
    column is refused if its times differ by less than a microsecond."""

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if self.ignore and self.latest:
            raise mistake("give either `ignore` or `latest`")
        if self.across and self.latest:
            raise mistake("give either `across` or `latest`")
        return self


class Cleaning(Settings):
    """The part of a pipeline file that shapes the clean table."""

    source: SourceSettings
    """Where the rows come from."""
    key: OneOrMore[Text] = []
    """The columns that identify a row, for corrections, review, `dq explain` and `dq erase`.
    Several rows may have the same key."""
    corrections: CorrectionsFile | None = None
    """A file of corrections to single cells: its path, or `{file: …}`."""
    dedupe: Annotated[
        Dedupe | None, BeforeValidator(switched, json_schema_input_type=Dedupe | bool)
    ] = None
    """Drop repeated rows. `true` takes the defaults."""
    timezone: TimeZone = "UTC"
    """The zone of times that have no offset."""
    dialect: Literal["duckdb", "snowflake", "bigquery", "postgres"] = "duckdb"
    """The dialect of the SQL in this file."""
    columns: Mapping[str, RepairRules] = {}

    @model_validator(mode="after")
    def _latest_can_be_told(self) -> Self:
        if self.dedupe and self.dedupe.across and not self.source.files:
            raise mistake("`across` needs a source of `files`", "dedupe", "across")
        if self.dedupe and self.dedupe.latest:
            if not self.key:
                raise mistake("`latest` needs the pipeline's `key`", "dedupe")
            listed = self.columns.get(find_name(self.dedupe.latest, self.columns) or "")
            if self.dedupe.latest == LOADED_AT:
                if not self.source.files:
                    raise mistake(f"only files have a `{LOADED_AT}`", "dedupe", "latest")
            elif self.source.files and not (listed and listed.type):
                problem = f"give '{self.dedupe.latest}' a `type`, or 9 would come after 10"
                raise mistake(problem, "dedupe", "latest")
        return self

    @property
    def optional_key_parts(self) -> list[str]:
        optional = [name for name, rules in self.columns.items() if rules.optional]
        return [name for name in self.key if find_name(name, optional)]

    @model_validator(mode="after")
    def _source_knows_its_columns(self) -> Self:
        headers = {
            h: rules for name, rules in self.columns.items() for h in (name, *rules.also_named)
        }
        self.source.expect(list(headers), [h for h, rules in headers.items() if rules.optional])
        return self


def _reads_back(date_format: str) -> bool:
    sample = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        return datetime.strptime(sample.strftime(date_format), date_format).year == sample.year
    except Exception:  # strptime also lets `re.error` through
        return False


def read_two_ways(one: str, other: str) -> str | None:
    """A text in the one format to which the other gives another meaning, if there is any."""
    for sample in (
        datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC),
        datetime(2011, 12, 10, 12, 11, tzinfo=UTC),
    ):
        text = sample.strftime(one)
        with suppress(ValueError):
            if datetime.strptime(text, one) != datetime.strptime(text, other):
                return text
    return None
