"""`dq run`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from dq_pipeline.checks.result import Result
from dq_pipeline.cli.terminal import (
    ci_options,
    json_option,
    partition_option,
    print_json,
    print_table,
    project_options,
    say,
)
from dq_pipeline.orchestration.definitions import define
from dq_pipeline.orchestration.run import run_pipelines
from dq_pipeline.project.project import Project
from dq_pipeline.publish.record import Balance
from dq_pipeline.report.ci import CiResults, FailOn, run_cases
from dq_pipeline.run.results import HOLDS_SHOWN, RunReport

_PARTITIONS_SHOWN = _CAUSES_SHOWN = 10
_NOTES = {
    "findings": "scan",
    "scan_notes": "scan",
    "grade": "grade",
    "skipped_files": "skipped",
    "erased_again": "erased",
    "unplaced_mends": "mends",
}


@click.command()
@click.argument("pipelines", nargs=-1)
@click.option("--full-refresh", is_flag=True, help="Rebuild every table from the raw rows.")
@partition_option
@ci_options
@project_options
@json_option
def run(
    pipelines: tuple[str, ...],
    full_refresh: bool,
    partition: tuple[str, str] | None,
    fail_on: FailOn | None,
    junit: Path | None,
    markdown: Path | None,
    folder: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Load, check, repair and publish, through Dagster.

    Exits with 1 if a pipeline or a partition is blocked or has failed, and
    with --fail-on also for a check.
    A pipeline file with a mistake stops no other, and then it exits with 2.

    \b
    Example:
      dq run orders --target offline
      dq run --fail-on fail --junit dq.xml
    \f
    Progress goes to standard error, and is not stored in Dagster. `--fail-on` changes nothing that
    is published; `--fail-on fail` also covers a check that cannot run and a held delivery.

    `--junit` writes a suite for each pipeline, and a case for each check, partition and group. A
    failed check or a held delivery is a `failure`, and so is a warning under `--fail-on warn`. A
    check that is skipped or not reached is `skipped`. A check that cannot run, a failed or blocked
    run and a file that does not load are each an `error`.

    `--markdown` writes each pipeline's counts and the 200 worst problems, which stays under
    GitHub's 1 MiB for a step's summary. Data is in code spans, so it cannot become HTML, a link or
    a mention.

    Both files are first replaced with the error "The command did not finish", so a bad path stops
    the command at once and a killed job leaves no earlier result. `dq check` writes them in the
    same way.
    """
    reports = []
    with CiResults("dq run", fail_on, junit, markdown) as ci:
        project, definitions = define(Project.load(folder, target))
        # A missing extra is a mistake in set-up, not a failed run.
        project.target.warehouse.open({})
        chosen = project.select(pipelines, partitioned=bool(partition))
        ci.expect(project, pipelines, chosen)
        runs = run_pipelines(
            project,
            chosen,
            full_refresh=full_refresh,
            partitions=partition,
            definitions=definitions,
        )
        for report in runs:
            reports.append(report)
            ci.add(report.pipeline, run_cases(project.pipelines[report.pipeline], report))
            _summarize(report, err=as_json)
            for cycle in project.lineage.cycles[report.pipeline]:
                say(f"Warning: {cycle}", err=True)
    if as_json:
        print_json([report.as_json() for report in reports])
    if not pipelines:
        project.raise_if_broken()
    if ci.fails or any(report.errors for report in reports):
        raise SystemExit(1)


def _summarize(report: RunReport, *, err: bool) -> None:
    say(report.pipeline, err=err)
    for label, text in _summary_lines(report):
        say(f"  {label:<7} {text}", err=err)
    if unpassed := [check for check in report.checks if not check.passed]:
        print_table(("status", "check", "finding"), _findings(unpassed), err=err)
    for error in report.errors:
        say(f"Error: {error}", err=True)


def _summary_lines(report: RunReport) -> Iterator[tuple[str, str]]:
    facts, counts = report.facts, report.as_json()
    if "new_rows" in facts:
        yield "new", _arrivals(facts["new_rows"], facts.get("new_files"))
    # Rebuilding the first table causes the later rebuilds, so only its reason is shown.
    if why := next(iter(report.rebuilds.values()), None):
        yield "rebuilt", f"{', '.join(report.rebuilds)}: {why}"
    if "published" in facts:
        yield "rows", Balance._make(counts[name] for name in Balance._fields).describe()
    if published := report.published:
        yield "publish", published.headline
        causes = [f"{what} {n:,}: {why}" if n else why for what, n, why in published.causes()]
        yield from (("", cause) for cause in causes[:_CAUSES_SHOWN])
        if more := len(causes[_CAUSES_SHOWN:]):
            yield "", f"… and {more:,} more, in dq_publications"
    if report.repairs:
        kinds = ", ".join(f"{cells:,} {source}" for source, cells in report.repairs.items())
        yield "repairs", f"{counts['repaired']:,} without a model: {kinds}"
    yield from (("held", str(hold)) for hold in report.holds[:HOLDS_SHOWN])
    if "filler_calls" in facts:
        cells = f"{counts['filled']:,} published, {facts['in_review']:,} in review"
        calls = f"{facts['filler_calls']:,} filler and {facts['judge_calls']:,} judge calls"
        yield "fills", f"{cells}, {facts['pending']:,} pending; {calls}"
    for name, label in _NOTES.items():
        yield from ((label, line) for line in report.notes.get(name, ()))
    if statuses := Counter(check.status for check in report.checks):
        yield "checks", ", ".join(f"{n} {status}" for status, n in statuses.most_common())


def _findings(unpassed: Sequence[Result]) -> Iterator[tuple[object, ...]]:
    for name in dict.fromkeys(result.check for result in unpassed):
        partitions = [result for result in unpassed if result.check == name]
        for shown in partitions[:_PARTITIONS_SHOWN]:
            yield shown.status, name, shown.description
        if more := len(partitions[_PARTITIONS_SHOWN:]):
            yield "", name, f"… and {more:,} more partitions"


def _arrivals(rows: int, files: int | None) -> str:
    if not (rows or files):
        return "no rows"
    counted = f"{rows:,} {'row' if rows == 1 else 'rows'}"
    return f"{counted} in {files:,} {'file' if files == 1 else 'files'}" if files else counted
