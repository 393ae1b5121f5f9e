"""A plan in words, for the terminal and for a pull request."""

from collections.abc import Iterator, Sequence

from dq_pipeline.publish.publications import Cause
from dq_pipeline.report.ci import code_span
from dq_pipeline.run.plan import Plan
from dq_pipeline.run.results import HOLDS_SHOWN

_LINES_SHOWN = 100


def headline(plan: Plan) -> str:
    outcome = plan.publication.headline if plan.pipeline.publishes else "it publishes nothing"
    return f"{outcome}; the run would be blocked" if plan.errors else outcome


def details(plan: Plan) -> Iterator[Cause]:
    yield from plan.publication.causes()
    for hold in plan.holds[:HOLDS_SHOWN]:
        yield Cause("held", hold.rows, f"{hold.name}, by {', '.join(hold.checks)}")
    yield from (Cause("checks", None, str(check)) for check in plan.checks)
    if plan.model_calls:
        why = "calls at most are still to make, so their cells count as open here. See --ask"
        yield Cause("models", plan.model_calls, why)
    for error in plan.errors:
        yield from (Cause("blocked", None, line) for line in error.splitlines())


def as_text(plan: Plan) -> Iterator[str]:
    yield f"{plan.pipeline.name}: {headline(plan)}"
    lines = [(what, _number(number), why) for what, number, why in details(plan)]
    width = max((len(number) for _, number, _ in lines), default=0)
    yield from (f"  {what:<9}  {number:>{width}}  {why}" for what, number, why in lines)


def as_markdown(plans: Sequence[Plan], broken: Sequence[str] = ()) -> str:
    """`broken` has the errors that kept pipelines from being planned."""
    lines = ["### dq plan", ""]
    for error in broken:
        lines += [f"**Error**: {code_span(error)}", ""]
    for plan in plans:
        lines += [f"**{code_span(plan.pipeline.name)}**: {headline(plan)}", ""]
        causes = list(details(plan))
        for what, number, why in causes[:_LINES_SHOWN]:
            lines.append(f"- {' '.join(filter(None, [what, _number(number)]))}: {code_span(why)}")
        if more := len(causes[_LINES_SHOWN:]):
            lines.append(f"- … and {more:,} more")
        lines += [""] if causes else []
    return "\n".join(lines)


def _number(number: int | None) -> str:
    return "" if number is None else f"{number:,}"
