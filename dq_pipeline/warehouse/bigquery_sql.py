"""Making BigQuery's SQL mean what the same tree means on DuckDB."""

import re
from collections.abc import Mapping
from hashlib import sha256

from sqlglot import exp

from dq_pipeline.warehouse.sql import Sql, cast, filled_in, identifier
from dq_pipeline.warehouse.text_sql import NOT_TITLE_CASE

_WHOLE_MATCH = "REGEXP_CONTAINS(@a, '^(?:' || @b || ')$')"
_CLOCK = "SAFE_CAST(@a AS DATETIME)"
# Of an hour that happens twice BigQuery takes the first, and DuckDB the second.
_LATER = f"TIMESTAMP_SUB(TIMESTAMP(DATETIME_ADD({_CLOCK}, INTERVAL 3 HOUR), @b), INTERVAL 3 HOUR)"
FUNCTIONS: Mapping[str, str] = {
    "dq_matches": _WHOLE_MATCH,
    "dq_replace_all": "REGEXP_REPLACE(@a, @b, @c)",
    "dq_now": "CURRENT_TIMESTAMP()",
    "dq_earlier": "TIMESTAMP_SUB(@a, INTERVAL (@b) SECOND)",
    "dq_seconds": "TIMESTAMP_DIFF(@b, @a, MICROSECOND) / 1000000",
    "dq_random": "RAND()",
    "dq_md5": "TO_HEX(MD5(@a))",
    "dq_checksum": "CAST(SUM(CAST(FARM_FINGERPRINT(@a) AS NUMERIC)) AS STRING)",
    # A cast straight to INT64 would refuse `12.0`.
    "dq_integer": "SAFE_CAST(SAFE_CAST(@a AS NUMERIC) AS INT64)",
    "dq_instant": "SAFE_CAST(@a AS TIMESTAMP)",
    # At the ends of the calendar a shift would overflow and fail the statement.
    "dq_local_time": f"""CASE
        WHEN {_CLOCK} NOT BETWEEN '0001-01-02' AND '9999-12-31' THEN SAFE_CAST(@a AS TIMESTAMP)
        WHEN DATETIME({_LATER}, @b) = {_CLOCK} THEN {_LATER}
        ELSE TIMESTAMP({_CLOCK}, @b) END""",
    "dq_decimal_text": r"REGEXP_REPLACE(CAST(@a AS STRING), '(\\.\\d*[1-9])0+$|\\.0+$', '\\1')",
    "dq_timestamp_text": "REPLACE(FORMAT_TIMESTAMP('%E4Y-%m-%d %H:%M:%E6S', @a), '.000000', '')",
    "dq_float_identity": "TO_JSON_STRING(@a)",
    "dq_wide_float": "@a",
    "dq_decimal_beside": "IF(REGEXP_CONTAINS(@a, '[.][0-9]{10}'), NULL, SAFE_CAST(@a AS NUMERIC))",
    "dq_other_text": "NULLIF(TO_JSON_STRING(@a), 'null')",
    "dq_is_nan": "IS_NAN(@a)",
    "dq_above_or_nan": "@a > @b OR IS_NAN(@a)",
    "dq_is_json": "SAFE.PARSE_JSON(@a, wide_number_mode => 'round') IS NOT NULL",
    "dq_is_title": f"NOT REGEXP_CONTAINS(@a, r'{NOT_TITLE_CASE}')",
    "dq_quantile": "PERCENTILE_CONT(@a, @b)",
    "dq_approx_quantile": "APPROX_QUANTILES(@a, 1000)[OFFSET(CAST(@b * 1000 AS INT64))]",
    "dq_epoch_now": "UNIX_SECONDS(CURRENT_TIMESTAMP())",
}
_OPERATORS: Mapping[type[Sql], str] = {
    exp.Div: "IEEE_DIVIDE(@a, @b)",
    exp.IntDiv: "DIV(@a, NULLIF(@b, 0))",
    exp.Mod: "MOD(@a, NULLIF(@b, 0))",
    exp.RegexpFullMatch: _WHOLE_MATCH,
}
# DuckDB trims Unicode's spaces; BigQuery would also take tabs and line ends.
_SPACES = " \u00a0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"

# https://cloud.google.com/bigquery/docs/schemas#flexible-column-names
_FORBIDDEN = re.compile(r"[^\w \-&%=+:'<>#|\u0300-\u036f]")
_RESERVED = re.compile(
    "_(TABLE_|FILE_|PARTITION|ROW_TIMESTAMP|_ROOT__|COLIDENTIFIER"
    "|CHANGE_(SEQUENCE_NUMBER|TYPE|TIMESTAMP))",
    re.IGNORECASE,
)
_LONGEST_NAME = 300


def allowed_name(name: str) -> str:
    """A forbidden character is spelt as its code, so that `a.b` and `a/b` stay distinct."""
    name = _FORBIDDEN.sub(lambda found: f"_x{ord(found[0]):x}_", name)
    if _RESERVED.match(name):
        name = f"dq{name}"
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 9]}_{sha256(name.lower().encode()).hexdigest()[:8]}"
    return name


def adapted(node: Sql) -> Sql:
    if template := _OPERATORS.get(type(node)):
        return filled_in(template, "bigquery", {"a": node.this, "b": node.expression})
    if isinstance(node, exp.DataType):
        return _adapted_type(node)
    if isinstance(node, exp.Cast) and node.to.is_type("decimal") and node.to.expressions:
        return _rounding_cast(node)
    if isinstance(node, exp.ConcatWs):
        separator, *parts = node.expressions
        texts = exp.Array(expressions=[cast(part, "text") for part in parts])
        return exp.ArrayToString(this=texts, expression=separator.copy())
    if isinstance(node, exp.Concat) and node.args.get("coalesce"):
        node.set("expressions", [cast(part, "text") for part in node.expressions])
    if isinstance(node, exp.Trim) and not node.expression:
        node.set("expression", exp.Literal.string(_SPACES))
    return node


def _adapted_type(node: exp.DataType) -> Sql:
    if node.is_type("timestamp", "timestampntz", "datetime"):
        return exp.DataType.build("timestamptz")  # Written TIMESTAMP; the others, DATETIME.
    if node.is_type("decimal") and [size.name for size in node.expressions] == ["38", "9"]:
        return exp.DataType.build("decimal")
    return node


def _rounding_cast(node: exp.Cast) -> Sql:
    """Cast and then round, since BigQuery's cast takes no precision or scale."""
    digits, scale, *_ = [*(int(size.name) for size in node.to.expressions), 0]
    fits = scale <= 9 and digits - scale <= 29
    plain = type(node)(this=node.this, to=exp.DataType.build("decimal" if fits else "bigdecimal"))
    return exp.Round(this=plain, decimals=exp.Literal.number(scale))


def with_distinct_aliases(tree: Sql) -> Sql:
    """Rename table aliases that match a column: BigQuery would read the name as the whole row."""
    bare = {found.name.lower() for found in tree.find_all(exp.Column) if not found.table}
    hiding = bare & {alias.name.lower() for alias in _aliases(tree)}
    if not hiding:
        return tree
    tree = tree.copy()
    qualifiers = [found.args["table"] for found in tree.find_all(exp.Column) if found.table]
    for name in [*_aliases(tree), *qualifiers]:
        if name.name.lower() in hiding:
            name.replace(identifier(f"dq_rows_{name.name}"))
    return tree


def _aliases(tree: Sql) -> list[Sql]:
    found = tree.find_all(exp.TableAlias)
    return [alias.this for alias in found if alias.this and not isinstance(alias.parent, exp.CTE)]
