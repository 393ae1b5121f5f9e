"""A command imports the large libraries only if it uses them."""

import subprocess
import sys

import pytest

from dq_pipeline.config import libraries

PROGRAM = """
import atexit, sys
from dq_pipeline.cli import main
atexit.register(lambda: print("imported:", *sys.modules))
main()
"""
LARGE = {"dagster", "duckdb", "numpy", "pandas", "pyarrow", "rapidfuzz", "scipy", "sklearn"}


@pytest.mark.parametrize(
    ("command", "used"),
    [
        ("--help", set()),
        ("validate", {"dagster"}),
        ("status", {"dagster"}),
        ("run", {"dagster", "duckdb"}),
    ],
)
def test_a_command_with_no_rows_to_read(bench, command, used):
    bench.pipeline("columns: {town: {values: [Madrid], standardize: true}}", "town\nMadrd\n")
    bench.run()
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, command], cwd=bench.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert LARGE & set(done.stdout.partition("imported:")[2].split()) == used


def test_a_library_loads_when_it_is_first_used():
    assert libraries.scipy.special.logit(0.5) == 0
