"""The rows that a patch of the clean table has to take out, and those that it has to derive."""

from collections.abc import Iterable, Mapping, Sequence

from dq_pipeline.clean import numbers, times
from dq_pipeline.clean.dedupe import DUPLICATES, Deduper
from dq_pipeline.clean.layout import Field
from dq_pipeline.clean.record import row_list
from dq_pipeline.config.names import name_key
from dq_pipeline.sources.base import Arrivals, Raw, Source
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.sql import Relation, Sql, any_of, column, has_key_in, is_in, union_all

Placeholders = Mapping[str, Sequence[str]]


class Touched:
    def __init__(
        self,
        changes: Changeset,
        source: Source,
        arrivals: Arrivals,
        clean: Relation,
        dedupes: bool,
    ) -> None:
        self._changes, self._source, self._arrivals = changes, source, arrivals
        self._queries: list[Sql] = []
        self.arrived = source.raw(arrivals.added)
        self.gone: Sql | None = None
        """A query of the `_row` of built rows to take out, if any. `raw` sets it."""
        self.built = clean.only(name for name in clean.columns if name != "_faults")
        """The rows as they stand, including those in `duplicates`."""
        if dedupes:
            copies = self.built.over(changes.store.table(DUPLICATES))
            self.built = self.built.over(union_all([self.built.query(), copies.query()]))

    def add(self, queries: Iterable[Sql]) -> None:
        """Add queries that give the `_row` of rows to derive again."""
        self._queries += queries

    def add_peers(self, deduper: Deduper) -> bool:
        """Add the built rows that share a dedupe key with a touched row. True if there are any."""
        peers = self._changes.scratch(f"peers_{len(self._queries)}", deduper.peers(self.gone))
        if found := bool(self._changes.store.warehouse.count(peers)):
            self.add([row_list(peers)])
        return found

    def raw(self) -> Raw:
        """The rows to derive."""
        changes, removed = self._changes, self._arrivals.removed
        queries = list(self._queries)
        if removed:
            queries.append(row_list(self._source.raw(removed).rows.source))
        if queries:
            self.gone = changes.scratch("gone", row_list(union_all(queries)).distinct())
        if not self._queries:
            return self.arrived
        assert self.gone is not None
        whole = self._source.raw()
        again = whole.rows.where(has_key_in(["_row"], "t", self.gone))
        parts = [again.source]
        if added := self._arrivals.added:
            earlier = again.where(is_in(column("_load"), added).not_())
            parts = [earlier.source, self.arrived.rows.query()]
        return Raw(whole.names, whole.rows.over(changes.scratch("raw_rows", union_all(parts))))

    def with_others(self, derived: Relation) -> Sql:
        """All rows as they will be after the patch, including copies."""
        others = self.built
        if self.gone is not None:
            others = others.where(has_key_in(["_row"], "t", self.gone).not_())
        return union_all([others.query(), self.built.over(derived.source).query()])


def emptied_rows(raw: Raw, fields: Sequence[Field], before: Placeholders) -> list[Sql]:
    """A query of the rows that hold a newly confirmed placeholder, if there is one."""
    conditions = [
        field.is_one_of(field.original(raw), new)
        for field in fields
        if (new := _newly_confirmed(field, before))
    ]
    return [row_list(raw.rows.source).where(any_of(conditions))] if conditions else []


def why_placeholders_rebuild(
    before: Placeholders, now: Placeholders, fields: Sequence[Field]
) -> str | None:
    if any(text not in now.get(name, ()) for name, texts in before.items() for text in texts):
        return "a placeholder is no longer confirmed"
    for field in fields:
        for text in _newly_confirmed(field, before) if field.type != "text" else ():
            says = numbers.decimal_mark, numbers.is_ambiguous, numbers.currency, times.day_order
            if any(say(text) for say in says):
                return f"a placeholder in {field.name} had a say in how its file was read"
    return None


def _newly_confirmed(field: Field, before: Placeholders) -> list[str]:
    return [text for text in field.placeholders if text not in before.get(name_key(field.name), ())]
