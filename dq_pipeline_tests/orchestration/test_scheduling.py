import json
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import yaml

from dq_pipeline import load_definitions
from dq_pipeline.orchestration import overlap
from dq_pipeline.orchestration.instance import dagster_home
from dq_pipeline.project.schedule import longest_gap
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.duckdb import DuckDB
from dq_pipeline_tests.compose_services import ROOT

NINE = datetime(2026, 6, 1, 9, tzinfo=UTC)


@pytest.fixture
def instance():
    with dg.instance_for_test() as instance:
        yield instance


def started_run(instance, definitions):
    job = definitions.resolve_job_def("dq_t")
    return instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)


def runs_due(definitions, instance, at):
    repository = definitions.get_repository_def()
    context = dg.build_schedule_context(instance, at, repository_def=repository)
    return [len(one.evaluate_tick(context).run_requests) for one in repository.schedule_defs]


def sense(definitions, instance, name, cursor=None):
    context = dg.build_sensor_context(instance, cursor, definitions=definitions)
    return definitions.resolve_sensor_def(name).evaluate_tick(context)


def test_each_cron_entry_is_a_running_schedule_in_the_pipelines_zone(bench, instance):
    bench.pipeline('timezone: Asia/Tokyo\nschedule: ["0 18 * * *", on_change, "0 * * * *"]')
    definitions = load_definitions(bench.folder)
    assert [(one.name, one.cron_schedule) for one in definitions.schedules] == [
        ("dq_t_schedule", "0 18 * * *"),
        ("dq_t_schedule_2", "0 * * * *"),
    ]
    assert {(one.execution_timezone, one.default_status) for one in definitions.schedules} == {
        ("Asia/Tokyo", dg.DefaultScheduleStatus.RUNNING)
    }
    assert runs_due(definitions, instance, NINE) == [1, 0]  # Both have this minute.
    assert runs_due(definitions, instance, NINE + timedelta(hours=1))[1] == 1


def test_an_unfinished_run_skips_a_tick_and_delays_a_change(bench, instance):
    bench.pipeline('schedule: [on_change, "0 9 * * *"]', "id\n1\n")
    definitions = load_definitions(bench.folder)
    cursor = sense(definitions, instance, "t_on_change").cursor
    run = started_run(instance, definitions)
    bench.write("in/b.csv", "id\n2\n")
    assert runs_due(definitions, instance, NINE) == [0]
    waiting = sense(definitions, instance, "t_on_change", cursor)
    assert not waiting.run_requests
    assert run.run_id in waiting.skip_message

    instance.report_run_failed(run)
    assert runs_due(definitions, instance, NINE) == [1]
    assert len(sense(definitions, instance, "t_on_change", waiting.cursor).run_requests) == 1


def test_a_silent_run_is_failed_only_once_it_no_longer_holds_its_pipeline(
    bench, instance, monkeypatch
):
    bench.pipeline()
    definitions = load_definitions(bench.folder)
    run = started_run(instance, definitions)

    def is_failed():
        sense(definitions, instance, "dq_abandoned_runs")
        return instance.get_run_by_id(run.run_id).is_failure

    assert not is_failed()
    monkeypatch.setattr(overlap, "_SILENCE_SECONDS", -5)
    with bench.project.target.warehouse.open({}).hold(bench.schema):
        assert not is_failed()
    assert is_failed()


@pytest.mark.parametrize(
    ("crons", "hours"),
    [
        (["*/15 * * * *"], 0.25),
        (["@daily"], 24),
        (["0 6 * * *", "0 14 * * *"], 16),
        (["* 9-17 * * *"], 16),
        (["* * * * 1-5"], 72),
        (["0 0 1 * *"], 31 * 24),
        (["0 0 29 2 *"], 1461 * 24),
    ],
)
def test_the_longest_gap_allows_for_nights_weekends_and_long_months(crons, hours):
    assert longest_gap(tuple(crons)) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("source", "last"), [("{files: in/*}", "judged_t"), ("{table: src}", "quality_results")]
)
def test_the_last_table_promises_the_freshness_of_the_schedule(bench, source, last):
    bench.pipeline('schedule: "0 * * * *"', source=source)
    specs = load_definitions(bench.folder).resolve_all_asset_specs()
    assert {one.key.path[-1]: one.freshness_policy for one in specs if one.freshness_policy} == {
        last: dg.FreshnessPolicy.time_window(timedelta(hours=2), timedelta(minutes=90))
    }


def retries_of(bench):
    job = load_definitions(bench.folder).resolve_job_def("dq_t")
    result = job.execute_in_process(raise_on_error=False)
    return result.success, sum(event.is_step_up_for_retry for event in result.all_events)


@pytest.mark.parametrize(("faults", "outcome"), [(1, (True, 1)), (99, (False, 1))])
def test_a_passing_fault_is_retried_up_to_the_limit(bench, monkeypatch, faults, outcome):
    bench.warehouse["retries"] = 1
    bench.target()
    bench.pipeline("columns: {id: {checks: [unique]}}", "id\n1\n")
    run, left = DuckDB.run, [WarehouseUnavailable("reset")] * faults

    def unsteady(warehouse, statement):
        # After the asset has been reported, which the second attempt does again.
        if left and statement.startswith("INSERT") and "quality_results" in statement:
            raise left.pop()
        return run(warehouse, statement)

    monkeypatch.setattr(DuckDB, "run", unsteady)
    assert retries_of(bench) == outcome


def test_bad_data_is_not_retried(bench):
    bench.pipeline("columns: {id: {checks: [unique: {block: true}]}}", "id\n1\n1\n")
    assert retries_of(bench) == (False, 0)
    bench.pipeline("columns: {absent: {type: integer}}")
    assert retries_of(bench) == (False, 0)


@contextmanager
def held_by_another_program(bench):
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", hold, bench.folder / "test.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        yield other.pid
        other.communicate(b"\n")


def start_run(bench):
    command = [sys.executable, "-m", "dq_pipeline", "run", "--json", "--project", bench.folder]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_run_that_cannot_get_the_file_names_the_program_that_holds_it(bench):
    bench.warehouse["wait"] = "1s"
    bench.target()
    bench.pipeline("", "id\n1\n")
    with held_by_another_program(bench) as pid:
        [error] = bench.attempt().errors
        assert retries_of(bench) == (False, 0)
    assert "test.duckdb is held by" in error
    assert f"PID {pid}" in error


@pytest.mark.slow
def test_two_runs_at_once_queue_behind_another_program_and_both_finish(bench):
    bench.pipeline("", "id\n1\n2\n")
    with held_by_another_program(bench):
        runs = [start_run(bench), start_run(bench)]
        for run in runs:
            assert any(line.startswith("Waiting for") for line in run.stderr)
    assert [json.loads(run.communicate()[0])[0]["published"] for run in runs] == [2, 2]
    assert [run.returncode for run in runs] == [0, 0]
    assert bench.sql("SELECT COUNT(*) FROM raw_t") == [(2,)]


def test_every_dagster_yaml_queues_on_the_tag_of_the_jobs(bench):
    bench.pipeline()
    tags = load_definitions(bench.folder).resolve_job_def("dq_t").run_tags
    for home in (dagster_home(bench.project), ROOT, ROOT / "deploy"):
        settings = yaml.safe_load((home / "dagster.yaml").read_text())
        [limit] = settings["concurrency"]["runs"]["tag_concurrency_limits"]
        assert (tags[limit["key"]], limit["limit"]) == (str(bench.folder / "test.duckdb"), 1)
