"""`dq rows`."""

from datetime import datetime

import click

from dq_pipeline.checks.evaluate import failing_rows
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.cli.options import at_option, partition_option, project_options
from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.project.project import Project
from dq_pipeline.run.builders import checker_of
from dq_pipeline.run.session import reading
from dq_pipeline.sources.spreadsheet import write_csv


@click.command()
@click.argument("pipeline")
@click.argument("check")
@click.option("--group", help="Only this group of a check, or this file, as `dq check` shows it.")
@partition_option
@at_option
@project_options
def rows(
    pipeline: str,
    check: str,
    group: str | None,
    partition: tuple[str, str] | None,
    at: datetime | None,
    folder: str | None,
    target: str | None,
) -> None:
    """Write all failing rows of a row rule as CSV.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.

    \b
    Example:
      dq rows orders order_id_unique > repeated.csv
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline], partitioned=bool(partition))
    known = {
        one.name: (stage, one) for stage, checks in chosen.checks_by_stage.items() for one in checks
    }
    if check not in known:
        raise ConfigError(f"{pipeline} has no check '{check}'. {nearest(check, known)}")
    stage, rule = known[check]
    if not isinstance(rule, RowRule):
        raise ConfigError(f"{check} judges the table as a whole, so it has no failing rows.")
    if chosen.source.tables and group is None:
        raise ConfigError(f"{pipeline} covers several tables. Name one with --group.")
    if group is not None and not (rule.by or rule.per or chosen.source.tables):
        raise ConfigError(f"{check} has no `by`, so it has no groups.")
    with reading(project, chosen, at, partition) as session:
        scope = checker_of(session).scope(stage, rule, group)
        group = None if rule.per else group  # With `per`, --group chose the file, above.
        names = [name for name in scope.relation.columns if name != "_faults"]
        batches = session.store.warehouse.batches(failing_rows(rule, scope, group, names))
        write_csv(
            click.open_file("-", "w", encoding="utf-8"), names, (row for b in batches for row in b)
        )
