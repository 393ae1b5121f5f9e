"""Counting an audit down between runs, and offering as many of its items as it still needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dq_pipeline.audit.certificate import Certificate, Countdown
from dq_pipeline.audit.cohort import Cohort
from dq_pipeline.audit.draws import RUNNING, audit_labels, current_audits
from dq_pipeline.audit.outcome import Outcome, describe_countdown
from dq_pipeline.clean.decisions import current_among
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.review.items import text_id
from dq_pipeline.review.store import ReviewStore
from dq_pipeline.state.store import Store

AUDITS = "audits"
"""The review store's part that has a `ColumnAudit` for each column with withheld fills."""


class OpenAudit(NamedTuple):
    """One cohort's audit as the last run left it."""

    certificate: list[Any]
    certified: int
    open_texts: list[str]
    """The `text_id` of each open draw, in order."""


class ColumnAudit(NamedTuple):
    name: str
    outcome: Outcome
    audits: list[OpenAudit]
    countdown: Countdown = Countdown(0, 0)
    given: int = 0
    """The labels since the last run."""

    @classmethod
    def restored(cls, stored: list[Any]) -> "ColumnAudit":
        name, outcome, audits, countdown, given = stored
        restored = list(map(OpenAudit._make, audits))
        return cls(name, Outcome(*outcome), restored, Countdown(*countdown), given)

    def describe(self) -> str:
        outcome, (labels, cells, held_back) = self.outcome, self.countdown
        why = f", as {', and '.join(outcome.drift)}" if outcome.drift else ""
        withheld = f"{outcome.withheld:,} fills are withheld{why}"
        if not self.audits:
            return f"{withheld}. They wait in the queue."
        if not labels:
            enough = f"enough to release {cells:,}" if cells else "all that the audit has"
            return f"{withheld}. The labels are {enough}, and the next run takes them in."
        step = describe_countdown(labels, cells, outcome.withheld_texts - self.given, held_back)
        step = step.replace("`dq review`", "the audit")
        return f"{withheld}. {step[0].upper()}{step[1:]}. Answers in the queue are no labels."


def column_audits(store: Store) -> Iterator[ColumnAudit]:
    built, labels, audits = FillsBuild.last(store), audit_labels(store), current_audits(store)
    for name, outcome in built.columns.items() if built else ():
        if not (outcome.withheld and (goal := outcome.min_precision)):
            continue
        asking = []
        for audit in (audit for audit in audits.get(name, ()) if audit.asked):
            wanted = audit.wanted(labels, with_reserve=True)
            texts = [
                text_id(store.pipeline, d.subject) for d in wanted if d.round_number != RUNNING
            ]
            cohort = Cohort(store, audit, labels, goal)
            asking.append(OpenAudit(cohort.certificate.as_json(), cohort.bands, texts))
        yield ColumnAudit(name, outcome, asking)


def count_down(store: ReviewStore, pipeline: str) -> None:
    """Weigh the labels that no run has taken in, and open the items that are then needed."""
    columns = list(map(ColumnAudit.restored, store.part(pipeline, AUDITS) or ()))
    if not columns:
        return
    waiting = current_among(sorted(entry.decision for entry in store.waiting(pipeline)))
    labels = (decision for decision in waiting if decision.origin == "audit")
    rights = {text_id(pipeline, label.subject): label.action == "accept" for label in labels}
    is_offered, counted = dict[str, bool](), []
    for column in columns:
        countdowns = []
        for stored, certified, texts in column.audits:
            certificate = Certificate.from_json(stored).with_labels(map(rights.get, texts))
            countdowns.append(countdown := certificate.countdown(certified))
            unlabelled = (text for text in texts if text not in rights)
            is_offered |= {text: at < countdown.labels for at, text in enumerate(unlabelled)}
        total = Countdown(*map(sum, zip(Countdown(0, 0), *countdowns, strict=True)))
        given = sum(text in rights for audit in column.audits for text in audit.open_texts)
        counted.append(column._replace(countdown=total, given=given))
    store.offer(pipeline, is_offered)
    store.put_part(pipeline, AUDITS, counted)
