"""Seeded histories. `make stress` plays 100, and `make test` one."""

import os
import random
import shutil
from collections import Counter
from datetime import timedelta

import pytest

from dq_pipeline.state import store
from dq_pipeline.state.ledger import utc_now
from dq_pipeline_tests import faults
from dq_pipeline_tests.histories import History, outcome
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow
SEEDS = int(os.environ.get("DQ_SEEDS", 1))


@pytest.mark.parametrize("seed", range(1, SEEDS + 1))  # Seed 0 has no models.
def test_patched_tables_equal_rebuilt_ones(bench, tmp_path_factory, monkeypatch, seed):
    monkeypatch.setattr(store, "ROWS_VERIFIED", 5)  # So checksums are patched too.
    history, patched = History(bench, seed), 0
    bench.run()
    for _ in range(8):
        history.happen(with_kills=True)
        report = bench.run()
        patched += "t" not in report.rebuilds
        assert not any("outside dq" in why for why in report.rebuilds.values()), history.log
        # In a copy, so that a fault in a patch is carried along and not rebuilt away.
        folder = shutil.copytree(bench.folder, tmp_path_factory.mktemp("copy") / "project")
        twin = Workbench.existing(folder, bench.warehouse)
        rebuilt = twin.run(full_refresh=True)
        assert {"t", "ai_fills", "judged_t"} <= set(rebuilt.rebuilds)
        assert rebuilt.as_json()["model_calls"] == 0
        assert outcome(bench, report) == outcome(twin, rebuilt), history.log
        shutil.rmtree(folder)  # pytest would keep all 800 of `make stress` in memory.
    assert patched >= 3


@pytest.mark.parametrize("engine", ["postgres", "snowflake", "bigquery"])
def test_they_do_on_the_other_engines(on_engine, engine):
    bench = on_engine(engine)
    history = History(bench, 1)
    bench.run()
    history.deliver()
    assert not bench.run().rebuilds
    for event in (history.replace, history.correct, history.decide, history.ban):
        event()
    report = bench.run()
    assert "t" not in report.rebuilds
    patched = outcome(bench, report)
    assert patched == outcome(bench, bench.run(full_refresh=True))


@pytest.mark.parametrize("seed", range(max(SEEDS // 4, 1)))
def test_each_partition_of_a_table_is_published_as_it_last_passed(bench, seed):
    chance, today = random.Random(seed), utc_now().date()
    days = [today - timedelta(days=n) for n in (2, 1, 0)]
    rule = f"not_null: {{block: true, stage: {['judged', 'clean', 'raw'][seed % 3]}}}"
    partitions = f"{{every: day, start: {days[0]}, time: day, lookback: 2}}"
    settings = f"partitions: {partitions}\ncolumns: {{who: {{trim: true, checks: [{rule}]}}}}"
    bench.warehouse["retries"] = 0
    bench.target()
    bench.pipeline(settings, source="{table: events}")
    source = {day: [(day, "first")] for day in days}
    good = dict(source)
    for turn in range(8):
        for day in chance.sample(days[1:], 2 if turn else 0):
            source[day] = [(day, chance.choice([*"abc", None])) for _ in range(chance.randrange(4))]
        rows = [row for own in source.values() for row in own]
        bench.create_table("events", {"day": "date", "who": "text"}, rows)
        with faults.intercepting(bench, chance.randrange(10, 160), faults.drop_the_connection):
            bench.attempt()
        report = bench.attempt()
        held = [row for day, own in source.items() if (day, None) in own for row in own]
        good |= {day: own for day, own in source.items() if (day, None) not in own}
        published = Counter(row for own in good.values() for row in own)
        assert Counter(bench.sql("SELECT day, who FROM judged_t")) == published, report.errors
        assert Counter(bench.sql("SELECT day, who FROM quarantine")) == Counter(held)
        assert bool(report.errors) == bool(held)
    assert bench.sql("SELECT COUNT(DISTINCT _dq_load) FROM dq_copied_rows")[0][0] <= 7
