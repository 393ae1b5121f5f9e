"""Problems that share a cause, as one entry for people to read."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dq_pipeline.alerts.health import Problem

_SUBJECTS_SHOWN = 3


class Entry(NamedTuple):
    lead: Problem
    """The one that tells most of the cause."""
    others: Sequence[Problem]

    @property
    def severity(self) -> str:
        return min(problem.severity for problem in (self.lead, *self.others))

    @property
    def subject(self) -> str:
        return first_few([problem.subject for problem in (self.lead, *self.others)]) or ""


def entries(problems: Sequence[Problem]) -> list[Entry]:
    """In the order of each entry's first problem."""
    missing = {name: problem.subject for problem in problems for name in problem.missing}

    def cause(problem: Problem) -> Hashable:
        if problem.missing or problem.column in missing:
            return missing.get(problem.column or "", problem.subject)
        if problem.is_past:
            return "past", problem.segment or problem.check
        if not problem.check or problem.is_error:
            return problem.subject
        return problem.file or problem.segment or problem.partition or problem.subject

    by_cause: dict[Hashable, list[Problem]] = defaultdict(list)
    for problem in problems:
        by_cause[cause(problem)].append(problem)
    ranked = (sorted(own, key=lambda problem: not problem.missing) for own in by_cause.values())
    return [Entry(lead, others) for lead, *others in ranked]


def first_few(names: list[str]) -> str | None:
    more = f" and {len(names) - _SUBJECTS_SHOWN:,} more" if len(names) > _SUBJECTS_SHOWN else ""
    return ", ".join(names[:_SUBJECTS_SHOWN]) + more or None
