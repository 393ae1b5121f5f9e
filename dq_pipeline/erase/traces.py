"""The texts that the erased rows have left, and that no other row has.

A statement never holds one of them, only its salted hash, as warehouses keep a log of statements.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from dq_pipeline.clean.build import Cleaner
from dq_pipeline.clean.decisions import ORDINARY, PLACEHOLDER
from dq_pipeline.clean.record import JOURNAL, CleanBuild
from dq_pipeline.config.names import find_name
from dq_pipeline.erase.redaction import Redaction
from dq_pipeline.erase.rows import FoundRows, derived_tables, former_copies, sources_with_rows
from dq_pipeline.models.cache import ANSWERS, VECTORS, VERDICTS
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.sources.erased_keys import digest_in_sql, digest_of
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    column,
    has_key_in,
    in_query,
    is_in,
    select,
    sql,
    union_all,
)
from dq_pipeline.warehouse.text_sql import trimmed

_COLUMNS_AT_ONCE = 20


@dataclass
class Traces:
    """Reads from the warehouse what the found rows have left there."""

    cleaner: Cleaner
    changes: Changeset
    found: FoundRows
    _uploads: Iterator[int] = field(default_factory=count)

    @cached_property
    def redaction(self) -> Redaction:
        own = self._own_texts() | self._row_names()
        columns = {name for rows, _ in self._cells() for name in rows.columns}
        return Redaction(self.found, own, self._unclaimed(), columns)

    @cached_property
    def ids(self) -> Sql:
        """A work table that lists the erased rows in `_row`."""
        rows = [(row_id,) for row_id in sorted(self.found.ids)]
        return self.changes.upload("erased_rows", {"_row": "text"}, rows)

    @property
    def lacks_old_rows(self) -> bool:
        """Whether rows have left for good, so that nothing tells whose their texts were."""
        source = self.cleaner.source
        return not source.keeps_old_rows or bool(former_copies(source))

    def extracted_values(self) -> set[str]:
        """The dates, numbers and codes that `extract` finds in their texts."""
        clean = CleanBuild.last(self.cleaner.store)
        types = clean.columns if clean else {}
        inputs = self.redaction.texts
        return {
            value
            for target in self.cleaner.targets.of_models
            if target.extracts and target.name in types
            for candidates in map(target.candidates(types[target.name]), inputs)
            for value in candidates.values()
        }

    def _unclaimed(self) -> set[str]:
        """The inputs of stored answers that no row gives any more, and that may be theirs."""
        store = self.cleaner.store
        if not self.lacks_old_rows:
            return set()
        caches = [
            store.table(ledger.name)
            for ledger in (ANSWERS, VERDICTS, VECTORS)
            if store.owns(ledger.name)
        ]
        used = []
        if store.owns(AI_FILLS.name):
            used.append(select({"input_text": column("input_text")}, store.table(AI_FILLS.name)))
        used += [select({"input_text": text}, rows.source) for rows, text in self._model_inputs()]
        texts = set[str]()
        for table in caches:
            inputs = select({"input_text": column("input_text")}, table).distinct()
            inputs = inputs.where(sql("column_name <> ''"))  # The scan's answers have no input.
            if used:
                inputs = inputs.where(has_key_in(["input_text"], "t", union_all(used)).not_())
            texts.update(text for (text,) in store.warehouse.rows(inputs))
        return texts - self._in_settings()

    def is_one_of(self, text: Sql, texts: Collection[str]) -> Sql:
        return self._has_digest(text, self._digests(texts))

    def _digests(self, texts: Collection[str]) -> Sql:
        rows = [(digest_of(self.found.keys.salt, text),) for text in sorted(texts)]
        table = self.changes.upload(f"erased_{next(self._uploads)}", {"digest": "text"}, rows)
        return select({"digest": column("digest")}, table, "d")

    def _has_digest(self, text: Sql, digests: Sql) -> Sql:
        return in_query(digest_in_sql(self.found.keys.salt, text), digests)

    def _own_texts(self) -> set[str]:
        """Their cells and model inputs, without those that the settings or other rows have."""
        warehouse, is_erased = self.cleaner.store.warehouse, has_key_in(["_row"], "t", self.ids)
        texts = {part for key in self.found.spellings for part in key}
        for rows, cells in self._cells():
            outputs = {f"c{at}": cell for at, cell in enumerate(cells)}
            for row in warehouse.rows(select(outputs, rows.source).where(is_erased).distinct()):
                texts.update(cell.strip() for cell in row if cell)
        texts -= self._in_settings()
        digests, lengths = self._digests(texts), sorted({len(text) for text in texts})
        for rows, cells in self._cells():
            if rows.label != JOURNAL:
                others = rows.where(is_erased.not_())
                texts -= self._held_by(others, cells, digests, lengths)
        return texts

    def _held_by(
        self, rows: Relation, cells: Sequence[Sql], digests: Sql, lengths: Sequence[int]
    ) -> set[str]:
        """Those of the hashed texts that these rows have. Lengths save hashing most cells."""
        text = column("cell")
        is_listed = is_in(sql("LENGTH(cell)"), lengths).and_(self._has_digest(text, digests))
        queries = []
        for cell in cells:
            distinct = select({"cell": cell}, rows.source).distinct()
            queries.append(
                select({"cell": text}, select({"cell": trimmed(text)}, distinct)).where(is_listed)
            )
        return {
            found
            for at in range(0, len(queries), _COLUMNS_AT_ONCE)
            for (found,) in self.cleaner.store.warehouse.rows(
                union_all(queries[at : at + _COLUMNS_AT_ONCE])
            )
        }

    def _cells(self) -> Iterator[tuple[Relation, list[Sql]]]:
        """Yields each table of rows, with SQL for each of its cells as text."""
        stored = (source.stored_rows() for source in sources_with_rows(self.cleaner.source))
        for rows in (*filter(None, stored), *derived_tables(self.cleaner.store)):
            names = [name for name in rows.columns if not self._is_added(name, rows)]
            yield rows, [rows.text(name) for name in names]
        yield from ((rows, [text]) for rows, text in self._model_inputs())

    def _model_inputs(self) -> Iterator[tuple[Relation, Sql]]:
        """Yields each table of rows, with SQL for what a model is shown of a row."""
        store = self.cleaner.store
        clean, judged = CleanBuild.last(store), JudgedBuild.last(store)
        tables = [clean.table(store)] if clean else []
        tables += [judged.published(store), judged.quarantine(store)] if judged else []
        for rows in (table for table in tables if store.has(table.label)):
            for target in self.cleaner.targets.of_models:
                read = [f"{target.name}_typed"] if target.kind == "spelling" else target.sources
                if read and all(find_name(name, rows.columns) for name in read):
                    yield rows, target.input_text(rows)

    @staticmethod
    def _is_added(name: str, rows: Relation) -> bool:
        """Whether dq made the column, with nothing of the source's in it."""
        origin = "_row", "_file", "_line", "_load", "_faults", "_reasons", "_kept_", "_dq_"
        provenance = "_source", "_model", "_prompt_hash", "_judge_score"
        name = name.lower()
        return name.startswith(origin) or any(
            name.endswith(end) and find_name(name.removesuffix(end), rows.columns)
            for end in provenance
        )

    def _in_settings(self) -> set[str]:
        """The texts that the pipeline file or dq itself supplies. They are nobody's."""
        listed = {"", PLACEHOLDER, ORDINARY, *self.cleaner.settings.columns}
        for reference in self.cleaner.references.values():
            listed.update(reference.values, reference.aliases)
        for target in self.cleaner.targets.of_models:
            listed.update(target.descriptions.values())
        return listed

    def _row_names(self) -> set[str]:
        """The names by which review knows the rows, unless another row goes by the same."""
        known = {
            "",
            *self.cleaner.source.deliveries.load_events,
        }  # A plain table's rows have no load.
        loads = known.intersection(row.load for row in self.found.stored)
        names = self.cleaner.row_names(sorted(loads), self.ids) if loads else set()
        # A name without ` #` is the key that the row arrived with, which `may_return` rows share.
        return {name for name in names if name and (" #" in name or not self.found.may_return)}
