"""Naming the places that an erasure cannot reach."""

import json
import mmap
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dq_pipeline.config.names import find_name
from dq_pipeline.run.session import Session
from dq_pipeline.tools.erase.rows import FoundRows

_SHORTEST_TEXT, _MOST_TEXTS, _MOST_FILES = 8, 50, 20


def out_of_reach(session: Session, found: FoundRows) -> Iterator[str]:
    """Yields each place where the person may still be, in words for the command to print."""
    project, pipeline = session.project, session.pipeline
    if not pipeline.source.files:
        yield f"the source, {pipeline.source.table or 'a query'}, which dq only reads"
    elif files := sorted({row.file for row in found.stored}):
        more = f" and {len(files) - _MOST_FILES:,} more" if files[_MOST_FILES:] else ""
        yield f"the source files {', '.join(files[:_MOST_FILES])}{more}"
    for row in found.may_return:
        yield (
            f"a redelivery of {row.file}, line {row.line}: a repair gave that row this key, so it "
            "cannot be known again"
        )
    for key in sorted(found.repaired_to):
        yield (
            f"other rows with the key {', '.join(key)}, which a repair gave to one of these. "
            "Erase that key too if it is the same person's"
        )
    if any(
        rules.compute and find_name(name, pipeline.key) for name, rules in pipeline.columns.items()
    ):
        yield "superseded and later rows in a spelling that only `compute` turns into this key"
    if pipeline.corrections:
        yield f"{pipeline.corrections.file}, if it has the key"
    lookups = {one.origin for rules in pipeline.columns.values() for one in rules.lookups}
    yield from (
        f"the lookup {origin}, which the next run copies again" for origin in sorted(lookups)
    )
    for name, edges in project.lineage.edges.items():
        if any(edge.table.pipeline is pipeline for edge in edges):
            yield f"the pipeline {name}, which reads this one's tables. Erase there too"
    if others := [name for name in project.target_names if name != project.target_name]:
        yield f"other targets, which need `--target`: {', '.join(others)}"
    if pipeline.repaired_columns or pipeline.scan:
        models = *project.target.filler, *project.target.judge
        yield from (f"what was sent to {one.label}" for one in models if one.is_hosted)
    if any(one.row_data and one.covers(pipeline.name) for one in project.target.alerts):
        yield "alerts that were sent with `row_data`"
    if project.target.review.url:
        yield "the review store's dead rows, log and backups in PostgreSQL"
    yield from filter(None, [session.store.warehouse.keeps_deleted_rows])
    yield "backups, reports, exports and review sheets"


def files_that_quote(folder: Path, texts: Collection[str], but: Path | None) -> Iterator[Path]:
    """Searches the files' bytes for the longer texts. Short ones would be found by chance."""
    telling = (one for one in texts if len(one) >= _SHORTEST_TEXT and any(map(str.isalpha, one)))
    longest = sorted(telling, key=len)[-_MOST_TEXTS:]
    needles = {form.encode() for one in longest for form in (one, json.dumps(one)[1:-1])}
    for path in sorted(one for one in folder.rglob("*") if one.is_file() and one != but):
        # An empty file cannot be mapped, and Dagster's temporary files come and go.
        with (
            suppress(ValueError, FileNotFoundError),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if any(content.find(needle, 0) >= 0 for needle in needles):
                yield path
