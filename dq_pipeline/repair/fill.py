"""The fill step."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.result import Finding
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.build import clean_table
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.models.base import ModelSettings, Task
from dq_pipeline.models.cache import ANSWERS, VERDICTS
from dq_pipeline.repair.audit import Audit, Labels, audit_labels, keep_audits, stored_audits
from dq_pipeline.repair.auditor import Auditor, candidate
from dq_pipeline.repair.gaps import INPUT_COLUMNS, Gaps
from dq_pipeline.repair.panel import Input, Panel
from dq_pipeline.repair.proposals import AI_FILLS, REVIEW_QUEUE, OpenItem, Proposal
from dq_pipeline.warehouse.spool import spool
from dq_pipeline.warehouse.store import Step, Store

PAGE = 1_000


@dataclass(frozen=True)
class Filling:
    store: Store
    gaps: Sequence[Gaps]
    fillers: Sequence[ModelSettings]
    judge: ModelSettings

    def fingerprint(self) -> str:
        clean = self.store.step("clean")
        tasks = [_task(gaps) for gaps in self.gaps]
        return fingerprint(
            clean and clean.fingerprint,
            [gaps.rules.fill for gaps in self.gaps],
            [[f.type, f.label, *map(f.fill_prompt_hash, tasks)] for f in self.fillers],
            [self.judge.type, self.judge.label, *map(self.judge.judge_prompt_hash, tasks)],
            [self.judge.threshold, self.judge.margin],
            [label.decision_id for label in audit_labels(self.store).values()],
        )

    def build(self) -> tuple[Step, dict[str, int]]:
        """The step, and what it cost this time."""
        store, expected = self.store, self.fingerprint()
        panel = Panel(store, self.fillers, self.judge)
        step = store.step("fill")
        if not step or step.fingerprint != expected or step.facts["rows"].get("pending"):
            step = self._build(panel, expected)
        return step, {
            "filler_calls": sum(filler.calls for filler in panel.fillers),
            "judge_calls": panel.judge.calls,
            "tokens": sum(model.tokens for model in (*panel.fillers, panel.judge)),
        }

    def _build(self, panel: Panel, expected: str) -> Step:
        store = self.store
        clean_table(store)
        store.begin("fill")
        store.ensure(ANSWERS)
        store.ensure(VERDICTS)
        rows: Counter[str] = Counter()
        errors: Counter[str] = Counter()
        audits, labels = stored_audits(store), audit_labels(store)
        auditors = {gaps.name: self._auditor(gaps, audits, labels) for gaps in self.gaps}
        with (
            store.replacing(AI_FILLS.name, AI_FILLS.columns) as fills,
            store.replacing(REVIEW_QUEUE.name, REVIEW_QUEUE.columns) as queue,
        ):
            for gaps in self.gaps:
                for proposals in auditors[gaps.name].screen(self._proposals(panel, gaps)):
                    fills.add(proposals)
                    outcome = _outcome(proposals)
                    rows[outcome] += proposals[0].row_count
                    errors.update({one.error: one.row_count for one in proposals if one.error})
                    if outcome == "in_review":
                        queue.add([OpenItem.of(candidate(proposals))])
        keep_audits(store, (one.audit for one in auditors.values()), labels)
        return store.finish(
            "fill",
            expected,
            rows=rows,
            errors=dict(errors.most_common(10)),
            columns={name: one.outcome() for name, one in auditors.items()},
        )

    def _auditor(self, gaps: Gaps, audits: Mapping[str, Audit], labels: Labels) -> Auditor:
        fill, task, judge = gaps.rules.fill, _task(gaps), self.judge
        assert fill
        models = fingerprint(
            [gaps.name, fill.sources, task.question, task.claim],
            [[one.type, one.label, one.fill_prompt_hash(task)] for one in self.fillers],
            [judge.type, judge.label, judge.judge_prompt_hash(task), judge.threshold, judge.margin],
        )
        blanks = self.store.warehouse.count(clean_table(self.store).where(gaps.is_blank()).source)
        return Auditor(fill, models, blanks, audits, labels)

    def _proposals(self, panel: Panel, gaps: Gaps) -> Iterator[list[Proposal]]:
        warehouse, clean, task = self.store.warehouse, clean_table(self.store), _task(gaps)
        # The inputs wait on disk, so that the warehouse can be let go while models work.
        with spool(INPUT_COLUMNS) as inputs:
            for batch in warehouse.batches(gaps.inputs(clean)):
                inputs.add(batch)
            if inputs.rows and panel.learns_from_table:
                task = replace(task, known=gaps.known_rows(warehouse, clean))
            for page in inputs.batches(PAGE):
                yield from panel.settle(task, gaps.reference, [Input(*row) for row in page])


def _task(gaps: Gaps) -> Task:
    return gaps.rules.task(gaps.name, gaps.reference.aliases)


def _outcome(proposals: Sequence[Proposal]) -> str:
    if proposals[-1].verdict == "accepted":
        return "accepted"
    if proposals[-1].verdict == "uncertified":
        return "in_review"
    return "pending" if any(one.is_waiting for one in proposals) else "in_review"


class ModelsAnswer(Check):
    """Every model gave a usable answer. Cells without one stay empty and are tried again."""

    def conclude(self, scope: Scope, figures: Figures) -> Finding:
        step = scope.context.store.step("fill")
        if step is None:
            return Finding("skipped", "no model has been asked")
        pending = step.facts["rows"].get("pending", 0)
        causes = [f"{cause} ({rows:,} cells)" for cause, rows in step.facts["errors"].items()]
        if not causes:
            return Finding("pass", "no cell is waiting for a model", 0)
        return Finding("warn", "\n".join([f"cells pending: {pending:,}", *causes]), pending)
