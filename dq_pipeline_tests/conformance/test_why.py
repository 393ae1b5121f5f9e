"""`dq why`, and the cause that a run adds to a finding, on every engine."""

import json
from random import Random

import pytest

from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow


def orders(seed, count, is_broken):
    chance, lines = Random(seed), ["customer,channel,version,amount,sold_on"]
    for at in range(count):
        channel, version = chance.choice(["app", "web", "o'shop"]), chance.choice([51, 52, 53])
        amount, day = chance.randrange(1_000) / 4, f"2026-03-{chance.randint(10, 28)}"
        customer = "" if is_broken(channel, version, amount) else f"c{at}"
        lines.append(f"{customer},{channel},{version},{amount},{day}")
    return "\n".join(lines)


COLUMNS = "version: {type: integer}, amount: {type: float}, sold_on: {type: date}"


@pytest.mark.parametrize("sample", [4_000, 150])
def test_a_new_files_failures_are_set_against_the_earlier_files(bench, monkeypatch, sample):
    monkeypatch.setattr("dq_pipeline.why.contrast.SAMPLE", sample)
    bench.pipeline(f"columns: {{customer: {{checks: [not_null]}}, {COLUMNS}}}")
    bench.write("in/a.csv", orders(0, 300, lambda *_: False))
    bench.write("in/b.csv", orders(1, 600, lambda c, _, amount: c == "o'shop" and amount > 150))
    status, message = finding(bench.run(), "customer_not_null")
    assert status == "fail"
    assert "Mostly where channel = o'shop and amount from 15" in message

    [found] = json.loads(bench.dq("why", "t", "customer_not_null", "--json").stdout)
    [(failing,)] = bench.sql("SELECT COUNT(*) FROM t WHERE customer IS NULL")
    assert 150 < found["segment"]["amount"]["from"] < 155
    assert (found["rows"], found["failing_rows"], found["explains"]) == (failing, failing, 1)
    assert (found["rows_before"] > 20, found["failing_rows_before"]) == (True, 0)


def test_a_segment_with_under_half_of_the_failures_is_not_called_most_of_them(bench):
    bench.pipeline("columns: {customer: {checks: [not_null]}}")
    rows = (f"{'' if n % 50 < 1 or n % 7 == 0 else n},s{n % 50}" for n in range(2_000))
    bench.write("in/a.csv", "\n".join(["customer,shop", *rows]))
    _, message = finding(bench.run(), "customer_not_null")
    assert "Partly where shop = s0: 40 of 40 rows fail" in message


def test_failures_that_every_file_has_are_not_blamed_on_the_latest(bench):
    bench.pipeline("columns: {at: {type: integer}, size: {type: integer, checks: [non_negative]}}")
    for file in range(3):
        numbers = range(400 * file, 400 * file + 400)
        rows = (f"{n},{n % 2 == 0},{-1 if n % 10 == 2 else 1}" for n in numbers)
        bench.write(f"in/{file}.csv", "\n".join(["at,is_gift,size", *rows]))
    [found] = (check for check in bench.run().checks if check.check == "size_non_negative")
    assert "Mostly where is_gift = True:" in found.description
