"""Alerts from a real Dagster daemon, which is restarted while a receiver is down."""

import pytest

from dq_pipeline_tests.alerts.dagster_process import running
from dq_pipeline_tests.alerts.receivers import Http, receiving

pytestmark = pytest.mark.slow

PASS, FAIL = "id,a\n1,x\n", "id,a\n1,\n"


def daemon(folder):
    return running(folder, "dagster-daemon", "run", "-m", "dq_pipeline.definitions")


def test_fail_fail_fail_pass_fail_sends_opened_resolved_opened(bench, hook, mail):
    def run(*files):
        for csv in files:
            bench.write("in/a.csv", csv)
            assert bench.dq("run").exit_code == 0

    with receiving(Http) as monitor:
        alerts, heartbeat = [{"url": hook.url}, {"url": mail.url}], f"http://{monitor.address}"
        bench.target(alerts=alerts, alert_interval="1s", heartbeat=f"{heartbeat}/hush-hush")
        # A schedule that is never due here, so that no sensor starts runs of its own.
        bench.pipeline('schedule: "0 0 29 2 *"\ncolumns: {a: {checks: not_null}}')
        run(FAIL)
        with daemon(bench.folder) as until:
            until(lambda: hook.received and mail.received)
            hook.down = True
            run(FAIL, FAIL, PASS)
            until(lambda: hook.refused and len(mail.received) > 1)
        run(FAIL)
        with daemon(bench.folder) as until:
            until(lambda: len(mail.received) > 2)
            assert hook.changes == ["opened"]
            hook.down = False
            until(lambda: len(hook.received) > 2)
            beats = len(monitor.received)
            until(lambda: len(monitor.received) > beats + 1)
    assert hook.changes == mail.changes == ["opened", "resolved", "opened"]
    log = (bench.folder / "daemon.log").read_text()
    assert "json: 0 sent" in log
    assert "hush" not in log
    stored = (path for path in (bench.folder / ".dq").rglob("*") if path.is_file())
    assert not [path for path in stored if b"hush-hush" in path.read_bytes()]
