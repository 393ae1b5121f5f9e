import json
from random import Random
from uuid import uuid4

import numpy as np
import pytest

from benchmarks.certificate import GOOD, World, median_share, sitting, trial
from dq_pipeline.audit.auditor import Auditor
from dq_pipeline.audit.certificate import RISK, Certificate, Label, Sweep, most_exposure
from dq_pipeline.audit.draws import locate_cells, open_audit_items
from dq_pipeline.clean.decisions import Decision, import_decisions
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.models.base import Assessment
from dq_pipeline.run.session import reading, writing
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests.scripted_models import Scripted, _Scripted
from dq_pipeline_tests.upgrade.test_stored_format import unpacked
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow


class WrittenScore(Scripted, name="written_score"):
    """A judge whose score is the text's last word."""

    seconds_unsaved = 60.0

    def open(self, warehouse, schema):
        return _WrittenScore(self)


class _WrittenScore(_Scripted):
    def judge(self, task, cases):
        for index, case in enumerate(cases):
            yield index, Assessment(float(case.text.split()[-1]), "as written")


def paints(bench, options="", judge="judge"):
    """The filler always says red. It is right at 0.9, and wrong at 0.6 and 0.2."""
    scores = [0.9] * 600 + [0.6] * 200 + [0.2] * 200
    csv = "id,colour,note\n" + "".join(f"{n},,red {n} {s}\n" for n, s in enumerate(scores))
    bench.pipeline(f"columns: {{colour: {{values: [red, blue], fill: {{from: note, {options}}}}}}}")
    bench.write("in/a.csv", csv)
    bench.target(
        filler={"type": "written_score", "model": "filler"},
        judge={"type": "written_score", "model": judge},
    )


def open_items(bench):
    project = bench.project
    with reading(project, project.select([])[0]) as session:
        return open_audit_items(session.store)


def label(bench, items, origin="audit", wrong=False):
    def decided(item):
        is_right = item[2].endswith("0.9") and not wrong
        answer = ("accept", "red") if is_right else ("correct", "blue")
        return Decision(utc_now(), str(uuid4()), "test", *item[:4], *answer, origin)

    project = bench.project
    with writing(project, project.select([])[0]) as session:
        import_decisions(session.store, map(decided, items))


def published_scores(bench):
    query = "SELECT DISTINCT colour_judge_score FROM judged_t WHERE colour_source = 'ai_fill'"
    return sorted(score for (score,) in bench.sql(query))


def grade(bench):
    [found] = json.loads(bench.dq("grade", "t", "--json").stdout)
    return found


def test_values_wait_for_a_certificate_which_another_judge_voids(bench):
    paints(bench, "min_precision: 95%")
    status, message = finding(bench.run(), "precision_certified")
    assert status == "warn"
    assert "800 cells are withheld" in message
    items, found = open_items(bench), grade(bench)
    needed = found["labels_needed"]
    assert {(item.judge_score, item.input_text[-3:]) for item in items} == {(None, "0.9")}
    assert f"{needed} more clean labels in `dq review` would release {600 - needed}" in message

    label(bench, items[: needed - 1])
    bench.run()
    assert (published_scores(bench), grade(bench)["lower_bound"]) == ([], None)
    label(bench, items[needed - 1 : needed])
    assert finding(bench.run(), "precision_certified")[0] == "pass"
    assert published_scores(bench) == [0.9]
    assert grade(bench)["agreement"] == 1

    for _ in range(2):
        label(bench, open_items(bench))
        report = bench.shown()
    found = grade(bench)
    assert published_scores(bench) == [0.9]
    assert found["confusion"]["withheld_wrong"] > 0
    assert 0.95 <= found["lower_bound"] < found["precision"] == 1
    assert [point["coverage"] for point in found["curve"]] == [0.6, 0.8]
    assert "data:image/svg" in report.facts["colour/precision_by_coverage"]

    paints(bench, "min_precision: 95%", judge="another")
    assert finding(bench.run(), "precision_certified")[0] == "warn"
    assert published_scores(bench) == []
    paints(bench, "min_precision: 95%")
    bench.run()
    assert published_scores(bench) == [0.9]

    certified = filled(bench)
    later_rows(bench, "b", 1_500, "0.9")
    assert finding(bench.run(), "precision_certified")[0] == "pass"
    assert (certified <= filled(bench), len(filled(bench))) == (True, len(certified) + 1_500)
    assert grade(bench)["vouched"] == len(certified)
    assert "the other 1,500 were not in the audit" in bench.dq("grade", "t").stdout


def filled(bench):
    return {key for (key,) in bench.sql("SELECT id FROM judged_t WHERE colour_source = 'ai_fill'")}


def later_rows(bench, name, count, *scores):
    rows = (f"{name}{n},,red {name}{n} {scores[n % len(scores)]}\n" for n in range(count))
    bench.write(f"in/{name}.csv", "id,colour,note\n" + "".join(rows))


def test_later_fills_that_their_labels_refute_wait_for_their_own_audit(bench):
    paints(bench, "min_precision: 95%")
    bench.run()
    label(bench, open_items(bench))
    bench.run()
    certified = filled(bench)
    later_rows(bench, "b", 500, "0.9", "0.9", "0.9", "0.6", "0.2")
    status, message = finding(bench.run(), "precision_certified")
    assert status == "pass", message
    assert len(filled(bench) - certified) == 300
    running = [item for item in open_items(bench) if " b" in item.input_text]
    assert running == open_items(bench)[:18]

    label(bench, running[:3], wrong=True)
    status, message = finding(bench.run(), "precision_certified")
    assert (status, filled(bench)) == ("warn", certified)
    why = "3 of 3 labelled later fills are wrong (in in/b.csv)"
    assert why in message
    assert why in bench.sql("SELECT causes FROM dq_publications ORDER BY published_at")[-1][0]
    assert (
        "Withheld until an audit"
        in bench.dq("explain", "t", "b.csv:2").stdout + bench.dq("explain", "t", "b.csv:3").stdout
    )

    label(bench, open_items(bench))
    status, _ = finding(bench.run(), "precision_certified")
    assert (status, published_scores(bench)) == ("pass", [0.9])
    assert len(filled(bench) - certified) > 100


def test_later_texts_of_another_kind_are_never_published_under_the_first_certificate(bench):
    paints(bench, "min_precision: 95%")
    bench.run()
    label(bench, open_items(bench))
    bench.run()
    certified = filled(bench)
    rows = (f"s{n},,sent by the red lion inn number {n} 0.9\n" for n in range(100))
    bench.write("in/s.csv", "id,colour,note\n" + "".join(rows))
    for _ in range(2):
        status, message = finding(bench.run(), "precision_certified")
        assert (status, filled(bench)) == ("warn", certified)
        assert "unlike any audited text (in in/s.csv)" in message


def test_labels_keep_their_meaning_without_min_precision(bench):
    paints(bench, "min_precision: 95%")
    bench.run()
    label(bench, items := open_items(bench))
    paints(bench)
    bench.run()
    found = grade(bench)
    assert (published_scores(bench), found["vouched"]) == ([0.6, 0.9], 600 - len(items))
    assert found["lower_bound"] >= 0.95


def test_the_certificate_is_of_the_cells_that_people_leave_to_the_model(bench):
    """Whoever settles the right cells in the queue may be leaving the wrong ones."""
    paints(bench, "min_precision: 95%")
    bench.run()
    items = open_items(bench)
    query = "SELECT column_name, kind, input_text, within_value FROM review_queue"
    others = set(bench.sql(f"{query} WHERE judge_score > 0.8")) - {item[:4] for item in items}
    label(bench, items)
    label(bench, sorted(others)[50:], origin="queue")
    assert finding(bench.run(), "precision_certified")[0] == "warn"
    assert published_scores(bench) == []


def test_a_column_that_the_first_release_certified_keeps_publishing(tmp_path):
    """It has the fewest labels that certified then, which are too few now."""
    bench = unpacked("format_1_certified", tmp_path)
    before = bench.sql("SELECT * FROM judged_t ORDER BY id")
    labels = bench.sql("SELECT * FROM decisions")
    for options in ({}, {"full_refresh": True}):
        assert finding(bench.run(**options), "precision_certified")[0] == "pass"
        assert bench.sql("SELECT * FROM judged_t ORDER BY id") == before
    assert published_scores(bench) == [0.9]
    assert {row[: len(labels[0])] for row in bench.sql("SELECT * FROM decisions")} == set(labels)
    assert grade(bench)["labels"] >= len(labels)

    settings = tmp_path / "pipelines/t.yaml"
    settings.write_text(settings.read_text().replace("95%", "96%"))
    bench.run()
    assert published_scores(bench) == []


def test_only_the_audits_unbroken_run_of_labels_is_graded(bench):
    paints(bench)
    assert "colour: fills are ungraded" in bench.dq("run").stdout
    items = open_items(bench)
    label(bench, items[:40] + items[41:])
    label(bench, items[40:41], origin="queue")
    bench.run()
    found = grade(bench)
    assert (found["labels"], found["open_items"]) == (40, 1)
    assert found["lower_bound"] < found["precision"] < 1
    assert published_scores(bench) == [0.6, 0.9]
    assert "with 95% confidence" in bench.dq("grade", "t").stdout

    paints(bench, "min_precision: 95%")
    bench.run()
    assert published_scores(bench) == [0.9]


def test_the_proof_refuses_an_uncertified_value(bench, monkeypatch):
    paints(bench, "min_precision: 95%")
    monkeypatch.setattr(Auditor, "screened", lambda self, proposals: proposals)
    assert "no_unjudged_values failed" in "".join(bench.attempt().errors)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("min_precision: 95", "such as 95%"),
        ("min_precision: 100%", "such as 95%"),
        ("min_precision: 95%, audit_size: 58", "at least 59 draws"),
    ],
)
def test_a_target_that_no_audit_can_meet_is_refused(bench, options, cause):
    paints(bench, options)
    with pytest.raises(ConfigError, match=cause):
        bench.project.select([])


def certificate(rights, cells=100_000):
    labels = [Label(0, at / cells, 1, right) for at, right in enumerate(rights, start=1)]
    left = np.array([cells - sum(right is not None for right in rights)], float)
    return Certificate([Sweep([len(rights) / cells], labels)], left, 0.95)


def test_no_error_ends_an_audit_and_skipping_does_not_help():
    assert certificate([None] * 150).countdown(0).labels == 106
    assert certificate([True] * 100).bands == 0
    assert certificate([True] * 110).bands == 1
    assert certificate([None, *[True] * 200]).countdown(0).labels == 1
    for errors, labels in ((1, 170), (6, 260), (40, 1_400)):
        assert certificate([False] * errors + [True] * (labels // 2)).bands == 0
        assert certificate([False] * errors + [True] * labels).bands == 1


def test_errors_at_the_expected_rate_cross_the_boundary_as_often_as_the_risk():
    target = np.random.default_rng(0).exponential(size=(40_000, 100))
    boundary = [most_exposure(errors) for errors in range(100)]
    assert (target.cumsum(axis=1) > boundary).any(axis=1).mean() == pytest.approx(RISK, abs=0.003)


def test_a_text_is_drawn_as_often_as_its_cells():
    texts = [("common", 900), *((n, 1) for n in range(100))]
    Random(0).shuffle(texts)
    drawn = [text for text, _ in locate_cells(texts, 1_000, 1_000, "seed")]
    assert 870 < drawn.count("common") < 930


def test_certificates_hold_where_a_naive_threshold_does_not():
    barely_short = World("barely short", 0.94, 0.5, repeated=True)
    assert sum(trial(barely_short, seed, (300,)).violated for seed in range(20)) <= 1
    good = [trial(GOOD, seed, (300,)) for seed in range(20)]
    assert sum(one.violated for one in good) <= 1
    assert sum(one.naive_violated for one in good) > 3
    assert median_share(one.kept[0] for one in good) >= 0.7


@pytest.mark.parametrize("texts", [60, 400, 3_000])
def test_with_no_error_the_countdown_is_exact_and_fits_one_sitting(texts):
    announced, given = sitting(GOOD._replace(texts=texts), 0)
    assert announced == given <= 120
