"""A day on call. The tests share one real daemon and web server, and each has its own pipeline."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import dagster as dg
import pytest
import requests

from dq_pipeline import load_definitions
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline_tests.alerts.dagster_process import running
from dq_pipeline_tests.alerts.receivers import Http, changes, open_alerts, receiving
from dq_pipeline_tests.alerts.watched import FAIL, PASS, WARN, Watched, rows
from dq_pipeline_tests.stand_ins import chat_server
from dq_pipeline_tests.workbench import Workbench

pytestmark = pytest.mark.slow

LOCATION = "dq_pipeline_tests.alerts.pagerduty_on_loopback"
NOT_NULL = "columns: {a: {checks: [not_null: {warn: 0, fail: 1, block: true}]}}"
PIPELINES = {
    "orders": f"owner: ann\n{NOT_NULL}",
    "sales": f"owner: bob\n{NOT_NULL}",
    "refused": "max_quarantined: 10%\ncolumns: {id: {type: integer}}",
    "colours": "columns: {a: {values: [red], fill: {from: note}}}",
    **dict.fromkeys(["mended", "blocked", "absent", "paged", "disliked"], NOT_NULL),
    **dict.fromkeys(["quiet", "dead"], ""),
}
NEVER_DUE = 'schedule: "0 0 29 2 *"\n'  # With no schedule, a new file would start a run.


class OnCall(Watched):
    def __init__(self, folder, stack):
        bench = Workbench(folder)
        self.hook, self.pager, self.monitor = (stack.enter_context(receiving(Http)) for _ in "123")
        self.models = stack.enter_context(chat_server.serve())
        pagerduty = {"url": f"pagerduty://{'r' * 32}@token", "pipelines": "paged"}
        bench.target(
            alerts=[{"url": self.hook.url}, pagerduty],
            alert_interval="1s",
            heartbeat=f"http://{self.monitor.address}/alive",
            filler=self.models.settings("a"),
            judge=self.models.settings("b"),
        )
        super().__init__(bench, None)
        for name, rules in PIPELINES.items():
            self.add(name, NEVER_DUE + rules)
        self.instance = stack.enter_context(open_instance(bench.project))
        self.silent = {"prod": self._silent_run("quiet", "prod"), "test": self._silent_run("dead")}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        serve = "dagster", "dev", "-m", LOCATION, "--host", "127.0.0.1", "--port", str(self.port)
        self.until = stack.enter_context(
            running(folder, *serve, PAGERDUTY_STAND_IN=self.pager.address)
        )
        self.until(lambda: self.monitor.received)
        self.until(lambda: "Serving dagster-webserver" in (folder / "daemon.log").read_text())

    def _silent_run(self, name, target="test"):
        job = load_definitions(self.bench.folder).resolve_job_def(f"dq_{name}")
        tags = {"dq/target": target}
        run = self.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=tags)
        long_ago = time.time() - 3600
        self.instance.store_event(dg.EventLogEntry(None, "INFO", "filling", run.run_id, long_ago))
        return run.run_id

    def told(self, name, count):
        """The messages about a pipeline, once there are so many."""
        self.until(lambda: len(self.hook.about(name)) >= count)
        return self.hook.about(name)

    def after_a_tick(self):
        beats = len(self.monitor.received)
        self.until(lambda: len(self.monitor.received) > beats + 1)

    def ask(self, query):
        url = f"http://127.0.0.1:{self.port}/graphql"
        answer = requests.post(url, json={"query": query}, timeout=200).json()
        assert "errors" not in answer, answer
        return next(iter(answer["data"].values()))

    def reload(self):
        self.ask(
            f'mutation {{ reloadRepositoryLocation(repositoryLocationName: "{LOCATION}") '
            "{ __typename } }"
        )

    def finished_run(self, name):
        wanted = dg.RunsFilter(job_name=f"dq_{name}")
        return self.until(lambda: [r for r in self.instance.get_runs(wanted) if r.is_finished])[0]


@pytest.fixture(scope="module")
def on_call(tmp_path_factory):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name in ("DAGSTER_HOME", "DQ_TARGET"):
            patch.delenv(name, raising=False)
        yield OnCall(tmp_path_factory.mktemp("on_call"), stack)


def selector(**more):
    given = {"repositoryLocationName": LOCATION, "repositoryName": "__repository__", **more}
    return "{" + ", ".join(f'{key}: "{value}"' for key, value in given.items()) + "}"


def test_a_refusal_gives_its_reason_and_outlasts_a_check_run_alone(on_call):
    for csv in ("id\n1\n", "id\n1\nx\n"):
        on_call.run(csv, "refused")
    assert on_call.run(name="refused", check="refused/judged_refused:row_balance").success
    published = on_call.run("id\n1\n2\n", "refused")
    opened, resolved = on_call.told("refused", 2)
    assert changes([opened, resolved]) == ["opened", "resolved"]
    assert "1 of 2 rows would be quarantined, and `max_quarantined` is 10%" in opened["message"]
    assert published.run_id in resolved["message"]


def test_a_failure_that_leaves_a_warning_says_that_it_publishes_again(on_call):
    for csv in (FAIL, WARN):
        on_call.run(csv, "mended")
    stopped, improved = on_call.told("mended", 2)
    assert "Not publishing since" in stopped["message"]
    assert improved["title"] == "[improved] mended (test) warns"
    assert "It publishes again." in improved["message"]


def test_the_last_asset_alone_pages_no_one_during_a_blocking_failure(on_call):
    on_call.run(FAIL, "blocked")
    assert not on_call.run(name="blocked", assets=["blocked/judged_blocked"]).success
    on_call.run(PASS, "blocked")
    assert changes(on_call.told("blocked", 2)) == ["opened", "resolved"]


def test_an_alert_says_that_no_file_matches(on_call):
    on_call.run(name="absent")
    assert "No file matches" in on_call.told("absent", 1)[0]["message"]


def test_pagerduty_pages_when_a_warning_becomes_a_failure(on_call):
    for csv in (WARN, FAIL):
        on_call.run(csv, "paged")
    on_call.until(lambda: len(on_call.pager.received) == 3)
    assert list(open_alerts(on_call.pager.received).values()) == ["[worsened] paged (test) fails"]


def test_a_message_that_is_always_refused_holds_up_no_other(on_call):
    on_call.hook.status_for = lambda body: 400 if "[opened] disliked" in body["title"] else 200
    for csv in (WARN, FAIL, PASS):
        on_call.run(csv, "disliked")
    assert changes(on_call.told("disliked", 2)) == ["worsened", "resolved"]


def test_a_silent_run_of_another_target_is_left_alone(on_call):
    assert "FAIL the run: " in on_call.told("dead", 1)[0]["message"]
    failed = {
        target: on_call.instance.get_run_by_id(run).is_failure
        for target, run in on_call.silent.items()
    }
    assert failed == {"prod": False, "test": True}


def test_one_ctrl_c_ends_a_run_that_waits_for_a_model_and_pages_no_one(on_call):
    on_call.bench.write("colours/a.csv", "a,note\n,red\n")
    on_call.models.first = [chat_server.says({"value": "red"}), chat_server.TRICKLE]
    command = [sys.executable, "-m", "dq_pipeline", "run", "colours"]
    with subprocess.Popen(
        [*command, "--project", on_call.bench.folder],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell's background job starts out ignoring it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        on_call.until(lambda: len(on_call.models.requests) == 2)
        run.send_signal(signal.SIGINT)
        said = run.communicate(timeout=45)[0]  # The model's own `timeout` is 60s.
    assert "Interrupted." in said
    assert "not present in requirements" not in said
    on_call.after_a_tick()
    assert on_call.hook.about("colours") == []


def test_a_preview_of_the_sensor_sends_nothing(on_call):
    preview = on_call.ask(
        f"mutation {{ sensorDryRun(selectorData: {selector(sensorName='dq_alerts')}, "
        'cursor: "another") { ... on DryRunInstigationTick { evaluationResult { skipReason } } } }'
    )
    assert preview["evaluationResult"]["skipReason"].startswith("A preview sends nothing")


def test_a_typo_stops_one_pipeline_and_tells_its_owner(on_call):
    on_call.add("orders", NEVER_DUE + PIPELINES["orders"].replace("not_null", "not_nul"), PASS)
    on_call.bench.write("sales/a.csv", WARN)
    [opened] = on_call.told("orders", 1)
    assert opened["message"].startswith("Owner: ann")
    assert "orders.yaml:6: " in opened["message"]
    assert "Did you mean 'not_null'?" in opened["message"]

    on_call.reload()
    schedules = on_call.ask(
        f"{{ schedulesOrError(repositorySelector: {selector()}) "
        "{ ... on Schedules { results { name scheduleState { status } } } } }"
    )
    still_on = {"name": "dq_sales_schedule", "scheduleState": {"status": "RUNNING"}}
    assert still_on in schedules["results"]
    on_call.ask(
        f"mutation {{ launchRun(executionParams: {{selector: {selector(jobName='dq_sales')}}}) "
        "{ __typename } }"
    )
    assert on_call.finished_run("sales").is_success
    assert changes(on_call.told("sales", 1)) == ["opened"]
    shown = on_call.finished_run("orders")
    [failure] = on_call.instance.all_logs(shown.run_id, dg.DagsterEventType.STEP_FAILURE)
    assert "orders.yaml:6: " in failure.dagster_event.step_failure_data.error.message
    assert rows(on_call.overview()["pipelines"])[0][:2] == ("orders", "broken")

    on_call.add("orders", NEVER_DUE + PIPELINES["orders"])
    assert "until you reload" in on_call.told("orders", 2)[1]["message"]
    on_call.reload()
    assert changes(on_call.told("orders", 3)) == ["opened", "changed", "resolved"]


def test_the_heartbeat_stops_while_the_project_does_not_load(on_call):
    settings = on_call.bench.folder / "dq.yaml"
    sound, log = settings.read_text(), on_call.bench.folder / "daemon.log"

    def ticks_that_complain():
        return log.read_text().count("skipped: No run can start, and no heartbeat is sent")

    settings.write_text(sound.replace('"alerts"', '"alrts"'))
    on_call.until(ticks_that_complain)
    beats = len(on_call.monitor.received)
    on_call.until(lambda: ticks_that_complain() > 1)
    assert len(on_call.monitor.received) == beats
    settings.write_text(sound)
    on_call.until(lambda: len(on_call.monitor.received) > beats)
