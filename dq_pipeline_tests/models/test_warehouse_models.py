"""Model types `cortex` and `bigquery`. The warehouses and their AI functions are stand-ins."""

import json
from types import SimpleNamespace

import pytest

from dq_pipeline.models import in_warehouse
from dq_pipeline.models.base import MODELS, Failure, ModelUnavailable, Question, Task
from dq_pipeline.warehouse.base import WarehouseError
from dq_pipeline_tests.stand_ins import ai_functions
from dq_pipeline_tests.stand_ins.chat_server import TOKENS
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

TASK = Task("colour", "What is the colour?", "The colour is {value}.")
RULES = "columns: {colour: {values: [red, blue], fill: {from: note}}}\n"
SERVICES = {
    "cortex": ("snowflake", ai_functions.ai_complete, "Request throttled, please try again"),
    "bigquery": ("bigquery", ai_functions.generate_table, "A retryable error occurred: quota"),
}


@pytest.fixture(params=SERVICES)
def service(request, on_engine, monkeypatch):
    engine, stand_in, passing = SERVICES[request.param]
    monkeypatch.setattr(in_warehouse, "FIRST_PAUSE_SECONDS", 0)
    bench, script = on_engine(engine), ai_functions.Script()
    bench.pipeline(RULES)
    warehouse = bench.project.target.warehouse.open({})
    warehouse.create_schema(bench.schema)
    stand_in(script, monkeypatch, type(warehouse))

    def fills(*texts, allowed=("red", "blue"), **more):
        settings = MODELS.kinds[request.param](type=request.param, model="models.a", **more)
        model = settings.open(warehouse, bench.schema)
        found = sorted(model.fill(TASK, [Question(text, allowed) for text in texts]))
        assert model.meter.calls == len(script.prompts)
        return [
            o.cause if isinstance(o, Failure) else json.loads(o.json)["value"] for _, o in found
        ]

    yield SimpleNamespace(
        type=request.param,
        bench=bench,
        script=script,
        warehouse=warehouse,
        passing=passing,
        fills=fills,
    )
    warehouse.release()


def test_a_pipeline_is_filled_and_judged_and_a_failed_row_stays_pending(service):
    bench, script = service.bench, service.script
    bench.write("in/a.csv", "id,colour,note\n1,,red one\n2,,red one\n3,,blue odd\n4,,plain\n")
    filler, judge = ({"type": service.type, "model": f"models.{name}"} for name in "ab")
    bench.target(filler=filler, judge=judge)
    script.errors = {"odd": ["blocked by a safety filter"]}
    report = bench.run()
    assert "blocked by a safety filter" in finding(report, "models_answer")[1]
    counts = [report.facts[name] for name in ("pending", "filler_calls", "judge_calls", "tokens")]
    assert counts == [1, 3, 2, 4 * TOKENS]
    assert len(script.statements) == 2
    assert bench.sql("SELECT colour FROM judged_t ORDER BY id") == [("red",)] * 2 + [(None,)] * 2
    [(reason,)] = bench.sql("SELECT reason FROM dq_verdicts")
    assert "Supporting Evidence: red one" in reason


def test_only_rows_with_a_passing_error_are_sent_again(service):
    passing = service.passing
    service.script.errors = {"once": [passing], "stuck": [passing] * 9, "bad": ["too long"] * 9}
    found = service.fills("red", "blue once", "red stuck", "red bad")
    assert found == ["red", "blue", passing, "too long"]
    assert (len(service.script.statements), len(service.script.prompts)) == (3, 4 + 2 + 1)


def test_max_calls_caps_retries_too(service):
    service.script.errors = {"stuck": [service.passing] * 9}
    assert service.fills("red", "blue stuck", max_calls=3) == ["red", service.passing]
    assert len(service.script.prompts) == 3


def test_texts_and_values_arrive_as_they_are(service):
    value = 'd\'Água \\ "x"'
    text = f"'); DROP TABLE t; -- $$ {{a}} %s ?\n{value}\\"
    assert service.fills(text, allowed=(value, "blue")) == [value]
    assert json.loads(service.script.prompts[0].split("\n")[-1])["text"] == text
    if service.type == "cortex":
        enum = service.script.schemas[0]["properties"]["value"]["enum"]
        assert enum == [value, "blue", "(unknown)"]


def test_different_shortlists_share_a_statement(service):
    allowed = tuple(f"c{n}x" for n in range(200))
    assert service.fills("c7x", "c150x", "c7x", allowed=allowed) == ["c7x", "c150x", "c7x"]
    assert (len(service.script.statements), len(service.script.prompts)) == (1, 2)


def test_statements_stay_under_the_size_limit(service, monkeypatch):
    monkeypatch.setattr(in_warehouse, "STATEMENT_BYTES", 6000)
    texts = [f"red {n} " + "é'" * 400 for n in range(4)]
    found = service.fills(*texts, "é" * 3000)
    assert found == ["red"] * 4 + ["the prompt is too long for one statement (1 MB)"]
    sizes = [len(statement.encode()) for statement in service.script.statements]
    assert len(sizes) == 2
    assert max(sizes) <= 6000


def test_a_refused_statement_makes_the_model_unavailable(service, monkeypatch):
    def refuse(statement):
        raise WarehouseError("no access to the model")

    monkeypatch.setattr(service.warehouse, "run", refuse)
    with pytest.raises(ModelUnavailable, match="no access to the model"):
        service.fills("red")


@pytest.mark.parametrize("role", ["filler", "judge"])
@pytest.mark.parametrize("kind", SERVICES)
def test_a_model_of_another_warehouse_is_a_configuration_error(bench, kind, role):
    bench.pipeline(RULES, "id,colour,note\n")
    bench.target(**{role: {"type": kind, "model": "models.a"}})
    result = bench.dq("run")
    assert result.exit_code == 2
    assert f"runs inside a `{SERVICES[kind][0]}` warehouse" in " ".join(result.output.split())
