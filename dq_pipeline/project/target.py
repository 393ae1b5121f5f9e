"""A target in `dq.yaml`: where a project runs, with which models, and who is alerted."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    SecretStr,
    field_validator,
    model_validator,
)

from dq_pipeline.config.settings import Duration, OneOrMore, Settings, mistake
from dq_pipeline.models.base import MODELS, ModelSettings
from dq_pipeline.models.builtin import BuiltinSettings
from dq_pipeline.models.trulens_log import TruLens
from dq_pipeline.warehouse.base import WAREHOUSES, WarehouseSettings

Severity = Literal["warn", "fail"]


class Destination(Settings):
    url: SecretStr | None = None
    """An Apprise URL. Without one, messages go to the log. dq keeps it out of logs, errors and
    Dagster's storage."""
    name: str = ""
    """Identifies it in logs and in its stored incidents. Set it before you reorder or remove
    destinations of one scheme. Default: the scheme, as in `slack` and `slack-2`."""
    severity: Severity = "warn"
    """`warn` sends warnings and failures, and `fail` only failures."""
    pipelines: OneOrMore[str] = []
    """The pipelines whose alerts it gets. If it lists `orders` and no pipeline has that name, a
    file `orders.yaml` counts as broken. Default: all."""
    cooldown: Duration = timedelta(hours=24)
    """How long an open incident stays silent, unless it gets worse."""
    row_data: bool = False
    """Include up to five failing rows for each check, the values of a cause, and errors that may
    quote cells."""

    @field_validator("url")
    @classmethod
    def _has_a_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not re.fullmatch(r"[A-Za-z0-9]{1,32}://.+", url.get_secret_value()):
            raise ValueError("expected an Apprise URL, such as slack://… or pagerduty://…")
        return url

    def covers(self, pipeline: str) -> bool:
        return not self.pipelines or pipeline in self.pipelines


def with_names(destinations: Sequence[Destination]) -> list[Destination]:
    """Name each unnamed destination after its scheme: `slack`, `slack-2` and so on."""
    schemes: Counter[str] = Counter()
    named: dict[str, Destination] = {}
    for at, destination in enumerate(destinations):
        name = destination.name
        if not name:
            scheme = (
                destination.url.get_secret_value().partition("://")[0].lower()
                if destination.url
                else "log"
            )
            schemes[scheme] += 1
            name = scheme if schemes[scheme] == 1 else f"{scheme}-{schemes[scheme]}"
        if name in named:
            raise mistake(f"two destinations are called '{name}'. Give one another `name`.", at)
        named[name] = destination.model_copy(update={"name": name})
    return list(named.values())


AnyModel = Annotated[ModelSettings, PlainValidator(MODELS.read)]


def _served_url() -> str:
    return f"http://localhost:{os.environ.get('DQ_UI_PORT', 3000)}"


def _review_store() -> Any:
    """Its password has a variable of its own, since `PGPASSWORD` may be the warehouse's."""
    url, password = (os.environ.get(f"DQ_REVIEW_STORE{part}") for part in ("", "_PASSWORD"))
    if url and password:
        return re.sub("(//[^:@/]+)@", rf"\1:{quote(password, safe='')}@", url, count=1)
    return url or None


class Review(Settings):
    url: SecretStr | None = Field(default_factory=_review_store, validate_default=True)
    """A PostgreSQL database for the review store, with the extra `postgres`. Each target gets a
    schema there, so give each project its own database. The password may be in
    `DQ_REVIEW_STORE_PASSWORD`. After a switch, the next run copies what still waits in the SQLite
    file. Default: `DQ_REVIEW_STORE`, or else `.dq/review-<target>.sqlite`."""

    @model_validator(mode="after")
    def _is_postgresql(self) -> Self:
        if self.url and not re.match(r"postgres(ql)?(\+\w+)?://", self.url.get_secret_value()):
            raise mistake("expected postgresql://user:password@host/database", "url")
        return self


class Target(Settings):
    warehouse: Annotated[WarehouseSettings, PlainValidator(WAREHOUSES.read)]
    """Where the tables are, and where the SQL runs."""
    filler: OneOrMore[AnyModel] = Field([BuiltinSettings(type="builtin")], min_length=1)
    """The model that proposes values, or a list with the cheapest first: what one leaves open, or
    the judge rejects, goes to the next. Default `builtin`."""
    judge: OneOrMore[AnyModel] = Field([BuiltinSettings(type="builtin")], min_length=1)
    """The model that accepts or rejects them, or a list with the cheapest first: all must accept,
    and the lowest score counts. A language or embedding model cannot be both filler and judge.
    Default `builtin`."""
    trulens: TruLens | None = None
    """Where to record each verdict, for TruLens's dashboard. The app is `<pipeline>.<column>`, its
    version is the judge, and the metric "Judge score" has the score and the reason. If the database
    cannot be written, the run warns and the next run catches up. Only `dq erase` deletes from
    it."""
    review: Review = Field(default_factory=Review)
    """Where the review page keeps its items and decisions."""
    alerts: Annotated[OneOrMore[Destination], AfterValidator(with_names)] = []
    """The destinations of alerts. With none, alerts go to the log."""
    dagster_url: str = Field(default_factory=_served_url, pattern=r"^https?://\S+$")
    """Where people open Dagster's UI, for the links in alerts. Default: `http://localhost:3000`, or
    the port of `dq ui`."""
    alert_interval: Duration = timedelta(seconds=30)
    """How often finished runs are read, and a destination that is down is tried again. Dagster's
    daemon ticks at most every 5 seconds."""
    heartbeat: SecretStr | None = None
    """A URL that each tick of the alert sensor calls with GET, so that a monitor notices its
    silence. The calls also stop while `dq.yaml` does not load, but not while a destination is
    down."""
    overdue_after: Duration = timedelta(hours=1)
    """A scheduled pipeline has stopped if no run has finished this long after one was due. Set it
    above the time of your longest run."""

    @property
    def chat_model(self) -> ModelSettings | None:
        """The first filler or judge that takes any prompt."""
        return next((model for model in (*self.filler, *self.judge) if model.is_chat), None)

    @model_validator(mode="after")
    def _judge_is_another_model(self) -> Self:
        if {*map(_bare_name, self.judge)} & {*map(_bare_name, self.filler)} - {None}:
            problem = "a model cannot judge its own answers. Choose one that is not a filler."
            raise mistake(problem, "judge")
        if len({_bare_name(model) or model.label for model in self.judge}) < len(self.judge):
            raise mistake("a model is listed twice. Each judge must be a different one.", "judge")
        return self

    @model_validator(mode="after")
    def _models_suit_the_warehouse(self) -> Self:
        for role, models in (("filler", self.filler), ("judge", self.judge)):
            for model in models:
                if model.needs_warehouse not in (None, self.warehouse.type):
                    raise mistake(
                        f"model type `{model.type}` runs inside a `{model.needs_warehouse}` "
                        f"warehouse, and this target's is `{self.warehouse.type}`.",
                        role,
                    )
        return self


def _bare_name(model: ModelSettings) -> str | None:
    """The same model goes by `google/x` on one service and by `x` on another."""
    name = model.language_model
    return name.rstrip("/").rsplit("/")[-1].lower() if name else None
