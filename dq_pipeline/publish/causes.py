"""Why published rows are withdrawn or changed, from where they went and what was edited."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from dq_pipeline.audit.outcome import Outcome
from dq_pipeline.checks.built_in import UNPARSED_LINE, TypeHolds
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.sensitive import mentions, reads_any
from dq_pipeline.config.names import find_name, name_key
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
_BY_MODELS = ("ai_fill", "ai_mapped")
_MAKE_UNREADABLE = (*FORMATS, "aliases", "missing", "trim", "also_named", "compute")


@dataclass(frozen=True)
class Causes:
    source: Source
    edits: Edits
    columns: Sequence[str]
    rules: Sequence[RowRule]
    steady_rules: Collection[str]
    """The rules that read only their own row, so new rows cannot set them off."""
    fills: Mapping[str, Outcome]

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
        by_size = sorted(zip(fates, withdrawals, strict=True), key=lambda pair: -pair[0].rows)
        added, withdrawn = comparison.added_and_withdrawn
        return Publication(
            added=added,
            withdrawn=withdrawn,
            changed=comparison.changed,
            withdrawals=merged(gone for fate, gone in by_size if not fate.is_displaced),
            displaced=merged(gone for fate, gone in by_size if fate.is_displaced),
            changes=merged(changes),
            columns=[] if comparison.changes.is_patch else list(comparison.changed_columns()),
            edited_loads=sorted(edited - {""}),
        )

    def _withdrawal(self, fate: Fate) -> Withdrawal:
        edits, guarded = self.edits, list[Edit | str]()
        others: Iterable[Edit | str] = ()
        if fate.reasons:
            reason = ", ".join(fate.reasons)
            guarded = [cause for name in fate.reasons for cause in self._guarded(name, fate)]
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

    def _guarded(self, check: str, fate: Fate) -> list[Edit | str]:
        """The changes of type, format, read option or version that make rows fail this check."""
        edits, rule = self.edits, self._rule(check)
        read, is_of_type = self._read_by(rule), isinstance(rule, TypeHolds)
        is_steady = is_of_type or check in (UNPARSED_LINE, *self.steady_rules)
        # Other rows can set off a rule that is not steady, so then a cell has to have changed.
        if edits.of_rule(check) or not (is_steady or {*read} & {*fate.changed}):
            return []
        if {*read} & {*fate.set_by_people}:
            return []
        causes = self._why_read_again() if self._fate_of(fate.load) == READ_AGAIN else []
        among = _MAKE_UNREADABLE if is_of_type else FORMATS
        causes += [edit for name in read for edit in edits.of_column(name, among)]
        is_unexplained = not (causes or fate.is_resent or self._edits_behind(check))
        return [UPGRADE] if edits.is_upgrade and is_steady and is_unexplained else causes

    def _edits_behind(self, check: str) -> list[Edit]:
        read = self._read_by(self._rule(check))
        return self.edits.of_rule(check) or [e for name in read for e in self.edits.of_column(name)]

    def _rule(self, name: str) -> RowRule | None:
        return next((rule for rule in self.rules if rule.name == name), None)

    def _read_by(self, rule: RowRule | None) -> list[str]:
        if rule is None or isinstance(rule, TypeHolds):
            return self._with_inputs([rule.subject or ""] if rule else [])
        return self._with_inputs(
            name
            for name in dict.fromkeys([*self.edits.cleaning.columns, *self.columns])
            if reads_any(rule, [name_key(name)]) or mentions([rule.where or ""], [name_key(name)])
        )

    def _with_inputs(self, names: Iterable[str]) -> list[str]:
        """These columns, and all that their formulas, repairs and fills read."""
        cleaning, found = self.edits.cleaning, list(names)
        for name in found:
            rules = cleaning.columns.get(name)
            for _, written in rules.names_read(cleaning.dialect) if rules else ():
                if (read := find_name(written, cleaning.columns) or written) not in found:
                    found.append(read)
        return found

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
        edited = [edit for read in self._with_inputs([name]) for edit in self.edits.of_column(read)]
        if self._fate_of(load) == READ_AGAIN:
            return READ_AGAIN, self._why_read_again()
        if before in _BY_MODELS and after not in _BY_MODELS and (why := self._why_unfilled(name)):
            return f"{before}{UNDONE}", [*edited, why]
        if after not in (None, "source"):
            return str(after), edited
        if reading := self.edits.of_column(name, (*FORMATS, *SPELLINGS)):
            return reading[0].setting, reading
        if before not in (None, "source"):
            return f"{before}{UNDONE}", edited
        return ("upgrade", [UPGRADE]) if self.edits.is_upgrade else ("reading", edited)

    def _why_unfilled(self, name: str) -> str | None:
        if (outcome := self.fills.get(name)) and outcome.withheld:
            return " and ".join(outcome.drift) or f"no audit certifies {outcome.target} for them"
        return UPGRADE if self.edits.is_upgrade else None
