"""Pipelines that read each other's tables."""

import pytest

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
