"""`keep_history` bounds the Dagster storage in `.dq/`."""

import time

import pytest

from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.orchestration.records import EventLogRecords
from dq_pipeline.orchestration.retention import delete_old_runs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("is_own_home", "kept"), [(False, 1), (True, 3)])
def test_old_runs_go_but_no_open_problem(bench, monkeypatch, tmp_path_factory, is_own_home, kept):
    if is_own_home:
        monkeypatch.setenv("DAGSTER_HOME", str(tmp_path_factory.mktemp("home")))
    bench.pipeline("keep_history: 2d\ncolumns: {who: {checks: [not_null]}}", "id,who\n1,\n")
    for _ in range(3):
        bench.dq("run")
    status, project = bench.dq("status", "--json").stdout, bench.project
    with open_instance(project) as instance:
        records = EventLogRecords(instance, project)
        delete_old_runs(records, project.pipelines["t"], time.time() + 86_400)
        assert len(instance.get_runs()) == 3
        delete_old_runs(records, project.pipelines["t"], time.time() + 3 * 86_400)
        assert len(instance.get_runs()) == kept
    assert len(list(bench.folder.glob(".dq/history/runs/*-*.db"))) == (not is_own_home)
    assert "who_not_null" in status
    assert bench.dq("status", "--json").stdout == status
