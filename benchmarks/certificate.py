"""How often a certificate is wrong, in populations whose truth is known.

Run: python -m benchmarks.certificate [POPULATIONS]
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from math import exp, sqrt
from random import Random
from statistics import NormalDist, median
from typing import NamedTuple

import numpy as np

from dq_pipeline.audit.certificate import DEFAULT_SIZE, AuditEvidence, Certificate, Label, Sweep
from dq_pipeline.audit.draws import ladder, ring_clocks
from dq_pipeline.audit.rounds import Forecast, Pool

TARGET = 0.95
JUDGE_THRESHOLD = 0.5
BUDGETS = (300, 600)
BATCH = 30


class World(NamedTuple):
    name: str
    right: float
    auc: float
    repeated: bool = False
    """Texts repeat by Zipf's law: the commonest fills an eighth of the cells."""
    decimals: int = 6
    texts: int = 3_000


GOOD = World("70% right, AUC 0.98", 0.7, 0.98)
FAIR = World("70% right, AUC 0.9", 0.7, 0.9)
WORLDS = [
    GOOD,
    World("70% right, AUC 0.98, repeated", 0.7, 0.98, repeated=True),
    World("70% right, AUC 0.98, scores in tenths", 0.7, 0.98, decimals=1),
    FAIR,
    World("70% right, AUC 0.9, 30,000 texts", 0.7, 0.9, texts=30_000),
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


class Trial(NamedTuple):
    violated: bool
    """At any point, among the cells that were published with no label."""
    kept: list[float | None]
    """At each budget, the cells above the threshold as a share of those above the best one."""
    unlabelled: list[float | None]
    """The same, but for the labelled cells."""
    naive_violated: bool


def population(world: World, random: Random) -> list[Text]:
    apart = sqrt(2) * NormalDist().inv_cdf(world.auc)
    texts = []
    for number in range(world.texts):
        right = random.random() < world.right
        evidence = random.gauss(apart / 2 if right else -apart / 2, 1)
        score = round(1 / (1 + exp(-evidence)), world.decimals)
        cells = world.texts // (number + 1) if world.repeated else 1
        texts.append(Text(number, score, right, cells))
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


def audit(texts: list[Text], seed: str) -> Iterator[tuple[list[Text], list[Text]]]:
    """After each batch of labels: the texts above the threshold, and those of them unlabelled."""
    accepted = [text for text in texts if text.score >= JUDGE_THRESHOLD]
    by_score: Counter[float] = Counter()
    for text in accepted:
        by_score[text.score] += text.cells
    rungs = ladder(by_score, sum(text.cells for text in texts))
    bands = np.searchsorted([-rung.threshold for rung in rungs], [-t.score for t in accepted])
    cells = np.array([text.cells for text in accepted], float)
    is_open = np.ones(len(accepted), bool)
    sweeps: list[Sweep] = []
    waiting: list[int] = []

    def certificate() -> Certificate:
        return Certificate(sweeps, np.bincount(bands, cells * is_open, len(rungs)), TARGET)

    while True:
        for _ in range(BATCH):
            while not waiting and (now := certificate()).unlabelled[now.bands :].any():
                places = np.flatnonzero(is_open)
                kinds = Counter(zip(bands[places].tolist(), cells[places].tolist(), strict=True))
                pool = Pool(*map(np.array, (*zip(*kinds, strict=True), [*kinds.values()])))
                so_far = AuditEvidence.of_all(len(rungs), sweeps)
                levels = Forecast(so_far, pool, TARGET).next_round(now.bands, DEFAULT_SIZE)
                if not levels:
                    break
                about = bands[places], cells[places], so_far.exposures, levels
                rung = [(places[at], c) for at, c in ring_clocks(*about, f"{seed} {len(sweeps)}")]
                sweeps.append(Sweep(levels, [Label(bands[p], c, cells[p], None) for p, c in rung]))
                waiting = [place for place, _ in rung]
            if not waiting:
                break
            labels, place = sweeps[-1].labels, waiting[0]
            labels[-len(waiting)] = labels[-len(waiting)]._replace(right=accepted[place].right)
            is_open[waiting.pop(0)] = False
        above = np.flatnonzero(bands < certificate().bands)
        yield [accepted[at] for at in above], [accepted[at] for at in above if is_open[at]]


def cells_of(texts: list[Text]) -> int:
    return sum(text.cells for text in texts)


def misses_target(texts: list[Text]) -> bool:
    return cells_of([text for text in texts if text.right]) < TARGET * cells_of(texts) - 1e-9


def trial(world: World, seed: int, budgets: tuple[int, ...] = BUDGETS) -> Trial:
    random = Random(f"{world.name} {seed}")
    texts = population(world, random)
    best = widest(texts)[1]
    steps = list(islice(audit(texts, f"audit {seed}"), max(budgets) // BATCH))
    ends = [steps[budget // BATCH - 1] for budget in budgets]
    drawn = random.choices(texts, [text.cells for text in texts], k=budgets[0])
    naive = widest([text._replace(cells=1) for text in drawn])[0]
    return Trial(
        any(misses_target(unlabelled) for _, unlabelled in steps),
        [cells_of(above) / best if best else None for above, _ in ends],
        [cells_of(unlabelled) / best if best else None for _, unlabelled in ends],
        naive is not None and misses_target([t for t in texts if t.score >= naive]),
    )


def median_share(shares: Iterable[float | None]) -> float:
    return median([share for share in shares if share is not None] or [0])


def main(populations: int = 200, first: int = 0) -> None:
    print("| populations | violated | 300 labels | unlabelled | 600 labels | unlabelled | naive |")
    print("|---|---|---|---|---|---|---|")
    for world in WORLDS:
        trials = [trial(world, first + seed) for seed in range(populations)]
        row = [world.name, f"{sum(one.violated for one in trials) / populations:.1%}"]
        for at in range(len(BUDGETS)):
            row.append(f"{median_share(one.kept[at] for one in trials):.0%}")
            row.append(f"{median_share(one.unlabelled[at] for one in trials):.0%}")
        row.append(f"{sum(one.naive_violated for one in trials) / populations:.0%}")
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
