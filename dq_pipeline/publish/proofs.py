"""Standing checks that prove the promises on every build."""

from collections.abc import Mapping
from typing import NamedTuple

from dq_pipeline.checks.base import Check, Figures
from dq_pipeline.checks.result import Finding
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.checks.scope import Scope
from dq_pipeline.models.cache import VERDICTS
from dq_pipeline.publish.final import MODEL_SOURCE
from dq_pipeline.repair.gaps import Gaps
from dq_pipeline.warehouse.sql import (
    Sql,
    any_of,
    as_text,
    column,
    in_query,
    joined_key,
    select,
    sql,
)

_NO_SCORE_CLEARS = 2.0


class Balance(NamedTuple):
    loaded: int = 0
    published: int = 0
    quarantined: int = 0
    duplicates: int = 0
    superseded: int = 0


class RowBalance(Check):
    """No row is lost: loaded = published + quarantined + duplicates + superseded."""

    def conclude(self, scope: Scope, figures: Figures) -> Finding:
        balance: Balance = scope.context.facts["balance"]()
        lost = balance.loaded - sum(balance[1:])
        parts = " + ".join(f"{n:,} {name}" for name, n in list(balance._asdict().items())[1:])
        message = f"{balance.loaded:,} loaded {'≠' if lost else '='} {parts}"
        return Finding("fail" if lost else "pass", message, abs(lost), balance.loaded)


class NoUnjudgedValues(RowRule):
    """Every published model value has a stored verdict that accepts it, at any certified score."""

    counted = "model values without an accepting verdict"
    uses_window = False

    def breaks(self, scope: Scope) -> Sql:
        facts = scope.context.facts
        # The published table may be older than the settings.
        marks = {"blank": "model", "spelling": "typed"}
        present = scope.relation.columns
        filled = [one for one in facts["filled"] if f"{one.name}_{marks[one.kind]}" in present]
        return any_of(self._unjudged(scope, gaps, *facts["bar"]) for gaps in filled)

    def broken(self, scope: Scope) -> Sql:
        return self.breaks(scope)

    def _unjudged(
        self,
        scope: Scope,
        gaps: Gaps,
        threshold: float,
        margin: float,
        certified: Mapping[str, float | None],
    ) -> Sql:
        """Checked against the verdicts as the judge gave them, not against `ai_fills`."""
        store, kind = scope.context.store, scope.type(gaps.name)
        least = certified.get(gaps.name, threshold)
        value = as_text(gaps.typed(column("value"), kind), kind)
        accepted = select(
            {"pair": joined_key([column("input_text"), value])},
            store.table(VERDICTS.name),
        ).where(
            sql(
                "column_name = $name AND score >= $threshold AND score - rival_score >= $margin",
                name=gaps.name,
                threshold=_NO_SCORE_CLEARS if least is None else max(least, threshold),
                margin=margin - 1e-9,
            )
        )
        pair = joined_key([gaps.input_text(scope.relation), scope.text(gaps.name)])
        return sql(
            "$source = $label AND ($score IS NULL OR NOT $judged)",
            source=scope.column(f"{gaps.name}_source"),
            label=MODEL_SOURCE[gaps.kind],
            score=scope.column(f"{gaps.name}_judge_score"),
            judged=in_query(pair, accepted),
        )
