"""What placeholders look like, what one query tells of a column, and what a finding holds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from string import ascii_lowercase, digits
from typing import Any, NamedTuple

from sqlglot import exp

from dq_pipeline.clean.decisions import PLACEHOLDER
from dq_pipeline.config.names import in_usual_width
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    any_of,
    as_text,
    cast,
    column,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import (
    WHITESPACE,
    cast_if_plain,
    in_ascii_width,
    matches,
    replaced,
    trimmed,
)


def _any(*options: str) -> str:
    return f"({'|'.join(options)})"


def _wrapped(regex: str) -> str:
    return f"[-<(#*_ .?[]*{regex}[]>)*_ .!?-]*"


def _repeated(regex: str) -> str:
    return _wrapped(f"{regex}(,? {regex})?")


def _runs(alphabet: str, least: int) -> str:
    """A regex for the first `least` or more characters of an alphabet or a row of keys."""
    rest = alphabet[least:]
    return alphabet[:least] + "".join(f"({letter}" for letter in rest) + ")?" * len(rest)


_ABSENT = """available applicable specified provided reported stated known given set listed recorded
    entered assigned disclosed defined collected found supplied""".split()  # noqa: SIM905
NULL_WORD = _repeated(
    _any(
        *("n[/.] ?[adkr]", "k[.] ?a", r"\\n", "na", "nan", "nat", "nil", "null"),
        "unk(n|own|nown)?",
        *("missing( data| value)?", "tb[acd]", "to be (determined|confirmed|announced|decided)"),
        *(f"not?[ _-]?{_any(*_ABSENT)}", "un(specified|defined)"),
        "no[ _-]?(data|value|info|information|answer|entry|name)",
        *("(do not|don'?t) know", "placeholder", "dummy", "redacted"),
        *("#(value|ref|name|num|div/0)", "object object", "desconocid[oa]", "desconhecid[oa]"),
        *("unbekannt", "inconnue?", "sconosciut[oa]", "onbekend", "n[aã]o informad[oa]"),
    )
)
VAGUE_WORD = _repeated(
    _any(
        *("none", "any", "default", "test(ing)?( ?[0-9]{1,3})?", "empty", "blank", "void", "temp"),
        *("nothing", "todo", "foo(bar)?", "invalid", "error", "refused", "(john|jane) doe"),
        *(f"un{_any(*_ABSENT)}", "suppressed", "withheld"),
    )
)
PUNCTUATION = "[-?.*_/#~!=+,;:'\" –—…]*"

_ASK = _any(*"enter type insert input select choose specify provide describe".split())  # noqa: SIM905
_ASK_MILDLY = _any(_ASK, "add", "fill( in| out)?", "write", "pick", "click", "tap", "put")
_FIELD = _any(
    *("name", "number", "address", "text", "value", "date", "code", "e-?mail", "phone", "option"),
    *("description", "comments?", "details", "title", "amount", "notes?", "reason", "item", "id"),
)
_THEN = "([^a-z0-9].*)?"
TEMPLATE = _any(
    f"[^a-z0-9]*(please )?{_ASK} ([a-z']+ ){{0,3}}{_FIELD}{_THEN}",
    f"[^a-z0-9]*(please )?{_ASK_MILDLY} ([a-z']+ ){{0,4}}here{_THEN}",
    f"[^a-z0-9]*([a-z]+ )?(your ([a-z]+ ){{1,2}}|{_FIELD} (goes )?)here{_THEN}",
    _wrapped(f"(please {_ASK}|{_ASK} one|(your|first|last|full|sample|example) {_FIELD})"),
    f"{_ASK} ?([.][.][.]|…)",
    "first ?name,? last ?name",
    f"(--+|[[<]) ?(please )?{_ASK_MILDLY}{_THEN}",
    f"lorem ipsum{_THEN}",
    "([{][{][^{}]*[}][}]|[$][{][^{}]*[}]).*",
    "[^ @]+@(example|test|none|noemail|domain)[.][a-z]+",
)
"""A form's own words, alone or opening a longer text."""
MAYBE_TEMPLATE = _any(
    f"(please )?{_ASK_MILDLY}( .*)?",
    "(e[.]g[.]|example:|replace (this|me|with)|your) .*",
    "(<[a-z _]+>|[[][a-z _]+[]]|[{][a-z _]+[}]|[dmy]{2,4}[-/.][dmy]{2}[-/.][dmy]{2,4})",
)

FILLER_LETTERS = _any(
    *(f"{letter}{{2,}}([ -]{letter}+)*" for letter in ascii_lowercase),
    *(_runs(ascii_lowercase[:12], 3) + "(123)?", _runs("qwertyuiop", 4), _runs("asdfghjkl", 3)),
    *("(asdf? ?)+", "xyz", _runs("zxcvbnm", 4), "[a-z]{1,2}x{4,}"),
)
"""Matched against the whole value."""
FILLER_DIGITS = _any(
    *(
        f"{digit}{{4,}}|[0-9]{{1,3}}{digit}{{9,}}" for digit in digits
    ),  # Perhaps after a country code.
    "1?555(1234567|0000000)",
    *(_runs("1234567890", 5), _runs(digits, 5), _runs("9876543210", 5)),
)
"""Matched against a value's digits alone."""

_YEAR, _MONTH, _THEN_YEAR = "[0-9]{4}", "[a-z]{3,9}", ",?[-/. ][0-9]{4}"
_TURN_OF_YEAR = _any(
    *("0?1[-/.]?0?1", "12[-/.]?3[01]", "3[01][-/.]12", "00[-/.]?00", "99[-/.]?99", "0?9[-/.]0?9"),
    *("0?1[- ]jan(uary)?", "jan(uary)? 0?1", "3[01][- ]dec(ember)?", "dec(ember)? 3[01]"),
)
# Any whole hour, since a time zone shifts midnight.
_ROUND_TIME = "([ t]([0-9]{1,2}:00(:00([.]0+)?)?|23:59[0-9:.]*)([^0-9:.].*)?)?"
DEFAULT_DATE = _any(f"{_YEAR}[-/.]?{_TURN_OF_YEAR}", _TURN_OF_YEAR + _THEN_YEAR) + _ROUND_TIME
_DAY = _any("[0-9]{1,2}[-/.][0-9]{1,2}", f"[0-9]{{1,2}}[- ]{_MONTH}", f"{_MONTH} [0-9]{{1,2}}")
DATE = _any(f"{_YEAR}[-/.]{_DAY}", _DAY + _THEN_YEAR) + "([ t].*)?"

SENTINEL = _any(
    *("-?9+[78]?([.]9+)?", "-?(7{3,}|8{3,})", "-(1+|10{2,})", "0", "255", "-?3276[78]", "65535"),
    *("-?214748364[78]", "4294967295"),
)
"""Matched against a number in its shortest spelling."""
NUMBER = "[-+(]?[$€£]? ?[0-9.,]*[0-9][.]?([eE][-+]?[0-9]+)? ?[%€)]?"

PROPOSED = (
    *(NULL_WORD, VAGUE_WORD, PUNCTUATION, TEMPLATE, MAYBE_TEMPLATE, FILLER_LETTERS, DEFAULT_DATE),
    "-?9{2,}([.][09]+)?",
)
SPACES = f"[{WHITESPACE}]+"


def fits(regex: str, text: str) -> bool:
    tidy = re.sub(SPACES, " ", in_usual_width(text).lower())
    return bool(re.fullmatch(regex.replace("[[", r"[\["), tidy))


LONGEST_VALUE = 1_000
_SHAPE_LENGTH = 40
# Each list's condition, order and length. The hash breaks ties alike on every engine.
_LISTS = {
    "common": ("TRUE", "n DESC, dice", 2_000),
    "sample": ("TRUE", "dice", 500),
    "low": ("amount IS NOT NULL", "amount, dice", 30),
    "high": ("amount IS NOT NULL", "amount DESC, dice", 30),
    "proposed": ("proposed", "n DESC, dice", 1_000),
    "wordy": ("NOT has_digit", "n DESC, dice", 100),
    "odd": ("TRUE", "shape_rows, dice", 100),
}
_FIELDS = "v, n, amount, shape, shape_rows, shape_values"


class Value(NamedTuple):
    """One distinct value of a column, with the rows and values that share its shape."""

    text: str
    rows: int
    number: float | None
    shape: str
    """555-0100 is ddd-dddd, and Ab is Aa."""
    shape_rows: int
    shape_values: int


class Total(NamedTuple):
    rows: int = 0
    values: int = 0


@dataclass(frozen=True)
class Census:
    name: str
    present: Total
    numeric: Total
    with_digits: Total
    values: Sequence[Value]
    """The values on any of `_LISTS`, commonest first."""
    sample: Sequence[Value]
    """Drawn by hash, so a rare value is as likely as a common one."""
    matched: frozenset[str]
    """The texts that a pattern matched."""

    @cached_property
    def typical_rows(self) -> int:
        return median_low(value.rows for value in self.sample) if self.sample else 1

    @cached_property
    def shapes(self) -> list[tuple[str, Total]]:
        found = {value.shape: Total(value.shape_rows, value.shape_values) for value in self.values}
        return sorted(found.items(), key=lambda entry: (-entry[1].rows, entry[0]))

    @cached_property
    def numbers(self) -> list[tuple[float, int]]:
        """Each listed number with its rows, ascending. The lowest and highest are all there."""
        rows: Counter[float] = Counter()
        for value in self.values:
            if value.number is not None:
                rows[value.number] += value.rows
        return sorted(rows.items())


def _comparable_text(rows: Relation, name: str) -> Sql:
    """The cell's trimmed text. A float is written the same way on every engine."""
    if rows.columns[name] != "float":
        return trimmed(rows.text(name))
    return sql(
        """CASE WHEN dq_is_nan($x) THEN 'NaN'
        WHEN $x = 0 OR ABS($x) BETWEEN 0.000001 AND 1e15 THEN $plain ELSE $text END""",
        x=column(name),
        plain=as_text(cast(column(name), "decimal"), "decimal"),
        text=rows.text(name),
    )


def take_census(warehouse: Warehouse, name: str, values: Sql) -> Census:
    """`values` are the column's distinct values, `described`."""
    nothing = {"no_text": cast(None, "text"), "no_number": cast(None, "float")}
    totals = (
        sql(
            f"""SELECT $part AS part, $no_text AS v, CAST(SUM(n) AS BIGINT) AS n,
            $no_number AS amount, $no_text AS shape, 0 AS shape_rows, COUNT(*) AS shape_values
            FROM described WHERE {condition}""",
            part=condition,
            **nothing,
        )
        for condition in ("TRUE", "is_numeric", "has_digit")
    )
    lists = (
        sql(
            f"""SELECT $part AS part, {_FIELDS} FROM (SELECT * FROM shaped WHERE {condition}
            ORDER BY {order} LIMIT {size}) AS chosen""",
            part=part,
        )
        for part, (condition, order, size) in _LISTS.items()
    )
    query = sql(
        """WITH described AS (SELECT * FROM $described AS d), shaped AS (
            SELECT d.*, s.shape_rows, s.shape_values FROM described AS d JOIN (
                SELECT shape, CAST(SUM(n) AS BIGINT) AS shape_rows, COUNT(*) AS shape_values
                FROM described GROUP BY shape
            ) AS s ON s.shape = d.shape WHERE LENGTH(d.v) <= $longest
        ) SELECT * FROM $parts AS p""",
        described=values,
        longest=LONGEST_VALUE,
        parts=union_all([*totals, *lists]),
    )
    by_list: dict[str, list[Value]] = {part: [] for part in _LISTS}
    sums: dict[str, Total] = {}
    for part, *fields in warehouse.rows(query):
        value = Value(*fields)
        if part in by_list:
            by_list[part].append(value)
        else:  # A total's row has its count of values in the place of `shape_values`.
            sums[part] = Total(value.rows or 0, value.shape_values)
    present, numeric, digits = sums["TRUE"], sums["is_numeric"], sums["has_digit"]
    listed = {value for values in by_list.values() for value in values}
    commonest = sorted(listed, key=lambda value: (-value.rows, value.text))
    matched = frozenset(value.text for value in by_list["proposed"])
    return Census(name, present, numeric, digits, commonest, sorted(by_list["sample"]), matched)


def scanned_columns(rows: Relation) -> list[str]:
    return [name for name, kind in rows.columns.items() if kind not in ("boolean", "other")]


def value_counts(rows: Relation, name: str) -> Sql:
    """Each distinct text `v` of a column, with its number of rows `n`."""
    # Grouped before trimming too, as trimming every row costs more than grouping it.
    stored = sql(
        "SELECT cell, COUNT(*) AS copies FROM $cells AS c WHERE cell IS NOT NULL GROUP BY 1",
        cells=select({"cell": column(name)}, rows.only([name]).source),
    )
    return sql(
        "SELECT $text AS v, CAST(SUM(copies) AS BIGINT) AS n FROM $stored AS s GROUP BY 1",
        text=_comparable_text(Relation(name, stored, {"cell": rows.columns[name]}), "cell"),
        stored=stored,
    )


DESCRIBED: Columns = {
    "v": "text",
    "n": "integer",
    "dice": "text",
    "shape": "text",
    "amount": "float",
    "is_numeric": "boolean",
    "has_digit": "boolean",
    "proposed": "boolean",
}


def described(counted: Sql, proposed: Sequence[str] | None = None) -> exp.Select:
    """`value_counts`, with the columns `DESCRIBED`. `proposed` replace the built-in patterns."""
    text = column("v")
    shape = sql("SUBSTRING(v, 1, $length)", length=_SHAPE_LENGTH)
    for characters, mark in (("[^ -`{-~]", "a"), ("[A-Z]", "A"), ("[0-9]", "d")):
        shape = replaced(shape, characters, mark)
    tidy = replaced(in_ascii_width(sql("LOWER(v)")), SPACES, " ")
    if proposed is None:
        tests = [
            matches(tidy, "|".join(PROPOSED)),
            matches(replaced(text, "[^0-9]", ""), FILLER_DIGITS),
        ]
    else:
        tests = [matches(text, regex) for regex in proposed]
    bare = replaced(replaced(text, ",([0-9]{3})", r"\1"), "[$€£% +]", "")
    outputs = {
        "v": text,
        "n": column("n"),
        "dice": sql("dq_md5(v)"),
        "shape": shape,
        "amount": cast_if_plain(sql("REPLACE($bare, ',', '.')", bare=bare), "float"),
        "is_numeric": matches(text, NUMBER),
        "has_digit": matches(tidy, ".*[0-9].*"),
        "proposed": any_of(tests),
    }
    return select(outputs, counted)


UNSURE = "unsure"


class Suspicion(NamedTuple):
    verdict: str
    reason: str
    family: str | None = None
    """The detector's name. Many doubts of one detector in a column are merged into one."""

    @classmethod
    def of(cls, reason: str, *, sure: bool) -> "Suspicion":
        return cls(PLACEHOLDER if sure else UNSURE, reason)


class ScanFinding(NamedTuple):
    column: str
    value: str
    rows: int
    verdict: str
    reason: str
    statistics: dict[str, Any]


def statistics_of(census: Census, value: Value) -> dict[str, float]:
    figures: dict[str, float] = {
        "rows": value.rows,
        "percent_of_rows": round(100 * value.rows / census.present.rows, 2),
        "typical_rows": census.typical_rows,
        "column_rows": census.present.rows,
        "column_values": census.present.values,
        "numeric_rows": census.numeric.rows,
        "same_shape_rows": value.shape_rows,
        "same_shape_values": value.shape_values,
    }
    ends = [*census.numbers[:2], *census.numbers[-2:]]
    if others := [number for number, _ in ends if number != value.number]:
        figures |= {"lowest_other": min(others), "highest_other": max(others)}
    return figures
