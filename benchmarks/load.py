"""Load, validate and publish made-up flights with `dq run`, beside a plain DuckDB script.

    python benchmarks/load.py [--rows N] [--files N] [--copies N] [--dedupe on|off]

Each contender is a process of its own, timed from start to exit. The files are made in a
temporary folder; the default size needs about 3 GB there.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb

HERE = Path(__file__).parent
DQ = Path(sys.executable).with_name("dq")
BAD_ROWS = 10


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.wall:7.1f} s wall {self.cpu:7.1f} s CPU {self.peak_gb:5.2f} GB"


def measure(*command: str | Path, exits_with: int = 0) -> Cost:
    start = time.perf_counter()
    # Without its bytecode, Python would compile the package in every process.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=HERE, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != exits_with:
        sys.exit(f"{' '.join(map(str, command))} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e9)


def verify(database: Path, expected: dict[str, int]) -> None:
    with duckdb.connect(database, read_only=True) as db:
        found = {name: db.sql(f"SELECT COUNT(*) FROM {name}").fetchall()[0][0] for name in expected}
    if found != expected:
        sys.exit(f"{database.name} holds {found}, not {expected}.")


def contest(project: Path, rows: int, copies: int, dedupe: bool) -> None:
    dropped = {"duplicates": copies} if dedupe else {}
    published = rows - BAD_ROWS - sum(dropped.values())
    expected = {"raw_flights": rows, "judged_flights": published, "quarantine": BAD_ROWS, **dropped}
    print(f"dedupe {'on' if dedupe else 'off'}", flush=True)
    by_hand = measure(sys.executable, "load_by_hand.py", project, *["dedupe"] * dedupe)
    verify(project / "by_hand.duckdb", expected)
    print(f"  script      {by_hand}", flush=True)
    first = measure(DQ, "run", "--project", project)
    verify(project / "warehouse.duckdb", expected)
    ratios = f"{first.wall / by_hand.wall:.2f}x wall, {first.cpu / by_hand.cpu:.2f}x CPU"
    print(f"  dq run      {first}   {ratios}", flush=True)
    print(f"  run again   {measure(DQ, 'run', '--project', project)}")
    verify(project / "warehouse.duckdb", expected)
    print("  both hold  ", ", ".join(f"{name} {n:,}" for name, n in expected.items()), flush=True)
    for database in project.glob("*.duckdb"):
        database.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rows", type=int, default=1_658_267, help="the bad ones included")
    parser.add_argument("--files", type=int, default=3, choices=range(1, 13), metavar="1..12")
    parser.add_argument("--copies", type=int, default=0, help="rows that repeat an earlier one")
    parser.add_argument("--dedupe", choices=("off", "on"), help="default: each in turn")
    given = parser.parse_args()
    with TemporaryDirectory(prefix="dq-benchmark-") as folder:
        project = Path(folder)
        incoming, pipeline = project / "pipelines/incoming", project / "pipelines/flights.yaml"
        measure(DQ, "init", project, "--example", "flights")
        for file in incoming.iterdir():
            file.unlink()
        # Apart, because a child's peak memory starts from its parent's.
        sizes = map(str, (given.rows, given.files, given.copies))
        measure(sys.executable, "flight_files.py", incoming, *sizes)
        size = sum(file.stat().st_size for file in incoming.iterdir())
        print(f"{given.rows:,} rows in {given.files} files, {size / 1e6:,.0f} MB")
        if given.dedupe != "on":
            contest(project, given.rows, given.copies, dedupe=False)
        if given.dedupe != "off":
            pipeline.write_text(pipeline.read_text("utf-8") + "dedupe: true\n", "utf-8")
            contest(project, given.rows, given.copies, dedupe=True)


if __name__ == "__main__":
    main()
