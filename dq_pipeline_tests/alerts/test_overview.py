"""What the person on call looks at: the overview, `dq status`, `dq check` and Dagster's pages."""

import json

import dagster as dg
import pytest

from dq_pipeline.checks.limits import byte_size, duration, percent
from dq_pipeline.orchestration.overview import OVERVIEW, overview_sensor
from dq_pipeline_tests.alerts.watched import FAIL, PASS, WARN, rows
from dq_pipeline_tests.stand_ins import chat_server
from dq_pipeline_tests.workbench import finding

DAILY = "partitions: {every: day, start: 2026-03-01, file_name: '%Y%m%d.csv'}\n"


def results_page(instance):
    """Dagster shows the latest materialization, whatever has been observed since."""
    latest = instance.get_latest_materialization_event(dg.AssetKey("quality_results"))
    return {row[:2]: row[2] for row in rows(latest.asset_materialization.metadata["preview"])}


def test_the_overview_sums_up_every_pipeline_and_follows_alerts(watched):
    bench, instance = watched.bench, watched.instance
    column = (
        "{values: [red], fill: {from: note}, checks: [not_null: {stage: judged, quarantine: true}]}"
    )
    bench.pipeline(f"columns: {{c: {column}}}", "c,note\nred,\n,red\n,dull\n")
    bench.write(
        "u.yaml", "name: u\nschema: u\nsource: {files: in/a.csv}\ncolumns: {c: {checks: unique}}"
    )
    with chat_server.serve() as server:
        bench.target(filler=server.settings())
        bench.dq("run")
    shown = instance.get_latest_materialization_event(OVERVIEW.key).asset_materialization.metadata
    assert dict(rows(shown["pass_rate"])) == {"u": "85.7%", "t": "88.9%"}
    assert {row[1] for row in rows(shown["worst_checks"])} == {"c_unique", "c_not_null_judged"}
    assert dict(rows(shown["quarantine"])) == {"t: c_not_null_judged": "1"}
    assert dict(rows(shown["cells"])) == {"source": "1", "ai_fill": "1"}
    assert dict(rows(shown["tokens"])) == {"t": "20"}
    assert shown["charts"].value.count("data:image/svg") == 4

    watched.tick()
    sensor = overview_sensor(lambda: bench.project)
    result = sensor(dg.build_sensor_context(instance))
    assert len(result.asset_events[0].metadata["recent_alerts"].records) == 2
    instance.report_runless_asset_event(result.asset_events[0])
    assert sensor(dg.build_sensor_context(instance, result.cursor)).skip_message


def test_a_run_on_another_target_does_not_leave_the_overview_green(watched):
    bench, instance = watched.bench, watched.instance
    watched.run(FAIL)
    project = bench.project
    sensor = overview_sensor(lambda: project)
    cursor = sensor(dg.build_sensor_context(instance)).cursor
    bench.write("in/a.csv", PASS)
    dev = {"warehouse": {"type": "duckdb", "path": "dev.duckdb"}}
    (bench.folder / "dq.yaml").write_text(json.dumps({"targets": {"dev": dev}}))
    assert bench.dq("run").exit_code == 0
    [page] = sensor(dg.build_sensor_context(instance, cursor)).asset_events
    assert page.metadata["summary"].value == "test: 1 failing"


def test_the_overview_and_the_command_put_what_is_broken_first(watched):
    watched.add("u", "owner: ann")
    watched.add("v", "views: {w: SELECT nothing FROM judged_v}", PASS)
    watched.bench.dq("run")
    shown = watched.overview()
    listed = rows(shown["pipelines"])
    assert [(name, state, owner) for name, state, _, owner, *_ in listed] == [
        ("u", "stopped", "ann"),
        ("v", "failing", None),
        ("t", "ok", "data-platform"),
    ]
    assert [bool(row[-1]) for row in listed] == [False, True, True]  # The last publish.
    assert "No file matches" in rows(shown["failures"])[0][3]
    assert [name for name, rate in rows(shown["pass_rate"]) if rate == "100%"] == ["t"]
    printed = watched.bench.dq("status")
    assert printed.exit_code == 1
    assert [line.split() for line in printed.stdout.splitlines()[1:4]] == [
        " ".join(filter(None, row)).split() for row in listed
    ]


@pytest.mark.slow
def test_a_failed_partition_stays_in_view_after_later_ones_pass(watched):
    bench = watched.bench
    bench.pipeline(DAILY + "columns: {a: {checks: [not_null: {warn: 0, fail: 1}]}}")
    (bench.folder / "pipelines/in/a.csv").unlink()
    for day, csv in enumerate((FAIL, WARN, PASS), 1):
        bench.write(f"in/2026030{day}.csv", csv)
        watched.run(partition_key=f"2026-03-0{day}")
    shown = watched.overview()
    assert rows(shown["pipelines"])[0][1] == "failing"
    assert [row[1:3] for row in rows(shown["worst_checks"])] == [
        ("a_not_null [2026-03-01]", "fail"),
        ("a_not_null [2026-03-02]", "warn"),
    ]
    assert rows(shown["pass_rate"]) != [("t", "100%")]
    assert results_page(watched.instance)["a_not_null", "2026-03-01"] == "fail"
    bench.write("in/20260301.csv", PASS + "3,z\n")
    watched.run(partition_key="2026-03-01")
    assert rows(watched.overview()["pipelines"])[0][1] == "warning"
    assert results_page(watched.instance)["a_not_null", "2026-03-01"] == "pass"


def test_the_results_page_has_a_blocking_failure_and_the_checks_of_later_assets(watched):
    watched.bench.pipeline("columns: {a: {checks: [not_null: {block: true}]}}")
    watched.run(PASS)
    assert results_page(watched.instance)["row_balance", None] == "pass"
    watched.run(FAIL)
    assert results_page(watched.instance)["a_not_null", None] == "fail"


def test_a_check_of_no_rows_is_not_shown_as_passed(watched):
    watched.bench.pipeline("columns: {a: {checks: [not_null: {where: 1 = 2, block: true}]}}")
    result = watched.run()
    assert result.asset_materializations_for_node("judged_t")
    assert "a_not_null" not in {one.check_name for one in result.get_asset_check_evaluations()}
    assert results_page(watched.instance)["a_not_null", None] == "skipped"


def test_a_refused_build_counts_no_row_as_published(bench):
    bench.pipeline("max_quarantined: 10%\ncolumns: {id: {type: integer}}", "id\n1\nx\n")
    said = finding(bench.attempt(), "row_balance")[1]
    assert said.startswith("nothing was published; this build had 2 loaded = 1 to publish")


def test_figures_have_units_and_what_is_wrong_is_listed_first(bench):
    bench.pipeline(
        "columns:\n  at: {type: timestamp, checks: [freshness: {fail: {above: 1d}}]}\n"
        "  a: {checks: [not_null: {warn: 0}]}",
        "at,a\n" + "2018-01-01 00:00,x\n" * 250 + "2018-01-01 00:00,\n",
    )
    [warned] = [one for one in bench.shown().checks if one.check_name == "a_not_null"]
    assert warned.metadata["passing"].value == "99.6%"
    assert warned.metadata["passing_percent"].value == 99.6
    at = "--at", "2026-09-20T00:00Z"
    everything = bench.dq("check", *at).stdout.splitlines()
    assert everything[2].endswith("freshness is 8.7 years; limit 1d")
    assert everything[3].split()[:2] == ["warn", "a_not_null"]
    problems = json.loads(bench.dq("check", "--problems", "--json", *at).stdout)
    assert {one["status"] for one in problems} == {"fail", "warn"}


@pytest.mark.parametrize(
    ("shown", "number", "expected"),
    [
        (percent, 1 / 3_000_000, "0.000033%"),
        (percent, 1 - 1 / 50_000, "99.998%"),
        (percent, 1, "100%"),
        (percent, 0, "0%"),
        (duration, 5_400, "1.5 hours"),
        (duration, 86_400, "1 day"),
        (byte_size, 1_234_567, "1.2 MB"),
    ],
)
def test_rounding_hides_no_failing_row(shown, number, expected):
    assert shown(number) == expected
