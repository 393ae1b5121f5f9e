"""Commands that study a source before it has a pipeline."""

from pathlib import Path
from typing import Any

import click

from dq_pipeline.checks.limits import figure
from dq_pipeline.clean.decisions import PLACEHOLDER
from dq_pipeline.cli.terminal import (
    encoding_option,
    json_option,
    print_json,
    print_table,
    project_options,
    say,
)
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.project.project import Project
from dq_pipeline.survey.profile import ColumnProfile, profile_columns
from dq_pipeline.survey.scan import scan_source, second_opinion
from dq_pipeline.survey.source import open_named_source, open_sources, project_file, relative_to
from dq_pipeline.survey.suggest import suggest_pipelines

_SHOWN = ("column", "type", "nulls", "placeholders", "distinct")
_STATISTICS = ("min", "max", "mean", "median", "stddev")


@click.command()
@click.argument("source")
@encoding_option
@project_options
@json_option
def profile(
    source: str, encoding: str | None, folder: str | None, target: str | None, as_json: bool
) -> None:
    """Show statistics of each column of a file, a pipeline's source or a table.

    \b
    Example:
      dq profile orders.csv
    \f
    SOURCE is tried as a file, a pipeline, and then a table, `[[database.]schema.]name`. A file
    needs no project, and goes through the same loader as in `dq run`. A pipeline's rows are read
    before cleaning. The command sends three queries for every 50 columns, and one scan query for
    each column.
    """
    with open_named_source(source, folder, target, encoding) as opened:
        columns = profile_columns(opened.store, opened.rows)
        findings = scan_source(opened)
    for profile in columns:
        in_column = (f for f in findings if f.column == profile.column)
        profile.placeholders = sum(f.rows for f in in_column if f.verdict == PLACEHOLDER)
    if opened.unparsed:
        say(f"Left out {opened.unparsed:,} lines that do not fit the header.", err=True)
    if as_json:
        print_json([profile.as_json() for profile in columns])
    else:
        say(f"{opened.rows.label}: {columns[0].rows:,} rows")
        print_table((*_SHOWN, *_STATISTICS, "complete", "truly", "commonest"), map(_line, columns))


def _line(column: ColumnProfile) -> list[Any]:
    cells = map(column.as_json().get, _SHOWN + _STATISTICS)
    commonest = [f"{text[:30]!r} ({rows:,})" for text, rows in column.top[:3] if rows > 1]
    shares = (
        None if completenes is None else f"{completenes:.1%}" for completenes in column.completeness
    )
    shown = (figure(cell) if isinstance(cell, float) else cell for cell in cells)
    return [*shown, *shares, ", ".join(commonest)]


@click.command()
@click.argument("source")
@encoding_option
@click.option("--no-model", is_flag=True, help="Do not ask the target's chat model.")
@project_options
@json_option
def scan(
    source: str,
    encoding: str | None,
    no_model: bool,
    folder: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Find values that stand for no value, in a file, a pipeline's source or a table.

    A chat model, if the target has one, is sent each column's statistics and some of its values.

    \b
    Example:
      dq scan loans.csv
    """
    project = (
        Project.load(folder, target, new=True) if project_file(folder) and not no_model else None
    )
    with (
        open_named_source(source, folder, target, encoding) as opened,
        second_opinion(project) as model,
    ):
        findings = scan_source(opened, model)
    if opened.unparsed:
        say(f"Left out {opened.unparsed:,} lines that do not fit the header.", err=True)
    for note in model.notes if model else ():
        say(note, err=True)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    elif findings:
        rows = (
            (f.column, repr(f.value[:60]), f"{f.rows:,}", f.verdict, f.reason) for f in findings
        )
        print_table(("column", "value", "rows", "verdict", "reason"), rows)
    else:
        say(f"{opened.rows.label}: no placeholders found.")


@click.command()
@click.argument("source")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each pipeline file into this folder instead of printing it.",
)
@encoding_option
@click.option("--no-model", is_flag=True, help="Do not ask the target's chat model for more.")
@project_options
def suggest(
    source: str,
    out: Path | None,
    encoding: str | None,
    no_model: bool,
    folder: str | None,
    target: str | None,
) -> None:
    """Print a pipeline file for each table of a file, folder, pattern, pipeline or schema.

    A chat model, if the target has one, is sent each column's statistics and commonest values.

    \b
    Example:
      dq suggest exports/ --out pipelines
    \f
    SOURCE is as for `dq profile`, or a schema, a folder, or a pattern such as `'sales.*'` or
    `'exports/**/*.csv'`. Files are grouped into up to 100 feeds, each of files that share 70% of
    their columns. Where there are several feeds, or at most three columns, their names must also
    start with the same word. `--out` overwrites no file, and keeps a relative SOURCE relative to
    the file that it writes. Otherwise paths are written as absolute paths.

    A chat model gets the statistics and five commonest values of up to 100 columns, and may propose
    ten `holds` checks. Each is shown only if it reads just the row's own columns, runs, and is true
    for every row.
    """
    project = Project.load(folder, target, new=True) if project_file(folder) else None
    with open_sources(source, folder, target, encoding, several=True) as opened:
        if out and not Path(source).expanduser().is_absolute():
            opened = [relative_to(feed, out) for feed in opened]
        written = suggest_pipelines(opened, project, ask_model=not no_model)
    if not out:
        click.echo("---\n".join(written.values()).encode(), nl=False)
        return
    paths = {out / f"{name}.yaml": text for name, text in written.items()}
    if taken := [str(path) for path in paths if path.exists()]:
        raise ConfigError(f"Nothing was written, because these exist: {', '.join(taken)}.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, text in paths.items():
            path.write_text(text, encoding="utf-8")
            say(f"Wrote {path}")
    except OSError as error:
        raise DqError(f"{error.filename} cannot be written: {error.strerror}.") from None
