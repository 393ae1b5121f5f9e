"""Entailment and text-to-text models, run in this process."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, TypeVar

from pydantic import Field

from dq_pipeline.config.errors import missing_extra
from dq_pipeline.config.names import without_accents
from dq_pipeline.models.base import (
    Assessment,
    Case,
    Model,
    ModelSettings,
    ModelUnavailable,
    Question,
    Reply,
    Task,
    spellings_in,
)
from dq_pipeline.warehouse.base import Warehouse

PINNED = {
    "google/flan-t5-base": "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7": (
        "b5113eb38ab63efdd7f280f8c144ea8b13f978ce"
    ),
}
"""The default models' revisions. Answers that were stored without a revision are of these."""


class PretrainedSettings(ModelSettings):
    model: str = Field(min_length=1)
    """A Hugging Face model name, or a folder. Code that comes with a model is never run."""
    revision: str | None = Field(default=None, min_length=1)
    """A commit of the model. Another commit counts as another model. Default: a fixed one for dq's
    default models, else the latest."""
    threads: int | None = Field(default=None, ge=1, le=1024)
    """How many threads torch may use in this process. Set 1 on a busy machine, where the threads
    would wait for each other. Default: one for each core."""

    is_hosted = False

    @property
    def language_model(self) -> str:
        return self.model

    @property
    def edition(self) -> str | None:
        return self.revision if self.revision != PINNED.get(self.model) else None

    @property
    def download(self) -> dict[str, Any]:
        """The options of every download. Code that comes with a model is never run."""
        return {"revision": self.revision or PINNED.get(self.model), "trust_remote_code": False}

    @contextmanager
    def loading(self) -> Iterator[None]:
        try:
            import torch
            import transformers

            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            if self.threads:
                torch.set_num_threads(self.threads)
            yield
        except ModuleNotFoundError:
            raise ModelUnavailable(missing_extra("local", f"Model type `{self.type}`")) from None
        except (OSError, ValueError) as error:
            raise ModelUnavailable(f"cannot be loaded: {str(error).splitlines()[0]}") from None


SHORTLIST = 8
MAX_TOKENS = 512
_TEXTS_AT_ONCE, _TOKENS_AT_ONCE = 32, 2_048
_CLEAR_ODDS = 5
_ABSTAIN = "unknown"
_DOUBT, _STAND_INS = 0.05, 2
_IS_A_PLACE, _IS_A_DESTINATION = "{value} is a place.", "The destination is {value}."
_READINGS = (
    "{value} is the name of a street.",
    "{value} is a person.",
    "{value} is the name of a building or a business.",
    "It was sent from {value}.",
)
"""Other reasons for a text to name a place. An entailment model takes any of them for the claim."""
_AHEAD_OF_A_READING = 2
"""The claim's odds must be this many times a reading's."""
_TOO_LONG = f"The text is longer than {MAX_TOKENS} tokens."

Result = TypeVar("Result")
Choice = tuple[str, Sequence[str]]
"""A text, and the values to weigh for it."""


class LocalSettings(PretrainedSettings, name="local"):
    """An entailment (NLI) or text-to-text model, run with transformers.

    It needs the extra `local`. It weighs up to 8 values for a text, first those that the text names
    and then the most similar, and leaves a text of more than 512 tokens to a person.
    """

    fill_prompts = ("local_fill",)
    judge_prompts = ("local_judge",)

    def fill_method(self, task: Task) -> list[object]:
        return [_DOUBT]

    def open(self, warehouse: Warehouse, schema: str) -> Model:
        with self.loading():
            import transformers

            config = transformers.AutoConfig.from_pretrained(self.model, **self.download)
            labels = [label.lower() for label in (config.id2label or {}).values()]
            if "entailment" in labels:
                return _Entailment(self, transformers.AutoModelForSequenceClassification)
            if config.is_encoder_decoder:
                return _TextToText(self, transformers.AutoModelForSeq2SeqLM)
        raise ModelUnavailable(
            "is neither an entailment nor a text-to-text model. For a sentence-embedding model "
            "use `type: embedding`. Serve a chat model and use `type: openai`."
        )


def is_installed() -> bool:
    return all(find_spec(package) for package in ("torch", "transformers"))


def _discounted(rival: float, score: float) -> float:
    """Scores crowd together near 1, where 0.92 is far behind 0.999. Their odds tell them apart."""
    behind = (rival * (1 - score)) / max(score * (1 - rival), 1e-12)
    return rival * behind * _CLEAR_ODDS if behind * _CLEAR_ODDS < 1 else rival


def _in_batches(
    tokens: Sequence[Sequence[int]], run: Callable[[list[int]], Sequence[Result]], copies: int = 1
) -> list[Result | None]:
    """Call `run` with the indexes of inputs of similar length, to keep padding small.

    An input that is too long gives None, as truncating could cut off the part that decides.
    """
    fitting = (at for at, ids in enumerate(tokens) if len(ids) <= MAX_TOKENS)
    waiting, results = sorted(fitting, key=lambda at: -len(tokens[at])), dict[int, Result]()
    while waiting:
        size = max(1, _TOKENS_AT_ONCE // (len(tokens[waiting[0]]) * copies))
        batch, waiting = waiting[:size], waiting[size:]
        results.update(zip(batch, run(batch), strict=True))
    return [results.get(at) for at in range(len(tokens))]


class _Transformer(Model):
    def __init__(self, settings: LocalSettings, architecture: Any) -> None:
        import torch
        from transformers import AutoTokenizer

        name, download = settings.model, settings.download
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name, **download)
        # Half precision, which some checkpoints are saved in, is very slow on a CPU.
        self._network = architecture.from_pretrained(name, dtype=torch.float32, **download).eval()
        self._network.requires_grad_(False)

    def fill(self, task: Task, questions: Sequence[Question]) -> Iterator[tuple[int, Reply]]:
        for start in range(0, len(questions), _TEXTS_AT_ONCE):
            group = questions[start : start + _TEXTS_AT_ONCE]
            choices = [(text, task.shortlist(text, allowed, SHORTLIST)) for text, allowed in group]
            yield from enumerate(self._replies(task, choices), start)

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        for start in range(0, len(cases), _TEXTS_AT_ONCE):
            group = cases[start : start + _TEXTS_AT_ONCE]
            choices = [
                (c.text, [c.value, *task.shortlist(c.text, c.allowed, SHORTLIST)]) for c in group
            ]
            for at, support in enumerate(self._supports(task, choices), start):
                yield at, _assessment(task, cases[at].value, support)

    @abstractmethod
    def _entailed(self, task: Task, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        """How far each text supports its claim."""

    def _supports(self, task: Task, choices: Sequence[Choice]) -> Iterator[dict[str, float]]:
        """Yield each text's support by value. The dict is empty if the text is too long."""
        pairs = list(dict.fromkeys((text, value) for text, values in choices for value in values))
        scores = self._entailed(task, [(text, task.claim_for(value)) for text, value in pairs])
        found = {
            pair: number for pair, number in zip(pairs, scores, strict=True) if number is not None
        }
        for text, values in choices:
            fits = all((text, value) in found for value in values)
            yield {value: found[text, value] for value in values} if fits else {}

    def _replies(self, task: Task, choices: Sequence[Choice]) -> Iterator[Reply]:
        for support in self._supports(task, choices):
            score, value = max(((number, v) for v, number in support.items()), default=(0.0, ""))
            weak = f'At best the text supports "{task.claim_for(value)}", at {score:.2f}.'
            reason = weak if support else _TOO_LONG
            yield Reply.of(value) if score >= 0.5 else Reply.abstention(reason)

    def _padded(self, *texts: Sequence[str]) -> Any:
        return self._tokenizer(*map(list, texts), padding=True, return_tensors="pt")


def _assessment(task: Task, value: str, support: Mapping[str, float]) -> Assessment:
    if not support:
        return Assessment(0.0, _TOO_LONG)
    score, rivals = support[value], ((number, v) for v, number in support.items() if v != value)
    rival_score, rival = max(rivals, default=(0.0, None))
    reason = f'The text supports "{task.claim_for(value)}" at {score:.2f}'
    reason += f", and {rival} at {rival_score:.2f}." if rival else "."
    return Assessment(score, reason, rival, _discounted(rival_score, score))


def _is_ahead(claim: float, reading: float) -> bool:
    return claim * (1 - reading) >= _AHEAD_OF_A_READING * reading * (1 - claim)


class _Entailment(_Transformer):
    def __init__(self, settings: LocalSettings, architecture: Any) -> None:
        super().__init__(settings, architecture)
        self._accepts = settings.accepts
        self._readings: dict[str, list[str]] = {}

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        for at, found in super().judge(task, cases):
            text, value, _ = cases[at]
            is_named = not task.input_is_a_spelling and spellings_in(text, value, task.aliases)
            if is_named and self._accepts(found.score, found.rival_score):
                readings = self._rival_readings(task, value)
                scores = self._entailed(task, [(text, reading) for reading in readings])
                rivals = ((score or 0.0, r) for score, r in zip(scores, readings, strict=True))
                score, reading = max(rivals, default=(0.0, ""))
                if not _is_ahead(found.score, score):
                    reason = f'{found.reason} It may as well mean "{reading}", at {score:.2f}.'
                    found = found._replace(reason=reason, bar=1.0)
            yield at, found

    def _rival_readings(self, task: Task, value: str) -> list[str]:
        """None unless the claim is about a place, and none that the claim itself means."""
        if (claim := task.claim_for(value)) not in self._readings:
            about = (_IS_A_PLACE, _IS_A_DESTINATION, *_READINGS)
            said = [sentence.replace("{value}", value) for sentence in about]
            found = self._entailed(task, [(claim, sentence) for sentence in said])
            is_a_place, is_a_destination, *scores = (score or 0.0 for score in found)
            self._readings[claim] = [
                reading
                for reading, score in zip(said[2:], scores, strict=True)
                if is_a_place >= 0.5 and score < max(is_a_destination, 0.5)
            ]
        return self._readings[claim]

    def _entailed(self, task: Task, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        labels = {label.lower(): at for at, label in self._network.config.id2label.items()}

        def run(batch: list[int]) -> Any:
            texts, claims = zip(*(pairs[at] for at in batch), strict=True)
            logits = self._network(**self._padded(texts, claims)).logits
            return logits.softmax(-1)[:, labels["entailment"]].tolist()

        return _in_batches([self._tokenizer(*pair)["input_ids"] for pair in pairs], run)


class _TextToText(_Transformer):
    def _replies(self, task: Task, choices: Sequence[Choice]) -> Iterator[Reply]:
        for choice, odds in zip(choices, self._answers(task, choices), strict=True):
            if not odds:
                yield Reply.abstention(_TOO_LONG)
                continue
            best = max(odds, key=odds.__getitem__)
            doubted = odds[None] > _DOUBT and not task.input_is_a_spelling
            if best is None or (doubted and self._doubts_any_value(task, choice, best)):
                likeliest = max(filter(None, odds), key=odds.__getitem__, default=None)
                weights = f'"{_ABSTAIN}" {odds[None]:.0%}, and {likeliest} {odds[likeliest]:.0%}'
                yield Reply.abstention(f"The model doubts that the text tells: it gives {weights}.")
            else:
                yield Reply.of(best)

    def _doubts_any_value(self, task: Task, choice: Choice, value: str) -> bool:
        """Whether the model still doubts the text when other values are put in this value's place.

        If so, the doubt comes from the sentence. If not, the model only finds the name unfamiliar.
        """
        text, values = choice
        written = spellings_in(text, value, task.aliases)
        absent = [value for value in values if not spellings_in(text, value, task.aliases)]
        swapped = [
            (text.replace(w, stand_in), [stand_in])
            for w in written[:1]
            for stand_in in absent[:_STAND_INS]
        ]
        return any(odds.get(None, 1) > _DOUBT for odds in self._answers(task, swapped))

    def _answers(self, task: Task, choices: Sequence[Choice]) -> Iterator[dict[str | None, float]]:
        """Yield the chance of each value and of None. The dict is empty if the text is too long."""
        template, meanings = (
            task.template("local_fill"),
            [_options(task, *choice) for choice in choices],
        )
        prompts = [template.safe_substitute(text=t, question=task.question) for t, _ in choices]
        found = self._likelihoods(prompts, [list(meaning) for meaning in meanings])
        for meaning, likelihoods in zip(meanings, found, strict=True):
            totals: dict[str | None, float] = defaultdict(float)
            for value, likelihood in zip(meaning.values(), likelihoods or (), strict=False):
                totals[value] += likelihood
            yield totals

    def _entailed(self, task: Task, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        template = task.template("local_judge")
        prompts = [template.safe_substitute(text=text, claim=claim) for text, claim in pairs]
        found = self._likelihoods(prompts, [["yes", "no"]] * len(prompts))
        return [options[0] if options else None for options in found]

    def _likelihoods(
        self, prompts: Sequence[str], options: Sequence[Sequence[str]]
    ) -> list[list[float] | None]:
        """How likely each option is as the whole answer. Nothing else can be answered."""
        # T5's vocabulary lacks many accented letters.
        prompts = [without_accents(prompt) for prompt in prompts]

        def run(batch: list[int]) -> list[list[float]]:
            asked = self._padded([prompts[at] for at in batch])
            answers = self._padded([option for at in batch for option in options[at]])
            rows = [row for row, at in enumerate(batch) for _ in options[at]]
            read = self._network.get_encoder()(**asked).last_hidden_state
            logits = self._network(
                encoder_outputs=(read[rows],),
                attention_mask=asked["attention_mask"][rows],
                labels=answers["input_ids"],
                use_cache=False,
            ).logits
            chosen = logits.log_softmax(-1).gather(-1, answers["input_ids"].unsqueeze(-1))
            totals = (chosen.squeeze(-1) * answers["attention_mask"]).sum(-1)
            sizes = [len(options[at]) for at in batch]
            return [scores.softmax(0).tolist() for scores in totals.split(sizes)]

        tokens = [self._tokenizer(prompt)["input_ids"] for prompt in prompts]
        return _in_batches(tokens, run, copies=max(map(len, options), default=1))


def _options(task: Task, text: str, values: Sequence[str]) -> dict[str, str | None]:
    """The model answers by copying from the text, so the text's own spellings are options too."""
    meaning: dict[str, str | None] = {_ABSTAIN: None}
    for value in values:
        spellings = spellings_in(text, value, task.aliases)
        meaning |= dict.fromkeys(map(without_accents, spellings), value)
    return meaning | {without_accents(value): value for value in values}
