"""The orders example with the real language models."""

import json
import subprocess
import sys

import pytest

from dq_pipeline.models.base import Case, Task
from dq_pipeline.models.local import PINNED, LocalSettings
from dq_pipeline_tests import orders, scripted_models  # noqa: F401
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow


def test_the_default_models_publish_103_right_fills_and_are_not_asked_again(bench):
    bench.example("orders")
    bench.target(filler=orders.FILLER, judge=orders.JUDGE)
    assert bench.run().facts["filler_calls"] == 18
    assert orders.right_and_wrong(orders.published_fills(bench)) == (103, 0)
    held = bench.sql("SELECT delivery_note, _reasons, COUNT(*) FROM quarantine GROUP BY 1, 2")
    assert held == [("Entregar na portaria", '["city_not_null_judged"]', 8)]
    queue = bench.sql("SELECT input_text, row_count FROM review_queue")
    assert queue == [("Entregar na portaria", 8)]

    command = [sys.executable, "-X", "importtime", "-m", "dq_pipeline", "run", "--json"]
    again = subprocess.run(command, cwd=bench.folder, capture_output=True, text=True, check=True)
    [summary] = json.loads(again.stdout)
    assert (summary["model_calls"], summary["filled"], summary["in_review"]) == (0, 103, 8)
    imported = {line.split("|")[-1].strip() for line in again.stderr.splitlines()}
    assert "dagster" in imported
    assert not imported & {"torch", "transformers", "trulens"}


def test_the_judge_lets_through_none_of_a_cheap_fillers_42_wrong_values(bench):
    bench.example("orders")
    bench.target(filler={"type": "scripted", "otherwise": "São Paulo"}, judge=orders.JUDGE)
    bench.run()
    proposed = bench.sql(
        """SELECT order_id, f.value FROM orders AS o
        JOIN ai_fills AS f ON f.input_text = o.delivery_note WHERE o.city IS NULL"""
    )
    assert orders.right_and_wrong(proposed) == (69, 42)
    assert orders.right_and_wrong(orders.published_fills(bench)) == (67, 0)


def test_a_model_that_cannot_be_loaded_leaves_its_cells_pending(bench):
    bench.example("orders")
    bench.target(filler={"type": "local", "model": str(bench.folder)})
    report = bench.run()
    status, message = finding(report, "models_answer")
    assert (status, report.facts["pending"], report.facts["published"]) == ("warn", 111, 889)
    assert "cannot be loaded" in message


def test_the_judge_abstains_where_the_place_may_be_a_street_or_the_senders():
    judge, cities = LocalSettings(**orders.JUDGE), ("Recife", "Manaus")

    def accepted(claim, *notes):
        cases = [Case(note, "Recife", cities) for note in notes]
        found = (one for _, one in model.judge(Task("city", "", claim), cases))
        return [judge.accepts(one.score, one.rival_score, one.bar) for one in found]

    model, sent = judge.open(None, ""), "Enviado de Recife, deixar na portaria"
    notes = "Entregar na loja em Recife", sent, "Travessa Recife, 42, ao lado da padaria"
    assert accepted("Entregar em {value}.", *notes) == [True, False, False]
    assert accepted("Enviado de {value}.", sent) == [True]


def test_only_another_revision_than_the_pinned_one_is_another_model():
    task, pinned = Task("city", "", "{value}"), PINNED[orders.FILLER["model"]]
    settings = [LocalSettings(**orders.FILLER, revision=r) for r in (None, pinned, "0" * 40)]
    default, same, other = (model.fill_prompt_hash(task) for model in settings)
    assert default == same != other
    assert settings[0].download["revision"] == pinned


@pytest.mark.parametrize("kind", ["local", "embedding"])
def test_code_that_comes_with_a_model_is_not_run(bench, kind):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    bench.write("model/config.json", json.dumps(config))
    bench.write("model/own.py", f"open({str(bench.folder / 'ran')!r}, 'w')")
    [folder] = bench.folder.glob("**/model")
    bench.example("orders")
    bench.target(filler={"type": kind, "model": str(folder)})
    assert "cannot be loaded" in finding(bench.run(), "models_answer")[1]
    assert not (bench.folder / "ran").exists()
