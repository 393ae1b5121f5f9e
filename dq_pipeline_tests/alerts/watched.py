"""A project whose runs share a Dagster instance, started as they are from its UI."""

import logging
import time

import dagster as dg

from dq_pipeline import load_definitions
from dq_pipeline.orchestration.alert_sensors import tick
from dq_pipeline.orchestration.keys import job_name
from dq_pipeline.orchestration.overview import overview
from dq_pipeline.orchestration.run import QUIET
from dq_pipeline.project.project import Project

RULES = """
    owner: data-platform
    columns:
      a: {checks: [not_null: {warn: 0, fail: 1}]}
"""
PASS, WARN, FAIL = "id,a\n1,x\n2,y\n", "id,a\n1,x\n2,\n", "id,a\n1,\n2,\n"


class Watched:
    def __init__(self, bench, instance):
        self.bench, self.instance = bench, instance

    def add(self, name, rules="", csv=None):
        """A pipeline with a schema and a folder of its own."""
        heading = f"name: {name}\nschema: {name}\nsource: {{files: {name}/*}}\n"
        self.bench.write(f"{name}.yaml", heading + rules)
        if csv:
            self.bench.write(f"{name}/a.csv", csv)

    def run(self, csv=None, name="t", assets=(), check=None, **options):
        """`assets` and `check` are selections, written as `schema/asset` and `asset:check`."""
        if csv:
            self.bench.write("in/a.csv" if name == "t" else f"{name}/a.csv", csv)
        job = load_definitions(self.bench.folder).resolve_job_def(job_name(name))
        if assets:
            job = job.get_subset(asset_selection=set(map(dg.AssetKey.from_user_string, assets)))
        elif check:
            checks = {dg.AssetCheckKey.from_user_string(check)}
            job = job.get_subset(asset_selection=set(), asset_check_selection=checks)
        return job.execute_in_process(QUIET, self.instance, raise_on_error=False, **options)

    def tick(self, later=0, not_loaded=()):
        project, log = Project.read(self.bench.folder), logging.getLogger("alerts")
        return tick(project, self.instance, "s", log, time.time() + later, not_loaded)

    def overview(self):
        return overview(Project.read(self.bench.folder), self.instance).metadata


def rows(table):
    names = [column.name for column in table.schema.columns]
    return [tuple(record.data[name] for name in names) for record in table.records]
