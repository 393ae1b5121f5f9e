from datetime import datetime

import pytest

from dq_pipeline.clean.decisions import Decision, import_decisions
from dq_pipeline.run.session import writing
from dq_pipeline_tests.review.test_review_decisions import items, mend


def decide(bench, *decisions):
    project = bench.project
    made = [
        Decision(
            datetime(2026, 1, 1, at),
            f"d{at}",
            "reviewer",
            "colour",
            "blank",
            text,
            "",
            action,
            value,
            "queue",
        )
        for at, (text, action, value) in enumerate(decisions)
    ]
    with writing(project, project.pipelines["t"]) as session:
        return import_decisions(session.store, made), import_decisions(session.store, made)


def test_the_last_decision_on_a_text_beats_the_models_and_touches_only_blanks(bench):
    bench.pipeline(
        "key: id\ncolumns: {colour: {values: [red, blue], missing: '-', fill: {from: note}}}",
        "id,colour,note\n1,-,sky\n2,red,sky\n3,,not red\n4,,blue\n5,,sky at dusk\n6,,rose\n",
    )
    stored = decide(
        bench,
        *[("sky", "correct", "red"), ("sky", "correct", "blue"), ("not red", "unknown", None)],
        *[("blue", "correct", "red"), ("blue", "undo", None), ("rose", "correct", "pink")],
    )
    assert stored == (6, 0)
    assert bench.run().facts["in_review"] == 2
    assert bench.sql("SELECT colour, colour_source FROM judged_t ORDER BY id") == [
        *[("blue", "review"), ("red", "source"), (None, "review"), ("blue", "ai_fill")],
        *[(None, None), (None, None)],
    ]
    story = bench.dq("explain", "t", "1").stdout
    assert "'-' → NULL (source: missing)" in story
    assert "NULL → 'blue' (review: correct by reviewer at 2026-01-01 01:00:00 UTC)" in story


def test_a_cell_is_mended_in_one_of_two_rows_that_share_a_key(bench):
    rules = "key: id\ncolumns: {size: {type: decimal}}"
    bench.pipeline(rules, "id,size,note\n1,ten,a\n1,ten,b\n2,2,c\n")
    bench.run()
    mend(bench, "b", "size", "10.5")
    bench.run()
    assert bench.sql("SELECT note FROM judged_t WHERE size > 10") == [("b",)]
    assert [one.rows[0].cells["note"] for one in items(bench, "quarantine")] == ["a"]


def test_a_quarantined_row_is_told_from_a_published_row_with_its_key(bench):
    rules = "key: id\ncolumns: {size: {type: decimal}}"
    bench.pipeline(rules, "id,size,note\n1,ten,a\n 1,3,b\n2,two,c\n,six,d\n3,3,e\n")
    bench.run()
    names = {one.rows[0].cells["note"]: one.rows[0].name for one in items(bench, "quarantine")}
    assert {note: name.partition("#")[:2] for note, name in names.items()} == {
        "a": ("id 1 ", "#"),
        "c": ("id 2", ""),
        "d": ("row ", "#"),
    }


@pytest.mark.parametrize(("dedupe", "copy"), [("false", ""), ("true", "1,A,A\n")])
def test_a_cell_is_mended_by_its_key(bench, dedupe, copy):
    note = "{checks: [{accepted_values: {values: [b], quarantine: true}}]}"
    rules = f"key: id\ndedupe: {dedupe}\ncolumns: {{note: {note}}}"
    bench.pipeline(rules, f"id,note,who\n1,a,a\n{copy}")
    bench.run()
    mend(bench, "a", "note", "b")
    bench.run()
    assert bench.sql("SELECT note FROM t") == [("b",)]
