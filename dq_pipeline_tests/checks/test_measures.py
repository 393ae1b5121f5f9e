"""Drift, business hours and holidays."""

import random
from base64 import b64decode
from datetime import date, datetime, timedelta

import pytest
from scipy.stats import ks_2samp

from dq_pipeline.checks.drift import Sketch, chance, distance
from dq_pipeline_tests.workbench import finding

MONDAY = datetime(2026, 3, 2)


def test_drift_compares_the_last_period_with_those_before(bench):
    pick = random.Random(0)
    rows = [
        (
            MONDAY + timedelta(days=day),
            pick.gauss(day == 9, 1),
            pick.choice("ab" if day < 9 else "ac"),
        )
        for day in range(10)
        for _ in range(1500)
    ]
    bench.create_table("events", {"at": "timestamp", "x": "float", "kind": "text"}, rows)
    settings = """
        columns:
          x:
            checks:
              - drift: {per: day, time: at, baseline: 3, fail: {above: 0.1}}
              - drift: {name: learnt, per: day, time: at, warn: anomaly}
          kind: {checks: [drift: {per: day, time: at, warn: {above: 10%}}]}
    """
    bench.pipeline(settings, source="{table: events}")
    calm, moved, empty = (bench.checks("--at", f"2026-03-{day}") for day in (11, 12, 13))
    names = ("x_drift", "learnt", "kind_drift")
    assert [calm[name]["status"] for name in names] == ["pass"] * 3
    assert [moved[name]["status"] for name in names] == ["fail", "warn", "warn"]
    assert [empty[name]["status"] for name in names] == ["skipped"] * 3
    values = [x for _, x, _ in rows]
    exact = ks_2samp(values[-1500:], values[-6000:-1500]).statistic
    assert moved["x_drift"]["value"] == pytest.approx(exact, abs=0.01)
    assert moved["kind_drift"]["value"] == pytest.approx(0.5, abs=0.03)


def test_drift_remembers_superseded_deliveries_and_draws_both_distributions(bench):
    rule = "columns: {kind: {checks: [drift: {per: delivery, warn: {above: 0.2}}]}}"
    bench.pipeline(rule, "kind\n" + "a\n" * 100)
    assert finding(bench.run(), "kind_drift")[0] == "skipped"
    bench.write("in/a.csv", "kind\n" + "a\n<b>\n" * 50)
    [found] = [check for check in bench.shown().checks if check.check_name == "kind_drift"]
    assert (found.metadata["status"].value, found.metadata["value"].value) == ("warn", 0.5)
    chart = b64decode(found.metadata["distributions"].value.partition("base64,")[2][:-1]).decode()
    assert all(text in chart for text in ("&lt;b&gt;", ">now<", ">before<", ">50<", ">100<"))
    bench.write("in/few.csv", "kind\na\na\n")
    assert "with 2 rows, chance alone" in bench.dq("run").output + bench.dq("check").output


@pytest.mark.parametrize(("kinds", "rows"), [(2, 10), (5, 30), (50, 30), (50, 400)])
def test_samples_of_one_distribution_are_seldom_further_apart_than_chance(kinds, rows):
    pick = random.Random(kinds)

    def sample(size):
        drawn = pick.choices(range(kinds), [1 / (n + 1) for n in range(kinds)], k=size)
        return Sketch(rows=size, categories={str(n): drawn.count(n) for n in set(drawn)})

    pairs = [(sample(rows), sample(1000)) for _ in range(200)]
    assert sum(distance(*pair) > chance(*pair) for pair in pairs) <= 4


def test_drift_has_to_be_told_what_to_compare(bench):
    bench.pipeline("columns: {x: {checks: [drift]}}")
    assert "say what to compare" in bench.dq("check").output


@pytest.mark.parametrize(
    ("hours", "at", "expected"),
    [
        ("true", "2026-03-08T12:00Z", 1),
        ("true", "2026-03-09T14:30Z", 2.5),  # The clocks have gone forward: it is 10:30.
        ("{holidays: [2026-03-09]}", "2026-03-10T13:30Z", 1.5),
        ("{days: [sun], from: '00:00', to: '24:00'}", "2026-03-10T00:00Z", 23),
        ("false", "2026-03-07T21:00Z", 24),
    ],
)
def test_freshness_can_count_business_hours_only(bench, hours, at, expected):
    bench.create_table(
        "events", {"at": "timestamp"}, [(datetime(2026, 3, 6, 21),)]
    )  # Friday, 16:00.
    rule = f"columns: {{at: {{checks: [freshness: {{business_hours: {hours}}}]}}}}"
    bench.pipeline(f"timezone: America/New_York\n{rule}", source="{table: events}")
    assert bench.checks("--at", at)["at_freshness"]["value"] == expected * 3600


def test_a_holiday_is_not_judged_and_teaches_nothing(bench):
    days = [date(2026, 3, 1) + timedelta(days=n) for n in range(25)]
    quiet = days[10:-1]
    rows = [(day,) for day in days for _ in range(3 if day >= quiet[0] else 100 + day.day % 3)]
    bench.create_table("events", {"day": "date"}, rows)
    listed = ", ".join(map(str, quiet))
    settings = f"""
        checks:
          - row_count: {{per: day, time: day, fail: anomaly}}
          - row_count: {{name: told, per: day, time: day, fail: {{holidays: [{listed}]}}}}
    """
    bench.pipeline(settings, source="{table: events}")
    first, after = (bench.checks("--at", f"2026-03-{day}") for day in (12, 26))
    assert (first["row_count"]["status"], first["told"]["status"]) == ("fail", "skipped")
    assert (after["row_count"]["status"], after["told"]["status"]) == ("pass", "fail")
