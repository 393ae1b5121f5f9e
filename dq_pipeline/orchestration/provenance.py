"""What Dagster can use to show what is stale, who owns it and where a column comes from."""

import re
from collections.abc import Iterator

import dagster as dg

from dq_pipeline.clean.record import CleanBuild
from dq_pipeline.clean.settings import RepairRules
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name
from dq_pipeline.orchestration.keys import Keys
from dq_pipeline.project.lineage import own_tables
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.publish.record import JudgedBuild
from dq_pipeline.repair.placeholders.stage import ScanBuild
from dq_pipeline.repair.record import FillsBuild
from dq_pipeline.run.session import Session
from dq_pipeline.state.records import Build, Stage, code_version

_RECORDS: dict[Stage, type[Build]] = {
    "clean": CleanBuild,
    "scan": ScanBuild,
    "fills": FillsBuild,
    "judged": JudgedBuild,
}
_ONLY_DESCRIBES = {"description", "owner", "schedule", "keep_history"}
_PROVENANCE = re.compile(r"(.+)_(source|model|prompt_hash|judge_score|typed)")


def owners_of(written: str | None) -> list[str]:
    """Dagster takes an e-mail address, or else a team's name."""
    owner = (written or "").strip()
    if address := re.search(r"[\w.%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}\b", owner, re.ASCII):
        return [address[0]]
    team = owner.removeprefix("team:").strip()
    return [f"team:{team}"] if team else []


def code_version_of(project: Project, pipeline: Pipeline, stage: Stage | None) -> str:
    """Return a version that changes with dq and with the asset's settings and checks."""
    checks = pipeline.checks_by_stage[stage] if stage else []
    if stage == "judged":
        checks = [*checks, *(check for check in pipeline.all_checks if check.quarantines)]
    if stage == "raw":
        settings = pipeline.model_dump(include={"source", "partitions", "timezone"})
    else:
        columns = {"__all__": {"checks", "description"}}
        settings = pipeline.model_dump(
            exclude=dict.fromkeys([*_ONLY_DESCRIBES, "checks"], True) | {"columns": columns},
            warnings=False,
        )
    target = project.target
    used = (*target.filler, *target.judge) if stage == "fills" else ()
    models = [part for one in used for part in (one.label, *one.plugin_method())]
    return fingerprint(code_version(), settings, models, [one.signature() for one in checks])[:16]


def data_version_of(session: Session, stage: Stage | None) -> dg.DataVersion | None:
    """Return a version that stays the same over runs that leave the table as it is."""
    if stage == "raw" and (source := session.source).deliveries.events:
        held = list(source.deliveries.held())
        return dg.DataVersion(fingerprint(source.edition, source.version, held)[:16])
    if stage in _RECORDS and (built := _RECORDS[stage].last(session.store)):
        return dg.DataVersion(fingerprint(built.lineage, built.version)[:16])
    return None


def clean_lineage(session: Session, built: CleanBuild) -> dg.TableColumnLineage:
    project, pipeline, raw = session.project, session.pipeline, session.source.raw().rows.columns
    key, tables = Keys.of(project, pipeline).raw, own_tables(project.pipelines)

    def read_for(name: str) -> Iterator[dg.TableColumnDep]:
        for column, rules in _repaired_from(pipeline, name).items():
            headers = (find_name(one, raw) for one in (column, *rules.also_named))
            yield from (dg.TableColumnDep(key, header) for header in headers if header)
            for lookup in rules.lookups:
                table = tables.get((lookup.table or "").lower())
                if table and table.pipeline is not pipeline:
                    asset = Keys.of(project, table.pipeline).of_place(table.place)
                    yield dg.TableColumnDep(asset, lookup.column or column)

    return _lineage(
        {name: [*read_for(name)] or [*read_for(_base_column(name))] for name in built.columns}
    )


def _repaired_from(pipeline: Pipeline, name: str) -> dict[str, RepairRules]:
    """Return the column and every column that cleaning reads for it, directly or not."""
    columns, waiting = dict[str, RepairRules](), [name]
    while waiting:
        written = waiting.pop()
        column = find_name(written, pipeline.columns) or written
        if column not in columns:
            rules = columns[column] = pipeline.columns.get(column) or RepairRules()
            read = [one for _, one in rules.names_read(pipeline.dialect)]
            for later in _read_to_publish(rules):
                read.remove(later)
            waiting += read
    return columns


def _read_to_publish(rules: RepairRules | None) -> list[str]:
    """Return the columns that models and defaults read, which they do after cleaning."""
    return [*rules.fill.sources, *rules.fill.by] if rules and rules.fill else []


def published_lineage(session: Session, built: JudgedBuild) -> dg.TableColumnLineage:
    keys = Keys.of(session.project, session.pipeline)
    clean, deps = CleanBuild.required(session.store).columns, {}
    for name in built.columns:
        read = [name if name in clean else _base_column(name)]
        read += _read_to_publish(session.pipeline.columns.get(name))
        deps[name] = [
            dg.TableColumnDep(keys.clean, found) for one in read if (found := find_name(one, clean))
        ]
        if name in session.pipeline.repaired_columns:
            deps[name].append(dg.TableColumnDep(keys.fills, "value"))
    return _lineage(deps)


def _base_column(name: str) -> str:
    """Return `city` for a provenance column such as `city_source`, and else the name itself."""
    match = _PROVENANCE.fullmatch(name)
    return match[1] if match else name


def _lineage(deps: dict[str, list[dg.TableColumnDep]]) -> dg.TableColumnLineage:
    return dg.TableColumnLineage(
        {name: list(dict.fromkeys(read)) for name, read in deps.items() if read}
    )
