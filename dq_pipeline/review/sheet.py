"""Reviewing through a spreadsheet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO

from dq_pipeline.clean.decisions import CELL, Decision
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name, fold
from dq_pipeline.project.project import Project
from dq_pipeline.review.decided_file import is_of_decisions, read_decisions
from dq_pipeline.review.items import LEADING_COLUMNS, Item, Refused, Row, subject_id
from dq_pipeline.review.rules import Conflict, History
from dq_pipeline.review.service import ReviewService, open_reviews
from dq_pipeline.sources.formats.delimited import as_inert, write_csv
from dq_pipeline.sources.formats.reading import read_records
from dq_pipeline.sources.formats.sheet import ReadOptions

_SHOWN = ("pipeline", "column", "kind", "rows", "within", "text", "proposal")
_OPINION = ("verdict", "judge_score", "judge_reason")
_CONTEXT = ("example_rows", "nearest_values")
_ANSWER = ("decision", "value", "item")
PROBLEMS_SHOWN = 20
Cells = Sequence[str | None]


@dataclass
class SheetResult:
    stored: int = 0
    outdated: int = 0
    conflicts: list[str] = field(default_factory=list)


def write_sheet(
    stream: IO[str], reviews: ReviewService, items: Sequence[Item], *, audit: bool
) -> None:
    """After an undo, an item's id ends in the count of undos, so an old sheet is recognised."""
    decided = (reviews.store.decided_subjects(name) for name in {item.pipeline for item in items})
    histories = reviews.store.histories(subject for subjects in decided for subject in subjects)

    def cells(item: Item) -> list[object]:
        column = reviews.store.column(item.pipeline, item.column_name)
        within = "" if item.kind == CELL else item.within_value
        shown = item.pipeline, item.column_name, item.kind, item.row_count, within
        reason = " ".join(filter(None, [item.judge_reason, column.hint(item)]))
        opinion = () if audit else (item.verdict, item.judge_score, reason)
        context = " // ".join(map(_described, item.rows)), " · ".join(column.choices(item))
        history = histories.get(subject_id(item.pipeline, item.subject))
        item_id = f"{item.item_id}-{history.undos}" if history and history.undos else item.item_id
        return [*shown, item.input_text, item.value, *opinion, "", "", item_id, *context]

    stream.write("\ufeff")  # Without it, Excel reads UTF-8 as the local code page.
    header = [*_SHOWN, *(() if audit else _OPINION), *_ANSWER, *_CONTEXT]
    write_csv(stream, header, map(cells, items))


def _described(row: Row) -> str:
    """A row on one line, because line breaks would upset the detection of the delimiter."""
    cells = " · ".join(
        f"{name}: {text[:200]}" for name, text in islice(row.cells.items(), LEADING_COLUMNS) if text
    )
    return " ".join(cells.split())


def import_sheet(project: Project, path: Path, options: ReadOptions, by: str) -> SheetResult:
    """Store every answer in the file, or none."""
    header, records = read_records(path, options)
    rows = dict(_as_numbered_in_a_spreadsheet(records))
    if is_of_decisions(header):
        return _import_decided(project, path, header, rows)
    places = []
    for name in _ANSWER:
        if (found := find_name(name, header)) is None:
            raise DqError(f"{path} has no column '{name}'. Start from `dq review export`.")
        places.append(header.index(found))
    imported, problems = SheetResult(), []
    with open_reviews(project, write=True) as reviews:
        for line, cells in rows.items():
            decision, value, item_id = ((cells[at] or "").strip() for at in places)
            if not decision and not value:
                continue
            try:
                action = _action(decision, value)
                item, answer, card = reviews.read_answer(item_id, action, _as_typed(value), by)
            except Refused as refusal:
                problems.append(f"{path}:{line}: {refusal}")
                continue
            if _is_outdated(item_id, answer, reviews.history(item.pipeline, item)):
                imported.outdated += 1
            elif isinstance(outcome := reviews.post(item, answer, card), Conflict):
                imported.conflicts.append(f"{path}:{line}: {outcome.describe()}")
            else:
                imported.stored += bool(outcome)
        if problems:
            summary = f"Nothing was imported. Lines to fix: {len(problems):,}."
            raise DqError("\n".join([summary, *problems[:PROBLEMS_SHOWN]]))
    return imported


def _as_numbered_in_a_spreadsheet(records: Mapping[int, Cells]) -> Iterator[tuple[int, Cells]]:
    """A cell with line breaks takes several lines of a CSV file, and one row of a spreadsheet."""
    surplus, last_line, breaks = 0, 0, 0
    for line, cells in records.items():
        surplus += min(breaks, line - last_line - 1)
        last_line, breaks = line, sum((cell or "").count("\n") for cell in cells)
        yield line - surplus, cells


def _import_decided(
    project: Project, path: Path, header: Sequence[str], rows: Mapping[int, Cells]
) -> SheetResult:
    imported, decisions = SheetResult(), list(read_decisions(path, header, rows, project.names))
    with open_reviews(project, write=True) as reviews:
        for line, pipeline, decision in decisions:
            if isinstance(outcome := reviews.take_in(pipeline, decision), Conflict):
                imported.conflicts.append(f"{path}:{line}: {outcome.describe()}")
            else:
                imported.stored += bool(outcome)
    return imported


def _is_outdated(item_id: str, answer: Decision, history: History) -> bool:
    """Whether the sheet repeats an answer that was undone or overruled after it was written."""
    is_new_sheet = (item_id.split("-")[3:] or ["0"]) == [str(history.undos)]
    return history.has_dropped(answer) and bool(history.current or not is_new_sheet)


def _action(decision: str, value: str) -> str:
    action = fold(decision).replace("cannot be told", "unknown") or "correct"
    if value and action in ("accept", "empty", "unknown"):
        raise Refused(f"'{decision}' takes no value. Empty one of the two cells.")
    if not value and action == "correct":
        raise Refused("'correct' needs the right value, in the column `value`.")
    return action


def _as_typed(value: str) -> str:
    """A value copied from another cell may carry the apostrophe that kept it text."""
    return value[1:] if as_inert(value[1:]) == value else value
