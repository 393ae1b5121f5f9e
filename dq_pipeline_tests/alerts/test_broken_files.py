"""A pipeline file that does not load breaks only itself."""

import json
import re

import dagster as dg
import pytest

from dq_pipeline import load_definitions
from dq_pipeline_tests.alerts.watched import FAIL, PASS, RULES

SOUND = "name: u\nschema: u\nowner: ann\nsource: {files: in/a.csv}\n"
MISTAKES = {
    "a misspelt check": (SOUND + "columns: {a: {checks: not_nul}}", "u.yaml:5: "),
    "an unset variable": (SOUND.replace("in/a.csv", "'${NOT_SET}'"), "NOT_SET is not set"),
    "not YAML": (SOUND + "key: [a\nb: c", "not YAML"),
    "not text": (b"\xff\xfe\x00\xd8\x00", "u.yaml"),
    "empty": ("", "u.yaml"),
    "another's schema": (SOUND.replace("schema: u\n", ""), "uses the same schema"),
    "another's name": (SOUND.replace("name: u", "name: t"), "has the same name"),
    "its own asset as its source": (SOUND.replace("csv", "csv, asset: u/u"), "`source.asset`"),
}


@pytest.mark.parametrize(("content", "problem"), MISTAKES.values(), ids=MISTAKES)
def test_the_others_load_and_it_is_shown_as_broken(bench, content, problem):
    bench.pipeline('schedule: "@daily"', PASS)
    bench.write("u.yaml", content)
    definitions = load_definitions(bench.folder)
    dg.Definitions.validate_loadable(definitions)
    assert [one.name for one in definitions.schedules] == ["dq_t_schedule"]
    [job] = [one.name for one in definitions.jobs if one.name != "dq_t"]
    assert problem in definitions.resolve_job_def(job).description
    broken, sound = json.loads(bench.dq("status", "--json").stdout)
    assert (broken["state"], sound["state"]) == ("broken", "not run")
    assert problem in broken["problems"][0]["finding"]


def test_commands_on_other_pipelines_work(bench):
    bench.pipeline(RULES, FAIL)
    bench.write("u.yaml", MISTAKES["an unset variable"][0])
    everything = bench.dq("run")
    assert (everything.exit_code, "u.yaml:4: " in everything.stderr) == (2, True)
    assert bench.sql("SELECT COUNT(*) FROM judged_t") == [(2,)]
    commands = ["run t", "check t", "rows t a_not_null", "explain t in/a.csv:2", "check u"]
    assert [bench.dq(*one.split()).exit_code for one in commands] == [0, 1, 0, 0, 2]


def test_a_pipeline_still_reads_the_table_of_a_broken_one(bench):
    bench.pipeline("checks: [row_count]", PASS, source="{query: SELECT * FROM judged_u}")
    bench.write("u.yaml", SOUND)
    bench.run("u")
    bench.write("u.yaml", MISTAKES["a misspelt check"][0])
    assert bench.checks("t")["row_count"]["value"] == 2


def test_a_mended_file_is_stopped_since_its_mistake_until_it_is_reloaded(watched, hook):
    watched.bench.write("u.yaml", MISTAKES["a misspelt check"][0])
    watched.tick()
    watched.bench.write("u.yaml", SOUND)
    watched.tick(later=600, not_loaded=["u"])
    since = {re.search("Not publishing since .*", one["message"])[0] for one in hook.received}
    assert (hook.changes, len(since)) == (["opened", "changed"], 1)


def test_an_incident_stays_open_while_its_file_has_no_readable_name(watched, hook):
    watched.bench.write("other.yaml", SOUND + "columns: {a: {checks: not_null}}")
    watched.bench.write("in/a.csv", FAIL)
    watched.run(name="u")
    watched.tick()
    watched.bench.write("other.yaml", "[")
    watched.tick()
    titles = [one["title"] for one in hook.received]
    assert titles == ["[opened] u (test) fails", "[opened] other (test) fails"]


def test_a_mended_file_is_not_resolved_while_the_run_that_it_missed_is_overdue(watched, hook):
    bench, days = watched.bench, 2 * 86_400
    bench.pipeline('schedule: "@daily"')
    watched.run()
    bench.pipeline('schedul: "@daily"')
    watched.tick()
    bench.pipeline('schedule: "@daily"')
    watched.tick(later=days)
    assert hook.changes == ["opened", "changed"]
    assert "FAIL the schedule: a run was due" in hook.received[1]["message"]


def test_a_silent_check_stays_silent_while_its_file_does_not_load(watched, hook):
    rules = "columns: {a: {checks: [not_null: {notify: false}]}}"
    watched.bench.pipeline(rules)
    watched.run(FAIL)
    for text in (rules.replace("columns", "colums"), rules):
        watched.bench.pipeline(text)
        watched.tick()
    assert hook.changes == ["opened", "resolved"]
    assert "a_not_null" not in str(hook.received)


@pytest.mark.parametrize("more", ["", "colums: {}"], ids=["alone", "with another mistake"])
def test_a_slip_in_a_name_that_a_destination_lists_breaks_only_its_file(watched, hook, more):
    watched.bench.write("u.yaml", SOUND.replace("name: u", "name: uu") + more)
    watched.bench.target(alerts=[{"url": hook.url, "pipelines": "u"}])
    assert watched.run().success
    watched.tick()
    [message] = hook.received
    assert message["title"] == "[opened] u (test) fails"
    assert "u.yaml:" in message["message"]


def test_a_file_that_loads_only_in_this_shell_is_still_broken(watched, monkeypatch):
    def states():
        found = json.loads(watched.bench.dq("status", "--json").stdout)
        return {one["pipeline"]: one["state"] for one in found}

    watched.bench.write("u.yaml", MISTAKES["an unset variable"][0])
    watched.tick()
    monkeypatch.setenv("NOT_SET", "in/a.csv")
    assert watched.run(name="u").success
    assert states()["u"] == "broken"
    watched.tick()  # Now the daemon has it too.
    assert states()["u"] == "ok"
