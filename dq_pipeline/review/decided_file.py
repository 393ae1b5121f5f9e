"""The current decisions as a file, to keep in version control and import on another target."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from dq_pipeline.clean.decisions import Decision
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.review.store import Filter, ReviewStore
from dq_pipeline.sources.formats.delimited import as_inert, write_csv

_FIELDS = {
    "column": "column_name",
    "kind": "kind",
    "text": "input_text",
    "within": "within_value",
    "decision": "action",
    "value": "value",
    "reason": "reason",
    "origin": "origin",
    "decided_by": "decided_by",
    "decided_at": "decided_at",
    "decision_id": "decision_id",
}
_ALLOWED = {
    "kind": ("blank", "spelling", "repair", "lookup", "placeholder", "cell"),
    "action": ("accept", "correct", "empty", "unknown"),
    "origin": ("queue", "audit", "quarantine"),
}
_ALL = 2**62


def write_decided(stream: IO[str], store: ReviewStore, pipeline: str) -> int:
    """One line each, ordered by what was decided, so a new decision changes only its own line."""
    entries = store.decided(Filter(pipeline), 0, _ALL)
    entries.sort(key=lambda entry: (entry.pipeline, entry.decision.subject))
    rows = (
        [entry.pipeline, *(_written(getattr(entry.decision, field)) for field in _FIELDS.values())]
        for entry in entries
    )
    write_csv(stream, ["pipeline", *_FIELDS], rows)
    return len(entries)


def _written(cell: str | datetime | None) -> str:
    """A text that an editor or a spreadsheet would alter is written as a JSON string."""
    if isinstance(cell, datetime):
        return f"{cell.isoformat(timespec='microseconds')}Z"
    text = cell or ""
    is_plain = text.isprintable() and text == text.strip() == as_inert(text) and text[:1] != '"'
    return (
        text
        if is_plain
        else json.dumps(text, ensure_ascii=text != text.strip() or not text.isprintable())
    )


def is_of_decisions(header: Sequence[str]) -> bool:
    return "decision_id" in header


def read_decisions(
    path: Path,
    header: Sequence[str],
    rows: Mapping[int, Sequence[str | None]],
    pipelines: Collection[str],
) -> Iterator[tuple[int, str, Decision]]:
    if lacking := [name for name in ("pipeline", *_FIELDS) if name not in header]:
        raise DqError(
            f"{path} has no column '{lacking[0]}'. Start from `dq review export --decided`."
        )
    for line, cells in rows.items():
        try:
            given = {name: _read(cell or "") for name, cell in zip(header, cells, strict=False)}
            if (pipeline := given["pipeline"]) not in pipelines:
                raise ValueError(
                    f"there is no pipeline '{pipeline}'. {nearest(pipeline, pipelines)}"
                )
            yield line, pipeline, _decision({field: given[name] for name, field in _FIELDS.items()})
        except ValueError as problem:
            raise DqError(f"Nothing was imported. {path}:{line}: {problem}") from None


def _read(cell: str) -> str:
    return str(json.loads(cell)) if cell.startswith('"') else cell


def _decision(given: Mapping[str, str]) -> Decision:
    for field, allowed in _ALLOWED.items():
        if given[field] not in allowed:
            raise ValueError(f"'{given[field]}' is none of {', '.join(allowed)}.")
    if not given["decision_id"] or bool(given["value"]) != (
        given["action"] in ("accept", "correct")
    ):
        raise ValueError("it needs its `decision_id`, and a `value` only to accept or correct.")
    at = datetime.fromisoformat(given["decided_at"])
    at = at.astimezone(UTC).replace(tzinfo=None) if at.tzinfo else at
    decision = Decision._make(given[field] for field in Decision._fields)
    return decision._replace(
        decided_at=at, value=decision.value or None, reason=decision.reason or None
    )
