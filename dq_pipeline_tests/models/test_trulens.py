"""Verdicts are read back as TruLens's dashboard reads them."""

import json

import pytest

from dq_pipeline_tests import scripted_models  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _paints(bench):
    rules = "columns: {colour: {values: [red, blue], fill: {from: note}}}"
    bench.pipeline(rules, "colour,note\n,red one\n,<b>blue</b>\n,neither\n")


def record_in(bench, database):
    bench.target(judge={"type": "scripted", "score": 0.75}, trulens={"database": database})


def records(path):
    from trulens.core.database.connector import DefaultDBConnector

    connector = DefaultDBConnector(database_url=f"sqlite:///{path}")
    assert [app["app_name"] for app in connector.get_apps()] == ["t.colour"]
    found, [metric] = connector.get_records_and_feedback()
    reasons = [calls[-1]["meta"]["explanation"] for calls in found[f"{metric}_calls"]]
    return sorted(zip(found["input"], found["output"], found[metric], reasons, strict=True))


def test_each_verdict_is_recorded_once_even_after_a_fault(bench):
    record_in(bench, "sqlite:///later/trulens.sqlite")
    result = bench.dq("run", "--json")
    assert json.loads(result.stdout)[0]["filled"] == 2
    assert "verdicts were not recorded in TruLens" in result.stderr

    (bench.folder / "later").mkdir()
    assert json.loads(bench.dq("run", "--json").stdout)[0]["model_calls"] == 0
    expected = [("<b>blue</b>", "blue", 0.75, "scripted"), ("red one", "red", 0.75, "scripted")]
    assert records(bench.folder / "later/trulens.sqlite") == expected

    bench.write("in/b.csv", "colour,note\n,red two\n")
    bench.sql("DELETE FROM dq_state WHERE name = 'trulens'")
    bench.run()
    assert records(bench.folder / "later/trulens.sqlite")[:-1] == expected
    assert len(records(bench.folder / "later/trulens.sqlite")) == 3


@pytest.mark.parametrize("database", ["trulens.sqlite", "sqlite://", "nosuch://u:secret@h/d"])
def test_a_database_that_cannot_work_is_refused(bench, database):
    record_in(bench, database)
    result = bench.dq("run")
    assert result.exit_code == 2
    assert "sqlite:///trulens.sqlite" in result.stderr
    assert "secret" not in result.stderr
