"""How long a code location of 50 pipelines with 20 checks each takes to load.

The baseline is a project of one such pipeline, which is mostly imports.
"""

import json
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


def seconds_to_load(folder: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", LOAD, folder], check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    for count in (1, 50):
        with tempfile.TemporaryDirectory() as folder:
            write_project(Path(folder), count)
            median = statistics.median(seconds_to_load(folder) for _ in range(3))
            print(f"{count:>2} pipelines: {median:.1f} s")
