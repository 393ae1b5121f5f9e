"""Snowflake's own ways, on the stand-in."""

import json

import dagster as dg
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from dagster_snowflake import SnowflakeResource
from snowflake import connector

from dq_pipeline import load_definitions
from dq_pipeline.config.errors import DqError
from dq_pipeline.orchestration.resources import WarehouseResource
from dq_pipeline.run.session import source_version
from dq_pipeline.warehouse import cloud as lease
from dq_pipeline.warehouse import snowflake
from dq_pipeline_tests import faults

pytestmark = pytest.mark.slow


@pytest.fixture
def bench(on_engine):
    bench = on_engine("snowflake")
    bench.pipeline("", "id\n1\n")
    return bench


def native(bench, *statements):
    with bench.project.target.warehouse.open({}) as warehouse:
        warehouse.create_schema(bench.schema)
        for statement in statements:
            warehouse.execute(statement.replace("here.", f"{bench.schema}."))


def test_the_function_list_refuses_a_duckdb_only_function(bench):
    with pytest.raises(AssertionError, match="STRIP_ACCENTS"):
        native(bench, "SELECT strip_accents('é')")


@pytest.mark.parametrize("spelt", [str.upper, str.lower])
def test_a_source_may_be_stored_in_either_case(bench, spelt):
    table, columns = f'here."{spelt("src")}"', spelt('"id" INT, "town" VARCHAR(9)')
    native(
        bench,
        f"CREATE TABLE {table} ({columns})",
        f"INSERT INTO {table} VALUES (1, 'rio'), (2, NULL)",
    )
    bench.pipeline(
        "columns: {Town: {values: [Rio], checks: [not_null: {where: Id > 1, stage: raw}]}}",
        source="{table: src}",
    )
    bench.run()
    assert bench.sql("SELECT id, town FROM judged_t ORDER BY 1") == [(1, "Rio"), (2, None)]
    assert bench.checks()["town_not_null_raw"]["value"] == 1


def test_republishing_refills_the_table_and_opens_no_transaction(bench):
    bench.run()
    bench.write("in/b.csv", "id,more\n2,x\n")
    bench.statements.clear()
    bench.run()
    writes = [s.split()[:2] for s in bench.statements if '"JUDGED_T"' in s.split("SELECT")[0]]
    assert [w for w in writes if w[0] != "DESCRIBE"] == [
        ["ALTER", "TABLE"],
        ["INSERT", "OVERWRITE"],
    ]
    assert not any(statement.startswith("BEGIN") for statement in bench.statements)


def test_a_retyped_column_asks_before_its_policies_are_lost(bench):
    bench.run()
    bench.pipeline("columns: {id: {type: integer}}")
    assert "would change type" in bench.attempt().errors[0]
    assert bench.sql("SELECT id FROM judged_t") == [("1",)]


def test_a_lapsed_lease_is_taken_over_and_its_holder_stops(bench):
    settings = bench.project.target.warehouse
    with settings.open({"run": "stalled"}).hold(bench.schema) as confirm:
        bench.sql(f"UPDATE dq_lease SET renewed = renewed - {int(lease.LEASE_SECONDS) + 5}")
        with (
            settings.open({"run": "next"}).hold(bench.schema),
            pytest.raises(DqError, match="next"),
        ):
            confirm()


def test_each_sign_in_reaches_the_connector_with_tag_and_timeout(bench, tmp_path):
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"phrase"),
    )
    (tmp_path / "key.p8").write_bytes(key)
    del bench.warehouse["password"]
    common = bench.warehouse | {"timeout": "5m"}
    for sign_in, authenticator in [
        ({"private_key_file": "key.p8", "private_key_password": "phrase"}, "SNOWFLAKE_JWT"),
        ({"token": "a-token"}, "OAUTH"),
        ({"access_token": "a-token"}, "PROGRAMMATIC_ACCESS_TOKEN"),
        ({"password": "a-password"}, "SNOWFLAKE"),
    ]:
        bench.warehouse = common | sign_in
        bench.target()
        with bench.project.target.warehouse.open({"pipeline": "t", "run": "r"}) as warehouse:
            warehouse.execute("SELECT 1")
            connection = warehouse._connection()
            assert connection._authenticator == authenticator
            session = connection._session_parameters
            assert json.loads(session["QUERY_TAG"]) == {"tool": "dq", "pipeline": "t", "run": "r"}
            assert session["STATEMENT_TIMEOUT_IN_SECONDS"] == 300


def test_the_password_shows_nowhere(bench):
    secret = bench.warehouse["password"]
    report = bench.run()
    shown = [report, bench.project, WarehouseResource.of(bench.project), bench.statements]
    assert secret not in repr(shown)
    bench.warehouse["pasword"] = secret
    bench.target()
    assert secret not in bench.dq("run").output


def test_a_missing_extra_gives_the_install_command(bench, monkeypatch):
    monkeypatch.setattr(snowflake, "find_spec", lambda name: None)
    result = bench.dq("run")
    assert (result.exit_code, 'pip install ".[snowflake]"' in result.stderr) == (2, True)


def test_a_run_takes_few_statements(on_engine):
    bench = on_engine("snowflake")
    bench.example("orders")
    bench.run()
    bench.statements.clear()
    bench.run()
    assert len(bench.statements) <= 25
    [first] = bench.folder.glob("pipelines/**/incoming/*.csv")
    header, *lines = first.read_text("utf-8").splitlines()
    new = [f"9000{line}" for line in lines[:100]]
    bench.write(
        first.with_name("more.csv").relative_to(bench.folder / "pipelines"),
        "\n".join([header, *new]),
    )
    bench.statements.clear()
    report = bench.run()
    assert (report.facts["new_rows"], report.rebuilds) == (100, {})
    assert len(bench.statements) <= 80


@pytest.fixture
def logins(monkeypatch):
    made, connect = [], connector.connect
    monkeypatch.setattr(
        connector, "connect", lambda **given: made.append(given) or connect(**given)
    )
    return made


def test_a_run_logs_in_once(bench, logins):
    bench.run()
    assert len(logins) == 1


def test_work_tables_are_transient_and_no_table_inherits_a_collation(bench):
    bench.run()
    made = [one.split(" AS SELECT")[0] for one in bench.statements if one.startswith("CREATE")]
    made = [one for one in made if " TABLE " in one]
    assert all("DEFAULT_DDL_COLLATION=''" in one for one in made)
    assert {("TRANSIENT" in one, "DQ_NEXT_" in one) for one in made} == {
        (True, True),
        (False, False),
    }
    assert not any("RENAME" in one for one in bench.statements)


def test_a_schema_that_exists_is_not_created(bench):
    native(bench)
    bench.statements.clear()
    bench.run()
    assert not any(one.startswith("CREATE SCHEMA") for one in bench.statements)


def test_a_sensor_asks_about_all_tables_at_once_and_wakes_no_warehouse(bench, monkeypatch):
    """fakesnow lacks the function, so its answer is scripted."""
    native(bench, "CREATE TABLE here.a AS SELECT 1 AS x", "CREATE TABLE here.b AS SELECT 1 AS x")
    bench.pipeline("checks: [row_count]", source=f'{{tables: "{bench.schema}.*"}}')
    assert source_version(bench.project, bench.project.pipelines["t"])
    versions = []
    for marks in ((1, 2), (1, 2), (1, 3)):
        is_asked = lambda statement: "SYSTEM$LAST_CHANGE_COMMIT_TIME" in statement  # noqa: E731
        with faults.intercepting(bench, is_asked, lambda *_, marks=marks: [[marks]]) as seen:
            versions.append(source_version(bench.project, bench.project.pipelines["t"]))
        assert [one.split("(")[0].split(" IN ")[0] for one in seen] == [
            "SHOW TERSE OBJECTS",
            "SELECT SYSTEM$LAST_CHANGE_COMMIT_TIME",
        ]
    assert versions[0] == versions[1] != versions[2]


def test_a_teams_resource_signs_in(bench, logins, monkeypatch):
    given = bench.warehouse
    monkeypatch.setenv("THEIR_PASSWORD", given.pop("password"))
    theirs = SnowflakeResource(
        account="test",
        user="theirs",
        database="TEST",
        password=dg.EnvVar("THEIR_PASSWORD"),
        additional_snowflake_connection_args={k: given[k] for k in ("host", "port", "protocol")},
    )
    bench.target()
    job = load_definitions(bench.folder, warehouse=theirs).resolve_job_def("dq_t")
    assert job.execute_in_process().success
    assert [(one["user"], one["password"]) for one in logins] == [("theirs", "hunter2-secret")]
    assert logins[0]["timezone"] == "UTC" and "QUERY_TAG" in logins[0]["session_parameters"]
