"""What people decided, and how it enters the clean table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from dq_pipeline.clean.cells import CellChange, Join
from dq_pipeline.clean.mends import Mend
from dq_pipeline.clean.open_cells import REPAIR, RepairTarget
from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.names import name_key
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Relation, Sql, column, has_key_in, select, sql

CELL = "cell"
"""The kind of a decision on one row's cell. Its `input_text` is the row's name, and its
`within_value` the text that the source has in the cell."""

PLACEHOLDER, ORDINARY = "placeholder", "ordinary"
"""The answers for a suspected placeholder. The first is also the kind of that decision."""


class Decision(NamedTuple):
    """A person's answer. The last decision on a subject is the current one.

    The table is only appended to, except by erasure.
    """

    decided_at: datetime
    """When it was given."""
    decision_id: str
    """Identifies it on every target."""
    decided_by: str
    """Who gave it."""
    column_name: str
    """The column that it is about."""
    kind: str
    """What was asked about: a `blank`, a `spelling`, a `placeholder`, a `repair`, a `lookup`, or
    one row's `cell`."""
    input_text: str
    """The text that was asked about or, for a `cell`, the name of its row."""
    within_value: str
    """The row's group under `values.within` or, for a `cell`, its text in the source."""
    action: str
    """`accept`, `correct`, `empty`, `unknown` (cannot be told) or `undo`."""
    value: str | None
    """The value that was chosen."""
    origin: str
    """The tab on which it was given: `queue`, `audit` or `quarantine`."""
    reason: str | None = None
    """The reason given for a mended cell."""

    @property
    def subject(self) -> tuple[str, str, str, str]:
        return self.column_name, self.kind, self.input_text, self.within_value

    def is_about(self, column_name: str, kind: str) -> bool:
        return (self.column_name, self.kind) == (column_name, kind)

    @property
    def story(self) -> str:
        return f"{self.action} by {self.decided_by} at {self.decided_at:%Y-%m-%d %H:%M:%S} UTC"


DECISIONS = Ledger(
    "decisions",
    Decision,
    UserText(
        cells=["input_text"],
        kept_where="origin = 'audit'",
        pseudonyms=["input_text", "within_value", "value"],
        messages=["reason"],
    ),
    irreplaceable=True,
)
IN_FORCE = Ledger(
    "dq_decisions_in_force",
    Decision,
    UserText(cells=["input_text", "within_value", "value"], messages=["reason"]),
)


def import_decisions(store: Store, decisions: Iterable[Decision]) -> int:
    """Store the new decisions and return their number. Importing one twice is harmless."""
    stored = {decision.decision_id for decision in store.read(DECISIONS)}
    new = [decision for decision in decisions if decision.decision_id not in stored]
    store.append(DECISIONS, new)
    return len(new)


def all_decisions(store: Store) -> list[Decision]:
    """Every decision, oldest first, under its column's present name."""
    return [
        decision._replace(
            column_name=store.column_names.get(name_key(decision.column_name), decision.column_name)
        )
        for decision in sorted(store.read(DECISIONS))
    ]


def current_decisions(store: Store) -> list[Decision]:
    return current_among(all_decisions(store))


def current_among(history: Iterable[Decision]) -> list[Decision]:
    last = {decision.subject: decision for decision in history}
    return [decision for decision in last.values() if decision.action != "undo"]


def mended_cells(store: Store, references: Mapping[str, Reference]) -> dict[str, Mend]:
    """The mends, by decision id. A decision is ignored while its value is not allowed."""
    mends = {}
    for decision in current_decisions(store):
        if decision.kind != CELL or decision.action == "unknown":
            continue
        name, value = decision.column_name, decision.value
        allowed = references[name].values if name in references else ()
        if value is None or not allowed or value in allowed:
            why = f"{decision.story}: {decision.reason}" if decision.reason else decision.story
            mend = Mend(name, decision.input_text, decision.within_value, value, why)
            mends[decision.decision_id] = mend
    return mends


def decisions_in_force(store: Store, references: Mapping[str, Reference]) -> list[Decision]:
    """The decisions on texts of these columns. One stops applying when its value is not allowed."""
    current = sorted(current_decisions(store)) if references else []
    by_subject = {one.subject: one for decision in current for one in _for_each_side(decision)}
    return [
        decision
        for decision in by_subject.values()
        if decision.column_name in references
        and decision.kind not in (PLACEHOLDER, CELL)
        and (
            decision.value is None
            or not references[decision.column_name].values
            or decision.value in references[decision.column_name].allowed(decision.within_value)
        )
    ]


def _for_each_side(decision: Decision) -> list[Decision]:
    """A tie is one question, whose text has a line for each tied value."""
    line = f"\n{decision.column_name}: "
    keys, *values = decision.input_text.split(line)
    if decision.kind != REPAIR or len(values) < 2:
        return [decision]
    return [decision._replace(input_text=keys + line + value) for value in values]


@dataclass(frozen=True)
class Decided:
    """The decisions in force, as the steps of cleaning join them to rows."""

    in_force: Sequence[Decision]
    filled: Sequence[RepairTarget]

    def join(self, changes: Changeset, name: str, kind: str, text: Sql, alias: str) -> Join | None:
        """Join rows to a column's decisions of one kind by input text. None if there are none."""
        if not any(decision.is_about(name, kind) for decision in self.in_force):
            return None
        decisions = Relation("", changes.after(IN_FORCE.name), IN_FORCE.columns).where(
            sql("column_name = $name AND kind = $kind", name=name, kind=kind)
        )
        return Join(decisions.source, alias, sql("$a = $b", a=column("input_text", alias), b=text))

    def on_blanks(self, changes: Changeset, rows: Relation) -> Iterator[CellChange]:
        for at, target in enumerate(target for target in self.filled if target.kind == "blank"):
            alias, within = f"d{at}", target.within_value(rows, "t")
            text = target.input_text(rows, "t")
            if join := self.join(changes, target.name, "blank", text, alias):
                on = sql("$a AND $b = $c", a=join.on, b=column("within_value", alias), c=within)
                yield decided_cells(target, rows, join._replace(on=on))


def decided_cells(target: RepairTarget, rows: Relation, join: Join) -> CellChange:
    """Fill blanks from decisions. An `unknown` blank stays empty and is not asked about again."""
    value, own = column("value", join.alias), column(target.name, "t")
    when = "$decided IS NOT NULL AND ($value IS NOT NULL OR $own IS NULL)"
    return CellChange(
        target.name,
        when=target.where_filled(
            sql(when, decided=column("decision_id", join.alias), value=value, own=own), rows
        ),
        after=target.typed(value, rows.columns[target.name]),
        source="review",
        evidence=story_of(join.alias),
        joins=[join],
    )


def story_of(alias: str) -> Sql:
    """`Decision.story` in SQL, for the decision that is joined under `alias`."""
    return sql(
        """$action || ' by ' || $decided_by || ' at '
        || SUBSTRING(dq_timestamp_text($decided_at), 1, 19) || ' UTC'""",
        **{name: column(name, alias) for name in Decision._fields},
    )


def rows_with_text(
    changes: Changeset, work_table: str, rows: Relation, text: Sql, texts: Collection[str]
) -> Sql:
    """Select the `_row` of the rows whose `text` is among `texts`."""
    listed = changes.upload(work_table, {"input_text": "text"}, [(text,) for text in sorted(texts)])
    inputs = select({"_row": column("_row"), "input_text": text}, rows.source)
    return select({"_row": column("_row")}, inputs).where(has_key_in(["input_text"], "t", listed))
