"""`--fail-on`, `--junit` and `--markdown`."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt

from dq_pipeline.report.ci import ResultCase, junit, markdown

HOSTILE = "a|b \\| <img src=x> @team #1 [x](http://x.test) ` `` **b** ]]> &amp;\n# h\x00\x1b\uffff"


def outcomes(xml):
    cases = ElementTree.fromstring(xml).iter("testcase")
    return {(case.get("classname"), case.get("name")): case[0].tag for case in cases}


def with_files(bench, *arguments):
    """The command's result, the tag of each case that does not pass, and the Markdown."""
    xml, summary = bench.folder / "out/dq.xml", bench.folder / "out/dq.md"
    result = bench.dq(*arguments, "--junit", xml, "--markdown", summary)
    found = outcomes(xml.read_bytes()).items()
    return result, {key: tag for key, tag in found if tag != "system-out"}, summary.read_text()


def test_a_warning_fails_only_when_asked_and_each_group_is_a_case(bench):
    bench.pipeline("columns: {a: {checks: {not_null: {warn: 0, by: g}}}}", "g,a\nx,\ny,\nz,1\n")
    for command in ("run", "check"):
        result, unpassed, summary = with_files(bench, command, "--fail-on", "fail", "--json")
        assert (result.exit_code, unpassed) == (0, {})
        assert json.loads(result.stdout)[0]["pipeline"] == "t"
        assert "- **warn** `t: a_not_null [y]` `NULLs: 1 of 1 rows" in summary
        result, unpassed, _ = with_files(bench, command, "--fail-on", "warn")
        assert result.exit_code == 1
        assert unpassed == {("t", f"a_not_null [{group}]"): "failure" for group in "xy"}


def test_a_held_delivery_is_a_failure_and_the_default_exit_stays(bench):
    bench.pipeline("columns: {a: {checks: {not_null: {per: delivery, block: true}}}}", "a,b\n1,1\n")
    bench.write("in/b.csv", "a,b\n,2\n")
    result, unpassed, _ = with_files(bench, "run")
    assert result.exit_code == 0
    assert unpassed == {("t", f"{name} [in/b.csv]"): "failure" for name in ("held", "a_not_null")}
    assert bench.dq("run", "--fail-on", "fail").exit_code == 1


def test_each_partition_is_a_case(bench):
    bench.pipeline("""
        partitions: {every: month, start: 2024-01-01, file_name: "%Y-%m.csv"}
        columns: {a: {checks: not_null}}
        """)
    bench.write("in/2024-01.csv", "a,b\n1,1\n")
    bench.write("in/2024-02.csv", "a,b\n,1\n")
    for command in ("run", "check"):
        _, unpassed, _ = with_files(bench, command, "--partition", "2024-01-01..2024-02-01")
        assert unpassed == {("t", "a_not_null [2024-02-01]"): "failure"}


def test_a_blocked_pipeline_and_a_broken_file_are_errors(bench):
    bench.pipeline("checks: {row_count: {fail: {below: 5}, block: true}}", "a\n1\n")
    bench.write("u.yaml", "name: u\nsorce: x")
    result, unpassed, summary = with_files(bench, "run")
    assert result.exit_code == 2
    assert unpassed == {
        ("u", "pipeline file"): "error",
        ("t", "run"): "error",
        ("t", "row_count"): "failure",
        ("t", "row_balance"): "skipped",
        ("t", "published_rows_kept"): "skipped",
    }
    assert summary.startswith("### dq run: 2 error, 1 fail, 2 skipped")


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_command_that_cannot_start_replaces_the_earlier_files(bench, command):
    bench.pipeline()
    (bench.folder / "out").mkdir()
    (bench.folder / "out/dq.md").write_text("all passed")
    result, unpassed, summary = with_files(bench, command, "nothing")
    assert (result.exit_code, unpassed) == (2, {(f"dq {command}", "command"): "error"})
    assert "There is no pipeline 'nothing'" in summary and "all passed" not in summary


def test_the_files_hold_an_error_until_the_command_has_finished(bench, monkeypatch):
    bench.pipeline()
    xml, meanwhile = bench.folder / "dq.xml", []

    def interrupted(*_):
        meanwhile.append(outcomes(xml.read_bytes()))
        raise KeyboardInterrupt

    monkeypatch.setattr("dq_pipeline.cli.inspecting.reading", interrupted)
    assert bench.dq("check", "--junit", xml).exit_code == 1
    assert meanwhile == [{("dq check", "command"): "error"}]
    assert outcomes(xml.read_bytes())["t", "run"] == "error"


def test_a_bad_path_stops_the_run_before_it_starts(bench):
    bench.pipeline(csv="a\n1\n")
    other = bench.folder / "dq.md"
    result = bench.dq("run", "--junit", bench.folder / "dq.yaml/x.xml", "--markdown", other)
    assert result.exit_code == 2 and "x.xml cannot be written" in result.stderr
    assert "1 error" in other.read_text()
    assert "both name" in bench.dq("run", "--junit", other, "--markdown", other).stderr
    assert not (bench.folder / "test.duckdb").exists()


def test_the_documented_workflow_runs(bench, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/ci.md").read_text("utf-8")
    jobs = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["jobs"]
    lines = [step.get("run", "") for job in jobs.values() for step in job["steps"]]
    bench.pipeline("columns: {a: {checks: not_null}}", "a,b\n,1\n")
    monkeypatch.chdir(bench.folder)
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("dq ")]
    assert [bench.dq(*command).exit_code for command in commands] == [0, 1, 0]
    assert "a_not_null" in Path("$GITHUB_STEP_SUMMARY").read_text()
    assert {path.name for path in Path("dq-results").iterdir()} == {"junit.xml", "report.html"}


def test_data_stays_text_in_xml():
    suites = ElementTree.fromstring(
        junit("dq", [ResultCase("t", HOSTILE, "fail", HOSTILE)], "fail")
    )
    shown = HOSTILE.partition("\x00")[0] + r"\x00\x1b\uffff"
    assert suites.find(".//testcase").get("name") == suites.find(".//failure").text == shown
    assert (suites.get("tests"), suites.get("failures"), suites.get("errors")) == ("1", "1", "0")


def test_data_stays_text_in_markdown():
    written = markdown("dq", [ResultCase("t", HOSTILE, "fail", HOSTILE)])
    html = MarkdownIt().enable("table").render(written)
    assert html.count("a|b \\| &lt;img src=x&gt; @team #1 [x](http://x.test) ` `` **b**") == 2
    outside_code = re.sub("<code>.*?</code>", "", html)
    assert "<li><strong>fail</strong>  </li>" in outside_code


def test_a_summary_stays_within_githubs_limit():
    cases = [ResultCase("t", "𝕏" * 900, "warn", "𝕏" * 900)] * 1_000 + [
        ResultCase("t", "last", "fail", "")
    ]
    written = markdown("dq", cases)
    assert len(written.encode()) < 2**20
    assert "t: last" in written and written.endswith("… and 801 more\n")
