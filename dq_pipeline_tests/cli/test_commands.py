import json
import re
import subprocess
import sys
from pathlib import Path

import dagster as dg
from click.testing import CliRunner

from dq_pipeline.cli import main
from dq_pipeline.definitions import defs
from dq_pipeline.models import local
from dq_pipeline.orchestration.partitions import tags_of_runs
from dq_pipeline.project.project import Project


def test_init_makes_offline_the_default_without_the_local_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "is_installed", lambda: False)
    said = CliRunner().invoke(main, ["init", str(tmp_path)]).stdout
    assert "default target is `offline`" in said
    assert Project.load(tmp_path).target_name == "offline"
    again = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert (again.exit_code, "exists already" in again.stderr) == (2, True)


def test_run_then_explain_tells_each_rows_story(bench):
    bench.example("orders")
    [summary] = json.loads(bench.dq("run", "--json").stdout)
    assert list(summary) == [
        *("pipeline", "loaded", "published", "quarantined", "duplicates", "superseded"),
        *("filled", "in_review", "model_calls", "new_rows", "erased"),
        *("added", "withdrawn", "changed", "repaired"),
    ]
    assert summary["loaded"] == summary["published"] + summary["quarantined"] == 1000
    story = bench.dq("explain", "orders", "42").stdout
    assert "incoming/orders.csv, line 43" in story
    assert "'Campinas' → 'Santos' (correction: customer phoned to change the address)" in story
    [filled] = json.loads(bench.dq("explain", "orders", "3", "--json").stdout)
    assert (filled["outcome"], filled["proposals"][0]["verdict"]) == ("published", "accepted")
    assert bench.dq("explain", "orders", "5000").exit_code == 1


def test_only_a_blocked_run_exits_with_1_and_check_records_nothing(bench):
    bench.pipeline("columns: {id: {checks: [unique]}}", "id\n1\n1\n")
    assert bench.dq("run").exit_code == 0
    recorded = bench.sql("SELECT COUNT(*) FROM quality_results")
    assert bench.dq("check").exit_code == 1
    assert bench.sql("SELECT COUNT(*) FROM quality_results") == recorded
    bench.pipeline("columns: {id: {checks: [unique: {block: true}]}}")
    assert bench.dq("run").exit_code == 1
    assert bench.dq("run", "nothing").exit_code == 2


def test_a_failed_check_shows_its_rows_and_sql_in_dagster(bench):
    bench.pipeline("columns: {a: {checks: [not_null]}}", "id,a\n1,x\n2,\n")
    [failed] = [check for check in bench.shown().checks if not check.passed]
    assert [row.data["id"] for row in failed.metadata["failing_rows_sample"].records] == ["2"]
    [row] = bench.sql(failed.metadata["sql"].value.strip("`").removeprefix("sql"))
    assert row[0] == "2"


def test_the_repository_is_a_project_with_the_five_assets(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    definitions = defs()
    dg.Definitions.validate_loadable(definitions)
    specs = definitions.resolve_all_asset_specs()
    assert {s.key.path[0]: [dep.asset_key.path[0] for dep in s.deps] for s in specs} == {
        "raw_orders": [],
        "orders": ["raw_orders"],
        "quality_results": ["orders"],
        "ai_fills": ["quality_results"],
        "judged_orders": ["ai_fills"],
        "dq_overview": [],
        "dq_records": [],
    }
    assert all(spec.description for spec in specs)


def test_a_run_says_nothing_of_models_for_a_column_that_has_none(bench):
    bench.pipeline("columns: {n: {type: integer, fill: {default: median}}}", "id,n\n1,2\n2,\n")
    assert bench.shown().facts["grade"] == ""


def test_a_long_backfill_is_announced(bench, capsys):
    bench.pipeline('partitions: {every: day, start: 2020-01-01, file_name: "%Y-%m-%d.csv"}')
    project = bench.project
    tags_of_runs(project, project.pipelines["t"], None, full_refresh=False)
    assert "partitions of t are due, from 2020-01-01" in capsys.readouterr().err


def test_help_imports_no_library_but_click():
    command = [sys.executable, "-X", "importtime", "-m", "dq_pipeline", "--help"]
    said = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "validate  Find the mistakes" in said.stdout
    assert not re.findall(
        r"\| +(dagster|sqlglot|pydantic|pyarrow|rich)$", said.stderr, re.MULTILINE
    )
