"""Groups that are nearly always there, and are not there now."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from dq_pipeline.checks import history
from dq_pipeline.checks.base import Check
from dq_pipeline.checks.freshness import Freshness
from dq_pipeline.checks.history import HISTORY, Evaluation
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.series import on_clock
from dq_pipeline.checks.table_measures import RowCount, how_to_accept
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.run.checking import Checker
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, sql

ABSENT = "it has no rows, though it nearly always had some"
_ACCEPTED = "accepted absences"
_COMPARED, _NEARLY_ALL, _WEEK, _FEWEST = 28, 0.85, 7, 3
_MOST_READ = 100_000


@dataclass
class _Occasion:
    """One partition, delivery or run in which the check saw some group."""

    season: Hashable
    """Its weekday, or the like: a group that is closed on Sundays is not missed then."""
    present: set[str] = field(default_factory=set)
    missed: set[str] = field(default_factory=set)


def with_absences(checker: Checker, checks: Sequence[Check], results: list[Result]) -> list[Result]:
    """Add a warning for each group that has gone. It comes after any hold was decided."""
    for check in checks:
        is_counted = isinstance(check, Freshness) or (
            isinstance(check, RowCount) and not check.period
        )
        if is_counted and check.by:
            own = [result for result in results if result.check == check.name]
            results = [*results, *_Absences(checker, check).among(own)]
    return results


def accept_absences(store: Store) -> list[str]:
    missed = (
        [e for e in history.latest(store) if ABSENT in e.message] if store.has(HISTORY.name) else []
    )
    before = set(store.state.recall(_ACCEPTED) or ())
    new = {_key(e.check_name, _group(e)): f"{e.check_name}: {_group(e)} is gone" for e in missed}
    store.state.note(_ACCEPTED, sorted(before | new.keys()) or None)
    return [said for key, said in new.items() if key not in before]


def _key(check: str, group: str) -> str:
    return fingerprint(check, group)


def _group(found: Evaluation | Result) -> str:
    label = found.group_value if isinstance(found, Evaluation) else found.group
    return (label or "").removeprefix(f"{found.delivery}, ") if found.delivery else label or ""


@dataclass(frozen=True)
class _Absences:
    checker: Checker
    check: Check

    def among(self, results: Sequence[Result]) -> Iterator[Result]:
        store, occasions = self.checker.context.store, self._recorded()
        accepted = set(store.state.recall(_ACCEPTED) or ())
        now: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            key = result.partition or result.delivery or self._now
            if result.group not in (None, result.delivery) and self._place(key) is not None:
                now[key].append(result)
        for key, own in now.items():
            occasions[key] = _Occasion(self._season(key), set(map(_group, own)))
        order = sorted(occasions, key=self._place)
        for key in sorted(now, key=self._place):
            if self._is_growing(key):
                continue
            earlier, occasion = [occasions[k] for k in order[: order.index(key)]], occasions[key]
            expected = self._expected(earlier, occasion.season)
            occasion.missed = {
                group
                for group in expected - occasion.present
                if _key(self.check.name, group) not in accepted
            }
            yield from (self._warning(now[key][0], group) for group in sorted(occasion.missed))
        back = {
            _key(self.check.name, group) for key in order[-1:] for group in occasions[key].present
        }
        if self.checker.context.is_run and accepted & back:
            store.state.note(_ACCEPTED, sorted(accepted - back) or None)

    def _expected(self, earlier: Sequence[_Occasion], season: Hashable) -> set[str]:
        if len(earlier) < (_FEWEST if self._unit == "table" else _WEEK):
            return set()
        recent = earlier[-_COMPARED:]
        peers = [occasion for occasion in earlier if occasion.season == season][-_WEEK:]
        expected = set()
        for group in set().union(*(occasion.present | occasion.missed for occasion in recent)):
            was_due = [(o.season, group in o.present or group in o.missed) for o in recent]
            open_seasons = {season for season, is_due in was_due if is_due}
            while_open = [is_due for season, is_due in was_due if season in open_seasons]
            is_usual = len(while_open) >= _FEWEST and _nearly_all(while_open)
            if is_usual and _nearly_all([group in o.present | o.missed for o in peers]):
                expected.add(group)
        return expected

    def _warning(self, other: Result, group: str) -> Result:
        advice = how_to_accept(self.checker.pipeline.name)
        return replace(
            self.check.result("warn", f"{ABSENT}. {advice}"),
            rows=0,
            badness=float("inf"),
            group=f"{other.delivery}, {group}" if other.delivery else group,
            delivery=other.delivery,
            partition=other.partition,
        )

    def _recorded(self) -> dict[str, _Occasion]:
        store, occasions, latest = (
            self.checker.context.store,
            dict[str, _Occasion](),
            dict[str, datetime](),
        )
        if not store.has(HISTORY.name):
            return occasions
        own = sql("check_name = $name AND group_value IS NOT NULL", name=self.check.name)
        since = sql("evaluated_at > $then", then=self.checker.context.now - timedelta(weeks=10))
        query = store.query(HISTORY).where(own.and_(since)).order_by(column("evaluated_at").desc())
        for found in store.read(HISTORY, query.limit(_MOST_READ)):
            key = found.partition or found.delivery or found.evaluated_at.isoformat()
            is_latest = latest.setdefault(key, found.evaluated_at) == found.evaluated_at
            if is_latest and found.group_value != found.delivery and self._place(key) is not None:
                occasion = occasions.setdefault(key, _Occasion(self._season(key)))
                (occasion.missed if ABSENT in found.message else occasion.present).add(
                    _group(found)
                )
        return occasions

    @property
    def _unit(self) -> str:
        return self.checker.pipeline.unit_of(self.check)

    @property
    def _now(self) -> str:
        return self.checker.context.now.isoformat()

    @cached_property
    def _places(self) -> Mapping[str, int]:
        source = self.checker.source
        if self._unit == "partition" and source.calendar:
            return {key: at for at, key in enumerate(source.calendar.keys)}
        files = dict.fromkeys(event.file for event in source.deliveries.load_events.values())
        return {file: at for at, file in enumerate(files)}

    def _place(self, key: str) -> Any:
        if self._unit == "table":
            return key if key[:4].isdecimal() and "T" in key else None
        return self._places.get(key)

    def _season(self, key: str) -> Hashable:
        calendar = self.checker.source.calendar
        if self._unit == "table":
            return on_clock(datetime.fromisoformat(key), self.checker.context.timezone).weekday()
        if self._unit == "partition" and calendar and calendar.settings.every in ("day", "hour"):
            return f"{calendar.start_of(key):%a %H}"
        return self._places[key] % _WEEK if self._unit == "delivery" else None

    def _is_growing(self, key: str) -> bool:
        return self._unit == "partition" and self.checker.slices["partition"].slicing.is_growing(
            key
        )


def _nearly_all(answers: Sequence[bool]) -> bool:
    return sum(answers) >= _NEARLY_ALL * len(answers)
