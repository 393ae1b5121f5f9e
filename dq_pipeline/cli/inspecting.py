"""Commands that look at a pipeline's tables and publish nothing."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from math import ceil
from pathlib import Path
from typing import Any

import click

from dq_pipeline.checks.evaluate import failing_rows
from dq_pipeline.checks.result import NEEDS_ATTENTION, Result
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.cli.terminal import (
    at_option,
    ci_options,
    json_option,
    partition_option,
    print_json,
    print_table,
    project_options,
    run_command,
    say,
)
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.fill.grade import CAVEAT, Grade, grades, masked_grades
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.report.ci import CiResults, FailOn, ResultCase
from dq_pipeline.report.explain import stories_of
from dq_pipeline.review.service import open_reviews
from dq_pipeline.run.absences import with_absences
from dq_pipeline.run.builders import checker_of, filling_of
from dq_pipeline.run.session import reading, writing
from dq_pipeline.sources.formats.delimited import write_csv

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
                results = [
                    result
                    for stage, checks in by_stage
                    for result in with_absences(checker, checks, checker.check(stage, checks))
                ]
            found[pipeline.name] = results
            ci.add(
                pipeline.name, (ResultCase.of_result(pipeline.name, result) for result in results)
            )
    shown = {
        name: [result for result in results if not problems or result.status not in _WELL]
        for name, results in found.items()
    }
    if as_json:
        for name, results in shown.items():
            for result in (result for result in results if result.status == "error"):
                say(f"{name} {result.check}: {result.message}", err=True)
        print_json(
            [{"pipeline": name, **result.as_json()} for name in shown for result in shown[name]]
        )
    else:
        for name in sorted(found, key=lambda name: min(map(_urgency, found[name]), default=0)):
            counts = Counter(result.status for result in sorted(found[name], key=_urgency))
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
    stage, rule = chosen.check_named(check)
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


@click.command()
@click.argument("pipeline")
@click.argument("key", nargs=-1, required=True)
@project_options
@json_option
def explain(
    pipeline: str, key: tuple[str, ...], folder: str | None, target: str | None, as_json: bool
) -> None:
    """Tell one row's story, from file and line to published cell.

    Give one value for each key column, or FILE:LINE if the pipeline has no key.

    \b
    Example:
      dq explain orders 42
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    if not chosen.publishes:
        raise ConfigError(f"{pipeline} only monitors its table, so its rows have no story.")
    with reading(project, chosen) as session:
        found = stories_of(session, key)
    if as_json:
        print_json(found)
    else:
        say("\n\n".join("\n".join(_story_lines(story)) for story in found))


def _story_lines(story: dict[str, Any]) -> Iterator[str]:
    yield f"From {story['file']}" + (f", line {story['line']}" if story["line"] else "")
    yield from _cells(story["raw"] or {})
    for entry in story["changes"]:
        how = ": ".join(part for part in (entry["source"], entry["reason"]) if part)
        before, after = _shown(entry["before"]), _shown(entry["after"])
        yield f"Changed {entry['column_name']}: {before} → {after} ({how})"
    for entry in story["proposals"]:
        answer = f"proposed {_shown(entry['value'])}" if entry["value"] else "proposed nothing"
        yield f"For {entry['column_name']}, {entry['model']} {answer}: {entry['verdict']}"
        if entry["judge_score"] is not None:
            score = f"{entry['judge_score']:.2f}"
            yield f"  {entry['judge']} scored it {score}. {entry['judge_reason']}"
        elif entry["judge_reason"]:
            yield f"  {entry['judge_reason']}"
        if entry["error"]:
            yield f"  {entry['error']}"
    for entry in story["in_review"]:
        instead = f", perhaps {_shown(entry['value'])}" if entry["value"] else ""
        yield f"In review: {entry['column_name']}{instead}. {entry['reason']}"
    reasons = f" for {', '.join(story['reasons'])}" if story["reasons"] else ""
    yield f"{story['outcome'].capitalize()}{reasons}"
    yield from _cells(story["values"])


def _cells(values: dict[str, Any]) -> Iterator[str]:
    return (f"  {name}: {_shown(value)}" for name, value in values.items())


def _shown(value: Any) -> str:
    return "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)


_CHART_ROWS, _BAR = 10, 30


@click.command()
@click.argument("pipeline")
@click.option("--masked", is_flag=True, help="Needs no labels: hide known cells and fill them.")
@click.option(
    "--cells", type=click.IntRange(1, 5_000), default=200, help="How many to hide. Default: 200."
)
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
    \f
    Draws count up to the first item without a label, because what follows a skipped item is not a
    random sample. Changes by `dependency` and by `lookup` are audited apart from fills, with 100
    cells of each column and source, and get no certificate.

    `--masked` hides at most a fifth of the known cells. It stores the models' answers, and changes
    no other table.
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    if not chosen.open_columns:
        raise DqError(f"{chosen.name} has no column with `fill`, so there is no judge to grade.")
    if masked:
        _grade_masked(project, chosen, cells, as_json)
        return
    with reading(project, chosen) as session:
        found = grades(session.store)
    with open_reviews(project) as reviews:
        if waiting := len(reviews.waiting_decisions(chosen.name)):
            command = run_command(chosen.name, folder, target)
            say(f"Decisions that count only after `{command}`: {waiting:,}.", err=True)
    if as_json:
        print_json([{"pipeline": chosen.name, **grade.as_json()} for grade in found])
        return
    for grade in found:
        _show(grade)


def _grade_masked(project: Project, pipeline: Pipeline, cells: int, as_json: bool) -> None:
    with writing(project, pipeline) as session:
        found = masked_grades(filling_of(session), cells)
    if not found:
        raise DqError(f"{pipeline.name} has no column with `fill: {{from: …}}` to hide cells of.")
    if as_json:
        print_json([{"pipeline": pipeline.name, **masked.as_json()} for masked in found])
        return
    for masked in found:
        say(
            f"{masked.column}: {masked.hidden:,} known cells hidden, "
            f"{masked.pending:,} left pending"
        )
        say(
            f"  proposed   {_share(masked.proposed_right, masked.proposed)} right, before the judge"
        )
        say(f"  precision  {_share(masked.accepted_right, masked.accepted)} right, after it")
        say(f"  coverage   {_share(masked.accepted, masked.hidden)}")
    say(CAVEAT)


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}" + (f" ({part / whole:.1%})" if whole else "")


def _show(grade: Grade) -> None:
    if grade.outcome.blanks or grade.outcome.filled:
        say("\n".join(grade.in_plain_words()) + "\n")
    say(f"{grade.name}: {grade.summary()}")
    if grade.share_filled is not None:
        filled = f"{grade.outcome.filled:,} of {grade.outcome.blanks:,} blanks"
        say(f"  filled     {filled} ({grade.share_filled:.1%})")
    say(
        f"  audit      {grade.labels:,} labels before the first open item, "
        f"{grade.open_items:,} open"
    )
    if grade.agreement is None:
        return
    say(f"  precision  {grade.describe_precision()}")
    say(f"  agreement  {grade.agreement:.1%}\n")
    print_table(("draws", "right", "wrong"), grade.matrix())
    if grade.curve:
        say("")
        shown = grade.curve[:: -ceil(len(grade.curve) / _CHART_ROWS)][::-1]
        rows = (
            (f"{threshold:.6g}", f"{coverage:.0%}", f"{right:.1%}", "█" * round(right * _BAR))
            for threshold, coverage, right in shown
        )
        print_table(("threshold", "coverage", "precision", ""), rows)
