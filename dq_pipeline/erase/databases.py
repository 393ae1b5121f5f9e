"""Erasing from the databases beside the warehouse: the review store, and other programs'."""

import json
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

import sqlalchemy as sa

from dq_pipeline.clean.decisions import Decision
from dq_pipeline.review.items import ROW, Item
from dq_pipeline.review.store import ReviewStore

_PAGE = 500


def rewrite_json(
    connection: sa.Connection,
    content: sa.Column[Any],
    change: Callable[[Any], Any],
    *conditions: sa.ColumnElement[bool],
) -> None:
    """Applies `change` to the JSON in a text column. The table must have an integer `id`."""
    table, after = content.table, -1
    listed = sa.select(table.c.id, content).where(content.is_not(None), *conditions)
    listed = listed.order_by(table.c.id).limit(_PAGE)
    while rows := connection.execute(listed.where(table.c.id > after)).all():
        for after, text in rows:
            if (changed := change(stored := json.loads(text))) != stored:
                update = table.update().where(table.c.id == after)
                connection.execute(update.values({content: json.dumps(changed)}))


def vacuum(file: Path | str) -> None:
    """Rewrites a SQLite file, which otherwise keeps deleted text in its free pages and its log."""
    with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as connection:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


class Redactor(Protocol):
    """The part of `Redaction` that is needed here."""

    def is_theirs(self, text: str) -> bool: ...
    def is_surely_theirs(self, text: str) -> bool: ...
    def pseudonym(self, text: str) -> str: ...
    def of(self, message: str) -> str: ...


def erase_from_review(
    store: ReviewStore,
    pipeline: str,
    redaction: Redactor,
    row_ids: Collection[str],
    extracted: Collection[str],
) -> None:
    """Deletes their items and decisions, and no longer offers their values as answers.

    `extracted` has the values that `extract` found in their texts.
    """

    def redacted(text: str | None) -> str | None:
        return text and redaction.of(text)

    def item(item: Item) -> Item | None:
        if redaction.is_theirs(item.input_text) or (
            item.kind == ROW and item.within_value in row_ids
        ):
            return None
        rows = [row for row in item.rows if not redaction.is_theirs(row.name)]
        proposal = None if item.value and redaction.is_theirs(item.value) else item.value
        return item._replace(rows=rows, value=proposal, judge_reason=redacted(item.judge_reason))

    def decision(decision: Decision) -> Decision | None:
        """Changes it as `dq erase` changes its copy in the warehouse."""
        if decision.origin != "audit" and redaction.is_surely_theirs(decision.input_text):
            return None
        if decision.origin != "audit" or not redaction.is_theirs(decision.input_text):
            return decision._replace(reason=redacted(decision.reason))
        return decision._replace(
            input_text=redaction.pseudonym(decision.input_text),
            within_value=redaction.pseudonym(decision.within_value),
            value=decision.value and redaction.pseudonym(decision.value),
            reason=None,
        )

    store.rewrite_items(pipeline, item)
    store.rewrite_decisions(pipeline, decision)
    columns = []
    for column in store.columns(pipeline):
        entries = [
            (value, within)
            for value, within in column.entries
            if column.is_listed or not (value in extracted or redaction.is_theirs(value))
        ]
        columns.append(column.model_copy(update={"entries": entries}))
    store.put_columns(pipeline, columns)
