"""What a plan costs beside the run that it predicts, and what recording a publication adds.

    python benchmarks/plan.py [--rows 500000]

The project is that of `incremental.py`. Each contender is a process of its own, on a copy of the
same warehouse, and the best of three counts.
"""

import argparse
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from incremental import FILE_ROWS, NEW_ROWS, PIPELINE, new_project, write_file
from load import DQ, measure

UNRECORDED = """
from dq_pipeline.cli import main
from dq_pipeline.state.changeset import Changeset
Changeset.append = lambda *record: None
main()
"""


def best_of_three(folder: Path, *commands: list[str | Path]) -> list[float]:
    """Seconds of CPU. The commands take turns, so that a busy spell slows them alike."""
    copy, costs = folder.with_name("copy"), [list[float]() for _ in commands]
    for _ in range(3):
        for command, own in zip(commands, costs, strict=True):
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("incoming", "pipelines"))
            for name in ("incoming", "pipelines"):
                (copy / name).symlink_to(folder / name)
            own.append(measure(sys.executable, *command, "--project", copy).cpu)
    return list(map(min, costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    rows = parser.parse_args().rows
    with TemporaryDirectory(prefix="dq-benchmark-") as name:
        new_project(folder := Path(name, "project"))
        for first in range(0, rows, FILE_ROWS):
            write_file(folder, first, min(FILE_ROWS, rows - first))
        measure(DQ, "run", "--project", folder)
        write_file(folder, rows, NEW_ROWS)
        run, plan, bare = best_of_three(
            folder, [DQ, "run"], [DQ, "plan"], ["-c", UNRECORDED, "run"]
        )
        print(f"one more file: run {run:.2f} s, plan {plan:.2f} s, {plan / run:.2f} times")
        print(f"  the run without its record: {bare:.2f} s; the record adds {run / bare - 1:.1%}")
        measure(DQ, "run", "--project", folder)
        edited = PIPELINE.replace("standardize:", "aliases: {Curitba: Santos}, standardize:")
        (folder / "pipelines/orders.yaml").write_text(edited)
        run, plan = best_of_three(folder, [DQ, "run"], [DQ, "plan"])
        print(f"a new alias: run {run:.2f} s, plan {plan:.2f} s, {plan / run:.2f} times")


if __name__ == "__main__":
    main()
