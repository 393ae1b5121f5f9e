"""From the rules' opinions to a verdict on each cell: overwrite it, ask a person, or leave it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from dq_pipeline.clean.cells import CellChange, Join, may_change
from dq_pipeline.clean.decisions import Decided, story_of
from dq_pipeline.clean.open_cells import (
    REPAIR,
    RepairTarget,
    cell_lines,
    describe_group,
    dispute_rows,
)
from dq_pipeline.clean.repairs.votes import Opinions, Rule, VoteCount, flags, opinion, with_columns
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import (
    Relation,
    Sql,
    all_of,
    any_of,
    cast,
    column,
    concat,
    left_join,
    literal,
    select,
    sql,
    union_all,
)

REPAIRS = "dq_repairs"
_APPLIED = ("source", "value", "reason")


@dataclass(frozen=True)
class Verdicts:
    """Writes and reads the table `VERDICTS`, which has `_row` and some parts for each column.

    A part's name ends in the column's index. A change has `column_name`, `source`, `value` and
    `reason`. A question for a person has `doubt` and `input_text` in place of `source`.
    """

    changes: Changeset
    columns: Sequence[RepairTarget]

    def as_decided(
        self, ballots: Relation, rules: Sequence[Rule], decided: Decided
    ) -> dict[str, Relation]:
        """For each column, the ballots with people's answers in it."""
        voters = {}
        for target in self.columns:
            name, voters[target.name] = target.name, ballots
            if join := self._decisions(_Weighing(ballots, rules), decided, name, "d"):
                answer = target.typed(column("value", "d"), ballots.columns[name])
                either = "CASE WHEN d.action <> 'unknown' THEN $answer ELSE $own END"
                cell = sql(either, answer=answer, own=column(name, "t"))
                query = select(ballots.all_columns("t") | {name: cell}, ballots.source)
                left_join(query, *join)
                voters[name] = ballots.over(query)
        return voters

    def _decisions(
        self, weighing: "_Weighing", decided: Decided, name: str, alias: str
    ) -> Join | None:
        join = decided.join(self.changes, name, REPAIR, weighing.input_text(name), alias)
        own = [rule for rule in weighing.rules if rule.column == name]
        if join and all(rule.where for rule in own):
            return join._replace(on=all_of([join.on, any_of(rule.covers("t") for rule in own)]))
        return join

    def reach(self, ballots: Relation, tallies: Sequence[VoteCount], decided: Decided) -> None:
        weighing = _Weighing(ballots, [tally.rule for tally in tallies])
        joins = {
            target.name: self._decisions(weighing, decided, target.name, f"d{at}")
            for at, target in enumerate(self.columns)
        }
        present = [join for join in joins.values() if join]
        is_decided = any_of(_is_set(column("decision_id", join.alias)) for join in present)
        opinions = Opinions(ballots, tallies).query(is_decided, present)
        outputs = {"_row": column("_row", "t")}
        for at, target in enumerate(self.columns):
            outputs |= _numbered(at, weighing.verdict(target, joins[target.name]))
        verdicts = select(outputs, weighing.weighed(self.changes.scratch("opinions", opinions)))
        for join in present:
            left_join(verdicts, *join)
        says_something = any_of(
            _is_set(_part(part, at)) for at in self._places for part in ("source", "doubt")
        )
        self.changes.replace(REPAIRS, with_columns(verdicts, {}).where(says_something))

    def proposals(self) -> Iterator[CellChange]:
        for at, target in enumerate(self.columns):
            source, value, reason = (_part(part, at, "v") for part in _APPLIED)
            # All columns read the one join.
            joins = [] if at else [Join(self._table, "v", sql("v._row = t._row"))]
            yield CellChange(target.name, _is_set(source), value, source, reason, joins)

    def rows_changed(self) -> Sql:
        """Select the rows whose repairs differ from those of the last build."""
        applied = {
            f"{part}_{at}": sql(
                "CASE WHEN $source IS NOT NULL THEN $part END",
                source=_part("source", at),
                part=_part(part, at),
            )
            for at in self._places
            for part in _APPLIED
        }
        is_repaired = any_of(_is_set(_part("source", at)) for at in self._places)
        both = union_all(
            select({"_row": column("_row")} | applied, table).where(is_repaired)
            for table in (self.changes.store.table(REPAIRS), self._table)
        )
        once = "SELECT DISTINCT _row FROM $both AS t GROUP BY _row, $parts HAVING COUNT(*) = 1"
        return sql(once, both=both, parts=list(map(column, applied)))

    def disputes(self, clean: Relation) -> Iterator[Sql]:
        for at, target in enumerate(self.columns):
            cells = {target.name: _part("value", at)}
            cells |= {f"_dq_{n}": _part(n, at) for n in ("input_text", "doubt", "reason")}
            rows = select(cells, self._table).where(_is_set(_part("doubt", at)))
            yield dispute_rows(
                rows,
                target.name,
                REPAIR,
                input_text=column("_dq_input_text"),
                doubt=column("_dq_doubt"),
                value=target.as_answer(clean.over(rows)),
                reason=column("_dq_reason"),
            )

    @property
    def _places(self) -> range:
        return range(len(self.columns))

    @property
    def _table(self) -> Sql:
        return self.changes.after(REPAIRS)


def doubted_rows(store: Store, at: int) -> Sql:
    """Select `_row` and `input_text` of the cells that wait for a person in column number `at`."""
    outputs = {"_row": column("_row"), "input_text": _part("input_text", at)}
    return select(outputs, store.table(REPAIRS)).where(_is_set(_part("doubt", at)))


def open_doubts(store: Store, this_row: Sql) -> list[dict[str, Any]]:
    """The cells of one row that wait for a person."""
    table = store.read_table(REPAIRS)
    parts = {"column_name": "column_name", "verdict": "doubt", "value": "value", "reason": "reason"}
    found = []
    for at in range(sum(name.startswith("doubt_") for name in table.columns)):
        query = select(
            {name: table.text(f"{part}_{at}") for name, part in parts.items()}, table.source
        )
        found += store.warehouse.rows(query.where(all_of([this_row, _is_set(_part("doubt", at))])))
    return [dict(zip(parts, row, strict=True)) for row in found]


@dataclass(frozen=True)
class _Weighing:
    """Builds the SQL that turns the rules' opinions of a cell into a verdict."""

    ballots: Relation
    rules: Sequence[Rule]

    def input_text(self, name: str) -> Sql:
        """The text that a reviewer sees for a cell, which also keys their decision."""
        return self._lines(dict.fromkeys([*self._keys(name), name]))

    def _keys(self, name: str) -> list[str]:
        return list(dict.fromkeys(key for rule in self._of(name) for key in rule.keys))

    def _lines(self, names: Iterable[str]) -> Sql:
        return cell_lines([(name, self.ballots.text(name, "t")) for name in names])

    def _tie(self, rule: Rule) -> tuple[Sql, Sql]:
        """Whether a row is on a side of a tie, and the one text for all sides."""
        tied, name = opinion(rule, "tied"), rule.column
        line = concat([f"\n{name}: ", self.ballots.text(name, "t"), "\n"])
        is_tied = sql("STRPOS($lines, $own) > 0", lines=concat([tied, "\n"]), own=line)
        return is_tied, concat([self._lines(self._keys(name)), tied])

    def weighed(self, opinions: Sql) -> Sql:
        """Add three layers of flags to the opinions. Each layer reads the flags before it."""
        rows = opinions
        for layer in (self._key_is_wrong, self._is_sure, self._overwrites):
            more = {name: part for rule in self.rules for name, part in layer(rule).items()}
            rows = with_columns(rows, more)
        return rows

    def verdict(self, target: RepairTarget, decision: Join | None) -> dict[str, Sql]:
        name, rules = target.name, self._of(target.name)
        is_free = may_change("repair", name, "t")
        overwrites = [(all_of([is_free, opinion(rule, "overwrites")]), rule) for rule in rules]
        asks = [(all_of([is_free, self._asks(rule)]), rule) for rule in rules]
        source = [(when, literal(rule.source)) for when, rule in overwrites]
        value = [(when, opinion(rule, "winner")) for when, rule in (*overwrites, *asks)]
        reason = [(when, self._evidence(rule)) for when, rule in overwrites]
        reason += [(when, self._why_unsure(rule)) for when, rule in asks]
        doubt = [(when, cast(None, "text")) for when, _ in overwrites]
        doubt += [(when, self._doubt(rule)) for when, rule in asks]
        if decision:
            answer = column("value", decision.alias)
            is_decided = _is_set(column("decision_id", decision.alias))
            action = column("action", decision.alias)
            label = sql("CASE WHEN $action <> 'unknown' THEN 'review' END", action=action)
            source.insert(0, (is_decided, label))
            value.insert(0, (is_decided, target.typed(answer, self.ballots.columns[name])))
            reason.insert(0, (is_decided, story_of(decision.alias)))
            doubt.insert(0, (is_decided, cast(None, "text")))
        ties = [(when, *self._tie(rule)) for when, rule in asks if not rule.lookup]
        input_text = [(all_of([when, is_tied]), text) for when, is_tied, text in ties]
        input_text.append((any_of(when for when, _ in asks), self.input_text(name)))
        cases = {"source": source, "value": value, "reason": reason, "doubt": doubt}
        parts = {
            part: _first(whens) for part, whens in (cases | {"input_text": input_text}).items()
        }
        return parts | {"column_name": cast(name, "text")}

    def _of(self, name: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.column == name]

    def _any(self, name: str, what: str) -> Sql:
        return any_of(opinion(rule, what) for rule in self._of(name))

    def _key_is_wrong(self, rule: Rule) -> dict[str, Sql]:
        wrong = (
            all_of([self._any(key, "contradicts"), self._any(key, "confirms").not_()])
            for key in rule.keys
        )
        return flags(rule, key_is_wrong=any_of(wrong))

    def _is_sure(self, rule: Rule) -> dict[str, Sql]:
        """A doubtful key is trusted if a rule confirms it, or another cell tells the same."""
        winner = opinion(rule, "winner")
        seconded = any_of(
            all_of([opinion(other, "contradicts"), opinion(other, "winner").eq(winner)])
            for other in self._of(rule.column)
            if not {*other.keys} & {*rule.keys}
        )
        confirmed = all_of(self._any(key, "confirms") for key in rule.keys)
        is_trusted = any_of(
            [
                opinion(rule, "key_is_doubtful").not_(),
                confirmed,
                seconded,
                opinion(rule, "reconciles"),
            ]
        )
        objections = any_of(
            [opinion(rule, "key_is_wrong"), opinion(rule, "upsets"), _may_be_an_exception(rule)]
        )
        return flags(
            rule, is_sure=all_of([opinion(rule, "contradicts"), is_trusted, objections.not_()])
        )

    def _overwrites(self, rule: Rule) -> dict[str, Sql]:
        needs = [literal(rule.applies), opinion(rule, "is_sure"), self._is_opposed(rule).not_()]
        return flags(rule, overwrites=all_of(needs))

    def _is_opposed(self, rule: Rule) -> Sql:
        """Whether another rule clearly gives another value."""
        opposed = (
            sql(
                "COALESCE($is_clear AND NOT $key_is_wrong AND $theirs <> $ours, FALSE)",
                is_clear=opinion(other, "is_clear"),
                key_is_wrong=opinion(other, "key_is_wrong"),
                theirs=opinion(other, "winner"),
                ours=opinion(rule, "winner"),
            )
            for other in self._of(rule.column)
            if other is not rule
        )
        return any_of(opposed)

    def _asks(self, rule: Rule) -> Sql:
        """Ask a person about a dissent, unless the key is repaired or a better rule confirms."""
        is_weak = any_of([opinion(rule, "contradicts").not_(), opinion(rule, "key_is_wrong")])
        is_settled = any_of(
            [
                *(self._any(key, "overwrites") for key in rule.keys),
                all_of([is_weak, self._any(rule.column, "confirms")]),
            ]
        )
        return all_of([opinion(rule, "dissents"), is_settled.not_()])

    def _doubt(self, rule: Rule) -> Sql:
        return _first((when, literal(doubt)) for when, doubt, _ in self._doubts(rule))

    def _why_unsure(self, rule: Rule) -> Sql:
        why = _first((when, literal(f". {why}")) for when, _, why in self._doubts(rule))
        return concat([self._evidence(rule), why])

    def _doubts(self, rule: Rule) -> list[tuple[Sql, str, str]]:
        """Each doubt's condition, queue verdict and message. The first true condition is used."""
        split = "It has several answers." if rule.lookup else "That is no clear majority."
        keys, exception = " or ".join(rule.keys), "The row's own value may be a true exception."
        return [
            (opinion(rule, "contradicts").not_(), "split", split),
            (opinion(rule, "is_thin"), "doubtful", "Far more of its rows are blank."),
            (_may_be_an_exception(rule), "doubtful", exception),
            (opinion(rule, "is_sure").not_(), "doubtful", f"But {keys} may be the wrong cell."),
            (self._is_opposed(rule), "doubtful", "Another rule gives another value."),
            (sql("TRUE"), "proposed", "The rule has `apply: false`."),
        ]

    def _evidence(self, rule: Rule) -> Sql:
        if rule.lookup:
            return rule.lookup.evidence(self.ballots, "t")
        best, total = (cast(opinion(rule, part), "text") for part in ("best", "total"))
        return concat(
            [best, " of ", total, " rows with ", describe_group(self.ballots, rule.keys, "t")]
        )


def _may_be_an_exception(rule: Rule) -> Sql:
    return any_of(opinion(rule, flag) for flag in ("may_be_real", "is_thin", "is_systematic"))


def _first(cases: Iterable[tuple[Sql, Sql]]) -> Sql:
    return exp.Case(ifs=[exp.If(this=when.copy(), true=then.copy()) for when, then in cases])


def _is_set(value: Sql) -> Sql:
    return sql("$value IS NOT NULL", value=value)


def _part(part: str, at: int, of: str | None = None) -> Sql:
    return column(f"{part}_{at}", of)


def _numbered(at: int, parts: dict[str, Sql]) -> dict[str, Sql]:
    return {f"{part}_{at}": value for part, value in parts.items()}
