"""The command that says where a problem is concentrated."""

from datetime import datetime
from pathlib import Path

import click

from dq_pipeline.checks.result import Result, worst_first
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.cli.terminal import (
    at_option,
    json_option,
    partition_option,
    print_json,
    project_options,
    say,
)
from dq_pipeline.config.errors import ConfigError, DqError, nearest
from dq_pipeline.project.project import Project
from dq_pipeline.run.builders import checker_of
from dq_pipeline.run.causes import Explainer, Explanation
from dq_pipeline.run.session import reading
from dq_pipeline.why.contrast import refuse_unexplainable


@click.command()
@click.argument("pipeline")
@click.argument("check")
@click.option("--group", help="This group of a check, or this file, as `dq check` shows it.")
@partition_option
@at_option
@project_options
@json_option
def why(
    pipeline: str,
    check: str,
    group: str | None,
    partition: tuple[str, str] | None,
    at: datetime | None,
    folder: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Say where a check's failures, or its change, are concentrated.

    It takes the check's latest finding, and compares its rows with earlier
    deliveries, partitions or periods, or else with the rest of the table.

    \b
    Example:
      dq why orders customer_id_not_null
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline], partitioned=bool(partition))
    stage, rule = chosen.check_named(check)
    refuse_unexplainable(rule, chosen.sensitive_names)
    with reading(project, chosen, at, partition) as session:
        checker = checker_of(session)
        result = _finding(checker.check(stage, [rule]), group)
        if result.status == "error":
            raise DqError(f"{check} could not be evaluated: {result.message}")
        has_nothing = isinstance(rule, RowRule) and not result.failing_rows
        found = Explanation([]) if has_nothing else Explainer(checker, stage).explain(rule, result)
    if as_json:
        print_json([segment.as_json() for segment in found.segments])
        return
    say(f"{check}: {result.description}")
    if found.file:
        say(f"In {found.file}, against the files before it:")
    width = max((len(segment.where) for segment in found.segments), default=0)
    for segment in found.segments:
        say(f"  {segment.where:<{width}}    {segment.finding}")
    if not (found.segments or has_nothing):
        say("  No segment stands out: it is spread evenly.")


def _finding(results: list[Result], group: str | None) -> Result:
    """Of the latest partition or delivery that has a problem, the worst result."""
    if not results:
        raise DqError("The check has no rows to judge yet.")
    if group is not None:
        named = [r for r in results if group in (r.group, r.delivery, Path(r.delivery or "").name)]
        if not named:
            groups = [result.group or "" for result in results]
            raise ConfigError(f"The check has no group '{group}'. {nearest(group, groups)}")
        results = named
    unpassed = [result for result in results if not result.passed]
    results = unpassed or [result for result in results if result.failing_rows] or results
    latest = results[-1].partition, results[-1].delivery
    return worst_first(r for r in results if (r.partition, r.delivery) == latest)[0]
