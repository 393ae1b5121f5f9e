"""Faults at seeded points of a run. `make stress` tries 30 of each, and `make test` two."""

import os
import random
import shutil

import pytest

from dq_pipeline_tests import faults
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow

POINTS = int(os.environ.get("DQ_FAULT_POINTS", 2))
RULES = """
key: id
dedupe: true
columns:
  id: {type: integer}
  colour:
    values: [red, blue, green]
    standardize: true
    fill: {from: note}
    checks: [not_null: {stage: judged, quarantine: true}]
"""
OLD = "id,colour,note\n1,red,\n2,,a blue one\n3,,plain\n"
NEW = {
    "b": "id,colour,note\n4,Gren,\n5,,green too\n5,,green too\nx,red,\n",
    "c": "id,colour,note\n6,,red again\n7,dark blue,\n8,,blue at last\n9,,dull\n",
}
TABLES = ("judged_t", "quarantine", "duplicates", "changes", "ai_fills", "review_queue", "t")


def ready(bench):
    """One table has been published, and two more files have arrived."""
    bench.warehouse["retries"] = 0
    bench.target(filler={"type": "scripted"}, judge={"type": "scripted", "model": "judge"})
    bench.pipeline(RULES, OLD)
    bench.run()
    for name, csv in NEW.items():
        bench.write(f"in/{name}.csv", csv)
    return bench


def contents(bench, table):
    return sorted(bench.sql(f"SELECT * FROM {table}"), key=repr)


def result(bench):
    counts = (
        bench.sql(f"SELECT COUNT(*) FROM {t}") for t in ("raw_t", "dq_answers", "dq_verdicts")
    )
    return [*(contents(bench, table) for table in TABLES), *counts]


def stored_answers(bench):
    return sum(len(contents(bench, table)) for table in ("dq_answers", "dq_verdicts"))


def sweep(fresh, disturb, seed, points):
    """`fresh` gives a workbench that is ready; `disturb(bench, at)` runs it into the fault."""
    calm = fresh()
    old = contents(calm, "judged_t")
    with faults.intercepting(calm) as statements:
        assert not calm.run().rebuilds
    expected, answers, chance = result(calm), stored_answers(calm), random.Random(seed)
    writes = [
        at for at, text in enumerate(statements) if not text.startswith(("SELECT", "DESC", "SHOW"))
    ]
    assert old != expected[0]
    for part in range(points):
        at = writes[int((part + chance.random()) * len(writes) / points)]
        where, bench = f"at statement {at}: {statements[at][:200]}", fresh()
        disturb(bench, at)
        assert contents(bench, "judged_t") in (old, expected[0]), where
        unanswered = answers - stored_answers(bench)
        assert bench.run().as_json()["model_calls"] == unanswered, where
        assert result(bench) == expected, where


@pytest.fixture
def copies(bench, tmp_path_factory):
    ready(bench)

    def fresh():
        folder = shutil.copytree(bench.folder, tmp_path_factory.mktemp("copy") / "project")
        return Workbench.existing(folder, bench.warehouse)

    return fresh


def test_a_run_that_is_killed(copies):
    def killed(bench, at):
        assert faults.run_apart(bench, at, faults.kill) is None

    sweep(copies, killed, "kill", POINTS)


def test_a_disk_that_fills_up(copies):
    def starved(bench, at):
        [error] = faults.run_apart(bench, at, faults.fill_the_disk)
        assert "Stack Trace" not in error

    sweep(copies, starved, "disk", POINTS)


def dropped(bench, at):
    with faults.intercepting(bench, at, faults.drop_the_connection):
        assert bench.attempt().errors == ["connection reset by peer"]


def test_a_connection_that_drops(copies):
    sweep(copies, dropped, "drop", POINTS)


def terminated(execute, warehouse):
    """A real fault: the server ends the session."""
    warehouse.execute("SELECT PG_TERMINATE_BACKEND(PG_BACKEND_PID())")


@pytest.mark.parametrize("fault", ["kill", "drop", "terminate"])
def test_faults_on_postgresql(engines, tmp_path_factory, fault):
    def fresh():
        folder = tmp_path_factory.mktemp("postgres")
        return ready(Workbench(folder, engines("postgres").settings(folder.name)))

    def disturb(bench, at):
        if fault == "kill":
            assert faults.run_apart(bench, at, faults.kill) is None
        elif fault == "drop":
            dropped(bench, at)
        else:
            with faults.intercepting(bench, at, terminated):
                [error] = bench.attempt().errors
            assert "terminating connection" in error

    sweep(fresh, disturb, fault, max(2, POINTS // 2))


def test_a_connection_that_drops_where_tables_are_refilled_in_place(engines, tmp_path_factory):
    def fresh():
        folder = tmp_path_factory.mktemp("cloud")
        return ready(Workbench(folder, engines("snowflake").settings(folder.name)))

    sweep(fresh, dropped, "cloud", max(1, POINTS // 3))
