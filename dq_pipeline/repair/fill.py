"""The fills stage. A patch settles only the texts whose cells have changed, or that still wait."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from string import Template
from typing import NamedTuple

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.record import CleanBuild, Journal
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import Fill
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.models.base import ModelSettings, Task
from dq_pipeline.models.extraction import Extraction
from dq_pipeline.repair.answers import possible_answers
from dq_pipeline.repair.audit import audit_labels, keep_audits
from dq_pipeline.repair.auditor import Auditor
from dq_pipeline.repair.cascade import FillCascade
from dq_pipeline.repair.change_audit import audit_changes
from dq_pipeline.repair.defaults import keep_defaults
from dq_pipeline.repair.kept import KeptFills
from dq_pipeline.repair.proposal_writer import Job, ProposalWriter
from dq_pipeline.repair.proposals import AI_FILLS, REVIEW_QUEUE
from dq_pipeline.repair.record import FillsBuild
from dq_pipeline.repair.target import RepairTarget, reference_of
from dq_pipeline.repair.totals import cells_by_verdict, open_and_known
from dq_pipeline.repair.training import Retrained, Training
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.records import BuildPlan, Inputs, decide
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Relation, column, literal, sql


class Cost(NamedTuple):
    filler_calls: int
    judge_calls: int
    tokens: int


@dataclass(frozen=True)
class Filling:
    """Builds the fills stage of one pipeline."""

    store: Store
    targets: Sequence[RepairTarget]
    fillers: Sequence[ModelSettings]
    judges: Sequence[ModelSettings]
    prompts: Mapping[str, Template]
    rule_targets: Sequence[RepairTarget] = ()
    """The columns that have `repair` or `fill.lookup`."""
    given_rows: Callable[[], Relation] | None = None

    @cached_property
    def references(self) -> dict[str, Reference]:
        """By column, the values that a person may answer with."""
        return possible_answers(self.store, [*self.rule_targets, *self.targets])

    @property
    def learners(self) -> list[RepairTarget]:
        """The targets for which a model learns from the table's known rows."""
        return [
            target for target in self.targets if target.sources and self._cascade.learns_from_table
        ]

    @property
    def cost(self) -> Cost:
        fillers, judges = self._cascade.fillers, self._cascade.judges
        tokens = sum(model.tokens for model in (*fillers, *judges))
        return Cost(sum(one.calls for one in fillers), sum(one.calls for one in judges), tokens)

    def task(self, target: RepairTarget) -> Task:
        fill, words = target.rules.fill, target.name.replace("_", " ")
        question, claim = f"What is the {words}?", f"The {words} is {{value}}."
        if fill and target.kind == "blank":
            question, claim = fill.question or question, fill.claim or claim
        new_task: Callable[..., Task] = Task
        if target.extracts and (clean := CleanBuild.last(self.store)):
            finder = target.candidates(clean.columns.get(target.name, "text"))
            new_task = partial(Extraction, candidates=finder, has_pattern=bool(finder.pattern))
        return new_task(
            column=target.name,
            question=question,
            claim=claim,
            aliases=target.reference.aliases,
            kind=target.kind,
            sources=target.sources,
            prompts=self.prompts,
            input_is_a_spelling=target.input_is_a_spelling,
            descriptions=target.descriptions,
        )

    def inputs(self) -> Inputs:
        clean = CleanBuild.last(self.store)
        tasks = [self.task(target) for target in self.targets]
        models = fingerprint(
            [[f.type, f.label, *map(f.fill_prompt_hash, tasks)] for f in self.fillers],
            [[j.type, j.label, *map(j.judge_prompt_hash, tasks)] for j in self.judges],
            [[j.threshold, j.margin] for j in self.judges],
        )
        labels = [label.decision_id for label in audit_labels(self.store).values()]
        return Inputs(
            settings={
                "the clean table": clean.lineage if clean else "",
                "the pipeline file": fingerprint([target.rules.fill for target in self.targets]),
                "the models": models,
            },
            data={
                "the clean rows": str(clean and clean.version),
                "the audit's labels": fingerprint(labels),
                "the training samples": str(self.store.state.recall("retrained")),
            },
        )

    def build(self, *, full_refresh: bool = False) -> FillsBuild:
        store, last, inputs = self.store, FillsBuild.last(self.store), self.inputs()
        plan = decide(store, last, inputs, full_refresh=full_refresh)
        if last and plan.action == "skip" and not last.cells.get("pending"):
            return last
        clean, journal = CleanBuild.required(store), None
        if last and plan.action != "rebuild":
            journal = clean.journal(store, last.clean_version)
            plan = BuildPlan("patch")
            if not journal:
                plan = BuildPlan("rebuild", "it missed a build of the clean table")
        self._kept.drop_lapsed()
        blanks, known = self._counts(last, journal)
        self._training.redraw_stale(known, journal)
        auditors = {name: self._auditor(name, blanks[name]) for name in self._columns}
        bases = {name: self._basis(name, auditors[name]) for name in self._columns}
        if last and journal and (moved := [n for n in bases if bases[n] != last.bases.get(n)]):
            why = f"the known rows or the certificate of {moved[0]} changed"
            plan, journal = BuildPlan("rebuild", why), None
        with Changeset(store, last, plan) as changes:
            writer = ProposalWriter(
                changes, self._clean, journal, self._cascade, self._training, self._kept
            )
            jobs = (
                Job(target, self.task(target), self._allowed[target.name], auditors[target.name])
                for target in self.targets
            )
            errors = writer.write(jobs, with_disputes=bool(self.rule_targets))
            defaults = keep_defaults(changes, self.targets, self._clean)
            settled = last and journal and not last.errors and last.defaults == defaults
            build = self._summed_up(changes, auditors).model_copy(
                update={
                    "errors": dict(errors.most_common(10)),
                    "defaults": defaults,
                    "known": dict(known),
                    "bases": bases,
                    "clean_version": clean.version,
                    "revised": last.revised if last and settled else changes.version,
                }
            )
            return changes.commit(build, self.inputs())  # A new sample may change the inputs.

    def retrain(self) -> list[Retrained]:
        """Draw each training sample again, and have today's models answer for the kept fills."""
        kept = self._kept.columns
        filled = [target for target in self.targets if target.sources]
        targets = [target for target in filled if target in self.learners or target.name in kept]
        if not targets:
            return []
        self._kept.drop_lapsed(everything=True)
        _, known = self._counts(None, None)
        return self._training.retrain(targets, known, kept)

    @cached_property
    def _kept(self) -> KeptFills:
        fills = {target.name: target.rules.fill for target in self.targets}
        return KeptFills(self.store, fills, self.fillers, self.judges)

    @cached_property
    def _cascade(self) -> FillCascade:
        return FillCascade(self.store, self.fillers, self.judges)

    @cached_property
    def _clean(self) -> Relation:
        return CleanBuild.required(self.store).table(self.store)

    @cached_property
    def _training(self) -> Training:
        return Training(self.store, self._clean, self.learners)

    @cached_property
    def _columns(self) -> dict[str, list[RepairTarget]]:
        columns: dict[str, list[RepairTarget]] = {}
        for target in self.targets:
            columns.setdefault(target.name, []).append(target)
        return columns

    @cached_property
    def _allowed(self) -> dict[str, Reference]:
        return {name: self._allowed_for(targets[0]) for name, targets in self._columns.items()}

    def _allowed_for(self, target: RepairTarget) -> Reference:
        if target.reference.values or target.extracts or not target.sources:
            return target.reference
        if target in self.learners:  # A model that learns keeps the values it was trained with.
            return reference_of(self._training.known_values(target.name))
        return reference_of(target.known_values(self.store.warehouse, self._clean))

    def _counts(
        self, last: FillsBuild | None, journal: Journal | None
    ) -> tuple[Counter[str], Counter[str]]:
        """Count each column's open cells and its known rows."""
        warehouse = self.store.warehouse
        if not self.targets:
            return Counter(), Counter()
        if not (last and journal):
            return open_and_known(warehouse, self.targets, self._clean, literal(1))
        blanks = Counter({name: one.blanks for name, one in last.columns.items()})
        known = Counter(last.known)
        if not journal.is_empty:
            more_blanks, more_known = open_and_known(
                warehouse, self.targets, journal.entries(), column("_dq_sign")
            )
            blanks.update(more_blanks)
            known.update(more_known)
        return blanks, known

    def _basis(self, name: str, auditor: Auditor) -> str:
        """Fingerprint what all of a column's proposals depend on. A change forces a rebuild."""
        allowed, digest = sorted(self._allowed[name].values), self._training.digest(name)
        return fingerprint(allowed, digest, auditor.threshold, name in self._kept.columns)

    def _auditor(self, name: str, blanks: int) -> Auditor:
        """A column's blanks and spellings share one auditor."""
        targets = self._columns[name]
        fill, task = targets[0].rules.fill, self.task(targets[0])
        models = fingerprint(
            [task.column, task.sources, task.question, task.claim, [one.kind for one in targets]],
            [[one.type, one.label, one.fill_prompt_hash(task)] for one in self.fillers],
            *(
                [j.type, j.label, j.judge_prompt_hash(task), j.threshold, j.margin]
                for j in self.judges
            ),
            *filter(None, [self._training.digest(name), fill and fill.extract]),
        )
        return Auditor(self.store, fill or Fill.model_construct(), models, blanks)

    def _summed_up(self, changes: Changeset, auditors: Mapping[str, Auditor]) -> FillsBuild:
        warehouse = self.store.warehouse
        proposals = Relation(AI_FILLS.name, changes.after(AI_FILLS.name), AI_FILLS.columns)
        by_verdict, cells = cells_by_verdict(warehouse, proposals.source), Counter[str]()
        for (_, verdict), number in by_verdict.items():
            cells["in_review" if verdict == "uncertified" else verdict] += number
        for name, auditor in auditors.items():
            of_column = proposals.where(sql("column_name = $name", name=name))
            auditor.draw(
                self._kept.without(name, of_column).source, by_verdict[name, "uncertified"]
            )
        changed = []
        if self.rule_targets and self.given_rows:
            changed = list(audit_changes(self.store, self.rule_targets, self.given_rows()))
        audits = [*(one.audit for one in auditors.values()), *(one.audit for one in changed)]
        keep_audits(changes, audits, audit_labels(self.store))
        columns = {
            name: auditor.outcome(by_verdict[name, "accepted"], by_verdict[name, "uncertified"])
            for name, auditor in auditors.items()
        }
        counts = [(one.column, one.source, one.cells) for one in changed]
        return FillsBuild(cells=cells, columns=columns, changed=counts)


def forget_fills(store: Store) -> None:
    """Clear what earlier fills builds left, for a pipeline that now fills nothing."""
    store.ensure(REVIEW_QUEUE)
    if FillsBuild.last(store):
        for ledger in (AI_FILLS, REVIEW_QUEUE):
            if store.owns(ledger.name):
                store.delete(ledger.name, sql("TRUE"))
        FillsBuild.forget(store)
        store.state.remember(current_audits=None)


class ModelsAnswer(Check):
    """Every model gave a usable answer. Cells without one stay empty and are tried again."""

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        built = FillsBuild.last(scope.context.store)
        if built is None:
            return Result("skipped", "no model has been asked")
        pending = built.cells.get("pending", 0)
        causes = [f"{cause} ({rows:,} cells)" for cause, rows in built.errors.items()]
        if not causes:
            return Result("pass", "no cell is waiting for a model", 0)
        summary = f"cells pending: {pending:,}"  # A model's error may quote its input.
        return Result("warn", summary, pending, detail="\n".join([summary, *causes]))
