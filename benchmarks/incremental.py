"""What one more file, or one decision, costs after a short and a long history.

    python benchmarks/incremental.py [--rows 500000 5000000] [--shapes plain messy]
        [--files 300 3000] [--scanned 500000 2000000]

Each contender is a process of its own, on a copy of the same warehouse, and the best of three
counts. Rows scanned and written come from DuckDB's profiler, in a further run.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from load import DQ, measure

from dq_pipeline.project.project import Project
from dq_pipeline.review.service import open_reviews

NEW_ROWS = 10_000
FILE_ROWS = 250_000
PROJECT = "targets: {local: {warehouse: {type: duckdb, path: warehouse.duckdb}}}"
PIPELINE = """
name: orders
source: {files: "../incoming/*.csv"}
key: id
columns:
  id: {type: integer, checks: [unique]}
  city: {values: [Campinas, Santos, Curitiba, Salvador, Recife], standardize: true}
  amount: {type: decimal, checks: [non_negative: {quarantine: true}]}
  placed: {type: date, checks: [not_null]}
"""
CITIES = [
    *("Campinas", "Curitiba", "Salvador", "Fortaleza", "Londrina", "Sorocaba"),
    *("Joinville", "Teresina", "Piracicaba", "Blumenau", "Jaboatao"),
]
MESSY_PIPELINE = f"""
name: orders
source: {{files: "../incoming/*.csv"}}
key: id
columns:
  id: {{checks: [unique, not_null]}}
  city: {{values: {CITIES}, standardize: true, checks: [accepted_values: {{warn: 0}}]}}
  amount: {{type: decimal, checks: [non_negative: {{quarantine: true}}]}}
  placed: {{type: date, checks: [not_null]}}
  items: {{type: integer, checks: [non_negative]}}
  channel: {{values: [web, app, shop], checks: [accepted_values]}}
  is_gift: {{type: boolean}}
  updated: {{type: timestamp, checks: [not_null]}}
"""


def write_file(folder: Path, first: int, rows: int) -> None:
    """One city in 50 is misspelt, and one amount in 1,000 is negative. Row 7 needs a person."""
    path = folder / "incoming" / f"{first:09}.csv"
    duckdb.sql(
        f"""SELECT n AS id, CASE WHEN n = 7 THEN 'the capital'
            WHEN n % 50 = 1 THEN ['Campinsa', 'Curitba', 'Salvdor'][1 + n % 3]
            ELSE ['Campinas', 'Santos', 'Curitiba', 'Salvador', 'Recife'][1 + n % 5] END AS city,
          CASE WHEN n % 1000 = 2 THEN -1 ELSE n % 9973 END * 0.25 AS amount,
          DATE '2026-01-01' + CAST(n % 365 AS INT) AS placed, MD5(CAST(n AS TEXT)) AS note
        FROM range({first}, {first + rows}) AS numbers(n)"""
    ).write_csv(str(path))
    os.utime(path, (0, 0))  # A fresh file would be given time to settle.


def write_messy_file(folder: Path, first: int, rows: int) -> None:
    """A quarter of the cities have a letter changed, or lost. The key is text, in no order."""
    path = folder / "incoming" / f"{first:09}.csv"
    duckdb.sql(
        f"""SELECT SUBSTRING(MD5(CAST(n AS TEXT)), 1, 16) AS id,
          CASE WHEN n = 7 THEN 'the capital' WHEN n % 4 = 1 THEN
            LEFT(meant, place) || ['', 'a', 'e', 'i', 'r', 's', 'x'][1 + n % 7]
              || SUBSTRING(meant, place + 2)
            ELSE meant END AS city,
          CASE WHEN n % 1000 = 2 THEN -1 ELSE n % 9973 END * 0.25 AS amount,
          DATE '2026-01-01' + CAST(n % 365 AS INT) AS placed, n % 13 AS items,
          ['web', 'app', 'shop'][1 + n % 3] AS channel, n % 2 = 0 AS is_gift,
          'C' || n % 50021 AS customer, TIMESTAMP '2026-01-01' + TO_SECONDS(n) AS updated,
          MD5(CAST(-n AS TEXT)) AS note
        FROM (SELECT n, {CITIES}[1 + n % {len(CITIES)}] AS meant,
          1 + CAST(HASH(n) % 6 AS INT) AS place
          FROM range({first}, {first + rows}) AS numbers(n))"""
    ).write_csv(str(path))
    os.utime(path, (0, 0))


SHAPES = {"plain": (PIPELINE, write_file), "messy": (MESSY_PIPELINE, write_messy_file)}


def new_project(folder: Path, pipeline: str = PIPELINE) -> None:
    for name in ("pipelines", "incoming"):
        (folder / name).mkdir(parents=True)
    (folder / "dq.yaml").write_text(PROJECT)
    (folder / "pipelines/orders.yaml").write_text(pipeline)


def decide(folder: Path) -> None:
    with open_reviews(Project.load(folder), write=True) as reviews:
        [item] = (item for item in reviews.items("queue") if item.input_text == "the capital")
        reviews.decide(item.item_id, "correct", "Salvador", "the benchmark")


def contest(
    name: str, folder: Path, stored: list[str], before: Callable[[], None], *command: str | Path
) -> float:
    """Gives the seconds of CPU. `stored` are the paths that the command changes."""
    kept = folder.with_name("kept")

    def copy(source: Path, target: Path) -> None:
        for part in stored:
            shutil.rmtree(target / part, ignore_errors=True)
            (shutil.copytree if (source / part).is_dir() else shutil.copy)(
                source / part, target / part
            )

    kept.mkdir(exist_ok=True)
    copy(folder, kept)
    costs = []
    for prefix in ([], [], [], ["profiled.py", folder / "profile.json"]):
        copy(kept, folder)
        before()
        costs.append(measure(sys.executable, *prefix, *command))
    rows, cpu = json.loads((folder / "profile.json").read_text()), min(c.cpu for c in costs[:3])
    print(f"  {name:22}{cpu:6.2f} s CPU {rows['scanned']:12,} scanned {rows['written']:9,} written")
    return cpu


def after_history(shape: str, rows: int) -> tuple[float, float]:
    pipeline, write = SHAPES[shape]
    with TemporaryDirectory(prefix="dq-benchmark-") as name:
        new_project(folder := Path(name, "project"), pipeline)
        for first in range(0, rows, FILE_ROWS):
            write(folder, first, min(FILE_ROWS, rows - first))
        run, script = (DQ, "run", "--project", folder), ("incremental_by_hand.py", folder)
        print(f"{shape}, after {rows:,} rows\n  first load, dq run  {measure(*run)}", flush=True)
        if shape == "plain":
            print(f"  first load, script  {measure(sys.executable, *script)}")
        write(folder, rows, NEW_ROWS)
        stored = ["warehouse.duckdb", ".dq"]
        file = contest("one file, dq run", folder, stored, lambda: None, *run)
        if shape == "plain":
            contest("one file, script", folder, ["by_hand.duckdb"], lambda: None, *script)
            verify(folder)
        return file, contest("one decision, dq run", folder, stored, lambda: decide(folder), *run)


def verify(folder: Path) -> None:
    totals = """SELECT city, COUNT(*), SUM(amount), (SELECT COUNT(*) FROM quarantine)
        FROM judged_orders GROUP BY 1 ORDER BY 1"""
    found = []
    for name in ("warehouse.duckdb", "by_hand.duckdb"):
        with duckdb.connect(folder / name, read_only=True) as database:
            found.append(database.sql(totals).fetchall())
    if found[0] != found[1]:
        sys.exit(f"dq published {found[0]}, and the script {found[1]}.")


def with_a_scan(rows: int) -> tuple[float]:
    """Two of the five columns never repeat a value. `dq scan` reads every row."""
    with TemporaryDirectory(prefix="dq-benchmark-") as name:
        new_project(folder := Path(name, "project"), f"{PIPELINE}scan: true")
        for first in range(0, rows, FILE_ROWS):
            write_file(folder, first, min(FILE_ROWS, rows - first))
        run = DQ, "run", "--project", folder
        print(f"with a scan, after {rows:,} rows\n  first load, dq run  {measure(*run)}")
        write_file(folder, rows, NEW_ROWS)
        file = contest("one file, dq run", folder, ["warehouse.duckdb", ".dq"], lambda: None, *run)
        print(f"  dq scan             {measure(DQ, 'scan', 'orders', '--project', folder)}")
        return (file,)


def many_files(count: int) -> tuple[float, float]:
    with TemporaryDirectory(prefix="dq-benchmark-") as name:
        new_project(folder := Path(name))
        for number in range(count):
            write_file(folder, 10 * number, 10)
        first, *again = (measure(DQ, "run", "--project", folder).cpu for _ in range(4))
    print(
        f"{count:,} files of 10 rows: {first:.2f} s CPU, and {min(again):.2f} s again", flush=True
    )
    return first, min(again)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[500_000, 5_000_000])
    parser.add_argument("--files", type=int, nargs="*", default=[300, 3_000])
    parser.add_argument("--shapes", nargs="*", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--scanned", type=int, nargs="*", default=[500_000, 2_000_000])
    options = parser.parse_args()
    for trial, sizes, names in (
        *(
            (partial(after_history, shape), options.rows, ("one file", "one decision"))
            for shape in options.shapes
        ),
        (with_a_scan, options.scanned, ("one file, with a scan",)),
        (many_files, options.files, ("first run", "rerun")),
    ):
        costs = [trial(size) for size in sizes]
        for size, larger in zip(sizes[1:], costs[1:], strict=True):
            for name, small, large in zip(names, costs[0], larger, strict=True):
                print(f"{name}, at {size:,}: {large / small:.2f} times the CPU", flush=True)


if __name__ == "__main__":
    main()
