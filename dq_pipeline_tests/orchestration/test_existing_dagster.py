"""A project inside a team's own code location."""

import re
from unittest.mock import patch

import dagster as dg
import pytest
from dagster.components.testing import create_defs_folder_sandbox
from dagster_duckdb import DuckDBResource
from dagster_snowflake import SnowflakeResource

from dq_pipeline import load_definitions
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.orchestration.component import DqProject
from dq_pipeline.orchestration.triggers import wait_for_broken_file
from dq_pipeline.project.project import Project

UPSTREAM = dg.AssetKey(["shop", "src"])


@pytest.mark.parametrize("rules", ["checks: [not_null]", "type: integer, checks: [not_null]"])
def test_the_definitions_merge_and_follow_the_teams_asset(bench, rules):
    bench.pipeline(
        f'schema: dq\nschedule: "@daily"\ncolumns: {{a: {{{rules}}}}}',
        source="{table: main.src, asset: shop/src}",
    )

    @dg.asset(key=UPSTREAM)
    def src() -> None:
        bench.create_table("src", {"a": "integer"}, [(1,)])

    @dg.asset
    def quality_results() -> None: ...

    theirs = dg.Definitions(
        assets=[src, quality_results],
        jobs=[dg.define_asset_job(name) for name in ("t", "t_job")],
        schedules=[dg.ScheduleDefinition("t_schedule", job_name="t", cron_schedule="@daily")],
        resources={"warehouse": object(), "io_manager": dg.InMemoryIOManager()},
        executor=dg.multiprocess_executor,
    )
    merged = dg.Definitions.merge(theirs, load_definitions(bench.folder, "test"))
    dg.Definitions.validate_loadable(merged)

    everything = merged.resolve_job_def("t_job").execute_in_process()
    built = [event.asset_key for event in everything.get_asset_materialization_events()]
    assert built.index(UPSTREAM) < built.index(dg.AssetKey(["dq", "quality_results"]))
    checks = {one.check_name: one.passed for one in everything.get_asset_check_evaluations()}
    assert checks["a_not_null"]
    assert UPSTREAM not in merged.resolve_job_def("dq_t").asset_layer.executable_asset_keys


def test_the_component_finds_its_project_from_defs_yaml(bench):
    bench.pipeline('schedule: "@daily"', "id\n1\n")
    component = "dq_pipeline.orchestration.component.DqProject"
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.scaffold_component(
            DqProject,
            defs_path="quality",
            defs_yaml_contents={"type": component, "attributes": {"project": "../checks"}},
        )
        (folder.parent / "checks").symlink_to(bench.folder)
        with sandbox.load_component_and_build_defs(folder) as (_, definitions):
            assert definitions.resolve_schedule_def("dq_t_schedule").job_name == "dq_t"
            assert definitions.resolve_job_def("dq_t").execute_in_process().success
    assert bench.sql("SELECT id FROM judged_t") == [("1",)]


def test_an_upstream_asset_cannot_have_one_of_the_pipelines_own_keys(bench):
    bench.pipeline(source="{files: in/*, asset: t}")
    said = load_definitions(bench.folder).resolve_job_def("dq_t").description
    assert re.search(r"t\.yaml.*Set `schema`", said)


def test_loading_does_not_open_the_warehouse(bench):
    bench.pipeline('schedule: [on_change, "@daily"]', "id\n1\n")
    bench.write("u.yaml", "name: u\nschema: u\nsource: {table: judged_t}\nchecks: [row_count]")
    bench.write("v.yaml", 'name: v\nschema: v\nsource: {tables: "main.*"}')
    before = set(bench.folder.rglob("*"))
    dg.Definitions.validate_loadable(load_definitions(bench.folder))
    assert set(bench.folder.rglob("*")) == before


def test_a_teams_resource_opens_the_warehouse(bench):
    bench.pipeline("columns: {n: {compute: LENGTH(id)}}", "id\nab\n")
    theirs = DuckDBResource(database=str(bench.folder / "test.duckdb"))
    with patch.object(
        DuckDBResource, "get_connection", autospec=True, side_effect=DuckDBResource.get_connection
    ) as opened:
        job = load_definitions(bench.folder, warehouse=theirs).resolve_job_def("dq_t")
        assert job.execute_in_process().success
    assert opened.called
    assert bench.published("CAST(n AS TEXT)") == [("2",)]
    with pytest.raises(ConfigError, match=r"dq.yaml:\d+.*takes a DuckDBResource"):
        load_definitions(bench.folder, warehouse=dg.InMemoryIOManager())


def test_a_change_waits_for_a_broken_file_when_a_teams_resource_signs_in(bench):
    bench.warehouse = {"type": "snowflake", "account": "test", "user": "dq", "database": "TEST"}
    bench.target()
    bench.pipeline("schedule: on_change", "id\n1\n")
    theirs = SnowflakeResource(account="test", user="theirs", password="never-used")
    project = Project.read(bench.folder, resource=theirs)
    assert wait_for_broken_file(project, project.pipelines["t"]) is None
    bench.pipeline("schedule: on_change\nno_such_setting: 1")
    skip = wait_for_broken_file(project, project.pipelines["t"])
    assert skip and "no_such_setting" in skip.skip_message
