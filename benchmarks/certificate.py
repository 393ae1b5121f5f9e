"""How often a certificate is wrong, in populations whose truth is known.

Run: python -m benchmarks.certificate [POPULATIONS]
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, product
from math import ceil, exp, sqrt
from random import Random
from statistics import NormalDist, median
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from dq_pipeline.audit.certificate import DEFAULT_SIZE, Certificate, Countdown, Sweep
from dq_pipeline.audit.draws import ladder
from dq_pipeline.audit.resemblance import Judged, difference, refutation
from dq_pipeline.audit.rounds import Texts, draw_rounds, without_reserve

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


class Run(NamedTuple):
    labels: int
    """All that were given before it."""
    countdown: Countdown
    above: list[Text]
    """The texts above the certified threshold."""
    unlabelled: list[Text]


def audit(texts: list[Text], seed: str, batch: int | None = BATCH) -> Iterator[Run]:
    """Between two runs people give `batch` labels or, with None, as many as are asked for."""
    accepted = [text for text in texts if text.score >= JUDGE_THRESHOLD]
    by_score: Counter[float] = Counter()
    for text in accepted:
        by_score[text.score] += text.cells
    rungs = ladder(by_score, sum(text.cells for text in texts))
    bands = np.searchsorted([-rung.threshold for rung in rungs], [-t.score for t in accepted])
    cells = np.array([text.cells for text in accepted], float)
    everything = Texts(np.arange(len(accepted)), bands, cells)
    now = Certificate([Sweep([], [])], np.bincount(bands, cells, len(rungs)), TARGET)
    drawn: list[int] = []
    given = 0
    while True:
        if now.unlabelled[now.bands :].any():
            now = without_reserve(now)
            drawn = drawn[: given + now.open_labels]
            left = everything.where(~np.isin(everything.places, drawn))
            now, places = draw_rounds(now, now.bands, left, DEFAULT_SIZE, seed, all_bands=False)
            drawn += places
        above, labelled = np.flatnonzero(bands < now.bands), set(drawn[:given])
        unlabelled = [accepted[at] for at in above if at not in labelled]
        countdown = now.countdown(now.bands)
        yield Run(given, countdown, [accepted[at] for at in above], unlabelled)
        answered = drawn[given : given + (batch or countdown.labels)]
        now = now.with_labels(accepted[at].right for at in answered)
        given += len(answered)


def cells_of(texts: list[Text]) -> int:
    return sum(text.cells for text in texts)


def misses_target(texts: list[Text]) -> bool:
    return cells_of([text for text in texts if text.right]) < TARGET * cells_of(texts) - 1e-9


def trial(world: World, seed: int, budgets: tuple[int, ...] = BUDGETS) -> Trial:
    random = Random(f"{world.name} {seed}")
    texts = population(world, random)
    best = widest(texts)[1]
    runs = list(islice(audit(texts, f"audit {seed}"), max(budgets) // BATCH + 1))
    ends = [runs[budget // BATCH] for budget in budgets]
    drawn = random.choices(texts, [text.cells for text in texts], k=budgets[0])
    naive = widest([text._replace(cells=1) for text in drawn])[0]
    return Trial(
        any(misses_target(run.unlabelled) for run in runs),
        [cells_of(run.above) / best if best else None for run in ends],
        [cells_of(run.unlabelled) / best if best else None for run in ends],
        naive is not None and misses_target([t for t in texts if t.score >= naive]),
    )


def sitting(world: World, seed: int) -> tuple[int, int]:
    """With no wrong fill: the labels that are announced, and those that release the first cells."""
    texts = [text._replace(right=True) for text in population(world, Random(f"sitting {seed}"))]
    runs = audit(texts, f"audit {seed}", batch=1)
    announced = next(runs).countdown.labels
    return announced, next(run.labels for run in runs if run.above or not run.countdown.labels)


class Later(NamedTuple):
    name: str
    right: float
    has_other_words: bool


LATER = [
    Later("other words, 94% right", 0.94, True),
    Later("other words, 50% right", 0.5, True),
    Later("the same words and scores, 50% right", 0.5, False),
]


def with_later_rows(later: Later, seed: int) -> tuple[bool, bool]:
    """Whether the vouched cells, and all published cells, miss the target once later rows came."""
    random = Random(f"{later.name} {seed}")
    first = population(World("first", 0.98, 0.5, texts=1_000), random)
    second = population(World("later", later.right, 0.5, texts=1_000), random)

    def judged(texts: list[Text], vocabulary: str) -> list[Judged]:
        words = [f"{vocabulary}{letter}" for letter in ascii_lowercase]
        return [Judged(" ".join(random.sample(words, 5)), text.score) for text in texts]

    def audited(texts: list[Text], name: str) -> Run:
        return next(islice(audit(texts, f"{name} {seed}"), BUDGETS[0] // BATCH, None))

    certified = audited(first, "first")
    vouched = certified.unlabelled
    threshold = min((text.score for text in certified.above), default=2.0)
    carried = [text for text in second if text.score >= threshold]
    running = [text.right for text in random.sample(carried, ceil(sqrt(len(carried))))]
    samples = judged(first, "a"), judged(second, "b" if later.has_other_words else "a")
    if difference(*samples, TARGET) or refutation(running, TARGET):
        vouched, carried = [*vouched, *audited(second, "later").unlabelled], []
    return misses_target(vouched), misses_target([*vouched, *carried])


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
    print("\n| later rows | vouched cells miss | published cells miss |\n|---|---|---|")
    for later in LATER:
        shares = np.mean([with_later_rows(later, first + n) for n in range(populations)], axis=0)
        print(f"| {later.name} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)
    print("\n| texts, none wrong | most labels | countdown is off by at most |\n|---|---|---|")
    for size, repeated in product((200, 1_000, 30_000), (False, True)):
        world = GOOD._replace(texts=size, repeated=repeated)
        sittings = [sitting(world, first + seed) for seed in range(max(1, populations // 40))]
        off = max(abs(announced - given) / given for announced, given in sittings)
        name = f"{size:,}{', repeated' if repeated else ''}"
        print(f"| {name} | {max(given for _, given in sittings)} | {off:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
