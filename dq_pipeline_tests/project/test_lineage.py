"""Pipelines that read each other's tables."""

import dagster as dg
import pytest

from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.orchestration.run import QUIET
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

READERS = [
    "checks: [sql: {query: SELECT COUNT(*) FROM z_view, fail: {below: 1}}]",
    "checks: [holds: {condition: id IN (SELECT id FROM judged_z), quarantine: true}]",
    "checks: [unique: {columns: [id], where: id IN (SELECT id FROM z.z)}]",
    "views: {v: SELECT t.id FROM this AS t JOIN judged_z USING (id)}",
]


def upstream(bench, more=""):
    views = "views: {z_view: SELECT * FROM this}"
    bench.write("z.yaml", f"name: z\nschema: z\nsource: {{files: z.csv}}\n{views}\n{more}")
    bench.write("z.csv", "id\n1\n")


@pytest.mark.parametrize("reader", READERS)
def test_a_table_that_any_sql_reads_is_built_first(bench, reader):
    bench.pipeline(reader, "id\n1\n")
    upstream(bench)
    said = bench.dq("run")
    assert (said.exit_code, said.stdout.split()[0]) == (0, "z")
    assert {one["status"] for one in bench.checks("t").values()} == {"pass"}


def test_a_cycle_is_reported(bench):
    bench.pipeline(READERS[1], "id\n1\n")
    upstream(bench, "checks: [sql: {query: SELECT COUNT(*) FROM judged_t}]")
    assert "read each other's tables in a cycle, so z sees judged_t" in bench.dq("run").stderr


CHAINS = {
    "table": "source: {table: z.judged_z}\ncolumns: {id: {type: integer}}",
    "query": "source: {query: SELECT id FROM z_view}\ncolumns: {id: {type: integer}}",
    "monitor": "source: {table: judged_z}\nchecks: [row_count]",
}


@pytest.mark.parametrize("reader", CHAINS)
@pytest.mark.parametrize("job", ["own", "with checks", "materialize all"])
def test_a_reader_runs_after_its_source_in_any_job(bench, reader, job):
    upstream(bench)
    bench.write("a.yaml", f"name: a\nschema: a\n{CHAINS[reader]}")
    assert bench.dq("run").exit_code == 0
    bench.write("z.csv", "id\n1\n2\n")
    chosen = dg.AssetSelection.groups("a", "z")
    chosen |= dg.AssetSelection.all_asset_checks() if job == "with checks" else chosen
    own = dg.Definitions(jobs=[dg.define_asset_job("own", chosen)])
    definitions = dg.Definitions.merge(project_definitions(bench.project), own)
    everything = definitions.resolve_implicit_global_asset_job_def()
    ran = everything if job == "materialize all" else definitions.resolve_job_def("own")
    assert ran.execute_in_process(QUIET).success
    latest = "SELECT value FROM a.quality_results WHERE check_name LIKE 'row_count%'"
    if reader == "monitor":
        assert bench.sql(f"{latest} ORDER BY evaluated_at") == [(1,), (2,)]
    else:
        assert bench.sql("SELECT COUNT(*) FROM a.judged_a") == [(2,)]


def test_each_pipeline_of_a_chain_keeps_the_provenance_of_those_before(bench):
    city = "columns: {city: {values: [Recife, Santos] MORE}}"
    bench.pipeline(city.replace(" MORE", ", fill: {default: Santos}"), "id,city\n1,\n")
    for name, source in (("b", "judged_t"), ("c", "judged_b")):
        written = f"name: {name}\nschema: {name}\nsource: {{table: {source}}}\n"
        bench.write(f"{name}.yaml", written + city.replace(" MORE", ""))
    assert bench.dq("run").exit_code == 0
    labels = "city_source, upstream_city_source, upstream_upstream_city_source"
    assert bench.sql(f"SELECT {labels} FROM c.judged_c") == [("source", "source", "default")]


def test_a_reader_warns_while_its_upstream_is_stopped_or_holds_a_delivery(bench):
    def upstream_finding():
        bench.attempt("z")
        return finding(bench.run("a"), "upstream_healthy")

    checks = "checks: [row_count: {fail: {above: 2}, block: true PER}]"
    upstream(bench, checks.replace(" PER", ""))
    bench.write("a.yaml", f"name: a\nschema: a\n{CHAINS['table']}")
    assert upstream_finding()[0] == "pass"
    bench.write("z.csv", "id\n1\n2\n3\n")
    assert "z is stopped at its clean stage" in upstream_finding()[1]
    upstream(bench, checks.replace(" PER", ", per: delivery"))
    bench.write("z.csv", "id\n1\n2\n3\n")
    assert upstream_finding() == ("warn", "z holds z.csv, so its tables lack those rows.")
    bench.write("z.csv", "id\n4\n5\n")
    assert upstream_finding()[0] == "pass"
    upstream(bench, "columns: {gone: {type: integer}}")
    assert "z is stopped" in upstream_finding()[1]
    upstream(bench, "colums: {}")
    assert "a mistake in its pipeline file" in finding(bench.run("a"), "upstream_healthy")[1]
