"""Holding each slice that fails a blocking check, before any table is built from its rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

from dq_pipeline.checks import history
from dq_pipeline.checks.base import Check, Unit
from dq_pipeline.checks.evaluate import Scoped, blocking_failures
from dq_pipeline.checks.result import Result
from dq_pipeline.clean.build import Cleaner
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.run.slices import DeliveryRows, SliceChecker, Slicing
from dq_pipeline.sources.base import Bookmark, Rows, Source, among
from dq_pipeline.sources.deliveries import Reasons
from dq_pipeline.sources.partitions import NO_PARTITION
from dq_pipeline.state.changeset import Changeset

_ADMITTED = "admitted"


@dataclass(frozen=True)
class Admission:
    """Decides which deliveries are held, by their own checks and by their partition's."""

    pipeline: Pipeline
    source: Source
    checkers: Mapping[Unit, SliceChecker]
    cleaner: Callable[[], Cleaner]
    """Makes a new cleaner on each call, since a hold can change the table's columns."""
    bookmark: Bookmark | None
    """Where the source stood at the last publish. Deliveries published by then are never held."""

    @property
    def is_done(self) -> bool:
        return not self._is_needed or self.source.store.state.recall(_ADMITTED) == self._version()

    def admit(self, partitions: Collection[str]) -> None:
        """Hold and lift deliveries until nothing changes. Held `partitions` are checked again."""
        if not self._is_needed:
            return
        # Holding a delivery revives those that it superseded, which then need a verdict too.
        deliveries, passed = self.source.deliveries, set[tuple[str, ...]]()
        old_holds = deliveries.holds()
        while (
            self._lift_outdated_holds(old_holds, partitions)
            or self._hold_undated()
            or any(self._hold_failing(checker, passed) for checker in self.checkers.values())
        ):
            pass
        deliveries.save_holds(self.source.store)
        self.source.store.state.remember(**{_ADMITTED: self._version()})

    def check_at_gate(
        self, scopes: Sequence[Scoped], partitions: Sequence[str]
    ) -> list[Result] | None:
        """Check the rows to publish of these partitions, and of any others with new rows.

        Returns the results for `partitions`, or None if it has held a partition.
        """
        if not (calendar := self.source.calendar):
            return []
        checker, deliveries = self.checkers["partition"], self.source.deliveries
        checks = [check for check, _ in scopes]
        new = checker.slicing.grouped(self._holdable(deliveries.current()))
        keys = calendar.in_order({*partitions, *new})
        published = {check.name: scope.relation for check, scope in scopes}
        results = checker.report(checks, checker.slicing.chosen(keys), published) if scopes else []
        # A check that learns from earlier partitions can pass in `admit`, and fail in its stage.
        earlier, own = self.failed_in_this_run(partitions), _by_partition(results)
        failing = [
            self._hold(loads, earlier.get(key, {}) | blocking_failures(own.get(key, []), checks))
            for key, loads in new.items()
        ]
        if not any(failing):
            return [result for result in results if result.partition in partitions]
        deliveries.save_holds(self.source.store)
        return None

    def failed_in_this_run(self, partitions: Sequence[str]) -> dict[str, Reasons]:
        """The blocking checks that have failed. One that could not run fails all `partitions`."""
        blocking = {check.name for check in self._blocking("partition")}
        failures: dict[str, Reasons] = defaultdict(dict)
        for failed in history.failures(self.source.store, blocking):
            for key in [failed.partition] if failed.partition else partitions:
                failures[key][failed.check_name] = failed.message
        return dict(failures)

    def _hold_failing(self, checker: SliceChecker, passed: set[tuple[str, ...]]) -> bool:
        """Try the slices that may yet be held, and those that are owed a lasting verdict."""
        slicing, current = checker.slicing, self.source.deliveries.current()
        checks = self._on_arrival(slicing)

        def is_due(key: str, loads: Sequence[str]) -> bool:
            if slicing.keeps_verdicts and any(checker.lacks_verdict(c, key) for c in checks):
                return True
            return bool(self._holdable(loads)) and (slicing.unit, *loads) not in passed

        slices = slicing.grouped(current) if checks else {}
        due = {key: loads for key, loads in slices.items() if is_due(key, loads)}
        unjudged = (key for key in due if any(checker.lacks_verdict(c, key) for c in checks))
        rows = DeliveryRows(self.pipeline, self.source)
        with self._cleaned([load for key in unjudged for load in due[key]]) as clean:
            for key, results in checker.judge(
                checks, due, lambda check: rows.seen_by(check, clean)
            ):
                if not self._hold(due[key], blocking_failures(results, checks)):
                    passed.add((slicing.unit, *due[key]))
        return self.source.deliveries.current() != current

    def _hold(self, loads: Sequence[str], reasons: Reasons) -> bool:
        held = self._holdable(loads) if reasons else []
        for load in held:
            self.source.deliveries.hold(load, reasons)
        return bool(held)

    def _holdable(self, loads: Sequence[str]) -> list[str]:
        released = self.source.deliveries.released
        return [load for load in loads if load not in self._published and load not in released]

    def _on_arrival(self, slicing: Slicing) -> list[Check]:
        """The checks to run before a slice is let in."""
        early = (check for check in slicing.checks if check.stage != "judged")
        return [check for check in early if check.block or slicing.keeps_verdicts]

    def _hold_undated(self) -> bool:
        source = self.source
        undated = [load for load in source.deliveries.current() if not source.has_a_date(load)]
        # A file that was published before the pipeline had partitions stays published.
        undated = undated if source.dated else self._holdable(undated)
        for load in undated:
            source.deliveries.hold(
                load, {NO_PARTITION: "it has no date, or its partition has not begun"}
            )
        return bool(undated)

    def _lift_outdated_holds(self, unexamined: set[str], retried: Collection[str]) -> bool:
        deliveries = self.source.deliveries
        held = {load: why for load, why in deliveries.held().items() if load in unexamined}
        unexamined.difference_update(held)
        outdated = [load for load in held if not self._still_applies(load, held[load], retried)]
        for load in outdated:
            deliveries.lift(load)
        return bool(outdated)

    def _still_applies(self, load: str, reasons: Reasons, retried: Collection[str]) -> bool:
        if NO_PARTITION in reasons:
            return not self.source.has_a_date(load)
        if reasons.keys() <= {check.name for check in self._blocking("partition")}:
            return self.source.partition_of(load) not in retried
        checker, blocking = self.checkers["delivery"], self._blocking("delivery")
        if any(checker.lacks_verdict(check, load) for check in blocking):
            return False
        return (
            blocking_failures(checker.verdicts.results(blocking, load), blocking).keys()
            == reasons.keys()
        )

    def _blocking(self, unit: Unit) -> list[Check]:
        return [check for check in self.pipeline.checks_of(unit) if check.block]

    @property
    def _is_needed(self) -> bool:
        source = self.source
        return bool(
            self.pipeline.checks_of("delivery") or source.calendar or source.deliveries.held()
        )

    @cached_property
    def _published(self) -> set[str]:
        return self.source.published(self.bookmark)

    def _version(self) -> str:
        checks = [
            c.signature()
            for c in (*self.pipeline.checks_of("delivery"), *self._blocking("partition"))
        ]
        source, partitions = self.source, self.pipeline.partitions
        return fingerprint(
            source.version, source.edition, checks, partitions, self.cleaner().lenient().rules
        )

    @contextmanager
    def _cleaned(self, loads: Sequence[str]) -> Iterator[Rows]:
        """Yield a reader of these deliveries' clean rows. The cleaning waits until it is called."""
        with Changeset(self.source.store) as changes:

            @cache
            def rows() -> Rows:
                return among(
                    self.cleaner().lenient().clean_in_work_table(changes, loads, votes=True)
                )

            yield lambda chosen: rows()(chosen)


def _by_partition(results: Iterable[Result]) -> dict[str | None, list[Result]]:
    grouped = defaultdict(list)
    for result in results:
        grouped[result.partition].append(result)
    return grouped
