"""Erasing from the warehouse. Raw goes last, so that a second attempt finds the texts again."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice

from dq_pipeline.clean.dedupe import DUPLICATES
from dq_pipeline.config.names import find_name, fold
from dq_pipeline.erase.redaction import ERASED
from dq_pipeline.erase.rows import former_copies, sources_with_rows
from dq_pipeline.erase.traces import Traces
from dq_pipeline.publish.publications import PUBLICATIONS, Publication, Withdrawal
from dq_pipeline.publish.record import QUARANTINE, JudgedBuild, published_name
from dq_pipeline.sources.base import raw_name
from dq_pipeline.sources.erased_keys import digest_in_sql, digest_of
from dq_pipeline.sources.partitioned_table import COPIED_ROWS
from dq_pipeline.sources.tables import SNAPSHOT
from dq_pipeline.state.ledger import IRREPLACEABLE, USER_TEXT, UserText
from dq_pipeline.state.records import Build
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import WORK_PREFIX
from dq_pipeline.warehouse.sql import (
    Sql,
    any_of,
    cast,
    column,
    has_key_in,
    in_query,
    is_in,
    looked_up,
    select,
    sql,
)

_UPDATES_AT_ONCE = 100


@dataclass(frozen=True)
class Tables:
    """Deletes the found rows and their texts from a pipeline's tables."""

    store: Store
    traces: Traces

    def erase_texts(self) -> None:
        """Erases their texts from the columns that each table declares in its `UserText`."""
        for table in self._tables():
            texts = [
                found.name.lower() for found in self.store.columns(table) if found.type == "text"
            ]
            goes_with_rows = not {"_row", "row_id"}.isdisjoint(texts)
            declared = USER_TEXT.get(table) or (
                UserText() if goes_with_rows else UserText(texts, messages=texts)
            )
            if declared.is_disposable:
                self.store.drop(table)
                continue
            self._erase_records(table, declared, texts)
            for name in (*declared.messages, *declared.labels):
                self._redact(table, name, is_label=name in declared.labels)
        self._redact_state()

    def erase_rows(self) -> None:
        """Deletes the rows from each table that lists them by id, and then from raw."""
        store, ids, by_load = self.store, self.traces.ids, defaultdict(list)
        for row in self.traces.found.stored:
            by_load[row.load].append(row.row_id)
        if JudgedBuild.last(store):
            store.ensure(PUBLICATIONS)
        with store.warehouse.transaction():
            self._rebalance()
            for name in self._tables():
                columns = [stored.name for stored in store.columns(name)]
                if own := find_name("_row", columns) or find_name("row_id", columns):
                    listed = select({"_row": column("_row")}, ids)
                    store.delete(name, in_query(column(own), listed))
            present, *former = sources_with_rows(self.traces.cleaner.source)
            for source in former:
                loads = by_load.keys() & {
                    *source.deliveries.load_events,
                    *source.deliveries.abandoned,
                }
                if theirs := {load: by_load.pop(load) for load in loads}:
                    source.erase(theirs)
            if by_load:
                present.erase(by_load)
            for name in former_copies(present):
                store.drop(name)
        store.state.forget_superseded()

    def _tables(self) -> list[str]:
        """The pipeline's tables, except the source's rows, views and work tables."""
        store, copies = self.store, (raw_name(self.store).lower(), SNAPSHOT, COPIED_ROWS)
        others = {*copies, *map(str.lower, store.views)}
        own = {name.lower(): name for name in (store.pipeline, published_name(store))}
        return [
            own.get(name, name)
            for name in store.present
            if store.owns(name) and name not in others and not name.startswith(WORK_PREFIX)
        ]

    def _distinct(self, table: str, name: str) -> Iterator[str]:
        query = select({name: column(name)}, self.store.table(table)).distinct()
        return (text for batch in self.store.warehouse.batches(query) for (text,) in batch if text)

    def _where(self, table: str, name: str, test: Callable[[str], bool]) -> list[Sql]:
        """Returns one condition for the records whose text passes the test, if any does."""
        texts = list(filter(test, self._distinct(table, name)))
        return [self.traces.is_one_of(column(name), texts)] if texts else []

    def _erase_records(self, table: str, declared: UserText, columns: Sequence[str]) -> None:
        """Deletes the records about them. One that cannot be rebuilt must surely be theirs."""
        store, redaction, ledger = self.store, self.traces.redaction, IRREPLACEABLE.get(table)
        stays = sql(declared.kept_where or "FALSE")
        test = redaction.is_surely_theirs if ledger else redaction.is_theirs
        if declared.kept_where != "TRUE" and (
            theirs := self._theirs(table, declared, columns, test)
        ):
            with store.shrinking(ledger) if ledger else nullcontext():
                store.delete(table, any_of(theirs).and_(stays.not_()))
        if declared.kept_where and (
            theirs := self._theirs(table, declared, columns, redaction.is_theirs)
        ):
            pseudonym = """CASE WHEN $text <> '' THEN '[erased ' || SUBSTRING($digest, 1, 12) || ']'
                ELSE $text END"""
            cells = {
                name: sql(
                    pseudonym, text=column(name), digest=digest_in_sql(redaction.salt, column(name))
                )
                for name in declared.pseudonyms
            }
            cells |= {name: cast(None, "text") for name in declared.messages}
            store.update(table, cells, any_of(theirs).and_(stays))

    def _theirs(
        self,
        table: str,
        declared: UserText,
        columns: Sequence[str],
        is_theirs: Callable[[str], bool],
    ) -> list[Sql]:
        """Conditions of which one holds for each record about them."""
        redaction, keys = self.traces.redaction, self.traces.found.keys
        folded_texts = set(map(fold, redaction.texts)) if declared.folded_cells else set()
        tests: list[tuple[Iterable[str], Callable[[str], bool]]] = [
            (declared.cells, is_theirs),
            (declared.folded_cells, folded_texts.__contains__),
            (
                declared.cell_lists,
                lambda cells: any(is_theirs(cell or "") for cell in json.loads(cells)),
            ),
        ]
        found = [
            match for names, test in tests for n in names for match in self._where(table, n, test)
        ]
        for name, among in declared.excerpts.items():
            quoting = self._where(table, name, lambda text: redaction.of(text) != text)
            found += [match.and_(sql(among)) for match in quoting]
        if declared.key_prefix:
            own = [name for name in columns if name.startswith(declared.key_prefix)]
            parts = [
                part._replace(headers=[name]) for part, name in zip(keys.columns, own, strict=False)
            ]
            rows = self.store.relation(table, dict.fromkeys(own, "text"))
            found.append(
                is_in(replace(keys, columns=parts).digest_of_row(rows), sorted(keys.digests))
            )
        return found

    def _redact(self, table: str, name: str, *, is_label: bool) -> None:
        redaction = self.traces.redaction
        changed = {
            digest_of(redaction.salt, text): after
            for text in self._distinct(table, name)
            if (after := ERASED if is_label and text in redaction.texts else redaction.of(text))
            != text
        }
        digest, rest = digest_in_sql(redaction.salt, column(name)), iter(changed.items())
        while some := dict(islice(rest, _UPDATES_AT_ONCE)):
            self.store.update(table, {name: looked_up(digest, some)}, is_in(digest, some))

    def _redact_state(self) -> None:
        state, redaction = self.store.state, self.traces.redaction
        for name in state.names:
            if name.startswith("tallies "):  # They count the rows, and keep some as examples.
                state.note(name, None)
        for kind in Build.__subclasses__():
            if record := state.recall(entry := f"build {kind.stage}"):
                state.note(entry, redaction.of_json(record, kind.user_text))
        state.remember()

    def _rebalance(self) -> None:
        """Counts the rows as erased in the last publish, so that `dq check` passes at once."""
        store, found, source = self.store, self.traces.found, self.traces.cleaner.source
        if not (built := JudgedBuild.last(store)):
            return
        is_erased = has_key_in(["_row"], "t", self.traces.ids)
        tables = {"published": published_name(store), "quarantined": QUARANTINE}
        gone = {
            part: store.warehouse.count(
                store.relation(name, {"_row": "text"}).where(is_erased).source
            )
            for part, name in (tables | {"duplicates": DUPLICATES}).items()
            if store.owns(name)
        }
        if rows := gone.get("published"):
            erased = Publication(
                withdrawn=rows, withdrawals=[Withdrawal(reason="erased", rows=rows)]
            )
            store.append(PUBLICATIONS, [erased.as_record(store)])
        then = source.deliveries.at(built.position)
        old = then.load_events.keys() - {*then.current(), *then.held()}
        gone["superseded"] = sum(row.load in old for row in found.stored)
        before = built.balance._asdict()
        after = {part: max(before[part] - rows, 0) for part, rows in gone.items()}
        after["erased"] = before["erased"] + sum(before[part] - after[part] for part in gone)
        built.model_copy(update={"balance": built.balance._replace(**after)}).save(store)
