"""What is known about the orders example."""

import csv
import hashlib
from pathlib import Path

FINGERPRINT = "9fb6899493deff927b480901368c59d5"
FILLER = {"type": "local", "model": "google/flan-t5-base"}
JUDGE = {"type": "local", "model": "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"}

with (Path(__file__).parent / "data/orders_answers.csv").open(encoding="utf-8") as file:
    TRUE_CITY = {int(row["order_id"]): row["city"] for row in csv.DictReader(file)}


def fingerprint(bench):
    rows = bench.sql("SELECT order_id, city FROM orders ORDER BY order_id")
    return hashlib.md5(",".join(f"{id}:{city or '∅'}" for id, city in rows).encode()).hexdigest()


def right_and_wrong(fills):
    right = sum(TRUE_CITY[order_id] == city for order_id, city in fills)
    return right, len(fills) - right


def published_fills(bench):
    return bench.sql("SELECT order_id, city FROM judged_orders WHERE city_source = 'ai_fill'")
