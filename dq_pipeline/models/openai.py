"""Any endpoint that speaks OpenAI's chat completions."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from typing import Any, Self
from urllib.parse import urlsplit

from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator, model_validator

from dq_pipeline.config.settings import Duration, mistake
from dq_pipeline.models.base import Failure, Reply
from dq_pipeline.models.chat import ChatModel, ChatSettings, Request
from dq_pipeline.warehouse.base import Warehouse

OPENAI_URL = "https://api.openai.com/v1"
FAULTS_IN_A_ROW, REFUSALS_IN_A_ROW = 3, 20
_ABOUT_THIS_TEXT = re.compile(r'"code": ?"(content_filter|context_length_exceeded|invalid_prompt)"')
"""Refusals that say nothing about the settings, or about the next text."""


class OpenAISettings(ChatSettings, name="openai"):
    """A chat model behind any OpenAI-compatible endpoint.

    A 429, a 5xx, a timeout or a lost connection is retried with backoff, or after a `Retry-After`
    of up to two minutes. A run stops calling the endpoint after a 401 or 403, after three requests
    in a row have used up their retries, or after 20 answers in a row of 400, 413 or 422.

    Requests ask for strict JSON-schema output. A strict `enum` cannot hold a quote, a backslash or
    a line break, so with such a value only dq enforces the list.
    """

    base_url: str = OPENAI_URL
    """The endpoint, with no user, password or query. Redirects are not followed."""
    api_key: SecretStr | None = None
    """The endpoint's key. `OPENAI_API_KEY` is used only if you write `${OPENAI_API_KEY}`."""
    concurrency: int = Field(default=4, ge=1, le=256)
    """The most requests under way at once."""
    timeout: Duration = Field(default="60s", validate_default=True)
    """The longest that one attempt may take, to the end of its reply."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Sent only if set, because reasoning models refuse it."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The longest reply. Sent only if set. OpenAI gets it as `max_completion_tokens`, and so does
    an endpoint that asks for that, as Azure does (tried on a stand-in)."""

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if re.search(r"[@?#]", url):  # The HTTP client logs its URLs.
            raise mistake("cannot hold a user, a password or a query. Put the key in `api_key`.")
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or re.search(r"[^!-~]", url):
            raise mistake("expected a URL such as http://localhost:8080/v1")
        return url

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key.get_secret_value()):
            raise mistake("holds a space, a line break or a non-ASCII character", "api_key")
        if not self.api_key and self.base_url == OPENAI_URL:
            raise mistake("needs an `api_key`, or the `base_url` of another endpoint")
        if not self.timeout:
            raise mistake("must be more than 0s", "timeout")
        return self

    def open(self, warehouse: Warehouse, schema: str) -> ChatModel:
        return _Endpoint(self)


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    total_tokens: int | None = None


class _Completion(BaseModel):
    """The parts of a reply that dq reads. The client does not validate what a server sends."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class _Endpoint(ChatModel):
    def __init__(self, settings: OpenAISettings) -> None:
        super().__init__(settings)
        self._settings = settings
        # Given no key, the client would send OPENAI_API_KEY to whichever endpoint this is.
        self._key = settings.api_key.get_secret_value() if settings.api_key else "no-key"
        self._down: Failure | None = None
        self._faults = self._refused = 0
        self._wants_new_name = settings.base_url == OPENAI_URL
        """OpenAI renamed `max_tokens`. Elsewhere the old name is sent until it is refused."""

    def _send(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Failure]]:
        """Requests run as asyncio tasks, as a thread that waits on a socket cannot be cancelled."""
        client, turns = self._client(), asyncio.Semaphore(self._settings.concurrency)

        async def ask(request: Request) -> Reply | Failure:
            async with turns:
                return await self._ask(client, request)

        with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
            places = {
                portal.start_task_soon(ask, request): at for at, request in enumerate(requests)
            }
            try:
                for done in as_completed(places):
                    yield places[done], done.result()
            finally:
                for task in reversed(places):  # Waiting tasks first, or each would get a turn.
                    task.cancel()

    def _client(self) -> Any:
        import httpx2
        import openai

        seconds = self._settings.timeout.total_seconds()

        class WithDeadline(openai.DefaultAsyncHttpxClient):
            """The client's own timeout starts again with each byte that arrives."""

            async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
                options["stream"] = False  # The body is read here, within the deadline.
                try:
                    async with asyncio.timeout(seconds):
                        return await super().send(request, **options)
                except TimeoutError:
                    raise httpx2.ReadTimeout("deadline", request=request) from None

        hooks = {"request": [self._admit]}
        return openai.AsyncOpenAI(
            base_url=self._settings.base_url,
            api_key=self._key,
            timeout=seconds,
            max_retries=self._settings.retries,
            http_client=WithDeadline(event_hooks=hooks, follow_redirects=False),
        )

    async def _admit(self, request: object) -> None:
        """Runs before every attempt, the client's own retries included."""
        import openai

        if self._down or not self.meter.take():
            raise openai.OpenAIError

    async def _ask(self, client: Any, request: Request) -> Reply | Failure:
        import openai

        if self._down:
            return self._down
        shape = {"name": "reply", "strict": True, "schema": _as_sent(request.schema)}
        options = self._settings.model_dump(
            include={"temperature", "max_tokens"}, exclude_none=True
        )
        if "max_tokens" in options and self._wants_new_name:
            options["max_completion_tokens"] = options.pop("max_tokens")
        try:
            response = await client.chat.completions.with_raw_response.create(
                model=self._settings.model,
                messages=request.messages,
                response_format={"type": "json_schema", "json_schema": shape},
                **options,
            )
        except openai.APITimeoutError:
            return self._fault(f"gave no answer in {self._settings.timeout.total_seconds():g}s")
        except openai.APIConnectionError:
            return self._fault(f"cannot be reached at {urlsplit(self._settings.base_url).netloc}")
        except openai.APIStatusError as error:
            if "max_tokens" in options and "max_completion_tokens" in error.response.text:
                self._wants_new_name = True
                return await self._ask(client, request)
            return self._refusal(error.status_code, error.response.text)
        except openai.OpenAIError:
            return self._down or self.meter.exhausted
        self._faults = self._refused = 0
        return _read(response.content)

    def _refusal(self, status: int, body: str) -> Failure:
        if status in (401, 403):  # The body often quotes part of the key.
            self._down = Failure(f"refused the key (HTTP {status})")
            return self._down
        cause = f"answered HTTP {status}: {' '.join(body.replace(self._key, '***').split())[:300]}"
        if status not in (400, 413, 422):
            return self._fault(cause)
        if _ABOUT_THIS_TEXT.search(body):
            return Failure(cause)
        # One refusal may mean that a text is too long. Many in a row mean wrong settings.
        self._refused += 1
        if self._refused >= REFUSALS_IN_A_ROW:
            self._down = Failure(cause)
        return Failure(cause)

    def _fault(self, cause: str) -> Failure:
        self._faults += 1
        if self._faults >= FAULTS_IN_A_ROW:
            self._down = Failure(cause)
        return Failure(cause)


def _as_sent(schema: Any) -> Any:
    """A strict `enum` may not hold what JSON escapes. The reply is validated against it anyway."""
    if not isinstance(schema, dict):
        return schema
    is_refused = any(re.search(r'["\\\x00-\x1f]', str(choice)) for choice in schema.get("enum", ()))
    return {
        key: _as_sent(part) for key, part in schema.items() if not (is_refused and key == "enum")
    }


def _read(body: bytes) -> Reply | Failure:
    try:
        completion = _Completion.model_validate_json(body)
    except ValidationError:
        return Failure("answered with something that is not a chat completion")
    choice = completion.choices[0]
    tokens = (completion.usage.total_tokens if completion.usage else None) or 0
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return Failure("refused to answer", tokens)
    if choice.finish_reason == "length":
        return Failure("ran out of tokens before the end of its reply", tokens)
    return Reply(choice.message.content or "", tokens)
