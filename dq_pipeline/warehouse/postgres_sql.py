"""Making PostgreSQL's SQL mean what the same tree means on DuckDB."""

import re
from collections.abc import Mapping
from hashlib import sha256

from sqlglot import exp

from dq_pipeline.warehouse.sql import OF_FLOAT, Sql, cast, filled_in
from dq_pipeline.warehouse.text_sql import NOT_TITLE_CASE, for_postgres

# PostgreSQL has no TRY_CAST, so a pattern admits only the texts that a cast takes.
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_DAY = (
    "((?!0000)[0-9]{4}-((0?[1-9]|1[0-2])-(0?[1-9]|1[0-9]|2[0-8])|(0?[13-9]|1[0-2])-(29|30)"
    f"|(0?[13578]|1[02])-31)|{_LEAP_YEAR}-0?2-29)"
)
_CLOCK = "([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?"
_TIME = f"^ *{_DAY}([ T]{_CLOCK}(Z|[-+](0[0-9]|1[0-5])(:?[0-5][0-9])?)?)? *$"
_NUMBER = "^ *[-+]?([0-9]{1,255}([.][0-9]{0,255})?|[.][0-9]{1,255})([eE][-+]?[0-9]{1,3})? *$"
_ORDINARY_FLOAT = "^-?[0-9]{1,30}([.][0-9]{1,30})?$"
_NOT_FINITE = "^ *([-+]?inf(inity)?|nan) *$"


def _if_matches(pattern: str, value: str) -> str:
    return f"CASE WHEN CAST(:a AS TEXT) COLLATE \"C\" ~ '{pattern}' THEN {value} END"


def _try_number(kind: str, limit: str) -> str:
    number = "CAST(CAST(:a AS TEXT) AS NUMERIC)"
    return _if_matches(
        _NUMBER, f"CASE WHEN ABS({number}) < {limit} THEN CAST({number} AS {kind}) END"
    )


def _try_time(kind: str) -> str:
    return _if_matches(_TIME, f"CAST(CAST(:a AS TEXT) AS {kind})")


_TRY_FLOAT = f"""CASE WHEN CAST(:a AS TEXT) ~ '{_ORDINARY_FLOAT}'
      OR CAST(:a AS TEXT) ~* '{_NOT_FINITE}'
    THEN CAST(CAST(:a AS TEXT) AS DOUBLE PRECISION)
    WHEN CAST(:a AS TEXT) ~ '{_NUMBER}' THEN CASE
        WHEN ABS(CAST(CAST(:a AS TEXT) AS NUMERIC)) < 5e-324 THEN 0
        WHEN ABS(CAST(CAST(:a AS TEXT) AS NUMERIC)) <= 1.7976931348623157e308
        THEN CAST(CAST(:a AS TEXT) AS DOUBLE PRECISION) END END"""
_TRY_BOOLEAN = """CASE WHEN CAST(:a AS TEXT) ~* '^(t|true|y|yes|1)$' THEN TRUE
    WHEN CAST(:a AS TEXT) ~* '^(f|false|n|no|0)$' THEN FALSE END"""
_FLOAT_TEXT = r"""REPLACE(LOWER(REGEXP_REPLACE(CAST(:a AS TEXT), '^(-?[0-9]+)$', '\1.0')),
    'infinity', 'inf')"""
_INTEGER_BITS = {"smallint": 15, "int": 31, "bigint": 63}
_JSON_TEXT = r'"([^"\\\x01-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_JSON_SCALAR = "-?(0|[1-9][0-9]*)([.][0-9]+)?([eE][-+]?[0-9]+)?|true|false|null"
# Before version 16 nothing tests JSON without raising. Texts become \x01 and other values \x02,
# and then each pass turns the innermost lists and objects into \x02 as well.
_JSON_INNERMOST = r"\[([\x01\x02](,[\x01\x02])*)?\]|\{(\x01:[\x01\x02](,\x01:[\x01\x02])*)?\}"
_IS_JSON = rf"""CASE WHEN :a IS NOT NULL THEN :a !~ '[\x01\x02]' AND EXISTS (
    WITH RECURSIVE dq_json(rest) AS (
      SELECT REGEXP_REPLACE(REGEXP_REPLACE(REGEXP_REPLACE(:a COLLATE "C",
        '{_JSON_TEXT}', CHR(1), 'g'), '{_JSON_SCALAR}', CHR(2), 'g'), '[ \t\n\r]+', '', 'g')
      UNION ALL SELECT REGEXP_REPLACE(rest, '{_JSON_INNERMOST}', CHR(2), 'g') FROM dq_json
      WHERE rest ~ '{_JSON_INNERMOST}')
    SELECT 1 FROM dq_json WHERE rest IN (CHR(1), CHR(2))) END"""
_NOT_TITLE_CASE = NOT_TITLE_CASE.replace(r"\p{Ll}", "[[:lower:]]").replace(r"\p{Lu}", "[[:upper:]]")
_WHOLE_MATCH = """:a COLLATE "C" ~ ('^(?:' || :b || ')$')"""

FUNCTIONS: Mapping[str, str] = {
    "dq_matches": _WHOLE_MATCH,
    "dq_replace_all": """REGEXP_REPLACE(:a COLLATE "C", :b, :c, 'g')""",
    "dq_now": "CURRENT_TIMESTAMP AT TIME ZONE 'UTC'",
    "dq_earlier": ":a - :b * INTERVAL '1 second'",
    "dq_seconds": "CAST(EXTRACT(EPOCH FROM :b) - EXTRACT(EPOCH FROM :a) AS DOUBLE PRECISION)",
    "dq_random": "RANDOM()",
    "dq_md5": "MD5(:a)",
    "dq_checksum": "CAST(SUM(HASHTEXTEXTENDED(:a, 0)) AS TEXT)",
    "dq_integer": _try_number("BIGINT", f"{2**63 - 1}.5"),
    "dq_instant": f"({_try_time('TIMESTAMPTZ')}) AT TIME ZONE 'UTC'",
    "dq_local_time": f"(({_try_time('TIMESTAMP')}) AT TIME ZONE :b) AT TIME ZONE 'UTC'",
    "dq_decimal_text": "CAST(TRIM_SCALE(:a) AS TEXT)",
    "dq_timestamp_text": """CASE WHEN :a >= '0001-01-01' AND :a < 'infinity'
        THEN REPLACE(TO_CHAR(:a, 'YYYY-MM-DD HH24:MI:SS.US'), '.000000', '')
        ELSE CAST(:a AS TEXT) END""",
    "dq_float_identity": "CAST(:a AS TEXT)",
    "dq_wide_float": ":a",  # `as_read` has already widened the float.
    "dq_decimal_beside": _if_matches(_NUMBER, "CAST(CAST(:a AS TEXT) AS NUMERIC)"),
    "dq_other_text": "CAST(:a AS TEXT)",
    "dq_is_nan": ":a = CAST('NaN' AS DOUBLE PRECISION)",
    "dq_above_or_nan": ":a > :b",
    "dq_is_json": _IS_JSON,
    "dq_is_title": f""":a COLLATE "und-x-icu" !~ '{_NOT_TITLE_CASE}'""",
    "dq_quantile": "PERCENTILE_CONT(:b) WITHIN GROUP (ORDER BY :a)",
    "dq_map": "JSONB_OBJECT_AGG(:a, :b)",
    "dq_float_at": "CAST(JSONB_EXTRACT_PATH_TEXT(:a, :b) AS DOUBLE PRECISION)",
    "dq_approx_quantile": "PERCENTILE_CONT(:b) WITHIN GROUP (ORDER BY :a)",
}
_TEMPLATES: Mapping[type[Sql], str] = {
    exp.Div: """CASE WHEN :b = 0 THEN :a * CAST('inf' AS DOUBLE PRECISION)
        ELSE CAST(:a AS DOUBLE PRECISION) / NULLIF(:b, 0) END""",
    exp.Mod: ":a % NULLIF(:b, 0)",
    exp.RegexpFullMatch: _WHOLE_MATCH,
    # Text is in the collation "C", which sorts as the other engines do but knows only ASCII's case.
    exp.Lower: 'LOWER(:a COLLATE "und-x-icu") COLLATE "C"',
    exp.Upper: 'UPPER(:a COLLATE "und-x-icu") COLLATE "C"',
    exp.ILike: 'LOWER(:a COLLATE "und-x-icu") LIKE LOWER(:b COLLATE "und-x-icu")',
    exp.ApproxDistinct: "COUNT(DISTINCT :a)",
}
_FLOAT_AGGREGATES = (
    exp.Avg,
    exp.Stddev,
    exp.StddevPop,
    exp.StddevSamp,
    exp.Variance,
    exp.VariancePop,
)
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
LONGEST_NAME = 63


def allowed_name(name: str) -> str:
    """The name in lower case if people can then omit quotes, and shortened to fit the limit."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name):
        name = name.lower()
    if len(name.encode()) > LONGEST_NAME:
        start = name.encode()[: LONGEST_NAME - 9].decode(errors="ignore")
        name = f"{start}_{sha256(name.lower().encode()).hexdigest()[:8]}"
    return f"dq_{name}" if name in _SYSTEM_COLUMNS else name


def adapted(node: Sql) -> Sql:
    if template := _TEMPLATES.get(type(node)):
        spelt = exp.Paren(this=_spelt(template, node.this, node.expression))
        return exp.Not(this=spelt) if node.args.get("negate") else spelt
    if isinstance(node, exp.TryCast):
        return _try_cast(node)
    if isinstance(node, exp.Cast) and node.meta_get(OF_FLOAT):
        return _spelt(_FLOAT_TEXT, node.this)
    if isinstance(node, exp.CountIf):
        return exp.Count(this=exp.Case(ifs=[exp.If(this=node.this, true=exp.Literal.number(1))]))
    if isinstance(node, exp.Literal) and _is_a_pattern(node):
        return exp.Literal.string(for_postgres(node.name))
    if isinstance(node, exp.RegexpExtract):
        return _extracted(node)
    if isinstance(node, exp.Round):  # Only a decimal takes places, and rounds a half upwards.
        node.set("this", exp.cast(cast(node.this, "text"), "decimal"))
    # Cast straight to a decimal, a float would keep only 15 digits.
    if isinstance(node, exp.Trim) or (isinstance(node, exp.Cast) and node.to.is_type("decimal")):
        node.set("this", cast(node.this, "text"))
    called = node.this if isinstance(node, exp.Window | exp.Filter) else node
    is_whole = node.arg_key != "this" or not isinstance(node.parent, exp.Window | exp.Filter)
    return cast(node, "float") if is_whole and isinstance(called, _FLOAT_AGGREGATES) else node


def _spelt(template: str, a: Sql, b: Sql | None = None) -> Sql:
    return filled_in(template, "postgres", {"a": a, "b": b})


def _extracted(node: exp.RegexpExtract) -> Sql:
    """REGEXP_EXTRACT as on DuckDB, which gives an empty text where nothing matches."""
    start, nth, flags = exp.Literal.number(1), exp.Literal.number(1), exp.Literal.string("")
    group = node.args.get("group") or exp.Literal.number(0)
    arguments = [node.this, node.expression, start, nth, flags, group]
    found = exp.Anonymous(
        this="REGEXP_SUBSTR", expressions=[argument.copy() for argument in arguments]
    )
    return _spelt("CASE WHEN :a IS NOT NULL THEN COALESCE(:b, '') END", node.this, found)


def _is_a_pattern(node: exp.Literal) -> bool:
    parent = node.parent
    if isinstance(parent, exp.Anonymous):
        return parent.name in ("dq_matches", "dq_replace_all") and node.index == 1
    return node.arg_key == "expression" and parent is not None and parent.key.startswith("regexp")


def _try_cast(node: exp.TryCast) -> Sql:
    to, kind = node.to, node.to.sql("postgres")
    if bits := _INTEGER_BITS.get(kind.lower()):
        template = _try_number(kind, f"{2**bits - 1}.5")
    elif to.is_type("decimal"):
        digits, scale, *_ = [*(int(size.name) for size in to.expressions), 0, 0]
        largest = f"{'9' * (digits - scale)}.{'9' * scale}5" if digits else "1e1000"
        template = _try_number(kind, largest)
    elif to.is_type("double", "float"):
        template = _TRY_FLOAT
    elif to.is_type("boolean"):
        template = _TRY_BOOLEAN
    elif to.is_type("date", "timestamp", "timestampntz", "timestamptz", "datetime"):
        template = _try_time(kind)
    else:
        return exp.Cast(this=node.this, to=to)
    return _spelt(template, node.this)
