"""Bringing a review store of format 1 forward, when its present tables are created."""

import json
from datetime import datetime

import sqlalchemy as sa

from dq_pipeline.clean.decisions import Decision
from dq_pipeline.review.item_update import ItemUpdate, part_of, update_items
from dq_pipeline.review.items import Item, ReviewColumn
from dq_pipeline.review.store import ReviewStore, StoredDecision


def upgrade_review_store(connection: sa.Connection) -> None:
    run, store = connection.exec_driver_sql, ReviewStore(connection)
    if connection.dialect.name != "sqlite" or not sa.inspect(connection).has_table("allowed"):
        return
    entries = [
        StoredDecision(
            row.pipeline, Decision(datetime.fromisoformat(row[0]), *row[1:10]), bool(row.waiting)
        )
        for row in run("SELECT * FROM decisions")
    ]
    store.add_decisions(entries)
    for pipeline, name, content in run("SELECT * FROM allowed").all():
        values, aliases, within = json.loads(content)
        column = ReviewColumn(name=name, entries=values, aliases=aliases, within=within)
        store.put_columns(pipeline, [column])
    items = [Item(*row[:12]) for row in run("SELECT * FROM items ORDER BY rank")]
    for pipeline in {item.pipeline for item in items} | {entry.pipeline for entry in entries}:
        for part in ("fills", "scan"):
            in_part = [item for item in items if (item.pipeline, part_of(item)) == (pipeline, part)]
            update_items(store, ItemUpdate(pipeline, part, in_part))
    # Without these, an old review page that is still running fails, instead of losing answers.
    for statement in ("VIEW standing", "TABLE items", "TABLE allowed", "TABLE decisions"):
        run(f"DROP {statement}")
