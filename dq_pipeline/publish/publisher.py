"""The judged stage: what would be published, prepared aside for the gate."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import NamedTuple

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.evaluate import Scoped
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Context
from dq_pipeline.checks.tallies import Delta, Deltas, proved_unique
from dq_pipeline.clean.arrival import Arrival
from dq_pipeline.clean.cells import CHANGES, CLEAN_CHANGES, change_log, row_ids
from dq_pipeline.clean.dedupe import DUPLICATES
from dq_pipeline.clean.held import HeldBuild
from dq_pipeline.clean.layout import under_published_names
from dq_pipeline.clean.open_cells import RepairTarget
from dq_pipeline.clean.record import CleanBuild, Journal, row_list
from dq_pipeline.clean.repairs.compute import Formulas
from dq_pipeline.clean.settings import Cleaning
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.publish.causes import Causes
from dq_pipeline.publish.comparison import Comparison
from dq_pipeline.publish.edits import Edits
from dq_pipeline.publish.final import fill_changes, final_rows
from dq_pipeline.publish.proofs import ACCEPTED, PublishedContext
from dq_pipeline.publish.publications import PUBLICATIONS, Publication, Withdrawal
from dq_pipeline.publish.record import (
    QUARANTINE,
    Balance,
    JudgedBuild,
    JudgeThresholds,
    Summary,
    published_name,
)
from dq_pipeline.publish.split import Split, before_split
from dq_pipeline.sources.base import Source, is_row_of, load_of_row, partition_of_row
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.records import Build, BuildPlan, Inputs, decide
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    all_of,
    any_of,
    column,
    has_key_in,
    sql,
    union_all,
)

_RULES = "the quarantine rules"


class PendingBuild(NamedTuple):
    """A build that has not been committed."""

    build: JudgedBuild
    scopes: Callable[[Sequence[Check]], list[Scoped]]
    """Scopes checks to the tables as they would be."""
    deltas: Deltas | None
    publication: Publication | None = None
    """None if the tables stay as they are."""


class _Touched(NamedTuple):
    """The rows that a build writes, and those that it removes first."""

    rows: Relation
    """The clean rows to publish or quarantine."""
    unparsed: Relation | None
    gone: Sql | None = None
    """The `_row` of rows to take out first."""
    logged: Sql = sql("TRUE")
    """Selects the clean table's logged changes that belong to `rows`."""


@dataclass(frozen=True)
class _Tables:
    """The published table and the quarantine, or some rows of each."""

    published: Relation
    quarantine: Sql
    held: Collection[str]
    """The deliveries that are in `quarantine` whole."""

    @cached_property
    def all_rows(self) -> Relation:
        return before_split(self.published, _without_loads(self.held, self.quarantine))

    def seen_by(self, check: Check) -> Relation:
        """A quarantine rule also counts the rows that it quarantines."""
        return self.all_rows if check.quarantines else self.published


def _without_loads(loads: Collection[str], rows: Sql) -> Sql:
    others = "SELECT * FROM $rows AS t WHERE NOT $listed"
    return sql(others, rows=rows, listed=is_row_of(loads)) if loads else rows


def _stored(changes: Changeset, rows: Relation) -> Relation:
    """Finding the rows that a patch replaces scans the table, so it is done once."""
    return rows.over(changes.scratch("replaced_rows", rows.source))


@dataclass(frozen=True)
class Publisher:
    """Prepares the judged stage's tables, which the gate then commits or refuses."""

    context: Context
    source: Source
    settings: Cleaning
    filled: Sequence[RepairTarget]
    judge: JudgeThresholds
    rules: Sequence[RowRule]
    """The rules that quarantine a failing row."""
    edits: Edits
    quotes_cells: bool = False
    """Whether a publication gives examples of the cells that change."""
    clean_checks: Sequence[Check] = ()
    """If one proves the key unique, pairing rows by it takes no pass over the table."""

    @property
    def store(self) -> Store:
        return self.context.store

    @property
    def built_from(self) -> list[Build]:
        return [self._clean, self._fills, self.held]

    @cached_property
    def held(self) -> HeldBuild:
        return HeldBuild.last(self.store) or HeldBuild()

    def inputs(self, gate_settings: object) -> Inputs:
        always_differs = self.store.run_id if self._split.reads_clock_or_other_tables else ""
        return Inputs(
            settings={
                "the clean table": self._clean.lineage,
                _RULES: self._rules,
                "the judge": fingerprint(self.judge if self.filled else None),
            },
            data={
                "the clean rows": str(self._clean.version),
                "the fills": str(self._fills.version),
                "the rows loaded": fingerprint(self.source.totals()),
                "the holds": fingerprint(self.held.loads),
                "the gate": fingerprint(gate_settings),
                "the clock and other tables": always_differs,
            },
        )

    def plan(self, last: JudgedBuild | None, inputs: Inputs, *, full_refresh: bool) -> BuildPlan:
        plan = decide(self.store, last, inputs, full_refresh=full_refresh)
        if last and plan.action == "patch" and not self._journal(last):
            return BuildPlan("rebuild", "it missed a build of the clean table")
        return plan

    def as_published(self, checks: Sequence[Check]) -> list[Scoped]:
        """Scope the checks to the tables as they were last committed."""
        store, last = self.store, JudgedBuild.required(self.store)
        tables = _Tables(last.published(store), store.table(QUARANTINE), last.held)

        def balance() -> Balance:
            published, quarantined = map(store.count, (tables.published.label, QUARANTINE))
            return last.balance._replace(published=published, quarantined=quarantined)

        return self._scopes(checks, tables, last, balance)

    def unchanged(self) -> PendingBuild:
        return PendingBuild(JudgedBuild.required(self.store), self.as_published, lambda _: Delta())

    def prepare(self, changes: Changeset, last: JudgedBuild | None) -> PendingBuild:
        store, split, name = self.store, self._split, published_name(self.store)
        last = last if changes.is_patch else None
        violations = split.violations()
        violations = violations and changes.scratch("violations", violations)
        touched = self._touched(changes, last, violations)
        rows = split.with_reasons(self._final(touched.rows), violations)
        if last:  # A patch's rows are read several times before they are stored.
            rows = rows.over(changes.scratch("judged_rows", rows.source))
        published = changes.write(
            name, split.published_columns, split.published(rows), touched.gone
        )
        quarantined = split.quarantined(rows, touched.unparsed)
        if newly_held := self.held.loads.keys() - self._still_held(last):
            whole = self.held.rows(store).where(is_row_of(newly_held))
            quarantined = union_all([quarantined, split.held_whole(whole)])
        added = _Tables(
            Relation(name, published, split.published_columns),
            changes.write(QUARANTINE, split.quarantine_columns, quarantined, touched.gone),
            newly_held,
        )
        self._write_changes(changes, touched, added)
        removed = self._already_published(last, touched.gone) if last and touched.gone else None
        summary = Summary.of(last) if last else Summary()
        if removed:
            removed = replace(removed, published=_stored(changes, removed.published))
        had_rows, names = summary.published, self._clean.traced
        for sign, side in ((1, added), (-1, removed)):
            if side:
                summary.add(store.warehouse, side.published.source, side.quarantine, names, sign)
        old = removed and removed.published if last else self._as_stored()
        if old:
            publication = self._compared(changes, old, added)
        else:
            publication = Publication(added=summary.published - had_rows)
        changes.append(PUBLICATIONS, publication.as_record(store))
        loaded, superseded, erased = self.source.totals()
        duplicates = store.count(DUPLICATES)
        balance = Balance(
            loaded, summary.published, summary.quarantined, duplicates, superseded, erased
        )
        build = JudgedBuild(
            columns=split.published_columns,
            quarantine_columns=split.quarantine_columns,
            judge=self.judge.model_copy(update={"certified": self._fills.certified}),
            balance=balance,
            position=self.source.position,
            edition=self.source.edition,
            held=self.held.loads,
            settings=self.edits.versions,
            clean_version=self._clean.version,
            fills_version=self._fills.version,
        ).model_copy(update=summary.as_fields())
        after = _Tables(
            added.published.over(changes.after(name)), changes.after(QUARANTINE), build.held
        )
        guarded = publication.guarded
        scopes = partial(
            self._scopes, tables=after, build=build, balance=lambda: build.balance, guarded=guarded
        )

        def delta(check: Check) -> Delta:
            return Delta(added.seen_by(check), removed.seen_by(check) if removed else None)

        return PendingBuild(build, scopes, delta if last else None, publication)

    def _as_stored(self) -> Relation | None:
        """The published table as it is, whatever was done to it since its build."""
        store, name, last = self.store, published_name(self.store), self.edits.last
        stored = {c.name: c.type for c in store.columns(name)} if store.has(name) else {}
        known = {store.warehouse.stored_name(n): n for n in (last.columns if last else ())}
        columns = {known.get(found, found): kind for found, kind in stored.items()}
        return store.relation(name, columns) if find_name("_row", columns) else None

    def _compared(self, changes: Changeset, old: Relation, new: _Tables) -> Publication:
        last, split = self.edits.last, self._split
        own, inherited = self._clean.fields, self._clean.inherited
        cells = [name for name in new.published.columns if name in own and name not in inherited]
        places = self.source.row_places(last.bookmark if last else None)
        whole, key = new.published, self.settings.key
        is_filled = any(find_name(target.name, key) for target in self.filled)
        if is_filled or not proved_unique(self.store, self.clean_checks, key):
            whole = whole.over(changes.after(whole.label))
        comparison = Comparison(changes, old, new.published, whole, own, cells, key, places)
        duplicates = self.store.table(DUPLICATES) if self.settings.dedupe else None
        fates = comparison.fates(_without_loads(new.held, new.quarantine), duplicates)
        # Without the old settings, only a fingerprint of all rules tells that none has changed.
        are_known = last and (last.settings or last.inputs.settings.get(_RULES) == self._rules)
        steady = [rule.name for rule in self.rules if are_known and split.is_by_row(rule)]
        quoted = [name for name in cells if name_key(name) not in self.context.sensitive]
        causes = Causes(self.source, self.edits, cells, self.rules, steady, self._fills.columns)
        return causes.publication(comparison, fates, quoted if self.quotes_cells else ())

    @property
    def _rules(self) -> str:
        calendar = self.source.calendar and self.source.calendar.settings
        return fingerprint(
            [rule.signature() for rule in self.rules], self.context.dialect, calendar
        )

    @cached_property
    def _clean(self) -> CleanBuild:
        return CleanBuild.required(self.store)

    @cached_property
    def _fills(self) -> FillsBuild:
        return (FillsBuild.last(self.store) if self.filled else None) or FillsBuild()

    @cached_property
    def _split(self) -> Split:
        final = self._final(self._clean.table(self.store))
        raw = final
        if any(rule.stage == "raw" for rule in self.rules):
            raw = under_published_names(self.settings, self.source.raw().rows)
        return Split(final, raw, self.rules, self.context, self._slice_key)

    def _final(self, clean: Relation) -> Relation:
        return final_rows(self.store, clean, self.filled, self._fills.defaults, self._formulas)

    @cached_property
    def _formulas(self) -> Formulas:
        return Formulas(self.settings, Arrival(self.source, self.settings.timezone))

    def _slice_key(self, rule: RowRule) -> Sql | None:
        unit, source = rule.unit(partitioned=self.source.calendar is not None), self.source
        if unit == "partition":
            return partition_of_row(source.by_partition(source.deliveries.current()))
        return load_of_row() if unit == "delivery" else None

    def _journal(self, last: JudgedBuild) -> Journal | None:
        return self._clean.journal(self.store, last.clean_version)

    def _still_held(self, last: JudgedBuild | None) -> set[str]:
        """The deliveries whose rows can stay in `quarantine` as they are."""
        journal = self._journal(last) if last else None
        # A held delivery may have entered the clean table since then, and left it again.
        if not (last and journal) or journal.has_removals:
            return set()
        return {load for load, _ in last.held.items() & self.held.loads.items()}

    def _touched(
        self, changes: Changeset, last: JudgedBuild | None, violations: Sql | None
    ) -> _Touched:
        clean = self._clean.table(self.store)
        if last is None:
            return _Touched(clean, self.source.raw().unparsed)
        journal, arrivals = self._journal(last), self.source.since(last.position)
        assert journal
        changed = clean.where(sql("FALSE")) if journal.is_empty else journal.current()
        unparsed = self.source.raw(arrivals.added).unparsed if arrivals.added else None
        near = self.store.warehouse.bounds(["row_id"], "t", row_ids(changed.source))
        logged = all_of([*near, sql("build > $since", since=last.clean_version)])
        gone = [row_list(journal.removed().source)] if journal.has_removals else []
        if arrivals.removed and (lines := self.source.raw(arrivals.removed).unparsed):
            gone.append(row_list(lines.source))
        if outdated := last.held.keys() - self._still_held(last):
            gone.append(row_list(self.store.table(QUARANTINE)).where(is_row_of(outdated)))
        if others := self._also_touched(changes, last, changed, violations):
            gone.append(row_list(others))
            again = clean.where(has_key_in(["_row"], "t", others))
            changed = clean.over(
                changes.scratch("redone", union_all([changed.query(), again.source]))
            )
            logged = any_of([logged, has_key_in(["row_id"], "t", row_ids(others))])
        listed = changes.scratch("gone", row_list(union_all(gone)).distinct()) if gone else None
        return _Touched(changed, unparsed, listed, logged)

    def _also_touched(
        self, changes: Changeset, last: JudgedBuild, changed: Relation, violations: Sql | None
    ) -> Sql | None:
        """Rows that are the same in the clean table, and now get another fill or verdict."""
        store, queries = self.store, list[Sql]()
        if self._fills.revised > last.fills_version:
            fillable = [target.is_open(self._clean.table(store)) for target in self.filled]
            fillable += [  # A blank that a person could not tell takes the default.
                sql(
                    "$source = 'review' AND $own IS NULL",
                    source=column(f"{blank.name}_source"),
                    own=column(blank.name),
                )
                for blank in self.filled
            ]
            queries.append(row_list(store.table(store.pipeline)).where(any_of(fillable)))
        if violations:
            quarantined = _without_loads(last.held, store.table(QUARANTINE))
            queries.append(self._split.rows_with_new_outcome(violations, quarantined))
        if not queries:
            return None
        others = row_list(union_all(queries)).where(
            has_key_in(["_row"], "t", changed.source).not_()
        )
        listed = changes.scratch("others", others.distinct())
        return listed if store.warehouse.count(listed) else None

    def _write_changes(self, changes: Changeset, touched: _Touched, added: _Tables) -> None:
        cleaned = self.store.relation(CLEAN_CHANGES, CHANGES.columns).where(touched.logged)
        filled = change_log(
            changes,
            "publish",
            fill_changes(self.store, added.all_rows, self.filled, self._formulas),
        )
        both = union_all([cleaned.source, filled])
        gone = touched.gone and row_ids(touched.gone)
        changes.write(CHANGES.name, CHANGES.columns, both, gone, ["row_id"])

    def _already_published(self, last: JudgedBuild, rows: Sql) -> _Tables:
        listed = self.store.warehouse.is_listed(rows)
        published, quarantine = last.published(self.store), last.quarantine(self.store)
        return _Tables(published.where(listed), quarantine.where(listed).source, last.held)

    def _scopes(
        self,
        checks: Sequence[Check],
        tables: _Tables,
        build: JudgedBuild,
        balance: Callable[[], Balance],
        guarded: Sequence[Withdrawal] = (),
    ) -> list[Scoped]:
        fills = self._fills
        context = PublishedContext(
            **{field.name: getattr(self.context, field.name) for field in fields(Context)},
            balance=balance,
            guarded=guarded,
            is_accepted=bool(guarded) and self.store.state.recall(ACCEPTED) == self.edits.version,
            filled=self.filled,
            judge=build.judge,
            fills_are_published=fills.finished and fills.version == build.fills_version,
        )
        return [(check, check.scope(context, tables.seen_by(check))) for check in checks]
