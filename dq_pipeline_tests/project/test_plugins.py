"""Checks and model types from modules outside dq."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from dq_pipeline import api, check
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.doctor.trials import examine
from dq_pipeline.project.project import Project, read_project_file
from dq_pipeline.project.reference import pipeline_schema, project_schema
from dq_pipeline_tests.workbench import Workbench

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/python.md").read_text("utf-8")
SHOWN = dict(re.findall(r"`([\w./]+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
BOXES = "eggs,phone,city\n6,81 555 Recife,\n12,11 555,São Paulo\n8,81 556,Recife\n"
RULE = """from dq_pipeline.api import RowRule, sql
class Mine(RowRule, name="{name}"):
    def breaks(self, scope):
        return sql("$value > $most", value=scope.number(), most={most})
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def project_with(folder, plugins, files, more=""):
    target = "targets: {test: {warehouse: {type: duckdb, path: test.duckdb}}}"
    pipeline = "name: t\nsource: {files: a.csv}\ncolumns: {n: {checks: [small]}}"
    settings = {"dq.yaml": f"{target}\nplugins: {plugins}\n{more}", "pipelines/t.yaml": pipeline}
    return write(folder, settings | files)


def too_large(folder):
    result = check(pd.DataFrame({"n": [1, 2, 3]}), folder / "pipelines/t.yaml")
    return result.failing_rows("n_small")["n"].tolist()


@pytest.fixture
def shop(tmp_path):
    """The project that the docs show."""
    bench = Workbench.existing(write(tmp_path / "shop", SHOWN), {"type": "duckdb"})
    bench.write("boxes.csv", BOXES)
    return bench


def test_a_new_version_redoes_only_what_its_plugin_decides(shop):
    write(shop.folder, {"limits.py": RULE.format(name="small", most=50)})
    edit(shop.folder / "dq.yaml", "[shop]", "[shop, limits]")
    edit(
        shop.folder / "pipelines/boxes.yaml",
        "- spread",
        "- small: {quarantine: true}\n      - spread",
    )

    def run():
        shop.run()
        answers, verdicts = (f"(SELECT COUNT(*) FROM dq_{one})" for one in ("answers", "verdicts"))
        published = shop.sql("SELECT eggs, city, city_model FROM judged_boxes ORDER BY 1")
        return published, *shop.sql(f"SELECT {answers}, {verdicts}")[0]

    filled = (6, "Recife", "area_codes")
    assert run() == ([filled, (12, "São Paulo", None)], 1, 1)
    assert shop.checks()["eggs_spread"]["value"] == 6
    edit(shop.folder / "limits.py", "50", "10")
    assert run() == ([filled], 1, 1)
    edit(shop.folder / "shop.py", "by the area code", "by its area code")
    assert run() == ([filled], 2, 1)


def test_a_models_own_settings_decide_its_answers(shop):
    def method():
        return shop.project.target.filler[0].plugin_method()

    before = method()
    edit(shop.folder / "dq.yaml", "area_codes,", "area_codes, max_calls: 5,")
    assert method() == before
    edit(shop.folder / "dq.yaml", '"81"', '"82"')
    assert method() != before


def test_projects_do_not_see_each_others_plugins(tmp_path):
    rule = "from bounds.of_n import MOST\n" + RULE.format(name="small", most="MOST")
    first, second = (
        project_with(tmp_path / name, "[mine]", {"mine.py": rule, "bounds/of_n.py": f"MOST = {n}"})
        for name, n in (("first", 1), ("second", 2))
    )
    assert [too_large(one) for one in (first, second, first)] == [[2, 3], [3], [2, 3]]
    edit(first / "bounds/of_n.py", "1", "0")
    assert too_large(first) == [1, 2, 3]

    with pytest.raises(api.ConfigError, match="unknown check 'small'"):
        Project.load(project_with(tmp_path / "third", "[]", {}))
    with pytest.raises(api.ConfigError, match="'mine': it is not installed, and not in"):
        Project.load(project_with(tmp_path / "third", "[mine]", {}))


@pytest.mark.parametrize(("ignore_null", "failing"), [(False, [1, 2, 3]), (True, [1, 2])])
def test_a_value_that_a_rule_cannot_judge_fails(tmp_path, ignore_null, failing):
    project_with(tmp_path, "mine", {"mine.py": RULE.format(name="small", most=2)})
    edit(tmp_path / "pipelines/t.yaml", "[small]", f"[small: {{ignore_null: {ignore_null}}}]")
    result = check(pd.DataFrame({"n": ["1", "3", "x", None]}), tmp_path / "pipelines/t.yaml")
    assert result.failing_rows("n_small").index.tolist() == failing
    assert result.results[0]["failing_rows"] == len(failing)


def test_a_package_gives_the_classes_of_its_submodules(tmp_path):
    files = {"acme/__init__.py": "from . import rules"}
    files["acme/rules.py"] = RULE.format(name="small", most=2)
    assert too_large(project_with(tmp_path, "[acme, acme.rules]", files)) == [3]
    edit(tmp_path / "acme/rules.py", "most=2", "most=1")
    assert too_large(tmp_path) == [2, 3]


@pytest.mark.parametrize(
    ("source", "more", "problem"),
    [
        (RULE.format(name="unique", most=1), "", "two.Mine and the built-in check are both called"),
        (RULE.format(name="small", most=1), "", "two.Mine and one.Mine are both called 'small'"),
        (SHOWN["shop.py"].replace("area_codes", "openai"), "", "and the built-in model type"),
        (SHOWN["shop.py"], "checks: {small: {condition: a}}", ":3: checks.small: one.Mine has"),
        ("x = 1\n1 / 0", "", r":2: plugins: cannot import 'two': .*two.py:2: ZeroDivisionError"),
        ("key = 'secret", "", "two.py:1: SyntaxError"),
        ("import absent", "", "two.py:1: ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit(0)", "", "two.py:1: SystemExit"),
        ("x = 1", "", "'two' has no check or model type"),
        (RULE.format(name="b", most=1).replace("breaks", "brakes"), "", "must define `breaks`"),
    ],
    ids=range(10),
)
def test_a_clash_or_a_broken_plugin_is_a_clear_error(tmp_path, source, more, problem):
    files = {"one.py": RULE.format(name="small", most=1), "two.py": source}
    with pytest.raises(api.ConfigError, match=problem) as raised:
        Project.load(project_with(tmp_path, "[one, two]", files, more))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("listed", "problem"), [("json", "another module of this name"), ("json.py", "module's name")]
)
def test_a_name_that_python_cannot_import_is_refused(tmp_path, listed, problem):
    with pytest.raises(api.ConfigError, match=problem):
        Project.load(project_with(tmp_path, listed, {"json.py": RULE.format(name="small", most=1)}))


def test_the_schemas_and_the_doctor_know_the_plugins(shop):
    settings, plugins = read_project_file(YamlFile(shop.folder / "dq.yaml"))
    schemas = project_schema(plugins), pipeline_schema(settings.checks, plugins)
    for schema, file, key in zip(schemas, list(SHOWN)[1:], ("cities", "step"), strict=True):
        fits = Draft7Validator(json.loads(schema)).is_valid
        assert fits(YAML(typ="safe").load(SHOWN[file]))
        assert not fits(YAML(typ="safe").load(SHOWN[file].replace(key, "typo")))

    trials = {one.name: one for one in examine(shop.project)}
    assert [one for one in trials.values() if not one.ok] == []
    assert trials["plug-in shop"].detail == plugins.versions["shop"]
    assert "filler area_codes" in trials


def test_the_docs_describe_all_of_the_api():
    table = PAGE.partition("## `dq_pipeline.api`")[2]
    assert [name for name in api.__all__ if f"`{name}`" not in table] == []


def test_an_installed_plugin_runs_by_its_entry_point(shop, tmp_path):
    [entry_point] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    about = '[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n'
    about += f'[project]\nname = "shop"\nversion = "1.4"\n{entry_point}'
    files = {"pyproject.toml": about, "shop/__init__.py": SHOWN["shop.py"]}
    source, site = write(tmp_path / "source", files), tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--quiet"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", site, source]
    subprocess.run(pip, check=True, capture_output=True)
    (shop.folder / "shop.py").unlink()
    edit(shop.folder / "dq.yaml", "plugins: [shop]\n", "")

    done = subprocess.run(
        [sys.executable, "-m", "dq_pipeline", "run", "--project", shop.folder],
        cwd=tmp_path.parent,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, site)))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "2 published + 1 quarantined" in done.stdout
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        assert shop.project.plugins["shop"].startswith("1.4+")
        assert shop.sql("SELECT city_model FROM judged_boxes WHERE eggs = 6") == [("area_codes",)]
    del sys.modules["shop"]


def test_a_bug_in_a_check_is_named_and_stops_no_other(tmp_path):
    buggy = RULE.format(name="small", most="1 // 0")
    pipeline = "name: t\nsource: {files: a.csv}\ncolumns: {n: {checks: [small, not_null]}}"
    project_with(tmp_path, ["buggy"], {"buggy.py": buggy, "pipelines/t.yaml": pipeline})
    results = check(pd.DataFrame({"n": [1]}), tmp_path / "pipelines/t.yaml").results
    assert [result["status"] for result in results] == ["error", "pass"]
    assert re.search(r"`small` failed at .*buggy.py:4: ZeroDivisionError", results[0]["message"])
