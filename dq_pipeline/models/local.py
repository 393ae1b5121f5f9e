"""Models from Hugging Face, or from a folder, run in this process."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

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
)
from dq_pipeline.models.mentions import spellings_in
from dq_pipeline.models.metric import measured
from dq_pipeline.warehouse.base import Warehouse

SHORTLIST = 8
MAX_TOKENS = 512
_CLEAR_ODDS = 5
_ABSTAIN = "unknown"


class LocalSettings(ModelSettings, name="local"):
    """An entailment (NLI) or text-to-text model, run with transformers."""

    model: str
    """A Hugging Face model name, or a folder."""

    fill_prompts = ("local_fill",)
    judge_prompts = ("local_judge",)

    @property
    def language_model(self) -> str:
        return self.model

    def open(self, warehouse: Warehouse, schema: str) -> Model:
        if not is_installed():
            raise ModelUnavailable(missing_extra("local", "Model type `local`"))
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(self.model)
            labels = [label.lower() for label in (config.id2label or {}).values()]
            if "entailment" in labels:
                return _Entailment(self.model, transformers.AutoModelForSequenceClassification)
            if config.is_encoder_decoder:
                return _TextToText(self.model, transformers.AutoModelForSeq2SeqLM)
        except (OSError, ValueError) as error:
            raise ModelUnavailable(f"cannot be loaded: {str(error).splitlines()[0]}") from None
        raise ModelUnavailable(
            "is neither an entailment nor a text-to-text model. Serve a chat model and use "
            "`type: openai`."
        )


def is_installed() -> bool:
    return all(find_spec(package) for package in ("torch", "transformers"))


def _discounted(rival: float, score: float) -> float:
    """Scores crowd together near 1, where 0.92 is far behind 0.999. Their odds tell them apart."""
    behind = (rival * (1 - score)) / max(score * (1 - rival), 1e-12)
    return rival * behind * _CLEAR_ODDS if behind * _CLEAR_ODDS < 1 else rival


class _TooLong(Exception):
    """Cutting a text short could cut off the part that decides."""


class _Transformer(Model):
    def __init__(self, name: str, architecture: Any) -> None:
        import torch
        from transformers import AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
        # Half precision, which some checkpoints are saved in, is very slow on a CPU.
        self._network = architecture.from_pretrained(name, dtype=torch.float32).eval()
        self._network.requires_grad_(False)

    @abstractmethod
    def _support(self, task: Task, text: str, values: Sequence[str]) -> list[float]: ...

    def _choose(self, task: Task, text: str, values: Sequence[str]) -> str | None:
        score, value = max(zip(self._support(task, text, values), values, strict=True))
        return value if score >= 0.5 else None

    def _encode(self, *texts: list[str]) -> Any:
        encoded = self._tokenizer(*texts, padding=True, return_tensors="pt")
        if encoded["input_ids"].shape[1] > MAX_TOKENS:
            raise _TooLong
        return encoded

    def fill(self, task: Task, questions: Sequence[Question]) -> Iterator[tuple[int, Reply]]:
        for index, (text, allowed) in enumerate(questions):
            try:
                value = self._choose(task, text, task.shortlist(text, allowed, SHORTLIST))
            except _TooLong:
                value = None
            yield index, Reply.of(value)

    def judge(self, task: Task, cases: Sequence[Case]) -> Iterator[tuple[int, Assessment]]:
        return measured(cases, partial(self._assess, task))

    def _assess(self, task: Task, case: Case) -> Assessment:
        text, value, allowed = case
        rivals = [other for other in task.shortlist(text, allowed, SHORTLIST) if other != value]
        try:
            score, *rival_scores = self._support(task, text, [value, *rivals])
        except _TooLong:
            return Assessment(0.0, f"The text is longer than {MAX_TOKENS} tokens.")
        rival_score, rival = max(zip(rival_scores, rivals, strict=True), default=(0.0, None))
        reason = f'The text supports "{task.claim_for(value)}" at {score:.2f}'
        reason += f", and {rival} at {rival_score:.2f}." if rival else "."
        return Assessment(score, reason, rival, _discounted(rival_score, score))


class _Entailment(_Transformer):
    def _support(self, task: Task, text: str, values: Sequence[str]) -> list[float]:
        pairs = self._encode([text] * len(values), [task.claim_for(value) for value in values])
        labels = {label.lower(): at for at, label in self._network.config.id2label.items()}
        support: list[float] = (
            self._network(**pairs).logits.softmax(-1)[:, labels["entailment"]].tolist()
        )
        return support


class _TextToText(_Transformer):
    def _choose(self, task: Task, text: str, values: Sequence[str]) -> str | None:
        prompt = task.template("local_fill").safe_substitute(text=text, question=task.question)
        # The model answers by copying from the text, so the text's own spellings are options too.
        meaning: dict[str, str | None] = {_ABSTAIN: None}
        for value in values:
            meaning |= dict.fromkeys(
                map(without_accents, spellings_in(text, value, task.aliases)), value
            )
        meaning |= {without_accents(value): value for value in values}
        totals: dict[str | None, float] = defaultdict(float)
        for option, likelihood in zip(
            meaning, self._likelihoods(prompt, list(meaning)), strict=True
        ):
            totals[meaning[option]] += likelihood
        return max(totals, key=totals.__getitem__)

    def _support(self, task: Task, text: str, values: Sequence[str]) -> list[float]:
        template = task.template("local_judge")
        prompts = (template.safe_substitute(text=text, claim=task.claim_for(v)) for v in values)
        return [self._likelihoods(prompt, ["yes", "no"])[0] for prompt in prompts]

    def _likelihoods(self, prompt: str, options: Sequence[str]) -> list[float]:
        """How likely each option is as the whole answer. Nothing else can be answered."""
        # T5's vocabulary lacks many accented letters.
        asked = self._encode([without_accents(prompt)])
        answers = self._encode([without_accents(option) for option in options])
        read = self._network.get_encoder()(**asked).last_hidden_state
        logits = self._network(
            encoder_outputs=(read.expand(len(options), -1, -1),), labels=answers["input_ids"]
        ).logits
        chosen = logits.log_softmax(-1).gather(-1, answers["input_ids"].unsqueeze(-1)).squeeze(-1)
        likelihoods: list[float] = (chosen * answers["attention_mask"]).sum(-1).softmax(0).tolist()
        return likelihoods
