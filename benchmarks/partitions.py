"""What one changed partition costs in a table of few and of many.

    python benchmarks/partitions.py [--days 30 365] [--rows 10000]

Each contender is a process of its own, on a copy of the same warehouse, and the best of three
counts. The baseline is the same pipeline over the same table, without `partitions`.
"""

import argparse
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from incremental import PROJECT, contest
from load import DQ, measure

PIPELINE = """
name: orders
source: {table: source_orders}
columns:
  id: {checks: [unique]}
  city:
    values: [Campinas, Santos, Curitiba]
    checks: [accepted_values, not_null: {block: true}]
  amount: {checks: [non_negative: {quarantine: true}, avg]}
checks:
  - row_count: {fail: {below: 1}}
"""


def one_day(days: int, rows: int, *, partitioned: bool) -> tuple[float, float]:
    """Seconds of CPU, for the first run and for the changed day."""
    start = datetime.now(UTC).date() - timedelta(days=days)
    day = start + timedelta(days=days // 2)
    with TemporaryDirectory(prefix="dq-benchmark-") as name:
        folder = Path(name, "project")
        (folder / "pipelines").mkdir(parents=True)
        (folder / "dq.yaml").write_text(PROJECT)
        partitions = f"partitions: {{every: day, start: {start}, time: placed}}" * partitioned
        (folder / "pipelines/orders.yaml").write_text(PIPELINE + partitions)
        with duckdb.connect(folder / "warehouse.duckdb") as database:
            database.execute(
                f"""CREATE TABLE source_orders AS SELECT n AS id,
                  ['Campinas', 'santos', 'Curitiba'][1 + n % 3] AS city, n % 9973 * 0.25 AS amount,
                  TIMESTAMP '{start}' + TO_SECONDS(n * 86400 // {rows}) AS placed
                FROM range({days * rows}) AS numbers(n)"""
            )
        run = DQ, "run", "--project", folder
        kind = "with partitions" if partitioned else "without"
        first = measure(*run)
        print(f"{days} days of {rows:,} rows, {kind}\n  first run  {first}", flush=True)
        with duckdb.connect(folder / "warehouse.duckdb") as database:
            database.execute(f"UPDATE source_orders SET amount = 7 WHERE placed::DATE = '{day}'")
        chosen = ("--partition", str(day)) if partitioned else ()
        cost = contest(
            "one day changed", folder, ["warehouse.duckdb", ".dq"], lambda: None, *run, *chosen
        )
        with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as database:
            totals = "SELECT COUNT(*), SUM(amount) FROM {}"
            found = [
                database.sql(totals.format(t)).fetchall()
                for t in ("source_orders", "judged_orders")
            ]
        if found[0] != found[1]:
            raise SystemExit(f"The source has {found[0]}, and dq published {found[1]}.")
        return first.cpu, cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, nargs=2, default=[30, 365])
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    first_runs = []
    for partitioned in (True, False):
        few, many = (one_day(days, options.rows, partitioned=partitioned) for days in options.days)
        print(f"one day changed: {many[1] / few[1]:.2f} times the CPU", flush=True)
        first_runs.append(many[0])
    print(f"first run: {first_runs[0] / first_runs[1]:.2f} times the CPU without partitions")


if __name__ == "__main__":
    main()
