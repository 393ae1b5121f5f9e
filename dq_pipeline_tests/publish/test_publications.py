"""What each publish records, and the published rows that may not leave unannounced."""

from datetime import timedelta

import dagster as dg
import pytest

from dq_pipeline.clean import reader
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.conformance.test_plan import figures, last_publication, plan
from dq_pipeline_tests.workbench import finding

DAYS = [utc_now().date() - timedelta(days=n) for n in (3, 2, 1)]
BY_DAY = f"partitions: {{every: day, start: {DAYS[0]}, file_name: '%Y-%m-%d.csv'}}\n"
ROWS = "id,n,note\n1,5,a\n2,x,b\n3,7,c\n"


def causes(bench):
    _, found = last_publication(bench)
    withdrawn = {gone["reason"]: gone["rows"] for gone in found["withdrawals"]}
    return withdrawn | {(c["column"], c["cause"]): c["cells"] for c in found["changes"]}


def upgrade(monkeypatch):
    for module in ("state.records", "state.changeset", "publish.edits"):
        monkeypatch.setattr(f"dq_pipeline.{module}.code_version", lambda: "next")


@pytest.mark.parametrize(
    ("before", "after", "since"),
    [
        ("", "columns: {n: {type: integer}}", "`type` was added (t.yaml:3)"),
        ("columns: {n: {type: integer, missing: x}}", "columns: {n: {type: integer}}", "`missing`"),
    ],
)
def test_an_edit_that_makes_published_rows_unreadable_waits_for_accept(bench, before, after, since):
    bench.pipeline(before, ROWS)
    bench.run()
    bench.pipeline(after)
    for _ in range(2):
        status, message = finding(bench.attempt(), "published_rows_kept")
        assert status == "fail" and f"1 (n_type, since {since}" in message
    assert len(bench.sql("SELECT * FROM judged_t")) == 3
    assert "Accepted: published rows to withdraw: 1" in bench.dq("accept", "t").stdout
    assert bench.run().as_json()["withdrawn"] == 1
    assert causes(bench) == {"n_type": 1}


def test_accepting_after_a_plan_covers_that_edit_and_no_other(bench):
    bench.pipeline("", ROWS)
    bench.run()
    bench.pipeline("columns: {id: {type: integer}}")
    assert "nothing to accept" in bench.dq("accept", "t").stdout
    bench.pipeline("columns: {n: {type: integer}}")
    assert "withdraw: 1" in bench.dq("accept", "t").stdout
    assert bench.dq("plan").exit_code == 0
    bench.pipeline("columns: {n: {type: date}}")
    assert finding(bench.attempt(), "published_rows_kept")[0] == "fail"


@pytest.mark.parametrize("key", ["", "key: id"])
def test_a_read_option_that_drops_published_rows_is_refused(bench, key):
    rows = "id,n\n1,5\nID,N\n3,7\n4,8\n5,9\n"
    bench.pipeline(key, rows)
    bench.run()
    bench.pipeline(key, source='{files: "in/*", header_line: 3}')
    status, message = finding(bench.attempt(), "published_rows_kept")
    assert status == "fail" and "(read again, since `header_line` was added (t.yaml:2)" in message


def test_a_format_that_makes_rows_break_an_unchanged_rule_is_refused(bench):
    settings = "columns: {n: {type: decimal, DECIMAL checks: [range: {max: 9, quarantine: true}]}}"
    bench.pipeline(settings.replace("DECIMAL", ""), "n\n1.500\n2\n")
    bench.run()
    bench.pipeline(settings.replace("DECIMAL", 'decimal: ",",'))
    assert "n_range, since `decimal`" in finding(bench.attempt(), "published_rows_kept")[1]


def test_an_upgrade_that_withdraws_rows_is_refused_and_one_that_does_not_is_not(bench, monkeypatch):
    bench.pipeline("columns: {n: {type: boolean}}", "n\nyes\ntrue\n")
    bench.run()
    upgrade(monkeypatch)
    assert bench.dq("plan").exit_code == 0
    monkeypatch.delitem(reader._BOOLEANS, "yes")
    assert "since dq was upgraded" in finding(bench.attempt(), "published_rows_kept")[1]


def test_the_source_people_and_rules_withdraw_rows_without_blocking(bench, monkeypatch):
    settings = "key: id\ncorrections: fixes.csv\ncolumns: {n: {type: integer CHECKS}}\n"
    bench.pipeline(settings.replace(" CHECKS", ""), ROWS + "4,8,d\n5,9,e\n6,1,f\n7,1,g\n")
    bench.write("fixes.csv", "id,n,reason\n2,6,phoned\n")
    assert bench.run().as_json()["repaired"] == 1
    bench.write("fixes.csv", "id,n,reason\n3,2,phoned\n")
    bench.run()
    assert causes(bench) == {"n_type": 1, ("n", "correction"): 1}
    settings = settings.replace(" CHECKS", ", checks: [range: {max: 8, quarantine: true}]")
    bench.pipeline(settings)
    upgrade(monkeypatch)
    bench.run()
    assert causes(bench) == {"n_range": 1}
    bench.pipeline(settings + "dedupe: {ignore: [id, note]}")
    bench.run()
    assert causes(bench) == {"dedupe": 1}
    bench.dq("erase", "t", "1", "--yes")
    assert causes(bench) == {"erased": 1}
    bench.write("in/b.csv", "id,n,note\n9,3,h\n")
    bench.run()
    bench.dq("unload", "t", "b.csv")
    bench.run()
    assert causes(bench) == {"unloaded": 1}
    totals = bench.sql("SELECT SUM(added - withdrawn) FROM dq_publications")
    assert totals == bench.sql("SELECT COUNT(*) FROM judged_t")


def test_a_new_file_that_makes_old_rows_unreadable_is_a_routine_run(bench):
    bench.pipeline("columns: {price: {type: decimal}}", "price\n$5\n7\n")
    bench.run()
    bench.write("in/b.csv", "price\n€6\n")
    assert bench.run().as_json()["withdrawn"] == 1


def test_rows_pair_by_a_unique_key_and_else_by_their_place(bench):
    bench.pipeline("key: id", "id,n\n1,a\n2,b\n2,c\n3,d\n")
    bench.run()
    bench.write("in/a.csv", "id,n\n3,d\n2,b\n2,x\n1,a\n4,e\n")
    bench.run()
    assert last_publication(bench)[0] == (1, 0, 1)


def test_a_run_that_only_adds_rows_compares_none(on_engine):
    bench = on_engine("duckdb")
    bench.pipeline("key: id", ROWS)
    bench.run()
    bench.write("in/b.csv", "id,n,note\n4,5,d\n")
    bench.statements.clear()
    bench.run(), bench.run()
    assert not [statement for statement in bench.statements if "unpaired" in statement]
    assert bench.sql("SELECT added FROM dq_publications ORDER BY published_at") == [(3,), (1,)]


def test_the_summary_dagster_and_the_report_say_what_changed(bench):
    bench.pipeline("", "id,n\n1, a\n")
    bench.dq("run")
    bench.pipeline("columns: {n: {trim: true}, twice: {compute: id || id}}")
    said = bench.dq("run").stdout
    assert "publish 0 rows added, 0 withdrawn, 1 changed" in said
    assert "changed 1: n, by `trim`, since `trim` was added (t.yaml:3)" in said
    assert "twice: added" in said and "repairs 1 without a model: 1 computed" in said
    bench.dq("report", "--out", bench.folder / "report.html")
    assert "1 cell changed" in (bench.folder / "report.html").read_text()
    bench.write("in/a.csv", "id,n\n1,b\n2,c\n")
    facts = bench.shown().facts
    assert (facts["added"], facts["changed"]) == (1, 1)
    assert facts["causes"].records[0].data["why"] == "n, by the source"


@pytest.mark.parametrize("unit", ["partition", "delivery"])
def test_a_slice_whose_published_rows_an_edit_changes_is_checked_again(bench, unit):
    per = ", per: delivery" * (unit == "delivery")
    settings = f"{BY_DAY}columns: {{n: {{MISSING checks: [not_null: {{warn: 0{per}}}]}}}}"
    bench.pipeline(settings.replace("MISSING", ""))
    for day, cell in zip(DAYS, "x12", strict=True):
        bench.write(f"in/{day}.csv", f"id,n\n{day},{cell}\n")
    bench.dq("run")
    bench.pipeline(settings.replace("MISSING", "missing: x,"))
    said = bench.dq("run", "--partition", DAYS[2])
    assert f"{DAYS[0]}" in next(line for line in said.stdout.splitlines() if "n_not_null" in line)
    assert f"{DAYS[0]}" in bench.dq("status").stdout
    with open_instance(bench.project) as instance:
        key = dg.AssetCheckKey(dg.AssetKey("t"), "n_not_null")
        [last] = instance.event_log_storage.get_asset_check_execution_history(key, 1)
    assert not last.evaluation.passed


def refusal(bench):
    status, message = finding(bench.attempt(), "published_rows_kept")
    return message if status == "fail" else None


def test_a_format_that_brings_back_older_versions_is_refused(bench):
    settings = "key: id\ndedupe: {latest: day}\ncolumns: {day: {type: date FORMAT}}"
    bench.pipeline(settings.replace(" FORMAT", ""), "id,day,state\n1,2026-01-01,open\n")
    bench.write("in/b.csv", "id,day,state\n1,25/01/2026,closed\n")
    bench.run()
    bench.pipeline(settings.replace(" FORMAT", ", format: '%Y-%m-%d'"))
    assert "by older versions, as these fail day_type" in bench.dq("plan").stdout
    assert "day_type, since `format`" in refusal(bench)


@pytest.mark.parametrize(
    "rule",
    [
        "x: {checks: [not_null: {where: day >= DATE '2026-03-01', quarantine: true}]}",
        "m: {type: integer, compute: month(day), checks: [range: {max: 2, quarantine: true}]}",
    ],
)
def test_a_rule_that_reads_the_edited_column_indirectly_is_guarded(bench, rule):
    settings = f"columns:\n  day: {{type: date, format: FORMAT}}\n  {rule}"
    bench.pipeline(settings.replace("FORMAT", "'%d/%m/%Y'"), "day,x\n05/01/2026,\n01/01/2026,a\n")
    bench.run()
    bench.pipeline(settings.replace("FORMAT", "'%m/%d/%Y'"))
    assert "since `format` changed" in refusal(bench)


@pytest.mark.parametrize("key", ["", "key: id\n"])
def test_a_row_that_is_sent_again_is_followed_into_quarantine(bench, key):
    bench.pipeline(key, ROWS)
    bench.run()
    bench.pipeline(key + "columns: {n: {type: integer}}", ROWS + "4,8,d\n")
    assert "1 (n_type" in refusal(bench)
    bench.dq("accept", "t")
    bench.run()
    bench.write("in/a.csv", ROWS.replace("1,5", "1,five") + "4,8,d\n")
    bench.run()
    assert causes(bench) == {"n_type": 1}


def test_an_edit_or_an_upgrade_is_not_blamed_for_what_people_and_new_rows_do(bench, monkeypatch):
    settings = """
        key: id
        corrections: fixes.csv
        columns:
          id: {TYPE checks: [unique: {quarantine: true}]}
          n: {type: integer, checks: [range: {max: 8, quarantine: true}]}
    """
    bench.pipeline(settings.replace("TYPE", ""), "id,n\n1,5\n2,6\n3,7\n")
    bench.write("fixes.csv", "id,n,reason\n")
    bench.run()
    upgrade(monkeypatch)
    bench.pipeline(settings.replace("TYPE", "type: integer,"))
    bench.write("fixes.csv", "id,n,reason\n2,9,phoned\n")
    bench.write("in/b.csv", "id,n\n1,4\n")
    bench.run()
    assert causes(bench) == {"id_unique": 1, "n_range": 1}


@pytest.mark.parametrize("key", ["", "key: id\n"])
def test_a_reader_counts_no_provenance_and_shows_no_sensitive_cell(bench, key):
    bench.pipeline("columns: {note: {sensitive: true}, n: {values: ['5', '7']}}", ROWS)
    reader = (
        f"name: u\nschema: u\nsource: {{table: judged_t}}\n{key}columns: {{id: {{trim: true}}}}"
    )
    bench.write("u.yaml", reader)
    bench.run("t"), bench.run("u")
    bench.write("in/a.csv", ROWS.replace("7,c", "7,secret"))
    planned = plan(bench)["u"]
    assert figures(planned) == ((0, 0, 1) if key else (1, 1, 0))
    assert "secret" not in str(planned)
