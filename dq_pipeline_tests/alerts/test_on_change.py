"""A pipeline that runs on change is never overdue, so its sensor must not hide a fault."""

from datetime import date

import dagster as dg
import pytest

from dq_pipeline import load_definitions
from dq_pipeline_tests.alerts.watched import PASS, RULES

MONTHLY = "partitions: {every: month, start: 2026-03-01, time: at}"


def sensing(watched):
    """Gives a function for one tick, which runs what the sensor asks for and counts the runs."""
    definitions, cursors = load_definitions(watched.bench.folder), [None]
    sensor = definitions.resolve_sensor_def("t_on_change")

    def tick():
        context = dg.build_sensor_context(watched.instance, cursors[-1], definitions=definitions)
        result = sensor.evaluate_tick(context)
        cursors.append(result.cursor)
        for request in result.run_requests:
            watched.run(partition_key=request.partition_key, tags=request.tags)
        watched.tick()
        return len(result.run_requests)

    return tick


@pytest.mark.parametrize("settings", ["", MONTHLY], ids=["whole", "partitioned"])
def test_a_source_that_cannot_be_read_alerts_until_it_is_back(watched, hook, settings):
    bench = watched.bench
    bench.pipeline(f"schedule: on_change\nchecks: [row_count]\n{settings}", source="{table: src}")
    bench.create_table("src", {"at": "date"}, [(date(2026, 3, 2),)])
    tick = sensing(watched)
    assert (tick(), hook.changes) == (1, [])
    bench.sql("ALTER TABLE src RENAME TO away")
    assert (tick(), tick(), hook.changes) == (1, 0, ["opened"])
    bench.sql("ALTER TABLE away RENAME TO src")
    assert (tick(), hook.changes) == (1, ["opened", "resolved"])


def test_a_file_that_arrives_during_a_typo_is_loaded_once_that_is_mended(watched):
    tick = sensing(watched)
    tick()
    watched.bench.pipeline(RULES.replace("not_null", "not_nul"))
    watched.bench.write("in/b.csv", PASS + "3,z\n")
    assert tick() == 0
    watched.bench.pipeline(RULES)
    assert tick() == 1
    assert (3,) in watched.bench.sql("SELECT CAST(id AS INTEGER) FROM judged_t")
