"""The fills stage. A patch settles only the texts whose cells have changed, or that still wait."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from string import Template
from typing import Any, NamedTuple

from dq_pipeline.audit.auditor import Auditor
from dq_pipeline.audit.draws import audit_labels, keep_audits
from dq_pipeline.audit.population import audit_changes
from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.open_cells import RepairTarget, open_disputes, queued_disputes, reference_of
from dq_pipeline.clean.record import CleanBuild, Journal
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.settings import Fill
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.terminal import announce
from dq_pipeline.fill.cascade import FillCascade, Input
from dq_pipeline.fill.defaults import keep_defaults
from dq_pipeline.fill.kept import KeptFills
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.fill.training import Retrained, Training, known_rows
from dq_pipeline.models.base import ModelSettings, Task
from dq_pipeline.models.cache import ANSWERS, VERDICTS
from dq_pipeline.models.calibration import can_calibrate
from dq_pipeline.models.extraction import Extraction
from dq_pipeline.models.proposals import (
    AI_FILLS,
    REVIEW_QUEUE,
    SUBJECT,
    OpenItem,
    Proposal,
    candidate,
    outcome_of,
)
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.records import BuildPlan, Inputs, decide
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.spool import Spool, spool
from dq_pipeline.warehouse.sql import (
    Columns,
    Relation,
    Sql,
    column,
    literal,
    select,
    sql,
    union_all,
)


def open_and_known(
    warehouse: Warehouse, targets: Sequence[RepairTarget], rows: Relation, weight: Sql
) -> tuple[Counter[str], Counter[str]]:
    """Count each column's open cells and known rows. Each row counts `weight` times."""
    total, figures = "SUM(CASE WHEN $counts THEN $weight ELSE 0 END)", {}
    for at, target in enumerate(targets):
        known = sql(
            "$known AND $text IS NOT NULL AND $value IS NOT NULL",
            known=target.is_known(),
            text=target.input_text(rows),
            value=target.as_answer(rows),
        )
        figures[f"open_{at}"] = sql(total, counts=target.is_open(rows), weight=weight)
        figures[f"known_{at}"] = sql(
            total, counts=known if target.sources else False, weight=weight
        )
    [counts] = warehouse.rows(select(figures, rows.source))
    open_cells, known_rows = Counter[str](), Counter[str]()
    for target, opened, known_count in zip(targets, counts[::2], counts[1::2], strict=True):
        open_cells[target.name] += int(opened or 0)
        known_rows[target.name] += int(known_count or 0)
    return open_cells, known_rows


def cells_by_verdict(warehouse: Warehouse, proposals: Sql) -> Counter[tuple[str, str]]:
    """Count cells by column and outcome: `accepted`, `uncertified`, `pending` or `in_review`."""
    counted = """SELECT column_name, outcome, SUM(cells) FROM (
          SELECT column_name, MAX(row_count) AS cells, COALESCE(
            MAX(CASE WHEN verdict IN ('accepted', 'uncertified') THEN verdict END),
            MAX(CASE WHEN verdict IN ('pending', 'unjudged') THEN 'pending' END),
            'in_review') AS outcome
          FROM $proposals AS p GROUP BY column_name, kind, input_text, within_value
        ) AS texts GROUP BY 1, 2"""
    rows = warehouse.rows(sql(counted, proposals=proposals))
    return Counter({(name, outcome): int(cells) for name, outcome, cells in rows})


_PAGE, _FILES_NAMED = 5_000, 3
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
            with self.cascade.shelves.saving_late():
                for proposals in chain.from_iterable(self._proposals(job, redone) for job in jobs):
                    fills.add(proposals)
                    if failed := {p.error: p.row_count for p in proposals if p.error}:
                        errors.update(failed)
                    if outcome_of(proposals) == "in_review":
                        queue.add([OpenItem.of(candidate(proposals))])
            is_large = fills.rows > _PAGE
            if is_large:  # DuckDB frees the blocks that it has cached only when it is let go.
                changes.store.warehouse.release_for_others()
            gone = changes.upload("redone", _SUBJECT_COLUMNS, redone) if redone.rows else None
            if fills.rows or redone.rows or is_rebuild:
                changes.write_rows(AI_FILLS.name, AI_FILLS.columns, fills, gone, SUBJECT)
            if with_disputes:
                _write_with_disputes(changes, queue, gone)
            elif queue.rows or redone.rows or is_rebuild:
                changes.write_rows(REVIEW_QUEUE.name, REVIEW_QUEUE.columns, queue, gone, SUBJECT)
        if is_large:
            changes.store.warehouse.release_for_others()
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
                task = replace(task, known=known_rows(self.changes.store, target.name))
            for done, page in enumerate(inputs.batches(_PAGE)):
                if done:
                    announce(f"{target.name}: {done * _PAGE:,} of {inputs.rows:,} texts")
                texts = [Input(*row) for row in page]
                kept = self.kept.of(task, job.allowed, texts)
                is_certified = target.rules.fill and target.rules.fill.min_precision
                if kept and not is_certified and can_calibrate(task):
                    lasts = self.cascade.upheld(task, job.allowed, [p[-1] for p in kept.values()])
                    kept = {t: [*kept[t][:-1], last] for t, last in zip(kept, lasts, strict=True)}
                yield from kept.values()
                new = [text for text in texts if text not in kept]
                settled = self.cascade.settle(task, job.allowed, new)
                screened = job.auditor.screened([proposals[-1] for proposals in settled])
                for proposals, last in zip(settled, screened, strict=True):
                    yield [*proposals[:-1], last]
        self.cascade.forget_column()

    def _texts(self, target: RepairTarget) -> Sql:
        """Select the texts to settle, most cells first, and whether `ai_fills` has each."""
        # A judge that learns compares a page with the known rows, so it must be a fair sample.
        tie = sql("dq_md5(input_text)" if target in self.training.learners else "input_text")
        if (journal := self.journal) is None:
            return sql(
                """SELECT input_text, within_value, COUNT(*) AS cells, 0 AS stored FROM $open AS o
                WHERE input_text IS NOT NULL GROUP BY 1, 2 ORDER BY 3 DESC, $tie, 2""",
                tie=tie,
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
            ORDER BY 3 DESC, $tie, 2""",
            tie=tie,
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
        return Cost(
            sum(model.calls for model in fillers), sum(model.calls for model in judges), tokens
        )

    @property
    def calls_left(self) -> int:
        """At most so many calls settle what this build left pending, unless they fail."""
        fillers, judges = self._cascade.fillers, self._cascade.judges
        for_fillers = sum(filler.unanswered for filler in fillers) * (1 + len(judges))
        return for_fillers + sum(j.unanswered * len(judges[at:]) for at, j in enumerate(judges))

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
        while not (built := self._attempt(last, plan, journal, blanks, known)):
            plan, journal = BuildPlan("rebuild", "later texts need an audit of their own"), None
        if not journal and blanks.total() > _PAGE:
            store.warehouse.release_for_others()  # It frees what the audits sorted.
        return built

    def _attempt(
        self,
        last: FillsBuild | None,
        plan: BuildPlan,
        journal: Journal | None,
        blanks: Counter[str],
        known: Counter[str],
    ) -> FillsBuild | None:
        """None if the audits, having seen all the texts, withhold some that were let through."""
        store, clean = self.store, CleanBuild.required(self.store)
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
            build, audits = self._summed_up(changes, auditors)
            if bases != {name: self._basis(name, auditors[name]) for name in bases}:
                store.state.remember(**audits)
                return None
            changes.note(**audits)
            build = build.model_copy(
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
        blanks = Counter({name: outcome.blanks for name, outcome in last.columns.items()})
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
        return fingerprint(allowed, digest, auditor.basis, name in self._kept.columns)

    def _auditor(self, name: str, blanks: int) -> Auditor:
        """A column's blanks and spellings share one auditor."""
        targets = self._columns[name]
        fill, task = targets[0].rules.fill, self.task(targets[0])
        models = fingerprint(
            [
                task.column,
                task.sources,
                task.question,
                task.claim,
                [target.kind for target in targets],
            ],
            [[model.type, model.label, model.fill_prompt_hash(task)] for model in self.fillers],
            *(
                [j.type, j.label, j.judge_prompt_hash(task), j.threshold, j.margin]
                for j in self.judges
            ),
            *filter(None, [self._training.digest(name), fill and fill.extract]),
        )
        is_calibrated = any(judge.learns_from_table for judge in self.judges)
        settings = fill or Fill.model_construct()
        return Auditor(self.store, settings, models, blanks, is_calibrated=is_calibrated)

    def _files_of(self, name: str, texts: Sql) -> str:
        """The files that have most of the open cells with these texts."""
        cells = (
            sql(
                "SELECT t._file FROM $clean AS t JOIN $texts AS w ON $same WHERE $is_open",
                clean=self._clean.source,
                texts=texts,
                same=target.matches(self._clean, "t", "w"),
                is_open=target.is_open(self._clean, "t"),
            )
            for target in self._columns[name]
        )
        commonest = "SELECT _file FROM $cells AS c GROUP BY 1 ORDER BY COUNT(*) DESC, 1"
        files = [
            file for (file,) in self.store.warehouse.rows(sql(commonest, cells=union_all(cells)))
        ]
        more = f" and {len(files) - _FILES_NAMED:,} more" if files[_FILES_NAMED:] else ""
        return ", ".join(files[:_FILES_NAMED]) + more

    def _summed_up(
        self, changes: Changeset, auditors: Mapping[str, Auditor]
    ) -> tuple[FillsBuild, dict[str, Any]]:
        """Draw the audits. Returns the record, and the state's entries for the audits."""
        warehouse = self.store.warehouse
        proposals = Relation(AI_FILLS.name, changes.after(AI_FILLS.name), AI_FILLS.columns)
        by_verdict, cells = cells_by_verdict(warehouse, proposals.source), Counter[str]()
        for (_, verdict), number in by_verdict.items():
            cells["in_review" if verdict == "uncertified" else verdict] += number
        if self.rule_targets:
            disputed = sql("SELECT SUM(row_count) FROM $rows AS d", rows=open_disputes(self.store))
            cells["in_review"] += int(warehouse.value(disputed) or 0)
        for name, auditor in auditors.items():
            of_column = proposals.where(sql("column_name = $name", name=name))
            auditor.draw(self._kept.without(name, of_column).source, partial(self._files_of, name))
        changed = []
        if self.rule_targets and self.given_rows:
            changed = list(audit_changes(self.store, self.rule_targets, self.given_rows()))
        audits = [
            *(audit for auditor in auditors.values() for audit in auditor.audits),
            *(sampled.audit for sampled in changed),
        ]
        entries = keep_audits(self.store, audits, audit_labels(self.store))
        columns = {
            name: auditor.outcome(by_verdict[name, "accepted"], by_verdict[name, "uncertified"])
            for name, auditor in auditors.items()
        }
        counts = [(sampled.column, sampled.source, sampled.cells) for sampled in changed]
        return FillsBuild(cells=cells, columns=columns, changed=counts), entries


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
    """Every model gave a usable answer. Cells without one stay empty and are tried again.

    A problem is a warning.
    """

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
