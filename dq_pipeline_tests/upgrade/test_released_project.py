"""What commit 07595d8 stored. Its archives and fingerprints are never made again."""

import json
import logging
import time
from pathlib import Path

import pytest

from dq_pipeline.checks.base import CHECKS
from dq_pipeline.models.base import MODELS, Task
from dq_pipeline.orchestration.alert_sensors import tick
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.review.service import open_reviews
from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.upgrade.test_stored_format import unpacked

FINGERPRINTS = json.loads(
    (Path(__file__).parents[1] / "data/format_2_fingerprints.json").read_text()
)
APPENDED = ("raw_t", "loads", "quality_results", "decisions", "dq_answers", "dq_verdicts")
APPENDED += ("dq_audit", "dq_erased_keys", "dq_slice_results", "dq_partitions")
DERIVED = ("judged_t", "quarantine", "changes", "ai_fills", "review_queue")


def test_stored_verdicts_are_still_found_by_their_checks():
    """A check's class name and settings are hashed into each delivery's verdict."""
    kinds = {name: CHECKS.kinds[name].model_construct() for name in FINGERPRINTS["checks"]}
    assert {name: check.signature() for name, check in kinds.items()} == FINGERPRINTS["checks"]


@pytest.mark.parametrize("name", FINGERPRINTS["models"])
def test_paid_answers_are_still_found_by_their_models(name):
    model = MODELS.kinds[name].model_construct(type=name, model="m")
    task = Task("city", "Which city?", "The city is {value}.")
    found = [model.label, model.fill_prompt_hash(task), model.judge_prompt_hash(task)]
    assert found == FINGERPRINTS["models"][name]


def rows(bench, tables):
    return {name: set(bench.sql(f"SELECT * FROM {name}")) for name in tables}


def printed(bench, *command):
    return json.loads(bench.dq(*command, "--json").stdout)


def open_items(bench):
    with open_reviews(bench.project) as reviews:
        return [reviews.items(origin) for origin in ("queue", "audit", "quarantine")]


@pytest.mark.slow
def test_a_whole_project_opens_asks_no_model_and_pages_nobody(tmp_path):
    """It has a certificate, decisions, a mend, two holds, an erasure and an open incident."""
    bench = unpacked("format_2_whole", tmp_path)
    appended, derived, items = rows(bench, APPENDED), rows(bench, DERIVED), open_items(bench)
    assert all(appended.values()) and all(derived.values())
    sources = bench.sql("SELECT colour_source, town_source, size_source FROM judged_t")
    assert {"ai_fill", "review", "correction"} <= {source for row in sources for source in row}
    grades, [status] = printed(bench, "grade", "t"), printed(bench, "status")
    assert "80% precision is certified" in bench.dq("grade", "t").stdout
    assert bench.checks()["id_not_null", "in/2025-03.csv"]["status"] == "fail"

    bench.write("in/2025-02b.csv", "id,size,town,colour,note\n204,4,Madrid,red,\n")
    [summary] = printed(bench, "run")
    assert [summary[name] for name in ("model_calls", "quarantined", "erased")] == [0, 3, 2]
    assert rows(bench, DERIVED) == derived
    for name, now in rows(bench, APPENDED).items():
        width = len(next(iter(appended[name])))
        assert appended[name] <= {row[:width] for row in now}, name
    # With nothing withheld, the audit asks for no more labels.
    assert printed(bench, "grade", "t") == [grade | {"open_items": 0} for grade in grades]
    for now, before in zip(open_items(bench)[::2], items[::2], strict=True):
        assert [item.subject for item in now] == [item.subject for item in before]
    [later] = printed(bench, "status")
    assert [later[key] for key in ("state", "since", "held")] == [
        status[key] for key in ("state", "since", "held")
    ]

    def alerts(instance):
        return tick(bench.project, instance, "s", logging.getLogger("alerts"), time.time())

    with open_instance(bench.project) as instance:
        assert alerts(instance) == "log: 0 sent, 0 waiting."
    bench.dq("accept", "t", "2025-03.csv", "2025-04-01")
    bench.dq("run")
    with open_instance(bench.project) as instance:
        assert "0 sent" not in alerts(instance)


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["format_2_builtin", "format_2_from_1"])
def test_a_learnt_column_keeps_its_fills_and_labels(tmp_path, archive):
    """The second archive is format 1's `builtin` column, after a run of commit 07595d8."""
    bench = unpacked(archive, tmp_path)
    before = rows(bench, ("judged_t", "decisions"))
    assert bench.sql("SELECT COUNT(*) > 0 FROM judged_t WHERE topic_source = 'ai_fill'") == [
        (True,)
    ]
    topics = "SELECT _row, topic FROM judged_t WHERE topic IS NOT NULL"
    filled, report = set(bench.sql(topics)), bench.run()
    # Format 2's verdicts are reached again, so a fill near the bar may go to or from review.
    assert len(filled ^ set(bench.sql(topics))) == report.as_json()["changed"] <= 2
    assert report.facts["filler_calls"] == 0
    assert rows(bench, ["decisions"]) == {"decisions": before["decisions"]}
    after = rows(bench, before)
    assert bench.run(full_refresh=True).as_json()["model_calls"] == 0
    assert rows(bench, before) == after


def test_lost_decisions_can_be_accepted_before_the_upgrade(tmp_path):
    bench = unpacked("format_2_from_1", tmp_path)
    bench.sql("DELETE FROM decisions")
    assert "run `dq accept t`" in bench.attempt().errors[0]
    assert "Accepted: the decisions" in bench.dq("accept", "t").stdout
    bench.run()
    assert bench.sql("SELECT DISTINCT topic_source FROM judged_t ORDER BY 1") == [
        ("source",),
        (None,),
    ]
