"""Unusual columns and tables."""

from decimal import Decimal
from math import inf

import pytest


def test_a_column_named_by_a_symbol_quarantines_what_it_cannot_read(bench):
    bench.pipeline("columns: {'#': {type: integer}}", "#,a\n1,good\nx,bad\n")
    bench.run()
    assert bench.sql("SELECT a FROM judged_t") == [("good",)]
    assert bench.sql("SELECT a, _reasons FROM quarantine") == [("bad", '["type"]')]


def test_two_type_checks_of_one_name_are_a_mistake_in_the_file(bench):
    bench.pipeline("columns: {'p $': {type: integer}, 'p %': {type: integer}}", "p $,p %\n1,2\n")
    result = bench.dq("run")
    assert result.exit_code == 2
    assert "t.yaml:3" in result.output
    assert "also_named" in result.output


@pytest.mark.parametrize("engine", ["duckdb", "snowflake"])
def test_fills_of_typed_columns_are_published_however_values_spells_them(on_engine, engine):
    bench = on_engine(engine)
    bench.pipeline(
        """
        columns:
          price: {type: decimal, values: [1.50, 2.50], fill: {from: note}}
          paid: {type: boolean, values: [yes, no], fill: {from: note}}
        """,
        "price,paid,note\n,,yes at 1.50\ncheap,no,no at 2.50\n",
    )
    bench.run()
    assert bench.sql("SELECT price, paid FROM judged_t") == [(Decimal("1.5"), True)]
    # `cheap` is unreadable, not blank, so no model replaces it.
    assert bench.sql("SELECT price, price_source FROM quarantine") == [(None, None)]


def test_missing_finds_stored_values_and_leaves_the_others_whole(bench):
    bench.pipeline(
        "columns: {f: {missing: [-999]}, d: {missing: [-999]}, l: {missing: ['[]']}}",
        source="{table: src, missing: [-1, N/A]}",
    )
    bench.sql(
        """CREATE TABLE src AS SELECT -1 AS i, -999::DOUBLE AS f, -999::DECIMAL(20, 10) AS d,
        []::INT[] AS l UNION ALL SELECT 3, 'inf'::DOUBLE, 1.1234567891::DECIMAL(20, 10), [1]"""
    )
    bench.run()
    assert bench.sql("SELECT i, f, d, l FROM judged_t ORDER BY i") == [
        (3, inf, Decimal("1.1234567891"), [1]),
        (None, None, None, None),
    ]
    assert bench.sql("SELECT reason, COUNT(*) FROM changes GROUP BY 1") == [("missing", 4)]


def test_conditions_reach_the_fields_of_a_struct(bench):
    bench.pipeline(
        """
        checks:
          - holds: {condition: s.a > 0}
          - unique: {columns: id, where: s.a > 0}
        """,
        source="{table: src}",
    )
    bench.sql("CREATE TABLE src AS SELECT 1 AS id, {'a': 1} AS s UNION ALL SELECT 1, {'a': 0}")
    found = bench.checks()
    assert (found["holds"]["value"], found["unique"]["status"]) == (1, "pass")


@pytest.mark.slow
def test_snowflake_sessions_do_not_inherit_the_accounts_date_formats(on_engine):
    bench = on_engine("snowflake")
    bench.pipeline()
    with bench.project.target.warehouse.open({}) as warehouse:
        session = warehouse._connection()._session_parameters
    assert session["DATE_INPUT_FORMAT"] == session["TIMESTAMP_INPUT_FORMAT"] == "AUTO"
    assert session["DATE_OUTPUT_FORMAT"] == "YYYY-MM-DD"


def test_an_empty_column_name_in_a_check_is_an_error_with_a_message(bench):
    bench.pipeline("window: {time: '', last: 1d}\nchecks: [row_count]", "id\n1\n")
    bench.run()
    assert bench.checks()["row_count"]["status"] == "error"
