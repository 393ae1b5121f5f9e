"""Alerts, from real runs to receivers on loopback. The tests tick in the daemon's place."""

import json
import logging

import pytest

from dq_pipeline.alerts.health import Health, StepOutcome
from dq_pipeline.alerts.incidents import DestinationState, Incidents
from dq_pipeline.checks.result import Result
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.orchestration import alert_sensors
from dq_pipeline.orchestration.definitions import project_definitions
from dq_pipeline_tests.alerts.receivers import Http, receiving
from dq_pipeline_tests.alerts.watched import FAIL, PASS, RULES, WARN, rows

pytestmark = pytest.mark.slow

HOUR = 3600


@pytest.mark.parametrize(
    ("settings", "runs", "expected"),
    [
        ({}, "f f f p f", ["opened", "", "", "resolved", "opened"]),
        ({}, "p w w f w p p", ["", "opened", "", "worsened", "improved", "resolved", ""]),
        ({"severity": "fail"}, "w f w", ["", "opened", "resolved"]),
        ({"cooldown": "2h"}, "f f f f f", ["opened", "", "still open", "", "still open"]),
        ({}, "fp ff pf ff pp", ["opened", "worsened", "improved", "changed", "resolved"]),
        ({}, "fp fw fp", ["opened", "", ""]),
        ({}, "fp -p p-", ["opened", "", "resolved"]),
    ],
)
def test_which_hourly_runs_send_a_message(bench, settings, runs, expected):
    """A letter for each check: it passes, warns, fails or is not tried."""
    bench.target(alerts=[settings])
    bench.pipeline("columns: {a: {checks: [not_null, unique]}}")
    project, ledger, sent = bench.project, DestinationState(since=0), []
    incidents = Incidents(project, project.target.alerts[0], ledger)
    health, statuses = Health(), {"p": "pass", "w": "warn", "f": "fail"}
    for at, letters in enumerate(runs.split(), 1):
        results = [
            Result(statuses[letter], check=check)
            for check, letter in zip(("a_not_null", "a_unique"), letters, strict=False)
            if letter != "-"
        ]
        step = StepOutcome("judged_t", "end", builds=True, results=results, finished=True)
        health.after_run(project.pipelines["t"], "run", at * HOUR, [step])
        incidents.follow("t", health, at * HOUR)
        sent.append("".join(one.title[1:].partition("]")[0] for one in ledger.outbox))
        ledger.outbox.clear()
    assert sent == expected


def test_a_held_partition_stays_open_while_others_pass(watched, hook):
    partitions = "partitions: {every: day, start: 2026-03-01, file_name: '%Y%m%d.csv'}"
    watched.bench.pipeline(f"{partitions}\ncolumns: {{a: {{checks: [not_null: {{block: true}}]}}}}")
    (watched.bench.folder / "pipelines/in/a.csv").unlink()
    watched.tick()
    titles = []
    for day, content in ((1, FAIL), (2, PASS), (1, PASS + "3,z\n")):
        watched.bench.write(f"in/2026030{day}.csv", content)
        watched.run(partition_key=f"2026-03-0{day}")
        watched.tick()
        titles.append(hook.changes)
    assert titles == [["opened"], ["opened"], ["opened", "resolved"]]
    assert "dq rows t a_not_null --partition 2026-03-01" in hook.received[0]["message"]


def test_a_message_says_what_where_and_whose(watched, hook):
    rules = """
        owner: data-platform
        columns:
          a: {checks: [not_null: {by: id, fail: 1}, unique: {notify: false}]}
        checks: [row_count: {warn: {below: 10}}]
    """
    watched.bench.pipeline(rules, "id,a\n1,\n2,\n2,\n")
    result = watched.run()
    assert result.success
    watched.tick()
    watched.tick()
    [message] = hook.received
    assert (message["title"], message["type"]) == ("[opened] t (test) fails", "failure")
    assert message["message"].splitlines() == [
        "Owner: data-platform",
        f"Run: https://dagster.example.com/runs/{result.run_id}",
        "FAIL a_not_null: NULLs: 2 of 2 rows (100%); tolerated: 1",
        "  Worst group: 2",
        "  dq rows t a_not_null --target test",
        "WARN row_count: row_count is 3; limit: below 10",
        "  dq check t --target test",
    ]
    assert len(watched.bench.dq("rows", "t", "a_not_null").stdout.splitlines()) == 4


def test_cells_go_only_where_they_are_asked_for(watched, hook, mail):
    watched.bench.target(alerts=[{"url": hook.url}, {"url": mail.url, "row_data": True}])
    watched.bench.write("fix.csv", "id,a,reason\nkey-cell,x,why\n")
    rules = """
        key: id
        corrections: fix.csv
        columns: {n: {type: integer}, a: {checks: not_null}}
        checks: [holds: {name: broken, condition: "CAST(note AS INTEGER) > 0"}]
        views: {v: "SELECT * FROM judged_t WHERE CAST(note AS INTEGER) > 0"}
    """
    watched.bench.pipeline(rules, "id,n,a,note\n1,<b>type-cell,x,error-cell\n2,2,,error-cell\n")
    watched.run()
    watched.tick()
    [bare], [full] = ([one["message"] for one in to.received] for to in (hook, mail))
    for subject in ("n_type", "corrections_apply", "broken", "a_not_null"):
        assert f" {subject}: " in bare
    assert "-cell" not in bare
    assert all(cell in full for cell in ("type-cell", "key-cell", "error-cell", "Row:"))
    assert mail.received[0]["type"] == "text/plain"


def test_an_error_does_not_quote_the_cell_of_a_lookup(watched, hook, mail):
    watched.bench.target(alerts=[{"url": hook.url}, {"url": mail.url, "row_data": True}])
    watched.bench.write("pay.csv", "id,n\n1,ann's-cell\n")
    lookup = "{file: pay.csv, column: n, match: {id: id}}"
    watched.bench.pipeline(f"columns: {{n: {{type: integer, fill: {{lookup: {lookup}}}}}}}")
    watched.run("id,n\n1,\n")
    watched.tick()
    [bare], [full] = ([one["message"] for one in to.received] for to in (hook, mail))
    assert ("pay.csv" in bare, "-cell" in bare, "-cell" in full) == (True, False, True)


def test_a_failed_run_stays_open_until_its_step_succeeds(watched, hook):
    watched.bench.pipeline("checks: [row_count: {fail: {below: 3}, block: true, notify: false}]")
    assert not watched.run().success
    assert watched.run(assets=["raw_t"]).success
    watched.tick()
    assert hook.changes == ["opened"]
    assert "FAIL step t: a blocking check failed" in hook.received[0]["message"]
    watched.run(PASS + "3,z\n")
    watched.tick()
    assert hook.changes == ["opened", "resolved"]


def test_a_failure_stays_open_until_the_mended_rows_are_published(watched, hook):
    watched.run(FAIL)
    watched.run(PASS, assets=["raw_t", "t"])
    watched.run(check="t:a_not_null")
    watched.tick()
    assert watched.bench.sql("SELECT a FROM judged_t") == [(None,), (None,)]
    assert hook.changes == ["opened"]
    assert "has yet to be built again" in watched.bench.dq("status").stdout
    watched.run(assets=["quality_results", "judged_t"])
    watched.tick()
    assert hook.changes == ["opened", "resolved"]


def test_a_run_that_dies_before_any_step_alerts(watched, hook):
    job = project_definitions(watched.bench.project).resolve_job_def("dq_t")
    watched.instance.report_run_failed(watched.instance.create_run_for_job(job), "no worker")
    watched.tick()
    watched.run()
    watched.tick()
    assert hook.changes == ["opened", "resolved"]
    assert "FAIL the run: failed before" in hook.received[0]["message"]


def test_a_run_on_another_target_is_not_this_one_s_concern(watched, hook):
    bench = watched.bench
    bench.write("in/a.csv", FAIL)
    settings = json.loads((bench.folder / "dq.yaml").read_text())
    settings["targets"]["laptop"] = {"warehouse": {"type": "duckdb", "path": "laptop.duckdb"}}
    bench.write("../dq.yaml", json.dumps(settings | {"target": "test"}))
    bench.dq("run", "--target", "laptop")
    watched.tick()
    assert not hook.received
    assert [bench.dq("status", "--target", one).exit_code for one in ("test", "laptop")] == [0, 1]


def test_a_schedule_that_stops_alerts_once_and_recovers(watched, hook):
    watched.bench.pipeline('schedule: "0 * * * *"')
    watched.tick()
    watched.tick(later=HOUR - 60)
    assert not hook.received
    watched.tick(later=2 * HOUR + 60)
    watched.tick(later=5 * HOUR)
    assert hook.changes == ["opened"]
    assert "FAIL the schedule: a run was due at" in hook.received[0]["message"]
    watched.run()
    watched.tick()
    assert hook.changes == ["opened", "resolved"]


def test_a_destination_that_is_down_catches_up_in_order(watched, hook, mail, caplog, monkeypatch):
    monkeypatch.setattr(alert_sensors, "_RECORDS_PER_TICK", 1)
    watched.bench.target(alerts=[{"url": hook.url}, {"url": mail.url}])
    hook.down, expected = True, ["opened", "worsened", "resolved"]
    for csv in (WARN, FAIL, PASS):
        watched.run(csv)
        with caplog.at_level(logging.DEBUG):
            said = watched.tick()
    watched.tick()
    assert (hook.changes, mail.changes) == ([], expected)
    assert "json: 0 sent, 2 waiting (it answered with status 503)" in said
    assert "delayed" in caplog.text
    assert "hush" not in caplog.text + said
    hook.down = False
    for _ in range(4):
        watched.tick()
    assert (hook.changes, mail.changes) == (expected, expected)


def test_destinations_are_chosen_by_pipeline_and_severity(watched, hook, mail):
    watched.bench.write("u.yaml", "name: u\nschema: u\nsource: {table: other}")
    chosen = [{"url": hook.url, "pipelines": "u"}, {"url": mail.url, "severity": "fail"}]
    watched.bench.target(alerts=chosen)
    for csv in (WARN, FAIL):
        watched.run(csv)
    watched.tick()
    assert (hook.changes, mail.changes) == ([], ["opened"])


def test_without_a_destination_alerts_go_to_the_log(watched, caplog):
    watched.bench.target()
    watched.run(WARN)
    watched.tick()
    assert "[opened] t (test) warns" in caplog.text


def test_a_held_delivery_is_named_until_it_is_accepted(watched, hook):
    bench = watched.bench
    bench.pipeline("columns: {a: {checks: [not_null: {per: delivery, block: true}]}}")
    bench.write("in/b.csv", FAIL)
    watched.run()
    bench.write("in/c.csv", PASS + "3,z\n")
    watched.run()
    watched.tick()
    [message] = hook.received
    assert "FAIL a_not_null [in/b.csv]: NULLs: 2 of 2 rows" in message["message"]
    assert "It is held: replace it" in message["message"]
    assert "dq rows t a_not_null --group in/b.csv --target test" in message["message"]
    [status] = json.loads(bench.dq("status", "--json").stdout)
    assert (status["state"], status["held"]) == ("failing", ["in/b.csv: 2 rows, by a_not_null"])
    bench.dq("accept", "t", "in/b.csv")
    watched.run()
    watched.tick()
    assert hook.changes == ["opened", "resolved"]


def test_a_missing_day_stays_open_until_it_is_accepted(watched, hook):
    bench = watched.bench
    partitions = "partitions: {every: day, start: 2026-03-01, file_name: '%Y%m%d.csv'}"
    bench.pipeline(f"{partitions}\nchecks: [row_count: {{fail: {{below: 1}}}}]")
    (bench.folder / "pipelines/in/a.csv").rename(bench.folder / "pipelines/in/20260302.csv")
    bench.dq("run", "--partition", "2026-03-01..2026-03-02")
    watched.tick()
    assert "FAIL row_count [2026-03-01]: row_count is 0" in hook.received[0]["message"]
    assert "row_count is 0" in bench.dq("accept", "t", "2026-03-01").stdout
    watched.tick()
    assert hook.changes == ["opened", "resolved"]


def test_a_wrong_url_loses_no_message(watched, hook):
    hook.status_for = lambda _: 404
    for csv in (WARN, FAIL, PASS):
        watched.run(csv)
    for _ in range(8):
        said = watched.tick()
    assert "0 sent, 3 waiting (it answered with status 404)" in said
    hook.status_for = lambda _: 200
    watched.tick()
    assert hook.changes == ["opened", "worsened", "resolved"]


def test_an_incident_that_the_first_release_opened_is_taken_over(watched):
    incident = {"key": "dq-t-1", "open": {"a_not_null": "fail"}, "told_at": 1.0}
    stored = {"since": 0, "read_to": {}, "last_run": {}, "incidents": {"t": incident}, "outbox": []}
    watched.instance.daemon_cursor_storage.set_cursor_values(
        {"dq_alerts/s/test/json": json.dumps(stored)}
    )
    watched.tick()
    assert watched.bench.dq("status").exit_code == 1
    watched.run()
    assert "1 sent" in watched.tick()
    assert rows(watched.overview()["recent_alerts"])[0][2] == "[resolved] t (test)"


def test_the_doctor_sends_a_test_only_when_asked(bench, hook, mail):
    bench.pipeline(RULES)
    bench.target(alerts=[{"url": hook.url}])
    assert bench.dq("doctor").exit_code == 0
    assert not hook.received
    mail.down = True
    bench.target(alerts=[{"url": hook.url}, {"url": mail.url}, {"url": "nowhere://hush"}])
    result = bench.dq("doctor", "--alert")
    assert (result.exit_code, hook.changes) == (1, ["test"])
    assert "FAIL  alert mailto: it could not be reached" in result.output
    assert "FAIL  alert nowhere: Apprise cannot read" in result.output
    assert "hush" not in result.output


def test_the_doctor_tries_the_heartbeat_and_keeps_its_url_secret(bench):
    bench.pipeline(RULES)
    with receiving(Http) as monitor:
        monitor.down = True
        bench.target(heartbeat=f"http://{monitor.address}/hush")
        result = bench.dq("doctor", "--alert")
    assert "FAIL  heartbeat: it answered with status 503" in result.output
    assert "hush" not in result.output
    bench.target(heartbeat="hush")
    assert "heartbeat: expected an http:// or https:// URL" in bench.dq("doctor").stderr


@pytest.mark.parametrize(
    ("alerts", "problem"),
    [
        ([{"url": "hush"}], "expected an Apprise URL"),
        ([{"url": "json://hush", "pipelines": ["tt"]}], "there is no pipeline 'tt'"),
        ([{"name": "a"}, {"name": "a"}], "two destinations are called 'a'"),
        ([{"severity": "error"}], "'warn' or 'fail'"),
    ],
)
def test_a_mistake_names_its_line_and_no_url(bench, alerts, problem):
    bench.pipeline()
    bench.target(alerts=alerts)
    with pytest.raises(ConfigError, match=rf"dq\.yaml:\d+: .*{problem}") as raised:
        _ = bench.project
    assert "hush" not in str(raised.value).partition("dq.yaml")[2]
