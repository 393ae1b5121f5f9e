"""The fill cascade: fillers propose values, cheapest first, and the judges decide."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dq_pipeline.clean.reference import Reference
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.models.base import (
    NOT_ALLOWED,
    Assessment,
    Case,
    Failure,
    ModelSettings,
    Question,
    Reply,
    Task,
)
from dq_pipeline.models.cache import ANSWERS, VERDICTS, Answer, CachedModel, Shelves, Verdict
from dq_pipeline.models.extraction import Extraction
from dq_pipeline.models.proposals import Proposal
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.state.store import Store

_INVENTED = ""
"""The answer that is stored when a model replies with a value that is not allowed."""
_NOT_TOLD = "The model answered that the text does not tell."


class Input(NamedTuple):
    """One distinct input text, with its `within` value and its number of open cells."""

    text: str
    within: str
    rows: int


class FillCascade:
    def __init__(
        self, store: Store, fillers: Sequence[ModelSettings], judges: Sequence[ModelSettings]
    ) -> None:
        self.shelves = shelves = Shelves(store)
        self.fillers = [CachedModel(settings, store, shelves=shelves) for settings in fillers]
        self.judges = [CachedModel(settings, store, shelves=shelves) for settings in judges]

    @property
    def learns_from_table(self) -> bool:
        return any(model.settings.learns_from_table for model in (*self.fillers, *self.judges))

    def settle(
        self, task: Task, reference: Reference, inputs: Sequence[Input]
    ) -> list[list[Proposal]]:
        """Return each input's proposals in order. Only the last proposal can be accepted."""
        proposals: dict[Input, list[Proposal]] = {given: [] for given in inputs}
        unsettled = list(inputs)
        for attempt, filler in enumerate(self.fillers, start=1):
            proposed = self._propose(filler, attempt, task, reference, unsettled)
            proposed = self._judged(task, reference, proposed)
            for given, proposal in zip(unsettled, proposed, strict=True):
                proposals[given].append(proposal)
            unsettled = [given for given in unsettled if proposals[given][-1].verdict != "accepted"]
        return list(proposals.values())

    def forget_column(self) -> None:
        for model in (*self.fillers, *self.judges):
            model.forget_column()

    def upheld(self, task: Task, reference: Reference, kept: list[Proposal]) -> list[Proposal]:
        """An earlier judge's proposals, with those rejected that miss a judge's `precision`."""
        if not all(judge.settings.learns_from_table for judge in self.judges):
            return kept
        afresh = [p._replace(judge_score=None, verdict_key=None) for p in kept]
        return [
            now if (before.verdict, now.verdict) == ("accepted", "rejected") else before
            for before, now in zip(kept, self._judged(task, reference, afresh), strict=True)
        ]

    def _propose(
        self,
        filler: CachedModel,
        attempt: int,
        task: Task,
        reference: Reference,
        inputs: list[Input],
    ) -> list[Proposal]:
        label, prompt_hash = filler.settings.label, filler.settings.fill_prompt_hash(task)
        asker = _identity(filler.settings, task, prompt_hash)
        questions = [
            Question(given.text, _allowed(task, reference, given.text, given.within))
            for given in inputs
        ]
        keys = [fingerprint(asker, text, _list_key(allowed)) for text, allowed in questions]

        def keep(key: str, question: Question, reply: Reply) -> Answer | Failure:
            try:
                value = _validated(reply, question, reference)
            except ValueError as problem:
                return Failure(str(problem))
            # Only for a misspelt name is an invented value stored: the model would invent it again.
            if value == _INVENTED and not task.input_is_a_spelling:
                return Failure(NOT_ALLOWED)
            now, why = utc_now(), None if value else reply.reason
            return Answer(key, task.column, question.text, label, prompt_hash, value, now, why)

        asked = {
            key: question
            for key, question in zip(keys, questions, strict=True)
            # A value that is listed, but in another group, is no misspelling.
            if question.allowed
            and not (task.input_is_a_spelling and reference.match(question.text))
        }
        answers = filler.results(ANSWERS, asked, lambda model, new: model.fill(task, new), keep)
        proposals = []
        for given, key, question in zip(inputs, keys, questions, strict=True):
            asked_as = task.column, task.kind, *given, attempt, label, prompt_hash
            answer = answers.get(key)
            if isinstance(answer, Failure):
                proposal = Proposal(*asked_as, "pending", error=f"{label}: {answer.cause}")
            elif answer and answer.value == _INVENTED:
                proposal = Proposal(*asked_as, "rejected", judge_reason=f"{label} {NOT_ALLOWED}.")
            elif answer and answer.value is not None:
                named = answer.value in task.mentions(question.allowed).named_in(given.text)
                proposal = Proposal(*asked_as, "unjudged", value=answer.value, in_source=named)
            else:
                reason = (answer.reason or _NOT_TOLD) if answer else _why_unasked(task, question)
                proposal = Proposal(*asked_as, "abstained", judge_reason=reason)
            proposals.append(proposal)
        return proposals

    def _judged(
        self, task: Task, reference: Reference, proposals: list[Proposal]
    ) -> list[Proposal]:
        judged, cases = list(proposals), dict[int, Case]()
        for at, proposal in enumerate(proposals):
            if proposal.value is not None:
                allowed = _allowed(task, reference, proposal.input_text, proposal.within_value)
                cases[at] = Case(proposal.input_text, proposal.value, allowed)
                if (value := _value_of(task, cases[at])) != proposal.value:
                    judged[at] = proposal._replace(value=value)
        for judge in self.judges:
            verdicts = _verdicts(judge, task, list(cases.values()))
            for at, verdict in zip(cases, verdicts, strict=True):
                judged[at] = _with_verdict(judged[at], judge.settings, verdict)
            cases = {at: case for at, case in cases.items() if judged[at].verdict == "accepted"}
        return judged


def _verdicts(judge: CachedModel, task: Task, cases: Sequence[Case]) -> list[Verdict | Failure]:
    settings = judge.settings
    asker = _identity(settings, task, settings.judge_prompt_hash(task))
    keys = [
        fingerprint(asker, case.text, _value_of(task, case), _list_key(case.allowed))
        for case in cases
    ]

    def keep(key: str, case: Case, assessment: Assessment) -> Verdict | Failure:
        if not (0 <= assessment.score <= 1 and 0 <= assessment.rival_score <= 1):
            return Failure("gave a score out of range")
        return Verdict(
            cache_key=key,
            column_name=task.column,
            input_text=case.text,
            value=_value_of(task, case),
            judge=settings.label,
            score=assessment.score,
            rival=assessment.rival,
            rival_score=assessment.rival_score,
            reason=assessment.reason,
            judged_at=utc_now(),
            bar=assessment.bar,
        )

    asked = dict(zip(keys, cases, strict=True))
    verdicts = judge.results(VERDICTS, asked, lambda model, new: model.judge(task, new), keep)
    return [verdicts[key] for key in keys]


def _with_verdict(proposal: Proposal, judge: ModelSettings, verdict: Verdict | Failure) -> Proposal:
    """A proposal records the judge that rejects it, or else the least sure judge."""
    if isinstance(verdict, Failure):
        error = f"{judge.label}: {verdict.cause}"
        return proposal._replace(
            verdict="unjudged", judge=judge.label, error=error, judge_score=None, judge_reason=None
        )
    accepts = judge.accepts(verdict.score, verdict.rival_score, verdict.bar)
    if accepts and proposal.judge_score is not None and proposal.judge_score <= verdict.score:
        return proposal
    return proposal._replace(
        verdict="accepted" if accepts else "rejected",
        judge=judge.label,
        judge_score=verdict.score,
        rival=verdict.rival,
        rival_score=verdict.rival_score,
        judge_reason=verdict.reason,
        verdict_key=proposal.verdict_key or verdict.cache_key,
    )


def _why_unasked(task: Task, question: Question) -> str:
    if question.allowed:
        return "It is a listed value, but of another group."
    if isinstance(task, Extraction):
        return "The text holds no candidate."
    return "There is no value to choose from."


def _allowed(task: Task, reference: Reference, text: str, within: str) -> tuple[str, ...]:
    if not isinstance(task, Extraction):
        return reference.allowed(within)
    listed = reference.allowed(within) if reference.within else None
    candidates = task.candidates(text).items()
    return tuple(written for written, value in candidates if listed is None or value in listed)


def _value_of(task: Task, case: Case) -> str:
    """Models see a candidate as the text spells it, but the candidate's value is stored."""
    return task.candidates(case.text)[case.value] if isinstance(task, Extraction) else case.value


def _identity(settings: ModelSettings, task: Task, prompt_hash: str) -> str:
    """Fingerprint everything, apart from the input, that decides what a model says."""
    taught = task.known_fingerprint if settings.learns_from_table else None
    asked = task.column, task.input_is_a_spelling, prompt_hash, task.aliases
    return fingerprint(settings.type, settings.label, *asked, taught)


@lru_cache(maxsize=256)
def _list_key(allowed: tuple[str, ...]) -> str:
    return fingerprint(sorted(allowed))


def _validated(reply: Reply, question: Question, reference: Reference) -> str | None:
    """Return the reply's allowed value, None if it abstains, or `_INVENTED`."""
    try:
        answer = json.loads(reply.json)
    except (ValueError, RecursionError):
        raise ValueError("answered with something that is not JSON") from None
    if not (isinstance(answer, dict) and isinstance(answer.get("value", 0), str | None)):
        raise ValueError('answered with JSON that is not {"value": text or null}')
    if (given := answer["value"]) is None:
        return None
    value = given if given in question.allowed else reference.match(given)
    return str(value) if value in question.allowed else _INVENTED
