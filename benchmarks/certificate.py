"""How often a certificate is wrong, in populations whose truth is known.

Run: python -m benchmarks.certificate [AUDIT_SIZE]
"""

import sys
from collections import Counter
from math import exp, sqrt
from random import Random
from statistics import NormalDist, median
from typing import NamedTuple

from dq_pipeline.repair.certify import Observation, Plan
from dq_pipeline.repair.sampling import draw_cells, ladder

TARGET = 0.95
JUDGE_THRESHOLD = 0.5
TEXTS = 3_000


class World(NamedTuple):
    name: str
    right: float
    auc: float
    repeated: bool = False
    """Texts repeat by Zipf's law: the commonest fills an eighth of the cells."""
    decimals: int = 6


GOOD = World("70% right, AUC 0.98", 0.7, 0.98)
WORLDS = [
    GOOD,
    World("70% right, AUC 0.98, repeated", 0.7, 0.98, repeated=True),
    World("70% right, AUC 0.98, scores in tenths", 0.7, 0.98, decimals=1),
    World("70% right, AUC 0.9", 0.7, 0.9),
    World("70% right, AUC 0.8, repeated", 0.7, 0.8, repeated=True),
    World("90% right, AUC 0.7", 0.9, 0.7),
    World("70% right, useless judge", 0.7, 0.5),
    World("94% right, useless judge", 0.94, 0.5),
    World("94% right, useless judge, repeated", 0.94, 0.5, repeated=True),
    World("99% right, useless judge", 0.99, 0.5),
]


class Text(NamedTuple):
    number: int
    score: float
    right: bool
    cells: int


class Result(NamedTuple):
    violated: bool
    kept: float | None
    """Its coverage as a share of the best threshold's; None if no threshold meets the target."""


class Trial(NamedTuple):
    certified: Result
    naive: Result
    unseen_violated: bool
    """Among the published cells whose text no person labelled, which is not promised."""


def population(world: World, random: Random) -> list[Text]:
    apart = sqrt(2) * NormalDist().inv_cdf(world.auc)
    texts = []
    for number in range(TEXTS):
        right = random.random() < world.right
        evidence = random.gauss(apart / 2 if right else -apart / 2, 1)
        score = round(1 / (1 + exp(-evidence)), world.decimals)
        texts.append(Text(number, score, right, TEXTS // (number + 1) if world.repeated else 1))
    return texts


def widest(texts: list[Text]) -> tuple[float | None, int]:
    """The lowest threshold at which these texts meet the target, and the cells above it."""
    cells: Counter[float] = Counter()
    right: Counter[float] = Counter()
    for text in texts:
        cells[text.score] += text.cells
        right[text.score] += text.cells * text.right
    best: tuple[float | None, int] = None, 0
    above = correct = 0
    for score in sorted(cells, reverse=True):
        above, correct = above + cells[score], correct + right[score]
        if correct >= TARGET * above:
            best = score, above
    return best


def outcome(texts: list[Text], threshold: float | None, best: int) -> Result:
    published = [text for text in texts if threshold is not None and text.score >= threshold]
    cells = sum(text.cells for text in published)
    right = sum(text.cells for text in published if text.right)
    return Result(right < TARGET * cells, cells / best if best else None)


def trial(world: World, seed: int, plan: Plan, batch: int = 30) -> Trial:
    """People label a batch at a time and run again. Any wrong certificate on the way counts."""
    texts = population(world, Random(f"{world.name} {seed}"))
    cells = sum(text.cells for text in texts)
    accepted: Counter[float] = Counter()
    for text in texts:
        if text.score >= JUDGE_THRESHOLD:
            accepted[text.score] += text.cells
    rungs = ladder(accepted, cells)
    drawn = draw_cells(((t, t.cells) for t in texts), cells, plan.size(rungs), f"audit {seed}")
    in_order = list(dict.fromkeys(drawn))
    thresholds = []
    for given in range(batch, len(in_order) + batch, batch):
        labels = {text: text.right for text in in_order[:given]}
        seen = [Observation(t, t.score, t.score >= JUDGE_THRESHOLD, labels.get(t)) for t in drawn]
        thresholds.append(plan.certify(rungs, seen).threshold)
    best = widest(texts)[1]
    ever = any(outcome(texts, threshold, best).violated for threshold in set(thresholds))
    naive = widest([text._replace(cells=1) for text in drawn])[0]
    return Trial(
        Result(ever, outcome(texts, thresholds[-1], best).kept),
        outcome(texts, naive, best),
        outcome([text for text in texts if text not in labels], thresholds[-1], best).violated,
    )


def median_kept(results: list[Result]) -> float | None:
    kept = [result.kept for result in results if result.kept is not None]
    return median(kept) if kept else None


def _row(name: str, trials: list[Trial]) -> str:
    cells = [name]
    for results in ([one.certified for one in trials], [one.naive for one in trials]):
        kept = median_kept(results)
        cells += [str(sum(r.violated for r in results)), "-" if kept is None else f"{kept:.0%}"]
    return f"| {' | '.join(cells)} | {sum(one.unseen_violated for one in trials)} |"


def main(audit_size: int | None = None) -> None:
    print("| populations | violated | coverage | naive: violated | coverage | unlabelled cells |")
    print("|---|---|---|---|---|---|")
    everything = []
    for world in WORLDS:
        trials = [trial(world, seed, Plan(TARGET, audit_size)) for seed in range(100)]
        everything += trials
        print(_row(world.name, trials), flush=True)
    print(_row(f"all {len(everything):,}", everything))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
