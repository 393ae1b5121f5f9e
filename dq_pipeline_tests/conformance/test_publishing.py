def test_the_published_table_follows_added_and_dropped_columns(bench):
    bench.pipeline("", "id,old\n1,a\n")
    bench.run()
    bench.write("in/a.csv", "new,ID\nb,2\nc,3\n")
    facts = bench.run().facts
    assert (facts["loaded"], facts["published"], facts["superseded"]) == (3, 2, 1)
    assert bench.sql('SELECT id, "new" FROM judged_t ORDER BY 1') == [("2", "b"), ("3", "c")]
    assert len(bench.sql("SELECT * FROM judged_t")[0]) == 3


def test_a_row_that_breaks_three_rules_is_held_once_with_three_reasons(bench):
    bench.pipeline(
        """
        columns:
          id: {type: integer}
          a: {checks: [not_null: {quarantine: true}]}
          b: {checks: [unique: {quarantine: true}]}
        checks: [row_count: {stage: judged}]
        """,
        "id,a,b\nx,,same\n2,y,same\n3,z,other\n",
    )
    bench.run()
    assert bench.sql("SELECT _line, _reasons FROM quarantine ORDER BY 1") == [
        (2, '["id_type", "a_not_null", "b_unique"]'),
        (3, '["b_unique"]'),
    ]
    checks = bench.checks()
    assert (checks["a_not_null"]["status"], checks["row_count_judged"]["value"]) == ("warn", 1)


def test_a_failed_judged_check_keeps_the_last_good_table(bench):
    bench.pipeline("columns: {id: {checks: [unique: {stage: judged, block: true}]}}", "id\n1\n2\n")
    bench.run()
    bench.write("in/b.csv", "id\n2\n")
    assert "id_unique_judged failed" in bench.attempt().errors[0]
    assert sorted(bench.sql("SELECT id FROM judged_t")) == [("1",), ("2",)]


def test_a_table_that_dq_did_not_create_is_never_replaced(bench):
    bench.pipeline("", "id\n1\n")
    bench.create_table("judged_t", {"mine": "text"}, [("precious",)])
    assert "dq did not create it" in bench.attempt().errors[0]
    assert bench.sql("SELECT * FROM judged_t") == [("precious",)]


def test_a_view_is_replaced_only_when_it_would_differ(bench):
    def replacements():
        bench.statements.clear()
        bench.run()
        return sum("REPLACE VIEW" in statement for statement in bench.statements)

    bench.pipeline("views: {everything: SELECT * FROM this}", "id\n1\n")
    is_listed = bench.warehouse["type"] != "snowflake"  # Its stand-in lists no views.
    assert (replacements(), replacements()) == (1, 0 if is_listed else 1)
    bench.write("in/b.csv", "id,more\n2,x\n")
    bench.run()
    assert bench.sql("SELECT more FROM everything WHERE id = '2'") == [("x",)]


def test_a_long_list_of_values_fits_into_a_statement(bench):
    values = [f"{n:05} {'é' * 50}" for n in range(12_000)]
    rules = f"columns: {{v: {{checks: [{{accepted_values: {{values: {values}}}}}]}}}}"
    bench.create_table("src", {"v": "text"}, [(values[7],), ("other",)])
    bench.pipeline(rules, source="{table: src}")
    assert bench.checks()["v_accepted_values"]["value"] == 1
    assert max(len(statement.encode()) for statement in bench.statements) < 1_000_000
