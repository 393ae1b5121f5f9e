"""Each stage's builder, given what it needs. Builders cache rows, so a hold calls for new ones."""

from functools import cache, partial

from dq_pipeline.checks.scope import Context
from dq_pipeline.clean.build import Cleaner
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.fill.stage import Filling
from dq_pipeline.models.cache import CachedModel
from dq_pipeline.placeholders.second_opinion import SecondOpinion
from dq_pipeline.placeholders.stage import Scanner, confirmed_values
from dq_pipeline.publish.edits import Edits
from dq_pipeline.publish.publisher import Publisher
from dq_pipeline.publish.record import JudgedBuild, JudgeThresholds
from dq_pipeline.review.sync import ReviewReader, ReviewSync
from dq_pipeline.run.checking import Checker
from dq_pipeline.run.holds import Admission
from dq_pipeline.run.session import Session
from dq_pipeline.sources.base import Bookmark
from dq_pipeline.state.store import Store


def cleaner_of(session: Session) -> Cleaner:
    store, pipeline = session.store, session.pipeline
    return Cleaner(
        store,
        session.source,
        pipeline,
        session.references,
        pipeline.may_be_missing,
        session.targets,
        session.lookups,
        placeholders=confirmed_values(store) if pipeline.scan else {},
        hides_key=pipeline.has_sensitive_key,
    )


def scanner_of(session: Session) -> Scanner:
    store, pipeline, chat = session.store, session.pipeline, session.project.target.chat_model
    opinion = SecondOpinion(CachedModel(chat, store), session.project.prompts) if chat else None
    return Scanner(store, pipeline, session.source, session.references, opinion, pipeline.sensitive)


def filling_of(session: Session) -> Filling:
    target, (of_models, of_rules) = session.project.target, session.targets
    return Filling(
        session.store,
        of_models,
        target.filler,
        target.judge,
        session.project.prompts,
        of_rules,
        lambda: cleaner_of(session).given_rows(),
    )


def publisher_of(session: Session) -> Publisher:
    pipeline = session.pipeline
    return Publisher(
        context_of_checks(session).with_source(session.source, pipeline),
        session.source,
        pipeline,
        session.targets.of_models,
        JudgeThresholds.of(session.project.target.judge),
        pipeline.quarantine_rules,
        edits_of(session),
        quotes_cells=session.is_plan and not session.project.reads_sensitive(pipeline),
        clean_checks=pipeline.checks_of_all_rows,
    )


def edits_of(session: Session) -> Edits:
    pipeline, last = session.pipeline, JudgedBuild.last(session.store)
    rules = {place: check for place, check in pipeline.written_checks() if check.quarantines}
    return Edits(pipeline.file, pipeline, session.references, rules, last)


def checker_of(session: Session) -> Checker:
    return Checker(
        session.pipeline,
        session.source,
        context_of_checks(session),
        session.slices,
        partial(publisher_of, session),
        cache(lambda: fingerprint(cleaner_of(session).lenient().rules)),
    )


def admission_of(session: Session) -> Admission:
    slices, cleaner = checker_of(session).slices, partial(cleaner_of, session)
    return Admission(session.pipeline, session.source, slices, cleaner, bookmark_of(session.store))


def review_of(session: Session) -> ReviewSync:
    cleaner, filling = partial(cleaner_of, session), partial(filling_of, session)
    kind = ReviewReader if session.is_plan else ReviewSync
    return kind(session.project, session.pipeline, session.store, cleaner, filling)


def context_of_checks(session: Session) -> Context:
    pipeline = session.pipeline
    return Context(
        session.store,
        session.now,
        dialect=pipeline.dialect,
        timezone=pipeline.timezone,
        window=pipeline.window,
        references=session.references,
        skips_old_rows=bool(pipeline.window or pipeline.partitions),
        sensitive=pipeline.sensitive_names,
        is_run=session.is_run,
    )


def bookmark_of(store: Store) -> Bookmark | None:
    """Where the source stood when the table was last published."""
    built = JudgedBuild.last(store)
    return built.bookmark if built else None
