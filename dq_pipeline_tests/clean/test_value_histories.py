"""Seeded histories in which what a whole column shows decides how its earlier rows are read."""

import json
import random
import shutil

import pytest

from dq_pipeline_tests.sources.test_reading import parquet
from dq_pipeline_tests.state.test_histories import SEEDS
from dq_pipeline_tests.workbench import Workbench

TABLES = ("t", "judged_t", "quarantine", "duplicates", "changes", "review_queue")
SETTINGS = {
    "key": "id",
    "dedupe": {"latest": "_loaded_at"},
    "max_quarantined": "100%",
    "timezone": "America/New_York",
    "columns": {
        "price": {"type": "decimal"},
        "seen": {"type": "timestamp", "repeated_time": "earlier"},
        "town": {"values": ["Marilia"], "standardize": True},
    },
}
TIMES = ["2025-03-09 02:30:00", "2025-11-02 01:30:00", "2025-06-01 12:00:00", ""]


def deliver(bench, chance, name):
    ids = [chance.randrange(25) for _ in range(8)]
    towns = [chance.choice(["Marilia", "Marialia"])] * len(ids)
    seen = chance.choices(TIMES, k=len(ids))
    if chance.random() < 0.3:
        bench.write(name, parquet(id=ids, price=[1.125] * len(ids), seen=seen, town=towns))
        return
    prices = chance.choices([chance.choice(["$2", "$2", "€3", "1,5"]), "1.125"], k=len(ids))
    rows = (";".join(map(str, row)) for row in zip(ids, prices, seen, towns, strict=True))
    bench.write(name, "\n".join(["id;price;seen;town", *rows]))


def tables(bench):
    return {name: sorted(bench.sql(f"SELECT * FROM {name}"), key=repr) for name in TABLES}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(min(SEEDS, 3)))
def test_patched_tables_equal_rebuilt_ones(bench, tmp_path_factory, seed):
    chance, reasons = random.Random(seed), set()
    bench.pipeline("".join(f"{key}: {json.dumps(one)}\n" for key, one in SETTINGS.items()))
    deliver(bench, chance, "in/first")
    bench.run()
    for _ in range(10):
        name = f"in/f{chance.randrange(3)}"
        deliver(bench, chance, name)
        if chance.random() < 0.3:
            bench.dq("unload", "t", name)
        reasons.add(bench.run().rebuilds.get("t"))
        folder = shutil.copytree(bench.folder, tmp_path_factory.mktemp("copy") / "project")
        twin = Workbench.existing(folder, bench.warehouse)
        twin.run(full_refresh=True)
        assert tables(bench) == tables(twin)
    assert None in reasons
    assert len(reasons) > 1
