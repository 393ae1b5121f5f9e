"""A whole schema, watched through each engine's own metadata."""


def test_a_schema_is_covered_as_its_tables_come_change_and_go(bench):
    source = f'{{tables: "{bench.warehouse.get("schema", "main")}.*", exclude: [tmp_*]}}'
    bench.pipeline("checks: [row_count, table_size, freshness, schema_changes]", source=source)
    for name in ("kept", "gone", "tmp_1"):
        bench.create_table(name, {"a": "integer", "b": "text"}, [(1, "x"), (2, "y")])
    bench.run()
    bench.sql("DROP TABLE gone")
    bench.create_table("kept", {"a": "text", "c": "text"}, [("1", "x")])
    bench.create_table("late", {"a": "integer"}, [])

    found = {(check, table.lower()): one for (check, table), one in bench.checks().items()}
    assert {table for _, table in found} == {"kept", "gone", "late"}
    failing = {key: one["value"] for key, one in found.items() if one["status"] == "fail"}
    assert failing == {
        ("schema_changes", "kept"): 3,
        ("schema_changes", "gone"): None,
        ("source_readable", "gone"): None,
    }
    assert [found["row_count", table]["value"] for table in ("kept", "late")] == [1, 0]
    assert [found[c, "kept"]["status"] for c in ("table_size", "freshness")] == ["measured"] * 2

    assert bench.dq("accept", "t").stdout.count("Accepted: ") == 4
    assert bench.dq("check").exit_code == 0
