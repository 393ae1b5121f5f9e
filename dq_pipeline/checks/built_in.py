"""Checks of loading and cleaning that a pipeline gets without asking."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.result import Result, Status
from dq_pipeline.checks.row_rule import Remark, RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.clean.cells import CHANGES, CLEAN_CHANGES, is_unreadable
from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.clean.spellings import SPELLINGS
from dq_pipeline.config.names import name_key
from dq_pipeline.sources.base import RawBuild
from dq_pipeline.sources.deliveries import Deliveries
from dq_pipeline.warehouse.sql import Sql, sql

UNPARSED_LINE = "unparsed_line"

_LISTED = 10
_IF_INTENDED = "If that is right, make it `optional` or list its header in `also_named`."


def listing(problems: Sequence[str], status: Status, all_well: str) -> Result:
    """A result that counts problems which quote no cell, and gives the first few."""
    if not problems:
        return Result("pass", all_well, 0)
    more = f"\n… and {len(problems) - _LISTED:,} more." if problems[_LISTED:] else ""
    return Result(status, "\n".join(problems[:_LISTED]) + more, len(problems))


class SourceReadable(Check):
    """The source table exists and can be read.

    A problem blocks the run, except in a pipeline with `source.tables`.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        return Result("pass", f"{scope.relation.label} has {len(scope.relation.columns)} columns")


class FilesReadable(Check):
    """Every file could be read. One that cannot is left out, and the others load.

    A problem is a failure, which names the file and the cause. The file's earlier version still
    counts.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        loaded = RawBuild.last(scope.context.store)
        if loaded is None:
            return Result("skipped", "nothing has been loaded")
        causes = [cause for _, cause in loaded.failures]
        listed = listing(causes, "fail", f"files read: {loaded.files:,}")
        if not causes:
            return listed
        names = ", ".join(name for name, _ in loaded.failures[:_LISTED])
        summary = f"files that cannot be read: {len(causes):,} ({names})"
        lines = (re.match(rf"{re.escape(name)}:\d+", cause) for name, cause in loaded.failures)
        places = [line[0] for line in lines if line][:_LISTED]
        return replace(listed, summary=summary, detail=listed.summary, places=places)


class ColumnsPresent(Check):
    """Each file has the listed columns. In one that lacks a column, its cells are empty.

    A problem is a warning, which names the likely new header. It also warns if the name of an
    `optional` column looks mistyped.
    """

    mode: str
    required: dict[str, list[str]]
    """By column, the headers under which it may arrive."""
    optional: dict[str, list[str]]

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        deliveries = Deliveries.of(scope.context.store, self.mode)
        load_events = [
            deliveries.load_events[load] for load in (*deliveries.current(), *deliveries.held())
        ]
        lacking = {
            header: self._lacking(header) for header in {event.header for event in load_events}
        }
        headers = [json.loads(header or "[]") for header in lacking]
        problems = [
            f"{event.file} has no column '{name}'. {self._advice(name, event.header, headers)}"
            for event in load_events
            for name in lacking[event.header]
        ]
        seen = set(map(name_key, deliveries.column_names(deliveries.load_events)))
        listed = {name_key(h) for own in (self.required | self.optional).values() for h in own}
        for name, headers in self.optional.items():
            alike = get_close_matches(name_key(name), seen - listed, n=1, cutoff=0.8)
            if alike and seen.isdisjoint(map(name_key, headers)):
                problems.append(f"No file has the optional column '{name}'. Is it '{alike[0]}'?")
        result = listing(problems, "warn", "no file lacks a listed column")
        return replace(result, columns=sorted({name for own in lacking.values() for name in own}))

    def _advice(self, name: str, header: str | None, others: Sequence[list[str]]) -> str:
        """The new header is likely spelt like the old one, in its place, or the only new one."""
        own, known = json.loads(header or "[]"), set(map(name_key, self.required[name]))
        listed = {name_key(h) for hs in (self.required | self.optional).values() for h in hs}
        before = next((h for h in others if known & set(map(name_key, h))), [])
        new = [h for h in own if name_key(h) not in {*listed, *map(name_key, before)}]
        in_place = [h for h, was in zip(own, before, strict=False) if name_key(was) in known]
        likely = get_close_matches(name, new, n=1, cutoff=0.7) or [h for h in in_place if h in new]
        if not (likely := likely or (new if before and len(new) == 1 else [])):
            return _IF_INTENDED
        also = json.dumps([*self.required[name][1:], likely[0]], ensure_ascii=False)
        return f"It seems to be called '{likely[0]}' now. If so, add `also_named: {also}` to it."

    def _lacking(self, header: str | None) -> list[str]:
        present = set(map(name_key, json.loads(header or "[]")))
        required = self.required.items()
        return [name for name, headers in required if present.isdisjoint(map(name_key, headers))]


class SnapshotCounts(Check):
    """The snapshot that arrived last is the one that counts.

    A problem is a warning.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        store = scope.context.store
        deliveries = Deliveries.of(store, "snapshot")
        problems = [
            f"{event.file} was superseded on arrival: {current.file} comes after it by name."
            for current in (deliveries.load_events[load] for load in deliveries.current())
            for event in deliveries.passed_over()
            # Files that arrive together supersede each other, so only their own run warns.
            if event.run_id == store.run_id or event.run_id != current.run_id
        ]
        return listing(problems, "warn", "no file was superseded on arrival")


class DeliverySize(Check):
    """No replacement or snapshot has under half the rows of the one before, unless accepted.

    A problem blocks the run.
    """

    mode: str

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        store = scope.context.store
        advice = f"If that is right, run `dq accept {store.pipeline}`; if not, `dq unload`."
        shrinkages = [
            f"{shrinkage}. {advice}" for shrinkage in Deliveries.of(store, self.mode).shrinkages()
        ]
        return listing(shrinkages, "fail", "no delivery has shrunk by half")


class NoPartition(Check):
    """Every row belongs to a partition.

    A problem is a warning. A row with no date, or whose partition has not begun, is quarantined and
    counts towards `max_quarantined`.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        return listing(scope.context.undated(), "warn", "every row has a partition")


class UnparsedLine(RowRule):
    """Each line has the header's columns. One that does not is quarantined with its text.

    A problem is a warning.
    """

    counted = "totals and lines that do not fit the header"
    uses_window = False

    def breaks(self, scope: Scope) -> Sql:
        return sql("_unparsed IS NOT NULL")

    def broken(self, scope: Scope) -> Sql:
        return self.breaks(scope)

    def first_failure(self, scope: Scope) -> Remark:
        first = sql(
            "SELECT _file, _line FROM $raw AS t WHERE _unparsed IS NOT NULL ORDER BY 1, 2 LIMIT 1",
            raw=scope.relation.source,
        )
        [(file, line)] = scope.context.store.warehouse.rows(first)
        return Remark(f"The first is {file}:{line}.")


class TypeHolds(RowRule):
    """The value can be read as the column's type. If not, its row is quarantined.

    A problem is a warning.
    """

    counted = "unreadable values"
    uses_window = False

    def breaks(self, scope: Scope) -> Sql:
        return is_unreadable(self.subject or "")

    def broken(self, scope: Scope) -> Sql:
        return self.breaks(scope)

    def first_failure(self, scope: Scope) -> Remark:
        store = scope.context.store
        first = sql(
            """SELECT t._file, t._line, c.before, c.source, c.reason FROM $clean AS t
            JOIN $changes AS c ON c.row_id = t._row AND c.column_name = $name
            WHERE $fault ORDER BY t._file, t._line, t._row, c.source LIMIT 1""",
            clean=scope.relation.source,
            changes=store.table(CLEAN_CHANGES if store.has(CLEAN_CHANGES) else CHANGES.name),
            name=self.subject,
            fault=is_unreadable(self.subject or "", "t"),
        )
        for file, line, text, source, reason in store.warehouse.rows(first):
            place = f"{file}:{line}" if line else file
            if source == "computed":
                return Remark(f"`{reason}` gives no {scope.type()}.", place)
            same = sql(
                "column_name = $name AND TRIM(typed) = TRIM($text)", name=self.subject, text=text
            )
            spellings = store.read(SPELLINGS, store.query(SPELLINGS).where(same))
            problem = next((s.problem for s in spellings if s.problem), f"is not a {scope.type()}")
            return Remark(f"'{text[:80]}' {problem}.", place)
        return Remark()


class CorrectionsApply(Check):
    """Every correction finds its row, is allowed, and was written for what the source holds.

    A problem is a warning, with the entry's file and line. An entry whose value is not allowed, or
    whose source cell has changed, still applies; edit its reason to confirm it. A value that does
    not have the column's type is left out.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        built = CleanBuild.last(scope.context.store)
        problems = built.correction_problems if built else []
        listed = listing([problem for _, problem in problems], "warn", "all corrections apply")
        if not problems:
            return listed
        summary = f"problems: {len(problems):,}; tolerated: 0"
        places = list(dict.fromkeys(place for place, _ in problems[:_LISTED]))
        return replace(listed, summary=summary, detail=listed.summary, places=places)


class DependenciesHold(Check):
    """Under each `repair` rule, most groups of rows have a clear majority.

    It warns if fewer than half do. It also warns if the rows of a group agree little more than any
    two rows do (kappa below 0.2), and such a rule then repairs only plain typos.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        built = CleanBuild.last(scope.context.store)
        return listing(built.doubtful_rules if built else [], "warn", "every rule holds")
