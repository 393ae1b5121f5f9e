"""How often `why` names the true cause, how often it names one by chance, and what it costs.

DATA holds incidents/NN.csv, which count rows and failing rows by combination, and causes.json.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from dq_pipeline import check

RULES = {"columns": {"value": {"checks": ["not_null"]}}}
COLUMNS = 30


def first_segment(frame: pd.DataFrame, before: pd.DataFrame | None = None) -> dict | None:
    found = check(frame, RULES).why("value_not_null", before=before)
    return found[0]["segment"] if found else None


def planted(seed: int, columns: int, rows: int = 5_000) -> tuple[pd.DataFrame, dict]:
    """2% of the rows fail at random, and 60% of those in a segment of so many columns."""
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 9, COLUMNS)
    frame = pd.DataFrame(
        {f"c{at}": random.integers(0, size, rows) for at, size in enumerate(sizes)}
    )
    frame[frame.columns[::2]] = "v" + frame[frame.columns[::2]].astype(str)
    cause = frame.iloc[0][random.choice(frame.columns, columns, replace=False)].to_dict()
    inside = (frame[list(cause)] == pd.Series(cause)).all(axis=1) & bool(cause)
    fails = random.random(rows) < np.where(inside, 0.6, 0.02)
    return frame.assign(value=np.where(fails, None, "x")), cause


def rows_of(counts: pd.DataFrame) -> pd.DataFrame:
    cells = counts.drop(columns=["period", "rows", "failing"])
    passing = cells.loc[cells.index.repeat(counts.rows - counts.failing)].assign(value="x")
    return pd.concat([passing, cells.loc[cells.index.repeat(counts.failing)].assign(value=None)])


def incidents(data: Path) -> None:
    causes = json.loads((data / "incidents/causes.json").read_text())
    right = commonest = 0
    for name, true in causes.items():
        counts = pd.read_csv(data / f"incidents/{name}.csv", dtype=str, keep_default_na=False)
        counts = counts.astype({"rows": int, "failing": int})
        now, before = (counts[counts.period == period] for period in ("now", "before"))
        right += first_segment(rows_of(now), rows_of(before)) in true
        names = now.columns.drop(["period", "rows", "failing"])
        _, column, value = max(
            (n, c, v) for c in names for v, n in now.groupby(c).failing.sum().items()
        )
        commonest += {column: value} in true
    print(f"incidents: {right} of {len(causes)}; the value with most failures: {commonest}")


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--tables", type=int, default=200)
    given = parser.parse_args()
    seeds = range(given.tables)
    by_chance = sum(bool(first_segment(planted(seed, 0)[0])) for seed in seeds)
    tables = (planted(seed, 1 + seed % 2) for seed in seeds)
    found = sum(first_segment(frame) == cause for frame, cause in tables)
    print(f"of {given.tables} tables: {by_chance} get a segment by chance, {found} their cause")
    frame, _ = planted(0, 2, 1_000_000)
    each = {name: {"checks": ["not_null"]} for name in frame.columns}
    checks = seconds(lambda: check(frame, {"columns": each}))
    result = check(frame, RULES)
    why = seconds(lambda: result.why("value_not_null"))
    print(
        f"a million rows: checks {checks:.2f} s of CPU, why {why:.2f} s ({why / checks:.1f} times)"
    )
    if given.data:
        incidents(given.data)


if __name__ == "__main__":
    main()
