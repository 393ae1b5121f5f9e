import dagster as dg
import pytest

from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

FILLER = {"type": "scripted", "model": "filler"}
JUDGE = {"type": "scripted", "model": "judge"}
RULES = "columns: {colour: {values: [red, blue], fill: {from: note}}}\n"


@pytest.fixture(autouse=True)
def _paints(bench):
    bench.pipeline(RULES, "id,colour,note\n1,,red one\n2,,red one\n3,,blue one\n4,red,blue\n5,,\n")
    bench.target(filler=FILLER, judge=JUDGE)


def colours(bench):
    return [colour for (colour,) in bench.sql("SELECT colour FROM judged_t ORDER BY id")]


def test_a_fill_is_labelled_and_never_enters_the_clean_table(bench):
    assert bench.run().facts["filler_calls"] == 2
    labels = "colour_source, colour_model, colour_judge_score, LENGTH(colour_prompt_hash)"
    assert bench.sql(f"SELECT colour, {labels} FROM judged_t WHERE id > '2' ORDER BY id") == [
        ("blue", "ai_fill", "filler", 1.0, 12),
        ("red", "source", None, None, None),
        (None, None, None, None, None),
    ]
    assert bench.sql("SELECT COUNT(colour) FROM t") == [(1,)]
    assert bench.sql("SELECT COUNT(*) FROM changes WHERE source = 'ai_fill'") == [(3,)]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("red", "not JSON"),
        ('{"value": 3}', "JSON that is not"),
        ('{"value": "pink"}', "not allowed"),
    ],
)
def test_nonsense_stays_pending_and_is_asked_again(bench, reply, cause):
    bench.target(filler=FILLER | {"reply": reply}, judge=JUDGE)
    status, message = finding(bench.run(), "models_answer")
    assert status == "warn"
    assert cause in message
    assert colours(bench) == [None, None, None, "red", None]
    bench.target(filler=FILLER, judge=JUDGE)
    assert finding(bench.run(), "models_answer")[0] == "pass"
    assert colours(bench) == ["red", "red", "blue", "red", None]


@pytest.mark.parametrize("limit", [{"down_after": 1}, {"max_calls": 1}])
def test_answers_that_arrived_before_a_model_stopped_are_kept(bench, limit):
    bench.target(filler=FILLER | limit, judge=JUDGE)
    assert bench.run().facts["pending"] == 1
    bench.target(filler=FILLER, judge=JUDGE)
    assert bench.run().facts["filler_calls"] == 1


@pytest.mark.parametrize("fault", [{"down_after": 0}, {"score": 1.5}])
def test_nothing_is_published_without_a_verdict(bench, fault):
    bench.target(filler=FILLER, judge=JUDGE | fault)
    assert bench.run().facts["filled"] == 0
    assert bench.sql("SELECT DISTINCT verdict, judge_score FROM ai_fills") == [("unjudged", None)]


def test_published_fills_are_not_dropped_because_a_model_is_down(bench):
    bench.run()
    bench.target(filler=FILLER, judge=JUDGE | {"model": "another", "down_after": 0})
    assert "connection refused" in bench.attempt().errors[0]
    assert colours(bench) == ["red", "red", "blue", "red", None]


def test_what_one_filler_leaves_open_goes_to_the_next(bench):
    bench.write("in/b.csv", "id,colour,note\n6,,like the sky\n")
    bench.target(filler=[FILLER, FILLER | {"model": "dear", "otherwise": "blue"}], judge=JUDGE)
    assert bench.run().facts["filler_calls"] == 4
    assert bench.sql("SELECT id FROM judged_t WHERE colour_model = 'dear'") == [("6",)]
    assert bench.sql("SELECT in_source FROM ai_fills WHERE model = 'dear'") == [(False,)]


def test_a_rejected_fill_goes_to_review_and_cannot_be_smuggled_in(bench):
    bench.target(filler=FILLER, judge=JUDGE | {"score": 0.2})
    bench.run(only=dg.AssetSelection.assets("ai_fills").upstream())
    queue = bench.sql("SELECT input_text, value, row_count FROM review_queue ORDER BY 1")
    assert queue == [("blue one", "blue", 1), ("red one", "red", 2)]
    bench.sql("UPDATE ai_fills SET verdict = 'accepted', judge_score = 1")
    report = bench.attempt(only=dg.AssetSelection.assets("judged_t"))
    assert "no_unjudged_values failed" in report.errors[0]


def test_a_cell_that_a_correction_emptied_stays_empty(bench):
    bench.write("fixes.csv", "id,colour,reason\n1,NULL,withdrawn\n")
    bench.pipeline(RULES + "key: id\ncorrections: fixes.csv")
    bench.run()
    assert colours(bench)[:2] == [None, "red"]


def test_the_duckdb_file_is_free_during_model_calls(bench):
    opens = {"opens": str(bench.folder / "test.duckdb")}
    bench.keeps_file_open = False
    bench.target(filler=FILLER | opens, judge=JUDGE | opens)
    assert bench.run().facts["filled"] == 3


def test_removing_fill_restores_the_blanks(bench):
    bench.run()
    bench.pipeline("columns: {colour: {values: [red, blue]}}")
    bench.run()
    assert colours(bench) == [None, None, None, "red", None]
    assert bench.sql("SELECT COUNT(*) FROM changes") == [(0,)]


def test_every_judge_of_a_list_must_accept(bench):
    second = JUDGE | {"model": "second", "score": 0.7}
    bench.target(filler=FILLER, judge=[JUDGE, second])
    assert bench.run().facts["judge_calls"] == 4
    assert bench.sql("SELECT DISTINCT judge, judge_score FROM ai_fills") == [("second", 0.7)]
    assert colours(bench) == ["red", "red", "blue", "red", None]
    bench.sql("DELETE FROM dq_verdicts WHERE judge = 'second' AND value = 'blue'")
    assert bench.checks()["no_unjudged_values"]["status"] == "fail"

    bench.target(filler=FILLER, judge=[JUDGE, second | {"threshold": 0.8}, JUDGE | {"model": "x"}])
    facts = bench.run().facts
    assert (facts["filled"], facts["in_review"], facts["judge_calls"]) == (0, 3, 1)


def test_nothing_is_published_while_a_later_judge_is_down(bench):
    bench.target(filler=FILLER, judge=[JUDGE, JUDGE | {"model": "second", "down_after": 0}])
    assert bench.run().facts["pending"] == 3
    assert bench.sql("SELECT DISTINCT verdict, judge_score FROM ai_fills") == [("unjudged", None)]


def test_no_text_of_many_pages_is_asked_about_twice(bench, monkeypatch):
    def notes(numbers):
        return "id,colour,note\n" + "".join(f"{n},,{('red', 'blue')[n % 2]} {n}\n" for n in numbers)

    monkeypatch.setattr("dq_pipeline.fill.stage._PAGE", 1_000)
    bench.pipeline(RULES, notes(range(2_500)))
    # The judge rejects, so the second filler needs what the first has not yet stored.
    bench.target(filler=[{"type": "builtin"}] * 2, judge=JUDGE | {"score": 0.1})
    first = bench.run().facts
    assert (first["filler_calls"], first["judge_calls"]) == (2_500, 2_500)
    bench.pipeline(RULES, notes(range(3_700)))
    second = bench.run(full_refresh=True).facts
    assert (second["filler_calls"], second["judge_calls"]) == (1_200, 1_200)
    for ledger in ("dq_answers", "dq_verdicts"):
        counts = bench.sql(f"SELECT COUNT(*), COUNT(DISTINCT cache_key) FROM {ledger}")
        assert counts == [(3_700, 3_700)]
