"""`dq plan` where it meets models, people, other runs and faults."""

import multiprocessing
import threading
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

from dq_pipeline.review.service import open_reviews
from dq_pipeline.run.plan import make_plans
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.warehouse.base import Disturbed
from dq_pipeline_tests import faults, scripted_models  # noqa: F401
from dq_pipeline_tests.conformance.test_plan import everything, figures, last_publication, plan
from dq_pipeline_tests.review.test_review_decisions import items
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow
FILLED = """
    key: id
    columns:
      city:
        values: [Recife, Santos]
        fill: {from: note, question: QUESTION}
        checks: [not_null: {stage: judged, quarantine: true}]
"""
NOTES = "id,city,note\n1,,to Recife\n2,,to Santos\n3,Santos,here\n"


def filled(bench, question="Where?"):
    bench.pipeline(FILLED.replace("QUESTION", question), NOTES)
    bench.target(filler={"type": "scripted"}, judge={"type": "scripted", "model": "other"})


def test_only_ask_calls_the_models_and_the_run_then_calls_none(bench):
    filled(bench)
    planned = plan(bench)["t"]
    assert (figures(planned), planned["model_calls"]) == ((1, 0, 0), 4)
    assert not (bench.folder / "test.duckdb").exists()
    planned = plan(bench, "--ask")["t"]
    assert (figures(planned), planned["model_calls"]) == ((3, 0, 0), 0)
    assert everything(bench)[1].keys() == {"dq_state", "dq_answers", "dq_verdicts", "dq_vectors"}
    assert bench.run().as_json()["model_calls"] == 0
    assert last_publication(bench)[0] == (3, 0, 0)


def test_fills_that_wait_for_a_new_prompt_do_not_block_a_plan(bench):
    filled(bench)
    bench.run()
    filled(bench, "Which city?")
    assert plan(bench)["t"]["model_calls"] == 4
    assert figures(plan(bench, "--ask")["t"]) == (0, 0, 0)


def test_a_waiting_decision_is_planned_and_still_waits(bench):
    bench.pipeline("columns: {town: {values: [Madrid], standardize: true}}", "town\nNarnia\n")
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        reviews.decide(items(bench)[0].item_id, "correct", "Madrid", "a reviewer")
    store = (bench.folder / ".dq/review-test.sqlite").read_bytes()
    assert 'town, by a decision: "Narnia" → "Madrid" (1)' in bench.dq("plan").stdout
    assert (bench.folder / ".dq/review-test.sqlite").read_bytes() == store
    assert bench.run().as_json()["changed"] == 1


def test_sensitive_cells_are_hidden_and_other_cells_stay_text(bench):
    bench.pipeline("columns: {name: {sensitive: true}}", "name,note\nAnn,a\n")
    bench.run()
    bench.write("in/a.csv", "name,note\nBeatrix,<b>`@all`\n")
    said = bench.dq("plan", "--markdown", bench.folder / "plan.md")
    written = (bench.folder / "plan.md").read_text()
    assert "name, by the source" in said.stdout and "Beatrix" not in said.output + written
    assert '`` note, by the source: "a" → "<b>`@all`" (1) ``' in written


def test_the_markdown_says_why_there_is_no_plan(bench):
    bench.pipeline("colums: {}", "a\n1\n")
    assert bench.dq("plan", "--markdown", bench.folder / "plan.md").exit_code == 2
    assert "colums" in (bench.folder / "plan.md").read_text()


def test_a_plan_takes_the_partitions_that_are_due_and_names_holds(bench):
    days = [utc_now().date() - timedelta(days=n) for n in (4, 3, 2, 1)]
    bench.pipeline(
        f"partitions: {{every: day, start: {days[0]}, file_name: '%Y-%m-%d.csv'}}\n"
        "columns: {n: {checks: [not_null: {fail: 0, block: true}]}}"
    )
    for day in days:
        bench.write(f"in/{day}.csv", f"id,n\n{day},1\n")
    bench.run()
    bench.write(f"in/{days[0]}.csv", "id,n\na,1\nb,2\n")
    bench.write(f"in/{days[2]}.csv", "id,n\nc,\n")
    planned = plan(bench, exits=1)["t"]
    assert (figures(planned), len(planned["held"])) == ((1, 0, 1), 1)
    assert figures(bench.attempt().as_json()) == (1, 0, 1)


def _killed_plan(folder, warehouse):
    bench = Workbench.existing(folder, warehouse)
    with faults.intercepting(
        bench, lambda text: "dq_publications" in text and "INSERT" in text, faults.kill
    ):
        bench.dq("plan")


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
@pytest.mark.parametrize("then", [["plan"], ["run"], ["erase", "t", "2", "--yes"]])
def test_what_a_killed_plan_leaves_is_swept(on_engine, engine, then):
    bench = on_engine(engine)
    bench.pipeline("key: id", "id\n1\n")
    bench.run()
    bench.write("in/b.csv", "id\n2\n")
    schemas, tables = everything(bench)
    child = multiprocessing.get_context("spawn").Process(
        target=_killed_plan, args=(bench.folder, bench.warehouse)
    )
    child.start()
    child.join()
    assert everything(bench)[1] == tables and len(everything(bench)[0]) == len(schemas) + 1
    assert bench.dq(*then).exit_code == 0
    assert everything(bench)[0] == schemas


@pytest.mark.parametrize("engine", ["duckdb", "postgres", "snowflake"])
def test_a_plan_waits_for_a_run(on_engine, engine):
    bench, plans = on_engine(engine), []
    bench.pipeline("", "id\n1\n")
    bench.run()
    project = bench.project
    waiting = threading.Thread(target=lambda: plans.extend(make_plans(project, project.select([]))))
    with project.target.warehouse.open({}) as warehouse, warehouse.hold(bench.schema):
        waiting.start()
        waiting.join(1)
        assert not plans
    waiting.join()
    assert plans[0].errors == []


def test_a_run_that_starts_under_a_plan_without_a_lock_is_noticed(on_engine):
    bench = on_engine("snowflake")
    bench.pipeline("", "id\n1\n")
    warehouse = bench.project.target.warehouse.open({})
    with warehouse, pytest.raises(Disturbed), warehouse.watch(bench.schema):
        bench.run()


def test_a_plan_needs_only_to_read_and_to_create_a_schema(on_engine, engines):
    bench = on_engine("postgres")
    filled(bench)
    bench.run()
    role, url = f"planner_{bench.schema}", urlsplit(bench.warehouse["url"])
    engines("postgres").as_admin(f"""
        CREATE ROLE {role} LOGIN PASSWORD 'plan';
        GRANT CREATE ON DATABASE {url.path[1:]} TO {role};
        GRANT USAGE ON SCHEMA {bench.schema} TO {role};
        GRANT SELECT ON ALL TABLES IN SCHEMA {bench.schema} TO {role}""")
    place = url._replace(netloc=f"{role}:plan@{url.netloc.rpartition('@')[2]}")
    bench.warehouse |= {"url": place.geturl()}
    filled(bench)
    bench.write("in/a.csv", NOTES.replace("3,Santos", "3,Recife"))
    assert figures(plan(bench)["t"]) == (0, 0, 1)
