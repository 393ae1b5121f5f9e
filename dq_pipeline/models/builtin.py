"""A filler and a judge that use no language model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from dq_pipeline.models.base import Assessment, Case, Model, ModelSettings, Question, Reply, Task
from dq_pipeline.models.metric import measured
from dq_pipeline.warehouse.base import Warehouse

# With no known rows to go by, a text that names one value is right three times in four.
_PRIOR_RIGHT, _PRIOR_ROWS = 1.5, 2


class BuiltinSettings(ModelSettings, name="builtin"):
    """Rules and the table's own rows. Nothing is downloaded."""

    learns_from_table = True
    seconds_unsaved = 10.0

    def open(self, warehouse: Warehouse, schema: str) -> Model:
        return Builtin()


class Builtin(Model):
    def fill(self, task: Task, questions: Sequence[Question]) -> Iterator[tuple[int, Reply]]:
        for index, (text, allowed) in enumerate(questions):
            named = task.mentions(allowed).named_in(text)
            yield index, Reply.of(named[0] if len(named) == 1 else None)

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        """Ask the known rows: what do those hold whose text names the same values?"""
        tallies: dict[tuple[str, ...], dict[tuple[str, ...], Counter[str]]] = {}

        def assess(case: Case) -> Assessment:
            mentions = task.mentions(case.allowed)
            if case.allowed not in tallies:
                tally = tallies[case.allowed] = defaultdict(Counter)
                for row in task.known:
                    tally[tuple(mentions.named_in(row.text))][row.value] += row.rows
            named = tuple(mentions.named_in(case.text))
            return _assess(case.value, named, tallies[case.allowed][named])

        return measured(cases, assess)


def _assess(value: str, named: tuple[str, ...], held: Counter[str]) -> Assessment:
    def support(candidate: str) -> float:
        prior = _PRIOR_RIGHT / len(named) if candidate in named else 0
        return (held[candidate] + prior) / (held.total() + _PRIOR_ROWS)

    if not named:
        return Assessment(0.0, "The text names no allowed value.")
    rival = max(sorted({*named, *held} - {value}), key=support, default=None)
    reason = (
        f"The text names {', '.join(named)}. Of {held.total()} known rows whose text names the "
        f"same, {held[value]} hold {value}."
    )
    return Assessment(support(value), reason, rival, support(rival) if rival else 0.0)
