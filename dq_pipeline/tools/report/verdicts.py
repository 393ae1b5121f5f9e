"""What each check last found, and a few of the rows that fail it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from dq_pipeline.checks.base import Check
from dq_pipeline.checks.examples import with_examples
from dq_pipeline.checks.history import Evaluation
from dq_pipeline.checks.measure import Measure
from dq_pipeline.checks.result import NEEDS_ATTENTION, Examples, Result, Status
from dq_pipeline.checks.row_rule import RowRule
from dq_pipeline.config.errors import DqError
from dq_pipeline.config.names import find_name
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.run.builders import checker_of
from dq_pipeline.run.session import Session
from dq_pipeline.state.records import Stage
from dq_pipeline.warehouse.base import WarehouseUnavailable

_UNPASSED = ("error", "fail", "warn")
_COLUMNS_SHOWN = 8
_ORIGIN = {"_unparsed": "text of the line", "_file": "file", "_line": "line"}


@dataclass
class CheckStatus:
    """A check, with its latest results."""

    check: Check
    stage: Stage
    evaluations: list[Evaluation]
    """An evaluation for each partition and group, worst first."""
    examples: Examples | None = None

    @property
    def title(self) -> str:
        """The check's `description`, or else what it measures or expects."""
        check = self.check
        if check.description:
            return check.description
        if isinstance(check, Measure):
            measured = check.label.replace("_", " ").capitalize()
            return f"{measured} of {check.subject}" if check.subject else measured
        return f"Rule for {check.describe()}" if check.subject else f"Rule: {check.describe()}"

    @property
    def worst(self) -> Evaluation:
        return self.evaluations[0]

    @property
    def status(self) -> str:
        return self.worst.status if self.evaluations else "not run"

    @property
    def unpassed(self) -> list[Evaluation]:
        return [one for one in self.evaluations if one.status in _UNPASSED]

    def read_examples(self, session: Session) -> None:
        self.examples = _example_rows(session, self)


def verdicts(pipeline: Pipeline, latest: Sequence[Evaluation]) -> list[CheckStatus]:
    """A verdict for each of the pipeline's checks, worst first."""
    by_check: dict[str, list[Evaluation]] = defaultdict(list)
    newest_first = sorted(latest, key=lambda one: one.partition or "", reverse=True)
    for one in sorted(newest_first, key=_rank):
        by_check[one.check_name].append(one)
    found = [
        CheckStatus(check, stage, by_check[check.name])
        for stage, checks in pipeline.checks_by_stage.items()
        for check in checks
    ]
    return sorted(found, key=lambda one: (*NEEDS_ATTENTION, "not run").index(one.status))


def _example_rows(session: Session, verdict: CheckStatus) -> Examples | None:
    """Fetch failing rows of the worst partition and group, from the table as it is now."""
    check, worst = verdict.check, verdict.worst
    if not (isinstance(check, RowRule) and worst.failing_rows):
        return None
    part, group = worst.delivery or worst.group_value, worst.group_value
    if worst.delivery and group:
        group = group.removeprefix(f"{worst.delivery}, ")
    partitions = (worst.partition, worst.partition) if worst.partition else None
    then = replace(session, now=worst.evaluated_at, asked=partitions)
    try:
        scope = replace(checker_of(then).scope(verdict.stage, check, part), slice_key=None)
    except WarehouseUnavailable:
        raise
    except DqError:  # The table or file has gone since, so the verdict is shown without rows.
        return None
    types = scope.relation.columns
    wanted = [check.subject or "", *session.pipeline.key]
    leading = [*filter(None, (find_name(name, types) for name in wanted))]
    # `with_examples` reads only the first columns of a wide table.
    front = {name: types[name] for name in (*leading, *_ORIGIN) if name in types}
    scope = replace(scope, relation=replace(scope.relation, columns={**front, **types}))
    result = Result(cast(Status, worst.status), failing_rows=worst.failing_rows, group=group)
    examples = with_examples(check, scope, result).examples
    return _narrowed(examples, leading) if examples and examples.rows else None


def _rank(one: Evaluation) -> tuple[int, float]:
    # One partition that is still under way must not make a check that passes look skipped.
    order = (*_UNPASSED, "pass", "measured", "skipped")
    return order.index(one.status), -(one.failing_rows or 0) / (one.row_count or 1)


def _narrowed(examples: Examples, leading: Sequence[str]) -> Examples:
    """Keep the `leading` columns, a few more that have values, and where each row came from."""
    rows = [dict(zip(examples.columns, row, strict=True)) for row in examples.rows]
    filled = [name for name in examples.columns if any(row[name] is not None for row in rows)]
    others = [name for name in filled if not name.startswith("_")]
    kept = list(dict.fromkeys([*leading, *others]))[:_COLUMNS_SHOWN]
    kept += [name for name in filled if name in _ORIGIN]
    return examples._replace(
        columns=[_ORIGIN.get(name, name) for name in kept],
        rows=[[row.get(name) for name in kept] for row in rows],
    )
