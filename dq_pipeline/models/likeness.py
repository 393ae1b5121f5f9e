"""How alike many texts are: the products of their vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, wraps
from math import isqrt
from typing import TYPE_CHECKING, ParamSpec, TypeAlias, TypeVar

from dq_pipeline.config.libraries import np, scipy, threadpoolctl
from dq_pipeline.models.learner import Vectors

if TYPE_CHECKING:
    from numpy.typing import NDArray

Numbers: TypeAlias = "NDArray[np.float64]"
Places: TypeAlias = "NDArray[np.intp]"
Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

# A dense product costs about a 64th as much for each pair of rows as a sparse one, which pays only
# for the pairs that both have the feature. So they break even where an eighth of the rows have it.
_COMMON_SHARE = 1 / 8
_CELLS_AT_ONCE = 500_000
_thread_pools = cache(lambda: threadpoolctl.ThreadpoolController())


def on_one_thread(work: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """These products are small, so more threads would mostly spin while they wait for the next."""

    @wraps(work)
    def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        with _thread_pools().limit(limits=1, user_api="blas"):
            return work(*args, **kwargs)

    return limited


def dense(matrix: Vectors) -> Vectors:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


class Index:
    """Vectors with which others are compared. Their common features are kept dense."""

    def __init__(self, vectors: Vectors) -> None:
        self._size, self._rare = vectors.shape[0], None
        if not scipy.sparse.issparse(vectors):
            self._common = vectors.T
            return
        rows_with = np.bincount(vectors.indices, minlength=vectors.shape[1])
        is_common = rows_with > _COMMON_SHARE * self._size
        self._common_features = np.flatnonzero(is_common)
        self._rare_features = np.flatnonzero(~is_common & (rows_with > 0))
        self._common = vectors[:, self._common_features].T.toarray(order="C")
        self._rare = vectors[:, self._rare_features].T.tocsr()

    def likeness(self, vectors: Vectors) -> Numbers:
        """A row for each of these vectors, and a column for each of the index's."""
        return np.vstack(list(self._chunks(vectors)), dtype=float)

    def nearest(self, vectors: Vectors, count: int) -> tuple[Places, Numbers]:
        """For each vector, the places and likenesses of its nearest, the most alike first."""
        places, alike = zip(*(largest(rows, count) for rows in self._chunks(vectors)), strict=True)
        return np.vstack(places), np.vstack(alike)

    def _chunks(self, vectors: Vectors) -> Iterator[Numbers]:
        step = max(1, _CELLS_AT_ONCE // max(1, self._size))
        chunks = (slice(start, start + step) for start in range(0, vectors.shape[0], step))
        if self._rare is None:
            yield from (vectors[chunk] @ self._common for chunk in chunks)
            return
        common, rare = vectors[:, self._common_features], vectors[:, self._rare_features]
        for chunk in chunks:
            alike, ours = _product(rare[chunk], self._rare), common[chunk].toarray()
            if ours.size:  # BLAS adds the product in place, and sees each matrix transposed.
                alike = scipy.linalg.blas.dgemm(
                    1, self._common.T, ours.T, 1, alike.T, overwrite_c=True
                ).T
            yield alike


def _product(left: Vectors, right: Vectors) -> Numbers:
    """Of two CSR matrices. Adding the terms straight into an array saves merging them first."""
    terms = right[left.indices]
    products = terms.data * np.repeat(left.data, np.diff(terms.indptr))
    unmerged = products, terms.indices, terms.indptr[left.indptr]
    return np.asarray(scipy.sparse.csr_matrix(unmerged, (left.shape[0], right.shape[1])).toarray())


def stacked(*parts: Vectors) -> Vectors:
    return (
        scipy.sparse.vstack(parts, format="csr")
        if scipy.sparse.issparse(parts[0])
        else np.vstack(parts)
    )


def largest(figures: Numbers, count: int) -> tuple[Places, Numbers]:
    """The places and values of each row's largest figures, in falling order."""
    rows, width = figures.shape
    count = min(count, width)
    # The largest figures lie in the groups with the largest maxima, which are quick to find.
    depth = isqrt(width // count)
    groups = width // depth
    maxima = figures[:, : depth * groups].reshape(rows, depth, groups).max(axis=1)
    in_best = _unordered(maxima, count)[:, :, None] + groups * np.arange(depth)
    left_over = np.tile(np.arange(depth * groups, width), (rows, 1))
    likely = np.hstack([in_best.reshape(rows, -1), left_over])
    places = np.take_along_axis(
        likely, _unordered(np.take_along_axis(figures, likely, 1), count), 1
    )
    places.sort()
    found = np.take_along_axis(figures, places, 1)
    order = np.argsort(-found, kind="stable")
    return np.take_along_axis(places, order, 1), np.take_along_axis(found, order, 1).astype(float)


def _unordered(figures: Numbers, count: int) -> Places:
    return np.argpartition(figures, -count)[:, -count:]
