"""Right, wrong and open on hard delivery notes: the default models beside a baseline.

Each file has the columns `delivery_note` and `city`, which is empty where none can be told.
"""

import argparse
import csv
from pathlib import Path
from tempfile import TemporaryDirectory

from dq_pipeline.fill.cascade import FillCascade, Input
from dq_pipeline.project.project import Project
from dq_pipeline.project.scaffold import write_project
from dq_pipeline.run.builders import filling_of
from dq_pipeline.run.session import writing


def report(method: str, found: list[str | None], truth: list[str]) -> None:
    right = sum(value == city for value, city in zip(found, truth, strict=True))
    left_open = found.count(None)
    print(f"  {method:28}{right:3} right{len(truth) - right - left_open:3} wrong{left_open:3} open")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    files = parser.parse_args().files
    with TemporaryDirectory() as folder:
        write_project(Path(folder), "orders")
        project = Project.load(folder, "local")
        with writing(project, project.pipelines["orders"]) as session:
            [target] = session.targets.of_models
            task = filling_of(session).task(target)
            cascade = FillCascade(session.store, project.target.filler, project.target.judge)
            for file in files:
                with file.open(encoding="utf-8", newline="") as text:
                    rows = list(csv.DictReader(text))
                notes, truth = [row["delivery_note"] for row in rows], [row["city"] for row in rows]
                settled = cascade.settle(
                    task, target.reference, [Input(note, "", 1) for note in notes]
                )
                named = map(task.mentions(target.reference.values).named_in, notes)
                print(f"{file.name}: {len(notes)} notes, {sum(map(bool, truth))} answerable")
                report("first value named, no judge", [next(iter(n), None) for n in named], truth)
                report("filler, no judge", [tried[-1].value for tried in settled], truth)
                accepted = [p.value if p.verdict == "accepted" else None for *_, p in settled]
                report("filler and judge", accepted, truth)


if __name__ == "__main__":
    main()
