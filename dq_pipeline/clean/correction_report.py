"""Corrections that need another look."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from dq_pipeline.clean.corrections import Correction, Corrections
from dq_pipeline.clean.layout import Field
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.sources.base import Raw
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText, utc_now
from dq_pipeline.warehouse.sql import Sql, as_text, sql


class FirstSight(NamedTuple):
    """What the source held when a correction first found its rows."""

    correction: str
    source_values: str
    seen_at: datetime


FIRST_SIGHTS = Ledger("dq_corrected_cells", FirstSight, UserText(cell_lists=["source_values"]))


def correction_problems(
    changes: Changeset,
    corrections: Corrections,
    fields: Sequence[Field],
    raw: Raw,
    clean: Sql,
) -> list[tuple[str, str]]:
    store, file = changes.store, corrections.file
    before = {one.correction: json.loads(one.source_values) for one in store.read(FIRST_SIGHTS)}
    sights: list[FirstSight] = []
    problems: list[tuple[int, str]] = []
    for field in fields:
        entries = {one.line: one for one in corrections.entries if one.column_name == field.name}
        cells = _source_cells(changes, corrections, field, raw, clean) if entries else {}
        for line, entry in entries.items():
            # Editing an entry, if only its reason, makes it a new one.
            identity = fingerprint(entry._replace(line=0))
            if line in cells and identity not in before:
                sights.append(FirstSight(identity, json.dumps(cells[line]), utc_now()))
            found = _problems(entry, field, cells.get(line), before.get(identity))
            problems += [(line, problem) for problem in found]
    store.append(FIRST_SIGHTS, sights)
    in_order = [*corrections.problems, *sorted(set(problems))]
    return [(f"{file}:{line}", f"{file}:{line}: {problem}.") for line, problem in in_order]


def _source_cells(
    changes: Changeset, corrections: Corrections, field: Field, raw: Raw, clean: Sql
) -> dict[int, list[str | None]]:
    original = field.original(raw, "r")
    matched = sql(
        """SELECT DISTINCT c.line, $cell AS cell FROM $entries AS c
        JOIN $clean AS t ON $same_key JOIN $raw AS r ON r._row = t._row""",
        cell=as_text(original, field.type) if field.native else original,
        entries=corrections.of(changes, field),
        clean=clean,
        same_key=corrections.matches("t", "c"),
        raw=raw.rows.only(["_row", *field.headers]).source,
    )
    cells: dict[int, list[str | None]] = defaultdict(list)
    for line, cell in sorted(changes.store.warehouse.rows(matched), key=repr):
        cells[line].append(cell)
    return cells


def _problems(
    entry: Correction, field: Field, now: list[str | None] | None, then: list[str | None] | None
) -> Iterator[str]:
    if now is None:
        yield f"no row has the key {', '.join(entry.key)}"
    elif then and (changed := [cell for cell in now if cell not in then]):
        yield (
            f"{field.name} was {_shown(then[0])} in the source when this was written, and is now "
            f"{_shown(changed[0])}. Delete the entry, or edit its reason to keep it"
        )
    reference = field.reader.reference if field.reader and field.rules.values else None
    if reference and entry.value is not None and reference.match(entry.value) is None:
        yield f"'{entry.value}' is not an allowed value of {field.name}"


def _shown(cell: str | None) -> str:
    return "empty" if cell is None else f"'{cell[:80]}'"
