"""What checks do beyond SQL. Their answers on each engine are in conformance/."""

import json

import dagster as dg
import pytest

from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline_tests.workbench import finding


def test_a_named_query_compares_tables_in_any_pipeline(bench):
    settings = json.loads((bench.folder / "dq.yaml").read_text())
    query = "SELECT (SELECT COUNT(*) FROM raw) - (SELECT COUNT(*) FROM this)"
    settings["checks"] = {"dropped": {"query": query, "stage": "judged", "fail": {"above": 0}}}
    (bench.folder / "dq.yaml").write_text(json.dumps(settings))
    bench.pipeline(
        "columns: {id: {type: integer}}\n"
        "checks: [dropped, dropped: {name: lenient, fail: {above: 1}}]",
        "id\n1\nx\n",
    )
    report = bench.run()
    assert finding(report, "dropped_judged") == ("fail", "dropped is 1; limit: above 0")
    assert finding(report, "lenient")[0] == "pass"


def test_a_reference_to_another_pipeline_orders_runs_and_adds_lineage(bench):
    bench.warehouse["schema"] = "dev"
    bench.target()
    bench.pipeline("columns: {id: {checks: [references: {table: z.judged_z}]}}", "id\n1\n2\n")
    bench.write("z.csv", "id\n1\n")
    bench.write("z.yaml", "name: z\nschema: z\nsource: {files: z.csv}")
    assert [one["pipeline"] for one in json.loads(bench.dq("run", "--json").stdout)] == ["z", "t"]
    assert bench.checks()["id_references"]["value"] == 1
    graph = project_definitions(bench.project).resolve_asset_graph()
    assert dg.AssetKey(["z", "judged_z"]) in graph.get(dg.AssetKey("t")).parent_keys


def test_dagster_hears_of_the_worst_group_and_history_keeps_all(bench):
    bench.pipeline("columns: {x: {checks: [not_null: {by: g}]}}", "g,x\na,1\nb,\nb,1\nc,\n")
    [failed] = [check for check in bench.shown().checks if not check.passed]
    assert failed.metadata["worst_group"].value == "c"
    assert bench.sql("SELECT COUNT(group_value) FROM quality_results") == [(3,)]


def test_too_many_groups_are_an_error(bench):
    bench.pipeline("checks: [row_count: {by: id}]", "id\n" + "".join(f"{n}\n" for n in range(1001)))
    assert finding(bench.run(), "row_count") == ("error", "`by: id` makes more than 1,000 groups.")


def test_failing_rows_stay_text_in_a_spreadsheet(bench):
    bench.pipeline("columns: {x: {checks: [length: {max: 1}]}}", "x\n=1+1\n-12\n")
    bench.run()
    lines = bench.dq("rows", "t", "x_length").stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == ["x", "'=1+1", "-12"]


@pytest.mark.parametrize(
    "check",
    [
        "sql: {query: 'WITH d AS (DELETE FROM t RETURNING 1) SELECT COUNT(*) FROM d'}",
        "sql: {query: \"COPY t TO 'out.csv'\"}",
        "sql: {query: 'SELECT 1 INTO other FROM t'}",
        "sql: {query: \"SELECT COUNT(*) FROM read_csv('in/a.csv')\"}",
        "holds: {condition: \"nextval('s') > 0\"}",
        "holds: {condition: 'DROP TABLE t'}",
    ],
)
def test_sql_that_could_write_is_refused(bench, check):
    bench.pipeline(f"checks: [{check}]")
    result = bench.dq("check")
    assert (result.exit_code, "may only read" in result.stderr) == (2, True)


@pytest.mark.parametrize("regex", ["(?i)a", "a(?=b)", r"(a)\1", "a++", "(a"])
def test_a_pattern_that_some_engine_lacks_is_refused(bench, regex):
    bench.pipeline(f"columns: {{x: {{checks: [pattern: {{regex: '{regex}'}}]}}}}")
    assert "t.yaml:3: columns.x.checks.pattern.regex: not" in bench.dq("check").stderr
