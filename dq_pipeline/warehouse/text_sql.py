"""Reading text in SQL, with the same result on every engine."""

import re
import unicodedata
import warnings

from sqlglot import exp

from dq_pipeline.config.names import TAKES_ACCENTS, USUAL_WIDTH, fold
from dq_pipeline.warehouse.sql import Sql, ValueType, data_type, sql

MAX_LENGTH = 2_000
WHITESPACE = (
    " \t\n\v\f\r\x85\u00a0\u1680\u2028\u2029\u202f\u205f\u3000"
    "\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
)
"""The characters with Unicode's White_Space property."""
_TOKEN = re.compile(
    r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\(\?:?|(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?|.", re.DOTALL
)
_KNOWN_ESCAPES = "dDsSwWbBtnr"
_IN_A_CLASS = {r"\s": rf"\s{WHITESPACE}\s"}

# The characters after which Snowflake's INITCAP starts a word.
_BREAKS = r"""\s!?@"^#$&~_,.:;+*%/|\\\[\](){}<>-"""
NOT_TITLE_CASE = rf"(^|[{_BREAKS}])\p{{Ll}}|[^{_BREAKS}]\p{{Lu}}"


def portable(regex: str) -> str:
    """The regex for whole-text matching. A ValueError names a feature that an engine lacks."""
    if len(regex) > MAX_LENGTH:
        raise ValueError(f"a regular expression is limited to {MAX_LENGTH:,} characters")
    tokens = [_plain(token) for token in _TOKEN.findall(regex)]
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of `[[:alpha:]]`.
            re.compile(regex)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return "".join(tokens)


def with_unicode_spaces(regex: str) -> str:
    r"""Widen `\s` and `\S` to Unicode, since the engines know only ASCII's whitespace."""

    def widened(token: str) -> str:
        if token.startswith("["):
            # The escape stays on both sides, so that a hyphen beside it still makes no range.
            return re.sub(r"\\.", lambda found: _IN_A_CLASS.get(found[0], found[0]), token)
        return {r"\s": f"[{WHITESPACE}]", r"\S": f"[^{WHITESPACE}]"}.get(token, token)

    return "".join(map(widened, _TOKEN.findall(regex)))


def for_postgres(regex: str) -> str:
    r"""Respell a regex for PostgreSQL, where `\b` is a backspace and a dot matches a newline."""
    spelt = {r"\b": r"\y", r"\B": r"\Y", ".": r"[^\n]"}
    return "".join(spelt.get(token, token) for token in _TOKEN.findall(regex))


def _plain(token: str) -> str:
    escaped = re.findall(r"\\(.)", token, re.DOTALL)
    if unknown := [
        letter for letter in escaped if letter.isalnum() and letter not in _KNOWN_ESCAPES
    ]:
        raise ValueError(f"not every warehouse has `\\{unknown[0]}`")
    if token == "(?":
        raise ValueError("not every warehouse has lookarounds, named groups or inline flags")
    if token[0] in "*+?{" and len(token) > 1:
        if token.endswith("+"):
            raise ValueError("not every warehouse has possessive quantifiers")
        return token.removesuffix("?")  # Laziness cannot change whether a whole text matches.
    return "(" if token == "(?:" else token


# There is no year 0, though DuckDB takes it for 1 BC.
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = f"{_YEAR}-[0-9]{{2}}-[0-9]{{2}}"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?"
PLAIN_SPELLING: dict[ValueType, str] = {
    # `1.000` is left out: in many countries it is a thousand.
    "integer": "-?[0-9]{1,18}([.](0|00|0000+))?",
    "decimal": "-?[0-9]{1,29}([.][0-9]{1,9})?",
    "float": "-?([0-9]{1,15}|[0-9]{1,15}[.][0-9]{1,30}|[0-9]([.][0-9]{1,30})?[eE][-+]?[0-9]{1,2})",
    "boolean": "true|false",
    "date": _DAY,
    "timestamp": f"{_DAY}[ T]{_CLOCK}(Z|[-+](0[0-9]|1[0-4]):[0-5][0-9])?",
}
"""Spellings that every engine casts alike and without loss."""


def trimmed(text: Sql) -> Sql:
    # With this many characters to look for, DuckDB's TRIM takes five times as long.
    return replaced(text, f"^[{WHITESPACE}]+|[{WHITESPACE}]+$", "")


def replaced(text: Sql, regex: str, by: str) -> Sql:
    return sql("dq_replace_all($text, $regex, $by)", text=text, regex=regex, by=by)


def matches(text: Sql, regex: str) -> Sql:
    """Whether the whole text matches."""
    return sql("dq_matches($text, $regex)", text=text, regex=regex)


def cast_plain(text: Sql, value_type: ValueType, timezone: str = "UTC") -> Sql:
    """The value of a plain spelling; NULL if there is none, as for 30 February."""
    if value_type == "text":
        return text
    if value_type == "integer":
        return sql("dq_integer($text)", text=text)
    if value_type != "timestamp":
        return exp.TryCast(this=text.copy(), to=data_type(value_type))
    if timezone == "UTC":
        return sql("dq_instant($text)", text=text)
    return sql(
        "CASE WHEN $zoned THEN dq_instant($text) ELSE dq_local_time($text, $timezone) END",
        zoned=matches(text, ".*(Z|[-+][0-9]{2}:[0-9]{2})"),
        text=text,
        timezone=timezone,
    )


def cast_if_plain(text: Sql, value_type: ValueType, timezone: str = "UTC") -> Sql:
    return sql(
        "CASE WHEN $plain THEN $value END",
        plain=matches(text, PLAIN_SPELLING[value_type]),
        value=cast_plain(text, value_type, timezone),
    )


def iso_time(text: Sql, timezone: str) -> Sql:
    """The time in UTC, or NULL if the text is not an ISO date or time."""
    whole = "CASE WHEN LENGTH($t) = 10 THEN $t || ' 00:00:00' ELSE $t END"
    return cast_if_plain(sql(whole, t=trimmed(text)), "timestamp", timezone)


def _translated(text: Sql, table: dict[str, str]) -> Sql:
    return sql(
        "TRANSLATE($text, $old, $new)", text=text, old="".join(table), new="".join(table.values())
    )


def in_ascii_width(text: Sql) -> Sql:
    """The text with full-width letters, digits and signs as ASCII."""
    wide = {chr(code): chr(usual) for code, usual in USUAL_WIDTH.items() if usual < 0x80}
    return sql(
        "CASE WHEN $is_wide THEN $narrow ELSE $text END",
        is_wide=matches(text, f".*[{min(wide)}-{max(wide)}].*"),
        narrow=_translated(text, wide),
        text=text,
    )


_FOLDED_RANGES = (range(0xB5, 0x530), range(0x1E00, 0x2000), range(0xFF01, 0xFFEF))
_FOLDED_LETTERS = {
    letter: bare
    for codes in _FOLDED_RANGES
    for letter in map(chr, codes)
    if letter == letter.lower() and len(bare := fold(letter)) == 1 and bare != letter
}
_DOUBLE_LETTERS = "ßﬀﬁﬂ"
# Letters that also arrive in two parts, as half-width kana do. SQL can split them, not join them.
_SPLIT_LETTERS = {
    letter: parts
    for letter in ("й", "ї", "ў", *map(chr, range(0x304C, 0x30FB)))
    if len(parts := unicodedata.normalize("NFD", letter)) == 2
}


def as_folded(text: str) -> str:
    """What `folded` gives for this text."""
    return fold(text).translate(str.maketrans(_SPLIT_LETTERS))


def folded(text: Sql) -> Sql:
    """`config.names.fold` in SQL, for Latin, Greek, Cyrillic and kana."""
    bare = sql("LOWER($text)", text=text)
    for mark in sorted({parts[1] for parts in _SPLIT_LETTERS.values()}):
        letters = "".join(letter for letter, parts in _SPLIT_LETTERS.items() if parts[1] == mark)
        bare = replaced(bare, f"([{letters}])", rf"\1{mark}")
    bases = {letter: parts[0] for letter, parts in _SPLIT_LETTERS.items()}
    bare = _translated(bare, _FOLDED_LETTERS | bases)
    for letter in _DOUBLE_LETTERS:
        bare = sql("REPLACE($text, $one, $two)", text=bare, one=letter, two=fold(letter))
    bare = replaced(bare, f"([{TAKES_ACCENTS}])[\u0300-\u036f]+", r"\1")
    # TRANSLATE is slow, and most text has no need of it.
    return sql(
        "TRIM(CASE WHEN $is_plain AND STRPOS($text, '  ') = 0 THEN LOWER($text) ELSE $tidy END)",
        is_plain=matches(text, "[ -~]*"),
        text=text,
        tidy=replaced(bare, f"[{WHITESPACE}]+", " "),
    )
