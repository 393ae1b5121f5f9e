"""The cells that `repair` and `lookup` leave to people, as rows of `review_queue`."""

from dq_pipeline.repair.proposals import REVIEW_QUEUE, SUBJECT, OpenItem
from dq_pipeline.state.ledger import Ledger
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Sql, cast, column, is_in, select, sql, union_all

DISPUTES = Ledger("dq_disputes", OpenItem, REVIEW_QUEUE.user_text).name
"""The clean stage writes this table, and the fills stage copies it into the queue."""
REPAIR, LOOKUP = "repair", "lookup"
"""The values of `kind` for a dispute."""


def dispute_rows(
    cells: Sql, name: str, kind: str, *, input_text: Sql, doubt: Sql, value: Sql, reason: Sql
) -> Sql:
    """Select one queue row for each input text among these cells of a column."""
    parts = {"input_text": input_text, "doubt": doubt, "value": value, "reason": reason}
    counted = sql(
        """SELECT input_text, COUNT(*) AS row_count, MIN(doubt) AS verdict, MIN(value) AS value,
        MIN(reason) AS judge_reason FROM $cells AS c GROUP BY input_text""",
        cells=select(parts, cells),
    )
    constants = {
        "column_name": name,
        "kind": kind,
        "within_value": "",
        "model": kind,
        "judge_score": None,
    }
    outputs = {
        part: cast(constants.get(part, column(part)), of_type)
        for part, of_type in REVIEW_QUEUE.columns.items()
    }
    return select(outputs, counted)


def open_disputes(store: Store) -> Sql:
    return store.relation(DISPUTES, REVIEW_QUEUE.columns).query()


def queued_disputes(store: Store, more: Sql | None) -> Sql:
    """Select the subjects of the disputes in the queue, and those of the query `more`."""
    subject = {name: column(name) for name in SUBJECT}
    queued = select(subject, store.table(REVIEW_QUEUE.name))
    disputes = queued.where(is_in(column("kind"), [REPAIR, LOOKUP]))
    return disputes if more is None else union_all([disputes, select(subject, more)])
