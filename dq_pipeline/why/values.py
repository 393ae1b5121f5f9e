"""Naming the values that are new, gone or moved, and those that look like a respelling."""

from collections.abc import Iterable, Mapping

from dq_pipeline.checks.evaluate import shown_cell
from dq_pipeline.checks.limits import percent
from dq_pipeline.checks.queries import rows_where
from dq_pipeline.checks.scope import Scope
from dq_pipeline.checks.value_rules import AcceptedValues
from dq_pipeline.config.libraries import rapidfuzz
from dq_pipeline.config.names import fold
from dq_pipeline.warehouse.sql import Sql, all_of, sql

_NAMED, _ALIKE, _LEAST_MOVE = 3, 80, 0.01


def unlisted_values(
    check: AcceptedValues, scope: Scope, only: Sql | None, file: str | None = None
) -> str:
    name = scope.relation.name_of(check.subject or "")
    failing = all_of([scope.within(check.broken(scope)), *filter(None, [only])])
    query = sql(
        """SELECT $text, COUNT(*) FROM $rows AS t WHERE $text IS NOT NULL
        GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT $n""",
        text=scope.text(),
        rows=rows_where(scope.scanned, failing, [name]),
        n=_NAMED,
    )
    listed = check.values or scope.context.references[check.subject or ""].values
    said = [
        f"{_quoted(value)} ({rows:,}{_perhaps(value, listed)})"
        for value, rows in scope.context.store.warehouse.rows(query)
    ]
    return f"Commonest{f' in {file}' if file else ''}: {', '.join(said)}" if said else ""


def moved_values(shares: Mapping[str, tuple[float, float]]) -> str:
    """`shares` has each quoted category's share of the rows, now and before."""
    moves = {label: now - before for label, (now, before) in shares.items() if label[0] in "'\""}
    most = sorted((v for v in moves if abs(moves[v]) >= _LEAST_MOVE), key=lambda v: -abs(moves[v]))
    new, gone = ([label for label in most if not shares[label][side]] for side in (1, 0))
    fallen = {label[1:-1]: moves[label] for label in most if moves[label] < 0}

    def arrival(label: str) -> str:
        # A translation or an abbreviation looks like nothing, but takes over the same share.
        taken = (v for v in gone if abs(moves[v] + moves[label]) <= moves[label] / 5)
        meant = _perhaps(label[1:-1], fallen) or next((f", perhaps {v}" for v in taken), "")
        return f"{label} ({percent(shares[label][0])}{meant})"

    parts = {
        "New": map(arrival, new[:_NAMED]),
        "Gone": (f"{label} (was {percent(shares[label][1])})" for label in gone[:_NAMED]),
        "Moved most": [
            f"{label} ({percent(shares[label][1])} to {percent(shares[label][0])})"
            for label in most
            if all(shares[label])
        ][:_NAMED],
    }
    said = ((title, ", ".join(items)) for title, items in parts.items())
    return ". ".join(f"{title}: {items}" for title, items in said if items)


def _perhaps(value: str, others: Iterable[str]) -> str:
    match = rapidfuzz.process.extractOne(
        value, list(others), scorer=rapidfuzz.fuzz.WRatio, processor=fold, score_cutoff=_ALIKE
    )
    return f", perhaps {_quoted(match[0])}" if match else ""


def _quoted(value: str) -> str:
    return repr(shown_cell(value, 60))
