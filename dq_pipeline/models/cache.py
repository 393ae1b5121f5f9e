"""Asking a model only what it has not answered or embedded before."""

import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeVar

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.terminal import announce, tracked
from dq_pipeline.models.base import (
    Assessment,
    Failure,
    Model,
    ModelSettings,
    ModelUnavailable,
    Reply,
)
from dq_pipeline.models.calibration import Encoder
from dq_pipeline.models.learner import Vectors
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, is_in


class Answer(NamedTuple):
    """A filler's stored answer for one input text."""

    cache_key: str
    column_name: str
    input_text: str
    model: str
    prompt_hash: str
    value: str | None
    answered_at: datetime
    reason: str | None = None
    """Why there is no value."""


class Verdict(NamedTuple):
    """A judge's stored assessment of one value for one input text."""

    cache_key: str
    column_name: str
    input_text: str
    value: str
    judge: str
    score: float
    rival: str | None
    rival_score: float
    reason: str
    judged_at: datetime
    bar: float | None = None


# The scan's answers have no column, and each is about many values.
ANSWERS = Ledger(
    "dq_answers",
    Answer,
    UserText(
        cells=["input_text", "value"], excerpts={"value": "column_name = ''"}, messages=["reason"]
    ),
)
VERDICTS = Ledger(
    "dq_verdicts",
    Verdict,
    UserText(cells=["input_text", "value"], messages=["reason"], labels=["rival"]),
)

Stored = TypeVar("Stored", Answer, Verdict)
Asked = TypeVar("Asked")
Given = TypeVar("Given", Reply, Assessment)


class CachedModel:
    """One model for the length of a run: opened late, capped, and never asked twice."""

    def __init__(self, settings: ModelSettings, store: Store, home: Store | None = None) -> None:
        """A model that runs in a warehouse uses the warehouse of `home`, or else of `store`."""
        self.settings = settings
        self._result_count = 0
        self.tokens = 0
        self.unanswered = 0
        """How many requests have no stored result, so that a later run makes them."""
        self._store, self._home = store, home or store
        self._model: Model | None = None
        self._down: Failure | None = None

    @property
    def calls(self) -> int:
        meter = self._model.meter if self._model else None
        return meter.calls if meter else self._result_count

    def results(
        self,
        ledger: Ledger[Stored],
        requests: dict[str, Asked],
        call: Callable[[Model, Sequence[Asked]], Iterator[tuple[int, Given | Failure]]],
        keep: Callable[[str, Asked, Given], Stored | Failure],
    ) -> dict[str, Stored | Failure]:
        """Return each cache key's outcome. `keep` validates a new result and makes its record."""
        wanted = self._store.query(ledger).where(is_in(column("cache_key"), requests))
        outcomes: dict[str, Stored | Failure] = {
            record.cache_key: record
            for record in (self._store.read(ledger, wanted) if requests else ())
        }
        keys = [key for key in requests if key not in outcomes]
        if self.settings.max_calls is not None:
            keys = keys[: max(0, self.settings.max_calls - self.calls)]
        unsaved: list[Stored] = []
        saved_at = time.monotonic()
        # Only what was slow to get is worth a write of its own.
        patience = max(self._store.warehouse.seconds_between_writes, self.settings.seconds_unsaved)
        try:
            for index, result in self._arrivals([requests[key] for key in keys], call):
                key = keys[index]
                outcome = (
                    result if isinstance(result, Failure) else keep(key, requests[key], result)
                )
                outcomes[key] = outcome
                if not isinstance(outcome, Failure):
                    unsaved.append(outcome)
                if unsaved and time.monotonic() - saved_at >= patience:
                    batch, unsaved = unsaved, []
                    self._store.append(ledger, batch)
                    self._store.warehouse.release_for_others()
                    saved_at = time.monotonic()
        finally:
            if unsaved:
                self._store.append(ledger, unsaved)
        unasked = self._down or Failure(f"reached max_calls ({self.settings.max_calls})")
        outcomes = {key: outcomes.get(key, unasked) for key in requests}
        self.unanswered += sum(isinstance(outcome, Failure) for outcome in outcomes.values())
        return outcomes

    def _arrivals(
        self,
        requests: Sequence[Asked],
        call: Callable[[Model, Sequence[Asked]], Iterator[tuple[int, Given | Failure]]],
    ) -> Iterator[tuple[int, Given | Failure]]:
        if not requests or self._down:
            return
        self._store.warehouse.release_for_others()
        try:
            if self._model is None:
                self._model = self.settings.open(self._home.warehouse, self._home.schema)
                self._model.store = self._store
            arriving = call(self._model, requests)
            for index, result in tracked(arriving, f"asking {self.settings.label}", len(requests)):
                self._result_count += 1
                self.tokens += result.tokens
                yield index, result
        except ModelUnavailable as error:
            self._down = Failure(str(error))


_BATCH = 2_500
_HALF_FLOATS = "<f2"


class Vector(NamedTuple):
    cache_key: str
    column_name: str
    input_text: str
    model: str
    vector: str
    """16-bit floats, in base 64."""


VECTORS = Ledger("dq_vectors", Vector, UserText(cells=["input_text"]))


@dataclass(frozen=True)
class StoredVectors:
    """An encoder that stores each vector, and computes only the missing ones."""

    store: Store
    model: str
    column: str
    encode: Encoder

    def __call__(self, texts: Sequence[str]) -> Vectors:
        import numpy as np

        # Texts of one length need the least padding.
        distinct, found = sorted(dict.fromkeys(texts), key=len), dict[str, str]()
        for start in range(0, len(distinct), _BATCH):
            if start:
                announce(f"embedding for {self.column}: {start:,} of {len(distinct):,} texts")
            found |= self._batch(distinct[start : start + _BATCH])
        rows = [np.frombuffer(b64decode(found[text]), _HALF_FLOATS) for text in texts]
        return np.array(rows, dtype=np.float32)

    def _batch(self, texts: Sequence[str]) -> dict[str, str]:
        store, keys = (
            self.store,
            {fingerprint(self.model, self.column, text): text for text in texts},
        )
        wanted = store.query(VECTORS).where(is_in(column("cache_key"), keys))
        found = {vector.cache_key: vector.vector for vector in store.read(VECTORS, wanted)}
        store.warehouse.release_for_others()
        if new := [key for key in keys if key not in found]:
            vectors = self.encode([keys[key] for key in new]).astype(_HALF_FLOATS)
            for key, vector in zip(new, vectors, strict=True):
                found[key] = b64encode(vector.tobytes()).decode()
            rows = [Vector(key, self.column, keys[key], self.model, found[key]) for key in new]
            store.append(VECTORS, rows)
            store.warehouse.release_for_others()
        return {text: found[key] for key, text in keys.items()}
