"""A project in a temporary folder, driven through its stages, Dagster or the real command."""

import json
import os
import textwrap
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from types import SimpleNamespace
from uuid import uuid4

import dagster as dg
import duckdb
import sqlglot
from click.testing import CliRunner
from sqlglot import exp

from dq_pipeline.cli import main
from dq_pipeline.config.errors import DqError
from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline.orchestration.keys import job_name
from dq_pipeline.orchestration.partitions import asked_for, single_partition, tags_of_runs
from dq_pipeline.orchestration.resources import FULL_REFRESH_TAG
from dq_pipeline.orchestration.run import QUIET, execute
from dq_pipeline.project.project import Project
from dq_pipeline.project.scaffold import write_project
from dq_pipeline.run.results import BLOCKED_BY_A_CHECK, RunReport
from dq_pipeline.run.session import Session, open_store
from dq_pipeline.run.stages import build_all
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.duckdb import _CONFIG
from dq_pipeline.warehouse.sql import identifier, table


class Workbench:
    def __init__(self, folder, warehouse=None):
        self.folder = folder
        self.warehouse = warehouse or {"type": "duckdb", "path": "test.duckdb"}
        self.statements = []
        self.keeps_file_open = True
        self.in_dagster = False
        self.target()

    @classmethod
    def existing(cls, folder, warehouse=None):
        """On a project whose dq.yaml stays as it is."""
        settings = (folder / "dq.yaml").read_bytes()
        bench = cls(folder, warehouse)
        (folder / "dq.yaml").write_bytes(settings)
        return bench

    def target(self, **settings):
        """Rewrite dq.yaml with one target, which has these settings besides its warehouse."""
        targets = {"test": {"warehouse": self.warehouse, **settings}}
        (self.folder / "dq.yaml").write_text(json.dumps({"targets": targets}, indent=1))

    def write(self, name, content):
        """A file beside the pipeline file. Text is dedented; bytes are written as they are."""
        path = self.folder / "pipelines" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
        os.utime(path, (time.time() - 5,) * 2)  # A fresh file would be given time to settle.
        return path

    def pipeline(self, settings="", csv=None, source='{files: "in/*"}'):
        """A pipeline called `t`, and optionally its one file, `in/a.csv`."""
        self.write("t.yaml", f"name: t\nsource: {source}\n{textwrap.dedent(settings).lstrip()}")
        if csv is not None:
            self.write("in/a.csv", csv)

    def example(self, name):
        (self.folder / "dq.yaml").unlink()
        write_project(self.folder, name)
        self.target()

    @property
    def project(self):
        return Project.load(self.folder, new=True)

    def dq(self, *arguments):
        arguments = [*map(str, arguments), "--project", str(self.folder)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def attempt(self, name=None, only=None, full_refresh=False, partition=None):
        """Run a pipeline's stages. A selection, or `in_dagster`, runs them through Dagster."""
        project, pipeline, runs = self._runs(name, full_refresh, partition)
        with self._file_kept_open(project.target.warehouse):
            if only is not None or self.in_dagster:
                return execute(_job(project, pipeline, only), pipeline, _empty_instance(), runs)
            report = RunReport(pipeline.name)
            for tags in runs:
                report.add_run(*_stages(project, pipeline, full_refresh, asked_for(tags)))
            return report

    def shown(self, name=None, only=None, partition=None):
        """Run through Dagster. Gives its check evaluations, and all its assets' metadata."""
        project, pipeline, [tags] = self._runs(name, False, partition)
        job, key = _job(project, pipeline, only), single_partition(tags)
        result = job.execute_in_process(QUIET, _empty_instance(), key, tags=tags)
        events = (event.materialization for event in result.get_asset_materialization_events())
        facts = {name: entry.value for event in events for name, entry in event.metadata.items()}
        return SimpleNamespace(checks=result.get_asset_check_evaluations(), facts=facts)

    def _runs(self, name, full_refresh, partition):
        project = self.project
        pipeline = project.select([name] if name else [])[0]
        tags = {FULL_REFRESH_TAG: "true"} if full_refresh else {}
        ends = partition and partition.split("..")
        asked = ends and (ends[0], ends[-1])
        runs = tags_of_runs(project, pipeline, asked, full_refresh=full_refresh)
        return project, pipeline, [tags | own for own in runs]

    @contextmanager
    def _file_kept_open(self, warehouse):
        """Each step connects anew, which is quick while another connection has the file loaded.

        A test of what happens to the file between steps turns `keeps_file_open` off.
        """
        with ExitStack() as opened:
            if self.keeps_file_open and warehouse.type == "duckdb":
                with suppress(duckdb.Error):  # The run meets the same fault, and reports it.
                    opened.enter_context(duckdb.connect(warehouse.path, config=_CONFIG))
            yield

    def run(self, name=None, only=None, full_refresh=False, partition=None):
        report = self.attempt(name, only, full_refresh, partition)
        assert not report.errors, "\n".join(report.errors)
        return report

    def checks(self, *arguments):
        """`dq check`, by check name, or by a tuple of that, its partition and its group."""
        found = json.loads(self.dq("check", "--json", *arguments).stdout)
        keys = ([part for part in (r["check"], r["partition"], r["group"]) if part] for r in found)
        return {tuple(key) if key[1:] else key[0]: r for key, r in zip(keys, found, strict=True)}

    @property
    def schema(self):
        return self.project.target.warehouse.schema_for(None)

    def sql(self, statement):
        """Run SQL in DuckDB's dialect; bare table names are in the target's schema."""
        tree = sqlglot.parse_one(statement, read="duckdb")
        settings = self.project.target.warehouse
        for found in tree.find_all(exp.Table):
            if not found.db:
                found.set("db", identifier(settings.schema_for(None)))
        warehouse = settings.open({})
        try:
            return warehouse.rows(tree)
        finally:
            warehouse.release()

    def published(self, columns):
        """These columns of `judged_t`, in the order of the files' lines."""
        places = "(SELECT _row, _file, _line FROM t) AS places"
        return self.sql(
            f"SELECT {columns} FROM judged_t JOIN {places} USING (_row) ORDER BY _file, _line"
        )

    def create_table(self, name, columns, rows):
        """Someone else's table. `columns` maps names to dq's types."""
        warehouse = self.project.target.warehouse.open({})
        try:
            warehouse.create_schema(self.schema)
            warehouse.drop(table(self.schema, name))
            warehouse.create(table(self.schema, name), columns)
            with Store(warehouse, self.schema, "", "").appending(name, columns) as staged:
                staged.add(rows)
        finally:
            warehouse.release()


def _job(project, pipeline, only):
    definitions = project_definitions(project)
    if only is None:
        return definitions.resolve_job_def(job_name(pipeline.name))
    selection = dg.Definitions(jobs=[dg.define_asset_job("selection", only)])
    return dg.Definitions.merge(definitions, selection).resolve_job_def("selection")


def _stages(project, pipeline, full_refresh, asked):
    """The results and the errors of one run."""
    results = []
    try:
        with (
            project.target.warehouse.open({"pipeline": pipeline.name}) as warehouse,
            warehouse.hold(project.lock_name(pipeline)) as confirm,
        ):
            run_id = str(uuid4())
            store = open_store(
                project, pipeline, warehouse, run_id, confirm, full_refresh=full_refresh
            )
            new_session = partial(
                Session, project, pipeline, store, full_refresh=full_refresh, asked=asked
            )
            for result in build_all(pipeline, new_session):
                results.append(result)
    except (DqError, OSError) as error:
        return results, [str(error)]
    last = results[-1]
    return results, [last.error or BLOCKED_BY_A_CHECK] if last.error or last.is_blocked else []


_shared_instance = cache(dg.DagsterInstance.ephemeral)


def _empty_instance():
    """Emptying an instance takes far less time than making one."""
    instance = _shared_instance()
    instance.wipe()
    return instance


def finding(report, check):
    """A check's status and message in a run."""
    [found] = [one for one in report.checks if one.check == check]
    return found.status, found.description
