"""A run that meets a fault at a chosen statement."""

import multiprocessing
import os
import resource
import signal
import threading
from contextlib import contextmanager

from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.workbench import Workbench


@contextmanager
def intercepting(bench, at=None, fault=None):
    """Gives the statements so far. The one at `at` goes to `fault(run it, warehouse)`.

    `at` is a position, or a test of the statement.
    """
    kind = type(bench.project.target.warehouse.open({}))
    original, seen = kind.run, []

    def run(warehouse, statement):
        if "DQ_LEASE" in statement.upper():  # Its renewals come at no fixed place.
            return original(warehouse, statement)
        seen.append(statement)
        if not (at(statement) if callable(at) else len(seen) - 1 == at):
            return original(warehouse, statement)
        return iter(fault(lambda: list(original(warehouse, statement)), warehouse))

    kind.run = run
    # After a fault, the next step has to load the file again, as it does in a real run.
    kept_open, bench.keeps_file_open = bench.keeps_file_open, False
    in_dagster, bench.in_dagster = bench.in_dagster, True
    try:
        yield seen
    finally:
        kind.run, bench.keeps_file_open, bench.in_dagster = original, kept_open, in_dagster


def kill(execute, warehouse):
    """While the statement runs, or just after if it is quick."""
    threading.Timer(0.001, os.kill, (os.getpid(), signal.SIGKILL)).start()
    execute()
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk(execute, warehouse):
    """A stand-in: from here on the system refuses this process's every write to a file."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    return execute()


def drop_the_connection(execute, warehouse):
    """A stand-in: the statement takes effect, and its answer never arrives."""
    execute()
    warehouse.release()
    raise WarehouseUnavailable("connection reset by peer")


def _run(folder, warehouse, at, fault, errors):
    bench = Workbench.existing(folder, warehouse)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    with intercepting(bench, at, fault):
        errors.send(bench.attempt().errors)


def run_apart(bench, at, fault):
    """In a process of its own. Gives the run's errors, or None if it was killed."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "dagster_duckdb", "pandas"])
    received, errors = processes.Pipe(duplex=False)
    child = processes.Process(target=_run, args=(bench.folder, bench.warehouse, at, fault, errors))
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return None if child.exitcode else received.recv()
