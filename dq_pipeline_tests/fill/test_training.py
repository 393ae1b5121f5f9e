"""The stored sample that the `builtin` models learn from."""

import pytest

from dq_pipeline.audit.draws import open_audit_items
from dq_pipeline.clean.decisions import Decision, import_decisions
from dq_pipeline.run.session import writing
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.audit.test_grading import open_items
from dq_pipeline_tests.upgrade.test_stored_format import unpacked
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

RULES = "columns: {kind: {values: [fruit, tool], fill: {from: note}}}"


def known(start, count):
    pairs = [("fruit", "ripe sweet apple"), ("tool", "heavy steel hammer")]
    return "kind,note\n" + "".join(
        "{},{} {}\n".format(*pairs[n % 2], n) for n in range(start, start + count)
    )


@pytest.fixture
def trained(bench):
    bench.pipeline(RULES, known(0, 40) + ",a sweet apple\n,a steel hammer\n")
    assert calls(bench) == 4
    return bench


def calls(bench, **options):
    return bench.run(**options).as_json()["model_calls"]


def test_new_known_rows_repeat_no_call_until_a_retrain(trained):
    trained.write("in/b.csv", known(40, 1))
    assert (calls(trained), calls(trained, full_refresh=True)) == (0, 0)
    assert "drawn from 41 known rows" in trained.dq("retrain", "t").stdout
    assert (calls(trained), calls(trained)) == (4, 0)
    assert "It is the same" in trained.dq("retrain", "t").stdout
    assert calls(trained) == 0


def test_the_sample_is_drawn_again_when_the_known_rows_have_grown_by_a_fifth(trained):
    trained.write("in/b.csv", known(40, 7))
    assert calls(trained) == 0
    trained.write("in/c.csv", known(47, 1))
    assert calls(trained) == 4


def test_the_sample_is_drawn_again_when_one_of_its_rows_is_unloaded(trained):
    def sampled():
        return trained.sql("SELECT COUNT(input_text) FROM dq_training_rows")[0][0]

    trained.write("in/b.csv", known(40, 10))
    trained.run()
    assert sampled() == 50
    trained.dq("unload", "t", "b.csv")
    trained.run()
    assert sampled() == 40


def test_a_column_under_audit_waits_for_a_retrain_which_warns(trained):
    trained.pipeline(RULES.replace("from: note", "from: note, min_precision: 90%"))
    trained.run()
    project = trained.project
    with writing(project, project.pipelines["t"]) as runner:
        item = open_audit_items(runner.store)[0]
        import_decisions(
            runner.store, [Decision(utc_now(), "d", "r", *item[:4], "accept", item.value, "audit")]
        )
    trained.write("in/b.csv", known(40, 40))
    assert calls(trained) == 0
    assert "the certificate of kind lapses" in trained.dq("retrain", "t").stderr
    assert trained.shown().facts["kind/audit_labels"] == 0


def decide(bench, text, value, origin, action="correct"):
    project = bench.project
    subject = "kind", "blank", text, ""
    with writing(project, project.pipelines["t"]) as runner:
        decision = Decision(utc_now(), text + action, "r", *subject, action, value, origin)
        import_decisions(runner.store, [decision])


def test_the_queues_answers_teach_at_a_retrain_and_an_audits_labels_never(bench):
    def taught():
        return bench.sql("SELECT input_text FROM dq_training_rows WHERE value = 'fish'")

    fish = [f"salmon trout {n}" for n in range(12)]
    blanks = "".join(f",{one}\n" for one in (*fish, "salmon trout", "carp"))
    bench.pipeline("columns: {kind: {fill: {from: note}}}", known(0, 40) + blanks)
    assert bench.run().facts["filled"] == 0
    for one in fish:
        decide(bench, one, "fish", "queue")
    decide(bench, "carp", "fish", "audit")
    assert (calls(bench), taught()) == (0, [])
    assert "with 12 decided in review" in bench.dq("retrain", "t").stdout
    bench.run()
    assert {text for (text,) in taught()} == {*fish, None}
    assert bench.sql("SELECT note, kind FROM judged_t WHERE kind_source = 'ai_fill'") == [
        ("salmon trout", "fish")
    ]
    assert calls(bench, full_refresh=True) == 0
    decide(bench, fish[0], None, "queue", "undo")
    bench.run()
    assert (fish[0],) not in taught()


def test_cells_that_an_earlier_pipelines_model_wrote_are_not_learnt_from(bench):
    rules = "columns: {kind: {fill: {from: note}}, earlier: {also_named: kind_source}}"
    rows = "fruit,apple,source\ntool,pear,ai_fill\ntool,fig,default\ntool,saw,\n,plum,\n"
    bench.pipeline(rules, f"kind,note,kind_source\n{rows}")
    bench.run()
    sampled = "SELECT input_text FROM dq_training_rows WHERE input_text NOT NULL ORDER BY 1"
    assert bench.sql(sampled) == [("apple",), ("saw",)]


def test_the_first_releases_fills_stay_and_new_texts_need_todays_certificate(tmp_path):
    """The archive also holds a later file."""

    def fills():
        cells = "note, topic, topic_judge_score, topic_prompt_hash"
        return bench.sql(f"SELECT {cells} FROM judged_t WHERE topic_source = 'ai_fill' ORDER BY 1")

    bench = unpacked("format_1_builtin", tmp_path)
    before = fills()
    assert (calls(bench), fills()) == (0, before)
    bench.write("in/b.csv", (tmp_path / "b.csv").read_bytes())
    report = bench.run()
    assert set(fills()) == set(before) != set()
    assert report.facts["filler_calls"] > 0
    assert "is not certified yet" in finding(report, "precision_certified")[1]
    old_notes = {note for note, *_ in before}
    assert open_items(bench) and old_notes.isdisjoint(item.input_text for item in open_items(bench))
    assert "the certificate of topic lapses" in bench.dq("retrain", "t").stderr
    bench.run()
    assert fills() == []


def test_the_first_releases_fills_go_when_their_precision_is_raised(tmp_path):
    bench = unpacked("format_1_builtin", tmp_path)
    assert bench.run().facts["filled"] == 32
    settings = tmp_path / "pipelines/t.yaml"
    settings.write_text(settings.read_text().replace("85%", "95%"))
    assert bench.run().facts["filled"] == 0
