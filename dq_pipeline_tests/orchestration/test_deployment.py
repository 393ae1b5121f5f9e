"""docker-compose.yml, without a Docker engine."""

import json
import os
import shutil
import subprocess
from collections import Counter
from itertools import pairwise

import dagster as dg
import pytest
import requests

from dq_pipeline.orchestration.keys import job_name
from dq_pipeline.project.target import Review
from dq_pipeline_tests.compose_services import ROOT, SERVICES, Services, needs_postgres

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose on the PATH")
def test_compose_accepts_the_file():
    command = ["docker-compose", "config", "--format", "json"]
    resolved = subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout
    assert set(json.loads(resolved)["services"]) == {"postgres", "code", "webserver", "daemon"}


def test_only_the_pages_are_published_and_only_on_loopback():
    published = {name: one["ports"] for name, one in SERVICES.items() if "ports" in one}
    assert list(published) == ["webserver", "review"]
    assert all(port.startswith("127.0.0.1:") for ports in published.values() for port in ports)


@needs_postgres
def test_the_review_service_keeps_its_store_in_postgres(bench, tmp_path_factory, monkeypatch):
    bench.example("orders")
    monkeypatch.setitem(SERVICES["review"]["environment"], "DQ_REVIEW_TOKEN", "a token for a test")
    with Services(tmp_path_factory.mktemp("dagster") / "home", bench.folder) as services:
        for name in ("postgres", "review"):
            services.start(name)
            services.wait_until_healthy(name)
        url = (services.home / "review.log").read_text().split("Reviewing at ")[1].split()[0]
        form = {"name": "tester", "token": "a token for a test"}
        assert (
            "Nothing is open" in requests.post(f"{url}/enter", form, headers={"origin": url}).text
        )
    assert not list(bench.folder.glob(".dq/review*"))


@needs_postgres
def test_the_services_start_one_run_for_a_tick_a_new_file_and_a_table_change(
    bench, tmp_path_factory, monkeypatch
):
    bench.example("orders")
    delivery = bench.folder / "pipelines" / "incoming" / "orders.csv"
    orders = delivery.read_bytes()
    delivery.unlink()
    bench.create_table("src", {"a": "integer"}, [(1,)])
    for name, schedule in (("watched", "on_change"), ("timed", "* * * * *")):
        settings = {"name": name, "schema": name, "schedule": schedule, "checks": ["row_count"]}
        bench.write(f"{name}.yaml", json.dumps(settings | {"source": {"table": "main.src"}}))

    with Services(tmp_path_factory.mktemp("dagster") / "home", bench.folder) as services:
        for name in ("postgres", "code", "webserver", "daemon"):
            services.start(name)
            services.wait_until_healthy(name)
        for key, value in services.environment("daemon").items() - os.environ.items():
            monkeypatch.setenv(key, value)
        instance = services.enter_context(dg.DagsterInstance.get())
        assert type(instance.run_storage).__name__ == "PostgresRunStorage"

        def runs(pipeline):
            return instance.get_runs(dg.RunsFilter(job_name=job_name(pipeline)))

        def finished(pipeline):
            return sum(run.is_finished for run in runs(pipeline))

        def ticks(name):
            """The finished ones, latest first."""
            states = (one for one in instance.all_instigator_state() if one.name == name)
            return [
                tick
                for state in states
                for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)
                if tick.status.value != "STARTED"
            ]

        def saw_no_change(name):
            latest = ticks(name)[0].tick_data
            return latest.skip_reason == "The source has not changed."

        services.wait_until(lambda: ticks("orders_on_change") and runs("watched"))
        bench.write("incoming/orders.csv", orders)
        bench.sql("INSERT INTO src VALUES (2)")
        services.wait_until(lambda: finished("orders") and finished("watched") > 1)
        services.wait_until(lambda: finished("timed"))
        for sensor in ("orders_on_change", "watched_on_change"):
            services.wait_until(lambda sensor=sensor: saw_no_change(sensor))

        assert [run.is_success for run in runs("orders")] == [True]
        assert [run.is_success for run in runs("watched")] == [True, True]  # At start, and changed.
        timed = Counter(run.tags[".dagster/scheduled_execution_time"] for run in runs("timed"))
        assert set(timed.values()) == {1}
        assert all(run.is_success for run in runs("timed") if run.is_finished)
        spans = sorted((r.start_time, r.end_time) for r in instance.get_run_records() if r.end_time)
        assert all(one[1] <= following[0] for one, following in pairwise(spans))
        published = instance.get_latest_materialization_event(dg.AssetKey("judged_orders"))
        rows = published.asset_materialization.metadata["dagster/row_count"].value

    assert bench.sql("SELECT COUNT(*) FROM judged_orders") == [(rows,)]
    assert rows > 0


def test_the_services_override_none_of_the_projects_secrets(monkeypatch):
    for name in ("code", "review"):
        assert not {"PGPASSWORD", "DQ_REVIEW_TOKEN"} & SERVICES[name]["environment"].keys()
    monkeypatch.setenv("DQ_REVIEW_STORE", "postgresql://dagster@postgres/dagster")
    monkeypatch.setenv("DQ_REVIEW_STORE_PASSWORD", "1/@")
    assert Review().url.get_secret_value() == "postgresql://dagster:1%2F%40@postgres/dagster"
