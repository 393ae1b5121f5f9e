"""Running a stage's checks on its table, its deliveries and its partitions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import get_args

from dq_pipeline.checks.base import Check, Unit
from dq_pipeline.checks.built_in import SourceReadable, UnparsedLine
from dq_pipeline.checks.evaluate import Scoped, errored, evaluate, with_evidence
from dq_pipeline.checks.result import Result, Status, worst_of_each
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.checks.table_measures import SchemaChanges, how_to_accept
from dq_pipeline.checks.tallies import Delta, Deltas, Tallies, tally_checks
from dq_pipeline.clean.layout import under_published_names
from dq_pipeline.clean.record import CleanBuild, clean_table
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.names import find_name
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.placeholders.stage import PLACEHOLDERS
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.publish.publisher import Publisher
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.run.slices import ByDelivery, ByPartition, SliceChecker
from dq_pipeline.sources.base import Source
from dq_pipeline.state.records import Stage
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.sql import Relation


@dataclass(frozen=True)
class Checker:
    pipeline: Pipeline
    source: Source
    context: Context
    """It has no source yet, as the source may be many tables."""
    partitions: Sequence[str]
    publisher: Callable[[], Publisher]
    cleaning_version: Callable[[], str]

    def check(
        self, stage: Stage, checks: Sequence[Check], *, use_tallies: bool = False
    ) -> list[Result]:
        """Return results in the checks' order. Trust stored tallies only right after a build."""
        results: list[Result] = []
        for unit in get_args(Unit):
            if not (of_unit := [check for check in checks if self.pipeline.unit_of(check) == unit]):
                continue
            try:
                if unit == "table":
                    results += self._check_tables(stage, of_unit, use_tallies)
                else:
                    results += self._check_slices(self.slices[unit], stage, of_unit)
            except WarehouseUnavailable:
                raise
            except DqError as error:
                results += [errored(check, error, self.context) for check in of_unit]
        order = {check.name: at for at, check in enumerate(checks)}
        return sorted(results, key=lambda result: order[result.check])

    def check_again(self, stage: Stage, loads: Sequence[str]) -> list[Result]:
        """Judge these deliveries anew, and those of their partitions that the run did not take."""
        deliveries, results = self.source.deliveries, list[Result]()
        edited = {deliveries.reread.get(load, load) for load in loads} & {*deliveries.current()}
        if edited and (checks := self.pipeline.checks_of("delivery", stage)):
            self.slices["delivery"].judge_again(checks, edited)
            results += self.check(stage, checks)
        if calendar := self.source.calendar:
            keys = calendar.in_order(self.source.by_partition(edited).keys() - {*self.partitions})
            checks = self.pipeline.checks_of("partition", stage) if keys else []
            results += replace(self, partitions=keys).check(stage, checks)
        return results

    def scope(self, stage: Stage, check: Check, part: str | None) -> Scope:
        """Return a scope on all the rows that the check judges. `part` picks one table or file."""
        if (unit := self.pipeline.unit_of(check)) != "table":
            checker, published = self.slices[unit], self._published_rows(stage, [check])
            return checker.scope(check, checker.slicing.chosen(self.partitions, part), published)
        names = [name for name in self.source.tables if name]
        table = find_name(part or "", names)
        if table not in self.source.tables:
            raise DqError(
                f"'{part}' is not in {self.pipeline.source.tables}. {nearest(part or '', names)}"
            )
        return self.scopes(stage, [check], table)[0][1]

    def scopes(
        self, stage: Stage, checks: Sequence[Check], table: str | None = None
    ) -> list[Scoped]:
        """Return each check's scope on the stage's table."""
        if stage == "judged":
            return self.publisher().as_published(checks)
        source, store = self.source.tables[table], self.context.store
        context = self.context.with_source(source, self.pipeline)
        if stage == "raw":
            seen_by = self._raw_rows(source, None)
            return [(c, replace(c.scope(context, seen_by(c)), group=table)) for c in checks]
        ledger = AI_FILLS if stage == "fills" else PLACEHOLDERS if stage == "scan" else None
        rows = store.relation(ledger.name, ledger.columns) if ledger else clean_table(store)
        return [(check, check.scope(context, rows)) for check in checks]

    @cached_property
    def slices(self) -> dict[Unit, SliceChecker]:
        """Deliveries come first: a partition is judged without those that are held."""
        context = self.context.with_source(self.source, self.pipeline)
        slicings = ByDelivery(self.pipeline, self.source), ByPartition(self.pipeline, self.source)
        return {s.unit: SliceChecker(s, context, self.cleaning_version) for s in slicings}

    def _check_slices(
        self, checker: SliceChecker, stage: Stage, checks: Sequence[Check]
    ) -> list[Result]:
        keys, published = (
            checker.slicing.chosen(self.partitions),
            self._published_rows(stage, checks),
        )
        return checker.report(checks, keys, published)

    def _published_rows(self, stage: Stage, checks: Sequence[Check]) -> dict[str, Relation] | None:
        if stage != "judged":
            return None
        return {check.name: scope.relation for check, scope in self.scopes(stage, checks)}

    def _check_tables(
        self, stage: Stage, checks: Sequence[Check], use_tallies: bool
    ) -> list[Result]:
        if self.context.is_run and self.pipeline.publishes and stage in ("raw", "clean"):
            return self._tallied(stage, checks, use_tallies)
        results, scopes = list(self._absences(checks)), dict[tuple[str, str | None], Scope]()
        for table in self.source.tables:
            try:
                scoped = self.scopes(stage, checks, table)
                found = evaluate(scoped)
            except WarehouseUnavailable:
                raise
            except DqError as error:
                scoped, found = [], [errored(check, error, self.context) for check in checks]
            found = [replace(result, group=table or result.group) for result in found]
            by_name = {check.name: scope for check, scope in scoped}
            scopes |= {(r.check, r.group): by_name[r.check] for r in found if scoped}
            results += found
        worst = worst_of_each(results)
        for check in checks if self.context.is_run else ():
            result = worst[check.name]
            if scope := scopes.get((check.name, result.group)):
                results[results.index(result)] = with_evidence(check, scope, result)
        return sorted(results, key=lambda result: result.group or "")

    def _absences(self, checks: Sequence[Check]) -> Iterator[Result]:
        """The results for tables that were dropped, or for there being none."""
        dropped, advice = self.source.dropped_tables(), how_to_accept(self.pipeline.name)
        for check in checks:
            if dropped and isinstance(check, SourceReadable | SchemaChanges):
                only_warns = isinstance(check, SchemaChanges) and not check.fail
                for name in dropped:
                    gone = check.result(
                        "warn" if only_warns else "fail", f"table '{name}' was dropped. {advice}"
                    )
                    yield replace(gone, group=name, badness=float("inf"))
            elif not self.source.tables:
                status: Status = "fail" if isinstance(check, SourceReadable) else "skipped"
                yield check.result(status, f"no table matches {self.pipeline.source.tables}")

    def _tallied(self, stage: Stage, checks: Sequence[Check], use_tallies: bool) -> list[Result]:
        store, scopes = self.context.store, self.scopes(stage, checks)
        if stage == "raw":
            lineage, position, since = self.source.edition, self.source.position, self._raw_deltas
        else:
            clean = CleanBuild.required(store)
            lineage, position, since = clean.lineage, clean.version, self._clean_deltas
        last = Tallies.last(store, stage, lineage) if use_tallies else None
        counted = tally_checks(scopes, last, since(last.position) if last else None)
        counted.note(store, stage, lineage, position)
        return counted.results

    def _raw_rows(
        self, source: Source, slices: Sequence[str] | None
    ) -> Callable[[Check], Relation]:
        rows = under_published_names(self.pipeline, source.to_check(slices))
        lines = cache(lambda: source.raw(slices).lines or rows)
        return lambda check: lines() if isinstance(check, UnparsedLine) else rows

    def _raw_deltas(self, position: int) -> Deltas | None:
        published = JudgedBuild.last(self.context.store)
        if published and position < published.position:  # Superseded rows may be deleted by now.
            return None
        arrivals = self.source.since(position)
        sides = [self._raw_rows(self.source, loads) if loads else None for loads in arrivals]
        return lambda check: Delta(*(side(check) if side else None for side in sides))

    def _clean_deltas(self, position: int) -> Deltas | None:
        store = self.context.store
        journal = CleanBuild.required(store).journal(store, position)
        if journal is None:
            return None
        added = None if journal.is_empty else journal.added()
        delta = Delta(added, journal.removed() if journal.has_removals else None)
        return lambda check: delta
