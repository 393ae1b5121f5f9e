"""Models that take any prompt, and filling and judging built on them.

The judge is TruLens's groundedness measure, which asks its provider one prompt at a time. To ask
in batches, it runs once to give the prompt and again to score the reply. By then the reply has
been validated, as TruLens's own parser reads a score into anything.
"""

import json
import logging
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic import Field

from dq_pipeline.config.libraries import jsonschema
from dq_pipeline.models.base import (
    NOT_ALLOWED,
    Assessment,
    Case,
    Failure,
    Meter,
    Model,
    ModelSettings,
    Question,
    Reply,
    Task,
)
from dq_pipeline.warehouse.base import Warehouse

Messages = list[dict[str, str]]


def messages_for(task: Task, text: str, value: str) -> Messages:
    asked: Messages = []

    def record(messages: Messages) -> str:
        asked.extend(messages)
        return json.dumps({"criteria": "", "supporting_evidence": "", "score": 0})

    _measure(task, text, value, record)
    return asked


def score_and_reason(task: Task, text: str, value: str, reply: str) -> tuple[float, str]:
    """`reply` must be valid under the reply schema in `chat.py`."""
    score, details = _measure(task, text, value, lambda _: reply)
    return float(score), details["reasons"][0]["supporting_evidence"]


def as_data(value: Any) -> str:
    """Quote a value on one line, so that it cannot pose as another part of a prompt."""
    return json.dumps(value, ensure_ascii=False)


def _measure(task: Task, text: str, value: str, answer: Callable[[Messages], str]) -> Any:
    from trulens.core.feedback.feedback import GroundednessConfigs

    return _provider_factory()(answer=answer).groundedness_measure_with_cot_reasons(
        source=as_data(text),
        statement=as_data(task.claim_for(value)),
        # TruLens's own criteria give full marks to any statement that says "unknown".
        criteria=task.template("chat_judge").substitute(),
        # By default the first downloads a tokenizer, and the second runs eval() on a reply.
        groundedness_configs=GroundednessConfigs(
            use_sent_tokenize=False, filter_trivial_statements=False
        ),
    )


@cache
def _provider_factory() -> Callable[..., Any]:
    from trulens.core.feedback.endpoint import Endpoint
    from trulens.feedback import LLMProvider

    class Unpaced(Endpoint):  # type: ignore[misc]
        def run_in_pace(self, func: Callable[..., str], *args: Any, **options: Any) -> str:
            return func(*args, **options)

    class Provider(LLMProvider):  # type: ignore[misc]
        answer: Callable[[Messages], str]

        def _create_chat_completion(
            self, messages: Messages, response_format: Any = None, **_: Any
        ) -> str:
            if response_format is None:  # Asked to split the claim, which is one sentence.
                return messages[-1]["content"]
            return self.answer(messages)

    endpoint = Unpaced(name="dq")
    return lambda answer: Provider(answer=answer, endpoint=endpoint, model_engine="dq")


SHORTLIST = 50
MAX_RIVALS = 7
Schema = Mapping[str, Any]

# On import, TruLens warns that its own list of requirements lacks a package that is installed.
logging.getLogger("trulens.core.utils.imports").addFilter(
    lambda record: "not present in requirements" not in record.getMessage()
)


class Request(NamedTuple):
    messages: Messages
    schema: Schema
    """An object with every property required and no others: see `object_schema`."""


def object_schema(**properties: Schema) -> Schema:
    """Build an object's JSON schema in the strict form that every service accepts."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_GROUNDEDNESS_REPLY = object_schema(
    criteria={"type": "string"},
    supporting_evidence={"type": "string"},
    # An enum, because Snowflake refuses `minimum` and `maximum`.
    score={"type": "integer", "enum": [0, 1, 2, 3]},
)


class ChatSettings(ModelSettings):
    model: str = Field(min_length=1)
    """The model's name at the service."""
    retries: int = Field(default=2, ge=0, le=10)
    """How often a request is sent again after a fault that may pass."""

    is_chat = True
    fill_prompts = ("chat_fill",)
    judge_prompts = ("chat_judge",)

    @property
    def language_model(self) -> str:
        return self.model

    @abstractmethod
    def open(self, warehouse: Warehouse, schema: str) -> "ChatModel": ...


class ChatModel(Model):
    meter: Meter

    def __init__(self, settings: ChatSettings) -> None:
        self.meter = Meter(settings.max_calls)

    @abstractmethod
    def _send(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Failure]]:
        """Yield one outcome for each request. Call `meter.take()` before every attempt."""

    def complete(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Failure]]:
        """Each reply is valid under its request's schema. May raise `ModelUnavailable`."""
        alike: dict[str, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            alike[json.dumps(request)].append(index)
        groups = list(alike.values())
        for sent, outcome in self._send([requests[group[0]] for group in groups]):
            first, *repeats = groups[sent]
            if isinstance(outcome, Reply) and (fault := _fault(outcome, requests[first].schema)):
                outcome = Failure(fault, outcome.tokens)
            yield first, outcome
            for index in repeats:
                yield index, outcome._replace(tokens=0)

    def fill(
        self, task: Task, questions: Sequence[Question]
    ) -> Iterator[tuple[int, Reply | Failure]]:
        for index, outcome in self.complete(
            [_fill_request(task, question) for question in questions]
        ):
            if isinstance(outcome, Reply):
                value = json.loads(outcome.json)["value"]
                abstained = value == _abstention(questions[index].allowed)
                outcome = Reply.of(None if abstained else value)._replace(tokens=outcome.tokens)
            elif task.input_is_a_spelling and outcome.cause == NOT_ALLOWED:
                outcome = Reply.of("")._replace(tokens=outcome.tokens)  # Rejected, not asked again.
            yield index, outcome

    def judge(
        self, task: Task, cases: Sequence[Case]
    ) -> Iterator[tuple[int, Assessment | Failure]]:
        """The value and each rival get a request of their own, which scores their claim."""
        asked: list[tuple[int, str]] = []
        waiting: dict[int, list[str]] = {}
        for index, case in enumerate(cases):
            values = [case.value, *_rivals(task, case)]
            if len(values) > MAX_RIVALS + 1:
                yield index, Assessment(0.0, f"The text names over {MAX_RIVALS} other values.")
            elif not self.meter.allows(len(asked) + len(values)):
                yield index, self.meter.exhausted  # Half a verdict would be paid for and lost.
            else:
                waiting[index] = values
                asked += [(index, value) for value in values]
        requests = [
            Request(messages_for(task, cases[index].text, value), _GROUNDEDNESS_REPLY)
            for index, value in asked
        ]
        arrived: dict[int, dict[str, Reply | Failure]] = defaultdict(dict)
        for position, outcome in self.complete(requests):
            index, value = asked[position]
            arrived[index][value] = outcome
            if len(arrived[index]) == len(waiting[index]):
                yield index, _assessment(task, cases[index], arrived.pop(index))


def _fault(reply: Reply, schema: Schema) -> str | None:
    """What is wrong with a reply, without quoting it."""
    if not reply.json.strip():
        return "gave an empty reply"
    try:
        answer = json.loads(reply.json)
        as_data(answer).encode()  # Half a surrogate pair could not be stored.
    except (ValueError, RecursionError):
        return "answered with something that is not JSON"
    error = next(jsonschema.Draft202012Validator(schema).iter_errors(answer), None)
    if error is None:
        return None
    if error.validator == "enum" and error.path:
        return f"answered with a {error.path[-1]} that is not allowed"
    return "answered with JSON that does not fit the schema"


def _abstention(allowed: Sequence[str]) -> str:
    """The answer for "unknown". It is a text, as not every service's schema allows null."""
    word = "(unknown)"
    while word in allowed:
        word = f"({word})"
    return word


def _fill_request(task: Task, question: Question) -> Request:
    options = task.shortlist(question.text, question.allowed, SHORTLIST)
    abstain = _abstention(question.allowed)
    instructions = task.template("chat_fill").substitute(
        column=as_data(task.column),
        question=task.question,
        claim=task.claim,
        abstain=as_data(abstain),
    )
    messages = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": as_data({"text": question.text, "options": options})},
    ]
    return Request(messages, object_schema(value={"type": "string", "enum": [*options, abstain]}))


def _rivals(task: Task, case: Case) -> list[str]:
    """The other values that the text names, or else one decoy for a judge that accepts anything."""
    named = task.mentions(case.allowed).named_in(case.text)
    if others := [value for value in named if value != case.value]:
        return others
    return [rival for rival in task.shortlist(case.text, case.allowed, 2) if rival != case.value][
        :1
    ]


def _assessment(
    task: Task, case: Case, outcomes: Mapping[str, Reply | Failure]
) -> Assessment | Failure:
    tokens = sum(outcome.tokens for outcome in outcomes.values())
    scored = {}
    for value, outcome in sorted(outcomes.items()):
        if isinstance(outcome, Failure):
            return Failure(outcome.cause, tokens)
        scored[value] = score_and_reason(task, case.text, value, outcome.json)
    score, reason = scored.pop(case.value)
    rival = max(scored, key=lambda value: scored[value][0], default=None)
    return Assessment(score, reason, rival, 0.0 if rival is None else scored[rival][0], tokens)
