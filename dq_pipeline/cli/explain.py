"""`dq explain`."""

from collections.abc import Iterator
from typing import Any

import click

from dq_pipeline.cli.options import json_option, project_options
from dq_pipeline.cli.output import print_json, say
from dq_pipeline.config.errors import ConfigError
from dq_pipeline.project.project import Project
from dq_pipeline.run.session import reading
from dq_pipeline.tools import explain as stories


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
        found = stories.explain(session, key)
    if as_json:
        print_json(found)
    else:
        say("\n\n".join("\n".join(_story_lines(story)) for story in found))


def _story_lines(story: dict[str, Any]) -> Iterator[str]:
    yield f"From {story['file']}" + (f", line {story['line']}" if story["line"] else "")
    yield from _cells(story["raw"] or {})
    for one in story["changes"]:
        how = ": ".join(part for part in (one["source"], one["reason"]) if part)
        before, after = _shown(one["before"]), _shown(one["after"])
        yield f"Changed {one['column_name']}: {before} → {after} ({how})"
    for one in story["proposals"]:
        answer = f"proposed {_shown(one['value'])}" if one["value"] else "proposed nothing"
        yield f"For {one['column_name']}, {one['model']} {answer}: {one['verdict']}"
        if one["judge_score"] is not None:
            yield f"  {one['judge']} scored it {one['judge_score']:.2f}. {one['judge_reason']}"
        elif one["judge_reason"]:
            yield f"  {one['judge_reason']}"
        if one["error"]:
            yield f"  {one['error']}"
    for one in story["in_review"]:
        instead = f", perhaps {_shown(one['value'])}" if one["value"] else ""
        yield f"In review: {one['column_name']}{instead}. {one['reason']}"
    reasons = f" for {', '.join(story['reasons'])}" if story["reasons"] else ""
    yield f"{story['outcome'].capitalize()}{reasons}"
    yield from _cells(story["values"])


def _cells(values: dict[str, Any]) -> Iterator[str]:
    return (f"  {name}: {_shown(value)}" for name, value in values.items())


def _shown(value: Any) -> str:
    return "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
