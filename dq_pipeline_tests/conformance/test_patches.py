"""A run after one more delivery reads that delivery, and gives what reading everything would."""

import random
from datetime import timedelta

import pytest
import sqlglot
from sqlglot import exp

from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests import faults

LARGE = {"raw_t", "t", "judged_t", "dq_copied_rows", "changes", "dq_clean_changes"}
NARROWING = {"_load", "_dq_load", "_row", "row_id"}
RULES = """
key: id
max_quarantined: 100%
columns:
  id: {type: integer, checks: [unique]}
  town: {values: [Madrid, Sevilla], standardize: true, checks: [accepted_values: {warn: 0}]}
  size: {type: integer, checks: [non_negative: {quarantine: true}, not_null: {block: true}]}
"""


def whole_reads(bench, statements):
    """The large tables that are read with no constant to prune by. A count reads no row."""
    for statement in statements:
        if statement.startswith(("SELECT", "CREATE", "INSERT", "MERGE", "DELETE")):
            tree = sqlglot.parse_one(statement, read=bench.warehouse["type"])
            for table in tree.find_all(exp.Table):
                is_written = isinstance(table.parent, exp.Schema | exp.Insert | exp.Create)
                if table.name.lower() in LARGE and not (is_written or _is_narrowed(table)):
                    yield table.name.lower(), statement


def assert_only_unique_reads_all(bench, statements):
    reads = whole_reads(bench, statements)
    # Snowflake's blocks follow the order of arrival, and so of builds.
    reads = [(table, sent) for table, sent in reads if '"BUILD" > ' not in sent]
    others = [f"{table}: {sent}" for table, sent in reads if "n_before" not in sent.lower()]
    assert (len(reads), others) == (1, []), "\n".join(others)


def _is_narrowed(node):
    query = node.find_ancestor(exp.Select, exp.Merge, exp.Delete)
    if query is None:
        return False
    outputs = {output.alias.lower(): output for output in query.expressions}
    condition = query.args.get("on") or query.args.get("where") or outputs.get("chosen")
    is_preview = query.args.get("limit") and query.parent is None and node.parent_select is query
    if outputs.keys() == {"name", "n"} or is_preview or exp.false() in _conditions(query):
        return True
    tests = condition.find_all(exp.In, exp.Like, exp.Between) if condition else ()
    return any(test.this.name.lower() in NARROWING for test in tests) or _is_narrowed(query)


def _conditions(query):
    return [where.this for where in [query.args.get("where")] if where]


def lines(first, day):
    towns = ["Madrid", "Madird", f"Narnia {first}", "Oz", "Sevilla"]
    return [(first + at, town, -1 if at == 4 else at, day) for at, town in enumerate(towns)]


@pytest.mark.parametrize("engine", ["snowflake", "bigquery"])
def test_one_more_file_reads_no_whole_table_but_for_unique(on_engine, engine):
    bench = on_engine(engine)
    bench.pipeline(f"scan: true{RULES}")
    for firsts in ([10, 20], [30]):
        for first in firsts:
            rows = (",".join(map(str, line)) for line in lines(first, "2026-01-01"))
            bench.write(f"in/{first}.csv", "\n".join(["id,town,size,day", *rows]))
        with faults.intercepting(bench) as statements:
            report = bench.run()
    assert (report.rebuilds, report.facts["published"]) == ({}, 12)
    assert_only_unique_reads_all(bench, statements)


def test_one_partition_reads_no_whole_table_but_for_unique(on_engine):
    """Snowflake prunes a join by its other side, so only BigQuery is sent constants."""
    bench, today = on_engine("bigquery"), utc_now().date()
    days = [today - timedelta(days=n) for n in (2, 1)]
    columns = {"id": "integer", "town": "text", "size": "integer", "day": "date"}
    partitions = f"partitions: {{every: day, start: {days[0]}, time: day}}"
    bench.pipeline(partitions + RULES, source="{table: events}")
    for first in (20, 30, 40):
        bench.create_table("events", columns, [*lines(10, days[0]), *lines(first, days[1])])
        with faults.intercepting(bench) as statements:
            report = bench.run(partition=None if first == 20 else str(days[1]))
    assert (report.rebuilds, report.facts["published"]) == ({}, 8)
    assert_only_unique_reads_all(bench, statements)


def test_unique_counts_as_it_would_over_the_whole_table(bench):
    bench.pipeline("""
        max_quarantined: 100%
        columns:
          a: {type: integer, checks: [unique, unique: {name: big, where: a > 2}]}
          b: {checks: [unique: {ignore_null: true}]}
        checks: [unique: {columns: [a, b], name: both}]
    """)
    chance = random.Random(1)
    for file in "aabab":
        rows = (f"{chance.randint(1, 9)},{chance.choice([*'xyz', ''])}," for _ in range(6))
        bench.write(f"in/{file}.csv", "\n".join(["a,b,c", *rows]))
        patched = {r.check: (r.value, r.failing_rows, r.rows) for r in bench.run().checks}
        for name, whole in bench.checks().items():
            if name in ("a_unique", "big", "b_unique", "both"):
                assert patched[name] == (whole["value"], whole["failing_rows"], whole["rows"])
    assert all(patched[name][0] for name in ("a_unique", "big", "b_unique"))
