"""Dagster's own programs, serving a project."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def running(folder, program, *arguments, **environment):
    """Gives a function that waits for a condition, and shows the program's log if it gives up."""
    settings = {
        "DAGSTER_HOME": str(folder / ".dq"),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DQ_PROJECT": str(folder),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "no_proxy": "*",
    }
    with (folder / "daemon.log").open("a") as log:
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=folder,
            env=os.environ | settings | environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def until(condition):
        deadline = time.monotonic() + 240
        while not (found := condition()):
            is_running = process.poll() is None and time.monotonic() < deadline
            assert is_running, (folder / "daemon.log").read_text()[-3000:]
            time.sleep(0.2)
        return found

    try:
        yield until
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Its code server, if that is still there.
