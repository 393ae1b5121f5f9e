"""Unlisted spellings that too many rows share for them to be slips of the hand."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import median_low
from typing import NamedTuple

from dq_pipeline.clean.layout import Field, prepared_rows
from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.libraries import rapidfuzz
from dq_pipeline.config.names import fold
from dq_pipeline.sources.base import Source
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.warehouse.sql import column, sql

CommonSpellings = Mapping[str, Sequence[str]]
"""By column, the common spellings, folded."""
MOST_EDITS = 3
_LEAST_ROWS = 10
_FAR_MORE = 5
_MANY_SPELLINGS = 20


class _Count(NamedTuple):
    column_name: str
    folded: str
    row_count: int


_COUNTS = Ledger("dq_spelling_counts", _Count, UserText(folded_cells=["folded"]))


@dataclass(frozen=True)
class SpellingCounts:
    """Row counts of standardized columns' spellings, stored so that a patch counts only changes."""

    references: Mapping[str, Reference]
    rows: Mapping[str, Counter[str]]

    @classmethod
    def of(cls, source: Source, fields: Sequence[Field], since: int | None) -> "SpellingCounts":
        """`since` is the source's position when the counts were stored, or None to count anew."""
        counted = {
            field.name: (field, field.reader.reference)
            for field in fields
            if field.rules.standardize and field.reader and field.reader.reference
        }
        rows = {name: Counter[str]() for name in counted}
        sides: list[tuple[int, Sequence[str] | None]] = [(1, None)]
        if counted and since is not None:
            for name, folded, count in source.store.read(_COUNTS):
                rows[name][folded] = count
            added, removed = source.since(since)
            sides = [(sign, slices) for sign, slices in ((1, added), (-1, removed)) if slices]
        for (field, _), (sign, slices) in product(counted.values(), sides):
            query = sql(
                "SELECT $text, COUNT(*) FROM $rows AS t WHERE $text IS NOT NULL GROUP BY 1",
                text=column(field.name),
                rows=prepared_rows(source.raw(slices), [field]).source,
            )
            for batch in source.store.warehouse.batches(query):
                for text, count in batch:
                    rows[field.name][fold(text)] += sign * count
        references = {name: reference for name, (_, reference) in counted.items()}
        return cls(references, {name: +counts for name, counts in rows.items()})  # + drops zeros.

    @cached_property
    def common(self) -> CommonSpellings:
        found = {
            name: _common(self.rows[name], reference) for name, reference in self.references.items()
        }
        return {name: texts for name, texts in found.items() if texts}

    def keep(self, changes: Changeset) -> None:
        if self.rows:
            counts = ((name, text, n) for name in self.rows for text, n in self.rows[name].items())
            changes.replace_rows(_COUNTS.name, _COUNTS.columns, counts)


def _common(rows: Counter[str], reference: Reference) -> list[str]:
    listed = dict.fromkeys(map(fold, (*reference.values, *reference.aliases)))
    unlisted = {text: count for text, count in rows.items() if text not in listed}
    # In a large table, every slip has been made many times.
    usual = median_low(unlisted.values()) if len(unlisted) >= _MANY_SPELLINGS else 1
    common = []
    for text, count in sorted(unlisted.items()):
        if count >= max(_LEAST_ROWS, _FAR_MORE * usual):
            near = rapidfuzz.process.extractOne(
                text, listed.keys(), scorer=rapidfuzz.distance.OSA.distance, score_cutoff=MOST_EDITS
            )
            if near and 2 * count >= rows[near[0]]:
                common.append(text)
    return common
