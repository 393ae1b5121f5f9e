"""What people are asked: an item, the rows that it shows, and the answers that it takes."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from pydantic import BaseModel

from dq_pipeline.audit.draws import Subject
from dq_pipeline.clean.decisions import CELL, ORDINARY, PLACEHOLDER, Decision
from dq_pipeline.clean.mends import as_stored
from dq_pipeline.clean.open_cells import REPAIR
from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.libraries import rapidfuzz
from dq_pipeline.config.names import fold
from dq_pipeline.models.proposals import OpenItem
from dq_pipeline.placeholders.census import UNSURE
from dq_pipeline.placeholders.stage import Placeholder
from dq_pipeline.warehouse.sql import ColumnType

ROW = "row"
"""The kind of a quarantined row."""
EXAMPLES, LEADING_COLUMNS = 3, 8
"""A card shows so many rows at first, and so many of their columns."""


class Refused(DqError):
    """An answer that cannot be stored."""


class Row(NamedTuple):
    """A table row, as an item shows it."""

    name: str
    cells: Mapping[str, str | None]
    given: Mapping[str, str | None] = {}
    """The source's text of each cell that differs from its text in `cells`."""
    corrected: Sequence[str] = ()
    """The columns that the corrections file sets."""
    row_id: str = ""

    def subject(self, column: str) -> Subject:
        return column, CELL, self.name, self.given.get(column, self.cells[column]) or ""


class Item(NamedTuple):
    """A question for a reviewer. The id changes with the proposal, so none is accepted unseen."""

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
    rows: Sequence[Row] = ()
    is_variant: bool = False
    """Whether this item is hidden behind another that differs only in case, accents or spacing."""
    group: str | None = None
    """Spellings of one group are shown on one card."""
    group_rows: int = 0

    @classmethod
    def of(cls, pipeline: str, origin: str, open_item: OpenItem) -> "Item":
        subject = (
            open_item.column_name,
            open_item.kind,
            open_item.input_text,
            open_item.within_value,
        )
        item_id = f"{origin}-{text_id(pipeline, subject)}-{_digest(open_item.value)[:8]}"
        item = cls(item_id, pipeline, origin, *subject, open_item.row_count, open_item.value)
        if origin == "audit":
            return item
        return item._replace(
            verdict=open_item.verdict,
            judge_score=open_item.judge_score,
            judge_reason=open_item.judge_reason,
        )

    @classmethod
    def of_finding(cls, pipeline: str, finding: Placeholder) -> "Item":
        """The proposal is that the text is a placeholder, and the other answer is `ordinary`."""
        subject = finding.column_name, PLACEHOLDER, finding.value, ""
        item = OpenItem(
            *subject, finding.row_count, finding.verdict, PLACEHOLDER, "", None, finding.reason
        )
        return cls.of(pipeline, "queue", item)

    @classmethod
    def of_decision(cls, pipeline: str, decision: Decision) -> "Item":
        """Recreate a decision's item, so that it can be answered again after an undo."""
        proposal = decision.value if decision.action == "accept" else None
        proposal = PLACEHOLDER if decision.kind == PLACEHOLDER else proposal
        origin = "audit" if decision.origin == "audit" else "queue"
        return cls.of(
            pipeline, origin, OpenItem(*decision.subject, 0, "", proposal, "", None, None)
        )

    @property
    def subject(self) -> Subject:
        return self.column_name, self.kind, self.input_text, self.within_value

    def proposing(self, value: str, reason: str) -> "Item":
        proposal = OpenItem(*self.subject, self.row_count, "proposed", value, "", None, reason)
        return Item.of(self.pipeline, self.origin, proposal)

    def takes_answer_to(self, item_id: str, action: str) -> bool:
        """Whether an answer to `item_id`, perhaps an older id of this item, is still valid."""
        is_same_proposal = item_id.split("-")[2:3] == self.item_id.split("-")[2:]
        # A spelling's proposal follows people's answers, so a sheet's own value must outlast it.
        is_own = action != "accept" and (not self.row_count or self.kind == "spelling")
        return is_same_proposal or is_own

    @property
    def rank(self) -> int:
        """Findings that the scan is unsure of come first, then what settles the most rows."""
        together = int(_digest(self.group)[:4], 16) if self.group_rows else 0
        rows = (self.group_rows or self.row_count) << 16 | together
        return -rows - (2**60 if self.verdict == UNSURE else 0)

    @property
    def takes_rows(self) -> bool:
        """Whether the rows can be answered one by one. Audit labels and placeholders cannot."""
        return self.origin != "audit" and self.kind != PLACEHOLDER


def text_id(pipeline: str, subject: Sequence[str]) -> str:
    return _digest([pipeline, *subject])[:20]


def subject_id(pipeline: str, subject: Subject) -> str:
    """A decided spelling also settles those that differ in case, accents and spacing."""
    column, kind, text, within = subject
    if kind == "spelling":
        text, within = fold(text), fold(within)
    return text_id(pipeline, (column, kind, text, within))


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


KEYS = 9
"""The number keys. A column with at most this many values gets a key for each value."""
EMPTIED_KINDS = ("spelling", REPAIR, CELL)
_NEAREST = 5
_MOST_SEARCHED_FOR = 2_000
_MARKED_CHARACTERS = 10_000


class ReviewColumn(BaseModel):
    name: str
    type: ColumnType = "text"
    timezone: str = "UTC"
    rules: dict[str, Any] = {}
    """The column's settings that say how a typed text is read."""
    entries: list[tuple[str, str]] = []
    aliases: dict[str, str] = {}
    within: str | None = None
    is_listed: bool = True
    """Whether `entries` are the column's allowed `values`, and not just values seen in it."""
    sources: list[str] = []

    @classmethod
    def of(cls, name: str, reference: Reference, **details: Any) -> "ReviewColumn":
        entries = [(value, "") for value in reference.values]
        entries += [
            (value, group) for group, values in reference.groups.items() for value in values
        ]
        aliases, within = reference.aliases, reference.within
        return cls(name=name, entries=entries, aliases=aliases, within=within, **details)

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.entries, self.aliases, self.within)

    def allowed(self, item: Item) -> tuple[str, ...]:
        if item.kind == PLACEHOLDER:
            return PLACEHOLDER, ORDINARY
        return self.reference.allowed(None if item.kind == CELL else item.within_value)

    def resolve(self, item: Item, action: str, typed: str) -> tuple[str, str | None]:
        """The action and value to store."""
        if item.kind == PLACEHOLDER and action in ("reject", "empty"):
            return ("correct", ORDINARY) if action == "reject" else ("accept", PLACEHOLDER)
        if action in ("unknown", "empty"):
            return action if item.kind in EMPTIED_KINDS else "unknown", None
        if action not in ("accept", "correct"):
            raise Refused(f"'{action}' is no decision. Choose accept, correct, empty or unknown.")
        if action == "accept" and item.value is None:
            raise Refused("There is no proposal to accept. Give a value, or choose unknown.")
        if action == "accept" and item.kind == CELL:
            return action, item.value
        value = self._checked_value(item, str(item.value) if action == "accept" else typed)
        return "accept" if value == item.value else "correct", value

    def choices(self, item: Item) -> Sequence[str]:
        """The values to offer on the number keys."""
        allowed = self.allowed(item)
        if len(allowed) <= KEYS:
            return allowed
        text = fold(item.within_value if item.kind == CELL else item.input_text)
        if item.kind in ("spelling", CELL):
            return self._nearest(text, allowed, rapidfuzz.fuzz.ratio, 55)
        if len(allowed) > _MOST_SEARCHED_FOR:
            return ()
        return self._nearest(text[:500], allowed, rapidfuzz.fuzz.partial_ratio, 80)

    def search(self, typed: str, allowed: Sequence[str]) -> list[str]:
        """Values that start with `typed`, then values that contain it, or else similar values."""
        wanted, names = fold(typed), self._names
        among = {*allowed}
        found = [(name, value) for name, value in names if wanted in name and value in among]
        found.sort(key=lambda match: (match[0] != wanted, not match[0].startswith(wanted)))
        values = list(dict.fromkeys(value for _, value in found))
        return values[:KEYS] or self._nearest(wanted, allowed, rapidfuzz.fuzz.ratio, 45)

    def open_subjects(self, row: Row) -> list[Subject]:
        """The texts under which the queue may be asking about this row's cell."""
        cell, within = row.cells.get(self.name), row.cells.get(self.within or "") or ""
        if cell is not None:
            return [(self.name, "spelling", cell, within)]
        texts = {name: (row.cells.get(name) or "").strip() for name in self.sources}
        lines = [
            f"{name}: {text}" if texts.keys() - {name} else text
            for name, text in texts.items()
            if text
        ]
        return [(self.name, "blank", "\n".join(lines), within)] if lines else []

    def hint(self, item: Item) -> str | None:
        reference = self.reference
        value = item.kind == "spelling" and self.within and reference.match(item.input_text)
        groups = [group for group, values in reference.groups.items() if value and value in values]
        if not groups or value in self.allowed(item):
            return None
        return (
            f"{value} is listed, but for {self.within} “{'” or “'.join(groups[:5])}”. "
            f"So {self.within} may be the wrong cell: mend it in the row."
        )

    def marked(self, item: Item) -> list[tuple[str, bool]]:
        """Split the item's text into pieces, and flag each that is the proposal or its alias."""
        text = item.input_text
        if not item.value or item.kind == PLACEHOLDER:
            return [(text, False)]
        aliases = (alias for alias, value in self.aliases.items() if value == item.value)
        names = sorted(filter(None, map(fold, {item.value, *aliases})), key=len, reverse=True)
        spelt = "|".join(r"\s+".join(map(re.escape, name.split())) for name in names)
        letters = [" " if c.isspace() else fold(c) for c in text[:_MARKED_CHARACTERS]]
        places = [at for at, folded in enumerate(letters) for _ in folded] + [len(letters)]
        pieces, done = [], 0
        for found in re.finditer(rf"(?<![a-z0-9])(?:{spelt})(?![a-z0-9])", "".join(letters)):
            start, end = places[found.start()], places[found.end()]
            pieces += [(text[done:start], False), (text[start:end], True)]
            done = end
        return [*pieces, (text[done:], False)]

    def _checked_value(self, item: Item, typed: str) -> str:
        if not typed.strip():
            raise Refused("Give the right value.")
        is_new_side = item.kind == REPAIR and not self.reference.match(typed)
        if (item.kind == CELL or is_new_side) and not self.is_listed:
            rules = ColumnRules.model_validate(self.rules)
            reader, typed = Reader(rules, self.type, self.reference, self.timezone), typed.strip()
            try:
                value = as_stored(
                    reader, typed, is_shown=typed in (item.value, *self.allowed(item))
                )
                is_utc = is_new_side and self.type == "timestamp" and self.timezone != "UTC"
                return f"{value}Z" if is_utc else value
            except ValueError as problem:
                raise Refused(f"{self.name} '{typed}' {problem}.") from None
        allowed = self.allowed(item)
        listed = typed if typed in allowed else self.reference.match(typed, item.within_value)
        if listed is None or listed not in allowed:
            near = self.search(typed, allowed)[:_NEAREST]
            advice = f" Did you mean {', '.join(map(repr, near))}?" if near else ""
            raise Refused(f"'{typed}' is not a value of {self.name}.{advice}")
        return listed

    @cached_property
    def _names(self) -> list[tuple[str, str]]:
        """Each value and alias without its case and accents, and the value that it means."""
        named = [*((value, value) for value in self.reference.values), *self.aliases.items()]
        return [(fold(name), value) for name, value in named]

    @cached_property
    def _folded(self) -> list[str]:
        return [name for name, _ in self._names]

    def _nearest(self, text: str, allowed: Sequence[str], scorer: Any, least: int) -> list[str]:
        found = rapidfuzz.process.extract(
            text, self._folded, scorer=scorer, score_cutoff=least, limit=50
        )
        values = dict.fromkeys(self._names[at][1] for _, _, at in found)
        is_narrowed = len(allowed) < len(self.reference.values)
        return [value for value in values if not is_narrowed or value in allowed][:_NEAREST]


PORT = 3100


def review_url(pipeline: str) -> str:
    base = os.environ.get("DQ_REVIEW_URL") or f"http://127.0.0.1:{PORT}"
    return f"{base.rstrip('/')}/?{urlencode({'pipeline': pipeline})}"
