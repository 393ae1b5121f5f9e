"""The page of tables: those that hold a pipeline's rows, and the ledgers that users read."""

from collections.abc import Iterator
from typing import Any

from dq_pipeline.checks.history import HISTORY
from dq_pipeline.clean.cells import CHANGES
from dq_pipeline.clean.decisions import DECISIONS
from dq_pipeline.config.docstrings import field_docstrings
from dq_pipeline.models.proposals import AI_FILLS, REVIEW_QUEUE
from dq_pipeline.placeholders.stage import PLACEHOLDERS
from dq_pipeline.publish.publications import PUBLICATIONS
from dq_pipeline.reference.markdown import prose, table
from dq_pipeline.sources.deliveries import LOADS
from dq_pipeline.state.ledger import Ledger

LEDGERS: list[Ledger[Any]] = [
    *(HISTORY, CHANGES, LOADS, PUBLICATIONS),
    *(AI_FILLS, REVIEW_QUEUE, DECISIONS, PLACEHOLDERS),
]

# These tables take their columns from each pipeline, so no class declares them.
ROW_TABLES = {
    "raw_<name>": """Every loaded row, as text. It is only appended to, except by erasure and
        `keep_superseded`. A source table has none.""",
    "<name>": """The clean table, after types, aliases, corrections, decisions, dedupe and repairs.
        It never holds a model's value.""",
    "judged_<name>": "The published table.",
    "quarantine": "The rows that are kept out of the published table, alone or with a delivery.",
    "duplicates": "The rows that `dedupe` dropped.",
}
ADDED_COLUMNS = {
    "_row": "The row's id, which follows it through every table.",
    "_file": "The file that the row came from.",
    "_line": """The line on which it starts, its row in a sheet, or its number in a Parquet
        file.""",
    "_load": "Its delivery: the `load_id` in `loads`.",
    "_loaded_at": "When its file arrived.",
    "_unparsed": "The text of a line that does not fit the header.",
    "_faults": "In the clean table: marks the cells that could not be read as their type.",
    "_reasons": "In `quarantine`: the names of the checks that the row breaks, as a JSON list.",
    "_kept_row": "In `duplicates`: the `_row` of the row that was kept instead.",
    "_kept_file": "That row's file.",
    "_kept_line": "That row's line.",
    "<column>_source": """[What gave the cell its value](../publishing.md#provenance), for a column
        with `values`, `fill`, `compute`, `repair`, corrections or mended cells.""",
    "<column>_typed": "With `standardize`: the text as it was typed, if it matched no value.",
    "<column>_model": "For a model's value: the filler.",
    "<column>_prompt_hash": "The fingerprint of that filler's prompt.",
    "<column>_judge_score": "The judge's score for the value.",
}


def tables_page() -> Iterator[str]:
    yield "# Tables"
    yield (
        "The tables in a pipeline's schema. A pipeline gets only those that it has a use for. "
        "Other `dq_*` tables hold stored answers, verdicts, embeddings and working state."
    )
    yield "## Tables of rows"
    yield table(("table", "holds"), ROW_TABLES.items())
    yield "Beside the source's columns, they may have these:"
    yield table(("column", "meaning"), ADDED_COLUMNS.items())
    for ledger in LEDGERS:
        meanings = field_docstrings(ledger.record)
        yield f"## `{ledger.name}`"
        yield prose(ledger.record.__doc__)
        rows = ((name, kind, meanings.get(name, "")) for name, kind in ledger.columns.items())
        yield table(("column", "type", "meaning"), rows)
