import json
import random

import pytest


def phones(bench, *blanks, city=lambda at: ("NY", "SF")[at % 2]):
    rows = [f"{('212', '415')[at % 2]}-555-{at:04},{city(at)}" for at in range(100)]
    csv = "\n".join(["phone,city", *rows, *(f"{blank}," for blank in blanks)])
    bench.pipeline("columns: {city: {fill: {from: phone}}}", csv)


def test_the_judge_names_its_evidence_and_rejects_what_has_no_precedent(bench):
    phones(bench, "212-555-0777", "808-555-0999")
    assert bench.run().facts["filled"] == 1
    [(reason,)] = bench.sql("SELECT judge_reason FROM ai_fills WHERE verdict = 'accepted'")
    assert reason.startswith("Of 50 known rows with")
    assert reason.endswith("in phone, 50 hold NY.")


def test_the_filler_abstains_where_the_text_tells_nothing(bench):
    chance = random.Random(0)
    phones(bench, "212-555-0777", "415-555-0888", city=lambda _: chance.choice(["NY", "SF"]))
    bench.run()
    assert bench.sql("SELECT DISTINCT verdict FROM ai_fills") == [("abstained",)]


def test_masked_grading_needs_no_labels_and_changes_no_table(bench):
    phones(bench, "212-555-0777", city=lambda at: "LA" if at == 7 else ("NY", "SF")[at % 2])
    bench.run()
    before = bench.sql("SELECT * FROM ai_fills")
    [found] = json.loads(bench.dq("grade", "t", "--masked", "--json").stdout)
    assert found["hidden"] == 20
    assert found["precision"] >= 0.9
    assert found["coverage"] >= 0.5
    assert "This certifies nothing" in bench.dq("grade", "t", "--masked").stdout
    assert bench.sql("SELECT * FROM ai_fills") == before


def test_a_hidden_cell_is_not_learnt_from(bench):
    rows = (f"word{at}x,value{at}" for at in range(50))
    bench.pipeline("columns: {tag: {fill: {from: note}}}", "\n".join(["note,tag", *rows]))
    bench.run()
    [found] = json.loads(bench.dq("grade", "t", "--masked", "--json").stdout)
    assert (found["hidden"], found["proposed_right"]) == (10, 0)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("chat_fil.txt", "x", "chat_fill"),
        ("local_fill.txt", "Read $text", "$question, $text"),
        ("chat_judge.txt", " ", "is empty"),
    ],
)
def test_a_prompt_file_that_cannot_work_is_refused(bench, name, text, cause):
    phones(bench)
    bench.write(f"../prompts/{name}", text)
    result = bench.dq("run")
    assert result.exit_code == 2
    assert name in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("known", "blank"),
    [
        (["thanks,3", "hello,5"], "leave at gate 3,"),
        (["barks,Dog"], "not a dog at all,"),
        ([f"from Ayr {at},Hull" for at in range(4)] + ["none,Ayr", "none,Bath"], "from Bath,"),
    ],
)
def test_a_mention_is_no_evidence_if_it_is_a_number_a_denial_or_mentions_mislead(
    bench, known, blank
):
    bench.pipeline("columns: {v: {fill: {from: note}}}", "\n".join(["note,v", *known, blank]))
    assert bench.run().facts["filled"] == 0
