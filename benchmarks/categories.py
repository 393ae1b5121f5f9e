"""Proposals for hand-typed industries, and the keystrokes that settle them.

DATA holds categories/industries.csv, whose commonest spellings are a form's own choices.
"""

import argparse
import json
import random
from collections import defaultdict
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

from repair import prepare, read, run

from dq_pipeline.project.project import Project
from dq_pipeline.review.page import PAGE_SIZE
from dq_pipeline.review.service import open_reviews

CHOICES = 32
MEANT = {
    "Leisure": [0],
    "Publishing": [2, 63],
    "Computing": [5, 53],
    "Hospitality": [6, 75, 81, 95, 99],
    "Government &": [7, 27, 52, 59, 96],
    "Transport": [12],
    "Marketing": [13, 61],
    "Engineering": [14, 24, 35, 42, 58, 86, 97],
    "Entertainment": [15],
    "Accounting": [28, 45],
    "Science": [30],
    "Business": [31, 55, 84, 91],
    "Property": [32, 34, 39, 85, 94],
    "Art": [48],
    "Health": [56],
    "Biotech": [60],
    "Media": [66, 79],
    "Education (Higher": [67],
    "Nonprofits": [98],
}
"""Model-labelled: by the start of a choice, the places in the sample that plainly mean it."""


def typing_cost(column, item, value: str) -> int:
    """A number key if the value is offered; else `c`, letters until it is found, Down and Enter."""
    if value in column.choices(item):
        return 1
    found = (column.search(value[:size], column.allowed(item)) for size in range(1, len(value) + 1))
    return min(3 + size + own.index(value) for size, own in enumerate(found, 1) if value in own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="an embedding model")
    given = parser.parse_args()
    counted = [
        (row["spelling"], int(row["rows"]))
        for row in read(given.data / "categories/industries.csv")
    ]
    values = [text for text, _ in counted[:CHOICES]]
    sample = [text.strip() for text, _ in random.Random(0).sample(counted[CHOICES - 1 :], 100)]
    truth = {
        sample[at]: next(value for value in values if value.startswith(start))
        for start, places in MEANT.items()
        for at in places
    }
    with TemporaryDirectory() as name:
        folder, texts = Path(name), [text for text, rows in counted for _ in range(rows)]
        rules = json.dumps({"values": values, "standardize": True})
        prepare(folder, f"industry: {rules}", ["id", "industry"], enumerate(texts))
        judge = {"judge": {"type": "embedding", "model": given.model}} if given.model else {}
        target = {"warehouse": {"type": "duckdb", "path": "w.duckdb"}} | judge
        (folder / "dq.yaml").write_text(json.dumps({"targets": {"t": target}}))
        run(folder)
        with open_reviews(Project.load(folder)) as reviews:
            items, column = reviews.items("queue"), reviews.store.column("t", "industry")
    groups = defaultdict(list)
    for item in items:
        groups[item.group].append(item)
    by_text = {item.input_text.strip().lower(): item for item in items}
    shown = {text: by_text[text.lower()] for text in sample if text.lower() in by_text}
    plain = {text: item for text, item in shown.items() if text in truth}
    right = [text for text, item in plain.items() if item.value == truth[text]]
    others = [item for text, item in shown.items() if text not in truth and item.value]
    print(f"{len(items)} spellings on {len(groups)} cards")
    print(f"of {len(plain)} that plainly mean a choice, {len(right)} have it as their proposal")
    print(f"of {len(shown) - len(plain)} others, {len(others)} have a proposal")
    costs = {text: typing_cost(column, item, truth[text]) for text, item in plain.items()}
    sizes = (len(groups[plain[text].group]) for text in right)
    accepting = sum(ceil(size / PAGE_SIZE) / size for size in sizes)
    now = accepting + sum(cost for text, cost in costs.items() if text not in right)
    unticking = len(others) + sum(bool(i.value) for t, i in plain.items() if t not in right)
    print(f"keys: {sum(costs.values())} one by one; {now:.0f} by group, and {unticking} to untick")


if __name__ == "__main__":
    main()
