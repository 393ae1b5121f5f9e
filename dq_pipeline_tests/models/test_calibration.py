"""The `builtin` models on a table with enough known rows to calibrate the judge."""

import json
from dataclasses import replace
from random import Random

import pytest

from dq_pipeline.models.base import Case, KnownRow, Question
from dq_pipeline.models.builtin import BuiltinSettings
from dq_pipeline.models.calibration import MISSING_VALUE
from dq_pipeline.models.learner import is_hopeless
from dq_pipeline.run.session import writing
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
    for is_accepted, least, share in ((True, 350, 0.99), (False, 120, 0.6)):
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


def naming(count, seed, misleading):
    """Each text names a topic, and in a `misleading` share of them it is another one."""
    chance, rows = Random(seed), []
    for at in range(count):
        named, other = chance.sample(TOPICS, 2)
        rows.append(
            (f"ticket {seed}{at} for {named}", other if chance.random() < misleading else named)
        )
    return rows


@pytest.mark.parametrize("known", [150, 600])
@pytest.mark.parametrize(("misleading", "accepted"), [(0, 100), (0.07, 0)])
def test_a_value_that_the_text_names_meets_the_same_standard(known, misleading, accepted):
    proposed = [(text, text.split()[-1]) for text, _ in naming(100, 1, 0)]
    found = judged(proposed, topics.task(naming(known, 0, misleading)))
    assert sum(is_accepted for _, is_accepted in found) == accepted


def test_blanks_of_a_value_that_no_row_has_are_left_open_and_said_to_be_so():
    """Each topic shares half of its words with the next, so the missing one looks like both."""
    chance, values = Random(0), tuple(f"topic{at}" for at in range(15))
    words = ["".join(chance.sample("abcdefghijklmnopqrstuvwxyz", 6)) for _ in range(90)]

    def rows(count):
        for at in chance.choices(range(15), k=count):
            yield " ".join(chance.sample((words * 2)[6 * at : 6 * at + 12], 6)), values[at]

    task = topics.task([row for row in rows(1_500) if row[1] != "topic7"])
    allowed, blanks = tuple(set(values) - {"topic7"}), list(rows(900))
    proposed = zip(blanks, filled([text for text, _ in blanks], task, allowed), strict=True)
    cases = [(text, value, truth) for (text, truth), value in proposed if value]
    found = judged([case[:2] for case in cases], task, allowed)
    accepted = [case[1] == case[2] for case, (_, ok) in zip(cases, found, strict=True) if ok]
    assert len(accepted) > 600 and sum(accepted) >= 0.99 * len(accepted)
    told = [c[2] for c, (one, _) in zip(cases, found, strict=True) if MISSING_VALUE in one.reason]
    assert told.count("topic7") >= max(30, 0.9 * len(told))


def test_an_upgrade_sends_to_review_what_an_earlier_release_accepted_too_easily(bench):
    blanks = [text for text, _ in naming(40, 1, 0)]
    bench.pipeline(
        "columns: {topic: {fill: {from: note}}}", topics.table(naming(400, 0, 0.1), *blanks)
    )
    bench.run()
    bench.sql("UPDATE dq_verdicts SET bar = 0.5")
    assert bench.run(full_refresh=True).facts["filled"] == 40
    with writing(bench.project, bench.project.pipelines["t"]) as session:
        session.store.state.remember(format=2)
    facts = bench.run(full_refresh=True).as_json()
    assert (facts["filled"], facts["in_review"], facts["changed"]) == (0, 40, 40)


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
