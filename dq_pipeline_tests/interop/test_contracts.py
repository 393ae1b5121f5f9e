"""`dq import odcs` and `dq export odcs`."""

import json
from importlib.resources import files

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from dq_pipeline.cli import main
from dq_pipeline_tests.interop.test_export import WINDOW, exported, monitored, verdicts
from dq_pipeline_tests.workbench import Workbench

HEAD = "apiVersion: v3.1.0\nkind: DataContract\nid: shop\nversion: 1.0.0\nstatus: active\n"
CONTRACT = """
servers: [{server: dev, type: duckdb, database: test.duckdb}]
team: [{username: sales, role: Owner}]
slaProperties:
  - {property: latency, value: 4, unit: days, element: order.seen}
  - {property: retention, value: 3, unit: y}
schema:
  - name: order
    physicalName: events
    quality:
      - {id: rows_pass, metric: rowCount, mustBeGreaterThan: 9}
      - {id: rows_fail, metric: rowCount, mustBeLessThan: 10}
      - {id: not_between_fail, metric: rowCount, mustNotBeBetween: [5, 15]}
      - {id: pairs_warn, metric: duplicateValues, arguments: {properties: [key, kind]},
         mustBe: 0, severity: warning}
      - {id: by_name_pass, type: sql, query: 'SELECT COUNT(*) FROM "order", known', mustBe: 60}
      - {id: boolean_pass, type: sql, query: "SELECT MIN(id) = 1 FROM {object}", mustBe: true}
      - {id: prose, type: text, description: Orders are real.}
      - {id: writes, type: sql, query: DROP TABLE known, mustBe: 0}
    properties:
      - name: key
        physicalName: id
        primaryKey: true
        relationships: [to: known.id]
        quality:
          - {id: share_pass, metric: nullValues, mustBeLessOrEqualTo: 10, unit: percent}
          - {id: strict_share_fail, metric: nullValues, mustBeLessThan: 10, unit: percent}
          - {id: exactly_fail, metric: nullValues, mustBe: 2}
          - {id: older_fail, rule: duplicateCount, mustBeLessThan: 1}
          - {id: repeats_pass, metric: duplicateValues, mustBeLessThan: 31, unit: percent}
      - name: kind
        classification: restricted
        logicalTypeOptions: {minLength: 1, pattern: "[abi]", format: email}
        quality:
          - {id: missing_pass, metric: missingValues, arguments: {missingValues: [null, b]},
             mustBe: 3}
          - {id: text_null_pass, metric: missingValues, arguments: {missingValues: ["null"]},
             mustBe: 0}
          - {id: valid_pass, metric: invalidValues, arguments: {validValues: [a, b]},
             mustBeLessThan: 2}
          - {id: anchored_fail, metric: invalidValues, arguments: {pattern: "^[abi]$"}, mustBe: 0}
      - name: amount
        logicalTypeOptions: {minimum: -1, exclusiveMinimum: true, maximum: 7, multipleOf: 0.5}
        quality:
          - {id: strict_fail, type: sql, query: "SELECT MAX({property}) FROM {object}",
             mustBeLessThan: 7}
          - {id: other_engine, type: custom, engine: soda, implementation: x}
"""


def imported(folder, contract, *options):
    (folder / "contract.yaml").write_text(contract)
    arguments = ["import", "odcs", str(folder / "contract.yaml"), "--out", str(folder / "out")]
    return CliRunner().invoke(main, [*arguments, *options], catch_exceptions=False)


def validate(contract):
    schema = json.loads((files("open_data_contract_standard") / "schema.json").read_text("utf-8"))
    jsonschema.validate(yaml.safe_load(contract), schema)


def test_a_contracts_rules_keep_their_meaning_or_are_listed(bench, tmp_path):
    monitored(bench)
    result = imported(tmp_path, HEAD + CONTRACT)
    out = Workbench.existing(tmp_path / "out")
    found = {name: one["status"] for name, one in out.checks().items()}
    named = {name for name in found if name.endswith(("_pass", "_warn", "_fail"))}
    assert len(named) == 16
    assert {name: found.pop(name) for name in named} == {name: name[-4:] for name in named}
    assert found == {
        **dict.fromkeys(["id_required", "primary_key", "id_references"], "fail"),
        **dict.fromkeys(["source_readable", "kind_min_length", "kind_pattern"], "pass"),
        **dict.fromkeys(["amount_maximum", "amount_multiple_of", "seen_freshness"], "pass"),
        "amount_exclusive_minimum": "fail",
    }
    for omitted in ("rule prose", "rule writes", "rule other_engine", "format", "level retention"):
        assert f" {omitted}: " in result.stderr
    [pipeline] = out.project.pipelines.values()
    assert (pipeline.owner, pipeline.sensitive, pipeline.publishes) == ("sales", ["kind"], False)


@pytest.mark.parametrize("settings", ["", WINDOW])
def test_export_then_import_keeps_the_verdicts(bench, tmp_path, settings):
    monitored(bench, settings)
    contract = exported(bench, "odcs")
    validate(contract)
    assert ("metric: nullValues" in contract) == ("type: sql" in contract) == (not settings)
    assert " rule " not in imported(tmp_path, contract).stderr
    assert verdicts(Workbench.existing(tmp_path / "out")) == verdicts(bench)


def test_what_only_dq_can_judge_comes_back_as_it_was(bench, tmp_path):
    settings = """
        timezone: Europe/Lisbon
        columns:
          seen: {checks: [freshness: {business_hours: {from: "08:00"}, warn: {above: 8h}}]}
        checks: [schema_changes, row_count: {warn: anomaly, fail: {below: 1}}]
    """
    bench.pipeline(settings, source="{table: events}")
    imported(tmp_path, exported(bench, "odcs"))
    before, after = (
        one.project.pipelines["t"] for one in (bench, Workbench.existing(tmp_path / "out"))
    )
    assert after.timezone == before.timezone
    assert {one.signature() for one in after.all_checks} == {
        one.signature() for one in before.all_checks
    }


@pytest.mark.parametrize(
    "warehouse",
    [
        {"type": "postgres", "url": "postgresql://dq:hunter2@db/shop"},
        {"type": "snowflake", "account": "a", "user": "u", "database": "d", "password": "hunter2"},
        {"type": "bigquery", "project": "shop", "key_json": "hunter2"},
    ],
    ids=lambda warehouse: warehouse["type"],
)
def test_the_contract_of_a_pipeline_that_publishes_is_valid_and_has_no_secret(tmp_path, warehouse):
    bench = Workbench(tmp_path, warehouse)
    bench.example("orders")
    contract = exported(bench, "odcs", name="orders")
    validate(contract)
    assert "hunter2" not in contract
    assert [one["name"] for one in yaml.safe_load(contract)["schema"]] == [
        "orders",
        "judged_orders",
    ]


@pytest.mark.parametrize(
    ("contract", "message"),
    [
        (HEAD, "describes no table"),
        (f"{HEAD}schema: [{{name: a, physicalType: topic}}]", "describes no table"),
        (f"{HEAD}schema:\n- properties: []", "contract.yaml:7: schema: `name` is missing"),
        (f"{HEAD}schema: [{{name: a, quality: [mustBeLessThan: x]}}]", "mustBeLessThan: Input"),
        (f"{HEAD}schema: [{{name: 'a.${{HOME}}'}}]", "has no table that dq can name"),
        (HEAD.replace("v3.1.0", "v2.2.2"), "contract.yaml:1: apiVersion: dq reads version 3"),
        ("dataContractSpecification: 1.1.0", "expected `kind: DataContract`"),
    ],
)
def test_a_contract_that_cannot_be_imported_writes_nothing(tmp_path, contract, message):
    result = imported(tmp_path, contract)
    assert result.exit_code
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_server_and_the_schema_can_be_chosen(tmp_path):
    servers = (
        "[{server: a, type: duckdb, database: a.db}, {server: b, type: duckdb, database: b.db}]"
    )
    contract = f"{HEAD}servers: {servers}\nschema: [name: t]"
    assert "has no server 'c'" in imported(tmp_path, contract, "--server", "c").stderr
    imported(tmp_path, contract, "--server", "b", "--schema", "sales")
    project = Workbench.existing(tmp_path / "out").project
    assert project.target.warehouse.path.resolve() == tmp_path / "b.db"
    assert project.pipelines["t"].source.table == "sales.t"
