"""Checking deliveries and partitions, each by itself."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property
from itertools import dropwhile, islice
from shlex import quote
from typing import ClassVar

from dq_pipeline.checks.base import Check, Unit
from dq_pipeline.checks.built_in import TypeHolds, UnparsedLine
from dq_pipeline.checks.evaluate import with_evidence
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Context, Earlier, Scope, Slice
from dq_pipeline.checks.series import on_clock
from dq_pipeline.checks.slices import SliceFigures, SliceVerdicts
from dq_pipeline.clean.dedupe import DUPLICATES
from dq_pipeline.clean.held import HeldBuild
from dq_pipeline.clean.layout import under_published_names
from dq_pipeline.clean.record import clean_table
from dq_pipeline.clean.settings import Cleaning
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.sources.base import Loads, Rows, SlicedRows, Source, among, is_row_of, load_of_row
from dq_pipeline.sources.deliveries import LoadEvent, Reasons
from dq_pipeline.sources.partitions import EARLIER, Calendar
from dq_pipeline.warehouse.sql import Relation, sql, union_all

_MOST_WITH_EVIDENCE = 31
_PARTITIONS_OF_HISTORY = {"hour": 5 * 168, "day": 16 * 7, "week": 104, "month": 60}
_DELIVERIES_OF_HISTORY = 120
ACCEPTED_FINDINGS = "accepted findings"


def finding_id(
    check: str, partition: str | None, group: str | None, rows: int | None, value: float | None
) -> str:
    return fingerprint(check, partition, group, rows, f"{value or 0:.9g}")


@dataclass(frozen=True)
class Slicing(ABC):
    """One way to cut a source's rows into slices, each made of whole deliveries."""

    pipeline: Pipeline
    source: Source

    unit: ClassVar[Unit]
    keeps_verdicts: ClassVar[bool]
    """Whether a slice is judged once, on arrival, or again by each run that takes it."""

    @property
    def checks(self) -> list[Check]:
        return self.pipeline.checks_of(self.unit)

    @abstractmethod
    def grouped(self, loads: Sequence[str]) -> Loads:
        """The slices that these deliveries make up, in order."""

    @abstractmethod
    def in_use(self) -> Loads:
        """The slices as they are reported: with the deliveries that their own checks hold."""

    @abstractmethod
    def chosen(self, partitions: Sequence[str], file: str | None = None) -> list[str]:
        """The keys of the slices that a command is about."""

    @abstractmethod
    def rows(self, rows: Rows, loads: Loads) -> SlicedRows: ...

    @abstractmethod
    def start(self, key: str) -> datetime:
        """On the pipeline's clock."""

    @abstractmethod
    def history(self, key: str) -> tuple[Iterable[str], int]:
        """The earlier slices that are not held, newest first, and how many to learn from."""

    @abstractmethod
    def placed(self, result: Result, key: str) -> Result:
        """The result under the slice's name, and with what has become of the slice."""

    def held(self) -> dict[str, Reasons]:
        """The held slices that later checks still report on, with the reasons."""
        return {}

    def is_growing(self, key: str) -> bool:
        return False

    def is_news(self, key: str, result: Result, judged_in: str) -> bool:
        """Whether a run reports a verdict that was reached in the run `judged_in`."""
        return True


class ByDelivery(Slicing):
    unit = "delivery"
    keeps_verdicts = True

    def grouped(self, loads: Sequence[str]) -> Loads:
        return {load: [load] for load in loads}

    def in_use(self) -> Loads:
        deliveries = self.source.deliveries
        used = {*deliveries.current(), *deliveries.held()}
        return self.grouped([load for load in deliveries.load_events if load in used])

    def chosen(self, partitions: Sequence[str], file: str | None = None) -> list[str]:
        self.source.raw()  # Raises if nothing has been loaded.
        return list(self.in_use()) if file is None else [self.source.delivery_named(file)]

    def rows(self, rows: Rows, loads: Loads) -> SlicedRows:
        return SlicedRows(rows, lambda _: load_of_row())

    def start(self, key: str) -> datetime:
        return on_clock(self.source.deliveries.load_events[key].loaded_at, self.pipeline.timezone)

    def history(self, key: str) -> tuple[Iterable[str], int]:
        deliveries = self.source.deliveries
        before = islice(
            dropwhile(lambda load: load != key, reversed(deliveries.load_events)), 1, None
        )
        sound = (
            load for load in before if not (deliveries.is_held(load) or load in deliveries.unloaded)
        )
        return sound, _DELIVERIES_OF_HISTORY

    def placed(self, result: Result, key: str) -> Result:
        deliveries = self.source.deliveries
        file = deliveries.name_of(key)
        if key in deliveries.released and not result.passed:
            result = replace(result, status="pass", badness=0).followed_by("; accepted")
        elif result.failed:
            outcome = "It is held" if deliveries.is_held(key) else "Its rows count"
            accept = f"dq accept {self.pipeline.name} {quote(file)}"
            result = result.followed_by(f". {outcome}: replace it, unload it or run `{accept}`.")
        group = file if result.group is None else f"{file}, {result.group}"
        return replace(result, group=group, delivery=file)

    def is_news(self, key: str, result: Result, judged_in: str) -> bool:
        """A warning is reported until newer files arrive, and a failure until it is dealt with."""
        deliveries, newest = self.source.deliveries, self._newest
        if key == newest.load_id or judged_in == self.source.store.run_id:
            return True
        if result.failed:
            return key not in deliveries.released
        return result.status == "warn" and deliveries.load_events[key].run_id == newest.run_id

    @cached_property
    def _newest(self) -> LoadEvent:
        return self.source.deliveries.load_events[list(self.in_use())[-1]]


class ByPartition(Slicing):
    unit = "partition"
    keeps_verdicts = False

    def held(self) -> dict[str, Reasons]:
        return {self.source.partition_of(load): why for load, why in self._held_loads().items()}

    def grouped(self, loads: Sequence[str]) -> Loads:
        by_key = self.source.by_partition(loads)
        return {key: by_key[key] for key in self._calendar.in_order(by_key)}

    def in_use(self) -> Loads:
        return self.grouped(self.source.deliveries.current_without(self._held_loads()))

    def chosen(self, partitions: Sequence[str], file: str | None = None) -> list[str]:
        has_rows = self.source.has_earlier_rows
        return [key for key in partitions if key != EARLIER or has_rows(self.in_use())]

    def rows(self, rows: Rows, loads: Loads) -> SlicedRows:
        return self.source.partition_rows(rows, loads)

    def start(self, key: str) -> datetime:
        return self._calendar.start_of(key)

    def history(self, key: str) -> tuple[Iterable[str], int]:
        calendar, held = self._calendar, self.held()
        before = reversed(calendar.keys[: max(calendar.places[key], 0)])
        sound = (earlier for earlier in before if earlier not in held)
        return sound, _PARTITIONS_OF_HISTORY[calendar.settings.every]

    def placed(self, result: Result, key: str) -> Result:
        released = self.source.deliveries.released
        may_be_accepted = result.failed and released and key not in self.held()
        is_accepted = bool(may_be_accepted and released & {*self.in_use().get(key, [])[-1:]})
        if not result.passed and (findings := self.source.store.state.recall(ACCEPTED_FINDINGS)):
            own = finding_id(result.check, key, result.group, result.rows, result.value)
            is_accepted = is_accepted or (own in findings and key not in self.held())
        if is_accepted:
            result = replace(result, status="pass").followed_by("; accepted")
        return replace(result, partition=key)

    def is_growing(self, key: str) -> bool:
        return self._calendar.is_open(key) and self.source.dated is not None

    def _held_loads(self) -> dict[str, Reasons]:
        names = {check.name for check in self.checks if check.block}
        held = self.source.deliveries.held() if names else {}
        return {load: reasons for load, reasons in held.items() if names & reasons.keys()}

    @property
    def _calendar(self) -> Calendar:
        assert self.source.calendar
        return self.source.calendar


@dataclass(frozen=True)
class SliceChecker:
    """Judges the slices of one `Slicing`: on trial before they are let in, and for the record."""

    slicing: Slicing
    context: Context
    cleaning_version: Callable[[], str]
    """Gives a fingerprint of what people have written to change how rows are cleaned."""

    def lacks_verdict(self, check: Check, key: str) -> bool:
        """True if no stored verdict applies. A change to cleaning makes a failure outdated."""
        verdict = self.verdicts.get(check, key) if self.slicing.keeps_verdicts else None
        if not verdict or any(result.status == "error" for result in verdict.results):
            return True
        return verdict.basis != self._basis(check, verdict.results)

    def judge(
        self,
        checks: Sequence[Check],
        loads: Loads,
        rows_of: Callable[[Check], Rows],
        *,
        again: bool = False,
    ) -> Iterator[tuple[str, list[Result]]]:
        """Yield each slice's results in turn, so that the caller can hold it before the next."""
        wanted = {
            c.name: {key for key in loads if again or self.lacks_verdict(c, key)} for c in checks
        }
        # Checks of the same rows get one object, and so share a query.
        sliced = cache(lambda rows: self.slicing.rows(rows, loads))
        figures = SliceFigures(
            self.context,
            [(check, sliced(rows_of(check))) for check in checks if wanted[check.name]],
            [key for key in loads if any(key in keys for keys in wanted.values())],
        )
        for key in loads:
            for check in (check for check in checks if key in wanted[check.name]):
                results = figures.results(check, self._slice(key))
                is_history = isinstance(check, Measure) and check.remembers
                lasts = self.context.is_run and (self.slicing.keeps_verdicts or is_history)
                self.verdicts.add(key, self._basis(check, results), results, lasts=lasts)
            yield key, self.verdicts.results(checks, key)
        self.verdicts.save()

    def judge_again(self, checks: Sequence[Check], keys: Collection[str]) -> None:
        """Replace these slices' kept verdicts."""
        loads, rows_of = self._view(None)
        chosen = {key: ids for key, ids in loads.items() if key in keys}
        deque(self.judge(checks, chosen, rows_of, again=True), maxlen=0)

    def report(
        self,
        checks: Sequence[Check],
        keys: Sequence[str],
        published: Mapping[str, Relation] | None = None,
    ) -> list[Result]:
        """Return the slices' results. At the gate, `published` has each check's rows."""
        slicing, is_run = self.slicing, self.context.is_run
        loads, rows_of = self._view(published)
        held = slicing.held() if published else {}
        unseen, keys = (
            [key for key in keys if key in held],
            [key for key in keys if key not in held],
        )
        if not (is_run and slicing.keeps_verdicts):  # A run reaches those only on arrival.
            deque(self.judge(checks, {key: loads.get(key, ()) for key in keys}, rows_of), maxlen=0)
        results = []
        for check in checks:
            found = [
                (key, result)
                for key in keys
                if (verdict := self.verdicts.get(check, key))
                for result in verdict.results
                if not is_run or slicing.is_news(key, result, verdict.run_id)
            ]
            placed = [slicing.placed(result, key) for key, result in found]
            for at in _in_need_of_evidence(check, placed) if is_run else ():
                key, result = found[at]
                scope = self._scope(check, slicing.rows(rows_of(check), loads).of((key,)))
                scope = replace(scope, slice=self._slice(key), group=result.group)
                placed[at] = slicing.placed(self._with_evidence(check, scope, key, result), key)
            if slicing.keeps_verdicts and not placed:
                placed = [check.result("skipped", "no delivery has been judged")]
            results += placed
            results += (_of_held(check, key, held[key]) for key in unseen)
        return results

    def scope(
        self, check: Check, keys: Sequence[str], published: Mapping[str, Relation] | None = None
    ) -> Scope:
        """Return one scope on all these slices."""
        loads, rows_of = self._view(published)
        rows = self.slicing.rows(rows_of(check), loads)
        return replace(self._scope(check, rows.of(tuple(keys))), slice_key=rows.key(tuple(keys)))

    @cached_property
    def verdicts(self) -> SliceVerdicts:
        return SliceVerdicts(self.context.store)

    def _view(
        self, published: Mapping[str, Relation] | None
    ) -> tuple[Loads, Callable[[Check], Rows]]:
        """The slices, and each check's rows. The published table has no held delivery."""
        slicing = self.slicing
        if published is None:
            rows = DeliveryRows(slicing.pipeline, slicing.source)
            return slicing.in_use(), lambda check: rows.seen_by(check, rows.with_copies)
        readers = {id(relation): among(relation) for relation in published.values()}
        current = slicing.grouped(slicing.source.deliveries.current())
        return current, lambda check: readers[id(published[check.name])]

    def _scope(self, check: Check, rows: Relation) -> Scope:
        return check.scope(self.context.without_window(), rows)

    def _slice(self, key: str) -> Slice:
        def earlier(check: str, group: str | None) -> list[Earlier]:
            keys, most = self.slicing.history(key)
            newest_first = (
                Earlier(self.slicing.start(before), result.value, result.chart.get("sketch"))
                for before in keys
                for result in self.verdicts.named(check, before)
                if result.group == group
            )
            return list(islice(newest_first, most))[::-1]

        return Slice(key, self.slicing.start(key), earlier, self.slicing.is_growing(key))

    def _with_evidence(self, check: Check, scope: Scope, key: str, result: Result) -> Result:
        if isinstance(check, Measure) and result.value is not None and self.slicing.keeps_verdicts:
            chart = check.chart(scope, float(result.value), result.chart.get("sketch"))
            result = replace(result, chart=chart)
        is_accepted = self.slicing.placed(result, key).passed
        return result if is_accepted else with_evidence(check, scope, result)

    def _basis(self, check: Check, results: Sequence[Result]) -> str:
        """A fingerprint of the settings on which a kept verdict rests."""
        if not self.slicing.keeps_verdicts:
            return ""
        failed = any(result.failed for result in results)
        if (check.name, failed) not in self._bases:
            context = self.context
            settings = (
                check.signature(),
                context.dialect,
                context.timezone,
                *sorted(context.sensitive),
            )
            self._bases[check.name, failed] = fingerprint(
                settings, failed and self.cleaning_version()
            )
        return self._bases[check.name, failed]

    @cached_property
    def _bases(self) -> dict[tuple[str, bool], str]:
        return {}


def _of_held(check: Check, partition: str, reasons: Reasons) -> Result:
    why = reasons.get(check.name)
    result = check.result("fail", why) if why else check.result("skipped", "its new rows are held")
    return replace(result, partition=partition)


def _in_need_of_evidence(check: Check, results: Sequence[Result]) -> list[int]:
    """The index of each partition's worst result, if it is bad, or of the worst delivery's."""
    worst_last = sorted(range(len(results)), key=lambda at: (results[at].rank, at), reverse=True)
    worst = sorted({results[at].partition: at for at in worst_last}.values())
    has_chart = isinstance(check, Measure) and check.per == "delivery"
    return [at for at in worst if has_chart or not results[at].passed][:_MOST_WITH_EVIDENCE]


@dataclass(frozen=True)
class DeliveryRows:
    """The rows of some deliveries, as the checks of each stage see them."""

    settings: Cleaning
    source: Source

    def seen_by(self, check: Check, clean: Rows) -> Rows:
        if isinstance(check, UnparsedLine):
            return self.lines
        if isinstance(check, TypeHolds):  # It needs `_faults`, which duplicates lack.
            return self.clean
        return self.raw if check.stage == "raw" else clean

    def raw(self, loads: Sequence[str]) -> Relation:
        return under_published_names(self.settings, self.source.raw(loads).rows)

    def lines(self, loads: Sequence[str]) -> Relation:
        raw = self.source.raw(loads)
        return raw.lines or raw.rows

    def clean(self, loads: Sequence[str]) -> Relation:
        """Return the deliveries' clean rows, including rows that are held."""
        store = self.source.store
        clean, held = clean_table(store).where(is_row_of(loads)), HeldBuild.last(store)
        if not (held and held.columns == clean.columns and (ids := held.loads.keys() & loads)):
            return clean
        rows = held.rows(store).where(is_row_of(ids)).where(sql("_unparsed IS NULL"))
        return clean.over(union_all([clean.source, clean.over(rows.source).query()]))

    def with_copies(self, loads: Sequence[str]) -> Relation:
        """Return `clean` with its duplicates, so that no slice's verdict depends on another."""
        clean = self.clean(loads)
        clean = clean.only(name for name in clean.columns if name != "_faults")
        if not self.settings.dedupe:
            return clean
        copies = clean.over(self.source.store.table(DUPLICATES)).where(is_row_of(loads))
        return clean.over(union_all([clean.query(), copies.source]))
