"""`dq validate`."""

import os
import textwrap

import pytest

TARGETS = """
target: ${DQ_TEST_ENV}
targets:
  local:
    warehouse: {type: duckdb, path: local.duckdb}
  postgres:
    warehouse:
      type: postgres
      url: ${DQ_TEST_DATABASE}
      timeout: ${DQ_TEST_TIMEOUT}
    heartbeat: ${DQ_TEST_HEARTBEAT}
    alerts: {url: "${DQ_TEST_SLACK}"}
    filler: {type: openai, model: "${DQ_TEST_FILLER}", api_key: "${DQ_TEST_KEY}"}
    judge: {type: openai, model: "${DQ_TEST_JUDGE}", api_key: "${DQ_TEST_KEY}"}
  snowflake:
    warehouse:
      type: snowflake
      account: ${DQ_TEST_ACCOUNT}
      user: dq
      database: quality
      password: ${DQ_TEST_PASSWORD}
      port: ${DQ_TEST_PORT}
  bigquery:
    warehouse: {type: bigquery, project: "${DQ_TEST_PROJECT}", key_json: "${DQ_TEST_JSON}"}
"""


def configure(bench, text):
    (bench.folder / "dq.yaml").write_text(textwrap.dedent(text).lstrip("\n"))


def places(result):
    assert result.exit_code == 2
    return [os.path.basename(line.partition(": ")[0]) for line in result.stderr.splitlines()[:-1]]


def test_every_target_passes_with_no_secret_and_nothing_is_written(bench, monkeypatch):
    monkeypatch.setenv("DQ_TEST_KEY", "")
    configure(bench, TARGETS)
    bench.pipeline(source='{table: "${DQ_TEST_SCHEMA}.orders"}')
    before = set(bench.folder.rglob("*")), dict(os.environ)
    result = bench.dq("validate")
    assert result.exit_code == 0, result.output
    assert "Targets: local, postgres, snowflake, bigquery" in result.stdout
    assert "DQ_TEST_KEY, DQ_TEST_PASSWORD" in result.stdout
    assert (set(bench.folder.rglob("*")), dict(os.environ)) == before


def test_each_mistake_is_listed_once_with_its_line_though_no_target_loads(bench):
    configure(
        bench,
        """
        target: prod
        targets:
          a:
            warehouse: {type: duckdb, pth: a.duckdb}
          b:
            warehouse: {type: postgres, url: "mysql://dq:${DQ_TEST_PASSWORD}@db/quality"}
        """,
    )
    bench.pipeline("timezone: Mars\ncolumns:\n  a: {checks: [not_nul]}")
    bench.write("u.yaml", "name: u\nsource: [")
    result = bench.dq("validate")
    assert places(result) == [
        *("dq.yaml:1", "dq.yaml:4", "dq.yaml:6", "t.yaml:3", "t.yaml:5", "u.yaml:2")
    ]
    assert "(not set here: DQ_TEST_PASSWORD)" in result.stderr


def test_a_variable_that_is_set_is_checked_and_not_shown(bench, monkeypatch):
    monkeypatch.setenv("DQ_TEST_DATABASE", "mysql://dq:hunter2@db/quality")
    configure(bench, TARGETS)
    bench.pipeline()
    result = bench.dq("validate", "--target", "postgres")
    assert places(result) == ["dq.yaml:8"]
    assert "hunter2" not in result.output
    assert bench.dq("validate", "--target", "local").exit_code == 0
    assert "Did you mean 'local'" in bench.dq("validate", "--target", "locl").stderr


def test_a_name_that_is_too_long_for_one_target(bench):
    configure(bench, TARGETS)
    bench.write("long.yaml", f"source: {{table: a}}\nname: {'n' * 70}")
    assert places(bench.dq("validate")) == ["long.yaml:2"]


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        ("a/judged_a", "other", "own assets"),
        ("b/judged_b", "a/judged_a", "in a cycle"),
    ],
)
def test_what_dagster_would_refuse(bench, first, second, problem):
    for name, asset in (("a", first), ("b", second)):
        bench.write(
            f"{name}.yaml", f"name: {name}\nschema: {name}\nsource: {{files: x, asset: {asset}}}"
        )
    result = bench.dq("validate")
    assert problem in result.stderr
    assert places(result)[0] == "a.yaml:3"
