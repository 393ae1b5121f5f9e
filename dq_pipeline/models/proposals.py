"""The records of the tables `ai_fills` and `review_queue`."""

from collections.abc import Sequence
from typing import NamedTuple

from dq_pipeline.state.ledger import Ledger, UserText


class Proposal(NamedTuple):
    """One filler's answer for one distinct input text, and what became of it."""

    column_name: str
    """The column to fill."""
    kind: str
    """`blank`, or `spelling` for a text that matches no value."""
    input_text: str
    """The text that the models read."""
    within_value: str
    """The rows' group under `values.within`."""
    row_count: int
    """The number of rows that share the text."""
    attempt: int
    """The filler's place in the list of fillers, from 1."""
    model: str
    """The filler."""
    prompt_hash: str
    """The fingerprint of the filler's prompt."""
    verdict: str
    """`accepted`, `rejected`, `abstained`, `pending` (no answer yet), `unjudged`, or `uncertified`
    if the judge accepts it and `min_precision` withholds it."""
    value: str | None = None
    """The proposed value."""
    in_source: bool | None = None
    """Whether the text names that value."""
    judge: str | None = None
    """The judge."""
    judge_score: float | None = None
    """The judge's score for the value, from 0 to 1."""
    rival: str | None = None
    """The best other value."""
    rival_score: float | None = None
    """The judge's score for that value."""
    judge_reason: str | None = None
    """The judge's reason or, for an abstention, the filler's."""
    error: str | None = None
    """Why a model gave no usable answer."""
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
    """The column that it is about."""
    kind: str
    """A `blank`, a `spelling`, or a cell that a `repair` rule or a `lookup` disputes."""
    input_text: str
    """The text that a reviewer is shown."""
    within_value: str
    """The rows' group under `values.within`."""
    row_count: int
    """The number of rows that an answer would settle."""
    verdict: str
    """Why it is open: as in `ai_fills`, or for a repair `split`, `doubtful` or `proposed`."""
    value: str | None
    """The proposed value, if there is one."""
    model: str
    """What proposed it."""
    judge_score: float | None
    """The judge's score for that value."""
    judge_reason: str | None
    """The reason for the verdict."""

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
