"""What is generated: the JSON Schemas and an example's times."""

import json
from datetime import datetime

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from dq_pipeline.project.reference import pipeline_schema, project_schema
from dq_pipeline.project.scaffold import example_names, write_project


def is_valid(schema, text):
    return Draft7Validator(json.loads(schema)).is_valid(YAML(typ="safe").load(text))


@pytest.mark.parametrize("example", example_names())
def test_an_example_fits_the_schemas_that_its_files_name(tmp_path, example):
    write_project(tmp_path, example)
    files = list(tmp_path.rglob("*.yaml"))
    assert len(files) > 1
    for path in files:
        text = path.read_text("utf-8")
        named = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
        schema = json.loads((path.parent / named).read_text("utf-8"))
        Draft7Validator.check_schema(schema)
        Draft7Validator(schema).validate(YAML(typ="safe").load(text))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("key: id", "kye: id"),
        ("columns: {a: {type: integer}, b: }", "columns: {a: {type: int}}"),
        ("columns: {a: {checks: not_null}}", "columns: {a: {checks: notnull}}"),
        ("checks: [row_count: {fail: {below: 1}}]", "checks: [row_count: {fail: {belwo: 1}}]"),
        ("checks: [holds: {condition: a > 0}]", "checks: [holds]"),
        ("checks: [row_count: {warn: anomaly}]", "checks: [row_count: {wran: anomaly}]"),
    ],
)
def test_a_typo_in_a_pipeline_file_is_rejected(right, wrong):
    schema, start = pipeline_schema(), "name: t\nsource: {files: a.csv}\n"
    assert is_valid(schema, start + right)
    assert not is_valid(schema, start + wrong)


def test_a_typo_in_a_target_is_rejected():
    schema = project_schema()
    text = """targets: {a: {warehouse: {type: duckdb, path: a},
        judge: {type: builtin, max_calls: "${CALLS}"}}}"""
    assert is_valid(schema, text)
    for right, wrong in (("path", "pth"), ("duckdb", "duck"), ("${CALLS}", "many")):
        assert not is_valid(schema, text.replace(right, wrong))


def test_the_schema_knows_the_checks_that_a_project_names(bench):
    (bench.folder / "dq.yaml").write_text("targets: {a: {}}\nchecks: {mine: {query: SELECT 1}}")
    text = "name: t\nsource: {files: a.csv}\nchecks: [mine]"
    assert is_valid(bench.dq("schema", "pipeline").stdout, text)
    assert not is_valid(pipeline_schema(), text)


def test_the_times_of_the_sensors_example_follow_the_clock(tmp_path):
    write_project(tmp_path, "sensors", now=datetime(2030, 6, 1, 13, 5))
    incoming = tmp_path / "pipelines" / "incoming"
    assert "1019,DEV-1004,2030-06-01T12:45:00Z" in (incoming / "readings.csv").read_text()
    assert "TH-350X,2030-06-06," in (incoming / "devices.csv").read_text()
