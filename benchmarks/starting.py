"""What a command costs before it has any rows to work on.

    python benchmarks/starting.py

The project is that of `incremental.py`. Each contender is a process of its own. They take turns,
and the best of five counts.
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from incremental import PIPELINE, new_project, write_file
from load import DQ, measure

from dq_pipeline.project.project import Project

EMPTY_JOB = """
import sys
import dagster as dg

home, checks = sys.argv[1], int(sys.argv[2])

def asset(at):
    key = f"asset_{at}"
    specs = [dg.AssetCheckSpec(f"check_{n}", asset=key) for n in range(at, checks, 5)]

    @dg.asset(name=key, deps=[f"asset_{at - 1}"] if at else [], check_specs=specs)
    def empty():
        yield dg.Output(None)
        for spec in specs:
            yield dg.AssetCheckResult(check_name=spec.name, passed=True)

    return empty

quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
with dg.DagsterInstance.local_temp(home, {"telemetry": {"enabled": False}}) as instance:
    dg.materialize(list(map(asset, range(5))), quiet, instance)
"""
TWO_DAYS_LATER = """
from dq_pipeline.cli import main
from dq_pipeline.orchestration import resources

delete = resources.delete_old_runs
resources.delete_old_runs = lambda records, pipeline, now: delete(records, pipeline, now + 172_800)
main()
"""
HELD_DAYS = 20


def best_of_five(**commands: list[str | Path]) -> dict[str, float]:
    """Seconds of CPU."""
    rounds = [{name: measure(*own).cpu for name, own in commands.items()} for _ in range(5)]
    return {name: min(costs[name] for costs in rounds) for name in commands}


def commands(folder: Path) -> None:
    new_project(folder)
    write_file(folder, 0, 10_000)
    project = "--project", folder
    measure(DQ, "run", *project)
    checks = len(Project.load(folder).pipelines["orders"].all_checks)
    (home := folder / "empty").mkdir()
    costs = best_of_five(
        python=[sys.executable, "-c", "pass"],
        help=[DQ, "--help"],
        dagster=[sys.executable, "-c", "import dagster"],
        status=[DQ, "status", *project],
        validate=[DQ, "validate", *project],
        empty_job=[sys.executable, "-c", EMPTY_JOB, home, str(checks)],
        nothing_new=[DQ, "run", *project],
    )
    print(f"the job and the pipeline have 5 assets and {checks} checks")
    for name, baseline in (
        *(("help", "python"), ("status", "dagster")),
        *(("validate", "dagster"), ("nothing_new", "empty_job")),
    ):
        own, theirs = costs[name], costs[baseline]
        print(f"  {name:12}{own:5.2f} s, {baseline:10}{theirs:5.2f} s: {own / theirs:.2f} times")


def held_partitions(folder: Path) -> None:
    """Every other day is held, so no two held partitions can share a run."""
    start = datetime.now(UTC).date() - timedelta(days=2 * HELD_DAYS)
    dated = f"partitions: {{every: day, start: {start}, file_name: '%Y-%m-%d.csv'}}"
    new_project(folder, PIPELINE.replace("[not_null]", "[not_null: {block: true}]") + dated)
    for day in range(2 * HELD_DAYS + 1):
        date = start + timedelta(days=day)
        row = f"{day},Santos,1,{'' if day % 2 else date}"
        (folder / f"incoming/{date}.csv").write_text(f"id,city,amount,placed\n{row}\n")
    for name in ("first run", "again"):
        before = runs_in(folder)
        cost = measure(DQ, "run", "--project", folder, exits_with=1)
        runs = runs_in(folder) - before
        print(f"{HELD_DAYS} held partitions, {name}: {cost.cpu:.2f} s CPU, Dagster runs: {runs}")


def runs_in(folder: Path) -> int:
    return len(list(folder.glob(".dq/history/runs/*-*.db")))


def state_folder(folder: Path) -> None:
    for kept in ("90d", "1d"):
        new_project(project := folder / kept, f"{PIPELINE}keep_history: {kept}")
        write_file(project, 0, 10_000)
        sizes = []
        for _ in range(12):
            measure(sys.executable, "-c", TWO_DAYS_LATER, "run", "--project", project)
            sizes.append(sum(file.stat().st_size for file in project.glob(".dq/**/*")) / 1e6)
        print(f".dq/, kept for {kept}: {sizes[5]:.1f} MB after 6 runs, {sizes[11]:.1f} after 12")


def main() -> None:
    for trial in (commands, held_partitions, state_folder):
        with TemporaryDirectory(prefix="dq-benchmark-") as name:
            trial(Path(name))


if __name__ == "__main__":
    main()
