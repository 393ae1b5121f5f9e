"""The real `dq review`, on a free port of loopback."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def serving(bench, *options):
    command = [sys.executable, "-m", "dq_pipeline", "review", "--port", "0", "--name", "tester"]
    command += ["--project", str(bench.folder), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()  # What the page said it had saved must survive this.
