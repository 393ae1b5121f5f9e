"""The stored sample of known rows that a column's models learn from. It outlasts rebuilds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dq_pipeline.audit.draws import audit_labels, current_audits
from dq_pipeline.clean.decisions import DECISIONS, decisions_in_force
from dq_pipeline.clean.open_cells import RepairTarget
from dq_pipeline.clean.record import Journal
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.models.base import KnownRow
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Patch
from dq_pipeline.warehouse.sql import Relation, column, has_key_in, is_in, literal, select, sql

_GROWTH = 1.2
_IS_DECISION = "input_text IS NOT NULL AND row_count = 0"


class TrainingRow(NamedTuple):
    """One stored row of a column's sample.

    Place 0 holds the `SampleHeader`. A row without a text is a value that the column may take.
    A row with a text and a `row_count` of 0 is a person's decision.
    """

    column_name: str
    place: int
    input_text: str | None
    value: str
    row_count: int
    within_value: str


class SampleHeader(NamedTuple):
    settings: str
    """The fingerprint of how a row's text and value are read."""
    known: int
    """How many known rows the table had."""
    digest: str
    """Empty for a column's first sample, so that certificates older than stored samples hold."""


class Retrained(NamedTuple):
    """What `dq retrain` did to one column's sample."""

    column: str
    known: int
    decided: int
    has_changed: bool
    was_under_audit: bool


TRAINING_ROWS = Ledger(
    "dq_training_rows",
    TrainingRow,
    UserText(
        cells=["input_text", "value"],
        kept_where="TRUE",
        pseudonyms=["input_text", "within_value", "value"],
    ),
)


@dataclass
class Training:
    """Reads the stored samples of the `learners`, and draws them again when they are stale."""

    store: Store
    clean: Relation
    learners: Sequence[RepairTarget]

    @cached_property
    def headers(self) -> dict[str, SampleHeader]:
        rows = self.store.read(
            TRAINING_ROWS, self.store.query(TRAINING_ROWS).where(sql("place = 0"))
        )
        return {r.column_name: SampleHeader(r.value, r.row_count, r.within_value) for r in rows}

    def decided_rows(self, target: RepairTarget) -> list[KnownRow]:
        """What people answered in the queue. An audit's labels never teach a model."""
        return sorted(
            KnownRow(decision.input_text, decision.value, 0, decision.within_value)
            for decision in decisions_in_force(self.store, {target.name: target.reference})
            if decision.value is not None and (decision.kind, decision.origin) == ("blank", "queue")
        )

    def known_values(self, name: str) -> list[str]:
        return [row.value for row in _read(self.store, name, "input_text IS NULL")]

    def digest(self, name: str) -> str:
        """The digest of a column's sample; empty if no model learns the column."""
        learns = any(target.name == name for target in self.learners)
        return self.headers[name].digest if learns else ""

    def redraw_stale(self, known: Mapping[str, int], journal: Journal | None) -> None:
        """`known` counts each column's known rows."""
        if stale := [
            target
            for target in self.learners
            if self._is_stale(target, known[target.name], journal)
        ]:
            self._draw(stale, known)

    def retrain(
        self, targets: Sequence[RepairTarget], known: Mapping[str, int], kept: Collection[str]
    ) -> list[Retrained]:
        """Draw every sample again, and report on each of `targets`. The `kept` had kept fills."""
        before = {
            target.name: self.digest(target.name)
            for target in targets
            if target.name in self.headers
        }
        self.store.state.remember(retrained=self.store.run_id)
        if self.learners:
            self._draw(self.learners, known)
        return [
            Retrained(
                column=target.name,
                known=known[target.name],
                decided=len(self.decided_rows(target)),
                has_changed=target.name in kept
                or before.get(target.name) != self.digest(target.name),
                was_under_audit=self._is_under_audit(target)
                or bool(
                    target.name in kept and target.rules.fill and target.rules.fill.min_precision
                ),
            )
            for target in targets
        ]

    def _is_stale(self, target: RepairTarget, known: int, journal: Journal | None) -> bool:
        header = self.headers.get(target.name)
        if header is None or header.settings != _settings(target):
            return True
        if self._is_under_audit(target):
            return False
        is_outgrown = known > header.known and known >= header.known * _GROWTH
        if is_outgrown or self._has_lost_a_decision(target):
            return True
        if journal is None:
            return self._has_lost_a_row(target)
        return journal.has_removals and self._has_lost_a_row(target, journal.removed())

    def _is_under_audit(self, target: RepairTarget) -> bool:
        """Whether a new sample would void labels that count towards `min_precision`."""
        audits, labels = current_audits(self.store).get(target.name, ()), audit_labels(self.store)
        min_precision = target.rules.fill and target.rules.fill.min_precision
        return bool(min_precision and any(audit.is_begun(labels) for audit in audits))

    def _has_lost_a_decision(self, target: RepairTarget) -> bool:
        if not self.store.read(DECISIONS):
            return False
        taught = map(_known, _read(self.store, target.name, _IS_DECISION))
        return not set(taught) <= set(self.decided_rows(target))

    def _has_lost_a_row(self, target: RepairTarget, removed: Relation | None = None) -> bool:
        """Whether a sampled row has left the table. If given, only `removed` rows are checked."""
        sample = self.store.relation(TRAINING_ROWS.name, TRAINING_ROWS.columns)
        sample = sample.where(sql("column_name = $name AND place > 0", name=target.name))
        decided = select({"value": column("value")}, sample.where(sql(_IS_DECISION)).source)
        pairs = sample.where(sql("row_count > 0"))
        parts = [(["input_text", "value", "within_value"], pairs)]
        if not target.reference.values:
            values = sample.where(sql("input_text IS NULL"))
            parts.append((["value"], values.where(has_key_in(["value"], "t", decided).not_())))
        for keys, rows in parts:
            if removed:
                rows = rows.where(has_key_in(keys, "t", target.known_pairs(removed)))
                if not self.store.warehouse.count(rows.source):
                    continue
            lost = rows.where(has_key_in(keys, "t", target.known_pairs(self.clean)).not_())
            if self.store.warehouse.count(lost.source):
                return True
        return False

    def _draw(self, targets: Sequence[RepairTarget], known: Mapping[str, int]) -> None:
        store, rows = self.store, list[TrainingRow]()
        redrawn = [target.name for target in targets if target.name in self.headers]
        for target in targets:
            sample = target.known_rows(store.warehouse, self.clean)
            decided = self.decided_rows(target)
            sample += decided
            values = []
            if not target.reference.values:
                values = target.known_values(store.warehouse, self.clean)
                values += sorted({row.value for row in decided} - set(values))
            digest = self._next_digest(target.name, sample, values)
            header = SampleHeader(_settings(target), known[target.name], digest)
            entries = [(None, *header), *sample, *((None, value, 0, "") for value in values)]
            rows += (TrainingRow(target.name, at, *entry) for at, entry in enumerate(entries))
            self.headers[target.name] = header
        store.ensure(TRAINING_ROWS)
        with Changeset(store) as changes:
            added = changes.upload(TRAINING_ROWS.name, TRAINING_ROWS.columns, rows)
            names = [(name,) for name in redrawn]
            removed = changes.upload("retrained", {"column_name": "text"}, names) if names else None
            query = Relation("", added, TRAINING_ROWS.columns).query()
            changes.patch(
                TRAINING_ROWS.name, Patch(TRAINING_ROWS.columns, query, removed, ["column_name"])
            )
            with store.warehouse.transaction():
                changes.apply()

    def _next_digest(self, name: str, sample: list[KnownRow], values: list[str]) -> str:
        if name not in self.headers:
            return ""
        stored = [_known(row) for row in _read(self.store, name, "input_text IS NOT NULL")]
        is_same = (sample, values) == (stored, self.known_values(name))
        return self.headers[name].digest if is_same else fingerprint(sample, values)


def known_rows(store: Store, name: str) -> list[KnownRow]:
    rows = _read(store, name, "input_text IS NOT NULL")
    return [_known(row)._replace(rows=row.row_count or 1) for row in rows]


def _read(store: Store, name: str, condition: str) -> list[TrainingRow]:
    own = sql(f"column_name = $name AND place > 0 AND {condition}", name=name)
    query = store.query(TRAINING_ROWS).where(own).order_by(column("place"))
    return store.read(TRAINING_ROWS, query)


def _known(row: TrainingRow) -> KnownRow:
    return KnownRow(row.input_text or "", row.value, row.row_count, row.within_value)


def _settings(target: RepairTarget) -> str:
    inputs = target.sources, target.reference.within, bool(target.reference.values)
    return fingerprint(inputs, target.rules.type, target.timezone)


def outdate_erased_samples(store: Store) -> list[str]:
    """Have the next run redraw the samples that hold an erased text. Returns their columns."""
    if not store.owns(name := TRAINING_ROWS.name):
        return []
    taught = sql(
        "SELECT DISTINCT column_name FROM $rows AS t WHERE place > 0 AND value LIKE $erased",
        rows=store.table(name),
        erased="[erased %",
    )
    if columns := sorted(learnt for (learnt,) in store.warehouse.rows(taught)):
        headers = is_in(column("column_name"), columns).and_(sql("place = 0"))
        store.update(name, {"value": literal("")}, headers)
    return columns
