"""A run's use of the review store: it imports decisions, and sends what it left open."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from dq_pipeline.audit.draws import open_audit_items
from dq_pipeline.clean.build import Cleaner
from dq_pipeline.clean.decisions import (
    CELL,
    PLACEHOLDER,
    Decision,
    all_decisions,
    current_decisions,
    import_decisions,
    mended_cells,
)
from dq_pipeline.clean.open_cells import RepairTarget, Targets, reference_of
from dq_pipeline.clean.record import CleanBuild, clean_table
from dq_pipeline.clean.reference import MAX_VALUES, Reference
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import fold
from dq_pipeline.config.terminal import announce
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.fill.stage import Filling
from dq_pipeline.models.base import ModelUnavailable
from dq_pipeline.models.embedding import EmbeddingSettings
from dq_pipeline.models.proposals import AI_FILLS, REVIEW_QUEUE
from dq_pipeline.placeholders.stage import PLACEHOLDERS, Placeholder, ScanBuild
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.review.countdown import AUDITS, column_audits, count_down
from dq_pipeline.review.item_update import ItemUpdate, update_items
from dq_pipeline.review.items import Item, ReviewColumn
from dq_pipeline.review.proposing import Proposer
from dq_pipeline.review.rows import RowFinder
from dq_pipeline.review.service import open_reviews
from dq_pipeline.review.shown import Sent, still_standing
from dq_pipeline.review.store import Filter, StoreUnavailable, file_of, is_on_server
from dq_pipeline.state.records import Build
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Relation, Sql, column, select, sql


def possible_answers(store: Store, targets: Targets) -> dict[str, Reference]:
    """A column without `values` allows the values that its rows hold or that were proposed."""
    by_name = {target.name: target for target in (*targets.of_rules, *targets.of_models)}
    return {
        name: target.reference if target.reference.values else reference_of(_seen(store, target))
        for name, target in by_name.items()
    }


def _seen(store: Store, target: RepairTarget) -> Iterator[str]:
    clean, of_column = clean_table(store), sql("column_name = $name", name=target.name)
    if target.name not in clean.columns or f"{target.name}_source" not in clean.columns:
        return
    yield from target.known_values(store.warehouse, clean)
    kind = clean.columns[target.name]
    if target.extracts and store.has(AI_FILLS.name):
        texts = store.query(AI_FILLS).where(of_column).order_by(sql("verdict = 'accepted'"))
        for proposal in store.read(AI_FILLS, texts.limit(MAX_VALUES)):
            yield from target.candidates(kind)(proposal.input_text).values()
    if target.rules.repair and store.has(REVIEW_QUEUE.name):
        yield from _distinct(store, column("value"), store.query(REVIEW_QUEUE).where(of_column))
    for settings in target.rules.lookups:
        if store.has(name := LookupTable(store, target.name, settings, target.timezone).name):
            split = """SELECT value FROM $entries AS e
                QUALIFY COUNT(*) OVER (PARTITION BY key) > 1"""
            rows = select({target.name: column("value")}, sql(split, entries=store.table(name)))
            yield from _distinct(store, target.as_answer(Relation("", rows, clean.columns)), rows)


def _distinct(store: Store, text: Sql, rows: Sql) -> list[str]:
    query = select({"answer": text}, rows).distinct().order_by(column("answer")).limit(MAX_VALUES)
    return [value for (value,) in store.warehouse.rows(query) if value]


MOST_REVIEW_ITEMS = 100_000
_READING_RULES = {"type", "format", "decimal", "currency", "first_year", "repeated_time", "trim"}


@dataclass(frozen=True)
class ReviewSync:
    project: Project
    pipeline: Pipeline
    store: Store
    cleaner: Callable[[], Cleaner]
    filling: Callable[[], Filling]

    @contextmanager
    def importing(self) -> Iterator[bool]:
        """Import the waiting decisions, if any. They count as waiting until the block ends."""
        project, name, waiting = self.project, self.pipeline.name, []
        if project.target.review.url and file_of(project).exists():
            with open_reviews(project, write=True, in_file=True) as former:
                if former.waiting_decisions(name) or former.store.conflicts(Filter(name)):
                    # The server commits first, so a crash in between loses no answer.
                    with open_reviews(project, write=True) as reviews:
                        reviews.take_over(name, former)
        if self._has_a_store:
            with open_reviews(project) as reviews:
                waiting = reviews.waiting_decisions(name)
        if waiting:
            import_decisions(self.store, waiting)
        yield bool(waiting)
        if waiting:
            with open_reviews(project, write=True) as reviews:
                reviews.mark_imported(waiting)

    def send_fills(self) -> None:
        """An outdated build of the fills is not sent: it lists items that were decided since."""
        built = FillsBuild.last(self.store)
        if built and built.is_current(self.store, self.filling().inputs()):
            self._send("fills", [built, ScanBuild.last(self.store)], self._fill_items)

    def send_findings(self) -> None:
        self._send("scan", [ScanBuild.last(self.store)], self._scan_items)
        if self.pipeline.open_columns:
            self.send_fills()

    def send_quarantine(self) -> None:
        """The table has been published by now, so a store that is down fails nothing."""
        built = JudgedBuild.required(self.store)
        try:
            if built.balance.quarantined or self._has_a_store:
                self._send("quarantine", [built], lambda sent: self._rows.quarantined(built, sent))
        except StoreUnavailable as error:
            announce(str(error))

    def clear_unused_parts(self) -> None:
        """Remove the items of the fills or the scan, if the pipeline no longer has that stage."""
        pipeline = self.pipeline
        for part, is_asked in (("fills", pipeline.open_columns), ("scan", pipeline.scan)):
            if not is_asked and self._has_a_store:
                self._send(part, [], lambda sent: [])

    @property
    def _has_a_store(self) -> bool:
        project = self.project
        return self.pipeline.asks_people if project.target.review.url else file_of(project).exists()

    @cached_property
    def _rows(self) -> RowFinder:
        return RowFinder(self.pipeline, self.cleaner())

    def _send(
        self, part: str, builds: Sequence[Build | None], items: Callable[[Sent], list[Item]]
    ) -> None:
        """Replace one part of the store's items, unless it already came from these builds.

        `items` is given the items sent before whose rows still stand, so it need not fetch those.
        """
        name, hidden = self.pipeline.name, self.pipeline.unreviewable
        decisions = [d for d in all_decisions(self.store) if d.column_name not in hidden]
        built_as = [built and (built.lineage, built.version) for built in builds]
        version = fingerprint(built_as, len(decisions), *hidden)
        with open_reviews(self.project) as reviews:
            if reviews.store.part(name, part) == version:
                return
            rows_version, *now = self._rows_version(part)
            then_version, *then = reviews.store.part(name, f"rows of {part}") or [None]
            is_patched = builds and then_version == rows_version and CleanBuild.last(self.store)
            sent = reviews.store.items_of(name, part) if is_patched else []
        standing = still_standing(self._rows.namer, sent, *then) if is_patched else Sent()
        visible = [item for item in items(standing) if item.column_name not in hidden]
        columns = list(self._columns()) if builds and (visible or decisions) else []
        update = ItemUpdate(name, part, visible, columns, decisions, self._lapsed())
        audits = list(column_audits(self.store)) if builds and part == "fills" else []
        with open_reviews(self.project, write=True) as reviews:
            update_items(reviews.store, update)
            reviews.store.put_part(name, part, version)
            reviews.store.put_part(name, f"rows of {part}", [rows_version, *now])
            if part == "fills":
                reviews.store.put_part(name, AUDITS, audits)
            count_down(reviews.store, name)

    def _rows_version(self, part: str) -> tuple[str, int, int]:
        """A version that patches leave as it is; the source's position; the table's version."""
        clean = CleanBuild.last(self.store) or CleanBuild(columns={})
        version: list[object] = [clean.lineage, self.pipeline.sensitive]
        if part == "quarantine":  # Its rows have their fills, and some are held.
            built, fills = JudgedBuild.required(self.store), FillsBuild.last(self.store)
            version += [built.lineage, built.held, fills and fills.revised]
        return fingerprint(version), clean.position, clean.version

    def _fill_items(self, sent: Sent) -> list[Item]:
        """A spelling that the scan suspects is asked about as a placeholder first."""
        store, name = self.store, self.pipeline.name
        order = column("row_count").desc(), column("input_text")
        queue = store.read(
            REVIEW_QUEUE, store.query(REVIEW_QUEUE).order_by(*order).limit(MOST_REVIEW_ITEMS)
        )
        suspected = {(found.column_name, "spelling", found.value) for found in self._suspected()}
        drawn = open_audit_items(store, with_reserve=True)
        items = [Item.of(name, "audit", text) for text in drawn]
        spellings: dict[str, list[Item]] = defaultdict(list)
        for queued in queue:
            if (queued.column_name, queued.kind, queued.input_text.strip()) not in suspected:
                is_spelling = queued.kind == "spelling"
                item = Item.of(name, "queue", queued)
                (spellings[queued.column_name] if is_spelling else items).append(item)
        for column_name, own in spellings.items():
            items += self._with_proposals(column_name, own)
        return self._rows.with_rows(items, sent)

    def _with_proposals(self, name: str, spellings: Sequence[Item]) -> list[Item]:
        cleaner, target = self._rows.cleaner, self.project.target
        if name in self.pipeline.unreviewable:
            return list(spellings)
        decided = (d for d in cleaner.decisions if d.is_about(name, "spelling") and d.value)
        answers = {decision.input_text: str(decision.value) for decision in decided}
        embeddings = (
            m for m in (*target.filler, *target.judge) if isinstance(m, EmbeddingSettings)
        )
        encode = next((model.vectors(self.store, name) for model in embeddings), None)
        try:
            return Proposer(cleaner.references[name], answers, encode).with_proposals(spellings)
        except ModelUnavailable as error:
            announce(f"{name}: proposals go by words alone, as the embedding model {error}")
            return Proposer(cleaner.references[name], answers, None).with_proposals(spellings)

    def _scan_items(self, sent: Sent) -> list[Item]:
        unconfirmed = (found for found in self._suspected() if found.verdict != "confirmed")
        items = [Item.of_finding(self.pipeline.name, found) for found in unconfirmed]
        return self._rows.with_rows(items, sent) if self._rows.cleaner.is_built else items

    def _suspected(self) -> list[Placeholder]:
        """The scan's findings, except texts that people have already decided as spellings."""
        if not self.pipeline.scan:
            return []
        spellings = (d for d in self._rows.cleaner.decisions if d.kind == "spelling")
        decided = {(d.column_name, fold(d.input_text)) for d in spellings}
        findings = self.store.read(PLACEHOLDERS)
        return [
            found for found in findings if (found.column_name, fold(found.value)) not in decided
        ]

    def _lapsed(self) -> set[str]:
        """The ids of the current decisions that no longer apply."""
        cleaner = self._rows.cleaner
        applied = {decision.decision_id for decision in cleaner.decisions}
        if mended := mended_cells(self.store, cleaner.references):
            cells = {mend.cell for mend in cleaner.mends.entries}
            applied |= {decision_id for decision_id, mend in mended.items() if mend.cell in cells}
        return {
            decision.decision_id
            for decision in current_decisions(self.store)
            if decision.decision_id not in applied
            and not (decision.kind == PLACEHOLDER and self.pipeline.scan)
            and not (decision.kind == CELL and decision.action == "unknown")
        }

    def _columns(self) -> Iterator[ReviewColumn]:
        if not self._rows.cleaner.is_built:
            return
        pipeline, types = self.pipeline, CleanBuild.required(self.store).columns
        references = {
            **self._rows.cleaner.references,
            **possible_answers(self.store, self._rows.cleaner.targets),
        }
        for name in dict.fromkeys([*self._rows.columns, *pipeline.open_columns]):
            if name in pipeline.sensitive:
                continue
            rules = pipeline.columns.get(name)
            fill = rules.fill if rules else None
            yield ReviewColumn.of(
                name,
                references.get(name) or Reference((), {}),
                type=types[name],
                timezone=pipeline.timezone,
                rules=rules.model_dump(include=_READING_RULES, exclude_unset=True) if rules else {},
                is_listed=bool(rules and rules.values),
                sources=(fill.sources or [*filter(None, [fill.copied_from])]) if fill else [],
            )


class ReviewReader(ReviewSync):
    """For a plan: it takes the waiting decisions, and leaves the store as it is."""

    @contextmanager
    def importing(self) -> Iterator[bool]:
        project, waiting = self.project, list[Decision]()
        stores = {True: file_of(project).exists(), False: is_on_server(project)}
        for in_file in (in_file for in_file, exists in stores.items() if exists):
            with open_reviews(project, in_file=in_file) as reviews:
                waiting += reviews.waiting_decisions(self.pipeline.name)
        if waiting:
            import_decisions(self.store, list({d.decision_id: d for d in waiting}.values()))
        yield bool(waiting)

    def _send(
        self, part: str, builds: Sequence[Build | None], items: Callable[[Sent], list[Item]]
    ) -> None:
        pass
