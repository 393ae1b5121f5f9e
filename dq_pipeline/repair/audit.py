"""The audit: a seeded random sample of judged fills, for people to label."""

from typing import NamedTuple

from dq_pipeline.repair.decisions import Decision, standing_decisions
from dq_pipeline.repair.proposals import OpenItem
from dq_pipeline.warehouse.store import Ledger, Store

Subject = tuple[str, str, str, str]


class Draw(NamedTuple):
    """One cell drawn at random, with its proposal as it stood then."""

    audit_id: str
    position: int
    column_name: str
    kind: str
    input_text: str
    within_value: str
    row_count: int
    value: str
    model: str
    judge_score: float
    rival_score: float

    @property
    def subject(self) -> Subject:
        return self.column_name, self.kind, self.input_text, self.within_value


DRAWS = Ledger("dq_audit", Draw)


def audit_labels(store: Store) -> dict[Subject, Decision]:
    return {one.subject: one for one in standing_decisions(store) if one.origin == "audit"}


def open_audit_items(store: Store) -> list[OpenItem]:
    """What still needs a label, in the order drawn and without the judge's opinion."""
    labels = audit_labels(store)
    draws = sorted(store.read(DRAWS), key=lambda one: (one.position, one.column_name))
    items = {
        one.subject: OpenItem(*one.subject, one.row_count, "audit", one.value, one.model, None, None)
        for one in draws
        if one.subject not in labels
    }
    return list(items.values())
