"""Build records, and the one rule that decides what a stage has to do."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from dq_pipeline.config.errors import DqError
from dq_pipeline.state.store import Store

Stage = Literal["raw", "clean", "scan", "fills", "judged"]


@cache
def code_version() -> str:
    """The version and a digest of the source, since a git install changes without a new number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('dq-pipeline')}+{digest.hexdigest()[:12]}"


class Inputs(BaseModel, frozen=True):
    """Fingerprints of all that a stage is made from. The keys appear in messages to people."""

    settings: dict[str, str] = {}
    """A change to one of these can alter any row."""
    data: dict[str, str] = {}
    """A change to one of these alters rows that the stage can find."""


class Output(BaseModel, frozen=True):
    """A table as a build left it."""

    rows: int = 0
    checksum: str | None = None
    identity: str | None = None

    @classmethod
    def of(cls, store: Store, name: str, trusted: str | None = None) -> Self:
        checksum = store.checksum(name, trusted)
        return cls(rows=store.count(name), checksum=checksum, identity=store.identity(name))


class Build(BaseModel):
    """What a stage was last built from, and what it left. Each stage adds what it found."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")
    stage: ClassVar[Stage | Literal["held"]]
    user_text: ClassVar[Sequence[str]] = ()
    """The fields that may quote a cell, for erasure."""

    code: str = ""
    inputs: Inputs = Inputs()
    outputs: dict[str, Output] = {}
    version: int = 0
    """Grows with each build."""
    lineage: str = ""
    """An id that a rebuild shares with all the patches that follow it."""
    run_id: str = ""
    finished: bool = True
    why_rebuilt: str | None = None
    """None for a patch, and for the first build."""

    @classmethod
    def last(cls, store: Store) -> Self | None:
        try:
            return cls.model_validate(store.state.recall(f"build {cls.stage}"))
        except ValidationError:  # There is none, or other code wrote it in another shape.
            return None

    @classmethod
    def required(cls, store: Store) -> Self:
        if build := cls.last(store):
            return build
        raise DqError(f"{cls.missing(store.pipeline)}. Run `dq run {store.pipeline}`.")

    @classmethod
    def missing(cls, pipeline: str) -> str:
        return f"{pipeline} has not been built"

    @classmethod
    def forget(cls, store: Store) -> None:
        store.state.note(f"build {cls.stage}", None)

    def save(self, store: Store) -> None:
        store.state.remember(**{f"build {self.stage}": self.model_dump(mode="json")})

    def is_current(self, store: Store, inputs: Inputs) -> bool:
        """Whether this build is whole and up to date, so that a later stage may use it."""
        is_whole = self.finished and all(map(store.has, self.outputs))
        return is_whole and (self.code, self.inputs) == (code_version(), inputs)

    def alterations(self, store: Store) -> Iterator[str]:
        """Describe what has happened to the build's tables since, as far as is cheap to tell."""
        for name, left in self.outputs.items():
            if not store.has(name):
                yield f"{name} was dropped"
            elif Output.of(store, name, left.checksum) != left:
                yield f"{name} was changed outside dq"


class BuildPlan(NamedTuple):
    action: Literal["skip", "patch", "rebuild"]
    reason: str | None = None
    """Why only a rebuild will do."""


def decide(
    store: Store, last: Build | None, inputs: Inputs, *, full_refresh: bool = False
) -> BuildPlan:
    if last is None:
        return BuildPlan("rebuild")
    if full_refresh:
        return BuildPlan("rebuild", "a full refresh was asked for")
    if reason := next(_reasons_to_rebuild(store, last, inputs), None):
        return BuildPlan("rebuild", reason)
    return BuildPlan("skip" if last.inputs == inputs else "patch")


def _reasons_to_rebuild(store: Store, last: Build, inputs: Inputs) -> Iterator[str]:
    if not last.finished:
        yield "the last build was cut off"
    if last.code != code_version():
        yield "another version of dq built it"
    before, now = last.inputs.settings, inputs.settings
    yield from (f"{name} changed" for name in before | now if before.get(name) != now.get(name))
    yield from last.alterations(store)
