"""Publishing, unless there is a reason to keep the last good table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, Self

from dq_pipeline.checks import history
from dq_pipeline.checks.base import Check
from dq_pipeline.checks.evaluate import Scoped, blocking_failures
from dq_pipeline.checks.limits import Allowance
from dq_pipeline.checks.result import Result
from dq_pipeline.checks.tallies import Tallies, tally_checks
from dq_pipeline.clean.open_cells import RepairTarget
from dq_pipeline.config.names import find_name
from dq_pipeline.fill.record import FillsBuild
from dq_pipeline.models.proposals import AI_FILLS
from dq_pipeline.publish.final import MODEL_SOURCE
from dq_pipeline.publish.proofs import ACCEPTED, RowBalance, describe_withdrawals
from dq_pipeline.publish.publications import Publication
from dq_pipeline.publish.publisher import Publisher
from dq_pipeline.publish.record import Balance, JudgedBuild, published_name
from dq_pipeline.state.changeset import Changeset
from dq_pipeline.state.records import Build
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, sql

_DEFAULT_QUARANTINE = Allowance(20, percent=True)
_SMALL_TABLE = 100
EMPTY_SOURCE = "accepted as empty"
"""The state's entry for the version of the source that a person accepted with no rows."""


REFUSED = "refused withdrawal"
"""The state's entry for the `Edits.version` that `published_rows_kept` stopped, and its finding."""
EDITED = "edited deliveries"
"""The state's entry for the load ids that have to be checked again."""


class Refusal(NamedTuple):
    """Why the last good table stays."""

    reason: str
    """It quotes no cell."""
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else f"{self.reason}."


class Gate:
    """One attempt to publish. A `with` block prepares the tables aside, and drops what is left."""

    def __init__(
        self,
        publisher: Publisher,
        checks: Sequence[Check],
        max_quarantined: Allowance | None,
        *,
        full_refresh: bool,
        has_answers: bool = True,
    ) -> None:
        """`has_answers` is False for a plan that asks no model, so none can be said to be down."""
        self._has_answers = has_answers
        self._publisher, self._checks, self._max_quarantined = publisher, checks, max_quarantined
        self._store = store = publisher.store
        self._last, self._inputs = JudgedBuild.last(store), publisher.inputs(str(max_quarantined))
        plan = publisher.plan(self._last, self._inputs, full_refresh=full_refresh)
        self._changes = None if plan.action == "skip" else Changeset(store, self._last, plan)
        self._work = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as work:
            if self._changes:
                work.enter_context(self._changes)
                self._pending = self._publisher.prepare(self._changes, self._last)
            else:
                self._pending = self._publisher.unchanged()
            self._work = work.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._work.__exit__(*failure)

    @property
    def publication(self) -> Publication | None:
        """What publishing would do. None if the tables are up to date."""
        return self._pending.publication

    def scopes(self, checks: Sequence[Check]) -> list[Scoped]:
        """Scope checks to the tables as they would be published."""
        return self._pending.scopes(checks)

    def judge(self) -> tuple[list[Result], list[Refusal]]:
        """Run the checks of the whole table, and find the reasons not to publish."""
        store, publisher, last, build = (
            self._store,
            self._publisher,
            self._last,
            self._pending.build,
        )
        tallies = last and Tallies.last(store, "judged", last.lineage)
        tallies = tallies if last and tallies and tallies.position == last.version else None
        self._counted = tally_checks(self.scopes(self._checks), tallies, self._pending.deltas)
        results = self._counted.results
        failed = blocking_failures(results, self._checks).items()
        refusals = [Refusal(f"The blocking check {name} failed", why) for name, why in failed]
        if not self.publication:
            return results, refusals
        guarded = self.publication.guarded
        refused = [publisher.edits.version, describe_withdrawals(guarded)]
        store.state.note(REFUSED, refused if guarded else None)
        # `dq accept` lets a source that has become empty take the published rows with it.
        had_rows = store.count(published_name(store)) > 0
        had_rows &= store.state.recall(EMPTY_SOURCE) != publisher.source.version
        refusals += [
            *_too_many_rows_lost(
                build.balance, publisher.held.by_checks, had_rows, self._max_quarantined
            ),
            *_dropped_fills(store, last, publisher.filled if self._has_answers else ()),
            *_altered_tables(store, publisher.built_from),
        ]
        return (
            _as_refused(self._checks, results, build.balance) if refusals else results
        ), refusals

    def publish(self) -> None:
        """Commit what `judge` has let through."""
        built = self._changes or self._pending.build
        self._counted.note(self._store, "judged", built.lineage, built.version)
        if self._changes:
            state, edited = self._store.state, self.publication and self.publication.edited_loads
            self._changes.note(**{EMPTY_SOURCE: None, REFUSED: None})
            # Files that are read again reach the gate with their partitions, over several runs.
            if state.recall(ACCEPTED) != self._publisher.edits.version:
                self._changes.note(**{ACCEPTED: None})
            if edited:
                self._changes.note(**{EDITED: sorted({*edited, *(state.recall(EDITED) or ())})})
            self._changes.commit(self._pending.build, self._inputs)
        else:
            self._store.state.remember()


def unpassed_checks(store: Store, builds: Mapping[str, str]) -> Iterator[Refusal]:
    """Yield a refusal for each check in `builds` that has not passed on the build given."""
    evaluations = history.latest(store) if builds else []
    for name, build in builds.items():
        seen = [
            evaluation
            for evaluation in evaluations
            if evaluation.check_name == name and evaluation.build == build
        ]
        if not seen:
            yield Refusal(f"The blocking check {name} has not run on this build")
        elif failed := next(
            (evaluation for evaluation in seen if evaluation.status in ("fail", "error")), None
        ):
            yield Refusal(f"The blocking check {name} failed", failed.message)


def _as_refused(checks: Sequence[Check], results: list[Result], balance: Balance) -> list[Result]:
    balances = {check.name for check in checks if isinstance(check, RowBalance)}
    summary = f"nothing was published; this build had {balance.describe(planned=True)}"
    return [
        replace(result, summary=summary)
        if result.check in balances and result.status != "error"
        else result
        for result in results
    ]


def _altered_tables(store: Store, builds: Sequence[Build]) -> Iterator[Refusal]:
    for build in builds:
        for alteration in build.alterations(store):
            yield Refusal(f"{alteration}. Run `dq run {store.pipeline}` to rebuild it")


def _too_many_rows_lost(
    balance: Balance, held_whole: int, had_rows: bool, allowed: Allowance | None
) -> Iterator[Refusal]:
    held = balance.quarantined - held_whole
    rows = balance.published + held
    limit = allowed or (_DEFAULT_QUARANTINE if rows > _SMALL_TABLE else None)
    if limit and limit.exceeded(held, held, rows):
        yield Refusal(
            f"{held:,} of {rows:,} rows would be quarantined, and `max_quarantined` is {limit}"
        )
    if had_rows and not balance.published:
        yield Refusal("The published table has rows, and this build would leave it with none")


def _dropped_fills(
    store: Store, last: JudgedBuild | None, filled: Sequence[RepairTarget]
) -> Iterator[Refusal]:
    fills = FillsBuild.last(store)
    if not (last and fills and fills.errors and store.has(published_name(store))):
        return
    published = last.published(store)
    for target in filled:
        read = [f"{target.name}_model", *target.sources, *filter(None, [target.reference.within])]
        read += [f"{target.name}_typed"] if target.kind == "spelling" else []
        if not all(find_name(name, published.columns) for name in read):
            continue
        waiting = sql(
            """SELECT MAX(w.error) FROM (
              SELECT column_name, kind, input_text, within_value, MAX(error) AS error
              FROM $fills AS f GROUP BY 1, 2, 3, 4
              HAVING COUNT(CASE WHEN verdict = 'accepted' THEN 1 END) = 0
            ) AS w JOIN $published AS t ON $same WHERE $source = $by_model""",
            fills=store.table(AI_FILLS.name),
            published=published.source,
            same=target.matches(published, "t", "w"),
            source=column(f"{target.name}_source", "t"),
            by_model=MODEL_SOURCE[target.kind],
        )
        if cause := store.warehouse.value(waiting):
            yield Refusal(
                "Fills that are published would be dropped because a model is down", cause
            )
            return
