"""A pipeline's assets. Each evaluates its own checks, in the same Dagster step."""

from collections.abc import Iterator, Sequence

import dagster as dg

from dq_pipeline.alerts.health import BLOCKED, STEP, Problem, Role, StepOutcome
from dq_pipeline.checks.base import Check
from dq_pipeline.config.terminal import announce
from dq_pipeline.orchestration.asset_checks import check_events, check_specs, evaluations_again
from dq_pipeline.orchestration.keys import Keys, source_checks_step
from dq_pipeline.orchestration.metadata import (
    Metadata,
    asset_metadata,
    code_version_of,
    cost_metadata,
    data_version_of,
    last_materialization,
    latest_results,
    owners_of,
)
from dq_pipeline.orchestration.partitions import partitions_of
from dq_pipeline.orchestration.resources import (
    RESOURCE_KEY,
    StepContext,
    collect,
    failure,
    session_of,
)
from dq_pipeline.orchestration.triggers import freshness_policy
from dq_pipeline.project.lineage import Place
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.project.project import Project
from dq_pipeline.run.results import BLOCKED_BY_A_CHECK, StageResult
from dq_pipeline.run.session import Session
from dq_pipeline.run.stages import RunStep, build, build_view, check, follow_up
from dq_pipeline.state.records import Stage

Event = (
    dg.MaterializeResult[None]
    | dg.AssetMaterialization
    | dg.AssetObservation
    | dg.AssetCheckResult
    | dg.AssetCheckEvaluation
)


class PipelineAssets:
    def __init__(self, project: Project, pipeline: Pipeline) -> None:
        self._project = project
        self._pipeline = pipeline
        self._keys = keys = Keys.of(project, pipeline)
        self._partitions = partitions_of(pipeline)
        self._partitioned = {keys.raw, keys.clean, keys.results, keys.fills, keys.published}
        self._last = keys.last(pipeline)
        self._is_loaded = bool(pipeline.source.files or pipeline.partitions)
        after_source = keys.clean if pipeline.publishes else keys.results
        self._first_built = keys.raw if self._is_loaded else after_source

    def definitions(self) -> Iterator[dg.AssetsDefinition | dg.AssetSpec]:
        pipeline, keys = self._pipeline, self._keys
        upstream = [keys.upstream] if keys.upstream else []
        if pipeline.source.files:
            text = "Every row of every file, as text, with its file and line. Only appended to."
            yield self._asset(keys.raw, upstream, text, "raw")
        elif pipeline.partitions:
            text = "Each partition of the source, which is only read."
            yield self._asset(keys.raw, upstream, text, "raw")
        else:
            if pipeline.source.query:
                read = [*upstream, *self._tables_read(Place("raw"))]
                yield self._spec(keys.raw, read, "The source query, which is only read.")
            elif pipeline.source.tables:
                text = f"The tables {pipeline.source.tables}, which are only read."
                yield self._spec(keys.raw, upstream, text)
            elif not keys.upstream:
                text = f"The source table {pipeline.source.table}, which is only read."
                yield self._spec(keys.raw, self._tables_read(Place("raw")), text)
            yield self._source_checks()
        # A source that is only read has no step, and Dagster orders no steps through it.
        source = [keys.raw, *(() if self._is_loaded else self._tables_read(Place("raw")))]
        if pipeline.publishes:
            text = "Typed, folded and corrected. It never holds a model's value."
            yield self._asset(keys.clean, source, text, "clean")
        checked = [keys.clean] if pipeline.publishes else source
        yield self._asset(keys.results, checked, "The history of every check.", "results")
        if pipeline.scan:
            text = "Values that seem to stand for no value. Only confirmed ones change data."
            yield self._asset(keys.placeholders, [keys.clean], text, "scan")
        if pipeline.open_columns:
            text = (
                "What the models proposed for each open cell, with the judge's score and verdict."
            )
            yield self._asset(keys.fills, [keys.results], text, "fills")
        if pipeline.publishes:
            text = "The published table. Each changed cell says what changed it."
            last = keys.fills if pipeline.open_columns else keys.results
            yield self._asset(keys.published, [last], pipeline.description or text, "judged")
        earlier: dict[str, dg.AssetKey] = {}
        for name, view in pipeline.views.items():
            key = keys.of_place(place := Place("judged", name))
            read = [earlier[table] for table in view.tables(pipeline.dialect) if table in earlier]
            read += self._tables_read(place)
            text = view.description or "A view of the published table."
            yield self._asset(key, [keys.published, *read], text, place)
            earlier[name.lower()] = key

    def _tables_read(self, reader: Place) -> list[dg.AssetKey]:
        """The assets of other pipelines that a stage or view reads."""
        edges = self._project.lineage.edges[self._pipeline.name]
        tables = (edge.table for edge in edges if edge.reader == reader)
        return [Keys.of(self._project, table.pipeline).of_place(table.place) for table in tables]

    def _spec(
        self, key: dg.AssetKey, deps: Sequence[dg.AssetKey], description: str
    ) -> dg.AssetSpec:
        partitions = self._partitions if key in self._partitioned else None

        def dependency(dep: dg.AssetKey) -> dg.AssetDep:
            # Another pipeline's table is read whole, whatever its partitions.
            mapping = dg.AllPartitionMapping() if partitions and dep not in self._keys else None
            return dg.AssetDep(dep, partition_mapping=mapping)

        return dg.AssetSpec(
            key,
            deps=list(map(dependency, dict.fromkeys(deps))),
            description=description,
            group_name=self._pipeline.name,
            kinds={self._project.target.warehouse.type},
            owners=owners_of(self._pipeline.owner),
            partitions_def=partitions,
            skippable=True,
            freshness_policy=freshness_policy(self._pipeline) if key == self._last else None,
        )

    def _asset(
        self, key: dg.AssetKey, deps: Sequence[dg.AssetKey], description: str, step: RunStep | Place
    ) -> dg.AssetsDefinition:
        """`step` is a stage, or the place of a view."""
        stage = None if isinstance(step, Place) or step == "results" else step
        spec = self._spec(
            key, [*deps, *(self._tables_read(Place(stage)) if stage else ())], description
        )
        version = code_version_of(self._project, self._pipeline, stage)

        @dg.multi_asset(
            name=key.to_python_identifier(),
            specs=[spec.replace_attributes(code_version=version)],
            check_specs=check_specs(self._pipeline, key, stage) if stage else [],
            can_subset=True,
            backfill_policy=self._backfill_policy if spec.partitions_def else None,
            required_resource_keys={RESOURCE_KEY},
        )
        def asset(context: dg.AssetExecutionContext) -> Iterator[Event]:
            role: Role = "branch" if key in self._keys.branches(self._pipeline) else "chain"
            builds = key in context.selected_asset_keys
            outcome = StepOutcome(
                key.to_python_identifier(),
                "end" if key == self._last else role,
                builds,
                is_first=key == self._first_built,
            )
            checks = self._chosen(context, stage)
            if builds and key == self._first_built:
                yield from self._source_checks_if_left_out(context)
            with session_of(context, self._project, self._pipeline, outcome) as session:
                announce(key.to_user_string())
                if isinstance(step, Place):
                    result = build_view(session, step.view or "")
                elif stage and not builds:
                    result = check(session, stage, checks)
                else:
                    result = build(session, step, checks)
                outcome.results = [*result.results, *result.checked_again]
                metadata = asset_metadata(session, step, result) if result.is_built else None
                # Asking for the cost is a statement, so a step that read no data does not ask.
                scans = stage in ("raw", "clean", "judged") or result.is_new
                cost = cost_metadata(session) if scans else {}
                if metadata is not None:
                    yield from _materializations(
                        key, result, metadata | cost, data_version_of(session, stage)
                    )
                is_last_to_check = stage in ("scan", "judged") or not builds
                yield from self._shown(
                    context, session, key, result, outcome, cost, is_last_to_check
                )
                if not isinstance(step, Place):
                    follow_up(session, step, result)
            if result.error:
                raise failure(result.error)

        return asset

    @property
    def _backfill_policy(self) -> dg.BackfillPolicy:
        """Dagster shows all partitions of a failed run as failed, and a blocked one fails it."""
        may_block = any(listed.block for listed in self._pipeline.checks_of("partition"))
        return dg.BackfillPolicy.multi_run(1) if may_block else dg.BackfillPolicy.single_run()

    def _chosen(self, context: StepContext, stage: Stage | None) -> list[Check]:
        names = {key.name for key in context.selected_asset_check_keys}
        checks = self._pipeline.checks_by_stage[stage] if stage else []
        return [listed for listed in checks if listed.name in names]

    def _shown(
        self,
        context: StepContext,
        session: Session,
        key: dg.AssetKey,
        result: StageResult,
        outcome: StepOutcome,
        cost: Metadata,
        is_last_to_check: bool,
        *,
        of_step: bool = True,
    ) -> Iterator[Event]:
        """Show a stage's checks in Dagster, and pass its result on to alerts and to the command."""
        chosen = {check_key.name for check_key in context.selected_asset_check_keys}
        chosen = chosen if of_step else {found.check for found in result.results}
        collect(result)
        outcome.tokens = result.counts.get("tokens", 0)
        outcome.held = None if result.holds is None else list(map(str, result.holds))
        outcome.bytes_scanned = cost.get("bytes_scanned", 0)
        yield from check_events(context.instance, key, result, chosen, cost, of_step=of_step)
        yield from evaluations_again(context.instance, self._keys, result)
        outcome.is_premature = bool(result.refusals and not result.results)
        selection = context.run.asset_selection
        # Asking for the last asset too soon says nothing of the pipeline.
        if not (outcome.is_premature and selection and self._keys.clean not in selection):
            outcome.failure = _problem(outcome.step, result)
        outcome.finished = not (result.is_blocked or result.refusals)
        # `quality_results` runs before the later checks, and not at all after a blocking failure.
        if result.results and (is_last_to_check or result.is_blocked):
            yield self._with_new_results(context.instance, session)

    def _with_new_results(self, instance: dg.DagsterInstance, session: Session) -> Event:
        """Materialize again, as an asset's page shows no observation. Old tags keep it fresh."""
        key, metadata = self._keys.results, latest_results(session)
        last = last_materialization(instance, key)
        if self._partitions and not (last and last.partition):  # A backfill refuses any other.
            return dg.AssetObservation(key, metadata=metadata)
        partition = last.partition if last and self._partitions else None
        tags = last.tags if last else None
        return dg.AssetMaterialization(key, metadata=metadata, tags=tags, partition=partition)

    def _source_checks_if_left_out(self, context: StepContext) -> Iterator[Event]:
        """Dagster leaves the checks of an external asset out of a job over all assets."""
        step, key = source_checks_step(self._pipeline), self._keys.raw
        if self._is_loaded or context.job_def.has_node_named(step):
            return
        outcome = StepOutcome(step, "chain", builds=True)
        with session_of(context, self._project, self._pipeline, outcome) as session:
            result = build(session, "raw")
            outcome.results, cost = result.results, cost_metadata(session)
            yield from self._shown(
                context, session, key, result, outcome, cost, False, of_step=False
            )
        if result.is_blocked:
            raise failure(BLOCKED_BY_A_CHECK)

    def _source_checks(self) -> dg.AssetsDefinition:
        key = self._keys.raw
        read = [table for table in dict.fromkeys(self._tables_read(Place("raw"))) if table != key]

        @dg.multi_asset_check(
            name=source_checks_step(self._pipeline),
            specs=check_specs(self._pipeline, key, "raw", read),
            can_subset=True,
            required_resource_keys={RESOURCE_KEY},
        )
        def checks(context: dg.AssetCheckExecutionContext) -> Iterator[Event]:
            chosen = self._chosen(context, "raw")
            is_whole = len(chosen) == len(self._pipeline.checks_by_stage["raw"])
            outcome = StepOutcome(source_checks_step(self._pipeline), "chain", builds=is_whole)
            with session_of(context, self._project, self._pipeline, outcome) as session:
                result, run = build(session, "raw", chosen), context.run
                is_alone = bool(run.asset_check_selection and not run.asset_selection)
                cost, is_last = cost_metadata(session), is_alone or not is_whole
                yield from self._shown(context, session, key, result, outcome, cost, is_last)

        return checks


def _materializations(
    key: dg.AssetKey, result: StageResult, metadata: Metadata, version: dg.DataVersion | None
) -> Iterator[Event]:
    """A `MaterializeResult` covers all partitions, so if one is blocked, name the others."""
    if not result.blocked_partitions:
        yield dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=version)
        return
    blocked = set(map(result.shown_under, result.blocked_partitions))
    passed = [partition for partition in result.partitions if partition not in blocked]
    for partition in passed:
        yield dg.AssetMaterialization(key, metadata=metadata, partition=partition)
    if not passed:
        yield dg.AssetObservation(key, metadata=metadata)


def _problem(step: str, result: StageResult) -> Problem | None:
    if refusals := result.refusals:
        return Problem(
            subject=STEP + step,
            summary=" ".join(["publishing was refused.", *(f"{r.reason}." for r in refusals)]),
            detail=" ".join(["publishing was refused.", *map(str, refusals)]),
        )
    if result.is_blocked:
        return Problem(subject=STEP + step, summary=BLOCKED, ends_on_publish=True)
    return None
