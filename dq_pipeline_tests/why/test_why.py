import json
from datetime import date, timedelta
from random import Random

import pandas as pd
import pytest

from benchmarks.why import first_segment, planted
from dq_pipeline import check
from dq_pipeline_tests.conformance.test_why import COLUMNS, orders
from dq_pipeline_tests.workbench import finding

DAILY = 'partitions: {every: day, start: 2026-03-02, file_name: "%Y-%m-%d.csv"}\n'


def new_app(channel, version, _):
    return (channel, version) == ("app", 52)


def why(bench, name, *options):
    return json.loads(bench.dq("why", "t", name, *options, "--json").stdout)


def test_a_partitions_cause_shows_by_itself_and_never_names_a_sensitive_column(bench):
    rules = f"{DAILY}columns: {{customer: {{checks: [not_null]}}, {COLUMNS}"
    bench.pipeline(rules + "}")
    bench.write("in/2026-03-02.csv", orders(0, 200, lambda *_: False))
    bench.write("in/2026-03-03.csv", orders(1, 300, new_app))
    days = ("--partition", "2026-03-02..2026-03-03")
    cause = "channel = app and version = 52"
    assert cause in bench.dq("run", *days).stdout
    [found] = why(bench, "customer_not_null", *days)
    assert (found["segment"], found["failing_rows_before"]) == (
        {"channel": "app", "version": 52},
        0,
    )
    page = bench.folder / "report.html"

    def shown():
        bench.dq("report", "--out", str(page))
        return page.read_text(), bench.dq("status").stdout

    assert all(cause in text for text in shown())
    assert "Missing values in customer" in page.read_text()
    bench.pipeline(rules + ", channel: {sensitive: true}}")
    assert not any("= app" in text for text in shown())
    assert [one["segment"] for one in why(bench, "customer_not_null", *days)] == [{"version": 52}]


def test_failures_at_random_get_no_segment_and_a_planted_cause_comes_first():
    assert sum(bool(first_segment(planted(seed, 0)[0])) for seed in range(20)) <= 1
    for seed in range(10):
        frame, cause = planted(seed, 1 + seed % 2)
        assert first_segment(frame) == cause


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("row_count", lambda rows: rows[rows.shop != "Lima"]),
        ("price_sum", lambda rows: rows.assign(price=rows.price.mask(rows.shop == "Lima", 0))),
        ("price_avg", lambda rows: rows.assign(price=rows.price.mask(rows.shop == "Lima", 900))),
    ],
)
def test_a_measures_change_is_traced_to_its_segment(name, changed):
    def sales(seed):
        chance = Random(seed)
        shops = chance.choices(["Lima", "Quito", "Cusco", "Sucre"], k=800)
        prices = [chance.randint(5, 15) for _ in shops]
        return pd.DataFrame({"shop": shops, "till": chance.choices("ab", k=800), "price": prices})

    rules = {"columns": {"price": {"checks": ["sum", "avg"]}}, "checks": ["row_count"]}
    [found] = check(changed(sales(1)), rules).why(name, before=sales(0))
    assert (found["segment"], found["explains"]) == ({"shop": "Lima"}, pytest.approx(1, abs=0.2))
    assert check(sales(1), rules).why(name, before=sales(0)) == []


def test_a_group_that_vanishes_warns_until_accepted_but_not_one_closed_on_sundays(bench):
    bench.pipeline(f"{DAILY}checks: [row_count: {{by: shop, fail: {{below: 1}}, block: true}}]")
    days = [date(2026, 3, 2) + timedelta(n) for n in range(18)]
    for at, day in enumerate(days):
        shops = ["Quito", *(["Cusco"] * (day.weekday() < 6)), *(["Lima"] * (at < 15))]
        bench.write(f"in/{day}.csv", "shop,day\n" + "".join(f"{shop},{day}\n" for shop in shops))

    def warnings(first, last):
        assert bench.dq("run", "--partition", f"{days[first]}..{days[last]}").exit_code == 0
        warned = "SELECT partition, group_value FROM quality_results WHERE status <> 'pass'"
        return sorted(bench.sql(f"{warned} AND check_name = 'row_count'"))

    assert warnings(0, 14) == []
    assert warnings(15, 15) == [("2026-03-17", "Lima")]
    assert warnings(16, 16)[1:] == [("2026-03-18", "Lima")]
    assert "Lima: it has no rows" in bench.dq("status").stdout
    assert "Lima is gone" in bench.dq("accept", "t").stdout
    assert warnings(17, 17)[2:] == []


def test_new_and_respelt_values_are_named(bench):
    drift = "drift: {per: delivery, warn: {above: 0.2}}"
    bench.pipeline(
        f"columns: {{land: {{checks: [{drift}, accepted_values: {{values: [Iran, Peru]}}]}}}}"
    )
    bench.write("in/a.csv", "land\n" + "Iran\nPeru\n" * 100)
    bench.write("in/b.csv", "land\n" + "Iran (Islamic Republic of)\nPeru\n" * 100)
    report = bench.run()
    new = "'Iran (Islamic Republic of)' "
    assert f"New: {new}(50%, perhaps 'Iran'). Gone: 'Iran'" in finding(report, "land_drift")[1]
    assert f"{new}(100, perhaps 'Iran')" in finding(report, "land_accepted_values")[1]


def test_a_renamed_header_is_one_entry_with_the_line_that_mends_it(bench):
    bench.pipeline("columns: {customer: {checks: [not_null, not_blank]}}", "id,customer\n1,a\n")
    bench.write("in/b.csv", "id,client\n2,b\n")
    bench.dq("run")
    [entry] = [line for line in bench.dq("status").stdout.splitlines() if "not_null" in line]
    assert 'add `also_named: ["client"]`' in entry and "customer_not_blank" in entry


def test_a_mean_that_has_been_zero_is_not_taken_for_a_whole_number(bench):
    bench.pipeline(
        "columns: {late: {type: integer, checks: [avg: {per: delivery, warn: anomaly}]}}"
    )
    for day in range(10):
        bench.write(f"in/{day}.csv", f"day,late\n{day},{int(day == 9)}\n")
    assert finding(bench.run(), "late_avg")[0] == "warn"


@pytest.mark.parametrize(("values", "shown"), [(4, None), (5, 5_000)])
def test_a_sum_of_a_few_sensitive_cells_is_not_shown(bench, values, shown):
    rows = "".join(f"{at},{1000 if at < values else ''}\n" for at in range(9))
    bench.pipeline(
        "columns: {pay: {type: integer, sensitive: true, checks: [sum]}}", f"id,pay\n{rows}"
    )
    bench.run()
    assert bench.sql("SELECT value FROM quality_results WHERE check_name = 'pay_sum'") == [(shown,)]


def test_empty_periods_at_the_start_of_a_window_count_as_history(bench):
    today = date.today()
    days = [today - timedelta(400), *(today - timedelta(n) for n in (1, 2, 3))]
    rules = "checks: [row_count: {per: day, time: at, warn: anomaly}]\nwindow: {time: at, last: 2d}"
    rows = "".join(f"{n},{day} 12:00:00\n" for day in days for n in range(50))
    bench.pipeline(f"columns: {{at: {{type: timestamp}}}}\n{rules}", f"n,at\n{rows}")
    assert finding(bench.run(), "row_count")[0] == "warn"
