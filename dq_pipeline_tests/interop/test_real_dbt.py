"""Imports and exports are held against dbt-duckdb. Its two packages are stand-ins."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from dq_pipeline.cli import main
from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow

HERE = Path(__file__).parents[1]
DBT = HERE.parent / ".venv-dbt/bin/dbt"


def dbt(folder, *arguments, artifact="run_results.json"):
    """The results, by the id of their node."""
    (folder / "target" / artifact).unlink(missing_ok=True)
    done = subprocess.run(
        [DBT, "--no-version-check", "--no-send-anonymous-usage-stats", *arguments],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "TZ": "UTC", "DO_NOT_TRACK": "1"},
        capture_output=True,
        text=True,
    )
    assert (folder / "target" / artifact).exists(), done.stdout + done.stderr
    results = json.loads((folder / "target" / artifact).read_text())["results"]
    return {result["unique_id"]: result for result in results}


def of_tests(results):
    return {key.split(".")[2]: one for key, one in results.items() if key.startswith("test.")}


class Shop(NamedTuple):
    folder: Path
    tests: dict
    bench: Workbench
    omissions: str
    verdicts: dict
    """dq's, by pipeline and check."""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("dbt")
    folder = shutil.copytree(HERE / "data/dbt_shop", root / "shop")
    tests = of_tests(dbt(folder, "build"))
    arguments = ["import", "dbt", str(folder), "--out", str(root / "quality")]
    imported = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert imported.exit_code == 0, imported.output
    bench = Workbench.existing(root / "quality")
    verdicts = {
        (one["pipeline"], one["check"]): one["status"].replace("skipped", "pass")
        for one in json.loads(bench.dq("check", "--json").stdout)
        if one["check"] != "source_readable"
    }
    return Shop(folder, tests, bench, imported.stderr, verdicts)


def test_every_test_is_listed_or_gives_dbts_verdict(shop):
    theirs = {name: one["status"] for name, one in shop.tests.items() if "omitted" not in name}
    assert theirs == {name: name.rpartition("_")[2] for name in theirs}
    ours = {
        check[3:]: status for (_, check), status in shop.verdicts.items() if check != "freshness"
    }
    assert ours == theirs
    listed = set(re.findall(r"Not imported: (\w+):", shop.omissions))
    assert listed == {*shop.tests, "disabled_omitted"} - {*theirs}


def test_freshness_gives_dbts_verdict(shop):
    results = dbt(shop.folder, "source", "freshness", artifact="sources.json")
    theirs = {key.split(".")[-1]: one["status"] for key, one in results.items()}
    assert theirs == {"orders": "warn", "filtered": "error", "ahead": "pass", "computed": "error"}
    ours = {name: shop.verdicts[f"landing_{name}", "freshness"] for name in theirs}
    assert ours == {name: status.replace("error", "fail") for name, status in theirs.items()}


def test_the_project_runs_and_monitors_under_dagster_dbts_keys(shop):
    project = shop.bench.project
    assert not any(pipeline.publishes for pipeline in project.pipelines.values())
    checks = project_definitions(project).resolve_asset_graph().asset_check_keys
    assert {check.asset_key.to_user_string() for check in checks} == {
        *("orders", "finance/booked", "people_v1", "people_v2", "crm/customers", "changes"),
        *("landing/orders", "landing/filtered", "landing/ahead", "landing/computed"),
    }
    orders, booked = project.pipelines["orders"], project.pipelines["booked"]
    assert (orders.owner, booked.owner) == ("Sales data", "Finance")
    assert orders.description == 'One row: an order # or "none"'
    assert orders.columns["id"].description == "The key."
    for name in ("booked", "people_v1"):
        shop.bench.run(name)
    recorded = shop.bench.sql("SELECT DISTINCT pipeline FROM dbt_checks.quality_results ORDER BY 1")
    assert recorded == [("booked",), ("people_v1",)]


def test_exported_tests_give_dqs_verdicts_in_a_build_from_empty(shop, tmp_path):
    folder = shutil.copytree(shop.folder, tmp_path / "shop")
    (folder / "shop.duckdb").unlink()
    for name in shop.bench.project.pipelines:
        assert shop.bench.dq("export", "dbt", name, "--out", folder).exit_code == 0
    own_tests = ("test_type:generic", "singular_warn", "singular_jinja_omitted")
    results = of_tests(dbt(folder, "build", "--exclude", *own_tests))
    theirs = {}
    for test, one in sorted(results.items(), key=lambda pair: pair[1]["status"] == "fail"):
        assert one["status"] in ("pass", "warn", "fail"), (test, one["message"])
        key = tuple(test.split("__")[:2])
        theirs[key] = theirs.get(key, "pass") if one["status"] == "pass" else one["status"]
    assert theirs == shop.verdicts
    assert results["orders__dq_unique_fail__fail"]["failures"] == 3
