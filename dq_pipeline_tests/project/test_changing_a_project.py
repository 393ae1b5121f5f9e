"""A project that has run, been reviewed, and is then changed."""

from datetime import timedelta

import pytest

from dq_pipeline.review.service import open_reviews
from dq_pipeline.run import stages
from dq_pipeline.run.session import writing
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests import scripted_models  # noqa: F401

pytestmark = pytest.mark.slow

COLOUR = "colour: {values: [red, blue], fill: {from: note}}"
JUDGE = {"type": "scripted", "model": "judge"}


def describe(bench, *columns, settings="key: id"):
    bench.pipeline(f"{settings}\ncolumns: {{{', '.join(columns)}}}")


@pytest.fixture(autouse=True)
def _keeps_its_records(bench):
    bench.write("in/a.csv", "id,code,colour,note\n1,7,,sky\n2,8.5,,a red one\n")
    describe(bench, COLOUR)
    bench.target(filler={"type": "scripted"}, judge=JUDGE)
    bench.run()
    with open_reviews(bench.project, write=True) as reviews:
        reviews.decide(reviews.items("queue")[0].item_id, "correct", "blue", "reviewer")
    bench.run()
    queries = [f"SELECT * FROM {name}" for name in ("decisions", "quality_results", "dq_answers")]
    queries.append("SELECT _row, id, code, colour, note FROM raw_t")
    before = [set(bench.sql(query)) for query in queries]
    yield
    for query, rows in zip(queries, before, strict=True):
        assert rows <= set(bench.sql(query)), query


def colours(bench, name="colour"):
    return bench.sql(f"SELECT {name}, {name}_source FROM judged_t ORDER BY id")[:2]


AS_BEFORE = [("blue", "review"), ("red", "ai_fill")]


def test_a_column_is_added_and_another_dropped(bench):
    bench.write("in/a.csv", "id,size,colour,note\n1,S,,sky\n2,M,,a red one\n")
    assert bench.run().as_json()["model_calls"] == 0
    assert colours(bench) == AS_BEFORE
    assert bench.sql("SELECT size FROM judged_t ORDER BY id") == [("S",), ("M",)]


def test_a_renamed_column_keeps_its_decisions(bench):
    bench.write("in/a.csv", "id,code,shade,note\n1,7,,sky\n2,8,,a red one\n")
    assert "list that in `also_named`" in bench.attempt().errors[0]
    describe(bench, "shade: {also_named: colour, values: [red, blue], fill: {from: note}}")
    bench.run()
    assert colours(bench, "shade") == AS_BEFORE


def test_a_column_is_retyped_and_back(bench):
    describe(bench, COLOUR, "code: {type: integer}")
    assert "published rows to withdraw: 1" in bench.attempt().errors[0]
    bench.dq("accept", "t")
    assert bench.run().facts["quarantined"] == 1
    describe(bench, COLOUR, "code: {type: float}")
    bench.run()
    assert bench.sql("SELECT code FROM judged_t ORDER BY id") == [(7.0,), (8.5,)]
    assert colours(bench) == AS_BEFORE


def test_the_key_changes_under_its_corrections(bench):
    bench.write("fixes.csv", "id,note,reason\n2,red still,typo\n")
    describe(bench, COLOUR, settings="key: code\ncorrections: fixes.csv")
    assert "code" in bench.attempt().errors[0]
    bench.write("fixes.csv", "code,note,reason\n8.5,red still,typo\n")
    bench.run()
    assert colours(bench) == AS_BEFORE


def test_a_decision_sleeps_while_its_value_is_off_the_list(bench):
    describe(bench, COLOUR.replace("blue", "green"))
    assert bench.run().facts["in_review"] == 1
    assert colours(bench)[0] == (None, None)
    describe(bench, COLOUR)
    assert bench.run().as_json()["model_calls"] == 0
    assert colours(bench) == AS_BEFORE


def test_another_model_is_asked_afresh_and_the_first_is_remembered(bench):
    for model, calls in (("other", 1), ("scripted", 0)):
        bench.target(filler={"type": "scripted", "model": model}, judge=JUDGE)
        assert bench.run().facts["filler_calls"] == calls
        assert bench.sql("SELECT MAX(colour_model) FROM judged_t") == [(model,)]


def test_a_renamed_pipeline_is_told_what_to_do(bench):
    bench.write("t.yaml", 'name: u\nsource: {files: "in/*"}')
    assert (
        "Set `name: t` to go on with it, or give 'u' its own `schema`" in bench.attempt().errors[0]
    )


def test_a_pipeline_that_stops_filling_leaves_nothing_to_review(bench):
    bench.write("in/b.csv", "id,note\n3,dull\n")
    assert bench.run().facts["in_review"] == 1
    describe(bench)
    bench.run()
    with open_reviews(bench.project) as reviews:
        assert reviews.items("queue") == []


def test_history_is_kept_for_as_long_as_the_pipeline_says(bench):
    project = bench.project
    for days in (3, 30, 500):
        with writing(project, project.pipelines["t"], utc_now() - timedelta(days=days)) as session:
            stages.check(session, "raw", session.pipeline.checks_by_stage["raw"])
    old = """SELECT COUNT(DISTINCT evaluated_at) FROM quality_results
        WHERE evaluated_at < NOW() - INTERVAL 2 DAY"""
    for keep, left in (("399d", 2), ("7d", 1)):
        describe(bench, COLOUR, settings=f"keep_history: {keep}")
        bench.run()
        assert bench.sql(old) == [(left,)]
