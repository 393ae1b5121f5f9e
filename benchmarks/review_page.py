"""How long the review page takes with 100,000 open items, beside a queue of 25.

Run: python -m benchmarks.review_page [POSTGRESQL_URL]
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import requests

from dq_pipeline.clean.reference import Reference
from dq_pipeline.models.proposals import OpenItem
from dq_pipeline.review.item_update import ItemUpdate, update_items
from dq_pipeline.review.items import Item, ReviewColumn, Row
from dq_pipeline.review.service import open_reviews
from dq_pipeline_tests.review_server import serving
from dq_pipeline_tests.workbench import Workbench

REPEATS = 5
CITIES = Reference([("Santos", ""), *((f"Cidade {number}", "") for number in range(399))], {})


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options).raise_for_status()
    return time.perf_counter() - start


def measure(bench, size, store=None):
    bench.example("orders")
    bench.target(review={"url": store})
    opinion = "rejected", "Santos", "filler", 0.3, "The text names a street."
    texts = (f"Entregar na Rua Santos, {number}, perto do mercado" for number in range(size))
    items = [
        Item.of("orders", "queue", OpenItem("city", "fill", text, "", len(text), *opinion))
        for text in texts
    ]
    items = [
        one._replace(rows=[Row(f"id {at}", {"id": str(at), "city": None, "note": one.input_text})])
        for at, one in enumerate(items)
    ]
    start = time.perf_counter()
    with open_reviews(bench.project, write=True) as reviews:
        update_items(
            reviews.store, ItemUpdate("orders", "fills", items, [ReviewColumn.of("city", CITIES)])
        )
    print(f"{size:,} items: stocked in {time.perf_counter() - start:.2f} s")
    with serving(bench) as url:
        paths = {"first page": "/", "last page, filtered": f"/?pipeline=orders&page={size}"}
        paths["search"] = "/?q=mercado+2"
        timings = {
            name: [seconds(requests.get, url + path) for _ in range(REPEATS)]
            for name, path in paths.items()
        }
        forms = ({"item": item.item_id, "action": "accept"} for item in items[:REPEATS])
        timings["save and next page"] = [
            seconds(requests.post, f"{url}/decide", form, headers={"Origin": url}) for form in forms
        ]
    for name, times in timings.items():
        print(f"  {name}: median {median(times):.3f} s, slowest {max(times):.3f} s")


if __name__ == "__main__":
    for size in (25, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            measure(Workbench(Path(folder)), size, *sys.argv[1:])
