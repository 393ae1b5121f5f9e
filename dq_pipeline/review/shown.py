"""Which of the rows that items showed after an earlier build they can go on showing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dq_pipeline.clean.mends import is_exact
from dq_pipeline.clean.record import CleanBuild, Journal, row_list
from dq_pipeline.review.items import EXAMPLES, Item, subject_id
from dq_pipeline.review.naming import RowNamer


class Sent(NamedTuple):
    """The items of an earlier build, with those of their rows that still stand."""

    items: Sequence[Item] = ()
    """One that has lost a row has the `row_count` 0."""
    journal: Journal | None = None
    """What has changed in the clean table since, if that is known."""


def still_standing(namer: RowNamer, items: Sequence[Item], position: int, version: int) -> Sent:
    """`position` is the source's when the items were sent, and `version` the clean table's."""
    cleaner = namer.cleaner
    store, clean = cleaner.store, CleanBuild.required(cleaner.store)
    journal, rows = clean.journal(store, version), [row for item in items for row in item.rows]
    outdated = set[str]()
    if rows and clean.last_removal > version:
        if journal is None:
            return Sent()
        removed = store.warehouse.batches(row_list(journal.removed().source))
        outdated = {row.row_id for row in rows}.intersection(r for b in removed for (r,) in b)
        if cleaner.naming_key:  # The row that shared its key may have gone.
            outdated.update(row.row_id for row in rows if is_exact(row.name))
    if rows and not namer.all_keys_differ:  # A key that has come again renames the row.
        repeated = {row.name for row in rows}.intersection(cleaner.keys_since(position))
        outdated.update(row.row_id for row in rows if row.name in repeated)
    return Sent([_without(outdated, item) for item in _unmerged(items)], journal)


def _without(row_ids: set[str], item: Item) -> Item:
    rows = [row for row in item.rows if row.row_id not in row_ids]
    if item.rows[EXAMPLES:] and any(row.row_id in row_ids for row in item.rows[:EXAMPLES]):
        rows = []  # Only the examples have all their cells, so no other row can move up.
    return item if len(rows) == len(item.rows) else item._replace(rows=rows, row_count=0)


def _unmerged(items: Sequence[Item]) -> Iterator[Item]:
    """A spelling was sent with its variants' rows and count."""
    variants = defaultdict(list)
    for item in (item for item in items if item.is_variant):
        variants[subject_id(item.pipeline, item.subject)].append(item)
    for item in items:
        is_lead = variants and item.origin == "queue" and not item.is_variant
        others = variants.get(subject_id(item.pipeline, item.subject), []) if is_lead else []
        theirs = {row.row_id for other in others for row in other.rows}
        yield item._replace(
            rows=[row for row in item.rows if row.row_id not in theirs],
            row_count=item.row_count - sum(other.row_count for other in others),
        )
