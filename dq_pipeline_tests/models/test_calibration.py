"""The `builtin` models on a table with enough known rows to calibrate the judge."""

import json
from dataclasses import replace
from random import Random

import pytest

from dq_pipeline.models.base import Case, KnownRow, Question
from dq_pipeline.models.builtin import BuiltinSettings
from dq_pipeline.models.learner import is_hopeless
from dq_pipeline_tests import topics
from dq_pipeline_tests.topics import TOPICS

TASK = topics.task(topics.messages(600, unclear=0.3))
NEW = topics.messages(600, seed=1, unclear=0.3)


def judged(rows, task=TASK, allowed=TOPICS, **given):
    """Each assessment, and whether it is accepted."""
    settings = BuiltinSettings(type="builtin", **given)
    cases = [Case(text, value, allowed) for text, value in rows]
    found = [one for _, one in sorted(settings.open(None, "").judge(task, cases))]
    return [(one, settings.accepts(one.score, one.rival_score, one.bar)) for one in found]


def filled(texts, task=TASK, allowed=TOPICS):
    model = BuiltinSettings(type="builtin").open(None, "")
    replies = model.fill(task, [Question(text, allowed) for text in texts])
    return [json.loads(one.json)["value"] for _, one in sorted(replies)]


def test_a_score_is_the_share_of_such_values_that_are_right():
    proposed = zip(NEW, filled([text for text, _ in NEW]), strict=True)
    rows = [(text, value, value == truth) for (text, truth), value in proposed if value]
    found = judged([row[:2] for row in rows])
    for is_accepted, least, share in ((True, 380, 0.99), (False, 120, 0.5)):
        own = [(a.score, r[2]) for (a, ok), r in zip(found, rows, strict=True) if ok == is_accepted]
        scores, right = (sum(column) / len(own) for column in zip(*own, strict=True))
        assert len(own) > least
        assert right == pytest.approx(scores, abs=0.1)
        assert right == pytest.approx(share, abs=0.02 if is_accepted else 0.1)


def test_a_wrong_value_is_rejected_for_the_right_one_with_the_nearest_rows():
    [(found, is_accepted)] = judged([("why is my parcel still with the courier", "billing")])
    assert (is_accepted, found.rival) == (False, "shipping")
    assert found.reason.count("(shipping)") == 3


def test_a_text_unlike_any_known_row_is_left_open_though_one_word_fits():
    [(found, is_accepted)] = judged([("Zanzibar volcano invoice refund jazz quokka", "billing")])
    assert not is_accepted
    assert found.reason.startswith("The text is unlike any known row.")


@pytest.mark.parametrize("given", [{"threshold": 0.5}, {"threshold": 0.7}, {"margin": 0.6}])
def test_a_threshold_that_was_set_accepts_nothing_that_the_counts_reject(given, monkeypatch):
    task = topics.task(topics.messages(250, unclear=0.1))

    def accepted(**settings):
        return {
            at for at, (_, is_accepted) in enumerate(judged(NEW, task, **settings)) if is_accepted
        }

    now, unset = accepted(**given), accepted()
    monkeypatch.setattr("dq_pipeline.models.builtin.can_calibrate", lambda task: False)
    by_counts = accepted(**given)
    assert now == by_counts & unset
    assert unset - by_counts


def test_a_lower_precision_accepts_more():
    usual, lenient = (sum(ok for _, ok in judged(NEW, precision=p)) for p in ("99%", "70%"))
    assert lenient > usual


def test_a_name_still_counts_where_no_known_row_names_a_value():
    rows = [("this concerns shipping", "shipping"), ("this is not about shipping", "shipping")]
    assert [is_accepted for _, is_accepted in judged(rows)] == [True, False]


def test_many_rows_with_the_very_text_settle_it_and_one_does_not():
    chance = Random(0)
    known = [KnownRow(f"{at:03}", chance.choice(TOPICS), 200 if at else 1) for at in range(300)]
    task, rows = replace(TASK, known=known), [row[:2] for row in known[:3]]
    assert filled([text for text, _ in rows], task) == [value for _, value in rows]
    assert [is_accepted for _, is_accepted in judged(rows, task)] == [False, True, True]


def test_a_column_that_cannot_be_learnt_is_not_trained_on_and_points_to_default(bench, monkeypatch):
    monkeypatch.setattr("sklearn.svm.LinearSVC", None)
    chance = Random(0)
    rows = [(text, str(chance.randrange(3_000))) for text, _ in topics.messages(2_500)]
    bench.pipeline("columns: {topic: {fill: {from: note}}}", topics.table(rows, "a new parcel"))
    assert bench.run().facts["filled"] == 0
    [(reason,)] = bench.sql("SELECT judge_reason FROM review_queue")
    assert "set `fill.default`" in reason
    assert "set `fill.default`" in bench.dq("explain", "t", "a.csv:2502").stdout


def test_many_values_are_no_reason_to_give_up():
    rows = [(f"{text} part{at % 400}x", f"v{at % 400}") for at, (text, _) in enumerate(NEW * 4)]
    assert not is_hopeless(topics.task(rows))
