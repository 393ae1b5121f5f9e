"""The clean stage: all rows in a rebuild, and in a patch those that something has touched."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlglot import exp

from dq_pipeline.clean.arrival import Arrival
from dq_pipeline.clean.cells import CLEAN_CHANGE_COLUMNS, CLEAN_CHANGES, change_log, row_ids
from dq_pipeline.clean.common import CommonSpellings, SpellingCounts
from dq_pipeline.clean.corrections import (
    Corrections,
    correction_problems,
    correction_records,
    read_corrections,
)
from dq_pipeline.clean.decisions import (
    DECISIONS,
    Decided,
    Decision,
    decisions_in_force,
    mended_cells,
)
from dq_pipeline.clean.dedupe import DUPLICATES, no_duplicates
from dq_pipeline.clean.derive import (
    Derivation,
    Derived,
    Touched,
    emptied_rows,
    why_placeholders_rebuild,
)
from dq_pipeline.clean.layout import (
    Field,
    headers_of,
    lay_out,
    traced_columns,
    upstream_provenance,
    with_upstream_provenance,
)
from dq_pipeline.clean.mends import ROW_NAME, Mends, all_names, given_rows, named_apart
from dq_pipeline.clean.open_cells import DISPUTES, Targets
from dq_pipeline.clean.record import JOURNAL, JOURNAL_COLUMNS, CleanBuild, row_list
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.clean.repairs.steps import StepInputs, repair_steps
from dq_pipeline.clean.settings import LOADED_AT, PARTITION, Cleaning, RepairRules
from dq_pipeline.clean.spellings import Evidence, ReadingChanged, erased_currencies, read_spellings
from dq_pipeline.clean.step import Step
from dq_pipeline.clean.typed import Typing
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.sources.base import Raw, Source, partition_of_row
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.records import BuildPlan, Inputs, decide
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Patch
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    cast,
    column,
    has_key_in,
    select,
    sql,
    union_all,
)

_PLACEHOLDERS = "the placeholders"
_FILLS_IN_CLEANING = {"sources", "copied_from", "sql", "lookup", "where"}


@dataclass(frozen=True)
class Cleaner:
    """Builds the clean table from a source and the pipeline file's settings."""

    store: Store
    source: Source
    settings: Cleaning
    references: Mapping[str, Reference]
    optional: set[str]
    targets: Targets
    lookups: Sequence[LookupTable]
    placeholders: Mapping[str, Sequence[str]]
    hides_key: bool = False
    """Whether rows are named without their key, because it is sensitive."""

    def inputs(self) -> Inputs:
        rules, raw = self.rules, self._raw
        of_source = {
            "the source's columns": fingerprint(
                raw.names, raw.rows.columns, self.source.exact_types
            ),
            "the source": self.source.edition,
            "the currencies of erased rows": fingerprint(erased_currencies(self.source)),
        }
        data = {"the deliveries": self.source.version, **rules.data}
        return Inputs(settings=rules.settings | of_source, data=data)

    @cached_property
    def rules(self) -> Inputs:
        """Fingerprints of what people write to change how rows are cleaned."""
        settings, columns = self.settings, self.settings.columns.items()
        shaping: dict[str, Any] = dict.fromkeys(
            RepairRules.model_fields.keys() - {"description", "values", "optional"}, True
        )
        shaping["fill"] = _FILLS_IN_CLEANING
        written = fingerprint(
            settings.model_dump(include=set(Cleaning.model_fields) - {"columns", "corrections"}),
            {name: rules.model_dump(include=shaping) for name, rules in columns},
            sorted(self.optional),
            self._reads_partitions and self.source.calendar and self.source.calendar.settings,
            self._reads_partitions and self.source.deliveries.renamed,
        )
        corrected = self._corrections and self._corrections.columns
        data = {name: version for step in self._steps for name, version in step.data().items()}
        return Inputs(
            settings={
                "the pipeline file": written,
                "the erased keys": self.source.erased_keys.version,
                "the columns of the corrections": fingerprint(corrected),
                "the mended columns": fingerprint(self.mends.columns),
                **{
                    f"the values of {n}": listed.fingerprint
                    for n, listed in self.references.items()
                },
            },
            data={
                _PLACEHOLDERS: fingerprint(self.placeholders),
                **data,
            },
        )

    @property
    def is_built(self) -> bool:
        """Whether the clean table was built with the current settings."""
        built = CleanBuild.last(self.store)
        return (
            built is not None and built.finished and built.inputs.settings == self.inputs().settings
        )

    @cached_property
    def decisions(self) -> list[Decision]:
        """The decisions on texts that are in force."""
        return decisions_in_force(self.store, self.targets.references)

    def build(self, *, full_refresh: bool = False, journal_read_to: int = 0) -> CleanBuild:
        """Skip, patch or rebuild. A patch clears the journal if publishing has read all of it."""
        store, last, inputs = self.store, CleanBuild.last(self.store), self.inputs()
        plan = decide(store, last, inputs, full_refresh=full_refresh)
        if last and plan.action == "skip":
            return last
        counts = self._spelling_counts(last, plan)
        if last and plan.action == "patch" and (reason := self._why_no_patch(last, inputs, counts)):
            plan = BuildPlan("rebuild", reason)
        if last and plan.action == "patch":
            is_read = max(journal_read_to, last.journal_since) >= last.version
            try:
                with Changeset(store, last, plan) as changes:
                    return changes.commit(
                        self._patch(changes, last, inputs, counts, is_read), inputs
                    )
            except ReadingChanged as reason:
                plan = BuildPlan("rebuild", str(reason))
        with Changeset(store, last, plan) as changes:
            return changes.commit(self._rebuild(changes, counts), inputs)

    def clean_in_work_table(
        self, changes: Changeset, loads: Sequence[str], *, votes: bool
    ) -> Relation:
        """Clean these deliveries into a work table, without `dedupe`, and store nothing.

        With `votes`, their rows vote in `repair` rules together with the table's rows.
        """
        last, raw, inputs = CleanBuild.last(self.store), self.source.raw(loads), self.inputs()
        plan = decide(self.store, last, inputs)
        counts = self._spelling_counts(last, plan)
        settings = self.settings.model_copy(update={"dedupe": None})
        last = None if plan.action == "rebuild" else last
        derivation = replace(self._derivation(changes, counts.common, last), settings=settings)
        self._store_data(changes, _changed(last, inputs))
        derived = derivation.derive(raw, raw)
        if vote := derivation.vote:
            voters = derived.rows if votes else derived.rows.where(sql("FALSE"))
            gone = row_list(derived.rows.source)
            vote.count_votes(changes, voters, gone, rebuild=not (last and votes))
        rows = derivation.finish(derived).rows
        changes.discard()  # Only the clean stage may store votes, lookups and corrections.
        return rows

    def lenient(self) -> "Cleaner":
        """Treat any column that some file had as optional, so a check reports its absence."""
        deliveries, columns = self.source.deliveries, self.settings.columns.items()
        seen = deliveries.column_names(deliveries.load_events)
        had = {name for name, rules in columns if headers_of(name, rules, seen)}
        return replace(self, optional=self.optional | had)

    def given_rows(self, held: Sequence[str] = (), among: Sql | None = None) -> Relation:
        """The source text of the clean table's rows, or of these held deliveries.

        Rows whose ids are not `among` may be left out.
        """
        key = self.naming_key
        rows = given_rows(self.source.raw(held or None), self._fields, key, among)
        if self.settings.dedupe and not held and (key or among is None):
            rows = rows.where(has_key_in(["_row"], "t", self.store.table(self.store.pipeline)))
        return named_apart(rows) if key else rows

    def given_unshared(self, loads: Sequence[str], ids: Sql) -> Relation:
        """`given_rows` for rows whose key no other row has. It reads only these deliveries."""
        return given_rows(self._raw_among(loads, ids), self._fields, self.naming_key)

    @property
    def naming_key(self) -> Sequence[str]:
        return () if self.hides_key else self.settings.key

    @property
    def changes_keys(self) -> bool:
        """Whether two rows may have one key in the source, and two in the clean table."""
        changed = [name for step in self._steps for name in step.columns]
        return any(find_name(name, changed) for name in self.settings.key)

    def row_names(self, loads: Sequence[str], ids: Sql) -> set[str]:
        """Every name that a decision may use for the rows with these ids in these deliveries."""
        raw = self._raw_among(loads, ids)
        listings = (
            all_names(given_rows(raw, self._fields, key)) for key in (self.settings.key, ())
        )
        return {name for row in self.store.warehouse.rows(union_all(listings)) for name in row}

    def keys_since(self, position: int) -> Iterator[str]:
        """The names by key of the rows that have come since the source stood at `position`."""
        added = self.source.since(position).added
        if added and self.naming_key:
            rows = given_rows(self.source.raw(added), self._fields, self.settings.key)
            names = select({ROW_NAME: column(ROW_NAME)}, rows.only([ROW_NAME]).source).distinct()
            yield from (name for batch in self.store.warehouse.batches(names) for (name,) in batch)

    def _raw_among(self, loads: Sequence[str], ids: Sql) -> Raw:
        raw = self.source.raw(loads) if any(loads) else self._raw
        return replace(raw, rows=raw.rows.where(has_key_in(["_row"], "t", ids)))

    def _why_no_patch(self, last: CleanBuild, inputs: Inputs, counts: SpellingCounts) -> str | None:
        if self._key_is_repaired and Corrections.label in _changed(last, inputs):
            return "corrections find their rows by a key that is itself repaired"
        if counts.common != last.common_spellings:
            return "a spelling has become too common to be a typo, or has ceased to be"
        return why_placeholders_rebuild(last.placeholders, self.placeholders, self._fields)

    def _rebuild(self, changes: Changeset, counts: SpellingCounts) -> CleanBuild:
        counts.keep(changes)
        derivation = self._derivation(changes, counts.common, None)
        self._store_data(changes, self.inputs().data)
        derived = derivation.derive(self._raw, self._raw)
        problems = self._correction_problems(changes, derived.rows.source)
        if derived.deduper:
            derived.deduper.move_copies(None)
        else:
            changes.replace(DUPLICATES, no_duplicates(derived.rows))
        if vote := derivation.vote:
            vote.count_votes(changes, derived.rows, None, rebuild=True)
        derived = derivation.finish(derived)
        self._write_log_and_spellings(changes, derived, None)
        derivation.write(derived, None)
        changes.replace(
            JOURNAL, _journal_entries(derived.rows, changes.version, 1).where(sql("FALSE"))
        )
        return CleanBuild(
            columns=derived.rows.columns,
            fields=[field.name for field in self._fields],
            inherited=upstream_provenance(self._fields) if self._is_chained else [],
            traced=self._traced,
            labels=self._labels,
            spelled=sorted(derived.spellings.columns),
            placeholders=self.placeholders,
            common_spellings=counts.common,
            correction_problems=problems,
            doubtful_rules=self._conclude(derivation, derived.rows),
            unplaced_mends=len(self.mends.unplaced),
            position=self.source.position,
            journal_since=changes.version,
        )

    def _patch(
        self,
        changes: Changeset,
        last: CleanBuild,
        inputs: Inputs,
        counts: SpellingCounts,
        journal_is_read: bool,
    ) -> CleanBuild:
        clean, arrivals = last.table(self.store), self.source.since(last.position)
        changed = _changed(last, inputs)
        touched = Touched(changes, self.source, arrivals, clean, self.settings.dedupe is not None)
        touched.add(self._store_data(changes, changed, touched.built))
        touched.add(emptied_rows(self._raw, self._fields, last.placeholders))
        if any(arrivals) or _PLACEHOLDERS in changed:
            counts.keep(changes)
        derivation = self._derivation(changes, counts.common, last)
        derived = _with_peers(derivation, touched)
        problems = last.correction_problems
        if Corrections.label in changed or touched.gone is not None or derived.has_corrections:
            problems = self._correction_problems(changes, touched.with_others(derived.rows))
        if derived.deduper:
            derived.deduper.move_copies(touched.gone)
        if vote := derivation.vote:
            vote.count_votes(changes, derived.rows, touched.gone, rebuild=False)
        if vote and (others := vote.overturned(changes, derived.rows)) is not None:
            touched.add([others])
            derived = _with_peers(derivation, touched)
            if derived.deduper:
                derived.deduper.move_copies(touched.gone)
        derived = derivation.finish(derived)
        self._write_log_and_spellings(changes, derived, touched.gone, arrivals.removed)
        self._write_journal(changes, clean, derived.rows, touched.gone, journal_is_read)
        derivation.write(derived, touched.gone)
        after = clean.over(changes.after(self.store.pipeline))
        update = {
            "spelled": sorted({*last.spelled, *derived.spellings.columns}),
            "placeholders": self.placeholders,
            "correction_problems": problems,
            "doubtful_rules": self._conclude(derivation, after),
            "unplaced_mends": len(self.mends.unplaced),
            "position": self.source.position,
            "journal_since": last.version if journal_is_read else last.journal_since,
            "last_removal": last.last_removal if touched.gone is None else changes.version,
        }
        return last.model_copy(update=update)

    def _store_data(
        self, changes: Changeset, changed: Collection[str], built: Relation | None = None
    ) -> list[Sql]:
        """Store the data that `changed`. Returns queries of the `built` rows to derive again."""
        self.store.ensure(DECISIONS)
        return [query for step in self._steps for query in step.store(changes, changed, built)]

    def _conclude(self, derivation: Derivation, clean: Relation) -> list[str]:
        """Store what is left for review. Returns the warnings about the rules themselves."""
        changes = derivation.changes
        if disputes := [query for step in self._steps for query in step.disputes(changes, clean)]:
            changes.replace(DISPUTES, union_all(disputes))
        return derivation.vote.warnings if derivation.vote else []

    def _write_log_and_spellings(
        self, changes: Changeset, derived: Derived, gone: Sql | None, unloaded: Sequence[str] = ()
    ) -> None:
        log = change_log(changes, "clean", derived.log(), build=cast(changes.version, "integer"))
        changes.write(CLEAN_CHANGES, CLEAN_CHANGE_COLUMNS, log, gone and row_ids(gone), ["row_id"])
        derived.spellings.keep(changes, unloaded)

    def _write_journal(
        self, changes: Changeset, clean: Relation, added: Relation, gone: Sql | None, clear: bool
    ) -> None:
        sides = [_journal_entries(added, changes.version, 1)]
        if gone is not None:
            removed = clean.where(self.store.warehouse.is_listed(gone))
            sides.append(_journal_entries(removed, changes.version, -1))
        columns = {**clean.columns, **JOURNAL_COLUMNS}
        changes.patch(JOURNAL, Patch(columns, union_all(sides), clears=clear))

    def _derivation(
        self, changes: Changeset, common: CommonSpellings, built: CleanBuild | None
    ) -> Derivation:
        return Derivation(
            changes,
            self.settings,
            self._fields,
            self._steps,
            self._corrections.corrected if self._corrections else [],
            self._traced,
            spelled_before=built.spelled if built and changes.is_patch else (),
            common=common,
            evidence=Evidence.of(self.source, with_built=built is not None),
            slice_order=self._partition_order(),
        )

    def _spelling_counts(self, last: CleanBuild | None, plan: BuildPlan) -> SpellingCounts:
        still_hold = last and plan.action != "rebuild" and last.placeholders == self.placeholders
        return SpellingCounts.of(
            self.source, self._fields, last.position if last and still_hold else None
        )

    def _correction_problems(self, changes: Changeset, rows: Sql) -> list[tuple[str, str]]:
        if not self._corrections:
            return []
        if self._key_is_repaired:
            rows = self._as_read(changes)
        return correction_problems(changes, self._corrections, self._fields, self._raw, rows)

    def _as_read(self, changes: Changeset) -> Sql:
        """All rows' keys as corrections find them, which is before any repair."""
        key = [field for field in self._fields if find_name(field.name, self.settings.key)]
        read = self._fields if any(field.rules.values for field in key) else key
        evidence = Evidence.of(self.source, with_built=False)
        spellings = read_spellings(
            changes, read, self._raw, self._raw, (), evidence, "key_spellings"
        )
        typing = Typing(changes, self._raw, read, spellings, self.settings.timezone)
        return typing.cells().rows.source

    @property
    def _key_is_repaired(self) -> bool:
        others = (step for step in self._steps if step is not self._corrections)
        repaired = [name for step in others for name in step.columns]
        return bool(self._corrections) and any(find_name(n, repaired) for n in self.settings.key)

    @cached_property
    def _raw(self) -> Raw:
        return self.source.raw()

    @property
    def _is_chained(self) -> bool:
        read = map(str.lower, self.settings.source.tables_read)
        return not self.store.neighbours.keys().isdisjoint(read)

    @cached_property
    def _fields(self) -> list[Field]:
        if not self._is_chained:
            return self._as_laid_out
        overlaid = [*self.mends.columns, *(self._corrections.columns if self._corrections else ())]
        return with_upstream_provenance(self.settings, self._as_laid_out, overlaid)

    @cached_property
    def _as_laid_out(self) -> list[Field]:
        return lay_out(
            self.settings,
            self._raw,
            self.references,
            self.optional,
            self.placeholders,
            self._old_labels,
        )

    @cached_property
    def _old_labels(self) -> dict[str, str]:
        last = CleanBuild.last(self.store)
        return {name_key(name): name for name in last.columns} | last.labels if last else {}

    @property
    def _labels(self) -> dict[str, str]:
        now = {
            name_key(n): field.label for field in self._fields for n in (field.name, *field.headers)
        }
        before = CleanBuild.last(self.store)
        return (before.labels if before else {}) | now

    @property
    def _orders_by_partition(self) -> bool:
        dedupe = self.settings.dedupe
        return bool(dedupe and dedupe.latest == LOADED_AT and self.source.calendar)

    @property
    def _reads_partitions(self) -> bool:
        columns, dialect = self.settings.columns.values(), self.settings.dialect
        read = (name for rules in columns for _, name in rules.names_read(dialect))
        return self._orders_by_partition or find_name(PARTITION, read) is not None

    def _partition_order(self) -> Sql | None:
        """A past day that is sent again is still earlier than the days after it."""
        if not (self._orders_by_partition and (calendar := self.source.calendar)):
            return None
        loads = self.source.by_partition(self.source.deliveries.current()).items()
        return partition_of_row({f"{calendar.places[key] + 1:09}": ids for key, ids in loads})

    @cached_property
    def _steps(self) -> list[Step]:
        decided = Decided(self.decisions, self.targets.of_models)
        arrival = Arrival(self.source, self.settings.timezone)
        given = StepInputs(
            self.settings, self._fields, self.targets, decided, self.lookups, arrival
        )
        return [*filter(None, [self._corrections]), self.mends, *repair_steps(given)]

    @cached_property
    def _corrections(self) -> Corrections | None:
        records = correction_records(self.settings)
        records = records and records.without(self.source.erased_keys)
        return records and read_corrections(self.settings, records, self._as_laid_out)

    @cached_property
    def mends(self) -> Mends:
        mended = list(mended_cells(self.store, self.references).values())
        key, dedupe = self.settings.key, self.settings.dedupe
        drops_copies = bool(dedupe and not dedupe.latest)
        fields, timezone = self._as_laid_out, self.settings.timezone
        mends = Mends(mended, self._raw, fields, key, timezone, drops_copies)
        if dedupe and drops_copies:
            return mends.with_copies(self.store.warehouse, dedupe.ignore)
        if dedupe or not (mended and key):
            return mends  # A mend also applies to the versions of its row.
        return mends.without_shared(self.store.warehouse)

    @cached_property
    def _traced(self) -> list[str]:
        changed = [name for step in self._steps for name in step.columns]
        return traced_columns(self.settings, self._fields, changed, list(self.targets.references))


def _changed(last: CleanBuild | None, inputs: Inputs) -> set[str]:
    return {
        n for n, version in inputs.data.items() if not last or last.inputs.data.get(n) != version
    }


def _with_peers(derivation: Derivation, touched: Touched) -> Derived:
    """Derive the touched rows, and again with the built rows that `dedupe` compares them to."""
    derived = derivation.derive(touched.raw(), touched.arrived)
    if derived.deduper and touched.add_peers(derived.deduper):
        return derivation.derive(touched.raw(), touched.arrived)
    return derived


def _journal_entries(rows: Relation, version: int, sign: int) -> exp.Select:
    marks = {"_dq_build": cast(version, "integer"), "_dq_sign": cast(sign, "integer")}
    return select(rows.all_columns() | marks, rows.source)
