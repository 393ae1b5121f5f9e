"""A chat model's part in a scan: it proposes patterns, then reviews suspects blind."""

import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from string import Template
from typing import Any, NamedTuple

from dq_pipeline.clean.decisions import ORDINARY, PLACEHOLDER
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.models.base import Failure, Model, Reply, prompt_template
from dq_pipeline.models.cache import ANSWERS, Answer, CachedModel
from dq_pipeline.models.chat import ChatModel, Request, Schema, as_data, object_schema
from dq_pipeline.placeholders.census import (
    UNSURE,
    Census,
    Suspicion,
    Value,
    described,
    statistics_of,
    take_census,
)
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.warehouse.base import Warehouse, WarehouseError, WarehouseUnavailable
from dq_pipeline.warehouse.sql import Sql
from dq_pipeline.warehouse.text_sql import portable

Suspects = dict[Value, Suspicion]
_PATTERNS, _BATCH, _DECOYS = 5, 8, 4
_SHOWN, _SHOWN_LENGTH = 15, 200
_TEXT, _NUMBER = {"type": "string"}, r"\d[\d,]*(?:\.\d+)?"
_PROPOSALS = object_schema(patterns={"type": "array", "items": _TEXT})
_CITATION = object_schema(statistic=_TEXT, value={"type": "number"})
_VERDICT = object_schema(
    id={"type": "integer"},
    verdict={"type": "string", "enum": [PLACEHOLDER, UNSURE, ORDINARY]},
    reason=_TEXT,
    citations={"type": "array", "items": _CITATION},
)
_VERDICTS = object_schema(verdicts={"type": "array", "items": _VERDICT})


class _Batch(NamedTuple):
    census: Census
    candidates: list[Value]
    """Suspects and decoys, shuffled."""


class SecondOpinion:
    def __init__(self, model: CachedModel, prompts: Mapping[str, Template]) -> None:
        self.model = model
        self.notes: list[str] = []
        self.is_complete = True
        self._prompts = prompts

    def fingerprint(self) -> str:
        prompts = map(self._instructions, ("chat_scan_propose", "chat_scan_review"))
        return fingerprint(*self._model_identity, *prompts)

    @property
    def _model_identity(self) -> list[object]:
        settings = self.model.settings
        return [settings.type, settings.label, *settings.plugin_method()]

    def proposed(
        self, warehouse: Warehouse, values_of: Mapping[str, Sql], columns: Sequence[Census]
    ) -> Iterator[Suspects]:
        """For each column, the values that the model's patterns match."""
        replies = self._ask("chat_scan_propose", list(map(_packet, columns)), _PROPOSALS)
        for census, reply in zip(columns, replies, strict=True):
            suspects: Suspects = {}
            for regex in reply["patterns"][:_PATTERNS] if reply else ():
                try:
                    values = _matching(warehouse, values_of[census.name], census, regex)
                except ValueError as problem:
                    self.notes.append(f"{census.name}: left out {regex[:80]!r}: {problem}")
                    continue
                reason = f"It matches {regex[:80]}, from {self.model.settings.label}."
                suspects |= dict.fromkeys(values, Suspicion(UNSURE, reason))
            yield suspects

    def review(self, columns: Sequence[tuple[Census, Suspects]], avoid: set[Value]) -> None:
        """Change the suspects' verdicts in place. No value in `avoid` is used as a decoy."""
        batches = [
            (batch, suspects)
            for census, suspects in columns
            for batch in _batches(census, suspects, avoid)
        ]
        packets = [_packet(*batch) for batch, _ in batches]
        replies = self._ask("chat_scan_review", packets, _VERDICTS)
        for (batch, suspects), reply in zip(batches, replies, strict=True):
            given = {verdict["id"]: verdict for verdict in reply["verdicts"]} if reply else {}
            answered = {
                value: given[at] for at, value in enumerate(batch.candidates) if at in given
            }
            fooled = any(
                answer["verdict"] == PLACEHOLDER and value not in suspects
                for value, answer in answered.items()
            )
            for value in answered.keys() & suspects.keys():
                suspects[value] = self._weighed(
                    batch.census, value, suspects[value], answered[value], fooled
                )

    def _weighed(
        self, census: Census, value: Value, suspicion: Suspicion, answer: Any, fooled: bool
    ) -> Suspicion:
        label = self.model.settings.label
        if fooled:
            doubt = "flagged an ordinary decoy beside it"
        elif not _cites_truly(answer, value, statistics_of(census, value)):
            doubt = "did not cite its statistics truly"
        elif answer["verdict"] == ORDINARY and suspicion.verdict == PLACEHOLDER:
            doubt = "takes it for ordinary"
        else:
            return Suspicion(answer["verdict"], f"{label}: {answer['reason'][:300]}")
        return Suspicion(UNSURE, f"{suspicion.reason.removesuffix('.')}, but {label} {doubt}.")

    def _instructions(self, name: str) -> str:
        return (self._prompts.get(name) or prompt_template(name)).substitute()

    def _ask(self, prompt: str, packets: Sequence[Any], schema: Schema) -> list[Any]:
        """Return each packet's reply, or None where the model failed."""
        label, instructions = self.model.settings.label, self._instructions(prompt)
        system = {"role": "system", "content": instructions}
        requests = [
            Request([system, {"role": "user", "content": as_data(p)}], schema) for p in packets
        ]
        keys = [fingerprint(*self._model_identity, request.messages) for request in requests]

        def call(model: Model, new: Sequence[Request]) -> Iterator[tuple[int, Reply | Failure]]:
            assert isinstance(model, ChatModel)
            return model.complete(new)

        def keep(key: str, _: Request, reply: Reply) -> Answer:
            return Answer(key, "", prompt, label, fingerprint(instructions), reply.json, utc_now())

        outcomes = self.model.results(ANSWERS, dict(zip(keys, requests, strict=True)), call, keep)
        for cause in sorted(
            {outcome.cause for outcome in outcomes.values() if isinstance(outcome, Failure)}
        ):
            self.notes.append(f"{label}: {cause}. The built-in evidence stands in.")
            self.is_complete = False
        answers = (outcomes[key] for key in keys)
        return [None if isinstance(a, Failure) else json.loads(a.value or "") for a in answers]


def _matching(warehouse: Warehouse, counted: Sql, census: Census, regex: str) -> list[Value]:
    """A model's pattern runs only in the warehouse, whose matchers do not backtrack."""
    try:
        found = take_census(warehouse, census.name, described(counted, [portable(regex)]))
    except WarehouseUnavailable:
        raise
    except WarehouseError:
        raise ValueError("the warehouse cannot run it") from None
    if len(found.matched) > min(999, max(1, census.present.values / 4)):
        raise ValueError("it matches too many values")
    return [value for value in found.values if value.text in found.matched]


def _batches(census: Census, suspects: Suspects, avoid: set[Value]) -> Iterator[_Batch]:
    usual = dict.fromkeys([*census.values[:_SHOWN], *census.sample])
    ordinary = [value for value in usual if value not in suspects and value not in avoid]
    listed = sorted(suspects)
    for start in range(0, len(listed), _BATCH):
        chance = random.Random(f"{census.name} {start}")
        candidates = listed[start : start + _BATCH]
        candidates += chance.sample(ordinary, min(_DECOYS, len(ordinary)))
        chance.shuffle(candidates)
        yield _Batch(census, candidates)


def _packet(census: Census, candidates: Sequence[Value] = ()) -> dict[str, Any]:
    """What the model is shown of a column."""
    rare = sorted(census.sample, key=lambda value: (value.rows, fingerprint(value.text)))
    packet: dict[str, Any] = {
        "column": census.name,
        "commonest": [[value.text[:_SHOWN_LENGTH], value.rows] for value in census.values[:_SHOWN]],
        "rare": [[value.text[:_SHOWN_LENGTH], value.rows] for value in rare[:_SHOWN]],
        "shapes": [[shape, total.rows] for shape, total in census.shapes[:_SHOWN]],
    }
    if candidates:
        packet["candidates"] = [
            {"id": at, "value": value.text[:_SHOWN_LENGTH], **statistics_of(census, value)}
            for at, value in enumerate(candidates)
        ]
    return packet


def _cites_truly(answer: Any, value: Value, truth: Mapping[str, float]) -> bool:
    """Whether the answer cites a statistic, cites each rightly, and invents no number."""

    def same(cited: float, true: float) -> bool:
        return abs(cited) < 1e300 and isclose(cited, true, rel_tol=0.01)

    cited = [
        (truth.get(citation["statistic"]), citation["value"]) for citation in answer["citations"]
    ]
    known = [*map(abs, truth.values()), *_numbers_in(value.text)]
    return (
        bool(cited)
        and all(true is not None and same(given, true) for true, given in cited)
        and all(any(same(n, number) for number in known) for n in _numbers_in(answer["reason"]))
    )


def _numbers_in(text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in re.findall(_NUMBER, text)]
