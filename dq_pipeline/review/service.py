"""Taking people's answers: applies the rules for decisions, and writes to the review store.

A run may lock the warehouse at any time, so answers wait in the store until a run imports them.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from uuid import uuid4

from dq_pipeline.audit.draws import Subject
from dq_pipeline.clean.decisions import CELL, ORDINARY, PLACEHOLDER, Decision
from dq_pipeline.project.project import Project
from dq_pipeline.review.countdown import count_down
from dq_pipeline.review.item_update import refresh
from dq_pipeline.review.items import ROW, Item, Refused, subject_id
from dq_pipeline.review.rules import Conflict, History, in_words
from dq_pipeline.review.store import (
    CONFLICTS,
    DECISIONS,
    Filter,
    ReviewStore,
    StoredDecision,
    transaction,
)
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.upgrade.review_store import upgrade_review_store

_GONE = "This item is no longer open: its text or its proposal has changed."


class Cell(NamedTuple):
    """The single cell that an answer is for: a row's name and a column."""

    row: str
    column: str
    reason: str = ""


@contextmanager
def open_reviews(
    project: Project, *, write: bool = False, in_file: bool = False
) -> Iterator["ReviewService"]:
    """Open one transaction. `in_file` uses the SQLite file even if the target names a server."""
    secret = None if in_file else project.target.review.url
    url = secret.get_secret_value() if secret else None
    with transaction(project, url, write, upgrade_review_store) as connection:
        yield (service := ReviewService(ReviewStore(connection)))
        for pipeline in sorted(service.labelled):
            count_down(service.store, pipeline)


class ReviewService:
    def __init__(self, store: ReviewStore) -> None:
        self.store = store
        self.labelled: set[str] = set()
        """The pipelines whose audits have been labelled, or relabelled, in this transaction."""

    def items(self, origin: str, pipeline: str = "", kind: str = "") -> list[Item]:
        return self.store.open_items(origin, Filter(pipeline, kind))

    def history(self, pipeline: str, about: Item | Decision) -> History:
        subject = subject_id(pipeline, about.subject)
        return self.store.histories([subject])[subject]

    def history_of(self, entry: StoredDecision) -> History:
        return self.history(entry.pipeline, entry.decision)

    def find(self, item_id: str) -> Item:
        """The item with this id, or the item that replaced it when its proposal changed."""
        origin, text_id, *_ = *item_id.split("-"), ""
        if not (found := self.store.items_by("text_id", [text_id])):
            raise Refused(_GONE)
        return max(found, key=lambda item: (item.origin == origin, item.origin == "queue"))

    def decide(
        self, item_id: str, action: str, typed: str, by: str, cell: Cell | None = None
    ) -> Decision | Conflict | None:
        """Store an answer. Repeating an answer is harmless, and returns None."""
        return self.post(*self.read_answer(item_id, action, typed, by, cell))

    def read_answer(
        self, item_id: str, action: str, typed: str, by: str, cell: Cell | None = None
    ) -> tuple[Item, Decision, str | None]:
        """Validate an answer. Returns its item, its decision and, for one cell, its `card`."""
        item, card, asked = self.find(item_id), None, list[Subject]()
        if not item.takes_answer_to(item_id, action):
            raise Refused(_GONE)
        if item.origin == "audit" and not item_id.startswith("audit-"):
            item = item._replace(origin="queue")  # It has left the queue, where it was answered.
        if cell:
            if cell.column == item.column_name and item.kind != CELL:
                asked = [item.subject]
            elif item.kind == ROW:
                of_column = self.store.column(item.pipeline, cell.column)
                rows = (row for row in item.rows if row.name == cell.row)
                asked = [subject for row in rows for subject in of_column.open_subjects(row)]
            item, card = _cell_of(item, cell), subject_id(item.pipeline, item.subject)
        elif item.kind == ROW:
            raise Refused("Choose the cell to mend.")
        column = self.store.column(item.pipeline, item.column_name)
        action, value = column.resolve(item, action, typed)
        if first := self._other_answers(item.pipeline, asked, value):
            raise Refused(
                f"{first[0].decided_by} has already decided all its rows ({in_words(first[0])}). "
                "Undo that under Decided to answer row by row."
            )
        self._refuse_if_all_are_mended(item, value)
        self._refuse_contradiction(item, value)
        reason = (cell and cell.reason.strip()) or None
        new = Decision(
            utc_now(), uuid4().hex, by, *item.subject, action, value, item.origin, reason
        )
        return item, new, card

    def post(self, item: Item, answer: Decision, card: str | None) -> Decision | Conflict | None:
        outcome = self.history(item.pipeline, item).answered(item, answer)
        if not isinstance(outcome, Conflict):
            self._add(item.pipeline, answer, outcome, card)
            return outcome[-1] if outcome else None
        if outcome.answer is answer:
            self.store.add_conflict(StoredDecision(item.pipeline, answer))
            self._add(item.pipeline, answer, [])
        return outcome

    def resolve(self, conflict_id: str, take_second: bool, by: str, seen: str) -> Decision | None:
        """Close a conflict. `seen` is the id of the current decision that the page showed."""
        if not (found := self.store.conflicts(Filter(), conflict_id)):
            raise Refused("This conflict has already been resolved.")
        pipeline, answer = found[0].pipeline, found[0].decision
        history = self.history(pipeline, answer)
        if seen != (history.current.decision_id if history.current else ""):
            raise Refused("Not saved. The first answer has changed since you looked.")
        new = history.resolved(answer, take_second, by)
        self.store.flag(CONFLICTS.c.open, {conflict_id: False})
        self._add(pipeline, answer, new)
        return new[-1] if new else None

    def undo(self, decision_id: str, by: str) -> Decision:
        """Undo a decision, and return the `undo` record."""
        entry = self.store.decision(decision_id)
        if not entry or (history := self.history_of(entry)).latest != entry.decision:
            raise Refused("This decision has already been undone or replaced.")
        new = history.undone(by)
        self._add(entry.pipeline, entry.decision, new, entry.card)
        return new[0]

    def waiting_decisions(self, pipeline: str) -> list[Decision]:
        return [entry.decision for entry in self.store.waiting(pipeline)]

    def mark_imported(self, decisions: Iterable[Decision]) -> None:
        self.store.flag(
            DECISIONS.c.waiting, {decision.decision_id: False for decision in decisions}
        )

    def take_over(self, pipeline: str, former: "ReviewService") -> None:
        """Move here what only the `former` store has: waiting decisions and open conflicts."""
        waiting = former.waiting_decisions(pipeline)
        disputed = former.store.conflicts(Filter(pipeline))
        self._adopt(pipeline, waiting)
        for entry in disputed:
            if entry.decision.decision_id not in self.history_of(entry).ids:
                self.store.add_conflict(entry)
                self._add(pipeline, entry.decision, [])
        former.mark_imported(waiting)
        former.store.flag(
            CONFLICTS.c.open, {entry.decision.decision_id: False for entry in disputed}
        )

    def _adopt(self, pipeline: str, decisions: Sequence[Decision]) -> None:
        """Add another store's decisions. A decision that contradicts ours becomes a conflict."""
        theirs = {decision.decision_id for decision in decisions}
        for decision in decisions:
            history = self.history(pipeline, decision)
            if decision.decision_id in history.ids:
                continue
            ours = history.current
            if decision.action == "undo" or not ours or ours.decision_id in theirs:
                self._add(pipeline, decision, [decision])
            else:
                self.post(Item.of_decision(pipeline, decision), decision, None)

    def _other_answers(
        self, pipeline: str, subjects: Sequence[Subject], value: str | None
    ) -> list[Decision]:
        histories = self.store.histories(subject_id(pipeline, subject) for subject in subjects)
        current = filter(None, (history.current for history in histories.values()))
        return [d for d in current if d.action != "unknown" and d.value != value]

    def _refuse_if_all_are_mended(self, item: Item, value: str | None) -> None:
        """A mend wins over an answer for a text, which would then change nothing."""
        rows = [row for row in item.rows if item.column_name in row.cells]
        if item.origin != "queue" or not item.takes_rows or not 0 < item.row_count <= len(rows):
            return
        cells = [row.subject(item.column_name) for row in rows]
        if len(mends := self._other_answers(item.pipeline, cells, value)) == len(cells):
            raise Refused(
                f"{mends[0].decided_by} has already mended its rows ({in_words(mends[0])}). "
                "Undo that under Decided to answer otherwise."
            )

    def take_in(self, pipeline: str, decision: Decision) -> Decision | Conflict | None:
        """Add a decision that was made on another target. A new one keeps its author and time."""
        history = self.history(pipeline, decision)
        if decision.decision_id in history.ids or history.has_dropped(decision):
            return None
        if history.decisions:
            return self.post(Item.of_decision(pipeline, decision), decision, None)
        self._add(pipeline, decision, [decision])
        return decision

    def _refuse_contradiction(self, item: Item, value: str | None) -> None:
        """The audit may ask about a spelling while the queue asks whether it is a placeholder."""
        if item.kind == "spelling" and value is not None:
            twin = item._replace(kind=PLACEHOLDER, input_text=item.input_text.strip())
        elif item.kind == value == PLACEHOLDER:
            twin = item._replace(kind="spelling")
        else:
            return
        first = self.history(item.pipeline, twin._replace(within_value="")).current
        is_ordinary = first and (first.kind, first.value) == (PLACEHOLDER, ORDINARY)
        if first and first.value is not None and not is_ordinary:
            raise Refused(
                f"{first.decided_by} has already decided this text ({in_words(first)}). "
                "Undo that under Decided to answer otherwise."
            )

    def _add(
        self, pipeline: str, about: Decision, new: Sequence[Decision], card: str | None = None
    ) -> None:
        self.store.add_decisions(
            StoredDecision(pipeline, decision, True, card=card) for decision in new
        )
        if about.origin == "audit" or any(decision.origin == "audit" for decision in new):
            self.labelled.add(pipeline)
        refresh(self.store, pipeline, filter(None, [subject_id(pipeline, about.subject), card]))


def _cell_of(item: Item, cell: Cell) -> Item:
    row = next((row for row in item.rows if row.name == cell.row), None)
    if not (row and item.takes_rows and cell.column in row.cells):
        raise Refused(f"This item has no row '{cell.row}' with a cell '{cell.column}' to answer.")
    if cell.column in row.corrected:
        raise Refused(f"The corrections file sets this {cell.column}, and it wins. Edit it there.")
    if item.kind == ROW and not cell.reason.strip():
        raise Refused("Give a reason for the change.")
    proposal = item.value if cell.column == item.column_name else None
    return Item("", item.pipeline, item.origin, *row.subject(cell.column), 1, proposal)
