"""`dq import dbt` on small manifests. test_real_dbt.py compares verdicts with dbt itself."""

import json
import os
from hashlib import sha256

import pytest
from click.testing import CliRunner

from dq_pipeline.cli import main
from dq_pipeline.project.project import Project
from dq_pipeline_tests.interop.test_export import ODD
from dq_pipeline_tests.workbench import Workbench


def model(name, **given):
    node = {"resource_type": "model", "name": name, "database": "shop", "schema": "main"}
    return node | {"unique_id": f"model.shop.{name}"} | given


def generic(on, test="not_null", namespace=None, macros=(), **arguments):
    metadata = {"name": test, "namespace": namespace, "kwargs": {"column_name": "id"} | arguments}
    return {
        "unique_id": f"test.shop.{test}_{on}",
        "resource_type": "test",
        "name": f"{test}_{on}",
        "attached_node": f"model.shop.{on}",
        "test_metadata": metadata,
        "depends_on": {"macros": macros},
    }


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("DBT_PROFILES_DIR", str(tmp_path))
    (tmp_path / "shop/target").mkdir(parents=True)
    (tmp_path / "shop/dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    (tmp_path / "profiles.yml").write_text("shop: {}")
    return tmp_path / "shop"


def imported(shop, *nodes, adapter="duckdb", options=(), macros=None):
    if nodes:
        metadata = {"dbt_schema_version": "/manifest/v12.json", "adapter_type": adapter}
        manifest = {"metadata": metadata, "nodes": {node["unique_id"]: node for node in nodes}}
        (shop / "target/manifest.json").write_text(json.dumps(manifest | {"macros": macros}))
    arguments = ["import", "dbt", str(shop), "--out", str(shop.parent / "out"), *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def loaded(shop):
    project = Project.load(shop.parent / "out")
    project.raise_if_broken()
    return project


@pytest.mark.parametrize("content", [None, "", "[]", '{"metadata": {}}'])
def test_a_missing_or_broken_manifest_asks_for_dbt_parse(shop, content):
    if content is not None:
        (shop / "target/manifest.json").write_text(content)
    result = imported(shop)
    assert result.exit_code == 2
    assert "manifest.json" in result.stderr
    assert "`dbt parse`" in result.stderr
    assert not (shop.parent / "out").exists()


def test_a_manifest_is_stale_by_its_checksums_and_not_by_its_age(shop):
    (shop / "models").mkdir(exist_ok=True)
    (file := shop / "models/a.sql").write_text("select 1\n")
    checksum = {"name": "sha256", "checksum": sha256(b"select 1").hexdigest()}
    parsed = model("a") | {"original_file_path": "models/a.sql", "checksum": checksum}
    imported(shop, parsed, generic("a"))
    os.utime(shop / "target/manifest.json", (0, 0))
    assert imported(shop).exit_code == 0
    file.write_text("select 2\n")
    os.utime(file, (0, 0))
    refused = imported(shop)
    assert (refused.exit_code, "a.sql has changed" in refused.stderr) == (2, True)


def test_a_second_import_follows_dbt_and_keeps_edits(shop):
    folder = shop.parent / "out/pipelines"
    imported(shop, *(node(name) for name in "abcd" for node in (model, generic)))
    for name in "ac":
        with (folder / f"{name}.yaml").open("a") as file:
            file.write("owner: edited\n")
    nodes = [model("a"), model("b"), generic("a", "unique"), generic("b", "unique")]
    assert imported(shop, *nodes).stdout.count("because it was edited") == 2
    kinds = {name: one.all_checks[-1].kind for name, one in loaded(shop).pipelines.items()}
    assert kinds == {"a": "not_null", "b": "unique", "c": "not_null"}
    imported(shop, options=["--force"])
    assert loaded(shop).pipelines["a"].all_checks[-1].kind == "unique"


@pytest.mark.parametrize(
    ("adapter", "output", "place"),
    [
        ("postgres", "host: db, port: 6432, user: dq, password: hunter2", "db:6432/shop"),
        ("postgres", "host: 'dq:hunter2@db', pass: hunter2", "/shop"),
        (
            "snowflake",
            "account: \"{{ env_var('ACCOUNT') }}\", user: dq, password: hunter2",
            "x/shop",
        ),
        ("bigquery", "keyfile_json: {private_key: hunter2}, location: EU", "shop (EU)"),
        ("duckdb", "path: 'md:shop?motherduck_token=hunter2'", "shop/shop.duckdb"),
        ("duckdb", "path: data/shop.db", "shop/data/shop.db"),
        ("redshift", "password: hunter2", "shop/shop.duckdb"),
    ],
)
def test_the_target_follows_the_profile_without_its_secrets(
    shop, monkeypatch, adapter, output, place
):
    for name in ("ACCOUNT", "SNOWFLAKE_PASSWORD"):
        monkeypatch.setenv(name, "x")
    profile = f"shop: {{target: dev, outputs: {{dev: {{type: {adapter}, {output}}}}}}}"
    (shop.parent / "profiles.yml").write_text(profile)
    regex = generic("a", "expect_column_values_to_match_regex", "dbt_expectations", regex="^a")
    result = imported(shop, model("a"), generic("a"), regex, adapter=adapter)
    assert "hunter2" not in result.output + (shop.parent / "out/dq.yaml").read_text()
    assert loaded(shop).target.warehouse.describe().endswith(place)
    assert ("Not imported" in result.stderr) == (adapter == "redshift")


def test_names_that_a_pipeline_cannot_have_get_others(shop):
    names = ["loads", "dq_x", "9lives", "x" * 120, "x" * 121, "Same", "same"]
    nodes = [model(name, meta={"dagster": {"asset_key": ["shared"]}}) for name in names]
    result = imported(shop, *nodes, *map(generic, names), adapter="postgres")
    sources = [pipeline.source for pipeline in loaded(shop).pipelines.values()]
    assert {source.table for source in sources} == {f"main.{name}" for name in names}
    assert [source.asset for source in sources if source.asset] == ["shared"]
    assert result.stderr.count("another table has shared") == 6


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        (generic("a", "unique", macros=["macro.shop.test_unique"]), "translation of shop.unique"),
        (generic("a", "unique", colour="red"), "does not translate its argument `colour`"),
        (generic("a", "accepted_values", values=[]), "list of values is empty"),
        (generic("a", "accepted_values", values=3), "`values`: Input should be a valid list"),
        (generic("a", "unique", column_name="id; DROP TABLE a"), "exactly one SQL expression"),
        (generic("a", "relationships", to="ref('gone')", field="id"), "is not in the manifest"),
        (generic("a", "relationships", to="ref(x)", field="id"), "not a plain ref() or source()"),
    ],
)
def test_what_cannot_be_translated_is_listed_here_and_in_the_file(shop, test, reason):
    assert reason in imported(shop, model("a"), generic("a"), test).stderr
    assert reason in loaded(shop).pipelines["a"].path.read_text()


def test_text_stays_text(shop):
    about, values = f"{ODD}\n\u2028\x85: #", ["NO", "0123", "null", "it''s", " a ", "${HOME}"]
    imported(shop, model("a", description=about), generic("a", "accepted_values", values=values))
    bench = Workbench.existing(shop.parent / "out")
    assert bench.project.pipelines["a"].description == about
    rows = [(value.replace("''", "'"),) for value in values]
    bench.create_table("a", {"id": "text"}, [*rows, ("a",), (None,)])
    assert bench.checks()["dq_accepted_values_a"]["value"] == 1


@pytest.mark.parametrize("engine", ["postgres"])
def test_checks_are_written_in_the_adapters_dialect(shop, on_engine, engine):
    bench = on_engine(engine)
    bench.create_table("a", {"id": "integer", "code": "text"}, [(1, "xa"), (None, None), (3, "a")])
    match_regex = "expect_column_values_to_match_regex"
    tests = [
        generic("a", "not_null_proportion", "dbt_utils", column_name="ID", at_least=0.6),
        generic("a", "sequential_values", "dbt_utils"),
        generic("a", "not_constant", "dbt_utils"),
        generic("a", match_regex, "dbt_expectations", column_name="code", regex="a"),
    ]
    (shop.parent / "out").mkdir()
    (shop.parent / "out/dq.yaml").write_bytes((bench.folder / "dq.yaml").read_bytes())
    imported(shop, model("a", schema=bench.schema), *tests, adapter=engine)
    results = Workbench.existing(shop.parent / "out").checks()
    assert {name[3:-2]: one["status"] for name, one in results.items() if name[:3] == "dq_"} == {
        "not_null_proportion": "pass",
        "sequential_values": "fail",
        "not_constant": "pass",
        match_regex: "fail",
    }


@pytest.mark.parametrize(("macro", "status"), [("a < b", "skipped"), ("a IS  NULL", "fail")])
def test_recency_of_no_rows_follows_the_installed_package(shop, macro, status):
    recency = generic("a", "recency", "dbt_utils", field="id", datepart="day", interval=1)
    macros = {"macro.dbt_utils.default__test_recency": {"macro_sql": macro}}
    imported(shop, model("a"), recency, macros=macros)
    bench = Workbench.existing(shop.parent / "out")
    bench.create_table("a", {"id": "timestamp"}, [(None,)])
    assert bench.checks()["dq_recency_a"]["status"] == status


def test_a_singular_test_ignores_where(shop):
    singular = generic("a") | {
        "test_metadata": None,
        "raw_code": "select * from {{ ref('a') }}",
        "config": {"where": "gone > 1"},
        "depends_on": {"nodes": ["model.shop.a"]},
    }
    imported(shop, model("a"), singular)
    assert loaded(shop).pipelines["a"].all_checks[-1].where is None


def test_a_view_finds_a_file_beside_the_database_and_a_lost_file_stops_no_other_table(shop):
    imported(shop, *(node(name) for name in "ab" for node in (model, generic)))
    bench = Workbench.existing(shop.parent / "out")
    for name in "ab":
        (shop / f"{name}.csv").write_text("id\n1\n")
        bench.sql(f"CREATE VIEW {name} AS SELECT * FROM READ_CSV('{name}.csv')")
    (shop / "a.csv").unlink()
    results = json.loads(bench.dq("check", "--json").stdout)
    passed = {one["check"] for one in results if one["status"] == "pass"}
    assert passed & {"dq_not_null_a", "dq_not_null_b"} == {"dq_not_null_b"}
