"""Standardizing and filling with the `builtin` models, each beside a baseline.

    python benchmarks/repair.py DATA [PART…]

The parts are sellers, unlisted, imputation, provinces, spellings and blanks.
DATA holds sellers/ (sellers.csv, municipalities.csv, answers.csv) and imputation/
(restaurants.csv, products.csv).
"""

import csv
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pycountry
from load import DQ, measure
from rapidfuzz import fuzz, process
from typing_errors import NONSENSE, mistyped, provinces, write_customers

from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.repairs.distance import Speller
from dq_pipeline.config.names import fold
from dq_pipeline.orchestration.run import run_pipelines
from dq_pipeline.project.project import Project
from dq_pipeline.project.scaffold import write_project

CITIES = """seller_city:
    values: {file: municipalities.csv, column: name, within: {seller_state: state}}
    standardize: true"""
MILLION = 1_000_000


def read(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def prepare(folder: Path, column: str, header: Iterable[str], rows: Iterable[Iterable]) -> None:
    (folder / "pipelines").mkdir(parents=True)
    (folder / "dq.yaml").write_text("targets: {t: {warehouse: {type: duckdb, path: w.duckdb}}}")
    settings = f"name: t\nsource: {{files: t.csv}}\ncolumns:\n  {column}"
    (folder / "pipelines/t.yaml").write_text(settings)
    with (folder / "pipelines/t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(header)
        csv.writer(file).writerows(rows)


def run(folder: Path) -> None:
    project = Project.load(folder)
    for report in run_pipelines(project, project.select([])):
        if report.errors:
            sys.exit("\n".join(report.errors))


def query(folder: Path, statement: str) -> list[tuple]:
    with duckdb.connect(next(folder.glob("*.duckdb")), read_only=True) as database:
        return database.sql(statement).fetchall()


def report(method: str, pairs: Sequence[tuple[str | None, str | None]]) -> None:
    """Each pair is what was found and the truth."""
    given = [found == truth for found, truth in pairs if found is not None]
    right, cells = sum(given), len(pairs)
    print(
        f"  {method:22}{right:9,} right{len(given) - right:7,} wrong{cells - len(given):8,} open"
        f"   {right / cells:6.1%} of all, precision {right / max(len(given), 1):6.1%},"
        f" coverage {len(given) / cells:6.1%}",
        flush=True,
    )


def nearest(text: str, names: Iterable[str]) -> str:
    return process.extractOne(text, list(names), scorer=fuzz.WRatio, processor=fold)[0]


def by_state(data: Path) -> dict[str, list[str]]:
    states: dict[str, list[str]] = {}
    for row in read(data / "sellers/municipalities.csv"):
        states.setdefault(row["state"], []).append(row["name"])
    return states


def sellers(data: Path, folder: Path) -> None:
    rows, states = read(data / "sellers/sellers.csv"), by_state(data)
    prepare(folder, CITIES, rows[0], (row.values() for row in rows))
    shutil.copy(data / "sellers/municipalities.csv", folder / "pipelines")
    run(folder)
    found = query(
        folder,
        """SELECT DISTINCT r.seller_city, r.seller_state, j.seller_city,
        j.seller_city_source FROM raw_t AS r JOIN judged_t AS j USING (_row)""",
    )
    answers = {row["seller_city"]: row for row in read(data / "sellers/answers.csv")}
    for needed, title in (("yes", "resolvable"), ("no", "others, which may stay open")):
        ours, baseline = {}, {}
        for typed, state, city, _ in found:
            if typed in answers and answers[typed]["must_resolve"] == needed:
                truth = answers[typed]["municipality"]
                ours[typed] = ours.get(typed) or (city if city in states[state] else None, truth)
                baseline[typed] = nearest(typed, states[state]), truth
        print(f"sellers: {len(ours)} {title}")
        report("most alike", list(baseline.values()))
        report("dq", list(ours.values()))
    unanswered = [row[:3] for row in found if row[3] != "source" and row[0] not in answers]
    print(f"  changed, with no answer to compare: {unanswered}")


def unlisted(data: Path, _: Path) -> None:
    """Real names that the list lacks must stay, while misspellings of listed ones are mended."""
    states = by_state(data)
    names = sorted(states)
    for title, chosen in (("development", names[1::2]), ("held-out", names[::2])):
        towns = [(name, state) for state in chosen for name in states[state]]
        _leave_out(f"municipalities of the {title} states, within state", towns)
        _leave_out("the same, as one list", [(name, "") for name, _ in towns])
    _leave_out("ISO 639-3 languages", [(language.name, "") for language in pycountry.languages])


def _leave_out(title: str, entries: list[tuple[str, str]]) -> None:
    """Each tenth of the entries is left out in turn, and as many of the others are mistyped."""
    chance = random.Random(0)
    entries = chance.sample(entries, len(entries))
    real, misspelt = [], []
    for part in range(10):
        listed = [entry for at, entry in enumerate(entries) if at % 10 != part]
        reference = Reference(listed, {}, "state" if entries[0][1] else None)
        speller, left_out = Speller(reference), entries[part::10]
        slips = chance.sample([entry for entry in listed if entry[0][2:]], len(left_out))
        texts = [(name, group, None) for name, group in left_out]
        texts += [(mistyped(name, chance), group, name) for name, group in slips]
        for text, group, truth in texts:
            if reference.match(text, group) not in reference.allowed(group):
                match = speller.resolve(text, group)
                (misspelt if truth else real).append((match and match.value, truth))
    print(title)
    changed = sum(found is not None for found, _ in real)
    print(f"  of {len(real):,} real names that are not listed, {changed:,} are changed")
    report("misspellings", misspelt)


def imputation(data: Path, folder: Path) -> None:
    for table, target in (("restaurants", "city"), ("products", "manufacturer")):
        rows = [row for row in read(data / f"imputation/{table}.csv") if row[target]]
        random.Random(0).shuffle(rows)
        settings = f"{target}: {{fill: {{from: {[name for name in rows[0] if name != target]}}}}}"
        commonest, proposed, published = [], [], []
        for part in range(10):
            own = folder / f"{table}{part}"
            masked = [row | {target: ""} if at % 10 == part else row for at, row in enumerate(rows)]
            numbered = ([at, *row.values()] for at, row in enumerate(masked))
            prepare(own, settings, ["id", *rows[0]], numbered)
            run(own)
            [(usual, _)] = Counter(row[target] for row in masked if row[target]).most_common(1)
            answers = dict(query(own, "SELECT input_text, value FROM ai_fills"))
            final = dict(query(own, f"SELECT id::INT, {target} FROM judged_t"))
            for at in range(part, len(rows), 10):
                cells = ((name, cell.strip()) for name, cell in masked[at].items())
                text = "\n".join(f"{name}: {cell}" for name, cell in cells if cell)
                commonest.append((usual, rows[at][target]))
                proposed.append((answers[text], rows[at][target]))
                published.append((final[at], rows[at][target]))
        print(f"{table}: {len(rows)} cells of {target}, ten-fold")
        report("commonest value", commonest)
        report("dq, before the judge", proposed)
        report("dq, published", published)


def province_example(_: Path, folder: Path) -> None:
    names = provinces()
    for title, seeds in (("the example", [0]), ("ten other seeds", range(1, 11))):
        rows = []
        for seed in seeds:
            own = folder / str(seed)
            write_project(own, "provinces")
            write_customers(own / "pipelines/incoming/customers.csv", seed)
            run(own)
            rows += query(
                own,
                """SELECT province_typed, province_source, province, postal_code[:2]
                FROM judged_customers WHERE province_typed NOT NULL
                OR province_source IS DISTINCT FROM 'source'""",
            )
        outcomes = [
            (typed, None if source == "source" else value, names[code])
            for typed, source, value, code in rows
        ]
        misspelt = [row for row in outcomes if row[0] and row[0] not in NONSENSE]
        nonsense = [row for row in outcomes if row[0] in NONSENSE]
        print(f"provinces, {title}")
        report("most alike", [(nearest(t, names.values()), truth) for t, _, truth in misspelt])
        report("dq, misspelt rows", [row[1:] for row in misspelt])
        report("most alike, nonsense", [(nearest(t, names.values()), None) for t, *_ in nonsense])
        report("dq, nonsense", [(row[1], None) for row in nonsense])
        report("dq, blanks", [row[1:] for row in outcomes if not row[0]])


def spellings(data: Path, folder: Path) -> None:
    chance, states = random.Random(0), by_state(data)
    places = [(name, state) for state, names in states.items() for name in names]
    listed, wrong = {fold(name) for name, _ in places}, {}
    while len(wrong) < 5_000:
        name, state = chance.choice(places)
        if fold(typed := mistyped(name, chance)) not in listed:
            wrong[typed] = typed, state, name
    kinds = [*wrong.values(), *((name, state, name) for name, state in places)]
    header = ["seller_city", "seller_state", "truth"]
    for title, column in (("within state", CITIES), ("no within", CITIES.split(", within")[0])):
        own = folder / title
        column += "}\n    standardize: true" * (column != CITIES)
        prepare(own, column, header, (kinds[at % len(kinds)] for at in range(MILLION)))
        shutil.copy(data / "sellers/municipalities.csv", own / "pipelines")
        print(f"a million rows, 5,000 misspellings, {title}")
        print(f"  dq run {measure(DQ, 'run', '--project', own)}")
        found = """SELECT DISTINCT seller_city_typed, CASE WHEN seller_city_source = 'matched'
            THEN seller_city END, truth FROM judged_t WHERE seller_city_typed NOT NULL"""
        report("dq", [row[1:] for row in query(own, found) if row[0] in wrong])
    start = time.perf_counter()
    pairs = [(nearest(typed, states[state]), name) for typed, state, name in wrong.values()]
    print(f"  the 5,000 alone, most alike within state: {time.perf_counter() - start:.1f} s")
    report("most alike", pairs)


def blanks(_: Path, folder: Path) -> None:
    names = list(provinces().items())
    for size in (MILLION // 10, MILLION):
        own, rows = folder / str(size), (names[at % len(names)] for at in range(size + 5_000))
        made = (
            (f"{code}{at % 997:03}, parcel {at}", name if at >= size else "", name)
            for at, (code, name) in enumerate(rows)
        )
        prepare(own, "province: {fill: {from: note}}", ["note", "province", "truth"], made)
        cost = measure(DQ, "run", "--project", own)
        counts = "SELECT COUNT(*), COUNT_IF(province = truth) FROM judged_t WHERE province_model"
        [(filled, right)] = query(own, f"{counts} NOT NULL")
        print(
            f"{size:,} blanks with distinct texts: {cost}; {filled:,} filled ({filled / size:.2%}),"
            f" {right:,} right (precision {right / max(filled, 1):.2%})",
            flush=True,
        )


def main() -> None:
    # A child's peak memory starts from its parent's, so those that measure it come first.
    parts = {"blanks": blanks, "spellings": spellings, "sellers": sellers, "unlisted": unlisted}
    parts |= {"imputation": imputation, "provinces": province_example}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    for name in sys.argv[2:] or parts:
        with TemporaryDirectory(prefix="dq-benchmark-") as folder:
            parts[name](Path(sys.argv[1]).resolve(), Path(folder))


if __name__ == "__main__":
    main()
