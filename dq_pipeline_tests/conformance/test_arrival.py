"""Where and when a row came from, in `compute`."""

from datetime import datetime, timedelta

from dq_pipeline.state.ledger import utc_now

HOUR = (utc_now() - timedelta(hours=5)).replace(minute=0, second=0, microsecond=0)


def test_compute_reads_the_file_the_line_the_arrival_and_the_partition(bench):
    local = HOUR - timedelta(hours=3)
    bench.pipeline(f"""
        timezone: America/Sao_Paulo
        partitions: {{every: hour, start: "{local}", file_name: "%Y%m%d%H.csv"}}
        columns:
          place: {{compute: "_file || ':' || CAST(_line AS TEXT)"}}
          came: {{type: timestamp, compute: _loaded_at}}
          part: {{compute: _partition}}
          hour: {{type: timestamp, compute: _partition}}
          day: {{type: date, compute: _partition}}
    """)
    bench.write(f"in/{local:%Y%m%d%H}.csv", "id\n1\n")
    bench.run()
    [(loaded_at,)] = bench.sql("SELECT _loaded_at FROM raw_t")
    assert isinstance(loaded_at, datetime)
    assert bench.published("place, came, part, hour, day") == [
        (f"in/{local:%Y%m%d%H}.csv:2", loaded_at, f"{local:%Y-%m-%d-%H:%M}", HOUR, local.date())
    ]
