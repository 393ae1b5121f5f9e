"""Mistyped names, and the customers of the provinces example.

    python benchmarks/typing_errors.py FILE [SEED]

A postal code opens with the code of the true province, so the file holds its own answers.
"""

import csv
import random
import string
import sys
from pathlib import Path

from dq_pipeline.config.names import without_accents
from dq_pipeline.project.scaffold import EXAMPLES

NONSENSE = ("asdf", "???", "12345", "Narnia", "Portugal", "ver factura", "xx", "Lisboa")
_CROWDED = {"Madrid": 14, "Barcelona": 12, "Valencia": 6, "Sevilla": 5, "Alicante": 4, "Málaga": 4}
_DECORATIONS = ("{}, España", "{} (España)", "{} - Spain", "{} / ES", "{}.")


def provinces() -> dict[str, str]:
    with (EXAMPLES / "provinces/pipelines/provinces.csv").open(encoding="utf-8") as file:
        return {row["code"]: row["name"] for row in csv.DictReader(file)}


def mistyped(name: str, chance: random.Random) -> str:
    """With one letter lost, doubled, swapped with the next, or replaced."""
    at, other = chance.randrange(1, len(name) - 1), chance.choice(string.ascii_lowercase)
    here, following = name[at : at + 2]
    middle = chance.choice([following, here * 2 + following, following + here, other + following])
    return name[:at] + middle + name[at + 2 :]


def write_customers(path: Path, seed: int) -> None:
    chance, names = random.Random(seed), provinces()
    codes = chance.choices(list(names), [_CROWDED.get(one, 1) for one in names.values()], k=400)
    rows = []
    for number, code in enumerate(codes, start=1):
        name = names[code]
        spellings = {
            name: 45,
            f"{without_accents(name).lower()} ": 10,
            mistyped(name, chance): 20,
            chance.choice(_DECORATIONS).format(name.title()): 10,
            chance.choice(NONSENSE): 3,
            "": 12,
        }
        [typed] = chance.choices(list(spellings), list(spellings.values()))
        billing = chance.choice([name, mistyped(name, chance), "", ""])
        rows.append([number, f"{code}{chance.randrange(1, 1000):03}", typed, billing])
    rows += [[*row[:2], row[2].upper(), row[3]] for row in chance.sample(rows, 12)]
    with path.open("w", encoding="utf-8", newline="") as file:
        header = ["customer_id", "postal_code", "province", "billing_province"]
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


if __name__ == "__main__":
    write_customers(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
