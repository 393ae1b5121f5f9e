"""The flights example, on DuckDB."""

import csv
import json

import pytest

from dq_pipeline_tests.workbench import Workbench

OLD_HEADERS = {
    "Reporting_Airline": "UniqueCarrier",
    "DOT_ID_Reporting_Airline": "AirlineID",
    "IATA_CODE_Reporting_Airline": "Carrier",
    "Tail_Number": "TailNum",
    "Flight_Number_Reporting_Airline": "FlightNum",
}


def test_bad_flights_are_held_and_good_ones_under_either_header_reach_the_views(tmp_path):
    bench = Workbench(tmp_path)
    bench.example("flights")
    with (tmp_path / "pipelines/incoming/ontime_2025-01.csv").open(newline="") as file:
        good = next(csv.DictReader(file))
    assert len(good) == 109 + 1  # The trailing comma.
    good |= {"FlightDate": "2016-11-05", "Reporting_Airline": "OLD", "ArrDelay": ""}
    edges = [
        {"CRSDepTime": "2400", "CRSElapsedTime": "1440.00", "ArrDelay": "14.00"},
        {"ArrDelay": "15.00", "SecurityDelay": "100000.00"},
        {"Cancelled": "1.00", "CRSElapsedTime": "-5.00", "AirTime": "", "DepTime": ""},
        {"Diverted": "1.00", "ActualElapsedTime": "", "AirTime": "", "ArrTime": ""},
    ]
    lines = [[OLD_HEADERS.get(name, name) for name in good]]
    lines += [(good | edge).values() for edge in edges]
    text = "".join(",".join(f'"{cell}"' for cell in line) + "\n" for line in lines)
    bench.write("incoming/old.csv", text)

    bench.run()

    assert bench.sql("SELECT COUNT(*), COUNT(Tail_Number) FROM judged_flights") == [(234, 234)]
    held = bench.sql("SELECT _reasons FROM quarantine ORDER BY _file, _line")
    assert [sorted(json.loads(reasons)) for (reasons,) in held] == [
        ["flightdate_not_null"],
        ["reporting_airline_not_null"],
        ["origin_pattern"],
        ["dest_pattern"],
        ["crsdeptime_pattern"],
        ["crselapsedtime_range"],
        ["durations_positive"],
        ["not_cancelled_and_diverted"],
        ["weatherdelay_non_negative"],
        ["arrtime_pattern", "dest_not_null", "distance_range"],
    ]
    assert bench.sql("SELECT * FROM on_time_by_airline WHERE airline = 'OLD'") == [("OLD", 4, 0.25)]
    months = bench.sql("SELECT * FROM monthly_trend ORDER BY 1, 2")
    assert [month[:3] for month in months[1:]] == [(2025, 1, 77), (2025, 2, 76), (2025, 3, 77)]
    assert months[0] == pytest.approx((2016, 11, 4, 0.25, 14.5, 1))
    causes = dict(bench.sql("SELECT * FROM delay_causes"))
    assert len(causes) == 5
    assert max(causes, key=causes.get) == "security"
