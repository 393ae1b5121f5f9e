"""The rows of the loans example.

python benchmarks/loan_file.py FILE
"""

import csv
import random
import sys
from datetime import date, timedelta

ROWS = 600
JUNK = {
    "phone": ("9999999999", 14),
    "home_status": ("ANY", 2),
    "annual_income": (0, 3),
    "debt_ratio": (999, 6),
    "employer": ("enter hospital name", 4),
    "opened_on": ("1900-01-01", 5),
}
PLACES = ("North", "South", "East", "West", "Central", "Harbor", "Valley", "Lake")
WORKPLACES = ("Hospital", "Clinic", "School", "Bakery", "Freight", "Library")


def main() -> None:
    chance = random.Random(0)
    rows = [
        {
            "loan_id": 1_000 + at,
            # 555-0100 to 555-0199 are reserved for fiction.
            "phone": f"{chance.randint(201, 989)}55501{chance.randint(0, 99):02}",
            "home_status": chance.choices(["RENT", "MORTGAGE", "OWN"], [4, 5, 1])[0],
            "annual_income": 100 * round(chance.lognormvariate(6.5, 0.55)),
            "debt_ratio": round(chance.gammavariate(4, 4.5), 2),
            "employer": f"{chance.choice(PLACES)} {chance.choice(WORKPLACES)}",
            "opened_on": date(2021, 1, 1) + timedelta(chance.randrange(1_500)),
        }
        for at in range(ROWS)
    ]
    for column, (value, count) in JUNK.items():
        for row in chance.sample(rows, count):
            row[column] = value
    with open(sys.argv[1], "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
