"""Deliveries that come twice or out of order, and a raw table or ledger that has lost rows."""

import pytest

from dq_pipeline_tests import faults
from dq_pipeline_tests.conformance.test_decisions import decide
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow


def ids(*values):
    return "id\n" + "".join(f"{value}\n" for value in values)


def published(bench):
    return sorted(int(value) for (value,) in bench.sql("SELECT id FROM judged_t"))


def test_content_counts_while_any_file_holds_it(bench):
    bench.pipeline()
    for day in (1, 2, 3):
        for name in (f"2025-01-0{day}.csv", "latest.csv"):
            bench.write(f"in/{name}", ids(day))
        assert bench.run().facts["superseded"] == 0
        assert published(bench) == list(range(1, day + 1))


def test_snapshots_are_in_the_order_of_their_numbers_and_a_late_one_warns(bench):
    bench.pipeline(source='{files: "in/*", mode: snapshot}')
    for number in (9, 10):
        bench.write(f"in/export_{number}.csv", ids(number))
        assert finding(bench.run(), "snapshot_counts")[0] == "pass"
    bench.write("in/export_8.csv", ids(8))
    for _ in range(2):
        status, message = finding(bench.run(), "snapshot_counts")
        assert (status, message.split(" was superseded")[0]) == ("warn", "in/export_8.csv")
    assert published(bench) == [10]


@pytest.mark.parametrize("damage", ["DROP TABLE raw_t", "DELETE FROM raw_t WHERE id = '2'"])
def test_rows_that_raw_has_lost_are_read_again(bench, damage):
    bench.pipeline("", ids(1, 2, 3))
    bench.run()
    before = set(bench.sql("SELECT * FROM raw_t"))
    bench.sql(damage)
    bench.write("in/b.csv", ids(4))
    assert bench.run().as_json()["loaded"] == 4
    assert published(bench) == [1, 2, 3, 4]
    assert before < set(bench.sql("SELECT * FROM raw_t"))


def test_rows_that_are_gone_for_good_are_refused_until_accepted(bench):
    bench.pipeline("", ids(1, 2, 3))
    bench.run()
    (bench.folder / "pipelines/in/a.csv").unlink()
    bench.sql("DROP TABLE raw_t")
    bench.write("in/b.csv", ids(4))
    assert "raw_t has 3 rows too few of in/a.csv" in bench.attempt().errors[0]
    assert published(bench) == [1, 2, 3]
    assert "3 rows of in/a.csv are gone" in bench.dq("accept", "t").stdout
    message = finding(bench.run(), "row_balance")[1]
    assert message.startswith("4 loaded = 1 published") and message.endswith("+ 3 erased")
    bench.write("in/a.csv", ids(1, 2, 3))
    assert bench.run().as_json()["erased"] == 0
    assert published(bench) == [1, 2, 3, 4]


@pytest.mark.parametrize("damage", ["DROP TABLE loads", "DELETE FROM loads WHERE position = 1"])
def test_a_damaged_record_of_loads_is_refused_until_accepted(bench, damage):
    bench.pipeline("", ids(1, 2))
    bench.write("in/b.csv", ids(3))
    bench.run()
    (bench.folder / "pipelines/in/a.csv").unlink()
    bench.sql(damage)
    for _ in range(2):
        assert "main.loads was dropped or has lost rows" in bench.attempt().errors[0]
    assert "`loads` is written again" in bench.dq("accept", "t").stdout
    assert bench.run().facts["superseded"] == 0
    assert published(bench) == [1, 2, 3]


def test_dropped_decisions_are_refused_until_accepted(bench):
    bench.pipeline("columns: {colour: {values: [red], fill: {from: note}}}", "colour,note\n,sky\n")
    decide(bench, ("sky", "correct", "red"))
    bench.run()
    bench.sql("DROP TABLE decisions")
    assert "main.decisions was dropped" in bench.attempt().errors[0]
    assert bench.sql("SELECT colour FROM judged_t") == [("red",)]
    bench.dq("accept", "t")
    assert bench.run().facts["in_review"] == 1


def test_rows_of_a_load_that_was_cut_off_and_then_replaced_are_accounted_for(bench):
    bench.warehouse["retries"] = 0
    bench.target()
    bench.pipeline("", ids(1))
    bench.run()
    bench.write("in/b.csv", ids(2, 3))
    with faults.intercepting(
        bench, lambda text: "READ_PARQUET" in text, faults.drop_the_connection
    ):
        assert bench.attempt().errors
    bench.write("in/b.csv", ids(4))
    assert finding(bench.run(), "row_balance")[1].endswith("2 superseded")
    assert published(bench) == [1, 4]
    bench.write("in/c.csv", ids(2, 3))
    assert bench.run().as_json()["loaded"] == 4
    assert published(bench) == [1, 2, 3, 4]
