"""Reading one column's text in Python: the spellings that SQL cannot be trusted with."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Context, Decimal

from dq_pipeline.clean import numbers, times
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import Cleaning, ColumnRules
from dq_pipeline.clean.times import in_utc
from dq_pipeline.config.names import find_name, in_usual_width
from dq_pipeline.sources.erased_keys import KeyColumn
from dq_pipeline.sources.formats.sheet import Stored
from dq_pipeline.warehouse.sql import NUMBERS, ColumnType, Sql, ValueType, as_text, cast, is_in, sql
from dq_pipeline.warehouse.text_sql import cast_plain, trimmed
from dq_pipeline.warehouse.value_sql import TIMES, as_written, exact_literal

_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "true"),
    **dict.fromkeys(("false", "f", "no", "n", "0"), "false"),
}

IN_DOUBT = "doubt"
"""What a number such as `1,234` shows: that its file's decimal mark has to be found."""


def conventions_in(text: str) -> Iterator[str]:
    """What the text proves, whichever type its column has."""
    return filter(None, [numbers.decimal_mark(text), times.day_order(text), numbers.currency(text)])


@dataclass
class Reader:
    """Reads one column's texts. Call `observe` on all of a file's values before `read`."""

    rules: ColumnRules
    type: ColumnType
    reference: Reference | None
    timezone: str = "UTC"
    conventions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By file: the decimal marks or day orders that its values in this column prove."""
    comma_files: set[str] = field(default_factory=set)
    """Files in which any column has a decimal comma."""
    mixes_currencies: bool = False

    def observe(self, text: str, file: str) -> None:
        if not isinstance(text, Stored):  # No person spelt a stored value.
            self.learn(self.convention(text), file)

    def convention(self, text: str) -> str | None:
        """The decimal mark or day order that the text proves, or `IN_DOUBT`."""
        if self.type in NUMBERS:
            return numbers.decimal_mark(text) or (IN_DOUBT if numbers.is_ambiguous(text) else None)
        return times.day_order(text) if self.type in TIMES else None

    def learn(self, convention: str | None, file: str) -> None:
        if convention in ((".", ",") if self.type in NUMBERS else ("day", "month")):
            self.conventions[file].add(convention)
            if convention == "," and self.rules.decimal is None:
                self.comma_files.add(file)

    def observe_currencies(self, column: Iterable[str]) -> None:
        self.mixes_currencies = len(set(map(self.currency, column)) - {None}) > 1

    def read(self, text: str, context: str) -> str | None:
        """The plain spelling, or a ValueError whose text completes a sentence about the value.

        The context is the file for a typed column, and the `within` value for a text column.
        """
        if not text.strip():
            return None
        if self.reference:
            listed = self.reference.match(text, context if self.type == "text" else None)
            text = text if listed in (None, text) else str(listed)
        if self.type == "text":
            return text.strip() if self.rules.trim else text
        if self.type == "boolean":
            if (word := in_usual_width(text).strip().lower()) not in _BOOLEANS:
                raise ValueError("is not true or false, yes or no, 1 or 0")
            return _BOOLEANS[word]
        if isinstance(text, Stored):
            return self._stored(text)
        seen = self.conventions[context]
        agreed = next(iter(seen)) if len(seen) == 1 else None
        if self.type in NUMBERS:
            self._refuse_other_currency(text)
            return numbers.plain_number(text, self.type, self._mark(text, context, agreed))
        return times.plain_time(text, self.type, self.rules, agreed, self.timezone)

    def currency(self, text: str) -> str | None:
        """The sign of an amount, unless the pipeline file says which ones belong."""
        return numbers.currency(text) if self.type in NUMBERS and not self.rules.currency else None

    def _stored(self, text: str) -> str:
        if self.type in NUMBERS:
            return numbers.plain_number(text, self.type, ".", stored=True)
        if self.type == "date" and text.endswith("Z"):
            text = times.at_midnight_in(self.timezone, text)
        # A number such as 3.2025 is no stored date, so `format` still says what it means.
        rules = self.rules.model_copy(update={"format": None}) if text[4:5] == "-" else self.rules
        return times.plain_time(text, self.type, rules, None, self.timezone)

    def _refuse_other_currency(self, text: str) -> None:
        allowed = [numbers.plain_characters(sign) for sign in self.rules.currency]
        if not (allowed or self.mixes_currencies) or not (sign := numbers.currency(text)):
            return
        if not allowed:
            raise ValueError("is in one of several currencies. Set `currency` on the column")
        if sign not in allowed:
            raise ValueError(f"is not in the column's `currency`, {' or '.join(allowed)}")

    def _mark(self, text: str, file: str, agreed: str | None) -> str | None:
        if self.rules.decimal or not numbers.is_ambiguous(text):
            return self.rules.decimal
        # A lone point is a decimal point, unless the type or the file suggests otherwise.
        trusted = "." in text and self.type != "integer" and file not in self.comma_files
        return agreed or ("." if trusted else None)


_EXACT = Context(prec=400)


def key_column(cleaning: Cleaning, references: Mapping[str, Reference], name: str) -> KeyColumn:
    """Describes a key column by its rules in the pipeline file."""
    rules = cleaning.columns.get(name := find_name(name, cleaning.columns) or name) or ColumnRules()
    headers, reference = [name, *rules.also_named], references.get(name)

    def plain(texts: Collection[str]) -> dict[str, str]:
        reader, found = Reader(rules, rules.type or "text", reference, cleaning.timezone), {}
        for text in texts:
            reader.observe(text, "")
        for text in texts:
            with suppress(ValueError):
                found[text] = _as_in_table(reader, reader.read(text, "") or "")
        return found

    return KeyColumn(headers, plain) if rules.type or reference else KeyColumn(headers)


def _as_in_table(reader: Reader, plain: str) -> str:
    if plain and reader.type in NUMBERS:
        return format(Decimal(plain).normalize(_EXACT), "f")
    if plain and reader.type == "timestamp":
        return in_utc(plain, reader.timezone).replace(tzinfo=None).isoformat(sep=" ")
    return plain


def constant(text: str, kind: ValueType, rules: ColumnRules, timezone: str = "UTC") -> Sql:
    """SQL for a text as a value of this type. A ValueError says why the text is no such value."""
    try:
        plain = Reader(rules, kind, None, timezone).read(text, "")
    except ValueError:
        if kind not in ("integer", "decimal"):
            raise
        # A table's own column may hold more digits than dq's types do.
        number = numbers.exact_number(text, rules.decimal)
        wide = exact_literal(number)
        if wide is None or (kind == "integer" and number != number.to_integral_value()):
            raise
        return wide
    return cast_plain(cast(plain, "text"), kind, timezone)


def is_listed(
    cell: Sql, kind: ColumnType, texts: Sequence[str], rules: ColumnRules | None = None
) -> Sql:
    """Whether a cell is among `texts`, by value: -999 finds -999.0, and no digit is rounded."""
    if kind in ("text", "other", "boolean"):  # A missing `0` or `N` does not mean false.
        padded = (number for text in texts for number in numbers.zero_padded(text.strip()))
        return is_spelt(cell, kind, [*texts, *padded])
    options = []
    for text in texts:
        with suppress(ValueError):  # No cell of this type can be `N/A`.
            options.append(constant(text, kind, rules or ColumnRules()))
    listed = is_in(as_written(cell, kind), options)
    if kind == "float" and "NaN" in texts:
        return sql("dq_is_nan($cell) OR $listed", cell=cell, listed=listed)
    return listed


def is_spelt(cell: Sql, kind: ColumnType, texts: Sequence[str]) -> Sql:
    return is_in(trimmed(as_text(cell, kind)), dict.fromkeys(text.strip() for text in texts))
