"""Fills of models that dq no longer has. They stand, while today's models answer for new texts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dq_pipeline.audit.draws import audit_labels
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import Fill
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.fill.cascade import Input
from dq_pipeline.models.base import ModelSettings, Task
from dq_pipeline.models.proposals import AI_FILLS, SUBJECT, Proposal
from dq_pipeline.state.ledger import Ledger, utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    column,
    has_key_in,
    in_query,
    is_in,
    select,
    sql,
)

KEPT_FILLS = Ledger("dq_kept_fills", Proposal, AI_FILLS.user_text)
_TERMS = "kept fills"


@dataclass(frozen=True)
class KeptFills:
    store: Store
    fills: Mapping[str, Fill | None]
    """Each column's `fill` settings."""
    fillers: Sequence[ModelSettings]
    judges: Sequence[ModelSettings]

    @property
    def columns(self) -> list[str]:
        return list(self._stored_terms)

    def begin(self) -> None:
        """Note the terms under which the columns' fills are kept."""
        now = utc_now().isoformat()
        self.store.state.note(_TERMS, {name: [now, self._terms(name, now)] for name in self.fills})

    def drop_lapsed(self, *, everything: bool = False) -> None:
        """Drop a column's fills once its settings, its models or its audit's labels change."""
        standing = {
            name: [since, terms]
            for name, (since, terms) in self._stored_terms.items()
            if not everything and name in self.fills and terms == self._terms(name, since)
        }
        if standing != self._stored_terms:
            self.store.delete(KEPT_FILLS.name, is_in(column("column_name"), standing).not_())
            self.store.state.remember(**{_TERMS: standing or None})

    def of(
        self, task: Task, allowed: Reference, inputs: Sequence[Input]
    ) -> dict[Input, list[Proposal]]:
        """The kept proposals of each of these texts that has some whose verdict still holds."""
        if task.column not in self.columns:
            return {}
        wanted = sql(
            "column_name = $name AND kind = $kind AND $is_listed",
            name=task.column,
            kind=task.kind,
            is_listed=is_in(column("input_text"), [given.text for given in inputs]),
        )
        by_text, kept = {(given.text, given.within): given for given in inputs}, defaultdict(list)
        query = self.store.query(KEPT_FILLS).where(wanted).order_by(column("attempt"))
        for proposal in self.store.read(KEPT_FILLS, query):
            if given := by_text.get((proposal.input_text, proposal.within_value)):
                kept[given].append(proposal._replace(row_count=given.rows))
        return {given: own for given, own in kept.items() if self._holds(own[-1], allowed)}

    def without(self, name: str, proposals: Relation) -> Relation:
        """The proposals of today's models, which are all that an audit may speak for."""
        if name not in self.columns:
            return proposals
        kept = self.store.query(KEPT_FILLS)
        return proposals.where(has_key_in([*SUBJECT, "prompt_hash"], "t", kept).not_())

    def _holds(self, proposal: Proposal, allowed: Reference) -> bool:
        if proposal.verdict != "accepted":
            return True
        score, rival = proposal.judge_score or 0, proposal.rival_score or 0
        return proposal.value in allowed.allowed(proposal.within_value) and all(
            judge.label == proposal.judge and judge.accepts(score, rival) for judge in self.judges
        )

    def _terms(self, name: str, since: str) -> str:
        fill = self.fills[name]
        labels = [
            label.decision_id
            for label in audit_labels(self.store).values()
            if label.column_name == name and label.decided_at.isoformat() <= since
        ]
        models = [(m.type, m.label, m.threshold, m.margin) for m in (*self.fillers, *self.judges)]
        settings = fill and (fill.sources, fill.question, fill.claim, fill.min_precision)
        return fingerprint(settings, models, sorted(labels) if fill and fill.min_precision else [])

    @property
    def _stored_terms(self) -> dict[str, list[str]]:
        """By column, when its fills were kept and the fingerprint of the terms."""
        return self.store.state.recall(_TERMS) or {}


def is_kept_verdict(store: Store, cache_key: Sql) -> Sql:
    """True for a verdict on which a kept fill was published, under the certificate of its day."""
    if not store.state.recall(_TERMS):
        return sql("FALSE")
    accepted = select({"verdict_key": column("verdict_key")}, store.table(KEPT_FILLS.name), "k")
    return in_query(cache_key, accepted.where(sql("verdict = 'accepted'")))
