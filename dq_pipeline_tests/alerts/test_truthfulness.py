"""No all-clear while a problem stands, and no page for what is no problem."""

import shlex
import time

import dagster as dg
import pytest

from dq_pipeline import load_definitions
from dq_pipeline.orchestration.records import EventLogRecords
from dq_pipeline_tests.alerts.test_on_change import sensing
from dq_pipeline_tests.alerts.watched import FAIL, PASS, RULES, WARN, rows
from dq_pipeline_tests.conformance.test_why import COLUMNS, orders

DAILY = "partitions: {every: day, start: 2026-03-01, file_name: '%Y-%m-%d.csv'}\n"
ONE, TWO = "2026-03-01", "2026-03-02"


def daily(watched, check, *days):
    (watched.bench.folder / "pipelines/in/a.csv").unlink()
    watched.bench.pipeline(f"{DAILY}columns: {{a: {{checks: [{check}]}}}}")
    for day, csv in zip((ONE, TWO), days, strict=False):
        watched.bench.write(f"in/{day}.csv", csv)


@pytest.mark.parametrize("problem", ["dead run", "overdue"])
def test_the_last_asset_alone_resolves_nothing_that_it_did_not_try(watched, hook, problem):
    watched.bench.pipeline(f'{RULES}    schedule: "0 * * * *"')
    watched.run()
    with EventLogRecords(watched.instance, watched.bench.project).changing("t", 0) as health:
        if problem == "dead run":
            health.after_death("gone", time.time(), "killed")
        else:
            health.due_from -= 86_400
    watched.tick()
    watched.run(assets=["judged_t"])
    watched.tick()
    assert hook.changes == ["opened"]
    watched.run()
    watched.tick()
    assert hook.changes == ["opened", "resolved"]


def test_running_an_earlier_day_does_not_resolve_a_later_days_warning(watched, hook):
    daily(watched, "not_null: {warn: 0, stage: judged}", PASS, WARN)
    for day, assets in ((TWO, ()), (ONE, ()), ("2026-03-03", ["judged_t"])):
        watched.run(partition_key=day, assets=assets)
        watched.tick()
    assert hook.changes == ["opened"]


def test_a_typo_in_the_name_keeps_the_incident_open_and_says_so(watched, hook):
    watched.run(FAIL)
    watched.tick()
    file = watched.bench.folder / "pipelines/t.yaml"
    file.write_text(file.read_text().replace("name: t", "name: tt"))
    watched.tick()
    watched.tick()
    assert hook.changes == ["opened", "gone"]
    assert "`name: tt`" in hook.received[-1]["message"]
    file.unlink()
    watched.add("other")
    watched.tick()
    assert hook.changes[2:] == ["resolved"]


@pytest.mark.parametrize(
    ("right", "typo"),
    [("not_null", "not_nul"), ("columns:", "columns"), ("owner:", "onwer:"), ("owner:", " owner:")],
)
def test_a_broken_file_keeps_its_owner(watched, hook, right, typo):
    watched.run()
    file = watched.bench.folder / "pipelines/t.yaml"
    file.write_text(file.read_text().replace(right, typo))
    watched.tick()
    assert "Owner: data-platform" in hook.received[-1]["message"]
    assert "owner: data-platform" in rows(watched.overview()["in_short"])[0][0]


def test_a_change_waits_while_dagster_has_other_checks_than_the_file(watched, hook):
    tick = sensing(watched)
    tick()
    watched.bench.pipeline(f"{RULES}    checks: [row_count]")
    watched.bench.write("in/b.csv", PASS + "3,z\n")
    assert (tick(), hook.changes) == (0, [])


def test_an_accepted_partition_stays_accepted_until_its_figures_change(watched):
    daily(watched, "not_null", WARN)

    def exit_code():
        return watched.bench.dq("run", "--partition", ONE, "--fail-on", "fail").exit_code

    assert exit_code() == 1
    assert "To start one: dq run t" in watched.bench.dq("accept", "t", ONE).stdout
    assert exit_code() == 0
    watched.bench.write(f"in/{ONE}.csv", FAIL)
    assert exit_code() == 1


def test_the_change_of_a_terminated_run_is_taken_by_the_next_tick(watched):
    tick, instance = sensing(watched), watched.instance
    tick()
    watched.bench.write("in/b.csv", PASS + "3,z\n")
    assert (tick(), tick()) == (1, 0)
    job = load_definitions(watched.bench.folder).resolve_job_def("dq_t")
    instance.report_run_canceled(instance.create_run_for_job(job, tags={"dq/target": "test"}))
    assert (tick(), tick()) == (1, 0)


def test_a_slow_destination_gets_one_message(watched, hook):
    hook.status_for = lambda body: time.sleep(5) or 200
    watched.run(FAIL)
    assert "1 sent, 0 waiting" in watched.tick()


def test_checks_alone_skip_the_days_that_never_ran(watched, hook):
    daily(watched, "not_null", PASS)
    watched.bench.pipeline(f"{DAILY}checks: [row_count: {{fail: {{below: 1}}}}]")
    watched.run(partition_key=ONE)
    for day in (ONE, TWO):
        assert watched.run(check="t:row_count", partition_key=day).success
    watched.tick()
    assert hook.changes == []


def test_a_backfill_gets_only_events_with_a_partition_and_a_run_for_each_day(watched):
    daily(watched, "not_null: {block: true}", PASS, FAIL)
    for day in (ONE, TWO):
        events = watched.run(partition_key=day).get_asset_materialization_events()
        assert all(event.partition for event in events)
    job = load_definitions(watched.bench.folder).resolve_job_def("dq_t")
    assert job.backfill_policy == dg.BackfillPolicy.multi_run(1)


def test_no_title_says_improved_when_a_problem_is_new_and_that_comes_first(watched, hook):
    warns = "{checks: [not_null: {warn: 0, fail: 1}]}"
    watched.bench.pipeline(f"columns: {{a: {warns}, b: {warns}}}")
    for csv in ("id,a,b\n1,,x\n2,,y\n", "id,a,b\n1,x,\n2,,y\n"):
        watched.run(csv)
        watched.tick()
    assert hook.changes == ["opened", "changed"]
    assert hook.received[-1]["message"].index("b_not_null") < hook.received[-1]["message"].index(
        "WARN a_"
    )


@pytest.mark.parametrize("row_data", [False, True])
def test_an_alert_names_a_causes_values_only_with_row_data(watched, hook, row_data):
    watched.bench.target(alerts=[{"url": hook.url, "row_data": row_data}])
    watched.bench.pipeline(f"columns: {{customer: {{checks: [not_null, not_blank]}}, {COLUMNS}}}")
    watched.run(orders(0, 300, lambda channel, *_: channel == "web"))
    watched.tick()
    [message] = [one["message"] for one in hook.received]
    assert ("channel = web" in message, "by channel" in message) == (row_data, not row_data)
    assert "Same cause: FAIL customer_not_" in message


@pytest.mark.parametrize("per", ["", ", per: delivery"])
def test_an_alert_without_a_causes_values_gives_the_command_that_names_them(watched, hook, per):
    watched.bench.pipeline(
        f"columns: {{customer: {{checks: [not_null: {{fail: 0{per}}}]}}, {COLUMNS}}}"
    )
    watched.run(orders(0, 300, lambda channel, *_: channel == "web"))
    watched.tick()
    [command] = [line for line in hook.received[0]["message"].splitlines() if "dq why" in line]
    assert "channel = web" in watched.bench.dq(*shlex.split(command)[1:]).stdout


@pytest.mark.parametrize("block", [True, False])
def test_an_alert_says_whether_a_failing_day_is_held(watched, hook, block):
    daily(watched, f"not_null: {{block: {block}}}", PASS, FAIL)
    for day in (ONE, TWO):
        watched.run(partition_key=day)
    watched.tick()
    held = f"Held, and not published: in/{TWO}.csv: 2 rows, by a_not_null"
    assert (held in hook.received[-1]["message"]) == block


@pytest.mark.parametrize("command", ["accept", "unload"])
def test_the_advised_run_is_on_the_same_project_and_target(watched, command):
    watched.bench.pipeline("columns: {a: {checks: [not_null: {per: delivery, block: true}]}}")
    watched.bench.write("in/b.csv", FAIL)
    watched.run()
    said = watched.bench.dq(command, "t", "in/b.csv", "--target", "test").stdout
    assert f"dq run t --project {watched.bench.folder} --target test" in said
