"""Model type `embedding`, with a real multilingual model."""

import pytest

from dq_pipeline_tests import scripted_models, topics  # noqa: F401
from dq_pipeline_tests.leaks import tables_with
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow

MODEL = {
    "type": "embedding",
    "model": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "threads": 1,
}


def test_it_judges_by_known_rows_and_embeds_each_text_once(bench, monkeypatch):
    from sentence_transformers import SentenceTransformer

    encode, batches = SentenceTransformer.encode, []

    def counted(network, texts, **options):
        batches.append(len(texts))
        return encode(network, texts, **options)

    monkeypatch.setattr(SentenceTransformer, "encode", counted)
    known, blanks = topics.messages(250), topics.messages(20, seed=1)
    csv = topics.table(known, *dict(blanks), "my cat is a noise in the opera of Zanzibar")
    bench.pipeline("key: note\ncolumns: {topic: {fill: {from: note}}}", csv)
    bench.target(judge=MODEL)
    bench.run()
    fills = bench.sql("SELECT note, topic FROM judged_t WHERE topic_source = 'ai_fill'")
    assert len(fills) > 15
    assert set(fills) <= set(blanks)
    assert batches == [250, 21]
    bench.write("in/b.csv", topics.table([], topics.messages(1, seed=2)[0][0]))
    assert bench.run().facts["filled"] == len(fills) + 1
    assert batches == [250, 21, 1]

    # A text that the judge's reasons quote as a nearest known row.
    reasons = repr(bench.sql("SELECT reason FROM dq_verdicts"))
    taught = next(text for text, _ in known if f'"{text}"' in reasons)
    assert {"dq_vectors", "dq_training_rows", "dq_verdicts"} <= tables_with(bench, taught)
    assert "They are retrained" in bench.dq("erase", "t", taught, "--yes").output
    assert tables_with(bench, f"'{taught}'", f'"{taught}"') == set()
    assert bench.run().facts["judge_calls"] > 15
    assert tables_with(bench, f"'{taught}'", f'"{taught}"', "[erased ") == set()


def test_with_no_known_rows_it_fills_from_descriptions_in_another_language(bench):
    rules = """
        columns:
          topic:
            values: [A, B]
            fill:
              from: note
              descriptions: {a: The parcel has not arrived, B: I forgot my password}
    """
    notes = "A encomenda ainda não chegou", "Ich habe mein Passwort vergessen", "Receita de bolo"
    bench.pipeline(rules, topics.table([], *notes))
    bench.target(filler=MODEL, judge={"type": "scripted"})
    bench.run()
    assert bench.sql("SELECT topic FROM judged_t ORDER BY note") == [("A",), ("B",), (None,)]
    [(reason,)] = bench.sql("SELECT judge_reason FROM review_queue")
    assert reason.startswith("The text is unlike every value.")

    bench.target(filler={"type": "scripted", "reply": '{"value": "B"}'}, judge=MODEL)
    bench.run()
    assert bench.sql("SELECT topic FROM judged_t ORDER BY note") == [(None,), ("B",), (None,)]
    bench.pipeline(rules.replace("{a:", "{C:"))
    assert "'C' is not in `values`" in bench.attempt().errors[0]


def test_it_passes_the_doctor_as_judge(bench):
    bench.pipeline()
    bench.target(judge=MODEL | {"model": "sentence-transformers/all-MiniLM-L6-v2"})
    assert "all-MiniLM-L6-v2: gave the known answer" in bench.dq("doctor").stdout


def test_a_model_that_cannot_be_loaded_leaves_its_cells_pending(bench):
    bench.pipeline("columns: {topic: {values: [a], fill: {from: note}}}", topics.table([], "x"))
    bench.target(filler=MODEL | {"model": str(bench.folder)})
    assert "cannot be loaded" in finding(bench.run(), "models_answer")[1]


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ({"filler": MODEL, "judge": [{"type": "builtin"}, MODEL]}, "its own answers"),
        ({"judge": [MODEL, MODEL]}, "listed twice"),
    ],
)
def test_one_model_cannot_have_two_parts(bench, models, cause):
    bench.pipeline()
    bench.target(**models)
    result = bench.dq("run")
    assert (result.exit_code, cause in result.stderr) == (2, True)
