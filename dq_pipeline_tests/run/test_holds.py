"""`per: delivery`: each file is judged by itself, and one that fails a blocking check is held."""

import csv
import io
import json
import shlex

import dagster as dg
import pytest

from dq_pipeline_tests.workbench import finding

RULE = """
    columns:
      id: {type: integer, checks: [unique: {block: true}]}
      customer_id:
        checks: [not_null: {per: delivery, fail: 1%, block: true}]
"""
CHECK = "customer_id_not_null"


def deliver(bench, name, ids, customer="c"):
    bench.write(f"in/{name}", "id,customer_id\n" + "".join(f"{n},{customer}\n" for n in ids))


def counts(report):
    """Published, quarantined and superseded. The balance must hold."""
    assert finding(report, "row_balance")[0] == "pass"
    return tuple(report.as_json()[name] for name in ("published", "quarantined", "superseded"))


def pipeline(bench, settings=RULE, mode="replace"):
    bench.pipeline(settings, source=f'{{files: "in/*", mode: {mode}}}')


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_a_bad_file_is_held_and_named_while_the_next_publishes(bench, mode):
    pipeline(bench, mode=mode)
    deliver(bench, "a.csv", range(5000))
    assert counts(bench.run()) == (5000, 0, 0)
    deliver(bench, "bad.csv", range(8), "")  # Its ids repeat, which `unique` must not see.
    said = bench.dq("run")
    assert said.exit_code == 0
    assert f"held    in/bad.csv: 8 rows, by {CHECK}" in said.output
    held = bench.sql("SELECT _file, _reasons, COUNT(id) FROM quarantine GROUP BY 1, 2")
    assert held == [("in/bad.csv", f'["{CHECK}"]', 8)]
    deliver(bench, "c.csv", [6000, 6001])
    for report in (bench.run(), bench.run(full_refresh=True)):
        assert counts(report) == (5002, 8, 0)
        assert finding(report, CHECK)[0] == "fail"
        assert "in/bad.csv" in finding(report, CHECK)[1]
    found = {key[1]: one["status"] for key, one in bench.checks().items() if key[0] == CHECK}
    assert found == {"in/a.csv": "pass", "in/bad.csv": "fail", "in/c.csv": "pass"}
    rows = list(csv.DictReader(io.StringIO(bench.dq("rows", "t", CHECK).stdout)))
    assert [row["_file"] for row in rows] == ["in/bad.csv"] * 8
    deliver(bench, "bad.csv", range(7000, 7008))
    report = bench.run()
    assert (counts(report), finding(report, CHECK)[0]) == ((5010, 0, 8), "pass")
    assert report.rebuilds == {}


def test_a_held_file_is_released_by_name_only(bench):
    pipeline(bench)
    deliver(bench, "a.csv", range(200))
    deliver(bench, "bad.csv", range(200, 400), "")
    assert counts(bench.run()) == (200, 200, 0)  # Past `max_quarantined`, had they counted.
    assert "nothing to accept" in bench.dq("accept", "t").output
    refused = bench.dq("accept", "t", "bad.csv", "a.csv")
    assert (refused.exit_code, "a.csv is not held" in refused.output) == (2, True)
    assert counts(bench.run()) == (200, 200, 0)
    assert "in/bad.csv, with its 200 rows" in bench.dq("accept", "t", "bad.csv").output
    for report in (bench.run(), bench.run(full_refresh=True)):
        assert (counts(report), finding(report, CHECK)[0]) == ((400, 0, 0), "pass")
    assert bench.dq("check").exit_code == 0


def test_a_held_replacement_supersedes_nothing_and_can_be_unloaded(bench):
    pipeline(bench)
    deliver(bench, "a.csv", range(50))
    bench.run()
    deliver(bench, "a.csv", range(3), "")  # So small that `delivery_size` would block.
    assert counts(bench.run()) == (50, 3, 0)
    deliver(bench, "a.csv", range(4), "")
    assert counts(bench.run()) == (50, 4, 3)
    bench.dq("unload", "t", "a.csv")
    assert counts(bench.run()) == (50, 3, 4)
    bench.dq("unload", "t", "a.csv", "--undo")
    bench.dq("accept", "t", "a.csv")
    assert counts(bench.run()) == (4, 0, 53)


def test_held_snapshots_are_passed_by_a_good_one(bench):
    pipeline(bench, mode="snapshot")
    deliver(bench, "1.csv", range(10))
    bench.run()
    deliver(bench, "2.csv", range(11), "")
    assert counts(bench.run()) == (10, 11, 0)
    bench.write("in/3.csv", "id,other\n1,x\n")
    assert counts(bench.run()) == (10, 12, 0)
    assert [row[0] for row in bench.sql("DESCRIBE judged_t")] == ["id", "customer_id", "_row"]
    deliver(bench, "4.csv", range(12))
    report = bench.run()
    assert (counts(report), finding(report, CHECK)[0]) == ((12, 0, 22), "pass")


def test_a_hold_that_a_later_one_brings_back_is_looked_at_again(bench):
    pipeline(bench, mode="snapshot")
    deliver(bench, "1.csv", range(4))
    bench.run()
    deliver(bench, "2.csv", range(5), "")
    bench.run()
    pipeline(
        bench, "checks: [row_count: {per: delivery, fail: {above: 5}, block: true}]", "snapshot"
    )
    deliver(bench, "3.csv", range(6))
    assert counts(bench.run()) == (5, 6, 4)


def test_a_changed_limit_only_reports_on_what_is_published(bench):
    pipeline(bench, RULE.replace("1%", "100%"))
    deliver(bench, "a.csv", range(5), "")
    bench.run()
    pipeline(bench)
    deliver(bench, "b.csv", range(5, 9), "")
    report = bench.run()
    assert (counts(report), finding(report, CHECK)[0]) == ((5, 4, 0), "fail")
    pipeline(bench, "columns: {id: {type: integer}}")
    assert counts(bench.run()) == (9, 0, 0)


def test_mending_the_pipeline_file_gives_a_held_file_another_trial(bench):
    pipeline(bench)
    deliver(bench, "a.csv", range(5))
    bench.write("in/b.csv", "id,client\n9,c\n10,c,too,many\n")
    report = bench.run()
    assert counts(report) == (5, 2, 0)
    assert "in/b.csv has no column 'customer_id'" in finding(report, "columns_present")[1]
    pipeline(bench, RULE + "        also_named: [client]")
    assert counts(bench.run()) == (6, 1, 0)


def test_held_rows_join_no_dedupe_vote_or_quarantine_rule(bench):
    settings = """
        key: id
        dedupe: {latest: version}
        max_quarantined: 100%
        columns:
          id: {type: integer}
          version: {type: integer}
          code: {checks: [unique: {quarantine: true}]}
          colour: {fill: {default: most_common}}
        checks: [row_count: {per: delivery, fail: {above: 3}, block: true, stage: raw}]
    """
    pipeline(bench, settings)
    bench.write("in/a.csv", "id,version,code,colour\n1,1,a,red\n2,1,b,\n")
    bench.run()
    bench.write("in/b.csv", "id,version,code,colour\n1,2,b,blue\n3,1,c,blue\n4,1,d,blue\n5,1,e,\n")
    for _ in range(2):
        assert counts(bench.run()) == (2, 4, 0)
        assert bench.sql("SELECT version, colour FROM judged_t") == [(1, "red")] * 2
    story = json.loads(bench.dq("explain", "t", "3", "--json").stdout)
    assert story[0]["reasons"] == ["row_count_raw"]


def test_every_kind_of_check_sees_one_file_at_a_time(bench):
    settings = """
        columns:
          n:
            type: integer
            checks:
              - unique: {per: delivery, quarantine: true}
              - avg: {per: delivery, by: shop}
              - median: {per: delivery}
              - sql: {per: delivery, query: "SELECT MAX(this_column) FROM this"}
              - holds: {per: delivery, condition: "n = (SELECT MAX(n) FROM this)", warn: 0}
        checks: [schema_changes: {per: delivery}]
    """
    pipeline(bench, settings)
    bench.write("in/a.csv", "n,shop\n1,x\n2,y\n6,y\n")
    bench.write("in/b.csv", "n,shop,more\n1,x,\n9,x,\n9,x,\n")
    bench.write("in/c.csv", "n,shop,more\n")
    assert counts(bench.run()) == (4, 2, 0)
    values = {key: one["value"] for key, one in bench.checks().items() if isinstance(key, tuple)}
    of = {file: {k[0]: v for k, v in values.items() if k[1] == f"in/{file}.csv"} for file in "abc"}
    names = ["n_unique", "n_median", "n_sql", "n_holds", "schema_changes"]
    assert [of["a"][name] for name in names] == [0, 2, 6, 2, 0]
    assert [of["b"][name] for name in names] == [1, 9, 9, 1, 1]
    assert [of["c"][name] for name in names] == [None, None, None, None, 0]
    assert (values["n_avg", "in/a.csv, x"], values["n_avg", "in/a.csv, y"]) == (1, 4)


def test_an_anomaly_is_found_among_deliveries_and_stays_out_of_their_history(bench):
    pipeline(bench, "checks: [row_count: {per: delivery, fail: anomaly, block: true}]")
    for day in range(12):
        deliver(bench, f"{day:02}.csv", range(day * 1000, day * 1000 + 100 + day % 3))
    assert counts(bench.run())[1] == 0
    for day in range(12, 24):  # Enough to become the new normal, had they counted.
        deliver(bench, f"{day}.csv", range(day * 1000, day * 1000 + 10))
    deliver(bench, "24.csv", range(101))
    report = bench.run()
    assert counts(report) == (1313, 120, 0)
    assert "series" in next(c for c in report.checks if c.check == "row_count").chart


@pytest.mark.slow
def test_deliveries_are_outside_the_limit_on_groups_and_are_reported_once(bench):
    pipeline(bench)
    for n in range(1001):
        deliver(bench, f"{n}.csv", [n])
    bench.run()
    bench.run()
    recorded = f"SELECT COUNT(*) FROM quality_results WHERE check_name = '{CHECK}'"
    assert bench.sql(recorded) == [(1001 + 1,)]


def test_a_file_is_never_published_before_it_has_been_judged(bench):
    pipeline(bench, RULE.replace("per: delivery, ", "").replace(", block: true", ""))
    deliver(bench, "a.csv", range(5))
    bench.run()
    deliver(bench, "bad.csv", [9], "")
    bench.run(only=dg.AssetSelection.assets("raw_t", "t"))
    pipeline(bench)
    assert "out of date" in bench.attempt(only=dg.AssetSelection.assets("judged_t")).errors[0]
    bench.attempt(only=dg.AssetSelection.assets("t", "quality_results", "judged_t"))
    assert bench.sql("SELECT COUNT(*) FROM t") == [(5,)]
    assert bench.sql("SELECT COUNT(*) FROM judged_t") == [(5,)]


def test_a_check_that_cannot_run_holds_the_file_until_it_can(bench):
    rule = "columns: {id: {checks: [references: {table: known, per: delivery, block: true}]}}"
    pipeline(bench, rule)
    deliver(bench, "a.csv", [1])
    report = bench.run()
    assert (counts(report), finding(report, "id_references")[0]) == ((0, 1, 0), "error")
    bench.create_table("known", {"id": "text"}, [("1",)])
    assert counts(bench.run()) == (1, 0, 0)


@pytest.mark.parametrize(
    ("check", "source", "problem"),
    [
        ("row_count: {per: delivery}", "{table: x}", "only files are deliveries"),
        ("row_count: {per: delivery, stage: judged}", "{files: x}", "at stage `raw` or `clean`"),
        ("row_count: {per: delivery, time: at}", "{files: x}", "`time` go together"),
        ("table_size: {per: delivery}", "{files: x}", "about the whole table"),
        ("holds: {condition: a, per: day}", "{files: x}", "takes only `per: delivery`"),
        ("row_count: {whole_table: false}", "{files: x}", "needs `partitions`"),
    ],
)
def test_a_check_that_cannot_be_judged_so_is_a_mistake(bench, check, source, problem):
    bench.pipeline(f"checks:\n  - {check}", source=source)
    said = bench.dq("check")
    assert (said.exit_code, problem in said.output, "t.yaml:4" in said.output) == (2, True, True)


def test_the_advised_command_accepts_a_file_with_any_name(bench):
    pipeline(bench)
    deliver(bench, "a.csv", range(50))
    deliver(bench, "März orders.csv", [100, 101], "")
    advised = finding(bench.run(), CHECK)[1].split("`")[1]
    assert bench.dq(*shlex.split(advised)[1:]).exit_code == 0
    assert counts(bench.run()) == (52, 0, 0)
