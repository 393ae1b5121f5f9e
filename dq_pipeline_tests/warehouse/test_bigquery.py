"""What is particular to BigQuery, on its stand-in and on a scripted server."""

import json
import re
import subprocess
import sys
import threading
from contextlib import closing, nullcontext
from datetime import datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import dagster as dg
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import ValidationError

from dq_pipeline.config.errors import ConfigError
from dq_pipeline.doctor.trials import examine
from dq_pipeline.warehouse import bigquery as bigquery_client
from dq_pipeline.warehouse.base import WarehouseError, WarehouseUnavailable
from dq_pipeline.warehouse.bigquery import BigQuery, BigQuerySettings, open_client
from dq_pipeline.warehouse.cloud import Lease
from dq_pipeline.warehouse.duckdb import DuckDB, DuckDBSettings
from dq_pipeline.warehouse.sql import sql, table
from dq_pipeline_tests import faults

pytestmark = pytest.mark.slow


@pytest.fixture
def bench(on_engine):
    bench = on_engine("bigquery")
    bench.pipeline()
    return bench


@pytest.fixture
def warehouse(bench):
    with bench.project.target.warehouse.open({}) as warehouse:
        yield warehouse


def settings(**given):
    return BigQuerySettings.model_validate({"type": "bigquery", "project": "dq-test", **given})


@pytest.mark.parametrize(
    ("expression", "refusal"),
    [
        ("STRIP_ACCENTS(city)", "Function not found: STRIP_ACCENTS"),
        ("city = n", "No matching signature for operator ="),
        ("COUNT(*) FILTER (WHERE n > 1)", "ZetaSQL refuses"),
    ],
)
def test_the_analyzer_refuses_what_only_duckdb_accepts(bench, warehouse, expression, refusal):
    bench.create_table("places", {"city": "text", "n": "integer"}, [("1", 1)])
    source = warehouse.render(table(bench.schema, "places"))
    assert list(warehouse.run(f"SELECT UPPER(city) FROM {source}")) == [[("1",)]]
    with pytest.raises(AssertionError, match=refusal):
        warehouse.execute(f"SELECT {expression} FROM {source}")


def test_the_analyzer_sees_tables_as_they_stand(bench):
    bench.create_table("places", {"n": "integer"}, [(1,)])
    assert bench.sql("SELECT n + 1 FROM places") == [(2,)]
    bench.create_table("places", {"n": "text"}, [("1",)])
    with pytest.raises(AssertionError, match="No matching signature"):
        bench.sql("SELECT n + 1 FROM places")


def test_expressions_mean_what_they_mean_on_duckdb(warehouse, tmp_path):
    assert set(DuckDB.functions) < set(BigQuery.functions)
    expressions = [
        "-7 / 0",
        "7 // 2",
        "-7 % 3",
        "CONCAT('a', NULL, 1)",
        "CONCAT_WS('-', 'a', NULL, 2)",
        "TRIM(' \u00a0a\t ')",
        "LTRIM(' \na ')",
        "REGEXP_FULL_MATCH('ab', 'a|b')",
        "CAST('1.256' AS DECIMAL(10, 2))",
        "dq_integer('12.0')",
        "dq_instant('2025-03-04T05:06:07-03:00')",
        "dq_instant('2025-02-30 05:06:07')",
        "dq_local_time('2025-11-02 01:30:00', 'America/New_York')",
        "dq_local_time('2025-11-02 00:30:00', 'America/New_York')",
        "dq_local_time('2025-03-09 02:30:00', 'America/New_York')",
        "dq_timestamp_text(CAST('2025-03-04 05:06:07.25' AS TIMESTAMP))",
    ]
    with DuckDBSettings(type="duckdb", path=tmp_path / "peer.duckdb").open({}) as peer:
        expected, found = (
            {text: engine.value(sql(f"SELECT {text} AS x")) for text in expressions}
            for engine in (peer, warehouse)
        )
    assert found == expected


def test_columns_that_bigquery_would_refuse_or_misread_are_published(bench):
    bench.pipeline(csv="price (R$),a.b,a/b,t,_partition\nv,w,x,y,z\n")
    bench.run()
    stored = '"price _x28_R_x24__x29_", a_x2e_b, a_x2f_b, t, dq_partition'
    assert bench.sql(f"SELECT {stored} FROM judged_t") == [("v", "w", "x", "y", "z")]


def test_a_table_is_refilled_in_place_with_one_change_for_many_columns(bench, warehouse):
    bench.create_table("kept", {"a": "text", "x": "text", "y": "text"}, [("old", "", "")])
    row = ("new", Decimal("1.5"), datetime(2025, 3, 4, 5))
    bench.create_table("next", {"A": "text", "b": "decimal", "c": "timestamp"}, [row])
    bench.statements.clear()
    warehouse.swap([(table(bench.schema, "next"), table(bench.schema, "kept"))])
    assert [s.split()[0] for s in bench.statements if "`kept`" in s] == ["ALTER", "MERGE", "ALTER"]
    assert bench.sql("SELECT * FROM kept") == [row]


def test_a_failed_query_is_an_error_with_its_cause(warehouse):
    with pytest.raises(WarehouseError, match="out of stock"):
        warehouse.execute("SELECT ERROR('out of stock')")


@pytest.fixture
def scripted(monkeypatch):
    """A server that gives `replies` in turn, the last for ever, and keeps `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = server.replies[min(len(server.requests), len(server.replies)) - 1]
            if status:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setattr(bigquery_client, "RETRY_SECONDS", 0.01)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.endpoint = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


DONE = (200, {"jobComplete": True, "totalBytesProcessed": "70", "totalRows": "0"})


def fault(status, reason, message="the cause"):
    return status, {
        "error": {"message": message, "errors": [{"reason": reason, "message": message}]}
    }


def test_jobs_carry_labels_and_limits_and_their_bytes_are_added_up(scripted):
    scripted.replies = [DONE]
    given = settings(
        endpoint=scripted.endpoint, location="EU", max_bytes_billed=10**9, statement_timeout="5m"
    )
    with given.open({"pipeline": "Orders 2", "run": "a-1"}) as warehouse:
        warehouse.execute("SELECT 1")
        warehouse.execute("SELECT 2")
    assert warehouse.scanned() == 140
    sent = json.loads(scripted.requests[0])
    assert sent["labels"] == {"application": "dq", "pipeline": "orders_2", "run": "a-1"}
    assert (sent["location"], sent["maximumBytesBilled"]) == ("EU", "1000000000")
    assert int(sent["jobTimeoutMs"]) == 300_000


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (fault(403, "rateLimitExceeded"), WarehouseUnavailable),
        (fault(503, "backendError"), WarehouseUnavailable),
        (fault(400, "invalidQuery", "the cause: concurrent update"), WarehouseUnavailable),
        ((None, None), WarehouseUnavailable),
        (fault(403, "accessDenied"), WarehouseError),
        (fault(403, "quotaExceeded"), WarehouseError),
        (fault(400, "bytesBilledLimitExceeded"), WarehouseError),
    ],
)
def test_faults_that_may_pass_are_told_from_those_that_will_not(scripted, reply, kind):
    scripted.replies = [reply]
    with (
        settings(endpoint=scripted.endpoint).open({}) as warehouse,
        pytest.raises(WarehouseError, match="the cause" if reply[0] else "Cannot reach") as raised,
    ):
        warehouse.execute("SELECT 1")
    assert raised.type is kind


def test_a_request_is_repeated_after_a_rate_limit(scripted, monkeypatch):
    monkeypatch.setattr(bigquery_client, "RETRY_SECONDS", 30)
    scripted.replies = [fault(403, "rateLimitExceeded"), DONE]
    with settings(endpoint=scripted.endpoint).open({}) as warehouse:
        warehouse.execute("SELECT 1")
    assert len(scripted.requests) == 2


@pytest.mark.parametrize("key", ["hunter2", '["hunter2"]', '{"private_key": "hunter2"}'])
def test_a_broken_key_is_named_and_never_shown(key, tmp_path):
    (tmp_path / "key.json").write_text(key)
    for given in (settings(key_json=key), settings(key_file=tmp_path / "key.json")):
        with pytest.raises(ConfigError, match="not a service account's JSON key") as raised:
            given.open({}).execute("SELECT 1")
        assert "hunter2" not in f"{raised.value} {given!r} {given.describe()}"


def test_a_refused_key_fails_to_sign_in_and_is_not_shown(scripted, monkeypatch):
    private = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key = {"client_email": "dq@example.test", "private_key": private.decode()}
    key["token_uri"] = scripted.endpoint
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", scripted.endpoint)
    scripted.replies = [(400, {"error": "invalid_grant", "error_description": "key revoked"})]
    with (
        settings(key_json=json.dumps(key)).open({}) as warehouse,
        pytest.raises(WarehouseError, match=r"Cannot sign in.*key revoked") as raised,
    ):
        warehouse.execute("SELECT 1")
    assert b"assertion=" in scripted.requests[0]
    assert private.decode().splitlines()[1] not in str(raised.value)


def test_a_key_is_never_sent_to_an_emulator(scripted):
    with pytest.raises(ValidationError, match="not both"):
        settings(key_json="{}", endpoint=scripted.endpoint)


def test_without_the_extra_settings_load_and_opening_gives_the_install_command():
    program = """
import sys
sys.modules.update({"dagster_gcp": None, "google.cloud.bigquery": None, "google.auth": None})
from dq_pipeline.warehouse.bigquery import BigQuerySettings
BigQuerySettings(type="bigquery", project="dq-test").open({})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ConfigError" in done.stderr
    assert 'pip install ".[bigquery]"' in done.stderr


def test_a_rebuild_bills_no_preview_and_merges_only_the_clustered_tables(bench):
    bench.pipeline("", "id\n1\n")
    bench.run()
    bench.statements.clear()
    bench.run(full_refresh=True)
    assert [one.split()[2] for one in bench.statements if one.startswith("MERGE")] == [
        f"`{bench.schema}`.`{name}`" for name in ("dq_clean_changes", "t", "judged_t", "changes")
    ]
    assert not any(one.endswith("LIMIT 5") or "CREATE SCHEMA" in one for one in bench.statements)
    assert bench.sql("SELECT id FROM t") == bench.sql("SELECT id FROM judged_t") == [("1",)]


def test_a_column_that_cannot_be_dropped_stays_empty(bench):
    def refuse(*_):
        raise WarehouseError("BigQuery: the table has row access policies")

    bench.pipeline("", "id,old\n1,a\n")
    bench.run()
    bench.write("in/a.csv", "id\n2\n")
    with faults.intercepting(bench, lambda statement: "DROP COLUMN" in statement, refuse):
        bench.run()
        bench.write("in/b.csv", "id\n3\n")
        bench.run()
    assert bench.sql('SELECT id, "old" FROM judged_t ORDER BY 1') == [("2", None), ("3", None)]


def test_the_doctor_names_a_source_in_another_location(bench, warehouse):
    from google.cloud.bigquery import Dataset

    far = Dataset(f"dq-test.{bench.schema}_far")
    far.location = "EU"
    with warehouse._connected() as client:
        client.create_dataset(far)
    bench.pipeline("columns: {a: {trim: true}}", source=f"{{table: {bench.schema}_far.src}}")
    with closing(examine(bench.project)) as trials:
        found = next(one for one in trials if one.name == "source of t")
    assert not found.ok and "Set `location: EU`" in found.detail


def test_the_doctor_drops_its_dataset_where_there_is_no_dml(bench, warehouse):
    def refuse(*_):
        raise WarehouseError("BigQuery: DML queries are not allowed in the free tier")

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Lease, "_update", refuse)
        assert [(one.name, one.ok) for one in examine(bench.project)] == [
            ("connect", False),
            ("clean up", True),
        ]
    assert bench.statements[-1].startswith("DROP SCHEMA")


def test_a_replaced_file_is_removed_within_constant_bounds(bench):
    bench.write("in/a.csv", "id\n1\n")
    bench.write("in/b.csv", "id\n2\n")
    bench.run()
    bench.write("in/b.csv", "id\n3\n")
    bench.statements.clear()
    bench.run()
    [merge] = [s for s in bench.statements if re.match(r"MERGE INTO \S*judged_t", s)]
    assert re.search(r"_row` BETWEEN '\w+-0+1' AND '\w+-0+1'", merge)
    assert bench.published("id") == [("1",), ("3",)]


def test_a_teams_resource_must_have_the_targets_location(bench):
    class Ours(dg.ConfigurableResource):
        def get_client(self):
            return nullcontext(SimpleNamespace(location="US"))

        def teardown_after_execution(self, context):
            pass

    settings = bench.project.target.warehouse.model_copy(update={"location": "EU"})
    theirs = SimpleNamespace(**{**dict(settings), "resource": Ours()})
    with pytest.raises(WarehouseError, match="target's `location`, EU"), open_client(theirs):
        pass
