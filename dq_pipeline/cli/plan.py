"""`dq plan`."""

from pathlib import Path

import click

from dq_pipeline.cli.terminal import (
    OUTPUT_FILE,
    json_option,
    partition_option,
    print_json,
    project_options,
    say,
)
from dq_pipeline.config.errors import DqError
from dq_pipeline.project.project import Project
from dq_pipeline.report.ci import write_output
from dq_pipeline.report.plan import as_markdown, as_text
from dq_pipeline.run.plan import Plan, make_plans, with_readers


@click.command()
@click.argument("pipelines", nargs=-1)
@click.option("--ask", is_flag=True, help="Call the models, and keep only their answers.")
@click.option("--markdown", metavar="FILE", type=OUTPUT_FILE, help="Write the plan as Markdown.")
@partition_option
@project_options
@json_option
def plan(
    pipelines: tuple[str, ...],
    ask: bool,
    markdown: Path | None,
    partition: tuple[str, str] | None,
    folder: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Say what a run would do to the published table, and why. It changes nothing.

    The pipelines that read a named one are planned too.
    Exits with 1 if a run would be blocked.

    \b
    Example:
      dq plan orders
      dq plan --target production --markdown plan.md
    \f
    A plan writes only to a scratch schema, `dq_plan_…`, which it drops, and it copies no table.
    `--ask` stores answers, and for that upgrades an older stored format. Opening a review store of
    format 1 upgrades it too.

    On DuckDB and PostgreSQL, a plan and a run take turns, and the next plan, run or erasure drops a
    killed plan's schema. On Snowflake and BigQuery, a plan waits for a run and starts again if
    another begins; an erasure, or a plan a day later, drops a killed plan's schema.
    """

    def write(plans: list[Plan], errors: list[str]) -> None:
        if markdown:
            write_output(markdown, as_markdown(plans, errors))

    write([], ["The command did not finish."])
    try:
        project = Project.load(folder, target)
        chosen = with_readers(project, project.select(pipelines, partitioned=bool(partition)))
        plans = make_plans(project, chosen, ask=ask, partitions=partition)
    except DqError as error:
        write([], [str(error)])
        raise
    write(plans, [] if pipelines else [broken.error for broken in project.broken.values()])
    if as_json:
        print_json([planned.as_json() for planned in plans])
    else:
        say("\n".join(line for planned in plans for line in as_text(planned)))
    if not pipelines:
        project.raise_if_broken()
    if any(planned.errors for planned in plans):
        raise SystemExit(1)
