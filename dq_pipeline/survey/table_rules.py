"""What several columns suggest together: keys, references, the order of dates, dependencies."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dq_pipeline.checks.result import Result
from dq_pipeline.checks.scope import Context
from dq_pipeline.config.names import slug
from dq_pipeline.survey.draft import (
    CandidateCheck,
    Draft,
    DraftColumn,
    YamlEntry,
    try_checks,
    with_tolerance,
)
from dq_pipeline.warehouse.base import Warehouse
from dq_pipeline.warehouse.sql import Relation, Sql, cast, column, in_query, joined_key, select, sql

COMBINED_COLUMNS = 6
MAX_KEY_LENGTH = 64
NEARLY_UNIQUE = 0.9
_COUNTER = re.compile(r"(\b|_)(line|seq\w*|position|number|num|version|index)$", re.IGNORECASE)


class Key(NamedTuple):
    columns: list[DraftColumn]
    distinct: int


def is_named_as_id(name: str) -> bool:
    return bool(re.search(r"(?i:(\b|_)(id|key|code|uuid|no|nr))\.?$|[a-z](Id|ID)$", name))


def find_key(warehouse: Warehouse, typed: Relation, columns: Sequence[DraftColumn]) -> Key | None:
    """Prefer columns named like ids or counters to columns that may be unique by chance."""
    rows = columns[0].profile.rows
    usable = [
        drafted
        for drafted in columns
        if drafted.profile.present == rows > 1
        and drafted.profile.type in ("integer", "text", "date", "timestamp")
        and (drafted.profile.max_length or 0) <= MAX_KEY_LENGTH
        and not drafted.respelt
    ]
    ids = [drafted for drafted in usable if is_named_as_id(drafted.name)]
    best = max(ids, key=lambda drafted: drafted.profile.distinct, default=None)
    if best and best.profile.distinct == rows:
        return Key([best], rows)
    named = [drafted for drafted in usable if drafted in ids or _COUNTER.search(drafted.name)]
    if compound := _unique_together(warehouse, typed, named):
        return Key(compound, rows)
    if best and best.profile.distinct >= NEARLY_UNIQUE * rows:
        return Key([best], best.profile.distinct)
    if whole := [drafted for drafted in usable if drafted.profile.distinct == rows]:
        return Key(whole[:1], rows)
    compound = _unique_together(warehouse, typed, [*named, *(c for c in usable if c not in named)])
    return Key(compound, rows) if compound else None


def _unique_together(
    warehouse: Warehouse, typed: Relation, columns: Sequence[DraftColumn]
) -> list[DraftColumn] | None:
    """The first pair, or else triple, of the leading columns whose values never repeat."""
    parts = [drafted for drafted in columns if 1 < drafted.profile.distinct < drafted.profile.rows]
    for size in (2, 3):
        choices = [
            list(choice)
            for choice in combinations(parts[:COMBINED_COLUMNS], size)
            if math.prod(drafted.profile.distinct for drafted in choice) >= choice[0].profile.rows
        ]
        counts = {
            f"key_{at}": sql(
                "COUNT(*) - COUNT(DISTINCT $key)",
                key=joined_key(typed.text(c.name) for c in choice),
            )
            for at, choice in enumerate(choices)
        }
        repeats = warehouse.rows(select(counts, typed.source))[0] if choices else ()
        if 0 in repeats:
            return choices[repeats.index(0)]
    return None


MOST_ORPHANS = 0.05
_TELLING_TEXTS = 10
"""This many distinct texts do not match another column by chance, as small numbers can."""


def add_references(warehouse: Warehouse, drafts: Sequence[Draft]) -> None:
    """Add `references` checks, but never a cycle: the parent has to be built first."""
    parents: dict[str, set[str]] = {draft.name: set() for draft in drafts}
    pairs = [(a, drafted, b, key) for a in drafts for b in drafts for drafted, key in _pairs(a, b)]
    # A column that is named after its parent is tried first.
    for child, drafted, parent, key in sorted(pairs, key=lambda p: not _named_for(p[1], p[2])):
        if any(entry.key == "references" for entry in drafted.checks):
            continue
        with suppress(CycleError):
            more = {child.name: {*parents[child.name], parent.name}}
            TopologicalSorter(parents | more).prepare()
            entry = YamlEntry("references", {"table": parent.table, "column": key.name})
            found = _orphans(warehouse, child, drafted, parent, key)
            if allowed := with_tolerance(entry, found, MOST_ORPHANS):
                drafted.checks.append(allowed)
                parents |= more


def _pairs(child: Draft, parent: Draft) -> Iterator[tuple[DraftColumn, DraftColumn]]:
    if child is parent or len(parent.key) != 1:
        return
    [key] = parent.key
    for drafted in child.columns:
        kind, distinct = child.rows.columns.get(drafted.name), drafted.profile.distinct
        if kind != key.profile.type or not 0 < distinct <= 2 * key.profile.distinct:
            continue
        is_namesake = slug(drafted.name) == slug(key.name) and slug(key.name) not in (
            "id",
            "key",
            "no",
        )
        if (
            is_namesake
            or _named_for(drafted, parent)
            or (kind == "text" and distinct >= _TELLING_TEXTS)
        ):
            yield drafted, key


def _named_for(drafted: DraftColumn, parent: Draft) -> bool:
    """Whether the column is named after the table, as `customer_id` after `shop_customers`."""
    words = slug(drafted.name).split("_")
    stem = words[-2] if words[1:] and is_named_as_id(drafted.name) else words[-1].removesuffix("id")
    return len(stem) > 2 and any(word.startswith(stem[:-1]) for word in parent.name.split("_"))


def _orphans(
    warehouse: Warehouse, child: Draft, drafted: DraftColumn, parent: Draft, key: DraftColumn
) -> Result:
    own, keys = column(drafted.name), select({"key": column(key.name)}, parent.rows.source)
    counts = {
        "all_rows": sql("COUNT(*)"),
        "orphans": sql(
            "COUNT_IF($own IS NOT NULL AND NOT $found)", own=own, found=in_query(own, keys)
        ),
    }
    [(rows, orphans)] = warehouse.rows(select(counts, child.rows.source))
    is_mostly_lost = (orphans or 0) > MOST_ORPHANS * drafted.profile.present
    return Result("error" if is_mostly_lost else "pass", rows=rows, failing_rows=int(orphans or 0))


MAX_COLUMNS = 8
FEWEST_ROWS = 10
MOST_OUT_OF_ORDER = 0.02


def date_orders(
    context: Context, rows: Relation, columns: Sequence[DraftColumn]
) -> list[YamlEntry]:
    """Suggest a check for each ordered pair, unless two other pairs already imply it."""
    kinds = {drafted.name: rows.columns.get(drafted.name) for drafted in columns}
    names = [name for name, kind in kinds.items() if kind in ("date", "timestamp")][:MAX_COLUMNS]
    if len(names) < 2:
        return []

    def compared(first: str, sign: str, then: str) -> Sql:
        a, b = column(first), column(then)
        if kinds[first] != kinds[then]:
            a, b = cast(a, "date"), cast(b, "date")
        return sql(f"$a {sign} $b", a=a, b=b)

    pairs = list(permutations(names, 2))
    counts = {
        f"pair_{at}": sql("COUNT_IF($earlier)", earlier=compared(first, "<", then))
        for at, (first, then) in enumerate(pairs)
    }
    [found] = context.store.warehouse.rows(select(counts, rows.source))
    earlier = {pair: count or 0 for pair, count in zip(pairs, found, strict=True)}
    ordered = [
        pair
        for pair, count in earlier.items()
        if count >= FEWEST_ROWS and earlier[pair[::-1]] <= MOST_OUT_OF_ORDER * count
    ]
    exact = {pair for pair in ordered if not earlier[pair[::-1]]}
    rules = [
        {
            "name": f"{slug(first)[:40]}_before_{slug(then)[:40]}",
            "condition": compared(first, "<=", then).sql("duckdb"),
            "ignore_null": True,
        }
        for first, then in ordered
        if not any({(first, name), (name, then)} <= exact for name in names)
    ]
    tried = [CandidateCheck(None, YamlEntry("holds", rule)) for rule in rules]
    findings = zip(tried, try_checks(context, rows, tried), strict=True)
    allowed = (with_tolerance(check.entry, found, MOST_OUT_OF_ORDER) for check, found in findings)
    return [entry for entry in allowed if entry]


SAMPLE_ROWS = 30_000
MAX_DEPENDENT_COLUMNS = 60
FEWEST_GROUPS = 5
MOST_DISSENT = 0.1
"""The share of rows that may differ from their group."""
_LEAST_KAPPA, _FEWEST_RUNS = 0.5, 40
_COUNT = re.compile(r"count(?![ry])|total|number.of|quantity|qty|^n(um)?_", re.IGNORECASE)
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
        drafted.name: drafted
        for drafted in columns
        if rows.columns.get(drafted.name, "other") != "other"
        and 1 < drafted.profile.distinct <= drafted.profile.present / 2
        and not _is_a_count(drafted)
    }
    sample = (
        _sample(context, rows, list(eligible)[:MAX_DEPENDENT_COLUMNS]) if len(eligible) > 1 else {}
    )
    keys = [name for name in sample if rows.columns[name] in ("text", "integer", "date")]
    candidates = [
        CandidateCheck(eligible[name], YamlEntry("determined_by", {"columns": list(fit.keys)}))
        for name in sample
        if (fit := _best_fit(sample, name, [key for key in keys if key != name]))
        if _is_no_accident(sample, eligible[name], fit)
    ]
    findings = try_checks(context, rows, candidates)
    for (owner, entry), finding in zip(candidates, findings, strict=True):
        assert owner
        # A nearly constant column agrees with any key, so the key must explain some exceptions.
        most = min(MOST_DISSENT, _exceptions(sample[owner.name]) * 2 / 3)
        if not (allowed := with_tolerance(entry, finding, most)):
            continue
        if owner.has_own_list:
            if not finding.failing_rows:
                continue
            # A new hospital brings a new address: its key mends a typo, and no list is complete.
            listing = ("values", "aliases", "standardize")
            owner.settings = [entry for entry in owner.settings if entry.key not in listing]
        owner.checks.append(allowed)
        if finding.failing_rows and may_repair:
            rule = {"by": entry.value["columns"], "apply": False}
            advice = "proposes in review; remove `apply` to overwrite where the majority is clear"
            owner.settings.append(YamlEntry("repair", rule, advice))


def _is_no_accident(sample: dict[str, Codes], drafted: DraftColumn, fit: Fit) -> bool:
    """In a few long runs of rows, nearly any two columns go together."""
    groups = len(np.unique(_combined([sample[key] for key in fit.keys])))
    return not drafted.comes_in_runs or groups >= _FEWEST_RUNS


def _is_a_count(drafted: DraftColumn) -> bool:
    """A count goes with a name only until it next changes. Ids and codes do not start at zero."""
    profile = drafted.profile
    is_number = profile.type == "integer" and not is_named_as_id(drafted.name)
    return is_number and (profile.min == 0 or bool(_COUNT.search(drafted.name)))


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
        is_whole = np.all([sample[column_name] >= 0 for column_name in (*keys, name)], axis=0)
        groups, values = _combined([sample[key][is_whole] for key in keys]), sample[name][is_whole]
        sizes = np.unique(groups, return_counts=True)[1]
        large = sizes[sizes >= _LEAST_GROUP_SIZE]
        if len(large) < FEWEST_GROUPS or 2 * large.sum() < len(values):
            continue
        pairs = _column_pairs(groups)
        disagreement = 1 - _column_pairs(_combined([groups, values])) / pairs
        by_chance = 1 - _column_pairs(values) / (len(values) * (len(values) - 1))
        if disagreement < (1 - _LEAST_KAPPA) * by_chance:
            yield Fit(keys, pairs, disagreement)


def _exceptions(codes: Codes) -> float:
    """The share of filled cells that differ from the commonest value."""
    counts = np.bincount(codes[codes >= 0])
    return float(1 - counts.max() / counts.sum())


def _combined(parts: list[Codes]) -> Codes:
    """One code for each combination of the parts' codes."""
    return reduce(lambda high, low: high * (SAMPLE_ROWS + 2) + low, parts)


def _column_pairs(codes: Codes) -> int:
    sizes = np.unique(codes, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum())
