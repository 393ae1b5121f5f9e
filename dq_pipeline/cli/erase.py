"""`dq erase`."""

import click

from dq_pipeline.cli.terminal import json_option, print_json, project_options, say
from dq_pipeline.erase.erasure import Erasure, erase_rows, find_all_rows
from dq_pipeline.erase.redaction import Redaction
from dq_pipeline.erase.rows import files_that_quote, find_rows, key_to_erase, out_of_reach
from dq_pipeline.orchestration.erase import erase_from_instances
from dq_pipeline.orchestration.instance import open_instance
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.builders import cleaner_of
from dq_pipeline.run.session import reading, writing
from dq_pipeline.sources.erased_keys import Key

_ROWS_SHOWN = 20


@click.command()
@click.argument("pipeline")
@click.argument("key", nargs=-1, required=True)
@click.option("--yes", is_flag=True, help="Erase them. It cannot be undone.")
@project_options
@json_option
def erase(
    pipeline: str,
    key: tuple[str, ...],
    yes: bool,
    folder: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Remove one key's rows for good, and keep them from coming back.

    Give one value for each key column. Without --yes it only lists the rows.

    \b
    Example:
      dq erase customers 42 --yes
    \f
    The pipeline needs a `key`, and must publish. Under a `type` or `values`, the key is read as the
    clean table reads it, so `042` is the integer 42. Otherwise it is compared as text, without edge
    spaces. If the command is cut off, give it again: raw is changed last. It reads every key and
    every column once, and its statements hold salted hashes, never the texts.
    """
    project = Project.load(folder, target)
    [chosen] = project.select([pipeline])
    key = key_to_erase(chosen, key)
    if yes:
        erasure = _erase(project, chosen, key)
    else:
        with reading(project, chosen) as session:
            found = find_rows(session.source, chosen.key, key)
            erasure = Erasure(found, list(out_of_reach(project, chosen, session.store, found)))
    if as_json:
        rows = [{"file": row.file, "line": row.line} for row in erasure.found.stored]
        outcome = {"erased": yes, "rows": rows, "not_reached": erasure.not_reached}
        print_json([{"pipeline": pipeline, **outcome}])
    else:
        _summarize(erasure, pipeline, is_done=yes)


def _erase(project: Project, pipeline: Pipeline, key: Key) -> Erasure:
    with writing(project, pipeline) as session:

        def from_dagster(redaction: Redaction) -> list[str]:
            with open_instance(project) as instance:
                return erase_from_instances(instance, session, redaction)

        found = find_all_rows(pipeline, cleaner_of(session), key)
        erasure = erase_rows(
            project, pipeline, cleaner_of(session), pipeline.key, found, from_dagster
        )
        rewritten = session.store.warehouse.purge_deleted_rows()
    for path in files_that_quote(project.state_folder, erasure.texts, but=rewritten):
        erasure.not_reached.append(f"{path}, where other rows or pipelines have one of the texts")
    return erasure


def _summarize(erasure: Erasure, pipeline: str, *, is_done: bool) -> None:
    found = erasure.found
    if rows := len(found.ids):
        verb = "Erased" if is_done else "Would erase"
        say(f"{verb} {rows:,} {'row' if rows == 1 else 'rows'} of {pipeline}:")
    else:
        say(f"No row of {pipeline} has this key.")
    for row in found.stored[:_ROWS_SHOWN]:
        say(f"  {row.file}" + (f", line {row.line}" if row.line else ""))
    if more := len(found.stored[_ROWS_SHOWN:]):
        say(f"  … and {more:,} more")
    say("Out of dq's reach:")
    for place in erasure.not_reached:
        say(f"  {place}")
    for name in erasure.retrained:
        say(f"The models of {name} learnt from it. They are retrained, and any certificate lapses.")
    if is_done:
        say("Rows that arrive with this key are dropped from now on, and count as erased.")
    else:
        say("Nothing has changed. Add --yes to erase, which cannot be undone.")
