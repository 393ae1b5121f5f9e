"""Puts open texts through the fill cascade, and writes `ai_fills` and `review_queue`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from dq_pipeline.clean.record import Journal
from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.progress import announce
from dq_pipeline.models.base import Task
from dq_pipeline.models.cache import ANSWERS, VERDICTS
from dq_pipeline.repair.auditor import Auditor
from dq_pipeline.repair.cascade import FillCascade, Input
from dq_pipeline.repair.disputes import open_disputes, queued_disputes
from dq_pipeline.repair.kept import KeptFills
from dq_pipeline.repair.proposals import (
    AI_FILLS,
    REVIEW_QUEUE,
    SUBJECT,
    OpenItem,
    Proposal,
    candidate,
    outcome_of,
)
from dq_pipeline.repair.target import RepairTarget
from dq_pipeline.repair.training import Training
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.spool import Spool, spool
from dq_pipeline.warehouse.sql import Columns, Relation, Sql, column, literal, sql, union_all

_PAGE = 5_000
_INPUT_COLUMNS: Columns = {"input_text": "text", "within_value": "text", "row_count": "integer"}
_SUBJECT_COLUMNS: Columns = dict.fromkeys(SUBJECT, "text")


class Job(NamedTuple):
    """A repair target, with what is needed to fill it."""

    target: RepairTarget
    task: Task
    allowed: Reference
    auditor: Auditor


@dataclass(frozen=True)
class ProposalWriter:
    changes: Changeset
    clean: Relation
    journal: Journal | None
    """None in a rebuild."""
    cascade: FillCascade
    training: Training
    kept: KeptFills

    def write(self, jobs: Iterable[Job], *, with_disputes: bool) -> Counter[str]:
        """Return the cells of each error. A patch retries every failed text, so none is missed."""
        changes, is_rebuild = self.changes, self.journal is None
        changes.store.ensure(ANSWERS)
        changes.store.ensure(VERDICTS)
        errors: Counter[str] = Counter()
        with (
            spool(AI_FILLS.columns) as fills,
            spool(REVIEW_QUEUE.columns) as queue,
            spool(_SUBJECT_COLUMNS) as redone,
        ):
            for job in jobs:
                for proposals in self._proposals(job, redone):
                    fills.add(proposals)
                    errors.update({one.error: one.row_count for one in proposals if one.error})
                    if outcome_of(proposals) == "in_review":
                        queue.add([OpenItem.of(candidate(proposals))])
            gone = changes.upload("redone", _SUBJECT_COLUMNS, redone) if redone.rows else None
            if fills.rows or redone.rows or is_rebuild:
                changes.write_rows(AI_FILLS.name, AI_FILLS.columns, fills, gone, SUBJECT)
            if with_disputes:
                _write_with_disputes(changes, queue, gone)
            elif queue.rows or redone.rows or is_rebuild:
                changes.write_rows(REVIEW_QUEUE.name, REVIEW_QUEUE.columns, queue, gone, SUBJECT)
        return errors

    def _proposals(self, job: Job, redone: Spool) -> Iterator[list[Proposal]]:
        """Yield each text's proposals. Texts whose stored proposals must go are put in `redone`."""
        target, task = job.target, job.task
        # The inputs wait on disk, so that the warehouse can be let go while models work.
        with spool(_INPUT_COLUMNS) as inputs:
            for batch in self.changes.store.warehouse.batches(self._texts(target)):
                inputs.add((text, within, int(cells)) for text, within, cells, _ in batch if cells)
                stored = ((text, within) for text, within, _, is_stored in batch if is_stored)
                redone.add((target.name, target.kind, text, within) for text, within in stored)
            if inputs.rows and target in self.training.learners:
                task = replace(task, known=self.training.known_rows(target.name))
            for done, page in enumerate(inputs.batches(_PAGE)):
                if done:
                    announce(f"{target.name}: {done * _PAGE:,} of {inputs.rows:,} texts")
                texts = [Input(*row) for row in page]
                kept = self.kept.of(task, job.allowed, texts)
                yield from kept.values()
                new = [text for text in texts if text not in kept]
                for *earlier, last in self.cascade.settle(task, job.allowed, new):
                    yield [*earlier, job.auditor.screened(last)]

    def _texts(self, target: RepairTarget) -> Sql:
        """Select the texts to settle, most cells first, and whether `ai_fills` has each."""
        if (journal := self.journal) is None:
            return sql(
                """SELECT input_text, within_value, COUNT(*) AS cells, 0 AS stored FROM $open AS o
                WHERE input_text IS NOT NULL GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2""",
                open=target.open_texts(self.clean, literal(1)),
            )
        if journal.is_empty:
            changed = target.open_texts(self.clean.where(sql("FALSE")), literal(1))
        else:
            changed = target.open_texts(journal.entries(), column("_dq_sign"))
        return sql(
            """SELECT input_text, within_value, SUM(before + more) AS cells, MAX(stored) AS stored
            FROM (
              SELECT input_text, within_value, 0 AS before, row_count AS more, 0 AS stored,
                0 AS waits
              FROM $changed AS c WHERE input_text IS NOT NULL
              UNION ALL
              SELECT input_text, within_value, CASE WHEN attempt = 1 THEN row_count ELSE 0 END,
                0, 1, CASE WHEN error IS NULL THEN 0 ELSE 1 END
              FROM $fills AS f WHERE column_name = $name AND kind = $kind
            ) AS texts GROUP BY 1, 2 HAVING SUM(more) <> 0 OR MAX(waits) = 1
            ORDER BY 3 DESC, 1, 2""",
            changed=changed,
            fills=self.changes.store.table(AI_FILLS.name),
            name=target.name,
            kind=target.kind,
        )


def _write_with_disputes(changes: Changeset, queue: Spool, gone: Sql | None) -> None:
    """The queue also lists the cells that `repair` and `lookup` could not settle."""
    name, columns = REVIEW_QUEUE.name, REVIEW_QUEUE.columns
    texts = Relation(name, changes.upload("queued", columns, queue), columns).query()
    if changes.is_patch:
        gone = changes.scratch("requeued", queued_disputes(changes.store, gone))
    changes.write(name, columns, union_all([texts, open_disputes(changes.store)]), gone, SUBJECT)
