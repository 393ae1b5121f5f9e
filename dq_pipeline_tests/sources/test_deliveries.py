import random
import sys

import fsspec
import pytest

from dq_pipeline.run.session import writing
from dq_pipeline.run.stages import build
from dq_pipeline.sources import loader
from dq_pipeline_tests.workbench import finding

pytestmark = pytest.mark.slow


def ids(*numbers):
    return "id\n" + "".join(f"{number}\n" for number in numbers)


def current(bench):
    """Load and clean, and give the ids that count."""
    project = bench.project
    with writing(project, project.pipelines["t"]) as session:
        build(session, "raw")
        build(session, "clean")
    return sorted(int(id) for (id,) in bench.sql("SELECT id FROM t"))


@pytest.mark.parametrize(
    ("mode", "replaced", "restored"),
    [("replace", [1, 3], [1, 2]), ("append", [1, 2, 3], [1, 2, 3]), ("snapshot", [3], [2])],
)
def test_the_mode_decides_what_supersedes_what(bench, mode, replaced, restored):
    bench.pipeline("", ids(1), f'{{files: "in/*", mode: {mode}}}')
    bench.write("in/b.csv", ids(2))
    current(bench)
    bench.write("in/b.csv", ids(3))
    assert current(bench) == replaced
    bench.write("in/b.csv", ids(2))
    assert current(bench) == restored
    (bench.folder / "pipelines/in/b.csv").unlink()
    assert current(bench) == restored
    assert bench.sql("SELECT COUNT(*) FROM raw_t") == [(3,)]


def test_a_copy_is_skipped_and_a_rename_is_followed(bench):
    bench.pipeline("", ids(1))
    copy = bench.write("in/a copy.csv", ids(1))
    assert "in/a copy.csv: same content as in/a.csv" in bench.run().notes["skipped_files"]
    bench.write("in/a.csv", ids(2))
    assert current(bench) == [1, 2]
    (copy.parent / "a.csv").rename(copy.parent / "b.csv")
    assert current(bench) == [1, 2]
    bench.write("in/b.csv", ids(3))
    assert current(bench) == [1, 3]


def test_a_shrunken_replacement_blocks_until_accepted_or_unloaded(bench):
    bench.pipeline("", ids(1, 2, 3, 4, 5))
    bench.run()
    bench.write("in/a.csv", ids(6, 7))
    assert "2 rows, under half of the 5" in finding(bench.attempt(), "delivery_size")[1]
    assert bench.dq("unload", "t", "a.csv").exit_code == 0
    assert bench.run().facts["published"] == 5
    bench.dq("unload", "t", "in/a.csv", "--undo")
    assert bench.attempt().errors
    assert "Accepted: in/a.csv has 2 rows" in bench.dq("accept", "t").stdout
    assert bench.run().as_json()["superseded"] == 5


def test_an_unreadable_file_is_named_and_the_others_load(bench):
    bench.pipeline("", "id,note\n1,a\n2,b,c\n3,d\n")
    bench.write("in/b.csv", "id,note\n9,café\n".encode("cp1252"))
    report = bench.run()
    status, message = finding(report, "files_readable")
    assert (status, "in/b.csv" in message, "encoding" in message) == ("fail", True, True)
    held = bench.sql("SELECT _file, _line, _unparsed, _reasons FROM quarantine")
    assert held == [("in/a.csv", 3, "2,b,c", '["unparsed_line"]')]
    assert (report.facts["loaded"], report.facts["published"]) == (3, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of open writers")
def test_a_file_is_left_alone_until_its_writer_closes_it(bench):
    bench.pipeline("", ids(1))
    with (bench.folder / "pipelines/in/b.csv").open("w") as writer:
        writer.write(ids(2))
        writer.flush()
        assert current(bench) == [1]
        writer.write("3\n")
    assert current(bench) == [1, 2, 3]


def test_a_file_that_grows_while_it_is_read_loads_nothing(bench, monkeypatch):
    bench.pipeline("", ids(1))
    current(bench)
    bench.write("in/b.csv", ids(2))
    hashed = loader.content_hash

    def hash_then_grow(path):
        found = hashed(path)
        path.write_text(ids(2, 3))
        return found

    monkeypatch.setattr(loader, "content_hash", hash_then_grow)
    assert current(bench) == [1]
    assert bench.sql("SELECT COUNT(*) FROM raw_t") == [(1,)]


def test_files_behind_a_url_load_and_are_not_opened_again(bench, monkeypatch):
    folder = f"memory://{bench.folder.name}"
    fsspec.filesystem("memory").pipe(f"{folder}/a.csv", ids(1, 2).encode())
    bench.pipeline("", source=f'{{files: "{folder}/*.csv"}}')
    assert current(bench) == [1, 2]
    monkeypatch.delattr(loader, "content_hash")
    assert current(bench) == [1, 2]


def test_doubtful_corrections_are_reported_with_their_lines(bench):
    rules = "key: id\ncorrections: fixes.csv\ncolumns: {colour: {values: [red, blue]}}"
    bench.pipeline(rules, "id,colour\n1,red\n2,red\n")
    fixes = "id,colour,reason\n1,blue,phoned\n2,pink,phoned\n7,red,phoned\n"
    bench.write("fixes.csv", fixes)
    assert "fixes.csv:2" not in finding(bench.run(), "corrections_apply")[1]
    bench.write("in/a.csv", "id,colour\n1,green\n2,red\n")
    changed, unlisted, orphan = finding(bench.run(), "corrections_apply")[1].splitlines()
    assert "fixes.csv:2: colour was 'red' in the source" in changed
    assert "fixes.csv:3: 'pink' is not an allowed value" in unlisted
    assert "fixes.csv:4: no row has the key 7" in orphan
    bench.write("fixes.csv", fixes.replace("blue,phoned", "blue,phoned again"))
    assert "fixes.csv:2" not in finding(bench.run(), "corrections_apply")[1]


def test_copies_and_tables_return_to_normal_when_settings_are_removed(bench):
    bench.pipeline("dedupe: true\nviews: {v: SELECT * FROM this}", ids(1, 1))
    assert bench.run().facts["duplicates"] == 1
    assert "Dropped as a duplicate" in bench.dq("explain", "t", "in/a.csv:3").stdout
    bench.pipeline("")
    assert bench.run().facts["published"] == 2
    assert bench.sql("SELECT 1 FROM information_schema.tables WHERE table_name = 'v'") == []


@pytest.mark.parametrize("seed", range(8))
def test_every_row_ends_in_exactly_one_place(bench, seed):
    rng = random.Random(seed)
    rules = [
        "not_null: {",
        "unique: {",
        "non_zero: {",
        "range: {min: 1,",
        "holds: {condition: n > k,",
    ]
    checks = [
        f"{rule} quarantine: true, ignore_null: {'null' not in rule and rng.random() < 0.5}}}"
        for rule in rng.sample(rules, 2)
    ]
    dedupe = rng.choice(["false", "true", "{ignore: n}", "{latest: n}"])
    bench.pipeline(
        f"key: k\ndedupe: {dedupe}\nmax_quarantined: 100%\n"
        f"columns: {{k: {{type: integer}}, n: {{type: integer, checks: [{', '.join(checks)}]}}}}"
    )

    def deliver(name):
        cells = ["", "0", "1", "2", "3", "x"]
        lines = [f"{rng.choice(cells)},{rng.choice(cells)},{rng.choice('aA')}" for _ in range(30)]
        bench.write(name, "\n".join(["k,n,s", f"8,{rng.randint(9, 999)},z", *lines, "1,2,3,4", ""]))

    deliver("in/a.csv")
    current_raw = bench.run().facts["loaded"]
    deliver("in/a.csv")
    deliver("in/b.csv")
    facts = bench.run().facts
    places = [
        bench.sql(f"SELECT _row FROM {name}") for name in ("judged_t", "quarantine", "duplicates")
    ]
    newest = "SELECT load_id FROM loads WHERE position > 1"
    assert sorted(row for place in places for row in place) == sorted(
        bench.sql(f"SELECT _row FROM raw_t WHERE _load IN ({newest})")
    )
    assert (facts["loaded"], facts["superseded"]) == (96, current_raw)


def test_a_path_that_is_spelt_anew_is_the_same_file(bench):
    bench.pipeline("", "id\nold\n", source=f'{{files: "{bench.folder}/pipelines/in/a.csv"}}')
    bench.run()
    bench.pipeline("", "id\nnew\n", source='{files: [in/a.csv, "../pipelines/in/*"]}')
    bench.run()
    assert bench.sql("SELECT id FROM judged_t") == [("new",)]
    bench.pipeline(source='{files: "elsewhere/*"}')
    assert "No file matches" in bench.dq("run").stdout


def test_a_file_that_lacks_a_column_and_a_mistyped_optional_one_are_warned_of(bench):
    bench.pipeline("columns: {id: {}, weigth: {optional: true}}", "id,weight\n1,2\n")
    bench.write("in/b.csv", "weight\n3\n")
    status, message = finding(bench.run(), "columns_present")
    assert status == "warn"
    assert "in/b.csv has no column 'id'" in message
    assert "optional column 'weigth'. Is it 'weight'?" in message


def test_unloading_by_a_former_name_points_to_the_new_one(bench):
    bench.pipeline("", "id\n1\n")
    bench.run()
    (bench.folder / "pipelines/in/a.csv").rename(bench.folder / "pipelines/in/b.csv")
    bench.run()
    assert "was renamed to in/b.csv" in bench.dq("unload", "t", "a.csv").stderr
