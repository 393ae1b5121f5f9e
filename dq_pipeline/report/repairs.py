"""What was changed in the published table, by what, and how sure that is."""

from collections import defaultdict
from typing import NamedTuple

from dq_pipeline.checks.evaluate import shown_cell
from dq_pipeline.checks.limits import percent
from dq_pipeline.clean.cells import CHANGES
from dq_pipeline.config.names import find_name
from dq_pipeline.fill.grade import Grade, grades
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.publish.final import MODEL_SOURCE
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, sql

_METHODS = {
    "source": "Tidied by the pipeline's rules, or emptied as missing or unreadable",
    "correction": "Set by the corrections file",
    "review": "Decided by a person in review",
    "matched": "Matched to an allowed value by its spelling",
    "computed": "Computed by a formula",
    "dependency": "Made to agree with related rows",
    "lookup": "Looked up in a reference table",
    "copy": "Copied from another column",
    "default": "Given a default value",
    "ai_computed": "Computed by a formula from a model's value",
    "ai_mapped": "Respelt by a model, and accepted by a second",
    "ai_fill": "Filled in by a model, and accepted by a second",
}
_EXAMPLES_SHOWN, _CELL_LENGTH = 3, 60
_COMMONEST = """SELECT column_name, source, total, $before, $after FROM (
      SELECT column_name, source, $before, $after,
        SUM(n) OVER (PARTITION BY column_name, source) AS total,
        ROW_NUMBER() OVER (PARTITION BY column_name, source ORDER BY n DESC, $before, $after) AS nth
      FROM (
        SELECT column_name, source, $before, $after, COUNT(*) AS n FROM $changes AS c
        GROUP BY 1, 2, 3, 4
      ) AS pairs
    ) AS ranked WHERE nth <= $shown ORDER BY total DESC, column_name, source, nth"""


class RepairSummary(NamedTuple):
    """The cells of one column that one method changed."""

    column: str
    method: str
    cells: int
    certainty: str
    examples: list[tuple[str | None, str | None]]
    """The commonest values before and after. A sensitive column has none."""


def repairs(store: Store, sensitive: list[str]) -> list[RepairSummary]:
    """List the repairs, starting with the one that changed the most cells."""
    if not store.has(CHANGES.name):
        return []
    names = {name: column(name) for name in ("before", "after")}
    query = sql(_COMMONEST, changes=store.table(CHANGES.name), shown=_EXAMPLES_SHOWN, **names)
    examples: dict[tuple[str, str, int], list[tuple[str | None, str | None]]] = defaultdict(list)
    for name, source, cells, before, after in store.warehouse.rows(query):
        pair = shown_cell(before, _CELL_LENGTH), shown_cell(after, _CELL_LENGTH)
        examples[name, source, int(cells)] += [] if find_name(name, sensitive) else [pair]
    graded = {
        (grade.column, source): grade
        for grade in (grades(store) if FillsBuild.last(store) else ())
        for source in ([grade.source] if grade.source else MODEL_SOURCE.values())
    }
    sure = {(name, by): certainty(by, graded.get((name, by))) for name, by, _ in examples}
    return [
        RepairSummary(name, _METHODS.get(source, source), cells, sure[name, source], pairs)
        for (name, source, cells), pairs in examples.items()
    ]


def certainty(source: str, grade: Grade | None) -> str:
    if source in ("correction", "review"):
        return "A person chose these values."
    if source == "source":
        return "They follow fixed rules. Nobody has checked a sample."
    if grade and grade.outcome.min_precision and grade.outcome.threshold is not None:
        withheld = (f"Later fills are withheld, as {doubt}." for doubt in grade.outcome.drift)
        return " ".join(["Certified by an audit.", grade.how_sure(), *withheld])
    if not grade or grade.precision is None:
        return "Nobody has checked how many are right."
    sample = f"People checked a random sample of {grade.labels:,}"
    measured = f"{sample}: {percent(grade.precision)} of the changes in it were right"
    if grade.lower_bound is None:
        return f"{measured}, which is not yet proof."
    return f"{measured}. {grade.how_sure()}"
