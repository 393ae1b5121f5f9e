"""Renewing the store's copy of the open items, while people go on deciding."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from dq_pipeline.clean.decisions import PLACEHOLDER, Decision
from dq_pipeline.review.items import ROW, Item, ReviewColumn, subject_id
from dq_pipeline.review.store import DECISIONS, ReviewStore, StoredDecision

MOST_ROWS = 10
"""The most rows that one item shows."""


class ItemUpdate(NamedTuple):
    """What one step of a run leaves open. `part` is `fills`, `scan` or `quarantine`."""

    pipeline: str
    part: str
    items: Sequence[Item]
    columns: Sequence[ReviewColumn] = ()
    decisions: Sequence[Decision] | None = None
    """All the decisions in the warehouse. None leaves the store's copies as they are."""
    lapsed: Collection[str] = ()


def part_of(item: Item) -> str:
    return {PLACEHOLDER: "scan", ROW: "quarantine"}.get(item.kind, "fills")


def update_items(store: ReviewStore, update: ItemUpdate) -> None:
    """Replace a part's items. A decided item is kept, closed, so an undo can reopen it."""
    pipeline, waiting = update.pipeline, store.waiting(update.pipeline)
    if update.decisions is not None:
        known = {entry.decision.decision_id for entry in waiting}
        store.delete_copied_decisions(pipeline)
        store.add_decisions(
            StoredDecision(pipeline, decision, has_lapsed=decision.decision_id in update.lapsed)
            for decision in update.decisions
            if decision.decision_id not in known
        )
    histories = store.histories(store.decided_subjects(pipeline))
    unsettled = {subject_id(pipeline, entry.decision.subject) for entry in waiting}
    decided = {key: history.current for key, history in histories.items() if history.current}
    earlier = [
        item
        for item in store.items_by("subject", decided.keys() | unsettled)
        if (key := subject_id(pipeline, item.subject)) in unsettled
        or not histories[key].leaves_open(item)
    ]
    items = _with_group_sizes(list(_merged(pipeline, _blinded(update.items))))
    fresh = {(item.origin, item.subject) for item in items}
    subjects = {subject_id(pipeline, item.subject) for item in items if decided or unsettled}
    items += (
        item
        for item in earlier
        if (item.origin, item.subject) not in fresh
        and (item.origin == "audit" or subject_id(pipeline, item.subject) not in subjects)
    )
    subjects |= {subject_id(pipeline, item.subject) for item in earlier}
    items += (Item.of_decision(pipeline, d) for key, d in decided.items() if key not in subjects)
    in_part = {item.item_id: item for item in items if part_of(item) == update.part}
    store.put_items(pipeline, update.part, in_part.values())
    store.put_columns(pipeline, update.columns)
    refresh(store, pipeline, [*histories, *(entry.card for entry in waiting if entry.card)])


def refresh(store: ReviewStore, pipeline: str, subjects: Iterable[str]) -> None:
    """Open or close these subjects' items, and list each subject's latest decision."""
    histories = store.histories(subjects)
    listed = {
        decision.decision_id: decision is latest
        for history in histories.values()
        for latest in [history.latest]
        for decision in history.decisions
    }
    store.flag(DECISIONS.c.listed, listed)
    items = store.items_by("subject", histories)
    is_open = {
        item.item_id: not item.is_variant
        and histories[subject_id(pipeline, item.subject)].leaves_open(item)
        for item in items
    }
    for item in items:
        if is_open[item.item_id] and item.kind != ROW and 0 < item.row_count <= len(item.rows):
            is_open[item.item_id] = not (item.takes_rows and _rows_are_answered(store, item))
    store.set_open(is_open)


def _rows_are_answered(store: ReviewStore, item: Item) -> bool:
    """Whether each row has a decision in the item's column, or in its `within` column."""
    names = item.column_name, store.column(item.pipeline, item.column_name).within
    rows = [
        [subject_id(item.pipeline, row.subject(name)) for name in row.cells if name in names]
        for row in item.rows
    ]
    histories = store.histories(subject for row in rows for subject in row)
    return all(any(histories[subject].current for subject in row) for row in rows)


def _blinded(items: Sequence[Item]) -> Iterator[Item]:
    """Hide the judge's opinion of each audited text, in the queue too, so labels stay blind."""
    audited = {subject_id(item.pipeline, item.subject) for item in items if item.origin == "audit"}
    for item in items:
        is_audited = audited and subject_id(item.pipeline, item.subject) in audited
        yield (
            item._replace(verdict=None, judge_score=None, judge_reason=None) if is_audited else item
        )


def _with_group_sizes(items: Sequence[Item]) -> list[Item]:
    """A group takes its place in the queue by all its rows. One spelling alone is no group."""
    groups = defaultdict(list)
    for item in (item for item in items if item.group and not item.is_variant):
        groups[item.group].append(item.row_count)
    rows = {group: sum(own) for group, own in groups.items() if own[1:]}
    return [item._replace(group_rows=rows.get(item.group, 0)) for item in items]


def _merged(pipeline: str, items: Iterable[Item]) -> Iterator[Item]:
    """Of the spellings that one decision settles, list only the commonest, with all their rows."""
    spellings: dict[str, list[Item]] = {}
    for item in items:
        if (item.origin, item.kind) == ("queue", "spelling"):
            spellings.setdefault(subject_id(pipeline, item.subject), []).append(item)
        else:
            yield item
    for alike in spellings.values():
        first, *others = sorted(alike, key=lambda item: -item.row_count)
        rows = [row for item in (first, *others) for row in item.rows][:MOST_ROWS]
        yield first._replace(row_count=sum(item.row_count for item in alike), rows=rows)
        yield from (item._replace(is_variant=True) for item in others)
