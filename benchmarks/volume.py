"""Replay daily totals through the `anomaly` limit, beside mean ± 3 deviations.

    python benchmarks/volume.py FOLDER

FOLDER holds incidents.csv (start, end) and one other CSV file (timestamp, value).
"""

import csv
import sys
from collections import Counter
from datetime import date, datetime, time
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

from dq_pipeline.checks.anomaly import SHORTEST_HISTORY, Point
from dq_pipeline.checks.limits import Anomaly
from dq_pipeline.checks.periods import LOOK_BACK
from dq_pipeline.checks.series import Series


def read(path: Path) -> list[list[str]]:
    with path.open(newline="") as file:
        return list(csv.reader(file))[1:]


def day(text: str) -> date:
    return datetime.fromisoformat(text).date()


def anomaly(limit: Anomaly, points: list[Point]) -> bool:
    return Series(points, counts=True).judge(limit)[0] > 0


def three_deviations(points: list[Point]) -> bool:
    *history, tested = (point.value for point in points)
    return len(history) >= SHORTEST_HISTORY and abs(tested - fmean(history)) > 3 * stdev(history)


def main(folder: Path) -> None:
    [data] = [path for path in folder.glob("*.csv") if path.name != "incidents.csv"]
    totals: Counter[date] = Counter()
    for timestamp, value in read(data):
        totals[day(timestamp)] += int(value)
    points = [Point(datetime.combine(one, time()), float(totals[one])) for one in sorted(totals)]
    incidents = [(day(start), day(end)) for start, end in read(folder / "incidents.csv")]
    levels = ("low", "medium", "high")
    methods = {f"anomaly: {x}": partial(anomaly, Anomaly(anomaly=x)) for x in levels}
    print(f"{len(points)} days, {len(incidents)} incidents")
    for name, flags in (*methods.items(), ("mean ± 3 deviations", three_deviations)):
        flagged = [
            point.at.date()
            for at, point in enumerate(points)
            if flags(points[max(at - LOOK_BACK["day"], 0) : at + 1])
        ]
        caught = sum(any(start <= one <= end for one in flagged) for start, end in incidents)
        others = [str(one) for one in flagged if not any(a <= one <= b for a, b in incidents)]
        print(f"{name:20} caught {caught}, other days flagged {len(others)}", *others)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
