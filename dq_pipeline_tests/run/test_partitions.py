"""`partitions` on files, and in Dagster. Tables are in `conformance/test_partitions.py`."""

import json
from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pytest

from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.orchestration.partitions import asked_for, partitions_of
from dq_pipeline.sources.partitions import Calendar, Partitions
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

RULE = "columns: {id: {type: integer}, who: {checks: [not_null: {block: true}]}}"


def day(n):
    """Day 7 is today."""
    return str(datetime.now(UTC).date() + timedelta(days=n - 7))


def partitioned(bench, settings=RULE):
    partitions = f'{{every: day, start: {day(0)}, file_name: "o_%Y-%m-%d*.csv"}}'
    bench.pipeline(f"partitions: {partitions}\n{settings}")


def deliver(bench, n, who="a", rows=2, suffix=""):
    lines = "".join(f"{100 * n + at},{who}\n" for at in range(rows))
    bench.write(f"in/o_{day(n)}{suffix}.csv", f"id,who\n{lines}")


def run(bench, *arguments):
    said = bench.dq("run", "--json", *arguments)
    [summary] = json.loads(said.stdout)
    return said.exit_code, summary["published"], summary["quarantined"]


def runs(bench):
    """The first and last partition of each run so far."""
    with open_instance(bench.project) as instance:
        return [asked_for(one.tags) for one in reversed(instance.get_runs())]


def test_a_bad_day_of_a_backfill_is_blocked_and_then_run_alone(bench):
    partitioned(bench)
    for n in range(7):
        deliver(bench, n, "" if n == 3 else "a")
    assert run(bench, "--partition", f"{day(0)}..{day(6)}") == (1, 12, 2)
    key = dg.AssetCheckKey(dg.AssetKey("t"), "who_not_null")
    with open_instance(bench.project) as instance:
        published = instance.get_materialized_partitions(dg.AssetKey("judged_t"))
        verdicts = instance.event_log_storage.get_asset_check_partition_info([key])
    assert published == {day(n) for n in range(7)} - {day(3)}
    assert {v.partition_key: v.latest_execution_status.name for v in verdicts if v.is_current} == {
        day(n): "FAILED" if n == 3 else "SUCCEEDED" for n in range(7)
    }
    failed = bench.sql("SELECT partition, failing_rows FROM quality_results WHERE status = 'fail'")
    assert failed == [(day(3), 2)]
    assert bench.dq("check", "--partition", day(2)).exit_code == 0
    assert bench.checks("--partition", day(3))["who_not_null", day(3)]["status"] == "fail"
    assert len(bench.dq("rows", "t", "who_not_null").stdout.splitlines()) == 3
    assert run(bench) == (1, 12, 2)
    deliver(bench, 3, "b")
    assert run(bench, "--partition", day(3)) == (0, 14, 0)
    assert runs(bench) == [(day(0), day(6)), (day(6), day(6)), (day(3), day(3))]


def test_a_run_takes_only_what_is_new_or_changed(bench):
    partitioned(bench)
    for n in (0, 1, 2, 5):
        deliver(bench, n)
    assert run(bench, "--partition", day(1)) == (0, 2, 0)
    assert run(bench) == (0, 8, 0)
    deliver(bench, 1, rows=3)
    deliver(bench, 7)
    assert json.loads(bench.dq("run", "--json").stdout)[0]["new_rows"] == 5
    bench.dq("unload", "t", f"o_{day(2)}.csv")
    assert run(bench) == run(bench) == (0, 9, 0)
    taken = [(1, 1), (0, 0), (2, 6), (1, 1), (7, 7), (2, 2), (7, 7)]
    assert runs(bench) == [(day(first), day(last)) for first, last in taken]


@pytest.mark.parametrize("stage", ["raw", "clean", "judged"])
def test_a_blocked_partition_keeps_its_last_good_rows(bench, stage):
    rule = f"not_null: {{name: known, block: true, stage: {stage}}}"
    partitioned(bench, f"columns: {{who: {{checks: [{rule}]}}}}\nviews: {{v: SELECT * FROM this}}")
    deliver(bench, 1)
    bench.run(partition=day(1))
    deliver(bench, 1, "", rows=3)
    deliver(bench, 2)
    for full_refresh in (False, False, True):
        report = bench.attempt(partition=f"{day(1)}..{day(2)}", full_refresh=full_refresh)
        assert f"Partition {day(1)} is blocked by known" in report.errors[0]
        assert bench.sql("SELECT COUNT(*), COUNT(who) FROM v") == [(4, 4)]
        assert bench.sql("SELECT _reasons FROM quarantine") == [('["known"]',)] * 3
        verdicts = {c.partition: c.passed for c in report.checks if c.check == "known"}
        assert verdicts == {day(1): False, day(2): True}
    assert bench.dq("accept", "t", day(1)).exit_code == 0
    assert bench.run(partition=day(1)).as_json()["published"] == 5


def test_a_correction_or_a_second_file_releases_a_partition(bench):
    enough = "checks: [row_count: {fail: {below: 2}, block: true}]"
    partitioned(bench, f"{RULE}\nkey: id\ncorrections: fixes.csv\n{enough}")
    bench.write("fixes.csv", "id,who\n")
    deliver(bench, 1, "", rows=1)
    assert len(bench.attempt(partition=day(1)).errors) == 1
    bench.write("fixes.csv", "id,who\n100,known\n")
    assert "who_not_null" not in bench.attempt(partition=day(1)).errors[0]
    deliver(bench, 1, rows=2, suffix="_more")
    assert bench.run(partition=day(1)).as_json()["published"] == 3


def test_a_partition_is_judged_by_its_own_rows_whatever_dedupe_makes_of_them(bench):
    enough = "checks: [row_count: {fail: {below: 2}, block: true}]"
    partitioned(bench, f"{RULE}\nkey: id\ndedupe: {{latest: _loaded_at}}\n{enough}")
    for n, lines in enumerate(["1,\n2,a", "3,a\n4,a", "1,b\n3,b"]):
        bench.write(f"in/o_{day(n)}.csv", f"id,who\n{lines}\n")
    report = bench.attempt(partition=f"{day(0)}..{day(2)}")
    assert [(c.check, c.partition) for c in report.checks if not c.passed] == [
        ("who_not_null", day(0))
    ]
    assert bench.sql("SELECT id, who FROM judged_t ORDER BY 1") == [(1, "b"), (3, "b"), (4, "a")]


def test_a_check_fails_while_any_file_of_its_partition_is_held(bench):
    partitioned(bench)
    deliver(bench, 1, "", suffix="_a")
    deliver(bench, 1, suffix="_b")
    bench.attempt(partition=day(1))
    bench.dq("accept", "t", f"o_{day(1)}_b.csv")
    report = bench.attempt(partition=day(1))
    assert (report.as_json()["published"], finding(report, "who_not_null")[0]) == (2, "fail")


def test_a_table_keeps_its_last_good_rows_and_its_holds_however_it_is_read(bench):
    def described(partitions="", source="{table: events}"):
        rule = "columns: {who: {trim: true, checks: [not_null: {block: true}]}}"
        bench.pipeline(f"{partitions}\n{rule}", source=source)

    def is_as_it_last_passed():
        assert "is blocked" in bench.attempt().errors[0]
        return bench.sql("SELECT CAST(id AS INT) FROM judged_t ORDER BY 1") == [(1,), (2,)]

    bench.create_table("events", {"id": "integer", "day": "date", "who": "text"}, [])
    bench.sql(f"INSERT INTO events VALUES (1, '{day(5)}', 'a'), (2, '{day(6)}', 'a')")
    described()
    bench.run()
    bench.sql(f"INSERT INTO events VALUES (3, '{day(6)}', NULL)")
    partitions = f"partitions: {{every: day, start: {day(5)}, time: day}}"
    described(partitions)
    assert is_as_it_last_passed()
    described(partitions.replace(day(5), day(4)), "{query: SELECT * FROM events}")
    assert is_as_it_last_passed()
    bench.sql("ALTER TABLE events ALTER id TYPE TEXT")
    assert is_as_it_last_passed()
    bench.sql("ALTER TABLE events ADD COLUMN tags INT[]")
    assert is_as_it_last_passed()
    assert "_row" not in bench.dq("suggest", "t").stdout


def test_rows_that_come_and_go_before_the_lookback_are_noticed(bench):
    bench.create_table("events", {"day": "date"}, [])
    bench.sql(f"INSERT INTO events VALUES ('{day(3)}')")
    partitions = f"partitions: {{every: day, start: {day(3)}, time: day, lookback: 0}}"
    bench.pipeline(f"{partitions}\nchecks: [row_count]", source="{table: events}")
    bench.run()
    bench.sql(f"UPDATE events SET day = '{day(5)}'")
    assert {check.partition for check in bench.run().checks} == {None, day(3), day(5), day(7)}


def test_some_checks_span_the_table_unless_they_are_told_otherwise(bench):
    checks = """checks:
      - unique: {name: everywhere, columns: who}
      - unique: {name: each_day, columns: who, whole_table: false, quarantine: true}
      - row_count
      - row_count: {name: total, whole_table: true}"""
    partitioned(bench, checks)
    deliver(bench, 1, rows=1)
    deliver(bench, 2, rows=1)
    assert bench.run().as_json()["quarantined"] == 0
    values = {key: one["value"] for key, one in bench.checks().items()}
    assert (values["everywhere"], values["each_day", day(1)], values["total"]) == (1, 0, 2)
    assert [values["row_count", day(n)] for n in range(7)] == [0, 1, 1, 0, 0, 0, 0]


def test_files_outside_the_partitions_are_published_or_quarantined_and_never_dropped(bench):
    partitioned(bench)
    for n in (-5, 1, 30):
        deliver(bench, n)
    bench.write("in/notes.csv", "id,who\n7,a\n")
    bench.write("in/o_2026-02-30.csv", "id,who\n8,a\n")
    report = bench.run(partition=day(1))
    assert (report.as_json()["published"], report.as_json()["quarantined"]) == (4, 4)
    assert bench.sql("SELECT DISTINCT _reasons FROM quarantine") == [('["no_partition"]',)]
    status, message = finding(report, "no_partition")
    assert (status, len(message.splitlines())) == ("warn", 3)
    assert f"in/o_{day(30)}.csv is dated in the future" in message
    (bench.folder / "pipelines/in/notes.csv").rename(bench.folder / f"pipelines/in/o_{day(2)}.csv")
    deliver(bench, -4, "")
    assert run(bench) == (1, 5, 5)
    assert bench.checks("--partition", day(0))["who_not_null", "earlier"]["failing_rows"] == 2


def test_adding_partitions_loses_no_history(bench):
    bench.pipeline("columns: {who: {checks: [not_null: {fail: 90%, block: true}]}}")
    bench.write("in/old.csv", "id,who\n7,a\n")
    deliver(bench, -3)
    deliver(bench, 2, "")
    bench.run()
    tables = ("judged_t", "raw_t", "quality_results")
    before = {name: set(bench.sql(f"SELECT * FROM {name}")) for name in tables}
    partitioned(bench, "columns: {who: {checks: [not_null: {fail: 90%, block: true}]}}")
    assert run(bench) == (1, 5, 0)  # One day fails by itself, but it was already published.
    assert all(rows <= set(bench.sql(f"SELECT * FROM {name}")) for name, rows in before.items())


def test_an_anomaly_is_found_among_partitions(bench):
    partitions = f'{{every: day, start: {day(-10)}, file_name: "o_%Y-%m-%d.csv"}}'
    bench.pipeline(f"partitions: {partitions}\nchecks: [row_count: {{fail: anomaly, block: true}}]")
    for n in range(-10, 3):
        deliver(bench, n, rows=90 + n % 3)
    bench.run(partition=f"{day(-10)}..{day(2)}")
    deliver(bench, 3, rows=9)
    assert "row_count is 9; expected" in bench.attempt(partition=day(3)).errors[0]


def test_schedules_and_sensors_ask_for_what_is_due(bench):
    partitioned(bench, 'schedule: [on_change, "0 7 * * *"]')
    for n in range(3):
        deliver(bench, n)
    bench.run(partition=f"{day(0)}..{day(2)}")
    deliver(bench, 1, "b")
    deliver(bench, 4)
    definitions = project_definitions(bench.project)
    with dg.instance_for_test() as instance:
        shared = {"instance": instance, "repository_def": definitions.get_repository_def()}
        sensor = definitions.resolve_sensor_def("t_on_change")
        schedule = definitions.resolve_schedule_def("dq_t_schedule")
        arrived = sensor.evaluate_tick(dg.build_sensor_context(**shared))
        timed = schedule.evaluate_tick(
            dg.build_schedule_context(scheduled_execution_time=datetime.now(UTC), **shared)
        )
    assert [asked_for(one.tags) for one in arrived.run_requests] == [
        (day(1),) * 2,
        (day(3), day(4)),
    ]
    assert [asked_for(one.tags) for one in timed.run_requests] == [(day(1),) * 2, (day(3), day(6))]


@pytest.mark.parametrize("every", ["hour", "day", "week", "month"])
@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "America/Havana", "Asia/Kolkata"])
def test_the_keys_are_dagsters(bench, every, zone):
    partitions = f"{{every: {every}, start: 2025-10-30, time: at}}"
    bench.pipeline(f"timezone: {zone}\npartitions: {partitions}", source="{table: x}")
    pipeline = bench.project.pipelines["t"]
    now = min(utc_now(), datetime(2026, 3, 20, 1, 30))
    theirs = partitions_of(pipeline).get_partition_keys(now.replace(tzinfo=UTC))
    assert Calendar(pipeline.partitions, zone, now).keys == theirs


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("o_%Y%m%d.csv", "in/o_20260302.csv", "2026-03-02"),
        ("%Y/%m/%Y-%m-%d (*).csv", "s3://b/2026/03/2026-03-02 (1).csv", "2026-03-02"),
        ("%d %b %y 5%%.csv", "2 Mar 26 5%.csv", "2026-03-02"),
        ("*_%Y%m%d*.csv", "shop_100112_20260302.csv", "2026-03-02"),
        ("*%Y%m%d*.csv", "export_20119901_20260302.csv", "2026-03-02"),
        ("o_%Y-%j.csv", "o_2025-001.csv", "earlier"),
        ("o_%Y%m%d.csv", "in/no_20260302.csv", "undated"),
        ("o_%Y%m%d.csv", "o_99991231.csv", "undated"),
    ],
)
def test_a_file_gives_its_date_by_its_name(pattern, name, expected):
    settings = Partitions(every="day", start="2026-01-01", file_name=pattern)
    assert Calendar(settings, "Pacific/Auckland", datetime(2026, 6, 1)).of_file(name) == expected


@pytest.mark.parametrize(
    ("partitions", "arguments", "problem"),
    [
        ("{every: day, start: 2026-01-01, time: at}", [], "files give their date by `file_name`"),
        ("{every: day, start: 2026-01-01, file_name: '%Y-%m.csv'}", [], "needs %d to tell the day"),
        ("{every: day, start: soon, file_name: '%Y%m%d'}", [], "expected a date"),
        ("{every: hour, start: 1999-01-01, file_name: '%Y%m%d%H'}", [], "100,000 partitions"),
        ("{every: day, start: 2026-01-01, file_name: '%Y%m%d'}", ["2025-12-31"], "from 2026-01-01"),
        (
            "{every: day, start: 2026-01-01, file_name: '%Y%m%d'}",
            ["2026-01-03..2026-01-02"],
            "after",
        ),
        ("null", ["2026-01-01"], "has `partitions`"),
    ],
)
def test_mistakes_are_named(bench, partitions, arguments, problem):
    bench.pipeline(f"partitions: {partitions}")
    said = bench.dq("run", *(part for one in arguments for part in ("--partition", one)))
    assert (said.exit_code, problem in said.output) == (2, True), said.output


def test_a_day_that_fails_only_once_the_earlier_days_are_recorded_is_held(bench):
    settings = f'partitions: {{every: day, start: {day(-10)}, file_name: "o_%Y-%m-%d*.csv"}}\n'
    bench.pipeline(settings + RULE)
    for n in range(-10, 4):
        deliver(bench, n, rows=100)
    bench.run()
    bench.pipeline(f"{settings}{RULE}\nchecks: [row_count: {{fail: anomaly, block: true}}]")
    deliver(bench, 4, rows=3)
    assert run(bench, "--partition", f"{day(-10)}..{day(4)}") == (1, 1400, 3)


def test_a_view_that_fails_beside_a_held_day_does_not_hide_the_publish(bench):
    partitioned(bench, RULE + "\nviews: {odd: SELECT missing FROM judged_t}")
    deliver(bench, 0)
    deliver(bench, 1, "")
    assert run(bench, "--partition", f"{day(0)}..{day(1)}") == (1, 2, 2)


def test_accepting_a_day_twice_does_not_end_its_problem_before_it_is_published(bench):
    partitioned(bench)
    for n in range(7):
        deliver(bench, n, who="" if n == 1 else "a")
    assert run(bench) == (1, 12, 2)
    assert "Accepted" in bench.dq("accept", "t", f"o_{day(1)}.csv").stdout
    assert "nothing to accept" in bench.dq("accept", "t", day(1)).stdout
    assert bench.dq("status").exit_code == 1
    assert (run(bench), bench.dq("status").exit_code) == ((0, 14, 0), 0)


def test_a_held_partition_of_a_table_waits_until_its_cells_change(bench):
    rows = [(n, None if n == 1 else "a", date.fromisoformat(day(n))) for n in range(8)]
    bench.create_table("events", {"id": "integer", "who": "text", "seen": "date"}, rows)
    partitions = f"partitions: {{every: day, start: {day(0)}, time: seen}}"
    bench.pipeline(f"{partitions}\n{RULE}", source="{table: events}")
    assert [run(bench), run(bench)] == [(1, 7, 1)] * 2
    assert all(first > day(1) for first, _ in runs(bench)[1:])
    bench.sql("UPDATE events SET who = 'b' WHERE id = 1")
    assert run(bench) == (0, 8, 0)


@pytest.mark.parametrize("repairs", ["", "values: [a], standardize: true, "])
def test_a_held_partition_waits_until_its_rules_change_and_still_fails_the_command(bench, repairs):
    partitioned(bench, RULE.replace("who: {", f"who: {{{repairs}"))
    for n in range(7):
        deliver(bench, n, who="" if n in (1, 3) else "a")
    assert run(bench)[:2] == (1, 10)
    said = bench.dq("run")
    assert (said.exit_code, f"Partition {day(3)} is blocked by who_not" in said.stderr) == (1, True)
    assert runs(bench)[1:] == [(day(6), day(6))]
    partitioned(bench, RULE.replace("block: true", "block: true, fail: 2"))
    assert run(bench)[:2] == (0, 14)
