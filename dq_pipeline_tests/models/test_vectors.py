"""The vectors and likenesses of whole pages, against the plain way of computing them."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from dq_pipeline.config.names import fold
from dq_pipeline.models.base import Task
from dq_pipeline.models.clues import clues
from dq_pipeline.models.likeness import Index
from dq_pipeline.models.tokens import Tokenized, Vocabulary

TASK = Task("city", "", "{value}", sources=["note", "zip"])
KNOWN = ["note: São Paulo 😀😀😀\nzip: 013", "note: a", "zip: ٣٤ 01", "note: aaaaa 東京\nzip: ", ""]


def runs(text):
    cells = [(name, f" {fold(cell)} ") for name, cell in TASK.cells(text)]
    found = [(n, c[at : at + k]) for n, c in cells for k in (3, 4) for at in range(len(c) - k + 1)]
    return ["any", *map("\t".join, found)]


def test_a_page_has_the_tf_idf_of_each_of_its_texts():
    texts = [*KNOWN, "note: paulo aaa\nzip: 01", "zip: sao"]
    analyzers = runs, lambda text: ["any", *map("\t".join, clues(TASK, text))]
    plain = [TfidfVectorizer(analyzer=read, sublinear_tf=True).fit(KNOWN) for read in analyzers]
    expected = sparse.hstack([part.transform(texts) for part in plain]).toarray()
    found = Vocabulary(Tokenized(TASK, KNOWN))(Tokenized(TASK, texts))
    assert found.toarray() == pytest.approx(expected)


@pytest.mark.parametrize("size", [1, 7, 43, 1_003])
@pytest.mark.parametrize("commonest", [0.02, 0.9])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_the_nearest_vectors_are_those_of_the_whole_product(kind, commonest, size):
    random, shares = np.random.default_rng(0), np.geomspace(0.01, commonest, 60)
    known, asked = (random.random((n, 60)) * (random.random((n, 60)) < shares) for n in (size, 600))
    product, index = asked @ known.T, Index(kind(known))
    places, alike = index.nearest(kind(asked), 10)
    np.testing.assert_allclose(index.likeness(kind(asked)), product)
    np.testing.assert_allclose(alike, -np.sort(-product)[:, :10])
    np.testing.assert_allclose(alike, np.take_along_axis(product, places, 1))
