"""Exports are run on DuckDB and the stand-ins, and compared with what dq itself finds."""

import json
import os
import re
import subprocess
from datetime import UTC, datetime, timedelta

import duckdb
import jinja2
import pytest
import sqlglot
from google.cloud.dataplex_v1 import DataQualitySpec
from ruamel.yaml import YAML
from sqlglot.tokens import TokenType

from dq_pipeline.run.session import writing
from dq_pipeline.run.stages import build
from dq_pipeline.warehouse.sql import table
from dq_pipeline_tests.stand_ins import bigquery_analyzer

ODD = "it's $$; {{ 1/0 }} {% endraw %} ${data()} \\"
COLUMNS = {"id": "integer", "kind": "text", "amount": "float", "seen": "timestamp"}
CHECKS = f"""
columns:
  id:
    checks:
      - not_null
      - unique: {{warn: 0, fail: 1}}
      - unique: {{name: share_repeated, fail: 25%}}
      - unique: {{name: unique_per_kind, by: kind, fail: 1, warn: 0}}
      - references: {{table: known, ignore_null: true, fail: 2, warn: 1}}
  kind:
    checks:
      - accepted_values:
          {{values: [a, {json.dumps(ODD)}], fail: 3, warn: 2, description: "x\\ny {{{{"}}
      - pattern: {{regex: '\\w', fail: 20%, warn: 10%}}
      - not_null: {{where: id > 3, by: id}}
  amount:
    checks:
      - range: {{min: 0, fail: 100%, warn: 0}}
      - range: {{name: filtered, min: 0, where: id < 3, fail: 30%}}
      - avg: {{warn: {{above: 2.1}}, fail: {{above: 2.4}}}}
      - max: {{by: kind, fail: {{above: 6}}}}
      - sum: {{where: id > 99, fail: {{below: 1}}}}
  seen:
    checks:
      - not_future
      - freshness: {{warn: {{above: 30m}}, fail: {{above: 2h}}}}
checks:
  - row_count: {{fail: {{below: 11}}}}
  - sql: {{query: "SELECT COUNT(*) FROM this WHERE id = 1", warn: {{above: 2}}}}
"""
WINDOW = "window: {time: seen, last: 270m}"
CLEANING = """
key: [id]
corrections: fixes.csv
columns:
  id: {type: integer}
  city: {values: [São Paulo, Santos], aliases: {SP: São Paulo}, missing: [N/A]}
  day: {type: date, format: "%d/%m/%Y"}
  paid: {type: boolean}
  price: {type: decimal, decimal: ","}
"""
CSV = """
id,city,day,paid,price,note
1, sao  PAULO ,03/04/2025,yes,"1,5",a
2,sp,31/02/2025,N,2,
3,N/A,,maybe,x,c
4,Lisboa,01/12/2024,,,d
"""


def monitored(bench, window=""):
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    ids = [1, 1, 1, 2, 3, 4, 5, 6, 7, None]
    kinds = ["a", "a", "a", "b", "b", ODD, None, "a", "a", "a"]
    amounts = [-1.0, 2.0, 3.0, None, 1.0, 7.0, 2.0, 2.0, 2.0, 2.0]
    times = [now + timedelta(hours=5), *(now - timedelta(hours=n) for n in range(1, 10))]
    bench.pipeline(window + CHECKS, source="{table: events}")
    bench.create_table("events", COLUMNS, list(zip(ids, kinds, amounts, times, strict=True)))
    bench.create_table("known", {"id": "integer"}, [(n,) for n in (1, 2, 3, 4, 5, None)])


def worst(statuses):
    """From (check, status) pairs, the checks that warn or fail."""
    ranked = sorted(statuses, key=lambda pair: pair[1] == "fail")
    return {check: status for check, status in ranked if status in ("warn", "fail")}


def verdicts(bench):
    results = bench.checks().values()
    assert "error" not in {result["status"] for result in results}
    found = worst((result["check"], result["status"]) for result in results)
    assert set(found.values()) == {"warn", "fail"}
    return found


def exported(bench, form, *options, name="t"):
    result = bench.dq("export", form, name, *options)
    assert result.exit_code == 0, result.output
    return result.stdout


def runner(warehouse):
    return lambda statement: [row for batch in warehouse.run(statement) for row in batch]


def statements(script, dialect):
    start = None
    for token in sqlglot.tokenize(script, read=dialect):
        start = token.start if start is None else start
        if token.token_type == TokenType.SEMICOLON:
            yield script[start : token.start]
            start = None


@pytest.mark.parametrize(("window", "types_known"), [("", True), (WINDOW, True), (WINDOW, False)])
def test_dbt_tests_give_the_verdicts_of_dq_check(bench, tmp_path, window, types_known):
    monitored(bench, window)
    database = tmp_path / "test.duckdb"
    database.rename(database if types_known else tmp_path / "aside")
    exported(bench, "dbt", "--out", tmp_path / "dbt")
    if not types_known:
        (tmp_path / "aside").rename(database)
    [source] = YAML().load(tmp_path / "dbt/models/dq_t.yml")["sources"]
    tables = {(source["name"], "t"): f"{source['schema']}.{source['tables'][0]['identifier']}"}
    found, settings, rows = [], {}, {}
    with duckdb.connect(tmp_path / "test.duckdb") as connection:
        for test in (tmp_path / "dbt/tests").iterdir():
            query = jinja2.Template(test.read_text()).render(
                config=lambda **given: settings.update(given) or "", source=lambda *key: tables[key]
            )
            rows[test.stem] = [row[:2] for row in connection.execute(query).fetchall()]
            if rows[test.stem]:
                status = {"error": "fail", "warn": "warn"}[settings["severity"]]
                found.append((test.name.split("__")[1], status))
    assert worst(found) == verdicts(bench)
    assert rows["t__amount_range__warn"] == [(1, "a"), (2, "b")]
    assert rows["t__unique_per_kind__warn"] == [(1, "a")] * 3


def test_a_removed_check_leaves_no_dbt_test_and_other_files_stay(bench, tmp_path):
    tests = tmp_path / "dbt/tests"
    checks = "columns: {id: {checks: [not_null, unique, non_zero]}}"
    bench.pipeline(checks, source="{table: events}")
    exported(bench, "dbt", "--out", tests.parent)
    written = (tests / "t__id_unique__fail.sql").read_text()
    (tests / "t__copied__fail.sql").write_text(written)
    (tests / "t__id_non_zero__fail.sql").write_text(f"{written}LIMIT 5")
    (tests / "t__mine__fail.sql").write_text("SELECT 1")
    (tests / "t__released__fail.sql").write_text(
        "{{ config(severity='error') }}\n-- x\nSELECT * FROM {{ source('dq_t_source', 't') }}"
    )
    bench.pipeline("columns: {id: {checks: [not_null]}}", source="{table: events}")
    exported(bench, "dbt", "--out", tests.parent)
    left = {path.name.split("__")[1] for path in tests.iterdir()}
    assert left == {"id_not_null", "copied", "id_non_zero", "mine"}


@pytest.mark.parametrize(
    ("source", "is_parsed", "reads"),
    [
        ("{table: dev.orders}", True, "ref('orders')"),
        ("{table: prod.orders, asset: orders}", True, "ref('orders')"),
        ("{table: raw.orders}", True, "source('dq_t_source', 't')"),
        ("{table: prod.orders}", False, "ref('orders')"),
    ],
)
def test_a_dbt_test_refers_to_the_model_that_builds_its_table(bench, source, is_parsed, reads):
    project = bench.folder / "dbt"
    model = {"unique_id": "m", "resource_type": "model", "name": "orders", "schema": "dev"}
    manifest = {
        "metadata": {"dbt_schema_version": "/manifest/v12.json"},
        "nodes": {"m": model | {"original_file_path": "models/orders.sql"}},
    }
    files = {"dbt_project.yml": "test-paths: [checks]", "models/orders.sql": "SELECT 1 AS id"}
    files |= {"target/manifest.json": json.dumps(manifest)} if is_parsed else {}
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    bench.pipeline("columns: {id: {checks: [not_null]}}", source=source)
    exported(bench, "dbt", "--out", project)
    assert f"{{{{ {reads} }}}}" in (project / "checks/t__id_not_null__fail.sql").read_text()


@pytest.mark.slow
def test_dataplex_rules_give_the_verdicts_of_dq_check(on_engine):
    bench = on_engine("bigquery")
    monitored(bench, "window: {time: seen, last: 2d}")
    spec = YAML().load(exported(bench, "dataplex", "--connect"))
    table, found = f"`{bench.schema}`.`events`", []
    with bench.project.target.warehouse.open({}) as warehouse:
        for rule in DataQualitySpec.from_json(json.dumps(spec)).rules:
            assert re.fullmatch("[a-z][a-z0-9-]{0,61}[a-z0-9]", rule.name)
            if assertion := rule.sql_assertion.sql_statement:
                assert ";" not in assertion
                failed = runner(warehouse)(assertion.replace("${data()}", table))
            else:
                passes = rule.row_condition_expectation.sql_expression
                [(share,)] = runner(warehouse)(f"SELECT COUNTIF({passes}) / COUNT(*) FROM {table}")
                failed = share < (rule.threshold or 1)
            if failed:
                found.append(rule.name.replace("-", "_").rsplit("_", 1))
    assert worst(found) == verdicts(bench)


def test_a_dataplex_threshold_is_used_only_where_it_means_the_same(bench):
    monitored(bench)
    rules = {rule["name"]: rule for rule in YAML().load(exported(bench, "dataplex"))["rules"]}
    assert rules["kind-pattern-fail"]["threshold"] == 0.8
    assert rules["amount-range-warn"]["threshold"] == 1
    for name in ("amount-range-fail", "filtered-fail", "kind-accepted-values-fail"):
        assert "sqlAssertion" in rules[name]


SYSTEM = {
    "NULL_COUNT": "SELECT COUNT(*) - COUNT({0}) FROM ARG_T",
    "ROW_COUNT": "SELECT COUNT(*) FROM ARG_T",
    "DUPLICATE_COUNT": "SELECT COUNT_IF(n > 1) FROM (SELECT COUNT(*) n FROM ARG_T GROUP BY {0})",
}
ASSOCIATION = re.compile(
    r"ALTER TABLE (?P<table>\S+)\s+ADD DATA METRIC FUNCTION (?P<function>\S+) "
    r"ON \((?P<columns>.*?)(, TABLE\((?P<other>\S+)\((?P<theirs>.*)\)\))?\)"
    r"(\s+FILTER (?P<filter>.*))?(\s+WITHIN GROUP \((?P<by>.*)\))?\s+EXPECTATION (?P<limits>.*)"
)


@pytest.mark.slow
def test_snowflake_functions_give_the_verdicts_of_dq_check(bench, engines):
    """The stand-in has no data metric functions, so their bodies are run as queries."""
    bench.warehouse = engines("snowflake").settings("exported")
    bench.target()
    monitored(bench)
    bodies, found = {}, []
    with bench.project.target.warehouse.open({}) as warehouse:
        run = runner(warehouse)
        for statement in statements(exported(bench, "snowflake", "--connect"), "snowflake"):
            if created := re.match(r"CREATE OR REPLACE DATA METRIC FUNCTION (\S+?)\(", statement):
                body = sqlglot.tokenize(statement, read="snowflake")[-1].text
                clock = "SNOWFLAKE.CORE.DATA_METRIC_SCHEDULED_TIME()"
                bodies[created[1]] = body.replace(clock, "CURRENT_TIMESTAMP()")
            elif "ADD DATA METRIC" in statement:
                added = ASSOCIATION.fullmatch(statement)
                function, by = added["function"], added["by"] or "1"
                body = bodies.get(function) or SYSTEM[function.split(".")[-1]].format(
                    added["columns"]
                )
                rows = f"FROM {added['table']} WHERE {added['filter'] or 'TRUE'}"
                group = f"COALESCE(CAST({by} AS VARCHAR), '')"
                other = (
                    added["other"]
                    and f", ARG_U AS (SELECT {added['theirs']} FROM {added['other']})"
                )
                for (key,) in run(f"SELECT DISTINCT MD5({group}) {rows}"):
                    own = f"SELECT {added['columns'] or '1 AS n'} {rows} AND MD5({group}) = '{key}'"
                    [(value,)] = run(f"WITH ARG_T AS ({own}){other or ''} {body}")
                    for check, status, met in re.findall(
                        r'"(\w+)_(\w+)" \((.*?)\)', added["limits"]
                    ):
                        truth = duckdb.execute(
                            f"SELECT {met} FROM (SELECT ?::DOUBLE AS VALUE)", [value]
                        )
                        if truth.fetchone() == (False,):
                            found.append((check.lower(), status.lower()))
    assert worst(found) == verdicts(bench)


@pytest.mark.parametrize("engine", ["snowflake", "bigquery"])
def test_the_view_has_the_rows_of_the_clean_table(bench, engine, tmp_path):
    """The view is translated back to DuckDB's dialect, and run there."""
    bench.pipeline(CLEANING, "id,city,day,paid,price,note\n9,,,,,superseded\n")
    bench.write("fixes.csv", "id,city,paid,reason\n3,Santos,no,asked\n4,NULL,,unknown\n")
    for content in (None, CSV):
        if content:
            bench.write("in/a.csv", content)
        with writing(bench.project, bench.project.pipelines["t"]) as session:
            build(session, "raw", [])
    with writing(bench.project, bench.project.pipelines["t"]) as session:
        build(session, "clean", [])
    exported(bench, engine, "--out", tmp_path)
    [view] = [s for s in statements((tmp_path / "t.sql").read_text(), engine) if " VIEW " in s[:30]]
    with bench.project.target.warehouse.open({}) as warehouse:
        query = view.split("\n", 1)[1]
        if engine == "bigquery":
            shape = tuple((c.name, "STRING") for c in warehouse.columns(table("main", "raw_t")))
            bigquery_analyzer._analyze(query, ((("main", "raw_t"), shape),))
        rows = runner(warehouse)(sqlglot.transpile(query, read=engine, write="duckdb")[0])
    assert len(rows) == 4
    assert sorted(rows) == bench.sql(
        "SELECT id, city, day, paid, price, note, _faults FROM t ORDER BY 1"
    )


def ids_in_view(bench, engine, script):
    [view] = [s for s in statements(script.read_text(), engine) if " VIEW " in s[:30]]
    query = sqlglot.transpile(view.split("\n", 1)[1], read=engine, write="duckdb")[0]
    with bench.project.target.warehouse.open({}) as warehouse:
        return sorted(row[0] for row in runner(warehouse)(query))


@pytest.mark.parametrize("engine", ["snowflake", "bigquery"])
def test_the_view_has_only_the_deliveries_that_count(bench, engine, tmp_path):
    checks = "columns: {id: {checks: [numeric: {per: delivery, block: true}]}}"
    bench.pipeline(checks, "id\n1\n")
    bench.write("in/b.csv", "id\n2\n")
    bench.run()
    bench.write("in/a.csv", "id\n3\n")
    bench.write("in/held.csv", "id\nx\n")
    bench.run()
    bench.dq("unload", "t", "a.csv")
    bench.run()
    exported(bench, engine, "--out", tmp_path)
    assert bench.published("id") == [("1",), ("2",)]
    assert ids_in_view(bench, engine, tmp_path / "t.sql") == ["1", "2"]


@pytest.mark.parametrize("engine", ["snowflake", "bigquery"])
def test_the_view_takes_the_snapshot_with_the_highest_number(bench, engine, tmp_path):
    bench.pipeline(source='{files: "in/*", mode: snapshot}')
    bench.write("in/export_9.csv", "id\n9\n")
    bench.run()
    exported(bench, engine, "--out", tmp_path)
    bench.write("in/export_10.csv", "id\n10\n")
    bench.run()
    assert ids_in_view(bench, engine, tmp_path / "t.sql") == ["10"]


def test_the_scheduled_query_runs_under_a_service_account(bench, tmp_path):
    bench.pipeline("columns: {id: {type: integer}}")
    exported(bench, "bigquery", "--out", tmp_path)
    script = f'bq() {{ printf "%s\\n" "$@"; }}; . {tmp_path}/t_schedule.sh'

    def run(**variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True)

    assert run().returncode != 0
    given = dict(
        line.partition("=")[::2] for line in run(SERVICE_ACCOUNT="a@b").stdout.splitlines()
    )
    assert given["--service_account_name"] == "a@b"
    refresh = sqlglot.parse_one(json.loads(given["--params"])["query"], read="bigquery")
    assert (refresh.this.name, refresh.args["using"].name) == ("t_clean", "t_view")


@pytest.mark.parametrize("form", ["snowflake", "dataplex", "dbt", "odcs"])
def test_every_check_is_exported_or_listed_before_any_run(bench, form):
    bench.example("orders")
    result = bench.dq("export", form, "orders")
    assert result.exit_code == 0
    listed = re.findall(r"^Not exported: (\w+):", result.stderr, re.MULTILINE)
    body = re.sub(r"(?m)^(--|#) .*", "", result.stdout).lower().replace("-", "_")
    for check in bench.project.pipelines["orders"].all_checks:
        assert (check.name in listed) != (check.name in body), check.name
    assert all(line in result.stdout for line in result.stderr.splitlines())
    assert not (bench.folder / "test.duckdb").exists()


@pytest.mark.slow
def test_a_cloud_target_is_not_contacted(on_engine):
    bench = on_engine("snowflake")
    bench.pipeline("columns: {id: {checks: [not_null, non_zero]}}", source="{table: raw.events}")
    script = exported(bench, "snowflake")
    assert 'NULL_COUNT ON ("ID")' in script
    assert "id_non_zero: the type of 'id' is not known" in script
    assert not bench.statements


@pytest.mark.parametrize(
    ("scheme", "location"),
    [
        ("s3", "s3://b/it's/"),
        ("gs", "gcs://b/it's/"),
        ("az", "azure://<ACCOUNT>.blob.core.windows.net/b/it's/"),
    ],
)
def test_snowpipe_takes_the_files_that_the_pipeline_names(bench, scheme, location):
    bench.pipeline(
        "columns: {id: {type: integer}}", source=f'{{files: "{scheme}://b/it\'s/*.csv"}}'
    )
    script = exported(bench, "snowpipe")
    words = [token.text for token in sqlglot.tokenize(script, read="snowflake")]
    assert words[words.index("URL") + 2] == location
    names = ["a.csv", "a.csv.tmp", "old/a.csv", "acsv"]
    assert [n for n in names if re.fullmatch(words[words.index("PATTERN") + 2], n)] == ["a.csv"]
    assert ("NOTIFICATION" in words) == (scheme != "s3")
    cleaning = exported(bench, "snowflake")
    assert '"T_LANDING"' in cleaning
    assert 'ALTER TASK "MAIN"."T_TASK" RESUME' in cleaning


def test_snowpipe_refuses_local_files(bench):
    bench.pipeline()
    result = bench.dq("export", "snowpipe", "t")
    assert result.exit_code == 1
    assert "has none in `files`" in result.stderr


def test_what_needs_history_is_listed_and_a_fixed_limit_beside_it_is_kept(bench):
    settings = """
        schedule: [on_change, "5 4 * * *"]
        dedupe: {}
        columns: {id: {type: integer}}
        checks:
          - row_count: {warn: anomaly, fail: {below: 1}}
          - row_count: {name: daily, per: day, time: id, fail: {below: 1}}
          - freshness: {fail: {above: 1h}}
          - schema_changes
          - table_size
    """
    bench.pipeline(settings, source="{table: events}")
    script = exported(bench, "snowflake")
    listed = set(re.findall(r"Not exported: (.+?):", script))
    assert listed >= {"row_count.warn", "daily", "freshness", "schema_changes", "table_size"}
    assert listed >= {"dedupe", "schedule on_change"}
    assert re.findall(r'"(\w+)" \(VALUE', script) == ["ID_TYPE_WARN", "ROW_COUNT_FAIL"]
    assert script.count("'USING CRON 5 4 * * * UTC'") == 2
