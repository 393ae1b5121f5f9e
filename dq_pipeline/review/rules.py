"""The rules for decisions on one subject. They read its history, and say what to add to it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple
from uuid import uuid4

from dq_pipeline.clean.decisions import Decision, current_among
from dq_pipeline.review.items import Item
from dq_pipeline.state.ledger import utc_now

_OVERRULED = "overruled in a conflict"


class Conflict(NamedTuple):
    """An answer that differs from the current decision. It has no effect until it is chosen."""

    answer: Decision
    current: Decision

    def describe(self) -> str:
        first, second = self.current, self.answer
        return (
            f"{first.decided_by} has already decided this item ({in_words(first)}), and that "
            f"stands. The other answer ({in_words(second)}) waits under Conflicts."
        )


@dataclass(frozen=True)
class History:
    """Everything that people have answered about one subject."""

    decisions: Sequence[Decision]
    """Oldest first."""
    lapsed: Container[str] = ()
    """The ids of decisions that no longer apply, as their value or column setting is gone."""
    disputes: Sequence[Decision] = ()
    """The answers of open conflicts."""
    overruled: Sequence[Decision] = ()
    """The answers of closed conflicts."""

    @cached_property
    def _per_spelling(self) -> list[Decision]:
        """The last decision on each spelling of the subject, oldest first."""
        return sorted(current_among(self.decisions))

    @property
    def current(self) -> Decision | None:
        return next((d for d in self._per_spelling[::-1] if d.decision_id not in self.lapsed), None)

    @property
    def latest(self) -> Decision | None:
        """The current decision, or else the last decision that has lapsed."""
        return self.current or next(reversed(self._per_spelling), None)

    @property
    def ids(self) -> set[str]:
        return {
            decision.decision_id for decision in (*self.decisions, *self.disputes, *self.overruled)
        }

    @property
    def undos(self) -> int:
        return sum(decision.action == "undo" for decision in self.decisions)

    def leaves_open(self, item: Item) -> bool:
        """Whether the item still needs an answer. Only an audit label closes an audit item."""
        if item.origin != "audit":
            return self.current is None
        labels = [
            decision
            for decision in (*self._per_spelling, *self.disputes)
            if decision.origin == "audit"
        ]
        return all(decision.subject != item.subject for decision in labels)

    def has_dropped(self, answer: Decision) -> bool:
        """Whether this answer was given before, and has been undone or overruled."""
        if self.current and _agree(answer, self.current):
            return False
        earlier = [*self.decisions, *self.overruled]
        return any(
            _agree(answer, decision) and decision.origin == answer.origin for decision in earlier
        )

    def answered(self, item: Item, answer: Decision) -> list[Decision] | Conflict:
        """The records that an answer adds. A repeat adds none, unless it is a new audit label.

        One's own earlier answer is replaced.
        """
        if self.current and not _agree(answer, self.current):
            if (self.current.decided_by, self.current.origin) == (answer.decided_by, answer.origin):
                others = (d for d in self._per_spelling if d.subject != answer.subject)
                undone = [
                    _undo(d, answer.decided_by, _OVERRULED) for d in others if d.origin != "audit"
                ]
                return self._stamped([*undone, answer])
            same = (decision for decision in self.disputes if _agree(decision, answer))
            earlier = next(
                (decision for decision in same if decision.origin == answer.origin), None
            )
            return Conflict(earlier or answer, self.current)
        if not self.leaves_open(item):
            return []
        # A lapsed decision is withdrawn, or undoing this answer would make it stand again.
        same_text = (
            decision for decision in self._per_spelling if decision.subject == answer.subject
        )
        withdrawn = [_undo(d, answer.decided_by) for d in same_text if d.decision_id in self.lapsed]
        return self._stamped([*withdrawn, answer])

    def resolved(self, answer: Decision, take_second: bool, by: str) -> list[Decision]:
        """The records that end a conflict. If it involves the audit, the choice is the label."""
        chosen = answer if take_second else self.current
        if not chosen or (not take_second and answer.origin != "audit"):
            return []
        labels = [
            decision
            for decision in (answer, self.current)
            if decision and decision.origin == "audit"
        ]
        base = labels[0] if labels else answer
        reason = chosen.reason or f"chosen by {by} in a conflict"
        new = base._replace(
            decided_by=chosen.decided_by, action=chosen.action, value=chosen.value, reason=reason
        )
        others = [d for d in self._per_spelling if d.subject != new.subject and not _agree(d, new)]
        return self._stamped([*(_undo(decision, by, _OVERRULED) for decision in others), new])

    def undone(self, by: str) -> list[Decision]:
        """The records that undo the latest decision, and restore whatever it replaced."""
        latest = self.latest
        assert latest
        if replaced := self._replaced_by(latest):
            return self._stamped([_undo(latest, by), *replaced])
        # An audit label covers one spelling, so the decisions on other spellings stay.
        undone = [latest] if latest.origin == "audit" else self._per_spelling
        return self._stamped([_undo(decision, by) for decision in undone])

    def _replaced_by(self, decision: Decision) -> list[Decision]:
        """The earlier decisions on this text, and on the spellings that `decision` overruled."""
        earlier = self.decisions[: self.decisions.index(decision)]
        undos = list(takewhile(_is_overruling, reversed(earlier)))
        subjects = {decided.subject for decided in (decision, *undos)}
        stood = current_among(earlier[: len(earlier) - len(undos)])
        return sorted(decision for decision in stood if decision.subject in subjects)

    def _stamped(self, new: Sequence[Decision]) -> list[Decision]:
        """Give new records ids, and times after all others, even if the clock was set back."""
        tick, start = timedelta(microseconds=1), utc_now()
        if self.decisions:
            start = max(start, self.decisions[-1].decided_at + tick)
        return [
            decision._replace(decided_at=start + at * tick, decision_id=uuid4().hex)
            for at, decision in enumerate(new)
        ]


def in_words(decision: Decision) -> str:
    if decision.value is not None:
        return decision.value
    return "emptied" if decision.action == "empty" else "cannot be told"


def _agree(decision: Decision, other: Decision) -> bool:
    is_same_blank = decision.value is not None or decision.action == other.action
    return decision.value == other.value and is_same_blank


def _is_overruling(decision: Decision) -> bool:
    return (decision.action, decision.reason) == ("undo", _OVERRULED)


def _undo(decision: Decision, by: str, reason: str | None = None) -> Decision:
    return decision._replace(action="undo", value=None, decided_by=by, reason=reason)
