"""Tables that are watched where they stand, and sources that change."""

import subprocess
import sys
from datetime import timedelta

import dagster as dg
import pytest

from dq_pipeline.checks.base import CHECKS
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.doctor.trials import read_trial
from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.workbench import finding


def watch(bench, settings, source="{table: src}"):
    bench.pipeline(settings, source=source)
    bench.create_table("src", {"a": "integer", "b": "text"}, [(1, "x"), (2, None)])


def tables(bench):
    return {name for (name,) in bench.sql("SELECT table_name FROM information_schema.tables")}


def ticker(bench):
    """Gives a function that evaluates the sensor, and returns the keys of the runs it asks for."""
    definitions = project_definitions(bench.project)
    sensor, cursors = definitions.resolve_sensor_def("t_on_change"), [None]
    assert sensor.default_status == dg.DefaultSensorStatus.RUNNING

    def tick():
        instance = dg.DagsterInstance.ephemeral()
        with dg.build_sensor_context(instance, cursors[-1], definitions=definitions) as context:
            result = sensor.evaluate_tick(context)
        cursors.append(result.cursor)
        return [request.run_key for request in result.run_requests]

    return tick


def test_changed_columns_are_named_and_fail_until_accepted(bench):
    watch(bench, "checks: [schema_changes]")
    assert bench.checks()["schema_changes"]["status"] == "skipped"
    assert tables(bench) == {"src"}
    assert finding(bench.run(), "schema_changes")[0] == "pass"
    bench.create_table("src", {"a": "text", "c": "text"}, [])
    for _ in range(2):
        status, message = finding(bench.run(), "schema_changes")
        assert status == "fail"
        assert "retyped 'a' from BIGINT to VARCHAR; added 'c'; dropped 'b'" in message
    assert "dropped 'b'" in bench.dq("accept", "t").stdout
    assert finding(bench.run(), "schema_changes")[0] == "pass"
    assert "nothing to accept" in bench.dq("accept", "t").stdout


def test_a_later_good_file_does_not_hide_a_changed_header(bench):
    bench.pipeline("checks: [schema_changes: {block: true}, freshness]", "id,note\n1,x\n")
    bench.run()
    bench.write("in/b.csv", "id,extra\n2,y\n")
    bench.write("in/c.csv", "ID,note\n3,z\n")
    blocked = bench.attempt()
    assert "added 'extra' in in/b.csv; dropped 'note' in" in finding(blocked, "schema_changes")[1]
    assert bench.sql("SELECT COUNT(*) FROM judged_t") == [(1,)]
    bench.dq("accept", "t")
    assert bench.run().facts["published"] == 3
    [(loaded,)] = bench.sql("SELECT MAX(loaded_at) FROM loads")
    assert bench.checks("--at", loaded + timedelta(hours=1))["freshness"]["value"] == 3600


def test_on_duckdb_a_table_ages_from_the_run_that_saw_it_change(bench):
    watch(bench, "checks: [freshness: {fail: {above: 1d}}, table_size]")
    later = ("--at", utc_now() + timedelta(days=2))
    assert finding(bench.run(), "freshness")[0] == "skipped"
    before = bench.checks(*later)
    assert before["freshness"]["status"] == "fail"
    bench.sql("INSERT INTO src SELECT i, MD5(CAST(i AS TEXT)) FROM UNNEST(RANGE(50000)) AS r(i)")
    after = bench.checks(*later)
    assert (after["freshness"]["status"], after["freshness"]["value"]) == ("pass", 0)
    assert after["table_size"]["value"] > before["table_size"]["value"] > 0


@pytest.mark.parametrize("source", ["{table: src}", "{table: src, asset: dbt/src}"])
def test_monitoring_copies_nothing_and_each_check_runs_alone(bench, source):
    watch(bench, "columns: {b: {checks: [not_null]}}\nchecks: [row_count, table_size]", source)
    assert finding(bench.run(), "b_not_null")[0] == "fail"
    assert tables(bench) == {"src", "dq_state", "quality_results"}
    asset = dg.AssetKey(["dbt", "src"] if "asset" in source else "raw_t")
    for name in ("source_readable", "b_not_null", "row_count", "table_size"):
        report = bench.run(only=dg.AssetSelection.checks(dg.AssetCheckKey(asset, name)))
        assert [check.check for check in report.checks] == [name]


def test_a_schema_has_default_checks_and_a_history_for_each_table(bench):
    bench.pipeline(source='{tables: "main.*"}')
    project_definitions(bench.project)
    assert not (bench.folder / "test.duckdb").exists()
    assert finding(bench.run(), "source_readable") == ("fail", "no table matches main.*")
    bench.create_table("small", {"a": "integer"}, [(1,)])
    bench.create_table("big", {"a": "integer"}, [(n,) for n in range(100)])
    names = {check.check for check in bench.run().checks}
    assert names == {"source_readable", "row_count", "freshness", "schema_changes"}
    bench.sql(
        """INSERT INTO quality_results
        SELECT q.* REPLACE (evaluated_at - TO_DAYS(d) AS evaluated_at)
        FROM quality_results AS q, UNNEST(RANGE(1, 15)) AS r(d)"""
    )
    bench.sql("DELETE FROM big WHERE a > 0")
    found = bench.checks()
    assert [found["row_count", table]["status"] for table in ("big", "small")] == ["warn", "pass"]


def test_failing_rows_come_from_one_table_of_a_schema(bench):
    watch(bench, "columns: {b: {checks: [not_null]}}", '{tables: "*"}')
    bench.create_table("other", {"b": "text"}, [("x",)])
    [failed] = [check for check in bench.shown().checks if check.check_name == "b_not_null"]
    assert failed.metadata["worst_group"].value == "src"
    assert len(failed.metadata["failing_rows_sample"].records) == 1
    assert bench.dq("rows", "t", "b_not_null", "--group", "src").stdout.split()[1:] == ["2,"]


def test_the_sensor_starts_one_run_for_each_change(bench):
    watch(bench, 'schedule: [on_change, "0 * * * *"]\nchecks: [row_count]', '{tables: "*"}')
    tick = ticker(bench)
    keys = tick()
    bench.run()
    assert tick() == []
    for text in ("y", "x"):
        bench.sql(f"UPDATE src SET b = '{text}' WHERE a = 1")
        keys += tick() + tick()
    assert len(keys) == len(set(keys)) == 3


def test_the_sensor_sees_new_files(bench):
    bench.pipeline("schedule: on_change", "id\n1\n")
    tick = ticker(bench)
    assert [len(tick()), len(tick())] == [1, 0]
    bench.write("in/b.csv", "id\n2\n")
    assert [len(tick()), len(tick())] == [1, 0]


def test_the_sensor_skips_a_file_that_is_held(bench):
    watch(bench, "schedule: on_change")
    tick = ticker(bench)
    with bench.project.target.warehouse.open({}) as run:
        run.execute("SELECT 1")
        assert tick() == []
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", hold, bench.folder / "test.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert tick() == []
        other.communicate(b"\n")
    assert len(tick()) == 1


@pytest.mark.parametrize(
    ("source", "settings", "problem"),
    [
        ("{table: a}", "schedule: hourly", "cron expression"),
        ("{table: a}", "checks: [freshness: {by: x}]", "whole table"),
        ("{table: a, exclude: b}", "", "`tables` only"),
        ('{tables: "*.a"}', "", "only the table's name"),
        ('{tables: "s.*", exclude: other.a}', "", "not in the schema"),
        ('{tables: "s.*"}', "columns: {a: {type: integer}}", "only monitors"),
        ('{tables: "s.*"}', "checks: [row_count: {by: x}]", "each table is a group"),
    ],
)
def test_mistakes_are_refused(bench, source, settings, problem):
    bench.pipeline(settings, source=source)
    with pytest.raises(ConfigError, match=problem):
        _ = bench.project


def test_the_doctor_tries_every_check_in_the_catalog():
    trial, answers = read_trial("trial.yaml")
    checks = trial.all_checks
    assert set(CHECKS.kinds) - {check.kind for check in checks} == set()
    assert {check.name for check in checks} == set(answers)
