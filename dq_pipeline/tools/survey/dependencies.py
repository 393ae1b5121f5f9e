"""Finding columns whose value other columns decide, as a zip code decides the city."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dq_pipeline.checks.scope import Context
from dq_pipeline.tools.survey.draft import DraftColumn, YamlEntry
from dq_pipeline.tools.survey.keys import is_named_as_id
from dq_pipeline.tools.survey.trial import CandidateCheck, try_checks, with_tolerance
from dq_pipeline.warehouse.sql import Relation, joined_key, select, sql

SAMPLE_ROWS = 30_000
MAX_COLUMNS = 60
FEWEST_GROUPS = 5
MOST_DISSENT = 0.1
"""The share of rows that may differ from their group."""
_LEAST_KAPPA = 0.5
_LEAST_GROUP_SIZE = 3

Codes = NDArray[np.int64]
"""A number for each cell's value, and -1 for an empty cell."""


class Fit(NamedTuple):
    """How well some key columns decide another column."""

    keys: tuple[str, ...]
    pairs: int
    """The number of pairs of rows that share the keys."""
    disagreement: float
    """The share of those pairs that differ. Unlike a count of rows, it is fair to small groups."""


def add_dependencies(
    context: Context, rows: Relation, columns: Sequence[DraftColumn], *, may_repair: bool
) -> None:
    """Add the `determined_by` checks that a sample suggests and that all rows bear out."""
    eligible = {
        one.name: one
        for one in columns
        if rows.columns.get(one.name, "other") != "other"
        and 1 < one.profile.distinct <= one.profile.present / 2
    }
    sample = _sample(context, rows, list(eligible)[:MAX_COLUMNS]) if len(eligible) > 1 else {}
    keys = [name for name in sample if rows.columns[name] in ("text", "integer", "date")]
    candidates = [
        CandidateCheck(eligible[name], YamlEntry("determined_by", {"columns": list(fit.keys)}))
        for name in sample
        if (fit := _best_fit(sample, name, [key for key in keys if key != name]))
    ]
    findings = try_checks(context, rows, candidates)
    for (owner, entry), finding in zip(candidates, findings, strict=True):
        assert owner
        # A nearly constant column agrees with any key, so the key must explain some exceptions.
        most = min(MOST_DISSENT, _exceptions(sample[owner.name]) * 2 / 3)
        if not (allowed := with_tolerance(entry, finding, most)):
            continue
        owner.checks.append(allowed)
        if finding.failing_rows and may_repair:
            rule = {"by": entry.value["columns"], "apply": False}
            advice = "proposes in review; remove `apply` to overwrite where the majority is clear"
            owner.settings.append(YamlEntry("repair", rule, advice))


def _sample(context: Context, rows: Relation, names: list[str]) -> dict[str, Codes]:
    texts = {f"cell_{at}": rows.identity(name) for at, name in enumerate(names)}
    shuffled = sql("dq_md5($cells)", cells=joined_key(map(rows.identity, rows.columns)))
    query = select(texts, rows.source).order_by(shuffled).limit(SAMPLE_ROWS)
    sample = {}
    columns = zip(*context.store.warehouse.rows(query), strict=True)
    for name, cells in zip(names, columns, strict=True):
        codes: dict[str | None, int] = {None: -1, "": -1}
        sample[name] = np.array([codes.setdefault(cell, len(codes)) for cell in cells])
    return sample


def _best_fit(sample: dict[str, Codes], name: str, keys: list[str]) -> Fit | None:
    fits = list(_fits(sample, name, [(key,) for key in keys]))
    if not fits:
        return None
    closest = min(fits, key=lambda fit: fit.disagreement)
    # Errors are random, so if a second column explains the dissent, it belongs in the key.
    wider = _fits(sample, name, [(*closest.keys, k) for k in keys if k not in closest.keys])
    better = [
        fit
        for fit in wider
        if fit.disagreement < closest.disagreement * 2 / 3 and 2 * fit.pairs >= closest.pairs
    ]
    fits = better or [fit for fit in fits if fit.disagreement <= closest.disagreement * 1.25]
    best = max(fits, key=lambda fit: (round(math.log2(fit.pairs)), is_named_as_id(fit.keys[0])))
    return best if best.disagreement <= 2 * MOST_DISSENT else None


def _fits(sample: dict[str, Codes], name: str, choices: list[tuple[str, ...]]) -> Iterator[Fit]:
    """Yield the keys within whose groups rows agree far more often than by chance."""
    for keys in choices:
        is_whole = np.all([sample[one] >= 0 for one in (*keys, name)], axis=0)
        groups, values = _combined([sample[key][is_whole] for key in keys]), sample[name][is_whole]
        sizes = np.unique(groups, return_counts=True)[1]
        large = sizes[sizes >= _LEAST_GROUP_SIZE]
        if len(large) < FEWEST_GROUPS or 2 * large.sum() < len(values):
            continue
        pairs = _pairs(groups)
        disagreement = 1 - _pairs(_combined([groups, values])) / pairs
        by_chance = 1 - _pairs(values) / (len(values) * (len(values) - 1))
        if disagreement < (1 - _LEAST_KAPPA) * by_chance:
            yield Fit(keys, pairs, disagreement)


def _exceptions(codes: Codes) -> float:
    """The share of filled cells that differ from the commonest value."""
    counts = np.bincount(codes[codes >= 0])
    return float(1 - counts.max() / counts.sum())


def _combined(parts: list[Codes]) -> Codes:
    """One code for each combination of the parts' codes."""
    return reduce(lambda high, low: high * (SAMPLE_ROWS + 2) + low, parts)


def _pairs(codes: Codes) -> int:
    sizes = np.unique(codes, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum())
