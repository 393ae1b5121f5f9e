"""Anomaly limits on every engine."""

from datetime import datetime, timedelta


def test_periods_come_from_the_data_and_runs_from_the_history(bench):
    # 23:30 in São Paulo is already the next day in UTC.
    evenings = [datetime(2026, 1, 15, 2, 30) - timedelta(days=back) for back in range(20)]
    rows = [(at, shop) for at in evenings for shop in ("open", None) for _ in range(12)]
    rows += [(at, "shut") for at in evenings[1:] for _ in range(12)]
    rows += [(datetime(2026, 1, 15, 11, 10), "new")]
    bench.pipeline(
        """
        timezone: America/Sao_Paulo
        window: {time: at, last: 1h}
        checks:
          - row_count: {name: daily, per: day, time: at, by: shop, fail: anomaly}
          - row_count: {name: hourly, per: hour, time: at, warn: {anomaly: high}}
          - row_count: {name: weekly, per: week, time: at, where: shop = 'open', warn: {below: 85}}
          - row_count: {warn: anomaly}
        """,
        source="{table: src}",
    )
    bench.create_table("src", {"at": "timestamp", "shop": "text"}, rows)
    bench.run()
    found = bench.checks("--at", "2026-01-15T12:00Z")
    del found["source_readable"]
    assert {name: (one["status"], one["value"]) for name, one in found.items()} == {
        ("daily", "open"): ("pass", 12),
        ("daily", "NULL"): ("pass", 12),
        ("daily", "shut"): ("fail", 0),
        "hourly": ("pass", 1),
        "weekly": ("warn", 84),
        "row_count": ("skipped", 1),
    }
