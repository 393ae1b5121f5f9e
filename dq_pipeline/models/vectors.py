"""Embeddings of texts, kept in the warehouse so that each is computed once."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.progress import announce
from dq_pipeline.models.calibration import Encoder
from dq_pipeline.models.spelling import Vectors
from dq_pipeline.state.ledger import Ledger, UserText
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import column, is_in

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
        store, keys = self.store, {fingerprint(self.model, self.column, one): one for one in texts}
        wanted = store.query(VECTORS).where(is_in(column("cache_key"), keys))
        found = {one.cache_key: one.vector for one in store.read(VECTORS, wanted)}
        store.warehouse.release_for_others()
        if new := [key for key in keys if key not in found]:
            vectors = self.encode([keys[key] for key in new]).astype(_HALF_FLOATS)
            for key, vector in zip(new, vectors, strict=True):
                found[key] = b64encode(vector.tobytes()).decode()
            rows = [Vector(key, self.column, keys[key], self.model, found[key]) for key in new]
            store.append(VECTORS, rows)
            store.warehouse.release_for_others()
        return {text: found[key] for key, text in keys.items()}
