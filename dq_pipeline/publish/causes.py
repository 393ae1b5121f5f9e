"""Why published rows are withdrawn or changed, from where they went and what was edited."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from dq_pipeline.checks.built_in import UNPARSED_LINE, TypeHolds
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.sensitive import reads_any
from dq_pipeline.config.names import name_key
from dq_pipeline.publish.comparison import ChangedGroup, Circumstances, Comparison, Fate
from dq_pipeline.publish.edits import FORMATS, SPELLINGS, UPGRADE, Edit, Edits, in_words
from dq_pipeline.publish.publications import (
    UNDONE,
    ChangedCells,
    Example,
    Publication,
    Withdrawal,
    merged,
)
from dq_pipeline.sources.base import READ_AGAIN, Source

_BY_PEOPLE = ("correction", "review")
_MAKE_UNREADABLE = (*FORMATS, "aliases", "missing", "trim", "also_named", "compute")


@dataclass(frozen=True)
class Causes:
    source: Source
    edits: Edits
    rules: Sequence[RowRule]
    steady_rules: Collection[str]
    """The rules that read only their own row, so new rows cannot set them off."""

    @cached_property
    def _fate_of(self) -> Callable[[str], str]:
        return cache(self.source.fate_of)

    def publication(
        self, comparison: Comparison, fates: Sequence[Fate], quoted: Collection[str]
    ) -> Publication:
        """The `quoted` columns get examples."""
        groups, examples = list(comparison.changed_groups()), defaultdict(list)
        for circumstances, example in comparison.examples(quoted):
            examples[circumstances].append(example)
        changes = [self._change(group, examples.pop(group.circumstances, [])) for group in groups]
        withdrawals = list(map(self._withdrawal, fates))
        edited = {
            group.load
            for group, change in zip(groups, changes, strict=True)
            if change.since or change.cause.startswith("correction")
        }
        edited |= {
            fate.load
            for fate, withdrawal in zip(fates, withdrawals, strict=True)
            if withdrawal.since and (fate.reasons or fate.has_new_key or withdrawal.blocks)
        }
        added, withdrawn = comparison.added_and_withdrawn
        return Publication(
            added=added,
            withdrawn=withdrawn,
            changed=comparison.changed,
            withdrawals=merged(sorted(withdrawals, key=lambda withdrawal: -withdrawal.rows)),
            changes=merged(changes),
            columns=[] if comparison.changes.is_patch else list(comparison.changed_columns()),
            edited_loads=sorted(edited - {""}),
        )

    def _withdrawal(self, fate: Fate) -> Withdrawal:
        edits, guarded = self.edits, list[Edit | str]()
        others: Iterable[Edit | str] = ()
        if fate.reasons:
            reason = ", ".join(fate.reasons)
            guarded = [cause for name in fate.reasons for cause in self._guarded(name, fate.load)]
            others = [edit for name in fate.reasons for edit in self._edits_behind(name)]
        elif fate.is_duplicate:
            reason, others = "dedupe", edits.of_table("dedupe", "key")
        elif fate.has_new_key:
            reason = "key changed"
            others = [e for name in edits.cleaning.key for e in edits.of_column(name)]
        elif (reason := self._fate_of(fate.load)) == READ_AGAIN:
            guarded = self._why_read_again()
        else:
            others = edits.of_source("mode", "table", "query")
        return Withdrawal(
            reason=reason,
            rows=fate.rows,
            since=in_words(guarded or others),
            files=list(filter(None, [self.source.file_of(fate.load)])),
            blocks=bool(guarded),
        )

    def _guarded(self, check: str, load: str) -> list[Edit | str]:
        """The changes of type, format, read option or version that make rows fail this check."""
        edits, rule = self.edits, self._rule(check)
        if edits.of_rule(check):
            return []
        causes = self._why_read_again() if self._fate_of(load) == READ_AGAIN else []
        among = _MAKE_UNREADABLE if isinstance(rule, TypeHolds) else FORMATS
        causes += [edit for name in self._read_by(rule) for edit in edits.of_column(name, among)]
        is_steady = isinstance(rule, TypeHolds) or check in (UNPARSED_LINE, *self.steady_rules)
        if edits.is_upgrade and is_steady and not (causes or self._edits_behind(check)):
            return [UPGRADE]
        return causes

    def _edits_behind(self, check: str) -> list[Edit]:
        read = self._read_by(self._rule(check))
        return self.edits.of_rule(check) or [e for name in read for e in self.edits.of_column(name)]

    def _rule(self, name: str) -> RowRule | None:
        return next((rule for rule in self.rules if rule.name == name), None)

    def _read_by(self, rule: RowRule | None) -> list[str]:
        if isinstance(rule, TypeHolds):
            return [rule.subject or ""]
        listed = self.edits.cleaning.columns
        return [name for name in listed if rule and reads_any(rule, [name_key(name)])]

    def _why_read_again(self) -> list[Edit | str]:
        unknown = UPGRADE if self.edits.is_upgrade else "its file is now read otherwise"
        return [*self.edits.of_reading()] or [unknown]

    def _change(self, group: ChangedGroup, examples: list[Example]) -> ChangedCells:
        cause, since = self._cause(group.circumstances, group.load)
        return ChangedCells(
            column=group.circumstances.column,
            cause=cause,
            cells=group.cells,
            since=in_words(since),
            examples=examples,
        )

    def _cause(self, known: Circumstances, load: str) -> tuple[str, Sequence[Edit | str]]:
        name, is_from_source, before, after = known
        if is_from_source:
            return "source", ()
        if after in _BY_PEOPLE:
            return str(after), ()
        if before in _BY_PEOPLE:
            return f"{before}{UNDONE}", ()
        edited = self.edits.of_column(name)
        if self._fate_of(load) == READ_AGAIN:
            return READ_AGAIN, self._why_read_again()
        if after not in (None, "source"):
            return str(after), edited
        if reading := self.edits.of_column(name, (*FORMATS, *SPELLINGS)):
            return reading[0].setting, reading
        if before not in (None, "source"):
            return f"{before}{UNDONE}", edited
        return ("upgrade", [UPGRADE]) if self.edits.is_upgrade else ("reading", edited)
