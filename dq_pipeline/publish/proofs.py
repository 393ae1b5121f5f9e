"""Built-in checks that prove the promises on every build."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.result import Result, Status
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Context, Scope
from dq_pipeline.clean.open_cells import RepairTarget
from dq_pipeline.fill.kept import is_kept_verdict
from dq_pipeline.models.cache import VERDICTS
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.publish.final import MODEL_SOURCE
from dq_pipeline.publish.publications import Withdrawal
from dq_pipeline.publish.record import Balance, JudgeThresholds
from dq_pipeline.warehouse.sql import (
    Sql,
    any_of,
    column,
    in_query,
    joined_key,
    left_join,
    select,
    sql,
)

_NO_SCORE_CLEARS = 2.0
_WITHDRAWALS_SHOWN = 2
ACCEPTED = "accepted withdrawal"
"""The state's entry for the `Edits.version` under which a person let published rows go."""


@dataclass(frozen=True, kw_only=True)
class PublishedContext(Context):
    """What the checks of the judged stage know beyond an ordinary `Context`."""

    balance: Callable[[], Balance]
    guarded: Sequence[Withdrawal]
    """The withdrawals that need a person's word."""
    is_accepted: bool
    filled: Sequence[RepairTarget]
    judge: JudgeThresholds
    fills_are_published: bool
    """False once `ai_fills` has moved on from the table, as after a refused build."""


def _published(scope: Scope) -> PublishedContext:
    assert isinstance(scope.context, PublishedContext)
    return scope.context


class RowBalance(Check):
    """No row is lost: loaded = published + quarantined + duplicates + superseded + erased.

    A problem blocks the run.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        balance = _published(scope).balance()
        status: Status = "fail" if balance.lost else "pass"
        return Result(status, balance.describe(), abs(balance.lost), balance.loaded)


def describe_withdrawals(guarded: Sequence[Withdrawal]) -> str:
    causes = [f"{gone.rows:,} by {gone}" if guarded[1:] else str(gone) for gone in guarded]
    if more := len(causes[_WITHDRAWALS_SHOWN:]):
        causes[_WITHDRAWALS_SHOWN:] = [f"Other causes: {more:,}"]
    return (
        f"published rows to withdraw: {sum(gone.rows for gone in guarded):,} ({'. '.join(causes)})"
    )


class PublishedRowsKept(Check):
    """No changed type, format or read option, and no upgrade, withdraws a published row.

    A problem blocks the run.
    """

    def conclude(self, scope: Scope, figures: Figures) -> Result:
        context = _published(scope)
        if not context.guarded:
            return Result("pass", "no setting or upgrade withdraws a published row", 0)
        rows, finding = sum(g.rows for g in context.guarded), describe_withdrawals(context.guarded)
        if context.is_accepted:
            return Result("pass", f"{finding}; accepted", rows)
        advice = f"Undo the change, or run `dq accept {context.store.pipeline}` to let them go."
        return Result("fail", f"{finding}. {advice}", rows)


class NoUnjudgedValues(RowRule):
    """Every published model value has a stored verdict of each current judge that accepts it.

    A problem blocks the run, and so does a value below the certified threshold.
    """

    counted = "model values without an accepting verdict"
    uses_window = False
    spans_table = True
    published_rows_pass = True

    def breaks(self, scope: Scope) -> Sql:
        # The published table may be older than the settings.
        marks, present = {"blank": "model", "spelling": "typed"}, scope.relation.columns
        context = _published(scope)
        return any_of(
            self._unjudged(scope, target, judge)
            for target in context.filled
            if f"{target.name}_{marks[target.kind]}" in present
            for judge in (context.judge, *context.judge.others)
        )

    def broken(self, scope: Scope) -> Sql:
        return self.breaks(scope)

    def _unjudged(self, scope: Scope, target: RepairTarget, judge: JudgeThresholds) -> Sql:
        """This reads the judge's own stored verdicts, not what `ai_fills` says of them."""
        context, kind = _published(scope), scope.type(target.name)
        store, is_traced = context.store, context.fills_are_published and judge is context.judge
        least = context.judge.certified.get(target.name, judge.threshold)
        theirs = [column("input_text", "t"), target.as_published(column("value", "t"), kind)]
        ours = [target.input_text(scope.relation), scope.text(target.name)]
        if is_traced:  # `ai_fills` tells which group each verdict was given for.
            theirs.append(column("within_value", "f"))
            ours.append(target.within_value(scope.relation))
        accepted = select({"pair": joined_key(theirs)}, store.query(VERDICTS)).where(
            sql(
                """t.column_name = $name AND t.judge = COALESCE($judge, t.judge)
                AND (t.score >= $certified OR $is_kept)
                AND t.score >= $threshold AND t.score >= COALESCE(t.bar, 0)
                AND t.score - t.rival_score >= $margin""",
                name=target.name,
                judge=judge.label,
                certified=_NO_SCORE_CLEARS if least is None else least,
                is_kept=is_kept_verdict(store, column("cache_key", "t")),
                threshold=judge.threshold,
                margin=judge.margin - 1e-9,
            )
        )
        if is_traced:
            left_join(accepted, store.table(AI_FILLS.name), "f", sql("f.verdict_key = t.cache_key"))
        return sql(
            "$source = $label AND ($score IS NULL OR NOT $judged)",
            source=scope.column(f"{target.name}_source"),
            label=MODEL_SOURCE[target.kind],
            score=scope.column(f"{target.name}_judge_score"),
            judged=in_query(joined_key(ours), accepted),
        )
