"""What each `repair` rule says of each group of rows, and so of each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dq_pipeline.clean.cells import Join
from dq_pipeline.clean.open_cells import group_key
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.config.libraries import rapidfuzz
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.warehouse.sql import (
    Columns,
    ColumnType,
    Relation,
    Sql,
    all_of,
    any_of,
    as_text,
    column,
    concat,
    in_query,
    left_join,
    named,
    null_where,
    select,
    sql,
)

_LEAD = 3
"""A clear majority has this many times the votes of the next value."""
_FEWEST_GROUPS, _MOST_TIED = 5, 5
_LEAST_KAPPA = 0.2
_LEAST_LIKENESS = 0.6


@dataclass(frozen=True)
class Rule:
    """One entry of a column's `repair`."""

    number: int
    column: str
    keys: Sequence[str]
    applies: bool
    lookup: LookupTable | None
    allowed: Sql | None
    """A table of each `value` that may vote, if the column has `values`."""
    where: str | None

    @property
    def flag(self) -> str:
        """The ballots' column that says whether a row is among those of `where`."""
        return _name(self, "where")

    def covers(self, of: str | None = None) -> Sql:
        return column(self.flag, of) if self.where else sql("TRUE")

    def key(self, ballots: Relation, of: str | None = None, keys: Sequence[str] = ()) -> Sql:
        """A row's group. One outside `where` has none."""
        key = group_key(ballots, keys or self.keys, of)
        return null_where(self.covers(of).not_(), key) if self.where else key

    @property
    def source(self) -> str:
        return "lookup" if self.lookup else "dependency"


class Soundness(NamedTuple):
    """How well a dependency holds, measured over its groups of two or more votes."""

    groups: float
    clear_groups: float
    votes: float
    dissent: float
    """The votes that are not for their group's commonest value."""
    pairs: float
    agreeing_pairs: float
    all_votes: float
    agreeing_pairs_in_table: float

    @property
    def kappa(self) -> float:
        """1 if two rows of a group always agree, and 0 if no more often than any two rows."""
        if not self.dissent:
            return 1.0
        chance = self.agreeing_pairs_in_table / (self.all_votes * (self.all_votes - 1))
        return (self.agreeing_pairs / self.pairs - chance) / (1 - chance)

    @property
    def tells_nothing(self) -> bool:
        return self.groups >= _FEWEST_GROUPS and self.kappa < _LEAST_KAPPA

    @property
    def is_seldom_clear(self) -> bool:
        return self.groups > 1 and 2 * self.clear_groups < self.groups


@dataclass(frozen=True)
class VoteCount:
    """Counts one rule's votes: each row votes for its own value within its group."""

    changes: Changeset
    rule: Rule
    ballots: Relation
    """The kept rows, before any repair."""
    voters: Relation
    """The same rows, with the rule's column as people have decided it."""

    @cached_property
    def counts(self) -> Sql:
        """Each `key` and `value`, with its `votes`. Each answer of a lookup is one vote."""
        rule = self.rule
        if rule.lookup:
            entries = self.changes.after(rule.lookup.name)
            return sql("SELECT key, value, 1 AS votes FROM $entries AS t", entries=entries)
        ballot = {"key": rule.key(self.voters), "value": column(rule.column)}
        has_value = sql("$text IS NOT NULL", text=group_key(self.ballots, [rule.column]))
        if rule.allowed is not None:
            listed = select({"value": column("value")}, rule.allowed)
            has_value = in_query(column(rule.column), listed)
        counted = sql(
            """SELECT key, value, COUNT(*) AS votes FROM $ballots AS t
            WHERE key IS NOT NULL GROUP BY 1, 2""",
            ballots=select(ballot, self.voters.source).where(has_value),
        )
        return self.changes.scratch(f"votes_{rule.number}", counted)

    @cached_property
    def groups(self) -> Sql:
        """Each `key`, with its `winner` (NULL in a tie), its `best` and `total` votes.

        `tied` has a line for each value of a tie, as the text of a dispute has it.
        """
        line = concat([f"\n{self.rule.column}: ", as_text(column("value"), self._type)])
        if_tied = "COALESCE(MAX(CASE WHEN place = $at AND votes = most THEN $line END), '')"
        tied = concat(sql(if_tied, at=at, line=line) for at in range(1, _MOST_TIED + 1))
        is_clear = "total = 1" if self.rule.lookup else "best > 1 AND 2 * best > total"
        summed = sql(
            f"""SELECT key, CASE WHEN best > second THEN top END AS winner, best, total, agreeing,
              {is_clear} AND best >= {_LEAD} * second AS is_clear,
              CASE WHEN best = second THEN tied END AS tied
            FROM (
              SELECT key, MAX(CASE WHEN place = 1 THEN value END) AS top, MAX(votes) AS best,
                $tied AS tied,
                MAX(CASE WHEN place = 2 THEN votes ELSE 0 END) AS second,
                CAST(SUM(votes) AS BIGINT) AS total,
                SUM(CAST(votes AS DOUBLE) * (votes - 1)) AS agreeing
              FROM (
                SELECT *, MAX(votes) OVER (PARTITION BY key) AS most,
                  ROW_NUMBER() OVER (PARTITION BY key ORDER BY votes DESC, value) AS place
                FROM $counts AS c
              ) AS placed GROUP BY key
            ) AS summed""",
            counts=self.counts,
            tied=tied,
        )
        return self.changes.scratch(f"groups_{self.rule.number}", summed)

    @property
    def _type(self) -> ColumnType:
        return self.ballots.columns[self.rule.column]

    @cached_property
    def soundness(self) -> Soundness:
        figures = sql(
            """SELECT * FROM (
              SELECT COUNT(*) AS group_count, COUNT_IF(is_clear) AS clear, SUM(total) AS votes,
                SUM(total - best) AS dissent, SUM(CAST(total AS DOUBLE) * (total - 1)) AS pairs,
                SUM(agreeing) AS agreeing
              FROM $groups AS g WHERE total > 1
            ) AS within_groups CROSS JOIN (
              SELECT SUM(n) AS all_votes, SUM(n * (n - 1)) AS all_agreeing
              FROM (SELECT CAST(SUM(votes) AS DOUBLE) AS n FROM $counts AS c GROUP BY value) AS v
            ) AS in_table""",
            groups=self.groups,
            counts=self.counts,
        )
        [found] = self.changes.store.warehouse.rows(figures)
        return Soundness._make(float(figure or 0) for figure in found)

    def is_exception(self, own_votes: Sql, best: Sql, total: Sql) -> Sql:
        """Whether more rows share a dissenting value than the other groups' dissent explains."""
        sound = self.soundness
        expected = sql(
            "$total * ($dissent - ($total - $best)) / GREATEST($votes - $total, 1)",
            total=total,
            best=best,
            dissent=sound.dissent,
            votes=sound.votes,
        )
        beyond_chance = "$own > 2 + $expected + 3 * SQRT(GREATEST($expected, 0))"
        return sql(beyond_chance, own=own_votes, expected=expected)

    @cached_property
    def typos(self) -> Sql:
        """Each `value` that looks like a typo of its `winner`. Only text columns have typos."""
        found = self._typos() if self.ballots.columns[self.rule.column] == "text" else ()
        columns: Columns = {"value": "text", "winner": "text"}
        return self.changes.upload(f"typos_{self.rule.number}", columns, found)

    def _typos(self) -> Iterator[tuple[str, str]]:
        # Each typo is rare. A real value, like `inactive` by `active`, is much of the dissent.
        pairs = sql(
            """SELECT c.value, g.winner FROM $counts AS c JOIN $groups AS g ON g.key = c.key
            WHERE g.is_clear AND c.value <> g.winner GROUP BY 1, 2 HAVING SUM(c.votes) <= $most""",
            counts=self.counts,
            groups=self.groups,
            most=max(1, int(self.soundness.dissent / 4)),
        )
        for batch in self.changes.store.warehouse.batches(pairs):
            for value, winner in batch:
                if (
                    rapidfuzz.distance.Levenshtein.normalized_similarity(value[:500], winner[:500])
                    >= _LEAST_LIKENESS
                ):
                    yield value, winner

    def warning(self) -> str | None:
        if self.rule.lookup:
            return None
        sound, name, keys = self.soundness, self.rule.column, " and ".join(self.rule.keys)
        if sound.tells_nothing and self._has_other_dissent():
            return (
                f"{name} may not depend on {keys}: rows that share {keys} agree little more than "
                "any two rows. Only plain typos are repaired."
            )
        if sound.is_seldom_clear:
            return (
                f"{name} may not depend on {keys}: only {sound.clear_groups:,.0f} of "
                f"{sound.groups:,.0f} groups have a clear majority."
            )
        return None

    def _has_other_dissent(self) -> bool:
        """Whether typos explain under half the dissent. A rule that finds mostly typos is fine."""
        if self.ballots.columns[self.rule.column] != "text":
            return True
        typed = """SELECT SUM(c.votes) FROM $counts AS c JOIN $groups AS g ON g.key = c.key
            JOIN $typos AS s ON s.value = c.value AND s.winner = g.winner"""
        query = sql(typed, counts=self.counts, groups=self.groups, typos=self.typos)
        return bool(2 * (self.changes.store.warehouse.value(query) or 0) < self.soundness.dissent)


_IS_THIN = """$own IS NULL
    AND $best * $best < SUM(CASE WHEN $own IS NULL THEN 1 ELSE 0 END) OVER (PARTITION BY $key)"""
_OF_GROUP = ("winner", "best", "total", "is_clear", "tied")


def opinion(rule: Rule, what: str) -> Sql:
    """The column with one of a rule's opinions: a figure of its group, or a flag."""
    return column(_name(rule, what), "t")


def with_columns(rows: Sql, more: Mapping[str, Sql], joins: Iterable[Join] = ()) -> exp.Select:
    query = select({}, rows)
    query.set("expressions", [sql("t.*"), *(named(value, name) for name, value in more.items())])
    for join in joins:
        left_join(query, *join)
    return query


def flags(rule: Rule, **conditions: Sql) -> dict[str, Sql]:
    """Name each condition as a flag column of the rule. A flag is never NULL."""
    return {
        _name(rule, n): sql("COALESCE($one, FALSE)", one=part) for n, part in conditions.items()
    }


@dataclass(frozen=True)
class Opinions:
    """A rule `dissents` from a cell that is not its group's winner. Where the majority is clear,
    it `contradicts` or `confirms` the cell.

    | `wins_somewhere` | the cell's value is some group's clear winner |
    | `belongs_elsewhere` | the value wins somewhere, but not in the row's own group |
    | `may_be_real` | the value is too common in its group to be an error |
    | `is_thin` | the cell is blank, and its group has more blanks than the square of its votes |
    | `is_systematic` | most rows that share another key with this row are contradicted too |
    | `reconciles` | the winner, as another rule's key, would end that rule's contradiction |
    | `upsets` | the winner would make that rule contradict a value that wins somewhere |
    """

    ballots: Relation
    tallies: Sequence[VoteCount]

    def query(self, also: Sql, joins: Sequence[Join]) -> Sql:
        """Rows that meet `also` are selected too. That condition may read the `joins`."""
        rows = self._with_groups(also, joins)
        more, all_joins = dict[str, Sql](), list[Join]()
        for tally in self.tallies:
            cell_flags, new_joins = self._on_cell(tally)
            more |= cell_flags
            all_joins += new_joins
        rows = with_columns(rows, more, all_joins)
        more, all_joins = {}, []
        for at, siblings in enumerate(self._by_keys()):
            doubt, join = self._key_is_doubtful(siblings, f"f{at}")
            all_joins += [join] if join else []
            for tally in siblings:
                more |= flags(tally.rule, key_is_doubtful=doubt)
        for tally in self.tallies:
            effects, new_joins = self._as_a_key(tally.rule)
            more |= flags(tally.rule, is_systematic=self._is_systematic(tally.rule), **effects)
            all_joins += new_joins
        return with_columns(rows, more, all_joins)

    def _is_systematic(self, rule: Rule) -> Sql:
        has_value = sql("$own IS NOT NULL", own=group_key(self.ballots, [rule.column], "t"))
        others = [siblings[0].rule for siblings in self._by_keys()]
        return any_of(
            sql(
                """$counts AND $key IS NOT NULL AND GREATEST($total / 2, 1)
                < SUM(CASE WHEN $counts THEN 1 ELSE 0 END) OVER (PARTITION BY $key)""",
                counts=all_of([opinion(rule, "contradicts"), has_value]),
                key=opinion(other, "key"),
                total=opinion(other, "total"),
            )
            for other in others
            if not (rule.lookup or other.lookup or {*other.keys} & {*rule.keys, rule.column})
        )

    def _as_a_key(self, rule: Rule) -> tuple[dict[str, Sql], list[Join]]:
        """What the rule's winner would do to the rules that have its column in their key."""
        winner = _name(rule, "winner")
        types = {**self.ballots.columns, winner: self.ballots.columns[rule.column]}
        corrected, reconciled, upset, joins = Relation("", self.ballots.source, types), [], [], []
        for tally in self.tallies:
            other, alias = tally.rule, f"r{rule.number}_{tally.rule.number}"
            if rule.column not in other.keys or other.column in rule.keys:
                continue
            keys = [winner if key == rule.column else key for key in other.keys]
            same = column("key", alias).eq(other.key(corrected, "t", keys))
            joins.append(Join(tally.groups, alias, same))
            agrees = column("winner", alias).eq(column(other.column, "t"))
            is_clear = column("is_clear", alias)
            reconciled.append(all_of([is_clear, agrees, opinion(other, "contradicts")]))
            upset.append(all_of([is_clear, agrees.not_(), opinion(other, "wins_somewhere")]))
        return {"reconciles": any_of(reconciled), "upsets": any_of(upset)}, joins

    def _with_groups(self, also: Sql, joins: Sequence[Join]) -> Sql:
        more, all_joins, differs = dict[str, Sql](), list(joins), [also]
        for tally in self.tallies:
            rule, alias = tally.rule, f"g{tally.rule.number}"
            key, own = rule.key(self.ballots, "t"), column(rule.column, "t")
            group = {part: column(part, alias) for part in ("key", *_OF_GROUP)}
            all_joins.append(Join(tally.groups, alias, sql("$key = $ours", ours=key, **group)))
            more |= {_name(rule, part): value for part, value in group.items()}
            is_other = "$key IS NOT NULL AND NOT COALESCE($own = $winner, FALSE)"
            differs.append(sql(is_other, own=own, **group))
        return with_columns(self.ballots.source, more, all_joins).where(any_of(differs), copy=False)

    def _on_cell(self, tally: VoteCount) -> tuple[dict[str, Sql], list[Join]]:
        rule, cell = tally.rule, column(tally.rule.column, "t")
        counts, winners, typos = (f"{letter}{rule.number}" for letter in "cws")
        parts = {part: opinion(rule, part) for part in ("key", *_OF_GROUP)}
        parts |= {"own": cell, "own_votes": column("votes", counts)}
        clear_winners = "SELECT DISTINCT winner FROM $groups AS g WHERE is_clear"
        same_vote = [column("key", counts).eq(parts["key"]), column("value", counts).eq(cell)]
        is_winner = column("winner", winners).eq(cell)
        joins = [
            Join(tally.counts, counts, all_of(same_vote)),
            Join(sql(clear_winners, groups=tally.groups), winners, is_winner),
        ]
        agrees = "$own_votes IS NOT NULL" if rule.lookup else "COALESCE($own = $winner, FALSE)"
        dissents = sql(f"$key IS NOT NULL AND NOT ({agrees})", **parts)
        may_be_real = sql("FALSE")
        if not rule.lookup:
            may_be_real = tally.is_exception(parts["own_votes"], parts["best"], parts["total"])
        if not rule.lookup and tally.soundness.tells_nothing:
            may_be_real = sql("TRUE")
            if self.ballots.columns[rule.column] == "text":
                same = [
                    column("value", typos).eq(cell),
                    column("winner", typos).eq(parts["winner"]),
                ]
                joins.append(Join(tally.typos, typos, all_of(same)))
                may_be_real = sql("$typo IS NULL", typo=column("value", typos))
        wins = sql("$winner IS NOT NULL", winner=column("winner", winners))
        return flags(
            rule,
            dissents=dissents,
            contradicts=all_of([parts["is_clear"], dissents]),
            confirms=sql("$is_clear AND $own = $winner", **parts),
            belongs_elsewhere=all_of([parts["is_clear"], dissents, wins]),
            wins_somewhere=wins,
            may_be_real=may_be_real,
            is_thin=sql("FALSE" if rule.lookup else _IS_THIN, **parts),
        ), joins

    def _by_keys(self) -> list[list[VoteCount]]:
        by_keys: dict[tuple[object, ...], list[VoteCount]] = {}
        for tally in self.tallies:
            by_keys.setdefault(
                (tally.rule.source, tally.rule.where, *sorted(tally.rule.keys)), []
            ).append(tally)
        return list(by_keys.values())

    def _key_is_doubtful(
        self, siblings: Sequence[VoteCount], alias: str
    ) -> tuple[Sql, Join | None]:
        """Whether a wrong key explains the row as well as wrong cells do.

        `siblings` are the rules of one key. A lookup is an authority, so its key is doubted less.
        """
        rules = [tally.rule for tally in siblings]
        misplaced = [opinion(rule, "belongs_elsewhere") for rule in rules]
        several = any_of(
            all_of([part, any_of(misplaced[:at])]) for at, part in enumerate(misplaced)
        )
        if rules[0].lookup:
            return several, None
        agrees = any_of(column(r.column, "t").eq(opinion(r, "winner")) for r in rules)
        unsupported = sql("NOT COALESCE($agrees, FALSE)", agrees=agrees)
        if len(rules) == 1:
            return misplaced[0], None
        ours = group_key(self.ballots, [rule.column for rule in rules], "t")
        join = Join(self._profiles(siblings), alias, column("cells", alias).eq(ours))
        fits_elsewhere = sql("$cells IS NOT NULL", cells=column("cells", alias))
        lone = all_of([any_of(misplaced), any_of([unsupported, fits_elsewhere])])
        return any_of([several, lone]), join

    def _profiles(self, siblings: Sequence[VoteCount]) -> Sql:
        """Select, for each group, the `cells` of a row with no wrong cell, as one text."""
        names = {f"winner_{at}": tally for at, tally in enumerate(siblings)}
        winners = select(
            {name: column("winner", f"g{at}") for at, name in enumerate(names)},
            siblings[0].groups,
            "g0",
        )
        for at, tally in enumerate(siblings[1:], start=1):
            same = column("key", f"g{at}").eq(column("key", "g0"))
            left_join(winners, tally.groups, f"g{at}", same)
        types = {name: self.ballots.columns[tally.rule.column] for name, tally in names.items()}
        cells = group_key(Relation("", winners, types), list(names))
        return select({"cells": cells}, winners).distinct()


def _name(rule: Rule, what: str) -> str:
    return f"_dq_{what}_{rule.number}"
