"""The records of the tables `ai_fills` and `review_queue`."""

from collections.abc import Sequence
from typing import NamedTuple

from dq_pipeline.state.ledger import Ledger, UserText


class Proposal(NamedTuple):
    """One filler's answer for one input text, and what became of it.

    `verdict` is `accepted`, `rejected`, `abstained`, `pending` (no answer yet) or `unjudged`.
    It is `uncertified` if the judge accepts it and `min_precision` withholds it.
    """

    column_name: str
    kind: str
    input_text: str
    within_value: str
    row_count: int
    attempt: int
    model: str
    prompt_hash: str
    verdict: str
    value: str | None = None
    in_source: bool | None = None
    judge: str | None = None
    judge_score: float | None = None
    rival: str | None = None
    rival_score: float | None = None
    judge_reason: str | None = None
    """The judge's reason or, for an abstention, the filler's."""
    error: str | None = None
    verdict_key: str | None = None
    """The `cache_key` of the first judge's verdict in `dq_verdicts`."""

    @property
    def subject(self) -> tuple[str, str, str, str]:
        return self.column_name, self.kind, self.input_text, self.within_value

    @property
    def judges_accept(self) -> bool:
        return self.verdict in ("accepted", "uncertified")

    @property
    def is_waiting(self) -> bool:
        return self.verdict in ("pending", "unjudged")


class OpenItem(NamedTuple):
    """One text that waits for a person."""

    column_name: str
    kind: str
    input_text: str
    within_value: str
    row_count: int
    verdict: str
    value: str | None
    model: str
    judge_score: float | None
    judge_reason: str | None

    @classmethod
    def of(cls, proposal: Proposal) -> "OpenItem":
        return cls._make(getattr(proposal, name) for name in cls._fields)


AI_FILLS = Ledger(
    "ai_fills",
    Proposal,
    UserText(
        cells=["input_text", "within_value", "value"],
        messages=["judge_reason", "error"],
        labels=["rival"],
    ),
)
REVIEW_QUEUE = Ledger(
    "review_queue",
    OpenItem,
    UserText(cells=["input_text", "within_value", "value"], messages=["judge_reason"]),
)
SUBJECT = ("column_name", "kind", "input_text", "within_value")
"""The columns that identify a text in both tables."""


def candidate(proposals: Sequence[Proposal]) -> Proposal:
    """The proposal that represents a text, whatever threshold is certified."""
    if proposals[-1].judges_accept:
        return proposals[-1]
    return max(proposals, key=lambda proposal: (bool(proposal.value), proposal.judge_score or 0))


def outcome_of(proposals: Sequence[Proposal]) -> str:
    if proposals[-1].verdict == "accepted":
        return "accepted"
    if proposals[-1].verdict == "uncertified":
        return "in_review"
    return "pending" if any(proposal.is_waiting for proposal in proposals) else "in_review"
