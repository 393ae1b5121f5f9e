"""Judges run as TruLens metrics."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dq_pipeline.models.base import Assessment, Case


def claim_support(case: Case, assess: Callable[[Case], Assessment]) -> tuple[float, dict[str, Any]]:
    """A score and its evidence, in the form that TruLens expects of a metric."""
    evidence = assess(case)._asdict()
    return evidence.pop("score"), evidence


def measured(
    cases: Sequence[Case], assess: Callable[[Case], Assessment]
) -> Iterator[tuple[int, Assessment]]:
    from trulens.core import Metric

    metric = Metric(implementation=claim_support, name="Claim support")
    for index, case in enumerate(cases):
        score, evidence = metric(case, assess)
        yield index, Assessment(score, **evidence)
