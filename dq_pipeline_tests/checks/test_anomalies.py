"""Anomaly limits: what they flag, what they learn, and what they show."""

import random
from base64 import b64decode
from datetime import datetime, timedelta
from xml.etree import ElementTree

import pytest

from dq_pipeline.checks.anomaly import Point
from dq_pipeline.checks.limits import Anomaly
from dq_pipeline.checks.series import Series, edges
from dq_pipeline.report.charts import bar_chart
from dq_pipeline.run import stages
from dq_pipeline.run.session import writing

MONDAY = datetime(2026, 1, 5)
DAY, HOUR = timedelta(days=1), timedelta(hours=1)
SHAPES = {
    "flat": lambda day: 1000,
    "trend": lambda day: 500 + 30 * day,
    "growth": lambda day: 500 * 1.03**day,
    "closed at weekends": lambda day: (1000 + 10 * day) * (day % 7 < 5),
    "quiet weekends": lambda day: 1000 if day % 7 < 5 else 200,
}


def flagged(values, since=0, step=DAY, level="medium"):
    points = [Point(MONDAY + at * step, float(round(value))) for at, value in enumerate(values)]
    limit = Anomaly(anomaly=level)
    tested = range(since, len(points))
    return [at for at in tested if Series(points[: at + 1], counts=True).judge(limit)[0]]


def noisy(shape, length):
    noise = random.Random(1)
    return [shape(at) * noise.gauss(1, 0.03) for at in range(length)]


def svg(markdown):
    return ElementTree.fromstring(b64decode(markdown.split("base64,")[1].rstrip(")")))


@pytest.mark.parametrize("shape", SHAPES)
def test_incidents_are_flagged_and_do_not_hide_the_next(shape):
    values = noisy(SHAPES[shape], 60)
    for day, factor in {36: 5, 37: 5, 43: 0, 50: 0.6}.items():
        values[day] *= factor
    assert flagged(values, 14) == [36, 37, 43, 50]


@pytest.mark.parametrize("shape", ["flat", "closed at weekends", "quiet weekends"])
def test_a_lasting_shift_becomes_normal_within_two_weeks(shape):
    found = flagged(noisy(lambda day: SHAPES[shape](day) * (2 if day >= 35 else 1), 80), 30)
    assert found[0] == 35
    assert found[-1] < 35 + 14


def test_small_counts_may_vary_by_chance():
    chance = random.Random(1)
    values = [sum(chance.random() < 0.02 for _ in range(100)) for _ in range(60)]
    assert flagged([*values, 20]) == [60]


def test_a_growing_total_is_judged_by_its_steps():
    steps = noisy(lambda day: 1000 * (day % 7 < 5), 44)
    totals = [1e6 + sum(steps[: day + 1]) for day in range(44)]
    assert flagged([*totals, totals[-1]], 21) == [44]


def test_a_night_time_count_is_unusual_at_noon():
    values = noisy(lambda hour: 900 if 8 <= hour % 24 < 20 else 50, 24 * 9 + 12)
    assert flagged([*values, 50], 24 * 9, HOUR) == [len(values)]


def test_sensitivity_sets_the_width():
    values = noisy(SHAPES["flat"], 40)
    counts = [
        sum(bool(flagged([*values, last], 40, level=level)) for last in range(1000, 1300, 10))
        for level in ("low", "medium", "high")
    ]
    assert counts[0] < counts[1] < counts[2]


def test_a_day_follows_the_clock_when_it_changes():
    *_, start, end = edges("day", datetime(2026, 3, 30, 12), "Europe/Berlin")
    assert (start, end) == (datetime(2026, 3, 28, 23), datetime(2026, 3, 29, 22))


def recorded(bench, counts, step):
    """The status of each of a row of runs."""
    bench.pipeline("checks: [row_count: {warn: anomaly}]", source="{table: src}")
    project, statuses = bench.project, []
    [pipeline] = project.select([])
    [(stage, checks)] = [
        (stage, [check])
        for stage, checks in pipeline.checks_by_stage.items()
        for check in checks
        if check.name == "row_count"
    ]
    for at, count in enumerate(counts):
        bench.create_table("src", {"n": "integer"}, [(n,) for n in range(count)])
        with writing(project, pipeline, MONDAY + at * step) as session:
            [result] = stages.check(session, stage, checks).results
        statuses.append(result.status)
    return statuses


def test_a_short_history_is_skipped_however_often_it_was_run(bench):
    assert set(recorded(bench, [100, 101, *[99] * 8, 125], HOUR)) == {"skipped"}


def test_a_jump_stays_flagged_when_run_again(bench):
    statuses = recorded(bench, [100, 101, 99] * 3 + [125] * 9, timedelta(minutes=1))
    assert statuses[7:] == ["pass"] * 2 + ["warn"] * 9
    assert bench.checks("--at", "2026-01-05T01:00Z")["row_count"]["status"] == "warn"
    assert bench.checks("--at", "2026-01-05T00:02Z")["row_count"]["status"] == "skipped"


def test_days_without_change_leave_room_for_a_small_one(bench):
    assert recorded(bench, [500] * 9 + [510, 100], DAY)[-2:] == ["pass", "warn"]


def test_a_passing_check_shows_its_chart(bench):
    today = datetime.now()
    rows = [(today - back * DAY,) for back in range(-2, 20) for _ in range(6)]
    bench.pipeline(
        "checks: [row_count: {per: day, time: at, warn: anomaly}]", source="{table: src}"
    )
    bench.create_table("src", {"at": "timestamp"}, rows)
    [check] = [one for one in bench.shown().checks if one.check_name == "row_count"]
    assert check.passed
    assert check.metadata["expected_from"].value < 6 < check.metadata["expected_to"].value
    assert svg(check.metadata["history"].value).find("{*}polyline") is not None


def test_labels_stay_text_in_a_chart():
    chart = svg(bar_chart("a](b)", ["<b>&\x00"], [3]).markdown())
    assert [text.text for text in chart.findall("{*}text")] == ["a](b)", "<b>&", "3"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("{warn: anomally}", "`anomaly`"),
        ("{warn: {anomaly: extreme}}", "medium"),
        ("{per: day}", "go together"),
    ],
)
def test_mistakes_are_explained(bench, options, said):
    bench.pipeline(f"checks: [row_count: {options}]", source="{table: src}")
    result = bench.dq("check")
    assert result.exit_code == 2
    assert said in result.output
