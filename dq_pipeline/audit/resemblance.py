"""Whether later texts are of the kind that was audited, and whether their labels bear that out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from dq_pipeline.audit.certificate import Numbers
from dq_pipeline.config.libraries import np, scipy, sklearn
from dq_pipeline.config.names import fold

SAMPLE = 1_000
_BY_CHANCE = 0.001
_KOLMOGOROV_SMIRNOV = 1.95
"""The test's critical value at that chance."""
_LEAST_SHIFT = 0.1
"""A difference in a smaller share of the texts is left to their labels."""
_STRANGEST_SHARE, _CLEARLY = 0.05, 0.8
_REFUTED_AT = 0.1
"""A false alarm costs one more audit, and a missed one publishes wrong values."""


class Judged(NamedTuple):
    text: str
    score: float
    """0 unless the judges accepted its value."""


def difference(audited: Sequence[Judged], later: Sequence[Judged], goal: float) -> str | None:
    """How a sample of later texts differs from a sample of the audited ones, if it does."""
    if not (audited[1:] and later):
        return None
    return _strange_words(audited, later) or _lower_scores(audited, later, goal)


def refutation(given: Sequence[bool | None], goal: float) -> str | None:
    """`given` says of each later fill that was drawn whether it is right."""
    wrong, labelled = given.count(False), len(given) - given.count(None)
    if wrong and scipy.special.bdtrc(wrong - 1, labelled, 1 - goal) <= _REFUTED_AT:
        return f"{wrong:,} of {labelled:,} labelled later fills are wrong"
    return None


def _strange_words(audited: Sequence[Judged], later: Sequence[Judged]) -> str | None:
    """A text is strange if it is clearly farther from the audited texts than they are apart."""
    # Numbers and codes differ in every text.
    texts = [re.sub(r"\w*\d\w*", "0", fold(judged.text[:500])) for judged in (*audited, *later)]
    hasher = sklearn.feature_extraction.text.HashingVectorizer(
        token_pattern=r"\w+", ngram_range=(1, 2), alternate_sign=False
    )
    vectors = sklearn.feature_extraction.text.TfidfTransformer().fit_transform(
        hasher.transform(texts)
    )
    alike = (vectors @ vectors[: len(audited)].T).toarray()
    np.fill_diagonal(alike, 0)
    before, now = np.split(alike.max(axis=1), [len(audited)])
    least = _CLEARLY * np.quantile(before, _STRANGEST_SHARE)
    counts = [[(side < least).sum(), (side >= least).sum()] for side in (now, before)]
    share = (now < least).mean()
    if share - (before < least).mean() < _LEAST_SHIFT:
        return None
    is_clear = scipy.stats.fisher_exact(counts, alternative="greater").pvalue < _BY_CHANCE
    return f"{share:.0%} of the later texts are unlike any audited text" if is_clear else None


def _lower_scores(audited: Sequence[Judged], later: Sequence[Judged], goal: float) -> str | None:
    before, now = (np.sort([judged.score for judged in side]) for side in (audited, later))

    def reaching(scores: Numbers) -> Numbers:
        return np.asarray(1 - scores.searchsorted(before) / len(scores))

    at = (reaching(before) - reaching(now)).argmax()
    were, are = reaching(before)[at], reaching(now)[at]
    by_chance = _KOLMOGOROV_SMIRNOV * sqrt(1 / len(before) + 1 / len(now))
    # Scores that crowd together can shift clearly, and yet by nothing that matters.
    if were - are > max(by_chance, _LEAST_SHIFT) and before.mean() - now.mean() > (1 - goal) / 5:
        return f"{are:.0%} of the later texts reach a score that {were:.0%} of the audited did"
    return None
