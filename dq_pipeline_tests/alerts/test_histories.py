"""Seeded days on call. After each event, every destination's last message has to be true."""

import os
import random
import re
import time
from contextlib import ExitStack

import dagster as dg
import duckdb
import pytest
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

from dq_pipeline import load_definitions
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.project.project import Project
from dq_pipeline_tests.alerts.receivers import Http, open_alerts, receiving
from dq_pipeline_tests.alerts.watched import Watched

pytestmark = pytest.mark.slow
SEEDS = int(os.environ.get("DQ_SEEDS", 1))
EVENTS = 25

RULES = """
    max_quarantined: 30%
    columns:
      id: {type: integer}
      a: {checks: [not_null: {warn: 0, fail: 1, block: true}]}
      b: {checks: [not_null: {warn: 0, fail: 1, stage: judged}]}
"""
PARTS = [
    {"assets": ["raw_t"]},
    {"assets": ["raw_t", "t"]},
    {"assets": ["judged_t"]},
    {"assets": ["t", "quality_results", "judged_t"]},
    {"check": "t:a_not_null"},
    {"check": "judged_t:b_not_null_judged"},
    {"check": "judged_t:row_balance"},
]


class Day:
    """What is true comes from the files, the warehouse and Dagster's events, not from alerting."""

    def __init__(self, bench, seed, receivers):
        self.bench, self.receivers, self.random = bench, receivers, random.Random(seed)
        self.log, self.cursor, self.daemon = [], None, ExitStack()
        self.has_typo = self.is_stopped = False
        self.runs_on_the_old_table = []
        bench.pipeline(RULES)
        self.restart()
        self.deliver(0, 0, 0)
        self.run()
        self.deliver(*self.random.choice([(4, 0, 0), (0, 2, 0), (0, 2, 1)]))
        self.run()

    def happen(self):
        parts = [self.run_a_part] * (8 if self.is_stopped else 2)  # They matter most in a stop.
        runs = [] if self.has_typo else [self.run] * 3 + parts
        edits = [self.edit] * (3 if self.has_typo else 1)
        others = [self.deliver] * 3 + [self.reload, self.restart, self.outage]
        event = self.random.choice([*runs, *edits, *others])
        self.log.append(event.__name__)
        event()

    def deliver(self, *faults):
        """So many bad ids, and NULLs in `a` and in `b`, each in rows of their own."""
        choose = self.random.choice
        ids, a, b = faults or (choose([0, 0, 0, 4]), choose([0, 0, 1, 2]), choose([0, 0, 1, 2]))
        self.log.append((ids, a, b))
        self.planted, self.version = (ids, a, b), f"v{len(self.log)}"
        bad = ["x,1,1"] * ids + ["1,,1"] * a + ["1,1,"] * b
        lines = (f"{row},{self.version}" for row in [*bad, *["1,1,1"] * (10 - len(bad))])
        self.bench.write("in/a.csv", "\n".join(["id,a,b,version", *lines, ""]))

    def run(self):
        self._note(self.watched.run())
        is_published = self._query("SELECT MAX(version) FROM judged_t") == [(self.version,)]
        ids, a, _ = self.planted
        assert self.is_stopped == (not is_published) == bool(ids or a > 1), self.log

    def run_a_part(self):
        self.log.append(part := self.random.choice(PARTS))
        result = self.watched.run(**part)
        # The published table passes, which says nothing of the build that was refused.
        if self.is_stopped and part.get("check", "").startswith("judged_t:"):
            self.runs_on_the_old_table.append(result.run_id)
        # The last asset alone is refused if the tables before it are behind, which is no fault.
        errors = [one.step_failure_data.error.message for one in result.get_step_failure_events()]
        if not re.search("out of date|has not run", " ".join(errors)):
            self._note(result)

    def _note(self, result):
        built = {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}
        self.is_stopped = not result.success or (self.is_stopped and "judged_t" not in built)

    def edit(self):
        self.has_typo = not self.has_typo
        self.bench.pipeline(RULES.replace("not_null", "not_nul") if self.has_typo else RULES)

    def reload(self):
        self.definitions, self.loaded_typo = load_definitions(self.bench.folder), self.has_typo

    def restart(self):
        """Nothing is kept but the cursor and what is in Dagster's storage."""
        self.daemon.close()
        instance = self.daemon.enter_context(open_instance(Project.read(self.bench.folder)))
        self.watched = Watched(self.bench, instance)
        self.reload()

    def outage(self):
        receiver = self.random.choice(self.receivers)
        receiver.down = not receiver.down

    def recover(self):
        for receiver in self.receivers:
            receiver.down = False
        if self.has_typo:
            self.edit()
        self.reload()
        self.deliver(0, 0, 0)
        self.run()

    def tick(self):
        context = dg.SensorEvaluationContext(
            self.watched.instance.get_ref(), time.time(), cursor=self.cursor
        )
        with context:
            result = self.definitions.resolve_sensor_def("dq_alerts").evaluate_tick(context)
        self.cursor = result.cursor

    def _query(self, statement, *values):
        with duckdb.connect(self.bench.folder / "test.duckdb") as warehouse:
            return warehouse.execute(statement, values).fetchall()

    def truth(self):
        """Whether it publishes, the checks that fail, and whether any warns."""
        latest = self._query(
            """SELECT check_name, status FROM quality_results WHERE NOT LIST_CONTAINS(?, run_id)
            QUALIFY evaluated_at = MAX(evaluated_at) OVER (PARTITION BY check_name)""",
            self.runs_on_the_old_table,
        )
        return (
            not (self.is_stopped or self.has_typo or self.loaded_typo),
            {name for name, status in latest if status in ("fail", "error")},
            any(status == "warn" for _, status in latest),
        )


def believed(receiver):
    """The same, from its last message alone."""
    if not receiver.received or receiver.changes[-1] == "resolved":
        return True, set(), False
    last = receiver.received[-1]
    failing = set(re.findall(r"^FAIL (\w+):", last["message"], re.MULTILINE))
    return "Not publishing" not in last["message"], failing, last["title"].endswith("warns")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_last_message_says_how_the_pipeline_stands(bench, hook, seed, monkeypatch):
    with receiving(Http) as strict, receiving(Http) as pager:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", f"http://{pager.address}")
        to_pager = {"url": "pagerduty://routing@token"}
        bench.target(alerts=[{"url": hook.url}, {"url": strict.url, "severity": "fail"}, to_pager])
        day = Day(bench, seed, [hook, strict, pager])
        with day.daemon:
            day.tick()
            for event in [day.happen] * EVENTS + [day.recover]:
                event()
                day.tick()
                publishes, failing, warns = day.truth()
                only_warns = warns and publishes and not failing
                log = str(day.log)  # pytest would shorten a list.
                assert hook.down or believed(hook) == (publishes, failing, only_warns), log
                assert strict.down or believed(strict) == (publishes, failing, False), log
                is_wrong = bool(warns or failing or not publishes)
                assert pager.down or len(open_alerts(pager.received)) == is_wrong, log
        assert (hook.changes[0], hook.changes[-1]) == ("opened", "resolved")
