"""The sensors example, whose faults are known, on every engine."""

import csv
import io
import json
from datetime import datetime

import pytest

from dq_pipeline.project.scaffold import write_project

AT = ("--at", "2026-01-15T12:00Z")
FAULTY_READINGS = {
    "temperature_c_not_null": ["1016"],
    "reading_ts_not_future": ["1020"],
    "payload_valid_json": ["1019"],
    "status_code_accepted_values": ["1018"],
    "battery_pct_non_negative": ["1018"],
    "battery_known_when_ok": [],
    "reading_id_unique": ["1015", "1015"],
    "device_id_references": ["1017"],
}


def test_every_planted_fault_is_found_and_named(bench):
    (bench.folder / "dq.yaml").unlink()
    write_project(bench.folder, "sensors", now=datetime(2026, 1, 15, 12))
    bench.target()
    bench.run("devices")
    bench.run("readings")

    def failing(pipeline, check, column):
        shown = bench.dq("rows", pipeline, check, *AT).stdout
        return [row[column] for row in csv.DictReader(io.StringIO(shown))]

    found = bench.checks("readings", *AT)
    for check, ids in FAULTY_READINGS.items():
        assert failing("readings", check, "reading_id") == ids
        assert (found[check]["value"], found[check]["failing_rows"]) == (len(set(ids)), len(ids))
    measures = {
        "row_count": 21,
        "reading_id_distinct_count": 20,
        "temperature_c_avg": pytest.approx(6.235),
        "temperature_c_median": pytest.approx(4.2),
        "temperature_c_stddev": pytest.approx(5.836, abs=5e-4),
        "reading_ts_freshness": 1200,
    }
    assert {name: found[name]["value"] for name in measures} == measures
    humidity = [one for one in found.values() if one["check"] == "humidity_pct_not_null"]
    assert [one["status"] for one in humidity] == ["pass"] * 6
    assert "1 of 21 rows (4.8%)" in bench.dq("check", "readings", *AT).stdout
    devices = json.loads(bench.dq("check", "devices", "--json", *AT).stdout)
    assert [one["value"] for one in devices if one["check"] == "label_trimmed"] == [1]
    assert failing("devices", "label_trimmed", "device_id") == ["DEV-1003"]
