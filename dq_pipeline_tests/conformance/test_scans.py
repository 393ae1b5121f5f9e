"""A monitor with a window or partitions reads no history that it does not need."""

from datetime import UTC, datetime, timedelta

import pytest
import sqlglot
from sqlglot import exp

from dq_pipeline.run.session import source_version

NOW = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
COLUMNS = {"id": "integer", "seen": "timestamp", "day": "date", "who": "text"}
CHECKS = """
columns:
  id: {checks: [not_null, no_outliers, median, unique: {whole_table: false}]}
  person:
    also_named: [who]
    checks: [not_null, pattern: {regex: "[a-z]"}, determined_by: {columns: id}]
  TIME: {checks: [freshness: {fail: {above: 3d}}]}
checks:
  - row_count: {by: person}
  - row_count: {name: daily, per: day, time: TIME}
  - sql: {query: SELECT COUNT(*) FROM this}
"""


def make_events(bench, *ages):
    times = [NOW - age for age in ages]
    bench.create_table("events", COLUMNS, [(n, at, at.date(), None) for n, at in enumerate(times)])
    bench.in_dagster = True  # What Dagster shows takes statements too.
    bench.statements.clear()


def scans(bench):
    """Each query that reads the source, with whether it may return rows."""
    for statement in bench.statements:
        if "events" in statement.lower() and statement.startswith(("SELECT", "CREATE", "INSERT")):
            tree = sqlglot.parse_one(statement, read=bench.warehouse["type"])
            for table in tree.find_all(exp.Table):
                if table.name.lower() == "events" and not describes(table):
                    yield table.parent_select


def describes(node):
    query = node.parent_select
    if query is None:
        return False
    limit, where = query.args.get("limit"), query.args.get("where")
    is_empty = (limit and limit.expression.name == "0") or (where and where.this == exp.false())
    return bool(is_empty) or describes(query)


def prunes(condition, time):
    """Whether every row that passes has passed a bare comparison of the column with a constant."""
    condition = condition.unnest()
    if isinstance(condition, exp.And | exp.Or):
        sides = (prunes(side, time) for side in (condition.left, condition.right))
        return any(sides) if isinstance(condition, exp.And) else all(sides)
    return (
        isinstance(condition, exp.GTE | exp.LT | exp.Is)
        and isinstance(condition.this, exp.Column)
        and condition.this.name.lower() == time
        and not condition.expression.find(exp.Column)
    )


def assert_all_prune(bench, time):
    found = list(scans(bench))
    assert found
    for query in found:
        where = query.args.get("where")
        assert where and prunes(where.this, time), query.root().sql()[:2000]


@pytest.mark.parametrize("time", ["seen", "day"])
def test_every_scan_of_a_windowed_monitor_has_the_bare_predicate(bench, time):
    make_events(bench, timedelta(minutes=5), timedelta(days=40))
    checks = CHECKS.replace("TIME", time).replace(": {whole_table: false}", "")
    bench.pipeline(f"window: {{time: {time}, last: 24h}}{checks}", source="{table: events}")
    report = bench.run()
    found = {one.check: one.status for one in report.checks}
    assert (found["person_not_null"], found[f"{time}_freshness"]) == ("fail", "pass")
    assert "error" not in found.values()
    if bench.warehouse["type"] != "duckdb":  # Its sensor sums the whole table, at no cost.
        source_version(bench.project, bench.project.pipelines["t"])
    assert_all_prune(bench, time)


def test_every_scan_of_a_partitioned_monitor_has_the_bare_predicate(bench):
    make_events(bench, timedelta(days=1), timedelta(days=2))
    start = (NOW - timedelta(days=2)).date()
    checks = CHECKS.replace("TIME", "seen").replace("determined_by: {columns: id}", "trimmed")
    settings = f"partitions: {{every: day, start: {start}, time: seen}}{checks}"
    bench.pipeline(settings, source="{table: events}")
    bench.run()
    bench.run()
    assert_all_prune(bench, "seen")


def test_freshness_fails_where_no_row_is_recent(bench):
    make_events(bench, timedelta(days=10), timedelta(days=40))
    rules = "columns: {seen: {checks: [freshness: {fail: {above: 3d}}]}}"
    bench.pipeline(f"window: {{time: seen, last: 24h}}\n{rules}", source="{table: events}")
    found = bench.checks()["seen_freshness"]
    assert (found["status"], found["value"] // 86_400, found["rows"]) == ("fail", 10, 2)
    assert_all_prune(bench, "seen")
