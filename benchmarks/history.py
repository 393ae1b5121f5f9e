"""`dq run` of the sensors example, before and after 1,000 recorded evaluations of its checks."""

from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from load import DQ, measure

from dq_pipeline.checks import history
from dq_pipeline.project.project import Project
from dq_pipeline.project.scaffold import write_project
from dq_pipeline.run.session import writing

EVALUATIONS = 1_000


def fastest(folder: Path) -> str:
    return str(min(measure(DQ, "run", "--project", folder) for _ in range(3)))


def main() -> None:
    with TemporaryDirectory(prefix="dq-benchmark-") as name:
        write_project(folder := Path(name), "sensors")
        print(f"first run        {measure(DQ, 'run', '--project', folder)}")
        print(f"short history    {fastest(folder)}")
        project, rows = Project.load(folder), 0
        for pipeline in project.pipelines.values():
            with writing(project, pipeline) as session:
                latest = history.latest(session.store)
                times = (session.now - timedelta(hours=n + 1) for n in range(EVALUATIONS))
                earlier = [one._replace(evaluated_at=at) for at in times for one in latest]
                session.store.append(history.HISTORY, earlier)
                rows += session.store.warehouse.count(session.store.table(history.HISTORY.name))
        print(f"{rows:,} results   {fastest(folder)}")


if __name__ == "__main__":
    main()
