"""Verdicts as TruLens records, which its dashboard shows."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import SecretStr, ValidationInfo, field_validator

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.settings import Settings
from dq_pipeline.config.terminal import announce
from dq_pipeline.models.cache import VERDICTS, Verdict
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.spool import spool
from dq_pipeline.warehouse.sql import column, is_in, sql

_METRIC = "Judge score"
_PAGE = 500


class TruLens(Settings):
    database: SecretStr
    """A SQLAlchemy URL, such as `sqlite:///trulens.sqlite`, which is a file beside dq.yaml."""

    @field_validator("database")
    @classmethod
    def _is_a_url(cls, given: SecretStr, info: ValidationInfo) -> SecretStr:
        from sqlalchemy import exc, make_url

        try:
            url = make_url(given.get_secret_value())
            url.get_dialect()
        except (exc.ArgumentError, ValueError):
            raise ValueError("expected a database URL such as sqlite:///trulens.sqlite") from None
        if url.get_backend_name() == "sqlite":
            if url.database in (None, "", ":memory:"):
                raise ValueError("name a file, as in sqlite:///trulens.sqlite")
            folder = Path((info.context or {}).get("folder", Path.cwd()))
            url = url.set(database=str(folder / str(url.database)))
        return SecretStr(url.render_as_string(hide_password=False))

    def record(self, store: Store, but_of: Sequence[str] = ()) -> None:
        """Writes the verdicts that TruLens lacks, except those of the columns in `but_of`.

        A fault does not stop the run: the next one records them.
        """
        from sqlalchemy import make_url

        url = make_url(self.database.get_secret_value())
        place, new = fingerprint(str(url)), store.query(VERDICTS)
        new = new.where(is_in(column("column_name"), but_of).not_()) if but_of else new
        recorded_in, until = store.state.recall("trulens") or ("", "")
        if recorded_in == place:
            new = new.where(sql("judged_at > $until", until=datetime.fromisoformat(until)))
        if not (store.has(VERDICTS.name) and store.warehouse.count(new)):
            return
        with spool(VERDICTS.columns) as waiting:
            for batch in store.warehouse.batches(new):
                waiting.add(batch)
            store.warehouse.release_for_others()
            try:
                pages = ([Verdict(*row) for row in page] for page in waiting.batches(_PAGE))
                latest = _write(url, store.pipeline, pages)
            except Exception as error:  # TruLens, Alembic and each driver have their own.
                cause = _cause(error, url)
                announce(f"Warning: verdicts were not recorded in TruLens at {url}: {cause}")
                return
        store.state.remember(trulens=[place, latest.isoformat()])

    def erase(
        self, pipeline: str, is_erased: Callable[[str], bool], redact: Callable[[str], str]
    ) -> list[Path]:
        """Deletes the records of erased texts and redacts the rest. Returns any SQLite file."""
        from sqlalchemy import make_url

        url = make_url(self.database.get_secret_value())
        files = [Path(str(url.database))] if url.get_backend_name() == "sqlite" else []
        if not all(map(Path.exists, files)):
            return []
        try:
            _erase(_database(url), pipeline, is_erased, redact)
        except Exception as error:
            raise DqError(f"TruLens at {url} cannot be changed: {_cause(error, url)}") from None
        return files


def _cause(error: Exception, url: Any) -> str:
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    return cause.replace(url.password, "***") if url.password else cause


def _database(url: Any) -> Any:
    from sqlalchemy import NullPool, create_engine
    from trulens.core.database.connector import DefaultDBConnector

    with redirect_stdout(sys.stderr):
        return DefaultDBConnector(database_engine=create_engine(url, poolclass=NullPool)).db


def _erase(
    database: Any, pipeline: str, is_erased: Callable[[str], bool], redact: Callable[[str], str]
) -> None:
    from sqlalchemy import select
    from trulens.otel.semconv.trace import ResourceAttributes as Resource
    from trulens.otel.semconv.trace import SpanAttributes as Span

    event = database.orm.Event
    app_name = event.resource_attributes[Resource.APP_NAME].as_string()
    own = select(event).where(app_name.startswith(f"{pipeline}.", autoescape=True))
    quoting = Span.EVAL.EXPLANATION, f"{Span.CALL.KWARGS}.rival"
    with database.session.begin() as session:
        spans = session.scalars(own).all()
        erased = {
            attributes[Span.RECORD_ID]
            for attributes in (span.record_attributes for span in spans)
            for name in (Span.RECORD_ROOT.INPUT, Span.RECORD_ROOT.OUTPUT)
            if isinstance(text := attributes.get(name), str) and is_erased(text)
        }
        for span in spans:
            attributes = span.record_attributes
            if attributes.get(Span.RECORD_ID) in erased:
                session.delete(span)
            else:
                redacted = {
                    name: redact(attributes[name]) for name in quoting if name in attributes
                }
                span.record_attributes = attributes | redacted


def _write(url: Any, pipeline: str, pages: Iterator[Sequence[Verdict]]) -> datetime:
    """Writes the verdicts that are not there yet, and returns the time of the latest."""
    from sqlalchemy import select
    from trulens.core.schema.app import AppDefinition

    database = _database(url)
    event_id, latest = database.orm.Event.event_id, datetime.min
    apps: dict[tuple[str, str], Any] = {}
    for verdicts in pages:
        for name, judge in {(verdict.column_name, verdict.judge) for verdict in verdicts} - set(
            apps
        ):
            about = {"app_name": f"{pipeline}.{name}", "app_version": judge}
            apps[name, judge] = AppDefinition(**about, root_class=None, app={})
            database.insert_app(apps[name, judge])
        events = [
            e
            for verdict in verdicts
            for e in _events(apps[verdict.column_name, verdict.judge], verdict)
        ]
        with database.session.begin() as session:
            ids = [event.event_id for event in events]
            present = set(session.scalars(select(event_id).where(event_id.in_(ids))))
        database.insert_events([event for event in events if event.event_id not in present])
        latest = max(latest, *(verdict.judged_at for verdict in verdicts))
    return latest


def _events(app: Any, verdict: Verdict) -> Iterator[Any]:
    """The three spans of a record with one evaluation, in TruLens's OpenTelemetry terms."""
    from trulens.core.schema.event import Event, EventRecordType
    from trulens.otel.semconv.trace import ResourceAttributes as Resource
    from trulens.otel.semconv.trace import SpanAttributes as Span

    record_id = fingerprint(app.app_id, verdict.cache_key)
    root, evaluation, call = (fingerprint(record_id, part)[:16] for part in range(3))
    resource = {
        Resource.APP_ID: app.app_id,
        Resource.APP_NAME: app.app_name,
        Resource.APP_VERSION: app.app_version,
    }

    def span(own: str, parent: str, kind: Any, attributes: dict[str, Any]) -> Any:
        return Event(
            event_id=own,
            record={"name": kind.value, "parent_span_id": parent, "status": "STATUS_CODE_UNSET"},
            record_attributes={Span.RECORD_ID: record_id, Span.SPAN_TYPE: kind.value, **attributes},
            record_type=EventRecordType.SPAN,
            resource_attributes=resource,
            start_timestamp=verdict.judged_at,
            timestamp=verdict.judged_at,
            trace={"trace_id": record_id, "parent_id": parent, "span_id": own},
        )

    asked = {Span.RECORD_ROOT.INPUT: verdict.input_text, Span.RECORD_ROOT.OUTPUT: verdict.value}
    yield span(root, "", Span.SpanType.RECORD_ROOT, asked)
    metric = {Span.EVAL.METRIC_NAME: _METRIC, Span.EVAL.EVAL_ROOT_ID: evaluation}
    score = {
        Span.EVAL_ROOT.METRIC_NAME: _METRIC,
        Span.EVAL_ROOT.SCORE: verdict.score,
        Span.EVAL_ROOT.HIGHER_IS_BETTER: True,
        f"{Span.EVAL_ROOT.ARGS_SPAN_ID}.text": root,
    }
    yield span(evaluation, "", Span.SpanType.EVAL_ROOT, metric | score)
    arguments = {"text": verdict.input_text, "value": verdict.value, "rival": verdict.rival or ""}
    details = {f"{Span.CALL.KWARGS}.{name}": argument for name, argument in arguments.items()}
    reason = {Span.EVAL.SCORE: verdict.score, Span.EVAL.EXPLANATION: verdict.reason}
    yield span(call, evaluation, Span.SpanType.EVAL, metric | details | reason)
