from random import Random

from ruamel.yaml import YAML


def suggested(bench):
    said = bench.dq("suggest", bench.folder / "pipelines/in")
    text = said.stdout
    assert text, said.stderr
    bench.write("t.yaml", text)
    return YAML(typ="safe").load(text)


def test_dated_files_whose_header_and_times_changed_are_one_partitioned_feed(bench):
    for day in range(10, 16):
        is_old = day < 13
        header = "Province/State,Last Update,Cases" if is_old else "Province_State,Updated,Cases"
        time = f"3/{day + 3}/2026 9:30" if is_old else f"2026-03-{day}T09:30:00"
        rows = "".join(f"land{n},{time},{day * day * n}\n" for n in range(12))
        bench.write(f"in/03-{day}-2026.csv", f"{header}\n{rows}".replace("Updated", "Last_Updated"))
    found = suggested(bench)
    assert (found["partitions"]["every"], found["partitions"]["file_name"]) == (
        "day",
        "%m-%d-%Y.csv",
    )
    time, cases = found["columns"]["Last_Updated"], found["columns"]["Cases"]
    assert time["also_named"] == ["Last Update"]
    assert sorted(time["format"]) == ["%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %H:%M"]
    assert cases["checks"] == ["not_null", {"range": {"min": 0}}]
    report = bench.run(partition="2026-03-10..2026-03-15")
    assert report.facts["published"] == 72 and all(result.passed for result in report.checks)


def test_a_hand_typed_category_gets_values_aliases_and_standardize(bench):
    trades = ["Human Resources", "Retail", "Education"] * 100 + ["HR"] * 9
    trades += ["retail ", "Educaton", "RETAIL", "Zoo", "Mint"]
    lands = ["United States", "USA", "Canada", "U.K.", "Deutschland"]
    chance = Random(0)
    rows = (f"{trade},{chance.choice(lands)}\n" for trade in chance.sample(trades, len(trades)))
    bench.write("in/a.csv", "trade,land\n" + "".join(rows))
    trade, land = suggested(bench)["columns"].values()
    assert trade["values"] == ["Education", "Human Resources", "Retail"]
    assert (trade["aliases"], trade["standardize"]) == ({"HR": "Human Resources"}, True)
    assert land["values"] == {"list": "countries"}
    assert bench.run().facts["in_review"] == 2
