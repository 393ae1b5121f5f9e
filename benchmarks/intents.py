"""Filling the category of bank customers' questions (Banking77), with and without the judge.

DATA holds intents/known.csv and intents/blank.csv, each with `text` and `category`.
"""

import argparse
import json
import random
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from repair import prepare, query, read, report, run

Rows = list[tuple[str, str]]
CASES = ("all", "ten-each", "ten-left-out", "none")


def known_in(case: str, rows: Rows, seed: int) -> Rows:
    if case == "ten-each":
        seen = Counter()
        return [row for row in rows if seen.update([row[1]]) or seen[row[1]] <= 10]
    if case == "ten-left-out":
        left_out = random.Random(seed).sample(sorted({value for _, value in rows}), 10)
        return [row for row in rows if row[1] not in left_out]
    return rows if case == "all" else []


def measure(folder: Path, models: dict, case: str, known: Rows, blank: Rows) -> None:
    values = sorted({value for _, value in blank})
    rules = {"fill": {"from": "text"}} | ({"values": values} if case == "none" else {})
    rows = [*known, *((text, "") for text, _ in blank)]
    numbered = ([at, *row] for at, row in enumerate(rows))
    prepare(folder, f"category: {json.dumps(rules)}", ["id", "text", "category"], numbered)
    target = {"warehouse": {"type": "duckdb", "path": "w.duckdb"}} | models
    (folder / "dq.yaml").write_text(json.dumps({"targets": {"t": target}}))
    start = time.process_time()
    run(folder)
    print(f"{case}: {len(known):,} known rows, {time.process_time() - start:.0f} s of CPU")
    proposed = dict(query(folder, "SELECT input_text, value FROM ai_fills"))
    filled = "SELECT category, category_judge_score FROM judged_t ORDER BY id::INT"
    final = query(folder, filled)[len(known) :]
    report("no judge", [(proposed.get(text.strip()), value) for text, value in blank])
    pairs = [(found, value) for (found, _), (_, value) in zip(final, blank, strict=True)]
    report("published", pairs)
    if scores := [score for _, score in final if score is not None]:
        print(f"  their mean score is {sum(scores) / len(scores):.1%}")
    if case == "ten-left-out":
        taught = {value for _, value in known}
        strangers = [found for found, value in pairs if value not in taught]
        given = sum(map(bool, strangers))
        print(f"  {given} of the {len(strangers)} texts with no right value got one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--case", choices=CASES, action="append")
    for role in ("filler", "judge"):
        parser.add_argument(f"--{role}", help="an embedding model; default: builtin")
    parser.add_argument("--precision", help="the judge's, such as 99.5%%")
    parser.add_argument("--tune", action="store_true", help="blank 2,000 of known.csv instead")
    parser.add_argument("--choices", type=int, default=5, help="of the ten values left out")
    given = parser.parse_args()
    known, blank = (
        [(row["text"], row["category"]) for row in read(given.data / f"intents/{name}.csv")]
        for name in ("known", "blank")
    )
    random.Random(1).shuffle(known)
    if given.tune:
        known, blank = known[2_000:], known[:2_000]
    chosen = {"filler": given.filler, "judge": given.judge}
    models = {role: {"type": "embedding", "model": name} for role, name in chosen.items() if name}
    if given.precision:
        models.setdefault("judge", {"type": "builtin"})["precision"] = given.precision
    for case in given.case or CASES:
        for seed in range(given.choices if case == "ten-left-out" else 1):
            with TemporaryDirectory(prefix="dq-benchmark-") as folder:
                measure(Path(folder), models, case, known_in(case, known, seed), blank)


if __name__ == "__main__":
    main()
