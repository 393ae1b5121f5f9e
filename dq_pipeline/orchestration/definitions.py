"""Everything that Dagster loads for a project."""

import dagster as dg

from dq_pipeline.config.errors import ConfigError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.orchestration.alert_sensors import alert_sensor
from dq_pipeline.orchestration.assets import PipelineAssets
from dq_pipeline.orchestration.keys import job_name
from dq_pipeline.orchestration.metadata import code_block, owners_of
from dq_pipeline.orchestration.overlap import TARGET_TAG, abandoned_runs_sensor, run_tags
from dq_pipeline.orchestration.overview import OVERVIEW, overview_sensor
from dq_pipeline.orchestration.records import RECORDS
from dq_pipeline.orchestration.resources import RESOURCE_KEY, WarehouseResource, failure
from dq_pipeline.orchestration.triggers import cron_schedules, decisions_sensor, on_change_sensor
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import BrokenPipeline, Project
from dq_pipeline.project.schedule import ON_CHANGE


def broken_definitions(project: Project, broken: BrokenPipeline) -> dg.Definitions:
    job, error = job_name(broken.name), code_block(broken.error).value
    about = f"The pipeline file does not load. Correct it, and reload the code location.\n\n{error}"

    @dg.asset(
        key=[*filter(None, [broken.schema_name]), f"judged_{broken.name}"],
        description=about,
        group_name=broken.name,
        owners=owners_of(broken.owner),
    )
    def asset() -> None:
        raise failure(broken.error)

    @dg.sensor(
        name=f"{job}_is_broken",
        job_name=job,
        description="Starts one run for each mistake, so that the pipeline shows as failed.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor() -> dg.RunRequest | dg.SkipReason:
        if not broken.path.exists() or broken.path.stat().st_mtime != edited:
            return dg.SkipReason("The file has changed. Reload the code location.")
        return dg.RunRequest(run_key=fingerprint(broken.error, edited))

    edited = broken.path.stat().st_mtime if broken.path.exists() else None
    failing = dg.define_asset_job(
        job,
        [asset],
        description=about,
        executor_def=dg.in_process_executor,
        run_tags={TARGET_TAG: project.target_name},
    )
    return dg.Definitions(assets=[asset], jobs=[failing], sensors=[sensor])


Claims = dict[dg.AssetKey | dg.AssetCheckKey, Pipeline]


def project_definitions(project: Project) -> dg.Definitions:
    return define(project)[1]


def define(project: Project) -> tuple[Project, dg.Definitions]:
    """In the project that it returns, a pipeline that Dagster would refuse is broken too."""
    parts, claims = [], Claims()
    for pipeline in project.pipelines.values():
        try:
            parts.append(_pipeline_definitions(project, pipeline, claims))
        except ConfigError as error:
            return define(project.with_broken(pipeline, str(error)))
        except dg.DagsterError as error:
            problem = f"{pipeline.path}: Dagster refuses it: {error}"
            return define(project.with_broken(pipeline, problem))
    parts += [broken_definitions(project, broken) for broken in project.broken.values()]

    def read_again() -> Project:
        return define(project.read_again())[0]

    by_job = {job_name(name): pipeline for name, pipeline in project.pipelines.items()}
    shared = dg.Definitions(
        assets=[OVERVIEW, RECORDS],
        sensors=[
            abandoned_runs_sensor(project, by_job),
            alert_sensor(project, read_again),
            overview_sensor(read_again),
        ],
        resources={RESOURCE_KEY: WarehouseResource.of(project)},
    )
    return project, dg.Definitions.merge(*parts, shared)


def _pipeline_definitions(project: Project, pipeline: Pipeline, claims: Claims) -> dg.Definitions:
    assets, name = list(PipelineAssets(project, pipeline).definitions()), job_name(pipeline.name)
    executable = [asset for asset in assets if isinstance(asset, dg.AssetsDefinition)]
    keys = [key for definition in executable for key in definition.keys]
    checks = [key for definition in executable for key in definition.check_keys]
    wanted: list[dg.AssetKey | dg.AssetCheckKey] = [*keys, *checks]
    for key in wanted:
        if (other := claims.setdefault(key, pipeline)) is not pipeline:
            problem = (
                f"in Dagster, {key.to_user_string()} is already {other.name}'s. "
                "Change `schema` or `source.asset`."
            )
            raise YamlFile(pipeline.path).error(problem, "source", "asset")
    job = dg.define_asset_job(
        name,
        dg.AssetSelection.assets(*keys) | dg.AssetSelection.checks(*checks),
        description=pipeline.description,
        executor_def=dg.in_process_executor,
        run_tags=run_tags(project, pipeline.name),
    )
    sensors = []
    if ON_CHANGE in pipeline.schedule or (pipeline.source.files and not pipeline.schedule):
        sensors.append(on_change_sensor(project, pipeline, name))
    if pipeline.asks_people:
        sensors.append(decisions_sensor(project, pipeline, name))
    schedules = cron_schedules(project, pipeline, name)
    return dg.Definitions(assets=assets, jobs=[job], schedules=schedules, sensors=sensors)
