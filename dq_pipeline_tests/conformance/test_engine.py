"""Differences between dialects that must not show."""

import json
from datetime import datetime
from decimal import Decimal

import pytest

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import fold
from dq_pipeline.warehouse.sql import as_text, cast, concat, identifier, joined_key, literal, sql
from dq_pipeline.warehouse.text_sql import (
    WHITESPACE,
    as_folded,
    folded,
    matches,
    trimmed,
    with_unicode_spaces,
)

UNTIDY = " São\t PAULO Łódź Straße Ørsted\u00a0"
SCRIPTS = "ＡＢ１\u3000ｶﾞス ぱ Йод Ёж и\u0306 a ≠ b e\u0301 ΆΣ ﬁn कि\u2003"
EXPRESSIONS = [
    (folded(literal(SCRIPTS)), as_folded(SCRIPTS)),
    (trimmed(literal(f"{WHITESPACE}v a\nf{WHITESPACE}")), "v a\nf"),
    (matches(literal("a\u3000b-"), with_unicode_spaces(r"\S\s[b\s-]+")), True),
    (matches(literal("1234"), r"\d{4}"), True),
    (matches(literal("12345"), r"\d{4}"), False),
    (matches(literal("ab"), "a|b"), False),
    (literal("a\\d'\n\"é"), "a\\d'\n\"é"),
    (concat(["a", cast(None, "text")]), None),
    (sql("CONCAT('a', CAST(NULL AS TEXT))"), "a"),
    (sql("dq_md5('é')"), "66ddcd97cfdeabb2f6fb8a999b4bc76f"),
    (folded(literal(UNTIDY)), fold(UNTIDY)),
    (trimmed(literal("\t a b\n\u00a0")), "a b"),
    (sql("2 / 3"), 2 / 3),
    (sql("1 / 0 > 1e300"), True),
    (as_text(cast("10.500", "decimal"), "decimal"), "10.5"),
    (as_text(cast("100", "decimal"), "decimal"), "100"),
    (as_text(literal(datetime(2025, 3, 4, 5)), "timestamp"), "2025-03-04 05:00:00"),
    (as_text(literal(True), "boolean"), "true"),
    (joined_key([literal("é"), cast(None, "text"), literal("")]), "1:é-0:"),
    (cast("0.000000001", "decimal"), Decimal("1e-9")),
]


def test_expressions_have_one_meaning(bench):
    bench.pipeline()
    with bench.project.target.warehouse.open({}) as warehouse:
        found = [warehouse.value(sql("SELECT $x AS x", x=tree)) for tree, _ in EXPRESSIONS]
    assert found == [expected for _, expected in EXPRESSIONS]


def test_the_doctor_finds_its_known_answers_and_leaves_nothing(bench):
    bench.pipeline()
    trials = json.loads(bench.dq("doctor", "--json").stdout)
    assert [trial for trial in trials if not trial["ok"]] == []
    tried = {"load", "checks", "publish", "partition", "incremental publish", "lookup"}
    assert tried | {"judge builtin"} < {trial["name"] for trial in trials}
    with bench.project.target.warehouse.open({}) as warehouse:
        schema = trials[0]["detail"].split()[-1]
        assert [warehouse.tables(identifier(one)) for one in (schema, f"{schema}_days")] == [[], []]


def test_one_run_holds_a_pipeline_at_a_time(bench):
    bench.warehouse["wait"] = "0s"
    bench.target()
    bench.pipeline()
    settings = bench.project.target.warehouse
    with (
        settings.open({"run": "first"}).hold(bench.schema),
        pytest.raises(DqError, match=r"held by .*first"),
        settings.open({"run": "second"}).hold(bench.schema),
    ):
        pass
    with settings.open({"run": "third"}).hold(bench.schema) as confirm:
        confirm()
