"""Rules that a value is there, is on a list, or is written in some way."""

from collections.abc import Iterable
from hashlib import md5
from typing import Self

from pydantic import Field, field_validator, model_validator

from dq_pipeline.checks.row_rule import RowRule, ValueRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.reader import constant
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.settings import Text, mistake
from dq_pipeline.warehouse.sql import NUMBERS, Sql, any_of, is_in, sql
from dq_pipeline.warehouse.text_sql import (
    WHITESPACE,
    as_folded,
    folded,
    matches,
    portable,
    replaced,
    trimmed,
    with_unicode_spaces,
)
from dq_pipeline.warehouse.value_sql import as_written


class NotNull(RowRule, name="not_null"):
    """The value is not NULL."""

    counted = "NULLs"

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if self.ignore_null:
            raise mistake("`not_null` could never fail with `ignore_null`", "ignore_null")
        return self

    def breaks(self, scope: Scope) -> Sql:
        return self.is_null(scope)

    def broken(self, scope: Scope) -> Sql:
        return self.breaks(scope)


class NotBlank(ValueRule, name="not_blank"):
    """The value has something besides whitespace."""

    counted = "blanks"

    def breaks(self, scope: Scope) -> Sql:
        return sql("$text = ''", text=trimmed(scope.text()))


class AcceptedValues(RowRule, name="accepted_values"):
    """The value is one of a list.

    In a column with `standardize` it sees the final values, unless it sets `stage`.
    """

    values: list[Text] | None = Field(default=None, min_length=1)
    """The allowed values. Default: the column's `values`."""

    counted = "values not on the list"

    def prefer_final_values(self) -> None:
        """Move to stage `judged`, under the same name, unless the pipeline file chose a stage."""
        if "stage" not in self.model_fields_set:
            self.stage = "judged"

    def breaks(self, scope: Scope) -> Sql:
        if self.values:
            return sql("NOT $listed", listed=_is_one_of(scope, self.values))
        reference = scope.context.references[self.subject or ""]
        listed = _is_one_of(scope, list(reference.values))
        return sql("NOT $listed", listed=_is_listed_for_group(scope, reference, listed))


_LONGEST_LIST, _HASH_DIGITS = 250_000, 14


def _is_among_texts(text: Sql, values: Iterable[str]) -> Sql:
    """BigQuery takes 1 MB of SQL, so a long list is sent as 56 bits of each value's hash."""
    encoded = {value: value.encode() for value in values}
    if sum(map(len, encoded.values())) <= _LONGEST_LIST:
        return is_in(text, list(encoded))
    hashes = (md5(value, usedforsecurity=False).hexdigest() for value in encoded.values())
    short = sql("SUBSTRING(dq_md5($text), 1, $digits)", text=text, digits=_HASH_DIGITS)
    return is_in(short, [digest[:_HASH_DIGITS] for digest in hashes])


def _is_one_of(scope: Scope, values: list[str]) -> Sql:
    kind = scope.type()
    if scope.ignores_case():
        return _is_among_texts(scope.key(), [value.lower() for value in values])
    if kind in ("text", "other"):
        return _is_among_texts(scope.text(), values)
    rules, options = ColumnRules.model_construct(decimal="."), []
    for value in values:
        try:
            options.append(constant(value, kind, rules, scope.context.timezone))
        except ValueError as problem:
            raise DqError(f"The listed value '{value}' {problem}.") from None
    return is_in(as_written(scope.column(), kind), options)


def _is_listed_for_group(scope: Scope, reference: Reference, listed: Sql) -> Sql:
    if not reference.within:
        return listed
    group = folded(scope.text(reference.within))
    pairs = (
        f"{as_folded(name)}\t{value}"
        for name, values in reference.groups.items()
        for value in values
    )
    return sql(
        "CASE WHEN COALESCE($group, '') = '' THEN $listed ELSE $paired END",
        group=group,
        listed=listed,
        paired=_is_among_texts(
            sql("$group || $tab || $value", group=group, tab="\t", value=scope.text()), pairs
        ),
    )


class Pattern(RowRule, name="pattern"):
    """The whole value matches a regular expression."""

    regex: Text
    """Without lookarounds, back references or inline flags, which not every engine has."""

    counted = "values that do not match"

    @field_validator("regex")
    @classmethod
    def _portable(cls, regex: str) -> str:
        return portable(regex)

    def breaks(self, scope: Scope) -> Sql:
        return sql("NOT $fits", fits=matches(scope.text(), with_unicode_spaces(self.regex)))


class Length(ValueRule, name="length"):
    """The number of characters is within limits, which are inclusive."""

    min: int | None = Field(default=None, ge=0)
    """The fewest characters that pass."""
    max: int | None = Field(default=None, ge=0)
    """The most characters that pass."""

    counted = "values too short or too long"

    @model_validator(mode="after")
    def _some_length_passes(self) -> Self:
        if self.min is None and self.max is None:
            raise mistake("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise mistake("`min` is above `max`")
        return self

    def breaks(self, scope: Scope) -> Sql:
        sides = {"LENGTH($text) < $limit": self.min, "LENGTH($text) > $limit": self.max}
        return any_of(
            sql(side, text=scope.text(), limit=at) for side, at in sides.items() if at is not None
        )


class ValidJson(RowRule, name="valid_json"):
    """The value is JSON, as the warehouse's own parser sees it."""

    counted = "values that are not JSON"

    def breaks(self, scope: Scope) -> Sql:
        return sql("NOT dq_is_json($text)", text=scope.text())


class Numeric(RowRule, name="numeric"):
    """The value is a number in plain or scientific notation."""

    counted = "values that are not numbers"

    def breaks(self, scope: Scope) -> Sql:
        if scope.type() in NUMBERS:
            return scope.is_nan()
        return sql("$number IS NULL", number=scope.number())


class Trimmed(ValueRule, name="trimmed"):
    """The value has no whitespace at either end."""

    counted = "padded values"

    def breaks(self, scope: Scope) -> Sql:
        return sql("$text <> $bare", text=scope.text(), bare=trimmed(scope.text()))


class ConsistentCase(ValueRule, name="consistent_case"):
    """The value is all in upper case, lower case or title case."""

    counted = "values in mixed case"

    def breaks(self, scope: Scope) -> Sql:
        mixed = "$text <> UPPER($text) AND $text <> LOWER($text) AND NOT dq_is_title($words)"
        return sql(mixed, text=scope.text(), words=replaced(scope.text(), f"[{WHITESPACE}]", " "))
