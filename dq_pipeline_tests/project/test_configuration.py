import pytest

from dq_pipeline.config.errors import ConfigError
from dq_pipeline.project.project import Project


@pytest.mark.parametrize(
    ("settings", "line", "problem"),
    [
        ("colums: {}", 3, "unknown key 'colums'. Did you mean 'columns'?"),
        ("columns:\n  a:\n    checks:\n      - not_nul", 6, "Did you mean 'not_null'?"),
        (
            "columns:\n  a:\n    checks:\n      - unique:\n          wran: 3",
            7,
            "Did you mean 'warn'?",
        ),
        ("columns:\n  a: {type: int}", 4, "'integer'"),
        ("columns:\n  a: {checks: [unique, unique]}", 4, "two checks are called 'a_unique'"),
        ("columns:\n  a: {checks: [accepted_values]}", 4, "give `values`"),
        ("columns:\n  a: {checks: [not_null: {ignore_null: true}]}", 4, "could never fail"),
        ("columns:\n  a: {values: [x], aliases: {y: z}}", 4, "'z' is not in `values`"),
        ("columns:\n  a: {values: {fiel: x.csv}}", 4, "Did you mean 'file'?"),
        ("columns:\n  a: {}\n  a: {}", 5, "given twice"),
        ("checks: [not_null]", 3, "belongs in a column's `checks`"),
        ("checks: [row_count: {fail: {above: 1, below: 5}}]", 3, "Swap them"),
        ("checks: [row_count: {where: 'a > '}]", 3, "not valid SQL"),
        ("checks: [row_count: {where: '1; DROP TABLE t'}]", 3, "exactly one"),
        (
            "columns:\n  a: {values: [x], fill: {from: c}}\n"
            "  b: {values: {file: b.csv, within: {a: a}}, fill: {from: c}}",
            5,
            "could contradict",
        ),
        ("corrections: fixes.csv", 3, "need the pipeline's `key`"),
        ("timezone: Europe/Pari", 3, "Europe/Paris"),
        ("key: [a\nowner: b", 4, "not YAML"),
    ],
)
def test_a_mistake_names_its_file_line_and_cause(bench, settings, line, problem):
    bench.pipeline(settings)
    result = bench.dq("run")
    assert result.exit_code == 2
    assert f"t.yaml:{line}: " in result.stderr
    assert problem in result.stderr


def test_list_values_are_read_as_typed(bench):
    bench.pipeline("columns: {a: {values: [yes, NO, 0123, 1.10, null, 2025-01-01]}}")
    values = bench.project.pipelines["t"].columns["a"].values
    assert values == ["yes", "NO", "0123", "1.10", "null", "2025-01-01"]


def test_the_environment_is_read_for_the_chosen_target_only(bench, monkeypatch):
    bench.pipeline()
    (bench.folder / "dq.yaml").write_text(
        "targets:\n"
        "  a: {warehouse: {type: duckdb, path: '${HERE}.duckdb'}}\n"
        "  b: {warehouse: {type: duckdb, path: '${NOT_SET_ANYWHERE}'}}\n"
    )
    monkeypatch.setenv("HERE", "here")
    assert Project.load(bench.folder, "a").target.warehouse.path == bench.folder / "here.duckdb"
    with pytest.raises(ConfigError, match=r"dq.yaml:3: .*NOT_SET_ANYWHERE is not set"):
        Project.load(bench.folder, "b")


def test_a_model_cannot_judge_itself(bench):
    bench.pipeline()
    bench.target(filler={"type": "local", "model": "org/X"}, judge={"type": "local", "model": "x"})
    assert "cannot judge its own answers" in bench.dq("run").stderr


def test_two_pipelines_cannot_share_a_schema(bench):
    bench.pipeline()
    bench.write("u.yaml", "name: u\nsource: {files: x.csv}")
    assert "Add `schema: u`" in bench.dq("run").stderr


def test_a_file_that_expands_without_bound_is_refused(bench):
    levels = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
    bench.pipeline(f"k0: &k0 x\n{levels}")
    assert "more than 200,000 values" in bench.dq("run").stderr


@pytest.mark.parametrize(
    ("folder", "problem"),
    [("/", "would search the whole disk"), ("x" * 300, "File name too long")],
    ids=["root", "long"],
)
def test_a_pipelines_folder_that_cannot_be_searched_names_its_line(bench, folder, problem):
    (bench.folder / "dq.yaml").write_text(
        f"targets: {{a: {{warehouse: {{type: duckdb, path: w.duckdb}}}}}}\npipelines: {folder}"
    )
    with pytest.raises(ConfigError, match=f"dq.yaml:2: pipelines: .*{problem}"):
        Project.load(bench.folder)
