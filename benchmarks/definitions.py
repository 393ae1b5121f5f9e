"""How long a code location of 50 pipelines with 20 checks each takes to load.

The baseline is a project of one such pipeline, which is mostly imports.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOAD = """
import sys, dagster, dq_pipeline
dagster.Definitions.validate_loadable(dq_pipeline.load_definitions(sys.argv[1]))
"""


def write_project(folder: Path, pipelines: int) -> None:
    (folder / "dq.yaml").write_text("targets: {a: {warehouse: {type: duckdb, path: a.duckdb}}}")
    (folder / "pipelines").mkdir()
    checks = ["not_null", "unique", "not_blank", {"pattern": {"regex": "[a-z]+"}}]
    for number in range(pipelines):
        name = f"p{number}"
        pipeline = {
            "name": name,
            "schema": name,
            "source": {"files": f"{name}/*.csv"},
            "schedule": ["on_change", f"{number} * * * *"],
            "columns": {column: {"checks": checks} for column in "abcde"},
        }
        (folder / "pipelines" / f"{name}.yaml").write_text(json.dumps(pipeline))


def seconds_to_load(folder: str) -> tuple[float, float]:
    """On the clock, and of CPU."""
    start, cpu = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-c", LOAD, folder], check=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - cpu


if __name__ == "__main__":
    for count in (1, 50):
        with tempfile.TemporaryDirectory() as folder:
            write_project(Path(folder), count)
            timings = [seconds_to_load(folder) for _ in range(3)]
            clock, cpu = map(statistics.median, zip(*timings, strict=True))
            print(f"{count:>2} pipelines: {clock:.1f} s, {cpu:.1f} s of CPU")
