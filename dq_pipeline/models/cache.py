"""Asking a model only what it has not answered or embedded before."""

import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import compress
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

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
from dq_pipeline.warehouse.base import Row
from dq_pipeline.warehouse.sql import column, is_in, select

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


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


# A look-up of fewer keys than this is cheap. One of more costs about as much as reading so many
# of the ledger's keys for each of its own.
_MANY_KEYS, _KEYS_READ_FOR_ONE = 1_000, 10


class _Shelf(Generic[Stored]):
    """One ledger's records, stored or still waiting to be, for a run that alone adds to them."""

    def __init__(self, store: Store, ledger: Ledger[Stored]) -> None:
        self._store = store
        self._ledger: Ledger[Stored] = ledger
        self._waiting: dict[str, Stored] = {}
        self._looked_up = 0
        self._hashes: NDArray[np.int64] | None = None
        """The sorted hashes of all stored keys, once there have been look-ups enough to pay."""
        self._since = time.monotonic()

    def find(self, keys: Collection[str]) -> dict[str, Stored]:
        store, ledger = self._store, self._ledger
        found = {key: self._waiting[key] for key in keys if key in self._waiting}
        if stored := self._perhaps_stored([key for key in keys if key not in found]):
            wanted = store.query(ledger).where(is_in(column("cache_key"), stored))
            found |= {record.cache_key: record for record in store.read(ledger, wanted)}
        if not self._waiting:
            self._since = time.monotonic()
        return found

    def add(self, record: Stored) -> None:
        self._waiting[record.cache_key] = record

    def has_waited(self, seconds: float) -> bool:
        return bool(self._waiting) and time.monotonic() - self._since >= seconds

    def save(self) -> None:
        import numpy as np

        records, self._waiting = self._waiting, {}
        if not records:
            return
        if self._hashes is not None:
            new = np.sort(_hashes_of(records))
            self._hashes = np.insert(self._hashes, self._hashes.searchsorted(new), new)
        self._store.append(self._ledger, list(records.values()))
        self._since = time.monotonic()

    def _perhaps_stored(self, keys: list[str]) -> list[str]:
        """Each look-up scans the ledger, so a long run spares those that would find nothing."""
        if self._hashes is None and len(keys) >= _MANY_KEYS:
            self._looked_up += len(keys)
            if self._store.count(self._ledger.name) <= _KEYS_READ_FOR_ONE * self._looked_up:
                self._hashes = self._stored_hashes()
        if self._hashes is None:
            return keys
        hashes, stored = _hashes_of(keys), self._hashes
        return list(
            compress(keys, stored.searchsorted(hashes) < stored.searchsorted(hashes, "right"))
        )

    def _stored_hashes(self) -> "NDArray[np.int64]":
        store, batches = self._store, iter(list[list[Row]]())
        if store.count(self._ledger.name):
            keys = select({"cache_key": column("cache_key")}, store.query(self._ledger))
            batches = store.warehouse.batches(keys)
        hashes = _hashes_of(key for batch in batches for (key,) in batch)
        hashes.sort()
        return hashes


def _hashes_of(keys: Iterable[str]) -> "NDArray[np.int64]":
    import numpy as np

    return np.fromiter(map(hash, keys), np.int64)


class Shelves:
    """The stored results of the models that share a store during one run."""

    def __init__(self, store: Store) -> None:
        self._store, self._shelves = store, dict[str, _Shelf[Any]]()
        self.is_saving_late = False

    def of(self, ledger: Ledger[Stored]) -> _Shelf[Stored]:
        if ledger.name not in self._shelves:
            self._shelves[ledger.name] = _Shelf(self._store, ledger)
        return self._shelves[ledger.name]

    @contextmanager
    def saving_late(self) -> Iterator[None]:
        """In this block, results that were cheap to get may wait for those of later pages."""
        self.is_saving_late = True
        try:
            yield
        finally:
            self.is_saving_late = False
            for shelf in self._shelves.values():
                shelf.save()


class CachedModel:
    """One model for the length of a run: opened late, capped, and never asked twice."""

    def __init__(
        self,
        settings: ModelSettings,
        store: Store,
        home: Store | None = None,
        shelves: Shelves | None = None,
    ) -> None:
        """A model that runs in a warehouse uses the warehouse of `home`, or else of `store`."""
        self.settings = settings
        self._result_count = 0
        self.tokens = 0
        self.unanswered = 0
        """How many requests have no stored result, so that a later run makes them."""
        self._store, self._home = store, home or store
        self._shelves = shelves or Shelves(store)
        self._model: Model | None = None
        self._down: Failure | None = None

    @property
    def calls(self) -> int:
        meter = self._model.meter if self._model else None
        return meter.calls if meter else self._result_count

    def forget_column(self) -> None:
        if self._model:
            self._model.forget_column()

    def results(
        self,
        ledger: Ledger[Stored],
        requests: dict[str, Asked],
        call: Callable[[Model, Sequence[Asked]], Iterator[tuple[int, Given | Failure]]],
        keep: Callable[[str, Asked, Given], Stored | Failure],
    ) -> dict[str, Stored | Failure]:
        """Return each cache key's outcome. `keep` validates a new result and makes its record."""
        shelf = self._shelves.of(ledger)
        outcomes: dict[str, Stored | Failure] = dict(shelf.find(requests))
        keys = [key for key in requests if key not in outcomes]
        if self.settings.max_calls is not None:
            keys = keys[: max(0, self.settings.max_calls - self.calls)]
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
                    shelf.add(outcome)
                if shelf.has_waited(patience):
                    shelf.save()
                    self._store.warehouse.release_for_others()
        finally:
            if not (self._shelves.is_saving_late and self.settings.seconds_unsaved):
                shelf.save()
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
