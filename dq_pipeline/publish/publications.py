"""`dq_publications`: what each publish added, withdrew and changed, and why."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, Field

from dq_pipeline.state.ledger import Ledger, UserText, utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, sql

FILES_NAMED = 3
EXAMPLES_SHOWN = 3
_BY = {
    "source": "the source",
    "reading": "what other rows show about how it is written",
    "read again": "reading its file again",
    "upgrade": "the upgrade of dq",
    "aliases": "an alias",
    "correction": "a correction",
    "review": "a decision",
    "matched": "a spelling match",
    "computed": "a formula",
    "dependency": "a `repair` rule",
    "lookup": "a lookup",
    "copy": "a copy",
    "default": "a default",
    "ai_fill": "a model's fill",
    "ai_computed": "a formula over a model's value",
    "ai_mapped": "a model's reading",
}
UNDONE = " undone"


class Withdrawal(BaseModel):
    """Published rows that leave the table for one reason."""

    reason: str
    """The checks that quarantine them, or what else became of them."""
    rows: int
    since: str | None = None
    """The edit or the upgrade behind it."""
    files: list[str] = []
    """The first few of their files."""
    more_files: int = 0
    blocks: bool = False
    """Whether `published_rows_kept` guards against it."""

    def __str__(self) -> str:
        text = f"{self.reason}, since {self.since}" if self.since else self.reason
        files = ", ".join(self.files) + (f" and {self.more_files:,} more" * bool(self.more_files))
        return f"{text}; {'from' if self.files[1:] else 'all from'} {files}" if files else text

    def joined(self, other: Self) -> Self:
        files = list(dict.fromkeys([*self.files, *other.files]))
        more = self.more_files + other.more_files + len(files[FILES_NAMED:])
        update = {"rows": self.rows + other.rows, "files": files[:FILES_NAMED], "more_files": more}
        return self.model_copy(update=update)

    @property
    def subject(self) -> tuple[object, ...]:
        return self.reason, self.since, self.blocks


class Example(BaseModel):
    before: str | None
    after: str | None
    cells: int

    def __str__(self) -> str:
        before, after = (
            "empty" if text is None else json.dumps(text, ensure_ascii=False)
            for text in (self.before, self.after)
        )
        return f"{before} → {after} ({self.cells:,})"


class ChangedCells(BaseModel):
    """The cells of one column that change for one cause."""

    column: str
    cause: str
    cells: int
    since: str | None = None
    examples: list[Example] = []
    """Only a plan has them, so nothing stored quotes a cell."""

    def __str__(self) -> str:
        cause = self.cause.removesuffix(UNDONE)
        by = _BY.get(cause, f"`{cause}`")
        text = f"{self.column}, {'by' if cause == self.cause else 'no longer by'} {by}"
        text += f", since {self.since}" if self.since else ""
        return f"{text}: {', '.join(map(str, self.examples))}" if self.examples else text

    def joined(self, other: Self) -> Self:
        examples = sorted([*self.examples, *other.examples], key=lambda shown: -shown.cells)
        update = {"cells": self.cells + other.cells, "examples": examples[:EXAMPLES_SHOWN]}
        return self.model_copy(update=update)

    @property
    def subject(self) -> tuple[object, ...]:
        return self.column, self.cause, self.since


class ChangedColumn(BaseModel):
    column: str
    change: Literal["added", "dropped", "retyped", "renamed"]
    before: str | None = None
    after: str | None = None

    def __str__(self) -> str:
        how = f" from {self.before} to {self.after}" if self.before and self.after else ""
        return f"{self.column}: {self.change}{how}"


class Publication(BaseModel):
    """The difference between the published table before a publish and after it."""

    added: int = 0
    withdrawn: int = 0
    changed: int = 0
    withdrawals: list[Withdrawal] = []
    changes: list[ChangedCells] = []
    columns: list[ChangedColumn] = []
    displaced: list[Withdrawal] = Field(default=[], exclude=True)
    """Rows that are quarantined and yet count as changed, as `dedupe` brings older ones back."""
    edited_loads: list[str] = Field(default=[], exclude=True)
    """The deliveries whose published rows an edit has changed."""

    def __add__(self, later: "Publication") -> "Publication":
        return Publication(
            added=self.added + later.added,
            withdrawn=self.withdrawn + later.withdrawn,
            changed=self.changed + later.changed,
            withdrawals=merged([*self.withdrawals, *later.withdrawals]),
            changes=merged([*self.changes, *later.changes]),
            columns=[*self.columns, *later.columns],
            displaced=merged([*self.displaced, *later.displaced]),
        )

    @property
    def guarded(self) -> list[Withdrawal]:
        """What `published_rows_kept` does not let happen unannounced."""
        return [gone for gone in (*self.withdrawals, *self.displaced) if gone.blocks]

    @property
    def figures(self) -> dict[str, int]:
        return {"added": self.added, "withdrawn": self.withdrawn, "changed": self.changed}

    @property
    def headline(self) -> str:
        rows = "row" if self.added == 1 else "rows"
        return (
            f"{self.added:,} {rows} added, {self.withdrawn:,} withdrawn, {self.changed:,} changed"
        )

    def causes(self) -> Iterator["Cause"]:
        yield from (Cause("withdrawn", gone.rows, str(gone)) for gone in self.withdrawals)
        for gone in self.displaced:
            yield Cause("replaced", gone.rows, f"by older versions, as these fail {gone}")
        yield from (Cause("changed", cells.cells, str(cells)) for cells in self.changes)
        yield from (Cause("columns", None, str(change)) for change in self.columns)

    def as_record(self, store: Store) -> "PublicationRecord":
        left_out: Any = {"changes": {"__all__": {"examples"}}, **dict.fromkeys(self.figures, True)}
        causes = json.dumps(self.model_dump(exclude=left_out), ensure_ascii=False)
        return PublicationRecord(utc_now(), store.run_id, causes=causes, **self.figures)


class Cause(NamedTuple):
    what: str
    number: int | None
    """Of withdrawn rows, or of changed cells."""
    why: str


Joinable = TypeVar("Joinable", Withdrawal, ChangedCells)


def merged(parts: Iterable[Joinable]) -> list[Joinable]:
    """One entry for each subject, the largest first."""
    by_subject: dict[object, Joinable] = {}
    for part in parts:
        earlier = by_subject.get(part.subject)
        by_subject[part.subject] = earlier.joined(part) if earlier else part

    def size(part: Joinable) -> int:
        return part.rows if isinstance(part, Withdrawal) else part.cells

    return sorted(by_subject.values(), key=lambda part: (-size(part), str(part)))


class PublicationRecord(NamedTuple):
    """What one publish or erasure did to the published table. A run with nothing new adds none."""

    published_at: datetime
    """When it was committed."""
    run_id: str
    """The Dagster run."""
    added: int
    """The number of rows added."""
    withdrawn: int
    """The number of rows withdrawn."""
    changed: int
    """The number of rows in which a cell changed."""
    causes: str
    """JSON with the `withdrawals`, `changes` and `columns` of `dq plan --json`. It quotes no
    cell."""

    @property
    def publication(self) -> Publication:
        figures = {"added": self.added, "withdrawn": self.withdrawn, "changed": self.changed}
        return Publication.model_validate(figures | json.loads(self.causes))


PUBLICATIONS = Ledger("dq_publications", PublicationRecord, UserText())


def latest_publications(store: Store, most: int) -> list[PublicationRecord]:
    """The latest that changed anything, newest first."""
    query = store.query(PUBLICATIONS).where(
        sql("added + withdrawn + changed > 0 OR STRPOS(causes, '\"change\"') > 0")
    )
    return store.read(PUBLICATIONS, query.order_by(column("published_at").desc()).limit(most))
