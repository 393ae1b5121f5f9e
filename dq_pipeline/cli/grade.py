"""`dq grade`."""

from math import ceil

import click

from dq_pipeline.cli.options import json_option, project_options
from dq_pipeline.cli.output import print_json, print_table, say
from dq_pipeline.config.errors import DqError
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.repair.grade import Grade, grades
from dq_pipeline.repair.masked import CAVEAT, masked_grades
from dq_pipeline.review.service import open_reviews
from dq_pipeline.run.builders import filling_of
from dq_pipeline.run.session import reading, writing

_CHART_ROWS, _BAR = 10, 30


@click.command()
@click.argument("pipeline")
@click.option("--masked", is_flag=True, help="Needs no labels: hide known cells and fill them.")
@click.option("--cells", type=click.IntRange(1, 5_000), default=200, help="How many to hide.")
@project_options
@json_option
def grade(
    pipeline: str, masked: bool, cells: int, folder: str | None, target: str | None, as_json: bool
) -> None:
    """Show how often the judge is right, by the labels that people gave the audit.

    Labels count once a run has taken them in.

    \b
    Example:
      dq run orders && dq grade orders
      dq grade orders --masked
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    if not chosen.repaired_columns:
        raise DqError(f"{chosen.name} has no column with `fill`, so there is no judge to grade.")
    if masked:
        _grade_masked(project, chosen, cells, as_json)
        return
    with reading(project, chosen) as session:
        found = grades(session.store)
    with open_reviews(project) as reviews:
        if waiting := len(reviews.waiting_decisions(chosen.name)):
            say(f"Decisions that count only after `dq run {chosen.name}`: {waiting:,}.", err=True)
    if as_json:
        print_json([{"pipeline": chosen.name, **one.as_json()} for one in found])
        return
    for one in found:
        _show(one)


def _grade_masked(project: Project, pipeline: Pipeline, cells: int, as_json: bool) -> None:
    with writing(project, pipeline) as session:
        found = masked_grades(filling_of(session), cells)
    if not found:
        raise DqError(f"{pipeline.name} has no column with `fill: {{from: …}}` to hide cells of.")
    if as_json:
        print_json([{"pipeline": pipeline.name, **one.as_json()} for one in found])
        return
    for one in found:
        say(f"{one.column}: {one.hidden:,} known cells hidden, {one.pending:,} left pending")
        say(f"  proposed   {_share(one.proposed_right, one.proposed)} right, before the judge")
        say(f"  precision  {_share(one.accepted_right, one.accepted)} right, after it")
        say(f"  coverage   {_share(one.accepted, one.hidden)}")
    say(CAVEAT)


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}" + (f" ({part / whole:.1%})" if whole else "")


def _show(one: Grade) -> None:
    say(f"{one.name}: {one.summary()}.")
    if one.share_filled is not None:
        filled = f"{one.outcome.filled:,} of {one.outcome.blanks:,} blanks"
        say(f"  filled     {filled} ({one.share_filled:.1%})")
    say(f"  audit      {one.labels:,} labels before the first open item, {one.open_items:,} open")
    if one.agreement is None:
        return
    say(f"  precision  {one.describe_precision()}")
    say(f"  agreement  {one.agreement:.1%}\n")
    print_table(("draws", "right", "wrong"), one.matrix())
    if one.curve:
        say("")
        shown = one.curve[:: -ceil(len(one.curve) / _CHART_ROWS)][::-1]
        rows = (
            (f"{threshold:.6g}", f"{coverage:.0%}", f"{right:.1%}", "█" * round(right * _BAR))
            for threshold, coverage, right in shown
        )
        print_table(("threshold", "coverage", "precision", ""), rows)
