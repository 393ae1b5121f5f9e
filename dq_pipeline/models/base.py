"""What a filler and a judge are given, and what they give back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from json import dumps
from string import Template
from threading import Lock
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.libraries import rapidfuzz
from dq_pipeline.config.names import fold
from dq_pipeline.config.settings import Catalog, Pluggable
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Warehouse

_NEARLY = 85
# Scripts written without spaces are matched character by character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|\w+[+#]*")


def words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(fold(text)))


class Mentions:
    def __init__(self, allowed: Iterable[str], aliases: Mapping[str, str]) -> None:
        names = {value: value for value in allowed}
        names = {alias: value for alias, value in aliases.items() if value in names} | names
        self._values: dict[tuple[str, ...], list[str]] = {}
        for name, value in names.items():
            self._values.setdefault(words(name), []).append(value)
        self._longest = max(map(len, self._values), default=0)
        self._first_words = {name[0] for name in self._values if name}

    def named_in(self, text: str) -> list[str]:
        """The values named, in order of appearance. A name inside a longer name does not count."""
        tokens = words(text)
        if self._first_words.isdisjoint(tokens):
            return []
        found: list[str] = []
        start = 0
        while start < len(tokens):
            lengths = range(min(self._longest, len(tokens) - start), 0, -1)
            length = next((n for n in lengths if tokens[start : start + n] in self._values), 0)
            if length:
                found += self._values[tokens[start : start + length]]
            start += length or 1
        return list(dict.fromkeys(found))

    def shortlist(self, text: str, allowed: Sequence[str], size: int) -> list[str]:
        """All allowed values if they are few; otherwise the named values, then the most alike."""
        if len(allowed) <= size:
            return list(allowed)
        alike = rapidfuzz.process.extract(
            text, allowed, scorer=rapidfuzz.fuzz.WRatio, processor=fold, limit=size
        )
        return list(dict.fromkeys([*self.named_in(text), *(match[0] for match in alike)]))[:size]


def spellings_in(text: str, value: str, aliases: Mapping[str, str]) -> list[str]:
    """The runs of words in a text that could mean the value: as it is, mistyped, or as initials."""
    tokens = re.findall(r"\w+", text)
    exact = {words(alias) for alias, meant in aliases.items() if meant == value}
    initials = "".join(word[0] for word in value.split() if word[0].isupper())
    found = [token for token in tokens if token == initials and len(initials) > 1]
    for length in {len(name) for name in (words(value), *exact)}:
        for start in range(len(tokens) - length + 1):
            run = " ".join(tokens[start : start + length])
            if words(run) in exact or rapidfuzz.fuzz.ratio(fold(run), fold(value)) >= _NEARLY:
                found.append(run)
    return found


Kind = Literal["blank", "spelling"]
NOT_ALLOWED = "answered with a value that is not allowed"


class KnownRow(NamedTuple):
    """An input text and its value, from rows in which the column is not blank."""

    text: str
    value: str
    rows: int
    within: str = ""


@dataclass(frozen=True)
class Task:
    """One column to fill."""

    column: str
    question: str
    claim: str
    """A sentence with `{value}` in it, true if the value is right."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    known: Sequence[KnownRow] = ()
    """A sample of the table, given only to models that learn from it."""
    kind: Kind = "blank"
    sources: Sequence[str] = ()
    """The columns that a text is made of."""
    prompts: Mapping[str, Template] = field(default_factory=dict)
    """The project's own prompt templates, by name."""
    input_is_a_spelling: bool = False
    """Whether each text is a misspelling of the value, rather than a text that tells it."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """What values mean, in the words that a text might use."""
    _mentions: dict[tuple[str, ...], Mentions] = field(default_factory=dict, compare=False)

    @cached_property
    def known_fingerprint(self) -> str:
        return fingerprint(self.known)

    def mentions(self, allowed: tuple[str, ...]) -> Mentions:
        if (found := self._mentions.get(allowed)) is None:
            found = self._mentions[allowed] = Mentions(allowed, self.aliases)
        return found

    def shortlist(self, text: str, allowed: tuple[str, ...], size: int) -> list[str]:
        return self.mentions(allowed).shortlist(text, allowed, size)

    def cells(self, text: str) -> list[tuple[str, str]]:
        """Split an input text back into (column name, cell) pairs."""
        if len(self.sources) < 2:
            return [(next(iter(self.sources), self.column), text)]
        parts = re.split(f"(?:^|\n)({'|'.join(map(re.escape, self.sources))}): ", text)
        return list(zip(parts[1::2], parts[2::2], strict=True))

    def claim_for(self, value: str) -> str:
        return self.claim.replace("{value}", value)

    def template(self, name: str) -> Template:
        return self.prompts.get(name) or prompt_template(name)


@cache
def prompt_template(name: str) -> Template:
    return Template((files(__package__) / "prompts" / f"{name}.txt").read_text("utf-8").strip())


class Question(NamedTuple):
    """A text to fill from, and the values that may be answered."""

    text: str
    allowed: tuple[str, ...]


class Case(NamedTuple):
    """A proposal to judge."""

    text: str
    value: str
    allowed: tuple[str, ...]


class Reply(NamedTuple):
    """A model's answer in JSON. A filler's is `{"value": "x"}` or `{"value": null}`."""

    json: str
    tokens: int = 0
    reason: str | None = None
    """Why the reply has no value."""

    @classmethod
    def of(cls, value: str | None) -> "Reply":
        return cls(f'{{"value": {dumps(value)}}}')

    @classmethod
    def abstention(cls, reason: str) -> "Reply":
        return cls.of(None)._replace(reason=reason)


class Assessment(NamedTuple):
    """A judge's support for a value, and for the best other value, from 0 to 1."""

    score: float
    reason: str
    rival: str | None = None
    rival_score: float = 0.0
    tokens: int = 0
    bar: float | None = None
    """The least score that the judge itself demands. `threshold` applies as well."""


class Failure(NamedTuple):
    """No usable answer. A failure is not stored, so the next run asks again."""

    cause: str
    tokens: int = 0


class ModelUnavailable(Exception):
    """The model cannot answer anything for now."""


class Meter:
    """Counts calls, from any thread, and allows none past the limit."""

    def __init__(self, limit: int | None) -> None:
        self.calls = 0
        self.exhausted = Failure(f"reached max_calls ({limit})")
        self._limit = limit
        self._lock = Lock()

    def allows(self, calls: int) -> bool:
        return self._limit is None or self.calls + calls <= self._limit

    def take(self) -> bool:
        with self._lock:
            if allowed := self.allows(1):
                self.calls += 1
            return allowed


class Model(ABC):
    """A filler and judge. Results may come in any order, each with the index of its request."""

    meter: Meter | None = None
    """A model sets this if one result is not always one call."""
    store: Store
    """dq sets this after `open`, for a model that stores its own work between runs."""

    @abstractmethod
    def fill(
        self, task: Task, questions: Sequence[Question]
    ) -> Iterator[tuple[int, Reply | Failure]]: ...

    @abstractmethod
    def judge(
        self, task: Task, cases: Sequence[Case]
    ) -> Iterator[tuple[int, Assessment | Failure]]: ...

    def forget_column(self) -> None:  # noqa: B027
        """Called after a column's last text, so that what was learnt for it can be freed."""


class ModelSettings(Pluggable):
    type: str
    """The model type: one of those below, or a plug-in's."""
    max_calls: int | None = Field(default=None, ge=0)
    """The most calls in one run of a pipeline. What is left stays pending. A chat model's call is
    one HTTP request or one row of a statement, and retries count."""
    threshold: float = Field(default=0.5, gt=0, le=1)
    """As judge: the lowest score that is accepted."""
    margin: float = Field(default=0.1, ge=0, le=1)
    """As judge: by how much the value must beat the best other value."""

    is_chat: ClassVar[bool] = False
    """Whether `open` gives a `ChatModel`, which takes any prompt."""
    is_hosted: ClassVar[bool] = True
    """Whether texts leave this process. A hosted model is given no `sensitive` column."""
    needs_warehouse: ClassVar[str | None] = None
    """The type of warehouse in which the model runs, if it runs in one."""
    learns_from_table: ClassVar[bool] = False
    seconds_unsaved: ClassVar[float] = 0.0
    """How long answers may wait to be stored; more than 0 only where they are cheap."""
    fill_prompts: ClassVar[tuple[str, ...]] = ()
    judge_prompts: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, *, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name:
            MODELS.declare(name, cls)

    @property
    def language_model(self) -> str | None:
        """The model's name, if it is a language model."""
        return None

    @property
    def label(self) -> str:
        """The model's name in provenance columns."""
        return self.language_model or self.type

    @property
    def edition(self) -> str | None:
        """Which of the models of this name it is, unless it is the usual one."""
        return None

    def accepts(self, score: float, rival_score: float, bar: float | None = None) -> bool:
        return score >= max(self.threshold, bar or 0) and score - rival_score >= self.margin - 1e-9

    def fill_method(self, task: Task) -> list[object]:
        """What else decides the answers. A change voids stored answers and certificates."""
        return []

    def judge_method(self, task: Task) -> list[object]:
        return []

    def plugin_method(self) -> list[object]:
        """dq cannot tell what decides a plug-in's answers, so its version and settings count."""
        if self.plugin_version is None:
            return [self.edition] if self.edition else []
        return [self.plugin_version, self.model_dump(exclude=set(ModelSettings.model_fields))]

    def fill_prompt_hash(self, task: Task) -> str:
        templates = [task.template(name).template for name in self.fill_prompts]
        method = [*self.fill_method(task), *self.plugin_method()]
        return fingerprint(templates, task.question, task.claim, *method)[:12]

    def judge_prompt_hash(self, task: Task) -> str:
        templates = [task.template(name).template for name in self.judge_prompts]
        method = [*self.judge_method(task), *self.plugin_method()]
        return fingerprint(templates, task.question, task.claim, *method)[:12]

    @abstractmethod
    def open(self, warehouse: Warehouse, schema: str) -> Model:
        """Called only when there is something to ask. May raise `ModelUnavailable`."""


MODELS: Catalog[ModelSettings] = Catalog("model type", "dq_pipeline.models")
