"""An open item as people see it, and the answers that it takes."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.names import fold
from dq_pipeline.repair.placeholders.finding import ORDINARY, PLACEHOLDER, UNSURE
from dq_pipeline.repair.placeholders.step import Placeholder
from dq_pipeline.repair.proposals import OpenItem

_MARKED_CHARACTERS = 10_000


class Refused(DqError):
    """An answer that cannot be stored."""


class Item(NamedTuple):
    """`item_id` changes with the proposal, so nobody accepts a value that they did not see."""

    item_id: str
    pipeline: str
    origin: str
    column_name: str
    kind: str
    input_text: str
    within_value: str
    row_count: int
    value: str | None
    verdict: str | None = None
    judge_score: float | None = None
    judge_reason: str | None = None

    @classmethod
    def of(cls, pipeline: str, origin: str, one: OpenItem) -> "Item":
        subject = one.column_name, one.kind, one.input_text, one.within_value
        item_id = f"{origin}-{subject_id(pipeline, subject)}-{_digest(one.value)[:8]}"
        opinion = (one.verdict, one.judge_score, one.judge_reason) if origin == "queue" else ()
        return cls(item_id, pipeline, origin, *subject, one.row_count, one.value, *opinion)

    @classmethod
    def of_finding(cls, pipeline: str, one: Placeholder) -> "Item":
        """The proposal is that the text is a placeholder, and the other answer is `ordinary`."""
        subject = one.column_name, PLACEHOLDER, one.value, ""
        item = OpenItem(*subject, one.row_count, one.verdict, PLACEHOLDER, "", None, one.reason)
        return cls.of(pipeline, "queue", item)

    @property
    def rank(self) -> int:
        """Findings that the scan is unsure of come first, then what settles the most rows."""
        return -self.row_count - (self.verdict == UNSURE) * 2**60

    def resolve(self, action: str, typed: str, reference: Reference) -> tuple[str, str | None]:
        """The action and value to store."""
        if action == "unknown":
            return action, None
        if action == "reject" and self.kind == PLACEHOLDER:
            return "correct", ORDINARY
        if action not in ("accept", "correct"):
            raise Refused(f"'{action}' is no decision. Choose accept, correct or unknown.")
        if action == "accept" and self.value is None:
            raise Refused("There is no proposal to accept. Give a value, or choose unknown.")
        allowed = reference.allowed(self.within_value)
        value = self.value if action == "accept" else reference.match(typed, self.within_value)
        if value not in allowed:
            given = value or typed
            raise Refused(
                f"'{given}' is not a value of {self.column_name}. {nearest(given, allowed)}"
            )
        return "accept" if value == self.value else "correct", value

    def marked(self, reference: Reference) -> list[tuple[str, bool]]:
        """The text in pieces, each with whether it spells the proposal or an alias of it."""
        text = self.input_text
        if not self.value or self.kind == PLACEHOLDER:
            return [(text, False)]
        aliases = (alias for alias, value in reference.aliases.items() if value == self.value)
        names = sorted(filter(None, map(fold, {self.value, *aliases})), key=len, reverse=True)
        spelt = "|".join(r"\s+".join(map(re.escape, name.split())) for name in names)
        letters = [" " if c.isspace() else fold(c) for c in text[:_MARKED_CHARACTERS]]
        places = [at for at, folded in enumerate(letters) for _ in folded] + [len(letters)]
        pieces, done = [], 0
        for found in re.finditer(rf"(?<![a-z0-9])(?:{spelt})(?![a-z0-9])", "".join(letters)):
            start, end = places[found.start()], places[found.end()]
            pieces += [(text[done:start], False), (text[start:end], True)]
            done = end
        return [*pieces, (text[done:], False)]


def subject_id(pipeline: str, subject: Sequence[str]) -> str:
    return _digest([pipeline, *subject])[:20]


def subject_of(item_id: str) -> str:
    return item_id.partition("-")[2].partition("-")[0]


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
