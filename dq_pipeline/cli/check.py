"""`dq check`."""

from collections import Counter
from datetime import datetime
from pathlib import Path

import click

from dq_pipeline.checks.result import NEEDS_ATTENTION, Result
from dq_pipeline.cli.options import (
    at_option,
    ci_options,
    json_option,
    partition_option,
    project_options,
)
from dq_pipeline.cli.output import print_json, print_table, say
from dq_pipeline.project.project import Project
from dq_pipeline.run.builders import checker_of
from dq_pipeline.run.session import reading
from dq_pipeline.tools.ci.case import FailOn, ResultCase
from dq_pipeline.tools.ci.results import CiResults

_WELL = ("pass", "measured")


@click.command()
@click.argument("pipelines", nargs=-1)
@click.option("--problems", is_flag=True, help="Leave out the checks that pass or only measure.")
@partition_option
@at_option
@ci_options
@project_options
@json_option
def check(
    pipelines: tuple[str, ...],
    problems: bool,
    partition: tuple[str, str] | None,
    at: datetime | None,
    fail_on: FailOn | None,
    junit: Path | None,
    markdown: Path | None,
    folder: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Evaluate the checks on the tables as they stand.

    Lists what is wrong first. Loads and records nothing.
    Exits with 1 if any check fails, or with --fail-on warn if any warns.

    \b
    Example:
      dq check orders --at 2026-01-15T12:00Z --json
      dq check --problems
    """
    found: dict[str, list[Result]] = {}
    with CiResults("dq check", fail_on or "fail", junit, markdown) as ci:
        project = Project.load(folder, target)
        chosen = project.select(pipelines, partitioned=bool(partition))
        ci.expect(project, pipelines, chosen)
        for pipeline in chosen:
            with reading(project, pipeline, at, partition) as session:
                checker, by_stage = checker_of(session), pipeline.checks_by_stage.items()
                results = [r for stage, checks in by_stage for r in checker.check(stage, checks)]
            found[pipeline.name] = results
            ci.add(pipeline.name, (ResultCase.of_result(pipeline.name, one) for one in results))
    shown = {
        name: [one for one in results if not problems or one.status not in _WELL]
        for name, results in found.items()
    }
    if as_json:
        for name, results in shown.items():
            for result in (one for one in results if one.status == "error"):
                say(f"{name} {result.check}: {result.message}", err=True)
        print_json([{"pipeline": name, **one.as_json()} for name in shown for one in shown[name]])
    else:
        for name in sorted(found, key=lambda name: min(map(_urgency, found[name]), default=0)):
            counts = Counter(one.status for one in sorted(found[name], key=_urgency))
            say(f"{name}: {', '.join(f'{n:,} {status}' for status, n in counts.items())}")
            if shown[name]:
                print_table(
                    ("status", "check", "finding"),
                    ((r.status, r.label, r.message) for r in sorted(shown[name], key=_urgency)),
                )
    if not pipelines:
        project.raise_if_broken()
    if ci.fails:
        raise SystemExit(1)


def _urgency(result: Result) -> int:
    return NEEDS_ATTENTION.index(result.status)
