"""`dq accept` for partitions, which may have failed with no rows to hold, as a missing day does."""

import time
from collections.abc import Sequence

from dq_pipeline.orchestration.records import EventLogRecords
from dq_pipeline.orchestration.run import open_instance
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.accept import release
from dq_pipeline.run.session import reading
from dq_pipeline.run.stages import held_partitions


def accept_partitions(project: Project, pipeline: Pipeline, names: Sequence[str]) -> list[str]:
    """Release the held partitions, whose next run ends their problems; end the others' now."""
    with reading(project, pipeline) as session:
        held = held_partitions(session)
    with open_instance(project) as instance:
        records = EventLogRecords(instance, project)
        problems = records.health(pipeline.name, time.time()).problems.values()
        unheld = {p.partition for p in problems if p.partition in names} - held.keys()
        others = [name for name in names if name not in unheld]
        released = release(project, pipeline, others) if others else []
        with records.changing(pipeline.name, time.time()) as health:
            ended = [p for p in health.problems.values() if p.partition in unheld]
            health.forget(ended)
    return [*released, *(f"{p.subject}: {p.finding}" for p in ended)]
