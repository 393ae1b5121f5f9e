"""The scan stage: it finds placeholders, writes their table and reads people's verdicts."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.built_in import listing
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.decisions import ORDINARY, PLACEHOLDER, Decision, current_decisions
from dq_pipeline.clean.layout import under_published_names
from dq_pipeline.clean.numbers import zero_padded
from dq_pipeline.clean.reader import is_listed
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.repairs.distance import Speller
from dq_pipeline.clean.settings import Cleaning
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.config.terminal import tracked
from dq_pipeline.placeholders.census import UNSURE, ScanFinding, Value, statistics_of, take_census
from dq_pipeline.placeholders.detectors import Detectors
from dq_pipeline.placeholders.second_opinion import SecondOpinion, Suspects
from dq_pipeline.placeholders.values import patch_values, rebuild_values, values_in
from dq_pipeline.sources.base import Arrivals, Source
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.records import Build, BuildPlan, Inputs, decide
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import NUMBERS, Relation, Sql, column, select, sql

_MOST_APART = 3
_DECISIONS = "the decisions"


def with_numbers_as_one(suspects: Suspects) -> Suspects:
    """Merge 999 and 999.0 under the commoner spelling, since one decision covers both."""
    left = {
        value.text: value for value in sorted(suspects, key=lambda value: (value.rows, value.text))
    }
    joined: Suspects = {}
    while left:
        _, first = left.popitem()
        same = [left.pop(text) for text in zero_padded(first.text) if text in left]
        joined[first._replace(rows=first.rows + sum(value.rows for value in same))] = suspects[
            first
        ]
    return joined


def with_families_as_one(
    suspects: Suspects, is_settled: Callable[[str], bool], is_ordinary: Callable[[str], bool]
) -> Suspects:
    """Keep the unsettled suspects. If a detector doubts many values, keep only the commonest.

    Calling that value ordinary settles its whole family. Confirming it empties that value alone,
    since nobody has seen the others, and the next value takes its place.
    """
    families: dict[str | None, list[Value]] = defaultdict(list)
    for value in sorted(suspects, key=lambda value: (-value.rows, value.text)):
        suspicion = suspects[value]
        families[suspicion.family if suspicion.verdict == UNSURE else None].append(value)
    kept: Suspects = {}
    for family, members in families.items():
        unsettled = [value for value in members if not is_settled(value.text)]
        if family is None or len(members) <= _MOST_APART:
            kept |= {value: suspects[value] for value in unsettled}
        elif unsettled and not any(is_ordinary(value.text) for value in members):
            first, *others = unsettled
            reason = suspects[first].reason + _and_others(others)
            kept[first] = suspects[first]._replace(reason=reason)
    return kept


def _and_others(others: list[Value]) -> str:
    if not others:
        return ""
    examples = ", ".join(repr(value.text[:40]) for value in others[:_MOST_APART])
    rows = sum(value.rows for value in others)
    return f" It stands for {len(others):,} more like it, in {rows:,} rows: {examples}."


MOST_IN_A_COLUMN = 500


def scan_values(
    warehouse: Warehouse,
    values_of: Mapping[str, Sql],
    is_settled: Callable[[str, str], bool] = lambda column, value: False,
    opinion: SecondOpinion | None = None,
    is_ordinary: Callable[[str, str], bool] = lambda column, value: False,
) -> list[ScanFinding]:
    """Return the findings in column order, leaving out the values that are settled."""
    names = tracked(list(values_of), "scanning", len(values_of))
    censuses = [take_census(warehouse, name, values_of[name]) for name in names]
    censuses = [census for census in censuses if census.values]
    by_column = [dict(Detectors(census).suspects()) for census in censuses]
    if opinion:
        proposed = opinion.proposed(warehouse, values_of, censuses)
        by_column = [more | built_in for more, built_in in zip(proposed, by_column, strict=True)]
    columns, suspected = [], set[Value]()
    for census, suspects in zip(censuses, by_column, strict=True):
        suspected.update(suspects)
        settled, ordinary = partial(is_settled, census.name), partial(is_ordinary, census.name)
        unsettled = with_families_as_one(with_numbers_as_one(suspects), settled, ordinary)
        order = sorted(
            unsettled,
            key=lambda value: (unsettled[value].verdict == UNSURE, -value.rows, value.text),
        )
        kept: Suspects = {value: unsettled[value] for value in order[:MOST_IN_A_COLUMN]}
        columns.append((census, kept))
    if opinion:
        opinion.review(columns, suspected)
    return [
        ScanFinding(census.name, value.text, value.rows, verdict, why, statistics_of(census, value))
        for census, suspects in columns
        for value, (verdict, why, _) in suspects.items()
        if verdict != ORDINARY
    ]


class Placeholder(NamedTuple):
    """One finding of the scan, in a pipeline with `scan: true`."""

    column_name: str
    """The column that holds the value."""
    value: str
    """The suspected value."""
    row_count: int
    """The number of rows that hold it."""
    verdict: str
    """`placeholder` or `unsure` while it waits for a person, and then `confirmed`."""
    reason: str
    """Why it is suspected."""
    statistics: str
    """The figures behind that reason, as JSON."""


PLACEHOLDERS = Ledger(
    "placeholders", Placeholder, UserText(cells=["value"], messages=["reason", "statistics"])
)


class ScanBuild(Build):
    stage = "scan"
    user_text = ["notes", "counts"]

    source_version: str = ""
    position: int = 0
    """The source's position at this build."""
    loads: list[str] | None = None
    """The deliveries that the scan saw; None if the source is a table."""
    counts: list[tuple[str, str, int]] = []
    """If the source is a table: each finding's column, value and rows."""
    arrived: list[tuple[str, int]] = []
    """By column, the latest new rows that hold a confirmed placeholder."""
    notes: list[str] = []


def confirmed_values(store: Store) -> dict[str, list[str]]:
    """The confirmed placeholders, keyed by the `name_key` of their column."""
    found: dict[str, list[str]] = {}
    for decision in current_decisions(store):
        if (decision.kind, decision.value) == (PLACEHOLDER, PLACEHOLDER):
            found.setdefault(name_key(decision.column_name), []).append(decision.input_text)
    return found


@dataclass(frozen=True)
class Scanner:
    """Builds the scan stage of one pipeline."""

    store: Store
    settings: Cleaning
    source: Source
    references: Mapping[str, Reference]
    opinion: SecondOpinion | None
    sensitive: Sequence[str] = ()
    """The sensitive columns. They are not scanned, as nobody could be shown the findings."""

    def _scanned(self, loads: Sequence[str] | None = None) -> Relation:
        raw = self.source.raw(loads)
        rows = under_published_names(self.settings, raw.rows)
        added = raw.rows.columns.keys() - set(raw.names)
        sensitive = {find_name(name, rows.columns) for name in self.sensitive}
        return rows.only(rows.columns.keys() - added - sensitive)

    @cached_property
    def _decided(self) -> dict[tuple[str, str], Decision]:
        decisions = (
            decision for decision in current_decisions(self.store) if decision.kind == PLACEHOLDER
        )
        return {
            (name_key(decision.column_name), decision.input_text): decision
            for decision in decisions
        }

    @cached_property
    def _spellers(self) -> dict[str, Speller]:
        standardized = (name for name, rules in self.settings.columns.items() if rules.standardize)
        return {name: Speller(self.references[name]) for name in standardized}

    def open_findings(self, values_of: Mapping[str, Sql] | None = None) -> list[ScanFinding]:
        """Scan, leaving out what people have decided and what the pipeline file accounts for."""
        values_of = values_in(self._scanned()) if values_of is None else values_of
        return scan_values(
            self.store.warehouse, values_of, self._is_settled, self.opinion, self._is_ordinary
        )

    def confirmed(self, loads: Sequence[str] | None = None) -> list[Placeholder]:
        """Count the rows of each confirmed placeholder, in all deliveries or only in `loads`."""
        rows, counted = self._scanned(loads), []
        for (key, text), decision in sorted(self._decided.items()):
            if decision.value == PLACEHOLDER and (name := find_name(key, rows.columns)):
                listed = is_listed(column(name), rows.columns[name], [text])
                counted.append((name, decision, sql("COUNT_IF($listed)", listed=listed)))
        figures = {f"n{at}": figure for at, (*_, figure) in enumerate(counted)}
        counts = self.store.warehouse.rows(select(figures, rows.source))[0] if counted else ()
        return [
            Placeholder(name, decision.input_text, int(n or 0), "confirmed", decision.story, "{}")
            for (name, decision, _), n in zip(counted, counts, strict=True)
        ]

    def build(self, *, full_refresh: bool = False) -> ScanBuild:
        """A placeholder stands out from its whole column, so all distinct values are weighed."""
        store, opinion, last = self.store, self.opinion, ScanBuild.last(self.store)
        inputs, version, rows = self._inputs(), self.source.version, self._scanned()
        plan = decide(store, last, inputs, full_refresh=full_refresh)
        if last and plan.action == "skip":
            return last
        arrivals = self.source.since(last.position) if last else Arrivals()
        if plan.action == "patch" and not self._can_read(arrivals.removed):
            plan = BuildPlan("rebuild", "it missed rows that have been deleted since")
        sides = [(sign, loads) for sign, loads in zip((1, -1), arrivals, strict=True) if loads]
        with Changeset(store, last, plan) as changes:
            if not self.source.deliveries.events:  # Any change rebuilds, so nothing is kept.
                values_of: Mapping[str, Sql] = values_in(rows)
            elif changes.is_patch:
                changed = [(sign, self._scanned(loads)) for sign, loads in sides]
                values_of = patch_values(changes, rows, changed)
            else:
                values_of = rebuild_values(changes, rows)
            are_counted = last and last.inputs.data.get(_DECISIONS) == inputs.data[_DECISIONS]
            is_patch = changes.is_patch and are_counted
            confirmed = self._confirmed_after(sides) if is_patch else self.confirmed()
            findings = [
                Placeholder(name, value, count, verdict, why, json.dumps(statistics))
                for name, value, count, verdict, why, statistics in self.open_findings(values_of)
            ]
            findings += confirmed
            arrived = last.arrived if last else []
            if last and last.source_version != version:
                arrived = self._arrived(last, confirmed)
            counts = [(found.column_name, found.value, found.row_count) for found in findings]
            build = ScanBuild(
                source_version=version,
                position=self.source.position,
                loads=self._deliveries,
                counts=[] if self._deliveries else counts,
                arrived=arrived,
                notes=opinion.notes if opinion else [],
                finished=not opinion or opinion.is_complete,
            )
            changes.replace_rows(PLACEHOLDERS.name, PLACEHOLDERS.columns, findings)
            return changes.commit(build, inputs)

    def _inputs(self) -> Inputs:
        source, opinion, columns = self.source, self.opinion, self.settings.columns.items()
        other_names = {name: rules.also_named for name, rules in columns}
        missing = self.settings.source.missing, {name: rules.missing for name, rules in columns}
        return Inputs(
            settings={
                "the source": source.edition,
                "the source's columns": fingerprint(
                    self._scanned().columns, source.exact_types, other_names
                ),
                "the erased keys": source.erased_keys.version,
            },
            data={
                "the deliveries": source.version,
                "the pipeline file": fingerprint(missing, *self._spellers),
                "the allowed values": fingerprint(
                    {name: listed.fingerprint for name, listed in self.references.items()}
                ),
                _DECISIONS: fingerprint([made.decision_id for made in self._decided.values()]),
                "the model": fingerprint(opinion and opinion.fingerprint()),
            },
        )

    def _can_read(self, loads: Sequence[str]) -> bool:
        """Whether the source still has the rows of these deliveries, which no longer count."""
        if not loads:
            return True
        raw, deliveries = self.source.raw(loads), self.source.deliveries
        there = self.store.warehouse.count((raw.lines or raw.rows).source)
        is_whole = there == sum(map(deliveries.rows_in_raw, loads))
        return is_whole and deliveries.lost.keys().isdisjoint(loads)

    def _confirmed_after(self, sides: Sequence[tuple[int, Sequence[str]]]) -> list[Placeholder]:
        """The stored counts, with those of the deliveries that came and went."""
        stored = [found for found in self.store.read(PLACEHOLDERS) if found.verdict == "confirmed"]
        rows = Counter({found[:2]: found.row_count for found in stored})
        for sign, loads in sides:
            rows.update({found[:2]: sign * found.row_count for found in self.confirmed(loads)})
        return [found._replace(row_count=rows[found[:2]]) for found in stored]

    @property
    def _deliveries(self) -> list[str] | None:
        return list(self.source.since(0).added) or None

    def _arrived(self, last: ScanBuild, confirmed: list[Placeholder]) -> list[tuple[str, int]]:
        """Count placeholders in new deliveries or, for a table, the rise since the last scan."""
        if self._deliveries is not None:
            confirmed = self.confirmed(sorted({*self._deliveries} - {*(last.loads or ())}))
        before = {(name, text): rows for name, text, rows in last.counts}
        more: Counter[str] = Counter()
        for finding in confirmed:
            old_rows = before.get((finding.column_name, finding.value), 0)
            more[finding.column_name] += max(0, finding.row_count - old_rows)
        return sorted((+more).items())

    def _is_ordinary(self, name: str, text: str) -> bool:
        decision = self._decided.get((name_key(name), text))
        return decision is not None and decision.value != PLACEHOLDER

    def _is_settled(self, name: str, text: str) -> bool:
        listed = find_name(name, self.settings.columns)
        missing = [*self.settings.source.missing]
        missing += self.settings.columns[listed].missing if listed else []
        padded = zero_padded(text)
        is_number = listed is not None and self.settings.columns[listed].type in NUMBERS
        return (
            any((name_key(name), spelling) in self._decided for spelling in (text, *padded))
            or text in map(str.strip, missing)
            or (is_number and not set(padded).isdisjoint(map(str.strip, missing)))
            or bool(listed in self.references and self.references[listed or ""].match(text))
            or bool(listed in self._spellers and self._spellers[listed or ""].resolve(text, ""))
        )


class NoNewPlaceholders(Check):
    """The latest new rows hold no value that was confirmed as a placeholder.

    A problem is a warning. For a source table, it warns when more rows hold such a value than at
    the last scan.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        built = ScanBuild.last(scope.context.store)
        if built is None:
            return Result("skipped", "nothing has been scanned")
        arrived = built.arrived
        lines = [f"{name}: a confirmed placeholder in {n:,} new rows" for name, n in arrived]
        return listing(lines, "warn", "no confirmed placeholder has arrived")
