"""Partitions of tables and queries, and holds, on every engine."""

from datetime import UTC, date, datetime, timedelta

from dq_pipeline_tests.workbench import finding

EVENTS = {"id": "integer", "at": "timestamp", "who": "text"}


def hours(first, count):
    return [first + timedelta(hours=n) for n in range(count)]


def test_days_of_23_and_25_hours_and_an_empty_day(bench):
    # New York's days of 1 to 3 November 2025 and of 7 to 9 March 2026, in UTC.
    times = hours(datetime(2025, 11, 1, 4), 73) + hours(datetime(2026, 3, 7, 5), 71)
    bench.create_table("events", EVENTS, [(n, at, "a") for n, at in enumerate(times)])
    settings = """
        timezone: America/New_York
        partitions: {every: day, start: 2025-11-01, time: at}
        checks: [row_count: {fail: {below: 1}, block: true}]
    """
    bench.pipeline(settings, source="{table: events}")
    report = bench.attempt(partition="2026-03-07..2026-03-10")
    counted = {c.partition: c.value for c in report.checks if c.partition}
    assert counted == {"2026-03-07": 24, "2026-03-08": 23, "2026-03-09": 24, "2026-03-10": 0}
    assert report.errors == [
        "Partition 2026-03-10 is blocked by row_count: row_count is 0; limit: below 1"
    ]
    assert bench.checks("--partition", "2025-11-02")["row_count", "2025-11-02"]["value"] == 25
    scans = [one for one in bench.statements if "events" in one.lower() and "2026-03-08 05" in one]
    assert scans
    assert all("at\" >= '2026-03-07 05:00:00'" in one.lower().replace("`", '"') for one in scans)
    bench.pipeline(settings.replace("day", "hour"), source="{table: events}")
    found = bench.checks("--partition", "2025-11-02")
    assert [one["value"] for key, one in found.items() if key[0] == "row_count"] == [1] * 25
    assert ("row_count", "2025-11-02-01:00-0500") in found


def test_late_rows_are_published_and_a_bad_version_of_a_day_is_held(bench):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    days = [today - timedelta(days=3 - n) for n in range(4)]
    rows = [(1, days[0], "a"), (2, days[2], "a"), (3, days[3], "a")]
    rows += [(4, datetime(2001, 1, 1), "a"), (5, None, "a")]
    bench.create_table("events", EVENTS, rows)
    rule = "columns: {who: {trim: true, checks: [not_null: {fail: 40%, block: true}]}}"
    bench.pipeline(rule, source="{table: events}")
    bench.run()

    def published(report):
        assert finding(report, "row_balance")[0] == "pass"
        tables = "SELECT id FROM judged_t ORDER BY 1", "SELECT id FROM quarantine ORDER BY 1"
        return [[row[0] for row in bench.sql(query)] for query in tables]

    partitions = f"partitions: {{every: day, start: {days[0]:%F}, time: at}}"
    bench.pipeline(f"{partitions}\n{rule}", source="{table: events}")
    report = bench.run(partition=f"{days[1]:%F}")  # An empty day, which leaves the others whole.
    assert published(report) == [[1, 2, 3, 4], [5]]
    assert finding(report, "no_partition")[0] == "warn"
    bench.run()
    bench.sql(f"INSERT INTO events VALUES (6, '{days[0]}', 'a'), (7, '{days[2]}', NULL)")
    report = bench.attempt()
    assert f"Partition {days[2]:%F} is blocked" in report.errors[0]
    assert published(report) == [[1, 2, 3, 4, 6], [2, 5, 7]]
    assert {key for _, key in report.verdicts} == {None, *(f"{days[n]:%F}" for n in (0, 2, 3))}
    bench.sql("UPDATE events SET who = 'b' WHERE id = 7")
    report = bench.run()
    assert (published(report), report.rebuilds) == ([[1, 2, 3, 4, 6, 7], [5]], {})
    assert report.as_json()["new_rows"] == 1
    bench.sql("ALTER TABLE events ADD COLUMN more TEXT")
    assert published(bench.run(partition=f"{days[1]:%F}")) == [[1, 2, 3, 4, 6, 7], [5]]


def test_a_query_is_read_as_a_table_is(bench):
    rows = [(1, date(2026, 3, 1), 1.5), (2, date(2026, 3, 2), None), (3, date(2026, 3, 2), 9.0)]
    bench.create_table("sales", {"id": "integer", "day": "date", "amount": "float"}, rows)
    query = (
        "WITH s AS (SELECT * FROM sales WHERE id < 3) SELECT id, day, amount * 2 AS twice FROM s"
    )
    source = f'{{query: "{query}"}}'
    partitions = "partitions: {every: day, start: 2026-03-01, time: day}"
    bench.pipeline(f"{partitions}\ncolumns: {{twice: {{checks: [sum]}}}}", source=source)
    assert bench.checks("--partition", "2026-03-01")["twice_sum", "2026-03-01"]["value"] == 3
    bench.pipeline("columns: {twice: {checks: [not_null: {quarantine: true}]}}", source=source)
    assert bench.run().as_json()["quarantined"] == 1
    assert bench.sql("SELECT id, day, twice FROM judged_t") == [(1, date(2026, 3, 1), 3.0)]


def test_a_delivery_is_held_and_released(bench):
    settings = """
        columns:
          n:
            type: integer
            checks: [drift: {per: delivery, fail: {above: 0.5}, block: true}]
          kind:
            checks: [drift: {per: delivery}, unique: {per: delivery, warn: 99}]
    """
    bench.pipeline(settings, "n,kind\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(40)))
    bench.write("in/b.csv", "n,kind\n" + "".join(f"{n},a\n" for n in range(30, 70)))
    assert bench.run().as_json()["quarantined"] == 40
    found = bench.checks()
    assert [found[name, "in/b.csv"]["value"] for name in ("n_drift", "kind_drift")] == [0.75, 0.5]
    bench.dq("accept", "t", "b.csv")
    assert bench.run().as_json()["published"] == 80


def test_monitors_share_a_schema(bench):
    rows = [
        (1.0, 2.0, "a", "a"),
        (4.0, 4.0, "a", "b"),
        (7.0, 6.0, "b", "b"),
        (None, 9.0, None, "c"),
    ]
    columns = {"guess": "float", "truth": "float", "said": "text", "meant": "text"}
    bench.create_table("scores", columns, rows)
    bench.pipeline("checks: [row_count]", source="{table: scores}")
    bench.run()
    bench.write(
        "u.yaml",
        """
        name: u
        source: {table: scores}
        columns:
          guess: {checks: [mape: {actual: truth, fail: {above: 25%}}, r_squared: {actual: truth}]}
        checks: [accuracy: {prediction: said, actual: meant}, row_count: {where: "truth > 5"}]
        """,
    )
    values = {c.check: c.value for c in bench.run("u").checks if c.passed}
    found = [round(values[name], 4) for name in ("guess_mape", "guess_r_squared", "accuracy")]
    assert found == [0.2222, 0.75, 0.6667]
    bench.run("t")
    history = (
        "SELECT pipeline, value FROM quality_results WHERE check_name = 'row_count' ORDER BY 1"
    )
    assert bench.sql(history) == [("t", 4), ("t", 4), ("u", 2)]
